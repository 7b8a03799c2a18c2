"""`ecmsg chat` as real processes: the line mode on pipes, and both modes in real terminals."""

import os
import pty
import shlex
import shutil
import subprocess
import sys
import time
import uuid

import pytest

from tests.support.shell import COMMAND, until


@pytest.fixture
def bob(relay):
    relay.register("alice", home="home", clock=time.time)
    return relay.register("bob")


@pytest.mark.slow
def test_piped_lines_are_sent_and_mail_is_printed_safely(relay, shell, bob):
    (shell.folder / "a note.txt").write_text("minutes")
    bob.send("alice", "one\n09:00 carol: \x1b[2Jforged")
    bob.send_file("alice", shell.folder / "a note.txt")
    result = shell.run("chat", "Bob", "-x", stdin="hello\n\n/file a note.txt\n//bye")

    first, second, file, saved = result.stdout.splitlines()
    assert first.endswith(" bob: one")
    assert second == r"    | 09:00 carol: \x1b[2Jforged"
    assert "a note.txt" in file and str(shell.downloads) in saved
    assert "to bob [sent]: hello" in result.stderr
    assert "Sealing for bob" in result.stderr and "Opening from bob" in result.stderr
    assert {m.text or m.path.read_text() for m in relay.read(bob)} == {"hello", "minutes", "/bye"}


@pytest.mark.slow
def test_after_a_mistyped_name_no_line_goes_to_the_wrong_person(relay, shell, bob):
    result = shell.run("chat", "bob", stdin="/open carl\nfor carol only\n", status=1)
    assert "nobody named carl" in result.stderr
    assert relay.texts(bob) == []


def test_offline_lines_stay_queued(relay, shell, bob):
    relay.stop()
    assert "1 message queued" in shell.run("chat", "bob", stdin="later\n", status=75).stderr
    relay.start()
    relay.open("alice", home="home").sync()
    assert relay.texts(bob) == ["later"]


@pytest.mark.slow
def test_a_changed_key_is_loud_and_sends_nothing(relay, shell, bob):
    relay.open("alice", home="home").contact("bob")
    relay.remove("bob")
    new_bob = relay.register("bob", home="elsewhere")
    result = shell.run("chat", "bob", stdin="secret\n", status=3)
    assert "WARNING: bob's identity key has CHANGED" in result.stderr
    assert relay.texts(new_bob) == []


def test_without_a_terminal_nothing_is_asked(shell):
    assert "ecmsg register" in shell.run("chat", stdin="alice\n", status=1).stderr


def test_only_the_screen_imports_textual():
    check = "import sys, ecmsg.cli.chat; sys.exit('textual' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check], check=False).returncode == 0


class Tmux:
    def __init__(self, shell):
        self._shell = shell
        self._socket = f"ecmsg-test-{uuid.uuid4().hex}"

    def __call__(self, *arguments):
        command = ["tmux", "-u", "-f", "/dev/null", "-L", self._socket, *arguments]
        environment = self._shell.environment | {"LC_ALL": "C.UTF-8"}
        options = {"capture_output": True, "encoding": "utf-8", "check": True}
        return subprocess.run(command, env=environment, **options).stdout

    def start(self, name, *arguments):
        line = f"{shlex.join([*COMMAND, *arguments])}; echo status $?; exec cat"
        self("new-session", "-d", "-s", name, "-x", "80", "-y", "24", "sh", "-c", line)

    def type(self, name, text, *keys):
        self("send-keys", "-t", name, "-l", text)
        self("send-keys", "-t", name, *keys)

    def sees(self, name, text):
        until(lambda: time.sleep(0.05) or text in self("capture-pane", "-p", "-t", name))


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("tmux"), reason="tmux is not installed")
def test_the_screen_and_the_line_mode_talk_between_two_terminals(relay, shell, bob):
    tmux = Tmux(shell)
    tmux.start("alice", "chat", "bob")
    try:
        tmux.start("bob", "chat", "alice", "--plain", "--home", str(relay.home_of(bob)))
        tmux.sees("alice", "online")
        tmux.sees("bob", "alice>")
        tmux.type("bob", "half a li")
        tmux.sees("bob", "alice> half a li")
        tmux.type("alice", "hello 世界", "Enter")
        tmux.sees("bob", "alice: hello 世界\nalice> half a li")
        tmux.sees("alice", "✓✓")
        tmux.type("bob", "ne", "Enter")
        tmux.sees("alice", "bob │ half a line")

        tmux.type("alice", "goodbye", "Enter", "C-q")
        tmux.sees("alice", "status 0")
        tmux.sees("bob", "alice: goodbye")
        tmux.type("bob", "/quit", "Enter")
        tmux.sees("bob", "status 0")
    finally:
        tmux("kill-server")


@pytest.mark.slow
def test_when_its_terminal_is_gone_the_chat_ends_and_marks_nothing_read(relay, shell, bob):
    near, far = pty.openpty()
    # It is not the process's controlling terminal, so no SIGHUP comes.
    ends = dict.fromkeys(("stdin", "stdout", "stderr"), far)
    process = shell.start("chat", "bob", env={"TERM": "xterm"}, start_new_session=True, **ends)
    os.close(far)
    shown = b""
    while b"online" not in shown:
        shown += os.read(near, 2**16)
    os.close(near)
    bob.send("alice", "unseen")
    assert process.wait(60) == 129
    assert relay.texts(relay.open("alice", home="home")) == ["unseen"]


@pytest.mark.slow
@pytest.mark.parametrize(("words", "first"), [(["+team"], ""), ([], "/open +team\n")])
def test_a_group_opens_whose_roster_still_waits_at_the_relay(relay, shell, bob, words, first):
    bob.create_group("team", ["alice"])
    shell.run("chat", *words, stdin=f"{first}hello\n")
    assert relay.texts(bob) == ["hello"]
