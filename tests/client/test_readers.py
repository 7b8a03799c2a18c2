"""Whom a file reaches when its readers change while it is on its way."""

import io
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from ecmsg.client import Warned
from ecmsg.client.sync import loop
from ecmsg.errors import EcmsgError, RelayAway
from ecmsg.protocol import calls
from ecmsg.protocol.files import CHUNK_SIZE
from tests.client.test_transfers import collected, count_served, left_in, once_at
from tests.support.contents import noise
from tests.support.shell import until
from tests.support.world import cut_at, device_id, flipped

DATA = noise(3 * CHUNK_SIZE + 7)


@pytest.fixture
def source(tmp_path):
    path = tmp_path / "plans"
    path.write_bytes(DATA)
    return path


@pytest.fixture
def team(relay, alice, bob, carol):
    alice.create_group("team", ["bob", "carol"])
    alice.make_admin("team", "bob")
    relay.settle(alice, bob, carol)
    relay.read(bob), relay.read(carol)


def claims(relay, account):
    sql = "SELECT blob FROM claims WHERE device = ?"
    return [blob for (blob,) in relay.database.query(sql, device_id(account))]


def files_of(relay, account, **options):
    out = relay.folder / f"saved by {account.name}"
    return [m for m in account.receive(out=out, **options) if m.kind == "file"]


def saved(relay, account):
    return [m.path.read_bytes() for m in files_of(relay, account) if m.path]


def interrupted(alice, to, source, monkeypatch, **options):
    with monkeypatch.context() as patch:
        cut_at(patch, calls.PutChunks, 2)
        message = alice.send_file(to, source, **options)
    assert message.status == "queued"
    return message


def fetch_two_chunks(relay, reader, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(EcmsgError):
        cut_at(patch, calls.GetChunks, 2)
        reader.fetch(out=relay.out)
    assert collected(relay.out)


# Ending a reader's claim

REMOVALS = {
    "by the sender": lambda alice, bob, carol: alice.remove_member("team", "carol"),
    "by another admin": lambda alice, bob, carol: (
        bob.remove_member("team", "carol"),
        alice.status(),
    ),
    "she leaves": lambda alice, bob, carol: (carol.leave_group("team"), alice.status()),
}


@pytest.mark.parametrize("removal", REMOVALS)
@pytest.mark.parametrize("when", ["during", "after"])
def test_a_former_member_has_no_claim(
    relay, alice, bob, carol, team, source, monkeypatch, removal, when
):
    if when == "during":
        interrupted(alice, "+team", source, monkeypatch)
    else:
        alice.send_file("+team", source)
    assert claims(relay, carol)
    REMOVALS[removal](alice, bob, carol)
    assert claims(relay, carol) == [] != claims(relay, bob)
    alice.sync()
    assert (saved(relay, carol), saved(relay, bob)) == ([], [DATA])
    alice.sync()
    assert relay.chunk_files() == []


@pytest.mark.slow
@pytest.mark.parametrize("remover", ["alice", "bob"])
def test_a_waiting_reader_who_is_removed_gets_no_further_chunk(
    relay, alice, bob, carol, team, source, monkeypatch, remover
):
    def hear_nothing():
        raise RelayAway("an altered program would ignore its removal")

    def remove():
        until(lambda: collected(relay.out))
        monkeypatch.setattr(carol._uplink, "fetch", hear_nothing)
        relay.open(remover).remove_member("team", "carol")
        until(lambda: not left_in(relay.out), seconds=10)

    monkeypatch.setattr(loop, "_LISTEN_SECONDS", 0.05)
    monkeypatch.setenv("ECMSG_TIMEOUT", "50")
    once_at(monkeypatch, calls.PutChunks, 2, remove)
    served, stop = count_served(monkeypatch), threading.Event()
    with ThreadPoolExecutor() as pool:
        pool.submit(list, carol.receive(follow=True, out=relay.out, stop=stop))
        try:
            sent = alice.send_file("+team", source)
        finally:
            stop.set()
    assert (len(served), sent.reasons) == (2, {"carol": "removed"})
    assert saved(relay, bob) == [DATA]


def test_a_removal_just_before_an_upload_ends_keeps_back_the_offer(
    relay, alice, bob, carol, team, source, monkeypatch
):
    once_at(monkeypatch, calls.PutChunks, 3, lambda: bob.remove_member("team", "carol"))
    assert alice.send_file("+team", source).reasons == {"carol": "removed"}
    assert claims(relay, carol) == []


@pytest.mark.parametrize("ending", ["remove", "cancel", "delete"])
def test_a_download_under_way_ends_and_leaves_nothing(
    relay, alice, bob, carol, team, source, monkeypatch, ending
):
    sent = alice.send_file("+team", source)
    end = {
        "remove": lambda: alice.remove_member("team", "carol"),
        "cancel": lambda: alice.cancel(sent.id),
        "delete": lambda: alice.delete(sent.id),
    }[ending]
    once_at(monkeypatch, calls.GetChunks, 2, end)
    served = count_served(monkeypatch)
    assert [m.path for m in carol.fetch(out=relay.out)] == [None]
    assert (len(served), left_in(relay.out)) == (2, [])


def test_a_removed_reader_drops_her_partial_file_while_the_sender_is_away(
    relay, alice, bob, carol, team, source, monkeypatch
):
    alice.send_file("+team", source)
    fetch_two_chunks(relay, carol, monkeypatch)
    bob.remove_member("team", "carol")
    carol.sync()
    assert (left_in(relay.out), carol.waiting_files(), claims(relay, carol)) == ([], [], [])


@pytest.mark.parametrize("ending", ["remove", "cancel", "delete", "block"])
def test_a_claim_ends_once_a_relay_that_was_away_is_back(
    relay, alice, bob, carol, team, source, ending
):
    sent = alice.send_file("carol" if ending == "block" else "+team", source)
    relay.stop()
    {
        "remove": lambda: alice.remove_member("team", "carol"),
        "cancel": lambda: alice.cancel(sent.id),
        "delete": lambda: alice.delete(sent.id),
        "block": lambda: alice.block("carol"),
    }[ending]()
    alice = relay.reopen(alice)
    relay.start()
    assert claims(relay, carol)
    alice.sync()
    assert (claims(relay, carol), saved(relay, carol)) == ([], [])


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["remove", "delete"])
def test_a_linked_device_ends_the_claims_on_what_another_sent(
    relay, alice, bob, carol, team, source, ending
):
    laptop = relay.link(alice, "laptop")
    relay.settle(alice, laptop, bob, carol)
    sent = alice.send_file("+team", source)
    laptop.fetch(out=relay.out)
    laptop.remove_member("team", "carol") if ending == "remove" else laptop.delete(sent.id)
    assert claims(relay, carol) == []


