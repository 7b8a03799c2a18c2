"""On an ordinary day nobody is warned in vain, and no step does more than it needs to."""

import io

from ecmsg.client import Account
from tests.support.backfills import ALL
from tests.support.world import DAY


def test_two_people(relay, day):
    with day.step("Register"):
        alice, bob = day.register("alice", "bob")
    with day.step("A first text"):
        first = alice.send("bob", "hello", id="once")
    with day.step("The same id again"):
        alice.send("bob", "hello", id="once")
    with day.step("Read it"):
        assert relay.texts(bob) == ["hello"]
    with day.step("Nothing is new"):
        assert relay.read(bob) == alice.outbox() == bob.fetch() == []
        assert alice.status().online
    with day.step("A reply"):
        bob.send("alice", "hello", reply=first.id)
    with day.step("An edit and a reaction"):
        alice.edit(first.id, "edited")
        bob.react(first.id, "👍")
    with day.step("Pin twice"):
        bob.pin(first.id)
        bob.pin(first.id)
    with day.step("Delete"):
        alice.delete(first.id)
    with day.step("Verify"):
        alice.verify("bob", bob.contact("alice").safety_number)
    with day.step("Mute, and set a timer"):
        alice.mute("bob")
        alice.set_timer("bob", 60)
    with day.step("Cancel a text"):
        alice.cancel(alice.send("bob", "cancelled").id)
    with day.step("Write to somebody who has blocked us"):
        bob.block("alice")
        alice.send("bob", "dropped")
    with day.step("Unblock"):
        bob.unblock("alice")
    with day.step("A day passes"):
        relay.clock.now += DAY
    with day.step("Forget"):
        alice.forget("bob")


def test_files_and_codes(relay, day):
    alice, bob = day.register("alice", "bob")
    (path := relay.folder / "a.txt").write_text("contents")
    with day.step("Send a file"):
        sent = alice.send_file("bob", path)
    with day.step("Fetch it"):
        bob.fetch(out=relay.out)
    with day.step("Forward it"):
        onward = bob.forward(sent.id, "alice")
        alice.fetch_into(onward.id, io.BytesIO())
    with day.step("Cancel a file"):
        alice.cancel(alice.send_file("bob", io.BytesIO(b"x"), name="b").id)
    with day.step("Export"):
        bob.export(out=relay.folder / "export")
    with day.step("A share"):
        Account.get(alice.share(file=path).code, out=relay.out, **day.options)
    with day.step("A request"):
        Account.put(alice.request().code, "text", files=[path], **day.options)
    with day.step("A token"):
        token = alice.create_token("ci", ["bob"]).token
        Account.send_with_token(token, "bob", "text", file=path, **day.options)
    with day.step("Revoke each kind of code"):
        alice.revoke_token("ci")
        alice.revoke_share(alice.share("text").id)
        alice.revoke_request(alice.request().id)
        alice.revoke_invite(alice.invite()[0].id)


def test_a_group(relay, day):
    alice, bob, carol = day.register("alice", "bob", "carol")
    with day.step("Create"):
        alice.create_group("team", ["bob"])
    with day.step("A member writes"):
        first = bob.send("+team", "hello")
    with day.step("Add a member, with history"):
        alice.add_member("team", "carol", history=ALL)
    with day.step("Edit what was backfilled"):
        bob.edit(first.id, "edited")
    with day.step("An admin verifies"):
        alice.verify("bob", bob.contact("alice").safety_number)
    with day.step("A second admin"):
        alice.make_admin("team", "bob")
    with day.step("A timer, and a new name"):
        carol.set_timer("+team", 60)
        carol.rename_group("team", "crew")
    with day.step("A token"):
        token = alice.create_token("ci", ["+team"]).token
        Account.send_with_token(token, "+team", "text", **day.options)
    with day.step("Remove from all groups"):
        bob.remove_from_all_groups("carol")
    with day.step("An admin leaves"):
        bob.leave_group("team")


def test_a_newcomer(relay, day):
    alice, bob = day.register("alice", "bob")
    alice.create_group("team", ["bob"])
    alice.set_timer("+team", 60)
    relay.settle(alice, bob)
    with day.step("Invite"):
        [invitation] = alice.invite(["dave"], groups=["team"])
    with day.step("Join"):
        dave = day.add(relay.join(invitation.code, "dave", listener=day.listen))
    with day.step("The newcomer writes"):
        dave.send("+team", "hello")
    with day.step("The newcomer leaves"):
        dave.leave_group("team")
    day.drop(bob)
    with day.step("A member unregisters"):
        bob.unregister()
    with day.step("Write to nobody"):
        alice.send("+team", "alone")


def test_a_second_device_and_a_restore(relay, day):
    alice, bob = day.register("alice", "bob")
    alice.create_group("team", ["bob"])
    laptop = day.link(alice, "laptop")
    with day.step("The laptop writes"):
        first = laptop.send("bob", "hello")
    with day.step("A member writes"):
        bob.send("+team", "hello")
    with day.step("Read on one device"):
        relay.read(alice)
    with day.step("Edit from the other device"):
        alice.edit(first.id, "edited")
    with day.step("Verify, and rename"):
        laptop.verify("bob", bob.contact("alice").safety_number)
        laptop.rename_group("team", "crew")
    with day.step("Erase"):
        laptop.delete(first.id, local=True)
    day.drop(laptop)
    with day.step("Remove the laptop"):
        alice.remove_device("laptop")
    day.drop(alice)
    with day.step("Restore a backup"):
        alice.backup(relay.folder / "backup", "correct horse")
        day.add(relay.restore(relay.folder / "backup", "restored"))
