"""Faults between sender and recipient: nothing is lost, nothing is doubled, and traffic stops."""

import pytest
from msgspec.structs import replace

from ecmsg.client.store.database import Database
from ecmsg.client.sync import prekeys
from ecmsg.errors import EcmsgError, RelayAway
from ecmsg.protocol import calls, envelope
from ecmsg.protocol.channel import GRACE_SECONDS, MAX_RESENDS
from ecmsg.protocol.content import Kind, Packet
from ecmsg.protocol.encoding import encode
from ecmsg.protocol.envelope import Envelope
from tests.support.world import (
    DAY,
    database,
    device_id,
    events,
    flipped,
    forge,
    intercept,
    received,
    statuses,
)


def sealed_by(account, other, plaintext, count=1, spoil=False):
    """Envelopes made with the account's real keys, behind its outbox's back."""
    with account._store.write() as tx:
        channel = tx.channels.get(device_id(other))
        session, letters = channel.sessions[channel.state.session], []
        if spoil:
            session = replace(session, ratchet=replace(session.ratchet, root=bytes(32)))
        for _ in range(count):
            session, sealed = envelope.seal(tx.me, session, plaintext, tx.now)
            letters.append((account.name, sealed.wire))
        if not spoil:
            channel.sessions[session.id] = session
    return letters


def sessions(account):
    return database(account).value("SELECT COUNT(*) FROM sessions")


def test_a_message_goes_from_queued_to_delivered(relay, alice, bob):
    assert alice.send("@Bob", "one", flush=False).status == "queued"
    assert alice.send("bob", "two").status == "sent"
    got = relay.read(bob)
    assert [(m.sender, m.to, m.text) for m in got] == [("alice", "bob", t) for t in ("one", "two")]
    assert relay.read(bob) == []
    alice.sync()
    assert statuses(alice) == ["delivered"] * 2
    assert alice.outbox() == []
    assert relay.database.query("SELECT * FROM envelopes") == []


def test_a_message_is_read_only_once_it_was_handed_over(relay, alice, bob):
    alice.send_many("bob", list("abc"))
    mail = bob.receive()
    assert [next(mail).text, next(mail).text] == ["a", "b"]
    mail.close()
    assert relay.texts(bob) == ["b", "c"]
    assert relay.texts(bob, after=1) == ["b", "c"]


def test_stored_mail_is_handed_over_while_the_relay_is_away(relay, alice, bob):
    alice.send("bob", "stored")
    bob.sync()
    relay.stop()
    mail = bob.receive()
    assert next(mail).text == "stored"
    with pytest.raises(RelayAway):
        next(mail)


def test_a_note_to_self_needs_no_other_device(alice):
    assert alice.send("alice", "remember").status == "delivered"


@pytest.mark.slow
def test_a_sender_that_never_reads_stays_healthy_for_ninety_days(relay, alice, bob):
    relay.start("mailbox-envelopes=25")
    for day in range(90):
        texts = [f"{day} {number}" for number in range(22)]
        assert {message.status for message in alice.send_many("bob", texts)} == {"sent"}
        assert relay.texts(bob) == texts, day
        relay.clock.now += DAY
    assert len(alice.outbox()) == 22
    assert relay.database.query("SELECT COUNT(*) FROM envelopes") == [(1,)]


@pytest.mark.parametrize("answer_lost", [True, False])
def test_a_lost_deposit_answer_or_acknowledgement_doubles_nothing(
    relay, alice, bob, monkeypatch, answer_lost
):
    def lose(request, send):
        if isinstance(request, calls.Deposit):
            send()
            raise RelayAway("the answer was lost")
        if isinstance(request, calls.Fetch) and request.acknowledge:
            if answer_lost:
                send()
            raise RelayAway("the acknowledgement was lost")
        return send()

    with monkeypatch.context() as patch:
        intercept(patch, lose)
        assert alice.send("bob", "ok").status == "queued"
        with pytest.raises(RelayAway):
            bob.sync()
    alice.send("bob", "ok")
    relay.settle(alice, bob)
    assert [(m.kind, m.text) for m in bob.history()] == [("text", "ok")] * 2
    assert statuses(alice) == ["delivered"] * 2


