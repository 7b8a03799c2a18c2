"""Days on which nothing goes wrong, but people use the rarer commands."""

import io

import pytest

from ecmsg.client import Account
from ecmsg.protocol.calls import RelayRole
from ecmsg.server import directory
from tests.support.backfills import ALL
from tests.support.world import DAY

pytestmark = pytest.mark.slow


def test_disappearing_messages(relay, day):
    alice, bob = day.register("alice", "bob")
    with day.step("A timer for one text"):
        day.shows(alice.send("bob", "brief", expire=30))
    with day.step("A timer for the conversation"):
        bob.set_timer("alice", 60)
    with day.step("A text and a file under it"):
        text = alice.send("bob", "timed")
        file = alice.send_file("bob", io.BytesIO(b"x"), name="timed.txt")
    with day.step("Save the file, and read"):
        bob.fetch(file.id, out=relay.out)
        bob.mark_read(bob.unread())
    with day.step("Change the text"):
        alice.edit(text.id, "timed, @bob")
        bob.pin(text.id)
    with day.step("Time runs out"):
        relay.clock.now += 61
    with day.step("A text runs out before it is fetched", away=[bob]):
        alice.send("bob", "late")
        relay.clock.now += 61
    with day.step("Turn it off"):
        alice.set_timer("bob", 0)
    with day.step("Mute for a while"):
        bob.mute("alice", 10)
    with day.step("Long afterwards"):
        relay.clock.now += 61 * DAY


def test_changes_on_two_devices(relay, day):
    alice, bob = day.register("alice", "bob")
    hello = bob.send("alice", "hello")
    alice.set_config("read-receipts", "on")
    day.settle()
    laptop = day.link(alice, "laptop")
    with day.step("A read receipt"):
        own = alice.send("bob", "mine")
        bob.send("alice", "more")
        alice.sync()
        alice.mark_read(alice.unread())
    with day.step("React and pin"):
        laptop.react(hello.id, "👍")
        laptop.pin(own.id)
    with day.step("Take both back"):
        alice.react(hello.id, None)
        alice.unpin(own.id)
    with day.step("A note to ourselves"):
        laptop.send("alice", "note")
    with day.step("A file from the other device"):
        file = laptop.send_file("bob", io.BytesIO(b"x"), name="a")
    with day.step("Delete it before it is fetched"):
        alice.delete(file.id)
    with day.step("Mute and block"):
        laptop.mute("bob")
        laptop.block("bob")
    with day.step("Unblock"):
        alice.unblock("bob")
    with day.step("Forget the conversation"):
        day.shows(laptop.forget("bob"), alice.devices(), laptop.status())


def test_backfills(relay, day):
    alice, bob, carol = day.register("alice", "bob", "carol")
    alice.create_group("team", ["bob"])
    day.settle()
    (path := relay.folder / "a.txt").write_text("contents")
    kept, dropped = bob.send_many("+team", ["kept", "dropped"])
    alice.send_file("+team", path)
    day.settle()
    alice.react(kept.id, "👍")
    alice.pin(kept.id)
    day.settle()
    with day.step("Add a member, with no history"):
        alice.add_member("team", "carol")
    with day.step("A member who is no admin may not give what came before"):
        day.shows(bob.backfill("carol", conversation="+team"))
    with day.step("The admin gives all, with files"):
        day.shows(alice.backfill("carol", conversation="+team", files=True))
    with day.step("Fetch the given file"):
        carol.fetch(out=relay.out)
    with day.step("The author changes both"):
        bob.edit(kept.id, "edited")
        bob.delete(dropped.id)
    with day.step("Erase one, and be given it again"):
        carol.delete(kept.id, local=True)
        alice.backfill("carol", conversation="+team", since=ALL)
    with day.step("Export"):
        day.shows(carol.export(out=relay.folder / "export"))


