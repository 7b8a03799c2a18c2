"""Tokens, from their making to their reader's store."""

import io
import tempfile
import threading
from contextlib import closing

import pytest
from msgspec.structs import replace

from ecmsg.client import Account, TokenSender
from ecmsg.client.sync.token_posting import Outgoing
from ecmsg.errors import EcmsgError, InvalidInput, KeyChanged, RelayAway, TryLater, WeakCurve
from ecmsg.protocol import calls
from ecmsg.protocol.amendments import Edit, Original
from ecmsg.protocol.content import Content, Kind
from ecmsg.protocol.encoding import encode
from ecmsg.protocol.facts import TIMER
from ecmsg.protocol.tokens import TokenCode
from tests.support.world import DAY, database, events, flipped, intercept, row_counts


@pytest.fixture
def token(alice, bob):
    return alice.create_token("ci", ["bob", "alice"]).token


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr("ecmsg.client.sync.flow.timeout", lambda: 0.05)


def run(token, text, to="bob", **options):
    return Account.send_with_token(token, to, text, **options)


def failure(attempt, *arguments, **options):
    with pytest.raises(EcmsgError) as caught:
        attempt(*arguments, **options)
    return caught.value


def test_a_token_sends_texts_files_and_streams_as_itself(relay, alice, bob, token, tmp_path):
    (folder := tmp_path / "logs").mkdir()
    (folder / "a.txt").write_bytes(data := bytes(range(256)) * 9000)
    sent = Account.send_with_token(token, "@Bob", "failed", file=folder)
    sent += Account.send_with_token(token, "bob", file=io.BytesIO(b"piped"), name="out.txt")
    text, tree, piped = got = relay.read(bob)
    assert [(m.id, m.status) for m in sent] == [(m.id, "sent") for m in got]
    assert {(m.sender, m.token_of, m.verified) for m in got} == {("alice.ci", "alice", False)}
    assert text.text == "failed"
    assert ((tree.path / "a.txt").read_bytes(), piped.path.read_bytes()) == (data, b"piped")
    assert relay.chunk_files() == []
    run(token, "to its owner", "alice")
    assert [(m.text, m.token_of) for m in relay.read(alice)] == [("to its owner", "alice")]
    [listed] = alice.tokens()
    assert (listed.name, listed.to, listed.token) == ("ci", ("bob", "alice"), None)
    assert listed.last_used.timestamp() == relay.clock.now


def test_it_is_a_contact_while_its_first_mail_still_waits_at_the_relay(relay, bob, token):
    run(token, "failed")
    assert bob.contact("alice.ci").token_of == "alice"
    assert relay.texts(bob) == ["failed"]


def test_runs_leave_nothing_but_their_messages_and_get_no_answer(relay, bob, token, monkeypatch):
    bob.set_config("read-receipts", "on")
    run(token, "first")
    relay.read(bob)
    before, requests = row_counts(bob), []
    for number in range(12):
        run(token, str(number))
    intercept(monkeypatch, lambda request, send: requests.append(type(request)) or send())
    assert [m.text for m in relay.read(bob)] == [str(number) for number in range(12)]
    bob.sync()
    grown = {table: n - before[table] for table, n in row_counts(bob).items() if n != before[table]}
    assert grown == {"messages": 12, "seen": 12, "seen_envelopes": 12, "handshakes": 12}
    assert calls.Deposit not in requests
    assert len(relay.database.query("SELECT 1 FROM prekeys")) == 2 * before["prekeys"]


def test_a_replay_shows_nothing_however_late(relay, bob, token):
    run(token, "once")
    letters = relay.take(bob)
    relay.put(bob, letters * 2)
    assert relay.texts(bob) == ["once"]
    database(bob).query("DELETE FROM seen_envelopes")
    relay.put(bob, letters)
    assert relay.texts(bob) == []
    for _ in range(2):  # Until the prekey is erased.
        relay.clock.now += 61 * DAY
        bob.sync()
    relay.put(bob, letters)
    assert events(relay.read(bob)) == ["messages_missing"]


