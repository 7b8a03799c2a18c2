"""The steps that give somebody the past, and what must hold of the messages that come so."""

from datetime import UTC, datetime

from tests.simulation import commands
from tests.simulation.steps import DEVICE, GROUP, NAME, one_of, step, take
from tests.simulation.system import PassedOver
from tests.simulation.verdicts import Check, Limit

_ALL = datetime.fromtimestamp(0, UTC)


def _note_right(system, device, name):
    """Note the groups of which this device, as their admin, may give that person everything."""
    groups = device.view.groups.values()
    system.given_all |= {(group.id, name) for group in groups if device.name in group.admins}


@step(3, DEVICE, NAME, one_of(False, True))
def backfill(system, device, name, files=False):
    system.run(device, "sync")  # Its mail may make it an admin.
    _note_right(system, device, name)
    system.run(device, "backfill", name, files=files)


@step(1.5, DEVICE, GROUP, NAME)
def add_with_history(system, device, title, name):
    system.given_all.add((device.group(title).id, name))
    commands.add(system, device, title, name, history=_ALL)


@step(0.5, DEVICE)
def erase_backfilled(system, device):
    if not device.view.backfilled:
        raise PassedOver
    commands.erase_one(system, device, list(device.view.backfilled.values())[-1])


def check(system):
    """Check the authors' changes, and then that a backfill in quiet times is whole."""
    for device in system.devices.values():
        for message in device.view.backfilled.values():
            _check_changes(system, device, message)
    if {"backfill", "add_with_history"} & {*system.taken}:
        _check_whole(system)


def _check_changes(system, device, message):
    ledger = system.ledger
    act = ledger.messages[message.id]
    changes = [c for c in ledger.acts if c.subject == message.id and c.kind in ("edit", "delete")]
    if not changes:
        return
    deletes = [change for change in changes if change.kind == "delete"]
    latest = deletes or [c for c in changes if not any(c in other.beats for other in changes)]
    # An author who does not know of this holder can only stop the old text from showing.
    holds = message.deleted or (not deletes and message.text in ("", *(c.value for c in latest)))
    detail = f"{device} has {message.text or message.name!r} backfilled, after {latest}"
    system.judge(Check.CORRECTED, holds, detail, _why_uncorrected(system, device, act, latest))


def _why_uncorrected(system, device, act, changes):
    ledger, ends = system.ledger, {act.by.name, device.name}
    if ends & system.rekeyed:
        return Limit.KEY
    if any((act.topic, name) in ledger.unseated for name in ends):
        return Limit.SEAT
    if (device.name, act.by.name) in ledger.blocks:
        return Limit.BLOCKED
    if ledger.erased_by(act.by.name, act):
        return Limit.GIVEN_UP
    return Limit.FORGOTTEN if any(change.by.lost for change in changes) else None


def _check_whole(system):
    for giver in list(system.devices.values()):
        for group in giver.view.groups.values():
            others = [
                holder
                for holder in system.devices.values()
                if holder.name in {*group.members} - {giver.name, *group.outdated}
                and (seen := holder.view.groups.get(group.id))
                and seen.joined
                and giver.name in seen.admins
            ]
            if group.joined and giver.name in group.admins and others:
                return _give_all(system, giver, others[system.count % len(others)], group)
    return None


def _give_all(system, giver, holder, group):
    take(system, "backfill", giver.slot, holder.name)
    system.settle()
    for message in (giver.view.messages | giver.view.backfilled).values():
        reasons = {*message.reasons.values()} & {"cancelled", "interrupted"}
        is_unsent = reasons or (message.recipients and message.statuses <= {"failed"})
        is_left_out = message.timer or message.deleted or message.text == "" or is_unsent
        is_here = message.conversation == f"+{group.name}" and message.kind != "notice"
        if is_here and not is_left_out:
            act = system.ledger.messages[message.id]
            has = message.id in holder.view.stored or system.ledger.is_deleted(message.id)
            excuse = Limit.ERASED if system.ledger.erased_by(holder.name, act) else None
            system.judge(Check.BACKFILL, has, f"{giver} did not give {holder} {act}", excuse)
