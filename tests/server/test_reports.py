"""Reports in mailboxes, on both kinds of storage."""

import threading

import pytest

from ecmsg.protocol import calls
from ecmsg.protocol.reports import Loss, decode_report
from ecmsg.server import directory
from ecmsg.server.node import sweep
from tests.server.devices import RawDevice
from tests.server.test_tokens import DAY, RawToken


@pytest.fixture
def token(alice, bob):
    return RawToken(alice, bob).create().again()


def reports(device):
    return [decode_report(body) for body in device.take()]


def test_losses_are_told_in_one_report_until_it_is_fetched(node, clock, alice, bob, token):
    times = []
    for _ in range(3):
        times.append(clock.now)
        token.deposit(bob.parcel())
        clock.now += 31 * DAY
        sweep(node.relay)
    for device in (alice, bob):
        assert device.call(calls.GetUsage()).waiting == 1
        [report] = reports(device)
        assert (report.token, report.reader) == (token.profile.encoded, bob.fingerprint)
        assert (report.cause, report.first, report.last) == (Loss.EXPIRED, times[0], times[-1])
    sweep(node.relay)
    assert node.relay.database.query("SELECT * FROM waiting") == []


def test_a_report_does_not_wait_for_ever(node, clock, alice, bob, token):
    token.deposit(bob.parcel())
    for days in (31, 365):
        clock.now += days * DAY
        sweep(node.relay)
    assert reports(alice) == reports(bob) == []


def test_a_report_wakes_its_reader(node, alice, bob, token):
    token.deposit(bob.parcel())
    (removing := threading.Timer(0.2, directory.remove, [node.relay.database, "bob"])).start()
    assert alice.call(calls.Wait(20)).mail
    removing.join()
    assert [report.cause for report in reports(alice)] == [Loss.DEVICE_GONE]


@pytest.mark.parametrize("laptop_fetches", [False, True])
def test_the_owner_hears_only_when_the_last_copy_goes(node, alice, bob, token, laptop_fetches):
    laptop, heir = RawDevice("bob", bob.identity), RawDevice("bob", bob.identity)
    bob.call(calls.Publish(bob.list_devices(2, bob, laptop).encoded))
    token.deposit(bob.parcel(), laptop.parcel())
    bob.call(calls.Publish(bob.list_devices(3, heir, laptop).encoded))
    assert (len(reports(heir.again(node.address))), reports(alice)) == (1, [])
    if laptop_fetches:
        laptop.again(node.address).take()
    bob.call(calls.Publish(bob.list_devices(4, heir).encoded))
    assert len(reports(alice)) == (0 if laptop_fetches else 1)
    sweep(node.relay)
    assert node.relay.database.query("SELECT * FROM token_fetches") == []