def test_a_guest(relay, day):
    alice, bob = day.register("alice", "bob")
    with day.step("Invite any name as a guest"):
        [invitation] = alice.invite(guest=True)
        day.shows(invitation)
    with day.step("Join"):
        gus = day.add(relay.join(invitation.code, "gus", name="gus", listener=day.listen))
    with day.step("The code is tried again"):
        day.refuses(relay.join, invitation.code, "eve", name="eve")
        alice = day.add(relay.reopen(alice))
    with day.step("The guest writes to the inviter and to a stranger"):
        gus.send("alice", "hello")
        gus.send_file("bob", io.BytesIO(b"x"), name="a")
    with day.step("The guest makes a group, and may not invite"):
        gus.create_group("party", ["bob"])
        day.refuses(gus.invite, ["hal"])
    with day.step("Accept the guest"):
        bob.accept("gus")
    [carol] = day.register("carol")
    gus.contact("carol")
    day.link(carol, "laptop")
    with day.step("The guest writes to a device list that has changed"):
        gus.send("carol", "for both")
    with day.step("The guest becomes a member"):
        directory.set_role(relay.database, "gus", RelayRole.MEMBER)
        gus.send("bob", "again")


def test_tokens(relay, day):
    alice, bob, carol = day.register("alice", "bob", "carol")
    alice.create_group("team", ["bob"])
    day.settle()
    with day.step("Create"):
        token = alice.create_token("ci", ["+team", "bob"], expires=DAY).token
    with day.step("The same id twice"):
        for _ in range(2):
            day.shows(Account.send_with_token(token, "bob", "once", id="1", **day.options))
    with day.step("Out of its scope"):
        day.refuses(Account.send_with_token, token, "carol", "no", **day.options)
    with day.step("Its group grows"):
        alice.add_member("team", "carol")
    with day.step("It writes to the group"):
        Account.send_with_token(token, "+team", "all", **day.options)
    with day.step("A reader blocks its owner"):
        carol.block("alice")
        Account.send_with_token(token, "+team", "some", **day.options)
    with day.step("Its group shrinks"):
        alice.remove_member("team", "carol")
    with day.step("A token cannot be answered"):
        day.refuses(bob.send, "alice.ci", "no")
        day.shows(alice.tokens())
    with day.step("Revoke it, and discard its mail"):
        Account.send_with_token(token, "bob", "never", **day.options)
        alice.revoke_token("ci", discard=True)
        day.refuses(Account.send_with_token, token, "bob", "no", **day.options)


def test_shares_and_requests(relay, day):
    [alice] = day.register("alice")
    (folder := relay.folder / "docs").mkdir()
    (folder / "a.txt").write_text("contents")
    (folder / "b.log").write_text("left out")
    with day.step("Share a folder for two downloads"):
        day.shows(share := alice.share(file=folder, exclude=["*.log"], downloads=2))
    for title in ("The first download", "The last download"):
        with day.step(title):
            day.shows(Account.get(share.code, out=relay.out, **day.options), alice.shares())
    with day.step("One too many"):
        day.refuses(Account.get, share.code, out=relay.out, **day.options)
    with day.step("More than was requested"):
        day.shows(request := alice.request(max_size=10))
        day.refuses(Account.put, request.code, files=[folder], **day.options)
    with day.step("Fill the request, and try again"):
        day.shows(Account.put(request.code, files=[folder / "a.txt"], **day.options))
        day.refuses(Account.put, request.code, "again", **day.options)
    with day.step("Fetch what came"):
        day.shows(alice.fetch(out=relay.out), alice.requests())
    with day.step("Codes expire"):
        share, request = alice.share("text", expires=60), alice.request(expires=60)
        relay.clock.now += 61
        relay.sweep()
        day.refuses(Account.get, share.code, **day.options)
        day.refuses(Account.put, request.code, "late", **day.options)
    with day.step("Long afterwards"):
        relay.clock.now += 100 * DAY
        relay.sweep()


def test_vouching_and_coming_back(relay, day):
    alice, bob, carol = day.register("alice", "bob", "carol")
    alice.create_group("team", ["bob", "carol"])
    day.settle()
    with day.step("A member verifies the admin, who verifies another"):
        bob.verify("alice", alice.contact("bob").safety_number)
        alice.verify("carol", carol.contact("alice").safety_number)
    with day.step("A file for the group"):
        alice.send_file("+team", io.BytesIO(b"x"), name="a")
    with day.step("Remove a member who has not fetched it"):
        alice.remove_member("team", "carol")
    with day.step("Neither an outsider nor a member may do this"):
        day.refuses(carol.send, "+team", "no")
        day.refuses(bob.add_member, "team", "carol")
    with day.step("Forget the group"):
        carol.forget("+team")
    with day.step("Add them again"):
        alice.add_member("team", "carol")
    with day.step("The admin names another, and leaves"):
        alice.make_admin("team", "carol")
        alice.leave_group("team")


