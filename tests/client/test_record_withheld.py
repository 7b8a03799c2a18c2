"""A device is told when the relay hides a part of the account's record from it."""

import pytest

from tests.support.record import pages, serve
from tests.support.world import DAY, events, flipped


@pytest.fixture
def laptop(relay, alice, bob):
    alice.send("bob", "hello")
    laptop = relay.link(alice, "laptop")
    relay.settle(alice, bob, laptop)
    relay.read(laptop)
    return laptop


@pytest.mark.parametrize("fault", ["left out", "altered", "swapped"])
def test_a_page_in_the_middle(relay, alice, laptop, fault):
    alice.block("pest")
    alice.block("bore")
    *known, hidden, last = pages(relay)
    served = {"left out": [last], "altered": [flipped(hidden, 700), last]}
    serve(relay, known + served.get(fault, [last, hidden]))
    assert events(relay.read(laptop)) == ["record_withheld"]


@pytest.mark.parametrize("ahead", [1, 365 * DAY])
def test_a_decision_though_the_reader_has_a_later_one(relay, alice, laptop, ahead):
    relay.clock.now += ahead
    laptop.block("bore")
    relay.clock.now -= ahead
    alice.sync()
    old = pages(relay)
    alice.block("pest")
    alice.send("bob", "the laptop gets a copy of this")
    serve(relay, old)
    assert "record_withheld" in events(relay.read(laptop))


def test_a_decision_that_the_reader_has_undone_is_not_missed(relay, alice, laptop):
    alice.block("pest")
    laptop.sync()
    laptop.unblock("pest")
    alice.send("bob", "the laptop gets a copy of this")
    assert events(relay.read(laptop)) == []
