"""Kultinov's two big-integer types against Python's int: his tables 4.1 to 4.7."""

import math
import operator
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import msgspec

from ecmsg.analysis.algorithms.coordinates import AffineGroup, JacobianGroup, weierstrass_model
from ecmsg.analysis.algorithms.fields import Field, IntField
from ecmsg.analysis.algorithms.scalar import double_and_add
from ecmsg.analysis.frame import charts, published
from ecmsg.analysis.frame.order import by_size, check_order
from ecmsg.analysis.frame.stats import power_law
from ecmsg.analysis.frame.study import (
    Answer,
    Block,
    Case,
    Chart,
    Finding,
    Run,
    Study,
    Table,
    Timing,
    compared,
    expect,
    medians,
    prime_curve,
)
from ecmsg.analysis.frame.verdicts import (
    FEWEST_SAMPLES,
    UNBOUNDED,
    Interval,
    Ratio,
    Verdict,
    all_of,
)
from ecmsg.analysis.frame.wording import duration, listing, times
from ecmsg.analysis.studies.bignum.digits import (
    BitArithmetic,
    DecimalArithmetic,
    DigitArithmetic,
    DigitField,
)

SIZES = published.KULTINOV_BITS
QUICK_EXPONENT_BITS = 12
_DECIMAL, _BITS, _INT = "decimal digits", "bit arrays", "int"
_TYPES = (_DECIMAL, _BITS, _INT)
_POWER = "modular power"
_POINT_OPERATIONS = ("addition", "doubling", "multiplication")
_SYSTEMS = {"affine": AffineGroup, "Jacobian": JacobianGroup}
_POINT_BITS = 192


class Steps(msgspec.Struct):
    """Passes through the innermost loops, in one operation."""

    subject: str
    operation: str
    bits: int
    steps: int


class Data(msgspec.Struct):
    short_exponent_bits: int | None = None
    steps: list[Steps] = []
    timings: list[Timing] = []


class _Job(NamedTuple):
    call: Callable[[], Any]
    decode: Callable[[Any], object]
    expected: object


def _field(integers: DigitArithmetic | None, p: int) -> Field[Any]:
    return DigitField(integers, p) if integers else IntField(p)


