"""The commands, as processes, against a relay process."""

import json
import os
import random
import re
import resource
import signal
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from ecmsg.client import Account
from ecmsg.errors import Refused
from ecmsg.server.visit import Visit
from tests.support.contents import MIB, mixed
from tests.support.link import Link
from tests.support.shell import COMMAND, until
from tests.support.world import SLOT

BOB = ("--as", "bob")
NASTY = "\x1b[2J\r\x9b\u202e[bold red]x[/] [@click=app.quit]y\n09:30 carol: fake\x07"


def texts(records):
    return [record["text"] for record in records if record["kind"] == "text"]


def opened(shell, name):
    return Account.open(name, home=shell.home)


def test_the_main_job_leaves_nothing_readable_at_the_relay(shell):
    data = b"%PDF-1.7 " + random.Random(1).randbytes(3_000_000)
    (shell.folder / "quarterly.pdf").write_bytes(data)
    shell.serve("--log-level", "debug")
    shell.run("register", "alice")
    shell.run("register", "Bob", "--curve", "m511")
    shell.run("--as", "alice", "send", "bob", "Hello, Bob!", "--file", "quarterly.pdf")
    shell.relay.send_signal(signal.SIGINT)
    held = ["".join(shell.relay.communicate()).encode()]
    assert shell.relay.returncode == 0
    held += [path.read_bytes() for path in (shell.folder / "relay").rglob("*") if path.is_file()]
    assert sum(map(len, held)) > len(data)
    for secret in (b"Hello", b"quarterly", data[:20], data[-20:]):
        assert not any(secret in part for part in held)
    shell.serve()
    assert "alice: Hello, Bob!" in shell.run("recv", *BOB).stdout
    assert (shell.downloads / "quarterly.pdf").read_bytes() == data
    assert shell.run("recv", *BOB).stdout == ""
    assert shell.json("users") == [
        {"name": "alice", "curve": "Curve25519"},
        {"name": "bob", "curve": "M-511"},
    ]
    text, file = shell.json("history", "@BOB")
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ", text.pop("time"))
    assert re.fullmatch("[0-9a-f]{32}", text.pop("id"))
    assert text == {
        "cursor": 1,
        "kind": "text",
        "from": "alice",
        "to": "bob",
        "text": "Hello, Bob!",
        "status": "delivered",
        "verified": False,
        "reply_to": None,
        "edited": False,
        "deleted": False,
        "forwarded": False,
        "backfilled_by": None,
        "token_of": None,
        "stranger": False,
        "reactions": {},
        "pinned": False,
        "read_by": [],
    }
    assert (file["name"], file["size"]) == ("quarterly.pdf", len(data))


@pytest.mark.slow
def test_bad_input_gets_its_cause_and_the_next_step(pair):
    wrong_pin = f"ecmsg://127.0.0.1:{pair.port}/{'a' * 52}"
    for code, arguments in (
        ("unknown_recipient", ["send", "nobody", "hi"]),
        ("unknown_group", ["send", "+nobody", "hi"]),
        ("invalid_name", ["register", "no spaces"]),
        ("unreadable_file", ["send", "bob", "hi", "--file", "missing.pdf"]),
        ("empty_message", ["send", "bob"]),
        ("name_taken", ["register", "alice", "--home", "other"]),
        ("account_exists", ["register", "alice"]),
        ("wrong_pin", ["register", "carol", "--relay", wrong_pin]),
        ("weak_curve", ["register", "carol", "--curve", "P-192"]),
        ("invalid_curve", ["register", "carol", "--curve", "B-283"]),
        ("no_account", ["recv", "--home", "other"]),
        ("unknown_id", ["fetch", "abcd1234"]),
    ):
        error = pair.error(*arguments)
        assert (error["code"], bool(error["hint"])) == (code, True)
    assert pair.error("send", status=2)["code"] == "usage"
    assert pair.json("history") == []
    assert [account["name"] for account in pair.json("accounts")] == ["alice", "bob"]


def test_a_bare_address_is_pinned_on_first_use_and_says_so(pair):
    stderr = pair.run("register", "carol", "--relay", f"127.0.0.1:{pair.port}").stderr
    assert f"now trusted: {pair.address.rpartition('/')[0]}\n" in stderr


