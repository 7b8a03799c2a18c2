"""A listener with a tiny method table, and frames built by hand."""

import math
import socket
import ssl
import struct
import threading
from contextlib import contextmanager, nullcontext
from typing import Annotated

import msgspec

from ecmsg.errors import Refused
from ecmsg.transport import certificate
from ecmsg.transport.dialer import Connection
from ecmsg.transport.listener import Listener, bind
from ecmsg.transport.pyro import SERIALIZER_ID, message

HEADER_SIZE = message.Message.header_size


class Echo(msgspec.Struct):
    data: bytes = b""
    items: Annotated[list[bytes], msgspec.Meta(max_length=16)] = []


class Enter(msgspec.Struct):
    pass


class Put(msgspec.Struct):
    """A run follows. The reply is an `Echo` of its chunks."""

    longest: int = 100


class Get(msgspec.Struct):
    """These come back as a run."""

    chunks: list[bytes]


METHODS = {"Echo": (Echo, Echo), "Enter": (Enter, Enter), "Put": (Put, Echo), "Get": (Get, Echo)}


class EchoServer:
    def __init__(self, host="127.0.0.1", max_connections=100):
        self.calls, self.unblock = [], threading.Event()
        self.reviews_to_pass = math.inf
        pem, sock = certificate.generate(), bind(host, 0)
        self.host, self.port, self.pin = host, sock.getsockname()[1], certificate.pin_of(pem)
        tls = certificate.server_context(pem)
        self.listener = Listener(sock, tls, METHODS, lambda peer: _Visit(self), max_connections)

    def dial(self, timeout=30, enter=False):
        connection = Connection(self.host, self.port, self.pin, METHODS, timeout)
        if enter:
            connection.call(Enter())
        return connection

    def raw(self, enter=False):
        sock = client_context().wrap_socket(socket.create_connection((self.host, self.port), 30))
        if enter:
            sock.sendall(frame(msgspec.msgpack.encode(("Enter", {}))))
            read_frame(sock)
            self.calls.clear()
        return sock

    def __enter__(self):
        return self

    def __exit__(self, *details):
        self.unblock.set()
        self.listener.hang_up()
        self.listener.join(30)


class _Visit:
    logged_in = False
    needs_large_frames = True

    def __init__(self, server):
        self._server = server

    def handle(self, request, run):
        self._server.calls.append(request)
        self.logged_in |= isinstance(request, Enter)
        if request == Echo(b"refuse"):
            raise Refused("no", code="some_reason")
        if request == Echo(b"crash"):
            raise KeyError("a private detail")
        if request == Echo(b"block"):
            self._server.unblock.wait(60)
        if isinstance(request, Put):
            return Echo(items=[bytes(chunk) for chunk in run.received(request.longest)])
        if isinstance(request, Get):
            for chunk in request.chunks:
                run.send(chunk)
            return Echo()
        return request

    def await_turn(self, frame_size):
        return nullcontext()

    def review_login(self):
        self._server.reviews_to_pass -= 1
        self.logged_in &= self._server.reviews_to_pass >= 0

    def log_out(self):
        self.logged_in = False


def client_context():
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


def frame(
    data, kind=message.MSG_INVOKE, flags=0, serializer=SERIALIZER_ID, size=None, notes=b"", seq=1
):
    """A Pyro4 frame whose header may claim anything."""
    fields = (48, kind, flags, seq, len(data) if size is None else size, serializer, len(notes))
    checksum = (sum(fields) + message.Message.checksum_magic) & 0xFFFF
    return struct.pack(message.Message.header_format, b"PYRO", *fields, 0, checksum) + notes + data


def read_frame(sock):
    """The header and the body, or None if the other side hung up."""
    try:
        with sock.makefile("rb") as stream:
            raw = stream.read(HEADER_SIZE)
            if not raw:
                return None
            header = message.Message.from_header(raw)
            return header, stream.read(header.annotations_size + header.data_size)
    except (ConnectionError, ssl.SSLError):
        return None


@contextmanager
def mock_relay(answer, newest_tls=ssl.TLSVersion.TLSv1_3):
    """Runs `answer` on the first caller's TLS socket. Gives the listening socket and the pin."""
    pem = certificate.generate()
    tls = certificate.server_context(pem)
    tls.minimum_version = tls.maximum_version = newest_tls

    def serve():
        try:
            with tls.wrap_socket(listening.accept()[0], server_side=True) as sock:
                answer(sock)
        except OSError:
            pass  # The caller hung up, as it should.

    with bind("127.0.0.1", 0) as listening:
        thread = threading.Thread(target=serve, daemon=True)
        thread.start()
        yield listening, certificate.pin_of(pem)


def nobody_called(listening):
    listening.setblocking(False)
    try:
        listening.accept()[0].close()
    except BlockingIOError:
        return True
    return False


class Tripwire:
    """Makes a folder if anybody unpickles it."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return type(self.path).mkdir, (self.path,)


def nested_inputs(size):
    """MessagePack of about `size` bytes that a general decoder would blow up or recurse on."""
    return {
        "empty maps": b"\xdd" + size.to_bytes(4) + b"\x80" * size,
        "empty strings": b"\xdd" + (size // 2).to_bytes(4) + b"\xc4\x00" * (size // 2),
        "deep arrays": b"\x91" * size + b"\xc0",
        "deep maps": b"\x81\xa0" * (size // 2) + b"\xc0",
        "a claimed length": b"\xdd\xff\xff\xff\xff\xc0",
    }
