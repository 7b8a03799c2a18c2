"""Names, folders and partial files on a disk that refuses them or changes under them."""

import errno
import io
import os
from pathlib import Path

import pytest

from ecmsg.client.files import placing, room, scanning, sources, unpacking
from ecmsg.client.files.partial import Disturbed, OpenPartial, Partial
from ecmsg.client.files.saved import SavedFile, has_hash, survey
from ecmsg.client.files.sinks import IntoFolder
from ecmsg.client.files.text_file import TextFile
from ecmsg.errors import InvalidInput, Malformed
from ecmsg.folders import Downloads
from ecmsg.protocol import files, stream
from ecmsg.protocol.files import Entry, EntryKind, Offer
from ecmsg.protocol.stream import BLOCK_SIZE, Place


@pytest.mark.parametrize(
    ("name", "here", "anywhere"),
    [
        ("con", "con", "_con"),
        ("a:b.", "a:b.", "a_b_"),
        ("..", "_..", "_._"),
        (".a", ".a", ".a"),
    ],
)
def test_a_name_changes_only_as_far_as_its_disk_needs(name, here, anywhere):
    assert placing.safe_name(name, top=False) == here
    assert placing.portable(name, top=False) == anywhere


@pytest.mark.parametrize(
    ("name", "second"),
    [
        ("a.txt", "a (2).txt"),
        (".profile", ".profile (2)"),
        (f"a.{'x' * 16}", f"a (2).{'x' * 16}"),
        (f"a.{'x' * 17}", f"a.{'x' * 17} (2)"),
    ],
)
def test_a_namesakes_number_goes_before_a_real_extension(name, second):
    assert [placing.spelling(name, number) for number in (1, 2)] == [name, second]


def test_a_refused_name_is_made_plainer_step_by_step():
    unfit = OSError(errno.EINVAL, "")
    assert [placing.plainer(name, unfit) for name in ("é?", "é_")] == ["é_", "__"]
    for name, error in ("__", unfit), ("é?", OSError(errno.EIO, "")):
        with pytest.raises(OSError, match="Errno") as caught:
            placing.plainer(name, error)
        assert caught.value is error


def test_a_folder_does_not_replace_even_an_empty_one(tmp_path):
    for name in "new", "taken":
        (tmp_path / name).mkdir()
    with pytest.raises(FileExistsError):
        placing.move_new(tmp_path / "new", tmp_path / "taken")
    with pytest.raises(FileNotFoundError):
        placing.move_new(tmp_path / "new", tmp_path / "no" / "such")
    assert (tmp_path / "new").is_dir()


def unpacked(root, entries, contents=b""):
    manifest = files.encode_manifest(entries)
    size = len(manifest) + sum(entry.size for entry in entries)
    return unpacking.unpack(io.BytesIO(manifest + contents), size, root)


def test_a_folder_that_is_too_deep_goes_on_at_the_top(tmp_path):
    chain = [Entry(parent, b"d", EntryKind.FOLDER, 0, 0) for parent in range(201)]
    assert unpacked(tmp_path / "fits", chain[:-1]).renamed == {}
    assert list(unpacked(tmp_path / "deep", chain).renamed.values()) == ["d (2)"]


def test_only_so_many_changed_names_are_listed(tmp_path, monkeypatch):
    monkeypatch.setattr(unpacking, "_MAX_LISTED", 2)
    entries = [Entry(0, b"%d\n" % number, EntryKind.FILE, 0, 0) for number in range(3)]
    assert unpacked(tmp_path / "root", entries).renamed == {"0\n": "0_", "1\n": "1_"}


def test_a_folder_needs_its_whole_stream_and_room(tmp_path, monkeypatch):
    entries = [Entry(0, b"a", EntryKind.FILE, 2, 0)]
    with pytest.raises(Malformed, match="ends early"):
        unpacked(tmp_path / "root", entries, b"x")
    with pytest.raises(Malformed, match="too large"):
        unpacking.unpack(io.BytesIO((files.MAX_MANIFEST_SIZE + 1).to_bytes(4)), 9, tmp_path / "big")
    monkeypatch.setattr(room, "for_files", lambda *_: False)
    with pytest.raises(OSError, match="No space"):
        unpacked(tmp_path / "root", entries, b"xy")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(("name", "contents"), [("a", b"longer"), ("another", b"")])
def test_a_folder_that_changes_as_it_is_unpacked_is_not_taken(
    tmp_path, monkeypatch, name, contents
):
    def meddle(root, count):
        (root / name).write_bytes(contents)

    monkeypatch.setattr(unpacking.durable, "sync_tree", meddle)
    with pytest.raises(Disturbed):
        unpacked(tmp_path / "root", [Entry(0, b"a", EntryKind.FILE, 2, 0)], b"xy")


def partial_of(folder, size):
    offer = Offer(bytes(16), bytes(32), "a", size, b"hash", False, False, framed=True)
    return Partial(Downloads(folder), bytes(16), offer)


