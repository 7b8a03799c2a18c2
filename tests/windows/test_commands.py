"""What differs on Windows: arguments, consoles, Ctrl-C, open files, names and permissions."""

import ctypes
import io
import os
import re
import subprocess
import sys
import threading
from contextlib import closing

import pytest

from ecmsg import durable
from ecmsg.cli.chat import picking
from ecmsg.client import Account
from ecmsg.client.files import scanning, unpacking
from ecmsg.errors import InvalidInput
from ecmsg.protocol import files
from ecmsg.protocol.address import Address
from ecmsg.protocol.files import Entry, EntryKind
from tests.support.contents import noise
from tests.support.link import Link
from tests.support.shell import COMMAND
from tests.windows import console

CTRL_Z = "\x1a"
ALL_BYTES = bytes(range(256)) + b"\r\n\x1a\n"


def texts(account, **options):
    return [message.text for message in account.receive(**options) if message.kind == "text"]


@pytest.fixture
def at_console(shell):
    def start(*arguments, **options):
        options |= {"stdin": subprocess.PIPE, "creationflags": subprocess.CREATE_NO_WINDOW}
        started.append(shell.start(*arguments, **options))
        return started[-1]

    started, shell.command = [], [sys.executable, console.__file__, *COMMAND]
    yield start
    for process in started:
        process.communicate()


def press_ctrl_c(process):
    print(console.CTRL_C, file=process.stdin, flush=True)
    assert process.wait(30) == 130
    assert "Traceback" not in process.stderr.read()


def test_texts_go_both_ways_as_they_were_written(shell, me, peer):
    (shell.folder / "a.txt").touch()
    words = ["~", "*.txt", "%PATH%", "$PATH", "Grüße 世界 🎉"]
    shell.run("send", peer.name, *words)
    assert texts(peer) == [" ".join(words)]
    peer.send(me.name, "привет 🎉")
    assert [message["text"] for message in shell.json("recv")] == ["привет 🎉"]


def test_a_console_takes_any_script(at_console, me, peer):
    process = at_console("send", peer.name, "--lines")
    print("Grüße 世界", file=process.stdin, flush=True)
    assert texts(peer, wait=60) == ["Grüße 世界"]
    print(CTRL_Z, file=process.stdin, flush=True)
    assert process.wait(30) == 0


def test_ctrl_c_ends_the_wait_for_mail(at_console, me, peer):
    peer.send(me.name, "hello")
    process = at_console("recv", "--follow")
    assert "hello" in process.stdout.readline()
    press_ctrl_c(process)


def test_ctrl_c_ends_a_stalled_transfer(at_console, shell, address, peer):
    (shell.folder / "big").write_bytes(noise(8 * 2**20))
    with closing(Link(Address.parse(address).port, stall_after=2**20)) as link:
        Account.register(f"x{peer.name}", relay=link.address(address), home=shell.home).close()
        process = at_console("send", peer.name, "--file", "big", env={"ECMSG_TIMEOUT": "600"})
        assert link.stalled.wait(60)
        press_ctrl_c(process)


def test_pipes_carry_every_byte(shell, me, peer, tmp_path):
    sending = shell.start("send", peer.name, "--file", "-", "--name", "x", stdin=subprocess.PIPE)
    sending.stdin.buffer.write(ALL_BYTES)
    sending.communicate()
    assert [m.path.read_bytes() for m in peer.receive(out=tmp_path)] == [ALL_BYTES]
    sent = peer.send_file(me.name, io.BytesIO(ALL_BYTES), name="x")
    assert shell.start("fetch", sent.id, "--out", "-").stdout.buffer.read() == ALL_BYTES


def test_a_closed_pipe_is_no_error_to_report(shell, me):
    me.send(me.name, "hello")
    process = shell.start("history")
    process.stdout.close()
    process.stdout = None
    assert (process.stderr.read(), process.wait(60)) == ("", 1)


def test_a_bot_and_several_senders_share_a_locked_account(shell, me, peer):
    me.set_passphrase("sesame seed")
    (shell.folder / "pf").write_text("sesame seed\n", "utf-16")  # As PowerShell 5 writes it.
    locked = "--passphrase-file", "pf"
    hook = f"echo pong| {subprocess.list2cmdline(COMMAND)} send {peer.name}"
    bot = shell.start(*locked, "recv", "--follow", "--count", 1, "--exec", hook)
    senders = [shell.start(*locked, "send", peer.name, number) for number in "12"]
    me.send(peer.name, "3")
    peer.send(me.name, "ping")
    for process in (bot, *senders):
        assert process.wait(120) == 0, process.stderr.read()
    assert sorted(texts(peer)) == ["1", "2", "3", "pong"]


def test_a_device_is_linked_and_a_backup_restored(shell, me, peer):
    me.send(peer.name, "before")
    linking = []
    me.add_device(lambda code: linking.append(shell.start("link", code, "--home", "laptop")))
    assert linking[0].wait(120) == 0, linking[0].stderr.read()
    me.backup(shell.folder / "backup", "sesame seed")
    shell.run("restore", "backup", "--home", "new", env={"ECMSG_PASSPHRASE": "sesame seed"})
    for home in ("laptop", "new"):
        with Account.open(home=shell.folder / home) as account:
            assert "before" in [message.text for message in account.history()]


