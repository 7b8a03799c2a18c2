"""Know the account's requests by their facts, and take in what was sent with one."""

from msgspec.structs import replace

from ecmsg.client.mail import endings, notices
from ecmsg.client.mail.arrival import Arrival
from ecmsg.client.mail.messages import file, text
from ecmsg.client.store import Owner, Peer, Transaction
from ecmsg.errors import Malformed
from ecmsg.protocol import requests
from ecmsg.protocol.channel import Answer
from ecmsg.protocol.content import Content, Kind, Ref
from ecmsg.protocol.encoding import decode, encode
from ecmsg.protocol.facts import FILLED, REQUEST, Ending
from ecmsg.protocol.identity import Profile
from ecmsg.protocol.requests import IssuedRequest, Sending
from ecmsg.quantities import size_text


def note(tx: Transaction, id_: bytes, issued: IssuedRequest) -> None:
    tx.facts.put(REQUEST.fact(1, issued, id_.hex()))


def is_filled(tx: Transaction, id_: bytes) -> bool:
    return tx.facts.get(FILLED, id_.hex()) is not None


def revoke_open(tx: Transaction) -> int:
    """End the requests that may still work, and return how many there were."""
    count = 0
    for subject in tx.facts.subjects(REQUEST):
        id_, issued = bytes.fromhex(subject), tx.facts.value(REQUEST, subject)
        if issued and issued.expires > tx.now and not (is_filled(tx, id_) or endings.find(tx, id_)):
            endings.note(tx, id_, Ending(issued.expires))
            count += 1
    return count


def forget(tx: Transaction, before: float) -> None:
    for subject in tx.facts.subjects(REQUEST):
        if (issued := tx.facts.value(REQUEST, subject)) and issued.expires < before:
            tx.facts.delete(REQUEST, subject)
            tx.facts.delete(FILLED, subject)


def meet(tx: Transaction, profile: Profile) -> Peer:
    """Store a request's card. It is never pinned, so it is no contact, and is sent nothing."""
    card, owner = profile.card, Owner(tx.name, tx.card.fingerprint)
    peer = Peer(card.fingerprint, card.name, "former", profile, False, False, False, owner=owner)
    return tx.peers.put(peer)


def tell_of_unknown(tx: Transaction, name: str) -> None:
    words = f"Mail from {name} is set aside, since this device does not know that request. If "
    words += "another of your devices has made it, run `ecmsg sync` there, and then here."
    notices.add(tx, "request_unknown", tx.name, words)


def apply(tx: Transaction, arrival: Arrival) -> Answer:
    """Make a message of the sending's text, and one of each file."""
    peer, content = arrival.peer, arrival.content
    id_ = requests.id_in(peer.name)
    if not id_ or not (issued := tx.facts.value(REQUEST, id_)):
        raise Malformed("only a request sends this")
    sending = decode(content.body, Sending)
    if objection := _objection(tx, id_, issued, content.id, sending):
        words = f"What came by the request {id_} {objection}."
        words += " Its files are saved only by `ecmsg fetch`." * bool(sending.offers)
        notices.add(tx, "request_exceeded", peer.name, words)
    if not tx.facts.get(FILLED, id_):
        tx.facts.put(FILLED.fact(1, content.id, id_))

    def part(place: int, kind: Kind, body: bytes) -> Arrival:
        """Take nothing else from the holder, such as a timer, or a time that lies ahead."""
        heading = requests.part_id(content.id, place), kind, min(content.time, tx.time)
        return Arrival(peer, arrival.device, Content(*heading, body, to=tx.name))

    if sending.text and not _was_seen(tx, said := part(0, Kind.TEXT, sending.text)):
        tx.seen.add_content(peer.fingerprint, said.content.id, text.apply(tx, said))
    for place, offer in enumerate(sending.offers, 1):
        offered = part(place, Kind.FILE, encode(replace(offer, executable=False, private=True)))
        if _was_seen(tx, offered):
            file.decline(tx, offered)
            continue
        tx.seen.add_content(peer.fingerprint, offered.content.id, file.apply(tx, offered))
        if objection and (
            cursor := tx.messages.find(Ref(peer.fingerprint, offered.content.id), backfilled=False)
        ):
            file.not_saved(tx, cursor, "unasked", news=False)
    return "receipt"


def _was_seen(tx: Transaction, part: Arrival) -> bool:
    """A new device may have it from the first one's history, or know that it was erased."""
    return tx.seen.has(part.peer.fingerprint, part.content.id)


def _objection(
    tx: Transaction, id_: str, issued: IssuedRequest, content: bytes, sending: Sending
) -> str | None:
    """Say how a sending is more than was asked for. The relay alone judges the expiry."""
    if tx.facts.value(FILLED, id_) not in (None, content):
        return "is a second sending, so the relay was restored or is not honest"
    if sending.size > issued.max_size:
        return f"is over its limit of {size_text(issued.max_size)}"
    if endings.find(tx, bytes.fromhex(id_)):
        return "has come although you revoked it"
    return None
