"""How messages fared, from the device that sent them to the account's others."""

from typing import Literal

from ecmsg.client.mail import queueing
from ecmsg.client.mail.arrival import Arrival
from ecmsg.client.store import Transaction
from ecmsg.protocol.channel import Answer
from ecmsg.protocol.content import MAX_RECEIPTS, Kind, Outcome
from ecmsg.protocol.encoding import decode


def tell(
    tx: Transaction, recipient: str, status: Literal["delivered", "failed"], ids: list[bytes]
) -> None:
    for start in range(0, len(ids), MAX_RECEIPTS):
        outcome = Outcome(recipient, status, ids[start : start + MAX_RECEIPTS])
        queueing.tell_own_devices(tx, Kind.OUTCOME, outcome)


def apply(tx: Transaction, arrival: Arrival) -> Answer:
    outcome = decode(arrival.own_body(tx), Outcome)
    all_details = tx.messages.details(tx.messages.sent_with_ids(outcome.ids))
    for details in all_details.values():
        if details.recipients.get(outcome.recipient) != "delivered":
            details.recipients[outcome.recipient] = outcome.status
    tx.messages.set_details(all_details)
    return "receipt"
