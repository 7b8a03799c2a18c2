"""The way to the relay: for each thread a connection, dialled and logged in when first needed."""

import os
import secrets
import threading
import time
import weakref
from collections.abc import Callable
from typing import TypeVar, cast

from ecmsg.client import history, peers
from ecmsg.client.local import Local
from ecmsg.client.records import ConnectionChanged, Warned
from ecmsg.errors import EcmsgError, InvalidInput, Refused, RelayAway, TryLater
from ecmsg.protocol import calls, signing
from ecmsg.protocol.address import Address
from ecmsg.protocol.encoding import ID_SIZE
from ecmsg.protocol.identity import Profile

R = TypeVar("R")

# Logging in anew shows the relay our token, which is how it notices a copy of this folder.
_LOGIN_LIFETIME = 600
# A relay that claims to keep mail for ever must not make us keep old keys for ever.
_RETENTION_BOUNDS = (86400, 365 * 86400)
# One batch can come again after a lost connection, but for ever would be a loop.
_MAX_REPEATS = 3

_PASSING = {"rate_limited", "storage_full", "quota_exceeded", "incomplete_blob"}
# The advice is ours, since a relay could use its own to mislead.
_HINTS = {
    "name_taken": "choose another name, or ask the operator to run: ecmsg relay remove NAME",
    "invitation_needed": "ask the operator to run `ecmsg relay invite`, and use its address",
    "bad_invitation": "use the whole command that the operator sent, or ask for a new one",
    "registration_closed": "ask the operator, or use another relay",
    "account_removed": "make a new identity with: ecmsg register NAME --replace",
    "device_removed": "it was removed, or a restore replaced it. History still works here. "
    "To come back, run `ecmsg device add` on the "
    "primary device and link into a new --home",
    "bad_link_code": "run `ecmsg device add` again for a new code",
    "wrong_version": "upgrade whichever of the two is older",
    "quota_exceeded": "space is freed as recipients fetch your files",
}
_RESTORED = (
    "This account's folder was put back from a copy. Sessions mend by themselves, but messages "
    "received since the copy was made are not here."
)
_COPIED = (
    "This account's folder seems to be IN USE IN TWO PLACES, so each gets only part of the mail. "
    "Stop using one, and give it a device of its own with: ecmsg device add"
)


def timeout() -> float:
    typed = os.environ.get("ECMSG_TIMEOUT") or "15"
    try:
        if 0 < float(typed) <= 3600:
            return float(typed)
    except ValueError:
        pass
    raise InvalidInput(f"ECMSG_TIMEOUT is {typed!r}", hint="give a number of seconds, up to 3600")


class Line:
    """One connection that has said hello."""

    def __init__(self, address: Address) -> None:
        from ecmsg.transport.dialer import Connection  # Offline commands skip Pyro4's import.

        self._connection: Connection = Connection(
            address.host, address.port, address.pin, calls.METHODS, timeout()
        )
        self.pin = self._connection.pin
        self.opened = time.monotonic()
        self.prekeys_checked = False
        # Stored here but not yet deleted there. Positions mean nothing on another connection.
        self.unacknowledged: list[int] = []
        self.welcome = self.call(calls.Hello([calls.VERSION]))

    def call(self, request: calls.Call[R]) -> R:
        wait = request.seconds if isinstance(request, calls.Wait) else 0
        try:
            return cast("R", self._connection.call(request, wait))
        except Refused as refusal:
            raise _explained(refusal) from None

    def interrupt(self) -> None:
        self._connection.interrupt()

    def close(self) -> None:
        self._connection.close()


def _explained(refusal: Refused) -> EcmsgError:
    text, code = f"the relay refused: {refusal}", refusal.code
    if code in ("unavailable", "logged_out"):
        return RelayAway(text, hint="try again shortly")
    kind = TryLater if code in _PASSING else Refused
    fallback = "try again later" if code in _PASSING else "ask the relay's operator"
    return kind(text, hint=_HINTS.get(code, fallback), code=code)


