"""The rules of catching up, with no store and no relay."""

import re
from pathlib import Path

import pytest
from msgspec.structs import replace

from ecmsg.protocol import catching_up as rules
from ecmsg.protocol.catching_up import Decision, Group, OurState, Pair, Reason, Verdict
from ecmsg.protocol.content import Content, Kind, TimerSetting
from ecmsg.protocol.roster import Role
from ecmsg.protocol.summary import GroupState, Summary
from tests.protocol.team import ALICE, BOB, CAROL, DAVE, ROSTER, seat

OFF, A_MINUTE = TimerSetting(0, 0), TimerSetting(1, 60)
TEAM = Group("+team", ROSTER, OFF)
STATE = OurState([TEAM], {"bob": A_MINUTE, "dave": A_MINUTE}, None, 0)


def pair(me, other, blocked=False):
    return Pair(me, other.name, other, blocked)


def flat(effects):
    return [
        inner
        for effect in effects
        for inner in (flat(effect.effects) if hasattr(effect, "effects") else [effect])
    ]


def kinds(effects):
    return [type(effect) for effect in flat(effects)]


def asked(effects):
    return {effect.name for effect in flat(effects) if isinstance(effect, rules.Ask)}


def mail(kind=Kind.TEXT, **fields):
    return Content(bytes(16), kind, 0, b"", group=ROSTER.id, **fields)


def test_the_reasons_are_those_of_the_protocols_table():
    page = (Path(__file__).parents[2] / "docs" / "protocol.md").read_text()
    table = page.split("| Reason | When |")[1].split("\n\n")[0]
    assert re.findall(r"^\| ([a-z ]+) \|", table, re.MULTILINE) == [r.value for r in Reason]


def test_a_restore_asks_everybody_but_the_members_of_a_group_that_was_left():
    left = replace(TEAM, roster=ROSTER.merged([seat(BOB, Role.GONE)]))
    assert asked(rules.on_restore(BOB, ["dave"], [TEAM])) == {"alice", "bob", "carol", "dave"}
    assert asked(rules.on_restore(BOB, ["dave"], [left])) == {"bob", "dave"}


def test_an_answer_is_not_answered_and_devices_in_step_repeat_nothing():
    same = Summary(b"", [GroupState(ROSTER.id, ROSTER.digest, OFF)])
    assert rules.SendSummary in kinds(rules.on_summary(pair(ALICE, BOB), STATE, same))
    answer = replace(same, answer=True)
    assert kinds(rules.on_summary(pair(ALICE, BOB), STATE, answer)) == [rules.AdoptTimer]


def test_an_outsiders_summary_sets_no_groups_timer_and_gets_no_roster():
    prying = Summary(b"", [GroupState(ROSTER.id, b"other", A_MINUTE)], answer=True)
    assert flat(rules.on_summary(pair(ALICE, DAVE), STATE, prying)) == []


def test_a_blocked_member_is_heard_on_members_alone():
    theirs = Summary(b"", [GroupState(ROSTER.id, b"other", A_MINUTE)], [("alice", A_MINUTE)], era=1)
    done = kinds(rules.on_summary(pair(ALICE, BOB, blocked=True), STATE, theirs))
    assert rules.RepeatRoster in done
    assert not {rules.AdoptTimer, rules.RepeatChanges} & {*done}
    assert rules.on_summary(pair(ALICE, DAVE, blocked=True), STATE, theirs) == []


@pytest.mark.parametrize(("era", "repeated"), [(7, True), (0, False)])
def test_changes_are_repeated_to_a_restored_device(era, repeated):
    effects = rules.on_summary(pair(ALICE, BOB), STATE, Summary(b"", era=era))
    assert (rules.RepeatChanges in kinds(effects)) == repeated


def test_mail_under_another_roster_asks_its_sender_and_if_it_is_later_the_admins():
    def asks(**fields):
        return asked(rules.on_group_mail(pair(BOB, CAROL), TEAM, mail(**fields)))

    assert asks(members=ROSTER.digest, epoch=2) == set()
    assert asks(members=b"other", epoch=1) == {"carol"}
    assert asks(members=b"other", epoch=2) == {"alice", "carol"}


def test_a_removed_member_learns_of_the_removal_and_not_of_who_has_joined():
    ours = ROSTER.merged([seat(BOB, Role.GONE, 2), seat(DAVE)])
    [repeat] = flat(rules.on_roster(pair(ALICE, BOB), replace(TEAM, roster=ours), ROSTER))
    assert [seat.name for seat in repeat.roster.seats] == ["alice", "bob"]


@pytest.mark.parametrize(
    ("sender", "roster", "repeat", "limit"),
    [
        (ALICE, ROSTER, False, 2**52),
        (CAROL, ROSTER, True, 2**20),
        (CAROL, None, True, 2**52),
        (CAROL, None, False, 2**20),
        (BOB, None, True, 2**20),
    ],
)
def test_who_may_raise_a_timers_version_how_far(sender, roster, repeat, limit):
    assert rules.timer_limit(pair(BOB, sender), OFF, roster, repeat=repeat) == limit
    for version, verdict in ((limit, Verdict.ADOPT), (limit + 1, Verdict.KEEP_OURS)):
        assert rules.weigh_timer(OFF, TimerSetting(version, 60), limit, insist=False) is verdict


