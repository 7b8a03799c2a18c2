"""The chat among keyboards, time zones and a desktop's notification service."""

import os
import pty
import re
import shutil
import subprocess
import sys
import threading
import time
from contextlib import suppress

import pytest

from ecmsg.cli.shared import render
from tests.cli.test_chat import chatting, piloted
from tests.support.shell import until


@pytest.fixture
def alice(relay):
    return relay.register("alice")


@pytest.fixture
def bob(relay, alice):
    return relay.register("bob")


def on_terminal(shell, *arguments):
    """The process, and the near end of its terminal."""
    near, far = pty.openpty()
    ends = dict.fromkeys(("stdin", "stdout", "stderr"), far)
    process = shell.start(*arguments, env={"TERM": "xterm-kitty"}, **ends)
    os.close(far)
    return process, near


def read_until(terminal, wanted):
    shown = b""
    while wanted not in shown:
        shown += os.read(terminal, 2**16)
    return shown


@pytest.mark.slow
def test_the_terminal_is_left_to_turn_keys_into_text(relay, shell, bob):
    relay.register("carol", home="home", clock=time.time)
    process, terminal = on_terminal(shell, "chat", "bob")
    shown = read_until(terminal, b"online")
    assert not re.search(rb"\x1b\[>\d+u", shown)
    # Terminals send some chords in that protocol's form unasked. They are no text.
    os.write(terminal, "明天下午开会\x1b[120;6u\r\x11".encode())
    with suppress(OSError):
        read_until(terminal, b"the end of the output")
    os.close(terminal)
    assert process.wait(60) == 0
    assert relay.texts(bob) == ["明天下午开会"]


@pytest.mark.slow
@piloted
async def test_keys_move_and_delete_by_whole_characters(relay, bob):
    async with chatting(relay, "bob") as user:
        user.press(*"ok 🇩🇪", "backspace", *"!👍🏽👩\u200d💻🇫🇷", "left", "left", "left", "delete")
        user.press("right", *" ไม่", "backspace", "end", "enter")
        await user.sees("alice │ ok")
        assert relay.texts(bob, wait=30) == ["ok !👩\u200d💻 ไม🇫🇷"]


@pytest.mark.slow
@piloted
async def test_mail_is_notified_though_what_came_after_it_is_deleted(relay, alice, bob):
    carol, written = relay.register("carol"), []
    async with chatting(relay, "bob") as user:
        user.app._alerts._write = written.append
        carol.send("alice", "stays")  # The screen stands still until the next `await`.
        carol.delete(carol.send("alice", "goes").id)
        until(lambda: any(message.deleted for message in alice.history("carol")))
        await user.sees(r"carol +\d │")
    assert sum("carol wrote" in text for text in written) == 1


@piloted
async def test_times_follow_a_change_of_time_zone(relay, bob, monkeypatch):
    sent = bob.send("alice", "hello")
    try:
        async with chatting(relay, "bob") as user:
            for zone, hours in (("UTC0", 0), ("EAST-5", 5)):
                monkeypatch.setenv("TZ", zone)  # Like a new /etc/localtime, it is not announced.
                expected = f"{(sent.time.hour + hours) % 24:02}:{sent.time:%M}"
                assert render.time_text(sent.time).endswith(expected)
                await user.sees(f"{expected} +bob │ hello")
    finally:
        monkeypatch.undo()
        time.tzset()


@pytest.mark.slow
def test_the_code_to_scan_has_its_own_colours(relay, shell, bob):
    relay.register("carol", home="home", clock=time.time)
    _, terminal = on_terminal(shell, "verify", "bob")
    rows = [row for row in read_until(terminal, b"NUMBER").decode().split("\n") if "█" in row]
    os.close(terminal)
    assert rows and all("\x1b[38;5;231m\x1b[48;5;16m█" in row for row in rows)


@pytest.fixture
def bus(tmp_path, monkeypatch):
    """A desktop session's message bus, with no service on it."""
    if sys.platform != "linux" or not shutil.which("dbus-daemon"):
        assert not os.environ.get("ECMSG_TEST_SERVICES"), "dbus-daemon is missing"
        pytest.skip("dbus-daemon is not installed")
    (tmp_path / "bus.conf").write_text(
        "<busconfig><listen>unix:tmpdir=/tmp</listen><policy context='default'>"
        "<allow own='*'/><allow send_destination='*'/><allow receive_sender='*'/>"
        "</policy></busconfig>"
    )
    command = ["dbus-daemon", "--config-file", tmp_path / "bus.conf", "--print-address"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as daemon:
        monkeypatch.setenv("DBUS_SESSION_BUS_ADDRESS", daemon.stdout.readline().strip())
        monkeypatch.delenv("SSH_CONNECTION", raising=False)
        yield
        daemon.terminate()


@pytest.fixture
def notified(bus):
    """The summary and body of each notification that the desktop is asked for."""
    from jeepney import HeaderFields, message_bus, new_method_return
    from jeepney.io.blocking import open_dbus_connection

    shown, connection = [], open_dbus_connection()
    connection.send_and_get_reply(message_bus.RequestName("org.freedesktop.Notifications"))

    def serve():
        with suppress(OSError), connection:
            while call := connection.receive():
                if (method := call.header.fields.get(HeaderFields.member)) == "GetCapabilities":
                    connection.send(new_method_return(call, "as", (["body", "body-markup"],)))
                elif method == "Notify":
                    shown.append(call.body[3:5])
                    connection.send(new_method_return(call, "u", (1,)))

    threading.Thread(target=serve, daemon=True).start()
    return shown


@pytest.mark.slow
@piloted
async def test_the_desktop_shows_notifications_except_over_ssh(relay, alice, notified, monkeypatch):
    alice.set_config("notify", "text")
    bob, carol, written = relay.register("bob"), relay.register("carol"), []
    async with chatting(relay, "alice") as user:
        user.app._alerts._write = written.append
        bob.send("alice", "<b>1 & 2</b>")
        await user.until(lambda: notified)
        monkeypatch.setenv("SSH_CONNECTION", "127.0.0.1 1 127.0.0.1 22")
        carol.send("alice", "hello")
        await user.until(lambda: "carol wrote: hello" in str(written))
    assert notified == [("bob wrote", "&lt;b&gt;1 &amp; 2&lt;/b&gt;")]
    assert "bob" not in str(written)


@pytest.mark.slow
@piloted
async def test_the_desktop_is_not_given_a_disappearing_text(relay, alice, bob, notified):
    alice.set_config("notify", "text")
    async with chatting(relay, "alice") as user:
        bob.send("alice", "the door code", expire=60)
        await user.until(lambda: notified)
    assert notified == [("bob wrote", "")]


@pytest.mark.slow
@piloted
async def test_without_the_service_the_terminal_is_asked(relay, bob, bus):
    written = []
    async with chatting(relay, "alice") as user:
        user.app._alerts._write = written.append
        bob.send("alice", "hello")
        await user.until(lambda: "bob wrote" in str(written))
