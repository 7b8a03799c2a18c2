"""A linked device shows how a message has fared just as the device that sent it does."""

import os

import pytest

from tests.support.world import DAY, database


@pytest.fixture
def laptop(relay, alice, bob, carol):
    laptop = relay.link(alice, "laptop")
    alice.create_group("team", ["bob", "carol"])
    relay.settle(alice, laptop, bob, carol)
    return laptop


def fate(account, sent):
    [message] = [message for message in account.history() if message.id == sent.id]
    return message.status, message.recipients, message.reasons


@pytest.mark.parametrize("size", [10, 3 * 2**20])
def test_a_file_that_fails_for_a_changed_key(relay, alice, laptop, bob, tmp_path, size):
    relay.remove("carol")
    relay.register("carol", home="new carol")
    (path := tmp_path / "report").write_bytes(os.urandom(size))
    sent = alice.send_file("+team", path)
    relay.read(bob)
    relay.settle(alice, laptop, bob)
    assert fate(alice, sent)[1] == {"bob": "delivered", "carol": "failed"}
    assert fate(laptop, sent) == fate(alice, sent)


def test_an_outcome_that_overtakes_its_message(relay, alice, laptop, bob):
    sent = alice.send("bob", "hello")
    late = relay.take(laptop)
    relay.settle(bob, alice)
    relay.put(laptop, relay.take(laptop) + late)
    laptop.sync()
    assert fate(laptop, sent) == fate(alice, sent) == ("delivered", {"bob": "delivered"}, {})


def test_an_outcome_whose_message_never_comes_is_forgotten(relay, alice, laptop, bob):
    alice.send("bob", "hello")
    relay.take(laptop)
    relay.settle(bob, alice)
    laptop.sync()
    waiting = "SELECT COUNT(*) FROM deliveries WHERE item IS NULL"
    assert database(laptop).value(waiting) == 1
    relay.clock.now += 61 * DAY
    laptop.sync()
    assert database(laptop).value(waiting) == 0


def test_a_failure_stops_counting_once_its_member_is_removed(relay, alice, laptop, bob):
    relay.remove("carol")
    relay.register("carol", home="new carol")
    sent = alice.send("+team", "hello")
    relay.settle(alice, laptop, bob)
    assert fate(laptop, sent)[0] == "failed"
    alice.remove_member("team", "carol")
    relay.settle(alice, laptop, bob)
    assert fate(laptop, sent) == fate(alice, sent)
    assert fate(laptop, sent)[0] == "delivered"


def test_a_message_that_is_tried_again(relay, alice, laptop):
    relay.remove("bob")
    relay.register("bob", home="new bob")
    sent = alice.send("bob", "hello", flush=False)
    relay.settle(alice, laptop)
    assert fate(laptop, sent)[0] == "failed"
    alice.trust("bob")
    alice.retry(sent.id)
    relay.settle(alice, laptop)
    assert fate(laptop, sent) == fate(alice, sent) == ("sent", {"bob": "sent"}, {})


def test_a_file_whose_upload_failed_and_is_tried_again(relay, alice, laptop, tmp_path):
    (path := tmp_path / "report").write_bytes(os.urandom(2**17))
    relay.start("file-size=1000")
    sent = alice.send_file("+team", path, flush=False)
    relay.settle(alice, laptop)
    assert fate(alice, sent)[0] == "failed"
    relay.start()
    (alice := relay.reopen(alice)).retry(sent.id)
    relay.settle(alice, laptop)
    assert fate(laptop, sent)[:2] == fate(alice, sent)[:2]
