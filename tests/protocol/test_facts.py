"""Which facts are allowed, and which of two holds."""

from itertools import permutations

import pytest

from ecmsg.errors import Malformed
from ecmsg.protocol import facts
from ecmsg.protocol.content import MAX_TIME, MAX_TIMER
from ecmsg.protocol.facts import BLOCKED, GROUP_NAME, INVITATION, MUTED_UNTIL, TIMER, Fact
from ecmsg.protocol.invitation import IssuedInvitation

GROUP = "+" + "ab" * 16


def test_facts_settle_alike_in_any_order():
    heard = [TIMER.fact(*each, scope="bob") for each in ((1, 900), (2, 0), (2, 60))]
    for order in permutations(heard):
        ours = None
        for fact in order:
            ours = fact if fact.beats(ours) else ours
        assert ours == heard[-1]
    assert not heard[0].beats(heard[0])


def test_a_change_passes_the_last_whatever_the_clock_says():
    assert (facts.next_version(5, now=9), facts.next_version(9, now=5)) == (9, 10)


def test_the_highest_version_can_still_be_passed():
    assert facts.highest_version(None, now=0) == MAX_TIME
    highest = TIMER.fact(facts.highest_version(None, now=7), 0, scope="bob")
    following = facts.next_version(highest.version, now=7)
    assert following <= facts.highest_version(highest, now=0)
    assert following <= facts.highest_version(None, now=8)


@pytest.mark.parametrize(
    "fact",
    [
        BLOCKED.fact(1, True, "bob"),
        MUTED_UNTIL.fact(1, 5, GROUP),
        TIMER.fact(1, MAX_TIMER, scope="bob"),
        TIMER.fact(1, 0, scope=GROUP),
    ],
)
def test_a_fact_that_fits_its_row_passes(fact):
    facts.check(fact)
    assert facts.SETTINGS[fact.setting].value(fact) is not None


BAD = {
    "an unknown setting": Fact("", "colour", "", 1, b"\x01"),
    "a block in a conversation": BLOCKED.fact(1, True, "bob", scope="carol"),
    "a timer of the account's": TIMER.fact(1, 60),
    "a timer under a local name": TIMER.fact(1, 60, scope="+team"),
    "a second timer": TIMER.fact(1, 60, "other", scope="bob"),
    "a bad name": BLOCKED.fact(1, True, "No Name"),
    "a person's group name": GROUP_NAME.fact(1, "work", "bob"),
    "a value out of range": TIMER.fact(1, MAX_TIMER + 1, scope="bob"),
    "a value in a longer form": Fact("bob", "timer", "", 1, b"\xcc\x01"),
    "half a byte of an id": facts.REVOKED.fact(1, None, "a" * 13),
}


@pytest.mark.parametrize("name", BAD)
def test_any_other_is_refused(name):
    with pytest.raises(Malformed):
        facts.check(BAD[name])


def test_a_fact_does_not_print_an_invitations_secret():
    invitation = IssuedInvitation(bytes(6), b"s" * 16, "bob", 9, [])
    assert "sss" not in repr(INVITATION.fact(1, invitation, bytes(6).hex()))
