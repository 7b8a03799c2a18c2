"""Making, linking, backing up and deleting an account: each success is true, wherever it stops."""

import io
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from queue import Queue

import pytest

from ecmsg.client import Account
from ecmsg.client.actions import devices
from ecmsg.errors import EcmsgError, RelayAway, TryLater
from ecmsg.protocol import calls
from tests.support.link import Link
from tests.support.world import intercept, received

# Runs a statement in a forked child for each number on stdin, and kills that child before so many
# steps on the disk have been made. It answers with whether the child got to the end.
KILLING = """
import os, signal, sys
from ecmsg.client import Account
from ecmsg.transport import dialer
from tests.support import savings
import pytest
savings.apply(pytest.MonkeyPatch())
STEPS = {"os.mkdir", "os.rename", "os.remove", "os.rmdir", "sqlite3.connect"}
def step(event, _):
    global left
    if event in STEPS and (left := left - 1) < 0:
        os.kill(os.getpid(), signal.SIGKILL)
for line in sys.stdin:
    left, statement = int(line.split()[0]), line.split(None, 1)[1]
    if not os.fork():
        sys.addaudithook(step)
        exec(statement)
        os._exit(0)
    print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
"""


@pytest.fixture(scope="module")
def killed():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", KILLING], **pipes) as process:

        def run(statement, step):
            print(step, statement, file=process.stdin, flush=True)
            status = int(process.stdout.readline())
            assert status in (0, -signal.SIGKILL)
            return bool(status)

        yield run


def leftovers(*folders):
    return [path for folder in folders for path in folder.rglob(".*")]


@pytest.mark.slow
def test_a_killed_restore_leaves_a_whole_account_or_nothing(relay, alice, killed, tmp_path):
    alice.send("alice", "a note")
    alice.backup(backup := tmp_path / "backup", "correct horse")
    home, drafts = tmp_path / "new", 0
    restore = f"Account.restore('{backup}', home='{home}', passphrase='correct horse')"
    for step in range(2, 100):
        assert killed(restore, step)
        drafts += any(path.name == "key" for path in home.glob("accounts/.new-*/*"))
        entries = Account.entries(home)
        assert leftovers(home) == []
        if entries:
            break
    assert drafts
    restored = relay.open("alice", home="new")
    assert restored.status().online
    assert restored.history()[0].text == "a note"


@pytest.mark.slow
def test_a_killed_backup_keeps_the_last_one_and_is_cleared_up(relay, alice, killed, tmp_path):
    (backups := tmp_path / "backups").mkdir()
    alice.backup(backups / "alice", "correct horse")
    home, first, partials = relay.home_of(alice), (backups / "alice").read_bytes(), 0
    backup = f"Account.open(home='{home}').backup('{backups}/alice', 'other', overwrite=True)"
    for step in range(100):
        was_killed = killed(backup, step)
        partials += len(leftovers(backups))
        Account.entries(home)
        assert leftovers(home, backups) == []
        if not was_killed:
            break
        assert partials or (backups / "alice").read_bytes() == first
    assert partials
    assert relay.restore(backups / "alice", "new", passphrase="other").status().online


def test_a_killed_unregister_leaves_a_whole_account_or_a_free_name(relay, alice, killed, tmp_path):
    alice.close()
    home = tmp_path / "copy"
    for step in range(100):
        shutil.rmtree(home, ignore_errors=True)
        shutil.copytree(relay.home_of(alice), home)
        was_killed = killed(f"Account.open(home='{home}').unregister(local=True)", step)
        if Account.entries(home):
            Account.open(home=home).close()
        else:
            assert list((home / "accounts").iterdir()) == []
        if not was_killed:
            break
    assert step > 3


@pytest.mark.slow
def test_a_draft_in_use_is_no_leftover(relay, alice, tmp_path):
    def show_code(code):
        linked.append(pool.submit(Account.link, code, home=tmp_path / "laptop"))
        while not list(tmp_path.glob("laptop/accounts/.new-*/key")):
            assert not linked[0].done()
        Account.entries(tmp_path / "laptop")

    linked = []
    with ThreadPoolExecutor() as pool:
        alice.add_device(show_code)
        linked[0].result().close()


def test_half_an_account_from_an_earlier_release_blocks_no_name(relay, alice):
    alice.close()
    relay.remove("alice")
    (relay.home_of(alice) / "accounts" / "alice" / "key").unlink()
    assert relay.register("alice").status().online


class Killed(BaseException):
    pass


