"""Buckets that are not Amazon's, or are having a bad moment: SeaweedFS behind a filter."""

import math
import threading
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from ecmsg.protocol import calls
from ecmsg.protocol.files import SEALED_CHUNK_SIZE
from tests.server.devices import place_of, refused, stored

pytestmark = pytest.mark.parametrize("location", ["postgres+s3"], indirect=True)


class Filter(BaseHTTPRequestHandler):
    """Has no bulk delete, like Google's. It answers 503 to as many requests as `busy_for` says."""

    def answer(self):
        server, body = self.server, self.rfile.read(int(self.headers["Content-Length"] or 0))
        status, headers, reply = 501, [], b""
        if server.busy_for > 0 and "list-type" not in self.path:
            server.busy_for, server.refused, status = server.busy_for - 1, server.refused + 1, 503
        elif self.command != "POST":
            behind = HTTPConnection(server.behind, timeout=30)
            behind.request(self.command, self.path, body, dict(self.headers))
            response = behind.getresponse()
            status, headers, reply = response.status, response.getheaders(), response.read()
            behind.close()
            if self.command == "DELETE" and server.is_raced:
                status = 404
        self.send_response(status)
        for name, value in headers:
            if name.lower() not in ("content-length", "transfer-encoding"):
                self.send_header(name, value)
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

    do_GET = do_PUT = do_POST = do_DELETE = answer

    def log_message(self, *arguments):
        pass


@pytest.fixture
def bucket(s3, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Filter) as server:
        server.behind = s3.environment["AWS_ENDPOINT_URL"].removeprefix("http://")
        server.busy_for, server.refused, server.is_raced = 0, 0, False
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def node(bucket, relays):
    return relays.start()


@pytest.mark.parametrize("is_raced", [False, True])
def test_chunks_go_where_there_is_no_bulk_delete(bucket, node, alice, is_raced):
    bucket.is_raced = is_raced
    blob = alice.upload(bytes(2 * SEALED_CHUNK_SIZE + 1))
    assert stored(node.relay.chunks) == [blob]
    place = place_of(node, blob)
    alice.call(calls.WithdrawBlobs([blob]))
    assert [list(node.relay.chunks.get(place, 1, range(n, n + 1))) for n in range(3)] == [[]] * 3


@pytest.mark.slow
def test_a_burst_of_503s_is_waited_out(bucket, alice):
    bucket.busy_for = 6
    blob = alice.upload(b"a file")
    bucket.busy_for = 6
    assert alice.chunk(blob) == b"a file"
    assert bucket.refused == 12


@pytest.mark.slow
def test_a_bucket_that_stays_busy_is_given_up(bucket, alice):
    bucket.busy_for = math.inf
    with refused("unavailable"):
        alice.upload(b"a file")
    assert bucket.refused >= 10  # Ten seconds, with no pause over one.
