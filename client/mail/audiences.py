"""Note when tokens' audiences may have to follow a roster, and tell the user where they cannot."""

import secrets

from ecmsg.client.mail import notices
from ecmsg.client.mail.arrival import Arrival
from ecmsg.client.mail.outgoing import asking
from ecmsg.client.store import Transaction
from ecmsg.protocol import audience, calls
from ecmsg.protocol.catching_up import DIFFERS
from ecmsg.protocol.encoding import Name, Record, decode, encode
from ecmsg.protocol.roster import Role, Roster, Seat


class Remark(Record, frozen=True):
    """What the user must know about a token in a group."""

    group: bytes
    text: str
    # Those who were removed, and to whom the token goes on writing.
    leaks_to: tuple[str, ...] = ()
    # The token's name, if it can no longer write there.
    ended: str | None = None


class PassedOver(Record, frozen=True):
    """A chain that we have left as it is, since its token's owner is no admin."""

    head: calls.AudienceHead
    owner: Name
    # The owner's seat in our roster then.
    seat: Seat | None
    remarks: tuple[Remark, ...]


def make_due(tx: Transaction, *rosters: Roster, always: bool = False) -> None:
    """Have the next exchange check the audiences, if we are an admin in any of these rosters."""
    if always or any(roster.role_of(tx.card) == Role.ADMIN for roster in rosters):
        tx.chores.audiences_due = secrets.token_bytes(8)


def note_change(tx: Transaction, *rosters: Roster) -> None:
    """Have the audiences follow a new roster, and expect mail for the old one until they do."""
    if any(roster.role_of(tx.card) == Role.ADMIN for roster in rosters):
        tx.chores.audiences_due = tx.chores.audiences_behind = secrets.token_bytes(8)


def passed_over(tx: Transaction) -> dict[calls.AudienceHead, PassedOver]:
    """Return the chains that need no second reading. Anybody can make up long ones for a group."""
    kept = tx.chores.audiences_passed_over
    return {
        each.head: each
        for each in (decode(kept, list[PassedOver]) if kept else ())
        if (group := tx.groups.by_id(each.head.group))
        and group.roster.seat(each.owner) == each.seat
    }


def pass_over(tx: Transaction, chains: list[PassedOver]) -> None:
    tx.chores.audiences_passed_over = encode(chains) if chains else None


def compare_heads(tx: Transaction, login: calls.LoggedIn) -> None:
    """Notice that an audience is not our roster, as after a restore of the relay."""
    own_tokens = {device for _, device in login.usable.tokens}
    for head in set(login.audiences) - passed_over(tx).keys():
        if (group := tx.groups.by_id(head.group)) and group.roster.digest != head.members:
            make_due(tx, group.roster, always=head.token in own_tokens)


def compare_mail(tx: Transaction, arrival: Arrival) -> None:
    """Notice that a token has written to other members than our roster has."""
    content, token, chores = arrival.content, arrival.peer, tx.chores
    group = tx.groups.by_id(content.group) if content.group else None
    if not (group and token.owner) or content.members == group.roster.digest:
        return
    roster = group.roster
    if content.epoch > roster.epoch and roster.role_of(tx.card) != Role.GONE:
        asking.ask(tx, DIFFERS, token.owner.name)
    if roster.role_of(token.profile.claimed_grant().owner) != Role.ADMIN:
        return
    # A relay can show us one head and the token another, so only the mail itself tells.
    is_expected = chores.audiences_behind or chores.audiences_just_renewed
    is_admin = roster.role_of(tx.card) == Role.ADMIN
    if is_admin and not is_expected and audience.predates_removal(roster, content.epoch):
        text = f"{token.name} has written to {group.conversation} as it was before a removal. If "
        text += f"that goes on, {token.owner.name} should revoke it: the relay may be hiding the "
        text += "removal from it."
        notices.add(tx, "token_audience", token.name, text, group.conversation)
    make_due(tx, roster)


def floors(tx: Transaction, roster: Roster) -> dict[str, int]:
    """Return the number of each member's device list, where we have one."""
    peers = (tx.peers.find(seat.fingerprint) for seat in roster.members.values())
    return {peer.name: peer.profile.number for peer in peers if peer}


def remarks(tx: Transaction, group: bytes) -> list[Remark]:
    """Return what the last check of the audiences found in this group."""
    return [remark for remark in _all_remarks(tx) if remark.group == group]


def set_remarks(tx: Transaction, found: list[Remark]) -> None:
    """Keep what a check has found, and add a notice of each remark that is new."""
    told = _all_remarks(tx)
    for remark in found:
        if remark not in told and (group := tx.groups.by_id(remark.group)):
            notices.add(tx, "token_audience", tx.name, remark.text, group.conversation)
    tx.chores.audience_remarks = encode(found) if found else None


def _all_remarks(tx: Transaction) -> list[Remark]:
    kept = tx.chores.audience_remarks
    return decode(kept, list[Remark]) if kept else []