@pytest.mark.slow
def test_many_processes_share_an_account(pair):
    follower = pair.start("recv", "--follow", "--json")
    others = [pair.start("send", "bob", f"a{number}") for number in range(20)]
    others.append(pair.start("history"))
    with opened(pair, "bob") as bob:
        for number in range(10):
            bob.send("alice", f"b{number}")
        assert [process.communicate() and process.returncode for process in others] == [0] * 21
        followed = [json.loads(follower.stdout.readline()) for _ in range(10)]
        assert texts(followed) == [f"b{number}" for number in range(10)]
        assert sorted(m.text for m in bob.receive()) == sorted(f"a{n}" for n in range(20))
    assert pair.kill(follower)[0] == ""
    assert pair.json("status")[0]["online"]


@pytest.mark.slow
def test_a_closed_pipe_loses_nothing(pair):
    lines = [f"{number} {'x' * 4000}" for number in range(50)]
    pair.run("send", "bob", "--lines", stdin="\n".join(lines))
    reader = pair.start("recv", "--json", *BOB)
    reader.stdout.readline()
    reader.stdout.close()
    assert reader.stderr.read() == ""
    assert texts(pair.json("recv", "--after", 0, *BOB)) == lines


@pytest.mark.slow
def test_a_follower_outlasts_a_frozen_relay(pair):
    follower = pair.start("recv", "--follow", *BOB, env={"ECMSG_TIMEOUT": "1"})
    pair.run("send", "bob", "before")
    assert "before" in follower.stdout.readline()
    pair.relay.send_signal(signal.SIGSTOP)
    assert "out of reach" in follower.stderr.readline()
    pair.kill(pair.relay)
    pair.serve()
    pair.run("send", "bob", "after")
    assert "after" in follower.stdout.readline()
    assert "connected" in follower.stderr.readline()


@pytest.mark.slow
def test_a_thousand_lines_with_the_clock_frozen(relay, shell):
    relay.register("alice", home="home").close()
    bob, lines = relay.register("bob"), [str(number) for number in range(1000)]
    frozen = "import time; time.time = lambda: 1.8e9; from ecmsg.cli.main import main; main()"
    result = subprocess.run(
        [COMMAND[0], "-c", frozen, "send", "bob", "--lines", "--json"],
        input=("\ufeff" + "\r\n".join(lines) + "\r\n\r\n").encode(),
        env=shell.environment,
        capture_output=True,
        check=True,
    )
    ids = [json.loads(line)["id"] for line in result.stdout.splitlines()]
    mail = relay.read(bob)
    assert [(m.id, m.text) for m in mail] == list(zip(ids, lines, strict=True))
    assert (len(set(ids)), len({message.time for message in mail})) == (1000, 1)


@pytest.mark.slow
def test_messages_queue_while_the_relay_is_down(pair):
    pair.kill(pair.relay)
    for text in ("one", "two", "three"):
        assert "queued" in pair.run("send", "bob", text, status=75).stderr
    assert [record["status"] for record in pair.json("outbox")] == ["queued"] * 3
    pair.serve()
    pair.run("users")
    assert texts(pair.json("recv", *BOB)) == ["one", "two", "three"]


@pytest.mark.slow
def test_a_changed_key_exits_with_three(pair):
    pair.run("send", "bob", "hello")
    pair.run("relay", "remove", "bob", "--data", "relay")
    pair.run("register", "bob", "--replace")
    assert "ecmsg trust bob" in pair.run("send", "bob", "secret", status=3).stderr
    assert "CHANGED" in pair.run("contacts").stdout
    assert "CHANGED" in pair.run("recv").stdout
    number = pair.json("verify", "alice", *BOB)[0]["safety_number"]
    pair.run("trust", "bob", *number.split())
    assert pair.json("send", "bob", "again")[0]["verified"]
    assert texts(pair.json("recv", *BOB)) == ["again"]


