"""What must hold at every moment, checked whenever a device is looked at."""

from tests.simulation.verdicts import Check, Limit


def watch(system, device, before):
    """Compare the device's present view with the one `before`, which is None for a new store."""
    new = [m for m in device.view.messages.values() if m.id not in device.had]
    _watch_devices(system, device)
    _watch_backfilled(system, device, before)
    if before:
        _watch_cursors(system, device, new)
        _watch_members(system, device, before)
        _watch_messages(system, device, before, new)


def _watch_backfilled(system, device, before):
    ledger = system.ledger
    for id_, message in device.view.backfilled.items():
        if before and before.backfilled.get(id_) == message:
            continue
        act, detail = ledger.messages[id_], f"{device} has {message} backfilled"
        written = {"", *(change.value for change in ledger.acts if change.subject == id_)}
        topic = act.topic if act.in_group or device.name == act.by.name else act.by.name
        is_true = (message.text or message.name or "") in written and message.sender == act.by.name
        is_marked = not (message.unread or message.verified or id_ in device.had)
        is_placed = device.view.topic(message.conversation) == topic or (
            act.in_group and message.conversation not in device.view.group_ids
        )
        system.judge(Check.QUOTED, is_true and is_marked and is_placed, detail)
        may_have = device.name in act.audience or (act.topic, device.name) in system.given_all
        erasures = (each for each in ledger.acts if each.thing == ("erasure", id_, device.name))
        is_back = any(device in erasure.reached for erasure in erasures)
        system.judge(Check.LEFT_OUT, may_have and not (act.timer or is_back), detail)


def _watch_cursors(system, device, new):
    """A store that has gone back must go past the cursors that it has forgotten."""
    earlier = [s for s in system.stores if s.lost and (s.slot, s.key) == (device.slot, device.key)]
    if device.promoted:
        earlier = [store for store in system.stores if store.lost and store.id == device.id]
    had = {id_: message for store in earlier for id_, message in store.had.items()}
    forgotten = [message.cursor for id_, message in had.items() if id_ not in device.had]
    if not (device.gone_back and forgotten) or system.away:
        return
    hidden = device.hidden or not any(store.was_online for store in earlier)
    excuse = Limit.HIDDEN if hidden else None
    for message in (message for message in new if not message.outgoing and message.id not in had):
        detail = f"{device} gave {message.text!r} a cursor that it had used"
        system.judge(Check.CURSOR, message.cursor > max(forgotten), detail, excuse)


def _watch_members(system, device, before):
    for id_, group in device.view.groups.items():
        earlier = before.groups.get(id_)
        if earlier and earlier.members != group.members:
            for name in {*group.members} - {*earlier.members}:
                back = (id_, name) in device.seen_gone and (id_, name) not in system.added_anew
                detail = f"{device} has {name} in {group} again"
                system.judge(Check.MEMBER_GONE, not back, detail)
            left = {(id_, name) for name in earlier.members if name not in group.members}
            device.seen_gone |= left & system.ledger.unseated


def _watch_devices(system, device):
    peers = device.account._store.read().peers
    for name, key, id_ in system.unlinked:
        if (peer := peers.pinned(name)) and peer.fingerprint == key:
            if id_ in device.seen_gone:
                detail = f"{device} has {name}'s removed device back"
                system.judge(Check.DEVICE_GONE, id_ not in peer.devices, detail)
            elif id_ in device.seen_listed and id_ not in peer.devices:
                device.seen_gone.add(id_)
    for linked in (d for d in system.devices.values() if d.slot != d.name):
        if (peer := peers.pinned(linked.name)) and linked.id in peer.devices:
            device.seen_listed.add(linked.id)


def _watch_messages(system, device, before, new):
    ledger, pins = system.ledger, device.view.pins
    for id_ in before.messages.keys() - device.view.messages.keys():
        if act := ledger.messages.get(id_):
            expired = act.timer and system.time_passed - act.time_passed >= act.timer
            may_go = expired or ledger.erased_by(device.name, act) or system.kind in _ERASING
            system.judge(Check.STAYS, may_go, f"{device} no longer has {act}")
    for message in new:
        act = ledger.messages.get(message.id)
        if act and act.by.name in system.rekeyed and act.by.name != device.name:
            keys = {pins.get(act.by.name), before.pins.get(act.by.name)}
            # A linked device is also given what its first device took from an earlier key.
            passed_on = any(act.subject in own.had for own in system.devices_of(device.name))
            detail = f"{device} shows {act}, from a key that it does not trust"
            system.judge(Check.QUARANTINE, keys & act.signers or passed_on, detail)


# These steps record what they erased only after they have looked.
_ERASING = ("erase", "forget")
