"""Scalar multiplication: Bista and Bidari's golden-ratio chain against the usual methods."""

import statistics
from collections.abc import Callable, Iterator
from functools import partial
from itertools import cycle

import msgspec

from ecmsg.analysis.algorithms import golden, scalar
from ecmsg.analysis.algorithms.coordinates import (
    AffineGroup,
    ChudnovskyGroup,
    Coordinates,
    Group,
    JacobianGroup,
    weierstrass_model,
)
from ecmsg.analysis.algorithms.fields import CountingField, IntField
from ecmsg.analysis.frame import charts, published
from ecmsg.analysis.frame.order import by_size, check_order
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
)
from ecmsg.analysis.frame.verdicts import Ratio, all_of, mean_interval, sorted_by_verdict
from ecmsg.analysis.frame.wording import duration, listing, number, times
from ecmsg.curves import Point

LENGTHS = (64, 96, 128, 160, 192, 256, 384, 512)
_QUICK_LENGTHS = (64, 160, 256)
_SYSTEMS: dict[str, type[Group[int]]] = {
    "affine": AffineGroup,
    "Jacobian": JacobianGroup,
    "Chudnovsky": ChudnovskyGroup,
}
_PLAIN, _GOLDEN, _COMB = "double-and-add", "golden-ratio chain", "Lim-Lee comb"
# Each method, with the points that it holds beside its running sum.
_SINGLE = {
    _PLAIN: (scalar.double_and_add, 1),
    _GOLDEN: (golden.golden_chain, golden.TABLE_SIZE + 1),
    "NAF": (scalar.naf, 1),
    "fixed window": (scalar.fixed_window, 2**scalar.WINDOW - 1),
    "window NAF": (scalar.window_naf, 2 ** (scalar.SIGNED_WINDOW - 2)),
    "ladder": (scalar.ladder, 1),
}
_DOUBLE = {
    "two multiplications": (scalar.separately, 3),
    "interleaving": (scalar.interleave, 2),
    "Shamir's trick": (scalar.shamir, 3),
}
_STORED = {name: points for name, (_, points) in (_SINGLE | _DOUBLE).items()}
_STORED[_COMB] = scalar.LimLeeComb.STORED_POINTS
_FRACTION = "continued-fraction chain"
# The rows of the paper's table 3, which gives little but names, and what stands for each here.
_READINGS = dict(
    zip(
        published.BISTA_AT_160_BITS,
        (_GOLDEN, _PLAIN, _FRACTION, "Shamir's trick", "interleaving"),
        strict=True,
    )
)
_PAPER_BITS = 160
_CLOSE_ENOUGH = 0.05

_Method = Callable[[int, int], Coordinates[int]]


class Counts(msgspec.Struct):
    """One entry in each list for each scalar."""

    method: str
    system: str
    bits: int
    operations: dict[str, list[int]] = {}


class Data(msgspec.Struct):
    curve: str = ""
    counts: list[Counts] = []
    chain_record_bits: dict[int, list[int]] = {}
    timings: list[Timing] = []


def _methods(group: Group[int], G: Point, H: Point, bits: int) -> dict[str, _Method]:
    """Each as a function of (u, v): u·G, or u·G + v·H for those that take two scalars."""
    P, Q, comb = (
        group.lift(G.finite),
        group.lift(H.finite),
        scalar.LimLeeComb(group, G.finite, bits),
    )
    single: dict[str, _Method] = {
        name: partial(lambda method, u, _: method(group, u, P), method)
        for name, (method, _) in _SINGLE.items()
    }
    double: dict[str, _Method] = {
        name: partial(lambda method, u, v: method(group, u, P, v, Q), method)
        for name, (method, _) in _DOUBLE.items()
    }
    if bits == _PAPER_BITS:
        single[_FRACTION] = lambda u, _: scalar.continued_fraction(group, u, P)
    return {**single, _COMB: lambda u, _: comb.multiply(u), **double}


