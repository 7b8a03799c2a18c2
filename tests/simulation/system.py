"""Five people's real accounts on a real relay, and what has been seen of each device."""

from collections import Counter
from contextlib import nullcontext
from dataclasses import dataclass, field

from ecmsg.client import Account
from ecmsg.errors import EcmsgError, InvalidInput, KeyChanged, Malformed, RelayAway
from ecmsg.server import record
from tests.simulation import restores, watching
from tests.simulation.ledger import Act, Ledger
from tests.simulation.stage import PEOPLE
from tests.simulation.verdicts import Check, Verdicts
from tests.simulation.view import View, look
from tests.support.world import device_id

_MAX_ROUNDS = 16
# Besides bad input and a changed key. The last are reasons, which are checked with their message.
_FAIR_REFUSALS = {"number_mismatch", "unsent_mail", "key_changed", "file_lost", "no_receipt"}
_FAIR_REFUSALS |= {f"invitation_{end}" for end in ("used", "revoked", "expired", "unknown")}
_FAIR_REFUSALS |= {"token_audience"}


class PassedOver(Exception):
    """The step cannot be taken as things stand."""


@dataclass(eq=False)
class Device:
    """One store, from when it is made or put back until it is lost."""

    # Its home: `bob` for bob's first device, and `bob2` for his second.
    slot: str
    account: Account
    born: int
    id: bytes
    # Whether it was linked, and has taken the first device's place with cursors of its own.
    promoted: bool = False
    # Its account's fingerprint.
    key: bytes = b""
    view: View | None = None
    # All that it has ever shown: messages by id, who reacted to which, and groups' ids by name.
    had: dict = field(default_factory=dict)
    had_backfilled: dict = field(default_factory=dict)
    had_reactions: set = field(default_factory=set)
    group_ids: dict = field(default_factory=dict)
    # The ids of the messages and groups that it began with.
    at_birth: set = field(default_factory=set)
    # By id, the most copies of each token's message that it has shown at once.
    had_alerts: Counter = field(default_factory=Counter)
    handed_over: set = field(default_factory=set)
    # Each group with a member, and each device, that it has seen go.
    seen_gone: set = field(default_factory=set)
    seen_listed: set = field(default_factory=set)
    # Whether it has synced since its last command, and since the clock or the relay last jumped.
    at_rest: bool = False
    ever_blocked: set = field(default_factory=set)
    # Whether it came from a backup or a copy, and whether its sessions may still be stale.
    gone_back: bool = False
    out_of_step: bool = False
    # Whether it was put back in a way that its login may not show.
    hidden: bool = False
    # Whether it may have logged in since it began or was copied. Only that shows a put back.
    was_online: bool = False
    # The step at which it last began to stay away.
    left_at: int = -1
    lost: bool = False
    # What its account knew before this device took the first one's place.
    must_obey: restores.Knowledge | None = None

    def __repr__(self):
        return self.slot

    def __post_init__(self):
        self.name = self.slot.removesuffix("2")

    def group(self, title):
        """Return the group that began with this title, under whatever name it has now."""
        named = [g for g in self.view.groups.values() if g.name.split("-")[0] == title]
        if not named:
            raise PassedOver
        return max(named, key=lambda group: (group.joined, group.name))

    def conversation(self, to):
        return f"+{self.group(to[1:]).name}" if to[0] == "+" else to

    def pinned(self, topic):
        return frozenset(message for where, message in self.view.pinned if where == topic)

    def timer(self, topic):
        return self.view.timers.get(self.view.conversation(topic), 0)

    def notices(self, *events, after=0):
        return [m for m in self.had.values() if m.event in events and m.cursor > after]


@dataclass(eq=False)
class Token:
    code: str = field(repr=False)
    name: str
    owner: Device
    # Its group's id, and the two names that it can write to.
    group: str
    alias: str
    person: str
    revoked: bool = False
    may_be_revoked: bool = False


