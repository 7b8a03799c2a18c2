"""A command asks no more of the relay than it must. Each try at an absent one costs a timeout."""

import io
import threading
import time

import pytest

from ecmsg.client.sync import scheduler
from ecmsg.protocol import calls
from ecmsg.transport.dialer import Connection
from tests.support.world import intercept


def test_an_absent_relay_is_dialled_once_for_each_action(relay, alice, bob, monkeypatch):
    def dial(self, *arguments):
        dialled.append(name)
        real(self, *arguments)

    alice.create_group("team", ["bob"])
    text = alice.send("bob", "hello")
    file = alice.send_file("bob", io.BytesIO(b"a"), name="a")
    relay.stop()
    dialled, real = [], Connection.__init__
    monkeypatch.setattr(Connection, "__init__", dial)
    actions = {
        "send": lambda: alice.send("bob", "text"),
        "send to a new name": lambda: alice.send("carol", "text"),
        "send_file": lambda: alice.send_file("bob", io.BytesIO(b"b"), name="b"),
        "edit": lambda: alice.edit(text.id, "hullo"),
        "mute": lambda: alice.mute("bob"),
        "backfill": lambda: alice.backfill("bob"),
        "cancel a text": lambda: alice.cancel(text.id),
        "cancel a file": lambda: alice.cancel(file.id),
        "remove_from_all_groups": lambda: alice.remove_from_all_groups("bob"),
        "add_member": lambda: alice.add_member("team", "bob"),
        "status": alice.status,
    }
    for name in actions:
        actions[name]()
    assert dialled == list(actions)


@pytest.fixture
def asked(monkeypatch):
    """The kind of each call that is made from here on."""
    kinds = []
    intercept(monkeypatch, lambda request, send: kinds.append(type(request)) or send())
    return kinds


def test_what_is_only_queued_takes_no_call(relay, alice, bob, acquainted, tmp_path, asked):
    (path := tmp_path / "a").write_text("a")
    sent = alice.send("bob", "text", flush=False)
    alice.send_file("bob", path, flush=False)
    alice.forward(sent.id, "bob", flush=False)
    alice.edit(sent.id, "other", flush=False)
    alice.react(sent.id, "👍", flush=False)
    alice.pin(sent.id, flush=False)
    alice.mute("bob", flush=False)
    alice.cancel(alice.send("bob", "never", flush=False).id)
    alice.delete(sent.id, flush=False)
    alice.forget("bob", flush=False)
    assert asked == []


def test_with_nothing_new_a_command_makes_only_its_own_calls(relay, alice, bob, acquainted, asked):
    alice.sync()
    assert asked == [calls.Fetch]
    asked.clear()
    alice.send("bob", "text")
    assert asked == [calls.Fetch, calls.Deposit]
    asked.clear()
    alice.status()
    assert asked == [calls.Fetch, calls.GetUsage]
    asked.clear()
    alice.accept("bob")
    alice.trust("bob")
    assert calls.LookUp not in asked


def test_a_relay_that_never_holds_a_poll_is_not_hammered(relay, bob, monkeypatch):
    def at_once(request, send):
        kinds.append(type(request))
        return calls.Woken(False) if isinstance(request, calls.Wait) else send()

    kinds, began = [], time.monotonic()
    intercept(monkeypatch, at_once)
    assert relay.read(bob, wait=0.15) == []
    assert kinds.count(calls.Wait) <= 1 + 2 * (time.monotonic() - began)


def test_a_download_that_outlasts_its_head_start_is_not_begun_again(relay, alice, bob, monkeypatch):
    def slow(request, send):
        if isinstance(request, calls.GetChunks):
            runs.append(request)
            behind.wait(30)
            time.sleep(0.2)
        return send()

    alice.send_file("bob", io.BytesIO(b"a"), name="a")
    alice.send("bob", "behind")
    runs, behind = [], threading.Event()
    monkeypatch.setattr(scheduler, "HEAD_START_SECONDS", 0.01)
    intercept(monkeypatch, slow)
    for message in bob.receive(out=relay.out):
        if message.text == "behind":
            behind.set()
    assert ((relay.out / "a").read_bytes(), len(runs)) == (b"a", 1)
