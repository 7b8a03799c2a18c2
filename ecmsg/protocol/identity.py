"""Who somebody is: a card, and the signed list of that card's devices."""

import hashlib
import re
from contextlib import suppress
from functools import cached_property
from typing import Annotated, Self

from msgspec import Meta, Struct

from ecmsg.curves import PRIME_CURVES, Curve, PrivateKey, PublicKey, get_curve
from ecmsg.errors import InvalidCurve, InvalidInput, Malformed, WeakCurve
from ecmsg.protocol import signing
from ecmsg.protocol.encoding import (
    ID_SIZE,
    NAME_PATTERN,
    Bytes32,
    Count,
    Id,
    Name,
    PointBytes,
    Record,
    SignatureBytes,
    Word,
    decode,
    encode,
    labelled,
)
from ecmsg.protocol.signing import Signed
from ecmsg.protocol.symmetric import digest

DEFAULT_CURVE = "Curve25519"
MAX_DEVICES = 8
# The people and groups that one token may write to.
MAX_RECIPIENTS = 16
_MAX_PROFILE_SIZE = 4096
_STRONG_ORDER = 2**250

ProfileBytes = Annotated[bytes, Meta(max_length=_MAX_PROFILE_SIZE)]


def clean_name(typed: str) -> str:
    """A name as people type it (`Bob`, `@bob`), in its one stored form."""
    name = typed.strip().removeprefix("@").lower()
    if not re.match(NAME_PATTERN, name):
        raise InvalidInput(
            f"{typed[:40]!r} is not a valid name",
            hint="use 1 to 32 of a-z 0-9 . _ -, starting with a letter or digit",
            code="invalid_name",
        )
    return name


def clean_conversation(typed: str) -> str:
    """A name, or a group's name behind a plus sign."""
    typed = typed.strip()
    return f"+{clean_name(typed[1:])}" if typed.startswith("+") else clean_name(typed)


def is_weak(curve: str) -> bool:
    return get_curve(curve).order < _STRONG_ORDER


def account_curve(typed: str, allow_weak: bool) -> Curve:
    curve = get_curve(typed)
    if curve.name not in PRIME_CURVES:
        raise InvalidCurve(
            f"{curve.name} is for study only", hint=f"choose one of {', '.join(PRIME_CURVES)}"
        )
    if is_weak(curve.name) and not allow_weak:
        raise WeakCurve(
            f"{curve.name} is too weak for today: its order is under 2^250",
            hint=f"use {DEFAULT_CURVE}, or add --allow-weak-curve if this is for study",
        )
    return curve


class Card(Record, frozen=True, dict=True):
    name: Name
    curve: Word
    key: PointBytes

    @cached_property
    def fingerprint(self) -> bytes:
        return digest("card", self.name.encode(), self.curve.encode(), self.key)

    def device_id(self, device_key: bytes) -> bytes:
        return digest("device", self.fingerprint, device_key)[:ID_SIZE]


class Device(Record, frozen=True):
    key: PointBytes
    label: Word


class _DeviceList(Record, frozen=True):
    fingerprint: Bytes32
    number: Count
    devices: Annotated[list[Device], Meta(min_length=1, max_length=MAX_DEVICES)]


class Grant(Record, frozen=True):
    """An account's word that a card is its token: its signature over that card's fingerprint."""

    owner: Card
    signature: SignatureBytes
    # Those that it may write to. The list's signature covers them, and only the owner has its key.
    groups: Annotated[list[Id], Meta(max_length=MAX_RECIPIENTS)] = []
    # With groups, the hash of a permit for each person whom it may write to alone.
    permits: Annotated[list[Id], Meta(max_length=MAX_RECIPIENTS)] = []


class _TokenDeviceList(_DeviceList, frozen=True):
    """The grant is inside what is signed, so that whoever holds the token cannot take it off."""

    grant: Grant


class _SignedProfile(Record, frozen=True):
    card: Card
    device_list: Signed


