"""Okhrimenko and Kovtun's delayed carry against ordinary carries, counted and then compiled."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import product

import msgspec

from ecmsg.analysis.frame import published
from ecmsg.analysis.frame.study import Block, Case, Finding, Run, Study, Table, expect, prime_curve
from ecmsg.analysis.frame.wording import listing, times
from ecmsg.analysis.studies.delayed_carry.barrett import Barrett
from ecmsg.analysis.studies.delayed_carry.compiled import measuring as compiling
from ecmsg.analysis.studies.delayed_carry.compiled import sections as compiled
from ecmsg.analysis.studies.delayed_carry.compiled.results import Compiled
from ecmsg.analysis.studies.delayed_carry.compiled.sections import ECDSA, SHOWN_BITS
from ecmsg.analysis.studies.delayed_carry.signer import EXTRA_KEY_BITS, WordSigner
from ecmsg.analysis.studies.delayed_carry.words import (
    Delayed,
    Number,
    Propagating,
    Tally,
    WordArithmetic,
)
from ecmsg.curves.ecdsa import sign_with_nonce
from ecmsg.curves.prime import PrimeCurve

CURVES = published.OKHRIMENKO_CURVES
QUICK_CURVES = ("P-192", "P-256")
_WORD_SIZES = (32, 64)
_FORMS = {"ordinary": Propagating, "delayed": Delayed}
_SHIFT = 13

_Jobs = dict[str, tuple[Callable[[], object], object]]
"""By name: a call, and what it must return."""


class Count(msgspec.Struct):
    subject: str
    operation: str
    bits: int
    tally: Tally


class Data(msgspec.Struct):
    counts: list[Count] = []
    compiled: Compiled = msgspec.field(default_factory=Compiled)


def _subject(form: str, word_bits: int) -> str:
    return f"{form}, {word_bits}-bit words"


def _integer_jobs(integers: WordArithmetic, p: int, a: int, b: int) -> _Jobs:
    x, y, wide = integers.encode(a), integers.encode(b), integers.encode(a * b)
    barrett = Barrett(integers, p, 2 * p.bit_length())
    return {
        "add": (partial(integers.add, x, y), a + b),
        "subtract": (partial(integers.subtract, x, y), a - b),
        "shift left": (partial(integers.shift_left, x, _SHIFT), a << _SHIFT),
        "shift right": (partial(integers.shift_right, x, _SHIFT), a >> _SHIFT),
        "compare": (partial(integers.compare, x, y), (a > b) - (a < b)),
        "Comba multiplication": (partial(integers.multiply, x, y), a * b),
        "squaring": (partial(integers.square, x), a * a),
        "Barrett reduction": (partial(barrett.reduce, wide), a * b % p),
        "Barrett division": (lambda: barrett.divide(wide)[0], a * b // p),
    }


def _ecdsa_jobs(integers: WordArithmetic, curve: PrimeCurve, seed: int, e: int, k: int) -> _Jobs:
    signer = WordSigner(integers, curve)
    d = seed % (curve.order - 1) + 1
    public, signature = (d * curve.generator).finite, sign_with_nonce(curve, d, e, k)
    return {
        "private key": (partial(signer.private_key, seed), d),
        "public key": (partial(signer.public_key, d), public),
        "sign": (partial(signer.sign, d, e, k), signature),
        "verify": (lambda: signature and signer.verify(public, e, signature), True),
    }


def measure(run: Run, data: Data) -> None:
    curves = [prime_curve(name) for name in (QUICK_CURVES if run.quick else CURVES)]
    compiling.measure(run, data.compiled, curves, _WORD_SIZES)
    for curve in run.each("counting word operations", curves):
        data.counts += [*_counts(run, curve)]  # Ctrl-C keeps whole curves.


def _counts(run: Run, curve: PrimeCurve) -> Iterator[Count]:
    """Run each operation once in Python, check its result, and count its steps."""
    b, a = sorted(run.random.randrange(curve.p // 2, curve.p) for _ in range(2))
    e, k = (run.random.randrange(1, curve.order) for _ in range(2))
    seed = run.scalar(curve.order.bit_length() + EXTRA_KEY_BITS)
    for word_bits, form in product(_WORD_SIZES, _FORMS):
        subject, integers = _subject(form, word_bits), _FORMS[form](word_bits)
        jobs = _integer_jobs(integers, curve.p, a, b) | _ecdsa_jobs(integers, curve, seed, e, k)
        for operation, (call, expected) in jobs.items():
            integers.tally = Tally()
            found = call()
            value = integers.decode(found) if isinstance(found, Number) else found
            expect(f"{operation} ({subject})", value, expected)
            yield Count(subject, operation, curve.field_bits, integers.tally)


def _tallies(data: Data) -> dict[Case, Tally]:
    return {(count.subject, count.operation, count.bits): count.tally for count in data.counts}


def _pair(word_bits: int, operation: str, bits: int) -> tuple[Case, Case]:
    ordinary, delayed = ((_subject(form, word_bits), operation, bits) for form in _FORMS)
    return ordinary, delayed


def _integers(data: Data) -> Iterator[Block]:
    tallies = _tallies(data)
    operations = [*dict.fromkeys(case[1] for case in tallies if case[1] not in ECDSA)]
    bits = max(case[2] for case in tallies if case[2] <= SHOWN_BITS)
    yield (
        "A delayed-carry word keeps an eighth of its bits spare (28 + 4, or 56 + 8), so a number "
        "needs more words but few carry steps. The paper prints no formulas and no such split; "
        "these are the usual algorithms. Products, sums, carry steps and shifts each count as one."
    )
    for w in _WORD_SIZES:
        pairs = {operation: _pair(w, operation, bits) for operation in operations}
        yield Table(
            f"{bits}-bit operands in {w}-bit words: ordinary → delayed.",
            ("Operation", "Products", "Sums", "Carry steps", "Shifts", "All"),
            [
                (
                    operation,
                    *(
                        " → ".join(str(getattr(tallies[case], kind)) for case in pair)
                        for kind in ("products", "sums", "carries", "shifts", "total")
                    ),
                )
                for operation, pair in pairs.items()
            ],
        )
    w = _WORD_SIZES[0]
    add, comba = (
        [tallies[case] for case in _pair(w, operation, bits)]
        for operation in ("add", "Comba multiplication")
    )
    yield Finding(
        f"At {bits} bits in {w}-bit words, delaying takes an addition from {add[0].total} word "
        f"operations to {add[1].total}. A multiplication goes from {comba[0].carries} carry "
        f"steps to {comba[1].carries}, but from {comba[0].products} products to "
        f"{comba[1].products}."
    )


def _ecdsa(data: Data) -> Iterator[Block]:
    tallies = _tallies(data)
    sizes = sorted({case[2] for case in tallies if case[1] == "verify"})
    rows, gains = [], []
    for w, operation, bits in product(_WORD_SIZES, ECDSA, sizes):
        ordinary, delayed = (tallies[case].total for case in _pair(w, operation, bits))
        gains.append(ordinary / delayed)
        rows.append((w, operation, f"P-{bits}", f"{ordinary:,}", f"{delayed:,}", times(gains[-1])))
    yield Table(
        "Word operations in ECDSA, for one key.",
        ("Word bits", "Operation", "Curve", "Ordinary", "Delayed", "Gain"),
        rows,
    )
    left_out = [name for name in CURVES if name not in {f"P-{bits}" for bits in sizes}]
    yield Finding(
        f"Over ECDSA's operations, delayed carry gains {times(min(gains))} to {times(max(gains))} "
        f"in word operations, ahead in {sum(gain > 1 for gain in gains)} of {len(gains)} cases."
        + (f" This run left out {listing(left_out)}." if left_out else "")
    )


STUDY = Study(
    title="Delayed carry",
    source=f"After {published.OKHRIMENKO}, sections 2 and 3.",
    data=Data,
    measure=measure,
    sections={
        "Integer operations, compiled": lambda data: compiled.integers(data.compiled),
        "ECDSA, compiled": lambda data: compiled.ecdsa(data.compiled),
        "Integer operations, counted": _integers,
        "ECDSA, counted": _ecdsa,
    },
)
