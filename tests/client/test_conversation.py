"""Replies, edits, deletes, reactions, mutes and erasures, between people and across devices."""

import io
import itertools
import unicodedata
from datetime import UTC, datetime

import pytest

from ecmsg.client import Account, Warned
from ecmsg.errors import EcmsgError, InvalidInput
from ecmsg.protocol.amendments import Edit, Original, Reaction, is_emoji
from ecmsg.protocol.content import Kind, Ref
from ecmsg.protocol.encoding import encode
from tests.support.world import DAY, database, events, forge, me, row_counts


@pytest.fixture
def laptop(relay, bob):
    laptop = relay.link(bob, "laptop")
    relay.settle(bob, laptop)
    relay.read(bob)
    return laptop


def said(account, conversation=None):
    return [m for m in account.history(conversation) if m.kind != "notice"]


def in_store(account, secret):
    """In any table, or in the log, whose frames hold earlier states of them."""
    db = database(account)
    tables = db.column("SELECT name FROM sqlite_schema WHERE type = 'table'")
    rows = repr([db.query(f"SELECT * FROM {table}") for table in tables])
    return secret in rows or bool(account._store.read().chores.log_dirty)


def test_a_reply_quotes_the_readers_own_copy(relay, alice, bob):
    question = alice.send("bob", "lunch at twelve?")
    relay.read(bob)
    bob.send("alice", "yes", reply=question.id[:3])
    bob.send_file("alice", io.BytesIO(b"soup"), name="menu", reply=question.id)
    for answer in relay.read(alice):
        assert answer.reply_to == question.id
        assert (answer.quote.sender, answer.quote.text) == ("alice", "lunch at twelve?")
    alice.edit(question.id, "lunch at one?")
    assert said(alice)[-1].quote.text == "lunch at one?"
    alice.delete(question.id)
    bob.sync()
    assert (said(bob)[-1].quote.text, said(bob)[-1].quote.deleted) == ("", True)


def test_a_reply_never_quotes_another_conversation(relay, alice, bob, carol):
    private = alice.send("bob", "between us")
    with pytest.raises(InvalidInput, match="no message with carol"):
        alice.send("carol", "see this", reply=private.id)
    ref = Ref(me(alice).profile.card.fingerprint, bytes.fromhex(private.id))
    forge(carol, ["bob"], Kind.TEXT, b"as she said", to="bob", reply=ref)
    forge(carol, ["bob"], Kind.REACTION, encode(Reaction(ref, 1, "👍")), to="bob")
    first, second = relay.read(bob)
    assert (first.reactions, second.quote) == ({}, None)


def test_a_quote_disappears_with_its_message(relay, alice, bob):
    alice.set_timer("bob", 60)
    fleeting = alice.send("bob", "burn this")
    alice.edit(fleeting.id, "burn that")
    alice.set_timer("bob", 0)
    relay.read(bob)
    bob.send("alice", "noted", reply=fleeting.id)
    relay.clock.now += 61
    [reply] = said(bob)
    assert (reply.reply_to, reply.quote) == (fleeting.id, None)
    assert len(said(alice)) == 0
    assert not in_store(bob, "burn")
    assert not in_store(alice, "burn")


def test_a_reader_hears_of_changes_as_notices_and_never_gets_the_message_again(relay, alice, bob):
    sent = alice.send("bob", "teh plan")
    [first] = relay.read(bob)
    alice.edit(sent.id, "the plan")
    alice.react(sent.id, "🎉")
    changes = relay.read(bob, after=first.cursor)
    assert [(m.event, m.about) for m in changes] == [("edited", sent.id), ("reacted", sent.id)]
    assert changes[0].text.endswith("the plan")
    alice.delete(sent.id)
    assert [(m.event, m.about) for m in relay.read(bob)] == [("deleted", sent.id)]
    [gone] = said(bob)
    assert (gone.cursor, gone.text, gone.deleted, gone.reactions) == (first.cursor, "", True, {})


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["edit", "delete"])
def test_any_order_of_arrival_gives_the_same_message(relay, alice, bob, acquainted, ending):
    results = set()
    for order in itertools.permutations(range(4)):
        sent = alice.send("bob", "first")
        alice.edit(sent.id, "second")
        alice.react(sent.id, "👍")
        alice.edit(sent.id, "third") if ending == "edit" else alice.delete(sent.id)
        letters = relay.take(bob)
        relay.put(bob, [letters[place] for place in order])
        assert len(relay.read(bob)) == (ending == "edit")
        got = said(bob)[-1]
        assert (got.id, got.time) == (sent.id, sent.time)
        results.add((got.text, got.edited, got.deleted, str(got.reactions)))
    assert results == {
        ("third", True, False, "{'👍': ['alice']}") if ending == "edit" else ("", False, True, "{}")
    }
    alice.sync()
    assert {message.status for message in said(alice)} == {"delivered"}