def linking(relay, primary):
    """Run both sides, and return how each ended."""
    codes = Queue()
    with ThreadPoolExecutor() as pool:
        adding = pool.submit(primary.add_device, codes.put)
        options = {"home": relay.folder / "laptop", "clock": relay.clock}
        joining = pool.submit(Account.link, codes.get(timeout=30), **options)
    return adding.exception(), joining.exception()


@pytest.mark.slow
def test_a_link_whose_first_device_dies_says_so_and_is_finished_later(
    relay, alice, bob, acquainted, monkeypatch
):
    def die_on_publishing(request, send):
        if threading.current_thread() in dead:
            raise Killed
        reply = send()
        if isinstance(request, calls.Publish):
            dead.append(threading.current_thread())
            raise Killed
        return reply

    dead = []
    with monkeypatch.context() as patch:
        patch.setattr(devices, "_HANDOVER_SECONDS", 2)
        intercept(patch, die_on_publishing)
        first, new = linking(relay, bob)
    assert isinstance(first, Killed)
    assert (new.code, new.exit_code) == ("link_unfinished", 75)
    assert "ecmsg sync" in new.hint
    laptop = relay.open("bob", home="laptop")
    bob.sync()
    laptop.sync()
    assert received(laptop) == ["hello"]


@pytest.mark.slow
def test_a_link_whose_new_device_dies_says_how_to_remove_it(relay, alice, monkeypatch):
    def die(*installed):
        raise Killed

    monkeypatch.setattr(devices, "_HANDOVER_SECONDS", 2)
    monkeypatch.setattr(devices.enrolment, "install", die)
    first, _ = linking(relay, alice)
    assert (first.code, first.exit_code) == ("link_unfinished", 75)
    assert f"ecmsg device remove {alice.devices()[1].id[:8]}" in first.hint


def test_a_restore_that_loses_the_relay_says_how_to_finish(relay, alice, tmp_path, monkeypatch):
    def drop_logins(request, send):
        if isinstance(request, calls.Login):
            raise RelayAway("the link was cut")
        return send()

    alice.backup(tmp_path / "backup", "correct horse")
    with monkeypatch.context() as patch, pytest.raises(TryLater) as caught:
        intercept(patch, drop_logins)
        relay.restore(tmp_path / "backup", "new")
    assert "ecmsg --as alice sync" in caught.value.hint
    assert relay.open("alice", home="new").status().online


def test_a_restore_keeps_to_the_backups_proxy(relay, alice, tmp_path):
    with closing(Link(relay.port)) as nowhere:  # It leads to the relay, which is no proxy.
        alice.set_config("proxy", proxy := f"http://127.0.0.1:{nowhere.port}")
        alice.backup(tmp_path / "backup", "correct horse")
        with pytest.raises(EcmsgError, match="proxy"):
            relay.restore(tmp_path / "backup", "new")
        options = {"home": tmp_path / "new", "passphrase": "correct horse", "proxy": "off"}
        with Account.restore(tmp_path / "backup", **options) as restored:
            assert restored.config()["proxy"] == proxy


def test_unregistering_first_sends_what_is_queued(relay, alice, bob):
    alice.send_file("bob", io.BytesIO(b"farewell"), name="note", flush=False)
    alice.send("bob", "goodbye", flush=False)
    assert alice.unregister()
    assert {m.name or m.text for m in relay.read(bob) if not m.event} == {"note", "goodbye"}


@pytest.mark.parametrize("local", [False, True])
def test_unregistering_lists_what_cannot_go_until_told_to_drop_it(
    relay, alice, bob, acquainted, local
):
    alice.create_group("team", ["bob"])
    relay.settle(alice, bob)
    relay.start("mailbox-envelopes=1")
    sent, stuck = alice.send_many("bob", ["fits", "does not"])
    alice.delete(sent.id)
    with pytest.raises(EcmsgError, match=f"{sent.id[:8]} to bob, {stuck.id[:8]} to bob") as caught:
        alice.unregister(local=local)
    assert (caught.value.code, caught.value.exit_code) == ("unsent_mail", 1)
    assert alice.groups()[0].joined
    assert alice.unregister(local=local, drop_unsent=True) is not local
    assert Account.entries(relay.home_of(alice)) == []


def test_unregistering_stops_for_a_file_that_fails_on_the_way(relay, alice, bob, tmp_path):
    (path := tmp_path / "report").write_text("figures")
    alice.send_file("bob", path, flush=False)
    path.unlink()
    with pytest.raises(EcmsgError, match="not deleted"):
        alice.unregister()


@pytest.mark.slow
def test_a_removed_device_does_not_claim_to_have_deleted_the_account(relay, alice):
    laptop = relay.link(alice, "laptop")
    alice.remove_device("laptop")
    assert laptop.unregister() is False
    assert alice.status().online
