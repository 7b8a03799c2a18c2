"""A recovery code is a backup with no history: "Recovery" in docs/protocol.md."""

from contextlib import suppress
from typing import Annotated, ClassVar, Self

from msgspec import Meta

from ecmsg.curves import PrivateKey
from ecmsg.errors import InvalidInput
from ecmsg.protocol import paper
from ecmsg.protocol.codes import Code, CodeKind
from ecmsg.protocol.encoding import Name, Word
from ecmsg.protocol.identity import Card, Device, Profile, account_curve, new_device


class RecoveryCode(Code, frozen=True):
    kind: ClassVar[CodeKind] = CodeKind.RECOVERY

    name: Name
    curve: Word
    scalar: Annotated[bytes, Meta(max_length=66)]
    # Whether the account had a proxy, so that no recovery goes past one unasked.
    proxied: bool

    @classmethod
    def parse(cls, pasted: str) -> Self:
        """Read a code that may have been typed from paper. If it is mistyped, say where."""
        for reading in paper.readings(pasted, cls.kind):
            with suppress(InvalidInput):
                return super().parse(reading)
        if where := paper.slip(pasted, cls.kind):
            cause = f"that recovery code is mistyped: {where}"
            raise cls.kind.refusal(cause, "compare that place with your copy, and type it again")
        return super().parse(pasted)

    @property
    def identity(self) -> PrivateKey:
        return PrivateKey.from_scalar(account_curve(self.curve, allow_weak=True), self.scalar)

    @property
    def card(self) -> Card:
        key = self.identity
        return Card(self.name, key.curve.name, key.public_key.to_bytes())

    def oldest_profile(self) -> Profile:
        """Return a list that replaces none. A relay answers it with the one that it has."""
        _, nobody = new_device(self.identity.curve, "none")
        return Profile.issue(self.name, self.identity, 0, [nobody])


def with_first(profile: Profile, identity: PrivateKey, first: Device, now: float) -> Profile:
    """Return the next list: `first` in place of the old first device, and the other linked ones."""
    linked = [device for device in list(profile.devices.values())[1:] if device != first]
    # Contacts may hold a newer list than a backup and a rebuilt relay do. The time is past both.
    number = max(profile.number + 1, int(now))
    return Profile.issue(profile.card.name, identity, number, [first, *linked])
