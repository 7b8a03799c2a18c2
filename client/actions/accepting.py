"""End a guest's, or a group's, being a stranger."""

from contextlib import suppress

from ecmsg.client.actions import contacts, groups
from ecmsg.client.mail.people import strangers
from ecmsg.client.sync import loop
from ecmsg.client.sync.uplink import Uplink
from ecmsg.errors import TryLater
from ecmsg.protocol.identity import clean_conversation


def accept(uplink: Uplink, typed: str) -> None:
    """Accept a person or a group. To name a token is to accept its owner."""
    if (name := clean_conversation(typed)).startswith("+"):
        topic = groups.named(uplink.store.read(), name).roster.topic
    else:
        _, peer = contacts.find(uplink, name, refresh=False)
        topic = peer.owner.name if peer.owner else peer.name
    with uplink.store.write() as tx:
        strangers.accept(tx, topic)
    with suppress(TryLater):
        loop.sync(uplink)
