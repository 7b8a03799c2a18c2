"""Giving the past to a newcomer, a recovered device and one's own."""

import json

import pytest

from ecmsg.errors import InvalidInput
from ecmsg.protocol import roster
from ecmsg.protocol.content import Kind
from tests.support.backfills import ALL, add_tom, make_team, recovered, said, say, shown
from tests.support.world import database, device_id, events


@pytest.fixture
def team(relay):
    return make_team(relay)


def test_a_newcomer_gets_authors_times_replies_edits_and_reactions(relay, team):
    alice, bob, tom = team
    first = say(relay, bob, "+team", "lunch at one")
    alice.sync()
    answer = say(relay, alice, "+team", "fine", reply=first.id)
    bob.edit(first.id, "lunch at two")
    bob.react(answer.id, "👍")
    say(relay, alice, "bob", "only for bob")
    add_tom(relay, team)
    one, two = (m for m in tom.history() if m.kind != "notice")
    assert (one.sender, one.time, one.text, one.edited) == ("bob", first.time, "lunch at two", True)
    assert (two.quote.text, two.quote.backfilled_by) == ("lunch at two", "alice")
    assert two.reactions == {"👍": ["bob"]}
    assert one.to_json()["backfilled_by"] == two.backfilled_by == "alice"
    assert said(tom, search="LUNCH") == ["lunch at two"]
    assert [m.text for m in bob.history() if m.event == "backfill_given"] == [
        "alice gave tom the group's past messages."
    ]


def test_no_reader_is_handed_them_or_their_changes(relay, team):
    alice, bob, tom = team
    message = say(relay, bob, "+team", "@tom secret")
    add_tom(relay, team)
    bob.edit(message.id, "@tom other")
    alice.react(message.id, "👍")
    relay.settle(*team)
    assert (said(tom), shown(tom, message.id).reactions) == (["@tom other"], {"👍": ["alice"]})
    assert [(c.unread, c.mentions) for c in tom.conversations()] == [(2, 0)]
    for handed in relay.read(tom), relay.read(tom, after=0):
        assert [m.event for m in handed] == ["group_changed", "backfilled"]


def test_twice_or_by_two_people_doubles_nothing(relay, team):
    alice, bob, tom = team
    say(relay, bob, "+team", "one", "two")
    alice.make_admin("team", "bob")
    add_tom(relay, team)
    alice.backfill("tom")
    bob.backfill("tom")
    relay.settle(*team)
    given = [(m.text, m.backfilled_by) for m in tom.history() if m.kind == "text"]
    assert given == [("one", "bob"), ("two", "bob")]  # An author's own word is the better.


@pytest.mark.slow
def test_they_stand_in_their_places_in_every_page_and_the_export(relay, team, tmp_path):
    alice, bob, _ = team
    say(relay, alice, "bob", "1")
    bob.sync()
    bob.backup(tmp_path / "backup", "correct horse")
    say(relay, alice, "bob", "2")
    say(relay, alice, "+team", "3")
    say(relay, bob, "alice", "4")
    relay.settle(*team)
    bob.close()
    bob = relay.restore(tmp_path / "backup", "bob-new")
    relay.settle(alice, bob)
    say(relay, alice, "bob", "5")
    bob.sync()
    alice.backfill("bob")
    say(relay, alice, "bob", "6")
    relay.settle(alice, bob)
    assert said(bob) == list("123456")
    assert [m.text for m in bob.history() if m.backfilled_by] == list("234")
    assert said(bob, "alice") == list("12456")
    whole = bob.history()
    for at, message in enumerate(whole):
        assert bob.history(after=message.cursor, limit=2) == whole[at + 1 : at + 3]
        assert bob.history(before=message) == whole[:at]
        assert bob.history(through=message.cursor, limit=1) == [message]
    page = bob.export(out=tmp_path / "export").page
    lines = map(json.loads, (page.parent / "messages.jsonl").read_text().splitlines())
    assert [line["text"] for line in lines if line["kind"] == "text"] == list("123456")
    assert page.read_text().count("(backfilled by alice)") == 3

    bob.backup(tmp_path / "again", "correct horse")
    for copy in relay.link(bob, "laptop"), relay.restore(tmp_path / "again", "bob-newer"):
        assert said(copy) == list("123456")
        assert [m.text for m in copy.history() if m.backfilled_by] == list("234")


