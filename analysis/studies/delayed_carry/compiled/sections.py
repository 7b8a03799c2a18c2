"""The report's part on the compiled code: its gains, beside the paper's."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import product
from statistics import median

from matplotlib.axes import Axes

from ecmsg.analysis.frame import charts, published
from ecmsg.analysis.frame.order import by_size, check_order
from ecmsg.analysis.frame.study import Answer, Block, Chart, Finding, Table, Timing
from ecmsg.analysis.frame.verdicts import UNBOUNDED, Verdict, all_of
from ecmsg.analysis.frame.wording import duration, listing, times
from ecmsg.analysis.studies.delayed_carry.compiled.problems import CARRY_FLAG, SETTLED
from ecmsg.analysis.studies.delayed_carry.compiled.results import Compiled, Gain, Race, gain

ECDSA = ("private key", "public key", "sign", "verify")
SHOWN_BITS = 256
_OUTCOMES = {
    Verdict.REPRODUCES: "faster",
    Verdict.FAILS: "slower",
    Verdict.CANNOT_TELL: "cannot tell",
}
_ADDITIONS = {
    "add": "with its carries pending",
    SETTLED: "with them settled",
    CARRY_FLAG: "settled, against the carry flag",
}
_COLUMNS = ("Ordinary", "Delayed", "Gain (interval)", "Control", "Delayed is")

_Gains = Sequence[tuple[Race, Gain]]


def _gains(data: Compiled, word_bits: int, *, ecdsa: bool) -> _Gains:
    return [
        (race, gain(race, data.races))
        for race in data.races
        if race.word_bits == word_bits and (race.operation in ECDSA) == ecdsa
    ]


def _word_sizes(data: Compiled) -> list[int]:
    if not data.races:
        raise LookupError("nothing was timed")
    return sorted({race.word_bits for race in data.races})


def _is_faster(found: Gain) -> Verdict:
    return found.interval.judge(above=1)


def _with_interval(found: Gain) -> str:
    if found.interval == UNBOUNDED:
        return f"{found.value:.2f}× (too few samples for an interval)"
    return f"{found.value:.2f}× ({found.interval.low:.2f} to {found.interval.high:.2f})"


def _cells(race: Race, found: Gain) -> list[str]:
    seconds = (duration(median(samples)) for samples in (race.ordinary, race.delayed))
    return [*seconds, _with_interval(found), f"{found.control:.3f}×", _OUTCOMES[_is_faster(found)]]


def _error_bars(gains: _Gains) -> tuple[list[float], list[float]]:
    """Return the distances down and up. A gain without an interval is drawn without a bar."""
    ends = [(g.value, g.value) if g.interval == UNBOUNDED else g.interval for _, g in gains]
    pairs = [*zip((found.value for _, found in gains), ends, strict=True)]
    return [value - low for value, (low, _) in pairs], [high - value for value, (_, high) in pairs]


def integers(data: Compiled) -> Iterator[Block]:
    if not data.compiler:
        yield Answer(
            "Cannot tell whether the paper's gains reproduce: they are times of compiled code, "
            "which needs a C compiler (apt-get install gcc)."
        )
        return
    sizes = _word_sizes(data)
    bits = max(race.bits for race in data.races if race.bits <= SHOWN_BITS)
    yield (
        f"Both forms are written in plain C with unrolled loops and no assembly, and "
        f"compiled by {data.compiler}. "
        f"All {data.results_checked:,} results agreed with Python's. Each round times the two back "
        "to back in CPU time, with a control: the ordinary form compiled again, with its code laid "
        "out differently. A gain is the median over the rounds of ordinary ÷ delayed time. Its 95% "
        "interval is widened by the control's distance from 1, on the curve where that is worst."
    )
    figure, (axes,) = charts.panels(size=(7, 4.8))
    findings = []
    for index, word_bits in enumerate(sizes):
        shown = [pair for pair in _gains(data, word_bits, ecdsa=False) if pair[0].bits == bits]
        yield Table(
            f"{bits}-bit operands in {word_bits}-bit words. Each time includes a function call. A "
            "mixed operation takes a number in ordinary binary, and gives one in delayed form. "
            "A plain addition leaves its carries pending, and a settled one hands them on. "
            "'Carry flag' gives the ordinary form x86's add-with-carry instruction.",
            ("Operation", *_COLUMNS),
            [(race.operation, *_cells(race, found)) for race, found in shown],
        )
        axes.errorbar(
            [found.value for _, found in shown],
            [place + 0.24 * index - 0.12 for place in range(len(shown))],
            xerr=_error_bars(shown),
            linestyle="none",
            label=f"{word_bits}-bit words",
            **charts.series(index),
        )
        axes.set_yticks(range(len(shown)), [race.operation for race, _ in shown])
        by_name = {race.operation: _with_interval(found) for race, found in shown}
        sums = (f"{by_name[name]} {how}" for name, how in _ADDITIONS.items() if name in by_name)
        findings.append(
            f"In {word_bits}-bit words, addition gains {listing(sums)}. Mixed addition gains "
            f"{by_name['mixed add']} and multiplication {by_name['Comba multiplication']}."
        )
    axes.axvline(1, color=charts.GREY, linewidth=0.9)
    axes.invert_yaxis()
    axes.set(title=f"Compiled operations on {bits} bits", xlabel="Gain: ordinary ÷ delayed time")
    charts.log_scale(axes, "x")
    axes.legend()
    yield Chart("operations", figure, "Right of 1, delayed carry wins. The bars are the intervals.")
    yield Finding(f"Compiled, at {bits} bits, where a gain under 1 is a loss. {' '.join(findings)}")


def _quoted_gain(race: Race) -> float:
    return published.OKHRIMENKO_GAINS[race.word_bits][race.operation][_paper_column(race)]


def _quoted_time(race: Race) -> str:
    tables = {32: published.OKHRIMENKO_32_BIT_MILLISECONDS, 64: published.OKHRIMENKO_MILLISECONDS}
    return duration(tables[race.word_bits][race.operation][_paper_column(race)] / 1e3)


def _paper_column(race: Race) -> int:
    return published.OKHRIMENKO_CURVES.index(f"P-{race.bits}")


def _plot_against_the_paper(axes: Axes, gains: _Gains) -> None:
    names = [f"P-{race.bits}" for race, _ in gains]
    ours, theirs = [found.value for _, found in gains], [_quoted_gain(race) for race, _ in gains]
    label = "Our C, with its interval"
    axes.errorbar(names, ours, yerr=_error_bars(gains), capsize=2, label=label, **charts.series(0))
    axes.plot(names, theirs, label="Their C++, quoted from the paper", **charts.series(1))
    axes.axhline(1, color=charts.GREY, linewidth=0.9)


def judge(word_bits: int, gains: _Gains) -> str:
    """Judge the paper's claim, that delayed carry speeds up every operation on every curve."""
    verdicts = [_is_faster(found) for _, found in gains]
    counts, values = Counter(verdicts), sorted(found.value for _, found in gains)
    quoted = sorted(_quoted_gain(race) for race, _ in gains)
    return (
        f"In {word_bits}-bit words, the paper's gain throughout ECDSA {all_of(verdicts)}. Delayed "
        f"carry is faster in {counts[Verdict.REPRODUCES]} of {len(gains)} cases, slower in "
        f"{counts[Verdict.FAILS]} and too close to call in {counts[Verdict.CANNOT_TELL]}. Its "
        f"gains run from {values[0]:.2f}× to {values[-1]:.2f}×, against the quoted "
        f"{quoted[0]:.2f}× to {quoted[-1]:.2f}×. The control was off by up to "
        f"{times(max(found.control for _, found in gains))}."
    )


