"""All that the real 1.2.0 left under way arrives. `make_in_flight.py` shows what that is."""

import json
import shutil
import sys
from contextlib import closing
from pathlib import Path

import pytest
from msgspec.structs import replace

from ecmsg.client import Account
from ecmsg.protocol.invitation import InvitationCode
from ecmsg.protocol.recovery import RecoveryCode
from ecmsg.protocol.shares import ShareCode
from ecmsg.protocol.tokens import TokenCode
from ecmsg.server import backup
from ecmsg.server.storage import Location
from tests.compatibility.in_flight import DOWNLOADS, FOLDER, NOW, OWN_TIMER, contents
from tests.compatibility.network import TROUBLE
from tests.support.backfills import ALL
from tests.support.world import DAY, World, events

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="the stores hold paths under /proc"),
]

FIXTURE = Path(__file__).with_name("v3_in_flight")
RECORD = json.loads((FIXTURE / "record.json").read_text())
HOMES = {"alice": "alice", "laptop": "alice", "bob": "bob", "carol": "carol"}


@pytest.fixture(params=["data folder", "backup"])
def world(request, tmp_path, monkeypatch):
    for home in HOMES:
        shutil.copytree(FIXTURE / home, tmp_path / home)
    if request.param == "backup":
        backup.restore(Location(tmp_path / "relay"), FIXTURE / "relay.backup", moving=True)
    else:
        shutil.copytree(FIXTURE / "relay", tmp_path / "relay")
    monkeypatch.chdir(tmp_path)
    DOWNLOADS.mkdir()
    name, size = RECORD["partial"]
    (DOWNLOADS / name).write_bytes(contents("film")[:size])
    with closing(World(tmp_path, NOW + 600)) as world:
        yield world


def come_online(world, *homes):
    accounts = [world.open(HOMES[home], home=home) for home in homes]
    for account in accounts:
        account.set_relay(world.address)
    return accounts


def read_everything(world, *accounts):
    for _ in range(2):
        world.settle(*accounts)
        for account in accounts:
            list(account.receive(out=DOWNLOADS if account.name == "carol" else world.out))
    world.settle(*accounts)


def texts(account, conversation):
    return [m.text for m in account.history(conversation) if m.kind == "text"]


def with_own_timer(account):
    return {m.text: m.timer for m in account.history() if m.own_timer}


def timers(account):
    return {each.name: each.timer for each in account.conversations() if each.timer}


def assert_has_files(account, *names):
    paths = {m.name: m.path for m in account.history(files=True) if not m.outgoing}
    assert sorted(paths) == sorted(names)
    for name, path in paths.items():
        if name == "photos":
            inside = [path / entry.removeprefix("photos/") for entry in FOLDER]
            assert [file.read_bytes() for file in inside] == list(map(contents, FOLDER))
        else:
            assert path.read_bytes() == contents(name), name


def assert_has_alices_decisions(account):
    """Some were in a snapshot that waited at the relay, and some in one that was queued."""
    assert [group.name for group in account.groups()] == ["gang"]
    assert account.contact("bob").trust == "verified"
    assert timers(account) == {"carol": 7 * 86400}
    assert {m.muted for m in account.history("+gang")} == {True}


def assert_blocks_hold(world, account):
    for name in ("mallory", "trudy"):
        world.register(name).send("alice", "unwanted")
    account.sync()
    assert "unwanted" not in [message.text for message in account.history()]


def code(world, name, kind):
    """The relay has another port now than when the code was made."""
    return replace(kind.parse(RECORD[name]), port=world.port).export()


