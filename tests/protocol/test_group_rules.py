"""The rules of rosters, vouching, backfill and catching up, each tried from both sides."""

import pytest
from msgspec.structs import replace

from ecmsg.errors import Malformed
from ecmsg.protocol import audience, backfill, catching_up, roster, vouching
from ecmsg.protocol.backfill import Testimony as Word
from ecmsg.protocol.catching_up import Difference, Pair, Unsettled
from ecmsg.protocol.files import MAX_NAME_SIZE
from ecmsg.protocol.identity import MAX_DEVICES
from ecmsg.protocol.roster import NotYet, Role, Seat, Taken
from ecmsg.protocol.snapshot import Details, Mark, PastMessage
from tests.protocol.team import ALICE, BOB, CAROL, DAVE, ROSTER, seat

TWO_ADMINS = ROSTER.merged([seat(BOB, Role.ADMIN)])
WITH_DAVE = ROSTER.merged([seat(DAVE, epoch=2)])


def without(held, card, by, epoch=2):
    return held.merged([Seat(card.name, by.fingerprint, epoch, Role.GONE)])


def pair(me, other, blocked=False):
    return Pair(me, other.name, other, blocked)


@pytest.mark.parametrize(
    ("change", "is_shown"),
    [
        (seat(BOB), True),
        (seat(ALICE), True),
        (seat(BOB, Role.ADMIN), False),
        (replace(seat(BOB), fingerprint=DAVE.fingerprint), False),
        (seat(BOB, Role.GONE), False),
        (seat(DAVE), False),
        (seat(DAVE, Role.GONE), True),
    ],
)
def test_a_roster_shows_a_change_or_one_that_goes_further(change, is_shown):
    assert ROSTER.shows(change) is is_shown


def test_our_own_old_roster_counts_only_while_we_are_an_admin():
    inviter = BOB.fingerprint
    assert roster.take_back(TWO_ADMINS, inviter, WITH_DAVE, ALICE).roster.seat("dave")
    ousted = without(TWO_ADMINS, ALICE, BOB)
    assert roster.take_back(ousted, inviter, WITH_DAVE, ALICE) == Taken(ousted, inviter)
    assert roster.take_back(None, inviter, ROSTER, ALICE) == Taken(ROSTER, None, True, True)


@pytest.mark.parametrize(
    ("removed", "by", "members"),
    [
        (CAROL, ALICE, ["alice", "bob"]),
        (CAROL, CAROL, ["alice", "bob"]),
        (CAROL, BOB, ["alice", "bob", "carol"]),
        (DAVE, ALICE, ["alice", "bob", "carol"]),
    ],
)
def test_a_member_takes_from_its_record_only_removals_by_an_admin_or_the_leaver(
    removed, by, members
):
    recorded = without(WITH_DAVE, removed, by, epoch=3)
    taken = roster.take_recorded(ROSTER, recorded, BOB, restoring=False)
    assert (list(taken.members), taken.seat("dave")) == (members, None)


@pytest.mark.parametrize(("me", "keeps_dave"), [(ALICE, True), (BOB, False), (CAROL, False)])
def test_a_recorded_removal_of_an_admin_drops_whom_the_remover_has_not_seen(me, keeps_dave):
    held, recorded = TWO_ADMINS.merged(WITH_DAVE.seats), without(TWO_ADMINS, BOB, ALICE)
    assert (
        "dave" in roster.take_recorded(held, recorded, me, restoring=False).members
    ) is keeps_dave


def test_an_admin_and_a_restored_device_take_a_recorded_addition():
    assert roster.take_recorded(ROSTER, WITH_DAVE, ALICE, restoring=False) == WITH_DAVE
    assert roster.take_recorded(ROSTER, WITH_DAVE, BOB, restoring=True) == WITH_DAVE
    assert roster.take_recorded(WITH_DAVE, ROSTER, BOB, restoring=True) == WITH_DAVE


@pytest.mark.parametrize(
    ("held", "me", "seat_epoch", "epoch", "pass_on"),
    [
        (ROSTER, ALICE, 1, 1, False),
        (ROSTER, ALICE, 9, 1, False),
        (ROSTER, ALICE, 1, 9, False),
        (WITH_DAVE, ALICE, 1, 1, True),
        (WITH_DAVE, BOB, 1, 1, False),
    ],
)
def test_an_admin_passes_on_a_leave_that_missed_a_member(held, me, seat_epoch, epoch, pass_on):
    taken = roster.take_leave(held, None, seat(CAROL, Role.GONE, seat_epoch), epoch, CAROL, me)
    assert (taken.roster, taken.pass_on) == (without(held, CAROL, CAROL, epoch=1), pass_on)


