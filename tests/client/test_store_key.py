"""A new passphrase gives the store a new key, whatever crashes or runs beside it."""

import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from ecmsg.client import Account
from ecmsg.errors import EcmsgError, InvalidInput, WrongPassphrase
from tests.client.test_interruptions import killed, leftovers  # noqa: F401
from tests.compatibility.make_fixtures import PASSPHRASE
from tests.support.world import received


def key_file(home):
    return home / "accounts" / "alice" / "key"


def assert_opens_nothing(old_key, home, passphrase=None):
    copy = shutil.copytree(home, home.with_name("stolen"))
    key_file(copy).write_bytes(old_key)
    with pytest.raises(EcmsgError) as refusal:
        Account.open(home=copy, passphrase=passphrase)
    assert refusal.value.code == "store_failed"
    shutil.rmtree(copy)


@pytest.mark.parametrize("before", [None, "old", "new"])
def test_an_older_key_file_opens_nothing(relay, bob, before):
    alice = relay.register("alice", passphrase=before)
    home = relay.home_of(alice)
    old_key = key_file(home).read_bytes()
    bob.send("alice", "earlier")
    alice.sync()
    alice.set_passphrase("new")
    bob.send("alice", "later")
    assert relay.texts(alice) == ["earlier", "later"]
    alice.close()
    assert_opens_nothing(old_key, home, before)
    assert received(relay.open("alice", passphrase="new")) == ["earlier", "later"]


def test_the_old_pages_are_gone_at_once(relay, alice):
    home = relay.home_of(alice)
    old_key = key_file(home).read_bytes()
    alice.set_passphrase("new")
    without_log = shutil.ignore_patterns("store.db-*")
    assert_opens_nothing(old_key, shutil.copytree(home, home.with_name("x"), ignore=without_log))


@pytest.mark.slow
@pytest.mark.parametrize("before", [None, "old"])
def test_a_kill_at_any_step_leaves_one_passphrase_that_opens(relay, killed, before):  # noqa: F811
    alice = relay.register("alice", passphrase=before)
    alice.send("alice", "a note")
    alice.close()
    home, old_key = relay.folder / "copy", key_file(relay.home_of(alice)).read_bytes()
    change = f"Account.open(home='{home}', passphrase={before!r}).set_passphrase('new')"
    unfinished = 0
    for step in range(100):
        shutil.rmtree(home, ignore_errors=True)
        shutil.copytree(relay.home_of(alice), home)
        was_killed = killed(change, step)
        left = key_file(home).read_bytes()
        with Account.open(home=home, passphrase=before if left == old_key else "new") as opened:
            assert opened.history()[0].text == "a note"
        unfinished += key_file(home).read_bytes() != left
        assert leftovers(home) == []
        if left != old_key:
            assert_opens_nothing(old_key, home, before)
        if not was_killed:
            break
    assert not was_killed and left != old_key
    assert unfinished >= 3  # Before the store took its key, and after.


@pytest.mark.slow
def test_a_change_that_fails_halfway_locks_nobody_out(relay, alice, monkeypatch):
    alice.send("alice", "a note")
    home, warnings = relay.home_of(alice), []
    old_key = key_file(home).read_bytes()
    usage = shutil.disk_usage(home)

    def fail(key):
        monkeypatch.setattr(shutil, "disk_usage", lambda path: usage._replace(free=0))
        raise OSError("the disk is full")

    alice._store.rekey = fail
    with pytest.raises(EcmsgError, match="the new passphrase holds"):
        alice.set_passphrase("new")
    alice.close()
    with Account.open(home=home, passphrase="new", listener=warnings.append) as meanwhile:
        assert [warning.event for warning in warnings] == ["old_key_works"]
        assert meanwhile.history()[0].text == "a note"
        monkeypatch.undo()
        Account.open(home=home, passphrase="new").close()
        meanwhile.send("alice", "it goes on with the new key")
    assert_opens_nothing(old_key, home)


