"""Two givers differ on a message, and its author settles it."""

import pytest

from ecmsg.protocol.backfill import Disputed
from ecmsg.protocol.content import Kind
from ecmsg.protocol.encoding import encode
from tests.client.test_false_backfills import give, in_team, quoting
from tests.support.backfills import add_tom, make_team, said, say, shown
from tests.support.world import forge


@pytest.fixture
def team(relay):
    return make_team(relay)


@pytest.fixture
def eve(relay, team):
    """A second admin, who lies."""
    account = relay.register("eve")
    team[0].add_member("team", "eve")
    team[0].make_admin("team", "eve")
    relay.settle(*team, account)
    return account


@pytest.fixture
def true(relay, team, eve):
    """Bob's message from before Tom came."""
    message = say(relay, team[1], "+team", "true")
    add_tom(relay, team, history=None)
    eve.sync()
    return message


@pytest.mark.parametrize(
    "changes", [{}, {"edited": 2**53}, {"kind": "file", "name": "a", "size": 1}, {"text": "true"}]
)
def test_a_false_copy_gives_way_once_a_true_one_is_offered(relay, team, eve, true, changes):
    alice, bob, tom = team
    give(eve, tom, quoting(bob, id_=bytes.fromhex(true.id), **changes))
    alice.backfill("tom")
    relay.settle(*team)
    held = shown(tom, true.id)
    assert (held.text, held.time, held.backfilled_by) == ("true", true.time, "bob")


def test_a_false_copy_that_comes_second_changes_nothing(relay, team, eve, true):
    alice, bob, tom = team
    alice.backfill("tom")
    give(eve, tom, quoting(bob, id_=bytes.fromhex(true.id)))
    relay.settle(*team)
    assert (said(tom), shown(tom, true.id).backfilled_by) == (["true"], "alice")


def test_a_blocked_givers_word_gives_way_without_the_author(relay, team, eve, true):
    alice, bob, tom = team
    give(eve, tom, quoting(bob, id_=bytes.fromhex(true.id)))
    tom.block("eve")
    alice.backfill("tom")
    tom.sync()
    assert (said(tom), shown(tom, true.id).backfilled_by) == (["true"], "alice")


def test_a_dispute_earns_no_text_that_its_sender_has_not_seen(relay, team, eve, true):
    _, bob, tom = team
    give(eve, tom, quoting(bob, id_=bytes.fromhex(true.id)))
    body = encode(Disputed([(bytes.fromhex(true.id), bytes(32))]))
    forge(tom, ["bob"], Kind.DISPUTED, body, **in_team(tom))
    relay.settle(*team)
    assert said(tom) == ["a lie"]
