"""How a history ends: the faults stop, users do what the guide tells them, and all is checked."""

from tests.simulation import agreement, faults, joins, mail_checks, tokens
from tests.simulation.steps import take
from tests.simulation.verdicts import Check

HOUR, DAY = 3600, 86400


def end(system):
    system.relay_back()
    faults.release_delayed(system)
    _run_dry(system)
    _write_after_a_hidden_put_back(system)
    agreement.check_settings(system)
    agreement.check_own_devices(system)
    joins.check(system)
    _make_peace(system)
    if system.rolled_back:  # Otherwise each account's record has all that it knew.
        _write_to_the_unaware(system)
    agreement.check_groups(system)
    agreement.check_direct_timers(system)
    agreement.check_direct_pins(system)
    tokens.write_afresh(system)
    _write_afresh(system)
    _let_messages_end(system)
    mail_checks.check(system)
    tokens.check(system)


def _may_have_mail(view):
    shown = view.messages.values()  # It leaves out the second of two with one id.
    return view.doubled or any(m.waiting or (m.unread and m.kind != "notice") for m in shown)


def _everybody_reads(system):
    system.settle()
    readers = [device for device in system.devices.values() if _may_have_mail(device.view)]
    for device in readers:
        take(system, "read", device.slot)
    if readers:
        system.settle()


def _run_dry(system):
    """Let time pass until no device waits for a receipt that it could get."""

    def would_answer(reader, sender):
        trusted = reader.view.pins.get(sender.name, sender.key) == sender.key
        return trusted and sender.name not in reader.view.blocked

    present = {device.id for device in system.devices.values()}
    if any(set(device.view.awaited) - present for device in system.devices.values()):
        _everybody_reads(system)
        system.jump(HOUR)  # A sender learns that a device is gone when its receipt is overdue.
    for days in [2] * 9 + [32] * 6:  # A file that nobody answers waits for its blob to expire.
        _everybody_reads(system)
        devices = system.devices.values()
        waiting = [
            (sender, reader)
            for sender in devices
            for reader in devices
            if reader.id in sender.view.awaited and would_answer(reader, sender)
        ]
        if not waiting:
            break
        system.jump(days * DAY)
    system.judge(Check.QUIET, not waiting, f"these wait for ever: {waiting}")


def _steps(system, steps):
    if [step for step in steps if take(system, *step)]:
        _run_dry(system)


def _write_after_a_hidden_put_back(system):
    """A relay that went back as far hides it at the login. Then only mail can show it."""
    hidden = [device for device in system.devices.values() if device.hidden]
    _steps(system, [("send", device.slot, name) for device in hidden for name in device.view.pins])
    for device in hidden:
        device.out_of_step = False


def _make_peace(system):
    """Everybody unblocks and trusts everybody, and admins seat the new keys."""
    devices, rekeyed = list(system.devices.values()), sorted(system.rekeyed)
    for _ in range(2):  # Catching up with somebody may bring their old key, or another block.
        unblocks = [("unblock", d.slot, name) for d in devices for name in sorted(d.view.blocked)]
        _steps(system, unblocks + [("trust", d.slot, name) for d in devices for name in rekeyed])
    seatings = [
        ("add", device.slot, group.name.split("-")[0], name)
        for device in devices
        for group in device.view.groups.values()
        for name in rekeyed
        if group.joined and device.name in group.admins and name in group.members
    ]
    for seating in seatings:
        _steps(system, [seating])


def _write_to_the_unaware(system):
    """Whoever has forgotten a conversation and all who remember it can only learn from its mail."""
    devices = list(system.devices.values())
    for device in devices:
        for other in devices:
            is_shared = device.timer(other.name) or device.pinned(other.name)
            if is_shared and device.name not in other.view.pins:
                _steps(system, [("send", device.slot, other.name)])
        for id_, group in device.view.groups.items():
            members = [d for d in devices if d.name in group.members]
            aware = {member.name for member in members if id_ in member.view.groups}
            unaware = [m for m in members if m.name not in aware and not aware & m.view.pins.keys()]
            if group.joined and unaware:
                _steps(system, [("send", device.slot, f"+{group.name.split('-')[0]}")])


def _write_afresh(system):
    """Whatever has failed is tried again, and one member writes to each group.

    They write twice, so that order is checked on sessions that have been repaired.
    """
    steps = [("retry", slot) for slot in system.devices]
    for by_device in agreement.views_of_groups(system).values():
        device, group = list(by_device.items())[system.count % len(by_device)]
        steps += [("send", device.slot, f"+{group.name.split('-')[0]}")] * 2
    _steps(system, steps)


def _let_messages_end(system):
    def is_open(message):
        act = system.ledger.messages.get(message.id)
        return act and (act.timer or {"queued", "sent"} & {*message.recipients.values()})

    for days in [62] + [32] * 9:  # Mail for a device that never answers has as many tries.
        if any(is_open(m) for d in system.devices.values() for m in d.view.messages.values()):
            system.jump(days * DAY)
            _everybody_reads(system)