def test_an_account_is_erased_while_another_program_has_it_open(shell, me):
    shell.run("unregister", "--yes")
    assert Account.entries(shell.home) == []
    assert not list(shell.home.rglob("key"))
    me.close()
    assert Account.entries(shell.home) == []
    assert not list(shell.home.rglob("store.db"))


def test_a_file_is_replaced_once_its_reader_has_let_go(tmp_path):
    (path := tmp_path / "key").write_bytes(b"old")
    with durable.replacing(path) as file:
        file.write(b"new")
        threading.Timer(0.2, path.open("rb").close).start()
    assert path.read_bytes() == b"new"


def test_reserved_and_long_names_are_saved(shell, me, peer, tmp_path):
    names = ["con.txt", "NUL .tar.gz", "CONIN$", "com¹", "a:b", "dot.", "n" * 255]
    for name in names:
        peer.send_file(me.name, io.BytesIO(b"theirs"), name=name)
    saved = [message.path for message in me.receive(out=tmp_path / "in")]
    expected = ["_con.txt", "_NUL .tar.gz", "_CONIN$", "_com¹", "a_b", "dot_", "n" * 255]
    assert [path.name for path in saved] == expected
    assert {path.read_bytes() for path in saved} == {b"theirs"}


def test_a_folder_deeper_than_windows_usually_allows_goes_both_ways(tmp_path, monkeypatch):
    def within_the_limit(call):
        """Wine has no limit of 260 characters, so this stands in for it."""

        def limited(path, *arguments, **options):
            assert len(os.fsdecode(path)) < 260 or os.fsdecode(path).startswith("\\\\?\\")
            return call(path, *arguments, **options)

        return limited

    entries = [Entry(parent, b"d" * 100, EntryKind.FOLDER, 0, 0) for parent in range(3)]
    entries += [Entry(3, name, EntryKind.FILE, 1, 0) for name in (b"README", b"readme")]
    stream = files.encode_manifest(entries) + b"xy"
    for name in ("mkdir", "scandir", "stat"):
        monkeypatch.setattr(os, name, within_the_limit(getattr(os, name)))
    renamed = unpacking.unpack(io.BytesIO(stream), len(stream), tmp_path / "tree").renamed
    assert [new.rpartition("/")[2] for new in renamed.values()] == ["readme (2)"]
    scanned = scanning.scan(tmp_path / "tree")
    assert (len(scanned.parts), scanned.skipped) == (2, [])


@pytest.mark.parametrize("name", ["aux", "con.x", "bob."])
def test_a_name_that_no_folder_can_have_is_refused(shell, address, name):
    with pytest.raises(InvalidInput, match="Windows"):
        Account.register(name, relay=address, home=shell.home)


def test_only_documents_are_opened_and_the_rest_is_shown_in_its_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "startfile", (opened := []).append)
    for name in ("a.png", "a.txt", "a.vbs", "a.scr", "a.hta", "a.url"):
        (tmp_path / name).touch()
        picking.open_outside(tmp_path / name)
    assert opened == [tmp_path / "a.png", tmp_path / "a.txt", *[tmp_path] * 4]


def trustees(path):
    """Those whom the access list names, as SDDL abbreviates them."""
    advapi, of_a_file, access_list, revision = ctypes.windll.advapi32, 1, 4, 1
    descriptor, text, unwanted = ctypes.c_void_p(), ctypes.c_wchar_p(), [None] * 4
    assert not advapi.GetNamedSecurityInfoW(
        str(path), of_a_file, access_list, *unwanted, ctypes.byref(descriptor)
    )
    assert advapi.ConvertSecurityDescriptorToStringSecurityDescriptorW(
        descriptor, revision, access_list, ctypes.byref(text), None
    )
    return set(re.findall(r";([\w-]+)\)", text.value))


def test_other_users_may_not_read_an_account(shell, me):
    others = {"WD", "BU", "AU"}  # Everyone, all users, and all who have logged in.
    assert trustees(os.environ["SYSTEMROOT"]) & others
    assert not trustees(shell.home / "accounts" / me.name) & others


def test_tokens_shares_and_exports_leave_no_open_file_in_their_way(shell, me, peer):
    (shell.folder / "log").write_bytes(ALL_BYTES)
    (shell.folder / "token").write_text(peer.create_token("ci", [me.name]).token, "utf-16")
    shell.run("send", me.name, "--file", "log", "--token-file", "token")
    shell.run("get", peer.share(file=io.BytesIO(ALL_BYTES), name="shared").code)
    assert (shell.downloads / "shared").read_bytes() == ALL_BYTES
    secret = shell.start("get", peer.share("one\ntwo").code)
    assert secret.stdout.buffer.read() == b"one\ntwo"
    list(me.receive(out=shell.downloads))
    me.export(out=shell.folder / "export")
    assert [path.read_bytes() for path in shell.folder.glob("export/files/*")] == [ALL_BYTES]