def test_a_removal_ends_the_claim_on_a_file_that_its_sender_has_erased(
    relay, alice, bob, carol, team, source
):
    alice.delete(alice.send_file("+team", source).id, local=True)
    alice.remove_member("team", "carol")
    assert claims(relay, carol) == []


def test_a_removal_leaves_the_files_of_other_conversations(relay, alice, bob, carol, team, source):
    alice.send_file("carol", source)
    alice.remove_member("team", "carol")
    assert saved(relay, carol) == [DATA]


def test_a_sender_who_leaves_ends_her_upload(relay, alice, bob, carol, team, source, monkeypatch):
    interrupted(alice, "+team", source, monkeypatch)
    alice.leave_group("team")
    assert relay.chunk_files() == []
    assert set(alice.outbox()[0].reasons.values()) == {"not_a_member"}


def test_a_block_ends_a_file_until_it_is_retried(relay, alice, bob, source):
    sent = alice.send_file("bob", source)
    alice.block("bob")
    assert (relay.chunk_files(), alice.outbox()[0].reasons) == ([], {"bob": "blocked"})
    alice.unblock("bob")
    alice.retry(sent.id)
    assert saved(relay, bob) == [DATA]


def test_a_reader_who_blocks_drops_the_preoffer(relay, alice, bob, source, monkeypatch):
    interrupted(alice, "bob", source, monkeypatch)
    bob.sync()
    bob.block("alice")
    served = count_served(monkeypatch)
    assert (relay.read(bob, wait=0.2), served) == ([], [])


@pytest.mark.slow
@pytest.mark.parametrize("change", ["device", "key"])
def test_a_removed_device_or_a_replaced_key_has_no_claim(relay, alice, bob, source, change):
    laptop = relay.link(bob, "laptop")
    alice.send_file("bob", source)
    device, sql = device_id(laptop), "SELECT device FROM claims"
    assert (device,) in relay.database.query(sql)
    if change == "device":
        bob.remove_device(device.hex())
        assert relay.database.query(sql) == [(device_id(bob),)]
    else:
        relay.remove("bob")
        relay.register("bob", home="new bob")
        assert relay.database.query(sql) == []


def test_cancel_says_who_had_fetched_some(relay, alice, bob, carol, team, source, monkeypatch):
    sent = alice.send_file("+team", source)
    fetch_two_chunks(relay, carol, monkeypatch)
    cancelled = alice.cancel(sent.id)
    assert cancelled.fetched_by == cancelled.to_json()["fetched_by"] == ["carol"]
    assert relay.chunk_files() == []


