"""Ask the relay for cards, and who has left it."""

from contextlib import suppress

from ecmsg.client.mail import notices
from ecmsg.client.mail.people import departures, strangers, trust
from ecmsg.client.store import Peer, Transaction
from ecmsg.client.sync import bans
from ecmsg.client.sync.uplink import Uplink
from ecmsg.errors import InvalidInput, Malformed, TryLater
from ecmsg.protocol import calls
from ecmsg.protocol.identity import Profile

_NO_MARK = -1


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
            tx.absences.end(found.keys() & asked)
        if absent := set(asked) - found.keys():
            _note_absent(uplink, absent)
    return found


def _note_absent(uplink: Uplink, names: set[str]) -> None:
    before = uplink.store.read()
    if keys := departures.keys_of(before, names):
        listed = _read_bans(uplink) if keys.keys() - before.absences.gone() else None
        banned = _banned(listed or set(), keys)
        with uplink.store.write() as tx:
            if listed is not None and tx.bans.replace(listed) and not tx.chores.bans_due:
                tx.settings.bans = _NO_MARK  # A restored relay may show the last login's again.
            for name in sorted(keys):
                departures.note_absent(tx, name, is_banned=name in banned)


def look_up_the_banned(uplink: Uplink) -> None:
    """Find out who has left or come back, if the last login showed that somebody may have."""
    before = uplink.store.read()
    if before.chores.bans_due:
        mark, keys = before.settings.bans, departures.known_keys(before)
        listed = _read_bans(uplink)
        changed = _banned(listed, keys) ^ (before.absences.gone() & keys.keys())
        with suppress(TryLater):  # A guest's look-ups are limited. Writing to them finds out too.
            look_up(uplink, sorted(changed))
        with uplink.store.write(durable=False) as tx:
            tx.bans.replace(listed)
            tx.chores.bans_due = tx.settings.bans != mark


def _read_bans(uplink: Uplink) -> set[calls.Ban]:
    """Return the relay's bans, after giving back any that a restore has made it forget."""
    kept = uplink.store.read().bans.all()
    listed = set(bans.listed(uplink.call))
    if not (lost := list(kept - listed)):
        return listed
    for start in range(0, len(lost), calls.MAX_BATCH):
        uplink.call(calls.RepeatBans(lost[start : start + calls.MAX_BATCH]))
    return set(bans.listed(uplink.call))


def _banned(listed: set[calls.Ban], keys: dict[str, bytes]) -> set[str]:
    """Return those of these names whose key is banned."""
    banned = {ban.fingerprint for ban in listed}
    return {name for name, key in keys.items() if key in banned}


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