def test_a_decision_passes_the_last_and_one_that_differs_prompts_a_comparison():
    assert (rules.next_version(5, now=9), rules.next_version(9, now=5)) == (9, 10)
    older, newer = Decision(1, True), Decision(2, False)
    assert older < newer < Decision(2, True)
    assert asked(rules.on_decision(BOB, newer, older, repeat=False)) == {"bob"}
    assert asked(rules.on_decision(BOB, older, newer, repeat=True)) == {"bob"}
    assert rules.on_decision(BOB, older, newer, repeat=False) == []
    assert rules.on_decision(BOB, newer, newer, repeat=True) == []


def test_a_group_that_their_summary_lacks_is_repeated_only_while_we_are_in_it():
    def repeated(roster, me):
        ours = replace(STATE, groups=[replace(TEAM, roster=roster)])
        return kinds(rules.on_summary(pair(me, BOB), ours, Summary(b"", answer=True)))

    assert rules.RepeatRoster in repeated(ROSTER, ALICE)
    assert repeated(ROSTER.merged([seat(CAROL, Role.GONE)]), CAROL) == []


@pytest.mark.parametrize(
    ("sender", "confirmed"),
    [(pair(BOB, ALICE), True), (pair(BOB, CAROL), False), (Pair(BOB, "alice", None, False), False)],
)
def test_only_an_admins_mail_confirms_our_changes_while_there_is_another_admin(sender, confirmed):
    effects = rules.on_group_mail(sender, TEAM, mail(members=ROSTER.digest))
    assert kinds(effects) == [rules.ConfirmOwnChanges] * confirmed


def test_a_timer_set_under_another_roster_makes_the_admin_ask_every_member():
    def asks(kind):
        return asked(rules.on_group_mail(pair(ALICE, BOB), TEAM, mail(kind, members=b"other")))

    assert asks(Kind.TEXT) == {"bob"}
    assert asks(Kind.TIMER) == {"alice", "bob", "carol"}


def test_mail_for_an_unknown_group_asks_its_sender():
    assert asked(rules.on_group_mail(pair(DAVE, BOB), None, mail(epoch=1))) == {"bob"}


def test_a_roster_is_a_difference_only_if_it_differs_and_one_of_the_two_seats_us():
    without_bob = ROSTER.merged([seat(BOB, Role.GONE, 2)])
    assert rules.on_roster(pair(BOB, CAROL), TEAM, ROSTER) == []
    assert asked(rules.on_roster(pair(BOB, CAROL), TEAM, without_bob)) >= {"alice"}
    assert rules.on_roster(pair(DAVE, CAROL), TEAM, without_bob) == []
    assert asked(rules.on_roster(pair(BOB, CAROL), None, ROSTER)) == {"alice"}


def test_only_an_admin_asks_its_own_devices_about_news_from_a_member():
    with_dave = ROSTER.merged([seat(DAVE, Role.MEMBER, 2)])
    assert "alice" in asked(rules.on_roster(pair(ALICE, CAROL), TEAM, with_dave))
    assert "bob" not in asked(rules.on_roster(pair(BOB, CAROL), TEAM, with_dave))


def test_what_an_unsettled_difference_tells_the_user():
    def told(sender, group, theirs, blocked=(), mail_waits=False):
        difference = rules.Difference(ROSTER.id, sender.name, b"", 1, theirs)
        return rules.on_unsettled(sender, group, difference, blocked, mail_waits=mail_waits)

    carol, with_dave = pair(BOB, CAROL), ROSTER.merged([seat(DAVE)])
    assert told(carol, TEAM, with_dave) == rules.TellBehind(TEAM, ["alice"])
    assert told(carol, TEAM, ROSTER) is None
    assert told(pair(BOB, CAROL, blocked=True), TEAM, with_dave) is None
    assert told(carol, None, ROSTER) == rules.TellOfUnknownGroup(ROSTER, ["alice"])
    assert told(carol, None, ROSTER, blocked={"alice"}) is None
    assert told(carol, None, None, mail_waits=True) == rules.TellOfUnknownGroup(None, [])
    left = replace(TEAM, roster=ROSTER.merged([seat(BOB, Role.GONE)]))
    assert told(carol, left, ROSTER) is None


def test_a_messages_own_timer_says_nothing_of_its_conversations():
    def effects(**fields):
        timed = mail(timer=5, timer_version=2, **fields)
        return kinds(rules.on_message_timer(pair(ALICE, BOB), "bob", A_MINUTE, timed))

    assert (effects(), effects(own_timer=True)) == ([rules.AdoptTimer], [])


def test_a_groups_only_admin_is_not_told_to_wait_for_itself():
    assert rules.TellOfRestore in kinds(rules.on_restore(BOB, [], [TEAM]))
    assert rules.TellOfRestore not in kinds(rules.on_restore(ALICE, [], [TEAM]))


def test_mail_that_waits_in_a_known_group_does_not_make_it_unknown():
    difference = rules.Difference(ROSTER.id, "dave", b"", 1)
    told = rules.on_unsettled(pair(BOB, DAVE), TEAM, difference, (), mail_waits=True)
    assert told == rules.TellBehind(TEAM, ["alice"])
