"""The account's record: how own devices share decisions, and how a new first one gets them."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from ecmsg.client import Warned
from ecmsg.client.mail.people import trust
from ecmsg.curves import get_curve
from ecmsg.errors import EcmsgError, KeyChanged, Refused, RelayAway
from ecmsg.protocol import calls, record
from ecmsg.protocol.identity import new_identity
from tests.support.record import blocked, pages, serve
from tests.support.shell import until
from tests.support.world import DAY, events, flipped, intercept, received


def standing(account):
    return {c.name: c.trust for c in account.contacts()}


def verify(account, name):
    account.verify(name, account.contact(name).safety_number)


def calls_of(monkeypatch, work):
    made = []
    with monkeypatch.context() as patch:
        intercept(patch, lambda request, send: made.append(type(request)) or send())
        work()
    return made


@pytest.fixture
def laptop(relay, alice):
    laptop = relay.link(alice, "laptop")
    relay.settle(alice, laptop)
    return laptop


# A new first device


def test_a_recovery_knows_whom_it_has_verified_and_blocked(relay, alice, bob, carol):
    pest = relay.register("pest")
    pest.send("alice", "buy this")
    verify(alice, "bob")
    alice.block("pest")
    relay.remove("bob")
    impostor = relay.register("bob", home="impostor")
    first = relay.recover(alice.recovery_code(), "new")
    with pytest.raises(KeyChanged):
        first.send("bob", "a secret")
    pest.send("alice", "buy this again")
    relay.settle(first, impostor, pest, carol)
    assert received(impostor) == received(first) == []
    assert (standing(first).keys(), blocked(first)) == ({"bob", "pest"}, {"pest"})
    assert "record_read" in events(first.history())


def test_a_first_seen_key_outlasts_a_recovery_too(relay, alice, bob):
    alice.send("bob", "hello")
    relay.remove("bob")
    relay.register("bob", home="impostor")
    with pytest.raises(KeyChanged):
        relay.recover(alice.recovery_code(), "new").send("bob", "a secret")


def test_the_first_message_after_a_restore_has_the_timer_and_the_members(
    relay, alice, bob, carol, save
):
    alice.create_group("team", ["bob", "carol"])
    alice, go_back = save(alice)
    alice.set_timer("+team", 3600)
    alice.remove_member("team", "carol")
    sent = go_back().send("+team", "at once")
    assert (sent.recipients.keys(), sent.timer) == ({"bob"}, 3600)
    assert relay.texts(carol) == []


def test_a_restored_member_knows_what_the_admin_had_changed(relay, alice, bob, carol):
    relay.register("dave")
    bob.create_group("team", ["alice", "carol"])
    alice.sync()
    alice.backup(relay.folder / "backup", "correct horse")
    bob.remove_member("team", "carol")
    bob.add_member("team", "dave")
    alice.sync()
    restored = relay.restore(relay.folder / "backup", "restored")
    assert restored.send("+team", "at once").recipients.keys() == {"bob", "dave"}


def test_a_restore_that_has_not_read_the_record_queues_nothing(relay, alice, bob, monkeypatch):
    def cut(request, send):
        if isinstance(request, calls.ReadRecord):
            raise RelayAway("cut")
        return send()

    alice.backup(relay.folder / "backup", "correct horse")
    alice.set_timer("bob", 3600)
    intercept(monkeypatch, cut)
    with pytest.raises(RelayAway):
        relay.restore(relay.folder / "backup", "restored")
    restored = relay.open("alice", home="restored")
    with pytest.raises(EcmsgError) as error:
        restored.send("bob", "too early")
    assert (error.value.code, restored.outbox()) == ("restore_unfinished", [])
    monkeypatch.undo()
    assert restored.send("bob", "in time").timer == 3600


@pytest.mark.parametrize("fault", ["withheld", "altered", "first page left out"])
def test_a_recovery_without_the_whole_record_says_so_and_catches_up(relay, alice, bob, fault):
    alice.create_group("team", ["bob"])
    bob.sync()
    whole = pages(relay)
    altered = [flipped(page, 700) for page in whole]
    serve(relay, {"withheld": [], "altered": altered}.get(fault, whole[1:]))
    first = relay.recover(alice.recovery_code(), "new")
    [notice] = (m for m in relay.read(first) if m.event == "record_missing")
    assert "verified or blocked" in notice.text
    first.send("bob", "it is me")
    relay.settle(first, bob)
    assert [group.admins for group in first.groups()] == [("alice",)]


def test_an_old_record_takes_nothing_from_a_newer_backup(relay, alice, bob, carol):
    alice.create_group("team", ["bob", "carol"])
    alice.block("bob")
    old = pages(relay)
    alice.unblock("bob")
    alice.remove_member("team", "carol")
    alice.backup(relay.folder / "backup", "correct horse")
    serve(relay, old)
    restored = relay.restore(relay.folder / "backup", "restored")
    recovered = relay.recover(restored.recovery_code(), "recovered")
    for device in restored, recovered:
        assert (blocked(device), device.groups()[0].members) == (set(), ("alice", "bob"))


def test_a_new_identity_key_begins_a_new_record(relay, alice, bob):
    alice.block("bob")
    relay.remove("alice")
    assert pages(relay) == []
    renewed = relay.register("alice", replace=True)
    assert blocked(relay.recover(renewed.recovery_code(), "new")) == {"bob"}


# Between running devices


def test_a_decision_reaches_the_other_device_with_no_mail(relay, alice, bob, laptop):
    before = relay.deposits()
    laptop.block("bob")
    assert relay.deposits() == before
    bob.send("alice", "after the block")
    assert (relay.texts(alice), blocked(alice)) == ([], {"bob"})


def test_a_waiting_device_is_woken(relay, alice, bob, laptop):
    stop = threading.Event()
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(laptop.stay_online, stop)
        try:
            until(lambda: len(relay.node.relay.waiters))
            alice.block("bob")
            until(lambda: blocked(laptop))
        finally:
            stop.set()
        waiting.result()


def test_mail_from_before_a_removal_is_read_before_the_record_removes(relay, alice, bob, laptop):
    alice.create_group("team", ["bob"])
    relay.settle(alice, bob, laptop)
    bob.send("+team", "my last words")
    alice.remove_member("team", "bob")
    assert relay.texts(laptop) == ["my last words"]
    assert laptop.groups()[0].members == ("alice",)


def test_an_unchanged_record_takes_no_call(relay, alice, bob, acquainted, laptop, monkeypatch):
    relay.settle(alice, bob, laptop)
    made = calls_of(monkeypatch, lambda: (alice.send("bob", "hi"), laptop.sync(), bob.sync()))
    assert calls.Deposit in made
    assert not {calls.ReadRecord, calls.WriteRecord} & set(made)


def test_what_one_device_has_recorded_the_other_does_not_write_again(relay, alice, bob, laptop):
    bob.create_group("team", ["alice"])
    alice.sync()
    before = pages(relay)
    laptop.sync()
    assert (pages(relay), len(laptop.groups())) == (before, 1)


def test_two_writers_at_once_lose_nothing(relay, alice, bob, carol, laptop, monkeypatch):
    rivals = [lambda: laptop.block("carol")]

    def overtake(request, send):
        if isinstance(request, calls.WriteRecord) and rivals:
            rivals.pop()()
        return send()

    intercept(monkeypatch, overtake)
    alice.block("bob")
    assert not rivals
    assert blocked(relay.recover(alice.recovery_code(), "new")) == {"bob", "carol"}


@pytest.mark.parametrize("skew", [-365 * DAY, 365 * DAY])
def test_a_wrong_clock_does_not_keep_a_later_decision_from_winning(relay, alice, bob, laptop, skew):
    laptop.close()
    laptop = relay.open("alice", home="laptop", clock=lambda: relay.clock() + skew)
    for device, change, result in (
        (alice, "block", {"bob"}),
        (laptop, "unblock", set()),
        (alice, "block", {"bob"}),
    ):
        getattr(device, change)("bob")
        relay.settle(alice, laptop)
        assert blocked(alice) == blocked(laptop) == result


def test_a_decision_that_loses_to_an_unseen_one_is_told_of(relay, alice, bob, laptop):
    relay.clock.now += 100
    laptop.block("bob")
    laptop.unblock("bob")
    relay.clock.now -= 100
    relay.stop()
    alice.block("bob")
    relay.start()
    assert "caught_up" in events(relay.read(alice))
    assert blocked(alice) == set()


def test_two_first_seen_keys_for_one_name_are_a_changed_key(relay, alice, bob, laptop):
    empty = pages(relay)
    alice.contact("bob")
    alice.sync()
    relay.remove("bob")
    relay.register("bob", home="impostor")
    serve(relay, empty)
    laptop.contact("bob")
    relay.settle(laptop, alice, laptop)
    recovered = relay.recover(alice.recovery_code(), "new")
    for device in alice, laptop, recovered:
        assert "key_changed" in events(device.history())


# A relay that loses, replays or forks it


def test_a_device_is_told_when_mail_comes_but_the_record_does_not(relay, alice, bob, laptop):
    alice.send("bob", "all is well")
    assert events(relay.read(laptop)) == []
    old = pages(relay)
    alice.block("pest")
    alice.send("bob", "the laptop gets a copy of this")
    serve(relay, old)
    assert events(relay.read(laptop)) == ["record_withheld"]
    alice.send("bob", "the record is whole again")
    assert (events(relay.read(laptop)), blocked(laptop)) == ([], {"pest"})


@pytest.mark.parametrize("healer", ["alice", "laptop"])
@pytest.mark.parametrize("fault", ["lost", "replayed", "junk"])
def test_any_device_writes_again_what_the_relay_lacks(relay, alice, bob, laptop, fault, healer):
    old = pages(relay)
    alice.block("bob")
    laptop.sync()
    serve(relay, {"lost": [], "replayed": old, "junk": [b"junk"]}[fault])
    (device := {"alice": alice, "laptop": laptop}[healer]).sync()
    assert blocked(device) == blocked(relay.recover(alice.recovery_code(), "new")) == {"bob"}


def test_a_fork_heals_once_the_relay_serves_one_side(relay, alice, bob, carol, laptop):
    trunk = pages(relay)
    alice.block("bob")
    serve(relay, trunk)
    laptop.block("carol")
    for device in alice, laptop:
        device.sync()
    assert blocked(alice) == blocked(laptop) == {"bob", "carol"}


@pytest.mark.parametrize("code", ["storage_full", "rate_limited"])
def test_a_change_that_the_relay_refuses_is_told_of_and_kept(relay, alice, bob, monkeypatch, code):
    def refuse(request, send):
        if isinstance(request, calls.WriteRecord):
            raise Refused("not now", code=code)
        return send()

    told = []
    alice = relay.open("alice", listener=told.append)
    intercept(monkeypatch, refuse)
    alice.mute("bob")
    assert alice.send("bob", "mail goes on").status == "sent"
    assert {event.event for event in told if isinstance(event, Warned)} == {"record_behind"}
    monkeypatch.undo()
    alice.block("bob")
    assert blocked(relay.recover(alice.recovery_code(), "new")) == {"bob"}


# Its size


@pytest.mark.slow
def test_it_is_compacted_and_a_device_that_was_away_catches_up(relay, alice, bob, carol, laptop):
    alice.block("carol")
    for _ in range(calls.MAX_RECORD_PAGES // 2 + 1):
        alice.unblock("bob")
        alice.block("bob")
    assert len(pages(relay)) < calls.MAX_RECORD_PAGES // 2
    laptop.sync()
    assert blocked(laptop) == {"bob", "carol"}


@pytest.mark.slow
def test_a_strangers_groups_do_not_crowd_out_a_decision(relay, alice, bob, laptop, monkeypatch):
    monkeypatch.setattr(record, "MAX_PAGE_ENTRIES_SIZE", 1500)
    verify(alice, "bob")
    alice.create_group("mine", [])
    for number in range(8):
        bob.create_group(f"spam{number}", ["alice"])
    relay.settle(alice, laptop)
    serve(relay, [])
    relay.settle(alice, laptop)
    written = pages(relay)
    relay.settle(alice, laptop)
    assert pages(relay) == written
    assert "record_full" in events(alice.history())
    first = relay.recover(alice.recovery_code(), "new")
    assert standing(first) == {"bob": "verified"}
    assert "mine" in [group.name for group in first.groups()]
    assert len(first.groups()) < 9


@pytest.mark.slow
def test_a_recovery_writes_to_more_contacts_than_one_call_holds(relay, alice):
    with alice._store.write() as tx:
        for number in range(calls.MAX_BATCH + 1):
            trust.learn(tx, new_identity(f"contact{number}", get_curve("Curve25519"))[0])
    alice.sync()
    assert len(relay.recover(alice.recovery_code(), "new").contacts()) == calls.MAX_BATCH + 1