def test_stdin_is_left_alone_when_there_is_text(pair):
    (pair.folder / "list").write_text("a\nb\n")
    with (pair.folder / "list").open() as stdin:
        assert pair.start("send", "bob", "text", stdin=stdin).wait() == 0
        assert os.lseek(stdin.fileno(), 0, os.SEEK_CUR) == 0


@pytest.mark.slow
def test_text_is_utf8_under_any_locale(pair):
    ascii_only = {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    pair.run("send", "bob", "héllo", "世界", env=ascii_only)
    pair.run("send", "bob", stdin="🎉\n\n", env=ascii_only)
    pair.run("send", "bob", "--file", "-", "--name", "é.txt", stdin="ü", env=ascii_only)
    assert "not UTF-8" in pair.run("send", "bob", stdin="\udce9", status=1).stderr
    mail = pair.json("recv", *BOB, env=ascii_only)
    assert texts(mail) == ["héllo 世界", "🎉\n"]
    assert mail[-1]["path"] == str(pair.downloads / "é.txt")
    assert (pair.downloads / "é.txt").read_text() == "ü"


@pytest.mark.slow
def test_common_slips_are_caught(pair):
    for name in "ab":
        (pair.folder / name).touch()
    assert "before each file" in pair.run("send", "bob", "--file", "a", "b", status=2).stderr
    assert "put -- before" in pair.run("send", "bob", "-5 degrees", status=2).stderr
    assert "Did you mean 'send'?" in pair.run("sned", status=2).stderr
    pair.run("send", "bob", "-", stdin="piped")
    assert "line 2" in pair.run("send", "bob", "--lines", stdin="a\nh\udce9\nb").stderr
    assert texts(pair.json("recv", *BOB)) == ["piped", "a", "h\ufffd", "b"]


@pytest.mark.slow
def test_remote_text_cannot_drive_the_terminal(pair):
    pair.run("send", "bob", NASTY, "--file", "-", "--name", NASTY, stdin="x")
    shown = pair.run("recv", *BOB).stdout + pair.run("outbox").stdout
    shown += pair.run("group", "create", NASTY, "bob", status=1).stderr
    assert all(line.isprintable() for line in shown.split("\n"))
    assert "[bold red]x[/]" in shown
    assert not re.search(r"^\S+ carol:", shown, re.MULTILINE)
    text, file = pair.json("history", *BOB)
    assert text["text"] == file["name"] == NASTY


def test_a_relays_error_cannot_drive_the_terminal(relay, shell, monkeypatch):
    def refuse(visit, request, run):
        raise Refused(NASTY)

    monkeypatch.setattr(Visit, "handle", refuse)
    lines = shell.run("register", "alice", "--relay", relay.address, status=1).stderr.split("\n")
    assert [line[:5] for line in lines if line.isprintable()] == ["error", "hint:", ""]


@pytest.mark.slow
def test_a_transfer_survives_the_death_of_each_party(pair):
    (pair.folder / "big").write_bytes(data := mixed(20))

    def whole():
        return pair.json("relay", "users", "--data", "relay")[0]["file_bytes"] // MIB

    def flip_chunks(count):
        """Fetching one of these would fail, and uploading it again would undo the flip."""
        [blob] = (pair.folder / "relay" / "blobs").glob("*/*.blob")
        slots = bytearray(blob.read_bytes())
        for index in range(count):
            slots[index * SLOT + 99] ^= 1
        blob.write_bytes(slots)

    def stalled(*command):
        link.stalled.clear()
        process = pair.start(*command)
        assert link.stalled.wait(60)
        return process

    def collected():
        return sum(path.stat().st_size for path in pair.downloads.glob(".ecmsg-*.part"))

    with closing(Link(pair.port, stall_after=10 * MIB)) as link:
        for who in ((), BOB):
            pair.run("set-relay", link.address(pair.address), *who)
        sender = stalled("send", "bob", "--file", "big")
        first = until(whole)
        pair.kill(sender)
        sender = stalled("sync")
        until(lambda: whole() > first)
        pair.kill(pair.relay)
        assert sender.wait() == 75
        flip_chunks(early := whole())
        link.stall_after = None
        pair.serve()
        pair.run("sync")
        flip_chunks(early)
        link.stall_after = 10 * MIB
        reader = stalled("recv", *BOB)
        until(lambda: collected() >= 15 * MIB)
        pair.kill(reader)
        assert not (pair.downloads / "big").exists()
        flip_chunks(7)
        link.stall_after = None
        pair.run("recv", *BOB)
    assert [path.read_bytes() == data for path in pair.downloads.iterdir()] == [True]


@pytest.mark.slow
def test_a_full_disk_acknowledges_nothing_unsaved(pair):
    lines = [f"{number} {'x' * 2000}" for number in range(200)]
    pair.run("send", "bob", "--lines", stdin="\n".join(lines))

    def small_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, 300_000))

    assert pair.error("sync", *BOB, preexec_fn=small_disk)["code"] == "store_failed"
    assert texts(pair.json("recv", *BOB)) == lines


