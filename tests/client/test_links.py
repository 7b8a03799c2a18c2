"""Links that are slow, distant or broken, and devices that stay away."""

import errno
import io
import os
import random
import threading
from contextlib import closing
from pathlib import Path

import pytest

from ecmsg.client.store import copies
from ecmsg.client.sync import scheduler
from ecmsg.errors import RelayAway
from ecmsg.protocol import calls
from ecmsg.protocol.files import CHUNK_SIZE
from ecmsg.transport.dialer import Connection
from tests.support.link import DOWN, UP, Link
from tests.support.shell import until
from tests.support.world import DAY, at_each_chunk, database, events, intercept, received, statuses


@pytest.fixture
def link(relay):
    with closing(Link(relay.port)) as link:
        yield link


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setenv("ECMSG_TIMEOUT", "1")
    monkeypatch.setattr(scheduler, "HEAD_START_SECONDS", 0.2)


def behind(link, account):
    account.set_relay(link.address(account.relay))
    link.reset_counts()


def noise(folder, size, name="big"):
    (folder / name).write_bytes(random.Random(size).randbytes(size))
    return folder / name


def count_round_trips(monkeypatch):
    """The longest chain of replies that each waited for the one before, with TLS's own."""
    trips, real_init = [0], Connection.__init__
    real_start, real_send, real_ask = Connection.start, Connection.send_run, Connection.ask_for_run

    def init(self, *arguments):
        trips[0] += 1
        real_init(self, *arguments)

    def counting(real):
        def start(self, *arguments):
            trip, finish = trips[0] + 1, real(self, *arguments)

            def counted():
                trips[0] = max(trips[0], trip)
                return finish()

            return counted

        return start

    def ask_for_run(self, *arguments):
        def counted(trip, run):
            trips[0] = max(trips[0], trip)
            yield from run

        return counted(trips[0] + 1, real_ask(self, *arguments))

    monkeypatch.setattr(Connection, "__init__", init)
    monkeypatch.setattr(Connection, "start", counting(real_start))
    monkeypatch.setattr(Connection, "send_run", counting(real_send))
    monkeypatch.setattr(Connection, "ask_for_run", ask_for_run)
    return trips


def test_a_text_takes_four_round_trips_each_way(relay, alice, bob, acquainted, monkeypatch):
    trips = count_round_trips(monkeypatch)
    assert relay.reopen(alice).send("bob", "quick").status == "sent"
    assert trips == [4]
    assert relay.texts(relay.reopen(bob)) == ["quick"]
    assert trips == [8]
    assert [sender for (sender,) in relay.sql("SELECT sender FROM envelopes")] == ["bob"]


@pytest.mark.slow
def test_small_files_share_their_round_trips(relay, alice, bob, acquainted, tmp_path, monkeypatch):
    paths = [noise(tmp_path, size, f"file {size}") for size in range(30)]
    trips = count_round_trips(monkeypatch)
    assert {m.status for m in relay.reopen(alice).send_files("bob", paths)} == {"sent"}
    up, trips[0] = trips[0], 0
    monkeypatch.setattr(scheduler, "HEAD_START_SECONDS", 60)
    saved = [message.path.read_bytes() for message in relay.read(relay.reopen(bob))]
    assert saved == [path.read_bytes() for path in paths]
    assert max(up, trips[0]) <= 12


@pytest.mark.slow
def test_a_chunk_may_take_longer_than_the_timeout(relay, alice, bob, link, impatient, tmp_path):
    behind(link, alice)
    behind(link, bob)
    path, link.rate = noise(tmp_path, 100_000), 60_000
    assert alice.send_file("bob", path).status == "sent"
    [message] = relay.read(bob)
    assert message.path.read_bytes() == path.read_bytes()
    assert max(link.carried) < 130_000


@pytest.mark.slow
def test_a_file_outlasts_cuts_and_little_goes_twice(relay, alice, bob, link, tmp_path):
    behind(link, alice)
    behind(link, bob)
    path, link.cut_after = noise(tmp_path, 8 * CHUNK_SIZE), 5 * CHUNK_SIZE // 2
    assert alice.send_file("bob", path).status == "sent"
    assert relay.read(bob)[0].path.read_bytes() == path.read_bytes()
    assert max(link.carried) < 14 * CHUNK_SIZE


def test_an_upload_that_cannot_finish_holds_back_no_text_and_backs_off(
    relay, alice, bob, carol, link, impatient, tmp_path
):
    behind(link, alice)
    link.stall_after = 200_000
    path = noise(tmp_path, CHUNK_SIZE)
    assert alice.send_file("bob", path, flush=False).status == "queued"
    assert alice.send("carol", "first").status == "sent"
    until(lambda: database(alice).value("SELECT tries FROM transfers"))
    link.reset_counts()
    assert alice.send("bob", "second").status == "sent"
    assert link.carried[UP] < 20_000
    assert (relay.texts(carol), relay.texts(bob)) == (["first"], ["second"])
    link.stall_after = None
    relay.clock.now += 60
    alice.sync()
    assert relay.read(bob)[0].path.read_bytes() == path.read_bytes()


