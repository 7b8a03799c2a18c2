"""`token`, `share` and `get`, and the recipes of their page, as real processes."""

import os
import pty
import shlex
import shutil
import signal
import subprocess
import time
from contextlib import closing

import pytest

from tests.cli.test_networks import proxy_server
from tests.support.contents import MIB, log, noise
from tests.support.link import Link
from tests.support.shell import COMMAND, Shell, until
from tests.test_docs import blocks


@pytest.fixture
def alice(relay):
    relay.clock.now = time.time()
    return relay.register("alice", home="home")


@pytest.fixture
def bob(relay):
    return relay.register("bob")


@pytest.fixture
def stranger(tmp_path, shell_launcher):
    """A machine with no home, on which nothing may be left but in `downloads`."""
    (folder := tmp_path / "stranger").mkdir()
    (temporary := tmp_path / "temporary").mkdir()
    with closing(Shell(folder, shell_launcher)) as shell:
        shell.environment["TMPDIR"] = str(temporary)
        yield shell
    assert list(temporary.iterdir()) == []
    assert {path.name for path in folder.iterdir()} <= {"Downloads"}


@pytest.fixture
def token(alice, bob):
    return alice.create_token("ci", ["bob"]).token


@pytest.mark.slow
def test_a_token_from_its_making_to_its_end(relay, shell, stranger, alice, bob):
    made = shell.run("token", "create", "CI", "--to", "bob, alice", "--expires", "90d")
    [token] = made.stdout.split()
    env = {"ECMSG_TOKEN": token}
    stranger.run("send", "bob", "--lines", stdin="one\ntwo\n", env=env)
    stranger.run(
        "send", "bob", "--file", "-", "--name", "log", "--expire", "1h", stdin="x", env=env
    )
    assert [(m.text or m.name, m.timer) for m in relay.read(bob)] == [
        *(("one", 0), ("two", 0), ("log", 3600))
    ]
    [sent] = stranger.json("send", "alice", "hello", env=env)
    assert (sent["from"], sent["status"]) == ("alice.ci", "sent")
    assert " alice.ci (token of alice): hello" in shell.run("recv").stdout
    assert [m["token_of"] for m in shell.json("history")] == ["alice"]
    assert "token of alice" in shell.run("contacts").stdout
    assert "ecmsg verify alice\n" in shell.run("verify", "alice.ci").stdout
    assert "only on this machine" in made.stderr

    [listed] = shell.json("token", "list")
    assert (listed["name"], listed["to"], "token" in listed) == ("ci", ["bob", "alice"], False)
    assert listed["last_used"] < listed["expires"]
    assert "bob, alice" in shell.run("token", "list").stdout
    shell.run("token", "revoke", "ci")
    assert stranger.error("send", "bob", "late", env=env)["code"] == "token_revoked"
    assert shell.json("token", "list") == []


@pytest.mark.slow
def test_a_runs_failures_have_their_exit_codes_and_never_show_it(relay, stranger, token):
    def fails(status, *arguments, given=token):
        env = {"ECMSG_TOKEN": given, "ECMSG_TIMEOUT": "0.2"}
        failed = stranger.run(*arguments, status=status, env=env)
        assert token[-80:-40] not in failed.stdout + failed.stderr
        return failed.stderr

    assert "only to bob" in fails(1, "send", "alice", "hi")
    assert "cut short" in fails(1, "send", "bob", "hi", given=token[:-9])
    assert "is empty" in fails(1, "send", "bob", "hi", given="")
    assert "ECMSG_TOKEN" in fails(1, "send", "bob", "hi", "--token-file", token)
    assert "only for send" in fails(1, "recv")
    fails(2, "send", "bob", "hi", "--wait-delivered", "5")
    fails(2, "send", "bob", "hi", "--reply", "ab")
    relay.remove("bob")
    relay.register("bob", home="another")
    assert "key has changed" in fails(3, "send", "bob", "hi")
    relay.stop()
    assert "keeps nothing" in fails(1, "send", "bob", "hi")


def test_an_account_that_is_named_and_a_hook_do_not_use_the_token(relay, shell, bob, token):
    env = {"ECMSG_TOKEN": token}
    shell.run("--as", "alice", "send", "bob", "myself", env=env)
    assert [m.sender for m in relay.read(bob)] == ["alice"]
    bob.send("alice", "ping")
    assert shell.run("recv", "--exec", 'echo "[$ECMSG_TOKEN]"', env=env).stdout == "[]\n"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_token_file_as_people_save_it(relay, stranger, bob, token, tmp_path, encoding):
    (tmp_path / "t").write_text(f'export ECMSG_TOKEN="{token}"\r\n', encoding, newline="")
    stranger.run("send", "bob", "hi", "--token-file", tmp_path / "t")
    assert relay.texts(bob) == ["hi"]


