"""How one device stands on all that it shares with another: "Catching up" in docs/protocol.md."""

from typing import Annotated

from msgspec import Meta

from ecmsg.protocol.content import Digest
from ecmsg.protocol.encoding import Count, Id, Table
from ecmsg.protocol.facts import Facts
from ecmsg.protocol.identity import MAX_DEVICES, ProfileBytes, Removal

MAX_ROSTERS = 5000


class Summary(Table, frozen=True):
    profile: ProfileBytes
    # The id and the digest of each group in which both have a seat.
    rosters: Annotated[list[tuple[Id, Digest]], Meta(max_length=MAX_ROSTERS)] = []
    # Those of the conversations that both are in, each with the scope that it has for the sender.
    facts: Facts = []
    # For devices that the recipient may list, though it once removed them.
    removals: Annotated[list[Removal], Meta(max_length=MAX_DEVICES)] = []
    # An answer is not answered, so the traffic stops.
    answer: bool = False
    # Not 0 if the sender has lost mail of the recipient's. Each loss has another number.
    loss: Count = 0
