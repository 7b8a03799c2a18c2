"""The operations, and problems for them that Python's integers and our curve library answer."""

import platform
import random
from collections.abc import Callable
from typing import NamedTuple

from ecmsg.analysis.studies.delayed_carry.signer import EXTRA_KEY_BITS
from ecmsg.curves.ecdsa import sign_with_nonce
from ecmsg.curves.multiply import multiply_generator
from ecmsg.curves.prime import PrimeCurve

LONGEST_SHIFT = 27  # Less than the value bits of every form.
SETTLED, CARRY_FLAG = "settled add", "settled add by carry flag"
_SETTLED_ADDS = (SETTLED, CARRY_FLAG) if platform.machine() in ("x86_64", "AMD64") else (SETTLED,)


class Pending(NamedTuple):
    """A number that arrives as a sum, with its carries still pending where the form allows."""

    first: int
    second: int


class Binary(NamedTuple):
    """A number that stays in full words, whatever the form."""

    value: int


Operand = int | Pending | Binary


class Problem(NamedTuple):
    operands: tuple[Operand, ...]
    answers: tuple[int, ...]


def integer_problems(p: int, a: int, b: int, shift: int) -> dict[str, Problem]:
    """Pose each of the paper's operations, for numbers of p's length with a ≥ b."""
    x, y = Pending(a // 3, a - a // 3), Pending(b // 3, b - b // 3)
    in_order = a & 1  # Half of the comparisons go each way.
    return {
        "add": Problem((x, y), (a + b,)),
        **dict.fromkeys(_SETTLED_ADDS, Problem((x, y), (a + b,))),
        "mixed add": Problem((x, Binary(b)), (a + b,)),
        "subtract": Problem((x, y), (a - b,)),
        "mixed subtract": Problem((x, Binary(b)), (a - b,)),
        "shift left": Problem((x, shift), (a << shift,)),
        "mixed shift left": Problem((Binary(a), shift), (a << shift,)),
        "shift right": Problem((x, shift), (a >> shift,)),
        "mixed shift right": Problem((Binary(a), shift), (a >> shift,)),
        "compare": Problem((x, y), (1 + (a > b),)) if in_order else Problem((y, x), (1 - (a > b),)),
        "Comba multiplication": Problem((x, y), (a * b,)),
        "squaring": Problem((x,), (a * a,)),
        "Barrett reduction": Problem((a * b,), (a * b % p,)),
        "Barrett division": Problem((a * b,), divmod(a * b, p)),
    }


def ecdsa_problems(curve: PrimeCurve, seed: int, e: int, k: int) -> dict[str, Problem]:
    d = seed % (curve.order - 1) + 1
    public, signature = multiply_generator(curve, d).finite, sign_with_nonce(curve, d, e, k)
    if signature is None:
        raise ValueError("this nonce gives no signature")
    return {
        "private key": Problem((seed,), (d,)),
        "public key": Problem((d,), public),
        "sign": Problem((d, e, k), (*signature,)),
        "verify": Problem((*public, e, *signature), (1,)),
    }


def random_problems(curve: PrimeCurve, rng: random.Random) -> dict[str, list[Problem]]:
    """Pose many of each, so that no time depends on one operand's luck."""

    def for_integers() -> dict[str, Problem]:
        b, a = sorted(rng.randrange(curve.p) for _ in range(2))
        return integer_problems(curve.p, a, b, rng.randint(1, LONGEST_SHIFT))

    def for_ecdsa() -> dict[str, Problem]:
        seed = rng.getrandbits(curve.order.bit_length() + EXTRA_KEY_BITS)
        return ecdsa_problems(curve, seed, *(rng.randrange(1, curve.order) for _ in range(2)))

    def several(pose: Callable[[], dict[str, Problem]], count: int) -> dict[str, list[Problem]]:
        posed = [pose() for _ in range(count)]
        return {operation: [each[operation] for each in posed] for operation in posed[0]}

    return several(for_integers, 32) | several(for_ecdsa, 8)
