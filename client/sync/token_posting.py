"""Deposit a token's contents. All state is in memory, and no run knows of another."""

import secrets
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from ecmsg.client import problems
from ecmsg.client.records import Event
from ecmsg.client.sync import flow
from ecmsg.client.sync.connection import RelayConnection
from ecmsg.errors import EcmsgError, InvalidInput, KeyChanged, Refused, TryLater
from ecmsg.protocol import calls, envelope, handshake, signing
from ecmsg.protocol.calls import Parcel, Verdict
from ecmsg.protocol.content import Content, Packet
from ecmsg.protocol.encoding import ID_SIZE, decode, encode
from ecmsg.protocol.handshake import LocalDevice
from ecmsg.protocol.identity import Profile
from ecmsg.protocol.tokens import Recipient, TokenCode
from ecmsg.proxies import Proxy
from ecmsg.trace import Step, Trace


class Outgoing(NamedTuple):
    content: Content
    blob: bytes | None = None


class SenderConnector(flow.LoneConnector):
    """A connector whose envelopes are sealed as `me`."""

    me: LocalDevice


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
            if refusal.code not in ("not_published", "name_taken"):
                raise
            raise Refused(
                "the relay does not know this token: it ended long ago, or the relay has lost it",
                hint="its owner can make a new one with: ecmsg token create",
                code="token_unknown",
            ) from None


class TokenPoster:
    """Seals and deposits. Each envelope opens a session of its own, which is then dropped.

    A reader that knows no tokens keeps only a few sessions for a device, and never opens one
    twice. If a run used its session again, other runs could have pushed it out by then.
    """

    def __init__(
        self,
        connector: SenderConnector,
        clock: Callable[[], float],
        observer: Callable[[Trace], None] | None,
    ) -> None:
        self._connector, self._clock, self._observer = connector, clock, observer
        self._profiles: dict[str, Profile] = {}

    def profile_of(self, recipient: Recipient) -> Profile:
        """Return the recipient's device list, if the relay serves the card that the token has."""
        name = recipient.name
        if name not in self._profiles:
            encoded = next(iter(self._connector.call(calls.LookUp([name])).profiles), None)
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
            self._profiles[name] = profile
        return self._profiles[name]

    def post(self, recipient: Recipient, mail: list[Outgoing]) -> None:
        """Return once the relay has all of this mail for every device of the recipient."""
        stored: set[tuple[bytes, bytes]] = set()
        try:
            flow.outlast(lambda: self._deposit(recipient, mail, stored), lambda: len(stored))
        except TryLater as error:
            if stored:
                some = f"{error}, after it had taken a part of the mail"
                raise TryLater(some, code=error.code) from None
            raise

    def release(self, blobs: list[bytes]) -> None:
        """Give up our own claims, if the relay is there. It deletes what nobody was offered."""
        with suppress(EcmsgError):
            for start in range(0, len(blobs), calls.MAX_BATCH):
                self._connector.call(calls.ReleaseBlobs(blobs[start : start + calls.MAX_BATCH]))

    def _deposit(
        self, recipient: Recipient, mail: list[Outgoing], stored: set[tuple[bytes, bytes]]
    ) -> None:
        """Deposit each content for each device, but for the pairs that are `stored` already."""
        profile = self.profile_of(recipient)
        devices = list(profile.devices)
        claimed = self._connector.call(calls.ClaimPrekeys(devices)).prekeys
        prekeys = {device: key for device, key in zip(devices, claimed, strict=False) if key}
        trouble = None if len(prekeys) == len(devices) else "no_prekey"
        parcels = (
            (outgoing.content.id, self._seal(outgoing, profile, device, prekey))
            for outgoing in mail
            for device, prekey in prekeys.items()
            if (outgoing.content.id, device) not in stored
        )
        for batch in _batches(parcels):
            verdicts = self._connector.call(calls.Deposit([parcel for _, parcel in batch])).verdicts
            if len(verdicts) != len(batch):
                raise _false("reply to the mail", recipient.name)
            for (content_id, parcel), verdict in zip(batch, verdicts, strict=True):
                if verdict == Verdict.STORED:
                    stored.add((content_id, parcel.device))
                else:
                    trouble = verdict.value
            if set(verdicts) != {Verdict.STORED}:
                break  # Or later mail would overtake what was refused.
        if trouble:
            del self._profiles[recipient.name]  # Their devices may have changed.
            raise _delayed(trouble, recipient.name)

    def _seal(self, outgoing: Outgoing, profile: Profile, device: bytes, prekey: bytes) -> Parcel:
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


def _batches(parcels: Iterable[tuple[bytes, Parcel]]) -> Iterator[list[tuple[bytes, Parcel]]]:
    batch, size = [], 0
    for content_id, parcel in parcels:
        batch.append((content_id, parcel))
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
