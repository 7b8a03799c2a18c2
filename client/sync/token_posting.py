"""Deposit a token's contents. All state is in memory, and no run knows of another."""

import secrets
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from ecmsg.client import problems
from ecmsg.client.models import Event
from ecmsg.client.sync import bans, flow
from ecmsg.client.sync.connection import RelayConnection
from ecmsg.errors import EcmsgError, InvalidInput, KeyChanged, Refused, TryLater
from ecmsg.protocol import calls, envelope, handshake, signing
from ecmsg.protocol.audience import Chain, Link
from ecmsg.protocol.calls import Parcel, Verdict
from ecmsg.protocol.content import Content, Packet
from ecmsg.protocol.encoding import ID_SIZE, decode, encode
from ecmsg.protocol.handshake import LocalDevice
from ecmsg.protocol.identity import Profile
from ecmsg.protocol.tokens import NamedGroup, Recipient, TokenCode
from ecmsg.proxies import Proxy
from ecmsg.trace import Step, Trace

T = TypeVar("T")
# Each content's id with each device that the relay has it for.
_Stored = set[tuple[bytes, bytes]]
# How often a group's members or their devices may change under one sending.
_MAX_ROUNDS = 3
# These may only mean that the device list has changed since we looked it up.
_OUTDATED = ("stale", "no_prekey", "unknown_recipient")


class Outgoing(NamedTuple):
    content: Content
    blob: bytes | None = None


class SenderConnector(flow.LoneConnector):
    """A connector whose envelopes are sealed as `me`."""

    me: LocalDevice


class _Trouble(NamedTuple):
    # The place in the mail of the first content that a device of the recipient's lacks.
    first_lacking: int
    error: EcmsgError


class TokenConnector(SenderConnector):
    """A token's connector, for one thread."""

    def __init__(self, code: TokenCode, proxy: Proxy | None, tell: Callable[[Event], None]) -> None:
        profile, key, self.owner = code.device()
        self.me = LocalDevice(profile, profile.first, key)
        super().__init__(code.address, proxy, tell)

    def enter(self, connection: RelayConnection) -> None:
        profile, unused = self.me.profile, secrets.token_bytes(ID_SIZE)
        statement = calls.login_statement(connection.pin, connection.welcome.nonce, self.me.id)
        signature = signing.sign(self.me.key, "login", statement).signature
        who = profile.card.name, profile.card.fingerprint, profile.number, self.me.id
        try:
            connection.call(calls.Login(*who, unused, unused, signature))
        except Refused as refusal:
            if refusal.code != "not_published":
                raise
            raise Refused(
                "the relay does not know this token: it ended long ago, or the relay has lost it",
                hint="its owner can make a new one with: ecmsg token create",
                code="token_unknown",
            ) from None


