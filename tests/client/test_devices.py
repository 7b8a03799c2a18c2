import io
import threading
from queue import Queue

import pytest

from ecmsg.client import Account
from ecmsg.client.actions import devices
from ecmsg.errors import EcmsgError, Refused
from ecmsg.protocol import calls, linking
from ecmsg.protocol.content import Kind
from ecmsg.protocol.linking import LinkCode
from tests.support.world import (
    DAY,
    device_id,
    events,
    forge,
    intercept,
    me,
    received,
    statuses,
)


def texts(account):
    return [(m.sender, m.to, m.text) for m in account.history() if m.kind == "text"]


@pytest.mark.slow
def test_a_new_device_gets_contacts_groups_and_history_but_no_identity_key(
    relay, alice, bob, acquainted
):
    number = alice.verify("bob", bob.contact("alice").safety_number).safety_number
    alice.create_group("team", ["bob"])
    alice.block("mallory")
    laptop = relay.link(alice, "laptop")
    assert (texts(laptop), laptop.groups()) == (texts(alice), alice.groups())
    assert [(c.name, c.trust) for c in laptop.contacts()] == [("bob", "verified")]
    assert laptop._store.read().settings.identity_key is None
    assert [(d.label, d.current) for d in laptop.devices()] == [("first", False), ("laptop", True)]
    assert "new_device" in events(relay.read(bob))
    assert bob.contact("alice").safety_number == number
    with pytest.raises(EcmsgError, match="first device"):
        laptop.remove_device("first")
    with pytest.raises(Refused, match="link code"):
        Account.link(relay.last_code, home=relay.folder / "again")


@pytest.mark.slow
def test_three_devices_a_side_in_a_group_on_mixed_curves(relay, alice, carol):
    bob = relay.register("bob", curve="M-383")
    ours = [alice, *(relay.link(alice, f"alice{n}") for n in (1, 2))]
    theirs = [bob, *(relay.link(bob, f"bob{n}") for n in (1, 2))]
    everyone = [*ours, *theirs, carol]
    ours[1].create_group("team", ["bob", "carol"])
    relay.settle(*everyone)
    for number, sender in enumerate(everyone):
        sender.send("+team", str(number))
    ours[2].send_file("bob", io.BytesIO(b"data"), name="f")
    for device in everyone:
        relay.read(device)
    relay.settle(*everyone)
    for device in everyone:
        assert sorted(text for _, _, text in texts(device)) == list("0123456")
        assert set(statuses(device)) == {"delivered"}
    for device in ours[:2] + theirs:
        assert [m.path.read_bytes() for m in device.history() if m.kind == "file"] == [b"data"]
    assert relay.chunk_files() == []


@pytest.mark.slow
def test_decisions_follow_to_the_other_devices(relay, alice, bob, carol):
    laptop = relay.link(alice, "laptop")
    laptop.verify("bob", bob.contact("alice").safety_number)
    laptop.block("carol")
    laptop.set_timer("bob", 60)
    alice.sync()
    carol.send("alice", "unwanted")
    assert relay.texts(alice) == []
    assert alice.contact("bob").trust == "verified"
    assert [c.timer for c in alice.conversations() if c.name == "bob"] == [60]


@pytest.mark.slow
def test_an_absent_device_holds_nobody_up_and_catches_up(relay, alice, bob):
    laptop = relay.link(bob, "laptop")
    relay.start("mailbox-envelopes=3")
    for day in range(6):
        assert alice.send("bob", str(day)).status == "sent"
        relay.settle(bob, alice)
        relay.clock.now += 4 * DAY
    assert (set(statuses(alice)), alice.outbox()) == ({"delivered"}, [])
    relay.settle(laptop, alice)
    assert received(laptop) == received(bob) == list("012345")


