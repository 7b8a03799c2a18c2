"""What a recovered device is brought by an edit, and what a backfill must not bring it."""

import pytest

from tests.support.backfills import add_tom, make_team, recovered, said, say, shown


@pytest.fixture
def team(relay):
    return make_team(relay)


@pytest.mark.parametrize("how", ["given", "sent"])
def test_an_edit_brings_no_old_message_to_a_recovered_device(relay, team, how):
    alice, bob, tom = team
    if how == "sent":
        add_tom(relay, team)
    message = say(relay, bob, "+team", "typo")
    add_tom(relay, team)
    tom = recovered(relay, tom, alice, bob)
    bob.edit(message.id, "mended")
    relay.settle(alice, bob, tom)
    assert said(tom) == []
    alice.backfill("tom")
    tom.sync()
    assert said(tom) == ["mended"]


@pytest.mark.slow
def test_nor_to_a_device_that_the_recovered_one_links(relay, team):
    alice, bob, _ = team
    message = say(relay, alice, "bob", "typo")
    relay.settle(*team)
    bob = recovered(relay, bob, alice)
    laptop = relay.link(bob, "laptop")
    relay.settle(alice, bob, laptop)
    alice.edit(message.id, "mended")
    relay.settle(alice, bob, laptop)
    assert said(laptop) == []


def test_an_edit_that_overtakes_an_old_message_on_its_way_still_holds(relay, team):
    alice, bob, _ = team
    message = say(relay, alice, "bob", "typo")
    bob = recovered(relay, bob)
    alice.sync()
    delayed = relay.take(bob)
    alice.edit(message.id, "mended")
    bob.sync()
    relay.put(bob, delayed)
    relay.settle(bob, alice)
    assert (said(bob), shown(bob, message.id).edited) == (["mended"], True)


@pytest.mark.parametrize("conversation", ["+team", "bob"])
@pytest.mark.parametrize("way", ["recover", "restore"])
def test_what_the_lost_device_erased_stays_out(relay, team, tmp_path, conversation, way):
    alice, bob, tom = team
    bob.backup(tmp_path / "backup", "correct horse")
    say(relay, alice, conversation, "kept")
    bob.delete(say(relay, alice, conversation, "erased").id, local=True)
    relay.settle(*team)
    if way == "recover":
        bob = recovered(relay, bob, alice, tom)
    else:
        bob.close()
        bob = relay.restore(tmp_path / "backup", "bob-new")
        relay.settle(alice, bob)
    alice.backfill("bob")
    bob.sync()
    assert said(bob) == ["kept"]


@pytest.mark.slow
def test_what_the_lost_device_forgot_stays_out_and_no_more(relay, team):
    alice, bob, tom = team
    say(relay, bob, "+team", "never here")
    add_tom(relay, team, history=None)
    for text in "forgotten", "forgotten too":
        say(relay, bob, "+team", text)
        tom.sync()
        tom.forget("+team")
    say(relay, bob, "+team", "later")
    relay.settle(*team)
    tom = recovered(relay, tom, alice, bob)
    alice.backfill("tom")
    tom.sync()
    assert said(tom) == ["never here", "later"]


def test_a_forgotten_message_from_a_fast_clock_stays_out_and_keeps_no_other_out(relay, team):
    alice, bob, _ = team
    alice.close()
    alice = relay.open("alice", clock=lambda: relay.clock.now + 3600)
    say(relay, alice, "+team", "forgotten")
    bob.sync()
    bob.forget("+team")
    say(relay, bob, "+team", "later")
    relay.settle(alice, bob)
    bob = recovered(relay, bob, alice)
    alice.backfill("bob")
    bob.sync()
    assert said(bob) == ["later"]


def test_only_the_latest_erasures_are_kept_for_a_recovery(relay, team, monkeypatch):
    alice, bob, _ = team
    monkeypatch.setattr("ecmsg.client.mail.messages.erased.MAX_ERASED", 1)
    for text in "first", "second":
        bob.delete(say(relay, alice, "bob", text).id, local=True)
    assert len([f for f in bob._store.read().facts.changed_since() if f.setting == "erased"]) == 1
    bob = recovered(relay, bob, alice)
    alice.backfill("bob")
    bob.sync()
    assert "second" not in said(bob)


# One's own message, given back


def test_an_author_edits_what_was_given_back_for_those_who_had_it(relay, team):
    alice, bob, tom = team
    in_group, direct = say(relay, bob, "+team", "typo"), say(relay, bob, "alice", "tpyo")
    add_tom(relay, team, history=None)
    bob = recovered(relay, bob, alice, tom)
    alice.backfill("bob")
    bob.edit(in_group.id, "mended")
    bob.edit(direct.id, "mended too")
    relay.settle(alice, bob, tom)
    assert said(alice) == said(bob) == ["mended", "mended too"]
    assert said(tom) == []


@pytest.mark.slow
def test_such_an_edit_is_not_even_sealed_for_a_later_member_or_a_later_key(relay, team):
    alice, bob, tom = team
    in_group, direct = say(relay, bob, "+team", "typo"), say(relay, bob, "alice", "tpyo")
    add_tom(relay, team, history=None)
    bob = recovered(relay, bob, alice, tom)
    alice.backfill("bob")
    bob.sync()
    sql = "SELECT name FROM outbox JOIN deliveries USING (item) WHERE amends"
    bob.edit(in_group.id, "mended", flush=False)
    assert bob._store._db.column(sql) == ["alice"]
    relay.settle(alice, bob, tom)
    relay.remove("alice")
    relay.register("alice", home="another")
    bob.contact("alice")
    bob.trust("alice")
    bob.edit(direct.id, "mended too", flush=False)
    assert "alice" not in bob._store._db.column(sql)


# Who is told


@pytest.mark.slow
def test_only_those_who_know_them_or_can_give_all_hear_of_a_new_device(relay, team):
    alice, bob, tom = team
    say(relay, bob, "+team", "old")
    add_tom(relay, team)
    say(relay, tom, "+team", "hello")
    relay.settle(*team)
    recovered(relay, bob, alice, tom)
    [advice] = [m.text for m in alice.history() if m.event == "new_device"]
    assert advice.endswith("ecmsg backfill bob")
    assert [c.name for c in tom.conversations()] == ["+team"]


def test_members_are_asked_to_help_the_only_admin(relay, team):
    alice, bob, _ = team
    say(relay, alice, "+team", "old")
    relay.settle(*team)
    recovered(relay, alice, bob)
    [advice] = [m.text for m in bob.history() if m.event == "new_device"]
    assert advice.endswith("ecmsg backfill alice")
