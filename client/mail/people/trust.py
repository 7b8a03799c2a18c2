"""Decide which card is the one for each name, and note which others have claimed it."""

from msgspec.structs import replace

from ecmsg.client.mail import audiences, notices
from ecmsg.client.mail.outgoing import asking, backfills, delivery, readers
from ecmsg.client.store import Owner, Peer, Transaction
from ecmsg.errors import Malformed
from ecmsg.protocol.catching_up import DIFFERS, MAIL_LOST
from ecmsg.protocol.facts import REQUEST, TRUST, Trust
from ecmsg.protocol.identity import Profile, Removal
from ecmsg.protocol.requests import id_in
from ecmsg.protocol.roster import Role

# Each holds quarantined mail, so their number is bounded.
_MAX_CANDIDATES = 8


def learn(tx: Transaction, profile: Profile) -> Peer:
    """Take note of a verified profile. It never replaces a pin, nor a newer device list."""
    known = tx.peers.find(profile.card.fingerprint)
    if known and known.owner:
        return known if known.state != "former" else _meet_token(tx, known)
    if owner := profile.token_owner():
        peer = known or _unmet(profile)
        return _meet_token(tx, replace(peer, owner=Owner(owner.name, owner.fingerprint)))
    peer = known if known and known.state != "former" else _meet(tx, profile, known)
    if known is None or profile.number > known.profile.number:
        tx.peers.put(replace(peer, profile=profile))
        old = known.profile if known else profile
        proof = Removal(old.encoded, profile.encoded)
        peer = note_removal(tx, peer, old.devices.keys() - profile.devices.keys(), proof)
        if known and known.state == "pinned" and profile.first != old.first:
            backfills.stop(tx, peer.name, "that account was recovered or restored")
        if known and known.state == "pinned" and peer.devices.keys() - old.devices:
            _greet_new_devices(tx, peer, old)
        if known and profile.card.name == tx.name:
            _follow_first_device(tx, old, profile)
    return peer


def _follow_first_device(tx: Transaction, old: Profile, new: Profile) -> None:
    """Tell of a linked device that a recovery has made the first. Only the first keeps the key."""
    first, me = new.first, tx.settings.device_id
    if me == first or me not in new.devices:
        return
    if first in list(old.devices)[1:] or tx.settings.identity_key:
        text = f"{new.devices[first].label} is your first device now, by your recovery code."
        notices.add(tx, "first_device", tx.name, text)
    if tx.settings.identity_key:  # This one was recovered too, a moment earlier.
        tx.settings.identity_key = None
        tx.note_erasure()


def note_removal(tx: Transaction, peer: Peer, devices: set[bytes], proof: Removal) -> Peer:
    """Record these devices as removed, and address copies to those that the card has now."""
    tx.peers.add_removal(peer.fingerprint, devices - {tx.settings.device_id}, proof)
    tx.record.lists_changed |= bool(devices)
    if devices:  # One of them may have signed a false audience.
        audiences.make_due(tx, *(r for r in tx.groups.rosters() if peer.fingerprint in r.admins))
    peer = tx.peers.get(peer.fingerprint)
    removed = tx.channels.follow(peer.fingerprint, peer.devices)
    delivery.fail(tx, tx.copies.delete_for(removed), "disappeared")
    tx.deliveries.readdress(peer.fingerprint)
    return peer


def _greet_new_devices(tx: Transaction, peer: Peer, old: Profile) -> None:
    is_own, is_replaced = peer.profile.card == tx.card, peer.profile.first not in old.devices
    text = f"{'Your account' if is_own else peer.name} has a new device."
    if can_help := is_replaced and not is_own and _has_past_for(tx, peer):
        text += " It was recovered or restored, and may lack past messages. Ask them whether it is"
        text += f" theirs, and then run: ecmsg backfill {peer.name}"
    # Somebody with whom the user only shares a group is its admins' concern.
    is_known = is_own or peer.verified or tx.conversations.has(peer.name)
    if (is_known or can_help) and not tx.peers.is_blocked(peer.name):
        notices.add(tx, "new_device", peer.name, text)
    if is_replaced:  # The old one can no longer send again what has not reached us.
        asking.ask(tx, MAIL_LOST, peer.name)
    elif not is_own:  # A device that we link gets our whole state as it is linked.
        asking.ask(tx, DIFFERS, peer.name)
    tx.chores.vouching_due = True


