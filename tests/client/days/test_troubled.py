"""Days on which something is lost, stale or refused. Mending it must disturb nobody else."""

import io

import pytest

from ecmsg.client import Account
from ecmsg.client.files import room
from ecmsg.protocol import calls
from ecmsg.protocol.files import CHUNK_SIZE
from ecmsg.server import backup
from ecmsg.server.storage import Location
from tests.support.contents import noise
from tests.support.world import DAY, cut_at, flipped

pytestmark = pytest.mark.slow


@pytest.fixture
def pair(day):
    alice, bob = day.register("alice", "bob")
    alice.send("bob", "hello")
    day.settle()
    return alice, bob


@pytest.fixture
def team(day):
    alice, bob, carol = day.register("alice", "bob", "carol")
    alice.create_group("team", ["bob", "carol"])
    day.settle()
    bob.send("+team", "hello")
    day.settle()
    return alice, bob, carol


def test_a_relay_that_mishandles_mail(relay, day, pair):
    alice, bob = pair
    with day.step("It delivers a text twice"):
        alice.send("bob", "twice")
        relay.put(bob, relay.take(bob) * 2)
    with day.step("It loses a text, and the next shows the gap"):
        alice.send("bob", "lost")
        relay.take(bob)
        alice.send("bob", "next")
    with day.step("An edit overtakes its text"):
        alice.edit(alice.send("bob", "overtaken").id, "edited")
        relay.put(bob, relay.take(bob)[::-1])
    with day.step("It alters a text"):
        alice.send("bob", "altered")
        relay.put(bob, [(sender, flipped(body, -1)) for sender, body in relay.take(bob)])
    with day.step("With no receipt, that is sent again"):
        relay.clock.now += DAY
    with day.step("It loses a file"):
        file = alice.send_file("bob", io.BytesIO(b"x"), name="a")
        relay.sql("DELETE FROM claims")
        bob.sync()
        day.refuses(bob.fetch_into, file.id, io.BytesIO())


def test_mail_that_cannot_go(relay, day, pair):
    alice, bob = pair
    with day.step("An unknown name"):
        day.refuses(alice.send, "carol", "refused")
        early = alice.send("carol", "early", flush=False)
    with day.step("It registers, and the text is tried again"):
        day.register("carol")
        day.shows(alice.retry(early.id))
    with day.step("Queue, edit and delete before anything leaves"):
        first, second = (alice.send("bob", text, flush=False) for text in ("first", "second"))
        alice.edit(first.id, "edited", flush=False)
        alice.delete(second.id, flush=False)
    relay.start("mailbox-envelopes=2", "file-size=1000")
    with day.step("A full mailbox", away=[bob]):
        alice.send_many("bob", ["1", "2", "3"])
        day.shows(alice.status())
    with day.step("Its reader comes back"):
        pass
    with day.step("A file over the limit"):
        day.refuses(alice.send_file, "bob", io.BytesIO(bytes(2000)), name="large")
    with day.step("A weak curve"):
        [walt] = day.register("walt", curve="P-192")
        walt.send("alice", "weak")
    with day.step("Allow it"):
        alice.trust("walt", allow_weak_curve=True)


def test_a_changed_key(relay, day, team):
    alice, bob, carol = team
    alice.verify("bob", bob.contact("alice").safety_number)
    alice.delete(alice.send("bob", "for the old key").id)
    day.settle()
    day.drop(bob)
    with day.step("The operator removes an account"):
        relay.remove("bob")
        alice.send("+team", "who is there?")
    with day.step("Somebody takes the name, and writes"):
        bob = day.add(relay.register("bob", home="new-bob", listener=day.listen))
        bob.send("alice", "it is me")
    with day.step("Nothing goes to the new key"):
        day.refuses(alice.send, "bob", "is it?")
    with day.step("Trust it"):
        alice.trust("bob", number=bob.contact("alice").safety_number)
    with day.step("Seat it in the group"):
        alice.add_member("team", "bob")
    with day.step("A member who has not trusted it writes"):
        carol.send("+team", "hello again")


def test_a_folder_that_is_put_back(relay, day, pair):
    alice, bob = pair
    first, second = alice.send_many("bob", ["first", "second"])
    day.settle()
    bob = day.add(relay.copy_home(bob, "copy"))
    alice.edit(first.id, "edited")
    alice.delete(second.id)
    alice.send("bob", "after the copy")
    day.settle()
    alice.set_timer("bob", 600)
    day.settle()
    with day.step("Put it back"):
        bob = day.add(relay.put_back(bob, "copy"))
    with day.step("Write on"):
        bob.send("alice", "back")


def test_a_recovery(relay, day, team):
    alice, bob, _ = team
    alice.block("carol")
    alice.pin(alice.send("bob", "private").id)
    day.settle()
    code = alice.recovery_code()
    day.drop(alice)
    with day.step("Recover the account"):
        new = day.add(relay.recover(code, "new", listener=day.listen))
    with day.step("The old device is out"):
        day.refuses(alice.sync)
    with day.step("A contact gives the past"):
        day.shows(bob.backfill("alice"))
    with day.step("Write to the group"):
        new.send("+team", "back")


