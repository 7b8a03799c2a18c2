"""A plain TCP balancer on loopback: each caller goes to the next node that answers."""

import itertools
import socket
import threading
from contextlib import suppress
from dataclasses import replace


class Balancer:
    def __init__(self, nodes):
        self._nodes, self._turns = nodes, itertools.cycle(nodes)
        self._socket = socket.create_server(("127.0.0.1", 0))
        self.address = replace(nodes[0].address, port=self._socket.getsockname()[1])
        # Called with the node and the size of each piece on its way there.
        self.on_upload = lambda node, size: None
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self._socket.shutdown(socket.SHUT_RDWR)
        self._socket.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                self._pass_on(self._socket.accept()[0])

    def _pass_on(self, caller):
        for node in itertools.islice(self._turns, len(self._nodes)):
            with suppress(OSError):
                behind = socket.create_connection((node.address.host, node.address.port))
                for ends in ((caller, behind, node), (behind, caller, None)):
                    threading.Thread(target=self._copy, args=ends, daemon=True).start()
                return
        caller.close()

    def _copy(self, source, sink, node):
        with source, suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            try:
                while piece := source.recv(65536):
                    if node:
                        self.on_upload(node, len(piece))
                    sink.sendall(piece)
            finally:
                sink.shutdown(socket.SHUT_RDWR)
