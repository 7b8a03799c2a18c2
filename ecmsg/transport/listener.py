"""The listening side: our own accept loop, with a thread and Pyro4's dispatch for each caller."""

import errno
import logging
import mmap
import socket
import ssl
import struct
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, Protocol

from msgspec import Raw

from ecmsg.errors import EcmsgError, Refused
from ecmsg.transport.dialer import Methods
from ecmsg.transport.framing import MAX_RUN, SLOWEST_RATE, VettedConnection
from ecmsg.transport.private_copy import load
from ecmsg.transport.pyro import MAX_FRAME, OBJECT_ID, Failure, decode, errors, message
from ecmsg.transport.tls import TlsSocket, cut

log = logging.getLogger("ecmsg.relay")
_core = load("Pyro4.core")

# Until it has logged in, a caller gets small frames, little time, and no safe place in the queue.
STRANGER_FRAME = 8192
_STRANGER_RATE = 8192
MAX_STRANGERS = 512
STALL_SECONDS = 15.0
IDLE_SECONDS = 300.0


class Run:
    """The raw chunks between a call and its reply, from either side."""

    def __init__(self, frames: VettedConnection) -> None:
        self._frames = frames
        # How many of the caller's chunks may still come, with the empty one at their end.
        self._left = 0

    def allow(self) -> None:
        """Let a run follow the next call."""
        self._left = MAX_RUN + 1

    def received(self, longest: int) -> Iterator[memoryview]:
        """Yield the caller's chunks, each in the same buffer, up to the empty one at their end."""
        # Mapped, so that it takes memory only as bytes arrive.
        buffer = memoryview(mmap.mmap(-1, longest, access=mmap.ACCESS_COPY))
        with self._breaking():
            while self._count(len(chunk := self._frames.read_chunk(buffer))):
                yield chunk

    def send(self, chunk: bytes | memoryview) -> None:
        with self._breaking():
            self._frames.send_chunk(chunk)

    def skip_chunk(self) -> None:
        """A caller whose call was refused has sent its run all the same."""
        self._count(self._frames.skip_chunk())

    def _count(self, size: int) -> int:
        if self._left < (2 if size else 1):
            raise errors.ProtocolError("a run that is too long, or a chunk outside a run")
        self._left = self._left - 1 if size else 0
        return size

    @contextmanager
    def _breaking(self) -> Iterator[None]:
        try:
            yield
        except errors.PyroError:
            cut(self._frames.sock)  # No later frame could be found.
            raise Refused("the connection broke during a run", code="connection_lost") from None


class Visit(Protocol):
    """The application's side of one connection."""

    @property
    def logged_in(self) -> bool: ...

    @property
    def needs_large_frames(self) -> bool: ...

    def await_turn(self, frame_size: int) -> AbstractContextManager[object]:
        """Wait until a call may be read, or raise `Refused`. The turn lasts to its reply's end."""

    def handle(self, request: Any, run: Run) -> object: ...

    def review_login(self) -> None:
        """Log out if the login has ended. Called after each frame, even one that was refused."""

    def log_out(self) -> None:
        """Called when the connection has ended."""


def bind(host: str, port: int) -> socket.socket:
    host = host.strip().removeprefix("[").removesuffix("]")
    try:
        family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        both = host == "::" and socket.has_dualstack_ipv6()
        return socket.create_server(address, family=family, backlog=1024, dualstack_ipv6=both)
    except (OSError, UnicodeError) as error:
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            raise EcmsgError(
                f"port {port} on {host} is in use",
                hint="stop the program that holds it, or choose another port (0 picks a free one)",
                code="port_in_use",
            ) from None
        raise EcmsgError(
            f"cannot listen on {host} port {port}: {getattr(error, 'strerror', error)}",
            hint="give an address of this machine, and a port that this user may open",
            code="cannot_listen",
        ) from None