@pytest.mark.slow
@pytest.mark.parametrize("first", ["restored", "other"])
@pytest.mark.usefixtures("acquainted")
def test_a_folder_that_is_put_back_heals(relay, alice, bob, first):
    number = alice.contact("bob").safety_number
    alice = relay.copy_home(alice, "copy")
    for turn in range(5):
        alice = relay.reopen(alice)
        alice.send("bob", f"a{turn}")
        bob.send("alice", f"b{turn}")
    relay.settle(alice, bob)
    alice = relay.put_back(alice, "copy")
    pairs = [(alice, "bob"), (bob, "alice")]
    for sender, to in pairs if first == "restored" else pairs[::-1]:
        sender.send(to, "after")
    relay.settle(alice, bob)
    for sender, to in pairs:
        sender.send(to, "later")
    relay.settle(alice, bob)
    assert received(alice) == received(bob)[-2:] == ["after", "later"]
    assert set(statuses(alice) + statuses(bob)) == {"delivered"}
    assert alice.contact("bob").safety_number == number
    assert {"restored", "messages_missing"} <= set(events(alice.history()))
    assert "copied" not in events(alice.history())


def test_a_folder_from_before_the_first_contact_heals(relay, alice, bob):
    bob = relay.copy_home(bob, "copy")
    alice.send("bob", "one")
    relay.settle(alice, bob)
    bob = relay.put_back(bob, "copy")
    alice.send("bob", "two")
    relay.settle(alice, bob)
    assert received(bob) == ["two"]


def test_crossing_first_messages_settle_on_one_session(relay, alice, bob):
    alice.send("bob", "from alice")
    delayed = relay.take(bob)
    bob.send("alice", "from bob")
    relay.put(bob, delayed)
    relay.settle(alice, bob)
    assert (received(alice), received(bob)) == (["from bob"], ["from alice"])
    alice.send("bob", "x")
    letters = relay.take(bob)
    bob.send("alice", "x")
    letters += relay.take(alice)
    assert len({Envelope.from_bytes(wire).header.session for _, wire in letters}) == 1


@pytest.mark.usefixtures("acquainted")
def test_a_new_handshake_wins_whatever_its_id_and_a_late_envelope_does_not(relay, alice, bob):
    def active(account, other):
        return account._store.read().channels.get(device_id(other)).state.session

    late = {}
    while not late or max(late) < active(alice, bob) or min(late) > active(alice, bob):
        late[active(bob, alice)] = sealed_by(bob, alice, encode(Packet()))
        with bob._store.write() as tx:
            channel = tx.channels.get(device_id(alice))
            channel.state = replace(channel.state, session=None)
        bob.send("alice", "in a new session")
        relay.settle(alice, bob)
        assert active(alice, bob) == active(bob, alice) not in late
    latest = active(alice, bob)
    relay.put(alice, late[max(late)])
    alice.sync()
    assert active(alice, bob) == latest


@pytest.mark.slow
def test_more_strangers_than_one_time_prekeys(relay, monkeypatch):
    monkeypatch.setattr(prekeys, "STOCK", 4)
    bob, names = relay.register("bob"), [f"user{number}" for number in range(7)]
    for name in names:
        relay.register(name).send("bob", name)
    stock = "SELECT COUNT(*) FROM prekeys WHERE device = ? AND last_resort = 0"
    assert relay.database.query(stock, device_id(bob)) == [(0,)]
    assert relay.texts(bob) == names
    assert relay.database.query(stock, device_id(bob)) == [(4,)]


