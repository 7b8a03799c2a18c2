"""`AsyncAccount` runs an `Account`'s calls on threads, so that the event loop never waits."""

import asyncio
import threading
from collections.abc import AsyncGenerator, Callable, Coroutine, Generator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial, wraps
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from ecmsg.client.account import Account
from ecmsg.client.models import Device, Message

P = ParamSpec("P")
R = TypeVar("R")

# Each is made when needed, and has connections of its own to the store and the relay.
_THREADS = 32
_SETTLE_SECONDS = 2


def _method(
    method: Callable[Concatenate[Account, P], R],
) -> Callable[Concatenate["AsyncAccount", P], Coroutine[Any, Any, R]]:
    @wraps(method)
    async def call(self: "AsyncAccount", /, *args: P.args, **kwargs: P.kwargs) -> R:
        return await self._run(partial(method, self._account, *args, **kwargs))

    return call


def _function(function: Callable[P, R]) -> Callable[P, Coroutine[Any, Any, R]]:
    @wraps(function)
    async def call(*args: P.args, **kwargs: P.kwargs) -> R:
        return await asyncio.to_thread(function, *args, **kwargs)

    return call


def _maker(make: Callable[P, Account]) -> Callable[P, Coroutine[Any, Any, "AsyncAccount"]]:
    @wraps(make)
    async def call(*args: P.args, **kwargs: P.kwargs) -> "AsyncAccount":
        pool = ThreadPoolExecutor(_THREADS, "ecmsg")
        made = pool.submit(lambda: AsyncAccount(make(*args, **kwargs), pool))
        try:
            return await asyncio.wrap_future(made)
        except BaseException:
            made.add_done_callback(_close_unwanted)
            pool.shutdown(wait=False)
            raise

    return call


def _close_unwanted(made: "Future[AsyncAccount]") -> None:
    if not made.cancelled() and made.exception() is None:
        threading.Thread(target=made.result()._account.close).start()


