"""What must hold of each message, and of each change to one, on each device at the end."""

from collections import Counter
from itertools import combinations

from tests.simulation.ledger import DELAYS, Trouble
from tests.simulation.verdicts import Check, Limit

_BARRIERS = {
    Trouble.BLOCKED: Limit.BLOCKED,
    Trouble.KEY: Limit.KEY,
    Trouble.SEAT: Limit.SEAT,
    Trouble.UNLISTED: Limit.UNLISTED,
}
_CHANGES = {
    "edit": Check.EDIT,
    "delete": Check.DELETE,
    "reaction": Check.REACTION,
    "erasure": Check.ERASURE,
    "rename": Check.RENAME,
    "departure": Check.DEPARTURE,
}


def check(system):
    ledger = system.ledger
    ledger.review()
    for act in ledger.acts:
        for device in ledger.readers(act):
            if act.kind == "message":
                _check_arrival(system, act, device)
            else:
                _check_change(system, act, device)
    for act in ledger.messages.values():
        _check_who_had_it(system, act)
    for device in system.devices.values():
        said = [m for m in device.view.messages.values() if m.kind != "notice"]
        for message in said:
            act = ledger.messages.get(message.id)
            system.judge(Check.WORDS, act and _fits(system, act, message), f"{device}: {message}")
            if act and message.outgoing:
                _check_statuses(system, act, device, message)
        _check_once(system, device, said)
        _check_order(system, device)


# Arriving


def _why_missing(system, act, device):
    """Return the limit that kept this act from this device, by the act's own troubles."""
    if act.kind == "rename":  # It is in the account's record, if the relay has it.
        if act.by.key != device.key:  # A new identity begins a new record.
            return Limit.KEY
        is_lost = act.by.lost and (act.unrecorded or system.rolled_back)
        return Limit.FORGOTTEN if is_lost else None
    troubles = set() if device in act.overdue else act.troubles[device.slot]
    is_repeated = _is_repeated(system, act, device)
    if is_repeated:  # What a block has dropped comes once it ends.
        troubles = troubles - {Trouble.BLOCKED}
    if limit := next((limit for t, limit in _BARRIERS.items() if t in troubles), None):
        return limit
    if not act.in_group and not act.cancelled and system.ledger.is_barred(act, device.name):
        return Limit.BARRED
    if is_repeated:
        return None
    if Trouble.FORGOTTEN in troubles:
        return Limit.FORGOTTEN
    is_new = not any(store.id == device.id and store.born <= act.step for store in system.stores)
    barred_from_the_first = act.troubles[device.name] & _BARRIERS.keys()
    if is_new and (barred_from_the_first or any(s.name == device.name for s in act.reached)):
        return Limit.BORN_LATER
    if Trouble.ABSENT in troubles:
        return Limit.GIVEN_UP
    needed_again = troubles & DELAYS or device.born > act.step
    if needed_again and troubles & {Trouble.SENDER_LOST, Trouble.CALLED_OFF}:
        return Limit.GIVEN_UP
    if act.in_group and act.subject != act.topic and Trouble.AWAITS_ROSTER in troubles:
        group = device.view.groups.get(act.topic)
        if not (group and group.joined and act.by.name in group.members):
            return Limit.SEAT
    return None


def _is_repeated(system, act, device):
    """Return whether somebody must repeat a change to a store that has lost it."""
    if act.kind == "message" or device.hidden:
        return False
    is_newer = device.born > act.step
    if not (is_newer or act.troubles[device.slot] & {Trouble.ABSENT, Trouble.BLOCKED}):
        return False
    if act.kind == "departure":
        return _an_admin_knows(system, act, device)
    message = system.ledger.messages.get(act.subject)
    came_at_once = message and not is_newer and not message.troubles[device.slot]
    if not (act.subject in device.at_birth or came_at_once):  # A repeat never makes a message.
        return False
    return Trouble.CALLED_OFF not in act.troubles[device.slot] and any(
        act.shown_by(own)
        for own in system.devices_of(act.by.name)
        # It was there at the time, and nothing has stood in its own way.
        if own.born <= act.step and act.troubles[own.slot] <= {Trouble.SENDER_LOST}
    )


