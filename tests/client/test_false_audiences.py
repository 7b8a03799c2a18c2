"""What a lying relay, a former member or a removed device can make of a token's audience."""

import pytest
from msgspec.structs import replace

from ecmsg.protocol import calls
from ecmsg.protocol.audience import Link
from ecmsg.protocol.roster import Role, Seat
from tests.client import test_tokens_in_groups as rota
from tests.client.test_tokens_in_groups import (
    extend,
    links,
    page,
    paged,
    remarks,
    signed_by,
    with_seat,
)
from tests.support.world import intercept, me

dave, token = rota.dave, rota.token
pytestmark = pytest.mark.usefixtures("token")


def seat_for(account, role):
    card = me(account).profile.card
    return Seat(card.name, card.fingerprint, 1, role)


def made_up_token(owner, admin, monkeypatch):
    """Make a token for the admin's +oncall with a false first link, as an altered client can."""
    group = admin._store.read().groups.by_alias("oncall")
    seats = [seat_for(each, Role.ADMIN) for each in (owner, admin)]
    claimed = replace(group, roster=replace(group.roster, seats=seats))
    with monkeypatch.context() as altered:
        altered.setattr("ecmsg.client.actions.tokens._group", lambda *_: claimed)
        altered.setattr("ecmsg.client.actions.tokens._announce", lambda *_: None)
        return owner.create_token("made-up", ["+oncall"]).token


def test_a_relay_that_only_says_it_has_stored_a_removal_is_found_out(
    relay, bob, token, monkeypatch
):
    def pretend(call, send):
        return calls.Extended(True) if isinstance(call, calls.ExtendAudience) else send()

    intercept(monkeypatch, pretend)
    bob.remove_member("oncall", "carol")
    (bob := relay.reopen(bob)).sync()
    assert "carol" in paged(token)
    (bob := relay.reopen(bob)).sync()
    [told] = remarks(bob)
    assert "as it was before a removal" in told


@pytest.mark.parametrize("who", ["admin", "device"])
def test_a_reader_whom_a_removed_signer_has_planted_goes_with_it(
    relay, alice, bob, dave, token, who
):
    culprit = bob if who == "admin" else relay.link(alice, "stolen")
    extend(relay, culprit, lambda seats: [*seats, seat_for(dave, Role.ADMIN)])
    if who == "admin":
        extend(relay, dave, with_seat("bob", role=Role.GONE, epoch=2))
        alice.remove_member("oncall", "bob")
    else:
        extend(relay, dave, lambda seats: seats)
        alice.remove_device("stolen")
    assert "dave" not in paged(token)


def test_a_false_floor_does_not_outlast_its_signer(relay, alice, bob, dave, token):
    head = Link.stored(links(relay)[-1])
    seats = with_seat("carol", role=Role.ADMIN)(head.seats)
    link = signed_by(bob, head, seats=seats, floors={"carol": 2**50})
    bob._uplink.call(calls.ExtendAudience(head.token, head.group, head.number, link))
    alice.make_admin("oncall", "carol")
    alice.remove_member("oncall", "bob")
    relay.open("carol").add_member("oncall", "dave")
    assert paged(token) == {"alice", "carol", "dave"}


def test_a_former_members_token_puts_no_notice_in_the_group(relay, bob, carol, monkeypatch):
    bob.remove_member("oncall", "carol")
    relay.settle(bob, carol)
    bob.sync()
    page(made_up_token(carol, bob, monkeypatch))
    bob.sync()
    assert not any("before a removal" in text for text in remarks(bob))


@pytest.mark.parametrize("owner", ["blocked", "a namesake"])
def test_nothing_is_said_of_a_blocked_or_unknown_owners_chain(
    relay, bob, carol, monkeypatch, owner
):
    bob.remove_member("oncall", "carol")
    if owner == "blocked":
        bob.block("carol")
    else:
        relay.remove("carol")
        carol = relay.register("carol", home="namesake")
    made_up_token(carol, bob, monkeypatch)
    (bob := relay.reopen(bob)).sync()
    assert remarks(bob) == []


def test_a_chain_that_is_none_of_ours_is_read_once(relay, bob, carol, monkeypatch):
    made_up_token(carol, bob, monkeypatch)
    made = []
    intercept(monkeypatch, lambda call, send: made.append(type(call)) or send())
    for is_read in True, False:
        made.clear()
        (bob := relay.reopen(bob)).sync()
        assert (calls.ReadAudience in made) == is_read
