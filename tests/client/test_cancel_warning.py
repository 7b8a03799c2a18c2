"""A cancel says so whenever the relay has not heard of it."""

import io

import pytest

from ecmsg.client import Warned
from ecmsg.errors import RelayAway
from ecmsg.protocol import calls
from tests.support.world import intercept


@pytest.mark.parametrize("kind", ["text", "file"])
def test_a_relay_that_goes_away_midway_is_warned_of(relay, bob, monkeypatch, kind):
    def hook(request, send):
        if isinstance(request, calls.Deposit | calls.BarReaders):
            raise RelayAway("cut")
        return send()

    heard = []
    alice = relay.register("alice", listener=heard.append)
    if kind == "text":
        sent = alice.send("bob", "oops")
    else:
        sent = alice.send_file("bob", io.BytesIO(b"oops"), name="oops")
    intercept(monkeypatch, hook)
    alice.cancel(sent.id)
    assert [event.event for event in heard if isinstance(event, Warned)] == ["relay_not_told"]
