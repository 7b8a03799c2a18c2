"""The steps in which devices and accounts come and go."""

import shutil

from ecmsg.client import Account
from ecmsg.errors import Refused
from tests.simulation import restores
from tests.simulation.faults import copy, save_relay
from tests.simulation.ledger import Act
from tests.simulation.stage import PASSPHRASE
from tests.simulation.steps import FIRST, NAME, step
from tests.simulation.system import PassedOver
from tests.simulation.verdicts import Check


def _clear(system, slot):
    for home in slot, f"{slot}.copy":
        shutil.rmtree(system.world.folder / home, ignore_errors=True)


def _has_account(system, slot):
    return bool(Account.entries(system.world.folder / slot))


def _made(system, slot, make):
    """Return the account that `make` brings. After a crash the user opens it, or tries again."""
    if account := system.attempt(make, [slot]):
        return account
    assert system.crashed, f"no account was made in {slot}"
    if _has_account(system, slot):
        (account := system.open(slot)).sync()
    else:
        account = make()
    left = [path.name for path in (system.world.folder / slot).glob("accounts/*")]
    system.judge(Check.CRASH, left == [account.name], f"{slot} holds {left}")
    return account


def _lose_second(system, name):
    if second := system.devices.get(f"{name}2"):
        system.lose(second)
        _clear(system, second.slot)


@step(1.5, FIRST)
def link(system, first):
    slot = f"{first.name}2"
    if slot in system.devices or len(first.account.devices()) > 1:
        raise PassedOver
    system.relay_back()
    _clear(system, slot)
    known = set(first.view.messages)
    account = system.attempt(
        lambda: system.stage.link(system.world, first.account), [first.slot, slot]
    )
    if crashed := system.crashed:
        first.account = system.open(first.slot)
        account = system.open(slot) if _has_account(system, slot) else None
    system.observe(first)
    if account:
        second = system.adopt(slot, account)
        if crashed:  # The history then comes with the next commands.
            system.settle()
        _check_history(system, first, second, known)
    else:  # The user removes what the crash has left in the list.
        for device in first.account.devices()[1:]:
            system.run(first, "remove_device", device.id)


def _check_history(system, first, second, known):
    def content(message):
        return message and (message.text, message.name, message.edited, message.reactions)

    for id_, message in first.view.messages.items():
        act = system.ledger.messages.get(id_)
        if act and id_ in known and not (act.timer or message.waiting):
            same = content(second.view.messages.get(id_)) == content(message)
            system.judge(Check.LINK, same, f"{second} differs on {act}")


@step(1, FIRST)
def unlink(system, first):
    if not (second := system.devices.get(f"{first.name}2")):
        raise PassedOver
    system.relay_back()
    system.run(first, "remove_device", second.id.hex())
    gone = all(device.id != second.id.hex() for device in first.account.devices())
    system.judge(Check.SUCCESS, gone or not system.succeeded, f"{second} is still listed")
    if gone and (system.succeeded or system.crashed):
        system.unlinked.add((first.name, first.key, second.id))
        first.seen_gone.add(second.id)
        _lose_second(system, first.name)


@step(1, FIRST)
def backup(system, device):
    path = system.world.folder / f"{device.name}.backup"
    system.run(device, "backup", path, PASSPHRASE, overwrite=True)


@step(3, FIRST)
def restore(system, lost):
    system.relay_back()
    system.lose(lost)
    _clear(system, slot := lost.slot)
    path = system.world.folder / f"{slot}.backup"

    def make():
        return system.stage.account(system.world, slot, "restore", path, passphrase=PASSPHRASE)

    _go_on_with(system, slot, _made(system, slot, make))


def _go_on_with(system, slot, account):
    device = system.adopt(slot, account)
    device.gone_back = True
    restores.check_new_first_device(system, device)
    # A backup and a relay that are both older than a link end that device.
    second = system.devices.get(f"{slot}2")
    if second and all(listed.id != second.id.hex() for listed in device.account.devices()):
        _lose_second(system, slot)


