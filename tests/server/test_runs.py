"""What may change while a run of chunks is under way."""

import os
from contextlib import suppress

import pytest

from ecmsg.errors import RelayAway
from ecmsg.protocol import calls
from ecmsg.protocol.files import SEALED_CHUNK_SIZE
from ecmsg.server import directory
from ecmsg.transport import framing
from ecmsg.transport.listener import Run
from tests.server.devices import dial, new_id, refused, run_of, stored
from tests.server.test_shares import RawShare
from tests.server.test_tokens import RawToken
from tests.support.shell import until

OLD, NEW = os.urandom(SEALED_CHUNK_SIZE), os.urandom(SEALED_CHUNK_SIZE)


@pytest.fixture
def after_a_chunk(monkeypatch):
    """Has the relay's thread do something between the first two chunks of its next run."""
    actions, received, send = [], Run.received, Run.send

    def act():
        if actions:
            actions.pop()()

    def receiving(run, longest):
        for chunk in received(run, longest):
            yield chunk
            act()

    def sending(run, chunk):
        send(run, chunk)
        act()

    monkeypatch.setattr(Run, "received", receiving)
    monkeypatch.setattr(Run, "send", sending)
    return actions.append


def size_of(node, blob):
    return node.relay.database.query("SELECT size FROM blobs WHERE id = ?", blob)[0][0]


def test_the_calls_and_the_transport_agree_on_the_longest_run():
    assert calls.MAX_RUN == framing.MAX_RUN


def test_a_stranger_sends_no_run(node):
    stranger = dial(node.address)
    with pytest.raises(RelayAway):
        stranger.send_run(calls.PutChunks(new_id(), 0), [b"chunk"])
        stranger.call(calls.Hello([calls.VERSION]))


def test_an_oversize_chunk_ends_the_connection(node, alice):
    blob = alice.begin()
    with pytest.raises(RelayAway):
        alice.put(blob, 0, [OLD + b"!"])
    assert size_of(node, blob) == 0


def test_an_abandoned_run_counts_against_the_quota_and_need_not_come_again(node, alice):
    def abandoned():
        yield from (OLD, NEW)
        until(lambda: blob in stored(node.relay.chunks))
        alice.connection.interrupt()

    blob, watcher = alice.begin(), alice.again()
    with pytest.raises(RelayAway):
        alice.put(blob, 0, abandoned())
    until(lambda: watcher.call(calls.GetUsage()).blob_bytes == 2 * SEALED_CHUNK_SIZE)
    assert watcher.call(calls.BeginBlob(blob)).last_nonce == NEW[:16]


def test_a_refused_run_is_counted_as_far_as_it_was_taken(alice):
    with refused("malformed"):
        alice.put(alice.begin(), 0, [OLD, b"short", NEW])
    assert alice.call(calls.GetUsage()).blob_bytes == len(OLD + b"short")


def test_a_writer_whose_login_ends_writes_no_more(node, alice, after_a_chunk):
    end_logins, blob = "UPDATE devices SET generation = generation + 1", alice.begin()
    after_a_chunk(lambda: node.relay.database.write(lambda tx: tx.query(end_logins)))
    with suppress(RelayAway), refused("logged_out"):  # The hang-up may overtake the reply.
        alice.put(blob, 0, [OLD, NEW])
    assert size_of(node, blob) == len(OLD)


def test_a_token_that_expires_writes_no_more(node, alice, bob, clock, after_a_chunk):
    token = RawToken(alice, bob).create(60).again()
    blob = token.begin()
    after_a_chunk(lambda: setattr(clock, "now", clock.now + 60))
    with suppress(RelayAway), refused("logged_out"):
        token.put(blob, 0, [OLD, NEW])
    assert size_of(node, blob) == len(OLD)


def test_a_blob_that_is_withdrawn_during_a_run_leaves_nothing(node, alice, after_a_chunk):
    blob, other = alice.begin(), alice.again()
    after_a_chunk(lambda: other.call(calls.WithdrawBlobs([blob])))
    with refused("no_blob"):
        alice.put(blob, 0, [OLD, OLD])
    assert stored(node.relay.chunks) == []


@pytest.mark.parametrize("length", [1, 2])
def test_a_late_run_stays_out_of_a_blob_that_was_begun_afresh(node, alice, after_a_chunk, length):
    def start_again():
        until(lambda: blob in stored(node.relay.chunks))
        other.call(calls.ReleaseBlobs([blob]))
        other.call(calls.BeginBlob(blob))
        other.put(blob, 0, [b"new"])

    blob, other = alice.begin(), alice.again()
    after_a_chunk(start_again)
    with refused("no_blob"):
        alice.put(blob, 0, [OLD] * length)
    alice.call(calls.FinishBlob(blob, 1))
    assert alice.chunks(blob) == [b"new"]


def test_a_late_run_cannot_change_a_finished_blob(alice, after_a_chunk):
    def finish():
        other.put(blob, 0, [OLD, b"end"])
        other.call(calls.FinishBlob(blob, 2))

    blob, other = alice.begin(), alice.again()
    after_a_chunk(finish)
    alice.put(blob, 0, [OLD, NEW])
    assert alice.chunks(blob) == [OLD, b"end"]


@pytest.mark.parametrize("code", ["no_blob", "logged_out"])
def test_a_reader_whose_claim_or_login_ends_gets_no_more(node, alice, bob, after_a_chunk, code):
    blob, other = alice.upload(OLD + NEW), bob.again()
    alice.deposit(bob.parcel(blob=blob))
    if code == "no_blob":
        after_a_chunk(lambda: other.call(calls.ReleaseBlobs([blob])))
    else:
        after_a_chunk(lambda: directory.remove(node.relay.database, "bob"))
    coming = run_of(bob.connection, calls.GetChunks(blob, 0, 2))
    assert next(coming) == OLD
    with refused(code):
        next(coming)


def test_a_revoked_share_stops_a_run(node, alice, after_a_chunk):
    share = RawShare(alice, data=OLD + NEW)
    after_a_chunk(lambda: alice.call(calls.RevokeShare(share.id)))
    coming = run_of(share.take(), calls.GetChunks(share.blob, 0, 2))
    assert next(coming) == OLD
    with refused("share_revoked"):
        next(coming)