def test_only_the_author_edits_or_withdraws(relay, alice, bob, carol):
    alice.create_group("team", ["bob", "carol"])
    sent = alice.send("+team", "mine")
    for attempt in (lambda: bob.edit(sent.id, "yours"), lambda: bob.delete(sent.id)):
        with pytest.raises(InvalidInput, match="only its author"):
            attempt()
    original, group = Original(bytes.fromhex(sent.id), "text", 0, None), bob.groups()[0]
    where = {"group": bytes.fromhex(group.id), "epoch": group.epoch}
    forge(bob, ["carol"], Kind.EDIT, encode(Edit(original, 2**50, "yours")), **where)
    forge(bob, ["carol"], Kind.DELETE, encode(original), **where)
    carol.sync()
    assert [(m.text, m.edited) for m in said(carol) if m.sender == "alice"] == [("mine", False)]


@pytest.mark.parametrize("online", [True, False])
@pytest.mark.parametrize("change", ["edit", "delete"])
def test_the_old_text_is_gone_everywhere(relay, alice, bob, acquainted, tmp_path, change, online):
    if not online:
        relay.stop()
    sent = alice.send("bob", "password hunter2")
    alice.edit(sent.id, "password hunter3")
    if online:
        relay.read(bob)
    alice.edit(sent.id, "nothing") if change == "edit" else alice.delete(sent.id)
    assert not in_store(alice, "hunter")
    relay.start()
    relay.settle(alice, bob)
    assert not in_store(bob, "hunter")
    assert "messages_missing" not in events(bob.history())
    assert alice.outbox() == []
    bob.backup(tmp_path / "backup", "correct horse")
    last = said(relay.restore(tmp_path / "backup", "restored"))[-1]
    assert (last.text, last.edited) == (("nothing", True) if change == "edit" else ("", False))


@pytest.mark.parametrize("uploaded", [True, False])
def test_a_deleted_file_leaves_the_relay_unfetched(relay, alice, bob, uploaded):
    sent = alice.send_file("bob", io.BytesIO(b"keys"), name="id_rsa", flush=uploaded)
    bob.sync()
    assert bool(relay.chunk_files()) == uploaded
    alice.delete(sent.id)
    assert relay.chunk_files() == list(relay.home_of(alice).glob("accounts/alice/spool/*")) == []
    assert relay.read(bob) == relay.read(bob, after=0) == []
    [got] = said(bob)
    assert (got.deleted, got.waiting, got.path) == (True, False, None)
    relay.settle(alice, bob)
    assert not in_store(alice, "id_rsa")
    assert not in_store(bob, "id_rsa")
    assert alice.outbox() == []


def test_an_edit_goes_only_to_those_who_were_sent_the_message(relay, alice, bob, carol):
    heard = []
    alice = relay.open("alice", listener=heard.append)
    alice.create_group("team", ["bob"])
    sent = alice.send("+team", "before carol")
    alice.add_member("team", "carol")
    alice.remove_member("team", "bob")
    alice.edit(sent.id, "still before carol")
    relay.settle(alice, bob, carol)
    assert said(carol) == []
    [warning] = [each for each in heard if isinstance(each, Warned) and each.event == "not_amended"]
    assert "does not go to bob" in warning.text


def test_each_person_has_one_reaction(relay, alice, bob, carol):
    alice.create_group("team", ["bob", "carol"])
    sent = alice.send("+team", "shipped")
    for account, emoji in ((bob, "👀"), (bob, "👍"), (carol, "👍"), (alice, "🎉"), (alice, None)):
        account.react(sent.id, emoji)
    relay.settle(alice, bob, carol)
    for account in (alice, bob, carol):
        assert said(account)[0].reactions == {"👍": ["bob", "carol"]}
    assert alice.conversations()[0].unread == 0


def test_what_counts_as_an_emoji():
    england = "🏴" + "".join(chr(0xE0000 + ord(letter)) for letter in "gbeng\x7f")
    assert all(map(is_emoji, ["👍🏽", "❤️", "👨‍👩‍👧‍👦", "🇺🇦", "1️⃣", "‼️", england]))
    assert not any(
        map(is_emoji, ["", "ok", "да", "👍 ", "\x1b", "\u202e\ufe0f", "\u200d", "👍" * 17])
    )


@pytest.mark.slow
def test_all_of_it_follows_across_ones_own_devices(relay, alice, bob, laptop):
    alice.create_group("team", ["bob"])
    theirs, erased = alice.send_many("+team", ["hello @Bob.", "regrettable"])
    laptop.sync()
    assert [c.mentions for c in laptop.conversations() if c.name == "+team"] == [1]
    relay.read(bob)
    mine = bob.send("+team", "typo")
    laptop.edit(mine.id, "mended")
    laptop.react(theirs.id, "👋")
    bob.delete(erased.id, local=True)
    bob.mute("+team", 3600)
    bob.rename_group("team", "work")
    relay.settle(alice, bob, laptop)
    for device in (bob, laptop):
        seen = [(m.text, m.unread, m.reactions, m.muted) for m in said(device, "+work")]
        assert seen == [("hello @Bob.", False, {"👋": ["bob"]}, True), ("mended", False, {}, True)]
    assert [m.text for m in said(alice, "+team")] == ["hello @Bob.", "regrettable", "mended"]
    assert said(alice)[0].read_by == []
    relay.clock.now += 3601
    assert not any(conversation.muted for conversation in laptop.conversations())
    assert laptop.forget("+work") == 2
    bob.sync()
    assert bob.history("+work") == []
    assert not in_store(bob, "mended")


