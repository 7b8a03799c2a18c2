"""The kinds of step. To add one, write a function under `@step` in `commands.py` or `faults.py`.

A step is a tuple of plain values: its kind, and then its arguments. Its function gets the system
and those arguments, of which a `DEVICE` or a `FIRST` has become the `Device`. It runs commands by
`system.run`, and tells `system.ledger` what it did. If it cannot be taken, it raises `PassedOver`.
"""

from collections.abc import Callable
from dataclasses import dataclass

from tests.simulation.stage import PEOPLE
from tests.simulation.system import PassedOver

# An argument is drawn by a function of the random generator and of the history's main actors.


def DEVICE(rng, actors):
    return rng.choice(actors) + rng.choice(("", "", "2"))


def FIRST(rng, actors):
    """Draw the first device of a person."""
    return rng.choice(actors)


def NAME(rng, actors):
    return rng.choice(PEOPLE)


def GROUP(rng, actors):
    return rng.choice(("team", "team", "team", "side"))


def TO(rng, actors):
    return rng.choice((NAME(rng, actors), f"+{GROUP(rng, actors)}"))


def one_of(*choices):
    return lambda rng, actors: rng.choice(choices)


@dataclass(frozen=True)
class Kind:
    take: Callable
    weight: float
    arguments: tuple
    # Whether it is a user's command, which can crash.
    is_command: bool

    def draw(self, rng, actors):
        return self.take.__name__, *(argument(rng, actors) for argument in self.arguments)


KINDS = {}


def step(weight, *arguments, is_command=True):
    def register(take):
        KINDS[take.__name__] = Kind(take, weight, arguments, is_command)
        return take

    return register


def take(system, kind, *arguments):
    """Take one step, a second after the last. Return whether it could be taken."""
    system.tick()
    system.kind, system.crashed, arguments = kind, False, list(arguments)
    try:
        if KINDS[kind].arguments[:1] in ((DEVICE,), (FIRST,)):
            slot = arguments[0] if arguments[0] in system.devices else arguments[0].rstrip("2")
            if slot not in system.devices:
                return False
            arguments[0] = system.devices[slot]
        KINDS[kind].take(system, *arguments)
        system.taken.append(kind)
    except PassedOver:
        return False
    finally:
        system.kind, system.crash = None, None
        system.ledger.review()
    return True
