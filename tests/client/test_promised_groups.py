"""Whose word counts for the first list of a group that an invitation has promised."""

import pytest
from msgspec.structs import replace

from ecmsg.protocol.content import Kind
from ecmsg.protocol.encoding import encode
from ecmsg.protocol.invitation import InvitationCode
from ecmsg.protocol.roster import Role, Seat
from tests.support.world import DAY, forge, me


@pytest.fixture
def ana(relay, alice, bob, carol):
    """She has used alice's invitation to +team, and alice has not run since. Bob is an admin."""
    alice.create_group("team", ["bob", "carol"])
    alice.make_admin("team", "bob")
    relay.settle(alice, bob, carol)
    return relay.join(alice.invite(["ana"], groups=["team"])[0].code, "ana")


def seat(account, role):
    return Seat(account.name, me(account).profile.card.fingerprint, 9, role)


def invent(forger, newcomer, *admins):
    seats = [seat(newcomer, Role.MEMBER), *(seat(each, Role.ADMIN) for each in (forger, *admins))]
    roster = replace(forger._store.read().groups.by_alias("team").roster, seats=seats)
    forge(forger, [newcomer.name], Kind.ROSTER, encode(roster), group=roster.id)
    newcomer.sync()


def listed(account):
    return [(group.name, group.admins) for group in account.groups()]


@pytest.mark.parametrize("with_true_admins", [False, True])
def test_a_members_list_neither_takes_the_name_nor_keeps_the_group_out(
    relay, alice, bob, carol, ana, with_true_admins
):
    invent(carol, ana, *[alice, bob] * with_true_admins)
    assert listed(ana) == []
    relay.settle(alice, bob, carol, ana)
    assert listed(ana) == [("team", ("alice", "bob"))]


def test_another_admin_need_not_wait_for_the_inviter(bob, ana):
    bob.add_member("team", "ana")
    ana.sync()
    assert listed(ana) == [("team", ("alice", "bob"))]


def test_the_inviters_list_counts_whoever_the_admins_are_by_then(relay, alice, bob, ana):
    alice.make_admin("team", "carol")
    relay.settle(alice, ana)
    assert listed(ana) == [("team", ("alice", "bob", "carol"))]


def test_after_a_week_anybodys_list_counts_but_not_for_the_name(relay, bob, ana):
    bob.remove_member("team", "alice")
    bob.add_member("team", "ana")
    relay.settle(bob, ana)
    assert listed(ana) == []
    relay.clock.now += 7 * DAY
    bob.send("+team", "are you there?")
    relay.settle(bob, ana)
    assert (listed(ana), relay.texts(ana)) == ([("team-2", ("bob",))], ["are you there?"])


def test_a_second_invitation_does_not_undo_the_promise(relay, alice, bob, carol, ana):
    [group] = carol.groups()
    carol.create_group("other", [])
    code = InvitationCode.parse(carol.invite(["ana"], groups=["other"])[0].code)
    [(_, *rest)] = code.groups
    ana.close()
    ana = relay.join(replace(code, groups=((bytes.fromhex(group.id), *rest),)).export(), "ana")
    invent(carol, ana)
    relay.settle(alice, bob, ana)
    assert listed(ana) == [("other", ("carol",)), ("team", ("alice", "bob"))]
