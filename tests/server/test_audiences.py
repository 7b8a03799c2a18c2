"""A token's audience in a group, on each kind of storage."""

from functools import partial

import pytest
from msgspec.structs import replace

from ecmsg.errors import EcmsgError
from ecmsg.protocol import audience, calls
from ecmsg.protocol.audience import Chain
from ecmsg.protocol.calls import Verdict
from ecmsg.protocol.handshake import LocalDevice
from ecmsg.protocol.roster import Role, Roster, Seat
from ecmsg.protocol.tokens import NamedGroup, TokenCode
from ecmsg.server import backup
from tests.server.devices import RawDevice, new_id, refused
from tests.server.test_cluster import race


class GroupToken(RawDevice):
    def __init__(self, owner, admin):
        seats = [Seat(each.name, each.fingerprint, 1, Role.ADMIN) for each in (owner, admin)]
        self.roster = Roster(owner.fingerprint, new_id(), "oncall", seats)
        self.name, self.marker, self.address = "alice.ci", new_id(), owner.address
        signer, groups = (owner.profile.card, owner.identity), [NamedGroup("a", self.roster.id)]
        code = TokenCode.issue(owner.address, *signer, self.name, [], 1, groups)
        self.profile, self.key, _ = code.device()
        [self.id], self.fingerprint = self.profile.devices, self.profile.card.fingerprint
        self.first = audience.first_link(
            self.profile, self.roster, {}, owner.profile, owner.identity
        )
        self.reading = calls.ReadAudience(self.id, self.roster.id)

    def extension(self, admin, *seats, floors=None):
        chain = Chain.verify(self.profile, self.roster.id, admin.call(self.reading).links)
        device, seats = (
            LocalDevice(admin.profile, admin.id, admin.key),
            self.roster.merged(seats).seats,
        )
        link = chain.next_link(seats, floors or {}, device)
        return calls.ExtendAudience(self.id, self.roster.id, chain.head.number, link)


@pytest.fixture
def token(alice, bob):
    made = GroupToken(alice, bob)
    alice.call(calls.CreateToken(made.profile.encoded, [], links=[made.first]))
    return made


def seat(device, role=Role.MEMBER):
    return Seat(device.name, device.fingerprint, 2, role)


def test_a_token_is_made_only_with_its_owners_link_for_each_group(alice, bob):
    token, other = GroupToken(alice, bob), GroupToken(alice, bob)
    bobs = audience.first_link(token.profile, token.roster, {}, bob.profile, bob.identity)
    for links in [], [token.first] * 2, [other.first], [bobs], [b"junk"]:
        with pytest.raises(EcmsgError):
            alice.call(calls.CreateToken(token.profile.encoded, [], links=links))
    assert alice.call(calls.ListTokens()).tokens == []


def test_the_token_reaches_the_heads_members_and_cannot_change_them(alice, bob, carol, token):
    run, adding = token.again(), token.extension(bob, seat(carol))
    for call in calls.Deposit([carol.parcel()]), adding, calls.ListAudiences():
        with refused("forbidden"):
            run.call(call)
    assert carol.call(calls.ListAudiences()).heads == carol.call(token.reading).links == []
    with refused("forbidden"):
        alice.call(adding)
    assert bob.call(adding).stored and bob.call(adding).stored
    assert run.call(calls.Deposit([carol.parcel()])).verdicts == [Verdict.STORED]
    [head] = carol.call(calls.ListAudiences()).heads
    assert carol.call(calls.ListAudiences(head)).heads == []
    assert (bob.again().log_in().audiences, carol.again().log_in().audiences) == ([head], [])


def test_a_dropped_admin_can_still_read_but_not_sign(alice, bob, token):
    late = token.extension(bob)
    alice.call(token.extension(alice, seat(bob, Role.GONE)))
    assert len(bob.call(token.reading).links) == 2
    with refused("forbidden"):
        token.again().call(calls.Deposit([bob.parcel()]))
    assert not bob.call(late).stored
    with pytest.raises(EcmsgError):
        bob.call(replace(late, after=2))


def test_an_altered_link_is_refused(bob, carol, token):
    call = token.extension(bob, seat(carol))
    with pytest.raises(EcmsgError):
        bob.call(replace(call, link=call.link.replace(carol.fingerprint, bytes(32))))


def test_a_device_list_below_its_floor_signs_nothing(alice, bob, token):
    alice.call(token.extension(alice, floors={"bob": bob.profile.number + 1}))
    with pytest.raises(EcmsgError, match="not signed by an admin"):
        token.extension(bob)


def test_of_two_links_at_once_one_is_stored(alice, bob, carol, token):
    tries = [partial(each.call, token.extension(each, seat(carol))) for each in (alice, bob)]
    assert sorted(reply.stored for reply in race(lambda call: call(), tries)) == [False, True]


def test_a_backup_carries_the_audience(relays, location, new_location, bob, carol, token, tmp_path):
    bob.call(token.extension(bob, seat(carol)))
    backup.write(location, tmp_path / "relay.zip")
    backup.restore(target := new_location("sqlite"), tmp_path / "relay.zip", moving=True)
    token.address = relays.start(location=target).address
    run = token.again()
    assert len(run.call(token.reading).links) == 2
    assert run.call(calls.Deposit([carol.parcel()])).verdicts == [Verdict.STORED]
