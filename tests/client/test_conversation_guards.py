"""Changes to messages that come from the wrong party, at the wrong time or with odd values."""



from ecmsg.protocol.amendments import Erasure
from ecmsg.protocol.content import MAX_TIME, Kind, Ref
from ecmsg.protocol.encoding import encode
from tests.support.world import events, forge, me


def said(account):
    return [m for m in account.history() if m.kind != "notice"]


def ref_of(author, message):
    return Ref(me(author).profile.card.fingerprint, bytes.fromhex(message.id))


def test_another_devices_erasure_leaves_unread_notices(relay, alice, bob):
    laptop = relay.link(bob, "laptop")
    alice.send("bob", "hello")
    relay.read(bob)
    alice.set_timer("bob", 60)
    forge(laptop, [], Kind.ERASURE, encode(Erasure([], "alice", MAX_TIME)))
    assert events(relay.read(bob)) == ["timer_changed"]
    assert said(bob) == []
