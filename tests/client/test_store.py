"""What the store promises to the rooms above it."""

import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from ecmsg.client import Account
from ecmsg.client.sync import scrubber
from ecmsg.protocol.facts import BLOCKED
from tests.support.shell import until
from tests.support.world import device_id

WRITES = {
    "an update": lambda tx, device: tx.facts.put(BLOCKED.fact(1, True, "bob")),
    "an insert": lambda tx, device: tx.conversations.open("carol"),
    "a delete that returns rows": lambda tx, device: tx.channels.take_answers(device),
    "a setting": lambda tx, device: setattr(tx.preferences, "notify", "off"),
    "an erasure": lambda tx, device: tx.note_erasure(),
    "a channel": lambda tx, device: setattr(tx.channels.get(device), "damaged", True),
    "a session": lambda tx, device: tx.channels.get(device).sessions.clear(),
    "a retired session": lambda tx, device: tx.channels.get(device).retired.add(b""),
}


def test_nothing_can_be_written_through_a_read(alice, bob, acquainted):
    for write in WRITES.values():
        with pytest.raises((TypeError, AttributeError)):
            write(alice._store.read(), device_id(bob))
    assert [contact.blocked for contact in alice.contacts()] == [False]
    with alice._store.write() as tx:
        for write in WRITES.values():
            write(tx, device_id(bob))
    assert [contact.blocked for contact in alice.contacts()] == [True]


def log_size(relay, account):
    return (relay.home_of(account) / "accounts" / account.name / "store.db-wal").stat().st_size


def test_an_idle_program_scrubs_the_keys_that_a_killed_one_has_used(relay, alice, bob, monkeypatch):
    alice.send("bob", "secret")
    monkeypatch.setattr(scrubber, "SCRUB_SECONDS", 0.05)
    bob = relay.reopen(bob)
    killed = (
        "import os, sys; from ecmsg.client import Account; "
        "bob = Account.open(home=sys.argv[1]); bob.sync(); os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", killed, relay.home_of(bob)], check=True)
    until(lambda: not log_size(relay, bob), seconds=10)
    assert [message.text for message in bob.unread()] == ["secret"]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.skipif(os.name == "nt", reason="Windows has no fork")
def test_a_forked_child_scrubs_for_itself(relay, alice, bob, acquainted):
    alice.send("bob", "secret")
    if not (child := os.fork()):
        with suppress(BaseException):
            os._exit(read_and_idle(relay, bob))
        os._exit(1)
    assert os.waitpid(child, 0)[1] == 0


def read_and_idle(relay, account):
    scrubber.SCRUB_SECONDS = 0.05
    assert relay.texts(account) == ["secret"]
    until(lambda: not log_size(relay, account), seconds=5)
    return 0


def test_an_account_whose_folder_cannot_be_moved_yet_loses_its_key_at_once(relay, monkeypatch):
    def refuse(*arguments):
        raise PermissionError  # As Windows does, while another program has the store open.

    alice = relay.register("alice")
    home = relay.home_of(alice)
    with monkeypatch.context() as patch:
        patch.setattr(Path, "rename", refuse)
        alice.unregister()
        assert (Account.entries(home), list(home.rglob("key"))) == ([], [])
    assert (Account.entries(home), list(home.rglob("store.db"))) == ([], [])


def test_a_read_shows_what_another_program_wrote_and_nothing_that_was_rolled_back(relay, alice):
    store = alice._store
    assert store.read().preferences.notify != "off"
    with suppress(ZeroDivisionError), store.write() as tx:
        tx.preferences.notify = "off"
        tx.save()
        assert store.read().preferences.notify == "off"
        raise ZeroDivisionError
    assert store.read().preferences.notify != "off"
    with Account.open(home=relay.home_of(alice)) as other:
        other.set_config("notify", "off")
    assert store.read().preferences.notify == "off"
