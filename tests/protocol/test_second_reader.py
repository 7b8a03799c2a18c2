"""Real accounts write, and a reader that knows only docs/protocol.md reads."""

import os
import random

import pytest
from msgspec.msgpack import decode, encode

from ecmsg.protocol import kem
from ecmsg.server import blobs
from ecmsg.server.chunk_store import FolderStore, chunk_count
from tests.protocol import second_reader
from tests.protocol.parties import session_of
from tests.protocol.second_reader import CHUNK, Profile, Reader, Rejected
from tests.support.world import DAY, database, device_id, flipped


class Wiretap:
    """Alice writes to Bob. The reader has Bob's private keys, and sees his mail before he does."""

    def __init__(self, relay):
        self.relay = relay
        self.alice = relay.register("alice", curve="P-256")
        self.bob = relay.register("bob", curve="P-256")
        self.store = database(self.bob)
        secrets = map(decode, self.store.column("SELECT secret FROM prekeys"))
        prekeys = [(signed, int.from_bytes(scalar), seed) for *_, scalar, seed, signed in secrets]
        self.reader = Reader(self.profile("bob"), device_id(self.bob), prekeys)
        self.held = []

    def profile(self, name):
        return self.relay.database.query("SELECT profile FROM accounts WHERE name = ?", name)[0][0]

    def envelopes(self):
        letters = self.relay.take(self.bob)
        self.held += letters
        return [envelope for _, envelope in letters]

    def send(self, *texts):
        for text in texts:
            self.alice.send("bob", text)
        return self.envelopes()

    def texts(self, envelopes):
        return [content["body"].decode() for content in self.contents(envelopes)]

    def contents(self, envelopes=None):
        packets = map(self.reader.open, self.envelopes() if envelopes is None else envelopes)
        return [content for packet in packets for content in packet["contents"].values()]

    def answer(self):
        """Bob's receipts turn the ratchet, and the reader learns the secrets that he made."""
        self.relay.put(self.bob, self.held)
        self.held = []
        self.bob.sync()
        session, alices = session_of(self.bob), session_of(self.alice).ratchet
        bobs = session.ratchet
        # Bob keeps no secret that he encapsulated, but Alice's seed gives it.
        secret = bobs.answer and kem.decapsulate(alices.seed, bobs.answer)
        made = int.from_bytes(bobs.own_scalar), bobs.seed, bobs.answer, secret
        self.reader.sessions[session.id].sent_with(*made)
        self.alice.sync()

    def chunks(self):
        [blob] = blobs.select(self.relay.database)
        [folder] = (self.relay.folder / "relay" / "blobs").iterdir()
        indexes = range(chunk_count(blob.size))
        return list(map(bytes, FolderStore(folder).get(blob.place, blob.size, indexes)))


@pytest.fixture
def tap(relay):
    return Wiretap(relay)


def header(envelope):
    return decode(decode(decode(envelope)[0])[0])


def test_fingerprints_device_ids_and_the_safety_number(tap):
    alice, bob = Profile(tap.profile("alice")), Profile(tap.profile("bob"))
    tap.send("hello")
    contact = tap.alice.contact("bob")
    assert bob.fingerprint.hex() == contact.fingerprint
    assert list(alice.devices) == [device_id(tap.alice)]
    assert second_reader.safety_number(alice.fingerprint, bob.fingerprint) == contact.safety_number


def test_a_handshake_and_its_ids(tap):
    message = tap.alice.send("bob", "grüße")
    [(envelope_id,)] = tap.relay.database.query("SELECT id FROM envelopes")
    [envelope] = tap.envelopes()
    packet = tap.reader.open(envelope)
    [(sequence, content)] = packet["contents"].items()
    assert second_reader.envelope_id(envelope) == envelope_id
    assert (sequence, content["kind"], content["to"]) == (1, "text", "bob")
    assert (content["id"].hex(), content["body"].decode()) == (message.id, "grüße")
    assert content["time"] == tap.relay.clock() * 1000
    assert list(tap.reader.sessions) == database(tap.alice).column("SELECT id FROM sessions")


def test_several_contents_in_one_envelope(tap):
    tap.alice.send_many("bob", ["one", "two"])
    [envelope] = tap.envelopes()
    contents = tap.reader.open(envelope)["contents"]
    assert {number: each["body"] for number, each in contents.items()} == {1: b"one", 2: b"two"}


