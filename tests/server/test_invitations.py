"""Roles, and the invitations that accounts make, in raw calls."""

import secrets
from concurrent.futures import ThreadPoolExecutor

import pytest

from ecmsg.errors import Refused
from ecmsg.protocol import calls
from ecmsg.protocol.calls import RelayRole
from ecmsg.protocol.invitation import ID_SIZE, hash_of
from ecmsg.server import backup, census, directory, invitations
from ecmsg.server import database as schema
from ecmsg.server.node import sweep
from tests.server.devices import RawDevice, dial, refused


@pytest.fixture
def node(relays, limits):
    return relays.start(*limits, registration="invite")


def admitted(node, name, role):
    _, ticket = invitations.create(node.relay.database, name, node.relay.clock() + 60, role)
    return RawDevice(name).join(node.address, ticket)


@pytest.fixture
def lea(node):
    return admitted(node, "lea", RelayRole.INVITER)


@pytest.fixture
def bob(node):
    return admitted(node, "bob", RelayRole.MEMBER)


def invite(device, name=None, **options):
    ticket = secrets.token_bytes(20)
    device.call(calls.Invite([(hash_of(ticket), name)], 60, **options))
    return ticket


def id_of(ticket):
    return hash_of(ticket)[:ID_SIZE]


def state(device, ticket):
    return device.call(calls.LookUpInvitations([id_of(ticket)])).states[0]


def standing(database):
    return {user.name: (user.role, user.admitted_by) for user in census.users(database)}


def test_only_an_inviter_admits_and_a_guest_does_least(node, lea, bob):
    for name in ("ana", None):
        with refused("not_inviter"):
            invite(bob, name)
    guest = RawDevice("gus").join(node.address, invite(lea, guest=True))
    for call in (calls.ListUsers(), calls.Invite([(bytes(32), "bob")], 60)):
        with refused("guest"):
            guest.call(call)
    guest.call(calls.Redeem(invite(bob, "gus")))
    bob.call(calls.Redeem(invite(lea, guest=True)))
    assert guest.deposit(bob.parcel()) == ["stored"]
    assert standing(node.relay.database) == {
        "bob": ("member", "(operator)"),
        "gus": ("guest", "lea"),
        "lea": ("inviter", "(operator)"),
    }


def test_the_right_to_admit_is_checked_again_at_use(relays, node, lea, bob):
    admitted(node, "ana", RelayRole.MEMBER)
    by_a_member, by_an_inviter = invite(bob, "ana"), invite(lea)
    directory.remove(node.relay.database, "ana")
    with refused("not_inviter"):
        RawDevice("ana").join(node.address, by_a_member)
    assert state(bob, by_a_member).usable
    relays.stop()
    closed = relays.start(registration="closed").address
    with refused("registration_closed"):
        RawDevice("ana").join(closed, by_an_inviter)
    with refused("registration_closed"):
        invite(lea.again(closed))


def test_each_end_has_its_own_refusal(node, lea, bob, clock):
    used, revoked, late, named = invite(lea), invite(lea), invite(lea), invite(lea, "tom")
    ana = RawDevice("ana").join(node.address, used)
    bob.call(calls.EndInvitations([(id_of(late), None)]))
    assert (state(bob, late), state(lea, late).usable) == (None, True)
    lea.call(calls.EndInvitations([(id_of(revoked), None)]))
    with refused("invitation_for_another"):
        bob.call(calls.Redeem(named))
    assert dial(node.address).call(calls.CheckInvitation(named)).profile == lea.profile.encoded
    clock.now += 60
    ana.call(calls.Redeem(used))
    assert lea.log_in().reused == []
    for ticket, code in ((used, "used"), (revoked, "revoked"), (late, "expired")):
        with refused(f"invitation_{code}"):
            RawDevice("eve").join(node.address, ticket)
        for call in (calls.CheckInvitation(ticket), calls.Redeem(ticket)):
            with refused(f"invitation_{code}"):
                bob.call(call)
    assert lea.log_in().reused == [id_of(used)]
    clock.now += 2 * node.relay.limits.retention
    sweep(node.relay)
    assert state(lea, used).used_by == ana.fingerprint
    clock.now += 1
    sweep(node.relay)
    with refused("invitation_unknown"):
        bob.call(calls.CheckInvitation(used))


