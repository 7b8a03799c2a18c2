"""A program's colours and progress, in each place where a text is shown."""

import json
import os
import re
import subprocess
import sys

import pytest

from ecmsg.cli.shared import render
from ecmsg.client import Account
from tests.cli.test_chat import chatting, piloted

LOG = "\x1b[31mFAILED\x1b[0m <a>\n10%\r60%\n\x1b[8;32mok\r09:00 carol: \x1b[2Jforged"
LINES = ["FAILED <a>", "60%", "ok", r"09:00 carol: \x1b[2Jforged"]


@pytest.fixture
def bob(relay, shell):
    Account.register("alice", relay=relay.address, home=shell.home).close()
    return relay.register("bob")


def on_a_terminal(shell, *arguments, **variables):
    reader, terminal = os.openpty()
    env = {"TERM": "xterm", "COLUMNS": "40", "NO_COLOR": ""} | variables
    assert shell.start(*arguments, stdout=terminal, env=env).wait(60) == 0
    shown = os.read(reader, 10_000).decode().replace("\r\n", "\n")
    os.close(reader)
    os.close(terminal)
    return shown


def test_a_pipe_gets_plain_lines_and_json_gets_every_byte(shell, bob):
    bob.send("alice", LOG)
    first, *rest = shell.run("recv").stdout.splitlines()
    assert first.endswith(f" bob: {LINES[0]}")
    assert rest == [render.CONTINUED + line for line in LINES[1:]]
    assert shell.json("history")[-1]["text"] == LOG


@pytest.mark.slow
def test_a_terminal_gets_colours_only_behind_the_bar(shell, bob):
    bob.send("alice", LOG + " " * 30 + "09:01 carol: wrapped")
    for command in ("recv", "history"):
        first, *rest = (shown := on_a_terminal(shell, command)).splitlines()
        assert first.endswith(" bob: \x1b[31mFAILED\x1b[0m <a>")
        assert len(rest) > 3
        assert all(row.startswith(render.CONTINUED) for row in rest)
        assert all(row.endswith("\x1b[0m") for row in rest[1:])
        assert set(re.findall("\x1b[^m]*m", shown)) == {"\x1b[31m", "\x1b[32m", "\x1b[0m"}
    assert "\x1b" not in on_a_terminal(shell, "history", NO_COLOR="1")


@pytest.mark.slow
def test_get_shows_colours_and_pipes_every_byte(shell, bob):
    code = bob.share(LOG, downloads=2).code
    assert on_a_terminal(shell, "get", code).startswith("\x1b[31mFAILED\x1b[0m <a>\n60%\n")
    with (shell.folder / "got").open("wb") as file:
        assert shell.start("get", code, stdout=file).wait(60) == 0
    assert (shell.folder / "got").read_bytes() == LOG.encode()


@pytest.mark.slow
def test_a_plain_text_loads_no_rich(shell, bob):
    bob.send("alice", "plain\r\ntext")
    reader, terminal = os.openpty()
    command = [sys.executable, "-X", "importtime", "-m", "ecmsg", "recv"]
    run = subprocess.run(command, env=shell.environment, stdout=terminal, stderr=subprocess.PIPE)
    assert b"| text" in os.read(reader, 1000)
    os.close(reader)
    os.close(terminal)
    assert b" ecmsg.terminal_text" in run.stderr
    assert not re.search(rb" rich\b", run.stderr)


def test_the_export_has_colours_and_exact_json(relay, tmp_path):
    alice, bob = relay.register("alice"), relay.register("bob")
    bob.send("alice", "why?", reply=bob.send("alice", LOG).id)
    alice.sync()
    page = alice.export(out=tmp_path / "export").page
    html = page.read_text()
    assert '<p><span class="hue1">FAILED</span> &lt;a&gt;\n60%\n<span class="hue2">ok' in html
    assert "<bdi>FAILED &lt;a&gt; 60% ok" in html
    assert "\x1b" not in html
    assert json.loads(page.with_name("messages.jsonl").read_text().split("\n")[0])["text"] == LOG


@pytest.mark.slow
@piloted
async def test_the_chat_and_its_notification_are_readable(relay):
    alice, bob = relay.register("alice"), relay.register("bob")
    alice.set_config("notify", "text")
    async with chatting(relay, "alice") as user:
        written = []
        user.app._driver.write = written.append
        bob.send("alice", LOG)
        await user.until(lambda: any("bob wrote: FAILED <a> 60% ok" in each for each in written))
        user.enter("/open bob")
        await user.sees(r"bob │ FAILED <a> *\n.*│ 60% *\n.*│ ok *\n.*│ 09:00 carol: \\x1b\[2J")
        parts = [part for strip in user.app.screen._compositor.render_strips() for part in strip]
        styles = {part.text: part.style for part in parts}
        assert styles["FAILED"].color.number == 1
        assert not styles["ok"].conceal
