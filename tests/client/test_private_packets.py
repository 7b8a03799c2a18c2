"""What a packet says beside its contents, and to whom."""

import pytest

from ecmsg.protocol import envelope
from ecmsg.protocol.content import Packet
from ecmsg.protocol.encoding import decode
from tests.support.world import events


@pytest.mark.slow
def test_only_our_own_devices_hear_of_our_latest_decision(relay, alice, bob, monkeypatch):
    def seal(me, session, plaintext, *rest):
        packets.append(decode(plaintext, Packet))
        return real(me, session, plaintext, *rest)

    laptop = relay.link(alice, "laptop")
    relay.register("mallory")
    alice.block("mallory")
    relay.settle(alice, laptop)
    packets, real = [], envelope.seal
    monkeypatch.setattr(envelope, "seal", seal)
    alice.send("bob", "hello")
    assert sorted(p.decided.subject if p.decided else "" for p in packets) == ["", "mallory"]
    assert events(relay.read(laptop)) == []