def test_a_replayed_last_resort_handshake_opens_nothing(relay, alice, bob):
    relay.sql("DELETE FROM prekeys WHERE last_resort = 0")
    alice.send("bob", "once")
    letters = relay.take(bob)
    relay.put(bob, letters)
    assert relay.texts(bob) == ["once"]
    for table in ("sessions", "seen", "seen_envelopes"):
        database(bob).query(f"DELETE FROM {table}")
    relay.put(bob, letters)
    assert relay.texts(bob) == []


def test_a_damaged_first_message_changes_no_key_state(relay, alice, bob):
    alice.send("bob", "intact")
    [(sender, wire)] = relay.take(bob)
    tables = ("(SELECT secret FROM prekeys)", "sessions", "seen_envelopes", "channels")
    before = [database(bob).query(f"SELECT * FROM {table}") for table in tables]
    relay.put(bob, [(sender, flipped(wire, at)) for at in (5, 400, len(wire) - 100, -1)])
    assert events(relay.read(bob)) == ["envelope_rejected"]
    assert [database(bob).query(f"SELECT * FROM {table}") for table in tables] == before
    relay.put(bob, [(sender, wire)])
    assert relay.texts(bob) == ["intact"]


@pytest.mark.slow
@pytest.mark.parametrize("side", ["alice", "bob"])
def test_a_failure_at_each_write_loses_and_doubles_nothing(relay, alice, bob, monkeypatch, side):
    real, accepted, accounts = Database.query, [], {"alice": alice, "bob": bob}
    for failing in range(1, 100):
        writes = 0

        def query(store, sql, *values, failing=failing, **options):
            nonlocal writes
            if store is database(accounts[side]) and sql.startswith(("IN", "UP", "DE", "COM")):
                writes += 1
                if writes >= failing:
                    raise EcmsgError("the disk is full")
            return real(store, sql, *values, **options)

        with monkeypatch.context() as patch:
            patch.setattr(Database, "query", query)
            try:
                accounts["alice"].send("bob", str(failing), id=str(failing))
                relay.read(accounts["bob"])
                accounts["alice"].sync()
            except EcmsgError:
                accounts[side] = relay.reopen(accounts[side])
        accepted.append(accounts["alice"].send("bob", str(failing), id=str(failing)).text)
        relay.settle(*accounts.values())
        if writes < failing:
            break
    assert 15 < len(accepted) < 99
    assert [message.text for message in accounts["bob"].history()] == accepted
    assert set(statuses(accounts["alice"])) == {"delivered"}


def test_wrong_clocks_change_neither_login_nor_order(relay):
    errors = {"alice": 7200, "bob": -DAY}
    alice, bob = (
        relay.register(name, clock=lambda name=name: relay.clock() + errors[name])
        for name in errors
    )
    alice.set_timer("bob", 7 * DAY)
    for number in range(4):
        alice.send("bob", f"a{number}")
        bob.send("alice", f"b{number}")
        relay.read(alice)
        relay.read(bob)
        if number == 1:
            errors.update(alice=0, bob=0)
    relay.settle(alice, bob)
    expected = [f"{who}{number}" for number in range(4) for who in "ab"]
    for account in (alice, bob):
        assert [m.text for m in account.history() if m.kind == "text"] == expected
        assert set(statuses(account)) == {"delivered"}


@pytest.mark.parametrize(
    ("mischief", "told"),
    [
        (lambda a, b, c: [a, c], []),
        (lambda a, b, c: [c, b, a], []),
        (lambda a, b, c: [a, a, b, c, b, a], []),
        (lambda a, b, c: [a, (b[0], flipped(b[1], 200)), c], ["envelope_rejected"]),
        (lambda a, b, c: [a, ("carol", b[1]), c], ["envelope_rejected"]),
        (lambda a, b, c: [a, ("alice", b""), ("alice", b"\x91" * 99999), c], ["envelope_rejected"]),
    ],
    ids=["drop", "reorder", "replay", "alter", "relabel", "garbage"],
)
@pytest.mark.usefixtures("acquainted")
def test_a_meddling_relay(relay, alice, bob, mischief, told):
    for text in "abc":
        alice.send("bob", text)
    relay.put(bob, mischief(*relay.take(bob)))
    relay.settle(bob, alice)
    mail = relay.read(bob)
    assert sorted(m.text for m in mail if m.kind == "text") == ["a", "b", "c"]
    assert events(mail) == told
    assert set(statuses(alice)) == {"delivered"}