@pytest.mark.slow
def test_a_variable_may_name_the_token_file(relay, shell, bob, token, tmp_path):
    (tmp_path / "t").write_text(token)
    env = {"ECMSG_TOKEN_FILE": str(tmp_path / "t"), "ECMSG_TOKEN": "outranked"}
    shell.run("send", "bob", "hi", env=env)
    shell.run("--as", "alice", "send", "bob", "myself", env=env)
    shell.run("send", "bob", "hi", "--token-file", tmp_path / "t", env={"ECMSG_TOKEN_FILE": "no"})
    assert [m.sender for m in relay.read(bob)] == ["alice.ci", "alice", "alice.ci"]
    bob.send("alice", "ping")
    assert shell.run("recv", "--exec", 'echo "[$ECMSG_TOKEN_FILE]"', env=env).stdout == "[]\n"
    for value in ("", "$FILE", token):
        failed = shell.run("send", "bob", "hi", status=1, env={"ECMSG_TOKEN_FILE": value})
        assert ("ECMSG_TOKEN_FILE" in failed.stderr, token[-80:] in failed.stderr) == (True, False)
    shell.run("send", "bob", stdin=token, status=2, env={"ECMSG_TOKEN_FILE": "-"})
    assert relay.read(bob) == []


def test_a_cancelled_job_leaves_no_copy_of_its_pipe(stranger, token, tmp_path):
    arguments = "send", "bob", "--file", "-", "--name", "log"
    job = stranger.start(*arguments, stdin=subprocess.PIPE, env={"ECMSG_TOKEN": token})
    until(lambda: list(tmp_path.glob("temporary/*/spool/*")))
    job.terminate()
    assert job.wait(60) == 128 + signal.SIGTERM


@pytest.mark.slow
def test_shares_from_their_making_to_their_end(shell, stranger, alice):
    [piped] = shell.json("share", "--file", "-", "--name", "a.txt", "--downloads", "2", stdin="x\n")
    assert stranger.run("get", piped["code"], "--out", "-").stdout == "x\n"
    [saved] = stranger.json("get", piped["code"])
    assert (saved["kind"], saved["path"]) == ("file", str(stranger.downloads / "a.txt"))
    assert stranger.error("get", piped["code"])["code"] == "share_used"

    line = shell.run("share", "no", "newline", "--downloads", "2").stdout
    assert stranger.run(*line.split()[1:]).stdout == "no newline"
    listed = {each["kind"]: each for each in shell.json("shares")}
    assert (listed["file"]["fetched"], listed["text"]["fetched"]) == (2, 1)
    assert "1 of 2" in shell.run("shares").stdout
    shell.run("shares", "revoke", listed["text"]["id"][:8])
    assert stranger.error("get", line)["code"] == "share_revoked"
    shell.run("share", "text", "--file", "-", status=2)


def test_a_shared_text_cannot_drive_a_terminal(stranger, alice):
    reader, terminal = pty.openpty()
    assert stranger.start("get", alice.share("\x1b[2Jhi").code, stdout=terminal).wait(60) == 0
    assert os.read(reader, 100) == b"\\x1b[2Jhi\r\n"
    for descriptor in (reader, terminal):
        os.close(descriptor)


@pytest.mark.parametrize("command", [("send", "bob"), ("share",)])
def test_no_compress_sends_a_file_as_it_is(relay, shell, alice, bob, command):
    (shell.folder / "app.log").write_bytes(log(MIB))
    for options in ((), ("--no-compress",)):
        shell.run(*command, "--file", "app.log", *options)
    small, large = sorted(path.stat().st_size for path in relay.chunk_files())
    assert 10 * small < MIB < large


def test_no_compress_holds_for_a_token_too(relay, stranger, bob, token, tmp_path):
    (path := tmp_path / "app.log").write_bytes(log(MIB))
    for options in ((), ("--no-compress",)):
        stranger.run("send", "bob", "--file", path, *options, env={"ECMSG_TOKEN": token})
    small, large = sorted(path.stat().st_size for path in relay.chunk_files())
    assert 10 * small < MIB < large


@pytest.mark.slow
def test_a_killed_get_goes_on_where_it_was(relay, stranger, alice, tmp_path):
    (tmp_path / "big").write_bytes(data := noise(4 * MIB - 100))
    with closing(Link(relay.port)) as link:
        alice.set_relay(link.address(relay.address))
        code = alice.share(file=tmp_path / "big").code
        link.stall_after = 7 * MIB // 2
        getting = stranger.start("get", code)
        until(lambda: [p for p in stranger.downloads.glob(".*.part") if p.stat().st_size > MIB])
        getting.terminate()
        getting.wait(60)
        link.stall_after = None
        link.count_only_new_connections()
        stranger.run("get", code)
        assert link.carried[1] < 3.1 * MIB
    assert [path.read_bytes() for path in stranger.downloads.iterdir()] == [data]


