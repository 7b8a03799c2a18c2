"""What cannot be read is never taken for absent."""

import os
import shutil
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support.shell import Shell

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform == "win32", reason="needs modes"),
]


@pytest.fixture
def user(pair):
    """The same shell, in which permissions count even for root."""
    bound = Shell(pair.folder)
    if os.geteuid() == 0:
        if not shutil.which("setpriv"):
            pytest.skip("setpriv is not installed")
        overrides = "-dac_override,-dac_read_search"
        prefix = ["setpriv", f"--bounding-set={overrides}", f"--inh-caps={overrides}"]
        bound.command = [*prefix, *Shell.command]
    yield bound
    bound.close()


@contextmanager
def unreadable(path):
    mode = path.stat().st_mode
    path.chmod(0)
    try:
        yield
    finally:
        path.chmod(mode)


def is_denied(shell, *arguments):
    return "Permission denied" in shell.error(*arguments)["error"]


@pytest.mark.parametrize(
    "part", [".", "default", "accounts", *(f"accounts/alice/{x}" for x in ("", "key", "store.db"))]
)
def test_nothing_goes_as_another_account(pair, user, part):
    with unreadable(pair.home / part):
        assert is_denied(user, "send", "bob", "hello")
        assert part.endswith("store.db") or is_denied(user, "accounts")
    assert pair.json("--as", "bob", "history") == []


def test_a_request_is_not_spent_on_a_folder_with_gaps(pair, user):
    (folder := pair.folder / "logs").mkdir()
    (folder / "a.txt").write_text("a")
    (closed := folder / "b.txt").write_text("b")
    put = "put", pair.json("request")[0]["code"], "--file", folder
    with unreadable(closed):
        assert "b.txt" in user.error(*put)["error"]
        user.run(*put, "--exclude", "b.txt")


def test_an_unreadable_account_keeps_its_name_and_holds_no_other_back(pair, user):
    pair.run("send", "bob", "hello")
    with unreadable(pair.home / "accounts/alice"):
        assert is_denied(user, "register", "alice")
        every = user.run("recv", "--all", status=1)
        assert "hello" in every.stdout and "Permission denied" in every.stderr
        user.run("--as", "bob", "recv")
    assert sorted(path.name for path in (pair.home / "accounts").glob("*e*")) == ["alice"]


@pytest.mark.parametrize("away", ["key", "disk"])
def test_a_default_account_that_is_away_is_not_replaced(pair, away):
    folder = pair.home / "accounts/alice"
    if away == "key":
        (folder / "key").rename(pair.folder / "key")
    else:
        folder.rename(pair.folder / "unmounted")
        folder.symlink_to(pair.folder / "disk/alice")
    assert "--as" in pair.error("send", "bob", "hello")["hint"]
    assert pair.json("--as", "bob", "history") == []


def test_a_relay_is_not_said_to_be_absent(pair, user):
    (pair.folder / "closed").mkdir()
    with unreadable(pair.folder / "closed"):
        assert is_denied(user, "relay", "status", "--data", "closed/relay")
    [note] = pair.folder.rglob("last-relay")
    with unreadable(note.parent):
        assert is_denied(user, "register", "carol")


@pytest.mark.parametrize("part", ["file", "folder"])
def test_a_saved_file_is_not_said_to_be_missing(pair, user, part):
    pair.run("send", "bob", "--file", "-", "--name", "notes", stdin="contents")
    [file] = pair.json("--as", "bob", "recv")
    path, bob = Path(file["path"]), ("--as", "bob")
    with unreadable(path if part == "file" else path.parent):
        [shown] = user.json(*bob, "history")
        assert "missing" not in shown and not shown["changed"]
        assert "saved to" in user.run(*bob, "history").stdout
        assert is_denied(user, *bob, "forward", file["id"], "alice")
        assert "1 file as unreadable" in user.run(*bob, "export", "--out", "records").stdout
        assert (
            "Permission denied" in user.run("chat", "bob", stdin=f"/file {path}", status=1).stderr
        )
    assert '"unreadable":true' in (pair.folder / "records/messages.jsonl").read_text().replace(
        " ", ""
    )


@pytest.mark.parametrize("command", [("send", "bob"), ("share",)])
def test_a_folder_goes_without_what_cannot_be_read_and_the_command_fails(user, tmp_path, command):
    (folder := tmp_path / "site").mkdir()
    for name in ("index.html", "secret.key"):
        (folder / name).write_text(name)
    with unreadable(folder / "secret.key"):
        done = user.run("--as", "alice", *command, "--file", str(folder), status=1)
        user.run("--as", "alice", *command, "--file", str(folder), "--exclude", "secret.key")
    assert "site goes without 1 unreadable item" in done.stderr and "secret.key" in done.stderr
    assert "sent" in done.stdout or "ecmsg get" in done.stdout