def test_without_room_nothing_changes(relay, alice, monkeypatch):
    usage = shutil.disk_usage(relay.folder)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage._replace(free=0))
    with pytest.raises(EcmsgError, match="no room"):
        alice.set_passphrase("new")
    assert relay.open("alice").name == "alice"


def test_another_open_account_stops_and_harms_nothing(relay, alice, bob):
    stale = relay.open("alice")
    alice.set_passphrase("new")
    bob.send("alice", "hello")
    for action in (
        stale.history,
        stale.sync,
        lambda: stale.send("bob", "never stored"),
        lambda: stale.set_passphrase(None),
        lambda: stale.set_passphrase("other"),
    ):
        with pytest.raises(EcmsgError) as refusal:
            action()
        assert refusal.value.code == "passphrase_changed"
    stale.close()
    assert relay.texts(relay.open("alice", passphrase="new")) == ["hello"]


@pytest.mark.slow
def test_no_write_of_another_open_account_is_lost(relay, alice):
    def write(account, started):
        sent = []
        with pytest.raises(EcmsgError) as stop:
            while True:
                sent.append(account.send("alice", "a note", flush=False).id)
                started.set()
                time.sleep(0.002)
        assert stop.value.code == "passphrase_changed"
        return sent

    sent, passphrase = set(), None
    for round in range(8):
        other, started = relay.open("alice", passphrase=passphrase), threading.Event()
        with ThreadPoolExecutor() as pool, other:
            writers = [pool.submit(write, other, started) for _ in range(2)]
            started.wait(60)
            alice.set_passphrase(passphrase := f"number {round}")
            sent |= {id for writer in writers for id in writer.result()}
    assert {message.id for message in alice.history()} == sent


def test_removing_a_passphrase_stops_nobody(relay):
    alice = relay.register("alice", passphrase="old")
    relay.open("alice", passphrase="old").set_passphrase(None)
    assert alice.send("alice", "a note").text == "a note"


@pytest.mark.slow
def test_the_accounts_own_threads_carry_on(relay, alice):
    alice.send_many("alice", [f"{n} {'x' * 30_000}" for n in range(100)])  # More than its cache.
    stop = threading.Event()

    def write(name):
        sent = []
        while not stop.wait(0.01):
            sent.append(alice.send("alice", name, flush=False).id)
            alice.history(limit=1)
        return sent

    with ThreadPoolExecutor() as pool:
        writers = [pool.submit(write, name) for name in "abc"]
        try:
            for round in range(8):
                alice.set_passphrase(f"number {round}")
        finally:
            stop.set()
    sent = {id for writer in writers for id in writer.result()}
    history = relay.open("alice", passphrase="number 7").history()
    assert sent and {message.id for message in history[100:]} == sent


@pytest.mark.parametrize("before", [None, "old"])
def test_a_restored_account_is_locked_if_it_was(relay, before):
    relay.register("alice", passphrase=before).backup(relay.folder / "backup", PASSPHRASE)
    relay.restore(relay.folder / "backup", "new").close()
    assert [entry.locked for entry in Account.entries(relay.folder / "new")] == [bool(before)]
    assert relay.open("alice", home="new", passphrase=PASSPHRASE).status().online


def test_a_temporary_passphrase_opens_one_account_while_its_lender_is_open(relay, tmp_path):
    alice = relay.register("alice", home="home", passphrase="own")
    relay.register("bob", home="home", passphrase="own")
    lent = alice.temporary_passphrase()
    with closing(relay.open("alice", home="home", passphrase=lent)) as borrower:
        assert borrower.status().online
        for refused in (
            lambda: borrower.set_passphrase(None),
            lambda: borrower.backup(tmp_path / "backup", lent),
            lambda: relay.register("carol", passphrase=lent),
        ):
            with pytest.raises(InvalidInput, match="temporary"):
                refused()
    with pytest.raises(WrongPassphrase):
        relay.open("bob", home="home", passphrase=lent)
    alice.close()
    assert leftovers(relay.folder / "home") == []
    with pytest.raises(WrongPassphrase):
        relay.open("alice", home="home", passphrase=lent)
    assert relay.register("carol").temporary_passphrase() is None
