"""A history is a list of steps, drawn from a seed. A step that cannot be taken is passed over."""

import random

PEOPLE = ("alice", "bob", "carol", "dave", "erin")
# At the start alice and bob are the admins of `team`, which has everybody but erin.
GROUPS = ("team", "side")
DAY = 86400

_WEIGHTS = {
    "send": 6, "send_keyed": 1, "send_file": 2, "read": 5, "timer": 3, "block": 1, "unblock": 1,
    "verify": 1, "create": 1, "add": 3, "remove": 3, "promote": 2, "leave": 1, "link": 1,
    "unlink": 1, "backup": 1, "restore": 3, "copy": 1, "put_back": 3, "meddle": 5, "crash": 1,
    "save_relay": 1, "roll_back": 1, "jump": 1, "settle": 3,
    "edit": 2, "delete": 1, "react": 2, "reply": 1, "erase": 1, "mute": 1,
}  # fmt: skip


def draw(seed, length=16):
    rng = random.Random(seed)
    # Few actors and few kinds of step in one history make features meet more often.
    cast = [*rng.sample(PEOPLE, 2), "alice", "bob"]
    weights = [weight * rng.choice((0, 1, 1, 3)) + 0.1 for weight in _WEIGHTS.values()]
    return [_step(rng, kind, cast) for kind in rng.choices(list(_WEIGHTS), weights, k=length)]


def _step(rng, kind, cast):
    person, other, group = rng.choice(cast), rng.choice(PEOPLE), rng.choice(GROUPS + GROUPS[:1] * 2)
    device, to = person + rng.choice(("", "", "2")), rng.choice((other, f"+{group}"))
    match kind:
        case "send" | "send_keyed" | "send_file" | "crash" | "mute":
            return kind, device, to
        case "timer":
            return kind, device, to, rng.choice((0, 60, 7 * DAY, 8 * DAY))
        case "block" | "unblock" | "verify":
            return kind, device, other
        case "create":
            return kind, device, "side", *rng.sample(PEOPLE, 3)
        case "add" | "remove" | "promote":
            return kind, device, group, other
        case "leave":
            return kind, device, group
        case "read" | "copy" | "put_back" | "edit" | "delete" | "react" | "reply" | "erase":
            return kind, device
        case "link" | "unlink" | "backup" | "restore":
            return kind, person
        case "meddle":
            how = rng.choice(("drop", "drop", "delay", "delay", "repeat", "reverse", "alter"))
            return kind, rng.choice((device, other, "everybody")), how
        case "jump":
            return kind, rng.choice((-DAY, -7200, 200, 7200, 11 * DAY, 31 * DAY, 70 * DAY))
    return (kind,)


def shrink(steps, fails):
    """Leave out one step after another, for as long as the history still `fails`."""
    at = len(steps)
    while at:
        at -= 1
        if fails(shorter := steps[:at] + steps[at + 1 :]):
            steps = shorter
    return steps
