"""What a caller can try on the listening side."""

import marshal
import pickle
import socket
import ssl
import threading
import time
import tracemalloc
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest
from msgspec.msgpack import decode, encode

from ecmsg.errors import EcmsgError, Refused, RelayAway
from ecmsg.transport import listener
from ecmsg.transport.pyro import MAX_FRAME, message
from tests.support.shell import until
from tests.transport.support import (
    Echo,
    EchoServer,
    Tripwire,
    client_context,
    frame,
    nested_inputs,
    nobody_called,
    read_frame,
)

CALL = encode(("Echo", {}))


@pytest.fixture
def server():
    with EchoServer() as server:
        yield server


def hung_up(sock):
    with sock:
        return read_frame(sock) is None


def test_a_frame_built_by_hand_is_answered(server):
    """The control for the frames below, which differ from this one in a single point."""
    for notes in (b"", b"CORR\0\x10" + bytes(16)):
        sock = server.raw()
        sock.sendall(frame(CALL, notes=notes))
        assert read_frame(sock) is not None
    assert server.calls == [Echo()] * 2


FORBIDDEN = {
    "compressed": frame(zlib.compress(CALL), flags=message.FLAGS_COMPRESSED),
    "oneway": frame(CALL, flags=message.FLAGS_ONEWAY),
    "batch": frame(CALL, flags=message.FLAGS_BATCH),
    "blob": frame(CALL, flags=message.FLAGS_KEEPSERIALIZED, notes=b"BLBI\0\x10" + bytes(16)),
    "stock handshake": frame(CALL, kind=message.MSG_CONNECT),
    "ping": frame(CALL, kind=message.MSG_PING),
    "serpent": frame(b"('relay', 'Echo', (), {})", serializer=1),
    "json": frame(b"{}", serializer=2),
    "marshal": frame(marshal.dumps(("relay", "Echo", (), {})), serializer=3),
    "stock msgpack": frame(CALL, serializer=6),
    "a gibibyte": frame(b"", size=2**30),
    "one byte too many": frame(b"", size=MAX_FRAME + 1),
    "negative size": frame(b"", size=-1),
    "empty": frame(b""),
    "long annotations": frame(CALL, notes=b"XXXX\x01\0" + bytes(256)),
    "hmac": frame(CALL, notes=b"HMAC\0\x10" + bytes(16)),
    "cut annotations": frame(CALL, notes=b"XXXX\0\x0d" + bytes(16)),
    "binary annotations": frame(CALL, notes=b"\xff\xff\xff\xff\0\x10" + bytes(16)),
    "not pyro": b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n",
}


@pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")
@pytest.mark.parametrize("name", FORBIDDEN)
def test_a_forbidden_frame_ends_the_connection_and_runs_nothing(server, name, monkeypatch):
    monkeypatch.setattr(listener, "STALL_SECONDS", 600)  # So that no timeout can pass for it.
    sock = server.raw(enter=True)
    sock.sendall(FORBIDDEN[name])
    assert hung_up(sock)
    assert server.calls == []
    assert server.dial().call(Echo(b"next")) == Echo(b"next")


@pytest.mark.parametrize("serializer", [4, 77])
def test_nothing_is_unpickled(server, tmp_path, serializer):
    payload, sock = pickle.dumps(Tripwire(tmp_path / "ran")), server.raw()
    sock.sendall(frame(payload, serializer=serializer))
    read_frame(sock)
    assert not (tmp_path / "ran").exists()
    pickle.loads(payload)
    assert (tmp_path / "ran").exists()


def test_a_class_dictionary_builds_no_proxy(server):
    with listener.bind("127.0.0.1", 0) as bait:
        uri = f"PYRO:x@127.0.0.1:{bait.getsockname()[1]}"
        proxy = {"__class__": "Pyro4.core.Proxy", "state": [uri, [], [], [], 0, None, None, 0]}
        sock = server.raw()
        for call in (("Echo", proxy), ("Echo", {"data": proxy}), ("Echo", {}, proxy)):
            sock.sendall(frame(encode(call)))
            assert read_frame(sock) is not None
        assert nobody_called(bait)
    assert server.calls == [Echo()]


@pytest.mark.parametrize(
    "call",
    [
        *[(name, {}) for name in ("info", "registered", "get_metadata", "__class__", "Echo.x")],
        ("__getattr__", "__dict__"),
        ("Pyro.Daemon", "info", [], {}),
    ],
)
def test_only_the_table_can_be_called_and_no_traceback_comes_back(server, call):
    sock = server.raw()
    sock.sendall(frame(encode(call)))
    header, body = read_frame(sock)
    assert header.flags == message.FLAGS_EXCEPTION
    assert decode(body[header.annotations_size :]) is None


def test_errors_come_back_as_data_and_the_connection_lives(server, caplog):
    connection = server.dial()
    for data, code in ((b"refuse", "some_reason"), (b"crash", "unavailable")):
        with pytest.raises(Refused) as caught:
            connection.call(Echo(data))
        assert caught.value.code == code
    assert "private" not in str(caught.value)
    assert "Echo failed" in caplog.text
    assert connection.call(Echo(b"on")) == Echo(b"on")


