"""Seeded and pinned histories pass, and each check fails when what it guards is broken."""

import re
from contextlib import closing, contextmanager
from itertools import pairwise
from unittest.mock import patch

import pytest
from msgspec.structs import replace

from ecmsg.client import Account
from ecmsg.client.mail import inviting, notices
from ecmsg.client.mail.backfill import giving, taking
from ecmsg.client.mail.messages import amending, correcting
from ecmsg.client.mail.outgoing import delivery
from ecmsg.client.mail.transit import applying
from ecmsg.client.store import Home, Peer
from ecmsg.client.store.deliveries import Deliveries
from ecmsg.client.store.messages import Messages
from ecmsg.protocol import audience, backfill, invitation, roster
from ecmsg.protocol.amendments import Edit
from tests.compatibility.release import ROOT
from tests.simulation import history
from tests.simulation.parts import PARTS
from tests.simulation.pinned import PINNED
from tests.simulation.stage import Stage
from tests.simulation.steps import KINDS
from tests.simulation.verdicts import Broken, Check, Limit

slow = pytest.mark.slow


@pytest.fixture(scope="module")
def stage(tmp_path_factory):
    with closing(Stage(tmp_path_factory.mktemp("stage"))) as stage:
        yield stage


def broken(stage, steps):
    with pytest.raises(Broken) as raised:
        history.play(stage, steps)
    return raised.value.checks


@pytest.mark.parametrize("seed", [3, *(pytest.param(n, marks=slow) for n in (0, 1, 2, 4, 5))])
def test_a_seeded_history_passes(stage, seed):
    history.play(stage, history.draw(seed))


@slow
@pytest.mark.parametrize("name", PINNED)
def test_a_pinned_history_passes(stage, name):
    counts = history.play(stage, PINNED[name])
    assert not counts[Check.ROSTER, Limit.NO_ADMIN]


@slow
def test_a_group_that_a_removed_device_made_is_apart_only_if_the_record_has_gone_too(stage):
    steps = [("create", "bob2", "dave"), ("unlink", "bob"), ("restore", "bob")]
    assert not history.play(stage, steps)[Check.ROSTER, Limit.NO_ADMIN]
    steps[2:] = [("settle",), ("put_back", "bob"), ("roll_back",), ("restore", "bob")]
    assert history.play(stage, steps)[Check.ROSTER, Limit.NO_ADMIN]


@pytest.mark.slow
def test_one_excuse_does_not_cover_another_message(stage):
    """Carol is removed, which excuses alice's edit on carol's device and nowhere else."""
    steps = [("relay_away",), ("edit", "alice"), ("remove", "bob", "team", "carol")]
    with PARTS["edits"].switched_off(), pytest.raises(Broken, match="bob2 lacks") as raised:
        history.play(stage, steps)
    assert "carol lacks" not in str(raised.value)


# Each check can fail

_SENT_TWICE = [("send", "alice", "dave"), ("send", "alice", "dave")]
_TO_A_NEW_KEY = [("new_key", "dave"), ("send", "alice", "+team"), ("send", "dave", "alice")]
NEEDS = {
    "edits": [("edit", "alice")],
    "repeated-edits": [("edit", "alice"), ("settle",), ("restore", "dave")],
    "deletes": [("delete", "alice")],
    "reactions": [("react", "alice")],
    "erasures": [("forget", "bob", "+team")],
    "group-names": [("rename", "bob2", "team")],
    "own-decisions": [("mute", "bob", "+team"), ("verify", "bob", "dave")],
    "the-record-after-a-restore": [
        ("timer", "alice", "+team", 604800),
        ("remove", "alice", "team", "dave"),
        ("restore", "alice"),
        ("send", "alice", "+team"),
    ],
    "history-for-a-new-device": [("link", "alice")],
    "order": _SENT_TWICE,
    "saving-files": [("send_file", "alice", "dave", 4)],
    "disappearing": [("timer", "alice", "dave", 60), ("send", "alice", "dave")],
    "sending-again": [("send", "alice", "dave"), ("meddle", "dave", "drop")],
    "retrying": [("send_file", "alice", "dave", 4), ("meddle", "dave", "delay"), ("roll_back",)],
    "timers": [("timer", "alice", "dave", 604800)],
    "pins": [("pin", "alice")],
    "rosters": [("remove", "alice", "team", "dave")],
    "repeated-rosters": [("add", "alice", "team", "erin"), ("settle",), ("put_back", "dave")],
    "leaves": [("leave", "dave", "team")],
    "removing-devices-again": PINNED["a removed device in a backup"],
    "skipping-cursors": [*_SENT_TWICE * 2, ("settle",), ("restore", "dave"), *_SENT_TWICE],
}


@slow
@pytest.mark.parametrize("name", PARTS)
def test_a_part_that_is_switched_off_fails_its_own_check(stage, name):
    with PARTS[name].watched() as uses:
        history.play(stage, NEEDS[name])
    assert uses
    with PARTS[name].switched_off():
        assert broken(stage, NEEDS[name]) & PARTS[name].checks


def _wrapped(owner, name, wrapper):
    real = getattr(owner, name)
    return patch.object(owner, name, lambda *given, **more: wrapper(real, *given, **more))


def _promoted_in_a_new_epoch(seat):
    return roster.Seat(seat.name, seat.fingerprint, seat.epoch + 9, roster.Role.ADMIN)


_WELCOME = ("add_with_history", "alice", "team", "erin")


@contextmanager
def _open_edits_for_all():
    with (
        patch.object(amending, "recipients", lambda tx, message, to: to.recipients),
        patch.object(Edit, "sealed", lambda edit, secret: edit),
    ):
        yield


