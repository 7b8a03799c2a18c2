"""An inviter's code brings back an account whose key was banned, or whose relay was rebuilt."""

import pytest

from ecmsg.client import Account
from ecmsg.errors import EcmsgError, WrongPin
from tests.support.backfills import said, say


@pytest.fixture
def pair(relay):
    """Alice may invite, and has talked with Tom. The relay admits only the invited."""
    alice, tom = relay.register("alice"), relay.register("tom")
    alice.create_group("team", ["tom"])
    say(relay, alice, "tom", "before")
    relay.settle(alice, tom)
    relay.sql("UPDATE accounts SET role = 'inviter' WHERE name = 'alice'")
    relay.stop()
    relay.start(registration="invite")
    return alice, tom


def test_a_banned_account_joins_with_a_new_key_and_keeps_its_history(relay, pair):
    alice, tom = pair
    old_key = tom.status().fingerprint
    tom.close()
    relay.remove("tom")
    [invitation] = alice.invite(["tom"], groups=["team"])
    with pytest.raises(EcmsgError, match="removed") as refused:
        relay.join(invitation.code, "tom")
    assert "join CODE --replace" in refused.value.hint

    with relay.join(invitation.code, "tom", replace=True) as first_run:
        new_key = first_run.status().fingerprint
    tom = relay.join(invitation.code, "tom", replace=True)
    assert tom.status().fingerprint == new_key != old_key
    alice.sync()
    alice.trust("tom")
    say(relay, alice, "tom", "after")
    relay.settle(alice, tom)
    assert said(tom) == ["before", "after"]


def test_a_key_that_the_relay_still_has_is_not_replaced(relay, pair):
    alice, tom = pair
    key, [invitation] = tom.status().fingerprint, alice.invite(["tom"])
    with pytest.raises(EcmsgError) as refused:
        relay.join(invitation.code, "tom", replace=True)
    assert refused.value.code == "name_taken"
    assert tom.status().fingerprint == key


def test_a_team_is_invited_to_its_rebuilt_relay(relay, pair):
    alice, tom = pair
    key = tom.status().fingerprint
    tom.close()
    relay.stop()
    relay.start(data="rebuilt", registration="open")
    alice.set_relay(relay.address, new_pin=True)
    relay.sql("UPDATE accounts SET role = 'inviter'")
    relay.stop()
    relay.start(data="rebuilt", registration="invite")
    [invitation] = alice.invite(["tom"])
    with pytest.raises(WrongPin) as refused:
        relay.join(invitation.code, "tom")
    assert "--new-pin" in refused.value.hint

    relay.join(invitation.code, "tom", new_pin=True).close()
    tom = relay.join(invitation.code, "tom", new_pin=True)
    say(relay, alice, "+team", "after")
    relay.settle(alice, tom)
    assert (tom.status().fingerprint, said(tom)) == (key, ["before", "after"])


def test_a_new_identity_uses_the_address_that_admitted_the_old_one(relay):
    relay.start(registration="address")
    relay.register("tom").close()
    relay.remove("tom")
    with Account.register("tom", home=relay.folder / "tom", replace=True) as tom:
        assert tom.status().online