def test_frames_are_small_until_login(server):
    assert server.dial().call(Echo(bytes(listener.STRANGER_FRAME - 32)))
    with pytest.raises(RelayAway):
        server.dial().call(Echo(bytes(listener.STRANGER_FRAME)))
    largest = Echo(bytes(MAX_FRAME - 64))
    assert server.dial(enter=True).call(largest) == largest


@pytest.mark.parametrize("field", [b"\xa5items", b"\xa7unknown"])
@pytest.mark.parametrize("name", nested_inputs(2))
def test_nested_input_cannot_balloon(server, name, field):
    size, sock = 2**20, server.raw(enter=True)
    data = frame(b"\x92\xa4Echo\x81" + field + nested_inputs(size)[name])
    tracemalloc.start()
    try:
        sock.sendall(data)
        assert read_frame(sock) is not None
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 4 * size
    assert server.calls in ([], [Echo()])


def test_a_header_alone_reserves_no_memory(server):
    sock = server.raw(enter=True)
    tracemalloc.start()
    try:
        sock.sendall(frame(b"x", size=MAX_FRAME))
        sock.shutdown(socket.SHUT_WR)
        until(lambda: server.listener.connections == 0)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < MAX_FRAME // 4


def test_tls_before_1_3_is_refused(server):
    context = client_context()
    context.maximum_version = ssl.TLSVersion.TLSv1_2
    with pytest.raises(OSError), socket.create_connection((server.host, server.port)) as plain:
        context.wrap_socket(plain)
    assert server.raw().version() == "TLSv1.3"


@pytest.mark.slow
def test_silent_blocked_and_noisy_callers_hold_up_nobody(server, monkeypatch):
    monkeypatch.setattr(listener, "STALL_SECONDS", 600)
    silent = [socket.create_connection((server.host, server.port)) for _ in range(50)]
    unfinished, deaf, done = server.raw(), server.raw(enter=True), threading.Event()
    unfinished.sendall(frame(CALL)[:-1])
    deaf.settimeout(0.3)
    with suppress(TimeoutError):  # It never reads, so the answers pile up until its thread blocks.
        deaf.sendall(frame(encode(("Echo", {"data": bytes(2**20)}))) * 32)

    def chatter():
        connection = server.dial()
        while not done.is_set():
            connection.call(Echo())

    with ThreadPoolExecutor() as pool:
        blocked, noisy = pool.submit(server.dial().call, Echo(b"block")), pool.submit(chatter)
        try:
            until(lambda: Echo(b"block") in server.calls and Echo() in server.calls)
            assert server.dial().call(Echo(b"served")) == Echo(b"served")
            assert not blocked.done() and not noisy.done()
            assert server.listener.connections > len(silent)
        finally:
            done.set()
            server.unblock.set()


@pytest.mark.slow
def test_silence_and_dripping_both_run_out(server, monkeypatch):
    member = server.dial(enter=True)
    monkeypatch.setattr(listener, "STALL_SECONDS", 0.3)
    with socket.create_connection((server.host, server.port), 30) as silent:
        assert silent.recv(1) == b""

    def drip():
        dripping = server.raw()
        for byte in frame(encode(("Echo", {"data": bytes(600)}))):
            dripping.sendall(bytes([byte]))
            time.sleep(0.02)

    # On its own thread: with OpenSSL 3.4 or later, Python reports a broken pipe again on the
    # thread's next TLS call, whichever the connection (CPython gh-148594).
    with ThreadPoolExecutor(1) as pool, pytest.raises(OSError):
        pool.submit(drip).result()
    assert member.call(Echo(b"here")) == server.calls[-1]
    assert len(server.calls) == 2


def test_when_full_strangers_make_room_and_members_stay():
    with EchoServer(max_connections=2) as server:
        member, stranger = server.dial(enter=True), server.raw()
        member.call(Echo())
        newcomer = server.dial(enter=True)
        newcomer.call(Echo())
        assert hung_up(stranger)
        with pytest.raises(RelayAway):
            server.dial()
        assert member.call(Echo()) == newcomer.call(Echo())


def test_a_flood_pushes_out_its_own_connections(server, monkeypatch):
    monkeypatch.setattr(listener, "MAX_STRANGERS", 3)
    early, target = server.dial(), (server.host, server.port)
    flood = [socket.create_connection(target, 30, ("127.0.0.2", 0)) for _ in range(6)]
    assert [sock.recv(1) for sock in flood[:4]] == [b""] * 4
    assert early.call(Echo()) == Echo()


def test_neither_side_waits_to_fill_a_packet(server):
    connection = server.dial(enter=True)
    for sock in (connection._socket, *server.listener._threads):
        assert sock.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)


def test_hanging_up_cuts_every_caller():
    with EchoServer() as server:
        connection, silent = server.dial(enter=True), server.raw()
    assert server.listener.connections == 0
    assert hung_up(silent)
    with pytest.raises(RelayAway):
        connection.call(Echo())


def test_a_port_in_use_and_a_host_that_is_none(server):
    for host, code in ((server.host, "port_in_use"), ("x" * 64, "cannot_listen")):
        with pytest.raises(EcmsgError) as caught:
            listener.bind(host, server.port)
        assert caught.value.code == code
        assert caught.value.hint
