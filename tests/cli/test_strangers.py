"""How the commands show a stranger, and `ecmsg accept`."""

import io
import json
import time

import pytest

from ecmsg.cli.chat import rows
from ecmsg.client import Account
from ecmsg.protocol.calls import RelayRole
from ecmsg.server import directory

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def mail_from_a_guest(relay):
    relay.register("alice", home="home", clock=time.time)
    gus = relay.register("gus")
    directory.set_role(relay.database, "gus", RelayRole.GUEST)
    gus.send("alice", "run this")
    gus.send_file("alice", io.BytesIO(b"echo hi"), name="update.sh")


def test_a_stranger_is_marked_everywhere_until_accepted(shell):
    shown = shell.run("recv").stdout
    assert "gus (stranger): run this" in shown and "ecmsg accept gus" in shown
    assert not (shell.downloads / "update.sh").exists()
    assert "gus (stranger): run this" in shell.run("history").stdout
    assert "unverified, stranger" in shell.run("contacts").stdout
    assert [contact["stranger"] for contact in shell.json("contacts")] == [True]
    shell.run("export", "--out", "export")
    assert "<b>gus</b> (stranger)" in (shell.folder / "export" / "index.html").read_text()

    assert shell.json("accept", "Gus") == [{"name": "gus", "stranger": False}]
    assert "update.sh from gus is saved" in shell.run("recv").stdout
    assert "stranger" not in shell.run("history").stdout.replace(str(shell.folder), "")


def test_a_hook_is_told_and_gets_no_file(shell):
    text, file = map(json.loads, shell.run("recv", "--exec", "cat").stdout.splitlines())
    assert text["stranger"] and file["stranger"]
    assert (file["reasons"], "path" in file) == ({"gus": "stranger"}, False)


def test_the_chat_marks_and_accepts(shell):
    shell.run("sync")
    assert "gus (stranger): run this" in shell.run("chat", "gus").stdout
    assert not (shell.downloads / "update.sh").exists()
    shell.run("chat", "gus", stdin="/accept\n")
    assert [contact["stranger"] for contact in shell.json("contacts")] == [False]


def test_the_screen_marks_each_message(shell):
    with Account.open(home=shell.home) as alice:
        alice.sync()
        text, _ = alice.history()
    look = rows.Look(text, "alice", 60, 5, "red", False, None, None, [], [], "09:00")
    assert [row.plain.partition("│ ")[2] for row in rows.message_rows(look)] == [
        "run this",
        "from a stranger",
    ]
