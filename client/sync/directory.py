"""Ask the relay for cards."""

from ecmsg.client.mail import notices
from ecmsg.client.mail.people import strangers, trust
from ecmsg.client.store import Peer, Transaction
from ecmsg.client.sync.uplink import Uplink
from ecmsg.errors import InvalidInput, Malformed
from ecmsg.protocol import calls
from ecmsg.protocol.identity import Profile


def look_up(uplink: Uplink, names: list[str]) -> dict[str, Peer]:
    """Return the card that the relay gives for each name that it knows, pinned here or not."""
    found = {}
    for start in range(0, len(names), calls.MAX_BATCH):
        asked = names[start : start + calls.MAX_BATCH]
        reply = uplink.call(calls.LookUp(asked))
        with uplink.store.write() as tx:
            for name, encoded in zip(asked, reply.profiles, strict=False):
                if encoded is not None and (peer := learn(tx, name, encoded)):
                    found[name] = peer
                    strangers.note_role(tx, name, name in reply.guests)
    return found


def look_up_the_vouched(uplink: Uplink) -> None:
    """Ask once for the cards of fellow members who were vouched for, so that they are contacts."""
    if names := uplink.store.read().vouches.cards_wanted():
        look_up(uplink, names)
        with uplink.store.write(durable=False) as tx:
            tx.vouches.note_asked(names)


def learn(tx: Transaction, name: str, encoded: bytes) -> Peer | None:
    try:
        profile = Profile.verify(encoded)
        if profile.card.name != name:
            raise Malformed("it is another name's")
        return trust.learn(tx, profile)
    except InvalidInput:
        text = f"The relay gave a false card for {name}. It was not used."
        notices.add(tx, "relay_tampered", name, text)
        return None
