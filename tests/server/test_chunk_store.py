"""What the rules expect of any place for chunks, and how an older relay's folder is taken over."""

import errno
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from ecmsg.bulk_file import BulkFile
from ecmsg.protocol.files import SEALED_CHUNK_SIZE
from ecmsg.server import chunk_store
from ecmsg.server.chunk_store import FolderStore
from tests.server.devices import new_id, refused, stored
from tests.support.shell import until

BLOB = bytes(range(16))
# More than ten, since their names do not sort as their numbers do.
CHUNKS = [*(os.urandom(SEALED_CHUNK_SIZE) for _ in range(11)), b"end"]
SIZE = sum(map(len, CHUNKS))


def read(store, indexes=range(12)):
    return [bytes(chunk) for chunk in store.get(BLOB, SIZE, indexes)]


def test_chunks(location):
    store, other = location.open_chunks(bytes(32)), new_id()
    assert (stored(store), read(store)) == ([], [])
    store.put(BLOB, 0, CHUNKS[:7])
    assert read(store) == CHUNKS[:7]
    store.put(BLOB, 6, CHUNKS[6:])
    store.put(other, 0, [b"other"])
    assert read(store, range(5, 12)) == CHUNKS[5:]
    assert sorted(stored(store)) == sorted([BLOB, other])
    for _ in range(2):
        store.delete(BLOB)
    assert (stored(store), read(store)) == ([other], [])


def test_a_put_returns_once_its_bytes_and_the_files_name_are_synced(tmp_path, monkeypatch):
    synced = []
    monkeypatch.setattr(chunk_store, "sync_open_file", lambda file: synced.append(read(store)))
    monkeypatch.setattr(chunk_store, "sync_folder", synced.append)
    (store := FolderStore(tmp_path)).put(BLOB, 0, CHUNKS[:2])
    assert synced == [CHUNKS[:2], tmp_path]


def test_a_lost_file_is_not_made_again_with_a_hole(tmp_path):
    with refused("incomplete_blob"):
        FolderStore(tmp_path).put(BLOB, 1, [b"end"])
    assert list(tmp_path.iterdir()) == []


@pytest.fixture
def old_root(tmp_path):
    (folder := tmp_path / BLOB.hex()).mkdir()
    for index, chunk in enumerate(CHUNKS):
        (folder / str(index)).write_bytes(chunk)
    (folder / "partial-0123456789abcdef").write_bytes(b"torn")
    return tmp_path


def check_converted(root):
    assert read(FolderStore(root)) == CHUNKS
    assert [path.name for path in root.iterdir()] == [f"{BLOB.hex()}.blob"]


@pytest.mark.parametrize("stop_at", [0, 5, 11])
def test_a_conversion_goes_on_from_where_it_stopped(old_root, monkeypatch, stop_at):
    write_at, written = BulkFile.write_at, []

    def fill_up(file, offset, data):
        written.append(offset)
        if len(written) == stop_at + 1:
            write_at(file, offset, data[:2])
            raise OSError(errno.ENOSPC, "full")
        write_at(file, offset, data)

    monkeypatch.setattr(BulkFile, "write_at", fill_up)
    with refused("storage_full"):
        FolderStore(old_root)
    check_converted(old_root)
    assert len(written) == len(CHUNKS) + 1


def test_nodes_convert_at_once_and_each_then_has_it_all(old_root):
    barrier = threading.Barrier(3)

    def start(_):
        barrier.wait(60)
        return read(FolderStore(old_root)) == CHUNKS

    with ThreadPoolExecutor(3) as pool:
        assert all(pool.map(start, range(3)))
    check_converted(old_root)


def test_a_large_blob_is_gone_at_once_and_its_space_soon(tmp_path):
    store = FolderStore(tmp_path)
    store.put(BLOB, 0, [b"x"])
    [path] = tmp_path.iterdir()
    os.truncate(path, 2**30)
    store.delete(BLOB)
    assert store.blobs() == []
    until(lambda: not any(str(path) in os.path.realpath(fd) for fd in Path("/dev/fd").iterdir()))
