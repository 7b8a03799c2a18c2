"""Which proxy a connection takes. The relay's name, `relay.invalid`, is known only to the proxy."""

import socket
import socketserver
import threading
from contextlib import suppress

import pytest
from msgspec.structs import replace

from ecmsg import proxies
from ecmsg.client import Account
from ecmsg.errors import InvalidInput
from ecmsg.protocol.recovery import RecoveryCode


def _copy(source, sink):
    with suppress(OSError):
        while data := source.recv(65536):
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)


@pytest.fixture
def proxy(relay):
    """An HTTP proxy that leads to the relay whatever it is asked for, and lists what that was."""

    class Tunnel(socketserver.StreamRequestHandler):
        def handle(self):
            server.asked.append(self.rfile.readline().split()[1].decode())
            while self.rfile.readline().strip():
                pass
            with socket.create_connection(("127.0.0.1", relay.port)) as onward:
                self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
                threading.Thread(target=_copy, args=(onward, self.request), daemon=True).start()
                _copy(self.request, onward)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Tunnel) as server:
        server.daemon_threads, server.asked = True, []
        server.url = f"http://127.0.0.1:{server.server_address[1]}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def commands(relay, owner, address):
    """Each command that connects without the home's present account."""
    relay.register("bob")
    return {
        "get": (["get", owner.share("a text").code], {}),
        "token": (["send", "bob", "hi"], {"ECMSG_TOKEN": owner.create_token("ci", ["bob"]).token}),
        "register": (["register", "carol", "--relay", address], {}),
        "join": (["join", owner.invite(["carol"])[0].code, "--name", "carol"], {}),
        "recover": (["recover", "-", "--add"], {}),
    }


WITHOUT_THE_ACCOUNT = ["get", "token", "register", "join", "recover"]


@pytest.mark.slow
@pytest.mark.parametrize("command", WITHOUT_THE_ACCOUNT)
def test_the_setting_holds_for_every_command_in_its_home(relay, shell, proxy, command):
    lea = relay.register("lea")
    arguments, env = commands(relay, lea, relay.address)[command]
    relay.register("alice", home="home").close()
    shell.run("config", "proxy", proxy.url)
    shell.run(*arguments, env=env, stdin=lea.recovery_code() * (command == "recover"))
    assert proxy.asked
    for entry in Account.entries(shell.home):
        assert shell.run("--as", entry.handle, "config", "proxy").stdout.strip() == proxy.url


@pytest.mark.slow
@pytest.mark.parametrize("command", WITHOUT_THE_ACCOUNT)
def test_all_proxy_holds_for_every_command(relay, shell, proxy, command):
    address = relay.address.replace("127.0.0.1", "relay.invalid")
    lea = relay.register("lea", proxy=proxy.url)
    lea.set_relay(address)
    arguments, env = commands(relay, lea, address)[command]
    pasted = lea.recovery_code() * (command == "recover")
    lea.close()
    proxy.asked.clear()
    env |= {"ALL_PROXY": proxy.url}
    shell.run(*arguments, env=env, stdin=pasted)
    assert set(proxy.asked) == {f"relay.invalid:{relay.port}"}
    if command not in ("get", "token"):
        proxy.asked.clear()
        shell.run("send", "bob", "hi", env=env)
        assert proxy.asked


def test_a_locked_accounts_proxy_is_never_passed_by(relay, proxy):
    code, home = relay.register("lea").share("a text").code, relay.folder / "home"
    alice = relay.register("alice", home="home", passphrase="correct horse")
    alice.set_config("proxy", proxy.url)
    with pytest.raises(InvalidInput) as caught:
        Account.get(code, home=home)
    assert caught.value.code == "proxy_needed"
    assert Account.get(code, home=home, passphrase="correct horse").text == "a text"
    assert proxy.asked


def test_the_setting_off_outranks_all_proxy_and_is_no_proxy(relay, proxy, monkeypatch):
    alice = relay.register("alice")
    alice.set_config("proxy", proxy.url)
    code = RecoveryCode.parse(alice.recovery_code())
    alice.set_config("proxy", "off")
    assert RecoveryCode.parse(alice.recovery_code()) == replace(code, proxied=False)
    monkeypatch.setenv("ALL_PROXY", proxy.url)
    assert alice.status().proxy is None  # The relay is on loopback.
    assert Account.get(alice.share("x").code, home=relay.home_of(alice)).text == "x"
    assert proxy.asked == []
    setting = alice._store.read().preferences.proxy
    assert proxies.choose("relay.invalid", 7447, None, setting) is None


def chosen(host="relay.example.org", given=None, setting=None):
    proxy = proxies.choose(host, 7447, given, setting)
    return proxy and str(proxy)


def test_all_proxy_comes_last(monkeypatch):
    monkeypatch.setenv("ALL_PROXY", "http://all:1")
    assert (chosen(), chosen(setting="http://setting:1")) == ("http://all:1", "http://setting:1")
    monkeypatch.setenv("ECMSG_PROXY", "http://own:1")
    monkeypatch.setenv("NO_PROXY", "*")
    assert chosen(setting="http://setting:1") == "http://own:1"
    assert (chosen(given="http://given:1"), chosen(given="off")) == ("http://given:1", None)


@pytest.mark.parametrize(
    ("typed", "read"),
    [
        ("socks://gate:1080/", "socks5h://gate:1080"),
        (" gate:3128\r", "http://gate:3128"),
        ("", None),
    ],
)
def test_all_proxy_is_read_as_other_programs_write_it(monkeypatch, typed, read):
    monkeypatch.setenv("all_proxy", typed)
    assert chosen() == read


def test_an_all_proxy_that_cannot_be_used_stops_the_connection(monkeypatch):
    monkeypatch.setenv("ALL_PROXY", "socks4://me:secret@gate")
    with pytest.raises(InvalidInput, match="ALL_PROXY") as caught:
        chosen()
    assert "secret" not in f"{caught.value} {caught.value.hint}"
    assert chosen("localhost") is None


@pytest.mark.parametrize(
    ("listed", "direct", "proxied"),
    [
        (
            "",
            ["localhost", "a.localhost.", "127.0.0.2", "::1", "::ffff:127.0.0.1"],
            ["localhost.org"],
        ),
        ("*", ["example.org", "192.0.2.1"], []),
        ("a.test, Example.ORG", ["example.org", "relay.example.org"], ["badexample.org"]),
        (".example.org *.test", ["relay.example.org", "a.test"], ["example.com"]),
        ("example.org:7447,example.com:80", ["example.org"], ["example.com"]),
        ("192.0.2.0/24,2.1", ["192.0.2.9"], ["198.51.2.1"]),
        ("[2001:db8::1]:7447,2001:db8:1::/48", ["2001:db8::1", "2001:db8:1::5"], ["2001:db8::2"]),
    ],
)
def test_loopback_and_no_proxy_are_exempt_from_all_proxy(monkeypatch, listed, direct, proxied):
    monkeypatch.setenv("ALL_PROXY", "http://all:1")
    monkeypatch.setenv("NO_PROXY", listed)
    assert [host for host in direct + proxied if chosen(host)] == proxied
