"""Reports: what the relay itself has to tell a device. Each is a letter with no sender.

A report is neither signed nor sealed, so it holds no words: only numbers, and things that its
reader can check or look up. Its random `id` makes a repeat known as one.
"""

from enum import StrEnum

from ecmsg.protocol.calls import Moment
from ecmsg.protocol.encoding import Bytes32, Count, Id, Record, Table, decode, encode
from ecmsg.protocol.identity import ProfileBytes
from ecmsg.protocol.shares import LabelBox


class Loss(StrEnum):
    DEVICE_GONE = "device_gone"
    EXPIRED = "expired"


class TokenMailLost(Table, frozen=True, tag="token_mail_lost"):
    id: Id
    token: ProfileBytes
    # The fingerprint of the card that the mail was for.
    reader: Bytes32
    cause: Loss
    # When the first and the last of it were deposited.
    first: Moment
    last: Moment


class ShareFetched(Table, frozen=True, tag="share_fetched"):
    id: Id
    share: Id
    label: LabelBox
    fetched: Count
    downloads: Count


Report = TokenMailLost | ShareFetched


class _Body(Record, frozen=True):
    report: Report


def encode_report(report: Report) -> bytes:
    return encode(_Body(report))


def decode_report(body: bytes) -> Report:
    return decode(body, _Body).report
