"""Give somebody, or one's own other devices, the past of the conversations that we share."""

import dataclasses
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime

from ecmsg.client import problems
from ecmsg.client.actions import contacts, groups, online, originals, preparing, reading
from ecmsg.client.files.sources import SourceChanged
from ecmsg.client.mail.backfill import giving
from ecmsg.client.models import Backfill, Group
from ecmsg.client.store import Peer, Scope, Transaction
from ecmsg.client.sync import directory
from ecmsg.client.sync.uplink import Uplink
from ecmsg.errors import InvalidInput, TryLater
from ecmsg.protocol.identity import clean_conversation, clean_name
from ecmsg.readable import Unreadable


def backfill(
    uplink: Uplink, typed: str, within: str | None, since: datetime | None, files: bool
) -> list[Backfill]:
    name, start = clean_name(typed), reading.as_time(since) or 0
    reached = online.take_in(uplink, flush=True) != online.MailTaken.OFFLINE
    holder = _holder(uplink, name, reached)
    with online.queueing(), uplink.store.write() as tx:
        scopes, given = _scopes(tx, holder, within, start), []
        for scope in scopes:
            count, wanted = giving.begin(tx, holder, scope), Scope(scope.conversation, start)
            withheld = 0 if scope == wanted else tx.backfills.count(wanted) - count
            given.append(Backfill(scope.conversation, count, withheld=withheld))
    if files:
        given = [_with_files(uplink, holder, *each) for each in zip(scopes, given, strict=True)]
    if reached:
        with suppress(TryLater):
            online.sync(uplink)
    waiting = uplink.store.read().backfills.unsent(name)
    return [
        dataclasses.replace(each, sent=each.conversation not in waiting)
        for each in given
        if each.messages or each.withheld
    ]


def _holder(uplink: Uplink, name: str, reached: bool) -> Peer:
    tx = uplink.store.read()
    if name == tx.name and len(tx.own.devices) == 1:
        raise InvalidInput("this account has no other device", hint="link one: ecmsg device add")
    if tx.peers.is_blocked(name):
        raise InvalidInput(f"you have blocked {name}", hint=f"first run: ecmsg unblock {name}")
    if reached:
        _look_up(uplink, [name])
    if holder := contacts.addressee(uplink, name, reached):
        return holder
    raise problems.unknown_recipient(name)


def _look_up(uplink: Uplink, names: list[str]) -> None:
    """Get their device lists first, since news of a recovery stops a backfill that has begun."""
    tx = uplink.store.read()
    if known := [name for name in names if name != tx.name and tx.peers.pinned(name)]:
        with suppress(TryLater):
            directory.look_up(uplink, known)


def _scopes(tx: Transaction, holder: Peer, within: str | None, since: int) -> list[Scope]:
    if within is None:
        names = sorted(each.name for each in tx.conversations.all())
        return list(filter(None, (giving.first_scope(tx, holder, name, since) for name in names)))
    name = clean_conversation(within)
    if name.startswith("+"):
        name = groups.named(tx, name).conversation
    is_known = name == holder.name or tx.conversations.has(name)
    if is_known and (scope := giving.first_scope(tx, holder, name, since)):
        return [scope]
    if name.startswith("+"):
        hint = f"an admin can run: ecmsg group add {name[1:]} {holder.name} --history all"
        cause = f"you and {holder.name} are not both in {name}, with the keys that you have now"
        raise InvalidInput(cause, hint=hint, code="not_a_member")
    hint = f"for your group, write +{name}" if tx.groups.by_alias(name) else "leave out --in"
    raise InvalidInput(f"you and {holder.name} share no conversation {name}", hint=hint)


def _with_files(uplink: Uplink, holder: Peer, scope: Scope, given: Backfill) -> Backfill:
    """Queue the files that are here as they were sent, and count them."""
    store = uplink.store
    cursors = store.read().backfills.files(scope)
    queued = store.read().backfills.files_under_way(holder.name).intersection(cursors)
    for cursor in (cursor for cursor in cursors if cursor not in queued):
        with suppress(InvalidInput, SourceChanged, Unreadable):
            for message in store.read().messages.at([cursor]):
                found = originals.checked(store.read(), message)
                packing = preparing.Packing(found.exclude, found.compress, found.identity)
                upload = preparing.prepare(store, found.path, message.name, False, packing).upload
                with store.write(durable=False) as tx:
                    if giving.may_go_on(tx, holder, scope):  # The files can take long to read.
                        giving.queue_file(tx, holder, scope.conversation, cursor, upload)
                        queued.add(cursor)
    return dataclasses.replace(given, files=len(queued), missing=len(cursors) - len(queued))


def add_with_history(uplink: Uplink, typed: str, members: Iterable[str], since: datetime) -> Group:
    """Add members to a group, and give them its past."""
    _look_up(uplink, names := groups.clean_names(members))
    group = groups.add(uplink, typed, names, reading.as_time(since))
    with suppress(TryLater):
        online.exchange(uplink)
    return group
