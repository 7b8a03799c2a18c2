"""TLS over a socket that never blocks.

On a socket of its own, OpenSSL makes a system call or two for each record of 16 KiB. Here it works
on memory, and one call moves many records.
"""

import socket
import ssl
from collections.abc import Callable
from contextlib import suppress

# Small enough to stay in the processor's cache between being encrypted and being sent.
_SLICE_SIZE = 2**18
_RECORD_SIZE = 2**14 + 256

# Returns when the socket may be ready, or raises.
Wait = Callable[[], None]


class TlsSocket:
    def __init__(self, plain: socket.socket, context: ssl.SSLContext, *, server: bool) -> None:
        plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        plain.setblocking(False)
        self.plain = plain
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_side=server)

    @property
    def peer_certificate(self) -> bytes:
        return self._tls.getpeercert(binary_form=True) or b""

    def shake_hands(self, readable: Wait, writable: Wait) -> None:
        while True:
            try:
                return self._tls.do_handshake()
            except ssl.SSLWantReadError:
                pass
            finally:
                self._flush(writable)  # After a failure too, since an alert says why.
            self._receive(0, readable)

    def send(self, writable: Wait, *parts: bytes | memoryview) -> None:
        for part in parts:
            for start in range(0, len(part), _SLICE_SIZE):
                self._tls.write(memoryview(part)[start : start + _SLICE_SIZE])
                if self._outgoing.pending >= _SLICE_SIZE:
                    self._flush(writable)
        self._flush(writable)

    def fill(self, view: memoryview, readable: Wait) -> None:
        while view:
            try:
                count: int = self._tls.read(len(view), view)  # type: ignore[assignment]
            except ssl.SSLWantReadError:
                self._receive(len(view), readable)
                continue
            if not count:
                raise ConnectionError("the connection was closed")
            view = view[count:]

    def _receive(self, wanted: int, readable: Wait) -> None:
        """Take in what has come, but little beyond `wanted`, since the buffer never shrinks."""
        try:
            data = self.plain.recv(min(wanted + _RECORD_SIZE, _SLICE_SIZE))
        except BlockingIOError:
            readable()
            return
        if not data:
            raise ConnectionError("the connection was closed")
        self._incoming.write(data)

    def _flush(self, writable: Wait) -> None:
        view = memoryview(self._outgoing.read())
        while view:
            try:
                view = view[self.plain.send(view) :]
            except BlockingIOError:
                writable()


def cut(sock: socket.socket) -> None:
    """End a connection, from any thread."""
    with suppress(OSError):
        sock.shutdown(socket.SHUT_RDWR)