def test_an_old_backup(relay, day, pair):
    alice, _ = pair
    laptop = day.link(alice, "laptop")
    regretted = alice.send("bob", "regretted")
    day.settle()
    alice.send("bob", "unsent", flush=False)
    alice.backup(relay.folder / "backup", "correct horse")
    day.settle()
    alice.delete(regretted.id)
    alice.create_group("team", ["bob"])
    day.settle()
    day.drop(alice)
    with day.step("Restore it, beside a linked device"):
        restored = day.add(relay.restore(relay.folder / "backup", "restored"))
    with day.step("A day passes"):
        relay.clock.now += DAY
    day.drop(restored)
    with day.step("The linked device becomes the first"):
        code = restored.recovery_code()
        laptop.close()
        day.add(relay.recover(code, "laptop"))


def test_a_relay_that_is_restored(relay, day, pair):
    alice, _ = pair
    token = alice.create_token("ci", ["bob"]).token
    backup.write(Location(relay.folder / "relay"), relay.folder / "relay.zip")
    alice.revoke_token("ci")
    alice.mute("bob")
    [carol] = day.register("carol")
    carol.send("alice", "newcomer")
    day.settle()
    alice.send("bob", "in the lost mailbox")
    backup.restore(Location(relay.folder / "restored"), relay.folder / "relay.zip")
    relay.start(data="restored")
    with day.step("Everybody comes back"):
        pass
    with day.step("The token stays revoked"):
        day.refuses(Account.send_with_token, token, "bob", "no", **day.options)
    with day.step("A day passes"):
        relay.clock.now += DAY


def test_group_changes_that_cross(relay, day, team):
    alice, bob, carol = team
    [dave] = day.register("dave")
    alice.make_admin("team", "bob")
    day.settle()
    with day.step("A member misses a change, and writes"):
        alice.add_member("team", "dave")
        relay.take(carol)
        carol.send("+team", "behind")
    with day.step("A member misses a timer, which the next text shows"):
        alice.set_timer("+team", 600)
        relay.take(carol)
        bob.send("+team", "timed")
    with day.step("One admin promotes a member whom the other removes"):
        alice.make_admin("team", "carol")
        late = relay.take(bob)
        bob.remove_member("team", "carol")
        relay.put(bob, late)
    with day.step("A member who is being removed writes"):
        alice.remove_member("team", "dave")
        late = relay.take(dave)
        dave.send("+team", "too late")
        relay.put(dave, late)


def test_a_long_absence(relay, day, pair):
    alice, bob = pair
    token = alice.create_token("ci", ["bob"]).token
    with day.step("Mail waits", away=[bob]):
        alice.send("bob", "waits")
        alice.send_file("bob", io.BytesIO(b"x"), name="a")
        Account.send_with_token(token, "bob", "from a job", **day.options)
    with day.step("A day later, the relay still holds it", away=[bob]):
        relay.clock.now += DAY
    with day.step("The relay drops it", away=[bob]):
        relay.clock.now += 31 * DAY
        relay.sweep()
    with day.step("Its reader comes back"):
        pass


def test_a_large_file_on_a_bad_line(relay, day, pair, monkeypatch):
    alice, bob = pair
    (path := relay.folder / "large").write_bytes(noise(2 * CHUNK_SIZE))
    monkeypatch.setattr(calls, "MAX_RUN", 1)
    with monkeypatch.context() as patch:
        cut_at(patch, calls.PutChunks, 0)
        with day.step("The upload is cut before its first chunk", away=[alice]):
            file = alice.send_file("bob", path, id="large", expire=600)
        with day.step("It is cut again, and not announced again", away=[alice]):
            day.refuses(alice.sync)
        with day.step("A reader who does not wait leaves its preoffer alone", away=[alice]):
            relay.read(bob)
    with day.step("A command with its id goes on with it, and keeps its timer"):
        alice.send_file("bob", path, id="large")
    with monkeypatch.context() as patch, day.step("The download is cut"):
        cut_at(patch, calls.GetChunks, 1)
        day.refuses(bob.fetch, file.id, out=relay.out)
    with day.step("The relay loses the file"):
        relay.sql("DELETE FROM claims")
        bob.fetch(file.id, out=relay.out)
    with monkeypatch.context() as patch, day.step("It is tried again, and cut again", away=[alice]):
        cut_at(patch, calls.PutChunks, 1)
        alice.retry(file.id)
    with day.step("The line recovers"):
        pass
    with day.step("Fetch it"):
        bob.fetch(file.id, out=relay.out)


