"""What the relay does when the calls of two devices, or two connections, cross."""

import pytest

from ecmsg.protocol import calls
from ecmsg.protocol.calls import Verdict
from ecmsg.protocol.files import SEALED_CHUNK_SIZE
from ecmsg.server import record
from tests.server.devices import RawDevice, refused
from tests.server.test_tokens import RawToken

CHUNK = bytes(SEALED_CHUNK_SIZE)


@pytest.fixture
def laptop(node, alice):
    laptop = RawDevice("alice", alice.identity)
    alice.call(calls.Publish(alice.list_devices(2, alice, laptop).encoded))
    laptop.connect(node.address).log_in()
    return laptop


def test_another_device_of_the_owner_offers_a_blob_but_cannot_write_it(alice, bob, laptop):
    blob = alice.upload(b"report")
    with refused("forbidden"):
        laptop.call(calls.BeginBlob(blob))
    assert laptop.deposit(bob.parcel(blob=blob)) == [Verdict.STORED]
    assert bob.chunk(blob) == b"report"


def test_a_run_that_comes_again_takes_nothing_from_a_blob(alice):
    blob = alice.begin()
    alice.put(blob, 0, [CHUNK, CHUNK])
    alice.put(blob, 0, [CHUNK])
    with refused("incomplete_blob"):
        alice.put(blob, 3, [CHUNK])
    for count in (1, 3):
        with refused("incomplete_blob"):
            alice.call(calls.FinishBlob(blob, count))
    alice.call(calls.FinishBlob(blob, 2))
    alice.put(blob, 5, [b"late"])
    assert alice.chunks(blob) == [CHUNK, CHUNK]


def test_a_large_letter_that_is_acknowledged_during_a_fetch_cuts_no_batch_short(
    node, alice, bob, monkeypatch
):
    large = bytes(calls.BATCH_BYTES // calls.MAX_BATCH + 1)
    alice.deposit(bob.parcel(large), bob.parcel(b"behind"))
    first, twin = bob.letters()[0], bob.again()
    query = node.relay.database.query

    def acknowledged_first(sql, *values):
        if sql.startswith("SELECT body"):
            twin.call(calls.Fetch([first.position], limit=0))
        return query(sql, *values)

    monkeypatch.setattr(node.relay.database, "query", acknowledged_first)
    assert [letter.envelope for letter in twin.again().letters()] == [b"behind"]


def test_no_page_of_the_record_follows_its_writers_removal(node, alice, laptop, monkeypatch):
    def removed_first(device, cost):
        alice.call(calls.Publish(alice.list_devices(3, alice).encoded))
        return True

    monkeypatch.setattr(node.relay.record_rate, "allows", removed_first)
    with refused("logged_out"):
        laptop.call(calls.WriteRecord(None, b"page"))
    assert record.head_of(node.relay.database, "alice") is None


def test_a_token_cannot_deposit_mail_of_a_session(relay):
    """Only a handshake shows whose an envelope is, so one without could pass for an account's."""
    ann, ben = relay.register("ann"), relay.register("ben")
    ann.send("ben", "hello")
    relay.settle(ben, ann)
    ann.send("ben", "again")
    [(_, envelope)] = relay.take(ben)
    owner = RawDevice("owner").join(relay.node.address)
    token = RawToken(owner, owner).create().again()
    with refused("forbidden"):
        token.deposit(owner.parcel(envelope))
    assert owner.letters() == []
