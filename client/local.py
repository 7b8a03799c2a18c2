"""One open account's local state, which every part of the client works on."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from ecmsg.client.records import Event
from ecmsg.client.store import Store
from ecmsg.curves import PrivateKey, get_curve
from ecmsg.errors import EcmsgError, TryLater
from ecmsg.protocol.handshake import LocalDevice
from ecmsg.protocol.identity import Profile
from ecmsg.trace import Trace

_LOCK_SECONDS = 120


class Busy(TryLater):
    code = "busy"


class Local:
    def __init__(
        self,
        folder: Path,
        store: Store,
        clock: Callable[[], float],
        observer: Callable[[Trace], None] | None = None,
        listener: Callable[[Event], None] | None = None,
    ) -> None:
        self.folder = folder
        self.store = store
        self.clock = clock
        self.observer = observer
        self.tell = listener or (lambda event: None)
        self.closing = threading.Event()
        # Threads that must end before the store closes.
        self.background: list[threading.Thread] = []
        self.name: str = store.get("name")
        self._me: LocalDevice | None = None

    @property
    def me(self) -> LocalDevice:
        """Read anew each time, since another process may have learnt a newer device list."""
        sql = "SELECT profile FROM peers WHERE name = ? AND state = 'pinned'"
        encoded, me = self.store.value(sql, self.name), self._me
        if me is None or me.profile.encoded != encoded:
            profile = Profile.stored(encoded)
            curve = get_curve(profile.card.curve)
            key = PrivateKey.from_scalar(curve, self.store.get("device_key"))
            me = self._me = LocalDevice(profile, self.store.get("device_id"), key)
        return me

    @property
    def fingerprint(self) -> bytes:
        return self.me.profile.card.fingerprint

    def identity_key(self, purpose: str) -> PrivateKey:
        scalar = self.store.get("identity_key")
        if scalar is None:
            raise EcmsgError(
                f"only the device that holds the identity key can {purpose}",
                hint="run this on the device that `ecmsg device list` marks as primary",
                code="not_primary",
            )
        return PrivateKey.from_scalar(self.me.key.curve, scalar)

    @contextmanager
    def lock(self, name: str, *, seconds: float = _LOCK_SECONDS) -> Iterator[None]:
        """Keep out other threads and processes. The system frees it if its holder dies."""
        lock = FileLock(self.folder / "locks" / name)
        try:
            lock.acquire(seconds, poll_interval=0.005)
        except Timeout:
            raise Busy(
                "another ecmsg process is holding this account",
                hint="let it finish, or resume it if it was suspended",
            ) from None
        try:
            yield
        finally:
            lock.release()
