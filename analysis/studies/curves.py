"""Curve against curve: Butterfield's figure 5, and every operation timed on every curve."""

import statistics
from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise

import msgspec

from ecmsg.analysis.algorithms.logarithm import security_bits
from ecmsg.analysis.frame import charts, published
from ecmsg.analysis.frame.order import by_size, check_order
from ecmsg.analysis.frame.stats import trend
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
    expect,
    medians,
    steady_seconds,
)
from ecmsg.analysis.frame.verdicts import Interval, Verdict, all_of, median_ratio, sorted_by_verdict
from ecmsg.analysis.frame.wording import duration, listing, number, times
from ecmsg.analysis.leakage.operations import Implementation, operation_on_scalar
from ecmsg.curves import BINARY_CURVES, PRIME_CURVES, Curve, PrivateKey, PublicKey, get_curve

MONTGOMERY_CURVES = ("M-221", "Curve25519", "M-383", "M-511")
TABLE_CURVES = PRIME_CURVES + BINARY_CURVES
# Curves that share their formulas, smallest first. P-521 has a cheaper reduction than its kin.
_FAMILIES = (MONTGOMERY_CURVES, ("P-192", "P-224", "P-256", "P-384"), BINARY_CURVES)
MESSAGE = b"Hello, Bob!"
_OPERATIONS = ("private key", "public key", "sign", "verify", "ECDH")
_WITH_TABLE = "verify, with a table"
_IMPLEMENTATIONS: dict[Implementation, str] = {
    "textbook": "Double-and-add, as in the paper",
    "hardened": "ecmsg's hardened path",
}
_LENGTHS_PER_CURVE = 8
_STRAIGHT_LINE_R = 0.9
_SIMILAR = 2


class Data(msgspec.Struct):
    by_key_length: list[Timing] = []
    operations: list[Timing] = []


def key_operations(curve: Curve, run: Run) -> dict[str, Callable[[], object]]:
    """The library's operations, checked and warmed up. Each verification meets a new key."""
    derive_public_key = operation_on_scalar(curve, "keygen", "hardened")
    d = run.random.randrange(1, curve.order)
    key, peer = PrivateKey(curve, d), PrivateKey.generate(curve)
    public, signature = key.public_key, key.sign(MESSAGE)
    expect(f"key generation on {curve.name}", public.point, d * curve.generator)
    expect(f"ECDH on {curve.name}", key.exchange(peer.public_key), peer.exchange(public))
    return {
        "private key": lambda: PrivateKey.generate(curve),
        "public key": lambda: derive_public_key(d),
        "sign": lambda: key.sign(MESSAGE),
        "verify": lambda: PublicKey(curve, public.x, public.y).verify(signature, MESSAGE),
        "ECDH": lambda: key.exchange(peer.public_key),
    }


def _verify_with_table(curve: Curve) -> Callable[[], object]:
    key = PrivateKey.generate(curve)
    key.public_key.precompute()
    return partial(key.public_key.verify, key.sign(MESSAGE), MESSAGE)


def measure(run: Run, data: Data) -> None:
    def with_new_key(generate: Callable[[int], object], bits: int, order: int) -> None:
        generate(run.random.randrange(1 << (bits - 1), min(1 << bits, order)))

    cases: dict[Case, Callable[[], object]] = {}
    for curve in map(get_curve, run.each("building tables", MONTGOMERY_CURVES)):
        longest = curve.order.bit_length() - 1
        for implementation in _IMPLEMENTATIONS:
            generate = operation_on_scalar(curve, "keygen", implementation)
            for step in range(1, _LENGTHS_PER_CURVE + 1):
                bits = longest * step // _LENGTHS_PER_CURVE
                cases[curve.name, implementation, bits] = partial(
                    with_new_key, generate, bits, curve.order
                )
    run.race("time against key length", cases, run.samples(40, quick=5), data.by_key_length)

    cases = {
        (curve.name, operation, curve.field_bits): call
        for curve in map(get_curve, run.each("checking each curve", TABLE_CURVES))
        for operation, call in (
            key_operations(curve, run) | {_WITH_TABLE: _verify_with_table(curve)}
        ).items()
    }
    run.race("every operation on every curve", cases, run.samples(150, quick=9), data.operations)


