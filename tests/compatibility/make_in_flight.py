"""How the real 1.2.0 made `v3_in_flight/`, with everything under way. Every key is a throwaway.

It is never run again. It ran on Linux, under that release's Python, with the checkout last on the
path.
"""

import io
import json
import os
import shutil
import sys
import tempfile
from contextlib import closing, suppress
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import ecmsg
from ecmsg.client import TokenSender
from ecmsg.client.actions import devices
from ecmsg.client.sync import prekeys
from ecmsg.errors import Refused, RelayAway
from ecmsg.server import backup
from ecmsg.server.storage import Location
from tests.compatibility.in_flight import (
    DOWNLOADS,
    FOLDER,
    NOW,
    OWN_TIMER,
    PASSPHRASE,
    SIZES,
    contents,
)
from tests.support.world import World, intercept


def piped(name):
    return io.BytesIO(contents(name))


def cut_after_one_chunk(method, work):
    """Run `work` while the relay answers this method only for a blob's first chunk."""

    def hook(request, send):
        if type(request).__name__ == method and request.index:
            raise Refused("the link is cut", code="unavailable")
        return send()

    patches = []
    intercept(SimpleNamespace(setattr=lambda *given: patches.append(patch.object(*given))), hook)
    with patches[0], suppress(RelayAway):
        work()


def meet(world, alice, bob, carol):
    for account in (alice, bob, carol):
        account.set_config("read-receipts", "on")
    alice.create_group("team", ["bob", "carol"])
    alice.rename_group("team", "crew")
    alice.block("mallory")
    alice.mute("+crew")
    alice.verify("bob", bob.contact("alice").safety_number)
    alice.set_timer("carol", 7 * 86400)
    sent = alice.send("+crew", "Lunch at 21?"), alice.send("bob", "Tea at 61?")
    bob.send("carol", "Hello, Carol!")
    for account in (bob, carol, alice):
        world.read(account)
    world.settle(alice, bob, carol)
    return sent


def begin_a_link(world, alice, bob):
    """The laptop's history waits at the relay, and so does Bob's summary for it."""
    with patch.object(devices, "await_history"):
        laptop = world.link(alice, "laptop")
    assert not laptop.history()
    bob.sync()


def leave_carol_midway(world, alice, bob, carol):
    """Carol has read a text, holds another for its roster, and has a third of the film."""
    alice.send("+crew", "Read me")
    world.read(carol)
    alice.send_file("+crew", piped("film"), name="film")
    cut_after_one_chunk("GetChunk", lambda: list(carol.receive(out=DOWNLOADS)))
    bob.create_group("club", ["carol"])
    roster = world.take(carol)
    bob.send("+club", "held for its roster", expire=OWN_TIMER)
    carol.sync()
    return roster


def leave_mail_for_bob(alice, tea):
    alice.send("bob", "waiting")
    alice.send("bob", "psst", expire=OWN_TIMER)
    alice.send_file("bob", piped("piped"), name="piped")
    for name in FOLDER:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(contents(name))
    alice.send_file("bob", DOWNLOADS.with_name("photos"))
    # The first of these leaves as an empty `read`.
    alice.edit(tea.id, "Tea at 6?", flush=False)
    alice.edit(tea.id, "Tea at 16?")


def hand_out_codes(world, alice):
    token = alice.create_token("ci", ["bob"]).token
    with TokenSender(token, clock=world.clock) as sender:
        sender.send("bob", "build 1 failed", expire=OWN_TIMER)
        sender.send_file("bob", piped("build.log"), name="build.log")
    return {
        "token": token,
        "invitation": alice.invite(["dave"], groups=["crew"])[0].code,
        "text share": alice.share("a shared secret").code,
        "file share": alice.share(file=piped("shared"), name="shared").code,
        "recovery": alice.recovery_code(),
    }


def queue_while_away(alice, lunch):
    alice.edit(lunch.id, "Lunch at 1?")
    alice.edit(lunch.id, "Lunch at 13?")
    alice.send("bob", "queued", expire=OWN_TIMER)
    alice.send_file("bob", piped("spooled"), name="spooled")
    alice.block("trudy")
    alice.rename_group("crew", "gang")


def make(world, target):
    alice, bob, carol = (world.register(name) for name in ("alice", "bob", "carol"))
    lunch, tea = meet(world, alice, bob, carol)
    begin_a_link(world, alice, bob)
    roster = leave_carol_midway(world, alice, bob, carol)
    bob.backup(target / "bob.backup", PASSPHRASE)
    leave_mail_for_bob(alice, tea)
    record = hand_out_codes(world, alice)
    alice.edit(lunch.id, "Lunch at 12?")
    # Carol takes the edit and this upload's hint, and both wait for Bob.
    cut_after_one_chunk("PutChunk", lambda: alice.send_file("+crew", piped("dump"), name="dump"))
    carol.sync()
    world.put(carol, roster)
    backup.write(Location(world.folder / "relay"), target / "relay.backup")
    world.stop()
    queue_while_away(alice, lunch)
    alice.backup(target / "alice.backup", PASSPHRASE)
    world.close()
    for name in ("alice", "laptop", "bob", "carol", "relay"):
        ignored = shutil.ignore_patterns("locks", "*.lock")
        shutil.copytree(world.folder / name, target / name, ignore=ignored)
    # Its bytes come from the seed, so only its name and size are kept.
    [partial] = DOWNLOADS.iterdir()
    record["partial"] = partial.name, partial.stat().st_size
    assert 0 < record["partial"][1] < SIZES["film"]
    assert contents("film").startswith(partial.read_bytes())
    (target / "record.json").write_text(json.dumps(record, indent=1) + "\n")


if __name__ == "__main__":
    assert ecmsg.__version__ == "1.2.0"
    target, prekeys.STOCK = Path(sys.argv[1]).absolute(), 4
    target.mkdir()
    with tempfile.TemporaryDirectory() as folder, closing(World(Path(folder), NOW)) as world:
        os.chdir(folder)
        make(world, target)