@pytest.mark.slow
def test_a_removed_device_is_cut_off_and_told_why(relay, alice, bob, acquainted):
    laptop = relay.link(bob, "laptop")
    relay.settle(alice, bob, laptop)
    laptop.send("alice", "sent in good time")
    bob.remove_device(laptop.devices()[1].id[:8])
    with pytest.raises(Refused, match="device was removed"):
        laptop.sync()
    alice.send("bob", "later")
    assert relay.take(laptop) == []
    assert relay.texts(bob)[-1] == "later"
    assert received(alice) == ["sent in good time"]


@pytest.mark.slow
def test_an_old_device_list_is_refused_from_anyone(relay, alice, bob, acquainted):
    laptop = relay.link(bob, "laptop")
    relay.settle(alice, bob, laptop)
    [old] = relay.database.query("SELECT number, profile FROM accounts WHERE name = 'bob'")
    laptop.send("alice", "held back by the relay")
    withheld = relay.take(alice)
    bob.remove_device("laptop")
    relay.settle(alice, bob)
    forge(bob, ["alice"], Kind.PROFILE, old[1])
    relay.put(alice, withheld)
    relay.sql("UPDATE accounts SET number = ?, profile = ? WHERE name = 'bob'", *old)
    relay.sql("INSERT INTO devices (id, name) VALUES (?, 'bob')", device_id(laptop))
    assert alice.contact("bob").devices == 1
    alice.send("bob", "not for the laptop")
    assert relay.take(laptop) == []
    assert received(alice) == []


def _adding(account):
    """The code, and a function that gives the error with which the adding ended."""
    codes, errors = Queue(), Queue()

    def add():
        try:
            account.add_device(codes.put)
        except EcmsgError as error:
            errors.put(error)

    threading.Thread(target=add, daemon=True).start()
    return codes.get(timeout=30), lambda: errors.get(timeout=30)


def test_a_code_expires(relay, alice):
    code, error = _adding(alice)
    relay.clock.now += linking.LIFETIME + 1
    assert "expired" in str(error())
    with pytest.raises(Refused):
        Account.link(code, home=relay.folder / "late")
    assert len(alice.devices()) == 1


def test_the_relay_cannot_slip_in_a_device(relay, alice, monkeypatch):
    seen = []
    intercept(monkeypatch, lambda request, send: (seen.append(request), send())[1])
    code, error = _adding(alice)
    parsed = LinkCode.parse(code)
    guess = LinkCode(
        parsed.host, parsed.port, parsed.pin, "alice", "x", parsed.fingerprint, parsed.slot
    )
    device = next(iter(me(alice).profile.devices.values()))
    relay.sql("UPDATE links SET request = ?", guess.seal_request(device))
    assert "nothing was added" in str(error())
    assert len(alice.devices()) == 1
    assert {call.slot for call in seen if isinstance(call, calls.OpenLink)} == {parsed.slot}
    assert parsed.slot != parsed.secret


@pytest.mark.slow
def test_the_limit_on_devices(relay, alice, monkeypatch):
    monkeypatch.setattr(devices, "MAX_DEVICES", 2)
    relay.link(alice, "second")
    with pytest.raises(EcmsgError, match="at most 2"):
        alice.add_device(print)


@pytest.mark.slow
def test_a_restore_replaces_a_lost_device_and_unreceipted_mail_arrives(
    relay, alice, bob, acquainted, tmp_path
):
    number = alice.contact("bob").safety_number
    bob.backup(tmp_path / "backup", "correct horse")
    laptop = relay.link(bob, "laptop")
    alice.send("bob", "while it was lost")
    alice.send_file("bob", io.BytesIO(b"data"), name="f")
    restored = relay.restore(tmp_path / "backup", "restored")
    alice.sync()
    *_, text, file = relay.read(restored)
    assert (text.text, file.path.read_bytes()) == ("while it was lost", b"data")
    assert received(restored)[0] == "hello"
    assert [device.label for device in restored.devices()] == ["restored", "laptop"]
    assert alice.contact("bob").safety_number == number
    assert (relay.texts(laptop), received(laptop)[-1]) == ([], "while it was lost")
    with pytest.raises(Refused, match="device was removed"):
        bob.sync()
