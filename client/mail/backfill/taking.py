"""Store what a giver says was said, as their word and no more.

Nothing here marks an id as seen, so the true message still arrives, and takes the other's place.
"""

from msgspec.structs import replace

from ecmsg.client.files.saved import SavedFile
from ecmsg.client.mail import notices
from ecmsg.client.mail.arrival import Arrival
from ecmsg.client.mail.messages import delete, file, storing
from ecmsg.client.records import Message
from ecmsg.client.store import Transaction
from ecmsg.errors import Malformed
from ecmsg.protocol import backfill as rules
from ecmsg.protocol.backfill import DELETED, Outdated, Page, Testimony
from ecmsg.protocol.channel import Answer
from ecmsg.protocol.content import Ref
from ecmsg.protocol.encoding import decode, encode
from ecmsg.protocol.files import Offer
from ecmsg.protocol.roster import NotYet, Role
from ecmsg.protocol.snapshot import Details, PastMessage
from ecmsg.readable import may_exist


def apply(tx: Transaction, arrival: Arrival) -> Answer:
    page, giver = decode(arrival.content.body, Page), arrival.peer.name
    conversation, earliest = _scope(tx, arrival)
    for message in page.messages:
        _check(tx, arrival, conversation, message)
    wanted = [
        _as_stored(tx, arrival, conversation, message)
        for message in page.messages
        # Anybody may show what they themselves wrote.
        if message.time >= earliest or message.author == arrival.peer.fingerprint
        if not (tx.peers.is_blocked(message.sender) or _has_anothers_key(tx, message))
        # A repeated correction brings no message, as a repeated edit does not.
        if not arrival.content.repeat or tx.messages.find(Ref(message.author, message.id))
    ]
    cursors = tx.history.cursors_after(conversation, [message.time for message in wanted])
    for message, cursor in zip(wanted, cursors, strict=True):
        _take(tx, replace(message, stands_before=cursor))
    if page.offer and wanted:
        _take_file(tx, arrival, wanted[0], page.offer)
    if page.last:
        who = "Another of your devices" if arrival.is_own(tx) else giver
        text = f"{who} gave you past messages, which are marked as backfilled. "
        text += f"See them with: ecmsg history {conversation}"
        notices.add(tx, "backfilled", giver, text, conversation)
    return "receipt"


def _scope(tx: Transaction, arrival: Arrival) -> tuple[str, int]:
    """Return the page's conversation, and from what time on its giver may fill that."""
    if arrival.peer.owner or arrival.peer.name in tx.strangers().names:
        raise Malformed("a token or a stranger cannot backfill")
    if arrival.content.group is None:
        return arrival.conversation(tx), 0
    group, giver = arrival.group(tx), arrival.peer.profile.card
    if arrival.is_own(tx):  # We may have left the group.
        return group.conversation, 0
    conversation = arrival.conversation(tx)
    if group.roster.role_of(giver) != Role.ADMIN and arrival.content.epoch > group.roster.epoch:
        raise NotYet  # That roster may make them one.
    return conversation, rules.earliest(group.roster, giver, tx.name)


def _check(tx: Transaction, arrival: Arrival, conversation: str, message: PastMessage) -> None:
    rules.check(message)
    named = {message.sender, *(mark.name for mark in message.marks)}
    if arrival.content.group is None and not named <= {tx.name, conversation}:
        raise Malformed("a backfilled message is of another conversation")


def _has_anothers_key(tx: Transaction, message: PastMessage) -> bool:
    """An honest giver who does not know the key may pass this lie on, so its page still counts."""
    author = tx.peers.find(message.author)
    return author is not None and author.name != message.sender


def _as_stored(
    tx: Transaction, arrival: Arrival, conversation: str, message: PastMessage
) -> PastMessage:
    """Make the message anew from the few fields that a giver has a say in."""
    details = Details(
        forwarded=bool(message.details and decode(message.details, Details).forwarded),
        reactions=list({mark.name: mark for mark in message.marks}.values()),
        from_author=message.author == arrival.peer.fingerprint and not message.backfilled_by,
    )
    outgoing = message.author == tx.card.fingerprint and conversation != tx.name
    heading = message.id, message.author, conversation, message.sender, conversation, outgoing
    stored = PastMessage(
        *(*heading, message.kind, message.time, "received", False),
        details=encode(details),
        reply=message.reply,
        backfilled_by=(arrival.is_own(tx) and message.backfilled_by) or arrival.peer.name,
    )
    if message.kind == "text":
        return replace(stored, text=message.text, edited=message.edited)
    return replace(stored, name=message.name, size=message.size)


