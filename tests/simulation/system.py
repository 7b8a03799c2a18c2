"""Five people with real accounts on a real relay, and all that can be done to them."""

import io
import shutil
from collections import defaultdict
from contextlib import closing, contextmanager, suppress

import pytest
from cryptography.hazmat.primitives.kdf import argon2

from ecmsg.client.actions import devices
from ecmsg.client.store.database import Database
from ecmsg.client.sync import prekeys
from ecmsg.errors import InvalidInput, Refused, TryLater
from tests.simulation.history import PEOPLE
from tests.support.world import World, device_id, flipped, intercept

NOW = 1_800_000_000
PASSPHRASE = "correct horse"


class Crash(BaseException):
    pass


@contextmanager
def stage(folder):
    """Yields a function that starts a system. Each begins as a copy of the same one."""
    with pytest.MonkeyPatch.context() as patch:
        real = argon2.Argon2id
        cheap = {"iterations": 1, "memory_cost": 128}
        patch.setattr(argon2, "Argon2id", lambda **costs: real(**costs | cheap))
        patch.setattr(prekeys, "STOCK", 4)
        patch.setattr(devices, "_POLL_SECONDS", 0.01)
        port = _first_day(folder / "start")

        @contextmanager
        def start():
            shutil.rmtree(folder / "now", ignore_errors=True)
            shutil.copytree(folder / "start", folder / "now")
            with closing(World(folder / "now", NOW, port)) as world:
                yield System(world)

        yield start


def _first_day(folder):
    with closing(World(folder, NOW)) as world:
        people = {name: world.register(name) for name in PEOPLE}
        alice, bob = people["alice"], people["bob"]
        laptop = world.link(bob, "bob2")
        alice.create_group("team", ["bob", "carol", "dave"])
        alice.make_admin("team", "bob")
        for account in people.values():
            if account.name != "erin":
                account.send("+team", f"hello from {account.name}")
        world.settle(laptop, *people.values())
        for name, account in people.items():
            world.read(account)
            account.backup(folder / f"{name}.backup", PASSPHRASE)
    for name in (*PEOPLE, "bob2"):
        shutil.copytree(folder / name, folder / f"{name}.copy")
    shutil.copytree(folder / "relay", folder / "relay.copy")
    return world.port