class Profile(Struct, frozen=True):
    """A card with a device list that it signed."""

    card: Card
    number: int
    devices: dict[bytes, Device]
    encoded: bytes

    @classmethod
    def issue(
        cls,
        name: str,
        identity: PrivateKey,
        number: int,
        devices: list[Device],
        grant: Grant | None = None,
    ) -> Self:
        card = Card(name, identity.curve.name, identity.public_key.to_bytes())
        listed = card.fingerprint, number, devices
        body = encode(_TokenDeviceList(*listed, grant) if grant else _DeviceList(*listed))
        return cls.stored(encode(_SignedProfile(card, signing.sign(identity, "devices", body))))

    @classmethod
    def verify(cls, encoded: bytes) -> Self:
        """A profile from elsewhere."""
        if len(encoded) > _MAX_PROFILE_SIZE:
            raise Malformed("the profile is too large")
        signed = decode(encoded, _SignedProfile)
        card = signed.card
        if card.curve not in PRIME_CURVES:
            raise Malformed("the card names a curve that accounts cannot use")
        body = signing.verify(
            signing.signing_key(card.curve, card.key), "devices", signed.device_list
        )
        if decode(body, _DeviceList).fingerprint != card.fingerprint:
            raise Malformed("the device list belongs to another card")
        return cls.stored(encoded)

    @classmethod
    def stored(cls, encoded: bytes) -> Self:
        """A profile that was verified before we stored it."""
        signed = decode(encoded, _SignedProfile)
        listed = decode(signed.device_list.body, _DeviceList)
        devices = {signed.card.device_id(device.key): device for device in listed.devices}
        return cls(signed.card, listed.number, devices, encoded)

    @property
    def first(self) -> bytes:
        """The id of the first device, which holds the identity key."""
        return next(iter(self.devices))

    def claimed_grant(self) -> Grant:
        """Return the grant in the device list, unchecked. Raise if it has none."""
        return decode(decode(self.encoded, _SignedProfile).device_list.body, _TokenDeviceList).grant

    def token_owner(self) -> Card | None:
        """Return the card that has signed this one as its token, if any has."""
        with suppress(InvalidInput):
            grant = self.claimed_grant()
            owner = grant.owner
            if owner.curve == self.card.curve and self.card.name.startswith(f"{owner.name}."):
                signed = Signed(self.card.fingerprint, grant.signature)
                signing.verify(signing.signing_key(owner.curve, owner.key), "token", signed)
                return owner
        return None

    def device_key(self, device_id: bytes) -> PublicKey:
        if device_id not in self.devices:
            raise Malformed(f"the device is not in {self.card.name}'s list")
        return signing.signing_key(self.card.curve, self.devices[device_id].key)


class Removal(Record, frozen=True):
    """Two device lists of one card. Anyone can check which devices the later one left out."""

    before: ProfileBytes
    after: ProfileBytes

    def verify(self, card: Card) -> set[bytes]:
        before, after = Profile.verify(self.before), Profile.verify(self.after)
        if not (before.card == after.card == card and before.number < after.number):
            raise Malformed("the lists do not show a removal")
        return before.devices.keys() - after.devices.keys()


def new_device(curve: Curve, label: str) -> tuple[PrivateKey, Device]:
    label = label.strip()
    if not 0 < len(label) <= 64 or not label.isprintable():
        raise InvalidInput("a label is 1 to 64 printable characters", hint="try --label laptop")
    key = PrivateKey.generate(curve)
    return key, Device(key.public_key.to_bytes(), label)


def new_identity(name: str, curve: Curve) -> tuple[Profile, PrivateKey, PrivateKey]:
    """A first profile, its device key and its identity key."""
    identity, (device_key, device) = PrivateKey.generate(curve), new_device(curve, "first")
    return Profile.issue(name, identity, 1, [device]), device_key, identity


def safety_number(one: bytes, other: bytes) -> str:
    """Twelve groups of five digits from two fingerprints, the same in either order."""
    groups: list[str] = []
    for fingerprint in sorted((one, other)):
        block = hashlib.sha512(labelled("safety number", fingerprint)).digest()
        groups += (f"{int.from_bytes(block[i : i + 5]) % 100_000:05}" for i in range(0, 30, 5))
    return " ".join(groups)
