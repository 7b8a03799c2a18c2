"""Secrets as people give them, and what the programs that ecmsg starts get to see of them."""

import json
import shlex
import shutil
import subprocess

import pytest

from ecmsg.client import Account
from ecmsg.protocol import symmetric, vault
from ecmsg.protocol.encoding import decode, encode, labelled
from tests.cli.test_chat_processes import Tmux
from tests.support.shell import COMMAND, until

ECMSG = shlex.join(COMMAND)
PASSPHRASE = "correct horse"
GIVEN = {"ECMSG_PASSPHRASE": PASSPHRASE}


def account(shell, name, passphrase=None):
    return Account.open(name, home=shell.home, passphrase=passphrase)


@pytest.fixture
def locked(pair):
    """alice is locked, and has a text from bob waiting."""
    with account(pair, "alice") as alice, account(pair, "bob") as bob:
        alice.set_passphrase(PASSPHRASE)
        bob.send("alice", "ping")
    (pair.folder / "secret").write_text(f"{PASSPHRASE}\n")
    return pair


def passphrase_in(printed_environment):
    variables = dict(line.partition("=")[::2] for line in printed_environment.splitlines())
    return {"ECMSG_PASSPHRASE": variables["ECMSG_PASSPHRASE"]}


@pytest.mark.slow
@pytest.mark.parametrize("way", ["file", "variable", "every account"])
def test_a_hook_works_without_the_passphrase_and_only_during_its_recv(locked, way):
    env = {"ECMSG_NEW_PASSPHRASE": f"{PASSPHRASE} 2", "ECMSG_TOKEN": f"{PASSPHRASE} 3"}
    options = {"file": ["--passphrase-file", "secret"], "variable": [], "every account": ["--all"]}
    hook = f"env; {ECMSG} send alice 'a note'"
    env |= {} if way == "file" else GIVEN
    seen = locked.run("recv", *options[way], "--exec", hook, env=env).stdout
    assert PASSPHRASE not in seen
    assert locked.json("history", "alice", env=GIVEN)[-1]["text"] == "a note"
    assert locked.error("history", env=passphrase_in(seen))["code"] == "passphrase_needed"


@pytest.mark.slow
def test_what_a_hook_is_given_outlives_the_hook_but_not_a_killed_recv(locked):
    hook = "env > part; mv part seen"
    follower = locked.start("recv", "--follow", "--exec", hook, env=GIVEN)
    until((locked.folder / "seen").exists)
    lent = passphrase_in((locked.folder / "seen").read_text())
    assert locked.json("history", env=lent)[-1]["text"] == "ping"
    for command in ("backup saved", "key generate --encrypt -o key", "passphrase --remove"):
        assert "temporary" in locked.run(*command.split(), env=lent, status=1).stderr
    locked.kill(follower)
    assert locked.error("history", env=lent)["code"] == "passphrase_needed"
    assert not list(locked.home.rglob("lent"))


@pytest.mark.slow
@pytest.mark.parametrize("command", [["send", "bob"], ["share"]])
def test_a_command_whose_output_is_sent_gets_no_passphrase_either(locked, command):
    source = f"env > seen; {ECMSG} contacts --json; echo end"
    locked.run(*command, "--file-from", f"set -e; {source}", "--name", "out", env=GIVEN)
    assert PASSPHRASE not in (locked.folder / "seen").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("command", ["recv --follow", "recv --follow --all", "chat bob"])
def test_a_new_passphrase_stops_a_running_reader_and_loses_no_mail(pair, command):
    if "--all" in command:
        pair.run("--as", "bob", "passphrase", env={"ECMSG_NEW_PASSPHRASE": "his own"})
    reader = pair.start(*command.split(), stdin=subprocess.PIPE)
    with account(pair, "bob", "his own") as bob:
        bob.send("alice", "before")
        while "before" not in (line := reader.stdout.readline()):
            assert line
        pair.run("passphrase", env={"ECMSG_NEW_PASSPHRASE": PASSPHRASE})
        bob.send("alice", "after")
    while "has changed this account's passphrase" not in (line := reader.stderr.readline()):
        assert line
    assert "Traceback" not in reader.communicate(timeout=60)[1]  # The chat ends with its input.
    assert reader.returncode == 1
    assert pair.json("recv", env=GIVEN)[-1]["text"] == "after"
    assert [m["text"] for m in pair.json("history", env=GIVEN)] == ["before", "after"]


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("tmux"), reason="tmux is not installed")
def test_a_new_passphrase_ends_the_chat_screen_and_says_why(pair):
    tmux = Tmux(pair)
    tmux.start("alice", "chat", "bob")
    try:
        tmux.sees("alice", "online")
        pair.run("passphrase", env={"ECMSG_NEW_PASSPHRASE": PASSPHRASE})
        tmux.sees("alice", "with the new passphrase\nstatus 1")
    finally:
        tmux("kill-server")


