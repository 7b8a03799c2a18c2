"""What a decrypted content does to the account: once, and only if its sender may do it."""

from collections.abc import Callable

from msgspec import Struct

from ecmsg.client import history, offers, peers, rosters, snapshots, streams
from ecmsg.client.history import Details
from ecmsg.client.local import Local
from ecmsg.client.peers import Peer
from ecmsg.errors import InvalidInput, Malformed
from ecmsg.protocol.content import MAX_TEXT_SIZE, Content, Kind, Outcome, TimerSetting
from ecmsg.protocol.encoding import decode, encode
from ecmsg.protocol.files import Offer
from ecmsg.protocol.identity import Profile
from ecmsg.protocol.snapshot import Snapshot
from ecmsg.quantities import duration_text

# For each card. What does not fit gets no receipt, so its sender keeps it.
_MAX_QUARANTINED = 10_000
_MAX_AWAITING_ROSTER = 200
_MAX_HELD_BYTES = 64 * 2**20
# A leap to the greatest version would leave a timer that nobody could change.
_MAX_VERSION_LEAP = 2**20
_MEMBERSHIP = (Kind.ROSTER, Kind.LEAVE)


class _Arrival(Struct, frozen=True):
    local: Local
    peer: Peer
    device: bytes
    content: Content

    @property
    def from_own_device(self) -> bool:
        return self.peer.name == self.local.name

    def conversation(self) -> str:
        if self.content.group is not None:
            return rosters.admit(self.local, self.peer, self.content)
        if self.from_own_device:
            return self.content.to or self.local.name
        if self.content.to != self.local.name:
            raise Malformed("the message is for somebody else")
        return self.peer.name


def accept(local: Local, peer: Peer, device: bytes, content: Content) -> None:
    if _apply(local, peer, device, content):
        release(local, "group_id = ?", content.group)


def _apply(local: Local, peer: Peer, device: bytes, content: Content) -> bool:
    """Whether a roster changed, which may free mail that was held for it."""
    roster = rosters.by_id(local, content.group) if content.kind in _MEMBERSHIP else None
    # Who is in our groups must stay true, whoever says so.
    if peers.is_blocked(local, peer.name) and roster is None:
        return False
    if not peer.trusted:
        _hold(local, peer, device, content, group=None)
        if peer.state == "pinned":
            text = f"{peer.name} uses the weak curve {peer.profile.card.curve}, so mail from them"
            text += f" is set aside. To read it, run: ecmsg trust {peer.name} --allow-weak-curve"
            history.notice(local, "weak_curve", peer.name, text)
        return False
    store, key = local.store, (peer.fingerprint, content.id)
    seen = store.query("SELECT answer FROM seen WHERE peer = ? AND id = ?", *key)
    try:
        # A file that was not saved may come again with a new blob.
        if seen and (seen[0][0] == "receipt" or content.kind != Kind.FILE):
            answer = seen[0][0]
        else:
            answer = _HANDLERS.get(content.kind, _unknown)(_Arrival(local, peer, device, content))
            store.query("INSERT OR REPLACE INTO seen VALUES (?, ?, ?)", *key, answer)
    except rosters.NotYet:
        _hold(local, peer, device, content, content.group)
        return False
    except InvalidInput:
        answer = "refusal"
    if answer:
        streams.owe(local, device, content.id, answer)
    return content.kind == Kind.ROSTER and rosters.by_id(local, content.group) != roster


def release(local: Local, condition: str, *values: object) -> None:
    """Try again, in order, the held mail that meets `condition`, and whatever that frees."""
    passes = [(condition, values)]
    while passes:
        condition, values = passes.pop()
        changed = set()
        for n in local.store.column(f"SELECT n FROM held WHERE {condition} ORDER BY n", *values):
            sql = "DELETE FROM held WHERE n = ? RETURNING peer, device, content"
            for fingerprint, device, encoded in local.store.query(sql, n):
                content = decode(encoded, Content)
                if _apply(local, peers.get(local, fingerprint), device, content):
                    changed.add(content.group)
        passes += [("group_id = ?", (group,)) for group in changed]


def _hold(local: Local, peer: Peer, device: bytes, content: Content, group: bytes | None) -> None:
    sql = "SELECT COUNT(*), TOTAL(length(content)) FROM held WHERE peer = ?"
    [(count, size)] = local.store.query(sql, peer.fingerprint)
    if count < (_MAX_AWAITING_ROSTER if group else _MAX_QUARANTINED) and size < _MAX_HELD_BYTES:
        local.store.query(
            "INSERT OR IGNORE INTO held VALUES (NULL, ?, ?, ?, ?, ?, ?)",
            *(peer.fingerprint, content.id, device, group, local.clock(), encode(content)),
        )


