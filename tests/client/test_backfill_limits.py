"""A backfill, and the changes that follow it, reach no further than the giver meant."""

import pytest

from ecmsg.protocol.backfill import DELETED, Given, Outdated
from ecmsg.protocol.content import Kind
from ecmsg.protocol.encoding import encode
from tests.client.test_false_backfills import ID, give, in_team, key, quoting
from tests.support.backfills import add_tom, make_team, recovered, said, say
from tests.support.world import database, forge


@pytest.fixture
def team(relay):
    return make_team(relay)


def begin_long_backfill(relay, team):
    """Leave one of three pages in Tom's mailbox."""
    alice = team[0]
    say(relay, alice, "+team", *(letter * 60_000 for letter in "abc"))
    add_tom(relay, team, history=None)
    relay.start("mailbox-size=200KiB")
    assert not alice.backfill("tom")[0].sent


def test_a_recovery_code_opens_no_backfill_that_is_under_way(relay, team):
    alice, bob, tom = team
    begin_long_backfill(relay, team)
    tom = recovered(relay, tom, alice, bob)
    assert len(said(tom)) == 0
    [notice] = [m for m in alice.history() if m.event == "not_delivered"]
    assert notice.text.startswith("Your backfill for tom has stopped")
    alice.backfill("tom")
    relay.settle(alice, tom)
    assert len(said(tom)) == 3


def test_a_recovery_that_the_giver_has_not_heard_of_stops_no_later_backfill(relay, team):
    alice, bob, tom = team
    say(relay, alice, "+team", "old")
    add_tom(relay, team, history=None)
    tom = recovered(relay, tom, bob)
    relay.take(alice)
    assert alice.backfill("tom")[0].sent
    relay.settle(alice, tom)
    assert said(tom) == ["old"]


def test_a_block_ends_it(relay, team):
    alice, _, tom = team
    begin_long_backfill(relay, team)
    alice.block("tom")
    alice.unblock("tom")
    relay.settle(*team)
    assert len(said(tom)) == 1


def test_nobody_gets_an_edit_by_claiming_to_have_given_what_they_never_had(relay, team):
    alice, bob, tom = team
    message = say(relay, bob, "+team", "early")
    add_tom(relay, team, history=None)
    alice.make_admin("team", "tom")
    bob.edit(message.id, "secret")  # This tells Tom its id.
    relay.settle(*team)
    given = Given("tom", key(tom), messages=[(bytes.fromhex(message.id), 0)])
    forge(tom, ["bob"], Kind.GIVEN, encode(given), **in_team(tom))
    relay.settle(*team)
    assert said(tom) == []


def test_an_edit_follows_a_backfill_that_was_passed_on(relay, team):
    alice, bob, tom = team
    message = say(relay, bob, "+team", "typo")
    add_tom(relay, team)
    alice.make_admin("team", "tom")
    ana = relay.register("ana")
    tom.add_member("team", "ana", history=message.time)
    relay.settle(*team, ana)
    bob.edit(message.id, "mended")
    relay.settle(*team, ana)
    assert said(ana) == ["mended"]


def test_one_false_message_keeps_no_true_one_out(team):
    alice, bob, _ = team
    give(alice, bob, quoting(bob, sender="tom"), quoting(alice, "true", bytes(16)))
    assert said(bob) == ["true"]


def test_versions_of_absent_messages_do_not_stay(relay, team):
    alice, bob, tom = team
    body, noted = encode(Outdated([(ID, DELETED)])), "SELECT COUNT(*) FROM latest_versions"
    forge(tom, ["bob"], Kind.OUTDATED, body, to="bob")
    forge(alice, ["bob"], Kind.OUTDATED, body, **in_team(alice))
    relay.settle(*team)
    assert database(bob).value(noted) == 2
    relay.clock.now += 61 * 86400
    bob.sync()
    assert database(bob).value(noted) == 0


@pytest.mark.slow
def test_a_later_device_gives_a_new_key_nothing_that_was_for_the_old_one(relay, team, monkeypatch):
    alice, _, tom = team
    say(relay, tom, "alice", "from the first tom")
    say(relay, alice, "tom", "for the first tom")
    relay.settle(*team)
    relay.remove("tom")
    tom = relay.register("tom", home="another")
    alice.contact("tom")
    alice.trust("tom")
    monkeypatch.setattr("ecmsg.client.store.history._RECENT_MESSAGES", 0)
    laptop = relay.link(alice, "laptop")
    alice.backfill("alice")
    relay.settle(alice, laptop)
    assert len(said(laptop)) == 2
    laptop.backfill("tom")
    tom.sync()
    assert said(tom) == []