def test_a_full_disk_and_no_relay(relay, day, pair, monkeypatch):
    alice, bob = pair
    with monkeypatch.context() as patch:
        patch.setattr(room, "for_mail", lambda folder: False)
        with day.step("A full disk is no trouble while no mail waits"):
            pass
        with day.step("Mail waits at the relay, and still leaves", away=pair):
            alice.send("bob", "waits")
            day.refuses(bob.sync)
            bob.send("alice", "leaves")
    with day.step("There is room again"):
        pass
    with day.step("The relay is away", away=pair):
        relay.stop()
        text = alice.send("bob", "queued")
        alice.send_file("bob", io.BytesIO(b"x"), name="a")
        alice.react(text.id, "👍")
        alice.cancel(alice.send("bob", "cancelled").id)
        alice.set_timer("bob", 600)
        day.shows(alice.status())
        relay.start()
    with day.step("It is back"):
        pass


def test_a_token_whose_owner_is_removed(relay, day, team):
    alice, bob, _ = team
    alice.make_admin("team", "bob")
    alice.set_timer("+team", 600)
    token = alice.create_token("ci", ["+team"]).token
    day.settle()
    with day.step("Its mail crosses a member's removal"):
        Account.send_with_token(token, "+team", "crossing", **day.options)
        bob.remove_member("team", "carol")
    with day.step("Remove its owner"):
        day.shows(bob.remove_from_all_groups("alice"))
    with day.step("It has ended there"):
        day.refuses(Account.send_with_token, token, "+team", "no", **day.options)
    with day.step("Its owner unregisters"):
        day.drop(alice)
        alice.unregister()
        day.refuses(Account.send_with_token, token, "+team", "no", **day.options)


def test_own_devices_that_cross(relay, day, team):
    alice, bob, _ = team
    laptop = day.link(alice, "laptop")
    text = alice.send("+team", "first")
    day.settle()
    with day.step("Both edit one text"):
        alice.edit(text.id, "by the first", flush=False)
        relay.clock.now += 1
        laptop.edit(text.id, "by the laptop")
    with day.step("The laptop misses a delete and a change of the members"):
        alice.delete(text.id)
        alice.remove_member("team", "carol")
        relay.take(laptop)
        laptop.send("+team", "behind")
    with day.step("A contact's mail is for a removed device"):
        bob.send("alice", "for both")
        day.drop(laptop)
        alice.remove_device("laptop")
        day.refuses(laptop.sync)


def test_changes_to_what_is_not_here(relay, day, pair):
    alice, bob = pair
    erased, deleted = alice.send_many("bob", ["erased", "deleted"])
    day.settle()
    bob.delete(erased.id, local=True)
    with day.step("Change a text that its reader has erased"):
        alice.edit(erased.id, "edited")
        alice.react(erased.id, "👍")
        alice.pin(erased.id)
    with day.step("A reaction and a pin cross a delete"):
        bob.react(deleted.id, "👍", flush=False)
        bob.pin(deleted.id, flush=False)
        alice.delete(deleted.id)
    with day.step("A delete overtakes its file"):
        alice.delete(alice.send_file("bob", io.BytesIO(b"x"), name="a").id)
        relay.put(bob, relay.take(bob)[::-1])
    with day.step("A pin and an answer overtake their text"):
        text = alice.send("bob", "overtaken")
        alice.pin(text.id)
        alice.send("bob", "answer", reply=text.id)
        relay.put(bob, relay.take(bob)[::-1])
    with day.step("Only what can be changed is"):
        day.refuses(bob.edit, text.id, "not mine")
        day.refuses(alice.edit, deleted.id, "gone")
        day.refuses(alice.cancel, text.id)
        day.refuses(alice.retry, text.id)
        day.refuses(alice.forward, deleted.id, "bob")
        day.refuses(bob.fetch, text.id)


def test_a_blocked_admin(relay, day, team):
    alice, bob, carol = team
    alice.send_file("carol", io.BytesIO(b"x"), name="a")
    carol.send_file("alice", io.BytesIO(b"y"), name="b")
    day.settle()
    with day.step("Block, with a file waiting each way"):
        carol.block("alice")
    with day.step("What they say and set is dropped"):
        alice.send("+team", "unheard")
        alice.send_file("+team", io.BytesIO(b"z"), name="c")
        alice.set_timer("+team", 600)
    with day.step("Another member's text brings the timer"):
        bob.send("+team", "timed")
    with day.step("Their change of the members counts"):
        alice.make_admin("team", "bob")
    with day.step("Unblock"):
        carol.unblock("alice")


def test_a_member_who_is_away(relay, day, team):
    alice, bob, carol = team
    laptop = day.link(bob, "laptop")
    with day.step("Much happens meanwhile", away=[carol, laptop]):
        text = alice.send("+team", "first")
        alice.edit(text.id, "edited")
        bob.sync()
        bob.react(text.id, "👍")
        bob.rename_group("team", "crew")
        bob.mute("+crew")
        alice.set_timer("+team", 7 * DAY)
    with day.step("The relay drops it all", away=[alice, bob, carol, laptop]):
        relay.clock.now += 31 * DAY
        relay.sweep()
    with day.step("They come back"):
        pass
    with day.step("The laptop leaves the group for both"):
        laptop.leave_group("crew")
