"""`ecmsg serve` and `ecmsg relay`, as an operator types them."""

import json
import shlex
import signal
import socket

import pytest
from click.testing import CliRunner

from ecmsg.cli.hosting.relay import relay as relay_group
from ecmsg.errors import EcmsgError
from ecmsg.protocol import calls
from ecmsg.protocol.address import Address
from tests.server.devices import RawDevice, dial, refused


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_serve_says_what_to_do_next_and_stops_cleanly(shell, stop):
    process = shell.start("serve", "--port", 0)
    ready, mode, advice = (process.stdout.readline() for _ in range(3))
    address = ready.split()[-1]
    assert "by that address" in mode
    assert advice.endswith("ecmsg register alice\n")
    assert (shell.folder / ".local/state/ecmsg/last-relay").read_text() == address
    connected = RawDevice("alice").join(Address.parse(address))
    process.send_signal(stop)
    _, log = process.communicate(timeout=60)
    assert (process.returncode, log.split()[-1]) == (0, "stopped")
    assert [path.name for path in shell.folder.rglob("relay.db*")] == ["relay.db"]
    connected.connection.close()


@pytest.mark.slow
def test_from_variables_to_an_invited_user(shell):
    (shell.folder / "a file").touch()
    shell.environment |= {"ECMSG_DATA": "my relay", "XDG_STATE_HOME": f"{shell.folder}/a file"}
    variables = {
        "ECMSG_PORT": "0",
        "ECMSG_PUBLIC_ADDRESS": "127.0.0.1",
        "ECMSG_LIMIT": "retention=2 days, connections=1,000 file-size=1k",
    }
    process = shell.start("serve", "--limit", "file-size=2k", env=variables)
    ready, mode, advice = (process.stdout.readline() for _ in range(3))
    assert "by invitation" in mode
    welcome = dial(Address.parse(ready.split()[-1])).call(calls.Hello([calls.VERSION]))
    assert (welcome.retention, welcome.file_size) == (2 * 86400, 2048)
    invite = shlex.split(advice.partition("ecmsg ")[2])
    register = shlex.split(shell.run(*invite, "--name", "Alice").stdout)
    shell.run(*register[1:])
    assert [user["name"] for user in shell.json("relay", "users")] == ["alice"]


@pytest.mark.parametrize(
    ("options", "code"),
    [
        (["--port", "{taken}"], "port_in_use"),
        (["--metrics-port", "{taken}"], "port_in_use"),
        (["--limit", "colour=blue"], "invalid_input"),
        (["--public-address", "https://relay.example.org"], "invalid_input"),
        (["--database", "postgresql://127.0.0.1:{taken}/ecmsg"], "invalid_input"),
    ],
)
def test_a_mistake_gets_a_hint_and_creates_nothing(shell, options, code):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        options = [option.format(taken=taken.getsockname()[1]) for option in options]
        error = shell.error("serve", "--port", 0, *options)
    assert (error["code"], bool(error["hint"])) == (code, True)
    assert list(shell.folder.iterdir()) == []


@pytest.fixture
def operator(relay):
    """Runs `ecmsg relay` in this process, on the running relay's folder."""

    def run(*arguments, data="relay"):
        words = [*map(str, arguments), "--data", str(relay.folder / data)]
        unset = dict.fromkeys(("ECMSG_DATABASE", "ECMSG_BLOBS"))
        printed = CliRunner().invoke(relay_group, words, env=unset, catch_exceptions=False)
        assert printed.exit_code == 0, printed.output
        lines = printed.stdout.splitlines()
        return [json.loads(line) for line in lines] if "--json" in arguments else lines

    return run


def test_invitations(operator):
    assert operator("invites") == []
    [short] = operator("invite", "--expires", "1h", "--name", "@Bob", "--json")
    [line] = operator("invite")
    assert short["command"] == f"ecmsg register bob --relay {short['address']}"
    assert Address.parse(line.split()[-1]).invite
    listed = operator("invites", "--json")
    assert listed[0] == {key: short[key] for key in ("id", "name", "expires", "role", "inviter")}
    operator("revoke", short["id"].upper())
    header, row = operator("invites")
    assert (header.split()[:2], row.split()[:2]) == (["ID", "NAME"], [listed[1]["id"], "-"])


def test_roles_and_who_admitted_whom(relay, operator):
    made = operator("invite", "--name", "lea", "--name", "tom", "--role", "Inviter", "--json")
    RawDevice("lea").join(relay.node.address, Address.parse(made[0]["address"]).invite)
    RawDevice("bob").join(relay.node.address)
    assert operator("role", "@Bob", "guest") == ["bob is now a guest."]
    users = [(u["name"], u["role"], u["admitted_by"]) for u in operator("users", "--json")]
    assert users == [("bob", "guest", None), ("lea", "inviter", "(operator)")]
    with pytest.raises(EcmsgError, match="nobody named tom"):
        operator("role", "tom", "member")


def test_users_status_and_remove(relay, operator):
    alice, bob = (RawDevice(name).join(relay.node.address) for name in ("alice", "bob"))
    alice.deposit(bob.parcel(b"12345"))
    users = operator("users", "--json")
    assert [(u["name"], u["devices"], u["waiting"]) for u in users] == [
        ("alice", 1, 0),
        ("bob", 1, 1),
    ]
    [status] = operator("status", "--json")
    expected = {"address": relay.address, "accounts": 2, "envelope_bytes": 5}
    assert status.items() >= expected.items()
    assert "Envelopes     1 (5 B)" in operator("status")
    with pytest.raises(EcmsgError, match="taken"):
        operator("invite", "--name", "bob")
    operator("remove", " Bob")
    with refused("logged_out"):
        bob.letters()
    assert [line.split()[0] for line in operator("users")] == ["NAME", "alice"]


def test_backup_and_restore_keep_the_pin_and_the_mail(relay, operator):
    alice, bob = relay.register("alice"), relay.register("bob")
    alice.send("bob", "before the move")
    operator("backup", relay.folder / "relay.zip")
    operator("restore", relay.folder / "relay.zip", data="moved")
    assert operator("status", "--json", data="moved")[0]["address"] == relay.address
    relay.start(data="moved")
    assert [message.text for message in relay.read(bob)] == ["before the move"]


def test_only_a_move_keeps_what_may_have_ended_since_the_backup(relay, operator):
    operator("invite")
    operator("backup", file := relay.folder / "relay.zip")
    operator("restore", file, data="restored")
    operator("restore", file, "--moving", data="moved")
    assert [len(operator("invites", "--json", data=d)) for d in ("restored", "moved")] == [0, 1]


@pytest.mark.parametrize(
    ("arguments", "data"),
    [
        (["status"], "elsewhere"),
        (["invite", "--name", "no spaces"], "relay"),
        (["invite", "--expires", "9999 weeks"], "relay"),
        (["revoke", "nothing"], "relay"),
        (["revoke", "\udcff"], "relay"),
        (["remove", "nobody"], "relay"),
    ],
)
def test_an_operators_mistake_gets_a_hint(relay, operator, arguments, data):
    with pytest.raises(EcmsgError) as caught:
        operator(*arguments, data=data)
    assert caught.value.hint
    assert not (relay.folder / "elsewhere").exists()
