import io
import os
import random
import shutil
from collections import namedtuple

import pytest
from msgspec.structs import replace

from ecmsg.client.files import placing, unpacking
from ecmsg.client.store.outbox import Outbox
from ecmsg.errors import EcmsgError, RelayAway
from ecmsg.protocol import calls, files
from ecmsg.protocol.files import CHUNK_SIZE, Entry, EntryKind
from tests.support.world import DAY, SLOT, cut_at, flipped, statuses


@pytest.fixture
def source(tmp_path):
    def make(size, name="report.pdf"):
        path = tmp_path / name
        path.write_bytes(random.Random(size).randbytes(size))
        return path

    return make


def tree(root):
    return {
        str(path.relative_to(root)): path.read_bytes() if path.is_file() else None
        for path in root.rglob("*")
    }


@pytest.mark.parametrize("size", [0, 1, CHUNK_SIZE, 6 * CHUNK_SIZE + 5])
def test_a_file_arrives_whole_and_leaves_the_relay(relay, alice, bob, source, size):
    path = source(size)
    alice.send_file("bob", path)
    bob.sync()
    alice.sync()
    assert statuses(alice) == ["sent"]  # The receipt follows the hash check.
    [message] = relay.read(bob)
    assert (message.name, message.size) == ("report.pdf", size)
    assert tree(relay.out) == {"report.pdf": path.read_bytes()}
    alice.sync()
    assert statuses(alice) == ["delivered"]
    assert relay.chunk_files() == []


@pytest.mark.skipif(os.name == "nt", reason="it makes symbolic links")
def test_a_folder_keeps_its_shape_dates_and_executable_bit(relay, alice, bob, tmp_path):
    root = tmp_path / "project"
    (root / "empty").mkdir(parents=True)
    (root / "a b" / ".git").mkdir(parents=True)
    dates = {"a b/日本語 🎉.txt": -(10**8), "a b/.git/-x:y": 0, "run": 2**33, "n" * 255: 10**9}
    for name, date in dates.items():
        (root / name).write_bytes(name.encode() * 5000)
        os.utime(root / name, (date, date))
    (root / "run").chmod(0o755)
    expected = tree(root)
    (root / "link").symlink_to("/etc")
    os.mkfifo(root / "pipe")
    assert alice.send_file("bob", root).skipped == ["link", "pipe"]
    [message] = relay.read(bob)
    assert (tree(message.path), message.renamed) == (expected, {})
    assert {name: (message.path / name).stat().st_mtime for name in dates} == dates
    assert [name for name in dates if os.access(message.path / name, os.X_OK)] == ["run"]
    assert list(relay.out.iterdir()) == [message.path]


ODD_NAMES = ["../x", "/x", "C:\\x", ".ssh/authorized_keys", "..", ".", "a\nb\x1b", "é" * 300, "-rf"]


@pytest.mark.skipif(os.name == "nt", reason="it makes symbolic links")
def test_an_offered_name_stays_inside_and_replaces_nothing(relay, alice, bob, tmp_path):
    relay.out.mkdir()
    (relay.out / "mine.txt").write_text("mine")
    (relay.out / "link").symlink_to(tmp_path / "outside")
    names = [*ODD_NAMES, "mine.txt", "link"]
    for name in names:
        alice.send_file("bob", io.BytesIO(b"theirs"), name=name)
    mail = relay.read(bob)
    assert [m.renamed for m in mail] == [{n: m.path.name} for n, m in zip(names, mail, strict=True)]
    for message in mail:
        assert message.path.parent == relay.out
        assert message.path.read_bytes() == b"theirs"
        assert message.path.name.isprintable()
        assert message.path.name[0] not in ".-"
    assert (relay.out / "mine.txt").read_text() == "mine"
    assert not (tmp_path / "outside").exists()
    assert not (tmp_path / "x").exists()


def test_a_manifests_names_stay_inside(tmp_path):
    names = [name.encode() for name in ODD_NAMES[:-1]] + [b"", b"\xff\x00", b"twin", b"twin"]
    entries = [Entry(0, name, EntryKind.FILE, 1, 0) for name in names]
    entries.append(Entry(0, b"..", EntryKind.FOLDER, 0, 0))
    for _ in range(600):
        entries.append(Entry(len(entries), b"deep" * 10, EntryKind.FOLDER, 0, 0))
    stream = files.encode_manifest(entries) + b"x" * len(names)
    root = tmp_path / "inner" / "root"
    root.parent.mkdir()
    renamed = unpacking.unpack(io.BytesIO(stream), len(stream), root).renamed
    assert len(tree(root)) == len(entries) == len(tree(tmp_path)) - 2
    assert renamed["../x"] == ".._x"
    assert renamed["twin"] == "twin (2)"


