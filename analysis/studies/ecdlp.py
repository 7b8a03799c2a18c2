"""Why the curves are as large as they are: discrete logarithms on toy curves made here."""

import hashlib
import math
import statistics
import time
from collections.abc import Iterator
from functools import partial

import msgspec

from ecmsg.analysis.algorithms import logarithm
from ecmsg.analysis.algorithms.coordinates import AffineGroup, weierstrass_model
from ecmsg.analysis.algorithms.fields import IntField
from ecmsg.analysis.algorithms.toy import ToyGroup, factorise, toy_group
from ecmsg.analysis.frame import charts, published
from ecmsg.analysis.frame.order import check_order
from ecmsg.analysis.frame.stats import Z_95, PowerLaw, power_law, trend
from ecmsg.analysis.frame.study import (
    Answer,
    Block,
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
from ecmsg.analysis.frame.verdicts import UNBOUNDED, Interval, Verdict, median_ratio
from ecmsg.analysis.frame.wording import duration, number
from ecmsg.curves import PRIME_CURVES
from ecmsg.curves.ecdsa import message_scalar, sign_with_nonce
from ecmsg.curves.modular import inverse, is_prime

SIZES, QUICK_SIZES = range(12, 37, 3), range(12, 28, 3)
_SEARCH, _BSGS, _RHO = "exhaustive search", "baby-step giant-step", "Pollard's rho"
_SMOOTH = "Pohlig-Hellman, smooth order"
_ATTACKS = {
    _SEARCH: logarithm.exhaustive_search,
    _BSGS: logarithm.baby_step_giant_step,
    _RHO: logarithm.pollard_rho,
    _SMOOTH: logarithm.pohlig_hellman,
}
_LARGEST_SEARCH_BITS = 18
_MESSAGES = (b"Pay Bob 5 euros", b"Pay Carol 7 euros")
_HUGE_RATE = 1e18


class Solved(msgspec.Struct):
    attack: str
    curve: str
    order: int
    largest_prime: int
    operations: int
    cpu_seconds: float

    def __post_init__(self) -> None:
        if self.attack not in _ATTACKS:
            raise ValueError(f"there is no attack named {self.attack[:40]!r}")


class NonceReuse(msgspec.Struct):
    curve: str
    values: dict[str, str]
    key_recovered: bool
    control_recovered: bool = False
    """Whether the same formulas gave the key from two different nonces too."""


class Data(msgspec.Struct):
    solved: list[Solved] = []
    additions: list[Timing] = []
    nonce_reuse: NonceReuse | None = None


def _is_smooth(order: int) -> bool:
    return max(factorise(order)) ** 3 <= order


def _solve(attack: str, toy: ToyGroup, k: int) -> Solved:
    group, target = AffineGroup(IntField(toy.curve.p), toy.curve.a), k * toy.generator
    start = time.thread_time()
    found = _ATTACKS[attack](group, toy.generator.affine, target.affine, toy.order)
    seconds = time.thread_time() - start
    expect(attack, found, k)
    operations = group.additions + group.doublings
    return Solved(attack, toy.curve.name, toy.order, max(factorise(toy.order)), operations, seconds)


def _reuse_a_nonce(run: Run) -> NonceReuse:
    curve = run.curve("P-256")
    n = curve.order
    d, k = (run.random.randrange(1, n) for _ in range(2))
    e1, e2 = (message_scalar(curve, hashlib.sha512(text).digest()) for text in _MESSAGES)
    signed = ((e1, k), (e2, k), (e2, run.random.randrange(1, n)))
    (r1, s1), (r2, s2), (_, control_s) = filter(
        None, (sign_with_nonce(curve, d, e, nonce) for e, nonce in signed)
    )

    def solve(second_s: int) -> tuple[int, int]:
        """Return k and d, from only what an eavesdropper sees."""
        nonce = (e1 - e2) * inverse(s1 - second_s, n) % n
        return nonce, (s1 * nonce - e1) * inverse(r1, n) % n

    found_k, found_d = solve(s2)
    values = {
        "The private key d": d,
        "e₁, of the first message": e1,
        "e₂, of the second": e2,
        "r₁": r1,
        "r₂, which gives the reuse away": r2,
        "s₁": s1,
        "s₂": s2,
        "k = (e₁ − e₂)/(s₁ − s₂)": found_k,
        "d = (s₁·k − e₁)/r": found_d,
    }
    shown = {name: f"{value:x}" for name, value in values.items()}
    return NonceReuse(curve.name, shown, found_d == d, solve(control_s)[1] == d)


def measure(run: Run, data: Data) -> None:
    data.nonce_reuse = _reuse_a_nonce(run)
    samples = run.samples(24, quick=8)
    additions = {}
    for name in PRIME_CURVES:
        curve, G = weierstrass_model(prime_curve(name))
        group = AffineGroup(IntField(curve.p), curve.a)
        P, Q = ((run.scalar(16) * G).affine for _ in range(2))
        additions[name, "addition", curve.field_bits] = partial(group.add, P, Q)
    run.race("one step on each real curve", additions, samples, data.additions)
    for bits in QUICK_SIZES if run.quick else SIZES:
        for _ in run.each(f"orders of {bits} bits", range(samples)):
            prime, smooth = (toy_group(bits, run.random, kind) for kind in (is_prime, _is_smooth))
            for attack in _ATTACKS:
                toy = smooth if attack == _SMOOTH else prime
                if attack != _SEARCH or bits <= _LARGEST_SEARCH_BITS:
                    data.solved.append(_solve(attack, toy, run.random.randrange(1, toy.order)))


def _by_size(data: Data, attack: str) -> dict[int, list[Solved]]:
    groups: dict[int, list[Solved]] = {}
    for solved in data.solved:
        if solved.attack == attack:
            groups.setdefault(solved.order.bit_length(), []).append(solved)
    return groups


def _means(data: Data, attack: str) -> tuple[list[float], list[float]]:
    """For each size, the mean order and the mean number of operations."""
    groups = _by_size(data, attack).values()
    orders = [statistics.fmean(solved.order for solved in group) for group in groups]
    return orders, [statistics.fmean(solved.operations for solved in group) for group in groups]


def _growth_law(data: Data, attack: str) -> PowerLaw:
    return power_law(*_means(data, attack))


def _exponents(data: Data, attack: str) -> Interval:
    """Return the powers of n that fit the attack's operations."""
    solved = [each for each in data.solved if each.attack == attack]
    if len(solved) < 4 or len(_by_size(data, attack)) < 2:
        return UNBOUNDED
    line = trend([math.log(s.order) for s in solved], [math.log1p(s.operations) for s in solved])
    margin = Z_95 * abs(line.slope / line.t) if line.t else math.inf
    return Interval(line.slope - margin, line.slope + margin)


def _square_root_law(data: Data) -> Verdict:
    """Judge rho's growth. The control is exhaustive search, which must be seen to grow faster."""
    if _exponents(data, _SEARCH).low <= 0.5:
        return Verdict.CANNOT_TELL
    return _exponents(data, _RHO).judge(above=0.4, below=0.6)


def _steps_per_root(data: Data, attack: str) -> float:
    solved = [each for each in data.solved if each.attack == attack]
    return statistics.fmean(each.operations / math.sqrt(each.order) for each in solved)


def _growth(data: Data) -> Iterator[Block]:
    figure, (axes,) = charts.panels(size=(6.6, 4.2))
    for index, attack in enumerate(_ATTACKS):
        each = [solved for solved in data.solved if solved.attack == attack]
        style, (orders, operations) = charts.series(index), _means(data, attack)
        logs = [math.log2(solved.order) for solved in each]
        axes.plot(logs, [s.operations for s in each], ".", color=style["color"], ms=3, alpha=0.3)
        axes.plot([*map(math.log2, orders)], operations, label=attack, **style)
    ends = axes.dataLim.intervalx
    axes.plot(ends, 2 ** (ends / 2), "k--", label="√n")
    axes.set(xlabel="log₂ of the order n", ylabel="Point additions and doublings")
    charts.log_scale(axes, "y")
    charts.legend_below(figure, 3)
    yield Chart(
        "growth",
        figure,
        "Each dot is one logarithm solved on a new random curve; lines join the means. Orders are "
        "prime, except for Pohlig-Hellman, where no factor exceeds the cube root of n.",
    )
    claims = {_SEARCH: "n/2", _BSGS: "", _RHO: "O(√n)", _SMOOTH: "O(√p), p the largest factor"}
    rows = []
    for attack in _ATTACKS:
        bits, largest = max(_by_size(data, attack).items())
        rows.append(
            (
                attack,
                f"n^{_growth_law(data, attack).exponent:.2f}",
                claims[attack],
                f"{bits} bits",
                number(statistics.fmean(solved.operations for solved in largest)),
                duration(statistics.fmean(solved.cpu_seconds for solved in largest)),
            )
        )
    header = ("Attack", "Measured growth", "The paper", "Largest order")
    yield Table("Means.", (*header, "Operations there", "CPU time there"), rows)
    search, bsgs, rho = (_growth_law(data, name).exponent for name in (_SEARCH, _BSGS, _RHO))
    yield Answer(
        f"The square-root law {_square_root_law(data)}: Pollard's rho grows as n^{rho:.2f} "
        f"({_steps_per_root(data, _RHO):.1f}·√n operations) and baby-step giant-step as "
        f"n^{bsgs:.2f} ({_steps_per_root(data, _BSGS):.1f}·√n, and √n points in memory), where "
        f"exhaustive search grows as n^{search:.2f}."
    )
    bits, smooth = max(_by_size(data, _SMOOTH).items())
    few, many = (
        [solved.operations for solved in group] for group in (smooth, _by_size(data, _RHO)[bits])
    )
    lesson = "So an order needs a large prime factor"
    if median_ratio(many, few).interval.low <= 1:
        lesson = "These samples cannot tell that small factors help"
    yield Finding(
        f"At {bits} bits, Pohlig-Hellman needs {number(statistics.fmean(few))} operations where "
        f"the order has only small factors, against rho's {number(statistics.fmean(many))} where "
        f"it is prime. {lesson}."
    )


def _real_curves(data: Data) -> Iterator[Block]:
    sizes = [(f"P-{bits}", "addition", bits) for bits in (192, 256, 384, 521)]
    yield from check_order(data.additions, [sizes])
    factor = _steps_per_root(data, _RHO)
    step_seconds = {case[0]: median for case, median in medians(data.additions).items()}
    orders = {name: prime_curve(name).order for name in step_seconds}
    steps = {
        name: factor * math.sqrt(orders[name]) for name in sorted(orders, key=orders.__getitem__)
    }
    yield Table(
        f"Extrapolated, not measured: {factor:.1f}·√n operations. Better walks save a little.",
        ("Curve", "Operations", "On one core here", "At 10¹⁸ operations a second"),
        [
            (
                name,
                f"2^{math.log2(n):.1f}",
                duration(n * step_seconds[name]),
                duration(n / _HUGE_RATE),
            )
            for name, n in steps.items()
        ],
    )
    default = steps["Curve25519"]
    yield Finding(
        f"Extrapolated to Curve25519, rho needs 2^{math.log2(default):.1f} operations: "
        f"{duration(default / _HUGE_RATE)} at 10¹⁸ a second."
    )


def _repeated_nonce(data: Data) -> Iterator[Block]:
    reuse = data.nonce_reuse
    if reuse is None:
        raise LookupError("no nonce was reused")
    yield (
        "A signature is s = (e + r·d)/k mod n, with two unknowns, d and k. A second one with the "
        "same k is a second equation. ecmsg derives each nonce from the key, the message and fresh "
        "randomness, so the study has to go round its signing function to repeat one."
    )
    yield Table(
        f"A throwaway key on {reuse.curve}, in hexadecimal.", ("", "Value"), [*reuse.values.items()]
    )
    outcome = "gave away" if reuse.key_recovered else "did not give away"
    text = f"Two signatures with one nonce {outcome} a private key on {reuse.curve}."
    if reuse.control_recovered:
        text = "This run cannot tell what a repeated nonce does: two different ones gave the key."
    yield Finding(text)


STUDY = Study(
    title="The discrete logarithm problem",
    source=f"After {published.BUTTERFIELD}, section II.",
    data=Data,
    measure=measure,
    sections={
        "Four attacks on toy curves": _growth,
        "The real curves": _real_curves,
        "A repeated nonce": _repeated_nonce,
    },
    takes_curve=True,
)
