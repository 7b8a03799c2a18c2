"""Somebody who was removed after the relay's backup is removed again by those who heard of it."""

from contextlib import suppress

import pytest

from ecmsg.errors import EcmsgError, Refused
from ecmsg.protocol import calls
from tests.client.test_relay_restore import back_up, refusal, restore
from tests.support.world import intercept


def names(relay):
    return [name for (name,) in relay.sql("SELECT name FROM accounts ORDER BY name")]


def hear(relay, account):
    account = relay.reopen(account)
    account.sync()
    return account


@pytest.mark.parametrize("how", ["removed", "unregistered"])
def test_a_device_that_has_heard_of_a_ban_brings_it_back(relay, alice, bob, how):
    back_up(relay)
    relay.remove("bob") if how == "removed" else bob.unregister()
    alice = hear(relay, alice)  # She need not know him.
    restore(relay)
    assert names(relay) == ["alice", "bob"]
    alice.sync()
    assert names(relay) == ["alice"]


def test_a_ban_that_was_met_while_sending_is_kept_too(relay, alice, bob):
    alice.send("bob", "before")
    back_up(relay)
    relay.remove("bob")
    with suppress(EcmsgError):
        alice.send("bob", "after")
    restore(relay)
    alice.sync()
    assert names(relay) == ["alice"]


def test_the_removed_member_gets_no_more_mail(relay, alice, bob, carol):
    alice.create_group("team", ["bob", "carol"])
    back_up(relay)
    relay.remove("bob")
    alice = hear(relay, alice)
    restore(relay)
    assert alice.send("+team", "after").reasons == {"bob": "gone"}
    assert refusal(bob.sync) == "account_removed"


@pytest.mark.slow
def test_one_who_is_newer_than_the_backup_cannot_come_back(relay, alice):
    back_up(relay)
    bob = relay.register("bob")
    relay.remove("bob")
    alice = hear(relay, alice)
    restore(relay)
    alice.sync()
    assert refusal(bob.sync) == "account_removed"


@pytest.mark.slow
def test_the_name_goes_back_to_its_new_key(relay, alice, bob):
    back_up(relay)
    relay.remove("bob")
    successor, alice = relay.register("bob", home="successor"), hear(relay, alice)
    restore(relay)
    assert refusal(successor.sync) == "name_taken"
    alice.sync()
    successor.sync()
    alice.sync()
    assert names(relay) == ["alice", "bob"]
    assert refusal(bob.sync) == "account_removed"


@pytest.mark.slow
def test_another_removal_does_not_hide_the_forgotten_one(relay, alice, bob, carol):
    back_up(relay)
    relay.remove("bob")
    alice = hear(relay, alice)
    restore(relay)
    relay.remove("carol")
    alice.sync()
    assert names(relay) == ["alice"]


@pytest.mark.slow
def test_a_ban_that_could_not_be_repeated_is_kept(relay, alice, bob, monkeypatch):
    def hook(request, send):
        if isinstance(request, calls.RepeatBans):
            raise Refused("its disk is nearly full", code="storage_full")
        return send()

    back_up(relay)
    relay.remove("bob")
    alice = hear(relay, alice)
    restore(relay)
    with monkeypatch.context() as patch:
        intercept(patch, hook)
        assert refusal(alice.sync) == "storage_full"
    assert names(relay) == ["alice", "bob"]
    alice.sync()
    assert names(relay) == ["alice"]
