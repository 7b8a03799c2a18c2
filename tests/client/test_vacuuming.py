"""No text that has gone stays in the unused space of the store's pages."""

import random
import re

import pytest

from ecmsg.client.store import vacuuming
from ecmsg.client.store.locks import Locks
from ecmsg.errors import EcmsgError
from ecmsg.protocol.snapshot import PastMessage
from tests.support.world import DAY, database
from tests.test_security import decrypted_pages

HEADING = bytes(32), "bob", "bob", "alice", False, "text", 1, "received", True


def leftovers(relay, account):
    return set(re.findall(rb"<timed \d+>", decrypted_pages(relay, account)))


def let_texts_expire(relay, account):
    """Let them expire among lasting ones, until one stays behind in a page."""
    chance = random.Random(1)
    for first in range(0, 20_000, 400):
        with account._store.write(durable=False) as tx:
            cursors = []
            for number in range(first, first + 400):
                timer = chance.randrange(1, 30) if number % 4 else 0
                text = (f"<timed {number}>" if timer else "kept") + "x" * chance.randrange(300)
                past = PastMessage(chance.randbytes(16), *HEADING, text)
                cursors.append(tx.messages.add(past, timer))
            tx.messages.mark_read(cursors)  # The rows grow, and so move between pages.
        for _ in range(3):
            relay.clock.now += 10
            account.history(limit=1)
        if leftovers(relay, account):
            return
    raise AssertionError("SQLite left nothing behind, so there is nothing to test")


@pytest.mark.slow
def test_no_expired_text_is_left_once_the_program_has_ended(relay, alice):
    let_texts_expire(relay, alice)
    kept = alice.history()
    alice = relay.reopen(alice)
    assert not leftovers(relay, alice)
    assert alice.history() == kept


@pytest.mark.slow
def test_a_large_store_waits_between_rewrites(relay, alice, monkeypatch):
    monkeypatch.setattr(vacuuming, "_SMALL_BYTES", 0)
    monkeypatch.setattr(vacuuming, "_SECONDS_PER_BYTE", 0.005)
    let_texts_expire(relay, alice)
    alice = relay.reopen(alice)
    assert leftovers(relay, alice)
    relay.clock.now += DAY / 2
    assert not leftovers(relay, relay.reopen(alice))


@pytest.mark.slow
def test_a_store_in_which_no_message_was_erased_is_rewritten_daily(relay, alice):
    let_texts_expire(relay, alice)
    with alice._store.write() as tx:
        tx.chores.pages_dirty = None
    alice = relay.reopen(alice)
    assert leftovers(relay, alice)
    relay.clock.now += DAY
    assert not leftovers(relay, relay.reopen(alice))


@pytest.mark.slow
def test_a_rewrite_gives_way_to_a_writer_and_is_done_later(relay, alice, bob, monkeypatch):
    def write_meanwhile(locks):
        if asked:
            with pytest.raises(EcmsgError, match="writing"), other._store.write(seconds=0):
                pass
        asked.append(True)
        return last_knock(locks)

    let_texts_expire(relay, alice)
    other, asked, last_knock = relay.open("alice"), [], Locks.last_knock
    with monkeypatch.context() as patch, pytest.raises(EcmsgError, match="interrupted"):
        patch.setattr("ecmsg.client.store.database._STEPS", 1000)
        patch.setattr(Locks, "last_knock", write_meanwhile)
        vacuuming.vacuum_if_due(alice._store)
    assert len(asked) == 2
    assert database(alice).value("PRAGMA integrity_check") == "ok"
    assert other.send("bob", "hello").status == "sent"
    assert not leftovers(relay, relay.reopen(alice))
