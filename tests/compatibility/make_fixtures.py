"""Records what this release stores, for every later one to open. Every key in it is a throwaway.

For a new format only, on Linux: python -m tests.compatibility.make_fixtures tests/compatibility/vN
"""

import io
import json
import shutil
import sys
import tempfile
from contextlib import chdir, closing, suppress
from pathlib import Path
from unittest.mock import patch

import pytest
from msgspec.structs import asdict

from ecmsg.client import Account
from ecmsg.client.store import rekeying
from ecmsg.client.sync import prekeys
from ecmsg.errors import RelayAway
from ecmsg.protocol import calls
from ecmsg.protocol.encoding import encode
from ecmsg.server import backup
from ecmsg.server.storage import Location
from tests.compatibility.in_flight import DOWNLOADS, NOW, PASSPHRASE
from tests.protocol.parties import Party
from tests.support.backfills import ALL, say
from tests.support.contents import MIB, noise
from tests.support.world import DAY, World, cut_at, database, device_id, row_counts

# A block that does not compress and two that do, which together take two chunks.
FILM = noise(MIB) + bytes(MIB) + b"the end"
PAST = [f"past {number}" for number in range(18)]
BUNDLE = ["waiting 1", "waiting 2", "waiting 3"]


def piped(name):
    return {"source": io.BytesIO(f"a {name} file".encode()), "name": name}


def converse(world, alice, bob):
    alice.verify("bob", bob.contact("alice").safety_number)
    alice.create_group("team", ["bob"])
    laptop = world.link(alice, "laptop")
    typo, secret = alice.send("+team", "Lunch at 21?"), alice.send("bob", "hunter2")
    bob.set_config("read-receipts", "on")
    alice.set_config("read-receipts", "on")
    world.read(bob)
    alice.edit(typo.id, "Lunch at 12?")
    alice.delete(secret.id)
    bob.react(typo.id, "👍")
    bob.pin(typo.id)
    bob.send("+team", "Yes, @all", reply=typo.id)
    bob.send_file("alice", **piped("saved"))
    alice.rename_group("team", "crew")
    alice.mute("+crew")
    alice.block("mallory")
    alice.set_timer("bob", 7 * DAY)
    alice.send("bob", "for a week", id="once")
    world.settle(alice, bob, laptop)
    alice.remove_device(device_id(laptop).hex())
    world.read(alice)
    world.read(bob)
    world.settle(alice, bob)


def admit_carol(world, alice, bob):
    """Carol is a guest, and has yet to be given the past of +club."""
    alice.create_group("club", ["bob"])
    say(world, bob, "+club", *PAST[:6])
    world.read(alice)
    alice.pin(say(world, alice, "+club", *PAST[6:]).id)
    [used] = alice.invite(["carol"], groups=["club"], guest=True)
    carol = world.join(used.code, "home", name="carol")
    world.settle(alice, bob, carol)
    world.read(bob)
    return carol


def hand_out_codes(alice):
    revoked = alice.create_token("old", ["bob"]).token
    alice.revoke_token("old")
    return {
        "invitation": alice.invite(["dave"], groups=["club"], history=ALL)[0].code,
        "token": alice.create_token("ci", ["bob", "+crew"]).token,
        "revoked token": revoked,
        "text share": alice.share("a shared secret").code,
        "file share": alice.share(file=io.BytesIO(b"a shared file"), name="shared").code,
        "request": alice.request().code,
        "recovery": alice.recovery_code(),
    }


def leave_bob_midway(world, alice, bob):
    """Return the name and size of his part of the film, whose bytes need not be kept."""
    alice.send_file("+crew", io.BytesIO(FILM), name="film")
    with pytest.MonkeyPatch.context() as patches, suppress(RelayAway):
        cut_at(patches, calls.GetChunks, 1)
        world.read(bob)
    [partial] = DOWNLOADS.glob(".ecmsg-*.part")
    part = partial.read_bytes()
    assert FILM.startswith(part) and len(part) < len(FILM)
    partial.unlink()
    return partial.name, len(part)