def _key_length(data: Data) -> Iterator[Block]:
    seconds = medians(data.by_key_length)
    textbook_series = by_size(data.by_key_length, lambda case: case[1] == "textbook")
    yield from check_order(data.by_key_length, textbook_series)
    figure, all_axes = charts.panels(2)
    lines = {}
    for axes, (implementation, title) in zip(all_axes, _IMPLEMENTATIONS.items(), strict=True):
        for index, name in enumerate(MONTGOMERY_CURVES):
            lengths = [case[2] for case in seconds if case[:2] == (name, implementation)]
            milliseconds = [1e3 * seconds[name, implementation, bits] for bits in lengths]
            axes.plot(lengths, milliseconds, label=name, **charts.series(index))
            lines[name, implementation] = trend(lengths, milliseconds), max(lengths)
        axes.set(title=title, xlabel="Length of the private key (bits)", ylabel="CPU time (ms)")
        axes.set(xlim=(0, None), ylim=(0, 1.08 * axes.dataLim.ymax))
    charts.legend_below(figure, 4)
    yield Chart(
        "key-length",
        figure,
        "Median time to generate a key pair. Left: the paper's figure 5. Each line ends at its "
        "curve's order. Right: the path that real keys take; note the scale.",
    )
    textbook = {name: lines[name, "textbook"] for name in MONTGOMERY_CURVES}
    yield Table(
        "Straight lines fitted to double-and-add. The paper's text gives no slopes; it says that "
        "the lines are straight, steeper for larger fields, and end at 218 and 508 bits.",
        ("Curve", "Longest key (bits)", "Time per key bit", "Correlation r"),
        [
            (name, longest, duration(line.slope / 1e3), f"{line.r:.3f}")
            for name, (line, longest) in textbook.items()
        ],
    )
    slopes = [line.slope for line, _ in textbook.values()]
    weakest = min(line.r for line, _ in textbook.values())
    yield Finding(
        f"Figure 5 {_figure_5(data)}: against key "
        f"length, double-and-add's time has r = {weakest:.3f} at worst, and a key bit costs "
        f"{duration(slopes[0] / 1e3)} on {MONTGOMERY_CURVES[0]} and {duration(slopes[-1] / 1e3)} "
        f"on {MONTGOMERY_CURVES[-1]}."
    )


def _figure_5(data: Data) -> Verdict:
    """Judge that each line is straight, and steeper than that of the next smaller field.

    The control is the hardened path, which must not show such a line on the same clock.
    """
    samples = steady_seconds(data.by_key_length)

    def is_straight(name: str, implementation: str) -> Verdict:
        cases = [case for case in samples if case[:2] == (name, implementation)]
        line = trend([case[2] for case in cases], [statistics.median(samples[c]) for c in cases])
        return Interval(line.r_low, line.r_high).judge(above=_STRAIGHT_LINE_R)

    def per_bit(name: str) -> list[float]:
        cases = [case for case in samples if case[:2] == (name, "textbook")]
        return [seconds / case[2] for case in cases for seconds in samples[case]]

    if all(is_straight(name, "hardened") == Verdict.REPRODUCES for name in MONTGOMERY_CURVES):
        return Verdict.CANNOT_TELL
    steeper = [
        median_ratio(per_bit(larger), per_bit(smaller)).interval.judge(above=1)
        for smaller, larger in pairwise(MONTGOMERY_CURVES)
    ]
    return all_of([*steeper, *(is_straight(name, "textbook") for name in MONTGOMERY_CURVES)])