def measure(run: Run, data: Data) -> None:
    named = run.curve("P-521")
    curve, G = weierstrass_model(named)
    data.curve, H = named.name, run.scalar(32) * G
    samples = run.samples(20, quick=4)
    lengths = [bits for bits in LENGTHS if bits <= named.field_bits + 1]
    lengths = [bits for bits in lengths if bits in _QUICK_LENGTHS or not run.quick]

    def timed(group: Group[int], method: _Method, pairs: Iterator[tuple[int, int]]) -> None:
        group.lower(method(*next(pairs)))

    cases: dict[Case, Callable[[], object]] = {}
    for bits in lengths:
        pairs = [(run.scalar(bits), run.scalar(bits)) for _ in range(samples)]
        expected = [((u * G).affine, (u * G + v * H).affine) for u, v in pairs]
        data.chain_record_bits[bits] = [golden.plan(u).record_bits for u, _ in pairs]
        for system in run.each(f"checking and counting at {bits} bits", _SYSTEMS):
            field = CountingField(curve.p)
            group = _SYSTEMS[system](field, curve.a)
            for name, method in _methods(group, G, H, bits).items():
                counts = Counts(name, system, bits)
                for pair, results in zip(pairs, expected, strict=True):
                    field.counts.clear()
                    group.additions = group.doublings = 0
                    expect(name, group.lower(method(*pair)), results[name in _DOUBLE])
                    tally = {"additions": group.additions, "doublings": group.doublings}
                    for kind, count in (tally | {k: field.counts[k] for k in "MSI"}).items():
                        counts.operations.setdefault(kind, []).append(count)
                data.counts.append(counts)
            plain = _SYSTEMS[system](IntField(curve.p), curve.a)
            for name, method in _methods(plain, G, H, bits).items():
                cases[name, system, bits] = partial(timed, plain, method, cycle(pairs))
    run.race("timing", cases, samples, data.timings)


def _mean_counts(data: Data) -> dict[Case, dict[str, float]]:
    means = {}
    for counts in data.counts:
        mean = {kind: statistics.fmean(each) for kind, each in counts.operations.items()}
        mean["total"] = mean["additions"] + mean["doublings"]
        means[counts.method, counts.system, counts.bits] = mean
    return means


def _lengths(data: Data) -> list[int]:
    return sorted({counts.bits for counts in data.counts if counts.system == "Chudnovsky"})


def _shown_length(data: Data) -> int:
    return max(bits for bits in _lengths(data) if bits <= 256)


def _cost_table(data: Data, caption: str, methods: list[str], bits: int) -> Table:
    counts, seconds = _mean_counts(data), medians(data.timings)

    def row(name: str) -> tuple[object, ...]:
        mean = counts[name, "Jacobian", bits]
        operations = (f"{mean[kind]:.0f}" for kind in ("additions", "doublings"))
        durations = (duration(seconds[name, system, bits]) for system in _SYSTEMS)
        return name, *operations, _STORED[name], *durations

    return Table(
        f"{caption}, for {bits}-bit scalars on {data.curve}: mean operations and median times.",
        ("Method", "Additions", "Doublings", "Points stored", *_SYSTEMS),
        [row(name) for name in methods],
    )


def _one_scalar(data: Data) -> Iterator[Block]:
    methods = [*_SINGLE, _COMB]
    drawn = by_size(data.timings, lambda case: case[0] in methods and case[1] == "Jacobian")
    yield from check_order(data.timings, drawn)
    counts, seconds = _mean_counts(data), medians(data.timings)
    lengths, bits = _lengths(data), _shown_length(data)
    figure, (left, right) = charts.panels(2)
    for index, name in enumerate(methods):
        style = charts.series(index)
        left.plot(lengths, [counts[name, "Jacobian", n]["total"] for n in lengths], **style)
        milliseconds = [1e3 * seconds[name, "Jacobian", n] for n in lengths]
        right.plot(lengths, milliseconds, label=name, **style)
    printed = {n: row[0] for n, row in published.BISTA_CHAIN.items() if n <= lengths[-1]}
    left.plot(
        *zip(*printed.items(), strict=True), "x:", color=charts.RED, label="the paper's chain"
    )
    left.set(xlabel="Scalar length (bits)", ylabel="Additions and doublings", ylim=(0, None))
    right.set(xlabel="Scalar length (bits)", ylabel="CPU time, Jacobian (ms)", ylim=(0, None))
    charts.legend_below(figure, 4)
    yield Chart(
        "methods",
        figure,
        f"k·P on {data.curve}. The dotted line is Bista and Bidari's table 2. Every method pays "
        "for its own table, except the comb, whose point is fixed.",
    )
    yield _cost_table(data, "k·P", methods, bits)
    best = {
        name: min(((name, system, bits) for system in _SYSTEMS), key=seconds.__getitem__)
        for name in methods
    }
    fastest, runner_up, *_ = sorted(_SINGLE, key=lambda name: seconds[best[name]])
    against_plain = {name: compared(data.timings, best[name], best[_PLAIN]) for name in methods}
    chain = against_plain[_GOLDEN]
    winner = f"{fastest} is fastest"
    if compared(data.timings, best[runner_up], best[fastest]).interval.low <= 1:
        winner = f"this run cannot tell {runner_up} from {fastest}, which leads"
    yield Answer(
        f"The claim that the golden-ratio chain is faster {chain.interval.judge(below=1)}: it "
        f"takes {times(chain.value)} the time of double-and-add."
    )
    yield Finding(
        f"At {bits} bits, each in its best coordinates, the chain takes {chain} the time of "
        f"double-and-add. For a new point {winner} ({times(against_plain[fastest].value)}); for a "
        f"fixed one the comb takes {times(against_plain[_COMB].value)}."
    )


