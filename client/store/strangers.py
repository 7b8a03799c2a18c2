"""Work out who is a stranger: "Strangers" in docs/guide.md.

It is never stored, so it follows at once from whatever bears on it, on any device.
"""

import dataclasses
from functools import cached_property

from ecmsg.client.models import Message
from ecmsg.client.store.database import AMONG, Database, Tables, batch
from ecmsg.client.store.facts import Facts
from ecmsg.client.store.groups import Groups, StoredGroup
from ecmsg.client.store.rows import OWN_NAME
from ecmsg.protocol.encoding import encode
from ecmsg.protocol.facts import ACCEPTED, BROUGHT_BY, GUEST

_UNACCEPTED_GUESTS = f"""\
SELECT subject FROM facts f WHERE scope = '' AND setting = '{GUEST.name}' AND value = ?
AND NOT EXISTS (
    SELECT 1 FROM facts WHERE (scope, setting, subject) = ('', '{ACCEPTED.name}', f.subject))
AND NOT EXISTS (SELECT 1 FROM peers WHERE name = f.subject AND state = 'pinned' AND verified)
"""
# Reasons that say that a file comes by itself, as a stranger's does not.
_UNDER_WAY = (None, "downloading", "offered_again", "stalled")


class Strangers(Tables):
    """The strangers as they were at its first use. Make another after a change."""

    def __init__(self, db: Database, now: float) -> None:
        super().__init__(db, now)
        self._facts = Facts(db, now)

    @cached_property
    def names(self) -> set[str]:
        """The strangers, and their tokens."""
        names = set(self._db.column(_UNACCEPTED_GUESTS, encode(True)))
        # One who shares an accepted group is none, so the groups that they brought count too.
        while names and (known := names & self._fellow_members(names)):
            names -= known
        tokens = f"SELECT name FROM peers WHERE state = 'pinned' AND owner_name {AMONG}"
        return names | set(self._db.column(tokens, batch(names))) if names else names

    def has_brought(self, topic: str) -> bool:
        """Say whether this is a stranger's group, which the user has not accepted."""
        return self._is_theirs(topic, self.names)

    def has_sent(self, message: Message) -> bool:
        """Say whether it is a stranger's. What they said in an accepted group stays a member's."""
        if message.outgoing or message.sender not in self.names:
            return False
        group = self._groups.get(message.conversation)
        return group is None or self.has_brought(group.roster.topic)

    def marked(self, message: Message) -> Message:
        """Return the message with `stranger` set, and as the reason why its file waits."""
        reason = message.reasons.get(message.sender)
        if not self.has_sent(message):
            return dataclasses.replace(message, reasons={}) if reason == "stranger" else message
        is_held = message.waiting and reason in _UNDER_WAY
        reasons = {message.sender: "stranger"} if is_held else message.reasons
        return dataclasses.replace(message, stranger=True, reasons=reasons)

    @cached_property
    def _groups(self) -> dict[str, StoredGroup]:
        return {g.conversation: g for g in Groups(self._db, self._now).all(superseded=True)}

    def _is_theirs(self, topic: str, names: set[str]) -> bool:
        return self._facts.value(BROUGHT_BY, topic) in names and not self._facts.get(
            ACCEPTED, topic
        )

    def _fellow_members(self, strangers: set[str]) -> set[str]:
        """Name those who share an accepted group with us, under the key that we have for them."""
        me = self._db.value(f"SELECT {OWN_NAME}")
        sql = f"SELECT name, fingerprint FROM peers WHERE state = 'pinned' AND name {AMONG}"
        pins: dict[str, bytes] = dict(self._db.query(sql, batch(strangers)))
        return {
            name
            for roster in (group.roster for group in self._groups.values())
            if me in roster.members and not self._is_theirs(roster.topic, strangers)
            for name, seat in roster.members.items()
            if pins.get(name, seat.fingerprint) == seat.fingerprint
        }
