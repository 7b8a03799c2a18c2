"""Only so many of an account's connections hold the relay's memory at once."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from ecmsg.errors import Refused, RelayAway
from ecmsg.protocol import calls
from ecmsg.server import turns
from ecmsg.server.turns import Turns
from ecmsg.transport.pyro import MAX_FRAME, SERIALIZER_ID, message
from tests.server.devices import refused
from tests.server.test_stalled_runs import CHUNK, stalled
from tests.support.shell import until


@pytest.fixture
def node(relays, monkeypatch):
    """One with a single turn of each kind."""
    monkeypatch.setattr(turns, "RUNS_AT_ONCE", 1)
    monkeypatch.setattr(turns, "CALLS_AT_ONCE", 1)
    return relays.start()


@pytest.fixture
def impatience(monkeypatch):
    return lambda: monkeypatch.setattr(turns, "PATIENCE_SECONDS", 0)


def test_a_stalled_run_holds_back_only_its_own_accounts_runs(node, alice, bob, impatience):
    whole, blob = alice.upload(b"a file"), alice.begin()
    alice.deposit(bob.parcel(b"offer", whole))
    with stalled(node, alice, blob, 1):
        assert (bob.chunk(whole), alice.letters()) == (b"a file", [])
        until(lambda: not len(node.relay.call_turns))
        impatience()
        with refused("rate_limited"):
            alice.put(blob, 0, [CHUNK])


def test_a_run_goes_on_once_it_has_its_turn(node, alice):
    whole, blob = alice.upload(b"a file"), alice.begin()
    with ThreadPoolExecutor() as pool:
        with stalled(node, alice, blob, 1):
            chunk = pool.submit(alice.chunk, whole)
            until(lambda: len(node.relay.run_turns) == 2)
        assert chunk.result() == b"a file"


def test_a_stalled_frame_holds_back_only_its_own_accounts_calls(node, alice, bob, impatience):
    header = message.Message(message.MSG_INVOKE, b"", SERIALIZER_ID, 0, 1)
    header.data_size, slow = MAX_FRAME, alice.again().connection
    slow._frames.send(header.to_bytes())
    until(lambda: len(node.relay.call_turns))
    impatience()
    assert bob.letters() == []
    with pytest.raises(RelayAway):
        alice.letters()
    slow.close()
    until(lambda: not len(node.relay.call_turns))
    assert alice.again().letters() == []


@pytest.mark.parametrize("padding", [0, 2**20])
def test_a_long_poll_gives_up_its_turn_unless_it_is_large(node, alice, bob, padding):
    padded = type("Wait", (dict,), {})(seconds=60, padding=bytes(padding))
    woken = alice.connection.start(padded, 60)
    until(lambda: len(node.relay.waiters))
    assert len(node.relay.call_turns) == bool(padding)
    bob.deposit(alice.parcel())
    assert woken() == calls.Woken(True)


def test_turns_go_in_order_and_one_that_is_given_up_lets_nobody_in(impatience):
    line, served = Turns(1), []

    def wait(number):
        with line.taking("alice"):
            served.append(number)

    threads = [threading.Thread(target=wait, args=(number,)) for number in range(3)]
    with line.taking("alice"):
        for number, thread in enumerate(threads, 2):
            thread.start()
            until(lambda count=number: len(line) == count)
        impatience()
        with pytest.raises(Refused), line.taking("alice"):
            served.append("out of turn")
        assert served == []
    for thread in threads:
        thread.join()
    assert (served, len(line)) == ([0, 1, 2], 0)
