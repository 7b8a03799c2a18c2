"""The steps in which something goes wrong with a store, the relay or the clock, or time passes."""

import shutil
from unittest.mock import patch

from ecmsg.client.store import copies
from tests.simulation import commands
from tests.simulation.ledger import RETENTION, Trouble
from tests.simulation.steps import DEVICE, NAME, one_of, step
from tests.simulation.system import PassedOver
from tests.support.world import flipped

DAY = 86400


def fault(weight, *arguments):
    return step(weight, *arguments, is_command=False)


def _replace_folder(system, source, target):
    shutil.rmtree(system.world.folder / target, ignore_errors=True)
    shutil.copytree(system.world.folder / source, system.world.folder / target)


# Stores


@fault(1, DEVICE)
def copy(system, device):
    device.account.close()
    _replace_folder(system, device.slot, f"{device.slot}.copy")
    device.was_online = False
    device.account = system.open(device.slot)


@fault(3, DEVICE)
def put_back(system, lost):
    if not (system.world.folder / f"{lost.slot}.copy").exists():
        raise PassedOver
    system.lose(lost)
    _replace_folder(system, f"{lost.slot}.copy", lost.slot)
    device = system.adopt(lost.slot, system.open(lost.slot))
    device.gone_back = device.out_of_step = True
    device.hidden = system.rolled_back


# The relay


def _MAILBOX(rng, actors):
    return rng.choice((DEVICE(rng, actors), NAME(rng, actors), "everybody"))


@fault(5, _MAILBOX, one_of("drop", "drop", "delay", "delay", "repeat", "reverse", "alter"))
def meddle(system, whose, how):
    system.relay_back()
    for device in (d for d in system.devices.values() if whose in (d.slot, "everybody")):
        letters = system.world.take(device.account)
        if how in ("delay", "repeat"):
            system.delayed.append((device.id, letters))
        altered = [(sender, flipped(wire, 150)) for sender, wire in letters[:1]] + letters[1:]
        kept = {"repeat": letters * 2, "reverse": letters[::-1], "alter": altered}
        system.world.put(device.account, kept.get(how, []))
        if how != "repeat":
            senders = {sender for sender, _ in letters}
            acts = [act for act in system.ledger.acts if act.by.name in senders]
            system.ledger.mark(Trouble.MISLAID, acts, to=[device])


def release_delayed(system):
    present = {device.id: device for device in system.devices.values()}
    for id_, letters in system.delayed:
        if id_ in present:
            system.world.put(present[id_].account, letters)


@fault(1.5)
def relay_away(system):
    """It stays away until a step needs it."""
    system.world.stop()
    system.away = True


@fault(1)
def relay_back(system):
    system.relay_back()


@fault(1)
def save_relay(system):
    relay_away(system)
    _replace_folder(system, "relay", "relay.copy")
    system.relay_back()


@fault(1)
def roll_back(system):
    relay_away(system)
    _replace_folder(system, "relay.copy", "relay")
    system.relay_back()
    system.rolled_back = system.sessions_may_break = True  # It serves prekeys that are spent.
    system.knowledge.clear()
    system.ledger.mark(Trouble.MISLAID)
    system.ledger.mark_files()
    for device in system.devices.values():
        device.hidden |= device.out_of_step
    # As their users' next commands would, the first devices show the relay their lists.
    for device in list(system.devices.values()):
        if device.slot == device.name:
            system.run(device, "users")


# Time


@fault(1, one_of(-DAY, -7200, 200, 7200, 11 * DAY, 31 * DAY, 70 * DAY))
def jump(system, seconds):
    system.jump(seconds)
    system.ledger.note_expiry()
    # One end may erase an idle session that the other still writes in.
    system.sessions_may_break |= system.time_passed >= 2 * RETENTION
    if not system.away:
        system.world.sweep()


@fault(4)
def settle(system):
    system.settle()


@fault(1, DEVICE, one_of("spare copies", "retention"))
def stay_away(system, device, past):
    """A device stays offline until what was sent to it is gone, from the relay and the outboxes."""
    system.absent, device.left_at = device, system.count
    system.ledger.review()
    if past == "retention":
        wait(system)
    else:
        with patch.object(copies, "MAX_SPARE_COPIES", 2):
            system.settle()
            meddle(system, device.slot, "drop")
            for sender in system.devices_of("alice") + system.devices_of(device.name):
                for _ in range(3 * (sender is not device)):
                    system.tick()
                    commands.send(system, sender, device.name)
            system.settle()
    system.absent, device.at_rest = None, False


@fault(0)
def wait(system):
    """Months pass, until every sender has given up."""
    for _ in range(10):
        system.settle()
        system.jump(32 * DAY)
        system.ledger.mark_files()  # Syncing does not download them.
    system.settle()
