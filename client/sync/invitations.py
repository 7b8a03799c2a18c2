"""Ask the relay about invitations. An exchange that has nothing to do with one makes no call."""

from ecmsg.client.mail import inviting
from ecmsg.client.sync.uplink import Uplink
from ecmsg.protocol import calls


def states(uplink: Uplink, ids: list[bytes]) -> dict[bytes, calls.InvitationState]:
    """Return how the relay sees each of these invitations that it knows as ours."""
    found: dict[bytes, calls.InvitationState] = {}
    for start in range(0, len(ids), calls.MAX_BATCH):
        asked = ids[start : start + calls.MAX_BATCH]
        reply = uplink.call(calls.LookUpInvitations(asked))
        found |= {id_: state for id_, state in zip(asked, reply.states, strict=False) if state}
    return found


def settle_joins(uplink: Uplink) -> None:
    """Rule on the joins that have come.

    Call this when the mailbox is empty, so that we know what our other devices have ruled.
    """
    while joins := uplink.store.read().invitations.joins(calls.MAX_BATCH):
        known = states(uplink, [join.id for _, join in joins])
        used_by = {id_: state.used_by for id_, state in known.items()}
        with uplink.store.write() as tx:
            taken = [
                (tx.peers.get(joiner), join, used_by.get(join.id))
                for joiner, join in joins
                if tx.invitations.take_join(joiner, join)
            ]
            inviting.settle(tx, taken)