def _weighted_counts(data: Data, name: str, bits: int, prices: tuple[int, int]) -> list[int]:
    """Return what each scalar costs at these prices for an addition and a doubling."""
    by_case = {(each.method, each.system, each.bits): each.operations for each in data.counts}
    operations = by_case[name, "affine", bits]
    pairs = zip(operations["additions"], operations["doublings"], strict=True)
    return [additions * prices[0] + doublings * prices[1] for additions, doublings in pairs]


def _against_the_paper(data: Data) -> Iterator[Block]:
    counts, lengths = _mean_counts(data), _lengths(data)
    ours = {n: counts[_GOLDEN, "affine", n] for n in lengths}
    yield (
        "The paper's algorithm 5 is missing from its text, so the chain is rebuilt from the prose. "
        "Our counts include the table of 12 multiples, which holds the doubling."
    )
    yield Table(
        "The golden-ratio chain beside the paper's tables 1 and 2. The least possible is the "
        "number of additions by which the Fibonacci numbers reach that length.",
        ("Bits", "Operations", "The paper's", "Least possible", "Record (bits)", "The paper's"),
        [
            (
                n,
                f"{ours[n]['total']:.0f}",
                published.BISTA_CHAIN[n][0],
                _fewest_additions(n),
                f"{statistics.fmean(data.chain_record_bits[n]):.0f}",
                published.BISTA_CHAIN[n][1],
            )
            for n in lengths
        ],
    )
    printed = {n: published.BISTA_CHAIN[n][0] for n in lengths}
    table_2 = all_of(
        mean_interval(_weighted_counts(data, _GOLDEN, n, (1, 1))).judge(
            above=printed[n] * (1 - _CLOSE_ENOUGH), below=printed[n] * (1 + _CLOSE_ENOUGH)
        )
        for n in lengths
    )
    impossible = [n for n, row in published.BISTA_CHAIN.items() if row[0] < _fewest_additions(n)]
    bits = _shown_length(data)
    yield Finding(
        f"The chain does away with doubling ({number(ours[bits]['doublings'])} on average). The "
        f"paper's table 2 {table_2}: at {bits} bits we need "
        f"{ours[bits]['total']:.0f} operations against its {printed[bits]}, and its counts at "
        f"{listing(impossible)} bits are below what any doubling-free chain needs. Quoted: its "
        "records are shorter than the scalars that they are said to rebuild."
    )
    add_cycles, double_cycles = published.BISTA_CYCLES

    def ours_at_160(name: str) -> tuple[float, float]:
        mean = counts[name, "affine", _PAPER_BITS]
        return mean["additions"], mean["doublings"]

    def priced(operations: tuple[float, float]) -> float:
        return operations[0] * add_cycles + operations[1] * double_cycles

    def cells(operations: tuple[float, float]) -> tuple[str, str]:
        return "{:.0f} + {:.0f}".format(*operations), number(priced(operations) / 1e6)

    rows = [
        (theirs, *cells(published.BISTA_AT_160_BITS[theirs]), name, *cells(ours_at_160(name)))
        for theirs, name in _READINGS.items()
        if (name, "affine", _PAPER_BITS) in counts
    ]
    usual = ("fixed window", "NAF", "window NAF")
    rows += [("", "", "", name, *cells(ours_at_160(name))) for name in usual]
    yield (
        "The paper names its rivals in a line each, and defines none. Its EEA's 80 additions and "
        "'squaring' fit double-and-add, though 160 bits need 160 doublings and not 260. For its "
        "GCF we take the usual continued-fraction chain; its 232 additions must include doublings, "
        "since they barely suffice to reach 160 bits without. Shamir's trick and interleaving "
        "compute two products, so they are no rivals of the chain."
    )
    yield Table(
        f"The paper's table 3: additions + doublings at {_PAPER_BITS} bits, priced by its table 4.",
        ("The paper's method", "Its count", "Million cycles", "Ours", "Count", "Million cycles"),
        rows,
    )
    ratios = {
        name: priced(ours_at_160(_GOLDEN)) / priced(ours_at_160(name))
        for name in (_PLAIN, "NAF", _FRACTION)
        if (name, "affine", _PAPER_BITS) in counts
    }

    def excess_over(name: str) -> list[int]:
        chain, other = (
            _weighted_counts(data, each, _PAPER_BITS, published.BISTA_CYCLES)
            for each in (_GOLDEN, name)
        )
        return [first - second for first, second in zip(chain, other, strict=True)]

    wins, losses, unsure = sorted_by_verdict(
        {
            f"{name} ({times(ratio)})": mean_interval(excess_over(name)).judge(below=0)
            for name, ratio in ratios.items()
        }
    )
    yield Finding(
        "At the paper's own prices, where a doubling costs more than an addition, the chain's cost "
        f"beats {listing(wins)}, and loses to {listing(losses)}."
        + (f" These scalars cannot tell for {listing(unsure)}." if unsure else "")
    )


