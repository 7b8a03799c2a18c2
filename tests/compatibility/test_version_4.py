"""All that 2.0 stored opens whole and goes on. `make_fixtures.py` shows what that is."""

import json
import shutil
import sys
from contextlib import closing
from pathlib import Path

import pytest
from msgspec.structs import replace

from ecmsg.client import Account
from ecmsg.errors import EcmsgError
from ecmsg.protocol.invitation import InvitationCode
from ecmsg.protocol.recovery import RecoveryCode
from ecmsg.protocol.requests import RequestCode
from ecmsg.protocol.shares import ShareCode
from ecmsg.protocol.tokens import TokenCode
from ecmsg.server import backup
from ecmsg.server.storage import Location
from tests.compatibility.in_flight import DOWNLOADS, NOW, PASSPHRASE
from tests.compatibility.make_fixtures import BUNDLE, FILM, PAST
from tests.compatibility.network import TROUBLE
from tests.support.backfills import said
from tests.support.world import DAY, World, events

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="the stores hold paths under /proc"),
]

V4 = Path(__file__).with_name("v4")
CODES = json.loads((V4 / "codes.json").read_text())
both_ways = pytest.mark.parametrize("world", ["data folder", "backup"], indirect=True)


@pytest.fixture
def world(request, tmp_path, monkeypatch):
    for folder in ("home", "downloads"):
        shutil.copytree(V4 / folder, tmp_path / folder)
    if getattr(request, "param", None) == "backup":
        backup.restore(Location(tmp_path / "relay"), V4 / "relay.backup", moving=True)
    else:
        shutil.copytree(V4 / "relay", tmp_path / "relay")
    monkeypatch.chdir(tmp_path)
    name, size = CODES["partial"]
    (DOWNLOADS / name).write_bytes(FILM[:size])
    with closing(World(tmp_path, NOW + 600)) as world:
        world.out = DOWNLOADS
        yield world


def come_online(world, name):
    account = world.open(name, home="home", passphrase=PASSPHRASE if name == "bob" else None)
    account.set_relay(world.address)
    return account


def code(world, name, kind):
    """The relay has another port now than when the code was made."""
    return replace(kind.parse(CODES[name]), port=world.port).export()


def assert_has_alices_decisions(world, alice):
    assert [(group.name, group.members) for group in alice.groups()] == [
        ("club", ("alice", "bob", "carol")),
        ("crew", ("alice", "bob")),
    ]
    trust = {contact.name: contact.trust for contact in alice.contacts()}
    assert (trust["bob"], trust["carol"]) == ("verified", "verified")
    assert alice.send("bob", "timed").timer == 7 * DAY
    assert [each.name for each in alice.conversations() if each.muted] == ["+crew"]
    assert [invitation.name for invitation in alice.invites()] == ["dave"]
    world.register("mallory").send("alice", "unwanted")
    alice.sync()
    assert "unwanted" not in said(alice)


def assert_has_alices_history(alice):
    lunch, yes = [message for message in alice.history("+crew") if message.kind == "text"][:2]
    assert (lunch.text, lunch.edited, lunch.pinned) == ("Lunch at 12?", True, True)
    assert (lunch.reactions, lunch.read_by) == ({"👍": ["bob"]}, ["bob"])
    assert (yes.quote.text, yes.mentioned, yes.muted) == ("Lunch at 12?", True, True)
    assert [message.text for message in alice.history("bob") if message.deleted] == [""]
    assert said(alice, "+club") == PAST


def test_the_stores_open_whole(world):
    alice, carol = come_online(world, "alice"), world.open("carol", home="home")
    assert_has_alices_history(alice)
    assert_has_alices_decisions(world, alice)
    assert alice.send("bob", "for a week", id="once").repeat == "same"
    [saved] = alice.history("bob", files=True)
    assert alice.forward(saved.id, "carol").status == "sent"  # That checks it against its hash.
    given = said(carol, "+club")
    assert given and given == PAST[: len(given)] != PAST
    assert carol.contact("bob").vouched_by == "alice"


def test_a_kept_ban_is_still_believed(world):
    world.sql("DELETE FROM banned")
    come_online(world, "alice").sync()
    assert len(world.sql("SELECT 1 FROM banned")) == 1


def test_a_change_of_passphrase_that_was_cut_short_is_finished(world):
    key_file = world.folder / "home" / "accounts" / "bob" / "key"
    with_both_keys = key_file.read_bytes()
    assert said(world.open("bob", home="home", passphrase=PASSPHRASE), "+club") == PAST
    assert len(key_file.read_bytes()) < len(with_both_keys)


@both_ways
def test_all_that_was_under_way_arrives(world):
    _, bob, carol = accounts = [come_online(world, name) for name in ("alice", "bob", "carol")]
    world.settle(*accounts)
    news = [message for message in world.read(bob) if message.kind != "notice"]
    assert [(m.conversation, m.text or m.path.read_bytes()) for m in news if not m.request] == [
        ("+team", sent)
        for sent in (FILM, *BUNDLE, "build 1 failed", "in the outbox", b"a queued file")
    ]
    requested = [m.text or m.path.read_text() for m in news if m.request]
    assert requested == ["as requested", "a requested file"]
    assert {path.name for path in DOWNLOADS.iterdir()} == {"film", "queued", "requested", "saved"}
    assert said(carol, "+club") == PAST
    assert {m.backfilled_by for m in carol.history("+club") if m.kind == "text"} == {"alice"}
    assert said(carol, pinned=True) == PAST[-1:]

    # The author knows who was given his message.
    bob.edit(bob.history("+club", search="past 0")[0].id, "corrected")
    world.settle(*accounts)
    assert said(carol, "+club")[0] == "corrected"
    for account in accounts:
        assert account.outbox() == []
        assert not TROUBLE & {*events(account.history())}


@both_ways
def test_every_code_still_works(world):
    options = {"clock": world.clock, "home": world.folder / "outsider"}
    Account.send_with_token(code(world, "token", TokenCode), "+crew", "build 2 failed", **options)
    with pytest.raises(EcmsgError) as refusal:
        Account.send_with_token(code(world, "revoked token", TokenCode), "bob", "no", **options)
    assert refusal.value.code == "token_revoked"
    Account.put(code(world, "request", RequestCode), "an answer", **options)
    text, file = (
        Account.get(code(world, name, ShareCode), out=world.out, **options)
        for name in ("text share", "file share")
    )
    assert (text.text, file.path.read_text()) == ("a shared secret", "a shared file")
    dave = world.join(code(world, "invitation", InvitationCode), "dave")
    alice = come_online(world, "alice")
    world.settle(alice, dave)
    assert said(alice, "+crew", sender="alice.ci") == ["build 1 failed", "build 2 failed"]
    assert [message.text for message in alice.history() if message.request] == ["an answer"]
    assert said(dave, "+club") == PAST


@both_ways
def test_the_recovery_code_opens_the_record(world):
    assert_has_alices_decisions(world, world.recover(code(world, "recovery", RecoveryCode), "new"))


def test_the_backup_restores(world):
    world.sql("DELETE FROM record_pages")  # So that only the backup speaks.
    alice = world.restore(V4 / "alice.backup", "new", relay=world.address)
    assert_has_alices_history(alice)
    assert_has_alices_decisions(world, alice)
    assert [entry.locked for entry in Account.entries(world.folder / "new")] == [False]
