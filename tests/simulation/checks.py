"""What must hold during a history, and once its faults have stopped."""

from collections import Counter, defaultdict

from ecmsg.protocol.channel import MAX_RESENDS
from ecmsg.protocol.roster import Role
from tests.simulation.history import DAY, PEOPLE
from tests.support.world import database, device_id

# Each reason for a failure, with the steps of which one must have happened for it to be true.
_MEMBERSHIP = {"add", "remove", "leave", "create"}
_FORGETTING = {"restore", "put_back", "unlink"}
_CAUSES = {
    "removed": {"remove", "leave"},
    "refused": {"remove", "leave", "timer", "erase"},
    "interrupted": {"restore"},
    "unconfirmed": _FORGETTING | _MEMBERSHIP | {"link", "meddle", "roll_back", "jump"},
    "no_receipt": _MEMBERSHIP | {"block", "unlink"},
    "file_lost": _FORGETTING | {"roll_back", "jump", "link"},
}


def play(start, steps):
    """Whether a group was left split, as its members were told."""
    with start() as system:
        for device in system.devices:
            observe(system, device)
        for step in steps:
            system.run(step, observe)
        return finish(system)


def observe(system, device):
    account = system.devices[device]
    tx, heard = account._store.read(), system.heard[device]
    for group in tx.groups.all():
        id_ = group.roster.id.hex()
        back = {(id_, name) for name in group.roster.members} & heard - system.added_anew
        assert not back, f"{device} writes again to {back}, whose removal it had heard of"
        heard |= {(id_, seat.name) for seat in group.roster.seats if seat.role == Role.GONE}
    for person, id_ in system.unlinked:
        if peer := tx.peers.pinned(person):
            assert not (id_ in heard and id_ in peer.devices), f"{device} has a removed device back"
            heard |= {id_} if (id_, "listed") in heard and id_ not in peer.devices else set()
    for peer in (tx.own, *tx.peers.all_but(tx.name)):
        heard |= {(id_, "listed") for id_ in peer.devices}
    history = account.history()
    system.stored[account.name] |= {message.id for message in history}
    new = [m for m in history if m.id not in system.known_ids[device] and m.kind == "text"]
    # A folder that is put back shows itself at a login, which a relay's rollback can hide.
    if not {"roll_back", "jump back"} & system.happened:
        early = [m for m in new if not m.outgoing and m.cursor <= system.cursors[device]]
        assert not early, f"{device} used a cursor again"
    system.known_ids[device] |= {message.id for message in history}
    system.cursors[device] = max([system.cursors[device], *(m.cursor for m in history)])


def finish(system):
    system.release_delayed()
    _run_dry(system)
    _write_after_a_hidden_put_back(system)
    _check_changes(system)
    _check_own_devices(system)
    for device, account in system.devices.items():
        for name, blocked, _ in account._store.read().peers.blocks():
            if blocked and device in PEOPLE:
                account.unblock(name)
    _run_dry(system)
    _write_to_the_unaware(system)
    split = _check_groups(system)
    _check_direct_timers(system)
    _check_messages(system)
    _check_amendments(system)
    return split


def _everybody_reads(system):
    system.settle()
    for device, account in system.devices.items():
        observe(system, device)
        if account.unread(limit=1) or account.waiting_files():
            system.read(device)
    system.settle()


def _run_dry(system):
    """Let time pass until no device waits for a receipt."""
    for days in [2] * 9 + [32] * 6:  # A file that nobody answers waits for its blob to expire.
        _everybody_reads(system)
        # A removal that everybody has forgotten leaves a device that never answers.
        present = {device_id(account) for account in system.devices.values()}
        sql = "SELECT device FROM copies"
        if not any(present & {*database(a).column(sql)} for a in system.devices.values()):
            return
        system.jump(days * DAY)
    raise AssertionError("the traffic does not stop")


def _told(account, cursor, *events):
    return any(message.event in events for message in account.history(after=cursor))


def _group(account, id_):
    known = account._store.read().groups.by_id(bytes.fromhex(id_))
    return known and next(group for group in account.groups() if group.name == known.alias)


def _timer(account, conversation):
    return next((c.timer for c in account.conversations() if c.name == conversation), 0)


def _check_changes(system):
    """The last change of each thing holds on its device, or that device's user was told."""
    for (kind, *thing), (value, account, cursor) in system.changes.items():
        if account is None:
            continue
        if kind == "block":
            holds = account._store.read().peers.is_blocked(thing[1]) == value
            told = "jump back" in system.happened and _told(account, cursor, "caught_up")
        elif kind == "timer":
            direct = isinstance(thing[0], frozenset)
            other = next(iter(thing[0] - {account.name}), account.name) if direct else None
            holds = _timer(account, other or f"+{_group(account, thing[0]).name}") == value
            told = _told(account, cursor, "timer_changed", "group_changed")
        else:
            group, name = _group(account, thing[0]), thing[1]
            role = (
                "admin" if name in group.admins else "member" if name in group.members else "gone"
            )
            holds = role == value or (role, value) == ("admin", "member")
            told = _told(account, cursor, "change_undone", "group_changed", "group_split")
        assert holds or told, f"{account.name}'s change of {kind} {thing} was lost in silence"


def _check_own_devices(system):
    def decisions(account):
        blocked = [
            name for name, is_blocked, _ in account._store.read().peers.blocks() if is_blocked
        ]
        verified = [c.name for c in account.contacts() if c.trust == "verified"]
        return blocked, verified, account._store.read().mutes.all()

    for person in PEOPLE:
        first, laptop = system.devices[person], system.devices.get(f"{person}2")
        if laptop:
            assert decisions(first) == decisions(laptop), f"{person}'s devices disagree"
    for person, id_ in system.unlinked:
        if any(id_ in heard for heard in system.heard.values()):
            listed = [device.id for device in system.devices[person].devices()]
            assert id_.hex() not in listed, f"{person}'s removed device is back"


