"""Measures whether an operation's time depends on its secret scalar.

The method is dudect's (Reparaz, Balasch and Verbauwhede, 2017): time two classes of secret in
random order, and compare them with Welch's t. A quiet result means only that no leak was detected.
"""

import gc
import math
import random
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import repeat
from typing import Literal, NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray

from ecmsg.curves import Curve, Ed25519PrivateKey, PrivateKey, ed25519, precompute
from ecmsg.curves.ecdsa import sign_with_nonce
from ecmsg.curves.modular import inverse
from ecmsg.curves.multiply import forget_tables, multiply_generator
from ecmsg.errors import InvalidInput

Operation = Literal[
    "keygen",
    "sign",
    "ecdh",
    "keygen-no-table",
    "sign-no-table",
    "sign-whole",
    "sign-deterministic",
    "ed25519",
    "ed25519-whole",
]
Comparison = Literal["weight", "short", "parity", "fixed", "null"]
Implementation = Literal["textbook", "hardened"]

TEXTBOOK_OPERATIONS: tuple[Operation, ...] = ("keygen", "sign", "ecdh")
# The two classes of each comparison. The last cannot differ, so it shows the noise.
COMPARISONS: dict[Comparison, tuple[str, str]] = {
    "weight": ("low weight", "high weight"),
    "short": ("short", "full length"),
    "parity": ("even", "odd"),
    "fixed": ("fixed", "random"),
    "null": ("random", "also random"),
}
THRESHOLD = 4.5
# Noise only ever adds time, so the test is repeated on these fractions of the fastest samples.
CROPS = (1.0, 0.99, 0.95, 0.9, 0.75, 0.5, 0.25)
_FEWEST_IN_A_CROP = 10  # Of each class. Fewer would often cross the threshold by chance.
_SMALLEST_ORDER_BITS = 16
_MESSAGE = b"Hello, Bob!"

_Times = NDArray[np.float64]


class Call(NamedTuple):
    """One call to time. The scalar is kept as bytes, so that no reused object marks a class."""

    scalar: bytes
    spins: int = 0
    """Turns of an empty loop that are timed with the call, to plant a leak."""


@dataclass(frozen=True, slots=True)
class Measurement:
    """Raw samples in the order taken: the class of each (0 or 1) and its time."""

    classes: Sequence[int]
    nanoseconds: Sequence[int]

    def first(self, samples: int) -> "Measurement":
        return Measurement(self.classes[:samples], self.nanoseconds[:samples])

    def _crops(self) -> Iterator[tuple[float, _Times, _Times]]:
        """Yield each crop that keeps enough of both classes, with the times of each class."""
        classes, times = np.array(self.classes), np.array(self.nanoseconds, dtype=float)
        for crop, limit in zip(CROPS, np.quantile(times, CROPS), strict=True):
            kept = times <= limit
            first, second = times[kept & (classes == 0)], times[kept & (classes == 1)]
            if min(len(first), len(second)) >= (2 if crop == 1 else _FEWEST_IN_A_CROP):
                yield crop, first, second

    def t_by_crop(self) -> dict[float, float]:
        return {crop: welch_t(first, second) for crop, first, second in self._crops()}

    def differs_by(self, nanoseconds: float) -> bool:
        """Return whether some crop shows a difference that is both sure and at least this large."""
        return any(
            abs(welch_t(first, second)) >= THRESHOLD
            and abs(first.mean() - second.mean()) >= nanoseconds
            for _, first, second in self._crops()
        )

    @property
    def gap_ns(self) -> float:
        """How far apart the two classes' medians are."""
        classes, times = np.array(self.classes), np.array(self.nanoseconds)
        return abs(float(np.median(times[classes == 0]) - np.median(times[classes == 1])))

    @property
    def largest_t(self) -> float:
        return max(abs(t) for t in self.t_by_crop().values())

    @property
    def leaks(self) -> bool:
        return self.largest_t >= THRESHOLD


def welch_t(first: _Times, second: _Times) -> float:
    difference = float(np.mean(first) - np.mean(second))
    error = math.sqrt(np.var(first, ddof=1) / len(first) + np.var(second, ddof=1) / len(second))
    if error == 0:
        return math.copysign(math.inf, difference) if difference else 0.0
    return difference / error


def smallest_visible_ns(measurement: Measurement, ignored_ns: float = 0) -> float:
    """The least delay that, planted in one class of these very samples, counts as a leak.

    The classes are dealt afresh first, so that a real difference neither helps nor hinders. The
    delay goes into each class in turn, and the larger answer stands.
    """
    classes = list(measurement.classes)
    random.Random(0).shuffle(classes)
    times, labels = np.array(measurement.nanoseconds), np.array(classes)

    def is_seen(delay: float) -> bool:
        planted = (times + round(delay) * (labels == class_) for class_ in (0, 1))
        return all(
            Measurement(classes, shifted.tolist()).differs_by(ignored_ns) for shifted in planted
        )

    hidden, seen = 1.0, 10.0 * float(times.max() + ignored_ns + 1)
    while seen > 1.1 * hidden:
        middle = (hidden * seen) ** 0.5
        hidden, seen = (hidden, middle) if is_seen(middle) else (middle, seen)
    return seen


