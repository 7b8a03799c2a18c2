"""Runs of raw chunks between a call and its reply."""

import os
import socket
import tracemalloc
from contextlib import closing

import pytest
from msgspec.msgpack import encode

from ecmsg.errors import Refused, RelayAway
from ecmsg.transport import listener
from ecmsg.transport.dialer import Connection
from ecmsg.transport.framing import MAX_RUN, MSG_CHUNK
from ecmsg.transport.pyro import MAX_FRAME, message
from tests.support.link import Link
from tests.support.shell import until
from tests.transport.support import METHODS, Echo, EchoServer, Enter, Get, Put, frame, read_frame

PUT, ECHO = frame(encode(("Put", {}))), frame(encode(("Echo", {})))
CHUNK, END = frame(b"chunk", kind=MSG_CHUNK), frame(b"", kind=MSG_CHUNK)
LONGEST = [bytes([number]) * 100 for number in range(MAX_RUN)]


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(listener, "STALL_SECONDS", 600)  # So that no timeout passes for a refusal.
    with EchoServer() as server:
        yield server


def replies(sock, data):
    """How many replies come to these frames and one more call, before the relay hangs up."""
    sock.sendall(data + frame(encode(("Echo", {})), seq=9))
    count = 0
    while reply := read_frame(sock):
        count += reply[0].type == message.MSG_RESULT
        if reply[0].seq == 9:
            break
    return count


def get(connection, chunks, room=100):
    return map(bytes, connection.ask_for_run(Get(chunks), 0, memoryview(bytearray(room))))


def test_the_longest_run_goes_both_ways(server):
    connection = server.dial(enter=True)
    assert connection.send_run(Put(), LONGEST)().items == LONGEST
    assert connection.send_run(Put(), [])().items == []
    assert list(get(connection, LONGEST)) == LONGEST


def test_a_run_built_by_hand_is_answered(server):
    """The control for those below."""
    assert replies(server.raw(enter=True), PUT + CHUNK * MAX_RUN + END) == 2
    assert replies(server.raw(enter=True), ECHO + CHUNK * MAX_RUN + END) == 2


# With the replies that come before the fault.
FORBIDDEN = {
    "too long": (PUT + CHUNK * (MAX_RUN + 1) + END, 0),
    "too long to skip": (ECHO + CHUNK * (MAX_RUN + 1) + END, 1),
    "an oversize chunk": (PUT + frame(bytes(101), kind=MSG_CHUNK) + END, 0),
    "too large to skip": (ECHO + frame(b"", kind=MSG_CHUNK, size=MAX_FRAME + 1), 1),
    "a negative size": (PUT + frame(b"", kind=MSG_CHUNK, size=-1) + END, 0),
    "flags": (PUT + frame(b"x", kind=MSG_CHUNK, flags=message.FLAGS_COMPRESSED) + END, 0),
    "annotations": (PUT + frame(b"x", kind=MSG_CHUNK, notes=b"CORR\0\x10" + bytes(16)) + END, 0),
    "a call in a run": (PUT + CHUNK, 0),
    "a chunk with no call": (CHUNK, 0),
    "a chunk after the end": (PUT + END + CHUNK, 1),
    "a second end": (ECHO + END + END, 1),
}


@pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")
@pytest.mark.parametrize("name", FORBIDDEN)
def test_a_forbidden_run_ends_the_connection(server, name, caplog):
    data, answered = FORBIDDEN[name]
    assert replies(server.raw(enter=True), data) == answered
    assert "failed" not in caplog.text


def test_a_stranger_sends_no_chunk(server):
    assert replies(server.raw(), ECHO) == 2
    assert replies(server.raw(), ECHO + END) == 1


def test_a_refused_run_is_followed_by_a_good_call(server):
    connection = server.dial(enter=True)
    # More than the sockets hold, so that the refusal comes while it is still being sent.
    reply = connection.send_run(Echo(b"refuse"), [bytes(2**20)] * MAX_RUN)
    assert connection.send_run(Put(), [b"good"])().items == [b"good"]
    with pytest.raises(Refused):
        reply()


@pytest.mark.parametrize(("data", "answered"), [(ECHO, 2), (ECHO + CHUNK, 1)], ids=["no", "one"])
def test_a_login_is_reviewed_after_each_skipped_chunk(server, data, answered):
    server.reviews_to_pass = 1
    assert replies(server.raw(enter=True), data) == answered


def test_a_run_reserves_no_memory_before_its_bytes_come(server):
    sock = server.raw(enter=True)
    tracemalloc.start()
    try:
        sock.sendall(frame(encode(("Put", Put(MAX_FRAME)))))
        sock.shutdown(socket.SHUT_WR)
        until(lambda: server.listener.connections == 0)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert server.calls == [Put(MAX_FRAME)]
    assert peak < MAX_FRAME // 4


def test_a_chunk_that_stalls_runs_out(server, monkeypatch):
    monkeypatch.setattr(listener, "STALL_SECONDS", 0.3)
    sock = server.raw(enter=True)
    sock.sendall(PUT + CHUNK[:-1])
    assert read_frame(sock) is None


@pytest.mark.parametrize("chunks", [[*LONGEST, b"more"], [bytes(101)]])
def test_a_caller_takes_no_longer_run_and_no_larger_chunk(server, chunks):
    with pytest.raises(RelayAway, match="run"):
        list(get(server.dial(enter=True), chunks))


def test_a_caller_takes_no_run_that_it_did_not_ask_for(server):
    with pytest.raises(RelayAway, match="outside a run"):
        server.dial(enter=True).call(Get([b"chunk"]))


def test_an_abandoned_run_is_dropped_and_cannot_be_taken_up_again(server):
    connection = server.dial(enter=True)
    abandoned = get(connection, LONGEST)
    assert next(abandoned) == LONGEST[0]
    assert list(get(connection, [b"next"])) == [b"next"]
    with pytest.raises(RelayAway, match="overtook"):
        next(abandoned)


@pytest.mark.slow
def test_pulses_carry_a_run_over_a_link_that_takes_longer_than_the_timeout(server):
    # Each chunk alone passes within the time between two pulses.
    chunks = [os.urandom(4000) for _ in range(MAX_RUN)]
    with closing(Link(server.port, rate=20_000)) as link:
        connection = Connection(server.host, link.port, server.pin, METHODS, 1.5)
        connection.call(Enter())
        assert connection.send_run(Put(4000), chunks)().items == chunks
