"""Connect to a relay. Every way to a relay leads through `RelayConnection`."""

import os
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import TypeVar

from ecmsg.client.mail.record.reading import Reading
from ecmsg.defaults import timeout
from ecmsg.errors import EcmsgError, Refused, RelayAway, TryLater
from ecmsg.protocol import calls
from ecmsg.protocol.address import Address
from ecmsg.proxies import Proxy

R = TypeVar("R")

_PASSING = {"rate_limited", "storage_full", "quota_exceeded", "incomplete_blob", "chunk_late"}
# The advice is ours, since a relay could use its own to mislead.
_HINTS = {
    "name_taken": "choose another name, or ask the operator to run: ecmsg relay remove NAME",
    "invitation_needed": "ask the operator to run `ecmsg relay invite`, and use its address; "
    "or ask an inviter for a line, and run: ecmsg join CODE",
    "address_needed": "ask the operator for the address that `ecmsg relay status` shows, and run: "
    "ecmsg register NAME --relay ADDRESS; or ask a member for a line, and run: ecmsg join CODE",
    "bad_invitation": "use the whole command that the operator sent, or ask for a new one",
    "invitation_expired": "ask whoever invited you for a new one",
    "invitation_revoked": "ask whoever invited you for a new one",
    "invitation_unknown": "it may have expired long ago; ask whoever invited you for a new one",
    "invitation_used": "if that was not you, tell whoever invited you at once, by another way",
    "invitation_for_another": "ask whoever invited you for one of your own",
    "not_inviter": "for whoever invited you, its operator must run: ecmsg relay role NAME inviter",
    "too_many_invitations": "revoke some with `ecmsg invites revoke ID`",
    "guest": "ask the operator to run: ecmsg relay role NAME member",
    "token_exists": "choose another name, or first run: ecmsg token revoke NAME",
    "token_unknown": "list them with: ecmsg token list",
    "token_expired": "its owner can make a new one with: ecmsg token create",
    "token_revoked": "ask its owner for a new one",
    "too_many_tokens": "revoke one with: ecmsg token revoke NAME",
    "too_many_shares": "revoke one with: ecmsg shares revoke ID",
    "share_used": "ask its sender for a new code. If you have not had it, somebody else has",
    "share_expired": "ask its sender for a new code",
    "share_revoked": "ask its sender for a new code",
    "share_exhausted": "ask its sender for a new code",
    "share_unknown": "it ended long ago, or the relay was restored; ask its sender for a new code",
    "too_many_requests": "revoke one with: ecmsg requests revoke ID",
    "request_used": "if that was not you, tell whoever gave you the code, and ask for a new one",
    "request_expired": "ask whoever gave you the code for a new one",
    "request_revoked": "ask whoever gave you the code for a new one",
    "request_unknown": "it ended long ago, or the relay was restored; ask for a new code",
    "registration_closed": "ask the operator, or use another relay",
    "account_removed": "make a new identity by adding --replace to `ecmsg register NAME` or to "
    "your new invitation's line, or erase this one here with `ecmsg unregister`",
    "device_removed": "it was removed, or a restore or a recovery replaced it. "
    "History still works here. To come back, run `ecmsg device add` on the "
    "first device and link into a new --home",
    "bad_link_code": "run `ecmsg device add` again for a new code",
    "wrong_version": "the relay runs a newer ecmsg, so upgrade this one",
    "quota_exceeded": "space is freed as recipients fetch your files",
}


class RelayConnection:
    """One connection to the relay that has said hello."""

    def __init__(self, address: Address, proxy: Proxy | None) -> None:
        from ecmsg.transport.dialer import Connection  # Offline commands skip Pyro4's import.

        self._transport: Connection = Connection(
            address.host, address.port, address.pin, calls.METHODS, timeout(), proxy
        )
        self.pin = self._transport.pin
        self.opened, self.process = time.monotonic(), os.getpid()
        # The day on which it last checked the stock of prekeys.
        self.prekeys_checked: float | None = None
        # That stock, if it was asked for along with the login.
        self.stock: Callable[[], calls.Stock] | None = None
        # Stored here but not yet deleted there. Positions mean nothing on another connection.
        self.unacknowledged: list[int] = []
        # Whether letters that it fetched are still being stored.
        self.has_letters_out = False
        self.acknowledging: Callable[[], calls.Mail] | None = None
        # New pages of the account's record, which are merged once the mailbox is empty.
        self.reading: Reading | None = None
        self.say_hello()

    def say_hello(self) -> None:
        self.welcome = self.call(calls.Hello(list(range(1, calls.VERSION + 1))))
        if self.welcome.version < calls.VERSION:
            self.close()
            raise RelayAway(
                "the relay runs an older ecmsg, and its operator must upgrade it",
                hint="tell them. Nothing is lost: any mail waits here until they have",
                code="relay_too_old",
            )

    def call(self, request: calls.Call[R]) -> R:
        return self.start(request)()

    def start(self, request: calls.Call[R]) -> Callable[[], R]:
        """Send a call, and return a function that waits for its reply.

        Calls that are started together share a round trip.
        """
        wait = request.seconds if isinstance(request, calls.Wait) else 0
        return partial(_reply, self._transport.start(request, wait))

    def put(self, request: calls.PutChunks, chunks: Iterable[bytes]) -> Callable[[], calls.Done]:
        """Like `start`, with a run of raw chunks."""
        return partial(_reply, self._transport.send_run(request, chunks))

    def get(self, request: calls.GetChunks, buffer: memoryview) -> Iterator[memoryview]:
        """Send the call. The result reads each chunk of its run into `buffer`."""
        return _chunks(self._transport.ask_for_run(request, request.seconds, buffer))

    def interrupt(self) -> None:
        if self.process == os.getpid():  # After a fork, the socket is still the parent's.
            self._transport.interrupt()

    def close(self) -> None:
        self._transport.close()


def _reply(finish: Callable[[], R]) -> R:
    try:
        return finish()
    except Refused as refusal:
        raise explained(refusal) from None


def _chunks(run: Iterator[memoryview]) -> Iterator[memoryview]:
    try:
        yield from run
    except Refused as refusal:
        raise explained(refusal) from None


def explained(refusal: Refused) -> EcmsgError:
    text, code = f"the relay refused: {refusal}", refusal.code
    if code in ("unavailable", "logged_out"):
        return RelayAway(text, hint="try again shortly")
    kind = TryLater if code in _PASSING else Refused
    fallback = "try again later" if code in _PASSING else "ask the relay's operator"
    return kind(text, hint=_HINTS.get(code, fallback), code=code)
