"""An outcome tells our other devices how the messages fared that this one sent."""

from msgspec.structs import replace

from ecmsg.client.mail.arrival import Arrival
from ecmsg.client.mail.messages import amending
from ecmsg.client.mail.outgoing import delivery, queueing
from ecmsg.client.store import Transaction
from ecmsg.protocol.channel import Answer
from ecmsg.protocol.content import Outcome
from ecmsg.protocol.encoding import decode


def apply(tx: Transaction, arrival: Arrival) -> Answer:
    outcome = decode(arrival.own_body(tx), Outcome)
    name, cursors, unforeseen = outcome.recipient, [], []
    for id_ in outcome.ids:
        if cursor := tx.messages.sent_with_id(id_):
            cursors.append(cursor)
            if name not in tx.deliveries.of_message(id_).recipients:
                unforeseen.append(cursor)
            tx.deliveries.hear(id_, outcome, arrival.content.time, until=None)
        elif not tx.seen.has(tx.card.fingerprint, id_):
            # It can overtake its message, which may be held, lost, or still being uploaded.
            until = tx.now + 2 * tx.settings.retention
            tx.deliveries.hear(id_, outcome, arrival.content.time, until)
    delivery.settle(tx, tx.outbox.items_of(cursors))
    if outcome.status == "delivered":
        _send_changes(tx, unforeseen, name)
    return "receipt"


def _send_changes(tx: Transaction, cursors: list[int], name: str) -> None:
    """Send what became of these messages to a recipient that this device did not know they had."""
    for message in tx.messages.at(cursors):
        to = queueing.to_conversation(tx, message.conversation)
        if to and name in to.recipients and (message.edited or message.deleted):
            only_to_them = replace(to, recipients={name: to.recipients[name]})
            amending.send(tx, message.cursor, only_to_them, repeat=True)
