import pytest

from ecmsg.errors import EcmsgError, KeyChanged, Refused, WeakCurve, WrongPin
from ecmsg.protocol.content import Kind
from ecmsg.protocol.encoding import encode
from ecmsg.protocol.facts import TRUST, Trust
from ecmsg.protocol.snapshot import Snapshot
from tests.support.world import events, forge, me, received, statuses


@pytest.fixture
def new_bob(relay, alice, bob, acquainted):
    relay.remove("bob")
    return relay.register("bob", home="new-bob")


def test_nothing_goes_to_a_changed_key(relay, alice, new_bob):
    for _ in range(2):
        with pytest.raises(KeyChanged) as caught:
            alice.send("bob", "for the old bob")
        assert "ecmsg trust bob" in caught.value.hint
    alice.trust("bob")
    alice.send("bob", "for the new bob")
    relay.clock.now += 10**6
    relay.settle(alice, new_bob)
    assert received(new_bob) == ["for the new bob"]
    assert statuses(alice) == ["delivered", "failed", "delivered"]


def test_mail_from_a_new_key_is_set_aside_announced_and_not_lost(relay, alice, new_bob):
    new_bob.send("alice", "it is me")
    new_bob.set_timer("alice", 1)
    new_bob.create_group("trap", ["alice"])
    assert [message.event for message in relay.read(alice)] == ["key_changed"]
    assert (alice.groups(), relay.take(new_bob)) == ([], [])
    [contact] = alice.contacts()
    assert (contact.trust, contact.quarantined) == ("changed", 3)
    number = new_bob.contact("alice").safety_number
    assert contact.new_safety_numbers == (number,)
    with pytest.raises(EcmsgError, match="NEW key"):
        alice.verify("bob", number)
    assert alice.trust("bob", number).trust == "verified"
    assert [m.text for m in relay.read(alice) if m.verified] == ["it is me"]
    new_bob.sync()
    assert statuses(new_bob) == ["delivered"]


def test_trust_accepts_only_the_card_that_was_shown(relay, alice, new_bob):
    shown = alice.contact("bob").new_safety_numbers[0]
    relay.remove("bob")
    relay.register("bob", home="third-bob").send("alice", "no, me")
    alice.sync()
    with pytest.raises(EcmsgError, match="several"):
        alice.trust("bob")
    assert alice.trust("bob", shown).safety_number == shown
    assert relay.texts(alice) == []


def test_a_safety_number_with_any_spacing(relay, alice, bob):
    number = bob.contact("alice").safety_number
    for wrong in (number[:-1], number[:-1] + str(9 - int(number[-1]))):
        with pytest.raises(EcmsgError):
            alice.verify("bob", wrong)
    assert alice.contact("bob").trust == "unverified"
    for typed in (number.replace(" ", ""), "\ufeff" + number.replace(" ", "\r\n\u00a0-")):
        assert alice.verify("bob", typed).trust == "verified"


def test_a_weak_curve_needs_consent_for_each_contact(relay, alice):
    weak = relay.register("dave", curve="P-192")
    with pytest.raises(WeakCurve):
        alice.send("dave", "hello")
    weak.send("alice", "weakly signed")
    assert events(relay.read(alice)) == ["weak_curve"]
    with pytest.raises(WeakCurve):
        alice.trust("dave")
    alice.trust("dave", allow_weak_curve=True)
    assert relay.texts(alice) == ["weakly signed"]
    assert alice.send("dave", "hello").status == "sent"


def test_a_blocked_sender_is_dropped_and_learns_nothing(relay, alice, bob):
    alice.block("bob")
    bob.send("alice", "unwanted")
    assert relay.read(alice) == relay.take(bob) == []
    alice.unblock("bob")
    bob.send("alice", "sorry")
    assert [message.text for message in relay.read(alice)] == ["sorry"]


def test_a_contact_cannot_send_what_only_own_devices_may(relay, alice, bob, carol):
    facts = [TRUST.fact(1, Trust(me(carol).profile.encoded, True, True), "carol")]
    forge(bob, ["alice"], Kind.SNAPSHOT, encode(Snapshot([me(carol).profile.encoded], facts)))
    forge(bob, ["alice"], Kind.FACTS, encode(facts))
    alice.sync()
    assert [contact.name for contact in alice.contacts()] == ["bob"]


def test_a_name_that_left_the_relay(relay, alice, bob, acquainted):
    relay.remove("bob")
    with pytest.raises(EcmsgError, match="nobody named bob"):
        alice.send("bob", "anyone?")
    with pytest.raises(Refused, match="removed this account"):
        bob.sync()
    assert received(bob) == ["hello"]


def test_replace_makes_a_new_identity_and_keeps_history(relay, alice, bob, acquainted):
    with pytest.raises(Refused, match="taken"):
        relay.register("bob", replace=True)
    assert bob.send("alice", "still the old key").status == "sent"
    relay.settle(alice, bob)
    relay.remove("bob")
    bob = relay.register("bob", replace=True, curve="P-384")
    assert (received(bob), len(bob.contacts())) == (["hello"], 1)
    bob.send("alice", "new key")
    alice.sync()
    assert alice.trust("bob").curve == "P-384"
    assert received(alice) == ["still the old key", "new key"]


def test_a_rebuilt_relay_keeps_keys_contacts_and_outbox(relay, alice, bob, acquainted):
    alice.send("bob", "lost with the old relay")
    relay.start(data="rebuilt")
    with pytest.raises(WrongPin):
        alice.sync()
    with pytest.raises(WrongPin):
        alice.set_relay(relay.address)
    alice.set_relay(relay.address, new_pin=True)
    bob.set_relay(relay.address, new_pin=True)
    relay.settle(alice, bob)
    assert [message.text for message in relay.read(bob)] == ["lost with the old relay"]


def test_a_folder_in_use_twice_is_warned_of(relay, alice):
    alice, heard = relay.copy_home(alice, "twin"), []
    for home in ("alice", "twin") * 3:
        with relay.open("alice", home=home, listener=heard.append) as account:
            account.sync()
    assert "copied" in events(alice.history())
    assert any("TWO PLACES" in getattr(event, "text", "") for event in heard)


def test_late_mail_from_a_replaced_key_does_not_bring_it_back(relay, alice, bob, acquainted):
    bob.send("alice", "from the old key")
    delayed = relay.take(alice)
    relay.remove("bob")
    relay.register("bob", home="new-bob").send("alice", "new")
    alice.sync()
    number = alice.trust("bob").safety_number
    relay.put(alice, delayed)
    assert relay.texts(alice) == ["new"]
    with pytest.raises(EcmsgError, match="replaced earlier"):
        alice.trust("bob")
    assert alice.trust("bob", number).trust == "verified"


def test_mail_that_waits_from_the_old_key_is_taken_in_before_the_new_is_trusted(
    relay, alice, bob, acquainted
):
    bob.send("alice", "from the old key")
    relay.remove("bob")
    relay.register("bob", home="new bob")
    assert alice.contact("bob").trust == "changed"
    alice.trust("bob")
    assert relay.texts(alice) == ["from the old key"]
    assert [contact.trust for contact in alice.contacts()] == ["unverified"]


def test_trust_accepts_no_key_that_only_the_waiting_mail_brings(relay, alice, bob, acquainted):
    [before] = alice.contacts()
    relay.remove("bob")
    relay.register("bob", home="new bob").send("alice", "from a key that was never shown")
    assert alice.trust("bob").fingerprint == before.fingerprint
    assert relay.texts(alice) == []
    assert [contact.trust for contact in alice.contacts()] == ["changed"]
