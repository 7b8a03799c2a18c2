"""Prove to the relay which device this is."""

import math
import secrets
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from ecmsg.client.mail import audiences, catching_up, cursors, endings, inviting, notices, requests
from ecmsg.client.mail.groups.behind import tell_of_restore
from ecmsg.client.mail.people import trust
from ecmsg.client.mail.record import reading
from ecmsg.client.models import Warned
from ecmsg.client.store import Store, Transaction
from ecmsg.client.sync.connection import RelayConnection
from ecmsg.errors import Refused
from ecmsg.protocol import calls, signing
from ecmsg.protocol.encoding import ID_SIZE
from ecmsg.protocol.identity import Profile

# A relay that claims to keep mail for ever must not make us keep old keys for ever.
_SHORTEST_RETENTION, _LONGEST_RETENTION = 86400, 365 * 86400
# Nor may it use up our cursors.
_MAX_MISMATCHES = 100
_RESTORED = (
    "This account's folder, or its relay, was put back from a copy. Sessions mend by themselves. "
    "If it was the folder, messages received since the copy was made are not here."
)
_COPIED = (
    "This account's folder seems to be IN USE IN TWO PLACES, so each gets only part of the mail. "
    "Stop using one, and give it a device of its own with: ecmsg device add"
)


def log_in(
    store: Store,
    connection: RelayConnection,
    invite: bytes | None,
    behind: Callable[[], None] = lambda: None,
) -> None:
    """Log in on this connection. Calls that `behind` starts share the login's round trip."""
    with store.locks.holding("login", "logging in to the relay"):
        # Made only now, so that a copy of the folder does not hold the marker that comes next.
        with store.write(durable=False) as tx:
            if tx.settings.next_marker:
                # A login was cut short, and a copy made since holds this marker. If that copy were
                # put back it would pass for a repeat, so the next call logs in once more.
                connection.opened = -math.inf
            tx.settings.next_marker = tx.settings.next_marker or secrets.token_bytes(ID_SIZE)
        reply = _prove(store, connection, invite, behind)
        welcome = connection.welcome
        with store.write() as tx:
            saved = tx.settings
            saved.marker, saved.next_marker = saved.next_marker, b""
            saved.registered, saved.file_size = True, welcome.file_size
            # With it, the account comes back by itself to a relay that has lost it.
            saved.invite = invite if reply.keep_ticket else None
            saved.retention = min(max(welcome.retention, _SHORTEST_RETENTION), _LONGEST_RETENTION)
            if reply.bans != saved.bans:
                saved.bans, tx.chores.bans_due = reply.bans, True
            if reply.mismatches:  # First, so that no notice takes a cursor that was used before.
                catching_up.mark_restore(tx, times=min(reply.mismatches, _MAX_MISMATCHES))
                if not reading.is_awaited(tx):  # A new device is known by having no facts.
                    cursors.note_in_record(tx)
                tell_of_restore(tx)
            if reply.profile:
                trust.learn(tx, Profile.verify(reply.profile))
            inviting.tell_of_reuse(tx, reply.reused)
            audiences.compare_heads(tx, reply)
            if reply.mismatches == 1:
                notices.add(tx, "restored", tx.name, _RESTORED)
            elif reply.mismatches:
                notices.add(tx, "copied", tx.name, _COPIED)
    if reply.mismatches > 1:
        store.locks.tell(Warned("copied", _COPIED))
    for request in list(_missed_endings(store.read(), reply.usable)):
        with suppress(Refused):  # Another of our devices may have been quicker.
            connection.call(request)


def _missed_endings(tx: Transaction, usable: calls.Usable) -> Iterator[calls.Call[Any]]:
    """Yield the calls that end what the relay still honours, and we know to be revoked or used."""
    for name, device in usable.tokens:
        if ending := endings.find(tx, device):
            yield calls.RevokeToken(name, ending.discard, device)
    yield from (calls.RevokeShare(id_) for id_ in usable.shares if endings.find(tx, id_))
    for id_ in usable.requests:
        if (used := requests.is_filled(tx, id_)) or endings.find(tx, id_):
            yield calls.EndRequest(id_, used)
    known = filter(None, map(tx.invitations.find, usable.invitations))
    ended = [(invitation.id, invitation.joiner) for invitation in known if not invitation.is_open]
    for start in range(0, len(ended), calls.MAX_BATCH):
        yield calls.EndInvitations(ended[start : start + calls.MAX_BATCH])


def _prove(
    store: Store, connection: RelayConnection, invite: bytes | None, behind: Callable[[], None]
) -> calls.LoggedIn:
    """Log in. A relay that lacks our profile is given that first."""
    tx = store.read()
    me, markers = tx.me, (tx.settings.marker, tx.settings.next_marker)
    who = tx.name, tx.card.fingerprint, me.profile.number, me.id

    def attempt() -> calls.LoggedIn:
        statement = calls.login_statement(connection.pin, connection.welcome.nonce, me.id)
        signed = signing.sign(me.key, "login", statement)
        reply = connection.start(calls.Login(*who, *markers, signed.signature))
        behind()
        return reply()

    try:
        return attempt()
    except Refused as refusal:
        if refusal.code != "not_published":
            raise
    connection.call(calls.Publish(me.profile.encoded, invite))
    connection.say_hello()
    return attempt()
