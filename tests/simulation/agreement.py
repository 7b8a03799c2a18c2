"""What the devices must agree on once the faults have stopped: groups, timers and decisions."""

from collections import defaultdict
from itertools import combinations_with_replacement

from tests.simulation.commands import role
from tests.simulation.verdicts import Check, Limit
from tests.simulation.view import decisions


def check_settings(system):
    """The last change of each thing holds on its device, or that device's user was told."""
    for (kind, *thing), (value, device, cursor) in system.settings.items():
        if device.lost:
            continue
        if kind == "block":
            holds = (thing[1] in device.view.blocked) == value
            told = any(thing[1] in m.text for m in device.notices("caught_up", after=cursor))
        else:
            topic = thing[0]
            if isinstance(topic, frozenset):
                topic = next(iter(topic - {device.name}), device.name)
            if kind == "timer":
                holds, events = device.timer(topic) == value, ("timer_changed", "group_changed")
            elif topic not in device.view.groups and _has_forgotten(system, device, topic):
                continue
            else:
                shown = role(device.view.groups[topic], thing[1])
                holds = shown == value or (shown, value) == ("admin", "member")
                events = "change_undone", "group_changed", "group_split"
            told = any(_is_about(device, m, topic) for m in device.notices(*events, after=cursor))
        detail = f"{device}'s change of {kind} {thing} to {value} was lost in silence"
        system.judge(Check.SETTING, holds or told, detail)


def _has_forgotten(system, device, topic):
    return any((who, what) == (device.name, topic) for who, what, _ in system.ledger.forgettings)


def _is_about(device, notice, topic):
    return device.group_ids.get(notice.conversation, notice.conversation) == topic


def check_own_devices(system):
    for second in (device for device in system.devices.values() if device.slot != device.name):
        pair = system.devices[second.name], second
        ours, theirs = ((d.view.blocked, *decisions(d.account)) for d in pair)
        system.judge(Check.OWN_DEVICES, ours == theirs, f"{second} has {theirs}, not {ours}")
    for name, key, id_ in system.unlinked:
        remembered = any(id_ in device.seen_gone for device in system.devices.values())
        if remembered and system.keys[name] == key:
            listed = [device.id for device in system.devices[name].account.devices()]
            system.judge(Check.DEVICE_GONE, id_.hex() not in listed, f"{name}'s device is back")


def views_of_groups(system):
    """Return, for each group, the devices that are in it by their own account, with their views."""
    views = defaultdict(dict)
    for device in system.devices.values():
        for id_, group in device.view.groups.items():
            if group.joined:
                views[id_][device] = group
    return views


def _members_and_states(system, id_, by_device):
    names = {name for group in by_device.values() for name in group.members}
    devices = [device for device in system.devices.values() if device.name in names]
    states = {d: (g.members, g.admins) if (g := by_device.get(d)) else None for d in devices}
    return devices, states


def _pairs_with_timers(system):
    devices = list(system.devices.values())
    for at, one in enumerate(devices):
        for other in devices[at:]:
            if any(timers := (one.timer(other.name), other.timer(one.name))):
                yield one, other, timers


def check_groups(system):
    for id_, by_device in views_of_groups(system).items():
        devices, states = _members_and_states(system, id_, by_device)
        agreed = len(set(states.values())) == 1
        excuse = None if agreed else _why_apart(system, id_, by_device, devices)
        system.judge(Check.ROSTER, agreed, f"members disagree: {states}", excuse)
        timers = {device: device.timer(id_) for device in devices}
        if agreed and any(timers.values()):
            system.judge(Check.TIMER, len(set(timers.values())) == 1, f"a group has {timers}")
        pins = {device: device.pinned(id_) for device in devices}
        if agreed and any(pins.values()):
            system.judge(Check.PIN, len(set(pins.values())) == 1, f"a group has {pins}")


def _why_apart(system, id_, by_device, devices):
    # Whether a device may lack a departure is checked with the other changes, device by device.
    departed = {a.by.name for a in system.ledger.acts if (a.kind, a.subject) == ("departure", id_)}
    rest = [({*g.members} - departed, {*g.admins} - departed) for g in by_device.values()]
    if departed and by_device.keys() == {*devices} and all(each == rest[0] for each in rest):
        return Limit.GIVEN_UP
    told = [
        notice.text
        for device in devices
        for notice in device.notices("group_split", "group_behind")
        if _is_about(device, notice, id_) or device not in by_device
    ]
    admins = {n for store in system.stores if (g := store.view.groups.get(id_)) for n in g.admins}
    forgot = any(store.lost and store.name in admins for store in system.stores)
    # An admin forgets only what the relay has lost of its record too.
    advised = system.rolled_back and any("make it so" in text for text in told)
    advised = advised or admins & system.rekeyed
    return Limit.NO_ADMIN if forgot and advised and _nobody_can_vouch(by_device) else None


def _nobody_can_vouch(by_device):
    """Return whether a latest roster is held by nobody whom the others know as an admin."""
    latest = max(group.epoch for group in by_device.values())
    holders = defaultdict(set)
    for device, group in by_device.items():
        if group.epoch == latest:
            holders[group.members, group.admins].add(device.name)
    known_to_all = set.intersection(*({*group.admins} for group in by_device.values()))
    return any(not names & known_to_all for names in holders.values())


def check_direct_pins(system):
    for one, other in combinations_with_replacement(system.devices.values(), 2):
        if any(pins := (one.pinned(other.name), other.pinned(one.name))):
            system.judge(Check.PIN, pins[0] == pins[1], f"{one} and {other} have {pins}")


def check_direct_timers(system):
    for one, other, timers in _pairs_with_timers(system):
        system.judge(Check.TIMER, timers[0] == timers[1], f"{one} and {other} have {timers}")
