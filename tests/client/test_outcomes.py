"""What the account says of a message, a backlog or a bad argument is true."""

import shutil
import signal
import subprocess
from datetime import datetime

import pytest

from ecmsg.client import Account, Warned
from ecmsg.errors import EcmsgError
from ecmsg.protocol import calls
from tests.support.world import DAY, received


def test_a_key_counts_within_one_conversation(relay, alice, bob):
    carol = relay.register("carol")
    alice.create_group("team", ["bob"])
    alice.send("bbo", "misspelt", id="K", flush=False)
    for _ in range(2):
        for to in ("bob", "carol", "+team"):
            assert alice.send(to, f"for {to}", id="K").to == to
    assert (relay.texts(bob), relay.texts(carol)) == (["for bob", "for +team"], ["for carol"])


def test_a_key_that_was_freed_is_free_after_a_restore_and_then_holds(relay, alice, bob, tmp_path):
    alice.send("bob", "first", id="K")
    alice.forget("bob")
    alice.backup(tmp_path / "backup", "correct horse")
    for home in ("new", "newer"):
        relay.restore(tmp_path / "backup", home).send("bob", "second", id="K")
        bob.sync()
    assert received(bob) == ["first", "second"]


def test_a_freed_key_holds_for_a_folder_that_is_put_back(relay, alice, bob):
    alice.send("bob", "first", id="K")
    alice.forget("bob")
    alice = relay.copy_home(alice, "copy")
    second = alice.send("bob", "second", id="K")
    assert relay.put_back(alice, "copy").send("bob", "second", id="K").id == second.id


@pytest.mark.parametrize("count", [1, 12])
def test_mail_for_somebody_who_unregisters_fails_within_the_hour(relay, alice, bob, count):
    alice.send_many("bob", ["too late"] * count)
    relay.clock.now += 300
    alice.sync()
    bob.unregister()
    relay.clock.now += 3600
    alice.sync()
    outcomes = [(message.status, message.reasons) for message in alice.outbox()]
    assert outcomes == [("failed", {"bob": "unknown_recipient"})] * count


def test_mail_waits_for_somebody_who_has_yet_to_find_a_rebuilt_relay(relay, alice, bob, acquainted):
    alice.send("bob", "lost with the relay")
    relay.stop()
    shutil.rmtree(relay.folder / "relay")
    relay.start()
    alice.set_relay(relay.address, new_pin=True)
    relay.clock.now += DAY
    alice.sync()
    bob.set_relay(relay.address, new_pin=True)
    relay.clock.now += DAY
    relay.settle(alice, bob)
    assert received(bob) == ["hello", "lost with the relay"]


def test_writing_to_a_group_that_all_others_have_left_warns(relay, bob):
    heard = []
    alice = relay.register("alice", listener=heard.append)
    alice.create_group("team", ["bob"])
    alice.send("+team", "anybody?")
    bob.leave_group("team")
    assert [event.event for event in heard if isinstance(event, Warned)] == ["one_admin"]
    heard.clear()
    alice.send("+team", "anybody at all?")
    assert [event.event for event in heard if isinstance(event, Warned)] == ["nobody_else"]


def test_status_counts_a_backlog_without_taking_it_all_in(relay, alice, bob, monkeypatch):
    alice.send_many("bob", ["text"] * (calls.MAX_BATCH + 10))
    status = bob.status()
    assert (status.unread, status.waiting) == (calls.MAX_BATCH + 10, 10)
    status = bob.status()
    assert (status.unread, status.waiting) == (calls.MAX_BATCH + 10, 0)


def test_a_closed_pipe_ends_a_command_as_it_ends_other_tools(relay, shell):
    relay.register("alice", home="home").send("alice", "long " * 50_000)
    history = shell.start("history", "--json", stdout=subprocess.PIPE)
    history.stdout.read(1)
    history.stdout.close()
    assert (history.wait(), history.stderr.read()) == (-signal.SIGPIPE, "")


def test_a_bad_argument_is_an_ecmsg_error(relay, alice, bob, tmp_path):
    (file := tmp_path / "file").touch()
    for call in (
        lambda: alice.history(limit=2**63),
        lambda: alice.history(search="\udcff"),
        lambda: alice.unread(after=2**63),
        lambda: relay.read(alice, after=2**63),
        lambda: alice.backup(tmp_path / "absent" / "backup", "correct horse"),
        lambda: alice.check_backup("long" * 2000),
        lambda: relay.restore(tmp_path / "absent", "new"),
        lambda: relay.restore(tmp_path, "new"),
        lambda: Account.register("carol", relay=relay.address, home=file),
    ):
        with pytest.raises(EcmsgError) as caught:
            call()
        assert caught.value.hint
    with pytest.raises(EcmsgError, match="one string"):
        alice.create_group("team", "bob")
    assert alice.history(since=datetime.min) == []
    alice.send("bob", "hello")
    assert alice.history(after=2**63) == alice.history(before=-(2**64)) == []