def _lose_all_but_the_code(system, lost):
    """The code never changes, so it makes no difference that it is written down only now."""
    system.relay_back()
    code = lost.account.recovery_code()
    system.lose(lost)
    _clear(system, lost.slot)
    return code


def _recovered(system, slot, code):
    """Return the account that the code brings. After a crash the user runs the command again."""

    def recover():
        return system.stage.account(system.world, slot, "recover", code)

    account = system.attempt(recover, [slot])
    assert account or system.crashed, f"{slot} was refused: {system.refusal}"
    account = account or recover()
    first = account.devices()[0]
    system.judge(Check.SUCCESS, first.current and account.recovery_code(), f"{slot} is not first")
    return account


@step(1.5, FIRST)
def recover(system, lost):
    """The first device is lost, and its owner types the recovery code into an empty home."""
    code = _lose_all_but_the_code(system, lost)
    _go_on_with(system, lost.slot, _recovered(system, lost.slot, code))


@step(1.5, FIRST)
def recover_on_second(system, lost):
    """The first device is lost, and the second takes its place, and so its slot."""
    slot, folder = lost.slot, system.world.folder
    if not (second := system.devices.get(old_slot := f"{slot}2")):
        raise PassedOver
    code = _lose_all_but_the_code(system, lost)
    system.devices.pop(old_slot).account.close()
    (folder / old_slot).rename(folder / slot)
    _clear(system, old_slot)
    if (saved := folder / slot / "downloads").exists():  # Its store knows them by their old paths.
        shutil.copytree(saved, folder / old_slot / "downloads")
    second.slot, second.promoted = slot, True
    for act in system.ledger.acts:
        act.troubles[slot] |= act.troubles[old_slot]
    second.account, second.at_rest = _recovered(system, slot, code), False
    system.devices[slot] = second
    system.observe(second)


def _note_new_key(system, name):
    system.rekeyed.add(name)
    for store in system.stores:
        groups = store.view.groups.values()
        system.ledger.unseated |= {(group.id, name) for group in groups if name in group.members}


def start_anew(system, name, account):
    """Its owner and the operator replace their backups, which hold the old key."""
    device = system.adopt(name, account)
    backup(system, device)
    copy(system, device)
    save_relay(system)


@step(0.7, FIRST)
def new_key(system, old):
    """The operator bans a stolen key, and its owner makes a new one in the same home."""
    system.relay_back()
    _lose_second(system, name := old.name)
    system.lose(old)
    system.world.remove(name)
    _note_new_key(system, name)

    def replace():
        return system.stage.register(system.world, name, replace=True)

    try:
        account = _made(system, name, replace)
    except Refused as refusal:  # The crash came before the old key had gone.
        assert refusal.code == "account_removed"
        account = replace()
    start_anew(system, name, account)


@step(0.7, FIRST)
def unregister(system, first):
    system.relay_back()
    name, home = first.name, system.world.folder / first.slot
    groups = {(id_, name) for id_ in first.view.groups}
    system.attempt(first.account.unregister, [first.slot])
    if system.crashed and _has_account(system, first.slot):
        first.account = system.open(first.slot)
        system.ledger.unseated |= groups
        system.attempt(first.account.unregister, [first.slot])
    if system.refusal:
        system.observe(first)
        return
    if system.succeeded:
        left = [*home.glob("accounts/*")]
        listed = system.world.database.query("SELECT name FROM accounts WHERE name = ?", name)
        system.judge(Check.UNREGISTER, not left and not listed, f"{name} has left {left or listed}")
    for group in (group for group in first.view.groups.values() if group.joined):
        audience = system.audience(first, group.members)
        del audience[name]
        system.ledger.add(Act("departure", first, group.id, None, group.id, audience))
    _lose_second(system, name)
    system.lose(first)
    _clear(system, name)
    _note_new_key(system, name)
    system.keys[name] = None
    save_relay(system)


@step(0.3, NAME)
def register(system, name):
    """Somebody else takes a name that has become free."""
    if name in system.devices:
        raise PassedOver
    system.relay_back()
    system.strangers[name] = system.count
    account = _made(system, name, lambda: system.stage.register(system.world, name))
    start_anew(system, name, account)
