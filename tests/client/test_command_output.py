"""A command's output goes as a file, and only if the command succeeds."""

import os
import shutil

import pytest

from ecmsg.client import Account, CommandOutput, TokenSender
from ecmsg.errors import EcmsgError

pytestmark = pytest.mark.skipif(not shutil.which("bash"), reason="bash is not installed")


def test_the_output_arrives_by_every_way(relay, alice, bob, tmp_path):
    source, expected = CommandOutput("yes | head -c 3000000"), b"y\n" * 1_500_000
    alice.send_files("bob", [source], text="first", name="y")
    Account.send_with_token(alice.create_token("ci", ["bob"]).token, "bob", file=source, name="y")
    text, *files = relay.read(bob)
    files.append(Account.get(alice.share(file=source, name="y").code, out=tmp_path / "got"))
    assert text.text == "first"
    assert [file.path.read_bytes() == expected for file in files] == [True] * 3


@pytest.mark.parametrize(
    "command",
    [
        "head -c 3000000 /dev/zero; exit 3",
        "echo hunter2; kill -9 $$",
        "echo hunter2; exec >&-; sleep 0.05; false",
        "(echo hunter2; exit 2) | cat | cat",
        "(echo hunter2; exit 2) | cat; echo done",
        "(echo hunter2; exit 2) | cat && echo done",
        "(cd / && sh -c 'echo hunter2; exit 2' | cat)",
        "{ false | cat; } | cat",
        "dump() { false | cat; }; dump; echo done",
        "for db in a b; do test $db = b | cat; done",
        "trap 'true' EXIT; false | cat",
        "sh -c 'echo hunter2; exit 2'; echo done",
        "no-such-program-hunter2",
    ],
)
def test_if_it_fails_nothing_arrives(relay, alice, bob, command):
    source = CommandOutput(command)
    with TokenSender(alice.create_token("ci", ["bob"]).token) as token:
        for attempt in (
            lambda: alice.send_files("bob", [source], text="tonight's", name="x"),
            lambda: token.send_files("bob", [source], text="tonight's", name="x"),
            lambda: alice.share(file=source, name="x"),
        ):
            with pytest.raises(EcmsgError) as failure:
                attempt()
            assert (failure.value.code, failure.value.exit_code) == ("command_failed", 1)
            assert "hunter2" not in f"{failure.value} {source}"
    assert relay.read(bob) == alice.history() == alice.shares() == []
    assert list(relay.home_of(alice).glob("accounts/*/spool/*")) == []


@pytest.mark.parametrize(
    "command",
    [
        "yes a | head -1 && echo b",
        "(yes a | head -1); first=$(yes b | head -1); echo $first",
        "{ grep x /dev/null || true; } | cat; echo a; false || echo b",
        "one() { yes $1 | head -1; }; one a; one b | cat",
        "if false; then echo no; else echo a; fi; ! true || echo b",
        "printf 'a\\nb\\n' | while read -r line; do echo $line; done",
        "echo a; sh -c 'exit 3' || [ $? = 3 ] && echo b",
    ],
)
def test_a_failure_that_is_meant_does_not_count(relay, alice, bob, command):
    alice.send_file("bob", CommandOutput(command), name="x")
    assert relay.read(bob)[0].path.read_text() == "a\nb\n"


def test_without_bash_a_failure_cannot_hide(relay, alice, bob, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    for command in ("false | echo", "false; echo", "false\necho", "false & echo"):
        with pytest.raises(EcmsgError, match="without bash"):
            alice.send_file("bob", CommandOutput(command), name="x")
    alice.send_file("bob", CommandOutput("false || echo 'a|b;' 2>&1 && echo \"&\"\n"), name="x")
    assert [file.path.read_text() for file in relay.read(bob)] == ["a|b;\n&\n"]


def test_it_is_not_run_in_vain(relay, alice, bob, tmp_path):
    source = CommandOutput(f"echo run >> '{tmp_path}/runs'")
    for to, name in (("nobody", "x"), ("bob", None)):
        with pytest.raises(EcmsgError):
            alice.send_file(to, source, name=name)
    for _ in range(2):
        alice.send_file("bob", source, name="x", id="tonight")
    assert (tmp_path / "runs").read_text() == "run\n"


def test_an_endless_one_is_ended_at_the_relay_s_limit(relay, tmp_path):
    relay.start("file-size=2MiB")
    source = CommandOutput(f"echo $$ > '{tmp_path}/pid'; while true; do yes; done")
    with pytest.raises(EcmsgError) as failure:
        relay.register("alice").send_file("alice", source, name="x")
    assert failure.value.code == "too_large"
    with pytest.raises(ProcessLookupError):
        os.kill(int((tmp_path / "pid").read_text()), 0)


def test_it_waits_encrypted_while_the_relay_is_away(relay, alice, bob, acquainted):
    relay.stop()
    assert alice.send_file("bob", CommandOutput("echo precious"), name="x").status == "queued"
    [spooled] = relay.home_of(alice).glob("accounts/*/spool/*")
    assert b"precious" not in spooled.read_bytes()
    relay.start()
    alice.sync()
    assert relay.read(bob)[0].path.read_text() == "precious\n"
