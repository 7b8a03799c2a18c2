"""The calling side: one TLS connection, to one certificate, that never redials by itself."""

import contextlib
import hashlib
import hmac
import socket
import ssl
import struct
from collections.abc import Mapping
from typing import Any

from ecmsg.errors import Malformed, Refused, RelayAway, WrongPin
from ecmsg.transport.framing import VettedConnection
from ecmsg.transport.pyro import OBJECT_ID, SERIALIZER, Pyro4, decode, errors, message

Methods = Mapping[str, tuple[type[Any], type[Any]]]


class _Proxy(Pyro4.Proxy):  # type: ignore[misc]
    def _Proxy__pyroCreateConnection(self, *args: object) -> None:
        # Pyro4 would dial without the pin, and unpickle whatever answered its handshake.
        raise errors.ConnectionClosedError("the connection was closed")


class Connection:
    """`pin` is the SHA-256 of the certificate that answered. Given none, any is taken."""

    def __init__(
        self, host: str, port: int, pin: bytes | None, methods: Methods, timeout: float
    ) -> None:
        self._where = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        self._methods = methods
        self._timeout = timeout
        try:
            self._socket = _dial(host, port, timeout)
        except (OSError, UnicodeError) as error:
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
        self._proxy = _Proxy(f"PYRO:{OBJECT_ID}@pinned:0")
        self._proxy._pyroMethods = set(methods)
        self._proxy._pyroSerializer = SERIALIZER
        self._proxy._pyroConnection = self._frames

    def call(self, request: object, wait: float = 0) -> Any:
        """The reply to `request`, which the other side may take `wait` seconds over."""
        method = type(request).__name__
        self._frames.patience = self._timeout + wait
        try:
            reply = self._proxy._pyroInvoke(method, (request,), None)
            if reply.failure:
                raise Refused(reply.failure.text, code=reply.failure.code)
            return decode(reply.result, self._methods[method][1])
        except (errors.PyroError, Malformed, struct.error, UnicodeError) as error:
            self.close()
            raise self._away(str(error)) from None

    def interrupt(self) -> None:
        """End a call that another thread is waiting in."""
        with contextlib.suppress(OSError):
            socket.socket.shutdown(self._socket, socket.SHUT_RDWR)

    def close(self) -> None:
        self._frames.close()

    def _away(self, cause: str) -> RelayAway:
        return RelayAway(
            f"the relay at {self._where} is out of reach ({cause})",
            hint="check that it is running (ecmsg serve) and that the network is up",
        )


def _dial(host: str, port: int, timeout: float) -> ssl.SSLSocket:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    # The pin takes the place of a certificate authority.
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    with socket.create_connection((host, port), timeout) as plain:
        plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return context.wrap_socket(plain)
