"""Real accounts and a real relay, through every fault at once."""

import tempfile
from collections import Counter
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, rule

from ecmsg.client.store.database import Database
from ecmsg.client.sync import prekeys
from ecmsg.errors import TryLater
from tests.support.world import DAY, World, database, flipped, intercept, received

NAMES = ("alice", "bob", "carol")
picks = st.integers(0, 11)


class Crash(BaseException):
    pass


class Delivery(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.patch = pytest.MonkeyPatch()
        self.patch.setattr(prekeys, "STOCK", 4)
        self.folder = tempfile.TemporaryDirectory()
        self.world = World(Path(self.folder.name))
        curves = ("Curve25519", "P-256", "Curve25519")
        self.devices = [self.world.register(n, curve=c) for n, c in zip(NAMES, curves, strict=True)]
        self.links = 0
        self.count = 0
        self.copies = set()
        self.overheard = []
        # Texts that a device had stored when the user rolled it back or removed it.
        self.discarded = {name: set() for name in NAMES}

    def device(self, pick):
        return self.devices[pick % len(self.devices)]

    def swap(self, old, new):
        self.devices[self.devices.index(old)] = new

    def act(self, account, pick):
        self.count += 1
        others = [name for name in NAMES if name != account.name]
        account.send(others[pick % 2], f"message {self.count}")

    @rule(pick=picks, to=picks, count=st.integers(1, 3))
    def send(self, pick, to, count):
        for _ in range(count):
            self.act(self.device(pick), to)

    @rule(pick=picks)
    def read(self, pick):
        self.world.read(self.device(pick))

    @rule(
        pick=picks, at=picks, how=st.sampled_from(["drop", "double", "reverse", "alter", "replay"])
    )
    def meddle(self, pick, at, how):
        waiting = [(device, self.world.take(device)) for device in self.devices]
        with_mail = [entry for entry in waiting if entry[1]] or waiting
        device, letters = with_mail[pick % len(with_mail)]
        self.overheard += [(device.name, letter) for letter in letters]
        if how == "replay":
            letters += [letter for name, letter in self.overheard if name == device.name]
        elif letters:
            sender, wire = letters[at := at % len(letters)]
            if how == "reverse":
                letters.reverse()
            else:
                changed = {"double": [(sender, wire)] * 2, "alter": [(sender, flipped(wire, 150))]}
                letters[at : at + 1] = changed.get(how, [])
        for device, letters in waiting:
            self.world.put(device, letters)

    @rule(pick=picks, to=picks, step=st.integers(1, 12))
    def crash(self, pick, to, step):
        """Die just before a commit, or just after a call."""
        account, real, left = self.device(pick), Database.query, [step]

        def tick():
            left[0] -= 1
            if left[0] <= 0:
                raise Crash

        def query(store, sql, *values, **options):
            if sql == "COMMIT":
                tick()
            return real(store, sql, *values, **options)

        with pytest.MonkeyPatch.context() as patch, suppress(Crash):
            patch.setattr(Database, "query", query)
            intercept(patch, lambda request, send: (send(), tick())[0])
            self.act(account, to)
        self.swap(account, self.world.reopen(account))

    @rule(pick=picks, to=picks)
    def send_while_the_relay_restarts(self, pick, to):
        self.world.stop()
        self.act(self.device(pick), to)
        self.world.start()

    @rule(pick=picks)
    def copy_or_put_back(self, pick):
        account = self.device(pick)
        copy = f"copy-of-{self.world.home_of(account).name}"
        if copy in self.copies:
            self.discarded[account.name].update(received(account))
            self.swap(account, self.world.put_back(account, copy))
        else:
            self.copies.add(copy)
            self.swap(account, self.world.copy_home(account, copy))

    @rule(seconds=st.sampled_from([-DAY, -7200, 200, 7200, 31 * DAY, 70 * DAY]))
    def jump(self, seconds):
        self.world.clock.now += seconds
        self.world.sweep()

    @rule(pick=picks)
    def link_or_revoke(self, pick):
        account = self.device(pick)
        primary = self.devices[NAMES.index(account.name)]
        if account is not primary:
            self.discarded[account.name].update(received(account))
            primary.remove_device(self.world.home_of(account).name)
            self.devices.remove(account)
        elif self.links < 2:
            self.links += 1
            self.devices.append(self.world.link(primary, f"linked{self.links}"))

    def teardown(self):
        try:
            self.check()
        finally:
            self.world.close()
            self.folder.cleanup()
            self.patch.undo()

    def check(self):
        for _ in range(4):
            self.world.settle(*self.devices)
            self.world.clock.now += 2 * DAY
        quiet = self.world.deposits()
        with suppress(TryLater):
            self.world.settle(*self.devices)
        assert self.world.deposits() == quiet, "the traffic goes on"
        stored = {name: set(texts) for name, texts in self.discarded.items()}
        for device in self.devices:
            texts = Counter(m.text for m in device.history() if m.kind == "text")
            assert set(texts.values()) <= {1}, "a message is stored twice"
            stored[device.name].update(received(device))
        for device in self.devices:
            own = database(device).column("SELECT lower(hex(id)) FROM outbox")
            for message in device.history():
                if message.outgoing and message.status != "failed":
                    assert message.id not in own, "a message is stuck"
                    if message.status == "delivered" or not self.links:
                        assert message.text in stored[message.to], "a message is lost"


TestDelivery = Delivery.TestCase
TestDelivery.settings = settings(max_examples=15, stateful_step_count=30)
