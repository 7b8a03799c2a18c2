"""Tell our own devices that messages were read and, if the user wants it, their authors too."""

from collections import defaultdict

from ecmsg.client.mail.arrival import Arrival
from ecmsg.client.mail.outgoing import queueing
from ecmsg.client.store import Transaction
from ecmsg.protocol.amendments import MAX_REFS, Read
from ecmsg.protocol.channel import Answer
from ecmsg.protocol.content import Kind
from ecmsg.protocol.encoding import decode, encode
from ecmsg.protocol.snapshot import Mark


def send(tx: Transaction, cursors: list[int]) -> None:
    marked = tx.messages.mark_read(cursors)
    for start in range(0, len(marked), MAX_REFS):
        part, by_author = marked[start : start + MAX_REFS], defaultdict(list)
        queueing.tell_own_devices(tx, Kind.READ, Read([ref for ref, _ in part]))
        for ref, sender in part if tx.preferences.read_receipts else ():
            if sender and sender != tx.name and not tx.peers.is_blocked(sender):
                by_author[ref.author].append(ref)
        for author, refs in by_author.items():
            if (peer := tx.peers.find(author)) and peer.trusted:
                content = queueing.new_content(tx, Kind.READ, encode(Read(refs)))
                queueing.enqueue_for(tx, content, peer)


def apply(tx: Transaction, arrival: Arrival) -> Answer:
    own, mark = arrival.is_own(tx), Mark("read", arrival.peer.name)
    for ref in decode(arrival.content.body, Read).messages:
        if not own and ref.author != tx.card.fingerprint:
            continue
        cursor = tx.messages.find(ref)
        if cursor and own:
            tx.messages.mark_read([cursor])
        elif cursor or not tx.seen.has(ref.author, ref.id):
            tx.marks.put(ref, None, mark)
    return "receipt"