@pytest.mark.slow
def test_both_go_through_a_proxy_and_never_past_it(relay, stranger, alice, bob, token, tmp_path):
    code = alice.share("secret", downloads=2).code
    with proxy_server("socks5h", tmp_path) as url:
        env = {"ECMSG_TOKEN": token, "ECMSG_PROXY": url, "ECMSG_TIMEOUT": "5"}
        stranger.run("send", "bob", "through", env=env)
        assert stranger.run("get", code, "--proxy", url).stdout == "secret"
    env["ECMSG_TIMEOUT"] = "0.1"
    stranger.run("send", "bob", "past", status=1, env=env)
    stranger.run("get", code, status=75, env=env)
    assert relay.texts(bob) == ["through"]


# The manual's recipes


@pytest.fixture
def tools(tmp_path):
    (tools := tmp_path / ".local" / "bin").mkdir(parents=True)
    scripts = {"ecmsg": f'exec {shlex.join(COMMAND)} "$@"', "make": "echo 1 failed; exit 2"}
    for name, script in scripts.items():
        (tools / name).write_text(f"#!/bin/sh\n{script}\n")
        (tools / name).chmod(0o755)
    return tools


@pytest.fixture
def recipe(shell, tools):
    def run(number, status=0, **variables):
        env = shell.environment | {"PATH": f"{tools}:{os.environ['PATH']}"} | variables
        command = ["sh", "-ec", blocks("docs/without-an-account.md", "sh")[number]]
        ran = subprocess.run(command, cwd=shell.folder, env=env, capture_output=True, text=True)
        assert ran.returncode == status, ran.stderr
        return ran.stdout

    return run


@pytest.mark.slow
def test_the_ci_job(relay, shell, recipe, alice, bob):
    recipe(0)
    job = {"ECMSG_TOKEN": (shell.folder / "ci.token").read_text(), "ECMSG_HOME": "/nonexistent"}
    for _ in range(2):
        recipe(1, status=1, BUILD="812", **job)
    assert [m.text or m.path.read_text() for m in relay.read(bob)] == [
        *("build 812 failed", "1 failed\n")
    ]


@pytest.mark.slow
def test_the_rota(relay, shell, stranger, recipe, alice, bob):
    def page(*words, **options):
        return stranger.run("send", "+oncall", *words, env=job, **options)

    recipe(2)
    job, carol = (
        {"ECMSG_TOKEN": (shell.folder / "pager.token").read_text()},
        relay.register("carol"),
    )
    assert "+oncall" in shell.run("token", "list").stdout
    shell.run("group", "add", "oncall", "carol")
    page("--lines", stdin="one\ntwo\n")
    assert (relay.texts(bob), relay.texts(carol)) == (["disk full", "one", "two"], ["one", "two"])
    relay.remove("bob")
    assert "ecmsg group remove --all bob" in page("three").stderr
    relay.register("bob", home="another")
    assert "ecmsg group add oncall bob" in page("four", status=3).stderr
    assert relay.texts(carol) == ["three", "four"]


@pytest.mark.slow
def test_the_one_time_secret_and_the_file_for_anybody(shell, recipe, alice):
    (shell.folder / "password.txt").write_text("hunter2\n")
    (shell.folder / "report.pdf").write_text("%PDF")
    recipe(3)
    assert recipe(4, ECMSG_HOME="/nonexistent") == "hunter2\n"
    assert recipe(4, status=1) == ""
    assert "0 of 3" in recipe(5)


@pytest.mark.slow
def test_the_files_from_anybody(relay, shell, recipe, alice):
    (shell.folder / "report.pdf").write_text("%PDF")
    recipe(-2)
    recipe(-1, ECMSG_HOME="/nonexistent")
    assert [m.text or m.name for m in relay.read(alice)] == ["the signed contract", "report.pdf"]


@pytest.mark.slow
def test_the_systemd_unit_keeps_an_account_syncing(relay, shell, tools, alice, bob):
    [unit] = blocks("docs/scripting.md", "ini")
    (path := shell.folder / "ecmsg.service").write_text(unit.replace("%h", str(shell.folder)))
    if shutil.which("systemd-analyze"):
        checked = subprocess.run(["systemd-analyze", "verify", path], capture_output=True)
        assert (checked.returncode, b"ecmsg.service" in checked.stderr) == (0, False)
    [command] = [line[10:] for line in path.read_text().split("\n") if line[:10] == "ExecStart="]
    relay.stop()
    alice.send("bob", "queued")
    with subprocess.Popen(shlex.split(command), env=shell.environment) as service:
        try:
            relay.start()
            assert relay.texts(bob, wait=60) == ["queued"]
            bob.send("alice", "thanks")
            until(lambda: [message.text for message in alice.unread()] == ["thanks"])
        finally:
            service.terminate()
    assert service.returncode == 0
