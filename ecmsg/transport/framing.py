"""A Pyro4 connection that vets each header before Pyro4 acts on it, and bears with slow links.

Pyro4's frames carry the calls and replies. Between a call and its reply, either side may send a
*run* of raw chunks. Each has a header of the same form, but Pyro4 never sees it.
"""

import math
import os
import selectors
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from ecmsg.transport.pyro import MAX_FRAME, SERIALIZER_ID, errors, message, socketutil
from ecmsg.transport.tls import TlsSocket

# The most chunks in one run.
MAX_RUN = 16
MSG_CHUNK = 64
# In bytes a second: the slowest link that can still carry a frame before its deadline.
SLOWEST_RATE = 256
# A frame's memory grows by this as it arrives, and not by what it claims.
_PIECE_SIZE = 16384
# Pyro4 attaches a correlation id, or nothing.
_ANNOTATION_SIZES = (0, 22)
# Buffers can hold minutes of a slow link, so a sender cannot see for itself that its bytes move.
_PULSE = message.Message(message.MSG_PING, b"", SERIALIZER_ID, 0, 0).to_bytes()
_PULSE_SECONDS = 0.25
# Windows acts on Ctrl-C only once a select has returned.
_LONGEST_SELECT = 0.25 if os.name == "nt" else math.inf
# Unlike the default one, these need no descriptor of their own.
_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)

# glibc hands freed memory back at once, and each chunk of a file would fault its pages in anew.
# Once it has freed one block of this size, which is never touched, it keeps twice as much at hand.
bytes(2 * MAX_FRAME)