class System:
    """A method for each kind of step. The attributes record what the checks need to know."""

    def __init__(self, world):
        self.world = world
        self.devices = {name: world.open(None, home=name) for name in (*PEOPLE, "bob2")}
        self.count = 0
        self.delayed = []
        self.happened = set()
        # What each person's devices have held at any time, and who has lost a store.
        self.stored = defaultdict(set)
        self.forgetful = set()
        self.blocked = set()
        self.erased = set()
        # The last change of each thing: its value, its device, and that device's cursor then.
        self.changes = {}
        # By device, the members and devices that its store has heard to be gone.
        self.heard = defaultdict(set)
        self.added_anew = set()
        self.unlinked = set()
        self.cursors = defaultdict(int)
        self.known_ids = defaultdict(set)

    def run(self, step, observe):
        kind, *arguments = step
        self.world.clock.now += 1
        self.count += 1
        if arguments and kind not in ("meddle", "jump") and arguments[0] not in self.devices:
            arguments[0] = arguments[0].removesuffix("2")
        # As for a user, some commands are refused: by one who is no admin, say.
        with suppress(InvalidInput):
            getattr(self, kind)(*arguments)
            self.happened.add(kind)
        for device in self.devices if kind == "settle" else {*arguments[:1]} & self.devices.keys():
            observe(self, device)

    def group(self, device, title):
        """The device's own name for the group, and its id."""
        named = [g for g in self.devices[device].groups() if g.name.split("-")[0] == title]
        if not named:
            raise InvalidInput("no such group")
        return max(named, key=lambda group: (group.joined, group.name))

    def conversation(self, device, to):
        return f"+{self.group(device, to[1:]).name}" if to[0] == "+" else to

    def note_change(self, device, thing, value):
        account = self.devices[device]
        latest = account.history(limit=1)
        self.changes[thing] = value, account, latest[0].cursor if latest else 0

    # What users do

    def send(self, device, to):
        self.devices[device].send(self.conversation(device, to), f"text {self.count}")

    def send_keyed(self, device, to):
        """A script that is run again, and leaves no key in a conversation with a timer."""
        account, to = self.devices[device], self.conversation(device, to)
        if "timer" not in self.happened and device in PEOPLE and to[0] != "+":
            account.send(to, f"keyed {device} {to}", id=to)

    def send_file(self, device, to):
        source, to = io.BytesIO(b"data"), self.conversation(device, to)
        self.devices[device].send_file(to, source, name=f"file {self.count}")

    def read(self, device):
        self.world.read(self.devices[device])

    def latest(self, device, *, own=False):
        account = self.devices[device]
        said = [m for m in account.history() if m.kind != "notice" and not m.deleted]
        if found := [message for message in said if message.sender == account.name or not own]:
            return found[-1]
        raise InvalidInput("no such message")

    def edit(self, device):
        self.devices[device].edit(self.latest(device, own=True).id, f"edit {self.count}")

    def delete(self, device):
        self.devices[device].delete(self.latest(device, own=True).id)

    def react(self, device):
        self.devices[device].react(self.latest(device).id, [None, "👍", "🎉"][self.count % 3])

    def reply(self, device):
        message = self.latest(device)
        self.devices[device].send(message.conversation, f"reply {self.count}", reply=message.id)

    def erase(self, device):
        account, message = self.devices[device], self.latest(device)
        self.stored[account.name].add(message.id)
        account.delete(message.id, local=True)
        self.erased.add((account.name, message.id))

    def mute(self, device, to):
        self.devices[device].mute(self.conversation(device, to), [None, 0][self.count % 2])

    def timer(self, device, to, seconds):
        account = self.devices[device]
        account.set_timer(self.conversation(device, to), seconds)
        where = self.group(device, to[1:]).id if to[0] == "+" else frozenset((account.name, to))
        self.note_change(device, ("timer", where), seconds)

    def block(self, device, name):
        self.devices[device].block(name)
        self.blocked |= {self.devices[device].name, name}
        self.note_change(device, ("block", self.devices[device].name, name), True)

    def unblock(self, device, name):
        self.devices[device].unblock(name)
        self.note_change(device, ("block", self.devices[device].name, name), False)

    def verify(self, device, name):
        account = self.devices[device]
        account.verify(name, account.contact(name).safety_number)

    def create(self, device, title, *members):
        if "create" not in self.happened:
            self.devices[device].create_group(title, members)

    def add(self, device, title, name):
        account, group = self.devices[device], self.group(device, title)
        account.sync()
        seat = account._store.read().groups.by_alias(group.name).roster.seat(name)
        if name not in self.group(device, title).members:
            account.add_member(group.name, name)
            self.added_anew |= {(group.id, name)} if seat else set()
            self.note_change(device, ("seat", group.id, name), "member")

    def remove(self, device, title, name):
        group = self.group(device, title)
        if name != self.devices[device].name:
            self.devices[device].remove_member(group.name, name)
            self.note_change(device, ("seat", group.id, name), "gone")

    def promote(self, device, title, name):
        group = self.group(device, title)
        self.devices[device].make_admin(group.name, name)
        self.note_change(device, ("seat", group.id, name), "admin")

    def leave(self, device, title):
        account, group = self.devices[device], self.group(device, title)
        account.sync()
        if self.group(device, title).joined:
            account.leave_group(group.name)
            self.note_change(device, ("seat", group.id, account.name), "gone")

    def link(self, person):
        if f"{person}2" not in self.devices and not self.unlinked:
            shutil.rmtree(self.world.folder / f"{person}2", ignore_errors=True)
            self.devices[f"{person}2"] = self.world.link(self.devices[person], f"{person}2")

    def unlink(self, person):
        if laptop := self.devices.get(f"{person}2"):
            id_ = device_id(laptop)
            self.devices[person].remove_device(id_.hex())
            self.unlinked.add((person, id_))
            self.lose(f"{person}2")

    def backup(self, device):
        if device in PEOPLE:
            path = self.world.folder / f"{device}.backup"
            self.devices[device].backup(path, PASSPHRASE, overwrite=True)

    # What goes wrong

    def lose(self, device):
        account = self.devices.pop(device)
        self.stored[account.name] |= {message.id for message in account.history()}
        self.forgetful.add(account.name)
        self.heard.pop(device, None)
        self.changes = {k: v for k, v in self.changes.items() if v[1] is not account} | {
            thing: (None, None, 0) for thing, v in self.changes.items() if v[1] is account
        }
        account.close()
        return account

    def restore(self, person):
        self.lose(person)
        for home in (person, f"{person}.copy"):
            shutil.rmtree(self.world.folder / home, ignore_errors=True)
        self.devices[person] = self.world.restore(self.world.folder / f"{person}.backup", person)
        self.drop_unlisted(person)

    def drop_unlisted(self, person):
        """A backup and a relay that are both older than a link end that device."""
        laptop = self.devices.get(f"{person}2")
        if laptop and device_id(laptop).hex() not in {d.id for d in self.devices[person].devices()}:
            self.lose(f"{person}2")

    def reopened(self, device, account):
        old, self.devices[device] = self.devices[device], account
        for thing, (value, by, cursor) in self.changes.items():
            self.changes[thing] = value, account if by is old else by, cursor

    def copy(self, device):
        self.reopened(device, self.world.copy_home(self.devices[device], f"{device}.copy"))

    def put_back(self, device):
        if (self.world.folder / f"{device}.copy").exists():
            self.devices[device] = self.world.put_back(self.lose(device), f"{device}.copy")

    def crash(self, device, to):
        """Die just before a commit, or just after a call."""
        real, left = Database.query, [self.count % 7]

        def tick():
            left[0] -= 1
            if left[0] < 0:
                raise Crash

        def query(db, sql, *values, **options):
            if sql == "COMMIT":
                tick()
            return real(db, sql, *values, **options)

        with pytest.MonkeyPatch.context() as patch, suppress(Crash):
            patch.setattr(Database, "query", query)
            intercept(patch, lambda request, send: (send(), tick())[0])
            self.send(device, to)
        self.reopened(device, self.world.reopen(self.devices[device]))

    def meddle(self, whom, how):
        for device in (d for d in self.devices if whom in (d, "everybody")):
            letters = self.world.take(self.devices[device])
            if how in ("delay", "repeat"):
                self.delayed.append((device_id(self.devices[device]), letters))
            altered = [(sender, flipped(wire, 150)) for sender, wire in letters[:1]] + letters[1:]
            kept = {"repeat": letters * 2, "reverse": letters[::-1], "alter": altered}
            self.world.put(self.devices[device], kept.get(how, []))

    def save_relay(self):
        self.copy_relay("relay", "relay.copy")

    def roll_back(self):
        self.copy_relay("relay.copy", "relay")

    def copy_relay(self, source, target):
        self.world.stop()
        shutil.rmtree(self.world.folder / target)
        shutil.copytree(self.world.folder / source, self.world.folder / target)
        self.world.start()
        for name in PEOPLE:  # As its users' next commands would, first devices first.
            with suppress(TryLater, Refused):
                self.devices[name]._uplink.line()

    def jump(self, seconds):
        self.happened |= {"jump back"} if seconds < 0 else set()
        self.world.clock.now += seconds
        self.world.sweep()

    def settle(self):
        self.world.settle(*self.devices.values())

    def release_delayed(self):
        present = {device_id(account): account for account in self.devices.values()}
        for id_, letters in self.delayed:
            if id_ in present:
                self.world.put(present[id_], letters)
