"""Ask for the edits that this device knows it lacks, and answer those who ask.

A reader asks the author. An author who has gone back to a backup asks the readers, and knows what
they return by the `proof` that the account's record has of it.
"""

from collections import defaultdict

from ecmsg.client.mail.arrival import Arrival
from ecmsg.client.mail.messages import amending, edit, storing
from ecmsg.client.mail.outgoing import queueing
from ecmsg.client.mail.outgoing.queueing import Destination
from ecmsg.client.models import Message
from ecmsg.client.store import Transaction
from ecmsg.protocol.amendments import MAX_REFS, Edit, Wanted
from ecmsg.protocol.catching_up import CHANGES_A_ROUND
from ecmsg.protocol.channel import Answer
from ecmsg.protocol.content import Kind, Ref
from ecmsg.protocol.encoding import decode, encode
from ecmsg.protocol.facts import EDITED, subject_of


def ask(
    tx: Transaction, conversation: str, refs: list[Ref], name: str, device: bytes | None = None
) -> None:
    if refs and (to := queueing.to_conversation(tx, conversation)):
        key = tx.card.fingerprint if name == tx.name else to.recipients.get(name)
        for start in range(0, len(refs), MAX_REFS):
            body = encode(Wanted(refs[start : start + MAX_REFS]))
            content = queueing.new_content(tx, Kind.WANTED, body, **to.fields)
            tx.outbox.add(content, {name: key}, None, content.group, device)


def ask_readers(tx: Transaction, names: list[str]) -> None:
    """Ask these people for the edits of our own that this store has lost."""
    behind = defaultdict[tuple[str, str], list[Ref]](list)
    for message in tx.messages.at(tx.messages.behind_their_edits()) if names else ():
        if to := queueing.to_conversation(tx, message.conversation):
            for name in amending.recipients(tx, message, to).keys() & names:
                behind[to.conversation, name] += tx.messages.refs([message.cursor])
    for (conversation, name), refs in sorted(behind.items()):
        ask(tx, conversation, refs, name)


def apply(tx: Transaction, arrival: Arrival) -> Answer:
    to, asker = queueing.to_conversation(tx, arrival.conversation(tx)), arrival.peer
    refs = dict.fromkeys(decode(arrival.content.body, Wanted).messages)
    if to is None or not tx.catch_ups.count_rounds(asker.name):
        return "refusal"
    tx.catch_ups.count_rounds(asker.name, len(refs) // CHANGES_A_ROUND)
    for ref in refs:
        message = tx.messages.named(ref)
        if message and message.edited and message.conversation == to.conversation:
            _answer(tx, arrival, ref, message, to)
    return "receipt"


def _answer(tx: Transaction, arrival: Arrival, ref: Ref, message: Message, to: Destination) -> None:
    asker = arrival.peer
    if ref.author == tx.card.fingerprint:
        is_theirs = amending.was_sent_or_given(tx, message, to, asker)
        if is_theirs and not storing.is_hearsay(tx, message):
            amending.repeat_edit(tx, message, to, asker, arrival.device)
    elif ref.author == asker.fingerprint and tx.messages.details(message.cursor).salt:
        content = queueing.new_content(tx, Kind.RETURNED, b"", **to.fields)
        item = queueing.enqueue_for(tx, content, asker, arrival.device)
        tx.outbox.set_amends(item, message.cursor)


def apply_returned(tx: Transaction, arrival: Arrival) -> Answer:
    """Take an edit of ours from a reader, if it is the very one that we made."""
    sealed = decode(arrival.content.body, Edit)
    ref = Ref(tx.card.fingerprint, sealed.original.id)
    message, fact = tx.messages.named(ref), tx.facts.get(EDITED, subject_of(ref))
    if message and fact and (message.kind, fact.version) == ("text", sealed.version):
        ours = sealed.opened(tx.messages.secret(message.cursor))
        if ours and ours.proof == EDITED.value(fact) and edit.take(tx, message, ours):
            amending.pass_on(tx, message)
    return "receipt"
