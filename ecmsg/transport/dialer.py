"""The calling side: one TLS connection, to one certificate, that never redials by itself."""

import hashlib
import hmac
import socket
import ssl
import struct
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import msgspec

from ecmsg.errors import Malformed, Refused, RelayAway, WrongPin
from ecmsg.proxies import Proxy, unused_proxy_note
from ecmsg.transport.framing import SLOWEST_RATE, VettedConnection, cut, forget_tls_errors
from ecmsg.transport.pyro import SERIALIZER_ID, Reply, decode, errors, message
from ecmsg.transport.route import connect

Methods = Mapping[str, tuple[type[Any], type[Any]]]


class _Awaited(msgspec.Struct):
    number: int
    size: int
    wait: float
    pulses_until: float | None = None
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
            self._socket = _dial(host, port, timeout, proxy)
        except (OSError, UnicodeError) as error:
            forget_tls_errors()
            raise self._away(getattr(error, "strerror", None) or str(error)) from None
        self.pin = hashlib.sha256(self._socket.getpeercert(binary_form=True) or b"").digest()
        if pin is not None and not hmac.compare_digest(pin, self.pin):
            self._socket.close()
            raise WrongPin(
                f"the certificate at {self._where} does not match the relay's pin",
                hint="check the address with the relay's operator. If the relay was rebuilt, "
                "run: ecmsg set-relay ADDRESS --new-pin",
            )
        self._frames = VettedConnection(self._socket, message.MSG_RESULT, timeout)

    def call(self, request: object, wait: float = 0) -> Any:
        """The reply to `request`, which the other side may take `wait` seconds over."""
        return self.start(request, wait)()

    def start(self, request: object, wait: float = 0) -> Callable[[], Any]:
        """Send the request at once, behind any others. The result waits for its reply."""
        method, self._number = type(request).__name__, (self._number + 1) & 0xFFFF
        data = msgspec.msgpack.encode((method, request))
        frame = message.Message(message.MSG_INVOKE, data, SERIALIZER_ID, 0, self._number)
        awaited = _Awaited(self._number, len(data), wait)
        with self._breaking():
            self._awaited.append(awaited)
            self._set_patience()
            self._frames.send(frame.to_bytes(), self._listen)

        def finish() -> Any:
            while awaited.reply is None:
                with self._breaking():
                    self._listen()
            if failure := awaited.reply.failure:
                raise Refused(failure.text, code=failure.code)
            try:
                return decode(awaited.reply.result, self._methods[method][1])
            except Malformed as error:
                raise self._broken(str(error)) from None

        return finish

    def interrupt(self) -> None:
        """End a call that another thread is waiting in."""
        cut(self._socket)

    def close(self) -> None:
        self._failure = self._failure or "the connection was closed"
        self._socket.close()

    def _set_patience(self) -> _Awaited:
        if not self._awaited:
            raise errors.ProtocolError("a reply to nothing")
        first = self._awaited[0]
        self._frames.patience = self._timeout + first.wait
        return first

    def _listen(self) -> None:
        """Take one frame: a pulse, or the reply to the oldest request."""
        first = self._set_patience()
        frame, now = message.Message.recv(self._frames), time.monotonic()
        if frame.type == message.MSG_PING:
            first.pulses_until = (
                first.pulses_until or now + self._timeout + first.size / SLOWEST_RATE
            )
            if now > first.pulses_until:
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
        note = None if self._proxy else unused_proxy_note()
        hint = "check that it is running (ecmsg serve) and that the "
        hint += "proxy works" if self._proxy else "network is up"
        return RelayAway(
            f"the relay at {self._where} is out of reach{through} ({cause})",
            hint=f"{hint}. {note}" if note else hint,
        )


def _dial(host: str, port: int, timeout: float, proxy: Proxy | None) -> ssl.SSLSocket:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    # The pin takes the place of a certificate authority.
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    with connect(host, port, timeout, proxy) as plain:
        plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        plain.settimeout(timeout)
        return context.wrap_socket(plain)
