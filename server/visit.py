"""One connection: who is calling, and which rule answers each call."""

import ipaddress
import logging
import secrets
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from typing import Any

from ecmsg.errors import EcmsgError, Refused
from ecmsg.protocol import calls
from ecmsg.server import (
    audiences,
    bans,
    blobs,
    directory,
    invitations,
    links,
    logins,
    mailboxes,
    prekeys,
    record,
    requests,
    sendings,
    shares,
    tokens,
    uploads,
)
from ecmsg.server.deposits import Deposits
from ecmsg.server.metrics import Metrics
from ecmsg.server.relay import Caller, Relay
from ecmsg.transport.listener import STRANGER_FRAME, Run

log = logging.getLogger("ecmsg.relay")

_REVIEW_SECONDS = 60
_LINGERING = calls.Wait, calls.GetChunks, calls.PutChunks

_FOR_ANYONE: dict[type, Callable[[Relay, str, Any], object]] = {
    calls.Publish: directory.publish,
    calls.JoinLink: links.join_link,
    calls.CheckInvitation: invitations.check,
}
_FOR_DEVICES: dict[type, Callable[[Relay, Caller, Any], object]] = {
    calls.LookUp: directory.look_up,
    calls.ListBans: bans.listed,
    calls.RepeatBans: directory.repeat_bans,
    calls.ListUsers: directory.list_users,
    calls.Unregister: directory.unregister,
    calls.Invite: invitations.invite,
    calls.LookUpInvitations: invitations.look_up,
    calls.EndInvitations: invitations.end_own,
    calls.Redeem: invitations.redeem,
    calls.Restock: prekeys.restock,
    calls.ClaimPrekeys: prekeys.claim,
    calls.OpenLink: links.open_link,
    calls.CloseLink: links.close_link,
    calls.Fetch: mailboxes.fetch,
    calls.StillHeld: mailboxes.still_held,
    calls.GetUsage: mailboxes.usage,
    calls.ReadRecord: record.read,
    calls.WriteRecord: record.write,
    calls.BeginBlob: uploads.begin,
    calls.FinishBlob: uploads.finish,
    calls.ReleaseBlobs: blobs.release,
    calls.WithdrawBlobs: blobs.withdraw,
    calls.BarReaders: blobs.bar_readers,
    calls.CreateToken: tokens.create,
    calls.ListTokens: tokens.listed,
    calls.RevokeToken: tokens.revoke,
    calls.ListAudiences: audiences.listed,
    calls.ReadAudience: audiences.read,
    calls.ExtendAudience: audiences.extend,
    calls.CheckShareRoom: shares.check_room,
    calls.CreateShare: shares.create,
    calls.ListShares: shares.listed,
    calls.RevokeShare: shares.revoke,
    calls.CreateRequest: requests.create,
    calls.ListRequests: requests.listed,
    calls.EndRequest: requests.end_own,
}
_FOR_DOWNLOADERS: dict[type, Callable[[Relay, shares.Downloader, Any], object]] = {
    calls.TakeShare: shares.take,
    calls.ReleaseBlobs: shares.release,
}


def network_of(address: str) -> str:
    """What rate limits count as one caller. An IPv6 subscriber has a whole /64 to call from."""
    ip = ipaddress.ip_address(address.partition("%")[0])
    if isinstance(ip, ipaddress.IPv4Address):
        return str(ip)
    return str(ip.ipv4_mapped or ipaddress.ip_network((ip, 64), strict=False))


