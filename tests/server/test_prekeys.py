import pytest

from ecmsg.protocol import calls
from tests.server.devices import new_id, refused


def stock(device, count):
    """`count` one-time prekeys, and a last resort."""
    prekeys = [calls.StockedPrekey(new_id(), False, b"once %d" % n) for n in range(count)]
    prekeys.append(calls.StockedPrekey(new_id(), True, b"last"))
    device.call(calls.Restock(prekeys))
    return prekeys


def claim(claimant, device, times=1):
    return claimant.call(calls.ClaimPrekeys([device.id] * times)).prekeys


def test_one_time_prekeys_go_once_and_the_last_resort_stays(alice, bob):
    assert claim(alice, bob) == [None]
    prekeys = stock(bob, 3)
    bob.call(calls.Restock(add=prekeys[1:], remove=[prekeys[0].id]))
    alice.call(calls.Restock(remove=[prekeys[1].id]))
    claimed = claim(alice, bob, 4)
    assert (sorted(claimed[:2]), claimed[2:]) == ([b"once 1", b"once 2"], [b"last"] * 2)
    assert bob.call(calls.Restock()).ids == [prekeys[-1].id]


def test_the_stock_is_bounded(bob):
    stock(bob, calls.MAX_PREKEYS - 1)
    with refused("too_large"):
        stock(bob, 0)
    assert len(bob.call(calls.Restock()).ids) == calls.MAX_PREKEYS


def test_one_account_cannot_drain_a_stock(alice, bob, carol, clock):
    stock(bob, 20)
    assert claim(alice, bob, 11).index(b"last") == 10
    assert claim(carol, bob) != [b"last"]
    clock.now += 360
    assert claim(alice, bob, 2).index(b"last") == 1


@pytest.mark.parametrize("limits", [["prekey-rate=4"]])
def test_prekey_rate(alice, bob, clock):
    stock(bob, 0)
    assert claim(alice, bob, 4) == [b"last"] * 4
    with refused("rate_limited"):
        claim(alice, bob)
    assert claim(bob, bob) == [b"last"]
    clock.now += 15
    assert claim(alice, bob) == [b"last"]
