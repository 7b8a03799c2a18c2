"""The baseline of `relay_load`: a Pyro4 echo over the relay's own TLS transport, and no more."""

import sys
from contextlib import nullcontext

import msgspec

from ecmsg.transport import certificate
from ecmsg.transport.listener import Listener, Run, bind


class Echo(msgspec.Struct):
    data: bytes


METHODS = {"Echo": (Echo, Echo)}


class _Visit:
    logged_in = needs_large_frames = True

    def handle(self, request: Echo, run: Run) -> Echo:
        return request

    def await_turn(self, frame_size):
        return nullcontext()

    def review_login(self) -> None:
        pass

    def log_out(self) -> None:
        """An echo holds nothing for its caller."""


if __name__ == "__main__":
    sock = bind("127.0.0.1", 0)
    Listener(
        sock, certificate.server_context(certificate.generate()), METHODS, lambda _: _Visit(), 100
    )
    print(sock.getsockname()[1], flush=True)
    sys.stdin.read()