def test_a_folder_with_too_many_entries_is_refused(alice, bob, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAX_ENTRIES", 3)
    (tmp_path / "big" / "a" / "b" / "c").mkdir(parents=True)
    assert alice.send_file("bob", tmp_path / "big").status == "sent"
    (tmp_path / "big" / "d").touch()
    with pytest.raises(EcmsgError, match="entries"):
        alice.send_file("bob", tmp_path / "big")


def test_the_limit_on_a_files_size(relay, alice, bob, source):
    relay.start("file-size=1MiB")
    assert alice.send_file("bob", source(CHUNK_SIZE)).status == "sent"
    for too_large in (source(CHUNK_SIZE + 1), io.BytesIO(bytes(CHUNK_SIZE + 1))):
        with pytest.raises(EcmsgError, match="larger than"):
            alice.send_file("bob", too_large, name="big")
    assert len(alice.history()) == 1


def test_a_file_over_the_quota_waits_its_turn(relay, alice, bob, source):
    relay.start("blob-quota=3MiB")
    assert alice.send_file("bob", source(2 * CHUNK_SIZE)).status == "sent"
    second = alice.send_file("bob", source(2 * CHUNK_SIZE, "second"))
    assert (second.status, second.reasons) == ("queued", {"bob": "quota_exceeded"})
    relay.read(bob)
    alice.sync()
    assert [message.name for message in relay.read(bob)] == ["second"]


@pytest.mark.slow
def test_only_missing_chunks_move_after_an_interruption(relay, alice, bob, source, monkeypatch):
    path = source(10 * CHUNK_SIZE - 100)
    with monkeypatch.context() as patch:
        cut_at(patch, calls.PutChunks, 6)
        assert alice.send_file("bob", path).status == "queued"
    assert relay.read(bob) == []
    with monkeypatch.context() as patch:
        moved = cut_at(patch, calls.PutChunks)
        relay.reopen(alice).sync()
        assert sorted(moved) == [6, 7, 8, 9]
    with monkeypatch.context() as patch, pytest.raises(RelayAway):
        cut_at(patch, calls.GetChunks, 6)
        relay.read(bob)
    assert not (relay.out / path.name).exists()
    moved = cut_at(monkeypatch, calls.GetChunks)
    relay.read(relay.reopen(bob))
    assert sorted(moved) == [5, 6, 7, 8, 9]  # The sixth frame ends just inside chunk 6.
    assert tree(relay.out) == {path.name: path.read_bytes()}


def test_repeating_an_interrupted_send_finishes_it(relay, alice, bob, source, monkeypatch):
    path = source(2 * CHUNK_SIZE)
    with monkeypatch.context() as patch:
        cut_at(patch, calls.PutChunks, 1)
        first = alice.send_file("bob", path)
    assert alice.send_file("bob", path).id == first.id
    assert alice.send_file("bob", path).id != first.id
    assert len(relay.read(bob)) == 2


def test_a_crash_after_the_move_saves_no_second_copy(relay, alice, bob, source, monkeypatch):
    alice.send_file("bob", source(5))
    real = placing.move_new
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(placing, "move_new", lambda *paths: real(*paths) or 1 / 0)
        relay.read(bob)
    assert [message.path.name for message in relay.read(bob)] == list(tree(relay.out))


def test_a_changed_source_is_noticed(relay, alice, bob, source, monkeypatch):
    path = source(3 * CHUNK_SIZE)
    with monkeypatch.context() as patch:
        cut_at(patch, calls.PutChunks, 2)
        message = alice.send_file("bob", path)
    path.write_bytes(flipped(path.read_bytes(), 0))
    alice.sync()
    assert [m.reasons for m in alice.outbox()] == [{"bob": "source_changed"}]
    assert relay.read(bob) == relay.chunk_files() == []
    alice.retry(message.id)
    assert relay.read(bob)[0].path.read_bytes() == path.read_bytes()


def test_a_file_queued_offline_may_be_deleted(relay, alice, bob, source):
    path = source(CHUNK_SIZE + 1)
    data = path.read_bytes()
    relay.stop()
    assert alice.send_file("bob", path).status == "queued"
    path.unlink()
    [spool] = relay.home_of(alice).glob("accounts/alice/spool/*")
    assert data[:64] not in spool.read_bytes()
    relay.start()
    alice.sync()
    assert relay.read(bob)[0].path.read_bytes() == data
    assert not spool.exists()


@pytest.mark.parametrize(
    "mischief",
    [
        lambda blob: flipped(blob, SLOT + 99),
        lambda blob: blob[: SLOT + 99] + blob[SLOT + 100 :] + b"!",
        lambda blob: blob[SLOT : 2 * SLOT] + blob[:SLOT] + blob[2 * SLOT :],
        lambda blob: blob[: 2 * SLOT],
    ],
    ids=["alter", "cut", "reorder", "drop"],
)
def test_a_spoilt_blob_is_never_saved_and_both_ends_know(relay, alice, bob, source, mischief):
    path = source(2 * CHUNK_SIZE + 9)
    sent = alice.send_file("bob", path)
    alice.send("bob", "behind it")
    [blob] = relay.chunk_files()
    blob.write_bytes(mischief(blob.read_bytes()))
    file, text = relay.read(bob)
    assert (file.path, file.waiting, text.text) == (None, False, "behind it")
    assert file.reasons["alice"] in ("file_damaged", "file_gone")
    assert tree(relay.out) == {}
    alice.sync()
    assert statuses(alice) == ["failed", "delivered"]
    alice.retry(sent.id)
    assert relay.read(bob)[0].path.read_bytes() == path.read_bytes()
    assert [m.event or m.kind for m in bob.history()] == ["file", "text", "file_saved"]


def test_a_wrong_hash_saves_nothing(relay, alice, bob, source, monkeypatch):
    other = bytes(32)
    real = Outbox.uploaded
    monkeypatch.setattr(
        Outbox, "uploaded", lambda self, item, offer: real(self, item, replace(offer, hash=other))
    )
    alice.send_file("bob", source(10))
    assert relay.read(bob)[0].reasons == {"alice": "file_damaged"}
    assert tree(relay.out) == {}


def test_a_large_file_waits_for_fetch(relay, alice, bob, source):
    alice.send_file("bob", source(1000, "fits"))
    alice.send_file("bob", source(1001))
    fits, large = relay.read(bob, max_size=1000)
    assert (fits.waiting, large.waiting, large.path) == (False, True, None)
    for _ in range(12):
        relay.clock.now += DAY
        bob.sync()
        alice.sync()
    assert statuses(alice) == ["delivered", "sent"]
    assert bob.fetch(large.id[:8], out=relay.out)[0].path.stat().st_size == 1001
    alice.sync()
    assert statuses(alice) == ["delivered"] * 2


def test_a_file_with_no_room_waits_for_fetch(relay, alice, bob, source, monkeypatch):
    alice.send_file("bob", source(1000))
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda path: namedtuple("Usage", "free")(50 * 2**20))
        assert relay.read(bob)[0].reasons == {"alice": "no_room"}
    assert bob.fetch(out=relay.out)[0].reasons == {}


def test_a_lost_offer_is_made_again(relay, alice, bob, source):
    alice.send_file("bob", source(5))
    assert relay.take(bob)
    relay.clock.now += 3600
    alice.sync()
    assert relay.read(bob)[0].path.stat().st_size == 5


def test_a_file_that_was_lost_is_not_receipted_after_a_restore(relay, alice, bob, source, tmp_path):
    sent = alice.send_file("bob", source(5))
    relay.chunk_files()[0].unlink()
    relay.read(bob)
    bob.backup(tmp_path / "backup", "correct horse")
    bob = relay.restore(tmp_path / "backup", "restored")
    alice.sync()
    alice.retry(sent.id)
    assert relay.read(bob)[-1].path.stat().st_size == 5


@pytest.mark.skipif(os.name == "nt", reason="Windows has no executable bit")
def test_an_empty_file_keeps_its_executable_bit(relay, alice, bob, source):
    (path := source(0)).chmod(0o755)
    alice.send_file("bob", path)
    assert os.access(relay.read(bob)[0].path, os.X_OK)
