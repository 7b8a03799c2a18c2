"""Transfers that are disturbed, ended or overlapped while they run."""

import errno
import io
import os
import random
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from ecmsg.bulk_file import BulkFile
from ecmsg.client import Account
from ecmsg.client.files import partial, placing, room, unpacking
from ecmsg.client.files.sinks import IntoFolder
from ecmsg.client.store import locks
from ecmsg.client.sync import chunk_downloads, loop, transfers
from ecmsg.errors import EcmsgError, InvalidInput, TryLater
from ecmsg.protocol import calls
from ecmsg.protocol.files import CHUNK_SIZE
from ecmsg.server import uploads
from ecmsg.transport.listener import Run
from tests.support.contents import noise
from tests.support.shell import until
from tests.support.world import at_each_chunk, cut_at, database, events, flipped, statuses

SIZE = 3 * CHUNK_SIZE + 7


@pytest.fixture
def source(tmp_path):
    path = tmp_path / "report.pdf"
    path.write_bytes(random.Random(1).randbytes(SIZE))
    return path


@pytest.fixture
def pool():
    with ThreadPoolExecutor() as pool:
        yield pool


def left_in(folder):
    return sorted(path.name for path in folder.glob("*"))


def once_at(monkeypatch, kind, index, act):
    """Act just before that chunk's call, the first time. Returns the calls for chunks."""
    seen, done = [], []

    def note(at):
        seen.append(at)
        if at == index and not done:
            done.append(True)
            act()

    at_each_chunk(monkeypatch, kind, note)
    return seen


def after_block(monkeypatch, index, act):
    """Act once, just after a download has written that block."""
    real, done = IntoFolder.write, []

    def write(sink, block, end):
        real(sink, block, end)
        if end.blocks == index + 1 and not done:
            done.append(True)
            act()

    monkeypatch.setattr(IntoFolder, "write", write)


def _cut_short(folder):
    for path in folder.iterdir():
        os.truncate(path, 5)


def _replace(folder):
    for path in folder.iterdir():
        path.unlink()
        path.write_bytes(bytes(SIZE))


@pytest.mark.parametrize("block", [1, 3])
@pytest.mark.parametrize("disturb", [shutil.rmtree, _cut_short, _replace])
def test_a_download_that_is_disturbed_starts_over(
    relay, alice, bob, source, monkeypatch, disturb, block
):
    alice.send_file("bob", source)
    after_block(monkeypatch, block, lambda: disturb(relay.out))
    [message] = relay.read(bob)
    assert message.path.read_bytes() == source.read_bytes()
    assert left_in(relay.out) == ["report.pdf"]


def test_a_download_that_is_cut_short_just_before_a_write_starts_over(
    relay, alice, bob, source, monkeypatch
):
    alice.send_file("bob", source)
    real, done = BulkFile.write_at, []

    def write_at(file, offset, block):
        if offset == CHUNK_SIZE and not done:
            done.append(_cut_short(relay.out))
        real(file, offset, block)

    monkeypatch.setattr(BulkFile, "write_at", write_at)
    assert relay.read(bob)[0].path.read_bytes() == source.read_bytes()
    assert done