def test_cancel_counts_a_small_file_whose_receipt_waits(relay, alice, bob, carol, team):
    sent = alice.send_file("+team", io.BytesIO(b"small"), name="a")
    assert saved(relay, bob) == [b"small"]
    assert alice.cancel(sent.id).fetched_by == ["bob"]
    sent = alice.send_file("bob", io.BytesIO(b"small"), name="b")
    assert saved(relay, bob) == [b"small"]
    assert alice.cancel(sent.id).status == "delivered"


def test_cancel_warns_if_the_relay_has_not_heard(relay, alice, bob, source):
    sent, heard = alice.send_file("bob", source), []
    relay.stop()
    relay.open("alice", listener=heard.append).cancel(sent.id)
    assert [event.event for event in heard if isinstance(event, Warned)] == ["relay_not_told"]


def test_a_delete_with_the_id_of_our_file_withdraws_nothing(relay, alice, bob, carol, source):
    sent = alice.send_file("carol", source)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            "ecmsg.client.mail.messages.storing.id_for", lambda *_: bytes.fromhex(sent.id)
        )
        bob.send("alice", "the same id")
    bob.delete(sent.id)
    alice.sync()
    assert saved(relay, carol) == [DATA]


# Running an interrupted command again


@pytest.mark.parametrize("key", [None, "nightly"])
def test_the_same_send_goes_to_todays_members(
    relay, alice, bob, carol, team, source, monkeypatch, key
):
    dave = relay.register("dave")
    first = interrupted(alice, "+team", source, monkeypatch, id=key)
    with monkeypatch.context() as patch:
        cut_at(patch, calls.PutChunks, 2)
        alice.add_member("team", "dave")
        alice.remove_member("team", "carol")
    put = cut_at(monkeypatch, calls.PutChunks)
    again = alice.send_file("+team", source, id=key)
    assert (again.id, put) == (first.id, [2, 3])
    assert again.recipients == {"bob": "sent", "carol": "failed", "dave": "sent"}
    assert [saved(relay, reader) for reader in (bob, carol, dave)] == [[DATA], [], [DATA]]


@pytest.mark.parametrize("how", ["send", "retry"])
def test_a_member_who_is_back_gets_the_file_that_is_still_going_up(
    relay, alice, bob, carol, team, source, monkeypatch, how
):
    first = interrupted(alice, "+team", source, monkeypatch)
    with monkeypatch.context() as patch:
        cut_at(patch, calls.PutChunks, 2)
        alice.remove_member("team", "carol")
        alice.add_member("team", "carol")
    put = cut_at(monkeypatch, calls.PutChunks)
    again = alice.send_file("+team", source) if how == "send" else alice.retry(first.id)
    assert (again.id, again.reasons, put) == (first.id, {}, [2, 3])
    assert saved(relay, carol) == saved(relay, bob) == [DATA]


@pytest.mark.parametrize("key", [None, "nightly"])
@pytest.mark.parametrize(
    ("before", "after", "own", "expected"), [(0, 60, None, 60), (60, 0, None, 0), (0, 60, 5, 5)]
)
def test_the_same_send_has_todays_timer(
    relay, alice, bob, source, monkeypatch, key, before, after, own, expected
):
    alice.set_timer("bob", before)
    first = interrupted(alice, "bob", source, monkeypatch, id=key, expire=own)
    with monkeypatch.context() as patch:
        cut_at(patch, calls.PutChunks, 2)
        alice.set_timer("bob", after)
    again = alice.send_file("bob", source, id=key, expire=own)
    [got] = files_of(relay, bob)
    assert (again.id, again.timer, got.timer) == (first.id, expected, expected)
    relay.clock.now += 61
    assert any(m.kind == "file" for m in alice.history()) == (not expected)


def test_a_file_for_a_group_of_one_goes_to_its_new_member(relay, alice, bob, source):
    alice.create_group("team", [])
    alice.send_file("+team", source, flush=False)
    with pytest.MonkeyPatch.context() as patch:
        cut_at(patch, calls.PutChunks, 0)
        alice.add_member("team", "bob")
    assert alice.send_file("+team", source).recipients == {"bob": "sent"}
    assert saved(relay, bob) == [DATA]


def test_sync_finishes_an_upload_for_those_it_was_meant_for(
    relay, alice, bob, carol, team, source, monkeypatch
):
    dave = relay.register("dave")
    interrupted(alice, "+team", source, monkeypatch)
    alice.add_member("team", "dave")
    alice.sync()
    assert (saved(relay, bob), saved(relay, dave)) == ([DATA], [])


