from concurrent.futures import ThreadPoolExecutor

import pytest
from msgspec.structs import replace

from ecmsg.protocol import calls
from ecmsg.protocol.calls import Verdict
from ecmsg.server import census, mailboxes
from ecmsg.server.limits import Limits
from ecmsg.server.node import Settings, running, sweep
from tests.server.devices import RawDevice, refused
from tests.support.shell import until

STORED, FULL = Verdict.STORED, Verdict.FULL


def test_mail_outlives_a_restart_and_goes_once_acknowledged(relays, node, alice, bob):
    assert alice.deposit(bob.parcel(b"one"), bob.parcel(b"two")) == [STORED, STORED]
    first = bob.letters()
    relays.stop()
    restarted = relays.start()
    assert restarted.address.pin == node.address.pin
    bob = bob.again(restarted.address)
    assert bob.letters() == first
    assert [(one.sender, one.envelope) for one in first] == [("alice", b"one"), ("alice", b"two")]
    for _ in range(2):
        assert bob.call(calls.Fetch([first[0].position])).letters == first[1:]
        assert bob.call(calls.GetUsage()).waiting == 1
    assert bob.take() == [b"two"]
    assert restarted.relay.database.query("SELECT * FROM envelopes") == []


def test_a_late_acknowledgement_never_takes_newer_mail(alice, bob):
    alice.deposit(bob.parcel(b"old"))
    [old] = bob.letters()
    bob.take()
    alice.deposit(bob.parcel(b"new"))
    assert len(bob.call(calls.Fetch([old.position])).letters) == 1


def test_depositing_again_is_harmless_and_ids_belong_to_their_sender(alice, bob, carol):
    parcel = bob.parcel()
    assert alice.deposit(parcel, parcel) + alice.deposit(parcel) == [STORED] * 3
    assert carol.deposit(parcel) == [STORED]
    assert [letter.sender for letter in bob.letters()] == ["alice", "carol"]
    assert bob.call(calls.GetUsage()).waiting == 2


def test_only_a_device_reads_or_acknowledges_its_mailbox(alice, bob, carol):
    parcel = bob.parcel()
    alice.deposit(parcel)
    [letter] = bob.letters()
    assert carol.call(calls.Fetch([letter.position])).letters == []
    assert bob.letters() == [letter]
    question = calls.StillHeld([(bob.id, parcel.id, None)])
    assert (alice.call(question).held, carol.call(question).held) == ([True], [False])
    bob.take()
    assert alice.call(question).held == [False]


def test_a_stale_or_unknown_address_fails_alone(alice, bob, carol):
    old = bob.parcel()
    profile = bob.list_devices(2, bob, RawDevice("bob", bob.identity))
    bob.call(calls.Publish(profile.encoded))
    other_card, nobody = RawDevice("carol").parcel(), RawDevice("dave").parcel()
    misnamed = replace(carol.parcel(), device=bob.id)
    reply = alice.call(calls.Deposit([old, other_card, nobody, misnamed, bob.parcel(b"kept")]))
    assert reply.verdicts == [Verdict.STALE] * 2 + [Verdict.UNKNOWN] * 2 + [STORED]
    assert reply.profiles == [profile.encoded, carol.profile.encoded]
    assert bob.take() == [b"kept"]


def test_empty_batches(alice):
    assert alice.deposit() == []
    assert alice.call(calls.LookUp([])).profiles == []
    assert alice.call(calls.ClaimPrekeys([])).prekeys == []
    assert alice.call(calls.ReleaseBlobs([])) == calls.Done()