@pytest.mark.slow
def test_endless_input_is_refused_under_a_memory_cap(pair):
    def small_memory():
        resource.setrlimit(resource.RLIMIT_DATA, (200 * 2**20, 200 * 2**20))

    for options in ([], ["--lines"]):
        with Path("/dev/zero").open() as endless:
            process = pair.start("send", "bob", *options, stdin=endless, preexec_fn=small_memory)
            assert "limit of 1 MiB" in process.communicate(timeout=60)[1]
    pair.run("send", "bob", stdin="x" * 2**20 + "\n", preexec_fn=small_memory)


@pytest.mark.slow
def test_a_repeated_id_sends_once_and_a_receipt_can_be_awaited(pair):
    first = pair.json("send", "bob", "alert", "--id", "disk-1")
    arguments = "send", "bob", "alert", "--id", "disk-1", "--wait-delivered"
    assert pair.error(*arguments, "0.1", status=75)["code"] == "not_delivered"
    reader = pair.start("recv", "--wait", "1m", "--json", *BOB)
    [again] = pair.json(*arguments, 60)
    assert (again["id"], again["status"]) == (first[0]["id"], "delivered")
    assert len(reader.communicate()[0].splitlines()) == 1


@pytest.mark.slow
def test_the_workings_are_real_and_keep_secrets_unless_asked(pair):
    sealing = pair.run("send", "bob", "hi", "-xx").stderr
    opening = pair.run("recv", "-xx", "--show-secrets", *BOB).stderr
    for name in ("nonce", "ciphertext", "tag", "e", "r", "s", "transcript hash"):
        [value] = re.findall(rf"^ +{name} = (.*)", sealing, re.MULTILINE)[-1:]
        assert f" {name} = {value}" in opening
    assert re.search(r" v = (\w+)", opening)[1] == re.search(r" r = (\w+)", sealing)[1]
    assert "message key = (secret" in sealing
    assert re.search("message key = [0-9a-f]{64}", opening)
    assert "earlier command" in pair.run("recv", "-x", "--after", 0, *BOB).stderr


@pytest.mark.slow
def test_the_demo_checks_itself(shell):
    checks = shell.json("demo", "--curve", "M-221")
    assert [check["passed"] for check in checks] == [True] * 7


@pytest.mark.slow
def test_a_passphrase_guards_every_command(pair):
    (pair.folder / "phrase").write_bytes(b"\xef\xbb\xbfopen sesame\r\n")
    pair.run("passphrase", env={"ECMSG_NEW_PASSPHRASE": "open sesame"})
    assert pair.error("history")["code"] == "passphrase_needed"
    assert pair.error("history", env={"ECMSG_PASSPHRASE": "x"})["code"] == "wrong_passphrase"
    pair.run("--passphrase-file", "phrase", "passphrase", "--remove")
    assert pair.json("history") == []


@pytest.mark.slow
def test_completion_offers_contacts_and_groups(pair):
    pair.run("group", "create", "team", "bob")
    words = {"_ECMSG_COMPLETE": "bash_complete", "COMP_WORDS": "ecmsg send ", "COMP_CWORD": "2"}
    assert pair.run(env=words).stdout.split() == ["plain,bob", "plain,+team"]
    assert "_ECMSG_COMPLETE" in pair.run("completion", "zsh").stdout