def scalar_classes(
    order: int, comparison: Comparison, rng: random.Random
) -> tuple[Callable[[], int], Callable[[], int]]:
    """A source of scalars for each class. They differ in the named property alone."""
    bits = order.bit_length() - 1  # Every number of this length is below the order.

    def of_length(length: int) -> int:
        return 1 << (length - 1) | rng.getrandbits(length - 1)

    def of_weight(weight: int) -> int:
        return 1 << (bits - 1) | sum(1 << bit for bit in rng.sample(range(bits - 1), weight - 1))

    def uniform() -> int:
        return rng.randrange(1, order)

    if comparison == "weight":
        return lambda: of_weight(bits // 8), lambda: of_weight(bits - bits // 8)
    if comparison == "short":
        most = min(64, bits // 2)
        return lambda: of_length(bits - rng.randint(most // 4, most)), lambda: of_length(bits)
    if comparison == "parity":
        return lambda: of_length(bits) & ~1, lambda: of_length(bits) | 1
    if comparison == "fixed":
        fixed = uniform()
        return lambda: fixed, uniform
    return uniform, uniform


def operations_on(curve: Curve) -> list[Operation]:
    """Ed25519 has only the one curve."""
    has_ed25519 = curve.name == "Curve25519"
    return [name for name in get_args(Operation) if has_ed25519 or "ed25519" not in name]


def operation_on_scalar(
    curve: Curve, operation: Operation, implementation: Implementation
) -> Callable[[int], object]:
    """The operation as a function of its secret, ready to be timed.

    In `sign` and `ed25519` the scalar is both the key and the nonce, so a leak of either shows.
    In the whole and deterministic forms it is the key, and the nonce is derived as in real use.
    """
    offered = TEXTBOOK_OPERATIONS if implementation == "textbook" else operations_on(curve)
    if operation not in offered:
        raise InvalidInput(
            f"there is no {implementation} {operation} on {curve.name}",
            hint=f"choose one of {', '.join(offered)}",
        )
    n, h, G = curve.order, curve.cofactor, curve.generator
    e, peer = n // 3, multiply_generator(curve, n // 2)
    if implementation == "textbook":
        textbook: dict[Operation, Callable[[int], object]] = {
            "keygen": lambda k: k * G,
            "sign": lambda k: inverse(k, n) * (e + (k * G).x * k) % n,
            "ecdh": lambda k: (h * k) * peer,
        }
        return textbook[operation]
    if operation == "ecdh":
        return lambda k: PrivateKey(curve, k).exchange(peer)
    hardened: dict[str, Callable[[int], object]] = {
        "keygen": lambda k: PrivateKey(curve, k).public_key,
        "sign": lambda k: sign_with_nonce(curve, k, e, k),
        "sign-whole": lambda k: PrivateKey(curve, k).sign(_MESSAGE),
        "sign-deterministic": lambda k: PrivateKey(curve, k).sign(_MESSAGE, deterministic=True),
        "ed25519": lambda k: ed25519.sign_with_nonce(k, k, bytes(32), _MESSAGE),
        "ed25519-whole": lambda k: Ed25519PrivateKey(k.to_bytes(32)).sign(_MESSAGE),
    }
    if operation in hardened:
        precompute(curve)  # No table is to be built in the middle of a measurement.
        return hardened[operation]
    run = hardened[operation.removesuffix("-no-table")]

    def as_in_a_new_process(k: int) -> object:
        forget_tables()
        return run(k)

    return as_in_a_new_process


def measure(
    curve: Curve,
    operation: Operation,
    comparison: Comparison,
    samples: int,
    *,
    implementation: Implementation = "hardened",
    seed: int = 0,
    clock: Callable[[], int] = time.perf_counter_ns,
) -> Measurement:
    """Time `samples` scalars of each class. `seed` fixes the scalars and their order."""
    if samples < 2 or curve.order.bit_length() < _SMALLEST_ORDER_BITS:
        raise InvalidInput(
            "there is too little to measure",
            hint=f"use 2 or more samples, and an order of {_SMALLEST_ORDER_BITS} or more bits",
        )
    rng = random.Random(seed)
    run = operation_on_scalar(curve, operation, implementation)
    sources = scalar_classes(curve.order, comparison, rng)
    classes = [0, 1] * samples
    rng.shuffle(classes)
    calls = [Call(sources[class_]().to_bytes(curve.order_bytes)) for class_ in classes]
    return Measurement(classes, time_calls(run, calls, clock))


def time_calls(
    function: Callable[[int], object],
    calls: Sequence[Call],
    clock: Callable[[], int] = time.perf_counter_ns,
) -> list[int]:
    """Return the time of each call, taken with the garbage collector off."""
    nanoseconds = []
    collecting = gc.isenabled()
    gc.disable()
    try:
        for data, spins in calls:
            scalar, extra_work = int.from_bytes(data), repeat(None, spins)
            start = clock()
            function(scalar)
            for _ in extra_work:
                pass
            nanoseconds.append(clock() - start)
    finally:
        if collecting:
            gc.enable()
    return nanoseconds


def spin_ns() -> float:
    """Return the time of one turn of a `Call`'s empty loop."""
    spins = 10_000
    return float(np.median(time_calls(int, [Call(b"", spins)] * 9))) / spins
