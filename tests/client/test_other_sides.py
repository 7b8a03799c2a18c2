"""Cases that a guard must leave alone or refuse, and that no day in `days/` comes to."""

import io
import threading
from collections import Counter

import pytest

from ecmsg import locking
from ecmsg.client import Account
from ecmsg.client.store.locks import Busy, Locks
from ecmsg.client.sync import clearing
from ecmsg.client.sync.connection import RelayConnection
from ecmsg.protocol import calls, record
from ecmsg.protocol.content import Kind, Ref
from ecmsg.protocol.encoding import encode
from ecmsg.protocol.facts import PINNED, subject_of
from ecmsg.transport.dialer import Connection
from tests.support.record import pages, serve
from tests.support.world import events, forge, intercept, me


def test_a_caption_takes_the_first_id_and_its_files_the_rest(relay, alice, bob):
    (path := relay.folder / "a.txt").touch()
    caption, file = alice.send_files("bob", [path], text="caption", ids=["c", "f"])
    assert alice.send("bob", "caption", id="c").id == caption.id
    assert alice.send_file("bob", path, id="f").id == file.id


def test_a_text_that_is_erased_as_it_leaves_still_names_its_recipient(
    relay, alice, bob, acquainted, monkeypatch
):
    def erase_and_forget(request, send):
        if isinstance(request, calls.Deposit) and not erased:
            erased.append(other.history()[-1].id)
            other.cancel(erased[0])
            other.delete(erased[0], local=True, flush=False)
        return send()

    other, erased = relay.open("alice"), []
    intercept(monkeypatch, erase_and_forget)
    assert list(alice.send("bob", "regretted").recipients) == ["bob"]


def test_a_blocked_member_cannot_set_a_timer_by_what_is_still_heeded(relay, alice, bob):
    alice.create_group("team", ["bob"])
    alice.send("bob", "hello")
    relay.settle(alice, bob)
    bob.block("alice")
    forge(alice, ["bob"], Kind.SUMMARY, b"", to="bob", timer=1, timer_version=1)
    bob.sync()
    assert [conversation.timer for conversation in bob.conversations()] == [0, 0]


def test_a_notice_cannot_be_pinned(relay, alice, bob):
    text = alice.send("bob", "hello")
    relay.read(bob)
    alice.edit(text.id, "edited")
    [notice] = relay.read(bob)
    pin = PINNED.fact(1, True, subject_of(Ref(bytes(32), bytes.fromhex(notice.id))), "alice")
    forge(alice, ["bob"], Kind.FACTS, encode([pin]), to="bob")
    assert events(relay.read(bob)) == []


@pytest.mark.slow
def test_a_device_that_cannot_open_a_page_does_not_replace_a_full_record(relay, alice, monkeypatch):
    laptop = relay.link(alice, "laptop")
    relay.settle(alice, laptop)
    before, first = pages(relay), me(alice)
    unopened = record.seal(first, [first.id], calls.page_id(before[-1]), record.Contents(0, []))
    serve(relay, [*before, unopened])
    laptop.sync()
    monkeypatch.setattr(calls, "record_has_room", lambda pages, *sizes: not pages)
    laptop.block("bob")
    assert unopened in pages(relay)


def test_an_upload_that_runs_elsewhere_gets_no_thread(relay, alice, bob, monkeypatch):
    alice.send_file("bob", io.BytesIO(b"x"), name="a", flush=False)
    [upload], started = alice._store.read().transfers.uploads(), Counter()
    start = threading.Thread.start
    monkeypatch.setattr(threading.Thread, "start", lambda t: started.update([t.name]) or start(t))
    with clearing.lock_if_free(alice._store, upload.blob):
        alice.send("bob", "while it is locked")
    assert started["transfer"] == 0
    alice.send("bob", "once it is free")
    assert started["transfer"] == 1


@pytest.mark.parametrize(("seconds", "sleeps"), [(0, False), (0.01, True)])
def test_a_wait_for_a_lock_sleeps_and_a_mere_try_does_not(tmp_path, monkeypatch, seconds, sleeps):
    locks, patiences, holding = Locks(tmp_path, None), [], locking.holding
    with locks.holding("lock", "testing"):
        monkeypatch.setattr(locking, "holding", lambda *a: patiences.append(a[1]) or holding(*a))
        with pytest.raises(Busy), locks.holding("lock", "testing", seconds):
            pass
    assert {patience > 0 for patience in patiences} == {sleeps}


def test_only_a_long_poll_gets_more_time_for_its_reply(relay, monkeypatch):
    connection, extra = RelayConnection(relay.node.address, None), []
    monkeypatch.setattr(Connection, "start", lambda self, request, wait: extra.append(wait))
    connection.start(calls.Wait(40, None))
    connection.start(calls.Fetch())
    connection.close()
    assert extra == [40, 0]


@pytest.mark.parametrize("sender", ["account", "token"])
def test_the_trace_of_a_first_message_has_every_step(relay, sender):
    traces = []
    alice, bob = (relay.register(name, observer=traces.append) for name in ("alice", "bob"))
    if sender == "token":
        token = alice.create_token("ci", ["bob"]).token
        Account.send_with_token(token, "bob", "hello", observer=traces.append)
    else:
        alice.send("bob", "hello")
    bob.sync()
    sent, received = (" ".join(type(step).__name__ for step in each.steps) for each in traces)
    assert sent == (
        "PrekeyUsed KeysAgreed KemUsed RootDerived KeysAgreed RatchetTurned MessageKeyDerived "
        "CipherUsed SignatureMade RelaySaw"
    )
    assert received == (
        "RelaySaw SignatureChecked PrekeyUsed KeysAgreed KemUsed RootDerived KeysAgreed "
        "RatchetTurned MessageKeyDerived CipherUsed"
    )
