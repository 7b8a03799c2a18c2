"""The steps of inviting and joining, and what must hold of each invitation in the end."""

from dataclasses import dataclass, field

from tests.simulation import accounts, shortcuts
from tests.simulation.steps import DEVICE, GROUP, NAME, one_of, step
from tests.simulation.system import Device, PassedOver
from tests.simulation.verdicts import Check, Limit


@dataclass(eq=False)
class Issued:
    by: Device
    id: str
    code: str
    name: str | None
    group: str
    # Those whom it may seat though they were once seen to go.
    may_return: set
    # The devices whose `join` succeeded, in order.
    users: list = field(default_factory=list)
    # The devices that revoked it while nobody had been seated.
    revokers: list = field(default_factory=list)


@step(2, DEVICE, GROUP, NAME, one_of("named", "named", "for anybody"))
def invite(system, device, title, name, form):
    group, names = device.group(title), [name] if form == "named" else []
    if made := system.run(device, "invite", names, groups=[group.name]):
        gone = {name for id_, name in system.ledger.unseated if id_ == group.id}
        facts = made[0].id, made[0].code, made[0].name, group.id, gone | {*group.members}
        system.invitations.append(Issued(device, *facts))


@step(0.5, DEVICE)
def revoke(system, device):
    own = [issued for issued in system.invitations if issued.by.key == device.key]
    if not own:
        raise PassedOver
    known = device.account._store.read().invitations.find(bytes.fromhex(own[-1].id))
    revoked = system.run(device, "revoke_invite", own[-1].id)
    # It fails if its taker has registered, who is still not seated.
    if revoked or (known and not known.joiner and system.refusal == "invitation_used"):
        own[-1].revokers.append(device)


def _latest_for(system, name):
    for issued in reversed(system.invitations):
        if issued.name in (None, name) and issued.by.name != name:
            return issued
    raise PassedOver


def _joined(system, issued, slot):
    """Run `join` in this home, and again if it crashes. Return the account, unless refused."""
    name = slot.removesuffix("2")
    _, last_changed_by, _ = system.settings.get(("seat", issued.group, name), (None,) * 3)
    has_left = last_changed_by and last_changed_by.name == name
    if has_left or name in issued.may_return | system.rekeyed:
        system.added_anew.add((issued.group, name))

    def work():
        options = {"name": name, "curve": shortcuts.CURVE}
        return system.stage.account(system.world, slot, "join", issued.code, **options)

    account = system.attempt(work, [slot])
    if system.crashed:
        if slot in system.devices:
            system.devices[slot].account = system.open(slot)
        account = system.attempt(work, [slot])
    return account


@step(3, DEVICE)
def join(system, device):
    system.relay_back()
    issued = _latest_for(system, device.name)
    if account := _joined(system, issued, device.slot):
        account.close()
        issued.users.append(device)
        verified = {c.name for c in device.account.contacts() if c.trust == "verified"}
        is_so = issued.by.name in verified or issued.by.name in system.rekeyed
        system.judge(Check.SUCCESS, is_so, f"{device} has not verified {issued.by}")
    system.observe(device)


@step(0.5, NAME)
def join_anew(system, name):
    """Somebody else takes a name that has become free, by an invitation."""
    if name in system.devices:
        raise PassedOver
    system.relay_back()
    if account := _joined(system, issued := _latest_for(system, name), name):
        system.strangers[name] = system.count
        accounts.start_anew(system, name, account)
        issued.users.append(system.devices[name])
    else:
        left = list((system.world.folder / name).glob("accounts/*"))
        system.judge(Check.CRASH, not left, f"a refused join has left {left}")


def check(system):
    for issued in system.invitations:
        stores = [store for store in system.stores if store.key == issued.by.key]
        present = [store for store in stores if not store.lost]
        records = {
            d: d.account._store.read().invitations.find(bytes.fromhex(issued.id)) for d in present
        }
        seated = {device: record.joiner for device, record in records.items() if record}
        _check_only_the_first(system, issued, seated)
        if issued.users and system.keys[issued.by.name] == issued.by.key:
            _check_outcome(system, issued, stores, seated)


def _check_only_the_first(system, issued, seated):
    first = issued.users[0].key if issued.users else None
    for device, joiner in seated.items():
        holds = joiner is None or (joiner == first and device not in issued.revokers)
        # Another device may have seated them before it heard of the revocation.
        holds = holds or (joiner == first and len(seated) > 1)
        went_back = system.rolled_back and joiner in (user.key for user in issued.users)
        excuse = Limit.RELAY_FORGOT if went_back else None
        system.judge(Check.JOIN_ONCE, holds, f"{device} seated another for {issued.id}", excuse)


def _check_outcome(system, issued, stores, seated):
    user, inviter = issued.users[0], issued.by.name
    notices = [m for s in stores for m in s.notices("joined", "join_refused")]
    said = " ".join(notice.text for notice in notices if notice.sender == user.name)
    holds = "not verified" in said or "Not added" in said or "does not know" in said
    for device in (device for device, joiner in seated.items() if joiner == user.key):
        group = device.view.groups.get(issued.group)
        is_in = group and (user.name in group.members or not group.joined)
        gone = (issued.group, user.name) in system.ledger.unseated
        undone = device.notices("change_undone")
        verified = {c.name for c in device.account.contacts() if c.trust == "verified"}
        is_verified = not issued.name or user.name in verified | system.rekeyed
        holds = holds or (is_verified and (is_in or gone or undone))
    excuse = None
    if user.lost or any(store.lost for store in stores):
        excuse = Limit.FORGOTTEN
    elif any(user.name in store.ever_blocked for store in stores) or inviter in user.ever_blocked:
        excuse = Limit.BLOCKED
    elif user.name in system.rekeyed:
        excuse = Limit.KEY
    system.judge(Check.JOIN, holds, f"{user} joined {issued.by}, and nothing came of it", excuse)
