import json
import shutil
from contextlib import closing
from pathlib import Path

import pytest
from msgspec.structs import asdict, replace

from ecmsg.client import Account
from ecmsg.curves import PrivateKey, get_curve
from ecmsg.protocol.encoding import decode
from ecmsg.protocol.handshake import LocalDevice, OwnPrekey, Session
from ecmsg.protocol.identity import Profile
from ecmsg.protocol.invitation import InvitationCode
from ecmsg.protocol.recovery import RecoveryCode
from ecmsg.protocol.shares import ShareCode
from ecmsg.protocol.tokens import TokenCode
from ecmsg.server import backup
from ecmsg.server.storage import Location
from tests.compatibility import surface
from tests.compatibility.make_fixtures import NOW, PASSPHRASE
from tests.protocol.parties import Party
from tests.support.world import World, events, received, statuses

HERE = Path(__file__).parent
V1, V2, V3, V4 = (HERE / f"v{number}" for number in (1, 2, 3, 4))


def test_the_public_surface_is_the_pinned_one():
    pinned = (HERE / "surface.txt").read_text().splitlines()
    assert surface.broken(pinned) == [], "this would break programs that follow the docs"
    assert sorted({*surface.public()} - {*pinned}) == [], "new public names: see surface.py"


@pytest.fixture
def fixtures():
    return V1


@pytest.fixture(params=["data folder", "backup"])
def world(request, tmp_path, fixtures):
    shutil.copytree(fixtures / "home", tmp_path / "home")
    if request.param == "backup":
        backup.restore(Location(tmp_path / "relay"), fixtures / "relay.backup", moving=True)
    else:
        shutil.copytree(fixtures / "relay", tmp_path / "relay")
    with closing(World(tmp_path, NOW)) as world:
        yield world


def test_accounts_and_relay_data_of_version_1_open_and_go_on(world):
    alice, bob = (
        world.open(None, home="home"),
        world.open("bob", home="home", passphrase=PASSPHRASE),
    )
    assert statuses(alice) == ["delivered"] * 2 + ["sent"] * 2 + ["queued"] * 2
    assert [(c.name, c.trust) for c in alice.contacts()] == [("bob", "verified")]
    assert received(bob) == ["Hello, Bob!", "Hello, team!"]
    for account in (alice, bob):
        account.set_relay(world.address)
    assert [m.text or m.path.read_text() for m in world.read(bob)] == [
        "waiting at the relay",
        "a waiting file",
        "in the outbox",
        "a queued file",
    ]
    bob.send("+team", "and on")
    assert [(m.to, m.text) for m in world.read(alice)] == [("+team", "and on")]
    assert set(statuses(alice)) == {"delivered"}
    assert events(alice.history() + bob.history()) == ["group_changed"] * 2


def test_a_backup_of_version_1_restores(world):
    bob = world.open("bob", home="home", passphrase=PASSPHRASE)
    bob.set_relay(world.address)
    options = {"home": world.folder / "new", "passphrase": PASSPHRASE, "clock": world.clock}
    with Account.restore(V1 / "alice.backup", relay=world.address, **options) as alice:
        texts = [message.text for message in alice.history() if message.kind == "text"]
        assert texts == ["Hello, Bob!", "Hello, Alice!", "Hello, team!"]
        alice.send("+team", "restored")
    assert world.texts(bob)[-1] == "restored"


def assert_holds_the_conversation(alice):
    lunch, yes = [m for m in alice.history("+crew") if m.kind == "text"][1:3]
    assert (lunch.text, lunch.edited, lunch.reactions) == ("Lunch at 12?", True, {"👍": ["bob"]})
    assert lunch.read_by == ["bob"]
    assert (yes.quote.text, yes.mentioned, yes.muted) == ("Lunch at 12?", True, True)
    assert [m.text for m in alice.history("bob") if m.deleted] == [""]
    assert [(c.name, c.trust) for c in alice.contacts() if c.name == "bob"] == [("bob", "verified")]


@pytest.mark.parametrize("fixtures", [V2, V3], ids=["v2", "v3"])
def test_accounts_and_relay_data_of_later_versions_open_and_go_on(world):
    alice = world.open(None, home="home")
    bob = world.open("bob", home="home", passphrase=PASSPHRASE)
    assert_holds_the_conversation(alice)
    assert alice.config("read-receipts") == {"read-receipts": "on"}
    assert alice.contacts()[0].post_quantum
    for account in (alice, bob):
        account.set_relay(world.address)
    assert [m.text or m.path.read_text() for m in world.read(bob)] == [
        "waiting at the relay",
        "a waiting file",
        "in the outbox",
        "a queued file",
    ]
    bob.send("+team", "and on")
    assert [(m.to, m.text) for m in world.read(alice)] == [("+crew", "and on")]
    assert {m.status for m in alice.history() if m.outgoing and m.to != "carol"} == {"delivered"}
    assert len(alice.devices()) == 1


