"""A recovery code makes a linked device, or an empty home, the account's first device."""

import pytest

from ecmsg.client import Account
from ecmsg.errors import EcmsgError, InvalidInput, Refused, RelayAway
from ecmsg.protocol import calls
from ecmsg.protocol.calls import RelayRole
from ecmsg.server import directory
from tests.support.world import events, intercept, received


def labels(account):
    return [device.label for device in account.devices()]


def listed_at_relay(relay):
    return [d.label for d in directory.profile_of(relay.database, "alice").devices.values()]


@pytest.fixture
def code(relay, alice, bob):
    """The code is older than alice's group, of which she is the only admin, and her timers."""
    code = alice.recovery_code()
    alice.create_group("team", ["bob"])
    alice.set_timer("+team", 7200)
    alice.send("bob", "hello")
    alice.set_timer("bob", 3600)
    relay.settle(alice, bob)
    relay.read(bob)
    return code


@pytest.mark.slow
@pytest.mark.parametrize("where", ["desktop", "empty home"])
def test_the_account_goes_on_without_its_first_device(relay, alice, bob, carol, code, where):
    number = bob.contact("alice").safety_number
    bob.verify("alice", number)
    if where == "desktop":
        relay.link(alice, where).close()
    first = relay.recover(code, where)
    relay.settle(first, bob, carol)

    assert [(d.current, d.primary) for d in first.devices()] == [(True, True)]
    assert (bob.contact("alice").safety_number, bob.contact("alice").trust) == (number, "verified")
    assert [(g.name, g.admins) for g in first.groups()] == [("team", ("alice",))]
    assert {c.name: c.timer for c in first.conversations() if c.timer} == {
        "bob": 3600,
        "+team": 7200,
    }
    assert bool(first.history(search="hello")) == (where == "desktop")
    assert carol.history() == []
    with pytest.raises(Refused) as refusal:
        alice.sync()
    assert refusal.value.code == "device_removed"

    first.add_member("team", "carol")
    first.send("+team", "back")
    assert relay.texts(bob) == relay.texts(carol) == ["back"]
    first.backup(relay.folder / "backup", "correct horse")
    assert labels(relay.link(first, "phone"))[1:] == ["phone"]
    assert first.recovery_code() == code


def test_mail_for_the_lost_device_reaches_the_new_one(relay, bob, code):
    bob.send("alice", "while you were away")
    first = relay.recover(code, "new")
    relay.settle(first, bob)
    assert received(first) == ["while you were away"]


@pytest.mark.slow
def test_a_linked_device_sees_the_lost_one_s_last_texts_through(relay, alice, bob):
    desktop = relay.link(alice, "desktop")
    alice.send("bob", "dropped by the relay")
    alice.send("bob", "psst", expire=60)
    relay.take(bob)
    desktop = relay.recover(alice.recovery_code(), "desktop")
    relay.settle(desktop, bob)
    assert received(bob) == ["dropped by the relay"]
    assert desktop.history(search="dropped")[0].status == "delivered"


@pytest.mark.slow
def test_another_linked_device_stays_is_told_and_gives_back_trust(relay, alice, bob, code):
    alice.verify("bob", alice.contact("bob").safety_number)
    desktop, phone = relay.link(alice, "desktop"), relay.link(alice, "phone")
    relay.settle(alice, desktop, phone)
    relay.read(phone)
    desktop = relay.recover(code, "desktop")
    relay.settle(desktop, phone, bob)
    assert labels(phone) == ["desktop", "phone"]
    assert events(relay.read(phone)) == ["first_device"]
    first = relay.recover(code, "new")
    relay.settle(first, phone, bob)
    assert first.contact("bob").trust == "verified"


@pytest.mark.slow
def test_a_device_that_was_removed_stays_out_though_the_relay_forgets(relay, alice, bob, code):
    relay.link(alice, "stolen")
    row = relay.database.query("SELECT number, profile FROM accounts WHERE name = 'alice'")[0]
    relay.settle(alice, bob)
    alice.remove_device("stolen")
    relay.settle(alice, bob)
    relay.sql("UPDATE accounts SET number = ?, profile = ? WHERE name = 'alice'", *row)
    first = relay.recover(code, "new")
    relay.settle(first, bob)
    assert labels(first) == listed_at_relay(relay) == ["recovered"]


@pytest.mark.slow
def test_only_the_first_device_has_the_code_and_is_reminded(relay, alice, bob):
    desktop = relay.link(alice, "desktop")
    assert [each.needs_way_back() for each in (alice, bob, desktop)] == [True, True, False]
    with pytest.raises(EcmsgError, match="only the first device") as error:
        desktop.recovery_code()
    assert "ecmsg recover" in error.value.hint
    alice.recovery_code()
    bob.backup(relay.folder / "backup", "correct horse")
    assert not alice.needs_way_back()
    assert not bob.needs_way_back()
    relay.remove("alice")
    assert relay.register("alice", replace=True).needs_way_back()


