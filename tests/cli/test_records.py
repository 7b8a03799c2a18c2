"""Recovery, export and forwarding, as commands and in the chat."""

import re
import shutil
import sys
import time
from datetime import datetime, timedelta

import pytest

from ecmsg.errors import InvalidInput
from ecmsg.quantities import parse_period
from tests.cli.test_chat import chatting, piloted
from tests.cli.test_chat_processes import Tmux


@pytest.fixture
def alice(relay):
    relay.clock.now = time.time()
    return relay.register("alice", home="home")


@pytest.fixture
def bob(relay, alice):
    return relay.register("bob")


@pytest.mark.slow
def test_a_person_is_reminded_until_there_is_a_code_and_a_script_never(relay, shell):
    registered = shell.run("register", "alice", "--relay", relay.address)
    assert registered.stderr.count("ecmsg recovery-code") == 1
    assert "recovery-code" in shell.run("status").stdout
    for arguments in (("status", "--json"), ("send", "alice", "hi"), ("chat", "alice")):
        result = shell.run(*arguments)
        assert "recovery" not in result.stdout + result.stderr
    made = shell.run("recovery-code")
    assert "IS your identity" in made.stderr and "thief" in made.stderr
    assert made.stdout.replace("-", "") == shell.json("recovery-code")[0]["code"] + "\n"
    assert "recovery" not in shell.run("status").stdout.lower()


def test_recover_reads_the_code_as_it_was_saved_and_never_as_an_argument(shell, alice):
    code = alice.recovery_code()
    assert code not in shell.run("--home", "new", "recover", code, status=2).stderr
    assert shell.error("--home", "new", "recover", "-")["code"] == "invalid_recovery_code"
    saved = f"\ufeff{code[:70].upper()}\r\n  {code[70:].replace('l', '1').replace('o', '0')}\r\n"
    assert shell.json("--home", "new", "recover", "-", stdin=saved) == [
        {"name": "alice", "devices": []}
    ]
    assert shell.error("sync")["code"] == "device_removed"


def test_history_has_dates_in_a_pipe_and_knows_of_files_that_have_gone(relay, shell, alice, bob):
    (shell.folder / "a.txt").write_text("a")
    bob.send("alice", "hello")
    bob.send_file("alice", shell.folder / "a.txt")
    path = relay.read(alice)[1].path
    assert re.match(r"\d{4}-\d\d-\d\d \d\d:\d\d bob: hello\n", shell.run("history").stdout)
    assert f"saved to {path}" in shell.run("history", "--files", "--until", "today").stdout
    path.unlink()
    printed = shell.run("history", "--files").stdout
    assert "a.txt" in printed and "saved to" not in printed and "hello" not in printed
    assert shell.json("history", "--files")[0]["missing"]
    assert shell.json("history", "--until", "yesterday") == []


def test_a_day_as_the_end_of_a_period_counts_whole():
    start, end = parse_period("2026-05-01", "2026-05-01")
    assert end - start == timedelta(days=1)
    assert parse_period(None, "2026-05-01 14:30")[1] == datetime(2026, 5, 1, 14, 30).astimezone()
    with pytest.raises(InvalidInput, match="earlier"):
        parse_period("2026-05-03", "2026-05-01")


@pytest.mark.slow
def test_send_forward_and_export(relay, shell, alice, bob):
    (folder := shell.folder / "work").mkdir()
    for name in ("notes.txt", ".env"):
        (folder / name).write_text(name)
    [sent] = shell.json("send", "alice", "--file", "work", "--exclude", ".env")
    [secret] = shell.json("send", "bob", "psst", "--expire", "5m")
    assert shell.json("forward", sent["id"][:8], "bob")[0]["forwarded"]
    assert shell.error("forward", secret["id"], "bob")["code"] == "disappearing"
    shell.run("send", "bob", "text", "--exclude", ".env", status=2)
    text, file = relay.read(bob)
    assert (text.timer, [path.name for path in file.path.iterdir()]) == (300, ["notes.txt"])
    printed = shell.run("history", "bob").stdout
    assert "(disappears after 5 minutes)" in printed and "(forwarded)" in printed
    printed = shell.run("export", "bob", "--out", "kept").stdout
    assert "1 message and 1 file" in printed and "1 disappearing message" in printed
    assert shell.error("export", "--out", "kept")["code"] == "exists"


@pytest.mark.slow
@piloted
async def test_the_chat_finds_forwards_and_reminds(relay):
    alice, bob, carol = map(relay.register, ("alice", "bob", "carol"))
    (relay.folder / "plan.txt").write_text("plan")
    carol.send("alice", "budget from carol")
    bob.send_file("alice", relay.folder / "plan.txt")
    bob.send("alice", "budget from bob")
    relay.read(alice)
    async with chatting(relay, "bob") as user:
        await user.sees("/recovery-code")
        user.enter("/find budget")
        await user.sees(r"(?s)Search: budget in:bob.*budget from bob")
        assert "from carol" not in user.screen
        user.enter("/files")
        await user.sees(r"(?s)has:file.*plan\.txt")
        assert "budget" not in user.screen
        user.enter("/forward carl")
        await user.sees("nobody named carl")
        user.press("ctrl+c")
        user.enter("/forward carol")
        await user.sees("Forwarded to carol: budget from bob")
        user.enter("/expire 5m psst")
        await user.sees("disappears after 5 minutes")
        assert not any("psst" in line for line in user.app.composer._entered)
        user.enter("/recovery-code")
        await user.sees("IS your identity")
        assert alice.recovery_code()[:48] in user.screen.replace(" ", "")
    assert [(m.text, m.forwarded) for m in relay.read(carol)] == [("budget from bob", True)]


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("tmux"), reason="tmux is not installed")
def test_the_editor_writes_the_draft(relay, shell, bob):
    (script := shell.folder / "editor.py").write_text(
        "import sys\nopen(sys.argv[1], 'a').write(input('editor here: ') + '\\n')"
    )
    shell.environment["VISUAL"] = f"{sys.executable} {script}"
    tmux = Tmux(shell)
    try:
        for name, options, ready in (("screen", [], "online"), ("plain", ["--plain"], "bob>")):
            tmux.start(name, "chat", "bob", *options)
            tmux.sees(name, ready)
            tmux.type(name, "/editor Dear Bob,", "Enter")
            tmux.sees(name, "editor here")
            tmux.type(name, f"from the {name}", "Enter")
            if name == "screen":
                tmux.sees(name, "> Dear Bob,")
                assert relay.texts(bob) == []
                tmux.type(name, "!", "Enter")
            text = f"Dear Bob,\nfrom the {name}" + "!" * (name == "screen")
            assert relay.texts(bob, wait=30) == [text]
    finally:
        tmux("kill-server")
