"""One connection: who is calling, and which rule answers each call."""

import secrets
import time
from collections.abc import Callable
from typing import Any

from ecmsg.errors import EcmsgError, Refused
from ecmsg.protocol import calls
from ecmsg.server import blobs, directory, links, logins, mailboxes, prekeys
from ecmsg.server.metrics import Metrics
from ecmsg.server.relay import Caller, Relay

_FOR_ANYONE: dict[type, Callable[[Relay, str, Any], object]] = {
    calls.Publish: directory.publish,
    calls.JoinLink: links.join_link,
}
_FOR_DEVICES: dict[type, Callable[[Relay, Caller, Any], object]] = {
    calls.LookUp: directory.look_up,
    calls.ListUsers: directory.list_users,
    calls.Restock: prekeys.restock,
    calls.ClaimPrekeys: prekeys.claim,
    calls.OpenLink: links.open_link,
    calls.CloseLink: links.close_link,
    calls.Deposit: mailboxes.deposit,
    calls.Fetch: mailboxes.fetch,
    calls.Wait: mailboxes.wait,
    calls.StillHeld: mailboxes.still_held,
    calls.GetUsage: mailboxes.usage,
    calls.BeginBlob: blobs.begin,
    calls.PutChunk: blobs.put,
    calls.FinishBlob: blobs.finish,
    calls.GetChunk: blobs.get,
    calls.ReleaseBlobs: blobs.release,
}


class Visit:
    def __init__(self, relay: Relay, metrics: Metrics | None, peer: str) -> None:
        self._relay = relay
        self._metrics = metrics
        self._peer = peer
        self._nonce: bytes | None = None
        self._caller: Caller | None = None

    @property
    def logged_in(self) -> bool:
        return self._caller is not None

    def handle(self, request: object) -> object:
        if self._metrics is None:
            return self._answer(request)
        started, outcome = time.perf_counter(), "internal_error"
        try:
            reply = self._answer(request)
            outcome = "ok"
            return reply
        except EcmsgError as error:
            outcome = error.code
            raise
        finally:
            self._metrics.record(type(request).__name__, outcome, time.perf_counter() - started)

    def _answer(self, request: object) -> object:
        if isinstance(request, calls.Hello):
            return self._welcome(request)
        if isinstance(request, calls.Login):
            return self._log_in(request)
        if type(request) in _FOR_ANYONE:
            return _FOR_ANYONE[type(request)](self._relay, self._peer, request)
        if self._caller is None:
            raise Refused("that call needs a login", code="logged_out")
        logins.check_current(self._relay, self._caller)
        return _FOR_DEVICES[type(request)](self._relay, self._caller, request)

    def _welcome(self, hello: calls.Hello) -> calls.Welcome:
        if calls.VERSION not in hello.versions:
            raise Refused(f"it speaks version {calls.VERSION} only", code="wrong_version")
        self._nonce = secrets.token_bytes(32)
        limits = self._relay.limits
        return calls.Welcome(calls.VERSION, self._nonce, limits.retention, limits.file_size)

    def _log_in(self, login: calls.Login) -> calls.LoggedIn:
        nonce, self._nonce = self._nonce, None
        if nonce is None:
            raise Refused("a login needs a fresh hello", code="bad_login")
        self._caller, reply = logins.log_in(self._relay, self._peer, nonce, login)
        return reply
