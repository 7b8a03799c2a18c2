"""The rules of catching up, with no store and no relay."""

import re
from pathlib import Path

import pytest

from ecmsg.protocol import catching_up as rules
from ecmsg.protocol.catching_up import Cause, Pair, Unsettled
from ecmsg.protocol.channel import Channel
from ecmsg.protocol.content import Packet
from ecmsg.protocol.facts import TIMER
from ecmsg.protocol.roster import Role
from tests.protocol.team import ALICE, BOB, CAROL, DAVE, ROSTER, seat

WITH_DAVE = ROSTER.merged([seat(DAVE, Role.MEMBER, 2)])


def pair(me, other, blocked=False):
    return Pair(me, other.name, other, blocked)


def test_the_causes_are_those_of_the_protocols_table():
    page = (Path(__file__).parents[2] / "docs" / "protocol.md").read_text()
    table = page.split("| Cause | When |")[1].split("\n\n")[0]
    causes = [
        (name.lower().replace("_", " "), "yes" if cause.is_loss else "no")
        for name, cause in vars(rules).items()
        if isinstance(cause, Cause)
    ]
    assert re.findall(r"^\| ([a-z ]+) \|.*\| (\w+) \|$", table, re.MULTILINE) == causes


def test_both_ends_come_to_one_digest_and_any_difference_changes_it():
    def digest(me, other, roster=ROSTER, version=1, seconds=60, order=1):
        timers = [
            TIMER.fact(version, seconds, scope=other.name),
            TIMER.fact(1, 5, scope=ROSTER.topic),
        ]
        return rules.shared_digest(pair(me, other), [roster], timers[::order])

    assert digest(ALICE, BOB) == digest(BOB, ALICE, order=-1)
    changes = [{}, {"roster": WITH_DAVE}, {"version": 2}, {"seconds": 61}]
    assert len({digest(ALICE, BOB, **change) for change in changes}) == len(changes)


@pytest.mark.parametrize(
    ("gaps", "seen", "current"), [((), 4, True), ((), 3, False), (((2, 2),), 4, False)]
)
def test_digests_are_compared_only_with_nothing_on_its_way(gaps, seen, current):
    assert rules.is_current(Channel(next_sequence=5, gaps=gaps), Packet(highest=seen)) == current


def test_a_blocked_name_is_heeded_only_as_a_fellow_member():
    assert pair(ALICE, BOB, blocked=True).is_heeded([ROSTER])
    assert not pair(ALICE, DAVE, blocked=True).is_heeded([ROSTER])
    assert pair(ALICE, DAVE).is_heeded([])


def test_a_roster_is_repeated_only_to_a_member_who_has_another():
    assert rules.must_repeat(pair(ALICE, BOB), ROSTER, b"other")
    assert not rules.must_repeat(pair(ALICE, BOB), ROSTER, ROSTER.digest)
    assert not rules.must_repeat(pair(ALICE, DAVE), ROSTER, b"other")


def test_a_group_that_their_summary_lacks_is_repeated_only_while_we_are_in_it():
    assert rules.must_repeat(pair(ALICE, BOB), ROSTER, None)
    assert not rules.must_repeat(pair(CAROL, BOB), ROSTER.merged([seat(CAROL, Role.GONE)]), None)


def test_a_change_is_confirmed_by_admins_leavers_and_an_admins_own_devices():
    without_carol = ROSTER.merged([seat(CAROL, Role.GONE)])
    assert {*rules.who_can_confirm(BOB, None, ROSTER)} == {"alice"}
    assert {*rules.who_can_confirm(BOB, ROSTER, WITH_DAVE)} == {"alice"}
    assert {*rules.who_can_confirm(BOB, ROSTER, without_carol)} == {"alice", "carol"}
    assert {*rules.who_can_confirm(ALICE, ROSTER, WITH_DAVE)} == {"alice"}


def test_what_remains_of_a_difference():
    def found(sender, ours, theirs, blocked=(), mail_waits=False):
        difference = rules.Difference(ROSTER.id, sender.name, b"", 1, theirs)
        return rules.unsettled(sender, ours, difference, blocked, mail_waits=mail_waits)

    carol = pair(BOB, CAROL)
    assert found(carol, ROSTER, WITH_DAVE) is Unsettled.BEHIND
    assert found(carol, ROSTER, ROSTER) is None
    assert found(pair(BOB, CAROL, blocked=True), ROSTER, WITH_DAVE) is None
    assert found(carol, None, ROSTER) is Unsettled.UNKNOWN_GROUP
    assert found(carol, None, ROSTER, blocked={"alice"}) is None
    assert found(carol, None, None, mail_waits=True) is Unsettled.UNKNOWN_GROUP
    assert found(carol, ROSTER.merged([seat(BOB, Role.GONE)]), ROSTER) is None
    assert found(pair(BOB, DAVE), ROSTER, None, mail_waits=True) is Unsettled.BEHIND
