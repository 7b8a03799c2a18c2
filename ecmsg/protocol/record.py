"""The pages of an account's record: "The account's record" in docs/protocol.md.

The record is all that an account has decided, kept at the relay as a short log of pages. It is how
the account's devices share their decisions, and how a restored or recovered one gets them back.

No key belongs to the record. Each page has its own, boxed for the identity key and for each device
that its writer lists. So a recovery code opens every page, and a removed device opens no later one.
"""

import secrets
from collections.abc import Collection, Iterable
from enum import StrEnum
from typing import Annotated, Self

from msgspec import Meta, Struct

from ecmsg.curves import PrivateKey
from ecmsg.errors import Malformed
from ecmsg.protocol import signing, symmetric
from ecmsg.protocol.content import Time
from ecmsg.protocol.encoding import (
    ID_SIZE,
    Bytes32,
    Id,
    Name,
    PointBytes,
    Record,
    Word,
    decode,
    encode,
)
from ecmsg.protocol.facts import Fact
from ecmsg.protocol.handshake import LocalDevice
from ecmsg.protocol.identity import MAX_DEVICES, Profile, ProfileBytes
from ecmsg.protocol.ratchet import Secret, agree
from ecmsg.protocol.roster import Roster
from ecmsg.protocol.signing import Signed

# Of the entries in one page. With its padding it leaves a quarter of the record for later pages.
MAX_PAGE_ENTRIES_SIZE = 2 * 2**20 - 2**10
# A block, a mute and a new contact all make a page of this size.
_SMALLEST_PAGE = 1024
_BOX_SIZE = symmetric.KEY_SIZE + symmetric.OVERHEAD
# The reader that stands for the identity key. Every other reader is a device's id.
IDENTITY = bytes(ID_SIZE)


class EntryKind(StrEnum):
    FACT = "fact"
    GROUP = "group"
    REMOVAL = "removal"


class Entry(Secret, frozen=True):
    """One encoded `Fact`, `KnownGroup` or `Removal`. A reader passes over any other kind."""

    kind: Word
    body: bytes

    @classmethod
    def of_fact(cls, fact: Fact) -> Self:
        return cls(EntryKind.FACT, encode(fact))

    @property
    def id(self) -> bytes:
        return symmetric.digest("entry", self.kind.encode(), self.body)[:ID_SIZE]


class KnownGroup(Record, frozen=True):
    alias: Name
    roster: Roster
    inviter: Bytes32 | None


class Contents(Secret, frozen=True):
    # By its writer's clock. It is only ever shown.
    time: Time
    entries: list[Entry]


class _Header(Record, frozen=True):
    """The part of a page that is not encrypted. The relay knows all of it anyway."""

    profile: ProfileBytes
    writer: Id
    # The id of the page before, or None if this one begins the record.
    previous: Id | None
    ephemeral_key: PointBytes


class _Body(Record, frozen=True):
    header: _Header
    boxes: Annotated[
        dict[Id, Annotated[bytes, Meta(max_length=_BOX_SIZE)]], Meta(max_length=MAX_DEVICES + 1)
    ]
    ciphertext: bytes


def seal(
    me: LocalDevice, devices: Collection[bytes], previous: bytes | None, contents: Contents
) -> bytes:
    """Make a page that the identity key and these of our devices can open."""
    profile, ephemeral = me.profile, PrivateKey.generate(me.key.curve)
    header = _Header(profile.encoded, me.id, previous, ephemeral.public_key.to_bytes())
    readers = {IDENTITY: profile.card.key, **{id_: profile.devices[id_].key for id_ in devices}}
    key = secrets.token_bytes(symmetric.KEY_SIZE)
    boxes = {
        reader: symmetric.encrypt(_box_key(agree(ephemeral, point, None), header, point), key, b"")
        for reader, point in readers.items()
    }
    padded = symmetric.pad(encode(contents)).ljust(_SMALLEST_PAGE, b"\x00")
    body = _Body(header, boxes, symmetric.encrypt(key, padded, b""))
    return encode(signing.sign(me.key, "page", encode(body)))


class Page(Struct, frozen=True):
    """A page that a device has signed, under a device list of this account's that has it."""

    profile: Profile
    _body: _Body

    @classmethod
    def verify(cls, sealed: bytes, ours: Profile) -> Self:
        signed = decode(sealed, Signed)
        body = decode(signed.body, _Body)
        is_ours = body.header.profile == ours.encoded
        profile = ours if is_ours else Profile.verify(body.header.profile)
        if profile.card != ours.card:
            raise Malformed("the page is another account's")
        signing.verify(profile.device_key(body.header.writer), "page", signed)
        return cls(profile, body)

    @property
    def writer(self) -> bytes:
        return self._body.header.writer

    @property
    def previous(self) -> bytes | None:
        return self._body.header.previous

    @property
    def readers(self) -> Collection[bytes]:
        return self._body.boxes.keys()

    def open(self, reader: bytes, key: PrivateKey) -> Contents:
        header = self._body.header
        secret = agree(key, header.ephemeral_key, None)
        box_key = _box_key(secret, header, key.public_key.to_bytes())
        page_key = symmetric.decrypt(box_key, self._body.boxes.get(reader, b""), b"")
        if len(page_key) != symmetric.KEY_SIZE:
            raise Malformed("the page's box holds no key")
        padded = symmetric.decrypt(page_key, self._body.ciphertext, b"")
        return decode(symmetric.unpad(padded), Contents)


def _box_key(secret: bytes, header: _Header, reader_key: bytes) -> bytes:
    """Bind the whole header, so that nobody can sign another's page as their own."""
    salt = symmetric.digest("page header", encode(header), reader_key)
    return symmetric.derive_pair(secret, salt, "page box")[0]


def fitting(entries: Iterable[Entry]) -> list[Entry]:
    """Return as many of the first entries as one page holds."""
    kept, size = [], 0
    for entry in entries:
        size += len(encode(entry))
        if size > MAX_PAGE_ENTRIES_SIZE:
            break
        kept.append(entry)
    return kept