def _an_admin_knows(system, departure, device):
    """Its author is gone, so only an admin's roster can bring it again."""
    group = device.view.groups.get(departure.subject)
    admins = {*group.admins} - {device.name} if group and group.joined else ()
    return any(
        departure.shown_by(admin)
        for name in admins
        for admin in system.devices_of(name)
        if admin.born <= departure.step
    )


def _detail(act, device):
    return f"{device} lacks {act}, after {[t.name for t in act.troubles[device.slot]]}"


def _has_come(act, store):
    """A delete that meets a backfilled message stands for the message, as one that comes first."""
    backfilled = store.had_backfilled.get(act.subject)
    return act.subject in store.had or bool(backfilled and backfilled.deleted)


def _check_arrival(system, act, device):
    if device is not act.by:
        erased = system.ledger.erased_by(device.name, act)
        excuse = Limit.ERASED if erased else _why_missing(system, act, device)
        system.judge(Check.ARRIVES, _has_come(act, device), _detail(act, device), excuse)
    message = device.view.messages.get(act.subject)
    if act.timer and act.subject in device.had:
        gone = act.subject not in device.view.stored
        system.judge(Check.DISAPPEARS, gone, f"{device} still has {act}")
    if act.data is not None and message and not message.deleted and device.name != act.by.name:
        whole = message.path and message.path.exists() and message.path.read_bytes() == act.data
        # A file that is saved must be right. Only one that is not saved can have an excuse.
        damaged = message.path and message.path.exists()
        excuse = None if damaged else _why_not_saved(system, act, device)
        system.judge(Check.FILE, whole, f"{device} has not saved {act}: {message.reasons}", excuse)


def _why_not_saved(system, act, device):
    troubles = act.troubles[device.slot]
    if Trouble.BLOB_GONE in troubles:
        return Limit.BLOB_GONE
    if system.ledger.is_barred(act, device.name):
        return Limit.BARRED
    if Trouble.BLOCKED in troubles:  # It released the blob, and another device's receipt counts.
        return Limit.BLOCKED
    if act.subject in device.view.doubled:  # The retry is another message, and this one stays lost.
        return system.ledger.why_doubled(act.subject)
    if device.born > act.step:
        saved = (s.had.get(act.subject) for s in system.stores if s.name == device.name)
        if any(message and message.path for message in saved):
            return Limit.FORGOTTEN
    return None


def _check_change(system, act, device):
    if act.kind == "departure" and (act.subject, act.by.name) in system.added_anew:
        return
    if act.concerns(device):
        holds, excuse = system.ledger.holds(act, device), _why_missing(system, act, device)
        excuse = excuse or system.ledger.why_doubled(act.subject)
        system.judge(_CHANGES[act.kind], holds, _detail(act, device), excuse)


def _check_who_had_it(system, act):
    holders = [s for s in system.stores if act.subject in s.had and s.name != act.by.name]
    for store in holders:
        keys, since = act.audience.get(store.name), system.strangers.get(store.name, 0)
        # Whoever replaces their key keeps their history.
        owned = {
            s.key
            for s in holders
            if s.name == store.name and (s.born < since) == (store.born < since)
        }
        meant = keys is not None and (not keys or bool(keys & owned))
        # A delete brings the message's place, but none of its words.
        detail = f"{store} was given {act}"
        system.judge(Check.PRIVATE, meant or store.had[act.subject].deleted, detail)
    if act.cancelled and act.held_back:
        readers = [store for store in holders if not store.had[act.subject].deleted]
        excuse = Limit.FORGOTTEN if act.by.lost else None
        system.judge(Check.CANCEL, not readers, f"{readers} got the cancelled {act}", excuse)


def _fits(system, act, message):
    changes = [change for change in system.ledger.acts if change.subject == act.subject]
    if message.deleted:
        is_withdrawn = act.cancelled and not message.outgoing
        is_deleted = is_withdrawn or any(c.kind == "delete" for c in changes)
        return is_deleted and not (message.text or message.name)
    written = {change.value for change in changes if change.kind in ("message", "edit")}
    reacted = {(c.value, c.by.name) for c in changes if c.kind == "reaction"}
    return (
        message.sender == act.by.name
        and (message.text or message.name) in written
        and message.reply_to in (act.reply_to, None)
        and {(emoji, n) for emoji, names in message.reactions.items() for n in names} <= reacted
    )


