"""Real accounts given mail in an odd order, or contents that no command would make."""

import pytest

from ecmsg.client.sync import prekeys
from ecmsg.protocol.channel import GRACE_SECONDS
from ecmsg.protocol.content import Kind
from ecmsg.protocol.encoding import MAX_COUNT, encode
from ecmsg.protocol.facts import BLOCKED, TIMER, TRUST, Trust
from ecmsg.protocol.roster import Role, Roster, Seat
from ecmsg.protocol.snapshot import Snapshot
from ecmsg.protocol.summary import Summary
from tests.support.world import forge, me, received, statuses


@pytest.fixture
def pair(relay, monkeypatch):
    monkeypatch.setattr(prekeys, "STOCK", 4)
    alice, bob = relay.register("alice"), relay.register("bob")
    alice.send("bob", "hello")
    relay.read(bob)
    relay.settle(alice, bob)
    return alice, bob


def test_a_new_message_that_a_repeat_overtakes_is_read_at_once(relay, pair):
    alice, bob = pair
    alice.send("bob", "repeated")
    bob.sync()
    relay.take(alice)
    relay.clock.now += GRACE_SECONDS + 1
    alice.send("bob", "new")
    assert relay.texts(bob) == ["repeated", "new"]


def test_a_message_whose_key_went_too_soon_is_sent_again(relay, pair):
    alice, bob = pair
    alice.send("bob", "overtaken")
    delayed = relay.take(bob)
    bob.send("alice", "this brings a bare receipt")
    relay.settle(alice, bob)
    relay.put(bob, delayed)
    bob.sync()
    relay.clock.now += GRACE_SECONDS + 1
    relay.settle(alice, bob)
    assert [message.text for message in relay.read(bob)] == ["overtaken"]
    assert set(statuses(alice)) == {"delivered"}


@pytest.mark.slow
def test_a_stranger_does_not_vouch_for_the_devices_that_a_restore_kept(relay, pair, tmp_path):
    alice, bob = pair
    laptop, stranger = relay.link(bob, "laptop"), relay.register("mallory")
    bob.backup(tmp_path / "backup", "correct horse")
    bob = relay.restore(tmp_path / "backup", "restored")
    relay.take(laptop)
    answer = Summary(me(stranger).profile.encoded, answer=True)
    forge(stranger, ["bob"], Kind.SUMMARY, encode(answer))
    bob.send("alice", "not yet for the laptop")
    assert "bob" not in dict(relay.take(laptop))
    relay.settle(alice, bob)
    assert "bob" in dict(relay.take(laptop))


@pytest.mark.slow
def test_a_linked_device_cannot_spoil_the_backups(relay, pair, tmp_path):
    alice, bob = pair
    laptop = relay.link(bob, "laptop")
    for fact in (
        BLOCKED.fact(MAX_COUNT, False, "carol"),
        TRUST.fact(MAX_COUNT, Trust(me(alice).profile.encoded, False, False), "alice"),
        TRUST.fact(9, Trust(b"no card", False, False), "dave"),
        TIMER.fact(MAX_COUNT, 0, scope="alice"),
        TIMER.fact(1, 60),
    ):
        forge(laptop, ["bob"], Kind.SNAPSHOT, encode(Snapshot(facts=[fact])))
        forge(laptop, ["bob"], Kind.FACTS, encode([fact]))
    bob.sync()
    bob.block("carol")
    bob.verify("alice", alice.contact("bob").safety_number)
    bob.set_timer("alice", 60)
    bob.backup(tmp_path / "backup", "correct horse")
    assert received(relay.restore(tmp_path / "backup", "restored")) == ["hello"]


@pytest.mark.slow
def test_nonsense_of_every_kind_changes_nothing_and_holds_up_no_mail(relay, pair):
    alice, bob = pair
    group = bytes.fromhex(bob.create_group("team", ["alice"]).id)
    relay.settle(alice, bob)
    before, card = bob.groups(), me(alice).profile.card
    other_group = Roster(
        card.fingerprint, bytes(16), "team", [Seat("alice", card.fingerprint, 9, Role.ADMIN)]
    )
    for kind in Kind:
        for body, fields in (
            (b"\xc1", {"to": "bob"}),
            (b"\x91" * 5000, {"group": group, "epoch": MAX_COUNT}),
            (encode(other_group), {"group": group, "to": "bob", "signature": bytes(64)}),
        ):
            forge(alice, ["bob"], kind, body, **fields)
    forge(alice, ["bob"], Kind.TEXT, b"for another", to="carol")
    forge(alice, ["bob"], Kind.FACTS, encode([TIMER.fact(MAX_COUNT, 1)]), to="bob")
    alice.send("bob", "still here")
    assert relay.texts(bob) == ["still here"]
    assert bob.groups() == before
    assert {conversation.timer for conversation in bob.conversations()} == {0}