def _integer_jobs(
    integers: DigitArithmetic | None, a: int, b: int, exponent: int, modulus: int
) -> dict[str, _Job]:
    operations: dict[str, tuple[Callable[[Any, Any], Any], int]] = {
        "add": (integers.add if integers else operator.add, b),
        "subtract": (integers.subtract if integers else operator.sub, b),
        "multiply": (integers.multiply if integers else operator.mul, b),
        "divide by 2": (
            (lambda x, y: integers.divide(x, y)[0]) if integers else operator.floordiv,
            2,
        ),
    }
    encode: Callable[[int], Any] = integers.encode if integers else int
    decode: Callable[[Any], int] = integers.decode if integers else int
    jobs = {
        name: _Job(partial(operation, encode(a), encode(operand)), decode, expected)
        for (name, (operation, operand)), expected in zip(
            operations.items(), (a + b, a - b, a * b, a // 2), strict=True
        )
    }
    field = _field(integers, modulus)
    power = partial(field.power, field.encode(a), exponent)
    return jobs | {_POWER: _Job(power, decode, pow(a, exponent, modulus))}


def _point_jobs(integers: DigitArithmetic | None, k: int) -> dict[str, _Job]:
    curve, G = weierstrass_model(prime_curve("P-192"))
    jobs = {}
    for system, make_group in _SYSTEMS.items():
        group = make_group(_field(integers, curve.p), curve.a)
        base = group.lift(G.finite)
        P = group.double(base)
        Q = group.add(P, base)  # In Jacobian form neither has Z = 1, which would be cheaper.
        calls = (
            (partial(group.add, P, Q), 5 * G),
            (partial(group.double, P), 4 * G),
            (partial(double_and_add, group, k, base), k * G),
        )
        for name, (call, point) in zip(_POINT_OPERATIONS, calls, strict=True):
            jobs[f"{system} {name}"] = _Job(call, group.lower, point.affine)
    return jobs


def measure(run: Run, data: Data) -> None:
    data.short_exponent_bits = short = QUICK_EXPONENT_BITS if run.quick else None
    types = {_DECIMAL: DecimalArithmetic(), _BITS: BitArithmetic(), _INT: None}
    jobs: dict[Case, _Job] = {}
    for bits in SIZES:
        b, a = sorted(run.scalar(bits) for _ in range(2))
        exponent, modulus = run.scalar(short or bits), run.scalar(bits) | 1
        for name, integers in types.items():
            made = _integer_jobs(integers, a, b, exponent, modulus)
            jobs |= {(name, operation, bits): job for operation, job in made.items()}
    k = run.scalar(short or _POINT_BITS)
    for name, integers in types.items():
        made = _point_jobs(integers, k)
        jobs |= {(name, operation, _POINT_BITS): job for operation, job in made.items()}

    def is_slow(case: Case) -> bool:
        return case[0] != _INT and case[1].endswith((_POWER, "multiplication"))

    # The thesis averages 20 runs. One power or point multiplication is hundreds of products.
    rounds = run.samples(20, quick=5)
    for slow, step in ((False, "single operations"), (True, "powers and point multiplications")):
        chosen = {case: job for case, job in jobs.items() if is_slow(case) == slow}
        for case, job in run.each(f"checking {step}", chosen.items()):
            integers = types[case[0]]
            before = integers.steps if integers else 0
            result = job.call()
            if integers:
                data.steps.append(Steps(*case, integers.steps - before))
            expect(f"{case[1]} on {case[0]}", job.decode(result), job.expected)
        calls = {case: job.call for case, job in chosen.items()}
        if slow:  # Only those on decimal digits are judged, so only they need an interval.
            judged = {case: calls.pop(case) for case in chosen if case[0] == _DECIMAL}
            run.race(f"timing {step}", judged, min(rounds, FEWEST_SAMPLES), data.timings)
        run.race(f"timing {step}", calls, -(-rounds // 10) if slow else rounds, data.timings)


def _measured_operations(seconds: dict[Case, float]) -> list[str]:
    return [
        operation
        for operation in published.KULTINOV_INTEGER_SECONDS
        if all((name, operation, bits) in seconds for name in _TYPES for bits in SIZES)
    ]


def _integers(data: Data) -> Iterator[Block]:
    seconds = medians(data.timings)
    operations = _measured_operations(seconds)
    # Python's int is so quick at these sizes that the call costs more than the work.
    drawn = by_size(data.timings, lambda case: case[0] != _INT and case[1] in operations)
    yield from check_order(data.timings, drawn)
    if data.short_exponent_bits:
        yield f"To be quick, exponents and scalars had only {data.short_exponent_bits} bits."
    figure, all_axes = charts.panels(3, 2, size=(3.1, 2.6))
    for axes, operation in zip(all_axes, operations, strict=False):
        for index, name in enumerate(_TYPES):
            ours = [1e6 * seconds[name, operation, bits] for bits in SIZES]
            axes.plot(SIZES, ours, label=f"{name} (Python)", **charts.series(index))
        for index, printed in enumerate(published.KULTINOV_INTEGER_SECONDS[operation]):
            label, theirs = f"{_TYPES[index]} (Kultinov, C++)", [1e6 * s for s in printed]
            style = charts.series(index)
            axes.plot(published.KULTINOV_BITS, theirs, label=label, ls=":", mfc="none", **style)
        axes.set(title=operation.capitalize(), xlabel="Operand size (bits)", ylabel="Time (µs)")
        charts.log_scale(axes, "y")
        if operation == _POWER and data.short_exponent_bits:
            warning = f"ours with {data.short_exponent_bits}-bit exponents, his full-length"
            axes.set_title(f"Modular power: not comparable!\n{warning}", color=charts.RED, size=9)
    for unused in all_axes[len(operations) :]:
        unused.set_axis_off()
    all_axes[-1].legend(*all_axes[0].get_legend_handles_labels(), loc="center")
    yield Chart("integers", figure, "Median CPU times, beside the thesis's tables 4.1 to 4.5.")
    steps = {(each.subject, each.operation, each.bits): each.steps for each in data.steps}
    for table, operation in enumerate(operations, 1):
        decimal, bit = published.KULTINOV_INTEGER_SECONDS[operation]
        short = data.short_exponent_bits if operation == _POWER else None
        yield Table(
            f"{operation.capitalize()}, beside table 4.{table}. A step handles one digit or bit."
            + (f" Our exponents had {short} bits, so his times are no match." if short else ""),
            ("Bits", *_TYPES, "Steps: decimal", "Steps: bits", "His decimal", "His bits"),
            [
                (
                    bits,
                    *(duration(seconds[name, operation, bits]) for name in _TYPES),
                    *(f"{steps[name, operation, bits]:,}" for name in (_DECIMAL, _BITS)),
                    *map(duration, printed),
                )
                for bits, *printed in zip(SIZES, decimal, bit, strict=False)
            ],
        )

    def ratios(slower: str, faster: str) -> list[float]:
        cases = [(operation, bits) for operation in operations for bits in SIZES]
        return sorted(seconds[slower, *case] / seconds[faster, *case] for case in cases)

    bit_cost, int_lead = ratios(_BITS, _DECIMAL), ratios(_DECIMAL, _INT)
    slower = all_of(
        compared(data.timings, (_BITS, name, bits), (_DECIMAL, name, bits)).interval.judge(above=1)
        for name in operations
        for bits in SIZES
        if name != _POWER
    )
    yield Answer(
        f"Kultinov's result that bit arrays are slower {slower}: they take "
        f"{times(bit_cost[0])} to {times(bit_cost[-1])} the time of decimal digits, which take "
        f"{times(int_lead[0])} to {times(int_lead[-1])} the time of int."
    )
    if _POWER in operations and not data.short_exponent_bits:
        ours_grow = power_law(SIZES, [seconds[_DECIMAL, _POWER, bits] for bits in SIZES]).exponent
        his = power_law(published.KULTINOV_BITS, published.KULTINOV_INTEGER_SECONDS[_POWER][0])
        linear = _power_growth(data).judge(above=0.5, below=1.5)
        yield Finding(
            f"His claim that a modular power takes linear time {linear}: "
            f"ours grows as size^{ours_grow:.1f}, and his table as size^{his.exponent:.1f}. With n "
            "products of n² steps each, the exponent should approach 3."
        )


def _power_growth(data: Data) -> Interval:
    """Return the exponents of the size that fit a modular power's smallest and largest times."""
    growth = compared(data.timings, (_DECIMAL, _POWER, SIZES[-1]), (_DECIMAL, _POWER, SIZES[0]))
    if growth.interval == UNBOUNDED:
        return UNBOUNDED
    return Interval(*(math.log(end, SIZES[-1] / SIZES[0]) for end in growth.interval))


def _points(data: Data) -> Iterator[Block]:
    seconds = {case[:2]: median for case, median in medians(data.timings).items()}
    steps = {(each.subject, each.operation): each.steps for each in data.steps}
    his = published.KULTINOV_POINT_SECONDS
    operations = [f"{system} {name}" for system in _SYSTEMS for name in _POINT_OPERATIONS]
    yield Table(
        f"P-192, with a scalar of {data.short_exponent_bits or _POINT_BITS} bits, beside tables "
        "4.6 and 4.7. The same point formulas run on all three types.",
        ("Operation", *_TYPES, "Steps: decimal", "Steps: bits", "His decimal", "His bits"),
        [
            (
                operation,
                *(duration(seconds[name, operation]) for name in _TYPES),
                *(f"{steps[name, operation]:,}" for name in (_DECIMAL, _BITS)),
                *(
                    duration(his[name, operation]) if (name, operation) in his else ""
                    for name in (_DECIMAL, _BITS)
                ),
            )
            for operation in operations
        ],
    )

    def gain(table: dict[tuple[str, str], float], name: str) -> float:
        return table[name, "affine multiplication"] / table[name, "Jacobian multiplication"]

    def on_digits(first: str, second: str) -> Ratio:
        return compared(data.timings, *((_DECIMAL, name, _POINT_BITS) for name in (first, second)))

    our_gain = on_digits("affine multiplication", "Jacobian multiplication")
    judged = f"{our_gain.interval.judge(above=1.1)} on decimal digits, at {our_gain}"
    if data.short_exponent_bits:
        judged = f"{Verdict.CANNOT_TELL}: on so short a scalar the last inversion weighs too much"
    yield Finding(
        f"His gain of {times(gain(his, _DECIMAL))} from Jacobian coordinates {judged}. We measure "
        f"{listing(f'{times(gain(seconds, name))} on {name}' for name in _TYPES)}."
    )
    doubling, addition = (_DECIMAL, "affine doubling"), (_DECIMAL, "affine addition")
    ours, printed = on_digits(doubling[1], addition[1]), his[doubling] / his[addition]
    doublings = math.floor(his[_DECIMAL, "affine multiplication"] / his[doubling])
    yield Finding(
        f"His affine doubling costs {times(printed)} an addition. That "
        f"{ours.interval.judge(above=2)}: ours costs {ours}, and both hold one inversion. "
        "His whole multiplication lasts only as "
        f"long as {doublings} of his doublings, which suggests a short scalar."
    )


STUDY = Study(
    title="Big integers from digits and bits",
    source=f"After {published.KULTINOV}, sections 3.1, 3.2 and 4.1.",
    data=Data,
    measure=measure,
    sections={"Integer operations": _integers, "Point operations": _points},
)
