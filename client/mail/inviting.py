"""Carry out what becomes of the account's invitations, and tell the user."""

from collections import defaultdict

from msgspec.structs import replace

from ecmsg.client.mail import facts, notices
from ecmsg.client.mail.arrival import Arrival
from ecmsg.client.mail.backfill import giving
from ecmsg.client.mail.groups import seating
from ecmsg.client.mail.outgoing import queueing
from ecmsg.client.mail.people import strangers
from ecmsg.client.store import Peer, Transaction
from ecmsg.errors import InvalidInput
from ecmsg.protocol import invitation as rules
from ecmsg.protocol.channel import Answer
from ecmsg.protocol.content import Kind
from ecmsg.protocol.encoding import decode, encode
from ecmsg.protocol.invitation import InvitationCode, IssuedInvitation, Join, Ruling

_REFUSALS = {
    Ruling.SECOND_USER: "somebody else had used it",
    Ruling.REVOKED: "it was revoked",
    Ruling.OTHER_NAME: "it is for another name",
    Ruling.UNCONFIRMED: "it had expired, or the relay has no record of their using it",
}
_BY_HAND = "If you meant them, run `ecmsg verify {name}`, and then: ecmsg group add GROUP {name}"

# For each group's id, the names to add with their fingerprints.
_Newcomers = dict[bytes, dict[str, bytes]]


def still_open(tx: Transaction) -> list[IssuedInvitation]:
    return [i for i in tx.invitations.all() if i.is_open and i.expires > tx.now]


def revoke(tx: Transaction, invitations: list[IssuedInvitation]) -> None:
    """End these invitations at once. The relay hears of it at the next login, if not before."""
    for invitation in invitations:
        tx.invitations.put(replace(invitation, revoked=True))


def settle(tx: Transaction, joins: list[tuple[Peer, Join, bytes | None]]) -> None:
    """Rule on each join, given the fingerprint that the relay saw use its invitation."""
    newcomers: _Newcomers = defaultdict(dict)
    seated = []
    for joiner, join, used_by in joins:
        invitation, name = tx.invitations.find(join.id), joiner.name
        if not joiner.trusted or tx.peers.is_blocked(name):
            continue
        if invitation is None:
            if used_by == joiner.fingerprint:
                text = f"{name} used an invitation that this device does not know, so it has not "
                text += f"verified or added them. {_BY_HAND.format(name=name)}"
                notices.add(tx, "join_refused", name, text)
        elif invitation.is_proved(join, tx.card, joiner.profile.card):
            ruling = rules.rule(invitation, joiner.profile.card, used_by)
            if ruling is Ruling.SEAT:
                _accept(tx, invitation, joiner, newcomers)
                seated.append((invitation, joiner))
            elif ruling is not Ruling.SEATED_BEFORE:
                text = f"{name} used your invitation {invitation.id.hex()}, but "
                text += f"{_REFUSALS[ruling]}. They are not verified, and not added to any group."
                notices.add(tx, "join_refused", name, text)
    for group_id, fingerprints in newcomers.items():
        if fingerprints and (group := tx.groups.by_id(group_id)):
            seating.add(tx, group, fingerprints)
            if advice := seating.advice_on_admins(tx, group_id):
                notices.add(tx, "one_admin", tx.name, advice, group.conversation)
    for invitation, joiner in seated:
        _give_history(tx, invitation, joiner)


def _give_history(tx: Transaction, invitation: IssuedInvitation, joiner: Peer) -> None:
    if invitation.history is not None:
        for group in filter(None, (tx.groups.by_id(id_) for id_, _ in invitation.groups)):
            giving.welcome(tx, joiner, group, invitation.history)


def _accept(
    tx: Transaction, invitation: IssuedInvitation, joiner: Peer, newcomers: _Newcomers
) -> None:
    name = joiner.name
    tx.invitations.put(replace(invitation, joiner=joiner.fingerprint))
    strangers.accept_if_dealt_with(tx, name)
    if invitation.name:
        facts.decide_trust(tx, replace(joiner, verified=True))
        sentences = [f"{name} joined with your invitation, and is verified."]
    else:
        sentences = [f"{name} joined with your invitation for any name, which verifies nobody."]
    for group_id, epoch in invitation.groups:
        group = tx.groups.by_id(group_id)
        try:
            if group is None:
                raise InvalidInput("this device does not know it")
            if rules.was_removed_since(group.roster, name, epoch):
                raise InvalidInput("they were removed from it after you made the invitation")
            seating.check_change(tx, group, [*newcomers[group_id], name])
        except InvalidInput as obstacle:
            where = group.conversation if group else "one of its groups"
            sentences.append(f"Not added to {where}: {obstacle}.")
        else:
            newcomers[group_id][name] = joiner.fingerprint
            sentences.append(f"Added to {group.conversation}.")
    notices.add(tx, "joined", name, " ".join(sentences))


def tell_of_reuse(tx: Transaction, ids: list[bytes]) -> None:
    """Tell the user, once, of each invitation that the relay says a second party has tried."""
    for invitation in filter(None, map(tx.invitations.find, ids)):
        if not invitation.reused:
            tx.invitations.put(replace(invitation, reused=True))
            first = tx.peers.find(invitation.joiner or b"")
            who = first.name if first else invitation.name or "whoever used it"
            text = f"Somebody tried your invitation {invitation.id.hex()} after {who}, and was "
            text += f"refused. If the code was taken on its way, {who} may not be whom you meant. "
            text += "Ask in person or by phone, and compare safety numbers."
            notices.add(tx, "invitation_reused", tx.name, text)


def send_join(tx: Transaction, code: InvitationCode, inviter: Peer) -> None:
    content = queueing.new_content(tx, Kind.JOIN, encode(code.join(tx.card)), to=inviter.name)
    item = tx.outbox.add(content, {inviter.name: inviter.fingerprint}, None, None, None)
    tx.outbox.describe(item, inviter.name, "Your use of the invitation")


def awaited_inviter(tx: Transaction) -> str | None:
    """Name an inviter who has yet to take in our join."""
    return next((c.to for c in tx.outbox.described() if c.kind == Kind.JOIN), None)


def apply(tx: Transaction, arrival: Arrival) -> Answer:
    """Keep a join, which proves that its sender has an invitation's secret, for `settle`."""
    join, joiner = decode(arrival.content.body, Join), arrival.peer
    if invitation := tx.invitations.find(join.id):
        may_be_true = invitation.is_proved(join, tx.card, joiner.profile.card)
    else:  # Only a store that went back, or has fellow devices, can lack one of its account's.
        may_be_true = bool(tx.settings.restore_mark) or tx.me.profile.number > 1
    if may_be_true and not arrival.is_own(tx):
        tx.invitations.add_join(joiner.fingerprint, join)
    return "receipt"