def test_an_altered_envelope_is_rejected(relay, bob, token):
    run(token, "true")
    [(sender, wire)] = relay.take(bob)
    relay.put(bob, [(sender, flipped(wire, len(wire) - 100)), ("alice", wire)])
    assert events(relay.read(bob)) == ["envelope_rejected"] * 2


def test_an_id_counts_across_runs(relay, bob, token, tmp_path):
    (path := tmp_path / "log").write_text("log")
    for _ in range(2):
        Account.send_with_token(token, "bob", "failed", file=path, id="build 812")
        relay.read(bob)
    assert [m.kind for m in bob.history()] == ["text", "file"]
    assert relay.chunk_files() == []


@pytest.mark.slow
def test_every_device_gets_it_or_the_run_fails(relay, alice, bob, token, impatient):
    laptop = relay.link(bob, "laptop")
    relay.settle(bob, laptop)
    relay.start("mailbox-envelopes=1")
    run(token, "one")
    assert [m.text for m in bob.receive(peek=True) if m.token_of] == ["one"]
    error = failure(run, token, "two")
    assert (error.code, error.exit_code) == ("mailbox_full", 1)
    assert "a part of the mail" in str(error)
    assert [m.text for m in relay.read(laptop) if m.token_of] == ["one"]


@pytest.mark.slow
def test_a_sender_follows_a_new_device_but_not_an_older_list(relay, alice, bob, token, impatient):
    [old] = relay.database.query("SELECT number, profile FROM accounts WHERE name = 'bob'")
    with TokenSender(token) as sender:
        sender.send("bob", "one")
        laptop = relay.link(bob, "laptop")
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("ecmsg.client.sync.flow.timeout", lambda: 30)
            sender.send("bob", "two")
    assert relay.texts(laptop)[-1] == "two"
    later = alice.create_token("later", ["bob"]).token
    relay.sql("UPDATE accounts SET number = ?, profile = ? WHERE name = 'bob'", *old)
    assert failure(run, later, "three").code == "stale"


def test_a_changed_key_stops_a_run_and_a_new_token(relay, alice, bob, token):
    relay.remove("bob")
    assert failure(run, token, "gone").code == "unknown_recipient"
    impostor = relay.register("bob", home="impostor")
    with pytest.raises(KeyChanged):
        run(token, "secret")
    with pytest.raises(KeyChanged):
        alice.create_token("new", ["bob"])
    assert relay.read(impostor) == []


@pytest.mark.slow
def test_an_absent_relay_is_retried_and_then_is_a_plain_failure(relay, bob, token, monkeypatch):
    relay.stop()
    (starting := threading.Timer(0.15, relay.start)).start()
    run(token, "patient")
    starting.join()
    assert relay.texts(bob) == ["patient"]
    relay.stop()
    monkeypatch.setenv("ECMSG_TIMEOUT", "0.1")
    error = failure(run, token, "lost")
    assert (error.code, isinstance(error, TryLater)) == ("relay_away", False)


@pytest.mark.parametrize("lost", [calls.Deposit, calls.FinishBlob, calls.Login])
def test_a_lost_reply_doubles_nothing(relay, bob, token, monkeypatch, lost):
    def lose_one(request, send):
        reply = send()
        if isinstance(request, lost) and not was_lost:
            was_lost.append(request)
            raise RelayAway("cut")
        return reply

    was_lost = []
    intercept(monkeypatch, lose_one)
    Account.send_with_token(token, "bob", file=io.BytesIO(b"log"), name="log")
    assert was_lost
    assert [m.path.read_bytes() for m in relay.read(bob)] == [b"log"]


