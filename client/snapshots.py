"""An account's contacts, groups and history, out of the store as pages and back in."""

from collections.abc import Iterator

from msgspec.structs import replace

from ecmsg.client import history, offers, outbox, peers, rosters
from ecmsg.client.history import Details
from ecmsg.client.local import Local
from ecmsg.protocol.content import TimerSetting
from ecmsg.protocol.encoding import decode, encode
from ecmsg.protocol.files import Offer
from ecmsg.protocol.identity import Profile
from ecmsg.protocol.roster import Roster
from ecmsg.protocol.snapshot import PAGE_LENGTH, KnownContact, PastMessage, Snapshot

_PAGE_BYTES = 2**18
_CONTACTS_A_PAGE = 100
_COLUMNS = [name for name in PastMessage.__struct_fields__ if name not in ("offer", "refused")]
_RECENT_MESSAGES = 2000
_RECENT_BYTES = 16 * 2**20


def contact(peer: peers.Peer) -> KnownContact:
    return KnownContact(peer.profile.encoded, peer.verified, peer.weak_allowed)


def for_backup(local: Local) -> Iterator[Snapshot]:
    yield from _settings(local)
    yield from _messages(local, "TRUE", after=0)
    yield Snapshot(last=True)


def for_new_device(local: Local) -> Iterator[Snapshot]:
    """Recent history only. A file that still waits comes from its sender, with a claim."""
    start, size = 0, 0
    for cursor, length in local.store.query(
        "SELECT cursor, COALESCE(length(CAST(text AS BLOB)), 0) FROM messages "
        "ORDER BY cursor DESC LIMIT ?",
        _RECENT_MESSAGES,
    ):
        size += length
        if size > _RECENT_BYTES:
            break
        start = cursor - 1
    yield from _settings(local)
    for page in _messages(local, "offer IS NULL AND kind != 'notice'", after=start):
        yield Snapshot(messages=[replace(m, path=None, unread=False) for m in page.messages])
    yield Snapshot(last=True)


def _settings(local: Local) -> Iterator[Snapshot]:
    store = local.store
    known = peers.select(local, "WHERE state = 'pinned' AND name != ?", local.name)
    for start in range(0, len(known), _CONTACTS_A_PAGE):
        yield Snapshot(contacts=[contact(peer) for peer in known[start : start + _CONTACTS_A_PAGE]])
    blocks = [(name, True) for name in store.column("SELECT name FROM blocked")]
    sql = "SELECT name, version, timer FROM conversations WHERE version"
    timers = [(name, TimerSetting(version, seconds)) for name, version, seconds in store.query(sql)]
    for alias, roster in store.query("SELECT alias, roster FROM groups WHERE id IS NOT NULL"):
        yield Snapshot(groups=[(alias, decode(roster, Roster))])
    for start in range(0, max(len(blocks), len(timers)), PAGE_LENGTH):
        part = slice(start, start + PAGE_LENGTH)
        yield Snapshot(blocks=blocks[part], timers=timers[part])


def _messages(local: Local, condition: str, after: int) -> Iterator[Snapshot]:
    """Disappearing messages are left out, since a copy would outlive their timer."""
    sql = (
        f"SELECT cursor, {', '.join(_COLUMNS)}, offer, (SELECT answer = 'refusal' FROM seen "
        "WHERE peer = author AND seen.id = messages.id) FROM messages LEFT JOIN offers "
        f"USING (cursor) WHERE cursor > ? AND NOT timer AND {condition} ORDER BY cursor LIMIT 20"
    )
    page, size = [], 0
    while rows := local.store.query(sql, after):
        after = rows[-1][0]
        for _, *values in rows:
            fields = dict(zip(PastMessage.__struct_fields__, values, strict=True))
            fields |= {flag: bool(fields[flag]) for flag in ("outgoing", "unread", "refused")}
            if fields["details"]:
                # A folder's lists of names have no bound that fits an envelope.
                details = decode(fields["details"], Details)
                fields["details"] = encode(Details(details.recipients, details.reasons))
            page.append(PastMessage(**fields))
            size += len(encode(page[-1]))
            if len(page) == PAGE_LENGTH or size >= _PAGE_BYTES:
                yield Snapshot(messages=page)
                page, size = [], 0
    if page:
        yield Snapshot(messages=page)


def apply(local: Local, snapshot: Snapshot) -> None:
    for known in snapshot.contacts:
        profile = Profile.verify(known.profile)
        name, before = profile.card.name, peers.pinned(local, profile.card.name)
        if name == local.name:
            continue
        peers.pin(local, profile, verified=known.verified, weak_allowed=known.weak_allowed)
        if before and before.profile.card != profile.card:
            outbox.fail_for_card(local, before)
            text = f"Another of your devices accepted a new identity key for {name}."
            history.notice(local, "key_accepted", name, text)
    for name, blocked in snapshot.blocks:
        peers.set_blocked(local, name, blocked)
    for alias, roster in snapshot.groups:
        if rosters.by_id(local, roster.id) is None:
            rosters.add(local, alias, roster)
    for conversation, setting in snapshot.timers:
        history.raise_timer(local, conversation, setting)
    for message in snapshot.messages:
        _add(local, message)
    if snapshot.last:
        local.store.set(snapshot_complete=True)


def _add(local: Local, message: PastMessage) -> None:
    if message.details:
        decode(message.details, Details)  # Refused now, or it would spoil every later reading.
    offer = decode(message.offer, Offer) if message.offer else None
    sql = "INSERT OR IGNORE INTO seen VALUES (?, ?, ?) RETURNING 1"
    answer = None if offer else "refusal" if message.refused else "receipt"
    if local.store.value(sql, message.author, message.id, answer):
        cursor = history.add(local, **{name: getattr(message, name) for name in _COLUMNS})
        if offer:
            offers.announce(local, cursor, offer, None)
