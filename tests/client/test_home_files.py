"""No file of a home is opened as a source, so its store keeps its locks and its key stays here."""

import os
import shutil
import subprocess
import sys

import pytest

from ecmsg.client import Account, TokenSender
from ecmsg.client.files import sources
from ecmsg.errors import InvalidInput

pytestmark = pytest.mark.skipif(os.name != "posix", reason="these locks are POSIX's")

_TRY_LOCK = """
import fcntl, sys
fcntl.lockf(open(sys.argv[1], "r+b"), fcntl.LOCK_EX | fcntl.LOCK_NB)
"""


def is_locked(store):
    tried = subprocess.run([sys.executable, "-Sc", _TRY_LOCK, store], capture_output=True)
    return b"BlockingIOError" in tried.stderr


def files_in(folder):
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def user(tmp_path):
    (tmp_path / "user").mkdir()
    (tmp_path / "user" / "notes").write_text("notes")
    return tmp_path / "user"


@pytest.fixture
def alice(relay, user):
    return relay.register("alice", home="user/home")


@pytest.fixture
def store(alice, user):
    """Alice's store, which must be locked after the test as it was before."""
    store = user / "home" / "accounts" / "alice" / "store.db"
    assert is_locked(store)
    yield store
    assert is_locked(store)


def test_a_folder_goes_without_the_homes_in_it(relay, alice, bob, user, store):
    relay.register("second", home="user/home").close()
    shutil.copytree(user / "home/accounts/second", user / "copy/accounts/second")
    for name in ("home/downloads/photo", "accounts/2026/key"):
        (user / name).parent.mkdir(parents=True)
        (user / name).write_text(name)
    os.link(store, user / "hard")
    os.link(user / "home/accounts/second/key", user / "hard key")
    (user / "soft").symlink_to(store)
    skipped = alice.send_file("bob", user).skipped
    assert files_in(relay.read(bob)[0].path) == {
        "notes",
        "home/downloads/photo",
        "accounts/2026/key",
    }
    assert {"hard", "hard key", "soft", "home/default", "copy/accounts/second/key"} < {*skipped}
    assert {f"home/accounts/alice/{name}" for name in ("key", "store.db-wal")} < {*skipped}
    assert alice.share(file=user).skipped
    assert alice.send_file("bob", user / "home" / "downloads").skipped == []


def test_a_token_leaves_out_this_machine_s_home(relay, alice, bob, user, store):
    os.link(store.with_name("key"), user / "hard")
    with TokenSender(alice.create_token("ci", ["bob"]).token) as token:
        assert "hard" in token.send_file("bob", user).skipped
    assert files_in(relay.read(bob)[0].path) == {"notes"}


@pytest.mark.parametrize(
    "name",
    ["hard", "soft", "home", "home/accounts", "home/accounts/alice"]
    + [f"home/accounts/alice/{name}" for name in ("key", "store.db-shm", "locks/outbox")],
)
def test_named_directly_it_is_refused(relay, alice, bob, user, store, name):
    alice.send("bob", "hello")
    os.link(store, user / "hard")
    (user / "soft").symlink_to(store)
    path = user / name
    attempts = [lambda: alice.send_file("bob", path), lambda: alice.share(file=path)]
    if path.is_file():
        attempts += [
            lambda: alice.send_file("bob", user, exclude_from=path),
            lambda: alice.backup(path, "correct horse"),
            lambda: Account.restore(path, home=user / "new", passphrase="correct horse"),
        ]
    for attempt in attempts:
        with pytest.raises(InvalidInput) as refusal:
            attempt()
        assert (refusal.value.code, "ecmsg backup" in refusal.value.hint) == ("home_file", True)
    assert len(relay.read(bob)) == 1


@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_a_queued_file_is_swapped_for_a_link(relay, alice, bob, user, store, link):
    sent = alice.send_file("bob", user / "notes", flush=False)
    (user / "notes").unlink()
    link(store, user / "notes")
    alice.sync()
    assert alice.outbox()[0].status == "failed"
    for again in (lambda: alice.retry(sent.id), lambda: alice.forward(sent.id, "bob")):
        with pytest.raises(InvalidInput):
            again()
    assert relay.read(bob) == []


def test_a_queued_file_has_become_part_of_a_home(relay, alice, bob, user):
    """This is also how a folder stands that ecmsg 1 queued with the home in it."""
    (spool := user / "home/accounts/alice/spool").mkdir(exist_ok=True)
    (folder := user / "plain").mkdir()
    (folder / "file").write_text("contents")
    alice.send_file("bob", folder, flush=False)
    folder.symlink_to(folder.rename(spool / "moved"))
    alice.sync()
    assert alice.outbox()[0].status == "failed"


def test_a_file_is_swapped_in_the_last_moment(user, store):
    path = os.fsencode(user / "notes")
    status = (user / "notes").stat()
    part = sources.part_of(path, status, status.st_size)
    (user / "notes").unlink()
    (user / "notes").symlink_to(store)
    with pytest.raises(sources.SourceChanged):
        next(part.pieces())
    with pytest.raises(sources.SourceChanged):
        sources.part_of(path, status, status.st_size)


def test_a_saved_file_is_swapped_for_a_link(relay, alice, bob, user, store):
    (user / "same size").write_bytes(bytes(store.stat().st_size))
    bob.send_file("alice", user / "same size")
    [message] = relay.read(alice)
    message.path.unlink()
    os.link(store, message.path)
    assert alice.history()[0].changed
    with pytest.raises(InvalidInput):
        alice.forward(message.id, "bob")