def test_a_failed_run_leaves_nothing_here_or_at_the_relay(
    relay, alice, token, impatient, tmp_path, monkeypatch
):
    (temporary := tmp_path / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    relay.start("mailbox-envelopes=1")
    run(token, "fills it")
    error = failure(Account.send_with_token, token, "bob", file=io.BytesIO(b"x"), name="x")
    assert error.code == "mailbox_full"
    assert (list(temporary.iterdir()), alice.status().blob_bytes) == ([], 0)


def test_a_token_that_is_made_again_is_no_news(relay, alice, bob, token):
    run(token, "old")
    assert failure(alice.create_token, "ci", ["bob"]).code == "token_exists"
    assert alice.revoke_token("alice.ci").state == "revoked"
    relay.clock.now += 1
    run(alice.create_token("ci", ["bob"], expires=60).token, "new")
    assert failure(run, token, "stolen").code == "token_revoked"
    assert [(m.text, m.token_of) for m in relay.read(bob)] == [("old", "alice"), ("new", "alice")]


@pytest.mark.parametrize("name", ["alice.ci", "alice"])
def test_blocking_it_or_its_owner_drops_its_mail(relay, bob, token, name):
    bob.block(name)
    Account.send_with_token(token, "bob", "unwanted", file=io.BytesIO(b"x"), name="x")
    assert (relay.read(bob), relay.chunk_files()) == ([], [])
    bob.unblock(name)
    run(token, "wanted")
    assert relay.texts(bob) == ["wanted"]


def test_a_reader_takes_only_texts_and_files_from_it(relay, bob, token):
    [first] = run(token, "the truth")
    original, now = Original(bytes.fromhex(first.id), "text", 1, None), 1
    text = Content(b"t" * 16, Kind.TEXT, now, b"timed", to="bob", timer=60, timer_version=5)
    with TokenSender(token) as thief:
        contents = [
            Content(b"e" * 16, Kind.EDIT, now, encode(Edit(original, 9, "a lie")), to="bob"),
            Content(b"d" * 16, Kind.DELETE, now, encode(original), to="bob"),
            Content(b"m" * 16, Kind.FACTS, now, encode([TIMER.fact(9, 1)]), to="bob"),
            Content(b"g" * 16, Kind.TEXT, now, b"in a group", group=bytes(16), epoch=1),
            text,
        ]
        thief._poster.post(thief._code.recipients[0], list(map(Outgoing, contents)))
    assert [m.text for m in relay.read(bob)] == ["the truth", "timed"]
    assert [each.timer for each in bob.conversations()] == [0]
    assert row_counts(bob)["held"] == 0


def test_nobody_can_write_to_it(relay, bob, token):
    run(token, "hello")
    [message] = relay.read(bob)
    for attempt in (
        lambda: bob.send("alice.ci", "answer"),
        lambda: bob.set_timer("alice.ci", 60),
        lambda: bob.create_group("team", ["alice.ci"]),
        lambda: bob.create_token("mine", ["alice.ci"]),
        lambda: bob.verify("alice.ci", bob.contact("alice.ci").safety_number),
    ):
        assert failure(attempt).code == "one_way"
    bob.mute("alice.ci")
    assert bob.react(message.id, "👍").reactions == {"👍": ["bob"]}
    assert bob.outbox() == []
    assert {c.name: c.token_of for c in bob.contacts()} == {"alice": None, "alice.ci": "alice"}


def test_a_lookalike_is_no_token(relay, alice, bob):
    relay.register("alice.ci").send("bob", "trust me")
    assert [(m.sender, m.token_of) for m in relay.read(bob)] == [("alice.ci", None)]
    assert failure(alice.create_token, "ci", ["bob"]).code == "name_taken"


def test_a_token_of_another_key_waits_until_that_key_is_trusted(relay, alice, bob, token):
    run(token, "from the first")
    relay.read(bob)
    relay.remove("alice")
    successor = relay.register("alice", home="successor")
    run(successor.create_token("ci", ["bob"]).token, "from the second")
    assert [(m.event, m.sender) for m in relay.read(bob)] == [
        ("key_changed", "alice"),
        ("token_set_aside", "alice.ci"),
    ]
    bob.trust("alice")
    assert [(m.text, m.token_of) for m in relay.read(bob)] == [("from the second", "alice")]
    assert {m.token_of for m in bob.history() if m.kind == "text"} == {"alice"}


def test_mail_whose_owner_has_gone_unseen_is_shown_without_an_owner(relay, bob, token):
    run(token, "last words")
    relay.remove("alice")
    assert [(m.text, m.token_of) for m in relay.read(bob)] == [("last words", None)]
    assert failure(run, token, "more").code == "token_revoked"


def test_weak_curves_need_consent_on_both_sides(relay, alice):
    weak = relay.register("weak", curve="P-192")
    with pytest.raises(WeakCurve):
        alice.create_token("ci", ["weak"])
    alice.trust("weak", allow_weak_curve=True)
    run(alice.create_token("ci", ["weak"]).token, "to a weak curve", "weak")
    assert relay.texts(weak) == ["to a weak curve"]
    carol = relay.register("carol")
    run(weak.create_token("ci", ["carol"]).token, "from a weak curve", "carol")
    assert events(relay.read(carol)) == ["token_set_aside"]
    carol.trust("weak", allow_weak_curve=True)
    assert relay.texts(carol) == ["from a weak curve"]


@pytest.mark.slow
def test_its_messages_keep_their_owner_on_a_new_device_and_in_a_backup(relay, bob, token, tmp_path):
    run(token, "kept")
    relay.read(bob)
    laptop = relay.link(bob, "laptop")
    assert failure(laptop.create_token, "ci", ["alice"]).code == "not_primary"
    bob.backup(tmp_path / "backup", "correct horse")
    restored = relay.restore(tmp_path / "backup", "restored")
    run(token, "later")
    for device in (restored, laptop):
        relay.settle(device)
        texts = [(m.text, m.token_of) for m in device.history() if m.kind == "text"]
        assert (texts, device.outbox()) == ([("kept", "alice"), ("later", "alice")], [])


@pytest.mark.slow
def test_a_restored_device_waits_for_no_token_before_it_writes_to_its_own(relay, alice, tmp_path):
    laptop = relay.link(alice, "laptop")
    Account.send_with_token(alice.create_token("ci", ["alice"]).token, "alice", "built")
    relay.settle(alice, laptop)
    alice.backup(tmp_path / "backup", "correct horse")
    restored = relay.restore(tmp_path / "backup", "restored")
    restored.send("alice", "a note")
    relay.settle(restored, laptop)
    assert "a note" in [message.text for message in laptop.history()]


def test_bad_input_is_refused_before_anything_is_sent(relay, alice, token):
    for name, to, expires in (
        ("ci2", [], None),
        ("ci2", ["+team"], None),
        ("ci2", "bob", None),
        ("ci2", [f"n{n}" for n in range(17)], None),
        ("ci2", ["nobody"], None),
        ("x" * 27, ["bob"], None),
        ("ci2", ["bob"], 0),
    ):
        with pytest.raises(InvalidInput):
            alice.create_token(name, to, expires=expires)
    assert alice.create_token("x" * 26, ["bob"]).sender == "alice." + "x" * 26
    assert failure(run, token, "hi", "carol").code == "not_a_recipient"
    assert failure(run, token[:-3], "hi").code == "invalid_token"
    damaged = replace(TokenCode.parse(token), device_key=bytes(32)).export()
    assert failure(run, damaged, "hi").code == "invalid_token"


def test_it_shows_in_no_repr(alice, token):
    made = alice.create_token("other", ["bob"])
    with closing(TokenSender(made.token)) as sender:
        assert made.token[-60:-20] not in repr([made, sender, vars(sender)])
