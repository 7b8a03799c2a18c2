"""Nothing counts as shown that stdout did not take."""

import os
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full"),
]


@contextmanager
def broken_outputs():
    """Yield, for a closed stdout, a full disk and a dead pipe, how to run a command into it."""
    reading, writing = os.pipe()
    os.close(reading)
    with Path("/dev/full").open("wb") as full, os.fdopen(writing, "wb") as dead:
        yield [
            {"preexec_fn": lambda: os.close(1), "status": 1},
            {"stdout": full, "status": 1},
            {"stdout": dead, "status": -13},
        ]


def fails_into_each(shell, *arguments):
    with broken_outputs() as outputs:
        for output in outputs:
            assert "Exception" not in shell.run(*arguments, **output).stderr


@pytest.mark.parametrize("reader", ["recv", "recv --json", "recv --all --json", "chat alice"])
def test_mail_stays_unread(pair, reader):
    pair.run("send", "bob", "important")
    pair.run("--as", "bob", "sync")
    with broken_outputs() as outputs:
        for output in outputs[:2]:
            pair.run("--as", "bob", *reader.split(), **output)
    assert [mail["text"] for mail in pair.json("--as", "bob", "recv")] == ["important"]


@pytest.mark.parametrize("form", [(), ("--json",)])
@pytest.mark.parametrize(
    ("maker", "lister"),
    [
        ("invite ana tom", "invites"),
        ("share secret", "shares"),
        ("token create ci --to bob", "token list"),
        ("relay invite --name ana --name tom --data relay", "relay invites --data relay"),
    ],
)
def test_no_code_is_left_that_nobody_has_seen(pair, maker, lister, form):
    fails_into_each(pair, *maker.split(), *form)
    assert pair.json(*lister.split()) == []
    assert len(pair.json(*maker.split())) == len(pair.json(*lister.split())) > 0


@pytest.mark.parametrize(("line", "lister"), [("/invite ana", "invites"), ("/share a", "shares")])
def test_nor_does_a_chat_leave_one(pair, line, lister):
    (pair.folder / "a").write_text("contents")
    with broken_outputs() as outputs:
        for output in outputs:
            pair.run("chat", "bob", stdin=line, **output)
    assert pair.json(lister) == []


def test_the_reminder_goes_on_until_the_recovery_code_is_out(pair):
    fails_into_each(pair, "recovery-code")
    fails_into_each(pair, "recovery-code", "--json")
    with Path("/dev/full").open("wb") as full:
        pair.run("chat", "bob", stdin="/recovery-code\n", stdout=full, status=1)
    assert "no code or backup yet" in pair.run("status").stdout
    pair.run("recovery-code")
    assert "no code or backup yet" not in pair.run("status").stdout


def test_a_file_goes_on_waiting(pair):
    pair.run("send", "bob", "--file", "-", "--name", "small", stdin="contents")
    [file] = pair.json("--as", "bob", "recv", "--max-size", "0")
    fails_into_each(pair, "--as", "bob", "fetch", file["id"], "--out", "-")
    assert pair.run("--as", "bob", "fetch", file["id"], "--out", "-").stdout == "contents"


@pytest.mark.parametrize(
    "command",
    ["device add", "key generate", "history", "verify bob", "relay backup - --data relay"],
)
def test_other_results_fail_too(pair, command):
    pair.run("send", "bob", "hello")
    fails_into_each(pair, *command.split())


def test_a_job_that_wants_no_output_needs_no_stdout(pair):
    closed = {"preexec_fn": lambda: os.close(1)}
    pair.run("send", "bob", "hello", **closed)
    pair.run("--as", "bob", "recv", "--exec", "cat > handled", **closed)
    assert "hello" in (pair.folder / "handled").read_text()


def test_advice_for_a_closed_stderr_stays_out_of_the_result(pair):
    made = pair.run("token", "create", "ci", "--to", "bob", preexec_fn=lambda: os.close(2))
    assert len(made.stdout.splitlines()) == 1
