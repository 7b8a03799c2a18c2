"""The steps in which users write, change what was said, and change their groups and contacts."""

import random

from ecmsg.errors import EcmsgError
from ecmsg.protocol.identity import safety_number
from tests.simulation import restores
from tests.simulation.ledger import Act, Trouble
from tests.simulation.steps import DEVICE, FIRST, GROUP, NAME, TO, one_of, step
from tests.simulation.system import PassedOver
from tests.simulation.verdicts import Check

DAY, MIB = 86400, 2**20
_CALLED_OFF = ("cancelled", "removed", "interrupted")
_EMOJI = "👍🎉🙂🙁🚀🌱🍎🐢🔑📎🎈🧭🌙🔥🍀🎲🧩"


# Messages


def _send(system, device, method, to, what, words, *, facts=None, **options):
    sent = system.run(device, method, to, what, **options)
    _note_sent(system, device, [sent], [words], **facts or {})


def _note_sent(system, device, sent, words, **facts):
    """Record the messages from what the device shows, since a command that fails may keep them."""
    shown = device.view.messages
    if system.succeeded:
        kept = all(message.id in shown for message in sent)
        system.judge(Check.SUCCESS, kept, f"{device} did not keep {words!r}")
    for message in shown.values():
        if (message.text or message.name) in words and message.id not in system.ledger.messages:
            system.note_message(device, message, **facts)
            restores.check_first_message(system, device, message)


@step(7, DEVICE, TO)
def send(system, device, to):
    text = f"text {system.count}"
    _send(system, device, "send", device.conversation(to), text, text)


@step(1.5, DEVICE, TO)
def send_several(system, device, to):
    """They share their envelopes."""
    texts = [f"text {system.count} {letter}" for letter in "abc"]
    sent = system.run(device, "send_many", device.conversation(to), texts)
    _note_sent(system, device, sent or [], texts)


@step(1, FIRST, NAME)
def send_keyed(system, device, name):
    """A script is run, perhaps again."""
    text = f"keyed {device} {name}"
    _send(system, device, "send", name, text, text, id=name)


@step(2.5, DEVICE, TO, one_of(0, 4, 4, 4, 4, MIB, 2 * MIB + 1))
def send_file(system, device, to, size):
    path, data = system.world.folder / f"file {system.count}", _bytes(system.count, size)
    path.write_bytes(data)
    _send(
        system, device, "send_file", device.conversation(to), path, path.name, facts={"data": data}
    )