@pytest.mark.parametrize("block", [1, SIZE // CHUNK_SIZE])
def test_a_write_that_fails_on_its_thread_leaves_no_hole(
    relay, alice, bob, source, monkeypatch, block
):
    sent, real = alice.send_file("bob", source), BulkFile.write_at

    def write_at(file, offset, data):
        if offset == block * CHUNK_SIZE:
            raise OSError(errno.ENOSPC, "full")
        real(file, offset, data)

    monkeypatch.setattr(partial, "_SMALLEST_UNCACHED", 0)
    with monkeypatch.context() as patch:
        patch.setattr(BulkFile, "write_at", write_at)
        assert relay.read(bob)[0].reasons == {"alice": "no_room"}
    assert bob.fetch(sent.id, out=relay.out)[0].path.read_bytes() == source.read_bytes()


@pytest.mark.parametrize("is_share", [False, True])
def test_a_download_that_is_cut_short_during_its_last_sync_gets_no_name(
    relay, alice, bob, source, monkeypatch, is_share
):
    def cut_once(file):
        if not done:
            done.append(file.truncate(5))

    done = []
    monkeypatch.setattr(partial, "sync_open_file", cut_once)
    if is_share:
        code = alice.share(file=source).code
        with pytest.raises(EcmsgError, match="removed or changed"):
            Account.get(code, out=relay.out)
        got = Account.get(code, out=relay.out)
    else:
        alice.send_file("bob", source)
        [got] = relay.read(bob)
    assert (got.path.read_bytes(), left_in(relay.out)) == (source.read_bytes(), ["report.pdf"])


def count_served(monkeypatch):
    """Return a list that grows with each chunk that the relay sends."""
    served, real = [], Run.send
    monkeypatch.setattr(Run, "send", lambda *chunk: (served.append(True), real(*chunk))[1])
    return served


def test_a_download_that_starts_over_does_not_first_fetch_the_rest(relay, alice, bob, monkeypatch):
    alice.send_file("bob", io.BytesIO(data := noise(12 * CHUNK_SIZE)), name="big")
    after_block(monkeypatch, 0, lambda: shutil.rmtree(relay.out))
    served = count_served(monkeypatch)
    assert relay.read(bob)[0].path.read_bytes() == data
    assert 12 < len(served) < 24


@pytest.mark.parametrize("hard_links", [True, False])
@pytest.mark.parametrize("is_folder", [True, False])
def test_a_download_that_keeps_vanishing_is_neither_saved_nor_receipted(
    relay, alice, bob, tmp_path, monkeypatch, hard_links, is_folder
):
    (tmp_path / "docs").mkdir()
    (tmp_path / "docs" / "a").write_text("contents")
    alice.send_file("bob", tmp_path / "docs" if is_folder else tmp_path / "docs" / "a")
    real = placing.move_new

    def vanishing(ready, target):
        shutil.rmtree(ready) if is_folder else ready.unlink()
        real(ready, target)

    def no_links(*paths):
        raise OSError(errno.EPERM, "no hard links here")

    with monkeypatch.context() as patch, pytest.raises(OSError):
        patch.setattr(placing, "move_new", vanishing)
        if not hard_links:
            patch.setattr(os, "link", no_links)
        relay.read(bob)
    relay.settle(alice, bob)
    assert (left_in(relay.out), statuses(alice)) == ([], ["sent"])
    [message] = relay.read(bob)
    assert (message.path / "a" if is_folder else message.path).read_text() == "contents"


def test_a_folder_that_loses_an_entry_while_it_is_unpacked_starts_over(
    relay, alice, bob, tmp_path, monkeypatch
):
    (tmp_path / "docs").mkdir()
    for name in "ab":
        (tmp_path / "docs" / name).write_text(name)
    alice.send_file("bob", tmp_path / "docs")
    real, done = unpacking._set_date, []

    def losing(path, entry):
        real(path, entry)
        if Path(path).name == "b" and not done:
            done.append(Path(path).with_name("a").unlink())

    monkeypatch.setattr(unpacking, "_set_date", losing)
    assert left_in(relay.read(bob)[0].path) == ["a", "b"]


@pytest.mark.parametrize("found", [b"", b"other"])
def test_what_a_crash_left_under_the_name_is_not_taken_for_the_file(
    relay, alice, bob, monkeypatch, found
):
    alice.send_file("bob", io.BytesIO(b"whole"), name="a")

    def crashing(ready, target):
        ready.unlink()
        target.write_bytes(found)
        raise ZeroDivisionError

    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(placing, "move_new", crashing)
        relay.read(bob)
    assert relay.read(bob)[0].path.read_bytes() == b"whole"
    assert left_in(relay.out) == ["a", "a (2)"]
    assert (relay.out / "a").read_bytes() == found


def test_an_empty_folder_that_took_the_name_after_a_crash_stays(
    relay, alice, bob, tmp_path, monkeypatch
):
    (tmp_path / "docs" / "inner").mkdir(parents=True)
    alice.send_file("bob", tmp_path / "docs")
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(placing, "move_new", lambda ready, target: target.mkdir() or 1 / 0)
        relay.read(bob)
    assert left_in(relay.read(bob)[0].path) == ["inner"]
    assert left_in(relay.out) == ["docs", "docs (2)"]


@pytest.mark.parametrize("block", [1, 3])
def test_a_file_that_is_erased_during_its_download_leaves_nothing(
    relay, alice, bob, source, monkeypatch, block
):
    alice.send_file("bob", source)
    file = relay.read(bob, max_size=1)[-1]

    def erase():
        relay.open("bob").delete(file.id, local=True)
        assert collected(relay.out)  # Nothing is removed under a running download.

    after_block(monkeypatch, block, erase)
    [after] = bob.fetch(file.id, out=relay.out)
    assert (after.path, after.reasons, left_in(relay.out)) == (None, {"alice": "file_erased"}, [])


@pytest.mark.slow
@pytest.mark.parametrize("block", [1, 3])
def test_a_retry_for_one_member_does_not_fail_anothers_download(
    relay, alice, bob, carol, source, monkeypatch, block
):
    alice.create_group("team", ["bob", "carol"])
    relay.settle(alice, bob, carol)
    sent = alice.send_file("+team", source)
    first = relay.chunk_files()[0]
    whole = first.read_bytes()
    first.write_bytes(flipped(whole, 99))
    relay.read(carol)
    first.write_bytes(whole)

    def retry():
        alice.retry(sent.id)
        relay.open("bob").sync()

    after_block(monkeypatch, block, retry)
    bob.sync()
    [message] = bob.fetch(out=relay.out)
    assert (message.path.read_bytes(), message.reasons) == (source.read_bytes(), {})
    list(carol.receive(out=relay.folder / "carols"))
    alice.sync()
    assert statuses(alice) == ["delivered"]
    assert (left_in(relay.out), relay.chunk_files()) == (["report.pdf"], [])


@pytest.mark.parametrize("ending", ["cancel", "delete"])
def test_an_upload_stops_when_another_process_ends_it(
    relay, alice, bob, tmp_path, monkeypatch, ending
):
    def end():
        other = relay.open("alice")
        options = {"flush": False} if ending == "delete" else {}
        getattr(other, ending)(other.outbox()[0].id, **options)

    put = once_at(monkeypatch, calls.PutChunks, 1, end)
    try:
        alice.send_file("bob", io.BytesIO(bytes(8 * CHUNK_SIZE)), name="big", compress=False)
    except EcmsgError as error:
        assert (ending, error.code) == ("cancel", "cancelled")
    assert put == [0, 1]
    assert relay.chunk_files() == list(relay.home_of(alice).glob("accounts/*/spool/*")) == []


@pytest.mark.slow
def test_a_send_that_could_store_nothing_does_not_say_that_it_is_kept(
    relay, alice, bob, monkeypatch
):
    sent = alice.send("bob", "first")
    monkeypatch.setattr(locks, "_LONGEST_WAIT", 0)
    with relay.open("alice")._store.write():
        for command in (
            lambda: alice.send("bob", "lost?"),
            lambda: alice.send_file("bob", io.BytesIO(b"x"), name="x"),
            lambda: alice.edit(sent.id, "second"),
            lambda: alice.set_timer("bob", 5),
        ):
            with pytest.raises(EcmsgError, match="nothing was stored") as raised:
                command()
            assert raised.value.exit_code == 1
            assert not isinstance(raised.value, TryLater)
    assert list(relay.home_of(alice).glob("accounts/*/spool/*")) == []


def test_a_message_that_expires_before_send_returns_has_its_true_outcome(
    relay, alice, bob, source, monkeypatch
):
    alice.set_timer("bob", 2)
    alice.send_file("alice", source, flush=False)

    def expire():
        relay.clock.now += 3
        relay.open("alice").history()

    once_at(monkeypatch, calls.PutChunks, 0, expire)
    message = alice.send("bob", "brief")
    assert (message.status, message.recipients) == ("sent", {"bob": "sent"})
    relay.read(bob)
    assert alice.wait_delivered(message, 60).status == "delivered"


@pytest.mark.parametrize("fate", ["delivered", "failed"])
def test_the_outcome_of_an_expired_message_is_known_for_a_while(relay, alice, bob, fate):
    alice.set_timer("bob", 2)
    message = alice.send("bob", "brief")
    if fate == "delivered":
        relay.settle(bob, alice)
    else:
        relay.take(bob)
    relay.clock.now += 300
    assert alice.wait_delivered(message, 60).status == fate
    alice.history()
    relay.clock.now += 7200
    alice.sync()
    assert database(alice).value("SELECT COUNT(*) FROM deliveries WHERE until") == 0


@pytest.mark.skipif(not Path("/sys/devices/system/cpu/online").exists(), reason="needs /sys")
def test_a_file_that_is_shorter_than_it_states_arrives(relay, alice, bob):
    path = Path("/sys/devices/system/cpu/online")
    alice.send_file("bob", path)
    assert relay.read(bob)[0].path.read_bytes() == path.read_bytes() != b""


@pytest.mark.skipif(not Path("/proc/sys/kernel/random").exists(), reason="needs /proc")
def test_a_folders_files_that_state_no_size_arrive(relay, alice, bob):
    alice.send_file("bob", "/proc/sys/kernel/random")
    assert len((relay.read(bob)[0].path / "uuid").read_text()) == 37


def test_mistaken_arguments_are_refused_and_send_nothing(relay, alice, bob, source):
    for mistake in (
        lambda: alice.send_many("bob", "hello"),
        lambda: alice.send_files("bob", str(source)),
        lambda: alice.send_files("bob", source),
        lambda: alice.send("bob", b"hello"),
        lambda: alice.send_file("bob", io.StringIO("text"), name="a"),
        lambda: alice.send_file("bob", b"contents", name="a"),
        lambda: alice.fetch_into("00", io.StringIO()),
    ):
        with pytest.raises(InvalidInput) as raised:
            mistake()
        assert raised.value.code == "invalid_input"
    assert alice.history() == []


@pytest.mark.parametrize("queued_earlier", [False, True])
def test_a_removal_behind_much_mail_is_seen_before_a_group_is_written_to(
    relay, alice, bob, carol, monkeypatch, queued_earlier
):
    alice.create_group("team", ["bob", "carol"])
    relay.settle(alice, bob, carol)
    monkeypatch.setattr(calls, "BATCH_BYTES", 1)
    monkeypatch.setattr(loop.fetching, "BATCH_BYTES", 1)
    alice.send_many("bob", map(str, range(2 * loop.BOUNDED_BATCHES)))
    alice.remove_member("team", "carol")
    relay.take(carol)
    bob.send("+team", "not for carol", flush=not queued_earlier)
    if queued_earlier:
        bob.send("alice", "something else")
    assert relay.take(carol) == []
    assert "not for carol" in relay.texts(alice)


@pytest.mark.slow
def test_a_text_costs_the_same_however_many_files_wait(relay, alice, bob, acquainted):
    def steps():
        alice.send("bob", "hello")
        count = [0]

        def step():
            count[0] += 1

        database(bob)._connection().set_progress_handler(step, 1)
        assert relay.texts(bob) == ["hello"]
        return count[0]

    before = steps()
    for number in range(60):
        alice.send_file("bob", io.BytesIO(b"ab"), name=str(number), flush=False)
    alice.sync()
    assert all(message.waiting for message in relay.read(bob, max_size=1))
    assert steps() < before + 60  # Not even one of SQLite's steps for each file.


# Downloading during the upload


def collected(folder):
    return sum(path.stat().st_size for path in folder.glob(".ecmsg-*.part"))


def hold_the_upload(monkeypatch, act):
    """Act before the upload's third chunk. The relay does so, as the preoffer has gone."""
    real = uploads.put

    def put(relay, caller, call, *rest):
        if call.first == 2:
            act()
        return real(relay, caller, call, *rest)

    monkeypatch.setattr(calls, "MAX_RUN", 1)
    monkeypatch.setattr(uploads, "put", put)


@pytest.mark.slow
def test_waiting_readers_download_while_the_sender_uploads(
    relay, alice, bob, carol, source, tmp_path, pool, monkeypatch
):
    alice.create_group("team", ["bob", "carol"])
    relay.settle(alice, bob, carol)
    relay.read(bob), relay.read(carol)
    (tmp_path / "docs").mkdir()
    data = source.read_bytes()
    source.rename(tmp_path / "docs" / "report.pdf")
    folders, shown = {bob: tmp_path / "bobs", carol: tmp_path / "carols"}, []

    def look():
        until(lambda: all(collected(out) == CHUNK_SIZE for out in folders.values()))
        shown.extend(m for reader in folders for m in reader.history() if m.kind == "file")

    hold_the_upload(monkeypatch, look)
    served = count_served(monkeypatch)
    mail = [pool.submit(list, who.receive(wait=60, out=out)) for who, out in folders.items()]
    alice.send_file("+team", tmp_path / "docs")
    for [message] in (each.result() for each in mail):
        assert (message.path / "report.pdf").read_bytes() == data
        assert left_in(message.path.parent) == ["docs"]
    assert (shown, len(served)) == ([], 2 * 4)
    alice.sync()
    assert (statuses(alice), relay.chunk_files()) == (["delivered"], [])
    assert database(alice).value("SELECT COUNT(*) FROM outbox") == 0


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["delete", "cancel", "die"])
def test_an_upload_that_ends_midway_leaves_the_reader_nothing(
    relay, alice, bob, acquainted, source, pool, monkeypatch, ending
):
    if ending == "die":
        monkeypatch.setattr(chunk_downloads, "timeout", lambda: 0.5)

    def end():
        until(lambda: collected(relay.out))
        if ending == "die":
            raise ZeroDivisionError
        other = relay.open("alice")
        getattr(other, ending)(other.outbox()[0].id)

    once_at(monkeypatch, calls.PutChunks, 2, end)
    stop = threading.Event()
    mail = pool.submit(list, bob.receive(follow=True, out=relay.out, stop=stop))
    try:
        try:
            alice.send_file("bob", source)
        except (EcmsgError, ZeroDivisionError):
            assert ending != "delete"
        until(lambda: not database(bob).value("SELECT COUNT(*) FROM transfers"))
    finally:
        stop.set()
    assert (mail.result(), left_in(relay.out)) == ([], [])
    if ending == "die":
        alice.sync()
        assert relay.read(bob)[0].path.read_bytes() == source.read_bytes()
    assert relay.chunk_files() == []


def begin_upload(alice, source, monkeypatch):
    with monkeypatch.context() as patch:
        cut_at(patch, calls.PutChunks, 2)
        assert alice.send_file("bob", source).status == "queued"


@pytest.mark.parametrize("why", ["not waiting", "too large", "blocked", "no room", "peeking"])
def test_a_preoffer_obeys_what_an_offer_does(
    relay, alice, bob, acquainted, source, monkeypatch, why
):
    if why == "blocked":
        bob.block("alice")
    if why == "no room":
        monkeypatch.setattr(room, "for_files", lambda *size: False)
    begin_upload(alice, source, monkeypatch)
    asked = cut_at(monkeypatch, calls.GetChunks)
    options = {"wait": 0.3 * (why != "not waiting"), "peek": why == "peeking"}
    assert relay.read(bob, max_size=SIZE - (why == "too large"), **options) == []
    assert (asked, left_in(relay.out)) == ([], [])
    relay.clock.now += 7200
    bob.sync()
    assert database(bob).value("SELECT COUNT(*) FROM transfers") == 0


def test_a_reader_that_stops_waiting_keeps_nothing_of_a_preoffer(
    relay, alice, bob, source, pool, monkeypatch
):
    begin_upload(alice, source, monkeypatch)
    stop = threading.Event()
    mail = pool.submit(list, bob.receive(wait=60, out=relay.out, stop=stop))
    until(lambda: collected(relay.out))
    stop.set()
    assert (mail.result(), left_in(relay.out)) == ([], [])


def test_a_preoffer_keeps_no_key_and_no_claim_past_its_upload(relay, alice, bob, carol, source):
    alice.create_group("team", ["bob", "carol"])
    alice.send_file("+team", source)
    sql = "SELECT COUNT(*) FROM outbox WHERE blob IS NOT NULL"
    assert database(alice).value(sql) == 1
    relay.settle(bob, carol, alice)
    assert "unknown_kind" not in events(bob.history())


@pytest.mark.slow
def test_a_preoffer_that_is_delivered_does_not_make_its_file_spare(
    relay, alice, bob, source, monkeypatch
):
    relay.link(bob, "laptop")
    begin_upload(alice, source, monkeypatch)
    bob.sync()
    loop.sync(alice._uplink)
    assert alice._store.read().copies.spare_files("alice") == {}


def test_the_scheduler_backs_off_and_forgets_that_after_progress(relay, alice, bob, source):
    alice.send_file("bob", source, flush=False)
    pauses = []
    for advanced in (False, False, True, *[False] * 8):
        with alice._store.write() as tx:
            tx.transfers.pause(*tx.transfers.uploads(), None, advanced=advanced)
            assert tx.transfers.due_uploads() == []
            pauses.append(tx.transfers.seconds_to_next())
        relay.clock.now += pauses[-1]
        assert len(alice._store.read().transfers.due_uploads()) == 1
    assert pauses == [4, 16, 1, 4, 16, 64, 256, 1024, 3600, 3600, 3600]
    transfers.try_uploads(alice._uplink)
    assert statuses(alice) == ["sent"]


def test_a_keyed_file_whose_message_is_erased_meanwhile_is_refused(relay, alice, bob, source):
    first = alice.send_file("bob", source, id="first")

    class Erasing(os.PathLike):
        def __fspath__(self):
            if alice.history():
                alice.delete(first.id, local=True)
            return str(source)

    with pytest.raises(EcmsgError, match="erased just now"):
        alice.send_files("bob", [source, Erasing()], ids=["first", "second"])
    assert alice.history() == []