class Visit:
    def __init__(
        self, relay: Relay, deposits: Deposits, metrics: Metrics | None, address: str
    ) -> None:
        self._relay = relay
        self._deposits = deposits
        self._metrics = metrics
        self._peer = network_of(address)
        self._nonce: bytes | None = None
        self._caller: Caller | None = None
        self._downloader: shares.Downloader | None = None
        self._reviewed = relay.clock()
        self._turn = ExitStack()
        self._frame_size = 0

    @property
    def logged_in(self) -> bool:
        return self._caller is not None or self._downloader is not None

    @property
    def needs_large_frames(self) -> bool:
        return self._caller is not None

    def await_turn(self, frame_size: int) -> AbstractContextManager[object]:
        self._frame_size = frame_size
        # A share's readers each have a link of their own, so only their connections are limited.
        if self._caller is not None:
            self._turn.enter_context(self._relay.call_turns.taking(self._caller.line))
        return self._turn

    def handle(self, request: object, run: Run) -> object:
        method, started, outcome = type(request).__name__, time.perf_counter(), "internal_error"
        try:
            reply = self._answer(request, run)
            outcome = "ok"
            return reply
        except EcmsgError as error:
            outcome = error.code
            log.debug("refused %s from %s: %s", method, self._peer, outcome)
            if outcome == "logged_out":
                self.log_out()
            raise
        finally:
            if self._metrics is not None:
                self._metrics.record(method, outcome, time.perf_counter() - started)

    def review_login(self) -> None:
        """Log out a caller whose right has ended, who could keep a seat by calls that need none."""
        relay, now = self._relay, self._relay.clock()
        if abs(now - self._reviewed) < _REVIEW_SECONDS:
            return
        self._reviewed = now
        try:
            if self._caller is not None:
                logins.check_current(relay, self._caller)
            if self._downloader is not None:
                shares.check_current(relay, self._downloader)
        except Refused as refusal:
            if refusal.code != "unavailable":
                self.log_out()

    def log_out(self) -> None:
        if self._caller is not None:
            logins.log_out(self._relay, self._caller)
        if self._downloader is not None:
            shares.leave(self._relay, self._downloader)
        self._caller = self._downloader = None

    def _answer(self, request: object, run: Run) -> object:
        if self._downloader is not None:
            if isinstance(request, calls.GetChunks):
                return shares.get_chunks(self._relay, self._downloader, request, run)
            if type(request) not in _FOR_DOWNLOADERS:
                raise Refused("a share's code only lets one download it", code="forbidden")
            return _FOR_DOWNLOADERS[type(request)](self._relay, self._downloader, request)
        if isinstance(request, calls.OpenShare) and self._caller is None:
            self._downloader, reply = shares.open_share(self._relay, self._peer, request)
            return reply
        if isinstance(request, calls.OpenRequest) and self._caller is None:
            self._caller, opened = sendings.open_request(self._relay, self._peer, request)
            return opened
        if isinstance(request, calls.Hello):
            return self._welcome(request)
        if isinstance(request, calls.Login):
            return self._log_in(request)
        if type(request) in _FOR_ANYONE:
            return _FOR_ANYONE[type(request)](self._relay, self._peer, request)
        if self._caller is None:
            raise Refused("that call needs a login", code="logged_out")
        if self._caller.token:
            tokens.check_call(self._relay, self._caller.token, request)
        if isinstance(request, _LINGERING):
            self._linger(self._caller, request)
        # These three check the login by themselves.
        if isinstance(request, calls.Deposit):
            if self._caller.room:
                return sendings.deposit(self._relay, self._caller, request)
            return self._deposits.take(self._caller, request)
        if isinstance(request, calls.Wait):
            return mailboxes.wait(self._relay, self._caller, request)
        check_login = partial(self._check_login, self._caller, request)
        if isinstance(request, calls.GetChunks):
            return blobs.get(self._relay, self._caller, request, run, check_login)
        logins.check_current(self._relay, self._caller)
        if isinstance(request, calls.PutChunks):
            return uploads.put(self._relay, self._caller, request, run, check_login)
        if type(request) not in _FOR_DEVICES:
            raise Refused("that call is not for an account", code="forbidden")
        return _FOR_DEVICES[type(request)](self._relay, self._caller, request)

    def _linger(self, caller: Caller, request: object) -> None:
        """Keep a call that may last long from holding back the account's other calls."""
        if self._frame_size <= STRANGER_FRAME:  # A padded one stays in memory all that time.
            self._turn.close()
        if not isinstance(request, calls.Wait):
            self._turn.enter_context(self._relay.run_turns.taking(caller.line))

    def _check_login(self, caller: Caller, request: object) -> None:
        """Asked for each chunk of a run, which may take long."""
        if caller.token:
            tokens.check_call(self._relay, caller.token, request)
        logins.check_current(self._relay, caller)

    def _welcome(self, hello: calls.Hello) -> calls.Welcome:
        if calls.VERSION not in hello.versions:
            cause = "it no longer speaks to this version. Upgrade ecmsg; your mail waits here"
            raise Refused(cause, code="wrong_version")
        self._nonce, limits = secrets.token_bytes(32), self._relay.limits
        mailbox = limits.mailbox_envelopes, limits.mailbox_size
        return calls.Welcome(
            calls.VERSION, self._nonce, limits.retention, limits.file_size, *mailbox
        )

    def _log_in(self, login: calls.Login) -> calls.LoggedIn:
        nonce, self._nonce = self._nonce, None
        if nonce is None:
            raise Refused("a login needs a fresh hello", code="bad_login")
        self.log_out()
        self._caller, reply = logins.log_in(self._relay, self._peer, nonce, login)
        return reply