def test_a_longer_backfill_goes_before_a_shorter_one(relay, team):
    alice, bob, tom = team
    say(relay, bob, "+team", "1", "2")
    third = say(relay, bob, "+team", "3")
    add_tom(relay, team, history=third.time)
    assert said(tom) == ["3"]
    alice.backfill("tom", conversation="+team")
    tom.sync()
    assert said(tom) == list("123")


def test_what_disappears_was_deleted_erased_or_cancelled_stays_out(relay, team):
    alice, bob, tom = team
    say(relay, bob, "+team", "stays")
    say(relay, bob, "+team", "disappears", expire=3600)
    bob.delete(say(relay, bob, "+team", "deleted").id)
    erased = say(relay, bob, "+team", "erased")
    alice.delete(erased.id, local=True)
    alice.cancel(say(relay, alice, "+team", "cancelled", flush=False).id)
    add_tom(relay, team)
    assert said(tom) == ["stays"]
    assert events(tom.history()) == ["group_changed", "backfilled"]


def test_what_the_holder_has_erased_does_not_come_back(relay, team):
    alice, bob, tom = team
    say(relay, bob, "+team", "kept")
    erased = say(relay, bob, "+team", "erased")
    add_tom(relay, team)
    tom.delete(erased.id, local=True)
    alice.backfill("tom")
    bob.edit(erased.id, "edited")
    relay.settle(*team)
    assert said(tom) == ["kept"]


def test_a_member_gives_only_what_they_were_once_sent(relay, team):
    alice, bob, tom = team
    say(relay, alice, "+team", "before")
    add_tom(relay, team, history=None)
    say(relay, alice, "+team", "after")
    say(relay, tom, "bob", "hello")
    relay.settle(*team)
    tom = recovered(relay, tom, alice, bob)
    [advice] = [m.text for m in bob.history() if m.event == "new_device"]
    assert advice.endswith("ecmsg backfill tom")
    given = [(each.conversation, each.messages, each.withheld) for each in bob.backfill("tom")]
    assert given == [("+team", 1, 1), ("tom", 1, 0)]
    tom.sync()
    assert said(tom) == ["after", "hello"]
    assert tom.history("bob")[0].outgoing


def test_a_seat_with_no_date_goes_by_its_notice(relay, team, monkeypatch):
    alice, bob, _ = team
    say(relay, alice, "+team", "before")
    undated = roster.added
    monkeypatch.setattr(roster, "added", lambda held, name, key, _: undated(held, name, key))
    add_tom(relay, team, history=None)
    say(relay, alice, "+team", "after")
    assert [(each.messages, each.withheld) for each in bob.backfill("tom")] == [(1, 1)]


def test_a_new_key_gets_nothing_that_was_for_the_old_one(relay, team):
    alice, _, tom = team
    say(relay, alice, "tom", "for the first tom")
    say(relay, tom, "alice", "from the first tom")
    relay.settle(*team)
    relay.remove("tom")
    tom = relay.register("tom", home="another")
    alice.contact("tom")
    alice.trust("tom")
    assert [(each.messages, each.withheld) for each in alice.backfill("tom")] == [(0, 2)]
    tom.sync()
    assert said(tom) == []


@pytest.mark.parametrize(
    ("name", "conversation", "words"),
    [
        ("tom", "bob", "share no conversation"),
        ("tom", "+team", "not both in"),
        ("bob", "team", "share no conversation"),
        ("alice", None, "no other device"),
    ],
)
def test_another_conversation_is_refused(team, name, conversation, words):
    team[0].send("bob", "private")
    with pytest.raises(InvalidInput, match=words):
        team[0].backfill(name, conversation=conversation)


def test_an_invitation_brings_history(relay, team):
    alice, bob, _ = team
    say(relay, bob, "+team", "old")
    recent = say(relay, bob, "+team", "recent")
    [invitation] = alice.invite(["ana"], groups=["team"], history=recent.time)
    ana = relay.join(invitation.code, "ana")
    relay.settle(alice, ana)
    assert said(ana) == ["recent"]
    with pytest.raises(InvalidInput, match="only a group"):
        alice.invite(["eve"], history=ALL)


