"""Read as facts the settings that versions 1 to 3 of the store kept in tables of their own."""

from collections.abc import Iterator
from contextlib import suppress

from ecmsg.client.store.database import Database
from ecmsg.errors import Malformed
from ecmsg.protocol import facts, released
from ecmsg.protocol.encoding import decode
from ecmsg.protocol.facts import Fact, Trust
from ecmsg.protocol.invitation import IssuedInvitation

# 1.0.0 kept no time for a decision, but a key that has replaced another was decided on.
_TRUST = """
SELECT name, profile, verified, weak_allowed,
    MAX(decided, EXISTS (SELECT 1 FROM peers old WHERE old.name = p.name AND old.replaced))
FROM peers p WHERE state = 'pinned' AND (owner IS NULL OR decided)
    AND name != (SELECT value FROM settings WHERE settings.name = 'name')
"""
_TIMERS = """
SELECT IIF(name LIKE '+%', '+' || lower(hex(id)), name), version, timer
FROM conversations LEFT JOIN groups ON name = '+' || alias
WHERE version AND (name NOT LIKE '+%' OR id IS NOT NULL)
"""


def read(db: Database) -> list[Fact]:
    """Call this on a store of version 3."""
    return [released.bounded(fact) for fact in _all(db)]


def _all(db: Database) -> Iterator[Fact]:
    for name, profile, verified, weak_allowed, decided in db.query(_TRUST):
        yield released.trust(name, Trust(profile, bool(verified), bool(weak_allowed)), decided)
    for name, blocked, decided in db.query("SELECT name, blocked, decided FROM blocked"):
        yield facts.BLOCKED.fact(decided, bool(blocked), name)
    for topic, decided, until in db.query("SELECT topic, decided, until FROM mutes"):
        yield facts.MUTED_UNTIL.fact(decided, until, topic)
    for group, decided, alias in db.query("SELECT id, decided, alias FROM group_names"):
        yield facts.GROUP_NAME.fact(decided, alias, f"+{group.hex()}")
    for topic, version, seconds in db.query(_TIMERS):
        yield facts.TIMER.fact(version, seconds, scope=topic)
        if not topic.startswith("+"):  # What the user wrote to them may have disappeared.
            yield facts.ACCEPTED.fact(1, None, topic)
    for record in db.column("SELECT record FROM invitations ORDER BY rowid"):
        with suppress(Malformed):  # One damaged record must not lock the whole account.
            yield from facts.of_invitation(decode(record, IssuedInvitation))