class VettedConnection(socketutil.SocketConnection):  # type: ignore[misc]
    """`patience` is the wait for the other side to begin, `stall` that within one of its frames."""

    def __init__(self, tls: TlsSocket, expected_type: int, stall: float) -> None:
        super().__init__(tls.plain, objectId="relay")
        self.max_frame, self.slowest_rate = MAX_FRAME, SLOWEST_RATE
        self.patience = self.stall = stall
        # Whether to tell the other side that its frame is trickling in.
        self.pulses = False
        self._tls, self._expected_type = tls, expected_type
        # Of the next frame, once it has been read.
        self._header: Any = None
        self._raw_header = b""
        self._reads_left = 0
        self._deadline = 0.0
        self._pulse_due: float | None = None

    def shake_hands(self) -> None:
        deadline = time.monotonic() + self.stall
        self._tls.shake_hands(
            lambda: self._await_bytes(self.stall, deadline),
            lambda: self._await_room(deadline, None),
        )

    # Sending. While the other side takes nothing, `listen` reads each frame that it sends.

    def send(self, data: bytes, listen: Callable[[], object] | None = None) -> None:
        self._pulse_due = None  # A reply shows as well as a pulse that bytes are moving.
        self._send(listen, data)

    def send_chunk(
        self, chunk: bytes | memoryview, listen: Callable[[], object] | None = None
    ) -> None:
        header = message.Message(MSG_CHUNK, b"", SERIALIZER_ID, 0, 0)
        header.data_size = len(chunk)
        self._send(listen, header.to_bytes(), chunk)

    def _send(self, listen: Callable[[], object] | None, *parts: bytes | memoryview) -> None:
        deadline = self._deadline_for(sum(map(len, parts)), self.patience)
        with _closing_on_error():
            self._tls.send(lambda: self._await_room(deadline, listen), *parts)

    # Receiving

    def chunk_follows(self) -> bool:
        """Wait for the next frame to begin, and say whether it is a raw chunk."""
        if self._header is None:
            deadline = self._deadline_for(_PIECE_SIZE, self.patience)
            self._raw_header = self._read(message.Message.header_size, deadline, self.patience)
            self._header = self._vetted(self._raw_header)
            self._deadline = self._deadline_for(self._header.data_size, self.stall)
        return bool(self._header.type == MSG_CHUNK)

    @property
    def next_size(self) -> int:
        """The size of the frame whose beginning `chunk_follows` has seen."""
        return int(self._header.data_size)

    def read_chunk(self, buffer: memoryview) -> memoryview:
        """Read the next chunk into the start of `buffer`, and return that part."""
        if not self.chunk_follows() or self._header.data_size > len(buffer):
            raise errors.ProtocolError("a run that ecmsg never sends")
        chunk, self._header = buffer[: self._header.data_size], None
        self._fill(chunk, self._deadline, self.stall)
        return chunk

    def skip_chunk(self) -> int:
        """Drop the chunk that follows, and return its size."""
        size, self._header = self.next_size, None
        for start in range(0, size, _PIECE_SIZE):
            self._read(min(size - start, _PIECE_SIZE), self._deadline, self.stall)
        return size

    def recv(self, size: int) -> bytes:
        """Pyro4 asks for a frame's header, then for any annotations, then for its data."""
        if self._reads_left:
            self._reads_left -= 1
            return self._read(size, self._deadline, self.stall)
        if self.chunk_follows():
            raise errors.ProtocolError("a chunk outside a run")
        self._reads_left = 2 if self._header.annotations_size else 1
        self._header = None
        return self._raw_header

    def _vetted(self, raw: bytes) -> Any:
        header = message.Message.from_header(raw)
        if header.type == MSG_CHUNK:
            fits = header.data_size >= 0 and not header.annotations_size
        else:
            fits = (
                header.type == self._expected_type
                and header.data_size > 0
                and header.annotations_size in _ANNOTATION_SIZES
            )
        is_pulse = raw == _PULSE and self._expected_type == message.MSG_RESULT
        if not is_pulse and (
            not fits
            or header.flags  # Compressed, oneway, batch, blob, exception: none is ours.
            or header.serializer_id != SERIALIZER_ID
            or header.data_size > self.max_frame
        ):
            raise errors.ProtocolError("a frame that ecmsg never sends")
        return header

    def _read(self, size: int, deadline: float, longest: float) -> bytes:
        pieces = []
        for start in range(0, size, _PIECE_SIZE):
            pieces.append(piece := bytearray(min(size - start, _PIECE_SIZE)))
            self._fill(memoryview(piece), deadline, longest)
        return b"".join(pieces)

    def _fill(self, view: memoryview, deadline: float, longest: float) -> None:
        with _closing_on_error():
            self._tls.fill(view, lambda: self._await_bytes(longest, deadline))

    # Waiting

    def _deadline_for(self, size: int, grace: float) -> float:
        return time.monotonic() + grace + size / self.slowest_rate

    def _await_bytes(self, longest: float, deadline: float) -> None:
        """Any byte counts, even one that completes no TLS record."""
        self._wait(selectors.EVENT_READ, longest, deadline)
        if self.pulses and (now := time.monotonic()) >= (self._pulse_due or now):
            if self._pulse_due:
                self.send(_PULSE)
            self._pulse_due = now + _PULSE_SECONDS

    def _await_room(self, deadline: float, listen: Callable[[], object] | None) -> None:
        events = selectors.EVENT_WRITE | (selectors.EVENT_READ if listen else 0)
        if self._wait(events, self.patience, deadline) & selectors.EVENT_READ and listen:
            listen()

    def _wait(self, events: int, longest: float, deadline: float) -> int:
        """Return the events that came."""
        end = min(time.monotonic() + longest, deadline)
        if self.sock.fileno() < 0:
            raise ConnectionError("the connection was closed")
        with _Selector() as selector:
            selector.register(self.sock, events)
            while (left := end - time.monotonic()) > 0:
                for _, happened in selector.select(min(left, _LONGEST_SELECT)):
                    return int(happened)
        raise TimeoutError("timed out")


@contextmanager
def _closing_on_error() -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", "") or str(error)
        raise errors.ConnectionClosedError(cause) from None