@pytest.mark.parametrize("fixtures", [V2, V3], ids=["v2", "v3"])
def test_a_backup_of_a_later_version_restores(world, fixtures):
    bob = world.open("bob", home="home", passphrase=PASSPHRASE)
    bob.set_relay(world.address)
    alice = world.restore(fixtures / "alice.backup", "new", relay=world.address)
    assert_holds_the_conversation(alice)
    alice.send("+crew", "restored")
    assert world.texts(bob)[-1] == "restored"


@pytest.mark.parametrize("fixtures", [V1, V3], ids=["v1", "v3"])
def test_a_released_account_writes_its_record_with_its_first_exchange(world):
    def state(account):
        contacts = [(contact.name, contact.trust) for contact in account.contacts()]
        return contacts, [(group.name, group.members) for group in account.groups()]

    alice = world.open(None, home="home")
    alice.set_relay(world.address)
    alice.sync()
    assert state(world.recover(alice.recovery_code(), "new")) == state(alice)


@pytest.mark.parametrize("fixtures", [V3], ids=["v3"])
def test_the_codes_of_version_3_still_work(world, fixtures):
    recorded = json.loads((fixtures / "codes.json").read_text())

    def code(name, kind):
        """The relay has another port now than when the code was made."""
        return replace(kind.parse(recorded[name]), port=world.port).export()

    alice, carol = (world.open(name, home="home") for name in ("alice", "carol"))
    for account in (alice, carol):
        account.set_relay(world.address)
    Account.send_with_token(code("token", TokenCode), "carol", "build 2 failed", clock=world.clock)
    assert [(m.token_of, m.text) for m in world.read(carol) if m.kind == "text"] == [
        ("alice", "build 1 failed"),
        ("alice", "build 2 failed"),
    ]
    assert carol.fetch(out=world.out)[0].path.read_text() == "a large file"
    assert carol.contact("bob").vouched_by == "alice"
    assert Account.get(code("text share", ShareCode), out=world.out).text == "a shared secret"
    shared = Account.get(code("file share", ShareCode), out=world.out)
    assert shared.path.read_text() == "a shared file"
    dave = world.join(code("invitation", InvitationCode), "dave")
    world.settle(alice, dave)
    assert [group.members for group in dave.groups()] == [("alice", "bob", "carol", "dave")]
    recovered = world.recover(code("recovery", RecoveryCode), "new")
    assert recovered.status().fingerprint == dave.contact("alice").fingerprint


@pytest.mark.parametrize("fixtures", [V1, V2, V3, V4], ids=["v1", "v2", "v3", "v4"])
def test_the_recorded_exchange_gives_the_same_keys(fixtures):
    record, parties = json.loads((fixtures / "exchange.json").read_text()), {}
    for name in ("alice", "bob"):
        values = {field: bytes.fromhex(text) for field, text in record[name].items()}
        profile = Profile.verify(values["profile"])
        assert profile.card.fingerprint == values["fingerprint"]
        key = PrivateKey.from_scalar(get_curve(profile.card.curve), values["device_key"])
        party = parties[name] = Party(name)
        party.me = LocalDevice(profile, next(iter(profile.devices)), key)
        party.prekey = decode(values["prekey"], OwnPrekey)
    parties["alice"].peer, parties["bob"].peer = parties["bob"].me, parties["alice"].me
    assert len(record["messages"]) == 4
    for message in record["messages"]:
        reader, before, steps = parties[message["to"]], message["session_before"], []
        reader.session = before and decode(bytes.fromhex(before), Session)
        plaintext = reader.open(bytes.fromhex(message["envelope"]), observer=steps.append)
        assert plaintext.decode() == message["plaintext"]
        traced = [{type(step).__name__: asdict(step)} for step in steps]
        for step in (step.get("SignatureChecked", {}) for step in traced if fixtures == V1):
            step.pop("signer", None)  # Version 1 did not report it.
        assert json.loads(json.dumps(traced, default=bytes.hex)) == message["steps"]