def _bytes(seed, size):
    # Half of the files compress. The period is prime, so no two blocks are alike.
    period = 1009 if seed % 2 else size + 1
    return (random.Random(seed).randbytes(period) * (size // period + 1))[:size]


@step(1, DEVICE)
def reply(system, device):
    answered, text = _latest(device), f"reply {system.count}"
    more = {"facts": {"reply_to": answered.id}, "reply": answered.id}
    _send(system, device, "send", answered.conversation, text, text, **more)


@step(5, DEVICE)
def read(system, device):
    out = system.world.folder / device.slot / "downloads"
    for message in system.run(device, "receive", out=out) or ():
        again = message.id in device.handed_over
        excuse = system.ledger.why_doubled(message.id)
        system.judge(Check.ONCE, not again, f"{device} was handed {message} twice", excuse)
        device.handed_over.add(message.id)


@step(1, DEVICE)
def sync(system, device):
    system.run(device, "sync")


@step(1, DEVICE)
def retry(system, device):
    failed = [m for m in device.account.outbox() if "failed" in m.recipients.values()]
    if not failed:
        raise PassedOver
    for message in failed:
        _retry(system, device, message, system.ledger.messages[message.id])


def _retry(system, device, message, act):
    act.signers.add(device.key)
    try:
        system.run(device, "retry", message.id)
    except EcmsgError as error:
        # A backup does not hold where a file came from.
        from_backup = device.gone_back and device.id != act.by.id
        if error.code != "no_source" or not from_backup:
            raise
        system.observe(device)
        return
    now, tried = device.view.messages.get(message.id), system.refusal in message.reasons.values()
    for name in act.audience.keys() - {device.name}:
        # The command takes in mail first, which may tell of another failure.
        if message.recipients.get(name) != "delivered" and act.audience[name]:
            act.audience[name].add(device.view.pins.get(name))
        can_go = message.recipients.get(name) == "failed" and _can_write(system, device, act, name)
        if can_go and now and (system.succeeded or tried):
            detail = f"{act} is still failed for {name}: {now.reasons}"
            system.judge(Check.RETRY, now.recipients[name] != "failed", detail)
            system.ledger.note_retry(act, name)
    system.ledger.mark(Trouble.MISLAID, [act])  # It now comes after later mail.


def _can_write(system, device, act, name):
    if name not in system.devices or device.view.pins.get(name) != system.keys[name]:
        return False
    group = device.view.groups.get(act.topic)
    return group is None or (
        {name, device.name} <= {*group.members} and (act.topic, name) not in system.ledger.unseated
    )


@step(1, DEVICE)
def cancel(system, device):
    if not (undelivered := device.account.outbox()):
        raise PassedOver
    system.run(device, "cancel", id_ := undelivered[-1].id)
    gone = all(message.id != id_ for message in device.account.outbox())
    system.judge(Check.SUCCESS, gone or not system.succeeded, f"{device} did not cancel {id_}")
    system.ledger.messages[id_].cancelled |= gone or system.succeeded


# Changing what was said


def _latest(device, *, own=False):
    said = [m for m in device.view.messages.values() if m.kind != "notice" and not m.deleted]
    if found := [message for message in said if message.sender == device.name or not own]:
        return found[-1]
    raise PassedOver


def _record(system, device, kind, subject, value, topic, names):
    """Record the change if the device shows it. After a crash it may or may not."""
    act = Act(kind, device, subject, value, topic, system.audience(device, names))
    if system.succeeded:
        system.judge(Check.SUCCESS, act.shown_by(device), f"{act} does not show")
    if (system.succeeded or system.crashed) and act.shown_by(device):
        system.ledger.add(act)


def _amend(system, device, kind, method, message, value):
    system.run(device, method, message.id, *([] if kind == "delete" else [value]))
    message = device.view.messages.get(message.id, message)
    topic = device.view.topic(message.conversation)
    names = {*device.view.groups[topic].members} if topic in device.view.groups else {topic}
    if kind != "reaction":  # These go only to those who were sent the message.
        names &= message.recipients.keys()
    if kind == "edit":
        names -= {name for name, why in message.reasons.items() if why in _CALLED_OFF}
    if kind != "reaction":  # And only to the keys that were.
        meant = system.ledger.messages[message.id].audience
        names = {n for n in names if not meant.get(n) or device.view.pins.get(n) in meant[n]}
    _record(system, device, kind, message.id, value, topic, names)


@step(3, DEVICE)
def edit(system, device):
    _amend(system, device, "edit", "edit", _latest(device, own=True), f"edit {system.count}")


@step(1.5, DEVICE)
def delete(system, device):
    _amend(system, device, "delete", "delete", _latest(device, own=True), None)


@step(2, DEVICE)
def react(system, device):
    message = _latest(device)
    takes_back = system.count % 2 and any(device.name in n for n in message.reactions.values())
    emoji = None if takes_back else _EMOJI[system.count % len(_EMOJI)]
    _amend(system, device, "reaction", "react", message, emoji)


@step(1.5, DEVICE)
def pin(system, device):
    message = _latest(device)
    system.run(device, "unpin" if message.pinned else "pin", message.id)


@step(1, DEVICE)
def erase(system, device):
    message = _latest(device)
    system.run(device, "delete", message.id, local=True)
    _record(system, device, "erasure", message.id, None, device.name, ())


@step(1, DEVICE, TO)
def forget(system, device, to):
    conversation, before = device.conversation(to), device.view
    system.run(device, "forget", conversation)
    if system.succeeded or system.crashed:
        forgetting = device.name, before.topic(conversation), system.world.clock.now
        system.ledger.forgettings.append(forgetting)
    for message in before.messages.values():
        if message.conversation == conversation and message.kind != "notice":
            _record(system, device, "erasure", message.id, None, device.name, ())


@step(1, DEVICE, TO)
def mute(system, device, to):
    system.run(device, "mute", device.conversation(to), [None, 0][system.count % 2])


@step(3, DEVICE, TO, one_of(0, 60, 7 * DAY, 8 * DAY))
def timer(system, device, to, seconds):
    topic = device.view.topic(conversation := device.conversation(to))
    system.run(device, "set_timer", conversation, seconds)
    thing = "timer", topic if to[0] == "+" else frozenset((device.name, to))
    _note_setting(system, device, thing, seconds, device.timer(topic))


def _note_setting(system, device, thing, value, shown):
    if system.succeeded:
        system.judge(Check.SUCCESS, shown == value, f"{device} shows {shown} for {thing}")
        system.note_setting(device, thing, value)
    elif system.crashed:  # It may have replaced the last one.
        system.settings.pop(thing, None)


# Contacts


def _set_blocked(system, device, name, blocked):
    system.run(device, "block" if blocked else "unblock", name)
    system.ledger.blocks |= {(device.name, name)} if blocked else set()
    thing = "block", device.name, name
    _note_setting(system, device, thing, blocked, name in device.view.blocked)


@step(1, DEVICE, NAME)
def block(system, device, name):
    _set_blocked(system, device, name, True)


@step(1, DEVICE, NAME)
def unblock(system, device, name):
    _set_blocked(system, device, name, False)


@step(1, DEVICE, NAME)
def verify(system, device, name):
    if name not in system.devices:
        raise PassedOver
    system.run(device, "verify", name, safety_number(device.key, system.keys[name]))


@step(0.5, DEVICE, NAME)
def trust(system, device, name):
    """Accept the name's present key, by the number that its owner reads out."""
    if name not in system.devices or device.view.pins.get(name) in (None, system.keys[name]):
        raise PassedOver
    system.run(device, "trust", name, safety_number(device.key, system.keys[name]))
    if system.succeeded:
        trusted = device.view.pins[name] == system.keys[name]
        system.judge(Check.SUCCESS, trusted, f"{device} does not trust {name}")


# Groups


def role(group, name):
    return "admin" if name in group.admins else "member" if name in group.members else "gone"


def _change_seat(system, device, group, name, wanted, method, *arguments):
    system.run(device, method, group.name, *arguments)
    shown = role(device.view.groups[group.id], name)
    # One that crashed before it heard of the name's seat has not ended it.
    may_be_made = system.crashed and device.view.groups[group.id] != group
    is_made = system.succeeded or may_be_made or system.refusal == "token_audience"
    if method == "remove_member" and system.succeeded and not system.away:
        system.removals[group.id, name] = device, len(system.taken)
    if wanted == shown == "gone" and is_made:
        system.ledger.unseated.add((group.id, name))
        device.seen_gone.add((group.id, name))
    shown = wanted if (shown, wanted) == ("admin", "member") else shown
    _note_setting(system, device, ("seat", group.id, name), wanted, shown)


@step(1, DEVICE, NAME, NAME, NAME)
def create(system, device, *members):
    if len({id_ for store in system.stores for id_ in store.view.groups}) > 1:
        raise PassedOver
    system.run(device, "create_group", "side", members)


@step(3, DEVICE, GROUP, NAME)
def add(system, device, title, name):
    if name not in system.devices:
        raise PassedOver
    group, before = device.group(title), set(system.added_anew)
    system.added_anew |= {(group.id, name)} & system.ledger.unseated  # The command is watched too.
    _change_seat(system, device, group, name, "member", "add_member", name)
    if not (system.succeeded or system.crashed):
        system.added_anew = before


@step(3, DEVICE, GROUP, NAME)
def remove(system, device, title, name):
    if name == device.name:
        raise PassedOver
    _change_seat(system, device, device.group(title), name, "gone", "remove_member", name)


@step(2, DEVICE, GROUP, NAME)
def promote(system, device, title, name):
    _change_seat(system, device, device.group(title), name, "admin", "make_admin", name)


@step(1, DEVICE, GROUP)
def leave(system, device, title):
    if not (group := device.group(title)).joined:
        raise PassedOver
    _change_seat(system, device, group, device.name, "gone", "leave_group")


@step(1, DEVICE, GROUP)
def rename(system, device, title):
    group, name = device.group(title), f"{title}-at{system.count}"
    system.run(device, "rename_group", group.name, name)
    if device.view.group_ids.get(f"+{name}") == group.id:
        _record(system, device, "rename", group.id, name, group.id, ())
