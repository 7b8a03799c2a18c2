"""What a reader gets who wants only some of the mail, is stopped, or cannot save a file."""

import io
import threading
from types import SimpleNamespace

import pytest

from ecmsg.client.sync import loop
from ecmsg.errors import EcmsgError, RelayAway
from ecmsg.protocol import calls


def send_file(sender, to, name):
    return sender.send_file(to, io.BytesIO(name.encode()), name=name)


def test_a_follower_with_a_count_ends_with_it_and_downloads_no_further(relay, alice, bob):
    for name in ("a", "b", "c"):
        send_file(alice, "bob", name)
    assert [m.name for m in relay.read(bob, follow=True, count=2)] == ["a", "b"]
    assert sorted(path.name for path in relay.out.glob("[!.]*")) == ["a", "b"]
    alice.sync()
    assert [m.name for m in alice.outbox()] == ["c"]


def test_an_interrupted_reader_leaves_the_rest_unread(relay, alice, bob):
    texts = [str(number) for number in range(40)]
    alice.send_many("bob", texts)
    got = []
    for message in bob.receive(follow=True):
        got.append(message.text)
        bob.interrupt()
    assert len(got) < len(texts)
    assert relay.texts(relay.reopen(bob)) == texts


def test_a_file_that_cannot_come_holds_back_no_notice(relay, alice, bob):
    send_file(alice, "bob", "a")
    alice.set_timer("bob", 60)
    bob.sync()
    relay.stop()
    got = []
    with pytest.raises(RelayAway):
        got.extend(bob.receive(out=relay.out))
    file, notice = got
    assert (file.waiting, file.reasons, notice.kind) == (True, {"alice": "stalled"}, "notice")


def test_past_a_cursor_a_text_that_was_read_counts_as_held_back(relay, alice, bob):
    send_file(alice, "bob", "a")
    alice.send("bob", "behind")
    bob.sync()
    bob.mark_read(bob.unread()[1:])
    relay.stop()
    for after, expected in (None, []), (0, ["file", "text"]):
        got = []
        with pytest.raises(RelayAway):
            got.extend(m.kind for m in bob.receive(after=after, out=relay.out))
        assert got == expected


def test_a_follower_is_handed_a_file_that_it_has_nowhere_to_save(relay, alice, bob):
    send_file(alice, "bob", "a")
    relay.out.write_text("a file is in the way")
    [message] = bob.receive(follow=True, count=1, out=relay.out / "below")
    assert (message.waiting, message.reasons) == (True, {"alice": "unwritable"})


@pytest.fixture
def backlog(relay, alice, bob, acquainted):
    """Three texts wait for bob, each as heavy as a whole batch."""
    for number in range(3):
        alice.send("bob", str(number))
    relay.sql("UPDATE envelopes SET weight = ?", calls.MAX_BATCH)


def test_a_reader_sends_what_is_queued_before_a_long_backlog_ends(
    relay, alice, bob, backlog, monkeypatch
):
    monkeypatch.setattr(loop, "BOUNDED_BATCHES", 1)
    queued = bob.send("alice", "meanwhile", flush=False)
    seen = []
    for message in bob.receive():
        [ours] = [m for m in bob.history() if m.id == queued.id]
        seen.append((message.text, ours.status))
    assert seen == [("0", "queued"), ("1", "sent"), ("2", "sent")]


def test_mail_for_a_group_waits_for_the_whole_backlog(relay, alice, bob, acquainted, monkeypatch):
    alice.create_group("team", ["bob"])
    bob.sync()
    queued = bob.send("+team", "meanwhile", flush=False)
    for number in range(3):
        alice.send("bob", str(number))
    relay.sql("UPDATE envelopes SET weight = ?", calls.MAX_BATCH)
    monkeypatch.setattr(loop, "BOUNDED_BATCHES", 1)
    for message in bob.receive(conversation="alice"):
        assert [m.status for m in bob.outbox()] == ["queued"], message.text
    assert [(m.id, m.status) for m in bob.outbox()] == [(queued.id, "sent")]


def test_a_stopped_reader_fetches_and_sends_no_more(relay, alice, bob, backlog):
    bob.send("alice", "meanwhile", flush=False)
    stop, got = threading.Event(), []
    for message in bob.receive(follow=True, stop=stop):
        got.append(message.text)
        stop.set()
    assert got == ["0"]
    assert [m.status for m in bob.outbox()] == ["queued"]
    assert relay.texts(bob) == ["1", "2"]


def test_a_sink_that_cannot_be_flushed_is_refused_before_the_download(relay, alice, bob):
    sent = alice.send_file("bob", io.BytesIO(b"contents"), name="a")
    bob.sync()
    with pytest.raises(EcmsgError, match="not a binary stream"):
        bob.fetch_into(sent.id, SimpleNamespace(write=len))
    assert [message.id for message in bob.waiting_files()] == [sent.id]


def test_a_file_goes_to_anything_that_can_be_written_to(relay, alice, bob):
    class Sink:
        def flush(self):
            pass

        def write(self, piece):
            pieces.append(bytes(piece))
            return len(piece)

    pieces = []
    bob.fetch_into(send_file(alice, "bob", "a").id, Sink())
    assert b"".join(pieces) == b"a"


def test_an_account_that_was_interrupted_says_so(alice):
    alice.interrupt()
    with pytest.raises(RelayAway, match="the account is closing"):
        alice.sync()