def test_the_same_file_as_a_reply_is_another_message(relay, alice, bob, source):
    question = alice.send("bob", "which?")
    first = alice.send_file("bob", source, flush=False)
    reply = alice.send_file("bob", source, reply=question.id)
    assert (reply.id != first.id, reply.reply_to) == (True, question.id)


# Retrying


@pytest.fixture
def failed_for_carol(relay, alice, bob, carol, team, source, monkeypatch):
    """A file that was altered on its way to Carol, and of which Bob has two chunks."""
    sent = alice.send_file("+team", source)
    [blob] = relay.chunk_files()
    whole = blob.read_bytes()
    blob.write_bytes(flipped(whole, 99))
    assert saved(relay, carol) == []
    blob.write_bytes(whole)
    fetch_two_chunks(relay, bob, monkeypatch)
    return sent


@pytest.mark.parametrize("offered_again", [False, True])
def test_a_retry_for_one_member_leaves_the_others_alone(
    relay, alice, bob, carol, failed_for_carol, monkeypatch, offered_again
):
    bobs = claims(relay, bob)
    assert alice.retry(failed_for_carol.id).recipients == {"bob": "sent", "carol": "sent"}
    assert relay.take(bob) == []
    if offered_again:  # As is done for any offer that has no receipt.
        relay.clock.now += 3600
        alice.sync()
    assert claims(relay, bob) == bobs
    served = count_served(monkeypatch)
    assert [m.path.read_bytes() for m in bob.fetch(out=relay.out)] == [DATA]
    assert len(served) == 3  # Of four. The second holds the start of its next block.
    assert [m.path.read_bytes() for m in carol.fetch(out=relay.folder / "carols")] == [DATA]
    alice.sync()
    assert (alice.outbox(), relay.chunk_files()) == ([], [])


def test_a_receipt_counts_while_a_retry_is_going_up(
    relay, alice, bob, failed_for_carol, monkeypatch
):
    cut_at(monkeypatch, calls.PutChunks, 1)
    alice.retry(failed_for_carol.id)
    bob.fetch(out=relay.out)
    alice.status()
    assert alice.outbox()[0].recipients == {"bob": "delivered", "carol": "queued"}


@pytest.mark.parametrize("ending", ["remove", "cancel", "delete"])
def test_the_claim_from_before_a_retry_ends_too(relay, alice, bob, failed_for_carol, ending):
    alice.retry(failed_for_carol.id)
    if ending == "remove":
        alice.remove_member("team", "bob")
    else:
        getattr(alice, ending)(failed_for_carol.id)
    relay.clock.now += 3600
    alice.sync()
    assert claims(relay, bob) == []
    bob.fetch(out=relay.out)
    assert left_in(relay.out) == []


@pytest.mark.parametrize("changed", [flipped(DATA, CHUNK_SIZE), DATA + b"more"], ids=len)
def test_a_retry_refuses_a_source_that_has_changed(
    relay, alice, bob, carol, source, failed_for_carol, changed
):
    source.write_bytes(changed)
    with pytest.raises(EcmsgError) as refusal:
        alice.retry(failed_for_carol.id)
    assert (refusal.value.code, len(relay.chunk_files())) == ("not_on_disk", 1)
    assert [m.path.read_bytes() for m in bob.fetch(out=relay.out)] == [DATA]
    source.write_bytes(DATA)
    alice.retry(failed_for_carol.id)
    assert [m.path.read_bytes() for m in carol.fetch(out=relay.folder / "carols")] == [DATA]


def test_a_source_that_changes_behind_a_retry_is_not_offered(
    relay, alice, carol, source, failed_for_carol, monkeypatch
):
    with monkeypatch.context() as patch:
        cut_at(patch, calls.PutChunks, 0)
        alice.retry(failed_for_carol.id)
    # With the same ends, it passes for a log that has only grown.
    source.write_bytes(flipped(DATA, CHUNK_SIZE) + b"more")
    alice.sync()
    assert alice.outbox()[0].reasons == {"carol": "source_changed"}
    assert (claims(relay, carol), carol.fetch(out=relay.out)) == ([], [])


def test_a_file_that_changed_before_it_was_up_is_retried_as_a_new_message(
    relay, alice, bob, source, monkeypatch
):
    first = interrupted(alice, "bob", source, monkeypatch, id="nightly", expire=60)
    source.write_bytes(b"new")
    alice.sync()
    second = alice.retry(first.id)
    [got] = files_of(relay, bob)
    assert first.id != second.id == got.id == alice.send_file("bob", source, id="nightly").id
    assert (got.path.read_bytes(), got.timer) == (b"new", 60)
    assert alice.outbox() == []
