"""An action that meets a false reply, a lost one or a bad moment loses and leaks nothing."""

import io
import shutil
import threading
from datetime import UTC, datetime
from queue import Queue

import pytest
from msgspec.structs import replace

from ecmsg.client import Account, Warned
from ecmsg.client.actions import devices
from ecmsg.client.sync import scheduler, transfers
from ecmsg.errors import EcmsgError, Malformed, Refused, RelayAway, TryLater
from ecmsg.protocol import calls
from ecmsg.protocol.calls import Verdict
from tests.support.world import intercept, me


@pytest.fixture
def answering(monkeypatch):
    """Have `answer(request, send)` stand in for one kind of call."""

    def install(kind, answer):
        intercept(
            monkeypatch,
            lambda request, send: answer(request, send) if isinstance(request, kind) else send(),
        )

    return install


@pytest.fixture
def link_code(alice):
    """A code whose slot is open at the relay, while the first device never looks into it."""
    codes, done = Queue(), threading.Event()

    def show(code):
        codes.put(code)
        done.wait(30)
        raise KeyboardInterrupt

    def add():
        with pytest.raises(KeyboardInterrupt):
            alice.add_device(show)

    (adding := threading.Thread(target=add)).start()
    yield codes.get(timeout=30)
    done.set()
    adding.join()


def test_a_new_device_joins_no_other_account_than_its_codes(relay, bob, link_code, answering):
    answering(calls.JoinLink, lambda _, send: replace(send(), profile=me(bob).profile.encoded))
    with pytest.raises(Malformed, match="another account"):
        Account.link(link_code, home=relay.folder / "laptop")
    assert Account.entries(relay.folder / "laptop") == []


def test_a_new_device_gives_up_on_a_first_that_does_not_answer(relay, link_code, monkeypatch):
    monkeypatch.setattr(devices, "_HANDOVER_SECONDS", 0.05)
    with pytest.raises(EcmsgError, match="the first device did not answer"):
        Account.link(link_code, home=relay.folder / "laptop")
    assert Account.entries(relay.folder / "laptop") == []


def test_waiting_for_a_new_device_ends_with_an_interruption(alice):
    with pytest.raises(EcmsgError, match="the link code expired"):
        alice.add_device(lambda code: alice.interrupt())


@pytest.mark.slow
def test_a_recovery_takes_no_device_list_of_another_account(relay, alice, bob, answering):
    relay.link(bob, "laptop")
    code, lies = alice.recovery_code(), [me(bob).profile.encoded]
    answering(
        calls.Publish, lambda _, send: replace(send(), profile=lies.pop()) if lies else send()
    )
    recovered = relay.recover(code, "new")
    assert (recovered.name, [each.label for each in recovered.devices()]) == (
        "alice",
        ["recovered"],
    )


@pytest.mark.slow
def test_only_a_removal_is_called_being_cut_off(relay, alice):
    code = alice.recovery_code()
    relay.link(alice, "laptop").close()
    relay.remove("alice")
    with pytest.raises(Refused) as refused:
        relay.recover(code, "laptop")
    assert refused.value.code == "account_removed"


def test_a_new_identity_whose_reply_was_lost_is_the_one_that_is_kept(
    relay, alice, answering, monkeypatch
):
    def lost(request, send):
        send()
        raise RelayAway("cut")

    old = alice.status().fingerprint
    alice.close()
    relay.remove("alice")
    answering(calls.Publish, lost)
    with pytest.raises(RelayAway):
        relay.register("alice", replace=True)
    monkeypatch.undo()
    status = relay.register("alice", replace=True).status()
    assert status.online and status.fingerprint != old


@pytest.mark.slow
def test_a_removal_that_the_relay_has_not_heard_is_told_by_the_next_command(
    relay, alice, answering, monkeypatch
):
    def away(request, send):
        raise RelayAway("cut")

    laptop = relay.link(alice, "laptop")
    answering(calls.Publish, away)
    with pytest.raises(RelayAway):
        alice.remove_device("laptop")
    monkeypatch.undo()
    alice.sync()
    with pytest.raises(Refused):
        laptop.sync()
    answering(calls.Publish, lambda *_: pytest.fail("the list went again"))
    alice.sync()


