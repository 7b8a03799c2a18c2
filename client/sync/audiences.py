"""Have tokens' audiences follow our rosters. While those are unchanged, that takes no call."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from msgspec.structs import replace

from ecmsg.client.mail import audiences
from ecmsg.client.mail.audiences import PassedOver, Remark
from ecmsg.client.mail.outgoing import asking
from ecmsg.client.store import Busy, StoredGroup, Transaction
from ecmsg.client.sync import paging
from ecmsg.client.sync.uplink import Uplink
from ecmsg.errors import InvalidInput, Malformed, Refused, TryLater
from ecmsg.protocol import audience, calls
from ecmsg.protocol.audience import Chain, Renewal
from ecmsg.protocol.catching_up import DIFFERS
from ecmsg.protocol.identity import Card, Profile
from ecmsg.protocol.roster import Role

# Each swap that we lose is one that another admin has won.
_MAX_SWAPS = 4


class _Outcome(NamedTuple):
    remarks: tuple[Remark, ...] = ()
    # Whether there is a link still to store.
    is_pending: bool = False
    passed_over: PassedOver | None = None


@contextmanager
def renewing(uplink: Uplink, *, drained: bool) -> Iterator[None]:
    """Store removals before the block sends our rosters, and all other changes after it.

    An admin who heard of their removal first could drop everybody else from the chain. And a
    newcomer must not be in it before the group has been told of them.
    """
    store, chores = uplink.store, uplink.store.read().chores
    if drained and chores.audiences_just_renewed:
        with suppress(Busy), store.write(durable=False, seconds=0) as tx:
            tx.chores.audiences_just_renewed = False
    due, behind = chores.audiences_due, chores.audiences_behind
    if not due:
        yield
        return
    passed = audiences.passed_over(store.read())
    outcomes = {
        head: _Outcome(passed[head].remarks, passed_over=passed[head])
        if head in passed
        else _renew(uplink, head, only_removal=True)
        for head in _heads(uplink)
    }
    yield
    outcomes |= {head: _renew(uplink, head) for head, was in outcomes.items() if was.is_pending}
    with store.write(durable=False) as tx:
        audiences.set_remarks(tx, [r for outcome in outcomes.values() for r in outcome.remarks])
        audiences.pass_over(tx, [was.passed_over for was in outcomes.values() if was.passed_over])
        if any(outcome.is_pending for outcome in outcomes.values()):
            return
        if behind and tx.chores.audiences_behind == behind:
            tx.chores.audiences_behind, tx.chores.audiences_just_renewed = None, bool(outcomes)
        if tx.chores.audiences_due == due:
            tx.chores.audiences_due = None


def reinstate(uplink: Uplink, group: bytes, names: Collection[str]) -> None:
    """Have the group's tokens write to these members, even where a head has them as removed."""
    for head in _heads(uplink):
        if head.group == group:
            _renew(uplink, head, reinstated=names)


def _heads(uplink: Uplink) -> list[calls.AudienceHead]:
    """List the audiences in our groups. The call names no group, which the relay may not know."""
    ours = {roster.id for roster in uplink.store.read().groups.rosters()}
    heads = paging.read_all(
        lambda after: uplink.call(calls.ListAudiences(after)).heads, lambda head: head
    )
    return [head for head in heads if head.group in ours]


def _renew(
    uplink: Uplink,
    head: calls.AudienceHead,
    *,
    only_removal: bool = False,
    reinstated: Collection[str] = (),
) -> _Outcome:
    for _ in range(_MAX_SWAPS):
        stored, tx = uplink.call(calls.ReadAudience(head.token, head.group)), uplink.store.read()
        group = tx.groups.by_id(head.group)
        if not (group and (found := _checked(stored, head))):
            return _Outcome()
        name, chain = found
        if not _speaks_for(tx, group, chain):
            return _Outcome()
        known = chain.last_by_known_signer(group.roster)
        author = tx.peers.find(known.author.fingerprint)
        is_stale = author is not None and known.device in author.removed
        plan = audience.renewal(
            chain, group.roster, by_removed_device=is_stale, reinstated=reinstated
        )
        is_told = group.roster.role_of(chain.owner) == Role.ADMIN or _is_heard(tx, chain.owner)
        remarks = tuple(_remarks(name, chain, group, plan)) if is_told else ()
        floors = audiences.floors(tx, replace(group.roster, seats=plan.seats or []))
        if plan.unknown or plan.left_out:
            with uplink.store.write(durable=False) as writing:
                asking.ask(writing, DIFFERS, chain.head.author.name, chain.owner.name)
        if plan.seats is None:
            return _left_as_it_is(head, chain, group, remarks)
        if only_removal and not plan.is_removal:
            return _Outcome(remarks, is_pending=True)
        try:
            link = chain.next_link(plan.seats, floors, uplink.store.read().me)
        except Malformed:
            remarks = (_locked_out(name, chain, group, plan),) if is_told else ()
            return _left_as_it_is(head, chain, group, remarks)
        try:
            call = calls.ExtendAudience(head.token, head.group, chain.head.number, link)
            if uplink.call(call).stored:
                return _Outcome(remarks)
        except (Refused, TryLater) as refusal:
            if refusal.code not in ("storage_full", "too_many_tokens"):
                raise
            break
    text = "The relay has not stored the members for a token that writes here, so that still has "
    text += "the earlier ones. The next command tries again."
    return _Outcome((Remark(head.group, text),), is_pending=True)


