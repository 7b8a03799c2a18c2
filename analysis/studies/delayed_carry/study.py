"""Okhrimenko and Kovtun's delayed carry against ordinary carries, in word operations and time."""

import itertools
from collections.abc import Callable, Iterator
from functools import partial

import msgspec

from ecmsg.analysis import published
from ecmsg.analysis.frame import charts
from ecmsg.analysis.frame.study import (
    Block,
    Case,
    Chart,
    Finding,
    Run,
    Study,
    Table,
    Timing,
    expect,
    medians,
    prime_curve,
)
from ecmsg.analysis.frame.wording import duration, times
from ecmsg.analysis.studies.delayed_carry.barrett import Barrett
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
_ECDSA = ("private key", "public key", "sign", "verify")
_SHIFT = 13
_SHOWN_BITS = 256

_Jobs = dict[str, tuple[Callable[[], object], object]]
"""By name: a call, and what it must return."""


class Count(msgspec.Struct):
    subject: str
    operation: str
    bits: int
    tally: Tally


class Data(msgspec.Struct):
    counts: list[Count] = []
    timings: list[Timing] = []


def _subject(form: str, word_bits: int) -> str:
    return f"{form}, {word_bits}-bit words"


def _integer_jobs(integers: WordArithmetic, p: int, a: int, b: int) -> _Jobs:
    x, y, product = integers.encode(a), integers.encode(b), integers.encode(a * b)
    barrett = Barrett(integers, p, 2 * p.bit_length())
    return {
        "add": (partial(integers.add, x, y), a + b),
        "subtract": (partial(integers.subtract, x, y), a - b),
        "shift left": (partial(integers.shift_left, x, _SHIFT), a << _SHIFT),
        "shift right": (partial(integers.shift_right, x, _SHIFT), a >> _SHIFT),
        "compare": (partial(integers.compare, x, y), (a > b) - (a < b)),
        "Comba multiplication": (partial(integers.multiply, x, y), a * b),
        "squaring": (partial(integers.square, x), a * a),
        "Barrett reduction": (partial(barrett.reduce, product), a * b % p),
        "Barrett division": (lambda: barrett.divide(product)[0], a * b // p),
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
    types = {_subject(form, w): _FORMS[form](w) for w in _WORD_SIZES for form in _FORMS}

    def check_and_time(step: str, jobs: dict[tuple[str, int], _Jobs], rounds: int) -> None:
        flat = {
            (who, op, bits): job for (who, bits), made in jobs.items() for op, job in made.items()
        }
        for case, (call, expected) in run.each(f"checking and counting {step}", flat.items()):
            integers = types[case[0]]
            integers.tally = Tally()
            found = call()
            data.counts.append(Count(*case, integers.tally))
            integers.tally = Tally()
            value = integers.decode(found) if isinstance(found, Number) else found
            expect(f"{case[1]} ({case[0]})", value, expected)
        calls: dict[Case, Callable[[], object]] = {case: job[0] for case, job in flat.items()}
        run.race(f"timing {step}", calls, rounds, data.timings)

    integer_jobs, ecdsa_jobs = {}, {}
    for curve in run.each("building tables", curves):
        b, a = sorted(run.random.randrange(curve.p // 2, curve.p) for _ in range(2))
        e, k = (run.random.randrange(1, curve.order) for _ in range(2))
        seed = run.scalar(curve.order.bit_length() + EXTRA_KEY_BITS)
        for subject, integers in types.items():
            integer_jobs[subject, curve.field_bits] = _integer_jobs(integers, curve.p, a, b)
            ecdsa_jobs[subject, curve.field_bits] = _ecdsa_jobs(integers, curve, seed, e, k)
    rounds = run.samples(48, quick=20)
    check_and_time("integer operations", integer_jobs, rounds)
    check_and_time("ECDSA", ecdsa_jobs, -(-rounds // 12))


def _tallies(data: Data) -> dict[Case, Tally]:
    return {(count.subject, count.operation, count.bits): count.tally for count in data.counts}


def _pair(word_bits: int, operation: str, bits: int) -> tuple[Case, Case]:
    ordinary, delayed = ((_subject(form, word_bits), operation, bits) for form in _FORMS)
    return ordinary, delayed


def _integers(data: Data) -> Iterator[Block]:
    tallies, seconds = _tallies(data), medians(data.timings)
    operations = [*dict.fromkeys(case[1] for case in tallies if case[1] not in _ECDSA)]
    bits = max(case[2] for case in tallies if case[2] <= _SHOWN_BITS)
    yield (
        "A delayed-carry word keeps an eighth of its bits spare (28 + 4, or 56 + 8), so a number "
        "needs more words but few carry steps. The paper prints no formulas and no such split; "
        "these are the usual algorithms. Products, sums, carry steps and shifts each count as one."
    )
    for w in _WORD_SIZES:
        pairs = {operation: _pair(w, operation, bits) for operation in operations}
        yield Table(
            f"{bits}-bit operands in {w}-bit words: ordinary → delayed.",
            ("Operation", "Products", "Sums", "Carry steps", "Shifts", "All", "Python time"),
            [
                (
                    operation,
                    *(
                        " → ".join(str(getattr(tallies[case], kind)) for case in pair)
                        for kind in ("products", "sums", "carries", "shifts", "total")
                    ),
                    " → ".join(duration(seconds[case]) for case in pair),
                )
                for operation, pair in pairs.items()
            ],
        )
    w = _WORD_SIZES[0]
    add, product = (
        [tallies[case] for case in _pair(w, operation, bits)]
        for operation in ("add", "Comba multiplication")
    )
    yield Finding(
        f"At {bits} bits in {w}-bit words, delaying takes an addition from {add[0].total} word "
        f"operations to {add[1].total}. A multiplication goes from {product[0].carries} carry "
        f"steps to {product[1].carries}, but from {product[0].products} products to "
        f"{product[1].products}."
    )


def _ecdsa(data: Data) -> Iterator[Block]:
    tallies, seconds = _tallies(data), medians(data.timings)
    sizes = sorted({case[2] for case in tallies if case[1] == "verify"})

    def gains(w: int, operation: str, bits: int) -> tuple[float, float, float]:
        """Ordinary over delayed: in word operations, in Python's time, and in the paper."""
        ordinary, delayed = _pair(w, operation, bits)
        printed = published.OKHRIMENKO_GAINS[w][operation]
        return (
            tallies[ordinary].total / tallies[delayed].total,
            seconds[ordinary] / seconds[delayed],
            printed[published.OKHRIMENKO_CURVES.index(f"P-{bits}")],
        )

    figure, all_axes = charts.panels(len(_ECDSA), len(_WORD_SIZES), size=(2.8, 2.7), share_y=True)
    labels = ("in word operations", "in Python's time", "in the paper's C++ time")
    for axes, (w, operation) in zip(all_axes, itertools.product(_WORD_SIZES, _ECDSA), strict=True):
        for index, label in enumerate(labels):
            heights = [gains(w, operation, bits)[index] for bits in sizes]
            axes.plot([f"P-{bits}" for bits in sizes], heights, label=label, **charts.series(index))
        axes.axhline(1, color=charts.GREY, linewidth=0.9)
        axes.set(title=f"Figure {2 + _ECDSA.index(operation)}: {operation}, {w}-bit words")
    for axes in all_axes[:: len(_ECDSA)]:
        axes.set(ylabel="Gain: ordinary ÷ delayed cost")
    charts.legend_below(figure, 3)
    yield Chart(
        "gain",
        figure,
        "The paper's figures 2 to 5, with its points from its tables 2 and 4. Above 1, delayed "
        "carry wins. The gain swings with the extra words that each field's size happens to need.",
    )
    cases = [(w, op, bits) for w in _WORD_SIZES for op in _ECDSA for bits in sizes]
    for w in _WORD_SIZES:
        yield Table(
            f"ECDSA in {w}-bit words, beside the paper's table {2 if w == 32 else 4}. Both forms "
            "use a Lim-Lee comb and Chudnovsky coordinates, as it does, but Barrett's reduction "
            "throughout, where it has special ones for the fields.",
            ("Operation", "Curve", "Ordinary", "Delayed", *(f"Gain {label}" for label in labels)),
            [
                (
                    operation,
                    f"P-{bits}",
                    *(f"{tallies[case].total:,}" for case in _pair(w, operation, bits)),
                    *(f"{gain:.2f}" for gain in gains(w, operation, bits)),
                )
                for word_bits, operation, bits in cases
                if word_bits == w
            ],
        )
    counted, timed, _ = (sorted(column) for column in zip(*(gains(*c) for c in cases), strict=True))
    yield Finding(
        f"Over ECDSA's operations, delayed carry gains {times(counted[0])} to {times(counted[-1])} "
        f"in word operations, ahead in {sum(gain > 1 for gain in counted)} of {len(cases)} cases, "
        f"and {times(timed[0])} to {times(timed[-1])} in Python's time."
    )
    yield Finding(
        "Python cannot confirm the paper's gains of 1 to 18% in C++. It credits them to pipelines "
        "and compilers, while here every word operation costs a trip through the interpreter."
    )


STUDY = Study(
    title="Delayed carry",
    source=f"After {published.OKHRIMENKO}, sections 2 and 3.",
    data=Data,
    measure=measure,
    sections={"Integer operations": _integers, "ECDSA on both": _ecdsa},
)
