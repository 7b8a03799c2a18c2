"""A token: all that a sender with no home needs to write to a few people and groups.

It is an account of its own, `OWNER.NAME`, with one device. Its owner signs its card and keeps that
card's key, so whoever holds the token can sign envelopes, and nothing else.
"""

from collections.abc import Sequence
from typing import Annotated, ClassVar, Self

from msgspec import Meta

from ecmsg.curves import PrivateKey, get_curve
from ecmsg.errors import InvalidInput
from ecmsg.protocol import signing
from ecmsg.protocol.address import Address
from ecmsg.protocol.codes import Code, CodeKind
from ecmsg.protocol.content import Content, Kind
from ecmsg.protocol.encoding import ID_SIZE, Bytes32, Count, Id, Name, Record
from ecmsg.protocol.identity import (
    MAX_RECIPIENTS,
    Card,
    Grant,
    Profile,
    ProfileBytes,
    clean_name,
    new_device,
)
from ecmsg.protocol.symmetric import derive_pair, digest

MAX_NAME_LENGTH = 32
# All that a reader takes from a token, so that a stolen one cannot change what it sent before.
KINDS = (Kind.TEXT, Kind.FILE)


class Recipient(Record, frozen=True):
    name: Name
    fingerprint: Bytes32
    # Of their device list then. A run has no memory, so this is all that keeps older ones out.
    number: Count


Recipients = Annotated[list[Recipient], Meta(max_length=MAX_RECIPIENTS)]


class NamedGroup(Record, frozen=True):
    # As the token's owner called it then.
    alias: Name
    id: Id

    @property
    def name(self) -> str:
        return f"+{self.alias}"


def full_name(owner: str, typed: str) -> str:
    """Return `OWNER.NAME`, for a name that is typed with or without its owner."""
    name = f"{owner}.{clean_name(typed).removeprefix(f'{owner}.')}"
    if len(name) > MAX_NAME_LENGTH or name.endswith("."):
        raise InvalidInput(
            f"a token writes as {name}, and a name has 1 to {MAX_NAME_LENGTH} characters",
            hint="choose a shorter name, such as ci",
            code="invalid_name",
        )
    return name


class TokenCode(Code, frozen=True):
    kind: ClassVar[CodeKind] = CodeKind.TOKEN

    profile: ProfileBytes
    device_key: Annotated[bytes, Meta(max_length=66)]
    recipients: Recipients
    groups: Annotated[list[NamedGroup], Meta(max_length=MAX_RECIPIENTS)] = []

    @classmethod
    def issue(
        cls,
        relay: Address,
        owner: Card,
        identity: PrivateKey,
        name: str,
        recipients: list[Recipient],
        number: int,
        groups: Sequence[NamedGroup] = (),
    ) -> Self:
        """Make the token of this full name. `number` is that of its device list."""
        card_key = _card_key(identity, name)
        card = Card(name, owner.curve, card_key.public_key.to_bytes())
        signature = signing.sign(identity, "token", card.fingerprint).signature
        key, device = new_device(identity.curve, "token")
        permits = [
            _hashed(_permit(key.export_scalar(), each.fingerprint), each.fingerprint)
            for each in (recipients if groups else ())
        ]
        grant = Grant(owner, signature, [group.id for group in groups], permits)
        profile = Profile.issue(name, card_key, number, [device], grant)
        place = relay.host, relay.port, relay.pin or b""
        return cls(*place, profile.encoded, key.export_scalar(), recipients, list(groups))

    def permit_for(self, recipient: Recipient) -> bytes | None:
        return _permit(self.device_key, recipient.fingerprint) if self.groups else None

    def device(self) -> tuple[Profile, PrivateKey, str]:
        """Return the token's profile, its device's key and its owner's name.

        No signature is checked here, since the relay and each reader check them.
        """
        try:
            profile = Profile.stored(self.profile)
            key = PrivateKey.from_scalar(get_curve(profile.card.curve), self.device_key)
            return profile, key, profile.claimed_grant().owner.name
        except InvalidInput:
            hint = "make a new one with: ecmsg token create"
            raise InvalidInput("that token is damaged", hint=hint, code="invalid_token") from None


def allows(grant: Grant, content: Content, reader: Card) -> bool:
    """Say whether a token may send this to the reader.

    The relay lets a token reach its groups' members, and cannot see whether an envelope is for the
    group or for one of them alone. The latter takes a permit, whose hash names nobody to others.
    """
    if content.kind not in KINDS:
        return False
    if content.group is not None:
        return content.group in grant.groups
    return not grant.groups or _hashed(content.permit or b"", reader.fingerprint) in grant.permits


def _permit(device_key: bytes, reader: bytes) -> bytes:
    return derive_pair(device_key, reader, "permit")[0][:ID_SIZE]


def _hashed(permit: bytes, reader: bytes) -> bytes:
    return digest("permit", permit, reader)[:ID_SIZE]


def _card_key(identity: PrivateKey, name: str) -> PrivateKey:
    """Derive the key, so that a token which is made again under its name is no change of key."""
    block = b"".join(derive_pair(identity.export_scalar(), name.encode(), "token key"))
    return PrivateKey(identity.curve, int.from_bytes(block) % (identity.curve.order - 1) + 1)