def put_another_in_place(path):
    (other := path.with_name("other")).write_bytes(path.read_bytes())
    other.replace(path)


@pytest.mark.parametrize("meddle", [put_another_in_place, lambda path: os.truncate(path, 1)])
def test_a_partial_file_that_was_meddled_with_is_not_finished(tmp_path, meddle):
    partial = partial_of(tmp_path, 5)
    opened = OpenPartial(partial, 0)
    opened.append(b"12345", Place(1, 5))
    meddle(partial.blocks)
    with pytest.raises(Disturbed):
        opened.finish()
    opened.close()


def test_a_finished_download_that_is_cut_short_gets_no_name(tmp_path):
    sink = IntoFolder(partial := partial_of(tmp_path, 5))
    list(sink.open(Place()))
    sink.write(b"12345", Place(1, 5))
    sink.finish(partial.offer)
    os.truncate(partial.blocks, 4)
    with pytest.raises(Disturbed):
        sink.move_to(tmp_path / "a")
    assert not (tmp_path / "a").exists()


def test_a_large_download_raises_a_failed_write_before_it_gets_far(tmp_path):
    partial = partial_of(tmp_path, 16 * BLOCK_SIZE)
    opened, block = OpenPartial(partial, 0), bytes(BLOCK_SIZE)
    partial.blocks.unlink()
    with pytest.raises(Disturbed):
        [opened.append(block, Place(number, number)) for number in range(1, 7)]
    opened.close()


@pytest.mark.parametrize("other", [b"tent", b"longer"])
def test_a_text_is_saved_again_only_over_itself(tmp_path, other):
    file = TextFile(tmp_path / "saved", bytes(16), bytes(16))
    for _ in range(2):
        file.save(b"text")
    with pytest.raises(InvalidInput, match="exists already"):
        file.save(other)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"text"]


def grow(path):
    with path.open("ab") as file:
        file.write(b"more")


def replace_by_a_longer(path):
    put_another_in_place(path)
    grow(path)


@pytest.mark.parametrize(
    "change",
    [
        replace_by_a_longer,
        lambda path: os.truncate(path, 2),
        lambda path: path.write_bytes(b"other and longer"),
    ],
)
def test_a_source_may_grow_but_not_change(tmp_path, change):
    (path := tmp_path / "log").write_bytes(b"lines")
    source = scanning.scan(path)
    grow(path)
    source.check(stream.hash_of([b"lines"]))
    with pytest.raises(sources.SourceChanged, match="while it was being read"):
        source.check(stream.hash_of([b"other"]))
    change(path)
    with pytest.raises(sources.SourceChanged):
        source.check()


def test_a_source_that_shrinks_is_not_read_for_ever(tmp_path):
    (path := tmp_path / "log").write_bytes(b"lines")
    source = scanning.scan(path)
    os.truncate(path, 2)
    with pytest.raises(sources.SourceChanged, match="shrank"):
        list(source.pieces())


def test_a_file_whose_stated_size_is_false_is_read_once_if_it_is_small(tmp_path):
    (path := tmp_path / "state").write_bytes(b"short")
    for stated in 0, 4096, 10_000:
        part = sources.part_of(os.fsencode(path), path.stat(), stated)
        assert (part.size, part.contents) == (5, b"short")
    assert sources.part_of(os.fsencode(path), path.stat(), 5).contents is None
    path.write_bytes(bytes(files.CHUNK_SIZE))
    sources.Source(False, parts=[part]).check()
    with pytest.raises(sources.SourceChanged, match="size that it states"):
        sources.part_of(os.fsencode(path), path.stat(), 0)


def test_a_folder_with_an_entry_that_cannot_be_sent_is_not_the_one_that_came(tmp_path):
    root = tmp_path / "root"
    came = unpacked(root, [Entry(0, b"a", EntryKind.FILE, 2, 0)], b"xy")
    assert has_hash(root, came.hash)
    (root / "link").symlink_to("a")
    assert not has_hash(root, came.hash)
    os.mkfifo(pipe := tmp_path / "pipe")
    assert not has_hash(pipe, came.hash)


@pytest.mark.parametrize(
    ("change", "is_changed"),
    [
        (Path.touch, False),
        (lambda path: path.write_bytes(b"yx"), True),
        (grow, True),
        (lambda path: path.with_name("b").touch(), True),
    ],
)
def test_a_saved_folder_is_removed_only_as_it_came(tmp_path, change, is_changed):
    root = tmp_path / "root"
    came = unpacked(root, [Entry(0, b"a", EntryKind.FILE, 2, 0)], b"xy")
    saved = SavedFile.at(root, came.hash, survey(root), 0, True)
    assert (saved.is_changed(root), saved.source(root)[1]) == (False, True)
    change(root / "a")
    assert saved.is_changed(root) is is_changed
    saved.remove(root)
    assert root.exists() is is_changed