class Uplink:
    def __init__(self, local: Local) -> None:
        self.local = local
        self._thread = threading.local()
        self._lines: weakref.WeakSet[Line] = weakref.WeakSet()
        self._online: bool | None = None

    def call(self, request: calls.Call[R]) -> R:
        return self._on_line(lambda line: line.call(request))

    def fetch(self, limit: int = calls.MAX_BATCH) -> list[calls.Letter]:
        """Acknowledge what was marked as stored, and get the next letters."""

        def fetch(line: Line) -> list[calls.Letter]:
            if not limit and not line.unacknowledged:
                return []
            letters = line.call(calls.Fetch(line.unacknowledged, limit)).letters
            line.unacknowledged = []
            return letters

        return self._on_line(fetch)

    def stored(self, line: Line, letters: list[calls.Letter]) -> None:
        """Have the next fetch on `line` acknowledge these, which are safely on disk."""
        line.unacknowledged = [letter.position for letter in letters]
        first, repeats = getattr(self._thread, "last_stored", (None, 0))
        repeats = repeats + 1 if first == letters[0] else 0
        self._thread.last_stored = letters[0], repeats
        if repeats >= _MAX_REPEATS:
            raise RelayAway(
                "the relay keeps failing to delete fetched mail", hint="try again later"
            )

    def line(self) -> Line:
        """This thread's present connection, or a new one."""
        return self._on_line(lambda line: line)

    def hang_up(self) -> None:
        """Close this thread's connection."""
        line: Line | None = vars(self._thread).pop("line", None)
        if line:
            line.close()

    def interrupt(self) -> None:
        """Cut every thread's connection."""
        for line in list(self._lines):
            line.interrupt()

    def _on_line(self, use: Callable[[Line], R]) -> R:
        line: Line | None = getattr(self._thread, "line", None)
        if line and (line.unacknowledged or time.monotonic() - line.opened < _LOGIN_LIFETIME):
            try:
                return use(line)
            except RelayAway:
                pass  # It may only have gone stale, and every call can be repeated.
        self.hang_up()
        if self.local.closing.is_set():
            raise RelayAway("the account is closing")
        try:
            line = self._thread.line = self._connect()
            self._report(None)
            return use(line)
        except RelayAway as error:
            self.hang_up()
            self._report(error)
            raise

    def _report(self, error: EcmsgError | None) -> None:
        if self._online != (error is None) and not self.local.closing.is_set():
            self._online = error is None
            self.local.tell(ConnectionChanged(error))

    def _connect(self) -> Line:
        line = Line(Address.parse(self.local.store.get("relay")))
        self._lines.add(line)
        try:
            with self.local.lock("login"):
                log_in(self.local, line, self.local.store.get("invite"))
        except BaseException:
            line.close()
            raise
        return line


def log_in(local: Local, line: Line, invite: bytes | None) -> None:
    """Call with the login lock held. A relay that lacks our profile is given it first."""
    store, me = local.store, local.me
    token, next_token = store.get("token"), store.get("next_token")

    def attempt() -> calls.LoggedIn:
        card = me.profile.card
        statement = calls.login_statement(line.pin, line.welcome.nonce, me.id)
        signature = signing.sign(me.key, "login", statement).signature
        who = card.name, card.fingerprint, me.profile.number, me.id
        return line.call(calls.Login(*who, token, next_token, signature))

    try:
        reply = attempt()
    except Refused as refusal:
        if refusal.code != "not_published":
            raise
        line.call(calls.Publish(me.profile.encoded, invite))
        line.welcome = line.call(calls.Hello([calls.VERSION]))
        reply = attempt()
    shortest, longest = _RETENTION_BOUNDS
    with store.transaction():
        store.set(token=next_token, next_token=secrets.token_bytes(ID_SIZE))
        store.set(registered=True, invite=None, file_size=line.welcome.file_size)
        store.set(retention=min(max(line.welcome.retention, shortest), longest))
        if reply.profile:
            peers.learn(local, Profile.verify(reply.profile))
        if reply.mismatches:
            event, text = ("restored", _RESTORED) if reply.mismatches == 1 else ("copied", _COPIED)
            history.notice(local, event, local.name, text)
    if reply.mismatches > 1:
        local.tell(Warned("copied", _COPIED))
