"""What a group token's thief, and the maker of made-up audiences, can cost the members."""

import pytest
from msgspec.structs import replace

from ecmsg.client import Account, TokenSender
from ecmsg.errors import EcmsgError
from ecmsg.protocol import calls
from ecmsg.protocol.tokens import Recipient, TokenCode
from tests.client import test_tokens_in_groups as rota
from tests.client.test_false_audiences import made_up_token
from tests.client.test_tokens_in_groups import paged
from tests.support.world import intercept, me

token = rota.token
pytestmark = pytest.mark.usefixtures("token")


@pytest.mark.parametrize("also", [[], ["carol"]])
def test_a_thief_cannot_write_to_a_member_singly(relay, alice, bob, carol, also):
    code = TokenCode.parse(alice.create_token("stolen", ["+oncall", *also]).token)
    member = Recipient("bob", me(bob).profile.card.fingerprint, 1)
    with TokenSender(replace(code, recipients=[*code.recipients, member]).export()) as thief:
        thief.send("bob", "only you can see this")
    assert relay.texts(bob) == []
    for name in also:
        Account.send_with_token(code.export(), name, "for carol")
        assert relay.texts(carol) == ["for carol"]


def test_a_made_up_chain_is_not_read_again_at_each_change(relay, bob, carol, monkeypatch):
    made_up = TokenCode.parse(made_up_token(carol, bob, monkeypatch)).device()[0].first
    (bob := relay.reopen(bob)).sync()
    made = []
    intercept(monkeypatch, lambda call, send: made.append(call) or send())
    bob.add_member("oncall", relay.register("dave").name)
    read = {call.token for call in made if isinstance(call, calls.ReadAudience)}
    assert len(read) == 1
    assert made_up not in read


def test_a_chain_that_was_passed_over_counts_once_its_owner_is_an_admin(
    relay, bob, carol, monkeypatch
):
    early = made_up_token(carol, bob, monkeypatch)
    (bob := relay.reopen(bob)).sync()
    bob.make_admin("oncall", "carol")
    assert paged(early) == {"alice", "bob", "carol"}


def test_an_accounts_audiences_have_a_quota_that_keeps_none_from_ending(
    relay, alice, bob, token, monkeypatch
):
    monkeypatch.setattr("ecmsg.server.audiences._MAX_OWNERS_SIZE", 1)
    with pytest.raises(EcmsgError, match="too much"):
        alice.create_token("more", ["+oncall"])
    assert [each.name for each in alice.tokens()] == ["ci"]
    bob.remove_member("oncall", "alice")
    with pytest.raises(EcmsgError, match="has ended in"):
        paged(token)
