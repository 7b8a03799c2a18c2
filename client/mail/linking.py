"""Take the snapshots in which the first device tells a new one what the account knows."""

from msgspec.structs import replace

from ecmsg.client.mail import transcript
from ecmsg.client.mail.arrival import Arrival
from ecmsg.client.mail.facts import Source
from ecmsg.client.mail.outgoing import asking
from ecmsg.client.store import Transaction
from ecmsg.errors import Malformed
from ecmsg.protocol.catching_up import LINKED
from ecmsg.protocol.channel import Answer
from ecmsg.protocol.encoding import decode
from ecmsg.protocol.snapshot import PastMessage, Snapshot


def apply(tx: Transaction, arrival: Arrival) -> Answer:
    page = decode(arrival.own_body(tx), Snapshot)
    if _is_linking_with(tx, arrival.device):
        transcript.take(
            tx, replace(page, messages=list(map(PastMessage.as_history, page.messages)))
        )
    elif page.messages or page.last:
        raise Malformed("past messages come only from the first device, while linking")
    else:  # The device may have been stolen, so nothing changes in silence.
        transcript.take(tx, page, Source.LATE if arrival.content.repeat else Source.NEWS)
    if page.last:
        tx.settings.snapshot_ended = True
        # The first device may itself have been behind, above all if it was restored.
        tx.settings.restore_mark = max(
            tx.settings.restore_mark, min(page.restore_mark, int(tx.now))
        )
        asking.ask(tx, LINKED)
    return "receipt"


def _is_linking_with(tx: Transaction, device: bytes) -> bool:
    first = tx.me.profile.first
    return device == first != tx.me.id and not tx.settings.snapshot_complete


def end_linking(tx: Transaction) -> None:
    """Call the history complete once its last page has come, and none before it is missing."""
    if tx.settings.snapshot_ended and not tx.settings.snapshot_complete:
        channel = tx.channels.get(tx.me.profile.first)
        tx.settings.snapshot_complete = not (channel and channel.state.gaps)