def _left_as_it_is(
    head: calls.AudienceHead, chain: Chain, group: StoredGroup, remarks: tuple[Remark, ...]
) -> _Outcome:
    if group.roster.role_of(chain.owner) == Role.ADMIN:
        return _Outcome(remarks)
    owner = chain.owner.name
    return _Outcome(remarks, passed_over=PassedOver(head, owner, group.roster.seat(owner), remarks))


def _speaks_for(tx: Transaction, group: StoredGroup, chain: Chain) -> bool:
    """Say whether we are an admin, the token's owner, or an admin who has just left."""
    if chain.owner == tx.card:
        return True
    has_just_left = any(seat.name == tx.name and seat.role == Role.GONE for seat in group.intents)
    was_admin = chain.head.roster.role_of(tx.card) == Role.ADMIN
    return group.roster.role_of(tx.card) == Role.ADMIN or (has_just_left and was_admin)


def _is_heard(tx: Transaction, owner: Card) -> bool:
    """Say whether to tell the user of this owner's tokens: not a namesake's, nor if blocked."""
    peer = tx.peers.find(owner.fingerprint)
    is_known = peer is not None and (peer.state == "pinned" or peer.replaced)
    return is_known and not tx.peers.is_blocked(owner.name)


def _checked(stored: calls.Audience, head: calls.AudienceHead) -> tuple[str, Chain] | None:
    """Return the token's name and its chain, unless the relay has none or a false one."""
    with suppress(InvalidInput):
        token = Profile.verify(stored.token)
        if token.token_owner() and token.first == head.token:
            return token.card.name, Chain.verify(token, head.group, stored.links)
    return None


def _remarks(token: str, chain: Chain, group: StoredGroup, plan: Renewal) -> Iterator[Remark]:
    id_, where, owner = group.roster.id, group.conversation, chain.owner.name
    if plan.seats == []:
        text = f"{token} can no longer write to {where}, since {owner} is out of it. An admin can "
        text += f"make another token: ecmsg token create NAME --to {where}"
        yield Remark(id_, text, ended=token)
    if plan.unknown:
        text = f"{token} knew of a change to {', '.join(plan.unknown)} in {where} that this device "
        text += "lacks, so it may not write to everybody until this device has caught up. Ask "
        yield Remark(id_, f"{text}{chain.head.author.name} to run: ecmsg sync")
    if names := " ".join(plan.left_out):
        text = f"{token} does not write to {', '.join(plan.left_out)}, whom another admin seems to "
        text += f"have removed. If they belong, run: ecmsg group add {group.alias} {names}"
        yield Remark(id_, text)
    if chain.is_full and not group.roster.admins <= chain.head.roster.admins:
        text = f"{token} has had too many admins in {where} to follow a new one. {owner} should "
        yield Remark(id_, f"{text}revoke it and make it again.")


def _locked_out(token: str, chain: Chain, group: StoredGroup, plan: Renewal) -> Remark:
    text = f"{token} still writes to {group.conversation} as it was, and takes no change from you. "
    seats = chain.head.roster.members.values()
    able = [s.name for s in seats if s.role == Role.ADMIN and s.fingerprint in group.roster.admins]
    if able:
        text += f"Ask {' or '.join(able[:5])} to run: ecmsg sync. Failing that, "
    text += f"{chain.owner.name} must run: ecmsg token revoke {token}"
    # Any former member can make up a chain, which must not make every later removal fail.
    readers = chain.head.roster.members if plan.seats else [chain.owner.name]
    return Remark(group.roster.id, text, tuple(n for n in readers if n not in group.roster.members))
