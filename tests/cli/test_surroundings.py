"""Commands among hooks, proxies, other tools' files and unusual file systems."""

import base64
import errno
import fcntl
import shlex
import socket
import subprocess
import tempfile
import threading
import time
from contextlib import closing

import pytest

from ecmsg.client import Account
from ecmsg.errors import EcmsgError, InvalidInput
from ecmsg.proxies import Proxy
from ecmsg.transport import route
from tests.support.shell import COMMAND
from tests.support.world import World


@pytest.mark.slow
def test_a_hook_runs_with_all_that_its_parent_was_given(relay, shell):
    alice = relay.register("alice")
    relay.register("bot", home="locked", passphrase="sesame seed", clock=time.time)
    (shell.folder / "pf").write_text("sesame seed\n")
    alice.send("bot", "date")
    hook = f'cd / && echo "$ECMSG_OUT" | {shlex.join(COMMAND)} send alice'
    shell.run("--home", "locked", "--passphrase-file", "pf", "recv", "--out", "in", "--exec", hook)
    assert relay.texts(alice) == [str(shell.folder / "in")]


@pytest.mark.parametrize("password", ["12#ab", "12/ab", "12?ab", "a@b", "[ab]", "pä ß", "a:b"])
def test_a_proxys_password_is_taken_as_typed(password):
    parsed = Proxy.parse(f"HTTP://me:{password}@127.0.0.1:3128/")
    assert parsed == Proxy("http", "127.0.0.1", 3128, "me", password)


@pytest.mark.parametrize("url", ["http://me:12#ab", "http://me:12?ab", "http://me:ab@", "me:ab@x"])
def test_what_may_be_a_password_is_never_a_host(url):
    with pytest.raises(InvalidInput, match=r"^that is not a proxy's URL$"):
        Proxy.parse(url)


@pytest.mark.parametrize(("login", "sent"), [("me:pä€", "me:pä€"), ("me", "me:")])
def test_an_http_proxy_gets_the_login_and_may_answer_in_pieces(login, sent):
    asked = []

    def answer():
        with listener.accept()[0] as caller:
            asked.append(caller.recv(1000))
            for piece in (b"HTTP/1.1 200 OK\r\n", b"Via: 1.1 proxy\r\n\r\n"):
                caller.sendall(piece)
                time.sleep(0.05)
            caller.sendall(caller.recv(1000))

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=answer, daemon=True).start()
        proxy = Proxy.parse(f"http://{login}@127.0.0.1:{listener.getsockname()[1]}")
        with route.connect("::1", 7447, 30, proxy) as tunnel:
            tunnel.sendall(b"echo")
            assert tunnel.recv(1000) == b"echo"
    assert asked[0].startswith(b"CONNECT [::1]:7447 ")
    assert b"Basic " + base64.b64encode(sent.encode()) + b"\r\n" in asked[0]


@pytest.mark.parametrize("login", ["me", "me:", "me:pä", f"me:{'p' * 256}"], ids=len)
def test_a_login_that_socks_cannot_carry_is_named_before_dialling(login):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        with pytest.raises(InvalidInput, match="both a user and a password"):
            route.connect(
                "127.0.0.1", port, 0.1, Proxy.parse(f"socks5h://{login}@127.0.0.1:{port}")
            )


@pytest.mark.parametrize("call", ["flock", "lockf"])
def test_a_folder_without_locks_is_named_at_once(relay, monkeypatch, call):
    def refuse(*arguments):
        raise OSError(errno.ENOLCK, "No locks available")

    relay.register("alice").close()
    relay.stop()
    monkeypatch.setattr(fcntl, call, refuse)
    for attempt in (lambda: relay.open("alice"), relay.start):
        with pytest.raises(EcmsgError, match="cannot be locked") as caught:
            attempt()
        assert caught.value.code == "no_locks"


def test_a_relay_writes_only_in_its_own_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    with closing(World(tmp_path)) as relay:
        assert relay.database.query("SELECT COUNT(*) FROM banned") == [(0,)]
        assert not list(tmp_path.rglob("*.pem"))


def test_a_relays_backup_goes_through_a_pipe(relay, shell):
    relay.register("alice")
    backup = shell.start("relay", "backup", "-", "--data", "relay")
    restore = shell.start("relay", "restore", "-", "--data", "moved", stdin=backup.stdout)
    assert (backup.wait(60), restore.wait(60)) == (0, 0), restore.stderr.read()
    assert [user["name"] for user in shell.json("relay", "users", "--data", "moved")] == ["alice"]
    assert not (shell.folder / "-").exists()


@pytest.mark.parametrize("command", ["backup -", "restore -", "recv --out -"])
def test_a_dash_is_never_taken_for_a_files_name(relay, shell, command):
    relay.register("alice", home="home", clock=time.time)
    error = shell.error(*command.split(), status=2, env={"ECMSG_NEW_PASSPHRASE": "sesame seed"})
    assert "cannot be a pipe" in error["error"]


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("-----BEGIN SSH SIGNATURE-----\nU1NIU0lH\n", "ssh-keygen -Y verify"),
        ("-----BEGIN PGP SIGNATURE-----\n\niHUE\n", "gpg --verify"),
        ("", "the command that was to write it"),
        ("-----BEGIN CMS-----\nMIIB\n", "openssl cms -verify"),
        ("untrusted comment: signature from minisign secret key\nRUQ\n", "minisign -V"),
    ],
)
def test_another_tools_signature_is_named(shell, text, named):
    shell.run("key", "generate", "-o", "key")
    (shell.folder / "sig").write_text(text)
    assert named in shell.error("key", "verify", "key", "key", "sig")["hint"]


@pytest.mark.parametrize("form", ["-hex", "-hex -r", "-hex -c"])
def test_openssls_labelled_signature_is_read(shell, form):
    shell.run("key", "generate", "-o", "a key")
    command = ["openssl", "dgst", *form.split(), "-sign", "a key", "-out", "sig", "a key"]
    subprocess.run(command, cwd=shell.folder, check=True)
    assert "valid" in shell.run("key", "verify", "a key", "a key", "sig").stdout


@pytest.mark.parametrize("path", ["a\0b", "~a\0b", "\ud800"], ids=ascii)
def test_a_path_that_no_file_can_have_is_invalid_input(relay, path):
    alice = relay.register("alice")
    for attempt in (
        lambda: Account.open(home=path),
        lambda: Account.entries(path),
        lambda: alice.send_file("alice", path),
        lambda: alice.send_files("alice", [path]),
        lambda: list(alice.receive(out=path)),
        lambda: alice.fetch(out=path),
        lambda: alice.set_config("out", path),
        lambda: Account.restore(path, home=relay.folder / "new"),
        lambda: alice.check_backup(path),
        lambda: alice.backup(path, "sesame seed"),
        lambda: alice.export(out=path),
    ):
        with pytest.raises(InvalidInput, match="cannot be a path"):
            attempt()