def _has_past_for(tx: Transaction, peer: Peer) -> bool:
    """Say whether we have messages to give them. A group's are for its other admins to give."""
    conversations = [peer.name]
    for group in tx.groups.all():
        roster, admins = group.roster, group.roster.admins - {peer.fingerprint}
        is_shared = Role.GONE not in map(roster.role_of, (tx.card, peer.profile.card))
        if is_shared and (tx.card.fingerprint in admins or not admins):
            conversations.append(group.conversation)
    return any(map(tx.backfills.has_any, conversations))


def pin(tx: Transaction, profile: Profile, verified: bool, weak_allowed: bool) -> Peer:
    """Make this card the one for its name, by the user's word."""
    before = tx.peers.pinned(profile.card.name)
    if before and before.profile.card != profile.card:
        tx.peers.put(replace(before, state="former", replaced=True))
        tx.absences.end([before.name])
        # Nothing that was meant for a card goes to its successor.
        delivery.fail(tx, tx.deliveries.routes(fingerprint=before.fingerprint), "key_changed")
    decision = {"verified": verified, "weak_allowed": weak_allowed}
    peer = tx.peers.put(replace(learn(tx, profile), state="pinned", **decision))
    for each in (peer, *tx.peers.tokens_of(peer.fingerprint)):
        tx.held.wake(peer=each.fingerprint)
    tx.chores.vouching_due = True
    # Of the mail that was set aside, some may have found no room.
    if before and (before.fingerprint != peer.fingerprint or tx.held.quarantined(peer.name)):
        asking.ask(tx, MAIL_LOST, peer.name)
    return peer


def is_heeded(tx: Transaction, peer: Peer) -> bool:
    """Say whether this card's mail is shown. A token's is if its owner's would be."""
    if request := id_in(peer.name):
        issued = tx.facts.value(REQUEST, request)
        return issued is not None and issued.fingerprint == peer.fingerprint
    if peer.owner and (owner := tx.peers.pinned(peer.owner.name)):
        is_theirs = owner.fingerprint == peer.owner.fingerprint
        return is_theirs and owner.trusted and peer.state != "candidate"
    return peer.trusted


def is_undisputed(tx: Transaction, peer: Peer) -> bool:
    """Say whether this is the trusted card for its name, and no other waits for a decision."""
    return peer.trusted and not tx.peers.candidates(peer.name)


def is_verified(tx: Transaction, peer: Peer) -> bool:
    return peer.verified and is_undisputed(tx, peer)


def follow_block(tx: Transaction, name: str, blocked: bool) -> None:
    if blocked:
        readers.block(tx, name)
        backfills.stop(tx, name, "you have blocked them")
    else:
        asking.ask(tx, MAIL_LOST, name)  # What they changed meanwhile was dropped.


def _unmet(profile: Profile) -> Peer:
    return Peer(profile.card.fingerprint, profile.card.name, "former", profile, False, False, False)


def _meet_token(tx: Transaction, token: Peer) -> Peer:
    """Store a token. It replaces a token of its name unasked, since its owner is what counts."""
    before = tx.peers.pinned(token.name)
    if before and before.owner and before.fingerprint != token.fingerprint:
        tx.peers.put(replace(before, state="former"))
    if token.state == "former":
        token = _meet(tx, token.profile, token)
    # An earlier release may have taken it for an account, and owe it receipts.
    removed = tx.channels.follow(token.fingerprint, {})
    delivery.fail(tx, tx.copies.delete_for(removed), "one_way")
    return tx.peers.put(replace(token, verified=False))


def _meet(tx: Transaction, profile: Profile, known: Peer | None) -> Peer:
    name = profile.card.name
    peer = known or _unmet(profile)
    if tx.peers.pinned(name) is None:
        if name != tx.name and not peer.owner:
            tx.facts.put(TRUST.fact(0, Trust(profile.encoded, False, False), name))
        return tx.peers.put(replace(peer, state="pinned"))
    if name == tx.name or len(tx.peers.candidates(name)) >= _MAX_CANDIDATES:
        raise Malformed(f"yet another key claims the name {name}")
    text = f"{name}'s identity key has CHANGED. Mail from the new key is set aside. Compare "
    text += f"safety numbers (ecmsg verify {name}), then run: ecmsg trust {name}"
    if not tx.peers.is_blocked(name):
        notices.add(tx, "key_changed", name, text)
    return tx.peers.put(replace(peer, state="candidate"))
