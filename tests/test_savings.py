"""The shortcuts that make the tests quick give the results of the long way."""

import pytest

from ecmsg.curves import PrivateKey, get_curve
from ecmsg.errors import InvalidSignature
from tests.support import savings
from tests.support.world import database, device_id, row_counts


@pytest.mark.parametrize("name", ["Curve25519", "P-256"])
def test_the_shared_secret_is_the_same(name, monkeypatch):
    own, peer = (PrivateKey.generate(get_curve(name)) for _ in range(2))
    with monkeypatch.context() as patch:
        savings.agree_by_the_generator(patch)
        quick = own.exchange(peer.public_key)
    assert quick == own.exchange(peer.public_key)


def test_a_remembered_signature_holds_for_its_own_key_and_data_alone(cheaply):
    signer, other = (PrivateKey.generate(get_curve("Curve25519")) for _ in range(2))
    signature = signer.sign(b"yes")
    signer.public_key.verify(signature, b"yes")
    for key, data in (other, b"yes"), (signer, b"no"):
        with pytest.raises(InvalidSignature):
            key.public_key.verify(signature, data)


def test_a_name_that_is_registered_again_gets_other_keys(relay):
    first = relay.register("alice")
    relay.remove("alice")
    assert device_id(relay.register("alice", home="other")) != device_id(first)


@pytest.mark.full_cost
def test_a_store_that_is_made_in_one_step_is_the_same(relay, monkeypatch):
    def described(account):
        rows = database(account).query("SELECT name, sql FROM sqlite_master ORDER BY name")
        return rows, row_counts(account), database(account).value("PRAGMA journal_mode")

    migrated = relay.register("alice")
    for name in ("bob", "carol"):  # The second is a copy, whichever test has run before.
        with monkeypatch.context() as patch:
            savings.copy_empty_stores(patch)
            assert described(relay.register(name)) == described(migrated)


@pytest.mark.full_cost
def test_a_relay_that_is_copied_is_the_same(relay, monkeypatch):
    def described():
        questions = "SELECT name, sql FROM sqlite_master", "PRAGMA auto_vacuum"
        return [relay.database.query(question) for question in questions]

    migrated = described()
    savings.copy_empty_relays(monkeypatch)
    for folder in ("first", "second"):
        relay.start(data=folder)
        assert described() == migrated


def test_no_two_stores_or_relays_of_a_test_share_a_key(relay):
    alice, bob, pin = relay.register("alice"), relay.register("bob"), relay.node.address.pin
    assert database(alice).key != database(bob).key
    relay.start(data="other")
    assert relay.node.address.pin != pin