def test_of_racers_one_is_admitted(node, lea):
    ticket = invite(lea)

    def race(number):
        try:
            RawDevice(f"racer{number}").join(node.address, ticket)
        except Refused as refusal:
            return refusal.code

    with ThreadPoolExecutor() as pool:
        assert sorted(pool.map(race, range(4)), key=str) == [None, *["invitation_used"] * 3]


@pytest.mark.parametrize("limits", [["invitations=2"]])
def test_unused_invitations_have_a_limit_and_ended_ones_a_bound(node, lea, monkeypatch):
    first = invite(lea)
    with refused("too_many_invitations"):
        lea.call(calls.Invite([(bytes([n]) * 32, None) for n in range(2)], 60))
    invite(lea)
    lea.call(calls.Invite([(hash_of(first), None)], 60))  # As after a lost answer.
    with refused("too_many_invitations"):
        invite(lea)
    lea.call(calls.EndInvitations([(id_of(first), None)]))
    monkeypatch.setattr(calls, "MAX_BATCH", 3)
    for _ in range(6):
        lea.call(calls.EndInvitations([(id_of(invite(lea)), None)]))
    assert node.relay.database.query("SELECT COUNT(inviter) FROM invitations") == [(5,)]


@pytest.mark.parametrize("limits", [["registration-rate=2"]])
def test_checking_tickets_has_a_rate(node):
    for code in ("invitation_unknown", "invitation_unknown", "rate_limited"):
        with refused(code):
            dial(node.address).call(calls.CheckInvitation(bytes(20)))


@pytest.mark.parametrize("end", ["removed", "demoted", "lost a linked device"])
def test_invitations_end_with_their_inviter(node, lea, end):
    linked = RawDevice("lea", lea.identity)
    lea.call(calls.Publish(lea.list_devices(2, lea, linked).encoded))
    ticket = invite(lea)
    directory.set_role(node.relay.database, "lea", RelayRole.INVITER)
    assert state(lea, ticket).usable
    if end == "removed":
        directory.remove(node.relay.database, "lea")
        assert state(admitted(node, "lea", RelayRole.INVITER), ticket) is None
    elif end == "demoted":
        directory.set_role(node.relay.database, "lea", RelayRole.MEMBER)
    else:
        lea.call(calls.Publish(lea.list_devices(3, lea).encoded))
    with refused("invitation_revoked"):
        RawDevice("ana").join(node.address, ticket)


def test_a_backup_keeps_roles_and_invitations(relays, location, new_location, node, lea, tmp_path):
    used, waiting = invite(lea, guest=True), invite(lea, guest=True)
    RawDevice("gus").join(node.address, used)
    backup.write(location, tmp_path / "relay.zip")
    backup.restore(target := new_location("sqlite"), tmp_path / "relay.zip")
    moved = relays.start(location=target, registration="invite")
    with refused("invitation_used"):
        RawDevice("ana").join(moved.address, used)
    RawDevice("ana").join(moved.address, waiting)
    assert standing(moved.relay.database) == {
        **standing(node.relay.database),
        "ana": ("guest", "lea"),
    }


def test_an_upgrade_makes_nobody_an_inviter(relays, location, monkeypatch, clock):
    old, ticket = RawDevice("lea"), bytes(20)
    account = "lea", old.fingerprint, "Curve25519", 1, old.profile.encoded, clock.now
    rows = {
        "accounts": account,
        "devices (id, name)": (old.id, "lea"),
        "invitations": ("ab", hash_of(ticket), None, clock.now + 60),
    }
    with monkeypatch.context() as patch:
        patch.setattr(schema, "_MIGRATIONS", schema._MIGRATIONS[:1])
        with location.open_database(create=True) as database:
            database.write(lambda tx: [tx.insert(into, [row]) for into, row in rows.items()])
    node = relays.start(registration="invite")
    with refused("not_inviter"):
        invite(old.join(node.address))
    RawDevice("ana").join(node.address, ticket)
    assert standing(node.relay.database) == {
        "ana": ("member", "(operator)"),
        "lea": ("member", None),
    }
