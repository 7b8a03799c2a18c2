import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from ecmsg.errors import EcmsgError, InvalidInput, RelayAway
from ecmsg.protocol import calls
from ecmsg.server import node as node_module
from ecmsg.server.limits import Limits, RateLimiter
from ecmsg.server.storage import Location
from tests.server.devices import RawDevice, refused
from tests.server.process import get, metrics_at
from tests.support.shell import until


@pytest.fixture
def location(new_location):
    return new_location("sqlite")


def has_ipv6():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        return False
    return True


@pytest.mark.skipif(not has_ipv6(), reason="this machine has no IPv6 loopback")
@pytest.mark.parametrize("host", ["::1", "[::1]"])
def test_ipv6(relays, host):
    node = relays.start(host=host, metrics_host=host, metrics_port=0)
    assert str(node.address).startswith("ecmsg://[::1]:")
    alice = RawDevice("alice").join(node.address)
    alice.deposit(alice.parcel(b"over IPv6"))
    assert alice.take() == [b"over IPv6"]
    assert get(f"{node.metrics_address}/health") == (200, "ok\n")


@pytest.mark.parametrize(
    ("typed", "where"),
    [
        (" Relay.Example.org ", "relay.example.org:{port}"),
        ("relay.example.org:443", "relay.example.org:443"),
        ("2001:DB8::1", "[2001:db8::1]:{port}"),
        ("[2001:db8::1]:443", "[2001:db8::1]:443"),
    ],
)
def test_a_public_address_means_invitations(relays, typed, where):
    node = relays.start(public_address=typed)
    assert node.address.location == where.format(port=node.local_address.port)
    with refused("invitation_needed"):
        RawDevice("alice").join(node.local_address)


@pytest.mark.parametrize(
    ("host", "local", "private"),
    [
        ("127.0.0.1", "127.0.0.1", True),
        ("0.0.0.0", "127.0.0.1", False),
        ("::", "::1", False),
        ("192.0.2.7", "192.0.2.7", False),
    ],
)
def test_only_loopback_is_private(location, host, local, private):
    addresses = node_module._addresses(host, 7447, None)
    assert (addresses[0].host, addresses[2]) == (local, private)


@pytest.mark.slow
def test_a_folder_has_one_node(relays, node):
    with pytest.raises(EcmsgError) as caught:
        relays.start()
    assert caught.value.code == "data_in_use"
    assert RawDevice("alice").join(node.address).letters() == []


def test_its_files_are_private(location, alice):
    alice.upload(b"file")
    for path in (location.data, *location.data.glob("relay.db*"), *location.data.glob("blobs/*")):
        assert path.stat().st_mode & 0o077 == 0


def test_fetched_mail_gives_its_room_back(relays, location, alice, bob):
    for _ in range(8):
        alice.deposit(bob.parcel(bytes(2**20)))
    assert len(bob.take()) == 8
    relays.stop()
    assert sum(path.stat().st_size for path in location.data.glob("relay.db*")) < 2**20


def test_stopping_ends_the_long_polls(relays, node, alice):
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(alice.call, calls.Wait(60))
        until(lambda: len(node.relay.waiters))
        relays.stop()
        assert isinstance(waiting.exception(30), RelayAway)
    assert len(node.relay.waiters) == 0


def test_metrics_and_health(relays):
    node = relays.start(metrics_port=0)
    url, alice = node.metrics_address, RawDevice("alice").join(node.address)
    alice.deposit(alice.parcel(b"12345"), alice.parcel(b"678"))
    with refused("no_blob"):
        alice.chunk(bytes(16))
    alice.upload(b"file")
    expected = {
        'ecmsg_calls_total{method="Deposit",outcome="ok"}': 1,
        'ecmsg_calls_total{method="GetChunks",outcome="no_blob"}': 1,
        'ecmsg_call_seconds_count{method="Login"}': 1,
        **{f"ecmsg_{name}": 1 for name in ("healthy", "connections", "accounts", "blobs")},
        "ecmsg_envelopes": 2,
        "ecmsg_envelope_bytes": 8,
        "ecmsg_blob_bytes": 4,
    }
    assert metrics_at(url).items() >= expected.items()
    assert "alice" not in get(f"{url}/metrics")[1]
    assert (get(f"{url}/health")[0], get(f"{url}/other")[0]) == (200, 404)
    node.relay.database.write(lambda tx: tx.query("DROP TABLE settings"))
    assert (get(f"{url}/health")[0], metrics_at(url)["ecmsg_healthy"]) == (503, 0)


def test_mail_always_leaves_room_to_delete_it():
    assert Limits(disk_reserve=0).mail_reserve == Limits().mail_reserve == 64 * 2**20


def test_limits_as_people_type_them():
    typed = [" File_Size = 1 GiB", "retention=7 days\r", "connections=1,000", "disk-reserve=0"]
    assert Limits().changed(typed) == Limits(
        file_size=2**30, retention=7 * 86400, connections=1000, disk_reserve=0
    )


@pytest.mark.parametrize("typed", ["", "size=1", "retention", "retention=0s", "connections=-1"])
def test_a_bad_limit_has_a_hint(typed):
    with pytest.raises(InvalidInput) as caught:
        Limits().changed([typed])
    assert caught.value.hint


def test_a_rate_limiter_forgets_the_longest_unused_and_survives_a_clock_set_back(clock):
    limiter = RateLimiter(1, 60, clock)
    limiter._MAX_KEYS = 2
    assert [limiter.allows(key) for key in "abacab"] == [True, True, False, True, False, True]
    clock.now -= 3600
    assert not limiter.allows("b")
    clock.now += 60
    assert limiter.allows("b")


def test_without_a_hard_limit_the_soft_one_on_open_files_is_still_raised(monkeypatch):
    import resource

    from ecmsg.server.node import _descriptors_for_callers

    def set_as_macos_does(kind, limits):
        if not 0 <= limits[0] <= 10240:
            raise ValueError("current limit exceeds maximum limit")

    monkeypatch.setattr(resource, "getrlimit", lambda kind: (256, resource.RLIM_INFINITY))
    monkeypatch.setattr(resource, "setrlimit", set_as_macos_does)
    assert _descriptors_for_callers(20_000) == 10240 - 128


def test_a_restart_without_blobs_keeps_the_place_where_files_wait(tmp_path):
    elsewhere = Location(tmp_path / "data", None, (tmp_path / "disk").as_uri())
    for location in (elsewhere, Location(tmp_path / "data")):
        with node_module.running(node_module.Settings(location, port=0)):
            pass
    assert (tmp_path / "disk").is_dir() and not (tmp_path / "data" / "blobs").exists()
