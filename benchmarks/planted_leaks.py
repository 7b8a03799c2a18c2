"""Functions of one secret whose truth is known: seven that leak, and three that are level."""

import hashlib
import time
from collections.abc import Callable

_STORED = hashlib.sha256(b"a password").digest()
_PADDED_SECONDS = 200e-6


def _work(steps: int) -> None:
    """Take some 10 ns a step."""
    for _ in range(steps):
        pass


def _base(k: int) -> None:
    """Do the level work, of some 10 µs, among which each leak hides."""
    digest = k.to_bytes(32)
    for _ in range(30):
        digest = hashlib.sha256(digest).digest()


def by_length(k: int) -> None:
    _base(k)
    _work(2 * k.bit_length())


def by_weight(k: int) -> None:
    _base(k)
    _work(k.bit_count())


def by_one_bit(k: int) -> None:
    _base(k)
    _work(100 * (k >> 77 & 1))


def rare_branch(k: int) -> None:
    """Take twice as long for one secret in 256. No class of secret has more of them."""
    _base(k)
    if k % 257 == 100:
        _base(k)


def rare_shortcut(k: int) -> None:
    if k % 257 != 100:
        _base(k)


def early_exit(k: int) -> None:
    """Compare byte by byte, and stop at the first that differs."""
    _base(k)
    for ours, theirs in zip(_STORED, k.to_bytes(32, "little"), strict=True):
        if ours != theirs:
            return
        _work(300)


def behind_a_sleep(k: int) -> None:
    end = time.perf_counter() + _PADDED_SECONDS
    _base(k)
    _work(4 * k.bit_count())
    time.sleep(max(0, end - time.perf_counter()))


def level_hashing(k: int) -> None:
    _base(k)


def level_sleeping(k: int) -> None:
    _base(k)
    time.sleep(100e-6)


def level_allocating(k: int) -> None:
    """Leave cycles behind, which only the garbage collector can free."""
    _base(k)
    for _ in range(300):
        cycle: list[object] = []
        cycle.append(cycle)


Function = Callable[[int], None]
LEAKY: tuple[Function, ...] = (
    by_length,
    by_weight,
    by_one_bit,
    rare_branch,
    rare_shortcut,
    early_exit,
    behind_a_sleep,
)
LEVEL: tuple[Function, ...] = (level_hashing, level_sleeping, level_allocating)