def test_the_largest_envelopes_still_fit_a_reply(alice, bob):
    sizes = [calls.BATCH_BYTES - 1, calls.MAX_ENVELOPE_SIZE, calls.MAX_ENVELOPE_SIZE, 1]
    for size in sizes:
        alice.deposit(bob.parcel(bytes(size)))
    with refused("malformed"):
        alice.deposit(bob.parcel(bytes(calls.MAX_ENVELOPE_SIZE + 1)))
    assert len(bob.letters()) == 2
    assert len(bob.call(calls.Fetch(limit=1)).letters) == 1
    assert bob.call(calls.Fetch(limit=0)).letters == []
    assert [len(envelope) for envelope in bob.take()] == sizes


@pytest.mark.parametrize("limits", [["mailbox-envelopes=3"]])
def test_one_sender_cannot_fill_a_mailbox_for_others(alice, bob, carol):
    parcels = [bob.parcel() for _ in range(4)]
    assert alice.deposit(*parcels, carol.parcel()) == [STORED] * 3 + [FULL, STORED]
    assert alice.deposit(*parcels[2:]) == [STORED, FULL]
    assert carol.deposit(bob.parcel()) == [STORED]
    bob.call(calls.Fetch([bob.letters()[0].position]))
    assert alice.deposit(parcels[3], bob.parcel()) == [STORED, FULL]


@pytest.mark.parametrize("limits", [["mailbox-size=100"]])
def test_a_small_envelope_does_not_overtake_a_refused_one(alice, bob):
    assert alice.deposit(*(bob.parcel(bytes(n)) for n in (60, 41, 1))) == [STORED, FULL, FULL]
    assert alice.deposit(bob.parcel(bytes(40)), bob.parcel(b"x")) == [STORED, FULL]
    bob.take()
    assert alice.deposit(bob.parcel(bytes(100))) == [STORED]


def test_mail_expires_after_thirty_days(node, alice, bob, clock, monkeypatch):
    monkeypatch.setattr(mailboxes, "_BATCH", 2)
    alice.deposit(*(device.parcel() for device in (bob, alice, bob, bob, bob)))
    clock.now += 30 * 86400
    alice.deposit(bob.parcel(b"young"))
    sweep(node.relay)
    assert len(bob.letters()) == 5
    clock.now += 1
    sweep(node.relay)
    totals = census.totals(node.relay.database)
    assert (totals.envelopes, totals.envelope_bytes) == (1, len(b"young"))
    assert bob.take() == [b"young"]


@pytest.mark.slow
def test_the_sweep_runs_by_itself(relays, location, alice, bob, clock):
    assert alice.deposit(bob.parcel()) == [STORED]
    relays.stop()
    clock.now += Limits().retention + 1
    with running(Settings(location, port=0), clock) as node:
        until(lambda: not node.relay.database.query("SELECT 1 FROM envelopes"))


def test_new_mail_wakes_its_own_mailbox_only(node, alice, bob, carol):
    assert not bob.call(calls.Wait(0.05)).mail
    with ThreadPoolExecutor() as pool:
        for_bob, for_carol = (pool.submit(one.call, calls.Wait(60)) for one in (bob, carol))
        until(lambda: len(node.relay.waiters) == 2)
        alice.deposit(bob.parcel())
        assert for_bob.result(30).mail
        assert not for_carol.done()
        alice.deposit(carol.parcel())
        assert for_carol.result(30).mail
    assert bob.call(calls.Wait(60)).mail


def test_many_senders_at_once_each_keep_their_order(node, bob):
    senders = [RawDevice(f"sender{number}").join(node.address) for number in range(6)]
    taken = bob.begin()

    def send(sender):
        for number in range(20):
            parcel = bob.parcel(bytes([number]))
            assert sender.deposit(parcel) + sender.deposit(parcel) == [STORED] * 2
            with refused("forbidden"):
                sender.call(calls.BeginBlob(taken))

    with ThreadPoolExecutor(len(senders)) as pool:
        list(pool.map(send, senders))
    assert bob.call(calls.GetUsage()).waiting == 120
    letters = bob.letters()
    for sender in senders:
        assert [one.envelope[0] for one in letters if one.sender == sender.name] == [*range(20)]
