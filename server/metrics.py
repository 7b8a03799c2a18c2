"""Prometheus metrics and a health check, over plain HTTP. Neither holds a name."""

import logging
import socket
import sys
import threading
from collections.abc import Callable, Iterable
from dataclasses import asdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from prometheus_client import (
    CONTENT_TYPE_LATEST,
    CollectorRegistry,
    Counter,
    Histogram,
    Metric,
    ProcessCollector,
    generate_latest,
)
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from ecmsg.errors import EcmsgError
from ecmsg.server import census
from ecmsg.server.relay import Relay

log = logging.getLogger("ecmsg.relay")


class Metrics(Collector):
    def __init__(self, relay: Relay, connections: Callable[[], int]) -> None:
        self._relay = relay
        self._connections = connections
        self.registry = CollectorRegistry()
        self._calls = Counter(
            "ecmsg_calls", "Calls answered", ["method", "outcome"], registry=self.registry
        )
        self._seconds = Histogram(
            "ecmsg_call_seconds", "Time to answer a call", ["method"], registry=self.registry
        )
        ProcessCollector(registry=self.registry)
        self.registry.register(self)

    def record(self, method: str, outcome: str, seconds: float) -> None:
        self._calls.labels(method, outcome).inc()
        self._seconds.labels(method).observe(seconds)

    def is_ready(self) -> bool:
        """Say whether readers can be served, which takes a database that can be written."""
        try:
            # It changes nothing, but a database that cannot be written refuses it.
            sql = "DELETE FROM settings WHERE name IS NULL"
            self._relay.database.write(lambda tx: tx.query(sql))
        except EcmsgError:
            return False
        return True

    def answer(self, path: str) -> tuple[int, str]:
        """Return the status and the text of /ready or /health."""
        if not self.is_ready():
            return 503, "no database to write to"
        if path == "/ready":
            return 200, "ok"
        shortage = self._relay.room.shortage()
        return 503 if shortage.mail else 200, "\n".join(shortage.lines()) or "ok"

    def collect(self) -> Iterable[Metric]:
        ready, shortage = self.is_ready(), self._relay.room.shortage()
        gauges = {
            "healthy": int(ready and not shortage.mail),
            "takes_files": int(ready and not shortage.files),
            "connections": self._connections(),
            "long_polls": len(self._relay.waiters),
            "disk_free_bytes": self._relay.chunks.free_space(),
            **(asdict(census.totals(self._relay.database)) if ready else {}),
        }
        for name, value in gauges.items():
            if value is not None:
                yield GaugeMetricFamily(f"ecmsg_{name}", name.replace("_", " "), value)


def serve(metrics: Metrics, sock: socket.socket) -> Callable[[], None]:
    """Answer /metrics, /health and /ready on `sock` until the returned function is called."""

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            self.wfile.write(self._send_head())

        def do_HEAD(self) -> None:
            self._send_head()

        do_OPTIONS = do_GET  # It is what HAProxy asks with, unless told otherwise.

        def _send_head(self) -> bytes:
            """Send the status and the headers, and return the body."""
            kind, path = "text/plain", self.path.partition("?")[0].rstrip("/")
            if path == "/metrics":
                status, kind, body = 200, CONTENT_TYPE_LATEST, generate_latest(metrics.registry)
            elif path in ("/health", "/ready"):
                status, text = metrics.answer(path)
                body = f"{text}\n".encode()
            else:
                status, body = 404, b"try /metrics, /health or /ready\n"
            self.send_response(status)
            self.send_header("Content-Type", kind)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            return body

        def log_message(self, format: str, *args: object) -> None:
            """A line for every scrape would drown the relay's log."""

    class Server(ThreadingHTTPServer):
        def handle_error(self, request: object, client_address: object) -> None:
            log.debug("a request for metrics failed: %r", sys.exception())

    server = Server(("", 0), Handler, bind_and_activate=False)
    server.socket.close()
    server.socket = sock
    threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True).start()
    return server.shutdown