def _take(tx: Transaction, message: PastMessage) -> None:
    ref = Ref(message.author, message.id)
    if tx.seen.has(ref.author, ref.id):  # It came first-hand, and may have been erased since.
        return
    if cursor := tx.messages.find(ref):
        if (held := tx.messages.get(cursor)) and held.backfilled_by and not held.deleted:
            _take_again(tx, held, message)
    elif (latest := tx.backfills.latest_version(ref)) != DELETED:
        if message.kind == "text" and message.edited < latest:
            message = replace(message, text="", edited=latest)
        tx.messages.add(message, mentioned=_mentions_us(tx, message))


def _mentions_us(tx: Transaction, message: PastMessage) -> bool:
    forwarded = decode(message.details or b"", Details).forwarded
    return storing.mentions_us(tx, message, message.text, forwarded)


def _take_again(tx: Transaction, held: Message, message: PastMessage) -> None:
    details, cursor = decode(message.details or b"", Details), held.cursor
    new = Testimony(message.backfilled_by or "", details.from_author, message.edited)
    is_authors = tx.messages.details(cursor).from_author
    old = Testimony(held.backfilled_by or "", is_authors, tx.messages.version(cursor))
    if not new.replaces(old, is_outdated=held.text == ""):
        return
    original = tx.messages.revision(cursor).original
    there = held.conversation, original.kind, original.time, held.name, held.size
    if there == (message.conversation, message.kind, message.time, message.name, message.size):
        tx.messages.give_anew(cursor, message, _mentions_us(tx, message))
        said = "forwarded", "reactions", "from_author"
        tx.messages.change_details(cursor, **{name: getattr(details, name) for name in said})
        tx.outbox.discard_envelopes([cursor])
        tx.note_erasure()
    else:  # One of the two is false.
        storing.drop_backfilled(tx, Ref(message.author, message.id))
        tx.messages.add(message, mentioned=_mentions_us(tx, message))


def _take_file(tx: Transaction, arrival: Arrival, given: PastMessage, offer: Offer) -> None:
    """Wait for the file, if its message lacks one and the giver's word for it is good enough."""
    cursor = tx.messages.find(Ref(given.author, given.id))
    held = tx.messages.get(cursor) if cursor else None
    if held is None or held.deleted or held.waiting or offer.is_preoffer:
        return
    if (held.conversation, held.kind, held.name) != (given.conversation, "file", offer.name):
        return
    if _is_credible(tx, arrival, held, offer) and not (held.path and may_exist(held.path)):
        file.await_download(tx, held.cursor, offer, None)


def _is_credible(tx: Transaction, arrival: Arrival, held: Message, offer: Offer) -> bool:
    """Say whether the file is known to be the message's, or is the word that its message is."""
    if saved := tx.messages.details(held.cursor).saved:
        return decode(saved, SavedFile).hash == offer.hash
    if tx.messages.origin(held.cursor).author == arrival.peer.fingerprint:
        return True
    if arrival.is_own(tx):  # A linked device's history is its first device's word.
        return bool(held.backfilled_by) or arrival.device == tx.me.profile.first
    return held.backfilled_by == arrival.peer.name


def apply_outdated(tx: Transaction, arrival: Arrival) -> Answer:
    """Take an author's list of changes. Only a delete reaches a message that came first-hand."""
    if arrival.peer.owner:
        raise Malformed("a token cannot change a message")
    conversation = arrival.conversation(tx)  # Raises unless its sender is a member.
    for id_, version in decode(arrival.content.body, Outdated).messages:
        ref = Ref(arrival.peer.fingerprint, id_)
        cursor = tx.messages.find(ref)
        held = tx.messages.get(cursor) if cursor else None
        if held is None:
            tx.backfills.note_version(ref, version)
        elif tx.messages.version(held.cursor) >= version:
            continue
        elif version == DELETED and (held.backfilled_by or held.conversation == conversation):
            was_read = not (held.backfilled_by or held.unread or held.outgoing)
            delete.obey(tx, arrival, held, was_read)
        elif held.backfilled_by and held.kind == "text":
            tx.messages.edit(held.cursor, version, "", mentioned=False)
            tx.outbox.discard_envelopes([held.cursor])
            tx.note_erasure()
    return "receipt"
