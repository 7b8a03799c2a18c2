"""An arrival is a decrypted content with its sender, and knows the conversation it belongs in."""

from msgspec import Struct

from ecmsg.client.store import Peer, StoredGroup, Transaction
from ecmsg.errors import Malformed
from ecmsg.protocol import audience, roster
from ecmsg.protocol.catching_up import Pair
from ecmsg.protocol.content import Content


def pair_with(tx: Transaction, name: str) -> Pair:
    """Describe a name for the rules of catching up."""
    peer = tx.peers.pinned(name)
    return Pair(tx.card, name, peer.profile.card if peer else None, tx.peers.is_blocked(name))


class Arrival(Struct, frozen=True):
    peer: Peer
    device: bytes
    content: Content

    def is_own(self, tx: Transaction) -> bool:
        """Say whether one of our devices sent it. A namesake's does not count."""
        return self.peer.profile.card == tx.card

    def pair(self, tx: Transaction) -> Pair:
        """Describe the sender for the rules of catching up."""
        name = self.peer.name
        return Pair(tx.card, name, self.peer.profile.card, tx.peers.is_blocked(name))

    def own_body(self, tx: Transaction) -> bytes:
        if not self.is_own(tx):
            raise Malformed("only our own devices may send this")
        return self.content.body

    def group(self, tx: Transaction) -> StoredGroup:
        group = tx.groups.by_id(self.content.group)
        if group is None:
            raise roster.NotYet
        return group

    def shared_group(self, tx: Transaction) -> StoredGroup:
        """Return the content's group. Raise unless it has one, with its sender and us in it."""
        if self.content.group is None:
            raise Malformed("the content belongs in a group")
        self.conversation(tx)
        return self.group(tx)

    def conversation(self, tx: Transaction) -> str:
        if self.content.group is not None:
            group = self.group(tx)
            if self.peer.owner:
                owner = self.peer.profile.claimed_grant().owner
                audience.admit(group.roster, self.content.epoch, owner, tx.card)
            else:
                roster.admit(group.roster, self.content.epoch, self.peer.profile.card, tx.card)
            return group.conversation
        if self.is_own(tx):
            return self.content.to or tx.name
        if self.content.to != tx.name:
            raise Malformed("the message is for somebody else")
        return self.peer.name
