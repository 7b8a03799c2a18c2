"""A file's way into sealed chunks and back, and what a sender could put there in its place."""

import hashlib
import random
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ecmsg.errors import Malformed, Undecryptable
from ecmsg.protocol import released, stream, symmetric
from ecmsg.protocol.encoding import labelled
from ecmsg.protocol.files import CHUNK_SIZE, SEALED_CHUNK_SIZE, Offer
from ecmsg.protocol.stream import BLOCK_SIZE, Place, zstd

KEY = bytes(range(32))
NOISE = random.Random(1).randbytes(3 * BLOCK_SIZE)
# Hexadecimal shrinks to about half.
TEXT = NOISE[: BLOCK_SIZE // 2].hex().encode()
MIXED = TEXT + NOISE[:BLOCK_SIZE] + bytes(2 * BLOCK_SIZE) + TEXT + TEXT + NOISE[:70_000]
START = Place()
ZSTD_START = b"\x28\xb5\x2f\xfd\0"


def packed(data, compress=True):
    return b"".join(stream.packed(stream.cut([data], BLOCK_SIZE), compress))


def blob(data, compress=True):
    return list(stream.sealed(KEY, [packed(data, compress)]))


class Reading:
    def __init__(self, size, start=START, framed=True):
        offer = Offer(bytes(16), KEY, "name", size, bytes(32), False, False, framed)
        self.unpacker, self.blocks, self.places = released.unpacker(offer, start), [], []

    def take(self, boxes):
        for box in boxes[self.unpacker.next_chunk :]:
            assert not self.unpacker.is_complete
            for block in self.unpacker.take(box):
                self.blocks.append(block)
                self.places.append(self.unpacker.place)
        return self

    @property
    def data(self):
        assert self.unpacker.is_complete
        return b"".join(self.blocks)


# With their headers, these also end a stream, or begin a header, around the end of a chunk.
EDGES = [0, 1, 252, 253, 2**16, *(n * BLOCK_SIZE + d for n in (1, 2) for d in (-8, -4, -3, 0, 1))]


@pytest.mark.parametrize("size", EDGES)
@pytest.mark.parametrize("source", [NOISE, TEXT * 3], ids=["noise", "text"])
def test_round_trips(source, size):
    boxes = blob(source[:size])
    reading = Reading(size).take(boxes)
    assert reading.data == source[:size]
    assert all(len(box) == SEALED_CHUNK_SIZE for box in boxes[:-1])
    assert len(boxes) <= reading.unpacker.most_chunks
    assert sum(map(len, boxes)) <= stream.largest_blob(size)
    assert sum(map(len, blob(source[:size], compress=False))) == stream.largest_blob(size)


@pytest.mark.parametrize("shift", range(-4, 2))
def test_a_header_may_lie_across_two_chunks(shift):
    noise = NOISE[: CHUNK_SIZE + shift - 38]  # The rest of its frame is headers, and one zero.
    body = ZSTD_START + bytes([10 << 3])
    for raw in stream.cut([noise], 2**17):
        body += (len(raw) << 3).to_bytes(3, "little") + raw
    body += (BLOCK_SIZE - len(noise) << 3 | 3).to_bytes(3, "little") + b"\0"
    frames, block = framed(body), noise.ljust(BLOCK_SIZE, b"\0")
    assert len(frames) == CHUNK_SIZE + shift
    boxes = sealed_with_padding(frames + bytes(4) + b"end")
    reading = Reading(BLOCK_SIZE + 3).take(boxes)
    assert reading.data == block + b"end"
    assert Reading(BLOCK_SIZE + 3, reading.places[0]).take(boxes).data == b"end"


def test_a_reader_resumes_from_each_place_of_a_mixed_file():
    boxes = blob(MIXED)
    whole = Reading(len(MIXED)).take(boxes)
    assert (whole.data, len(boxes), len(whole.places)) == (MIXED, 3, 7)
    for place in whole.places:
        assert Reading(len(MIXED), place).take(boxes).data == MIXED[place.blocks * BLOCK_SIZE :]


@given(st.lists(st.binary(max_size=20)), st.integers(1, 9))
def test_cutting(pieces, size):
    whole = b"".join(pieces)
    expected = [whole[at : at + size] for at in range(0, len(whole), size)]
    assert list(stream.cut(pieces, size)) == expected


def test_files_of_20_mib_that_differ_by_300_bytes_get_one_size():
    def length(rest):
        return sum(map(len, stream.packed([NOISE[:BLOCK_SIZE]] * 20 + [NOISE[:rest]], True)))

    assert length(1) == length(301) == 20 * 2**20 + 2**19


@given(st.integers(0, 2**40) | st.integers(CHUNK_SIZE - 9, CHUNK_SIZE + 9))
def test_padding_costs_little_and_keeps_the_order(length):
    padded = stream.padded(length)
    assert length <= padded == stream.padded(padded) <= stream.padded(length + 1)
    assert padded - length <= (length / 32 if length > CHUNK_SIZE else max(256, length / 8))


def test_a_small_file_is_never_compressed():
    assert packed(b"a" * (2**16 - 1)).startswith(bytes(4) + b"a" * (2**16 - 1))
    assert len(packed(b"a" * 2**16)) == 256


def test_sealing_again_gives_the_same_chunks():
    boxes = blob(NOISE)
    assert list(stream.sealed(KEY, stream.cut([packed(NOISE)], 70_001))) == boxes
    assert list(stream.sealed(KEY, [packed(NOISE)], first=2)) == boxes[2:]


def test_a_nonce_depends_on_the_key_and_on_all_before_its_chunks_end():
    def nonces(data, key=KEY):
        return {box[:16] for box in stream.sealed(key, [data])}

    zeros = bytes(3 * CHUNK_SIZE)
    changed = zeros[:CHUNK_SIZE] + b"!" + zeros[CHUNK_SIZE + 1 :]
    assert len(nonces(zeros)) == 3
    assert nonces(zeros) & nonces(changed) == nonces(zeros[:CHUNK_SIZE])
    assert not nonces(zeros) & nonces(zeros, bytes(32))


def test_a_chunk_opens_only_in_its_place():
    with pytest.raises(Undecryptable):
        Reading(len(NOISE)).take(blob(NOISE)[1:])


def framed(body):
    return len(body).to_bytes(4) + body


def sealed_with_padding(frames):
    return list(stream.sealed(KEY, [frames.ljust(stream.padded(len(frames)), b"\0")]))


def zeros_in_zstd(mebibytes, window_log=20):
    """By hand, after RFC 8878: a header that gives no size, then blocks of one repeated byte."""
    header = ZSTD_START + bytes([(window_log - 10) << 3])
    more, last = ((2**17 << 3 | 2 | end).to_bytes(3, "little") + b"\0" for end in (0, 1))
    return header + more * (8 * mebibytes - 1) + last


def test_a_frame_built_by_hand_is_taken():
    """The control for those below."""
    boxes = sealed_with_padding(framed(zeros_in_zstd(1, window_log=21)))
    assert Reading(BLOCK_SIZE).take(boxes).data == bytes(BLOCK_SIZE)


BAD_FRAMES = {
    "a gibibyte": framed(zeros_in_zstd(1024)),
    "a byte too many": framed(zstd.compress(bytes(BLOCK_SIZE + 1))),
    "a byte too few": framed(zstd.compress(bytes(BLOCK_SIZE - 1))),
    "cut": framed(zeros_in_zstd(1)[:-1]),
    "no last block": framed(zeros_in_zstd(2)[: len(zeros_in_zstd(1))]),
    "two in one": framed(zeros_in_zstd(1) * 2),
    "a window too large": framed(zeros_in_zstd(1, window_log=22)),
    "a huge window": framed(zeros_in_zstd(1, window_log=31)),
    "not zstd": framed(b"something else"),
    "as long as its block": BLOCK_SIZE.to_bytes(4).ljust(CHUNK_SIZE, b"\0"),
    "four gibibytes long": b"\xff" * CHUNK_SIZE,
}


@pytest.mark.parametrize("name", BAD_FRAMES)
def test_a_bad_frame_gives_nothing_and_takes_little_memory(name):
    reading, [box] = Reading(2**40), sealed_with_padding(BAD_FRAMES[name])
    tracemalloc.start()
    try:
        with pytest.raises(Malformed, match="frame"):
            reading.take([box])
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert reading.blocks == []
    assert peak < 4 * BLOCK_SIZE


@pytest.mark.parametrize(
    "plaintext",
    [
        packed(bytes(9 * BLOCK_SIZE)),
        packed(bytes(BLOCK_SIZE)) + bytes(1),
        packed(bytes(BLOCK_SIZE)) + bytes(3 * CHUNK_SIZE),
        packed(bytes(BLOCK_SIZE))[:-1] + b"!",
    ],
    ids=["more frames", "one more zero", "more chunks", "something in the padding"],
)
def test_a_stream_longer_than_its_offer_is_refused_at_its_first_chunk(plaintext):
    reading = Reading(BLOCK_SIZE)
    with pytest.raises(Malformed, match="longer"):
        reading.take(list(stream.sealed(KEY, [plaintext])))
    assert (reading.blocks, reading.unpacker.next_chunk) == ([bytes(BLOCK_SIZE)], 1)


@pytest.mark.parametrize(("size", "length"), [(300, 256), (3, 255)])
def test_a_stream_shorter_than_its_offer_is_refused(size, length):
    with pytest.raises(Malformed, match="shorter"):
        Reading(size).take(list(stream.sealed(KEY, [packed(b"abc")[:length]])))


def test_a_stream_that_lacks_its_last_chunk_is_not_complete():
    size = 2 * CHUNK_SIZE - 8 + 1
    assert not Reading(size).take(blob(NOISE[:size])[:-1]).unpacker.is_complete


def released_blob(data):
    *blocks, rest = (data[at : at + CHUNK_SIZE] for at in range(0, len(data) + 1, CHUNK_SIZE))
    return [
        symmetric.encrypt(KEY, part, labelled("chunk", n.to_bytes(8), bytes([n == len(blocks)])))
        for n, part in enumerate([*blocks, symmetric.pad(rest)])
    ]


@pytest.mark.parametrize("size", [0, 1, CHUNK_SIZE - 1, CHUNK_SIZE, CHUNK_SIZE + 1])
def test_a_blob_from_before_2_0(size):
    data = b"\x80" * size
    reading = Reading(size, framed=False).take(boxes := released_blob(data))
    assert reading.data == data
    assert reading.unpacker.new_hasher().digest() == hashlib.sha512().digest()
    for place in reading.places[:-1]:
        assert Reading(size, place, framed=False).take(boxes).data == data[CHUNK_SIZE:]


def test_a_chunk_from_before_2_0_must_fit_its_place_and_the_size():
    boxes = released_blob(bytes(2 * CHUNK_SIZE + 5))
    with pytest.raises(Undecryptable):
        Reading(3 * CHUNK_SIZE, framed=False).take(boxes[1:])
    with pytest.raises(Undecryptable):
        Reading(CHUNK_SIZE - 1, framed=False).take(boxes)
    with pytest.raises(Malformed):
        Reading(2 * CHUNK_SIZE + 4, framed=False).take(boxes)
