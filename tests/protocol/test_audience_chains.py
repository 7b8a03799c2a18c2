"""Which links a token's chain takes, and what an admin does about a chain that differs."""

from functools import cache

import pytest
from msgspec.structs import replace

from ecmsg.errors import InvalidInput, Malformed
from ecmsg.protocol import audience
from ecmsg.protocol.address import Address
from ecmsg.protocol.audience import Chain, Link, Renewal
from ecmsg.protocol.roster import MAX_MEMBERS, NotYet, Role, Roster, Seat
from ecmsg.protocol.tokens import NamedGroup, TokenCode
from tests.protocol.parties import Party

pytestmark = pytest.mark.usefixtures("cheaply")
party = cache(Party)


def card(name):
    return party(name).me.profile.card


def seat(name, role=Role.MEMBER, epoch=1):
    return Seat(name, card(name).fingerprint, epoch, role)


def gone(name, epoch=2):
    return replace(seat("alice", Role.GONE, epoch), name=name)


@cache
def team(*changes):
    seats = [seat("alice", Role.ADMIN), seat("bob", Role.ADMIN), seat("carol")]
    return Roster(card("alice").fingerprint, bytes(16), "team", seats).merged(changes)


@cache
def token():
    relay, groups = Address("localhost", 1, bytes(32)), [NamedGroup("team", team().id)]
    signer = card("alice"), party("alice").identity
    return TokenCode.issue(relay, *signer, "alice.ci", [], 1, groups).device()[0]


def link(name, place, *changes, is_first=False, **fields):
    me = party(name).me
    made = Link(
        token().first, team().id, place, team(*changes).seats, {}, me.profile.encoded, me.id
    )
    if is_first:
        return replace(made, **{"device": None} | fields).signed(party(name).identity)
    return replace(made, **fields).signed(me.key)


def first(**fields):
    return link("alice", 1, is_first=True, **fields)


def chain(*later):
    return Chain.verify(token(), team().id, [first(), *later])


def crowd(count):
    return [*team().seats, *(Seat(f"n{n}", bytes(32), 1, Role.MEMBER) for n in range(count - 3))]


FALSE_CHAINS = {
    "empty": list,
    "a device in the first": lambda: [first(device=party("alice").me.id)],
    "another signer named": lambda: [first(signer=party("bob").me.profile.encoded)],
    "no first": lambda: [first(number=2)],
    "nobody in the first": lambda: [first(seats=[])],
    "another token": lambda: [first(token=bytes(16))],
    "another group": lambda: [first(group=bytes(16))],
    "a number twice": lambda: [first(), link("bob", 1)],
    "by a member": lambda: [first(), link("carol", 2)],
    "by an old device list": lambda: [first(floors={"bob": 2}), link("bob", 2)],
    "by an unlisted device": lambda: [first(), link("bob", 2, device=bytes(16))],
    "without the owner": lambda: [first(), link("bob", 2, gone("alice"))],
    "too many": lambda: [first(seats=crowd(2 * MAX_MEMBERS + 1))],
}


@pytest.mark.parametrize("fault", FALSE_CHAINS)
def test_a_false_chain_is_refused(fault):
    with pytest.raises(Malformed):
        Chain.verify(token(), team().id, FALSE_CHAINS[fault]())


def test_a_chain_may_skip_numbers_be_crowded_and_end_with_nobody():
    links = link("bob", 5, seats=crowd(2 * MAX_MEMBERS)), link("bob", 6, seats=[])
    assert chain(*links).head.seats == []


def test_a_token_has_no_audience_outside_its_grant():
    with pytest.raises(Malformed):
        Chain.verify(token(), bytes(16), [first(group=bytes(16))])


@pytest.mark.parametrize("fault", [{"number": 3}, {"token": bytes(16)}, {"group": bytes(16)}])
def test_only_the_next_link_extends_a_chain(fault):
    with pytest.raises(InvalidInput):
        chain().extended(link("bob", 2, **fault))


def test_a_head_stays_only_if_it_lets_somebody_new_sign():
    def numbers(*links):
        return [each.number for each in chain(*links[:-1]).extended(links[-1]).links]

    assert numbers(link("bob", 2), link("bob", 3)) == [1, 3]
    assert numbers(link("bob", 2, seat("carol", Role.ADMIN)), link("bob", 3)) == [1, 2, 3]
    assert numbers(link("alice", 2, floors={"bob": 9}), link("alice", 3), link("bob", 4)) == [
        *(1, 2, 3, 4)
    ]