def leave_a_backfill_midway(world, alice, carol):
    """Carol has some pages, more wait at the relay, and the rest are not yet made."""
    world.start("mailbox-size=4KiB")
    alice.backfill("carol", conversation="+club")
    carol.sync()
    alice.sync()
    assert 0 < sum(bool(message.backfilled_by) for message in carol.history()) < len(PAST)
    assert row_counts(alice)["backfills"] == 1


def leave_mail_at_the_relay(world, alice, bob_asks, codes):
    *_, typo = alice.send_many("+crew", [*BUNDLE[:-1], "a typo"])
    alice.edit(typo.id, BUNDLE[-1])
    Account.send_with_token(codes["token"], "+crew", "build 1 failed", clock=world.clock)
    file = io.BytesIO(b"a requested file")
    options = {"clock": world.clock, "home": world.folder / "outsider"}
    Account.put(bob_asks, "as requested", files=[file], name="requested", **options)
    assert world.sql("SELECT 1 FROM envelopes WHERE weight = ?", len(BUNDLE))


def assert_hold_no_path(accounts, folder):
    for account in accounts:
        for table in row_counts(account):
            assert folder.name not in repr(database(account).query(f"SELECT * FROM {table}"))


def stores(world, target):
    alice, bob = (
        world.register("alice", home="home"),
        world.register("bob", home="home", curve="P-256"),
    )
    converse(world, alice, bob)
    world.register("eve")
    world.remove("eve")
    alice = world.reopen(alice)  # Her next login shows her the ban.
    carol = admit_carol(world, alice, bob)
    codes, bob_asks = hand_out_codes(alice), bob.request().code
    world.settle(alice, bob, carol)
    world.read(bob)
    alice.backup(target / "alice.backup", PASSPHRASE)
    codes["partial"] = leave_bob_midway(world, alice, bob)
    leave_mail_at_the_relay(world, alice, bob_asks, codes)
    leave_a_backfill_midway(world, alice, carol)
    world.stop()
    backup.write(Location(world.folder / "relay"), target / "relay.backup")
    alice.send("+crew", "in the outbox")
    alice.send_file("+crew", **piped("queued"))
    with patch.object(rekeying, "_take_key"):  # So that the key file keeps both keys.
        bob.set_passphrase(PASSPHRASE)
    assert_hold_no_path([alice, bob, carol], world.folder)
    world.close()
    (target / "codes.json").write_text(json.dumps(codes, indent=1) + "\n")
    for name in ("home", "relay", "downloads"):
        ignored = shutil.ignore_patterns("locks", "*.lock")
        shutil.copytree(world.folder / name, target / name, ignore=ignored)


def exchange(target):
    alice, bob = Party("alice", "Curve25519"), Party("bob", "P-256")
    alice.call(bob)
    record = {
        party.me.profile.card.name: {
            "profile": party.me.profile.encoded,
            "fingerprint": party.me.profile.card.fingerprint,
            "device_key": party.me.key.export_scalar(),
            "prekey": encode(party.prekey),
        }
        for party in (alice, bob)
    }
    record["messages"] = []
    for number, (sender, reader) in enumerate([(alice, bob)] * 2 + [(bob, alice), (alice, bob)]):
        plaintext, steps = f"message {number}", []
        wire, before = sender.seal(plaintext.encode()), reader.session and encode(reader.session)
        reader.open(wire, observer=steps.append)
        record["messages"].append(
            {
                "to": reader.me.profile.card.name,
                "session_before": before,
                "envelope": wire,
                "plaintext": plaintext,
                "steps": [{type(step).__name__: asdict(step)} for step in steps],
            }
        )
    (target / "exchange.json").write_text(json.dumps(record, default=bytes.hex, indent=1) + "\n")


if __name__ == "__main__":
    target, prekeys.STOCK = Path(sys.argv[1]).absolute(), 4
    target.mkdir()
    with (
        tempfile.TemporaryDirectory() as folder,
        chdir(folder),
        closing(World(Path(folder), NOW)) as world,
    ):
        world.out = DOWNLOADS
        stores(world, target)
    exchange(target)