def test_turns_of_the_ratchet(tap):
    headers = []
    for text in ["short", "x" * 5000, "y" * 70_000]:
        envelopes = tap.send(text, "and again")
        assert tap.texts(envelopes) == [text, "and again"]
        headers += map(header, envelopes)
        tap.answer()
    assert [h[5] is not None for h in headers] == [True, True, False, False, False, False]
    assert [h[6][1:3] for h in headers] == [[0, 0], [0, 1], [2, 0], [2, 1], [2, 0], [2, 1]]
    assert len({h[6][0] for h in headers}) == 3


def test_hybrid_turns_whichever_side_offers(tap):
    carried = []
    for day, text in [(0, "first"), (0, "answers"), (1, "offers"), (0, "after Bob's answer")]:
        tap.relay.clock.now += day * DAY
        lost, kept = tap.send("lost", text)
        assert tap.texts([kept]) == [text]
        assert header(lost)[6][3:] == header(kept)[6][3:]
        carried.append([field and len(field) for field in header(kept)[6][3:]])
        tap.answer()
    assert carried == [[None, None], [None, 1088], [1184, None], [None, None]]


def test_out_of_order_across_a_turn(tap):
    one, two = tap.send("1", "2")
    assert tap.texts([two]) == ["2"]
    tap.alice.send("bob", "3")
    [(_, three)] = tap.relay.take(tap.bob)
    tap.answer()
    four, five = tap.send("4", "5")
    assert header(three)[6][0] != header(four)[6][0]
    assert tap.texts([five, three, one, four]) == ["5", "3", "1", "4"]
    with pytest.raises(Rejected, match="used key"):
        tap.reader.open(five)


def test_an_altered_envelope_is_rejected_and_changes_nothing(tap):
    [envelope] = tap.send("hello")
    body, signature = decode(envelope)
    head, box = decode(body)
    for altered in [
        [body, flipped(signature, 40)],
        [encode([head, flipped(box, 20)]), signature],
        [encode([flipped(head, -3), box]), signature],
    ]:
        with pytest.raises(Rejected, match="signature"):
            tap.reader.open(encode(altered))
    assert tap.texts([envelope]) == ["hello"]


@pytest.mark.parametrize("size", [0, 5000, CHUNK, 2 * CHUNK + 70_000])
def test_a_file(tap, tmp_path, size):
    data = random.Random(size).randbytes(size * 3 // 4).ljust(size, b"a")
    (tmp_path / "data.bin").write_bytes(data)
    tap.alice.send_file("bob", tmp_path / "data.bin")
    *preoffers, content = tap.contents()
    body, chunks = content["body"], tap.chunks()
    blob, key, name, _, _, folder, executable, _, private, count = decode(body)
    assert count == len(chunks)
    preoffered = [content["id"], [blob, key, "", size, b"", False, False, True, private, 0]]
    assert [decode(preoffer["body"]) for preoffer in preoffers] == [preoffered] * (size > 2 * CHUNK)
    assert (content["kind"], name, folder, executable) == ("file", "data.bin", False, False)
    assert second_reader.read_file(body, chunks) == data
    with pytest.raises(Rejected, match="tag"):
        second_reader.read_file(body, [flipped(chunks[0], 100), *chunks[1:]])


def test_a_folder(tap, tmp_path):
    top = tmp_path / "project"
    (top / "bin" / "empty").mkdir(parents=True)
    (top / "bin" / "run").write_bytes(b"#!/bin/sh\n")
    (top / "bin" / "run").chmod(0o755)
    (top / "notes").write_bytes(b"n" * CHUNK)
    for path in top.rglob("*"):
        os.utime(path, (1000, 1000))
    tap.alice.send_file("bob", top)
    [content] = tap.contents()
    assert decode(content["body"])[5] is True
    assert second_reader.read_folder(second_reader.read_file(content["body"], tap.chunks())) == {
        (b"bin",): (0, 1000, b""),
        (b"bin", b"empty"): (0, 1000, b""),
        (b"bin", b"run"): (2, 1000, b"#!/bin/sh\n"),
        (b"notes",): (1, 1000, b"n" * CHUNK),
    }


def test_a_group_id(tap):
    tap.alice.create_group("club", ["bob"])
    tap.alice.send("+club", "welcome")
    roster, text = tap.contents()
    assert (roster["kind"], text["body"], text["to"]) == ("roster", b"welcome", None)
    assert second_reader.group_id(roster["body"]) == text["group"]
    assert max(seat[2] for seat in decode(roster["body"])[3]) == text["epoch"]