def _write_after_a_hidden_put_back(system):
    """A relay that went back as far hides it at the login. Then only mail can show it."""
    if {"put_back", "roll_back"} <= system.happened:
        for device, account in system.devices.items():
            if account.name in system.forgetful:
                for name in (account.name, *(contact.name for contact in account.contacts())):
                    account.send(name, f"{device} is back, {name}")
        _run_dry(system)


def _write_to_the_unaware(system):
    """Whoever has forgotten a conversation and all who remember it can only learn from its mail."""
    for account in system.devices.values():
        for name in sorted(system.forgetful - {account.name}):
            known = {contact.name for contact in system.devices[name].contacts()}
            if _timer(account, name) and account.name not in known:
                account.send(name, f"anybody at {name}, asks {device_id(account)}")
                _run_dry(system)
        for group in (group for group in account.groups() if group.joined):
            members = [a for a in system.devices.values() if a.name in group.members]
            aware = {member.name for member in members if _group(member, group.id)}
            known = ({contact.name for contact in member.contacts()} for member in members)
            if any(
                m.name not in aware and not k & aware for m, k in zip(members, known, strict=True)
            ):
                account.send(f"+{group.name}", f"anybody in {group.id}, asks {device_id(account)}")
                _run_dry(system)


def _check_groups(system):
    views, split = defaultdict(dict), False
    for device, account in system.devices.items():
        for stored in account._store.read().groups.all():
            if (group := _group(account, stored.roster.id.hex())).joined:
                views[group.id][device] = group
    for by_device in views.values():
        states = {
            device: (group.members, group.admins, _timer(system.devices[device], f"+{group.name}"))
            for device, group in by_device.items()
        }
        members = {name for group in by_device.values() for name in group.members}
        expected = {device for device, account in system.devices.items() if account.name in members}
        if len(set(states.values())) == 1 and states.keys() == expected:
            _check_a_fresh_message(system, by_device)
            continue
        split, accounts = True, [system.devices[device] for device in expected]
        texts = [m.text for a in accounts for m in a.history() if m.event in _STUCK]
        excused = "remove" in system.happened and any("has split" in text for text in texts)
        # No admin is left who holds the roster, or who can tell that it issued it.
        excused |= bool(system.forgetful) and any("make it so" in text for text in texts)
        assert excused, f"members disagree, and nobody was told: {states}, of {expected}"
    return split


_STUCK = ("group_split", "group_behind")


def _check_a_fresh_message(system, by_device):
    sender, group = sorted(by_device.items())[system.count % len(by_device)]
    sent = system.devices[sender].send(f"+{group.name}", f"fresh in {group.id}")
    if "put_back" in system.happened:
        _run_dry(system)  # Sessions that a copy knew may still have to be repaired.
    system.settle()
    for device in by_device.keys() - {sender}:
        observe(system, device)
        assert sent.id in system.known_ids[device], f"{device} did not get a fresh message"


def _check_direct_timers(system):
    for one in system.devices.values():
        for other in system.devices.values():
            timers = _timer(one, other.name), _timer(other, one.name)
            assert timers[0] == timers[1], f"{one.name} and {other.name} have the timers {timers}"


def _check_messages(system):
    for device in system.devices:
        observe(system, device)

    def unsettled():
        sent = [m for a in system.devices.values() for m in a.history() if m.outgoing]
        return [m for m in sent if {"queued", "sent"} & {*m.recipients.values()}]

    if unsettled() or "timer" in system.happened:
        system.jump(62 * DAY)
        _everybody_reads(system)
    for _ in range(MAX_RESENDS):  # Mail for a device that never answers has as many tries.
        if unsettled():
            system.jump(32 * DAY)
            _everybody_reads(system)
    assert not unsettled(), f"messages never end: {unsettled()}"
    for device, account in system.devices.items():
        sql = "SELECT COUNT(*) FROM messages WHERE timer AND outgoing"
        assert not database(account).value(sql), f"a message never disappears for {device}"
        history = [message for message in account.history() if message.kind != "notice"]
        counts = Counter(message.text or message.name for message in history if not message.deleted)
        assert set(counts.values()) <= {1}, f"{device} has a message twice"
        for message in (message for message in history if message.outgoing):
            for name, status in message.recipients.items():
                if status == "delivered":
                    assert message.id in system.stored[name], f"{name} never had {message}"
                else:
                    causes = _CAUSES.get(message.reasons.get(name), set())
                    assert causes & system.happened, f"{device} gives a false reason: {message}"


def _check_amendments(system):
    """A change travels once, so it holds wherever no store was lost and no mail turned away."""
    if _MEMBERSHIP & system.happened:
        return
    apart, views = system.forgetful | system.blocked, defaultdict(set)
    for device, account in system.devices.items():
        for m in (m for m in account.history() if m.kind != "notice"):
            if not {account.name, m.sender} & apart:
                # A device that was linked later has only what its first device had by then.
                late = device not in (*PEOPLE, "bob2")
                assert late or (account.name, m.id) not in system.erased, f"{device} still has {m}"
                reactions = {
                    (e, n) for e, names in m.reactions.items() for n in names if n not in apart
                }
                view = m.text, m.edited, m.deleted, m.reply_to, frozenset(reactions)
                views[m.id] |= set() if late else {view}
    assert all(len(seen) <= 1 for seen in views.values()), f"devices disagree: {views}"