def _larger_is_slower(data: Compiled) -> Iterator[Block]:
    timings = [
        Timing(f"the {form} form in {race.word_bits}-bit words", race.operation, race.bits, seconds)
        for race in data.races
        for form, seconds in (("ordinary", race.ordinary), ("delayed", race.delayed))
    ]
    # A private key is one reduction, which costs the same on curves with as many words.
    return check_order(timings, by_size(timings, lambda case: case[1] in ECDSA[1:]))


def ecdsa(data: Compiled) -> Iterator[Block]:
    if not data.compiler:
        yield "Nothing was compiled."
        return
    yield from _larger_is_slower(data)
    by_word = {word_bits: _gains(data, word_bits, ecdsa=True) for word_bits in _word_sizes(data)}
    verdicts = [_is_faster(found) for gains in by_word.values() for _, found in gains]
    yield Answer(
        f"The paper's gain throughout ECDSA {all_of(verdicts)}: delayed carry is faster in "
        f"{verdicts.count(Verdict.REPRODUCES)} of {len(verdicts)} cases, and slower in "
        f"{verdicts.count(Verdict.FAILS)}."
    )
    yield (
        "Both forms use a Lim-Lee comb and Chudnovsky coordinates, as the paper does. It reduces "
        "in each field by a special method, which it does not give for the delayed form, so both "
        "of ours use Barrett's. Its code, its spare bits and its compiler also differ from ours, "
        "so a loss here does not show that its own times were wrong. Our private key is only the "
        "reduction of bits already drawn, and our verifier has no table for the public key."
    )
    figure, all_axes = charts.panels(len(ECDSA), len(by_word), size=(2.8, 2.7), share_y=True)
    for axes, (word_bits, operation) in zip(all_axes, product(by_word, ECDSA), strict=True):
        _plot_against_the_paper(
            axes, [p for p in by_word[word_bits] if p[0].operation == operation]
        )
        axes.set(title=f"Figure {2 + ECDSA.index(operation)}: {operation}, {word_bits}-bit words")
    for axes in all_axes[:: len(ECDSA)]:
        axes.set(ylabel="Gain: ordinary ÷ delayed time")
    charts.legend_below(figure, 2)
    yield Chart(
        "gain",
        figure,
        "The paper's figures 2 to 5. Above 1, delayed carry wins. The gain swings with the extra "
        "words that each field's size happens to need.",
    )
    for word_bits, gains in by_word.items():
        yield Table(
            f"ECDSA in {word_bits}-bit words. The last two columns are quoted from the paper's "
            f"tables {'1 and 2' if word_bits == 32 else '3 and 4'}.",
            ("Operation", "Curve", *_COLUMNS, "Their ordinary", "Their gain"),
            [
                (
                    race.operation,
                    f"P-{race.bits}",
                    *_cells(race, found),
                    _quoted_time(race),
                    times(_quoted_gain(race)),
                )
                for race, found in sorted(gains, key=lambda pair: ECDSA.index(pair[0].operation))
            ],
        )
        yield Finding(judge(word_bits, gains))
