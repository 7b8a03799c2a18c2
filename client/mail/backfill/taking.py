"""Store the messages of a backfill, marked as only their giver's word.

Nothing here marks an id as seen, so the true message can still arrive and replace the copy.
"""

from msgspec.structs import replace

from ecmsg.client.files.saved import SavedFile
from ecmsg.client.mail import notices
from ecmsg.client.mail.arrival import Arrival
from ecmsg.client.mail.backfill import disputes
from ecmsg.client.mail.messages import delete, early, erased, file, pins, storing, wanting
from ecmsg.client.mail.outgoing import asking, queueing
from ecmsg.client.models import Message
from ecmsg.client.store import Transaction
from ecmsg.errors import Malformed
from ecmsg.protocol import backfill as rules
from ecmsg.protocol.amendments import id_for
from ecmsg.protocol.backfill import DELETED, Outdated, Page, Testimony
from ecmsg.protocol.catching_up import MAIL_LOST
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
    topic = queueing.topic_of(tx, conversation)
    for message in page.messages:
        _check(tx, arrival, conversation, message)
    wanted = [
        _as_stored(tx, arrival, conversation, message)
        for message in erased.leave_out(tx, topic, page.messages)
        # Anybody may show what they themselves wrote.
        if message.time >= earliest or message.author == arrival.peer.fingerprint
        if not (tx.peers.is_blocked(message.sender) or _has_anothers_key(tx, message))
        # The answer to a dispute is a repeat, and so changes a message but never brings one.
        if not arrival.content.repeat or tx.messages.find(Ref(message.author, message.id))
    ]
    cursors = tx.history.cursors_after(conversation, [message.time for message in wanted])
    placed = [replace(m, stands_before=cursor) for m, cursor in zip(wanted, cursors, strict=True)]
    disputes.send(tx, conversation, [each for each in placed if not _take(tx, topic, each)])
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
    if arrival.peer.name in tx.strangers().names:
        raise Malformed("a stranger cannot backfill")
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
    """Say whether its key is known under another name. An honest giver may pass such a lie on."""
    author = tx.peers.find(message.author)
    return author is not None and author.name != message.sender


def _as_stored(
    tx: Transaction, arrival: Arrival, conversation: str, message: PastMessage
) -> PastMessage:
    """Make the message anew from the few fields that a giver has a say in."""
    reactions = {mark.name: mark for mark in message.marks}
    given = decode(message.details, Details) if message.details else Details()
    details = Details(
        forwarded=given.forwarded,
        token_of=given.token_of if message.sender.startswith(f"{given.token_of}.") else None,
        reactions=[mark for name, mark in reactions.items() if not tx.peers.is_blocked(name)],
        from_author=message.author == arrival.peer.fingerprint and not message.backfilled_by,
    )
    outgoing = message.author == tx.card.fingerprint and conversation != tx.name
    heading = message.id, message.author, conversation, message.sender, conversation, outgoing
    stored = PastMessage(
        *(*heading, message.kind, message.time, "received", False),
        details=encode(details),
        reply=message.reply,
        backfilled_by=(arrival.is_own(tx) and message.backfilled_by) or arrival.peer.name,
        secret=message.secret if message.secret and id_for(message.secret) == message.id else None,
    )
    if message.kind == "text":
        return replace(stored, text=message.text, edited=message.edited)
    return replace(stored, name=message.name, size=message.size)


def _take(tx: Transaction, topic: str, message: PastMessage) -> bool:
    """Store a copy, as far as it counts. Return False if another giver's word stands against it."""
    ref = Ref(message.author, message.id)
    if tx.seen.has(ref.author, ref.id):  # It came first-hand, and may have been erased since.
        return True
    if not message.secret and early.waits(tx, ref):  # So it has a secret, and this copy is false.
        return True
    message, latest = early.applied(tx, message)
    if held := tx.messages.named(ref):
        return held.deleted or not held.backfilled_by or _take_again(tx, held, message)
    if latest != DELETED:
        if message.kind == "text" and message.edited < latest:
            message = replace(message, text="", edited=latest)
            asking.ask(tx, MAIL_LOST, message.sender)  # The new text may have come too early.
        tx.messages.add(message, mentioned=_mentions_us(tx, message))
        pins.tell_of_arrival(tx, topic, ref)
    return True


def _mentions_us(tx: Transaction, message: PastMessage) -> bool:
    forwarded = decode(message.details or b"", Details).forwarded
    return storing.mentions_us(tx, message, message.text, forwarded)


def _take_again(tx: Transaction, held: Message, message: PastMessage) -> bool:
    """Weigh a second copy against the one that is held. Return as `_take` does."""
    details, cursor = decode(message.details or b"", Details), held.cursor
    new = Testimony(message.backfilled_by or "", details.from_author, message.edited)
    is_authors = tx.messages.details(cursor).from_author
    old = Testimony(held.backfilled_by or "", is_authors, tx.messages.version(cursor))
    is_outdated = held.text == ""
    is_discredited = not (is_authors or is_outdated) and tx.peers.is_blocked(old.giver)
    if not (is_discredited or new.replaces(old, is_outdated=is_outdated)):
        return is_authors or disputes.agree(tx, held, message)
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
    return True


def _take_file(tx: Transaction, arrival: Arrival, given: PastMessage, offer: Offer) -> None:
    """Download the offered file, if its message lacks one and the offer can be believed."""
    held = tx.messages.named(Ref(given.author, given.id))
    if held is None or held.deleted or held.waiting or offer.is_preoffer:
        return
    if (held.conversation, held.kind, held.name) != (given.conversation, "file", offer.name):
        return
    if _is_credible(tx, arrival, held, offer) and not (held.path and may_exist(held.path)):
        file.await_download(tx, held.cursor, offer, None)


def _is_credible(tx: Transaction, arrival: Arrival, held: Message, offer: Offer) -> bool:
    """Say whether the file has the known hash or, with none, is from its author or its giver."""
    if saved := tx.messages.details(held.cursor).saved:
        return decode(saved, SavedFile).hash == offer.hash
    if tx.messages.origin(held.cursor).author == arrival.peer.fingerprint:
        return True
    if arrival.is_own(tx):  # A linked device's history is its first device's word.
        return bool(held.backfilled_by) or arrival.device == tx.me.profile.first
    return held.backfilled_by == arrival.peer.name


def apply_outdated(tx: Transaction, arrival: Arrival) -> Answer:
    """Take an author's list of changes, and ask for the edits that are lacking here."""
    conversation = arrival.conversation(tx)  # Raises unless its sender is a member.
    lacking = []
    for id_, version in decode(arrival.content.body, Outdated).messages:
        ref = Ref(arrival.peer.fingerprint, id_)
        held = tx.messages.named(ref)
        if held is None:
            tx.backfills.note_version(ref, version)
        elif held.deleted or not (held.backfilled_by or held.conversation == conversation):
            continue
        elif version == DELETED:
            was_read = not (held.backfilled_by or held.unread or held.outgoing)
            delete.obey(tx, arrival, held, was_read)
        elif held.kind == "text":
            is_older = tx.messages.version(held.cursor) < version
            if is_older and held.backfilled_by:
                storing.hide_outdated(tx, held.cursor, version)
            if is_older or not held.text:
                lacking.append(ref)
    wanting.ask(tx, conversation, lacking, arrival.peer.name, arrival.device)
    return "receipt"
