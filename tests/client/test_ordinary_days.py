"""On an ordinary day nobody is warned in vain, and no step does more work than it needs.

Each step gives the most calls to the relay, contents sent and writes to a store that it may take,
until every device has synced. Then come the notices and warnings that it must cause on them all.
"""

import io
import threading
from collections import Counter
from contextlib import contextmanager

import pytest

from ecmsg.client import Account, Warned
from ecmsg.client.store import Store
from tests.support.backfills import ALL
from tests.support.world import DAY, events, intercept


class Day:
    def __init__(self, relay, monkeypatch):
        self._relay, self.devices, self._warnings, self._work = relay, [], [], Counter()
        write = Store.write

        def count(kind, amount=1):
            if threading.current_thread() is threading.main_thread():
                self._work[kind] += amount

        def counted_call(request, send):
            count("calls")
            count("contents", sum(parcel.weight for parcel in getattr(request, "parcels", ())))
            return send()

        def counted_write(store, **options):
            count("writes")
            return write(store, **options)

        intercept(monkeypatch, counted_call)
        monkeypatch.setattr(Store, "write", counted_write)

    def listen(self, event):
        self._warnings += [event.event] if isinstance(event, Warned) else []

    def add(self, device):
        self.devices.append(device)
        return device

    def register(self, *names):
        return [self.add(self._relay.register(name, listener=self.listen)) for name in names]

    def _told(self):
        notices = (event for device in self.devices for event in events(device.history()))
        return Counter([*notices, *self._warnings])

    @contextmanager
    def step(self, calls, contents, writes, told=""):
        self._relay.clock.now += 1
        told_before = self._told()
        self._work.clear()
        yield
        self._relay.settle(*self.devices)
        work = self._work["calls"], self._work["contents"], self._work["writes"]
        self.check(work, (calls, contents, writes), self._told() - told_before, told)

    def check(self, work, most, told, expected):
        assert " ".join(name + f"*{n}" * (n > 1) for name, n in sorted(told.items())) == expected
        assert all(done <= bound for done, bound in zip(work, most, strict=True)), work


@pytest.fixture
def day(relay, monkeypatch):
    return Day(relay, monkeypatch)


def test_two_people(relay, day):
    with day.step(28, 0, 14):
        alice, bob = day.register("alice", "bob")
    with day.step(14, 2, 11):
        first = alice.send("bob", "hello", id="once")
    with day.step(3, 0, 1):
        alice.send("bob", "hello", id="once")
    with day.step(3, 0, 1):
        assert relay.texts(bob) == ["hello"]
    with day.step(6, 0, 0):
        assert relay.read(bob) == alice.outbox() == bob.fetch() == []
        assert alice.status().online
    with day.step(9, 2, 7):
        bob.send("alice", "hello", reply=first.id)
    with day.step(13, 3, 14, "edited reacted"):
        alice.edit(first.id, "edited")
        bob.react(first.id, "👍")
    with day.step(12, 2, 10, "pinned*2"):
        bob.pin(first.id)
        bob.pin(first.id)
    with day.step(10, 2, 10, "deleted"):
        alice.delete(first.id)
    with day.step(6, 0, 5):
        alice.verify("bob", bob.contact("alice").safety_number)
    with day.step(13, 2, 11, "timer_changed*2"):
        alice.mute("bob")
        alice.set_timer("bob", 60)
    with day.step(11, 3, 11):
        alice.cancel(alice.send("bob", "cancelled").id)
    with day.step(7, 1, 6):
        bob.block("alice")
        alice.send("bob", "dropped")
    with day.step(12, 4, 11):
        bob.unblock("alice")
    with day.step(5, 0, 7, "not_delivered"):
        relay.clock.now += DAY
    with day.step(4, 0, 3):
        alice.forget("bob")