class Listener:
    def __init__(
        self,
        sock: socket.socket,
        tls: ssl.SSLContext,
        methods: Methods,
        open_visit: Callable[[str], Visit],
        max_connections: int,
        other_descriptors: Callable[[], int] = lambda: 0,
    ) -> None:
        """Each of the `other_descriptors` takes the place of a connection."""
        self._socket = sock
        self._tls = tls
        self._open_visit = open_visit
        self._max_connections = max_connections
        self._other_descriptors = other_descriptors
        self._daemon = _daemon(methods)
        self._lock = threading.Lock()
        self._threads: dict[socket.socket, threading.Thread] = {}
        self._strangers: dict[socket.socket, str] = {}  # Their addresses, oldest first.
        self._closing = False
        self._acceptor = threading.Thread(target=self._accept_all, name="accept", daemon=True)
        self._acceptor.start()

    @property
    def connections(self) -> int:
        return len(self._threads)

    def hang_up(self) -> None:
        """Take no more callers, and cut those that are here."""
        self._closing = True
        cut(self._socket)  # Ends the accept at once on Linux; elsewhere its timeout does.
        self._acceptor.join()
        self._socket.close()
        with self._lock:
            for sock in self._threads:
                cut(sock)

    def join(self, seconds: float) -> None:
        """Let the calls that were under way finish."""
        deadline = time.monotonic() + seconds
        with self._lock:
            threads = list(self._threads.values())
        for thread in threads:
            thread.join(max(0, deadline - time.monotonic()))

    def _accept_all(self) -> None:
        self._socket.settimeout(0.1)
        while not self._closing:
            try:
                sock, address = self._socket.accept()
                self._admit(sock, address[0])
            except TimeoutError:
                continue
            except OSError as error:
                if error.errno in (errno.EMFILE, errno.ENFILE, errno.ENOMEM):
                    log.warning("cannot accept a connection: %s", error.strerror)
                    time.sleep(1)

    def _admit(self, sock: socket.socket, peer: str) -> None:
        with self._lock:
            full = len(self._threads) + self._other_descriptors() >= self._max_connections
            if full and not self._strangers:
                sock.close()
                return
            if full or len(self._strangers) >= MAX_STRANGERS:
                self._evict_a_stranger()
            thread = threading.Thread(target=self._serve, args=(sock, peer), daemon=True)
            try:
                thread.start()
            except RuntimeError:
                log.warning("cannot accept a connection: no more threads")
                sock.close()
                return
            self._threads[sock] = thread
            self._strangers[sock] = peer

    def _evict_a_stranger(self) -> None:
        """The oldest from the busiest address, so that a flood mostly pushes out itself."""
        [(busiest, _)] = Counter(self._strangers.values()).most_common(1)
        oldest = next(sock for sock, peer in self._strangers.items() if peer == busiest)
        del self._strangers[oldest]
        cut(oldest)

    def _serve(self, sock: socket.socket, peer: str) -> None:
        visit = self._open_visit(peer)
        try:
            tls = TlsSocket(sock, self._tls, server=True)
            frames = VettedConnection(tls, message.MSG_INVOKE, STALL_SECONDS)
            frames.max_frame, frames.slowest_rate = STRANGER_FRAME, _STRANGER_RATE
            frames.visit, frames.run = visit, Run(frames)
            frames.shake_hands()
            while not visit.logged_in:
                self._daemon.handleRequest(frames)
            with self._lock:
                self._strangers.pop(sock, None)
            frames.max_frame = MAX_FRAME if visit.needs_large_frames else STRANGER_FRAME
            frames.patience = IDLE_SECONDS
            frames.slowest_rate, frames.pulses = SLOWEST_RATE, True
            while visit.logged_in:
                if frames.chunk_follows():
                    frames.run.skip_chunk()
                else:
                    frames.run.allow()
                    with visit.await_turn(frames.next_size):
                        self._daemon.handleRequest(frames)
                visit.review_login()
        except (OSError, Refused, errors.PyroError, struct.error, UnicodeError) as error:
            log.debug("connection from %s ended: %s", peer, type(error).__name__)
        finally:
            visit.log_out()
            with self._lock:
                self._threads.pop(sock, None)
                self._strangers.pop(sock, None)
            cut(sock)
            sock.close()


def _endpoint(name: str, request_type: type[Any]) -> object:
    def method(self: object, argument: Raw) -> tuple[Failure | None, object]:
        try:
            request, frames = decode(argument, request_type), _core.current_context.client
            return None, frames.visit.handle(request, frames.run)
        except EcmsgError as error:
            return Failure(error.code, str(error)[:500]), None
        except Exception:
            log.exception("%s failed", name)
            return Failure("unavailable", "an internal error; its log has the details"), None

    return _core.expose(method)


def _daemon(methods: Methods) -> Any:
    """A daemon that listens nowhere and holds only our object, not Pyro4's own."""
    ours, theirs = socket.socketpair()
    with ours, theirs:
        daemon = _core.Daemon(connected_socket=ours)
    endpoints = {name: _endpoint(name, request) for name, (request, _) in methods.items()}
    daemon.objectsById = {OBJECT_ID: type("Endpoints", (), endpoints)()}
    return daemon