@pytest.fixture
def team(relay, alice, bob, carol):
    """A token of alice's for +team."""
    alice.create_group("team", ["bob", "carol"])
    return alice.create_token("ci", ["+team"]).token


def test_a_token_says_which_member_its_mail_has_missed(team, answering):
    def full_for_bob(request, send):
        names = (parcel.name for parcel in request.parcels)
        return calls.Verdicts([Verdict.FULL if name == "bob" else Verdict.STORED for name in names])

    answering(calls.Deposit, full_for_bob)
    [sent] = Account.send_with_token(team, "+team", "text")
    assert (sent.status, list(sent.reasons)) == ("failed", ["bob"])
    assert sent.recipients == {"alice": "sent", "bob": "failed", "carol": "sent"}


def test_a_token_says_whether_its_text_went_before_its_file_failed(relay, alice, bob, answering):
    def refuse(request, send):
        raise Refused("no", code="forbidden")

    token = alice.create_token("ci", ["bob"]).token
    answering(calls.BeginBlob, refuse)
    for text in (None, "caption"):
        with pytest.raises(EcmsgError) as failed:
            Account.send_with_token(token, "bob", text, file=io.BytesIO(b"a"), name="a")
        assert ("the text was sent" in str(failed.value)) == bool(text)
    assert relay.texts(bob) == ["caption"]


def test_a_departure_warns_of_a_token_that_the_relay_has_not_changed(relay, bob, answering):
    heard = []
    alice = relay.register("alice", listener=heard.append)
    alice.create_group("team", ["bob"])
    alice.create_token("ci", ["+team"])
    answering(calls.ExtendAudience, lambda *_: calls.Extended(False))
    heard.clear()
    departure = alice.remove_from_all_groups("bob")
    assert (departure.removed_from, departure.ended_tokens) == (("team",), ())
    assert [event.event for event in heard if isinstance(event, Warned)] == ["token_audience"]


def test_no_link_is_signed_for_another_token_than_the_one_asked_for(relay, alice, bob, answering):
    alice.create_group("team", ["bob"])
    for name in ("one", "two"):
        alice.create_token(name, ["+team"])
    replies, extended = [], []

    def always_the_first(request, send):
        replies.append((request.token, send()))
        return replies[0][1]

    answering(calls.ReadAudience, always_the_first)
    answering(calls.ExtendAudience, lambda call, send: extended.append(call.token) or send())
    alice.remove_member("team", "bob")
    assert len({token for token, _ in replies}) == 2
    assert extended == [replies[0][0]]


def test_a_full_disk_blames_nobody_for_the_relays_own_reports(relay, alice, monkeypatch):
    Account.get(alice.share("text").code, home=relay.folder / "visitor")
    usage = shutil.disk_usage(relay.folder)._replace(free=2**20)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    with pytest.raises(TryLater) as full:
        alice.sync()
    assert str(full.value).endswith("waits at the relay") and full.value.hint == "free some space"


def test_the_status_names_a_proxy_without_its_password(relay, alice):
    assert alice.status().proxy is None
    relay.stop()  # Its port stands for a proxy that is away.
    proxy = f"http://me:hunter2@127.0.0.1:{relay.port}"
    status = relay.open("alice", proxy=proxy).status()
    assert f"127.0.0.1:{relay.port}" in status.proxy and "hunter2" not in status.proxy
    assert not status.online


def test_a_file_is_queued_once_for_a_backfill_that_is_asked_for_twice(relay, alice, bob, tmp_path):
    (path := tmp_path / "a.txt").write_text("a")
    alice.create_group("team", [])
    alice.send_file("+team", path)
    alice.add_member("team", "bob", history=datetime.fromtimestamp(1, UTC))
    relay.stop()
    for _ in range(2):
        [given] = alice.backfill("bob", conversation="+team", files=True)
        assert (given.files, given.missing) == (1, 0)
    relay.start()
    alice.sync()
    assert len(relay.chunk_files()) == 1


