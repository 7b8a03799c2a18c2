"""A migration that is killed partway, and then run again, ends as one that was left alone.

A step is a statement or a write. To kill at every one, which takes minutes, set the strides to 1.
"""

import itertools
import shutil
import signal
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from ecmsg.client import Account
from ecmsg.server import backup
from ecmsg.server.chunk_store import chunk_count
from ecmsg.server.database import TABLES, get_setting
from ecmsg.server.storage import Location
from ecmsg.transport.certificate import pin_of
from tests.compatibility.in_flight import NOW
from tests.compatibility.network import OLD, Machine
from tests.support.world import row_counts

pytestmark = pytest.mark.slow

HERE = Path(__file__).parent
IN_FLIGHT = HERE / "v3_in_flight"
# Runs each line of stdin in a child, which is killed as it begins its numbered step.
KILLING = f"""
import os, signal, sys, threading
from pathlib import Path
from ecmsg.client import Account
from ecmsg.server.node import Settings, running
from ecmsg.server.storage import Location

def open_account(home):
    Account.open("alice", home=home, clock=lambda: {NOW})

def serve(data, *storage):
    running(Settings(Location(Path(data), *storage), port=0), lambda: {NOW}).__enter__()

def count(frame, event, function):
    global left
    name = function.__name__ if event == "c_call" else event == "call" and frame.f_code.co_name
    if name in ("execute", "write_at", "fsync", "unlink", "rmdir") and (left := left - 1) < 0:
        os.kill(os.getpid(), signal.SIGKILL)

for line in sys.stdin:
    step, statement = line.split(None, 1)
    if not os.fork():
        left = int(step)
        sys.setprofile(count)
        threading.setprofile(count)
        exec(statement)
        os._exit(0)
    print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
"""


@pytest.fixture
def killed():
    """Runs a function of `KILLING`, and says whether that came as far as the step."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", KILLING], **pipes) as process:

        def killed(step, function, *arguments):
            print(step, f"{function}(*{[*map(str, arguments)]})", file=process.stdin, flush=True)
            status = int(process.stdout.readline())
            assert status in (0, -signal.SIGKILL)
            return bool(status)

        yield killed


def assert_survives(killed, function, original, contents, folder, stride):
    whole = contents(shutil.copytree(original, folder / "whole"))
    for step in itertools.count(0, stride):
        copy = shutil.copytree(original, folder / "copy")
        was_killed = killed(step, function, copy)
        assert contents(copy) == whole, step
        shutil.rmtree(copy)
        if not was_killed:
            break
    assert step > 80
    return whole


def account_contents(home):
    with Account.open("alice", home=home, clock=lambda: NOW) as alice:
        rows = row_counts(alice) | {"settings": None}  # Closing it adds one.
        return alice.history(), alice.contacts(), alice.groups(), alice.outbox(), rows


def relay_contents(location):
    with location.open_database(create=True) as database:
        store = location.open_chunks(pin_of(get_setting(database, "certificate")))
        contents = {
            table: set(database.query(f"SELECT {columns} FROM {table}"))
            for table, columns in TABLES.items()
            if table != "settings"
        }
        contents["chunks"] = {
            blob: [*map(bytes, store.get(blob, size, range(chunk_count(size))))]
            for blob, size in database.query("SELECT id, size FROM blobs")
        }
    return contents


@pytest.mark.parametrize("home", [HERE / "v1" / "home", IN_FLIGHT / "alice"], ids=["v1", "v3"])
def test_a_store(killed, tmp_path, home):
    history, *_ = assert_survives(killed, "open_account", home, account_contents, tmp_path, 53)
    assert len(history) >= 8


def test_a_relays_folder(killed, tmp_path):
    def contents(data):
        found = relay_contents(Location(data))
        return found, sorted(path.name for path in (data / "blobs").rglob("*"))

    found, _ = assert_survives(killed, "serve", IN_FLIGHT / "relay", contents, tmp_path, 7)
    assert max(map(len, found["chunks"].values())) == 3


@pytest.mark.parametrize("old", ["1.2.0"])
def test_a_cluster(postgres, s3, killed, versions, tmp_path):
    cluster = Location(tmp_path / "unused", postgres.new_database(), s3.new_prefix())
    with closing(Machine(tmp_path / "old", versions, OLD)) as old_host:
        old_host.use_our_libraries()
        storage = "--database", cluster.database, "--blobs", cluster.blobs
        old_host.run("relay", "restore", IN_FLIGHT / "relay.backup", *storage)
    for step in itertools.count(0, 29):
        if not killed(step, "serve", cluster.data, cluster.database, cluster.blobs):
            break
    assert step > 40
    backup.restore(Location(tmp_path / "whole"), IN_FLIGHT / "relay.backup", moving=True)
    assert relay_contents(cluster) == relay_contents(Location(tmp_path / "whole"))