def _every_curve(data: Data) -> Iterator[Block]:
    seconds = {case[:2]: median for case, median in medians(data.operations).items()}
    curves = sorted({get_curve(name) for name, _ in seconds}, key=lambda c: (c.order, c.name))
    tabled = [_WITH_TABLE] if (curves[0].name, _WITH_TABLE) in seconds else []  # Not in 1.0.0's.
    operations = [*_OPERATIONS, *tabled]
    families = [
        [(name, operation, get_curve(name).field_bits) for name in family]
        for family in _FAMILIES
        for operation in operations[1:]  # A private key is only a random number.
    ]
    yield from check_order(data.operations, families)
    figure, (axes,) = charts.panels(size=(7.0, 1.2 + 0.27 * len(curves)))
    labels = [f"{curve.name} ({security_bits(curve.order)})" for curve in curves]
    for index, operation in enumerate(operations[1:]):
        milliseconds = [1e3 * seconds[curve.name, operation] for curve in curves]
        style = charts.series(index)
        axes.plot(milliseconds, labels, label=operation, ls="", ms=6, fillstyle="none", **style)
    axes.set(xlabel="CPU time (ms)", ylabel="Curve (bits of security)")
    axes.invert_yaxis()
    charts.log_scale(axes, "x")
    charts.legend_below(figure, 5)
    yield Chart("operations", figure, "Median time of each operation, with warm tables.")
    yield Table(
        "Ours, in milliseconds. Security is half the length of the order. Verifying includes "
        "validating a key not seen before; with a table, the key is known and precomputed.",
        ("Curve", "Security (bits)", *operations),
        [
            (
                c.name,
                security_bits(c.order),
                *(number(1e3 * seconds[c.name, op]) for op in operations),
            )
            for c in curves
        ],
    )
    theirs = published.OKHRIMENKO_MILLISECONDS
    yield Table(
        "Okhrimenko and Kovtun's table 3, in milliseconds: C++, 64-bit words, a Core i7-4770.",
        ("Curve", *theirs),
        list(zip(published.OKHRIMENKO_CURVES, *theirs.values(), strict=True)),
    )

    def exchange_cost(curve: Curve) -> float:
        return sum(seconds[curve.name, operation] for operation in _OPERATIONS)

    ranked = sorted((c for c in curves if security_bits(c.order) >= 125), key=exchange_cost)
    samples = {case[:2]: each for case, each in steady_seconds(data.operations).items()}

    def cost_by_round(curve: Curve) -> list[float]:
        rounds = zip(*(samples[curve.name, operation] for operation in _OPERATIONS), strict=False)
        return [sum(each) for each in rounds]

    leads = {c.name: median_ratio(cost_by_round(c), cost_by_round(ranked[0])) for c in ranked[1:3]}
    sure = all(lead.interval.low > 1 for lead in leads.values())
    yield Answer(
        f"Of the curves with 125 bits of security or more, {ranked[0].name} "
        f"{'is the fastest' if sure else 'leads, but this run cannot tell that it is the fastest,'}"
        f" over all five operations ({duration(exchange_cost(ranked[0]))})."
    )
    behind = listing(f"{name} at {lead}" for name, lead in leads.items())
    yield Finding(f"After {ranked[0].name} come {behind}.")
    shared = [name for name in published.OKHRIMENKO_CURVES if (name, "sign") in seconds]
    paper = statistics.median(v / s for v, s in zip(theirs["verify"], theirs["sign"], strict=True))

    cases = {"verify": "for a new public key", _WITH_TABLE: "with a table for the key"}

    def in_signatures(operation: str) -> list[float]:
        return [
            each / seconds[name, "sign"] for name in shared for each in samples[name, operation]
        ]

    ours = {
        cases[case]: median_ratio(in_signatures(case), in_signatures("sign"))
        for case in ("verify", *tabled)
    }
    matching, _, unsure = sorted_by_verdict(
        {
            case: ratio.interval.judge(above=paper / _SIMILAR, below=paper * _SIMILAR)
            for case, ratio in ours.items()
        }
    )
    yield Finding(
        "On the NIST curves, verifying takes this much of signing's time: "
        f"{listing(f'{ratio} {case}' for case, ratio in ours.items())}. Within a factor of "
        f"{_SIMILAR} of Okhrimenko and Kovtun's {times(paper)}: {listing(matching)}."
        + (f" This run cannot tell {listing(unsure)}." if unsure else "")
    )


STUDY = Study(
    title="Curve against curve",
    source=f"After {published.BUTTERFIELD}, figure 5, and {published.OKHRIMENKO}, table 3.",
    data=Data,
    measure=measure,
    sections={"Time against key length": _key_length, "Every curve": _every_curve},
)
