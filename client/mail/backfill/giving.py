"""Give a conversation's past to somebody, a few pages at a time so that other mail gets by."""

from collections import defaultdict
from typing import NamedTuple

from ecmsg.client.mail.backfill import telling
from ecmsg.client.mail.outgoing import queueing
from ecmsg.client.mail.outgoing.queueing import Destination
from ecmsg.client.store import Listed, Peer, Scope, StoredGroup, Transaction, Unfinished, Upload
from ecmsg.protocol import backfill as rules
from ecmsg.protocol.backfill import Page
from ecmsg.protocol.content import Kind
from ecmsg.protocol.encoding import encode
from ecmsg.protocol.roster import Role
from ecmsg.protocol.snapshot import PAGE_BYTES, PAGE_LENGTH

# What a message takes in a page, beside its text.
_HEADING_SIZE = 256
_PAGES_A_STEP = 4
# Pages may fill a quarter of a mailbox. The rest is kept for other mail.
_SHARE = 4


class Mailbox(NamedTuple):
    """How much of ours the relay keeps for one device."""

    envelopes: int
    size: int


def scope_for(tx: Transaction, holder: Peer, conversation: str, since: int) -> Scope | None:
    """Return what the holder may be given of a conversation, or None if it is not theirs."""
    group = _group(tx, conversation)
    if holder.name == tx.name:
        return Scope(conversation, since) if group or not conversation.startswith("+") else None
    if conversation == holder.name:
        return Scope(conversation, since, holder.fingerprint, tx.peers.key_since(holder.name))
    if not group or Role.GONE in map(group.roster.role_of, (tx.card, holder.profile.card)):
        return None
    return Scope(conversation, max(since, rules.earliest(group.roster, tx.card, holder.name)))


def _group(tx: Transaction, conversation: str) -> StoredGroup | None:
    """Return the conversation's group, unless a later one has its id."""
    group = tx.groups.by_alias(conversation[1:]) if conversation.startswith("+") else None
    return group if group and tx.groups.by_id(group.roster.id) == group else None


def first_scope(tx: Transaction, holder: Peer, conversation: str, since: int) -> Scope | None:
    """Return the scope for a new backfill. A seat that ecmsg 1 made is dated by its notice."""
    group = _group(tx, conversation)
    seat = group.roster.members.get(holder.name) if group and holder.name != tx.name else None
    if group and seat and not seat.since and group.roster.role_of(tx.card) != Role.ADMIN:
        since = max(since, tx.backfills.noticed_joining(conversation, holder.name))
    return scope_for(tx, holder, conversation, since)


def welcome(tx: Transaction, newcomer: Peer, group: StoredGroup, since: int) -> None:
    """Begin to give somebody the group's past, if they are in it."""
    if scope := first_scope(tx, newcomer, group.conversation, since):
        begin(tx, newcomer, scope)


def begin(tx: Transaction, holder: Peer, scope: Scope) -> int:
    """Begin a backfill, and return how many messages it has. `advance` queues them."""
    if count := tx.backfills.count(scope):
        tx.backfills.begin(holder.name, holder.fingerprint, scope)
        if holder.name != tx.name and (group := _group(tx, scope.conversation)):
            telling.announce(tx, group, holder, scope.since)
    return count


def next_due(tx: Transaction, mailbox: Mailbox) -> Unfinished | None:
    """Return a backfill whose last pages have left, and for which there is room for more."""
    for backfill in tx.backfills.unfinished():
        if not tx.backfills.under_way(backfill.name).undeposited and _has_room(
            tx, backfill, mailbox
        ):
            return backfill
    return None


def _has_room(tx: Transaction, backfill: Unfinished, mailbox: Mailbox) -> bool:
    pages, size, _ = tx.backfills.under_way(backfill.name)
    return not pages or (pages < mailbox.envelopes // _SHARE and size < mailbox.size // _SHARE)


def advance(tx: Transaction, mailbox: Mailbox) -> None:
    """Queue the next few pages of one holder's backfills."""
    if (first := next_due(tx, mailbox)) is None:
        return
    for _ in range(_PAGES_A_STEP):
        backfill = next((b for b in tx.backfills.unfinished() if b.name == first.name), None)
        if backfill and _has_room(tx, backfill, mailbox):
            largest = min(PAGE_BYTES, mailbox.size // _SHARE)
            tx.backfills.advance(backfill, _queue_page(tx, backfill, largest))


def _queue_page(tx: Transaction, backfill: Unfinished, largest: int) -> str | None:
    """Queue the next page. Return the place that it ends with, or None if the backfill is over."""
    holder = tx.peers.pinned(backfill.name)
    # Their key, their seat or ours may have gone since it began.
    if holder is None or holder.fingerprint != backfill.fingerprint:
        return None
    if (scope := scope_for(tx, holder, backfill.conversation, backfill.since)) is None:
        return None
    rest = tx.backfills.listed(scope, backfill.reached, backfill.until, PAGE_LENGTH + 1)
    page, size = list[Listed](), 0
    for message in rest[:PAGE_LENGTH]:
        if page and size + _HEADING_SIZE + message.size > largest:
            break
        page.append(message)
        size += _HEADING_SIZE + message.size
    last, to = len(page) == len(rest), _destination(tx, scope.conversation)
    content = queueing.new_content(tx, Kind.BACKFILL, encode(Page(last=last)), **to.fields)
    item = queueing.enqueue_for(tx, content, holder)
    tx.outbox.list_messages(item, (message.cursor for message in page), size)
    if last:
        tx.outbox.describe(item, scope.conversation, "Your backfill")
    if holder.name != tx.name and scope.conversation.startswith("+"):
        by_author = defaultdict(list)
        for message in page:
            by_author[message.author].append((message.id, message.version))
        telling.tell_authors(tx, to, holder, by_author)
    return None if last else page[-1].place


def _destination(tx: Transaction, conversation: str) -> Destination:
    group = _group(tx, conversation)
    return queueing.to_group(tx, group) if group else queueing.to_person(tx, conversation)


def may_go_on(tx: Transaction, holder: Peer, scope: Scope) -> bool:
    """Say whether a backfill may go on: its holder is not removed, blocked or recovered."""
    now = tx.peers.pinned(holder.name)
    if now is None or now.profile.first != holder.profile.first or tx.peers.is_blocked(now.name):
        return False
    return scope_for(tx, now, scope.conversation, scope.since) is not None


def queue_file(
    tx: Transaction, holder: Peer, conversation: str, cursor: int, upload: Upload
) -> None:
    """Queue a message's file. It goes in a page of its own, once it is uploaded."""
    to = _destination(tx, conversation)
    content = queueing.new_content(tx, Kind.BACKFILL, b"", **to.fields)
    item = queueing.enqueue_for(tx, content, holder)
    tx.outbox.list_messages(item, [cursor])
    tx.outbox.describe(item, conversation, "A file of your backfill")
    tx.outbox.attach(item, upload)
    tx.blobs.note_sent(upload.offer.blob, content.id, to.topic)
