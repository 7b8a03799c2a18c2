"""Changes to messages that come from the wrong party, at the wrong time or with odd values."""

import io

import pytest

from ecmsg.client import Warned
from ecmsg.errors import InvalidInput
from ecmsg.protocol.amendments import Edit, Erasure, Original, Reaction
from ecmsg.protocol.content import MAX_TIME, Kind, Ref
from ecmsg.protocol.encoding import MAX_COUNT, encode
from ecmsg.protocol.files import Offer
from ecmsg.protocol.snapshot import PAGE_LENGTH, Mark
from ecmsg.server import blobs
from tests.support.world import events, forge, me, received


def said(account):
    return [m for m in account.history() if m.kind != "notice"]


def ref_of(author, message):
    return Ref(me(author).profile.card.fingerprint, bytes.fromhex(message.id))


@pytest.mark.slow
def test_another_devices_erasure_leaves_unread_notices(relay, alice, bob):
    laptop = relay.link(bob, "laptop")
    alice.send("bob", "hello")
    relay.read(bob)
    alice.set_timer("bob", 60)
    forge(laptop, [], Kind.ERASURE, encode(Erasure([], "alice", MAX_TIME)))
    assert events(relay.read(bob)) == ["timer_changed"]
    assert said(bob) == []


@pytest.mark.slow
def test_the_greatest_version_spoils_neither_history_nor_backup(relay, alice, bob, tmp_path):
    laptop, sent = relay.link(bob, "laptop"), bob.send("alice", "mine")
    ref = ref_of(bob, sent)
    edit = Edit(Original(ref.id, "text", 0, None), MAX_COUNT, "planted")
    forge(laptop, [], Kind.EDIT, encode(edit), to="alice")
    forge(laptop, [], Kind.REACTION, encode(Reaction(ref, MAX_COUNT, "👍")), to="alice")
    for change in (lambda: bob.react(sent.id, "🎉"), lambda: bob.edit(sent.id, "mended")):
        with pytest.raises(InvalidInput, match="cannot be changed again"):
            change()
    bob.backup(tmp_path / "backup", "correct horse")
    assert relay.restore(tmp_path / "backup", "restored").delete(sent.id).deleted


def test_a_flood_of_read_receipts_spoils_no_backup(relay, alice, bob, tmp_path):
    sent = alice.send("bob", "popular")
    bob.react(sent.id, "👍")
    alice.sync()
    ref = ref_of(alice, sent)
    with alice._store.write() as tx:
        for number in range(PAGE_LENGTH):
            tx.marks.put(ref, None, Mark("read", f"user{number}"))
    alice.backup(tmp_path / "backup", "correct horse")
    assert said(relay.restore(tmp_path / "backup", "restored"))[0].reactions == {"👍": ["bob"]}


def test_an_offer_that_comes_after_the_delete_brings_nothing_back(relay, alice, bob):
    sent = alice.send_file("bob", io.BytesIO(b"keys"), name="id_rsa")
    relay.sql("DELETE FROM claims")
    assert relay.read(bob)[0].path is None
    alice.delete(sent.id)
    offer = Offer(bytes(16), bytes(32), "id_rsa", 4, bytes(64), False, False)
    forge(alice, ["bob"], Kind.FILE, encode(offer), to="bob", id=bytes.fromhex(sent.id))
    bob.sync()
    assert [(m.deleted, m.name, m.waiting) for m in said(bob)] == [(True, "", False)]


@pytest.mark.parametrize("edited_first", [True, False])
def test_an_edit_delivers_no_cancelled_message(relay, alice, bob, acquainted, edited_first):
    heard, before = [], received(bob)
    alice = relay.open("alice", listener=heard.append)
    sent = alice.send("bob", "I resign", flush=False)
    if edited_first:
        alice.edit(sent.id, "I quit", flush=False)
    alice.cancel(sent.id)
    alice.edit(sent.id, "I am off")
    relay.settle(alice, bob)
    assert received(bob) == before
    assert any("does not go to bob" in e.text for e in heard if isinstance(e, Warned))


def test_an_edit_that_is_erased_unsent_is_reported(relay, alice, bob):
    sent = alice.send("bob", "at nine")
    relay.settle(bob, alice)
    alice.edit(sent.id, "at ten", flush=False)
    alice.delete(sent.id, local=True, flush=False)
    [notice] = relay.read(alice)
    assert notice.event == "not_delivered"
    assert notice.text.startswith("Your edit")
    assert relay.texts(bob) == ["at nine"]


def test_whoever_takes_a_freed_name_owns_none_of_its_files(relay, alice, bob):
    alice.send_file("bob", io.BytesIO(b"farewell"), name="note")
    assert blobs.used(relay.database, "alice") > 0
    alice.unregister()
    assert blobs.used(relay.database, "alice") == 0
    assert relay.chunk_files()


def test_a_nul_in_an_edit_spoils_no_quote_notice_or_search(relay, alice, bob):
    sent = alice.send("bob", "plain")
    relay.read(bob)
    bob.send("alice", "quoting", reply=sent.id)
    alice.edit(sent.id, "\0 odd\0é")
    assert events(relay.read(bob)) == ["edited"]
    assert said(bob)[1].quote.sender == "alice"
    assert [m.text for m in bob.history(search="odd")] == ["\0 odd\0é"]
