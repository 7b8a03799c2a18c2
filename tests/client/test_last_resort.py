"""A last-resort prekey goes soon after its use, and no mail goes with it."""

import shutil

import pytest

from ecmsg.client import TokenSender
from ecmsg.errors import EcmsgError, RelayAway
from ecmsg.protocol import calls
from ecmsg.server import backup
from ecmsg.server.storage import Location
from tests.support.world import DAY, database, events, intercept, received


@pytest.fixture
def token(alice, bob):
    return alice.create_token("ci", ["bob"]).token


def run(token, text, **options):
    with TokenSender(token) as sender:
        sender.send("bob", text, **options)


def run_daily(relay, account, days):
    for _ in range(days):
        relay.clock.now += DAY
        account.sync()


def last_resort_keys(account):
    return set(database(account).column("SELECT id FROM prekeys WHERE last_resort"))


def opens(relay, account, letters):
    """Try recorded envelopes on the folder's keys, as a thief would, who minds no replay check."""
    for table in ("seen", "seen_envelopes", "handshakes"):
        database(account).query(f"DELETE FROM {table}")
    relay.put(account, letters)
    return bool(relay.texts(account))


@pytest.mark.parametrize(("days", "still_opens"), [(1, True), (2, False)])
def test_a_recorded_envelope_soon_stops_opening(relay, bob, token, days, still_opens):
    run(token, "secret", expire=60)
    relay.put(bob, letters := relay.take(bob))
    assert relay.texts(bob) == ["secret"]
    run_daily(relay, bob, days)
    assert opens(relay, bob, letters) == still_opens


def test_it_is_replaced_neither_unused_nor_for_each_message(relay, bob, token):
    first = last_resort_keys(bob)
    run_daily(relay, bob, 3)
    assert last_resort_keys(bob) == first
    for _ in range(3):
        run(token, "alert")
        relay.read(bob)
    assert len(last_resort_keys(bob) - first) == 1


def test_a_run_that_deposits_after_its_prekey_is_erased_seals_again(relay, bob, token, monkeypatch):
    def hold_up_once(request, send):
        if isinstance(request, calls.Deposit) and not held_up:
            held_up.append(last_resort_keys(bob))
            run_daily(relay, bob, 3)
        return send()

    run(token, "early")
    relay.read(bob)
    held_up = []
    intercept(monkeypatch, hold_up_once)
    run(token, "late")
    assert not held_up[0] & last_resort_keys(bob)
    assert [message.text for message in relay.read(bob)] == ["late"]


def test_an_account_that_deposits_late_sends_again(relay, alice, bob, token, monkeypatch):
    def cut(request, send):
        if isinstance(request, calls.Deposit):
            raise RelayAway("cut")
        return send()

    run(token, "early")
    relay.read(bob)
    relay.sql("DELETE FROM prekeys WHERE last_resort = 0")
    claimed = last_resort_keys(bob)
    with monkeypatch.context() as patch:
        intercept(patch, cut)
        assert alice.send("bob", "late").status == "queued"
    run_daily(relay, bob, 3)
    assert not claimed & last_resort_keys(bob)
    relay.settle(alice, bob)
    assert received(bob) == ["early", "late"]


def test_it_is_kept_while_the_relay_may_still_hand_it_out(relay, bob, token, monkeypatch):
    def cut(request, send):
        if isinstance(request, calls.Restock) and request.remove:
            raise RelayAway("cut")
        return send()

    run(token, "early")
    relay.read(bob)
    with monkeypatch.context() as patch:
        intercept(patch, cut)
        for _ in range(3):
            with pytest.raises(RelayAway):
                run_daily(relay, bob, 1)
    run(token, "late")
    assert relay.texts(bob) == ["late"]
    used = last_resort_keys(bob)
    run_daily(relay, bob, 1)
    assert used - last_resort_keys(bob)


def test_it_is_kept_until_all_that_waits_has_been_read(relay, bob, token):
    run(token, "early")
    relay.read(bob)
    run(token, "behind a full batch")
    late = relay.take(bob)
    run_daily(relay, bob, 1)
    relay.put(bob, [("", b"")] * calls.MAX_BATCH + late)
    relay.clock.now += 2 * DAY
    assert relay.texts(bob) == ["behind a full batch"]


def test_a_relay_that_holds_mail_back_cannot_keep_it_alive_nor_hide_the_loss(relay, bob, token):
    run(token, "early")
    relay.read(bob)
    run(token, "held back")
    held_back = relay.take(bob)
    run_daily(relay, bob, 2)
    relay.put(bob, held_back)
    assert events(relay.read(bob)) == ["messages_missing"]


@pytest.mark.parametrize("days", [0, 3])
def test_a_restored_relay_hands_out_no_erased_one(relay, alice, bob, token, monkeypatch, days):
    monkeypatch.setenv("ECMSG_TIMEOUT", "0.3")
    run(token, "early")
    relay.read(bob)
    backup.write(Location(relay.folder / "relay"), relay.folder / "relay.zip")
    run_daily(relay, bob, days)
    relay.stop()
    shutil.rmtree(relay.folder / "relay")
    with monkeypatch.context() as patch:
        patch.setattr("time.time", relay.clock)
        backup.restore(Location(relay.folder / "relay"), relay.folder / "relay.zip")
    relay.start()
    if days:
        with pytest.raises(EcmsgError) as caught:
            run(token, "late")
        assert caught.value.code == "no_prekey"
        monkeypatch.delenv("ECMSG_TIMEOUT")
        bob.sync()
    run(token, "late")
    assert relay.texts(bob) == ["late"]


@pytest.mark.slow
@pytest.mark.parametrize("is_put_back", [True, False])
def test_a_relay_that_finds_itself_put_back_offers_no_erased_prekey(
    relay, alice, bob, token, monkeypatch, is_put_back
):
    """One that was only stopped for as long goes on taking a token's mail."""
    relay.stop()
    shutil.copytree(relay.folder / "relay", relay.folder / "copy")
    if is_put_back:
        relay.start()
        alice.sync()
        run(token, "first")
        run_daily(relay, bob, 3)
    else:
        relay.clock.now += 3 * DAY
    relay.start(data="copy")
    alice.sync()
    if is_put_back:
        with monkeypatch.context() as patch, pytest.raises(EcmsgError) as caught:
            patch.setenv("ECMSG_TIMEOUT", "0.3")
            run(token, "late")
        assert caught.value.code == "no_prekey"
        bob.sync()
    run(token, "late")
    assert relay.texts(bob)[-1] == "late"