def test_mail_for_one_device_is_nothing_to_another(relay, alice, bob, carol):
    alice.send("bob", "for bob")
    relay.put(carol, relay.take(bob))
    assert [message.event for message in relay.read(carol)] == ["envelope_rejected"]


def test_a_swapped_prekey_is_not_used(relay, alice, bob, carol):
    sql = (
        "UPDATE prekeys SET signed = (SELECT signed FROM prekeys WHERE device = ?) WHERE device = ?"
    )
    relay.sql(sql, device_id(carol), device_id(bob))
    assert alice.send("bob", "secret").reasons == {"bob": "no_prekey"}
    assert relay.take(bob) == []
    assert "relay_tampered" in events(alice.history())


def test_a_swapped_card_is_not_pinned(relay, alice, bob, carol):
    relay.sql(
        "UPDATE accounts SET profile = (SELECT profile FROM accounts WHERE name = 'carol') "
        "WHERE name = 'bob'"
    )
    with pytest.raises(EcmsgError):
        alice.send("bob", "secret")
    assert alice.contacts() == []
    assert events(alice.history()) == ["relay_tampered"]


@pytest.mark.usefixtures("acquainted")
@pytest.mark.parametrize("lost", ["message", "receipt"])
def test_a_last_message_or_its_receipt_is_lost(relay, alice, bob, lost):
    alice.send("bob", "last")
    if lost == "receipt":
        bob.sync()
    assert relay.take(alice if lost == "receipt" else bob)
    relay.settle(alice, bob)
    assert statuses(alice)[-1] == "sent"
    relay.clock.now += GRACE_SECONDS
    relay.settle(alice, bob)
    assert received(bob) == ["hello", "last"]
    assert statuses(alice)[-1] == "delivered"


def test_mail_that_the_relay_still_holds_is_not_sent_again(relay, alice, bob):
    alice.send("bob", "waiting")
    for _ in range(20):
        relay.clock.now += DAY
        alice.sync()
    assert len(relay.take(bob)) == 1


def test_mail_that_outstayed_the_retention_is_sent_again(relay, alice, bob):
    alice.send("bob", "patient")
    relay.clock.now += 31 * DAY
    relay.sweep()
    assert relay.texts(bob) == []
    alice.sync()
    assert relay.texts(bob) == ["patient"]


@pytest.mark.usefixtures("acquainted")
def test_a_message_that_never_arrives_fails_and_can_be_retried(relay, alice, bob):
    message, tries = alice.send("bob", "doomed"), 0
    while relay.take(bob):
        tries += 1
        relay.clock.now += DAY
        alice.sync()
    assert tries == MAX_RESENDS + 1
    assert [(m.status, m.reasons) for m in alice.outbox()] == [("failed", {"bob": "no_receipt"})]
    alice.send("bob", "next")
    assert events(relay.read(bob)) == ["messages_missing"]
    assert alice.retry(message.id[:8].upper()).status == "sent"
    assert relay.texts(bob) == ["doomed"]


def test_a_cancelled_message_never_goes(relay, alice, bob):
    message = alice.send("bob", "oops", flush=False)
    assert alice.cancel(message.id).status == "failed"
    alice.send("bob", "meant")
    assert [m.text for m in relay.read(bob)] == ["meant"]


