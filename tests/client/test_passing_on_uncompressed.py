"""A file that was received goes up again as it is, whatever its sender chose."""

import pytest

from tests.support.contents import log

CONTENTS = log(2**17)


@pytest.fixture
def path(tmp_path):
    (path := tmp_path / "logs" / "log").parent.mkdir()
    path.write_bytes(CONTENTS)
    return path


def is_compressed(relay):
    [(size,)] = relay.sql("SELECT size FROM blobs")
    return size < len(CONTENTS)


def take(relay, reader, *others):
    """Read a file, and leave no blob at the relay."""
    [got] = [message for message in relay.read(reader) if message.kind == "file"]
    for account in (reader, *others):
        account.sync()
    assert relay.sql("SELECT size FROM blobs") == []
    return got


@pytest.mark.parametrize(("compress", "is_folder"), [(True, False), (False, False), (False, True)])
def test_a_forward_and_the_next_one(relay, alice, bob, path, compress, is_folder):
    alice.send_file("bob", path.parent if is_folder else path, compress=compress)
    forwarded = bob.forward(take(relay, bob, alice).id, "alice")
    assert not is_compressed(relay)
    take(relay, alice, bob)
    bob.forward(forwarded.id, "alice")
    assert not is_compressed(relay)


@pytest.mark.slow
def test_the_retry_of_a_forward(relay, alice, bob, path):
    alice.send_file("bob", path, compress=False)
    forwarded = bob.forward(take(relay, bob, alice).id, "alice")
    relay.chunk_files()[0].unlink()
    relay.read(alice)
    bob.sync()
    bob.retry(forwarded.id)
    assert not is_compressed(relay)


def test_a_backfill_by_a_reader(relay, alice, bob, carol, path):
    bob.create_group("team", ["alice"])
    alice.sync()
    alice.send_file("+team", path, compress=False)
    take(relay, bob, alice)
    bob.add_members("team", ["carol"])
    bob.backfill("carol", conversation="+team", files=True)
    assert not is_compressed(relay)


def test_ones_own_file_is_still_compressed(relay, alice, bob, path):
    sent = alice.send_file("bob", path)
    take(relay, bob, alice)
    alice.forward(sent.id, "bob")
    assert is_compressed(relay)