PLANTED = {
    Check.BACKFILL: (lambda: patch.object(giving, "begin", return_value=0), [_WELCOME]),
    Check.QUOTED: (
        lambda: _wrapped(
            taking, "_take", lambda real, tx, topic, m: real(tx, topic, replace(m, unread=True))
        ),
        [_WELCOME],
    ),
    Check.LEFT_OUT: (
        lambda: patch.object(backfill, "earliest", return_value=0),
        [("add", "alice", "team", "erin"), ("settle",), ("backfill", "carol", "erin")],
    ),
    Check.CORRECTED: (
        lambda: patch.object(correcting, "send"),
        [_WELCOME, ("settle",), ("delete", "alice")],
    ),
    Check.SUCCESS: (lambda: patch.object(Messages, "edit"), [("edit", "alice")]),
    Check.ONCE: (
        lambda: patch.object(applying, "is_new", return_value=True),
        [("send", "alice", "dave"), ("read", "dave"), ("meddle", "alice", "drop")],
    ),
    Check.STAYS: (
        lambda: _wrapped(Messages, "delete", lambda real, table, _: real(table, range(99))),
        [("erase", "bob")],
    ),
    Check.WORDS: (
        lambda: _wrapped(Messages, "edit", lambda real, t, at, n, _, m: real(t, at, n, "?", m)),
        [("edit", "alice")],
    ),
    Check.PRIVATE: (
        _open_edits_for_all,
        [("add", "alice", "team", "erin"), ("edit", "alice")],
    ),
    Check.QUARANTINE: (lambda: patch.object(Peer, "trusted", True), _TO_A_NEW_KEY),
    Check.ENDS: (
        lambda: patch.object(Deliveries, "set_status", return_value=[]),
        [("send", "alice", "dave")],
    ),
    Check.DELIVERED: (
        lambda: patch.dict(applying._HANDLERS, text=lambda tx, arrival: "receipt"),
        [("send", "alice", "dave")],
    ),
    Check.REASON: (
        lambda: _wrapped(delivery, "fail", lambda real, tx, routes, _: real(tx, routes, "removed")),
        [("send", "alice", "dave"), ("unregister", "dave")],
    ),
    Check.CANCEL: (
        lambda: patch.object(Account, "cancel"),
        [("relay_away",), ("send", "alice", "dave"), ("cancel", "alice")],
    ),
    Check.UNREGISTER: (lambda: patch.object(Home, "discard"), [("unregister", "dave")]),
    Check.CRASH: (lambda: patch.object(Home, "clear_up"), [("crash", 2), ("restore", "erin")]),
    Check.MEMBER_GONE: (
        lambda: patch.object(roster, "promoted", _promoted_in_a_new_epoch),
        PINNED["a removal that crosses a promotion"],
    ),
    Check.JOIN: (
        lambda: patch.object(inviting, "settle"),
        [("invite", "alice", "team", "erin", "named"), ("join", "erin")],
    ),
    Check.JOIN_ONCE: (
        lambda: patch.object(invitation, "rule", return_value=invitation.Ruling.SEAT),
        [("invite", "alice", "team", "erin", "named"), ("join", "erin"), ("revoke", "alice")],
    ),
    Check.ALERT: (
        lambda: patch.object(audience, "admit", side_effect=roster.NotYet),
        [("alert", "group")],
    ),
    Check.AUDIENCE: (
        lambda: patch.object(audience, "renewal", return_value=audience.Renewal()),
        [("remove", "bob", "team", "carol"), ("alert", "group"), ("revoke_token", "alice")],
    ),
    Check.SETTING: (
        lambda: patch.object(notices, "add"),
        [
            ("timer", "alice", "dave", 60),
            ("meddle", "dave", "delay"),
            ("jump", -7200),
            ("timer", "dave", "alice", 0),
        ],
    ),
}


def test_every_check_is_seen_to_fail():
    by_a_part = {check for part in PARTS.values() for check in part.checks}
    assert by_a_part | PLANTED.keys() == set(Check)


@slow
@pytest.mark.parametrize("check", PLANTED, ids=lambda check: check.name)
def test_a_planted_fault_fails_its_check(stage, check):
    plant, steps = PLANTED[check]
    history.play(stage, steps)
    with plant():
        assert check in broken(stage, steps)


@slow
def test_a_token_that_misses_a_newcomer_fails_its_check(stage):
    with PLANTED[Check.AUDIENCE][0]():
        assert broken(stage, [("add", "bob", "team", "erin")]) == {Check.AUDIENCE}


# The simulation itself


def test_each_limit_names_a_section_of_the_docs():
    for limit in Limit:
        page, anchor = limit.value[0].split("#")
        headings = re.findall(r"^#+ (.*)", (ROOT / "docs" / page).read_text("utf-8"), re.M)
        assert anchor in {"-".join(re.findall(r"\w+", heading.lower())) for heading in headings}


def test_every_kind_of_step_is_drawn_and_every_command_can_crash():
    steps = [step for seed in range(300) for step in history.draw(seed)]
    assert {step[0] for step in steps} == {*KINDS, "crash"}
    crashed = {after[0] for step, after in pairwise(steps) if step[0] == "crash"}
    assert crashed == {name for name, kind in KINDS.items() if kind.is_command}


def test_a_history_replays_from_its_seed_and_shrinks():
    steps = history.draw(7)
    assert steps == history.draw(7) != history.draw(8)
    assert history.shrink(list(range(16)), lambda some: {3, 11} <= {*some}) == [3, 11]