@pytest.fixture
def past(relay, day):
    """Alice has one of everything in her history."""
    alice, bob, carol = day.register("alice", "bob", "carol")
    alice.create_group("team", ["bob"])
    alice.create_group("left", ["bob"])
    alice.make_admin("left", "bob")
    alice.leave_group("left")
    alice.verify("bob", bob.contact("alice").safety_number)
    alice.block("carol")
    alice.mute("+team")
    day.drop(carol)
    day.settle()
    edited, deleted, erased = alice.send_many("bob", ["first", "deleted", "erased"])
    alice.send("bob", "brief", expire=600)
    theirs = bob.send("+team", "ask @alice")
    saved = bob.send_file("alice", io.BytesIO(b"x"), name="saved")
    bob.send_file("alice", io.BytesIO(b"y"), name="waiting")
    alice.fetch(saved.id, out=relay.out)
    relay.clock.now += 1
    alice.edit(edited.id, "edited")
    alice.delete(deleted.id)
    alice.delete(erased.id, local=True)
    alice.react(theirs.id, "👍")
    alice.pin(theirs.id)
    alice.send("+team", "answer", reply=theirs.id)
    alice.forward(theirs.id, "bob")
    day.settle()
    return alice, bob


def test_what_a_new_device_begins_with(relay, day, past):
    alice, _ = past
    with day.step("Link"):
        laptop = day.add(relay.link(alice, "laptop"))
    with day.step("Give it the files"):
        day.shows(alice.backfill("alice", files=True))
    with day.step("Only the first device may do these"):
        day.refuses(laptop.recovery_code)
        day.refuses(laptop.remove_device, "first")


def test_what_a_backup_holds(relay, day, past):
    alice, _ = past
    with day.step("Back up"):
        alice.backup(relay.folder / "backup", "correct horse")
    day.drop(alice)
    with day.step("Restore"):
        day.add(relay.restore(relay.folder / "backup", "restored"))


def test_looking_things_up(relay, day, past):
    alice, _ = past
    latest = alice.history()[-1]
    for conversation, options in [
        ("bob", {"limit": 2}),
        (None, {"search": "ANSWER"}),
        (None, {"sender": "bob", "files": True}),
        (None, {"pinned": True}),
        (None, {"mentions": True}),
        ("+team", {"before": latest.cursor, "limit": 1}),
        (None, {"since": latest.time}),
    ]:
        with day.step(f"History of {conversation or 'all'}, by {' and '.join(options)}"):
            day.shows([m.text or m.name for m in alice.history(conversation, **options)])
    with day.step("Lists"):
        day.shows(alice.conversations(), alice.users(), alice.waiting_files(), alice.status())
    with day.step("Peek"):
        day.shows([m.text or m.name for m in relay.read(alice, peek=True, conversation="bob")])
    with day.step("Read one"):
        day.shows(relay.read(alice, conversation="+team", count=1))


def test_invitations_that_seat_nobody(relay, day):
    alice, bob = day.register("alice", "bob")
    alice.create_group("team", ["bob"])
    alice.make_admin("team", "bob")
    alice.send("+team", "before")
    day.settle()
    revoked, expired, late, good = alice.invite(
        ["ann", "ben", "cat", "dan"], groups=["team"], expires=DAY, history=ALL
    )
    with day.step("A revoked one"):
        alice.revoke_invite(revoked.id)
        day.refuses(relay.join, revoked.code, "ann")
    with day.step("One that brings history"):
        day.add(relay.join(good.code, "dan"))
    with day.step("Its inviter was removed meanwhile"):
        bob.remove_member("team", "alice")
        day.add(relay.join(late.code, "cat"))
    with day.step("An expired one"):
        day.shows(alice.invites())
        relay.clock.now += DAY
        day.refuses(relay.join, expired.code, "ben")