@pytest.mark.slow
def test_a_stalled_download_is_announced_and_its_end_is_heard(
    relay, alice, bob, link, impatient, tmp_path
):
    path = noise(tmp_path, CHUNK_SIZE)
    sent = alice.send_file("bob", path)
    alice.send("bob", "behind it")
    behind(link, bob)
    link.stall_after = 200_000
    file, text = relay.read(bob)
    assert (file.waiting, file.reasons, text.text) == (True, {"alice": "downloading"}, "behind it")
    assert bob.waiting_files()[0].reasons == {"alice": "stalled"}
    link.reset_counts()
    assert relay.read(bob) == []
    assert link.carried[DOWN] < 20_000
    link.stall_after = None
    relay.clock.now += 60
    [notice] = relay.read(bob, after=text.cursor)
    assert (notice.event, notice.about) == ("file_saved", sent.id)
    assert notice.path.read_bytes() == path.read_bytes()


def test_a_follower_shows_a_text_that_comes_during_a_download(
    relay, alice, bob, link, monkeypatch, tmp_path
):
    monkeypatch.setattr(scheduler, "HEAD_START_SECONDS", 0.1)
    alice.send_file("bob", noise(tmp_path, CHUNK_SIZE))
    behind(link, bob)
    link.stall_after = 200_000
    writer = threading.Thread(target=lambda: (link.stalled.wait(60), alice.send("bob", "hello?")))
    writer.start()
    with closing(bob.receive(follow=True, out=relay.out)) as mail:
        assert (next(mail).reasons, next(mail).text) == ({"alice": "downloading"}, "hello?")
    writer.join()


def test_an_unwritable_folder_holds_back_no_text(relay, alice, bob, tmp_path):
    sent = alice.send_file("bob", io.BytesIO(b"data"), name="report")
    blocked = noise(tmp_path, 1) / "below a file"
    with pytest.raises(NotADirectoryError):
        list(bob.receive(out=blocked))
    alice.send("bob", "behind it")
    file, text = bob.receive(out=blocked)
    assert (file.reasons, text.text) == ({"alice": "unwritable"}, "behind it")
    [notice] = relay.read(bob)
    assert (notice.about, notice.path.read_bytes()) == (sent.id, b"data")


def test_a_reader_with_a_cursor_hears_of_a_file_that_is_fetched_later(relay, alice, bob):
    sent = alice.send_file("bob", io.BytesIO(b"data"), name="report")
    [file] = relay.read(bob, after=0, max_size=1)
    bob.fetch(file.id, out=relay.out)
    assert relay.read(bob) == []
    assert [(m.event, m.about) for m in relay.read(bob, after=file.cursor)] == [
        ("file_saved", sent.id)
    ]


def test_a_reader_hears_that_a_waiting_file_is_gone(relay, alice, bob, tmp_path):
    sent = alice.send_file("bob", io.BytesIO(b"data"), name="report")
    alice.send("bob", "behind it")
    list(bob.receive(out=noise(tmp_path, 1) / "below a file"))
    relay.chunk_files()[0].unlink()
    assert [(m.event, m.about) for m in relay.read(bob)] == [("file_not_saved", sent.id)]


@pytest.mark.slow
def test_a_device_that_stays_away_costs_a_bounded_amount(relay, alice, bob, link, monkeypatch):
    monkeypatch.setattr(copies, "MAX_SPARE_COPIES", 20)
    laptop = relay.link(bob, "laptop")
    relay.settle(bob, laptop)
    relay.start("mailbox-envelopes=60")
    for batch in range(6):
        alice.send_many("bob", [f"{batch} {number}" for number in range(25)])
        assert len(relay.texts(bob)) == 25
    behind(link, alice)
    assert set(statuses(alice)) == {"delivered"}
    assert database(alice).value("SELECT COUNT(*) FROM outbox") <= 20
    asked = []
    intercept(monkeypatch, lambda request, send: (asked.append(request), send())[1])
    for _ in range(10):
        relay.clock.now += 60
        relay.read(alice)
    deposits = [len(call.parcels) for call in asked if isinstance(call, calls.Deposit)]
    assert set(deposits) == {1}
    assert len(deposits) < 7
    relay.settle(laptop, alice)
    assert received(laptop)[-1] == "5 24"
    assert "messages_missing" in events(laptop.history())


def test_only_the_oldest_of_an_absent_devices_mail_is_asked_after(relay, alice, bob, monkeypatch):
    alice.send_many("bob", map(str, range(40)))
    relay.clock.now += DAY
    asked = []
    intercept(monkeypatch, lambda request, send: (asked.append(request), send())[1])
    alice.sync()
    assert [len(call.deposits) for call in asked if isinstance(call, calls.StillHeld)] == [1]