def test_a_leave_waits_for_the_roster_that_seats_its_sender():
    gone = without(ROSTER, CAROL, ALICE)
    assert roster.take_leave(gone, None, seat(CAROL), 2, CAROL, BOB) == Taken(gone, None)
    for held, card, epoch in (gone, CAROL, 3), (ROSTER, DAVE, 1), (ROSTER, CAROL, 2):
        with pytest.raises(NotYet):
            roster.take_leave(held, None, seat(card, Role.GONE, epoch), epoch, card, BOB)


def test_a_removal_is_contested_only_if_its_author_is_gone_on_the_other_side():
    one, other = without(TWO_ADMINS, CAROL, BOB), without(TWO_ADMINS, BOB, ALICE)
    assert roster.contested(one, other) == [one.seat("carol")]
    assert roster.contested(one, TWO_ADMINS) == []
    assert roster.contested(one, other.merged([seat(CAROL, epoch=3)])) == []
    assert roster.contested(one, without(other, CAROL, ALICE)) == []
    by_a_newcomer = without(ROSTER.merged([seat(DAVE, Role.ADMIN)]), CAROL, DAVE)
    assert roster.contested(by_a_newcomer, ROSTER) == []
    assert roster.contested(without(by_a_newcomer, DAVE, DAVE), ROSTER) == [
        by_a_newcomer.seat("carol")
    ]


def test_somebody_who_was_removed_disputes_only_the_removal_of_their_remover():
    ours = without(TWO_ADMINS, BOB, ALICE)
    theirs = without(without(TWO_ADMINS, ALICE, BOB), CAROL, BOB)
    assert catching_up.disputed(ours, theirs, "bob") == ["alice"]
    assert catching_up.disputed(ours, theirs, "carol") == ["alice", "carol", "bob"]


@pytest.mark.parametrize(
    ("ours", "theirs", "epoch", "blocked", "mail_waits", "expected"),
    [
        (None, ROSTER, 1, [], False, Unsettled.UNKNOWN_GROUP),
        (None, None, 1, [], True, Unsettled.UNKNOWN_GROUP),
        (None, None, 1, [], False, None),
        (None, ROSTER, 1, ["alice"], True, None),
        (without(ROSTER, CAROL, ALICE), None, 3, [], True, Unsettled.UNKNOWN_GROUP),
        (without(ROSTER, CAROL, ALICE), WITH_DAVE, 3, [], False, None),
        (ROSTER, ROSTER, 9, [], True, None),
        (ROSTER, WITH_DAVE, 0, [], False, Unsettled.BEHIND),
        (ROSTER, None, 2, ["alice"], False, Unsettled.BEHIND),
        (ROSTER, None, 1, [], True, None),
        (without(ROSTER, BOB, ALICE), None, 9, [], True, None),
        (replace(ROSTER, seats=ROSTER.seats[::2]), None, 1, [], True, Unsettled.BEHIND),
        (replace(ROSTER, seats=ROSTER.seats[::2]), None, 1, [], False, None),
        (
            without(TWO_ADMINS, BOB, ALICE),
            without(TWO_ADMINS, ALICE, BOB),
            *(2, [], False, Unsettled.SPLIT),
        ),
    ],
)
def test_what_remains_of_a_difference(ours, theirs, epoch, blocked, mail_waits, expected):
    difference = Difference(ROSTER.id, "bob", b"", epoch, theirs)
    for is_blocked, told in (False, expected), (True, None):
        ends = pair(CAROL, BOB, is_blocked)
        assert catching_up.unsettled(ends, ours, difference, blocked, mail_waits=mail_waits) is told


def test_who_can_confirm_a_change():
    theirs = without(TWO_ADMINS, CAROL, CAROL)
    assert catching_up.who_can_confirm(DAVE, None, theirs) == ["alice", "bob"]
    assert catching_up.who_can_confirm(BOB, ROSTER, theirs) == ["alice", "alice", "carol"]
    assert catching_up.who_can_confirm(ALICE, ROSTER, theirs) == ["bob", "carol", "alice"]


def test_a_pair_knows_a_seat_by_its_key_or_else_by_its_name():
    impostor = replace(BOB, key=b"other")
    assert [pair(each, CAROL).we_are_admin(ROSTER) for each in (ALICE, BOB)] == [True, False]
    assert [pair(ALICE, each).they_are_in(ROSTER) for each in (BOB, impostor)] == [True, False]
    unmet = [Pair(ALICE, name, None, False) for name in ("bob", "dave")]
    assert [each.they_are_in(ROSTER) for each in unmet] == [True, False]
    assert [pair(ALICE, each, True).is_heeded([ROSTER]) for each in (BOB, DAVE)] == [True, False]


