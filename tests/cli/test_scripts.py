"""The commands as scripts run them, and as people type them."""

import io
import json
import os
import re
import subprocess
import sys
import time

import click
import pytest

from ecmsg.cli.main import cli
from ecmsg.errors import InvalidInput
from ecmsg.protocol.address import Address
from ecmsg.protocol.linking import LinkCode
from tests.support.contents import noise
from tests.support.world import SLOT, flipped


@pytest.fixture
def alice(relay):
    """The shell's own account."""
    return relay.register("alice", home="home", clock=time.time)


@pytest.fixture
def bob(relay, alice):
    return relay.register("bob")


def texts(records):
    return [record["text"] for record in records]


def test_peek_from_and_count_leave_the_rest_unread(relay, shell, alice, bob):
    bob.send_many("alice", ["one", "two"])
    relay.register("carol").send("alice", "three")
    assert texts(shell.json("recv", "--peek")) == ["one", "two", "three"]
    assert texts(shell.json("recv", "--from", "Carol")) == ["three"]
    assert texts(shell.json("recv", "-f", "--count", "1")) == ["one"]
    assert relay.texts(alice) == ["two"]


def test_exec_gets_a_message_only_as_data_and_again_until_it_succeeds(shell, alice, bob):
    hostile = "$(touch owned) `touch owned` '; touch owned; {} %s"
    bob.send_many("alice", [hostile, "fail", "the very last"])
    assert shell.error("recv", "--exec", "tee -a log | grep -qv fail")["code"] == "command_failed"
    shell.run("recv", "--exec", "cat >>log; env >environment")
    lines = (shell.folder / "log").read_text().splitlines()
    assert texts(map(json.loads, lines)) == [hostile, "fail", "fail", "the very last"]
    assert not (shell.folder / "owned").exists()
    assert "the very last" not in (shell.folder / "environment").read_text()
    assert alice.unread() == []


def test_a_file_is_piped_out_and_a_spoilt_one_exits_with_one(relay, shell, alice, bob):
    good = bob.send_file("alice", io.BytesIO(b"a" * 2**20 + b"end"), name="good")
    assert shell.run("fetch", good.id[:6], "--out", "-").stdout == "a" * 2**20 + "end"
    assert bob.wait_delivered(good, 0).status == "delivered"
    bad = bob.send_file("alice", io.BytesIO(b"b" * 2**20 + b"end"), name="bad", compress=False)
    [blob] = relay.chunk_files()
    blob.write_bytes(flipped(blob.read_bytes(), SLOT + 20))
    assert "altered" in shell.run("fetch", bad.id, "--out", "-", status=1).stderr


def test_quiet_says_nothing_unless_something_is_wrong(relay, shell, alice, bob):
    sent = shell.run("send", "--quiet", "bob", "all well")
    assert sent.stdout + sent.stderr == ""
    relay.stop()
    assert "out of reach" in shell.run("send", "-q", "bob", "late", status=75).stderr
    first, second = alice.send_many("bob", ["two", "three"])
    failed = shell.run("outbox", "cancel", first.id, "ffffffff", second.id, status=1)
    assert failed.stdout.count("cancelled") == 2
    assert len(shell.json("outbox", "cancel", "--all")) == 2
    assert alice.outbox() == []


def test_all_failed_messages_are_retried_at_once(relay, shell, alice, bob):
    alice.send_many("bob", ["one", "two"])
    relay.remove("bob")
    bob = relay.register("bob", home="anew")
    alice.contact("bob")
    alice.trust("bob")
    assert [record["status"] for record in shell.json("outbox", "retry", "--all")] == ["sent"] * 2
    assert relay.texts(bob) == ["one", "two"]


@pytest.mark.slow
def test_a_conversation_by_commands(relay, shell, alice, bob):
    asked = bob.send("alice", "lunch?")
    [answer] = shell.json("send", "bob", "--reply", asked.id[:5], "yse")
    assert (answer["reply_to"], answer["read_by"]) == (asked.id, [])
    assert shell.json("edit", answer["id"], "yes,", "please")[0]["edited"]
    assert shell.json("react", asked.id, ":+1:")[0]["reactions"] == {"👍": ["alice"]}
    lines = shell.run("history", "--ids", "--since", "2026-01-01").stdout.splitlines()
    assert lines[0].startswith(asked.id[:8])
    assert [line.partition("| ")[2] or line.partition(": ")[2] for line in lines] == [
        *("lunch?", "(reactions: 👍 alice)"),
        *("yes, please (edited)", "(in answer to bob: lunch?)"),
    ]
    assert shell.error("delete", asked.id)["code"] == "not_author"
    assert shell.json("delete", answer["id"])[0]["deleted"]
    assert "8 hours" in shell.run("mute", "bob", "8h").stdout
    assert shell.error("forget", "bob")["code"] == "confirmation_needed"
    assert shell.json("forget", "bob", "--yes") == [{"with": "bob", "erased": 2}]


@pytest.mark.slow
def test_settings_the_default_account_and_unregistering(relay, shell, alice):
    relay.register("bot", home="home")
    rows = shell.json("accounts", "--default", "BOT")
    assert [(row["name"], row["relay"]) for row in rows] == [
        (n, str(relay.node.address)) for n in ("bot", "alice")
    ]
    shell.run("config", "out", "inbox")
    alice.send_file("bot", io.BytesIO(b"x"), name="note")
    assert shell.json("recv")[0]["path"] == str(shell.folder / "inbox" / "note")
    assert "secret" not in shell.run("config", "proxy", "http://me:secret@127.0.0.1:1").stdout
    assert "through the proxy" in shell.error("unregister", "--yes", status=75)["error"]
    shell.run("unregister", "--yes", "--proxy", "off")
    assert list(alice.users()) == ["alice"]


