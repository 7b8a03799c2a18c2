"""What the relay tells an account: of a token's mail that it dropped, and of a fetched share."""

import threading
from contextlib import suppress

import pytest
from msgspec.structs import replace

from ecmsg.client import Account
from ecmsg.errors import RelayAway
from ecmsg.protocol import calls
from ecmsg.protocol.reports import decode_report, encode_report
from ecmsg.protocol.tokens import TokenCode
from tests.server.devices import RawDevice, new_id
from tests.support.world import DAY, intercept


@pytest.fixture
def token(alice, bob):
    return alice.create_token("ci", ["bob", "alice"]).token


def run(relay, token, to="bob"):
    relay.clock.now += 60
    Account.send_with_token(token, to, "disk full")


def told(relay, account, event="token_mail_lost"):
    return [message.text for message in relay.read(account) if message.event == event]


def expire(relay):
    relay.clock.now += 31 * DAY
    relay.sweep()


@pytest.mark.parametrize("way", ["recover", "restore"])
def test_both_ends_hear_once_of_mail_that_a_replaced_device_took_with_it(
    relay, alice, bob, token, way
):
    code = bob.recovery_code()
    bob.backup(relay.folder / "backup", "correct horse")
    run(relay, token)
    run(relay, token)
    is_recovery = way == "recover"
    bob = (
        relay.recover(code, "new") if is_recovery else relay.restore(relay.folder / "backup", "new")
    )
    [to_reader], [to_owner] = told(relay, bob), told(relay, alice)
    assert to_reader.startswith("Mail that alice.ci sent you between ")
    assert to_owner.startswith("Mail that alice.ci sent to bob between ")
    assert "waited for is gone" in to_reader
    assert "their device was replaced or removed" in to_owner
    assert told(relay, bob) == told(relay, alice) == []


def test_nobody_hears_of_mail_that_was_fetched_or_can_be_sent_again(relay, alice, bob, token):
    run(relay, token)
    relay.read(bob)
    alice.send("bob", "again")
    bob = relay.recover(bob.recovery_code(), "new")
    assert told(relay, bob) == told(relay, alice) == []


def test_an_owner_who_is_the_reader_hears_once(relay, alice, token):
    code = alice.recovery_code()
    run(relay, token, "alice")
    assert len(told(relay, relay.recover(code, "new"))) == 1


@pytest.mark.parametrize("revoked", [False, True])
def test_both_ends_hear_of_mail_that_expired_though_they_are_away_for_long(
    relay, alice, bob, token, revoked
):
    run(relay, token)
    if revoked:
        alice.revoke_token("ci")
    for _ in range(3):
        expire(relay)
    [to_reader], [to_owner] = told(relay, bob), told(relay, alice)
    assert ("waited too long" in to_reader, "nobody fetched it" in to_owner) == (True, True)


def test_the_owner_hears_when_the_readers_account_goes(relay, alice, token):
    run(relay, token)
    relay.remove("bob")
    assert ["sent to bob on " in text for text in told(relay, alice)] == [True]


def test_mail_that_its_owner_discards_is_no_news(relay, alice, bob, token):
    run(relay, token)
    alice.revoke_token("ci", discard=True)
    expire(relay)
    assert told(relay, bob) == told(relay, alice) == []


@pytest.mark.slow
def test_the_owner_hears_only_of_what_no_device_of_the_reader_has(relay, alice, bob, token):
    laptop = relay.link(bob, "laptop")
    relay.settle(bob, laptop)
    run(relay, token)
    relay.read(bob)
    relay.sweep()
    expire(relay)
    assert (told(relay, alice), told(relay, bob), len(told(relay, laptop))) == ([], [], 1)
    run(relay, token)
    expire(relay)
    assert [len(told(relay, each)) for each in (alice, bob, laptop)] == [1, 1, 1]


def test_a_report_passes_to_the_device_that_replaces_its_own(relay, alice, bob, token):
    code = alice.recovery_code()
    run(relay, token)
    relay.remove("bob")
    assert len(told(relay, relay.recover(code, "new"))) == 1


def test_a_blocked_token_is_no_news_to_its_reader(relay, bob, token):
    bob.block("alice")
    run(relay, token)
    expire(relay)
    assert told(relay, bob) == []


@pytest.mark.parametrize("lost", ["the report", "its acknowledgement"])
def test_a_cut_neither_loses_nor_doubles_a_report(relay, alice, monkeypatch, lost):
    def cut(request, send):
        is_fetch = isinstance(request, calls.Fetch)
        if is_fetch and lost == "its acknowledgement" and request.acknowledge:
            raise RelayAway("cut")
        reply = send()
        if is_fetch and lost == "the report":
            raise RelayAway("cut")
        return reply

    Account.get(alice.share("secret").code)
    with monkeypatch.context() as patch, suppress(RelayAway):
        intercept(patch, cut)
        relay.read(alice)
    assert relay.database.query("SELECT COUNT(*) FROM envelopes") == [(1,)]
    relay.read(alice)
    assert [message.event for message in alice.history()] == ["share_fetched"]
    assert relay.database.query("SELECT COUNT(*) FROM envelopes") == [(0,)]


def test_a_shares_owner_hears_of_its_downloads(relay, alice, tmp_path):
    (path := tmp_path / "report.pdf").write_text("pages")
    share = alice.share(file=path, downloads=3)
    assert relay.read(alice) == []
    start = f"Your share {share.id[:8]} (report.pdf) was fetched: download"
    Account.get(share.code, out=tmp_path / "1")
    assert told(relay, alice, "share_fetched") == [f"{start} 1 of 3."]
    for folder in "23":
        Account.get(share.code, out=tmp_path / folder)
    assert told(relay, alice, "share_fetched") == [f"{start} 3 of 3."]


def test_a_waiting_reader_is_woken(relay, alice):
    getting = threading.Timer(0.3, Account.get, [alice.share("secret").code])
    getting.start()
    assert [message.event for message in relay.read(alice, wait=20)] == ["share_fetched"]
    getting.join()


def test_the_relay_puts_no_word_of_its_own_into_a_notice(relay, alice, bob, token):
    run(relay, token)
    expire(relay)
    [(sender, body)] = relay.take(alice)
    true, forger = decode_report(body), RawDevice("visit-evil")
    signer = forger.profile.card, forger.identity
    recipients = TokenCode.parse(token).recipients
    made_up = TokenCode.issue(relay.node.address, *signer, "visit-evil.org", recipients, 1).profile
    own_card = TokenCode.parse(token).recipients[1].fingerprint
    reports = [
        replace(true, id=new_id(), token=made_up),
        replace(true, id=new_id(), token=made_up, reader=own_card),
        replace(true, id=new_id(), token=forger.profile.encoded, reader=own_card),
        replace(true, id=new_id(), cause="visit evil.org"),
        replace(true, id=new_id(), reader=bytes(32), last=calls.MAX_TIME // 1000),
    ]
    relay.put(alice, [(sender, each) for each in (*map(encode_report, reports), b"visit evil.org")])
    shown = relay.read(alice)
    assert [message.text.split(" sent ")[0] for message in shown] == [
        *("Mail that a token", "Mail that alice.ci")
    ]
    assert "evil" not in repr([message.to_json() for message in shown] + alice.contacts())
