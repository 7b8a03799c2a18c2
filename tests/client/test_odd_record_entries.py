"""Entries in an account's record that are out of order, unknown or false."""

import pytest
from msgspec.structs import replace

from ecmsg.protocol.encoding import MAX_COUNT, encode
from ecmsg.protocol.facts import BLOCKED, TRUST, Trust
from ecmsg.protocol.record import Entry, EntryKind, KnownGroup
from tests.client.watching import told
from tests.support.record import append_as, blocked, fact_entry, pages, serve
from tests.support.world import me


@pytest.fixture
def laptop(relay, alice):
    laptop = relay.link(alice, "laptop")
    relay.settle(alice, laptop)
    return laptop


def test_the_latest_decision_counts_and_an_unknown_one_is_passed_over(relay, alice, laptop):
    block, unblock = BLOCKED.fact(2, True, "bob"), BLOCKED.fact(1, False, "bob")
    other_order = [replace(fact, subject="carol") for fact in (unblock, block)]
    unknown = replace(block, setting="from-the-future")
    append_as(relay, me(laptop), *map(fact_entry, (unknown, block, unblock, *other_order)))
    alice.sync()
    assert blocked(alice) == {"bob", "carol"}


def test_a_card_under_another_name_is_not_learnt(relay, alice, bob, carol, laptop):
    alice.send("bob", "hello")
    false = TRUST.fact(0, Trust(me(carol).profile.encoded, False, False), "bob")
    append_as(relay, me(laptop), fact_entry(false))
    alice.sync()
    assert [(c.name, c.trust) for c in alice.contacts()] == [("bob", "unverified")]


def test_a_roster_that_leaves_no_room_for_changes_is_passed_over(relay, alice, bob, laptop):
    alice.create_group("team", ["bob"])
    [group] = alice._store.read().groups.all()
    seats = [replace(seat, epoch=MAX_COUNT) for seat in group.roster.seats]
    known = KnownGroup("team", replace(group.roster, seats=seats), None)
    before = alice.groups()
    append_as(relay, me(laptop), Entry(EntryKind.GROUP, encode(known)))
    alice.sync()
    assert alice.groups() == before


def test_a_page_that_is_left_out_from_between_two_is_reported(relay, alice, laptop):
    for name in ("bob", "carol"):
        append_as(relay, me(laptop), fact_entry(BLOCKED.fact(1, True, name)))
    *earlier, _, last = pages(relay)
    serve(relay, [*earlier, last])
    alice.sync()
    assert blocked(alice) == {"carol"}
    assert len(told(alice, "record_withheld")) == 1
