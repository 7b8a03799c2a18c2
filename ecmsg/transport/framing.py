"""A Pyro4 connection that vets each header before Pyro4 acts on it."""

import socket
import time

from ecmsg.transport.pyro import MAX_FRAME, SERIALIZER_ID, errors, message, socketutil

# The slowest link that can still carry a frame before its deadline.
_MIN_BYTES_PER_SECOND = 8192
# A frame's memory grows as its bytes arrive, not as its header claims.
_READ_SIZE = 16384
# Pyro4 attaches a correlation id, or nothing.
_ANNOTATION_SIZES = (0, 22)


class VettedConnection(socketutil.SocketConnection):  # type: ignore[misc]
    """`patience` is the wait for a frame to begin, `stall` that for each further piece of it."""

    def __init__(self, sock: socket.socket, expected_type: int, stall: float) -> None:
        super().__init__(sock, objectId="relay")
        self.max_frame = MAX_FRAME
        self.patience = stall
        self._stall = stall
        self._expected_type = expected_type
        self._reads_left = 0
        self._deadline = 0.0

    def send(self, data: bytes) -> None:
        deadline = self._deadline_for(len(data))
        view = memoryview(data)
        try:
            while view:
                self._set_timeout(deadline, self._stall)
                view = view[self.sock.send(view[: 16 * _READ_SIZE]) :]
        except OSError as error:
            raise errors.ConnectionClosedError(error.strerror or str(error)) from None

    def recv(self, size: int) -> bytes:
        if self._reads_left:
            self._reads_left -= 1
            return self._read(size, self._deadline, self._stall)
        raw = self._read(size, time.monotonic() + self.patience, self.patience)
        header = message.Message.from_header(raw)
        if (
            header.type != self._expected_type
            or header.flags  # Compressed, oneway, batch, blob, exception: none is ours.
            or header.serializer_id != SERIALIZER_ID
            or not 0 < header.data_size <= self.max_frame
            or header.annotations_size not in _ANNOTATION_SIZES
        ):
            raise errors.ProtocolError("a frame that ecmsg never sends")
        self._reads_left = 2 if header.annotations_size else 1
        self._deadline = self._deadline_for(header.data_size)
        return raw

    def _deadline_for(self, size: int) -> float:
        return time.monotonic() + self._stall + size / _MIN_BYTES_PER_SECOND

    def _set_timeout(self, deadline: float, longest: float) -> None:
        left = deadline - time.monotonic()
        if left <= 0:
            raise TimeoutError("timed out")
        timeout = min(left, longest)
        if timeout != self.sock.gettimeout():
            self.sock.settimeout(timeout)

    def _read(self, size: int, deadline: float, longest: float) -> bytes:
        pieces = []
        try:
            while size:
                self._set_timeout(deadline, longest)
                piece = self.sock.recv(min(size, _READ_SIZE))
                if not piece:
                    raise errors.ConnectionClosedError("the connection was closed")
                pieces.append(piece)
                size -= len(piece)
        except OSError as error:
            raise errors.ConnectionClosedError(error.strerror or str(error)) from None
        return b"".join(pieces)