def test_files_and_codes(relay, day):
    alice, bob = day.register("alice", "bob")
    (path := relay.folder / "a.txt").write_text("contents")
    with day.step(14, 1, 12):
        sent = alice.send_file("bob", path)
    with day.step(7, 1, 9):
        bob.fetch(out=relay.out)
    with day.step(16, 2, 16):
        onward = bob.forward(sent.id, "alice")
        alice.fetch_into(onward.id, io.BytesIO())
    with day.step(11, 1, 10):
        alice.cancel(alice.send_file("bob", io.BytesIO(b"x"), name="b").id)
    with day.step(3, 0, 0):
        bob.export(out=relay.folder / "export")
    with day.step(14, 0, 4, "share_fetched"):
        Account.get(alice.share(file=path).code, out=relay.out, listener=day.listen)
    with day.step(17, 1, 4):
        Account.put(alice.request().code, "text", files=[path], listener=day.listen)
    with day.step(18, 2, 2):
        token = alice.create_token("ci", ["bob"]).token
        Account.send_with_token(token, "bob", "text", file=path, listener=day.listen)
    with day.step(29, 0, 15):
        alice.revoke_token("ci")
        alice.revoke_share(alice.share("text").id)
        alice.revoke_request(alice.request().id)
        alice.revoke_invite(alice.invite()[0].id)


def test_a_group(relay, day):
    alice, bob, carol = day.register("alice", "bob", "carol")
    with day.step(17, 2, 12, "group_changed*2 one_admin"):
        alice.create_group("team", ["bob"])
    with day.step(11, 2, 7):
        first = bob.send("+team", "hello")
    with day.step(23, 7, 20, "backfill_given*2 backfilled group_changed*3"):
        alice.add_member("team", "carol", history=ALL)
    with day.step(21, 5, 21):
        bob.edit(first.id, "edited")
    with day.step(16, 4, 13):
        alice.verify("bob", bob.contact("alice").safety_number)
    with day.step(18, 6, 15, "group_changed*3"):
        alice.make_admin("team", "bob")
    with day.step(18, 4, 15, "timer_changed*3"):
        carol.set_timer("+team", 60)
        carol.rename_group("team", "crew")
    with day.step(30, 7, 15, "group_changed*3"):
        token = alice.create_token("ci", ["+team"]).token
        Account.send_with_token(token, "+team", "text", listener=day.listen)
    with day.step(23, 4, 19, "group_changed*3"):
        bob.remove_from_all_groups("carol")
    with day.step(18, 2, 13, "group_changed*2"):
        bob.leave_group("team")


def test_a_newcomer(relay, day):
    alice, bob = day.register("alice", "bob")
    alice.create_group("team", ["bob"])
    alice.set_timer("+team", 60)
    relay.settle(alice, bob)
    with day.step(5, 0, 2):
        [invitation] = alice.invite(["dave"], groups=["team"])
    with day.step(50, 11, 41, "group_changed*3 joined*2 timer_changed"):
        dave = day.add(relay.join(invitation.code, "dave", listener=day.listen))
    with day.step(13, 4, 10):
        dave.send("+team", "hello")
    with day.step(17, 4, 14, "group_changed*3"):
        dave.leave_group("team")
    day.devices.remove(bob)
    with day.step(14, 2, 16, "group_changed"):
        bob.unregister()
    with day.step(7, 2, 12, "nobody_else"):
        alice.send("+team", "alone")


def test_a_second_device_and_a_restore(relay, day):
    alice, bob = day.register("alice", "bob")
    alice.create_group("team", ["bob"])
    laptop = day.add(relay.link(alice, "laptop"))
    relay.settle(*day.devices)
    with day.step(20, 6, 16):
        first = laptop.send("bob", "hello")
    with day.step(14, 4, 11):
        bob.send("+team", "hello")
    with day.step(11, 2, 7):
        relay.read(alice)
    with day.step(15, 4, 17):
        alice.edit(first.id, "edited")
    with day.step(10, 0, 11, "group_changed"):
        laptop.verify("bob", bob.contact("alice").safety_number)
        laptop.rename_group("team", "crew")
    with day.step(13, 2, 13):
        laptop.delete(first.id, local=True)
    day.devices.remove(laptop)
    with day.step(14, 2, 13):
        alice.remove_device("laptop")
    day.devices.remove(alice)
    with day.step(35, 6, 29, "group_changed*2 new_device*2 record_read"):
        alice.backup(relay.folder / "backup", "correct horse")
        day.add(relay.restore(relay.folder / "backup", "restored"))
