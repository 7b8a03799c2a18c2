"""What lies in a relay's folder and is not its own, and storage that fails."""

import errno

import pytest

from ecmsg.errors import Refused
from ecmsg.protocol import calls
from ecmsg.server import chunk_store, directory, roles
from ecmsg.server.chunk_store import FolderStore
from ecmsg.server.database import storage_full
from ecmsg.server.waiters import Waiters
from tests.server.devices import refused
from tests.server.process import metrics_at


def test_only_a_folder_of_chunks_is_converted_and_only_blobs_are_listed(tmp_path):
    strangers = {tmp_path / ("0" * 32), tmp_path / "notes.blob"}
    for path in strangers:
        path.write_text("kept")
    (tmp_path / "lost+found").mkdir()
    assert FolderStore(tmp_path).blobs() == []
    assert set(tmp_path.iterdir()) == {*strangers, tmp_path / "lost+found"}


@pytest.mark.parametrize(("number", "kind"), [(errno.ENOSPC, Refused), (errno.EIO, OSError)])
def test_only_a_lack_of_room_is_called_a_full_disk(tmp_path, monkeypatch, number, kind):
    def fail(file):
        raise OSError(number, "failed")

    monkeypatch.setattr(chunk_store, "sync_open_file", fail)
    with pytest.raises(kind):
        FolderStore(tmp_path).put(bytes(16), 0, [b"chunk"])


@pytest.mark.parametrize("refusal", [storage_full(), Refused("failed", code="unavailable")])
def test_a_database_counts_as_full_from_such_a_refusal_until_the_next_deposit(
    node, alice, monkeypatch, refusal
):
    def fail(work):
        raise refusal

    with monkeypatch.context() as patch, refused(refusal.code):
        patch.setattr(node.relay.database, "write", fail)
        alice.deposit(alice.parcel())
    assert bool(node.relay.room.shortage().mail) is (refusal.code == "storage_full")
    alice.deposit(alice.parcel())
    assert node.relay.room.shortage().mail is None


def test_a_file_that_can_grow_no_more_is_a_full_disk(relays, new_location):
    def grow(tx):
        tx.query("PRAGMA max_page_count = 1")
        tx.query("INSERT INTO settings VALUES ('large', zeroblob(1000000))")

    database = relays.start(location=new_location("sqlite")).relay.database
    with refused("storage_full"):
        database.write(grow)
    with refused("unavailable"):
        database.query("SELECT nothing FROM nowhere")


def test_free_space_that_is_unknown_is_no_metric(relays, monkeypatch):
    node = relays.start(metrics_port=0)
    monkeypatch.setattr(node.relay.chunks, "free_space", lambda: None)
    assert "ecmsg_disk_free_bytes" not in metrics_at(node.metrics_address)


def test_an_account_that_has_just_been_removed_has_the_least_role(node, alice):
    assert roles.role_of(node.relay.database, "alice") == calls.RelayRole.MEMBER
    directory.remove(node.relay.database, "alice")
    assert roles.role_of(node.relay.database, "alice") == calls.RelayRole.GUEST


def test_a_mailbox_is_watched_until_its_last_waiter_leaves():
    waiters = Waiters()
    with waiters.watching(b"one") as staying:
        with waiters.watching(b"one"):
            waiters.wake(b"other")
            assert (len(waiters), waiters.in_doubt) == (2, False)
        waiters.wake(None)
        assert (staying.is_set(), waiters.in_doubt) == (False, True)
        waiters.wake(b"one")
        assert staying.is_set()
    assert waiters.devices() == []