@pytest.mark.parametrize("limit", [("MAX_LINKS", 2), ("_MAX_CHAIN_SIZE", 1)])
def test_a_full_chain_takes_members_but_no_new_admin(limit, monkeypatch):
    monkeypatch.setattr(audience, *limit)
    full, promotion = chain(link("bob", 2)), seat("carol", Role.ADMIN)
    assert len(full.extended(link("bob", 3, seat("dave"))).links) == 2
    with pytest.raises(Malformed, match="no room"):
        full.extended(link("bob", 3, promotion))
    held = team(promotion, seat("dave"), gone("erin"))
    seats = audience.renewal(full, held, by_removed_device=False).seats
    assert seats == team(seat("dave"), gone("erin")).seats


def test_a_full_chain_takes_no_link_that_would_lengthen_it(monkeypatch):
    full = chain(link("alice", 2, floors={"bob": 9}), link("alice", 3))
    monkeypatch.setattr(audience, "MAX_LINKS", 3)
    with pytest.raises(Malformed, match="no room"):
        full.extended(link("bob", 4))


def renewal(in_head, held, signer="bob", by_removed_device=False, **options):
    theirs = chain(link(signer, 2, *in_head))
    return audience.renewal(theirs, team(*held), by_removed_device=by_removed_device, **options)


def test_a_chain_follows_our_additions_promotions_and_removals():
    assert renewal([], []) == Renewal()
    for change in seat("dave"), seat("carol", Role.ADMIN), gone("dave"):
        assert renewal([], [change]) == Renewal(team(change).seats)
    new_key = replace(seat("dave", epoch=2), name="carol")
    for change in gone("carol"), new_key:
        assert renewal([], [change]) == Renewal(team(change).seats, is_removal=True)
    again = seat("carol", epoch=3)
    assert renewal([], [again]) == Renewal(team(again).seats)


def test_an_admin_who_is_behind_signs_only_for_a_removal():
    newcomer, behind = [seat("dave")], ("dave",)
    assert renewal(newcomer, [seat("erin")]) == Renewal(unknown=behind)
    assert renewal(newcomer, [gone("carol")]) == Renewal(team(gone("carol")).seats, True, behind)
    new_key = replace(seat("dave", epoch=2), name="carol")
    assert renewal([new_key], []) == Renewal(unknown=("carol",))


def test_the_heads_removals_are_kept_unless_the_member_is_added_again():
    assert renewal([gone("carol")], []) == Renewal(left_out=("carol",))
    assert renewal([gone("carol")], [], reinstated=["carol"]) == Renewal(team().seats)


def test_a_head_by_a_removed_admin_or_device_is_replaced_whole():
    false = [seat("dave"), gone("carol")]
    assert renewal(false, [gone("bob")]) == Renewal(team(gone("bob")).seats, is_removal=True)
    assert renewal(false, [], by_removed_device=True) == Renewal(team().seats)
    assert renewal([], [], by_removed_device=True) == Renewal(team().seats)


def test_a_token_ends_with_its_owners_seat_but_not_for_a_promotion_that_we_lack():
    assert renewal([], [gone("alice")]) == Renewal([], is_removal=True)
    ended = chain(link("bob", 2, seats=[]))
    assert audience.renewal(ended, team(gone("alice")), by_removed_device=False) == Renewal()
    earlier = replace(team(), seats=[seat("alice"), *team().seats[1:]])
    assert audience.renewal(chain(), earlier, by_removed_device=False) == Renewal()
    audience.admit(team(), 1, card("alice"), card("carol"))
    with pytest.raises(NotYet):
        audience.admit(earlier, 1, card("alice"), card("carol"))


@pytest.mark.parametrize(
    ("held", "author"),
    [([], "bob"), ([("dave",)], "bob"), ([("dave", Role.ADMIN)], "dave")],
)
def test_the_last_known_signer_is_an_admin_in_our_roster(held, author):
    signed = chain(link("bob", 2, seat("dave", Role.ADMIN)), link("dave", 3))
    ours = team(*(seat(*each) for each in held))
    assert signed.last_by_known_signer(ours).author.name == author