@pytest.mark.slow
def test_restore_says_that_the_account_is_locked(locked):
    locked.run("backup", "saved", env=GIVEN)
    assert locked.json("restore", "saved", "--home", "new", env=GIVEN)[0]["locked"]
    assert locked.error("history", "--home", "new")["code"] == "passphrase_needed"


@pytest.mark.slow
@pytest.mark.parametrize("form", ["{}\n", "{}\r\n", "\ufeff{}\r\n", "{}\nlogin: alice\n"])
def test_a_variable_is_read_as_a_file_is(pair, form):
    (pair.folder / "secret").write_text(PASSPHRASE)
    value = form.format(PASSPHRASE)
    pair.run("passphrase", env={"ECMSG_NEW_PASSPHRASE": value})
    pair.run("history", "--passphrase-file", "secret")
    pair.run("history", env={"ECMSG_PASSPHRASE": value})
    pair.run("key", "generate", "--encrypt", "-o", "key", env={"ECMSG_PASSPHRASE": value})
    pair.run("key", "public", "key", "--passphrase-file", "secret")


@pytest.mark.slow
@pytest.mark.parametrize("whole", [f"{PASSPHRASE}\n", f"{PASSPHRASE}\r\nlogin: alice\n"])
def test_what_release_1_locked_with_a_line_end_still_opens(pair, whole):
    path, stretch = pair.home / "accounts" / "alice" / "key", vault._Stretch(bytes(16))
    key = decode(path.read_bytes(), vault.Vault).key(None)
    box = symmetric.encrypt(stretch.key(whole), key, labelled("vault"))
    path.write_bytes(encode(vault.Vault(1, stretch, box)))
    pair.run("status", "--all", env={"ECMSG_PASSPHRASE": whole})
    pair.run("passphrase", env={"ECMSG_PASSPHRASE": whole, "ECMSG_NEW_PASSPHRASE": whole})
    pair.run("history", env=GIVEN)


def test_a_line_end_alone_is_no_passphrase(pair):
    error = pair.error("passphrase", env={"ECMSG_NEW_PASSPHRASE": "\n"})
    assert "ECMSG_NEW_PASSPHRASE holds no passphrase" in json.dumps(error)


@pytest.mark.parametrize(
    "name", ["$(ECMSG_TOKEN)", "${TOKEN}", "$TOKEN\n", "%TOKEN%", "${{ secrets.T }}", "$env:TOKEN"]
)
def test_a_token_that_was_not_filled_in_is_named(shell, name):
    error = shell.error("send", "bob", "hello", env={"ECMSG_TOKEN": name})
    assert error["code"] == "invalid_token"
    assert "ECMSG_TOKEN holds the name of a variable" in json.dumps(error)


@pytest.mark.parametrize("command", ["join", "link", "get"])
def test_a_code_that_was_not_filled_in_is_not_called_mistyped(shell, command):
    assert "the name of a variable" in shell.run(command, "$(CODE)", status=1).stderr


@pytest.mark.slow
def test_nothing_is_locked_with_the_name_of_a_variable(pair):
    for variable, command in (
        ("ECMSG_NEW_PASSPHRASE", "passphrase"),
        ("ECMSG_NEW_PASSPHRASE", "backup saved"),
        ("ECMSG_PASSPHRASE", f"register carol --relay {pair.address}"),
        ("ECMSG_PASSPHRASE", "key generate --encrypt -o key"),
    ):
        stderr = pair.run(*command.split(), env={variable: "$(SECRET)"}, status=1).stderr
        assert f"{variable} holds the name of a variable" in stderr
    pair.run("passphrase", env={"ECMSG_NEW_PASSPHRASE": "$ecret"})