def test_a_message_that_was_read_or_erased_elsewhere_may_come_late(relay, alice, bob, laptop):
    read, erased = alice.send_many("bob", ["read", "erased"])
    late = relay.take(laptop)
    relay.read(bob)
    bob.delete(erased.id, local=True)
    laptop.sync()
    relay.put(laptop, late)
    assert relay.texts(laptop) == []
    assert [message.id for message in said(laptop)] == [read.id]


@pytest.mark.slow
def test_a_new_device_and_a_backup_get_all_of_it(relay, alice, bob, tmp_path):
    alice.set_config("read-receipts", "on")
    first, second = bob.send_many("alice", ["one", "two"])
    relay.read(alice)
    alice.send("bob", "answer", reply=first.id)
    alice.react(first.id, "👍")
    bob.edit(first.id, "uno")
    bob.delete(second.id)
    bob.mute("alice")
    bob.set_config("notify", "off")
    relay.read(bob)

    def state(account):
        fields = "text", "edited", "deleted", "reactions", "read_by", "reply_to", "quote", "muted"
        return [[getattr(m, name) for name in fields] for m in said(account)], account.config()[
            "notify"
        ]

    expected = state(bob)
    assert expected[0][0][:5] == ["uno", True, False, {"👍": ["alice"]}, ["alice"]]
    assert state(relay.link(bob, "laptop")) == expected
    bob.backup(tmp_path / "backup", "correct horse")
    assert state(relay.restore(tmp_path / "backup", "restored")) == expected


def test_search_takes_words_a_sender_and_a_time(relay, alice, bob):
    alice.send("bob", "Die STRASSE zum Café")
    relay.clock.now += DAY
    bob.send_file("alice", io.BytesIO(b"x"), name=unicodedata.normalize("NFD", "Résumé 100%.pdf"))
    bob.send("alice", "cafe, at the straße")
    alice.sync()

    def found(**wanted):
        return [message.cursor for message in alice.history(**wanted)]

    assert found(search="CAFÉ straße") == [1, 3]
    assert found(search="résumé") == found(search="resume 0%") == [2]
    assert found(search="cafe tea") == found(search="_") == []
    assert found(search="cafe", sender="Bob") == [3]
    assert found(since=datetime.fromtimestamp(relay.clock() - 60, UTC)) == [2, 3]


def test_unregistering_frees_the_name_and_leaves_the_groups(relay, alice, bob, laptop):
    bob.create_group("team", ["alice"])
    unseen = alice.send("bob", "too late")
    relay.take(laptop)
    with pytest.raises(EcmsgError, match="first device"):
        laptop.unregister()
    bob.unregister()
    assert Account.entries(relay.home_of(bob)) == []
    assert list(alice.users()) == ["alice"]
    assert alice.groups()[0].members == alice.groups()[0].admins == ("alice",)
    assert alice.wait_delivered(unseen, 0).status != "delivered"
    laptop.unregister()
    assert Account.entries(relay.home_of(laptop)) == []
    assert relay.register("bob", home="anew").status().online


def test_a_refused_unregistering_costs_no_session(relay, alice, bob, laptop):
    laptop.send("alice", "one")
    relay.settle(alice, bob, laptop)
    before = row_counts(laptop)["sessions"]
    with pytest.raises(EcmsgError, match="first device"):
        laptop.unregister()
    laptop.send("alice", "two")
    assert row_counts(laptop)["sessions"] == before


def test_mail_for_somebody_who_has_left_stops_counting_as_failed(relay, alice, bob, carol):
    alice.create_group("team", ["bob", "carol"])
    relay.settle(alice, bob, carol)
    relay.remove("carol")
    assert alice.send("+team", "anybody?").recipients["carol"] == "failed"
    relay.read(bob)
    alice.remove_member("team", "carol")
    assert (said(alice)[0].status, said(alice)[0].problems()) == ("delivered", {})
    assert (alice.outbox(), alice.status().failed) == ([], 0)


def test_a_blocked_or_refused_offer_is_released_at_once(relay, alice, bob, carol):
    bob.block("alice")
    alice.send_file("bob", io.BytesIO(b"x"), name="unwanted")
    bob.sync()
    assert relay.chunk_files() == []
    alice.create_group("team", ["carol"])
    carol.sync()
    alice.send_file("+team", io.BytesIO(b"x"), name="crossing")
    held = relay.take(carol)
    carol.leave_group("team")
    relay.put(carol, held)
    carol.sync()
    assert relay.chunk_files() == []


def test_a_key_is_free_again_once_its_message_is_erased(relay, alice, bob):
    alice.send("bob", "first", id="key")
    alice.forget("bob")
    for _ in range(2):
        alice.send("bob", "second", id="key")
    assert relay.texts(bob) == ["first", "second"]
