import pytest


@pytest.fixture
def alice(relay):
    return relay.register("alice")


@pytest.fixture
def bob(relay):
    return relay.register("bob")


@pytest.fixture
def carol(relay):
    return relay.register("carol", curve="P-256")


@pytest.fixture
def acquainted(relay, alice, bob):
    """alice and bob have a session that both have used."""
    alice.send("bob", "hello")
    assert relay.texts(bob) == ["hello"]
    relay.settle(alice, bob)