# An author's changes


def test_changes_reach_the_holder_after_the_giver_has_gone(relay, team):
    alice, bob, tom = team
    edited, deleted = say(relay, bob, "+team", "typo"), say(relay, bob, "+team", "password")
    alice.add_member("team", "tom", history=ALL)
    alice.close()
    bob.edit(edited.id, "mended")
    bob.delete(deleted.id)
    relay.settle(bob, tom)
    assert shown(tom, edited.id).text == "mended"
    assert shown(tom, deleted.id).deleted


def test_changes_that_cross_the_backfill_reach_the_holder(relay, team):
    alice, bob, tom = team
    edited, deleted = say(relay, bob, "+team", "typo"), say(relay, bob, "+team", "password")
    bob.edit(edited.id, "mended", flush=False)
    bob.delete(deleted.id, flush=False)
    alice.add_member("team", "tom", history=ALL)
    tom.sync()
    assert said(tom) == ["typo", "password"]
    relay.settle(bob, tom)
    assert said(tom) == ["mended", None]


def test_a_page_that_comes_after_the_changes_shows_no_old_text(relay, team):
    alice, bob, tom = team
    edited, deleted = say(relay, bob, "+team", "typo"), say(relay, bob, "+team", "password")
    add_tom(relay, team, history=None)
    alice.backfill("tom")
    pages = relay.take(tom)
    bob.edit(edited.id, "mended")
    bob.delete(deleted.id)
    tom.sync()
    relay.put(tom, pages)
    tom.sync()
    assert said(tom) == ["mended"]


def test_an_edit_brings_no_text_to_somebody_who_was_not_given_it(relay, team):
    _, bob, tom = team
    early, late = say(relay, bob, "+team", "early"), say(relay, bob, "+team", "late")
    add_tom(relay, team, history=late.time)
    bob.edit(early.id, "secret")
    relay.settle(*team)
    assert said(tom) == ["late"]


def test_an_author_who_has_forgotten_the_holder_still_stops_the_old_text(relay, team, tmp_path):
    alice, bob, tom = team
    message = say(relay, bob, "+team", "password")
    add_tom(relay, team)
    bob.backup(tmp_path / "backup", "correct horse")
    bob.close()
    bob = relay.restore(tmp_path / "backup", "bob-new")
    relay.settle(alice, bob, tom)
    bob.edit(message.id, "redacted")
    relay.settle(alice, bob, tom)
    assert (shown(tom, message.id).text, shown(tom, message.id).edited) == ("", True)
    alice.backfill("tom")
    tom.sync()
    assert said(tom) == ["redacted"]


def test_a_restored_holder_hears_of_what_changed_meanwhile(relay, team, tmp_path):
    alice, bob, tom = team
    edited, deleted = say(relay, bob, "+team", "typo"), say(relay, bob, "+team", "password")
    add_tom(relay, team)
    tom.backup(tmp_path / "backup", "correct horse")
    bob.edit(edited.id, "mended")
    bob.delete(deleted.id)
    relay.settle(*team)
    tom.close()
    tom = relay.restore(tmp_path / "backup", "tom-new")
    relay.settle(alice, bob, tom)
    assert said(tom) == ["mended", None]


def test_a_recovery_alone_brings_nothing_back(relay, team):
    alice, bob, tom = team
    message = say(relay, bob, "+team", "typo")
    add_tom(relay, team)
    bob.edit(message.id, "mended")
    relay.settle(*team)
    assert said(recovered(relay, tom, alice, bob)) == []


def test_a_recovered_author_can_delete_what_was_given_back(relay, team):
    alice, bob, tom = team
    message = say(relay, bob, "+team", "password")
    add_tom(relay, team, history=None)
    bob = recovered(relay, bob, alice, tom)
    alice.backfill("bob")
    bob.delete(message.id)
    relay.settle(alice, bob, tom)
    assert shown(alice, message.id).deleted
    assert said(tom) == []


