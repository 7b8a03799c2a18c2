"""The calling side: one TLS connection, to one certificate, that never redials by itself."""

import hashlib
import hmac
import itertools
import ssl
import struct
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import msgspec

from ecmsg.errors import Malformed, Refused, RelayAway, WrongPin
from ecmsg.proxies import Proxy
from ecmsg.transport.framing import MAX_RUN, SLOWEST_RATE, VettedConnection
from ecmsg.transport.pyro import SERIALIZER_ID, Reply, decode, errors, message
from ecmsg.transport.route import connect
from ecmsg.transport.tls import TlsSocket, cut

Methods = Mapping[str, tuple[type[Any], type[Any]]]


class _Awaited(msgspec.Struct):
    method: str
    number: int
    size: int
    wait: float
    # How many raw chunks may still come before the reply, and whether any went unread.
    chunks_left: int
    skipped: bool = False
    pulsed_since: float | None = None
    reply: Reply | None = None


class Connection:
    """`pin` is the SHA-256 of the certificate that answered. Given none, any is taken."""

    def __init__(
        self,
        host: str,
        port: int,
        pin: bytes | None,
        methods: Methods,
        timeout: float,
        proxy: Proxy | None = None,
    ) -> None:
        self._where = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        self._methods, self._timeout, self._proxy = methods, timeout, proxy
        self._awaited: deque[_Awaited] = deque()
        self._number = 0
        self._failure: str | None = None
        try:
            tls, self._frames = _dial(host, port, timeout, proxy)
        except (OSError, UnicodeError) as error:
            raise self._away(getattr(error, "strerror", None) or str(error)) from None
        self._socket, self.pin = tls.plain, hashlib.sha256(tls.peer_certificate).digest()
        if pin is not None and not hmac.compare_digest(pin, self.pin):
            self._socket.close()
            raise WrongPin(
                f"the certificate at {self._where} does not match the relay's pin",
                hint="check the address with the relay's operator. If the relay was rebuilt, "
                "run: ecmsg set-relay ADDRESS --new-pin",
            )

    def call(self, request: object, wait: float = 0) -> Any:
        """The reply to `request`, which the other side may take `wait` seconds over."""
        return self.start(request, wait)()

    def start(self, request: object, wait: float = 0) -> Callable[[], Any]:
        """Send the request at once, behind any others. The result waits for its reply."""
        return partial(self._result, self._send_call(request, wait))

    def send_run(self, request: object, chunks: Iterable[bytes]) -> Callable[[], Any]:
        """Like `start`, with a run of raw chunks behind the request."""
        awaited = self._send_call(request, 0)
        with self._breaking():
            for chunk in itertools.chain(chunks, [b""]):  # An empty one ends the run.
                awaited.size += len(chunk)
                self._frames.send_chunk(chunk, self._listen)
        return partial(self._result, awaited)

    def ask_for_run(self, request: object, wait: float, buffer: memoryview) -> Iterator[memoryview]:
        """Send the request at once. The result reads each chunk that answers it into `buffer`."""
        return self._run(self._send_call(request, wait, MAX_RUN), buffer)

    def interrupt(self) -> None:
        """End a call that another thread is waiting in."""
        cut(self._socket)

    def close(self) -> None:
        self._failure = self._failure or "the connection was closed"
        self._socket.close()

    def _send_call(self, request: object, wait: float, chunks: int = 0) -> _Awaited:
        method, self._number = type(request).__name__, (self._number + 1) & 0xFFFF
        data = msgspec.msgpack.encode((method, request))
        frame = message.Message(message.MSG_INVOKE, data, SERIALIZER_ID, 0, self._number)
        awaited = _Awaited(method, self._number, len(data), wait, chunks)
        with self._breaking():
            self._awaited.append(awaited)
            self._set_patience()
            self._frames.send(frame.to_bytes(), self._listen)
        return awaited

    def _result(self, awaited: _Awaited) -> Any:
        while awaited.reply is None:
            with self._breaking():
                self._listen()
        if failure := awaited.reply.failure:
            raise Refused(failure.text, code=failure.code)
        try:
            return decode(awaited.reply.result, self._methods[awaited.method][1])
        except Malformed as error:
            raise self._broken(str(error)) from None

    def _run(self, awaited: _Awaited, buffer: memoryview) -> Iterator[memoryview]:
        while awaited.reply is None and not awaited.skipped:
            with self._breaking():
                chunk = self._listen(buffer if self._awaited[0] is awaited else None)
            if chunk is not None:
                yield chunk
        if awaited.skipped:
            raise self._broken("a later call overtook a run")
        self._result(awaited)

    def _set_patience(self) -> _Awaited:
        first = self._awaited[0]
        self._frames.patience = self._timeout + first.wait
        return first

    def _listen(self, buffer: memoryview | None = None) -> memoryview | None:
        """Take one frame for the oldest request. A chunk is returned in `buffer`, or dropped."""
        if not self._awaited:  # A call was refused while its run is still being sent.
            if message.Message.recv(self._frames).type != message.MSG_PING:
                raise errors.ProtocolError("a reply to nothing")
            return None
        first = self._set_patience()
        if not (first.chunks_left and self._frames.chunk_follows()):
            self._take_pulse_or_reply(first)
            return None
        first.chunks_left -= 1
        if buffer is not None:
            return self._frames.read_chunk(buffer)
        first.skipped = True
        self._frames.skip_chunk()
        return None

    def _take_pulse_or_reply(self, first: _Awaited) -> None:
        frame, now = message.Message.recv(self._frames), time.monotonic()
        if frame.type == message.MSG_PING:
            first.pulsed_since = first.pulsed_since or now
            if now > first.pulsed_since + self._timeout + first.size / SLOWEST_RATE:
                raise errors.ProtocolError("timed out")
        elif frame.seq != first.number:
            raise errors.ProtocolError("a reply out of sequence")
        else:
            first.reply = decode(frame.data, Reply)
            self._awaited.popleft()

    @contextmanager
    def _breaking(self) -> Iterator[None]:
        """After a frame that was cut short, by Ctrl-C too, the next one could not be found."""
        if self._failure:
            raise self._away(self._failure)
        try:
            yield
        except (errors.PyroError, Malformed, struct.error, UnicodeError) as error:
            raise self._broken(str(error)) from None
        except BaseException:
            self.close()
            raise

    def _broken(self, cause: str) -> RelayAway:
        self._failure = cause
        self.close()
        return self._away(cause)

    def _away(self, cause: str) -> RelayAway:
        through = f" through the proxy at {self._proxy}" if self._proxy else ""
        hint = "check that it is running (ecmsg serve) and that the "
        hint += "proxy works" if self._proxy else "network is up"
        return RelayAway(
            f"the relay at {self._where} is out of reach{through} ({cause})",
            hint=hint,
        )


def _dial(
    host: str, port: int, timeout: float, proxy: Proxy | None
) -> tuple[TlsSocket, VettedConnection]:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    # The pin takes the place of a certificate authority.
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    plain = connect(host, port, timeout, proxy)
    try:
        tls = TlsSocket(plain, context, server=False)
        frames = VettedConnection(tls, message.MSG_RESULT, timeout)
        frames.shake_hands()
    except BaseException:
        plain.close()
        raise
    return tls, frames
