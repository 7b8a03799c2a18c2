"""What a hostile relay can try on the calling side."""

import os
import pickle
import ssl
import subprocess
import sys
import time
import tracemalloc
import zlib
from concurrent.futures import ThreadPoolExecutor

import pytest
from msgspec.msgpack import encode

from ecmsg.errors import RelayAway, WrongPin
from ecmsg.transport.dialer import Connection
from ecmsg.transport.listener import bind
from ecmsg.transport.pyro import MAX_FRAME, message
from tests.support.shell import until
from tests.transport.support import (
    METHODS,
    Echo,
    EchoServer,
    Tripwire,
    frame,
    mock_relay,
    nested_inputs,
    nobody_called,
    read_frame,
)

REPLY = encode((None, {"data": b"fine"}))


def result(data, **header):
    return frame(data, **{"kind": message.MSG_RESULT, **header})


def dial(listening, pin, timeout=600):
    return Connection(*listening.getsockname(), pin, METHODS, timeout)


def ask(reply):
    """Call a relay that answers with these bytes, and then keeps the connection open."""

    def answer(sock):
        read_frame(sock)
        sock.sendall(reply)
        read_frame(sock)

    with mock_relay(answer) as (listening, pin):
        return dial(listening, pin).call(Echo())


def test_a_reply_built_by_hand_is_taken():
    assert ask(result(REPLY)) == Echo(b"fine")


FORBIDDEN = {
    "compressed": result(zlib.compress(REPLY), flags=message.FLAGS_COMPRESSED),
    "exception": result(encode({"__class__": "SystemExit"}), flags=message.FLAGS_EXCEPTION),
    "stream": result(REPLY, flags=message.FLAGS_ITEMSTREAMRESULT),
    "batch": result(REPLY, flags=message.FLAGS_BATCH),
    "a call": result(REPLY, kind=message.MSG_INVOKE),
    "stock msgpack": result(REPLY, serializer=6),
    "a gibibyte": result(b"", size=2**30),
    "one byte too many": result(b"", size=MAX_FRAME + 1),
    "out of sequence": result(REPLY, seq=2),
    "hmac": result(REPLY, notes=b"HMAC\0\x10" + bytes(16)),
    "cut annotations": result(REPLY, notes=b"XXXX\0\x0d" + bytes(16)),
    "binary annotations": result(REPLY, notes=b"\xff\xff\xff\xff\0\x10" + bytes(16)),
    "a class": result(encode((None, {"data": {"__class__": "SystemExit", "args": []}}))),
    "an extension type": result(b"\x92\xc0\x81\xa4data\xd6\xff\0\0\0\0"),
    "a code with controls": result(encode((("\x1b[2J", "text"), None))),
    "an endless error": result(encode((("code", "x" * 501), None))),
    "not pyro": b"HTTP/1.1 400 Bad Request\r\n\r\n",
}


@pytest.mark.parametrize("name", FORBIDDEN)
def test_a_forbidden_reply_is_refused(name):
    with pytest.raises(RelayAway):
        ask(FORBIDDEN[name])


@pytest.mark.parametrize("kind", [message.MSG_CONNECTOK, message.MSG_RESULT])
@pytest.mark.parametrize("serializer", [4, 77])
def test_nothing_is_unpickled(tmp_path, kind, serializer):
    with pytest.raises(RelayAway):
        ask(result(pickle.dumps(Tripwire(tmp_path / "ran")), kind=kind, serializer=serializer))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", nested_inputs(2))
def test_a_nested_reply_cannot_balloon(name):
    size = 2**20
    reply = result(b"\x92\xc0\x81\xa5items" + nested_inputs(size)[name])
    tracemalloc.start()
    try:
        with pytest.raises(RelayAway):
            ask(reply)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 4 * size


def test_a_lost_connection_is_never_redialled_nor_its_call_repeated():
    heard = []
    with mock_relay(lambda sock: heard.append(read_frame(sock)[0].type)) as (listening, pin):
        connection = dial(listening, pin)
        for _ in range(2):
            with pytest.raises(RelayAway):
                connection.call(Echo())
        assert nobody_called(listening)
    assert heard == [message.MSG_INVOKE]  # And no stock handshake before it.


def test_a_wrong_pin_is_its_own_error_and_nothing_is_sent():
    heard = []
    with mock_relay(lambda sock: heard.append(read_frame(sock))) as (listening, _):
        with pytest.raises(WrongPin):
            dial(listening, bytes(32))
        assert until(lambda: heard) == [None]


def test_two_listeners_keep_their_own_certificates_and_first_use_learns_the_pin():
    with EchoServer() as one, EchoServer() as other:
        learnt = [Connection(s.host, s.port, None, METHODS, 30).pin for s in (one, other)]
    assert learnt == [one.pin, other.pin]
    assert one.pin != other.pin


def test_tls_before_1_3_is_refused():
    with mock_relay(read_frame, ssl.TLSVersion.TLSv1_2) as mock, pytest.raises(RelayAway):
        dial(*mock)


@pytest.mark.slow
def test_a_silent_or_dripping_relay_is_away():
    def drip(sock):
        read_frame(sock)
        for byte in result(encode((None, {"data": bytes(600)}))):
            sock.sendall(bytes([byte]))
            time.sleep(0.02)

    with mock_relay(drip) as mock, pytest.raises(RelayAway, match="timed out"):
        dial(*mock, timeout=0.3).call(Echo())
    with bind("127.0.0.1", 0) as silent, pytest.raises(RelayAway, match="timed out"):
        dial(silent, None, timeout=0.1)


def test_a_late_reply_never_answers_the_next_call():
    with EchoServer() as server:
        connection = server.dial()
        with pytest.raises(RelayAway, match="timed out"):
            connection.call(Echo(b"block"), wait=-29.9)
        server.unblock.set()
        with pytest.raises(RelayAway):
            connection.call(Echo(b"next"))


def test_another_thread_can_end_a_long_poll():
    with EchoServer() as server, ThreadPoolExecutor() as pool:
        connection = server.dial()
        waiting = pool.submit(connection.call, Echo(b"block"), 60)
        until(lambda: server.calls)
        connection.interrupt()
        assert isinstance(waiting.exception(30), RelayAway)


def test_pyro_variables_have_no_effect(tmp_path):
    (tmp_path / "planted.py").write_text("raise SystemExit('imported')")
    variables = {
        "PYRO_LOGLEVEL": "DEBUG",
        "PYRO_JSON_MODULE": "planted",
        "PYRO_SERIALIZERS_ACCEPTED": "pickle",
        "PYRO_REQUIRE_EXPOSE": "0",
        "PYRO_MAX_RETRIES": "not a number",
    }
    script = (
        "import os; from ecmsg.transport.pyro import config as c; "
        "print(*c.SERIALIZERS_ACCEPTED, c.REQUIRE_EXPOSE, c.MAX_RETRIES, "
        "os.environ['PYRO_LOGLEVEL'])"
    )
    options = {"cwd": tmp_path, "env": os.environ | variables, "text": True}
    printed = subprocess.check_output([sys.executable, "-c", script], **options)
    assert printed == "ecmsg True 0 DEBUG\n"
    assert [path.name for path in tmp_path.iterdir()] == ["planted.py"]