def _fewest_additions(bits: int) -> int:
    """To reach this length from P, with no doubling after the first."""
    operations, previous, largest = 1, 1, 2
    while largest.bit_length() < bits:
        operations, previous, largest = operations + 1, largest, previous + largest
    return operations


def _two_scalars(data: Data) -> Iterator[Block]:
    bits = _shown_length(data)
    yield _cost_table(data, "u·P + v·Q, as in ECDSA verification", [*_DOUBLE], bits)
    apart, interleaved, shamir = ((name, "Jacobian", bits) for name in _DOUBLE)
    yield Finding(
        f"For u·P + v·Q, Shamir's trick takes {compared(data.timings, shamir, apart)} and "
        f"interleaving {compared(data.timings, interleaved, apart)} the time of two "
        "multiplications."
    )


def _coordinates(data: Data) -> Iterator[Block]:
    counts, seconds, bits = _mean_counts(data), medians(data.timings), _shown_length(data)
    methods = [_PLAIN, _GOLDEN, _COMB]
    yield Table(
        f"Field operations for a {bits}-bit scalar, with the return to affine coordinates.",
        ("Method", "Coordinates", "Multiplications", "Squarings", "Inversions", "Time"),
        [
            (
                name,
                system,
                *(f"{counts[name, system, bits][kind]:,.0f}" for kind in "MSI"),
                duration(seconds[name, system, bits]),
            )
            for name in methods
            for system in _SYSTEMS
        ],
    )

    def against_jacobian(name: str, system: str) -> Ratio:
        return compared(data.timings, (name, system, bits), (name, "Jacobian", bits))

    yield Finding(
        f"Jacobian coordinates make double-and-add {against_jacobian(_PLAIN, 'affine')} as fast as "
        "affine ones. Against Jacobian, Chudnovsky coordinates take "
        f"{against_jacobian(_PLAIN, 'Chudnovsky')} the time there, and "
        f"{against_jacobian(_GOLDEN, 'Chudnovsky')} in the chain, which only adds."
    )


STUDY = Study(
    title="Scalar multiplication",
    source=f"After {published.BISTA}, section 3, with Kultinov's Jacobian formulas and the comb "
    "and Chudnovsky coordinates that Okhrimenko and Kovtun use.",
    data=Data,
    measure=measure,
    sections={
        "One scalar": _one_scalar,
        "The chain against its paper": _against_the_paper,
        "Two scalars": _two_scalars,
        "Coordinates": _coordinates,
    },
    takes_curve=True,
)
