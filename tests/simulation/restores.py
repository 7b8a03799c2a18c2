"""What a restored or recovered device must know at once, before anybody else has been online."""

from dataclasses import dataclass

from tests.simulation.verdicts import Check
from tests.simulation.view import View, decisions

# These neither change anything nor exchange mail.
_PASSIVE = ("backup", "users", "tokens")


@dataclass(frozen=True)
class Knowledge:
    """How an account stood when one of its devices had last finished a command at the relay."""

    view: View
    decisions: tuple


def note_first_day(system, device):
    system.knowledge[device.name] = Knowledge(device.view, decisions(device.account))


def note_command(system, device, method):
    """Note what the record must have. A command that failed may have changed it only partly."""
    # A linked device that a restore keeps waiting cannot read what the first has decided.
    is_kept_waiting = device.account._store.read().record.incomplete
    if system.succeeded and not (system.away or is_kept_waiting or method in _PASSIVE):
        system.knowledge[device.name] = Knowledge(device.view, decisions(device.account))


def check_new_first_device(system, device):
    known = system.knowledge.get(device.name)
    if known is None or known.view.pins[device.name] != device.key:
        return
    device.must_obey, view = known, device.view
    ours = view.blocked, decisions(device.account), known.view.pins.keys() - view.pins.keys()
    expected = known.view.blocked, known.decisions, set()
    system.judge(Check.FIRST_MESSAGE, ours == expected, f"{device} has {ours}, not {expected}")
    for name, key in known.view.pins.items():
        if name in known.decisions[0]:
            detail = f"{device} has another key for {name} than the verified one"
            system.judge(Check.FIRST_MESSAGE, view.pins.get(name) == key, detail)
    for topic in (*known.view.pins, *(id_ for id_, g in known.view.groups.items() if g.joined)):
        group = view.groups.get(topic)
        if group is None or group.joined:
            names = group.members if group else [topic]
            _check_audience(system, device, topic, names, device.timer(topic))


def check_first_message(system, device, message):
    if device.must_obey and device.born == system.count - 1:
        topic = device.view.topic(message.conversation)
        _check_audience(system, device, topic, message.recipients, message.timer)


def _check_audience(system, device, topic, names, timer):
    before = device.must_obey.view
    expected = before.timers.get(before.conversation(topic), 0)
    detail = f"{device} writes to {topic} with the timer {timer}, not {expected}"
    system.judge(Check.FIRST_MESSAGE, timer == expected, detail)
    if group := before.groups.get(topic):
        gone = {name for id_, name in system.ledger.unseated - system.added_anew if id_ == topic}
        back = gone & {*names} - {*group.members}
        holds = topic in device.view.groups and not back
        system.judge(Check.FIRST_MESSAGE, holds, f"{device} lacks {group}, or writes to {back}")