@pytest.mark.slow
def test_an_endless_line_and_an_empty_stream_are_reported(relay, shell, alice, bob):
    result = shell.run("send", "bob", "--lines", stdin=f"one\n{'é' * 2**21}\ntwo\n", status=1)
    assert "line 2 is over the limit" in result.stderr
    assert relay.texts(bob) == ["one", "two"]
    assert "stdin was empty" in shell.run("send", "bob", "-qf", "-", "--name", "dump").stderr


def help_pages(command, parent=None):
    context = click.Context(command, parent, terminal_width=78)
    yield command.get_help(context)
    if isinstance(command, click.Group):
        for name in command.list_commands(context):
            yield from help_pages(command.get_command(context, name), context)


def test_the_help_begins_with_everyday_commands_and_cuts_no_line_off():
    pages = list(help_pages(cli))
    assert pages[0].index("\n  recv ") < pages[0].index("\n  edit ") < pages[0].index("--home")
    assert re.findall(r"^  .*[a-z,]\.\.\.$", "\n".join(pages), re.M) == []


def test_people_are_told_of_a_first_device_and_scripts_of_a_primary(shell, alice):
    assert "first, this one" in shell.run("device", "list").stdout
    assert json.loads(shell.run("device", "list", "--json").stdout)["primary"]


@pytest.mark.slow
def test_commands_as_people_type_them(shell, alice, bob):
    assert shell.run(status=2).stderr.split("Usage")[0].count("ecmsg ") == 3
    assert shell.run("help").stdout == shell.run("--help").stdout
    assert "MEMBER" in shell.run("help", "group", "add").stdout
    alice.create_group("team", ["bob"])
    alice.send_many("bob", ["one", "two"])
    assert json.loads(shell.run("--json", "history", "-n", "1").stdout)["text"] == "two"
    assert "Did you mean bob?" in shell.run("history", "bbo").stderr
    assert "Did you mean +team?" in shell.run("history", "team").stderr
    assert "Did you mean" not in shell.run("start", status=2).stderr


@pytest.mark.slow
def test_a_passphrase_from_a_pipe_is_read_once(shell, alice):
    readable, writable = os.pipe()
    os.write(writable, b"correct horse\n")
    os.close(writable)
    shell.run("--passphrase-file", f"/dev/fd/{readable}", "backup", "saved", pass_fds=[readable])
    os.close(readable)
    assert (shell.folder / "saved").stat().st_size


HOMELESS = """
import pwd
def nobody(uid): raise KeyError(uid)
pwd.getpwuid = nobody
from ecmsg.cli.main import main
main()
"""


@pytest.mark.slow
def test_a_user_without_a_home_folder(shell, alice, bob):
    def run(*arguments):
        command = [sys.executable, "-c", HOMELESS, *arguments]
        kept = {name: os.environ[name] for name in ("PYTHONPATH",) if name in os.environ}
        return subprocess.run(command, env=kept, cwd=shell.folder, capture_output=True, text=True)

    bob.send_file("alice", io.BytesIO(b"x"), name="note")
    assert str(shell.home / "downloads" / "note") in run("--home", shell.home, "recv").stdout
    assert run("recv").stderr.endswith("hint: set HOME, or give --home DIR\n")


def _folded(text, joint):
    return joint.join(text[start : start + 30] for start in range(0, len(text), 30))


PASTES = [
    lambda text: _folded(text, "\u200b"),
    lambda text: _folded(text, "\u00ad"),
    lambda text: "> > " + _folded(text, "\r\n> > "),
    lambda text: _folded(text, "=\r\n"),
    lambda text: _folded(text, " \\\n  "),
    lambda text: f"\ufeff“{text.upper()}”.",
    lambda text: f"«\u00a0{text}\u00a0»",
    lambda text: f"```\n{text}\n```",
    lambda text: f"(<{text}>),",
    lambda text: f"[{text}]",
    lambda text: f"*{text}*",
]


@pytest.mark.parametrize("paste", PASTES)
def test_whatever_is_pasted_is_taken(paste):
    for host in ("relay.example.org", "2001:db8::1"):
        address = Address(host, 7447, bytes(range(32)), bytes(range(20)))
        link = address.with_invitation()
        assert Address.parse(paste(link)) == address
        assert Address.parse(paste(f"ecmsg register bob --relay '{link}'")) == address
        assert Address.parse(paste(address.location)) == Address(host, 7447)
    code = LinkCode("example.org", 1, bytes(32), "bob", "P-256", bytes(32), bytes(16))
    assert LinkCode.parse(paste(code.export())) == code
    assert LinkCode.parse(paste(f"$ ecmsg link {code.export()}")) == code
    with pytest.raises(InvalidInput):
        LinkCode.parse(paste(code.export()[:-1]))


def test_a_pasted_safety_number_is_taken(alice, bob):
    number = bob.contact("alice").safety_number
    assert {alice.verify("bob", paste(number)).trust for paste in PASTES} == {"verified"}


def test_the_operator_sees_what_each_account_stores(shell, alice, bob):
    bob.send_file("alice", io.BytesIO(noise(100_000)), name="big")
    first, second = shell.json("relay", "users", "--data", "relay")
    assert (first["file_bytes"], second["mail_bytes"]) == (0, 0)
    assert first["mail_bytes"] > 0
    assert 100_000 < second["file_bytes"] < 120_000
