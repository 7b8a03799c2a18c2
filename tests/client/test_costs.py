"""Work that must not grow faster than its job, counted in the steps of SQLite's programs."""

from contextlib import contextmanager

import pytest

from ecmsg.client.mail.people import trust
from ecmsg.client.store import database
from ecmsg.curves import get_curve
from ecmsg.protocol.identity import new_identity


@contextmanager
def counting_steps(monkeypatch):
    real, steps = database.Database._connection, []

    def connection(self):
        found = real(self)
        found.set_progress_handler(lambda: steps.append(1), 10)
        return found

    with monkeypatch.context() as patch:
        patch.setattr(database.Database, "_connection", connection)
        yield steps


def test_a_send_costs_the_same_however_much_is_unconfirmed(alice, bob, acquainted, monkeypatch):
    def cost():
        with counting_steps(monkeypatch) as steps:
            alice.send("bob", "one more")
        return len(steps)

    few = cost()
    alice.send_many("bob", ["text"] * 200)
    assert cost() < 1.2 * few


@pytest.mark.slow
def test_a_restore_costs_the_same_for_each_contact(relay, monkeypatch):
    def cost(count):
        account = relay.register(f"user{count}")
        with account._store.write() as tx:
            for number in range(count):
                trust.learn(tx, new_identity(f"contact{number}", get_curve("Curve25519"))[0])
        account.backup(path := relay.folder / f"backup{count}", "correct horse")
        with counting_steps(monkeypatch) as steps:
            relay.restore(path, f"restored{count}")
        return len(steps) / count

    assert cost(80) < 1.2 * cost(20)


def test_a_rename_costs_the_same_however_long_the_history(alice, bob, acquainted, monkeypatch):
    def cost(old, new):
        with counting_steps(monkeypatch) as steps:
            alice.rename_group(old, new)
        return len(steps)

    alice.create_group("team", ["bob"])
    few = cost("team", "crew")
    alice.send_many("+crew", ["text"] * 100)
    assert cost("crew", "band") < 1.2 * few
    assert {message.to for message in alice.history("+band")} == {"+band"}


def test_a_send_costs_the_same_however_much_waits_for_a_full_mailbox(
    relay, alice, bob, acquainted, monkeypatch
):
    def cost():
        with counting_steps(monkeypatch) as steps:
            message = alice.send("bob", "one more")
        assert message.reasons == {"bob": "mailbox_full"}
        return len(steps)

    relay.start("mailbox-envelopes=4")
    alice.send_many("bob", ["text"] * 10)
    few = cost()
    alice.send_many("bob", ["text"] * 300)
    assert cost() < 1.2 * few