def test_a_queued_page_is_sealed_from_the_messages_as_they_then_stand(relay, team):
    alice, _, tom = team
    relay.start("mailbox-envelopes=1")
    say(relay, alice, "+team", "kept")
    team[1].sync()
    doomed = say(relay, alice, "+team", "erased")
    team[1].sync()
    alice.add_member("team", "tom", history=ALL)  # The roster fills the mailbox.
    assert Kind.BACKFILL in {content.kind for content in alice._store.read().outbox.described()}
    alice.delete(doomed.id, local=True)
    relay.settle(*team)
    assert said(tom) == ["kept"]


# Files


@pytest.mark.slow
def test_files_reach_a_linked_device(relay, team, tmp_path):
    alice, bob, _ = team
    (path := tmp_path / "plan.txt").write_text("the plan")
    message = bob.send_file("alice", path)
    relay.read(alice)
    laptop = relay.link(alice, "laptop")
    with pytest.raises(InvalidInput, match="another of your devices") as refusal:
        laptop.fetch(message.id)
    assert refusal.value.hint.endswith("ecmsg backfill alice --in bob --files")
    [given] = alice.backfill("alice", conversation="bob", files=True)
    assert (given.files, given.sent) == (1, True)
    [saved] = laptop.fetch(message.id, out=tmp_path / "laptop-files")
    assert (saved.path.read_text(), saved.backfilled_by) == ("the plan", None)
    alice.backfill("alice", files=True)
    relay.settle(alice, laptop)
    assert not laptop.waiting_files()
    relay.sweep()
    assert relay.chunk_files() == []


def test_a_newcomer_gets_the_files_that_are_unchanged(relay, team, tmp_path):
    alice, bob, tom = team
    for name in "ab":
        (tmp_path / name).write_text(name)
        message = bob.send_file("+team", tmp_path / name)
    relay.read(alice)
    shown(alice, message.id).path.write_text("changed")
    add_tom(relay, team)
    with pytest.raises(InvalidInput, match="with alice"):
        tom.fetch(message.id)
    assert [(each.files, each.missing) for each in alice.backfill("tom", files=True)] == [(1, 1)]
    handed = list(tom.receive(out=tmp_path / "toms"))
    assert {m.kind for m in handed} == {"notice"}
    assert [m.path and m.path.read_text() for m in tom.history(files=True)] == ["a", None]
    assert not database(tom).query("SELECT 1 FROM seen JOIN messages USING (id)")


# Pace


@pytest.mark.slow
def test_a_small_mailbox_delays_it_and_keeps_room_for_texts(relay, team):
    alice, bob, tom = team
    texts = [f"{number} {'x' * 1000}" for number in range(600)]
    alice.send_many("+team", texts)
    add_tom(relay, team, history=None)
    relay.start("mailbox-size=400KiB")
    assert not alice.backfill("tom")[0].sent
    assert alice.send("tom", "meanwhile").status == "sent"
    alice = relay.reopen(alice)
    relay.settle(alice, bob, tom)
    assert said(tom) == [*texts, "meanwhile"]


@pytest.mark.slow
def test_a_removal_ends_it(relay, team):
    alice, _, tom = team
    alice.send_many("+team", ["x" * 1000] * 600)
    add_tom(relay, team, history=None)
    relay.start("mailbox-size=400KiB")
    alice.backfill("tom")
    alice.remove_member("team", "tom")
    relay.settle(*team)
    assert 0 < len(said(tom)) < 300
    assert not relay.sql("SELECT 1 FROM envelopes WHERE device = ?", device_id(tom))
    assert not database(alice).query("SELECT 1 FROM backfills")


def test_a_pin_shows_on_a_backfilled_message(relay, team):
    alice, bob, tom = team
    decision = say(relay, bob, "+team", "chatter", "the decision")
    alice.pin(decision.id)
    add_tom(relay, team)
    assert said(tom, pinned=True) == ["the decision"]
    bob.unpin(decision.id)
    tom.sync()
    assert said(tom, pinned=True) == []
    assert relay.read(tom)[-1].to_json()["quote"]["backfilled_by"] == "alice"