@pytest.mark.slow
def test_files_that_only_an_absent_device_claims_give_way(relay, alice, bob, carol, tmp_path):
    relay.link(bob, "laptop")
    relay.start("blob-quota=3MiB")
    alice.send_file("bob", noise(tmp_path, 2 * CHUNK_SIZE))
    assert alice.send_file("carol", noise(tmp_path, 2 * CHUNK_SIZE + 1, "b")).status == "queued"
    relay.read(bob)
    alice.sync()
    assert relay.read(carol)[0].path.stat().st_size == 2 * CHUNK_SIZE + 1


def during_the_upload(monkeypatch, change):
    at_each_chunk(monkeypatch, calls.PutChunks, lambda index: index == 1 and change())


def test_a_log_may_grow_while_it_is_sent(relay, alice, bob, tmp_path, monkeypatch):
    (tmp_path / "logs").mkdir()
    log, other = noise(tmp_path / "logs", 2 * CHUNK_SIZE + 5, "app.log"), noise(tmp_path, 9)
    start = log.read_bytes()

    def grow():
        with log.open("ab") as file:
            file.write(b"one more line\n")

    during_the_upload(monkeypatch, grow)
    assert {m.status for m in alice.send_files("bob", [log, other, log.parent])} == {"sent"}
    first, second, folder = (message.path for message in relay.read(bob))
    assert first.read_bytes() == (folder / "app.log").read_bytes() == start
    assert second.read_bytes() == other.read_bytes()


@pytest.mark.parametrize("at", [0, CHUNK_SIZE // 2])
def test_a_rewritten_file_fails_alone(relay, alice, bob, tmp_path, monkeypatch, at):
    log, other = noise(tmp_path, 2 * CHUNK_SIZE, "app.log"), noise(tmp_path, 9)
    data = log.read_bytes()
    during_the_upload(
        monkeypatch, lambda: log.write_bytes(data[:at] + b"new" + data[at + 3 :] + b"!")
    )
    sent = alice.send_files("bob", [log, other])
    assert [m.reasons for m in sent] == [{"bob": "source_changed"}, {}]
    assert [message.name for message in relay.read(bob)] == ["big"]


def test_names_that_fat_refuses_are_changed_and_listed(relay, alice, bob, tmp_path, monkeypatch):
    (tmp_path / "shots: May" / "why?").mkdir(parents=True)
    for name in ("shot 10:30.png", "why?/fine.txt"):
        (tmp_path / "shots: May" / name).write_text(name)
    alice.send_file("bob", tmp_path / "shots: May")

    def as_on_fat(real, new_name):
        def refusing(*arguments, **options):
            given = Path(os.fsdecode(arguments[new_name]))
            if given.is_relative_to(relay.out) and set(given.name) & set(":?"):
                raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))
            return real(*arguments, **options)

        return refusing

    for call, new_name in (("open", 0), ("mkdir", 0), ("rename", 1)):
        monkeypatch.setattr(os, call, as_on_fat(getattr(os, call), new_name))
    [message] = relay.read(bob)
    assert message.renamed == {
        "shots: May": "shots_ May",
        "shot 10:30.png": "shot 10_30.png",
        "why?": "why_",
    }
    assert (message.path / "why_" / "fine.txt").read_text() == "why?/fine.txt"


def test_an_unreadable_entry_is_skipped_and_listed(relay, alice, bob, tmp_path, monkeypatch):
    (tmp_path / "disk" / "lost+found").mkdir(parents=True)
    noise(tmp_path / "disk", 5, "kept")
    real = os.scandir

    def scandir(path):  # The tests may run as root, whom no mode keeps out.
        if Path(os.fsdecode(path)).name == "lost+found":
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
        return real(path)

    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", scandir)
        assert alice.send_file("bob", tmp_path / "disk").skipped == ["lost+found"]
    assert [path.name for path in relay.read(bob)[0].path.iterdir()] == ["kept"]


def test_a_stalled_file_with_nothing_behind_it_stays_unread(relay, alice, bob, link, tmp_path):
    alice.send_file("bob", noise(tmp_path, CHUNK_SIZE))
    behind(link, bob)
    link.cut_after = 200_000
    with pytest.raises(RelayAway):
        relay.read(bob)
    link.cut_after = None
    assert [message.path.name for message in relay.read(bob)] == ["big"]


def test_a_broken_pipe_does_not_reach_another_account_on_the_thread(alice, bob):
    """OpenSSL keeps its errors for each thread, and from 3.4 on a failed write's may stay there."""
    line, bob_line = alice._uplink.connection(), bob._uplink.connection()
    line.interrupt()
    with pytest.raises(RelayAway, match="out of reach"):
        line.call(calls.GetUsage())
    assert bob_line.call(calls.Wait(0.05, bob._uplink.record_head)).mail is False
