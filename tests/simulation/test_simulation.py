"""A few seeded histories, and for each part of catching up a history that needs it."""

import logging

import pytest

from tests.simulation import history
from tests.simulation.checks import play
from tests.simulation.parts import TURN_OFF
from tests.simulation.system import stage

_OUSTED = [("remove", "bob", "team", "alice"), ("block", "alice", "erin"), ("put_back", "alice")]
_HIDDEN = [("settle",), ("unlink", "bob"), ("settle",), ("put_back", "bob"), ("roll_back",)]
NEEDS = {
    "summaries": [("timer", "dave", "+team", 691200), ("put_back", "dave")],
    "asking-after-a-restore": _OUSTED,
    "asking-after-an-unblock": [
        ("block", "carol", "dave"),
        ("timer", "dave", "carol", 604800),
        ("roll_back",),
    ],
    "comparing-mail": _OUSTED,
    "offering-rosters": _OUSTED,
    "handing-rosters-back": [("create", "dave", "side", "alice", "carol"), ("restore", "dave")],
    "repeating-a-leave": [
        ("leave", "dave", "team"),
        ("settle",),
        ("put_back", "alice"),
        ("put_back", "bob"),
        ("put_back", "bob2"),
        ("put_back", "carol"),
    ],
    "adopting-timers": [("timer", "alice", "dave", 604800)],
    "offering-decisions": [("verify", "bob", "dave"), ("restore", "bob")],
    "removing-devices-again": [*_HIDDEN, ("restore", "bob")],
    "skipping-cursors": [
        ("send", "alice", "dave"),
        ("send", "alice", "dave"),
        ("send", "alice", "dave"),
        ("send", "alice", "dave"),
        ("settle",),
        ("restore", "dave"),
        ("send", "carol", "dave"),
    ],
    "removals-beating-promotions": [
        ("remove", "bob", "team", "dave"),
        ("meddle", "alice", "delay"),
        ("read", "carol"),
        ("promote", "alice", "team", "dave"),
    ],
}
_SUCCEEDED = [("promote", "bob", "team", "carol"), ("leave", "bob", "team"), ("read", "alice")]
FAILED_ONCE = [
    [*_SUCCEEDED, ("put_back", "alice")],
    _HIDDEN,
    [("timer", "erin", "alice", 604800), ("settle",), ("restore", "alice")],
    [("timer", "erin", "carol", 691200), ("put_back", "erin")],
    [("unlink", "bob"), ("put_back", "bob"), ("roll_back",)],
    [
        ("create", "alice", "side", "dave", "erin"),
        ("settle",),
        ("put_back", "alice"),
        ("put_back", "dave"),
    ],
]


@pytest.fixture(scope="module")
def start(tmp_path_factory):
    logging.disable(logging.WARNING)  # The relay's, of each store that is put back.
    with stage(tmp_path_factory.mktemp("stage")) as start:
        yield start
    logging.disable(logging.NOTSET)


@pytest.mark.parametrize("steps", [*map(history.draw, range(6)), *FAILED_ONCE])
def test_nobody_stays_behind(start, steps):
    assert not play(start, steps), "a group was left apart"


def test_a_group_that_only_a_removed_device_can_vouch_for_is_said_to_be_apart(start):
    assert play(start, [("create", "bob2", "side", "dave"), ("unlink", "bob"), ("restore", "bob")])


@pytest.mark.parametrize("part", TURN_OFF)
def test_each_part_is_needed(start, part, monkeypatch):
    test_nobody_stays_behind(start, NEEDS[part])
    TURN_OFF[part](monkeypatch)
    with pytest.raises(AssertionError):
        test_nobody_stays_behind(start, NEEDS[part])


def test_a_history_replays_from_its_seed_and_shrinks():
    steps = history.draw(7)
    assert steps == history.draw(7) != history.draw(8)
    needed = [steps[3], steps[11]]
    assert history.shrink(steps, lambda some: all(step in some for step in needed)) == needed