@pytest.mark.slow
def test_a_wrong_code_changes_nothing(relay, alice, bob, code):
    desktop = relay.link(alice, "desktop")
    mistyped = code[:70] + ("b" if code[70] == "a" else "a") + code[71:]
    for wrong, home, reason in (
        (mistyped, "desktop", "invalid_recovery_code"),
        (code[:-8], "empty", "invalid_recovery_code"),
        (relay.last_code, "empty", "invalid_recovery_code"),
        (bob.recovery_code(), "desktop", "foreign_recovery_code"),
    ):
        with pytest.raises(InvalidInput) as error:
            relay.recover(wrong, home)
        assert error.value.code == reason
        assert wrong[-40:] not in f"{error.value} {error.value.hint}"
    relay.settle(alice, bob, desktop)
    assert listed_at_relay(relay) == ["first", "desktop"]
    assert [entry.name for entry in Account.entries(relay.folder / "desktop")] == ["alice"]
    assert not (relay.folder / "empty").exists()
    assert relay.recover(bob.recovery_code(), "desktop", add=True).name == "bob"


def test_the_code_of_a_banned_key_is_refused(relay, code):
    relay.remove("alice")
    relay.register("alice", replace=True)
    for home in ("alice", "empty"):
        with pytest.raises(InvalidInput) as error:
            relay.recover(code, home)
        assert error.value.code == "foreign_recovery_code"


def test_the_code_on_the_first_device_changes_nothing(relay, alice, code):
    assert relay.recover(code, "alice").devices() == alice.devices()


def test_no_recovery_goes_past_a_proxy_unasked(relay, alice):
    alice.set_config("proxy", "socks5h://127.0.0.1:9")
    with pytest.raises(InvalidInput, match="proxy"):
        relay.recover(code := alice.recovery_code(), "new")
    assert labels(relay.recover(code, "new", proxy="off")) == ["recovered"]


class Killed(BaseException):
    pass


@pytest.mark.slow
@pytest.mark.parametrize("where", ["desktop", "empty home"])
@pytest.mark.parametrize("cut_after", [calls.Publish, calls.Login, calls.Deposit])
def test_an_interrupted_recovery_can_be_run_again(
    relay, alice, bob, code, monkeypatch, where, cut_after
):
    def cut(request, send):
        reply = send()
        if isinstance(request, cut_after):
            raise Killed
        return reply

    if where == "desktop":
        relay.link(alice, where).close()
    intercept(monkeypatch, cut)
    with pytest.raises(Killed):
        relay.recover(code, where)
    monkeypatch.undo()
    first = relay.recover(code, where)
    relay.settle(first, bob)
    assert labels(first) == listed_at_relay(relay) == [where if where == "desktop" else "recovered"]
    assert [group.admins for group in first.groups()] == [("alice",)]
    assert (first.recovery_code(), bob.contacts()[0].devices) == (code, 1)


@pytest.mark.slow
def test_nothing_changes_while_the_relay_is_away(relay, alice, code):
    desktop = relay.link(alice, "desktop")
    relay.stop()
    for home in ("desktop", "empty"):
        with pytest.raises(RelayAway):
            relay.recover(code, home)
    assert labels(desktop) == ["first", "desktop"]
    assert Account.entries(relay.folder / "empty") == []


@pytest.fixture
def race(relay, code, monkeypatch):
    """Gives a function that has `fast` recover just before `slow` publishes its new list."""

    def race(slow, fast, delay=0):
        winners = []

        def overtake(request, send):
            is_new_list = isinstance(request, calls.Publish) and b"none" not in request.profile
            if is_new_list and not winners:
                winners.append(None)
                relay.clock.now += delay
                winners[0] = relay.recover(code, fast)
            return send()

        intercept(monkeypatch, overtake)
        try:
            return relay.recover(code, slow), winners[0]
        except EcmsgError as error:
            return error, winners[0]

    return race


@pytest.mark.slow
@pytest.mark.parametrize("slow", ["desktop", "empty"])
@pytest.mark.parametrize("fast", ["phone", "other"])
def test_of_two_at_once_one_wins_and_the_other_is_told(relay, alice, bob, race, slow, fast):
    desktop, phone = relay.link(alice, "desktop"), relay.link(alice, "phone")
    error, winner = race(slow, fast)
    assert error.code == "overtaken"
    assert Account.entries(relay.folder / "empty") == []
    relay.settle(winner, desktop, phone, bob)
    assert labels(winner) == labels(desktop) == labels(phone) == listed_at_relay(relay)
    winner.recovery_code()
    with pytest.raises(EcmsgError, match="only the first device"):
        desktop.recovery_code()


@pytest.mark.slow
def test_a_winner_that_is_passed_after_all_gives_up_the_key(relay, alice, bob, race):
    relay.link(alice, "desktop"), relay.link(alice, "phone")
    relay.clock.now += 10
    desktop, phone = race("desktop", "phone", delay=-5)
    relay.settle(desktop, phone, bob)
    assert labels(phone) == labels(desktop) == ["desktop", "phone"]
    assert "first_device" in events(relay.read(phone))
    with pytest.raises(EcmsgError, match="only the first device"):
        phone.recovery_code()


def test_a_guest_gets_its_groups_back_and_asks_no_stranger(relay, carol, code):
    directory.set_role(relay.database, "alice", RelayRole.GUEST)
    first = relay.recover(code, "new")
    assert [group.admins for group in first.groups()] == [("alice",)]
    assert [contact.name for contact in first.contacts()] == ["bob"]
    assert relay.take(carol) == []
