"""Parts of the client, each with how to switch it off and the checks that must then fail.

A history *uses* a part if, with the part on, a call of it changes what `effect` selects from the
store. Whatever else repairs the same damage can still let such a history pass with the part off.
"""

import operator
from collections import Counter
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass
from unittest.mock import patch

from msgspec.structs import replace

from ecmsg.client.mail import facts, transcript
from ecmsg.client.mail.messages import expiry
from ecmsg.client.mail.outgoing import delivery
from ecmsg.client.mail.people import profile
from ecmsg.client.mail.record import merging
from ecmsg.client.mail.transit import applying, unsealing
from ecmsg.client.store.deliveries import Deliveries
from ecmsg.client.store.messages import Messages
from ecmsg.protocol.content import Kind
from ecmsg.protocol.facts import BLOCKED, GROUP_NAME, MUTED_UNTIL, PINNED, TIMER, TRUST
from tests.simulation.verdicts import Check


def _always(*arguments, **options):
    return True


def _nothing(real, *arguments, **options):
    return None


def _only_a_receipt(real, *arguments):
    return "receipt"


@dataclass(frozen=True)
class Part:
    # A function whose first argument is a transaction or one of its groups of tables.
    owner: object
    function: str
    effect: str
    checks: set
    # What runs in its place, and which of its calls belong to the part.
    instead: Callable = _nothing
    when: Callable = _always
    # Whether the rows of `effect` before and after a call show a use.
    matters: Callable = operator.ne
    # Some parts act often but matter seldom. A history uses one only if its check had a case.
    only_if_checked: bool = False

    @contextmanager
    def watched(self):
        """Leave the part on. Yield a list that gets an entry for each call that had an effect."""
        uses = []

        def watch(real, tx, *arguments, **options):
            before = tx._db.query(self.effect)
            result = real(tx, *arguments, **options)
            uses.extend([self] if self.matters(before, tx._db.query(self.effect)) else [])
            return result

        with self._replaced(watch):
            yield uses

    def was_needed(self, counts):
        return not self.only_if_checked or any(counts[check, None] for check in self.checks)

    def switched_off(self):
        return self._replaced(self.instead)

    def _replaced(self, replacement):
        is_table = isinstance(self.owner, dict)
        real = self.owner[self.function] if is_table else getattr(self.owner, self.function)

        def call(*arguments, **options):
            if self.when(*arguments, **options):
                return replacement(real, *arguments, **options)
            return real(*arguments, **options)

        if is_table:
            return patch.dict(self.owner, {self.function: call})
        return patch.object(self.owner, self.function, call)


def _arriving(kind, effect, checks, when=_always):
    """The part that applies a kind of content. Switched off, it receipts and does nothing."""
    return Part(applying._HANDLERS, kind, effect, checks, _only_a_receipt, when)


def _is_repeat(tx, arrival):
    return arrival.content.repeat


def _merging(settings, effect, checks):
    """The part that merges some settings' facts, by whatever way they come."""
    names = {setting.name for setting in settings}
    return Part(facts, "merge", effect, checks, when=lambda tx, fact, *more: fact.setting in names)


def _two_of_one_sender(before, after):
    return any(n > 1 for n in Counter(sender for sender, _ in {*after} - {*before}).values())


def _without_messages(real, tx, page, *more, **options):
    return real(tx, replace(page, messages=[]), *more, **options)


def _reversed(real, tx, letters, *more):
    return real(tx, letters[::-1], *more)


_SEATS = "SELECT roster FROM groups"
_APART = {Check.ROSTER, Check.SETTING, Check.MEMBER_GONE, Check.DEPARTURE}
_DECISIONS = (
    "SELECT subject FROM facts WHERE setting IN ('blocked', 'muted until') AND decoded(value) "
    "UNION ALL SELECT name FROM peers WHERE verified"
)
_TIMERS = "SELECT scope, value FROM facts WHERE setting = 'timer' AND decoded(value)"
_ALIASES = "SELECT name FROM groups JOIN conversations ON n = conversation"
_TEXTS = "SELECT sender, cursor FROM messages WHERE kind = 'text'"

PARTS = {
    "edits": _arriving(Kind.EDIT, "SELECT SUM(edited) FROM messages", {Check.EDIT}),
    "repeated-edits": _arriving(
        Kind.EDIT, "SELECT SUM(edited) FROM messages", {Check.EDIT}, _is_repeat
    ),
    "deletes": _arriving(Kind.DELETE, "SELECT SUM(deleted) FROM messages", {Check.DELETE}),
    "reactions": _arriving(
        Kind.REACTION, "SELECT emoji FROM marks WHERE emoji != ''", {Check.REACTION}
    ),
    "erasures": _arriving(
        Kind.ERASURE, "SELECT COUNT(*) FROM messages WHERE kind != 'notice'", {Check.ERASURE}
    ),
    "group-names": _merging([GROUP_NAME], _ALIASES, {Check.RENAME}),
    "own-decisions": _merging([BLOCKED, TRUST, MUTED_UNTIL], _DECISIONS, {Check.OWN_DEVICES}),
    "the-record-after-a-restore": Part(
        merging,
        "merge",
        f"{_DECISIONS} UNION ALL SELECT value FROM ({_TIMERS}) UNION ALL {_SEATS}",
        {Check.FIRST_MESSAGE},
        when=lambda tx, *more, restoring: restoring,
        only_if_checked=True,
    ),
    "history-for-a-new-device": Part(
        transcript,
        "take",
        "SELECT COUNT(*) FROM messages",
        {Check.LINK},
        _without_messages,
        lambda tx, page, *more, **options: page.messages and not tx.identity_key,
    ),
    "order": Part(unsealing, "take", _TEXTS, {Check.ORDER}, _reversed, matters=_two_of_one_sender),
    "saving-files": Part(Messages, "set_path", "SELECT path FROM messages", {Check.FILE}),
    "disappearing": Part(
        expiry, "erase_expired", "SELECT COUNT(*) FROM messages WHERE timer", {Check.DISAPPEARS}
    ),
    "sending-again": Part(
        delivery, "seal_anew", "SELECT attempts FROM copies", {Check.ARRIVES, Check.QUIET}
    ),
    "retrying": Part(
        Deliveries, "requeue", "SELECT status FROM deliveries", {Check.RETRY}, only_if_checked=True
    ),
    "timers": _merging([TIMER], _TIMERS, {Check.TIMER}),
    "pins": _merging([PINNED], "SELECT value FROM facts WHERE setting = 'pinned'", {Check.PIN}),
    "rosters": _arriving(Kind.ROSTER, _SEATS, _APART),
    "repeated-rosters": _arriving(Kind.ROSTER, _SEATS, _APART, _is_repeat),
    "leaves": _arriving(Kind.LEAVE, _SEATS, _APART),
    "removing-devices-again": Part(
        profile,
        "remove_again",
        "SELECT profile FROM peers",
        {Check.DEVICE_GONE},
        only_if_checked=True,
    ),
    "skipping-cursors": Part(
        Messages, "skip_to", "SELECT seq FROM sqlite_sequence", {Check.CURSOR}, only_if_checked=True
    ),
}