@pytest.mark.slow
@pytest.mark.usefixtures("acquainted")
def test_a_thousand_undecryptable_envelopes_cause_one_repair(relay, alice, bob):
    relay.put(bob, sealed_by(alice, bob, b"", count=1000, spoil=True))
    before = relay.deposits()
    for _ in range(5):
        relay.settle(bob, alice)
        relay.clock.now += 3600
    assert events(bob.history()) == ["session_repaired"]
    assert sessions(bob) == 1
    assert relay.deposits() - before == 3  # It carries a summary, whose answer is receipted.
    alice.send("bob", "fine")
    assert relay.texts(bob) == ["fine"]


@pytest.mark.usefixtures("acquainted")
def test_a_third_account_gets_nothing_and_hides_nothing(relay, alice, bob, carol):
    carol.send("alice", "hi")
    secret = alice.send("bob", "for bob")
    delayed, secret_id = relay.take(bob), bytes.fromhex(secret.id)
    relay.settle(alice, carol)
    session = Envelope.from_bytes(delayed[0][1]).header.session
    demand = Packet(missing=[(0, 2**53)], broken=[session], receipts=[secret_id])
    relay.put(alice, sealed_by(carol, alice, encode(demand)))
    forge(carol, ["bob"], Kind.TEXT, b"same id", id=secret_id, to="bob")
    relay.settle(alice, carol, bob)
    assert received(carol) == []
    assert statuses(alice)[-1] == "sent"
    relay.put(bob, delayed)
    assert relay.texts(bob) == ["same id", "for bob"]


@pytest.mark.usefixtures("acquainted")
def test_strange_contents_block_nothing(relay, alice, bob):
    relay.put(bob, sealed_by(alice, bob, b"not a packet"))
    forge(alice, ["bob"], "poll", b"", to="bob", silent=False)
    forge(alice, ["bob"], "typing", b"", to="bob")
    forge(alice, ["bob"], Kind.TEXT, b"in alice's words to carol", to="carol")
    for kind in set(Kind) - {Kind.TEXT}:
        forge(alice, ["bob"], kind, b"\xc1", to="bob")
    alice.send("bob", "after")
    mail = relay.read(bob)
    assert [m.event or m.text for m in mail] == ["envelope_rejected", "unknown_kind", "after"]


def test_a_full_mailbox_keeps_order_and_stops_nobody_else(relay, alice, bob, carol):
    relay.start("mailbox-envelopes=2")
    sent = alice.send_many("bob", list("abcd"))
    assert [m.status for m in sent] == ["sent", "sent", "queued", "queued"]
    assert sent[-1].reasons == {"bob": "mailbox_full"}
    assert alice.send("carol", "x").status == carol.send("bob", "y").status == "sent"
    relay.settle(bob, alice)
    assert received(bob) == ["a", "b", "y", "c", "d"]


def test_the_limit_on_text(relay, alice, bob):
    longest = "é" * 2**19
    alice.send_many("bob", [longest] * 5)
    assert relay.texts(bob) == [longest] * 5
    for text in (longest + "x", "", "\udc80"):
        with pytest.raises(EcmsgError):
            alice.send("bob", text)
    assert len(alice.history()) == 5


@pytest.mark.usefixtures("acquainted")
def test_old_keys_are_forgotten_and_talk_goes_on(relay, alice, bob):
    store = database(bob)
    last_resort = store.value("SELECT id FROM prekeys WHERE last_resort")
    relay.clock.now += 59 * DAY
    bob = relay.reopen(bob)
    bob.sync()
    [old] = database(bob).column("SELECT id FROM sessions")
    relay.clock.now += 61 * DAY
    bob.sync()  # It has been away, and opens a new session to ask what it has missed.
    assert old not in database(bob).column("SELECT id FROM sessions")
    assert not database(bob).query("SELECT 1 FROM prekeys WHERE id = ?", last_resort)
    alice.send("bob", "still there?")
    relay.settle(alice, bob)
    assert received(bob)[-1] == "still there?"