class AsyncAccount:
    """Every method of `Account`, to be awaited. Get one from `open` or its kin.

    A call that is cancelled has either not begun or is carried through. Waiting ends at once, and
    a message that `receive` has not handed over stays unread.
    """

    def __init__(self, account: Account, pool: ThreadPoolExecutor) -> None:
        self._account, self._pool = account, pool
        self.name, self.handle, self.relay = account.name, account.handle, account.relay
        self._readers: set[_Reader] = set()
        self._watcher = ThreadPoolExecutor(1, "ecmsg-revision")
        self._closed = False

    async def _run(self, work: Callable[[], R]) -> R:
        if self._closed:
            return await asyncio.to_thread(work)  # The account itself says that it is closed.
        return await asyncio.wrap_future(self._pool.submit(work))

    async def _waiting(self, work: Callable[..., R]) -> R:
        stop = threading.Event()
        try:
            return await self._run(partial(work, stop=stop))
        finally:
            stop.set()

    entries = staticmethod(_function(Account.entries))
    set_default = staticmethod(_function(Account.set_default))
    send_with_token = staticmethod(_function(Account.send_with_token))
    get = staticmethod(_function(Account.get))
    put = staticmethod(_function(Account.put))
    open = staticmethod(_maker(Account.open))
    register = staticmethod(_maker(Account.register))
    join = staticmethod(_maker(Account.join))
    link = staticmethod(_maker(Account.link))
    restore = staticmethod(_maker(Account.restore))
    recover = staticmethod(_maker(Account.recover))

    async def close(self) -> None:
        def close() -> None:
            for ended in endings:  # So that what they have handed over is marked read.
                with suppress(TimeoutError):
                    ended.exception(_SETTLE_SECONDS)
            self._account.close()

        if not self._closed:
            self._closed, endings = True, [reader.end() for reader in list(self._readers)]
            self._pool.shutdown(wait=False, cancel_futures=True)
            self._watcher.shutdown(wait=False)
            await asyncio.shield(asyncio.to_thread(close))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    def __repr__(self) -> str:
        return f"<AsyncAccount {self.name}>"

    async def receive(self, **options: Any) -> AsyncGenerator[Message, None]:
        """Yield mail as `Account.receive` does, for `async for`."""
        self._readers.add(reader := _Reader(partial(self._account.receive, **options)))
        try:
            while not self._closed and (message := await reader.next()):
                yield message
        finally:
            reader.end().add_done_callback(lambda _: self._readers.discard(reader))

    async def wait_delivered(self, message: Message, seconds: float) -> Message:
        return await self._waiting(partial(self._account.wait_delivered, message, seconds))

    async def stay_online(
        self, stop: threading.Event | asyncio.Event | None = None, **options: Any
    ) -> None:
        """Stay online until it is cancelled, or `stop` is set."""
        stay = partial(self._account.stay_online, **options)
        online = asyncio.ensure_future(self._waiting(stay))
        try:
            while not (online.done() or (stop and stop.is_set())):
                await asyncio.wait([online], timeout=0.1 if stop else None)
            if online.done():
                online.result()
        finally:
            online.cancel()

    async def add_device(self, show_code: Callable[[str], None]) -> Device:
        """Add a device, calling `show_code` on the event loop. Cancelling this ends the code."""
        loop = asyncio.get_running_loop()

        def show(code: str) -> None:
            loop.call_soon_threadsafe(show_code, code)

        return await self._waiting(partial(self._account.add_device, show))

    async def revision(self) -> int:
        """Return `Account.revision`, always from the same thread, since each counts for itself."""
        return await asyncio.wrap_future(self._watcher.submit(self._account.revision))

    async def set_relay(self, address: str, *, new_pin: bool = False) -> None:
        try:
            await self._run(partial(self._account.set_relay, address, new_pin=new_pin))
        finally:
            self.relay = await self._run(lambda: self._account.relay)

    interrupt = _method(Account.interrupt)
    send = _method(Account.send)
    send_many = _method(Account.send_many)
    send_file = _method(Account.send_file)
    send_files = _method(Account.send_files)
    forward = _method(Account.forward)
    backfill = _method(Account.backfill)
    outbox = _method(Account.outbox)
    retry = _method(Account.retry)
    cancel = _method(Account.cancel)
    set_timer = _method(Account.set_timer)
    edit = _method(Account.edit)
    delete = _method(Account.delete)
    react = _method(Account.react)
    pin = _method(Account.pin)
    unpin = _method(Account.unpin)
    mute = _method(Account.mute)
    unmute = _method(Account.unmute)
    forget = _method(Account.forget)
    fetch = _method(Account.fetch)
    fetch_into = _method(Account.fetch_into)
    waiting_files = _method(Account.waiting_files)
    sync = _method(Account.sync)
    history = _method(Account.history)
    export = _method(Account.export)
    unread = _method(Account.unread)
    conversations = _method(Account.conversations)
    mark_read = _method(Account.mark_read)
    users = _method(Account.users)
    contacts = _method(Account.contacts)
    contact = _method(Account.contact)
    verify = _method(Account.verify)
    trust = _method(Account.trust)
    accept = _method(Account.accept)
    block = _method(Account.block)
    unblock = _method(Account.unblock)
    groups = _method(Account.groups)
    create_group = _method(Account.create_group)
    add_member = _method(Account.add_member)
    add_members = _method(Account.add_members)
    remove_member = _method(Account.remove_member)
    remove_members = _method(Account.remove_members)
    remove_from_all_groups = _method(Account.remove_from_all_groups)
    make_admin = _method(Account.make_admin)
    rename_group = _method(Account.rename_group)
    leave_group = _method(Account.leave_group)
    invite = _method(Account.invite)
    invites = _method(Account.invites)
    revoke_invite = _method(Account.revoke_invite)
    create_token = _method(Account.create_token)
    tokens = _method(Account.tokens)
    revoke_token = _method(Account.revoke_token)
    share = _method(Account.share)
    shares = _method(Account.shares)
    revoke_share = _method(Account.revoke_share)
    request = _method(Account.request)
    requests = _method(Account.requests)
    revoke_request = _method(Account.revoke_request)
    status = _method(Account.status)
    devices = _method(Account.devices)
    remove_device = _method(Account.remove_device)
    check_backup = _method(Account.check_backup)
    backup = _method(Account.backup)
    recovery_code = _method(Account.recovery_code)
    needs_way_back = _method(Account.needs_way_back)
    set_passphrase = _method(Account.set_passphrase)
    remember_passphrase = _method(Account.remember_passphrase)
    forget_passphrase = _method(Account.forget_passphrase)
    temporary_passphrase = _method(Account.temporary_passphrase)
    config = _method(Account.config)
    set_config = _method(Account.set_config)
    unregister = _method(Account.unregister)


class _Reader:
    """Runs `Account.receive` on one thread, which holds its locks from first to last."""

    def __init__(self, receive: Callable[..., Generator[Message, None, None]]) -> None:
        self._stop, self._thread = threading.Event(), ThreadPoolExecutor(1, "ecmsg-receive")
        self._receive = receive
        self._mail: Generator[Message, None, None] | None = None
        self._ending: Future[None] | None = None

    async def next(self) -> Message | None:
        return await asyncio.wrap_future(self._thread.submit(self._next))

    def end(self) -> "Future[None]":
        if self._ending is None:
            self._stop.set()
            self._ending = self._thread.submit(lambda: self._mail.close() if self._mail else None)
            self._thread.shutdown(wait=False)
        return self._ending

    def _next(self) -> Message | None:
        if self._mail is None:
            self._mail = self._receive(stop=self._stop)
        return next(self._mail, None)
