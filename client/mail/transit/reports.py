"""Turn the relay's reports into notices, in our own words.

The relay can claim anything, so a name is shown only if it is on a card that we trust, or on a
token that such a card has signed.
"""

from contextlib import suppress
from datetime import UTC, datetime

from ecmsg.client.mail import notices
from ecmsg.client.mail.transit import token_mail
from ecmsg.client.store import Transaction
from ecmsg.errors import InvalidInput, Malformed
from ecmsg.protocol import calls, shares
from ecmsg.protocol.identity import Profile
from ecmsg.protocol.reports import Loss, Report, ShareFetched, TokenMailLost, decode_report
from ecmsg.protocol.requests import id_in
from ecmsg.quantities import local_time


def among(letters: list[calls.Letter]) -> list[Report]:
    """Return the reports in these letters. One that cannot be read says nothing."""
    found = []
    for letter in letters:
        if not letter.sender:
            with suppress(Malformed):
                found.append(decode_report(letter.envelope))
    return found


def tokens_in(reports: list[Report]) -> list[token_mail.CarriedToken | None]:
    return [token_mail.checked(each.token) for each in reports if isinstance(each, TokenMailLost)]


def take(tx: Transaction, reports: list[Report]) -> None:
    for report in reports:
        if tx.seen.envelopes([report.id]):
            continue
        tx.seen.add_envelope(report.id, [])
        if isinstance(report, TokenMailLost):
            _tell_of_loss(tx, report)
        else:
            _tell_of_fetch(tx, report)


def _tell_of_loss(tx: Transaction, report: TokenMailLost) -> None:
    if (token := token_mail.checked(report.token)) is None:
        _tell_of_lost_sending(tx, report)
        return
    name, owner = token.profile.card.name, tx.peers.find(token.owner.fingerprint)
    is_named, is_ours = bool(owner and owner.trusted), token.owner == tx.card
    sent = f"Mail that {name if is_named else 'a token'} sent"
    if report.reader == tx.card.fingerprint:
        if tx.peers.is_blocked(name) or tx.peers.is_blocked(token.owner.name):
            return
        text = f"{sent} you {_will_not_come(report)}"
    elif is_ours:
        reader, expired = tx.peers.find(report.reader), report.cause == Loss.EXPIRED
        why = "nobody fetched it in time" if expired else "their device was replaced or removed"
        text = f"{sent} to {reader.name if reader else 'one of its recipients'} {_span(report)} "
        text += f"is lost: the relay says that {why}."
    else:
        return
    text += " A token cannot send it again, so its job must."
    notices.add(tx, "token_mail_lost", name if is_named else tx.name, text, tx.name)


def _tell_of_lost_sending(tx: Transaction, report: TokenMailLost) -> None:
    """Tell of the loss if its card is a request's. Of the relay's words only an id is shown."""
    with suppress(InvalidInput):
        if request := id_in(Profile.stored(report.token).card.name):
            text = f"What was sent by your request {request} {_will_not_come(report)}"
            text += " To ask again, run: ecmsg request"
            notices.add(tx, "token_mail_lost", tx.name, text)


def _will_not_come(report: TokenMailLost) -> str:
    expired = report.cause == Loss.EXPIRED
    why = "it waited too long" if expired else "the device that it waited for is gone"
    return f"{_span(report)} will not reach this device: the relay says that {why}."


def _span(report: TokenMailLost) -> str:
    first, last = (
        f"{local_time(datetime.fromtimestamp(seconds, UTC)):%Y-%m-%d %H:%M}"
        for seconds in (report.first, report.last)
    )
    return f"on {first}" if first == last else f"between {first} and {last}"


def _tell_of_fetch(tx: Transaction, report: ShareFetched) -> None:
    share = report.share.hex()[:8]
    with suppress(InvalidInput):  # Another device has made it.
        share += f" ({shares.open_label(tx.settings.device_key, report.label) or 'a text'})"
    text = f"Your share {share} was fetched: download {report.fetched:,} of {report.downloads:,}."
    notices.add(tx, "share_fetched", tx.name, text)