@pytest.mark.parametrize("order", [list(HOMES), list(HOMES)[::-1]], ids=["senders", "readers"])
def test_all_that_was_under_way_arrives_whoever_comes_first(world, order):
    accounts = dict(zip(order, come_online(world, *order), strict=True))
    read_everything(world, *accounts.values())
    alice, laptop, bob, carol = (accounts[home] for home in HOMES)

    for member, group in (alice, "+gang"), (laptop, "+gang"), (bob, "+team"), (carol, "+team"):
        assert texts(member, group) == ["Lunch at 13?", "Read me"]
    for account, other in (bob, "alice"), (laptop, "bob"):
        assert texts(account, other) == ["Tea at 16?", "waiting", "psst", "queued"]
    assert texts(bob, "alice.ci") == ["build 1 failed"]
    assert_has_files(bob, "film", "piped", "photos", "build.log", "dump", "spooled")
    assert_has_files(carol, "film", "dump")
    assert sorted(path.name for path in DOWNLOADS.iterdir()) == ["dump", "film"]

    assert with_own_timer(carol) == {"held for its roster": OWN_TIMER}
    timed = "held for its roster", "psst", "build 1 failed", "queued"
    assert with_own_timer(bob) == dict.fromkeys(timed, OWN_TIMER)
    assert (timers(bob), timers(carol)) == ({}, {"alice": 7 * 86400})
    [read_me] = alice.history(search="Read me")
    assert sorted(read_me.read_by) == ["bob", "carol"]

    assert_has_alices_decisions(laptop)
    assert_blocks_hold(world, laptop)
    for account in accounts.values():
        assert account.outbox() == []
        assert not TROUBLE & {*events(account.history())}
    assert {m.status for m in alice.history() if m.outgoing} == {"delivered"}


@pytest.mark.parametrize("world", ["data folder"], indirect=True)
def test_devices_that_upgrade_a_week_late_catch_up(world):
    """The relay refuses a device of 1.2.0, so nothing reaches its store until then."""
    alice, bob = come_online(world, "alice", "bob")
    read_everything(world, alice, bob)
    lunch, read_me, film = (alice.history(search=word)[0].id for word in ("Lunch", "Read", "film"))
    alice.edit(lunch, "Lunch at 14?")
    alice.pin(lunch)
    alice.delete(read_me)
    alice.delete(film)
    dave = world.register("dave")
    alice.add_members("gang", ["dave"], history=ALL)
    world.settle(alice, bob, dave)
    alice.remove_members("gang", ["bob"])
    alice.set_timer("+gang", 30 * DAY)
    dave.send("+team", "I am new")
    for _ in range(7):
        world.clock.now += DAY
        world.sweep()
        world.settle(alice, bob, dave)

    laptop, carol = come_online(world, "laptop", "carol")
    carol.sync()
    assert carol.send("+team", "I am back").timer == 30 * DAY
    read_everything(world, laptop, carol, alice, bob, dave)
    for member, group in (alice, "+gang"), (laptop, "+gang"), (carol, "+team"), (dave, "+team"):
        assert [*filter(None, texts(member, group))] == ["Lunch at 14?", "I am new", "I am back"]
        assert [message.id for message in member.history(pinned=True)] == [lunch]
        assert not TROUBLE & {*events(member.history())}
    assert texts(bob, "+team") == ["Lunch at 14?", ""]
    assert [path.name for path in DOWNLOADS.iterdir()] == ["dump"]  # And no part of the film.
    assert alice.outbox() == carol.outbox() == []


def test_a_backup_with_changes_under_way_restores(world):
    [bob] = come_online(world, "bob")
    alice = world.restore(FIXTURE / "alice.backup", "new", relay=world.address)
    assert_has_alices_decisions(alice)
    assert_blocks_hold(world, alice)
    read_everything(world, alice, bob)
    assert texts(alice, "+gang") == texts(bob, "+team") == ["Lunch at 13?", "Read me"]


def test_a_file_that_waited_at_a_backup_arrives_after_its_restore(world):
    [alice] = come_online(world, "alice")
    bob = world.restore(FIXTURE / "bob.backup", "new", relay=world.address)
    assert [message.name for message in bob.waiting_files()] == ["film"]
    read_everything(world, alice, bob)
    [film] = bob.history(search="film", files=True)
    assert film.path.read_bytes() == contents("film")


def test_every_code_still_works(world):
    alice, bob = come_online(world, "alice", "bob")
    token = code(world, "token", TokenCode)
    Account.send_with_token(token, "bob", "build 2 failed", clock=world.clock)
    bob.sync()
    assert texts(bob, "alice.ci") == ["build 1 failed", "build 2 failed"]
    text, file = (
        Account.get(code(world, name, ShareCode), out=world.out)
        for name in ("text share", "file share")
    )
    assert (text.text, file.path.read_bytes()) == ("a shared secret", contents("shared"))
    dave = world.join(code(world, "invitation", InvitationCode), "dave")
    world.settle(alice, dave)
    assert [group.members for group in dave.groups()] == [("alice", "bob", "carol", "dave")]
    recovered = world.recover(code(world, "recovery", RecoveryCode), "new")
    assert recovered.status().fingerprint == dave.contact("alice").fingerprint