def _add_message(arrival: _Arrival, **columns: object) -> int:
    local, content, conversation = arrival.local, arrival.content, arrival.conversation()
    # What another of our devices sent to ourselves is mail for us.
    outgoing = arrival.from_own_device and conversation != local.name
    if outgoing:
        names = rosters.others(local, conversation) if content.group else [conversation]
        columns["details"] = encode(Details(dict.fromkeys(names, "sent")))
        columns["expires"] = local.clock() + content.timer if content.timer else None
    return history.add(
        local,
        id=content.id,
        author=arrival.peer.fingerprint,
        conversation=conversation,
        sender=arrival.peer.name,
        recipient=conversation if outgoing or content.group else local.name,
        outgoing=outgoing,
        kind=content.kind,
        time=content.time,
        status="sent" if outgoing else "received",
        unread=not outgoing,
        timer=content.timer,
        **columns,
    )


def _text(arrival: _Arrival) -> str:
    if len(arrival.content.body) > MAX_TEXT_SIZE:
        raise Malformed("the text is too long")
    try:
        text = arrival.content.body.decode()
    except UnicodeDecodeError:
        raise Malformed("the text is not UTF-8") from None
    _add_message(arrival, text=text)
    return "receipt"


def _file(arrival: _Arrival) -> str | None:
    """The receipt follows the download."""
    local, content = arrival.local, arrival.content
    offer = decode(content.body, Offer)
    sql = "SELECT cursor FROM messages WHERE author = ? AND id = ? AND kind = 'file'"
    key = arrival.peer.fingerprint, content.id
    cursor = local.store.value(sql, *key)
    if cursor is None:
        if local.store.value("SELECT 1 FROM seen WHERE peer = ? AND id = ?", *key):
            return "refusal"  # It disappeared by its timer before it was fetched.
        cursor = _add_message(arrival, name=offer.name, size=offer.size)
    return offers.announce(local, cursor, offer, arrival.device)


def _timer(arrival: _Arrival) -> str:
    setting, conversation = decode(arrival.content.body, TimerSetting), arrival.conversation()
    if setting.version > history.timer_of(arrival.local, conversation).version + _MAX_VERSION_LEAP:
        raise Malformed("the timer's version is too far ahead")
    change_timer(arrival.local, arrival.peer.name, conversation, setting)
    return "receipt"


def change_timer(local: Local, sender: str, conversation: str, setting: TimerSetting) -> None:
    if history.raise_timer(local, conversation, setting):
        text = f"{sender} turned disappearing messages off."
        if setting.seconds:
            text = f"{sender} set messages to disappear after {duration_text(setting.seconds)}."
        unread = sender != local.name
        history.notice(
            local, "timer_changed", sender, text, conversation=conversation, unread=unread
        )


def _roster(arrival: _Arrival) -> str:
    rosters.apply_roster(arrival.local, arrival.peer, arrival.content)
    return "receipt"


def _leave(arrival: _Arrival) -> str:
    rosters.apply_leave(arrival.local, arrival.peer, arrival.content)
    return "receipt"


def _profile(arrival: _Arrival) -> str:
    profile = Profile.verify(arrival.content.body)
    if profile.card.fingerprint != arrival.peer.fingerprint:
        raise Malformed("the profile is not the sender's")
    peers.learn(arrival.local, profile)
    return "receipt"


def _own_body(arrival: _Arrival) -> bytes:
    if not arrival.from_own_device:
        raise Malformed("only our own devices may send this")
    return arrival.content.body


def _snapshot(arrival: _Arrival) -> str:
    snapshot = decode(_own_body(arrival), Snapshot)
    snapshots.apply(arrival.local, snapshot)
    if snapshot.contacts or snapshot.groups:
        release(arrival.local, "TRUE")
    return "receipt"


def _outcome(arrival: _Arrival) -> str:
    local, outcome = arrival.local, decode(_own_body(arrival), Outcome)
    for content_id in outcome.ids:
        sql = "SELECT cursor FROM messages WHERE id = ? AND outgoing"
        for cursor in local.store.column(sql, content_id):
            details = history.details_of(local, cursor)
            if details.recipients.get(outcome.recipient) != "delivered":
                details.recipients[outcome.recipient] = outcome.status
                history.set_details(local, cursor, details)
    return "receipt"


def _unknown(arrival: _Arrival) -> str:
    if not arrival.content.silent:
        name = arrival.peer.name
        text = f"{name} sent a kind of message that this ecmsg cannot show. Upgrade to read such."
        history.notice(
            arrival.local, "unknown_kind", name, text, conversation=arrival.conversation()
        )
    return "receipt"


_HANDLERS: dict[str, Callable[[_Arrival], str | None]] = {
    Kind.TEXT: _text,
    Kind.FILE: _file,
    Kind.TIMER: _timer,
    Kind.ROSTER: _roster,
    Kind.LEAVE: _leave,
    Kind.PROFILE: _profile,
    Kind.SNAPSHOT: _snapshot,
    Kind.OUTCOME: _outcome,
}