class System:
    def __init__(self, stage, world):
        self.stage, self.world = stage, world
        self.verdicts, self.ledger = Verdicts(), Ledger(self)
        self.judge = self.verdicts.judge
        # The present devices by their slots, and every store that there has been.
        self.devices, self.stores = {}, []
        # Each name's present key, and the names that have had another.
        self.keys, self.rekeyed = {}, set()
        # The names that somebody else has taken since, each with the step at which they did.
        self.strangers = {}
        self.count, self.latest_time = 0, world.clock.now
        # In seconds. Setting the clock back takes none of it away.
        self.time_passed = 0
        # A device that stays offline while the others settle.
        self.absent = None
        self.away, self.rolled_back, self.sessions_may_break = False, False, False
        # The kind of the present step, and the crash that awaits its command.
        self.kind, self.crash = None, None
        # How the last command ended.
        self.succeeded, self.crashed, self.refusal = False, False, None
        self.delayed, self.unlinked, self.added_anew = [], set(), set()
        # The last change of each seat, timer and block: its value, its device and the cursor then.
        self.settings = {}
        self.invitations = []
        # Each group with a name to whom an admin has given its past.
        self.given_all = set()
        # The kinds of the steps so far. By group and name, who removed them online, and when.
        self.taken, self.removals, self.alerts = [], {}, []
        # By name, what the account's record must have.
        self.knowledge = {}
        for slot in (*PEOPLE, "bob2"):
            self.adopt(slot, self.open(slot))
        for name in PEOPLE:
            for message in self.devices[name].view.messages.values():
                if message.outgoing:
                    self.note_message(self.devices[name], message)
            restores.note_first_day(self, self.devices[name])
        alice, code = self.devices["alice"], (world.folder / "ci.token").read_text()
        self.tokens = [Token(code, "ci", alice, alice.group("team").id, "+team", "dave")]
        self.ledger.review()

    def close(self):
        for device in self.devices.values():
            device.account.close()

    # Devices

    def open(self, slot):
        return self.stage.account(self.world, slot, "open")

    def adopt(self, slot, account):
        device = self.devices[slot] = Device(slot, account, self.count, device_id(account))
        self.stores.append(device)
        self.observe(device)
        device.at_birth = {*device.view.messages, *device.view.groups}
        self.keys[device.name] = device.key
        return device

    def lose(self, device):
        self.ledger.note_loss(device)
        device.lost = True
        self.devices.pop(device.slot).account.close()

    def devices_of(self, name):
        return [device for device in self.devices.values() if device.name == name]

    def observe(self, device):
        before = device.view
        device.view = view = look(device.account)
        device.key = view.pins[device.name]
        watching.watch(self, device, before)
        device.had |= view.messages
        device.had_backfilled |= view.backfilled
        device.had_alerts |= view.alerts
        device.ever_blocked |= view.blocked
        device.group_ids |= view.group_ids
        for message in view.messages.values():
            device.had_reactions |= {(message.id, n) for e in message.reactions.values() for n in e}

    # Commands

    def attempt(self, work, slots):
        """Run `work`, which uses the homes in these slots, and meets the crash if one is due.

        Return its result, or None if it crashed or was refused as a user's command may be.
        """
        crash, self.crash, result = self.crash, None, None
        devices = [self.devices[slot] for slot in slots if slot in self.devices]
        folders, accounts = [self.world.folder / s for s in slots], [d.account for d in devices]
        self.succeeded, self.refusal = False, None
        if self.kind not in ("restore", "recover", "backup"):
            for slot in slots:  # `run` notes it again, if it can tell.
                self.knowledge.pop(slot.removesuffix("2"), None)
        for device in devices:
            device.at_rest = False
            device.was_online |= not self.away
        try:
            with crash.during(folders, accounts) if crash else nullcontext():
                result = work()
                self.succeeded = True
        except EcmsgError as error:
            if not self._is_a_fair_refusal(error):
                raise
            self.refusal = error.code
        self.crashed = bool(crash and crash.happened)
        if self.crashed:
            self.verdicts.counts["crashed", self.kind] += 1
            if isinstance(result, Account):
                result.close()
            self.succeeded, result = False, None
        return result

    def _is_a_fair_refusal(self, error):
        if isinstance(error, RelayAway):
            return self.away
        refused = isinstance(error, InvalidInput | KeyChanged) and not isinstance(error, Malformed)
        return refused or error.code in _FAIR_REFUSALS

    def run(self, device, method, *arguments, **options):
        """Call a method of the device's account, as one command. `succeeded` tells how it went."""

        def work():
            result = getattr(device.account, method)(*arguments, **options)
            return list(result) if method == "receive" else result

        result = self.attempt(work, [device.slot])
        if self.crashed:
            device.account = self.open(device.slot)
        self.observe(device)
        restores.note_command(self, device, method)
        return result

    def audience(self, device, names):
        """Return the names, and the device's own, each with the key that it has for them."""
        pins = device.view.pins
        return {name: {pins[name]} if name in pins else set() for name in (*names, device.name)}

    def note_message(self, device, message, **more):
        topic, words = device.view.topic(message.conversation), message.text or message.name
        audience = self.audience(device, message.recipients)
        act = Act("message", device, message.id, words, topic, audience, **more)
        act.timer = device.view.timers.get(message.conversation, 0)
        act.held_back = self.away
        self.ledger.add(act)

    def note_setting(self, device, thing, value):
        self.settings[thing] = (
            value,
            device,
            max((m.cursor for m in device.had.values()), default=0),
        )

    # The relay and the clock

    def relay_back(self):
        if self.away:
            self.world.start()
            self.away = False
            self._stir()
            for act in self.ledger.messages.values():
                act.held_back = act.held_back and act.cancelled

    def tick(self):
        self.count += 1
        self.time_passed += 1
        self.world.clock.now += 1
        self.latest_time = max(self.latest_time, self.world.clock.now)

    def jump(self, seconds):
        self.world.clock.now += seconds
        self.time_passed += max(seconds, 0)
        self.latest_time = max(self.latest_time, self.world.clock.now)
        self.ledger.review()
        self._stir()

    def _stir(self):
        for device in self.devices.values():
            device.at_rest = False

    def _has_new_pages(self, device):
        """Return whether the account's record would wake the device, as mail does."""
        return record.head_of(self.world.database, device.name) != (
            device.account._store.read().record.head
        )

    def settle(self):
        """Let the devices sync that may have something to do, until none has mail."""
        self.relay_back()
        self.world.sweep()
        present = [device for device in self.devices.values() if device is not self.absent]
        due = [device for device in present if not device.at_rest]
        for _ in range(_MAX_ROUNDS):
            for device in due:
                self.run(device, "sync")
                device.at_rest = True
            self.ledger.review()
            waiting = {row[0] for row in self.world.database.query("SELECT device FROM envelopes")}
            if not (due := [d for d in present if d.id in waiting or self._has_new_pages(d)]):
                break
        self.judge(Check.QUIET, not due, f"{due} still have mail after {_MAX_ROUNDS} rounds")
        self.ledger.note_quiet()
        if self.absent:  # It has had no chance to repair its sessions.
            self.absent.out_of_step |= self.sessions_may_break
        self.sessions_may_break = False
        for device in present:
            device.out_of_step = device.hidden
