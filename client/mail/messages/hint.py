"""A hint says that a file is on its way up, so that a waiting reader can collect chunks early.

Nothing is shown or named until the ordinary offer follows with the hash.
"""

import secrets

from msgspec.structs import replace

from ecmsg.client.mail.arrival import Arrival
from ecmsg.client.store import Transaction
from ecmsg.protocol.channel import Answer
from ecmsg.protocol.content import Kind
from ecmsg.protocol.encoding import ID_SIZE, decode, encode
from ecmsg.protocol.files import Hint, Offer

# For each sending device. A hint is shown nowhere, so its user could not know of a flood of them.
_MAX_HINTS = 4


def send(tx: Transaction, item: int, offer: Offer) -> None:
    """Queue a hint for those to whom the file of this item is going."""
    if file := tx.outbox.file(item):
        body = encode(Hint(file.content.id, offer.as_hint()))
        changes = {"id": secrets.token_bytes(ID_SIZE), "body": body, "silent": True, "reply": None}
        tx.outbox.add_hint(replace(file.content, kind=Kind.HINT, **changes), item)


def apply(tx: Transaction, arrival: Arrival) -> Answer:
    # Its sender empties a hint that is still on its way when the upload ends.
    if arrival.content.body:
        hint, conversation = decode(arrival.content.body, Hint), arrival.conversation(tx)
        overtaken = tx.seen.has(arrival.peer.fingerprint, hint.id)
        if not overtaken and tx.transfers.count_hints(arrival.device) < _MAX_HINTS:
            tx.transfers.add_hint(hint.offer, arrival.device, conversation)
    return "receipt"