class TokenPoster:
    """Seals and deposits. Each envelope opens a session of its own, which is then dropped.

    A reader keeps only a few sessions for a device, and never opens one twice. If a run used its
    session again, other runs of the token could have pushed it out by then.
    """

    def __init__(
        self,
        connector: SenderConnector,
        clock: Callable[[], float],
        observer: Callable[[Trace], None] | None,
    ) -> None:
        self._connector, self._clock, self._observer = connector, clock, observer
        self._profiles: dict[Recipient, Profile] = {}
        self._chains: dict[bytes, Chain] = {}

    def profile_of(self, recipient: Recipient) -> Profile:
        """Return the recipient's device list, if the relay serves the card that the token has."""
        for trouble in self._look_up([recipient]).values():
            raise trouble
        return self._profiles[recipient]

    def audience_of(self, group: NamedGroup) -> Link:
        """Return the head of the group's audience, as it is now."""
        token = self._connector.me.profile
        links = self._connector.call(calls.ReadAudience(token.first, group.id)).links
        chain = self._chains.get(group.id)
        if chain is None or chain.encoded != links:
            try:
                chain = self._chains[group.id] = Chain.verify(token, group.id, links)
            except InvalidInput:
                raise _false("list of members", group.name) from None
        if not chain.head.seats:
            raise Refused(
                f"this token has ended in {group.name}, since its owner {chain.owner.name} left it "
                "or was removed",
                hint=f"an admin can make another: ecmsg token create NAME --to {group.name}",
                code="not_admin",
            )
        return chain.head

    def post(self, recipient: Recipient, mail: list[Outgoing]) -> None:
        """Return once the relay has all of this mail for every device of the recipient."""

        def attempt(stored: _Stored) -> None:
            for trouble in self._deposit([recipient], mail, stored).values():
                raise trouble.error

        _outlast(attempt)

    def post_to_group(self, group: NamedGroup, mail: list[Outgoing]) -> list[dict[str, str | None]]:
        """Deposit for each member who can be reached now, and wait for no other.

        For each content, return every member with the reason why they lack it, or None.
        """
        return _outlast(lambda stored: self._deposit_for_group(group, mail, stored))

    def release(self, blobs: list[bytes]) -> None:
        """Give up our own claims, if the relay is there. It deletes what nobody was offered."""
        with suppress(EcmsgError):
            for start in range(0, len(blobs), calls.MAX_BATCH):
                self._connector.call(calls.ReleaseBlobs(blobs[start : start + calls.MAX_BATCH]))

    def _deposit_for_group(
        self, group: NamedGroup, mail: list[Outgoing], stored: _Stored
    ) -> list[dict[str, str | None]]:
        for tries_left in reversed(range(_MAX_ROUNDS)):
            head = self.audience_of(group)
            roster = head.roster
            fields = {"group": group.id, "epoch": roster.epoch, "members": roster.digest}
            addressed = [Outgoing(replace(content, **fields), blob) for content, blob in mail]
            members = [
                Recipient(name, seat.fingerprint, head.floors.get(name, 0))
                for name, seat in roster.members.items()
            ]
            try:
                troubles = self._deposit(members, addressed, stored)
            except Refused as refusal:
                # The relay refuses a whole call for somebody who has just been removed.
                if refusal.code != "forbidden" or not tries_left:
                    raise
                continue
            reasons = self._reasons(members, troubles)
            if not any(reason in _OUTDATED for reason in reasons.values()):
                break
        return [
            dict.fromkeys(roster.members)
            | {name: reasons[name] for name, each in troubles.items() if at >= each.first_lacking}
            for at in range(len(mail))
        ]

    def _reasons(self, members: list[Recipient], troubles: dict[str, _Trouble]) -> dict[str, str]:
        """Name each member's trouble. It is "gone" only if the relay has banned their key."""
        reasons = {name: trouble.error.code for name, trouble in troubles.items()}
        absent = {m.fingerprint: m.name for m in members if reasons.get(m.name) == Verdict.UNKNOWN}
        gone = bans.among(self._connector.call, set(absent))
        return reasons | {absent[key]: "gone" for key in gone}

    def _look_up(self, recipients: list[Recipient]) -> dict[str, EcmsgError]:
        """Get the device lists that we lack, and return the error for each that will not do."""
        asked, troubles = [each for each in recipients if each not in self._profiles], {}
        if asked:
            found = iter(self._connector.call(calls.LookUp([r.name for r in asked])).profiles)
            for recipient in asked:
                try:
                    self._profiles[recipient] = _checked(recipient, next(found, None))
                except EcmsgError as error:
                    troubles[recipient.name] = error
        return troubles

    def _claim(self, devices: list[bytes]) -> dict[bytes, bytes | None]:
        prekeys = dict[bytes, bytes | None].fromkeys(devices)
        for start in range(0, len(devices), calls.MAX_BATCH):
            asked = devices[start : start + calls.MAX_BATCH]
            claimed = self._connector.call(calls.ClaimPrekeys(asked)).prekeys
            prekeys.update(zip(asked, claimed, strict=False))
        return prekeys

    def _deposit(
        self, recipients: list[Recipient], mail: list[Outgoing], stored: _Stored
    ) -> dict[str, _Trouble]:
        """Deposit each content for each device, but for the pairs that are `stored` already."""
        troubles = {name: _Trouble(0, error) for name, error in self._look_up(recipients).items()}
        profiles = {
            device: profile
            for profile in filter(None, map(self._profiles.get, recipients))
            for device in profile.devices
            if any((outgoing.content.id, device) not in stored for outgoing in mail)
        }
        prekeys = self._claim(list(profiles))

        def give_up(device: bytes, at: int, error: EcmsgError) -> None:
            prekeys.pop(device, None)  # Or later mail would overtake what was refused.
            name = profiles[device].card.name
            if name not in troubles or at < troubles[name].first_lacking:
                troubles[name] = _Trouble(at, error)

        def parcels() -> Iterator[tuple[int, Parcel]]:
            for at, outgoing in enumerate(mail):
                for device, profile in profiles.items():
                    if device in prekeys and (outgoing.content.id, device) not in stored:
                        try:
                            yield at, self._seal(outgoing, profile, device, prekeys[device])
                        except EcmsgError as error:
                            give_up(device, at, error)

        for batch in _batches(parcels()):
            verdicts = self._connector.call(calls.Deposit([parcel for _, parcel in batch])).verdicts
            if len(verdicts) != len(batch):
                raise _false("reply to the mail", batch[0][1].name)
            for (at, parcel), verdict in zip(batch, verdicts, strict=True):
                if verdict == Verdict.STORED:
                    stored.add((mail[at].content.id, parcel.device))
                else:
                    give_up(parcel.device, at, _delayed(verdict.value, parcel.name))
        for recipient in recipients:
            if recipient.name in troubles:
                self._profiles.pop(recipient, None)  # Their devices may have changed.
        return troubles

    def _seal(
        self, outgoing: Outgoing, profile: Profile, device: bytes, prekey: bytes | None
    ) -> Parcel:
        if prekey is None:
            raise _delayed("no_prekey", profile.card.name)
        steps: list[Step] = []
        me, card, now = self._connector.me, profile.card, self._clock()
        observer = steps.append if self._observer else None
        try:
            signed = decode(prekey, signing.Signed)
            session = handshake.initiate(me, profile, device, signed, observer)
        except InvalidInput:
            raise _false("prekey", card.name) from None
        packet = Packet(contents=[(0, encode(outgoing.content))])
        _, sealed = envelope.seal(me, session, encode(packet), now, observer)
        if self._observer:
            self._observer(Trace(outgoing.content.id.hex(), card.name, True, tuple(steps)))
        to = card.name, card.fingerprint, profile.number, device
        return Parcel(*to, sealed.id, sealed.wire, outgoing.blob)


