"""Commands through real proxy servers, and on a link that stalls."""

import os
import shutil
import signal
import socket
import subprocess
from contextlib import closing, contextmanager

import pytest

from tests.server.services import free_port
from tests.support.contents import noise
from tests.support.link import Link
from tests.support.shell import until


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def proxy_server(scheme, folder):
    """Its URL, with a password that has to be quoted."""
    port, program = free_port(), "tinyproxy" if scheme == "http" else "microsocks"
    if not shutil.which(program):
        assert not os.environ.get("ECMSG_TEST_SERVICES"), f"{program} is missing"
        pytest.skip(f"{program} is not installed")
    (folder / "tinyproxy.conf").write_text(f"Port {port}\nListen 127.0.0.1\nBasicAuth me s-cret\n")
    options = {
        "tinyproxy": ["-d", "-c", folder / "tinyproxy.conf"],
        "microsocks": ["-i", "127.0.0.1", "-p", str(port), "-u", "me", "-P", "s-cret"],
    }
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([program, *options[program]], **quiet) as server:
        try:
            until(lambda: _listens(port))
            yield f"{scheme}://me:s%2Dcret@127.0.0.1:{port}"
        finally:
            server.kill()


@pytest.mark.slow
@pytest.mark.parametrize("scheme", ["socks5h", "socks5", "http"])
def test_all_goes_through_the_proxy_and_never_past_it(relay, shell, tmp_path, scheme):
    bob = relay.register("bob")
    (tmp_path / "note").write_text("inside")
    with proxy_server(scheme, tmp_path) as url:
        shell.run("register", "alice", "--relay", relay.address, "--proxy", url)
        shell.run("send", "bob", "hi", "--file", "note", env={"ECMSG_PROXY": url})
        refused = shell.error("--proxy", url.replace("cret", "x"), "sync", status=75)
        assert "through the proxy" in refused["error"]
    assert [m.text or m.path.read_text() for m in relay.read(bob)] == ["hi", "inside"]
    failed = shell.run("--proxy", url, "send", "bob", "not direct", status=75)
    assert "cret" not in failed.stderr
    assert relay.read(bob) == []


@pytest.mark.parametrize("scheme", ["socks5h", "http"])
def test_the_proxy_is_given_the_name_to_resolve(shell, scheme):
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        url = f"{scheme}://127.0.0.1:{proxy.getsockname()[1]}"
        process = shell.start("register", "alice", "--relay", "example.onion:7447", "--proxy", url)
        proxy.settimeout(60)
        with proxy.accept()[0] as caller:
            asked = caller.recv(1000)
            if scheme == "socks5h":
                caller.sendall(b"\5\0")
                asked = caller.recv(1000)
    assert b"example.onion" in asked
    assert "Traceback" not in process.communicate()[1]
    assert process.returncode == 75


@pytest.mark.slow
def test_a_missing_or_mistaken_proxy_is_explained(relay, shell):
    onion = ("register", "alice", "--relay", "example.onion:7447")
    assert shell.error(*onion)["code"] == "proxy_needed"
    assert shell.error(*onion, "--proxy", "socks5://127.0.0.1:1")["code"] == "proxy_needed"
    mistaken = shell.error(*onion, "--proxy", "ftp://me:secret@127.0.0.1")
    assert (mistaken["code"], "secret" in str(mistaken)) == ("invalid_proxy", False)


@pytest.mark.slow
@pytest.mark.parametrize("command", [("send", "alice", "--file", "big"), ("recv",)])
def test_ctrl_c_ends_a_stalled_transfer(relay, shell, tmp_path, command):
    (tmp_path / "big").write_bytes(noise(8 * 2**20))
    with closing(Link(relay.port, stall_after=3 * 2**20)) as link:
        alice = relay.register("alice")
        shell.run("register", "bob", "--relay", link.address(relay.address))
        alice.send_file("bob", tmp_path / "big")
        process = shell.start(*command, env={"ECMSG_TIMEOUT": "3600"})
        assert link.stalled.wait(60)
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.communicate(timeout=30)[1]
        assert process.returncode == 130