@pytest.mark.parametrize(("bound", "value"), [("_BATCH_FILES", 2), ("_BATCH_BYTES", 250)])
def test_a_batch_of_files_is_offered_before_the_next_begins(
    alice, bob, tmp_path, monkeypatch, bound, value
):
    paths, order = [tmp_path / name for name in "abc"], []
    for path in paths:
        path.write_bytes(bytes(100))
    monkeypatch.setattr(transfers, bound, value)
    intercept(monkeypatch, lambda request, send: order.append(type(request)) or send())
    alice.send_files("bob", paths)
    begin, offer = calls.BeginBlob, calls.Deposit
    assert [kind for kind in order if kind in (begin, offer)] == [begin, begin, offer, begin, offer]


def test_no_more_downloads_run_at_once_than_there_are_threads(
    relay, alice, bob, answering, monkeypatch
):
    def slow(request, send):
        asked.append(request.blob)
        release.wait(30)
        return send()

    for name in "ab":
        alice.send_file("bob", io.BytesIO(b"x"), name=name)
        alice.send("bob", name)
    relay.sql("UPDATE envelopes SET weight = ?", calls.MAX_BATCH)
    asked, release = [], threading.Event()
    monkeypatch.setattr(scheduler, "_THREADS", 1)
    monkeypatch.setattr(scheduler, "HEAD_START_SECONDS", 0.05)
    answering(calls.GetChunks, slow)
    for message in bob.receive(out=relay.out):
        if message.text == "b":
            at_once = len(asked)
            release.set()
    assert at_once <= 1
    assert sorted(path.name for path in relay.out.glob("[!.]*")) == ["a", "b"]


def test_a_blob_that_ends_before_its_file_saves_nothing(relay, alice, bob, answering):
    alice.send_file("bob", io.BytesIO(b"a"), name="a")
    answering(calls.GetChunks, lambda *_: [])
    [message] = relay.read(bob)
    assert (message.path, message.reasons) == (None, {"alice": "file_damaged"})
    assert not list(relay.out.glob("[!.]*"))


def test_a_message_that_is_delivered_during_its_retry_is_not_queued_again(relay, alice, bob):
    sent = alice.send("bob", "hello")
    bob.sync()
    with pytest.raises(EcmsgError, match="left the outbox just now"):
        alice.retry(sent.id)
    assert relay.texts(bob) == ["hello"]


def test_a_departure_fails_aloud_while_a_token_still_writes_to_them(
    alice, bob, team, answering, monkeypatch
):
    answering(calls.ExtendAudience, lambda *_: calls.Extended(False))
    alice.make_admin("team", "bob")  # The token never hears of it, and so does not follow bob.
    monkeypatch.undo()
    with pytest.raises(EcmsgError, match=r"carol is out of \+team, but a token still") as failed:
        bob.remove_from_all_groups("carol")
    assert "Ask alice to run: ecmsg sync" in failed.value.hint
    assert [group.members for group in bob.groups()] == [("alice", "bob")]


def test_a_torn_note_of_an_earlier_get_is_cleared_away(relay, alice, tmp_path, monkeypatch):
    def fail(fetched):
        raise KeyboardInterrupt

    (state := tmp_path / "state").mkdir()
    monkeypatch.setenv("XDG_STATE_HOME", str(state))
    code, home = alice.share("text", downloads=2).code, tmp_path / "visitor"
    with pytest.raises(KeyboardInterrupt):
        Account.get(code, deliver=fail, home=home)
    [note] = state.rglob(".ecmsg-*")
    note.write_bytes(note.read_bytes()[:5])
    assert Account.get(code, home=home).text == "text"
    assert not list(state.rglob(".ecmsg-*"))
