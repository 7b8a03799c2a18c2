"""A history is a list of steps, drawn from a seed. A step that cannot be taken is passed over.

`("crash", moments)` is no step of its own: it kills the next command after so many commits and
calls.
"""

import random
from contextlib import closing

from tests.simulation import accounts, backfills, commands, ending, faults  # noqa: F401
from tests.simulation.crash import Crash
from tests.simulation.stage import PEOPLE
from tests.simulation.steps import DEVICE, KINDS, NAME, TO, take
from tests.simulation.system import System
from tests.simulation.verdicts import Broken


def draw(seed, length=16):
    rng = random.Random(seed)
    # Few actors and few kinds of step in one history make features meet more often.
    actors = [*rng.sample(PEOPLE, 2), "alice", "bob"]
    weights = [kind.weight * rng.choice((0.05, 1, 1, 3)) for kind in KINDS.values()]
    plot = _plot(rng, actors)
    kinds = rng.choices(list(KINDS.values()), weights, k=length - len(plot))
    steps = [kind.draw(rng, actors) for kind in kinds]
    start = rng.randrange(len(steps) + 1)
    for step in plot:  # Its steps keep their order, and now and then another comes between.
        steps.insert(start, step)
        start += 1 + (rng.random() < 0.25)
    crashing, drawn = rng.choice((0, 0.1, 0.4)), []
    for step in steps:
        if KINDS[step[0]].is_command and rng.random() < crashing:
            drawn.append(("crash", int(rng.expovariate(1 / 5))))
        drawn.append(step)
    return drawn


def _plot(rng, actors):
    """Draw a few steps that belong together, and that chance would seldom bring together."""
    device, to, name = DEVICE(rng, actors), TO(rng, actors), NAME(rng, actors)
    own = device.rstrip("2")
    other = rng.choice([person for person in PEOPLE if person != own])
    send = rng.choice((("send", device, to), ("send_file", device, to, rng.choice((4, 2**21 + 1)))))
    large = "send_file", device, other, 2**21 + 1
    write, trust = ("send", device, other), ("trust", device, other)
    loss = rng.choice((("put_back", device), ("restore", own), ("put_back", name)))
    if rng.random() < 0.25:
        loss = rng.choice((("recover", own), ("recover_on_second", "bob")))
    change = KINDS[rng.choice(("edit", "delete", "react", "erase", "rename", "timer"))]
    invite, join = ("invite", rng.choice(("alice", "bob", "bob2")), "team"), ("join", device)
    inviter, form = invite[1].rstrip("2"), rng.choice(("named", "for anybody"))
    mishap = rng.choice(("restore", "put_back", "link", "unlink", "revoke", "backup")), inviter
    going = rng.choice((("remove", "alice", "team", other), ("leave", other, "team")))
    said, welcome = ("send", device, "+team"), ("add_with_history", "alice", "team", "erin")
    help_, taken_back = ("backfill", "alice", other, True), (rng.choice(("edit", "delete")), device)
    hazard = rng.choice((going, loss, ("restore", "erin"), ("timer", device, "+team", 60)))
    return rng.choice(
        (
            [said, ("settle",), *rng.sample([welcome, taken_back, hazard, said, ("settle",)], 5)],
            [said, ("settle",), welcome, *rng.sample([taken_back, hazard, ("settle",)], 3)],
            [said, ("settle",), ("recover", other), *rng.sample([help_, taken_back, hazard], 3)],
            [write, ("settle",), ("recover", other), ("backfill", device, other), taken_back],
            [going, ("settle",), ("add", "bob", "team", other), ("send", other, "+team"), loss],
            [(*invite, own, form), *rng.sample([mishap, join, ("settle",)], 3), ("join", other)],
            [("unregister", own), (*invite, own, form), ("join_anew", own), mishap],
            [going, KINDS["timer"].draw(rng, [own]), ("sync", own), loss, ("send", own, "+team")],
            [going, *rng.sample([("alert", "group"), ("roll_back",), ("settle",), loss], 4)],
            [("make_token", "bob", "team", name), going, ("alert", "group"), ("alert", "group")],
            [send, send, ("send", device, to)],
            [("relay_away",), send, ("send", device, to), (rng.choice(("cancel", "edit")), device)],
            [change.draw(rng, [own]), ("settle",), loss],
            [(rng.choice(("edit", "delete", "react")), device), ("settle",), ("restore", other)],
            # Bob has two devices.
            [change.draw(rng, ["alice", "bob"]), KINDS["stay_away"].draw(rng, ["bob"])],
            [("block", other, own), change.draw(rng, [own]), ("wait",), ("unblock", other, own)],
            [
                ("unlink", "bob"),
                ("settle",),
                ("put_back", "bob"),
                ("roll_back",),
                ("restore", "bob"),
            ],
            [KINDS[rng.choice(("erase", "forget", "rename"))].draw(rng, ["bob"]), ("settle",)],
            [KINDS[rng.choice(("remove", "leave", "add"))].draw(rng, actors), ("settle",), loss],
            [write, ("new_key", other), write, ("send", other, own), trust, ("retry", device)],
            [write, ("unregister", other), ("register", other), trust, ("edit", device)],
            [large, ("roll_back",), ("read", other), ("settle",), ("retry", device)],
            [("block", other, own), write, ("wait",), ("unblock", other, own), ("retry", device)],
        )
    )


def play(stage, steps):
    """Play the history to its end, and return its counts. Raise `Broken` if a check fails."""
    with stage.world() as world, closing(System(stage, world)) as system:
        for kind, *arguments in steps:
            if kind == "crash":
                system.crash = Crash(*arguments)
            else:
                system.verdicts.counts["taken", kind] += take(system, kind, *arguments)
        system.crash = None
        ending.end(system)
    if system.verdicts.failures:
        raise Broken(system.verdicts.failures)
    return system.verdicts.counts


def shrink(steps, fails):
    """Leave out one step after another, for as long as the history still `fails`."""
    at = len(steps)
    while at:
        at -= 1
        if fails(shorter := steps[:at] + steps[at + 1 :]):
            steps = shorter
    return steps