def _outlast(attempt: Callable[[_Stored], T]) -> T:
    stored = _Stored()
    try:
        return flow.outlast(lambda: attempt(stored), lambda: len(stored))
    except TryLater as error:
        if stored:
            some = f"{error}, after it had taken a part of the mail"
            raise TryLater(some, code=error.code) from None
        raise


def _checked(recipient: Recipient, encoded: bytes | None) -> Profile:
    name = recipient.name
    if encoded is None:
        raise InvalidInput(
            f"nobody named {name} is on this relay any more",
            hint="write to another of the token's recipients",
            code="unknown_recipient",
        )
    try:
        profile = Profile.verify(encoded)
    except InvalidInput:
        raise _false("card", name) from None
    if profile.card.fingerprint != recipient.fingerprint:
        raise _key_changed(name)
    if profile.number < recipient.number:
        raise _delayed("stale", name)
    return profile


def _batches(parcels: Iterable[tuple[int, Parcel]]) -> Iterator[list[tuple[int, Parcel]]]:
    batch, size = [], 0
    for at, parcel in parcels:
        batch.append((at, parcel))
        size += len(parcel.envelope)
        if len(batch) == calls.MAX_BATCH or size >= calls.BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _delayed(reason: str, name: str) -> EcmsgError:
    return problems.explain(reason, name, name, "", queued=True)


def _false(what: str, name: str) -> EcmsgError:
    cause = f"the relay gave a false {what} for {name}"
    return EcmsgError(cause, hint="tell its operator", code="relay_tampered")


def _key_changed(name: str) -> KeyChanged:
    error = KeyChanged(name)
    error.hint = f"the token's owner must check it (ecmsg verify {name}), accept it "
    error.hint += f"(ecmsg trust {name}), and make the token again"
    return error
