"""A preoffer says that a file is on its way up, so that a waiting reader can collect chunks early.

Nothing is shown or named until the ordinary offer follows with the hash.
"""

import secrets

from msgspec.structs import replace

from ecmsg.client.mail.arrival import Arrival
from ecmsg.client.store import Transaction
from ecmsg.protocol.channel import Answer
from ecmsg.protocol.content import Kind
from ecmsg.protocol.encoding import ID_SIZE, decode, encode
from ecmsg.protocol.files import Offer, Preoffer

# For each sending device. A preoffer is shown nowhere, so its user could not know of a flood.
_MAX_PREOFFERS = 4


def send(tx: Transaction, item: int, offer: Offer) -> None:
    """Queue a preoffer for those to whom the file of this item is going."""
    if file := tx.outbox.file(item):
        body = encode(Preoffer(file.content.id, offer.as_preoffer()))
        bare = replace(file.content, reply=None, secret=None, keyed=None)
        id_ = secrets.token_bytes(ID_SIZE)
        content = replace(bare, id=id_, kind=Kind.PREOFFER, body=body, silent=True)
        tx.outbox.add_preoffer(content, item)


def apply(tx: Transaction, arrival: Arrival) -> Answer:
    # Its sender empties a preoffer that is still on its way when the upload ends.
    if arrival.content.body and arrival.peer.name not in tx.strangers().names:
        preoffer, conversation = decode(arrival.content.body, Preoffer), arrival.conversation(tx)
        overtaken = tx.seen.has(arrival.peer.fingerprint, preoffer.id)
        if not overtaken and tx.transfers.count_preoffers(arrival.device) < _MAX_PREOFFERS:
            tx.transfers.add_preoffer(preoffer.offer, arrival.device, conversation)
    return "receipt"
