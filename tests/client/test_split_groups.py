"""Admins who act at once: members agree or are told, and nobody writes to whom they think out."""

import pytest

from tests.support.world import events

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("late_for", [(), ("carol",), ("carol", "dave")])
@pytest.mark.parametrize("bob_removes", ["alice", "dave"])
def test_changes_that_cross_a_removal(relay, alice, bob, carol, bob_removes, late_for):
    dave = relay.register("dave")
    everyone = {account.name: account for account in (alice, bob, carol, dave)}
    alice.create_group("team", ["bob", "carol", "dave"])
    alice.make_admin("team", "bob")
    relay.settle(*everyone.values())
    alice.remove_member("team", "bob")
    delayed = {name: relay.take(everyone[name]) for name in ("bob", *late_for)}
    bob.remove_member("team", bob_removes)
    for name, letters in delayed.items():
        relay.put(everyone[name], letters)
    relay.settle(*everyone.values())

    inside = {n: a.groups()[0].members for n, a in everyone.items() if a.groups()[0].joined}
    for name, members in inside.items():
        sent = everyone[name].send("+team", f"from {name}")
        assert {*sent.recipients} == {*members} - {name}
    relay.settle(*everyone.values())
    for name, members in inside.items():
        assert all(m.sender in members for m in everyone[name].history() if m.kind == "text")
        if any(inside.get(other) != members for other in members):
            assert "group_split" in events(everyone[name].history()), (name, inside)
