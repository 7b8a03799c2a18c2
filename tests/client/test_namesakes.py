"""Accounts of one name in one home, and which of them `register` or `join` is about."""

from contextlib import closing

import pytest

from ecmsg.client import Account
from ecmsg.errors import EcmsgError, InvalidInput
from tests.support.world import World


@pytest.fixture
def second(tmp_path, relay):
    with closing(World(tmp_path / "second")) as world:
        yield world


def register(relay, address, **keywords):
    options = {"home": relay.folder / "alice", "clock": relay.clock}
    with Account.register("alice", relay=address, **keywords, **options) as account:
        return account.handle, account.status().fingerprint


def test_the_relays_address_says_which_namesake_gets_a_new_key(relay, second, tmp_path):
    here, old_here = register(relay, relay.address)
    there, old_there = register(relay, second.address)
    assert here != there

    with closing(World(tmp_path / "third")) as third:
        for address in (None, third.address):
            with pytest.raises(InvalidInput, match="several accounts here are named alice"):
                register(relay, address, replace=True)
    with pytest.raises(InvalidInput, match="several accounts here are named alice"):
        register(relay, None)

    second.remove("alice")
    handle, fingerprint = register(relay, second.address, replace=True)
    assert handle == there and fingerprint != old_there
    assert relay.open(here, home="alice").status().fingerprint == old_here


def test_an_address_without_a_pin_is_told_apart_by_its_port(relay, second):
    second.start(registration="open")
    here, _ = register(relay, relay.address)
    there, _ = register(relay, second.node.address.location)
    assert here != there
    for world in (relay, second):
        with pytest.raises(EcmsgError, match="already"):
            register(relay, world.node.address.location)
    assert [entry.handle for entry in Account.entries(relay.folder / "alice")] == [here, there]


def test_registering_again_does_not_bring_back_a_removed_account(relay, alice):
    alice.close()
    relay.remove("alice")
    with pytest.raises(EcmsgError, match="already"):
        register(relay, relay.address)


def test_a_backup_makes_no_twin_of_an_account_that_has_moved(relay, alice, tmp_path):
    alice.backup(tmp_path / "backup", "correct horse")
    with closing(World(tmp_path / "rebuilt")) as rebuilt:
        alice.set_relay(rebuilt.address, new_pin=True)
        with pytest.raises(EcmsgError, match="already"):
            relay.restore(tmp_path / "backup", "alice")
    assert len(Account.entries(relay.folder / "alice")) == 1


def test_an_invitation_goes_to_the_account_that_is_named(relay, alice, bob):
    carol = relay.register("carol", home="bob")
    [invitation] = alice.invite()
    assert relay.join(invitation.code, "bob", name="Carol").name == "carol"
    assert [contact.name for contact in carol.contacts()] == ["alice"]
    assert bob.contacts() == []
