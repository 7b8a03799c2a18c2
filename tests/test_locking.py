"""File locks, among threads, processes and forks."""

import os
import subprocess
import sys
import threading
from contextlib import ExitStack

import pytest

from ecmsg import locking

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs fork, flock or links")

HOLDER = """
import os, pathlib, sys
from ecmsg import locking
with locking.holding(pathlib.Path(sys.argv[1])):
    if "fork" not in sys.argv or os.fork() == 0:
        print("held", flush=True)
    sys.stdin.read()
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "locks" / "one"


def is_free(path, seconds=0):
    try:
        with locking.holding(path, seconds):
            return True
    except locking.Taken:
        return False


def test_a_lock_is_taken_until_its_block_ends_even_by_an_error(path):
    with pytest.raises(ZeroDivisionError), locking.holding(path):
        assert not is_free(path)
        assert not is_free(path, seconds=0.02)
        assert is_free(path.with_name("other"))
        raise ZeroDivisionError
    assert is_free(path)


def test_a_lock_is_waited_for(path):
    with ExitStack() as held:
        held.enter_context(locking.holding(path))
        (releaser := threading.Timer(0.05, held.close)).start()
        assert is_free(path, seconds=60)
        releaser.join()


@pytest.mark.parametrize("how", ["alone", pytest.param("fork", marks=posix_only)])
def test_a_killed_holder_frees_its_lock_though_its_child_lives(path, how):
    command = [sys.executable, "-c", HOLDER, path, how]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline().strip() == b"held"
        assert not is_free(path)
        holder.kill()
        holder.wait()
        assert is_free(path, seconds=5)


@posix_only
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_that_leaves_the_block_leaves_its_parent_the_lock(path):
    with ExitStack() as held:
        held.enter_context(locking.holding(path, remove=True))
        if not (child := os.fork()):
            try:
                held.close()
            finally:
                os._exit(0)
        os.waitpid(child, 0)
        assert not is_free(path)


@posix_only
def test_a_lock_that_its_last_holder_removes_just_then_is_taken_anew(path, monkeypatch):
    import fcntl

    def remove_and_lock(file, operation):
        monkeypatch.undo()
        path.unlink()
        path.touch()
        fcntl.flock(file, operation)

    monkeypatch.setattr(fcntl, "flock", remove_and_lock)
    with locking.holding(path, seconds=60):
        assert not is_free(path)


def test_a_lock_stays_unless_it_is_to_be_removed(path):
    with locking.holding(path):
        pass
    assert path.exists()
    with locking.holding(path, remove=True):
        assert path.exists()
    assert not path.exists()


@posix_only
def test_it_is_the_flock_that_earlier_releases_take(path):
    import fcntl

    with locking.holding(path), path.open() as file, pytest.raises(BlockingIOError):
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)


@posix_only
def test_a_link_in_the_place_of_a_lock_is_not_followed(tmp_path):
    (link := tmp_path / "link").symlink_to(target := tmp_path / "target")
    with pytest.raises(OSError, match="symbolic link"):
        is_free(link)
    assert not target.exists()