def _check_once(system, device, said):
    ledger = system.ledger
    for id_ in device.view.doubled:
        system.judge(Check.ONCE, False, f"{device} has {id_} twice", ledger.why_doubled(id_))
    for words, count in Counter(m.text or m.name for m in said if not m.deleted).items():
        acts = [act for act in ledger.messages.values() if act.value == words]
        # A script's key is free again once its message is erased, and under a timer or a new key.
        freed = sum(
            bool(act.timer or ledger.erased_by(act.by.name, act) or act.by.name in system.rekeyed)
            for act in acts
        )
        system.judge(Check.ONCE, count <= 1 + freed, f"{device} has {words!r} {count} times")


def _check_order(system, device):
    texts = [
        a for a in system.ledger.messages.values() if a.data is None and a.subject in device.had
    ]
    for earlier, later in combinations(texts, 2):
        if earlier.by is later.by is not device:
            cursors = [device.had[act.subject].cursor for act in (earlier, later)]
            waited = earlier.troubles[device.slot] - {Trouble.UNSENT, Trouble.SENDER_LOST}
            excuse = Limit.SENT_AGAIN if waited or device.born > earlier.step else None
            detail = f"{device} has {later} before {earlier}"
            system.judge(Check.ORDER, cursors[0] < cursors[1], detail, excuse)


# What the sender is shown


def _check_statuses(system, act, device, message):
    for name, status in message.recipients.items():
        detail = f"{device} shows {act} as {status} for {name} ({message.reasons.get(name)})"
        system.judge(Check.ENDS, status in ("delivered", "failed"), detail)
        if status == "delivered":
            had = any(store.name == name and _has_come(act, store) for store in system.stores)
            erased = system.ledger.erased_by(name, act)
            system.judge(Check.DELIVERED, had or erased, detail)
        elif status == "failed":
            reason = message.reasons.get(name)
            system.judge(Check.REASON, _is_true(system, act, device, name, reason), detail)


def _is_true(system, act, device, name, reason):
    """Return whether what the reason says has happened to this message, for this recipient."""
    ledger = system.ledger
    troubles = act.troubles[name] | act.troubles[f"{name}2"] | act.before_retry[name]
    unseated = {(act.topic, name), (act.topic, act.by.name)} & ledger.unseated
    newer_store = any(s.name == name and s.born > act.step for s in system.stores)
    match reason:
        case "cancelled":
            return act.cancelled or ledger.erased_by(act.by.name, act)
        case "disappeared":
            return bool(act.timer)
        case "interrupted":
            return act.by.lost
        case "removed":
            return (act.topic, name) in ledger.unseated
        case "blocked":
            return act.data is not None and (act.by.name, name) in ledger.blocks
        case "not_a_member":
            return act.data is not None and (act.topic, act.by.name) in ledger.unseated
        case "key_changed" | "old_key" | "unknown_recipient" | "gone":
            return name in system.rekeyed
        case "refused":
            gone_unsaved = act.data is not None and (act.timer or ledger.erased_by(name, act))
            return bool(unseated or gone_unsaved)
        case "file_lost":
            return Trouble.BLOB_GONE in troubles or newer_store or ledger.is_barred(act, name)
        case "no_receipt":
            barred = {*_BARRIERS, Trouble.AWAITS_ROSTER, Trouble.ABSENT}
            # A note to oneself may have been only for a device whose removal everybody forgot.
            to_nobody = name == act.by.name and any(name == gone for gone, *_ in system.unlinked)
            unfetched = act.data is not None and Trouble.BLOB_GONE in troubles
            return bool(troubles & barred) or unfetched or name in system.rekeyed or to_nobody
        case "unconfirmed":
            # Only the store that sent it learns its fate, and it tells the others once.
            # That word can overtake a file that has yet to go up.
            harmless = {Trouble.UNSENT} if act.data is None else set()
            was_away = device.born > act.step or device.left_at > act.step
            unheard = was_away or act.troubles[device.slot] - harmless
            return device is not act.by and bool(act.by.lost or unheard or name not in act.audience)
    return False