@pytest.mark.parametrize(
    ("me", "other", "digest", "is_due"),
    [
        (ALICE, BOB, ROSTER.digest, False),
        (ALICE, BOB, WITH_DAVE.digest, True),
        (ALICE, BOB, None, True),
        (ALICE, DAVE, WITH_DAVE.digest, False),
        (DAVE, BOB, None, False),
        (DAVE, DAVE, WITH_DAVE.digest, True),
    ],
)
def test_a_roster_is_repeated_to_a_member_or_an_own_device_that_differs(me, other, digest, is_due):
    assert catching_up.must_repeat(pair(me, other), ROSTER, digest) is is_due


def test_the_removal_of_a_device_that_is_listed_again_is_always_shown():
    removals = {bytes([number]): number for number in range(20)}
    shown = catching_up.removals_to_show(removals, [bytes([0])])
    assert shown == [*range(21 - MAX_DEVICES, 20), 0]


def test_only_an_admin_vouches_and_only_for_others_whom_it_has_verified():
    verified = [ALICE.fingerprint, CAROL.fingerprint, DAVE.fingerprint]
    assert vouching.to_send(ROSTER, ALICE, verified).fingerprints == [CAROL.fingerprint]
    assert vouching.to_send(ROSTER, BOB, verified) is None
    assert vouching.to_send(ROSTER, ALICE, []) is None
    assert vouching.to_send(without(ROSTER, BOB, ALICE), ALICE, verified) is None


@pytest.mark.parametrize(
    ("me", "admin", "member", "counts"),
    [
        (BOB, ALICE, CAROL, True),
        (DAVE, ALICE, CAROL, False),
        (BOB, ALICE, DAVE, False),
        (ALICE, BOB, CAROL, False),
        (BOB, ALICE, ALICE, False),
    ],
)
def test_a_vouch_counts_from_an_admin_between_two_members(me, admin, member, counts):
    assert vouching.counts(ROSTER, me, admin, member) is counts


def test_a_removal_is_told_from_the_counter_of_a_change():
    assert not audience.predates_removal(roster.changed(ROSTER, seat(DAVE)), 1)
    gone = without(ROSTER, CAROL, ALICE)
    assert [audience.predates_removal(gone, epoch) for epoch in (1, 2)] == [True, False]


@pytest.mark.parametrize(
    ("new", "held", "is_outdated", "replaces"),
    [
        (Word("bob", False, 2), Word("tom", True, 2), True, True),
        (Word("bob", True, 1), Word("tom", False, 2), True, False),
        (Word("bob", True, 1), Word("tom", False, 2), False, True),
        (Word("bob", True, 2), Word("bob", True, 2), False, False),
        (Word("bob", True, 3), Word("bob", True, 2), False, True),
        (Word("bob", False, 3), Word("bob", False, 2), False, True),
        (Word("bob", False, 2), Word("bob", False, 2), False, False),
        (Word("bob", False, 3), Word("bob", True, 2), False, False),
        (Word("bob", False, 3), Word("tom", False, 2), False, False),
    ],
)
def test_whose_word_replaces_a_backfilled_text(new, held, is_outdated, replaces):
    assert new.replaces(held, is_outdated=is_outdated) is replaces


@pytest.mark.parametrize(
    "fault",
    [
        {"name": None},
        {"name": "x" * (MAX_NAME_SIZE + 1)},
        {"size": None},
        {"kind": "notice"},
        {"marks": [Mark("read", "bob", 1, "👍")]},
    ],
)
def test_a_backfilled_file_must_be_whole(fault):
    heading = bytes(16), bytes(32), "", "bob", "", False, "file", 5, "received", False
    file = PastMessage(*heading, name="x" * MAX_NAME_SIZE, size=0)
    backfill.check(replace(file, marks=[Mark("reaction", "bob", 1, "👍")]))
    with pytest.raises(Malformed):
        backfill.check(replace(file, **fault))


@pytest.mark.parametrize(
    ("recipients", "reasons", "status"),
    [
        ({}, {}, "sent"),
        ({"bob": "delivered", "tom": "failed"}, {"tom": "gone"}, "delivered"),
        ({"bob": "delivered", "tom": "failed"}, {"tom": "refused"}, "failed"),
        ({"tom": "failed"}, {"tom": "removed"}, "failed"),
    ],
)
def test_a_message_stands_as_its_slowest_recipient_who_is_left(recipients, reasons, status):
    assert Details(recipients, reasons).status == status
