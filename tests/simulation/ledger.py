"""What each user did, which devices it has reached, and what went wrong on its way to each.

An *act* is one message, or one change to a message or to a group's name. It is *on its way* to a
device until that device is seen to show it. A fault marks only the acts that are on their way
through it, as a *trouble*, and a check may excuse an act only by that act's own troubles.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from enum import Enum, auto

from tests.simulation.verdicts import Limit

RETENTION = 30 * 86400


class Trouble(Enum):
    # These only delay, as long as the sender goes on trying.
    UNSENT = auto()  # The relay was away, the command crashed, or a restore held it back.
    MISLAID = auto()  # The relay dropped, altered, delayed or reordered it.
    OUT_OF_STEP = auto()  # Their session needs a repair, as after a put back.
    AWAITS_ROSTER = auto()
    # The sender stops trying.
    SENDER_LOST = auto()
    ABSENT = auto()  # Its reader stayed away for longer than a sender keeps trying.
    CALLED_OFF = auto()  # It was cancelled or erased, or its timer ran out.
    # The reader does not take it.
    BLOCKED = auto()
    KEY = auto()
    SEAT = auto()
    UNLISTED = auto()  # Its device was replaced before the reader, an own one, had heard of it.
    # It came, and went with the store.
    FORGOTTEN = auto()
    # The relay lost a file's chunks.
    BLOB_GONE = auto()


DELAYS = {Trouble.UNSENT, Trouble.MISLAID, Trouble.OUT_OF_STEP, Trouble.AWAITS_ROSTER}
_LONG_WAITS = {Trouble.AWAITS_ROSTER, Trouble.BLOCKED, Trouble.KEY, Trouble.SEAT}


@dataclass(eq=False)
class Act:
    # One of message, edit, delete, reaction, erasure, rename and departure.
    kind: str
    by: "Device"  # noqa: F821
    # The id of its message, or of the group that is renamed or left.
    subject: str
    value: object
    # The other person's name or the group's id, as its author sees it.
    topic: str
    # The names that it is for, each with the keys that it may reach. With none, any may have it.
    audience: dict
    step: int = 0
    time: float = 0
    time_passed: float = 0
    # The earlier acts on the same thing that it is certain to win over.
    beats: set = field(default_factory=set)
    reached: set = field(default_factory=set)
    # The devices that it had every chance to reach, and did not. Nothing later excuses that.
    overdue: set = field(default_factory=set)
    # By the slot of the device that it is on its way to.
    troubles: dict = field(default_factory=lambda: defaultdict(set))
    # By name, the troubles that a retry has put behind it.
    before_retry: dict = field(default_factory=lambda: defaultdict(set))
    # Of a message: a file's bytes, and so on.
    data: bytes | None = None
    reply_to: str | None = None
    timer: int = 0
    cancelled: bool = False
    # Whether it is known to have never been handed to the relay.
    held_back: bool = False
    # Whether the command that made it may not have written the account's record.
    unrecorded: bool = False
    # The keys that have sent it. A retry after its author's key was replaced adds one.
    signers: set = field(default_factory=set)

    def __repr__(self):
        return f"{self.by}'s {self.kind} {self.value!r} of step {self.step}"

    @property
    def in_group(self):
        return len(self.topic) == 32

    @property
    def thing(self):
        """What it sets. Acts on the same thing compete."""
        personal = self.kind in ("reaction", "rename", "erasure", "departure")
        return self.kind, self.subject, self.by.name if personal else None

    def concerns(self, device):
        """Return whether the device has what this act changes."""
        if self.kind == "erasure":
            return self.subject in device.had
        known = self.subject in device.view.messages or self.subject in device.view.groups
        return known or self.kind == "message"

    def shown_by(self, device):
        """Return whether the device shows exactly this act now."""
        if group := device.view.groups.get(self.subject):
            is_rename = self.kind == "rename"
            return group.name == self.value if is_rename else self.by.name not in group.members
        message = device.view.messages.get(self.subject)
        if self.kind == "erasure" or message is None:
            return self.kind == "erasure" and message is None
        if self.kind == "reaction":
            chosen = (e for e, names in message.reactions.items() if self.by.name in names)
            return next(chosen, None) == self.value
        if self.kind == "edit":
            return message.edited and message.text == self.value
        return self.kind == "message" or message.deleted


class Ledger:
    def __init__(self, system):
        self._system = system
        self.acts, self.messages = [], {}
        # Each group with a name whose seat in it was ended, or was for a key that is gone.
        self.unseated = set()
        # Each pair of who has ever blocked whom.
        self.blocks = set()
        # Who forgot which topic, and when.
        self.forgettings = []

    def add(self, act):
        system = self._system
        act.step, act.time, act.time_passed = (
            system.count,
            system.world.clock.now,
            system.time_passed,
        )
        # A change's version is its time, or else one more than the version that its author saw.
        act.beats = {
            earlier
            for earlier in self.rivals(act)
            if act.time >= system.latest_time or act.by in earlier.reached
        }
        act.reached.add(act.by)
        act.signers.add(act.by.key)
        self.acts.append(act)
        if act.kind == "message":
            self.messages[act.subject] = act
        if system.away or system.crashed:
            act.unrecorded = True
            self.mark(Trouble.UNSENT, [act])
        # A restored device holds back its mail for the linked ones, for up to a week.
        may_hold_back = act.by.gone_back and act.by.name in act.audience
        if may_hold_back and act.by.account._store.read().settings.unconfirmed_devices:
            self.mark(Trouble.UNSENT, [act], to=system.devices_of(act.by.name))
        if act.kind == "delete":  # That withdraws a file, also from whoever gets no delete.
            self.mark_files([self.messages[act.subject]])

    def rivals(self, act):
        return [other for other in self.acts if other.thing == act.thing and other is not act]

    def holds(self, act, device):
        """Return whether the device shows this act, or something that may win over it."""
        message = device.view.messages.get(act.subject)
        if act.kind in ("edit", "reaction") and message and message.deleted:
            return True
        winners = (rival for rival in self.rivals(act) if rival not in act.beats)
        return any(each.shown_by(device) for each in (act, *winners))

    def erased_by(self, name, message):
        """Return whether that person has erased the message, by itself or with its conversation."""
        topic = message.topic if message.in_group or name == message.by.name else message.by.name
        return any(act.thing == ("erasure", message.subject, name) for act in self.acts) or any(
            (who, what) == (name, topic) and message.time <= until
            for who, what, until in self.forgettings
        )

    def is_barred(self, act, name):
        """Return whether this is a file that its sender may have kept from that person since."""
        if act.data is None:
            return False
        if act.in_group:
            return act.cancelled or (act.topic, name) in self.unseated
        return act.cancelled or (act.by.name, name) in self.blocks

    def is_deleted(self, id_):
        return any((act.kind, act.subject) == ("delete", id_) for act in self.acts)

    def why_doubled(self, id_):
        """An id counts only with its key, so a retry under a new key is a new message."""
        return Limit.KEY if id_ in self.messages and len(self.messages[id_].signers) > 1 else None

    # Acts on their way

    def readers(self, act):
        return [d for d in self._system.devices.values() if d.name in act.audience]

    def mark(self, trouble, acts=None, to=None):
        """Mark these acts, or all, where they are on their way to these devices, or to any."""
        for act in self.acts if acts is None else acts:
            for device in self.readers(act):
                if device not in act.reached and (to is None or device in to):
                    act.troubles[device.slot].add(trouble)

    def mark_files(self, acts=None):
        """Note that the relay has lost the chunks of these files, or of all."""
        for act in self.acts if acts is None else acts:
            for name in act.audience if act.data is not None else ():
                for slot in name, f"{name}2":
                    device = self._system.devices.get(slot)
                    message = device and device.view.messages.get(act.subject)
                    if not (message and message.path):
                        act.troubles[slot].add(Trouble.BLOB_GONE)

    def note_expiry(self):
        """Note that the relay drops what is past its retention, though nobody was online."""
        self.mark(Trouble.MISLAID, old := list(filter(self._is_past_retention, self.acts)))
        self.mark_files(old)

    def _is_past_retention(self, act):
        return self._system.time_passed - act.time_passed >= RETENTION

    def note_quiet(self):
        """Note that all mail has been exchanged, so that whatever met no trouble is overdue."""
        for act in self.acts:
            for device in self.readers(act):
                is_due = act.concerns(device) and device.born <= act.step
                # What has left needs its sender no more, unless something else goes wrong.
                is_untroubled = act.troubles[device.slot] <= {Trouble.SENDER_LOST}
                if is_due and is_untroubled and device not in act.reached:
                    act.overdue.add(device)

    def note_retry(self, act, name):
        """Note that the message sets out anew, so that its old troubles excuse it no more."""
        for device in self._system.devices_of(name):
            if device.born <= act.step:
                act.before_retry[name] |= act.troubles.pop(device.slot, set())

    def note_loss(self, device):
        """Note that a store is gone, with its outbox and all that it had received."""
        self.mark(Trouble.SENDER_LOST, own := [act for act in self.acts if act.by is device])
        others = self._system.devices_of(device.name)
        self.mark(Trouble.UNLISTED, own, to=[d for d in others if device.id not in d.view.listed])
        for act in self.acts:
            # A change that comes before its message is kept, but nothing shows that.
            unseen = act.kind != "message" and act.subject not in device.view.messages
            if device in act.reached or unseen:
                act.troubles[device.slot].add(Trouble.FORGOTTEN)

    def review(self):
        """Note what has arrived since, and what now stands in the way of the rest."""
        for act in self.acts:
            for device in self.readers(act):
                if device not in act.reached:
                    act.troubles[device.slot].update(self._hindrances(act, device))
                    if self._has_reached(act, device):
                        act.reached.add(device)

    def _has_reached(self, act, device):
        if act.kind == "message":
            return act.subject in device.had
        if act.kind == "erasure" and act.subject not in device.had:
            return False
        if act.kind == "reaction" and (act.subject, act.by.name) not in device.had_reactions:
            return False  # Showing none does not mean that it was taken back.
        return self.holds(act, device)

    def _hindrances(self, act, device):
        system, sender = self._system, act.by
        if act.troubles[device.slot] & _LONG_WAITS and self._is_past_retention(act):
            yield from (Trouble.MISLAID, Trouble.BLOB_GONE)
        if device is system.absent:
            yield Trouble.ABSENT
        if sender is system.absent:
            yield Trouble.UNSENT
        if sender.lost:
            yield Trouble.SENDER_LOST
        if sender.out_of_step or device.out_of_step or system.sessions_may_break:
            yield Trouble.OUT_OF_STEP
        if any(sender.name in own.view.blocked for own in system.devices_of(device.name)):
            yield Trouble.BLOCKED
        meant, pinned = act.audience[device.name], device.view.pins.get(sender.name, sender.key)
        if (meant and device.key not in meant) or pinned != sender.key:
            yield Trouble.KEY
        if system.keys.get(sender.name) != sender.key and sender.name not in device.view.pins:
            yield Trouble.KEY
        message = self.messages.get(act.subject)
        if message and act.kind in ("message", "edit"):
            expired = message.timer and system.time_passed - message.time_passed >= message.timer
            if message.cancelled or expired or self.erased_by(sender.name, message):
                yield Trouble.CALLED_OFF
        if act.in_group:
            yield from self._hindrances_in_group(act, device)

    def _hindrances_in_group(self, act, device):
        group, ends = act.topic, {act.by.name, device.name}
        views = [(d, d.view.groups.get(group)) for d in self._system.devices.values()]
        ours, theirs = act.by.view.groups.get(group), device.view.groups.get(group)
        if not (theirs and theirs.joined and ends <= {*theirs.members}):
            yield Trouble.AWAITS_ROSTER
        if act.kind == "departure" and theirs:
            is_unknown_admin = act.by.name in {*ours.admins} - {*theirs.admins}
            if is_unknown_admin or ours.epoch > theirs.epoch:
                yield Trouble.AWAITS_ROSTER
        if act.subject == group:  # It is not mail between members.
            return
        for name in ends:
            if (group, name) in self.unseated and any(
                name not in seen.members
                or (d.name == name and not seen.joined)
                or (name in self._system.rekeyed and ours and seen.epoch != ours.epoch)
                for d, seen in views
                if seen and (seen.joined or d.name in ends)
            ):
                yield Trouble.SEAT
        # Whoever joins again has a new conversation, in which the earlier messages are not.
        for end in act.by, device:
            message = end.view.messages.get(act.subject)
            if message and message.conversation != end.view.conversation(group):
                yield Trouble.SEAT
