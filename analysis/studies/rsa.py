"""ECC against RSA at equal strength: Butterfield's figure 4, and the operations that it omits."""

import statistics
from collections.abc import Callable, Collection, Iterator
from functools import partial
from typing import NamedTuple

import Crypto
import msgspec
from Crypto.Cipher import PKCS1_OAEP
from Crypto.Hash import SHA256
from Crypto.Math.Numbers import Integer
from Crypto.PublicKey import RSA
from Crypto.Signature import pss
from matplotlib.axes import Axes

from ecmsg.analysis.frame import charts, published
from ecmsg.analysis.frame.order import by_size, check_order
from ecmsg.analysis.frame.steady import time_with_probe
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
    steady_seconds,
)
from ecmsg.analysis.frame.verdicts import Verdict, sorted_by_verdict
from ecmsg.analysis.frame.wording import duration, listing, times
from ecmsg.analysis.studies.curves import MESSAGE, key_operations
from ecmsg.curves import get_curve


class Level(NamedTuple):
    strength: int
    rsa_bits: int
    curve: str


# NIST SP 800-57's equivalents, as Kultinov's table 1.1 gives them. P-192 stands in for 160 bits.
LEVELS = (
    Level(80, 1024, "P-192"),
    Level(112, 2048, "P-224"),
    Level(128, 3072, "P-256"),
    Level(192, 7680, "P-384"),
    Level(256, 15360, "P-521"),
)
_USUAL_LEVEL = LEVELS[2]
_KEYGEN, _SEND, _RECEIVE = "generate a key pair", "agree a key: sender", "agree a key: recipient"
# RSA's time grows as a power of its length, between fast and schoolbook multiplication.
_RSA_EXPONENTS = {
    _KEYGEN: (3, 4),
    "sign": (2, 3),
    "verify": (1, 2),
    _SEND: (1, 2),
    _RECEIVE: (2, 3),
}
_SHORT_KEYS = "short keys on M-511"
_SECONDS_PER_RSA_SIZE, _QUICK_SECONDS_PER_RSA_SIZE = 100, 10
_FEWEST_RSA_KEYS = 2
_INTEGERS = {
    "IntegerGMP": "GMP",
    "IntegerCustom": "its own C code, without GMP",
    "IntegerNat": "its own constant-time C code",
    "IntegerNative": "Python's integers",
}


class Data(msgspec.Struct):
    """`bits` is the security strength throughout."""

    timings: list[Timing] = []
    backend: str = "pycryptodome"


def measure(run: Run, data: Data) -> None:
    integers = _INTEGERS.get(Integer.__name__, Integer.__name__)
    data.backend = f"pycryptodome {Crypto.__version__} on {integers}"
    m511 = get_curve("M-511")

    def short_key(strength: int) -> None:
        run.scalar(min(2 * strength, m511.order.bit_length() - 1)) * m511.generator

    cases: dict[Case, Callable[[], object]] = {}
    for level in run.each("checking each curve", LEVELS):
        cases[_SHORT_KEYS, _KEYGEN, level.strength] = partial(short_key, level.strength)
        for operation, call in _ecc_operations(level, run).items():
            cases["ECC", operation, level.strength] = call
    for level, key in _generate_rsa_keys(run, data):
        for operation, call in _rsa_operations(key).items():
            cases["RSA", operation, level.strength] = call
    run.race("every operation", cases, run.samples(60, quick=7), data.timings)


def _generate_rsa_keys(run: Run, data: Data) -> Iterator[tuple[Level, RSA.RsaKey]]:
    """Times key generation size by size, and stops at one that would overrun the budget."""
    budget = _QUICK_SECONDS_PER_RSA_SIZE if run.quick else _SECONDS_PER_RSA_SIZE
    wanted = run.samples(30, quick=9)  # With fewer, luck too often makes a larger size quicker.
    keys: dict[Level, RSA.RsaKey] = {}

    def generate(level: Level) -> None:
        keys[level] = RSA.generate(level.rsa_bits, randfunc=run.random.randbytes)

    seconds_per_bit4 = 0.0
    for level in LEVELS:
        if seconds_per_bit4 * level.rsa_bits**4 > budget:
            return
        timing = Timing("RSA", _KEYGEN, level.strength)
        data.timings.append(timing)
        for made in run.each(f"RSA keys of {level.rsa_bits} bits", range(wanted)):
            if made >= _FEWEST_RSA_KEYS and sum(timing.seconds) > budget:
                break
            probed = time_with_probe(partial(generate, level))
            timing.probe_seconds.append(probed.probe_seconds)
            timing.seconds.append(probed.cpu_seconds)
        seconds_per_bit4 = statistics.mean(timing.seconds) / level.rsa_bits**4
        yield level, keys[level]


def _ecc_operations(level: Level, run: Run) -> dict[str, Callable[[], object]]:
    calls = key_operations(get_curve(level.curve), run)

    def generate() -> object:
        return calls["private key"](), calls["public key"]()

    return {
        _KEYGEN: generate,
        "sign": calls["sign"],
        "verify": calls["verify"],
        _SEND: lambda: (generate(), calls["ECDH"]()),
        _RECEIVE: calls["ECDH"],
    }


def _rsa_operations(key: RSA.RsaKey) -> dict[str, Callable[[], object]]:
    signer, verifier = pss.new(key), pss.new(key.public_key())
    sender, recipient = PKCS1_OAEP.new(key.public_key(), SHA256), PKCS1_OAEP.new(key, SHA256)
    secret = bytes(range(32))
    signature, sealed = signer.sign(SHA256.new(MESSAGE)), sender.encrypt(secret)
    expect("RSA-OAEP", recipient.decrypt(sealed), secret)
    return {
        "sign": lambda: signer.sign(SHA256.new(MESSAGE)),
        "verify": lambda: verifier.verify(SHA256.new(MESSAGE), signature),
        _SEND: lambda: sender.encrypt(secret),
        _RECEIVE: lambda: recipient.decrypt(sealed),
    }


def _measured(data: Data, subject: str, operation: str) -> dict[Level, float]:
    seconds = medians(data.timings)
    cases = {level: (subject, operation, level.strength) for level in LEVELS}
    return {level: seconds[case] for level, case in cases.items() if case in seconds}


def _extrapolated(data: Data, operation: str) -> dict[Level, tuple[float, float]]:
    """The range in which RSA's time should lie, at the sizes beyond the largest one measured."""
    largest, seconds = max(_measured(data, "RSA", operation).items())
    low, high = _RSA_EXPONENTS[operation]
    growth = {level: level.rsa_bits / largest.rsa_bits for level in LEVELS if level > largest}
    return {level: (seconds * by**low, seconds * by**high) for level, by in growth.items()}


def _rsa_cell(data: Data, operation: str, level: Level) -> str:
    if estimate := _extrapolated(data, operation).get(level):
        return f"{duration(estimate[0])} to {duration(estimate[1])} (extrapolated)"
    return duration(_measured(data, "RSA", operation)[level])


def _plot(axes: Axes, seconds: dict[Level, float], scale: float, index: int, label: str) -> None:
    strengths, heights = [level.strength for level in seconds], [*seconds.values()]
    axes.plot(strengths, [scale * y for y in heights], label=label, **charts.series(index))


def _plot_both(axes: Axes, data: Data, operation: str, scale: float) -> None:
    measured, estimates = _measured(data, "RSA", operation), _extrapolated(data, operation)
    _plot(axes, measured, scale, 1, f"RSA ({data.backend})")
    if estimates:
        largest, seconds = max(measured.items())
        band = {largest: (seconds, seconds)} | estimates
        axes.fill_between(
            [level.strength for level in band],
            [scale * low for low, _ in band.values()],
            [scale * high for _, high in band.values()],
            facecolor="none",
            edgecolor=charts.RED,
            hatch="////",
            linewidth=0.5,
            alpha=0.6,
            label="RSA, extrapolated",
        )
    _plot(axes, _measured(data, "ECC", operation), scale, 0, "ECC on P-192 to P-521 (ecmsg)")
    axes.set(xlabel="Security strength (bits)", xticks=[level.strength for level in LEVELS])


def _larger_is_slower(data: Data, operations: Collection[str]) -> Iterator[Block]:
    def grows(case: Case) -> bool:
        subject, operation, strength = case
        # P-521's prime reduces so cheaply that it may keep up with P-384.
        return operation in operations and (subject, strength) != ("ECC", 256)

    return check_order(data.timings, by_size(data.timings, grows))


def _key_generation(data: Data) -> Iterator[Block]:
    yield from _larger_is_slower(data, [_KEYGEN])
    rsa, short, ecc = (_measured(data, who, _KEYGEN) for who in ("RSA", _SHORT_KEYS, "ECC"))
    samples = steady_seconds(data.timings)
    spread = {level.strength: samples["RSA", _KEYGEN, level.strength] for level in rsa}
    figure, (axes,) = charts.panels(size=(7.6, 4.6))
    _plot_both(axes, data, _KEYGEN, 1)
    for strength, seconds in spread.items():
        axes.plot([strength] * len(seconds), seconds, "_", color=charts.RED, alpha=0.4, ms=11)
    _plot(axes, short, 1, 2, "ECC by the paper's method: short keys on M-511")
    for printed, marker, name in (
        (published.BUTTERFIELD_RSA_SECONDS, "*", "RSA"),
        (published.BUTTERFIELD_ECC_SECONDS, "x", "ECC"),
    ):
        axes.plot(
            *zip(*printed.items(), strict=True), f"k{marker}", ms=7, label=f"The paper's {name}"
        )
    axes.set(ylabel="CPU time to generate a key pair (s)")
    charts.log_scale(axes, "y")
    charts.legend_below(figure, 2)
    yield Chart(
        "keygen",
        figure,
        "The paper's figure 4, with the four times that its text gives. Lines join medians, and "
        "each dash is one RSA key. The hatched band grows as the third to fourth power of the "
        "modulus's length.",
    )

    def row(level: Level) -> tuple[object, ...]:
        keys = spread.get(level.strength)
        printed = [published.BUTTERFIELD_RSA_SECONDS, published.BUTTERFIELD_ECC_SECONDS]
        return (
            f"{level.strength}: RSA-{level.rsa_bits}, {level.curve}",
            _rsa_cell(data, _KEYGEN, level),
            f"{duration(min(keys))} to {duration(max(keys))} in {len(keys)} keys" if keys else "",
            *(duration(ours[level]) if level in ours else "" for ours in (short, ecc)),
            *(duration(p[level.strength]) if level.strength in p else "" for p in printed),
        )

    header = ("Strength", "RSA", "RSA's spread", "Short keys on M-511", "Matching curve")
    yield Table(
        "Median time to generate a key pair. The paper used a Ryzen 5 3600.",
        (*header, "Paper: RSA", "Paper: ECC"),
        [row(level) for level in LEVELS],
    )
    for level in rsa:
        if level.strength in published.BUTTERFIELD_RSA_SECONDS and level in short and level in ecc:
            paper = (
                published.BUTTERFIELD_RSA_SECONDS[level.strength]
                / published.BUTTERFIELD_ECC_SECONDS[level.strength]
            )
            lead = compared(
                data.timings, *((who, _KEYGEN, level.strength) for who in ("RSA", _SHORT_KEYS))
            )
            yield Finding(
                f"At {level.strength} bits, ECC's lead in key generation "
                f"{lead.interval.judge(above=1)}: RSA takes {lead} as long as the paper's method "
                f"(printed: {times(paper)}), and "
                f"{times(rsa[level] / ecc[level])} as long as ecmsg on {level.curve}."
            )
    yield Finding(
        f"RSA here is {data.backend}. The lead measures that library as much as RSA: a key is a "
        "search for primes, whose speed is that of the big integers underneath, while the paper's "
        "ECC is plain Python on any machine. It names neither its version nor its system. "
        "Quoted, and not measured by this run: pycryptodome 3.10.1 without GMP, as on Windows in "
        "his day, gave his 45×."
    )


def _other_operations(data: Data) -> Iterator[Block]:
    operations = [operation for operation in _RSA_EXPONENTS if operation != _KEYGEN]
    yield from _larger_is_slower(data, operations)
    figure, all_axes = charts.panels(2, 2, size=(4.0, 2.7), share_y=True)
    for axes, operation in zip(all_axes, operations, strict=True):
        _plot_both(axes, data, operation, 1e3)
        axes.set(title=operation.capitalize(), ylabel="CPU time (ms)")
    charts.log_scale(all_axes[0], "y")
    charts.legend_below(figure, 3)
    yield Chart(
        "operations",
        figure,
        "RSA-PSS against ECDSA, and RSA-OAEP key transport against ECDH with a fresh sender's "
        "key. RSA runs in C and ECC in Python, which flatters RSA.",
    )
    yield Table(
        "Median times.",
        ("Operation", "Strength", "RSA", "ECC"),
        [
            (operation, level.strength, _rsa_cell(data, operation, level), duration(seconds))
            for operation in operations
            for level, seconds in _measured(data, "ECC", operation).items()
        ],
    )
    level = max(_measured(data, "RSA", "sign"))
    yield _answer(data, min(level, _USUAL_LEVEL))
    leads = {
        name: compared(data.timings, ("ECC", name, level.strength), ("RSA", name, level.strength))
        for name in operations
    }
    rsa_wins, ecc_wins, unsure = sorted_by_verdict(
        {f"'{name}', {lead}": lead.interval.judge(above=1) for name, lead in leads.items()}
    )
    yield Finding(
        f"At {level.strength} bits, with ECC's time as a multiple of RSA's, RSA is faster at "
        f"{listing(rsa_wins)}. ECC is faster at {listing(ecc_wins)}."
        + (f" This run cannot tell for {listing(unsure)}." if unsure else "")
    )


def _answer(data: Data, level: Level) -> Answer:
    def speed(operation: str) -> str:
        lead = compared(data.timings, *((who, operation, level.strength) for who in ("RSA", "ECC")))
        return {
            Verdict.REPRODUCES: f"{times(lead.value)} faster",
            Verdict.FAILS: f"{times(1 / lead.value)} slower",
            Verdict.CANNOT_TELL: "at a speed too close to call",
        }[lead.interval.judge(above=1)]

    return Answer(
        f"Against RSA-{level.rsa_bits}, which is as strong, ecmsg's {level.curve} makes keys "
        f"{speed(_KEYGEN)}, signs {speed('sign')} and verifies {speed('verify')}."
    )


def _sizes(_: Data) -> Iterator[Block]:
    rows = []
    for level in LEVELS:
        curve = get_curve(level.curve)
        point, signature = len(curve.generator.to_bytes()), 2 * curve.order_bytes
        rows.append((level.strength, level.rsa_bits // 8, point, signature))
    yield Table(
        "Bytes, without any wrapping. An RSA modulus, signature and sealed key are equally long.",
        ("Strength", "RSA key or signature", "ECC public key, compressed", "ECDSA signature"),
        rows,
    )
    strength, modulus, point, signature = rows[len(rows) // 2]
    yield Finding(
        f"At {strength} bits, an RSA public key is {times(modulus / point)} and a signature "
        f"{times(modulus / signature)} as large as ECC's."
    )


STUDY = Study(
    title="ECC against RSA",
    source=f"After {published.BUTTERFIELD}, section IV.A.",
    data=Data,
    measure=measure,
    sections={
        "Key generation": _key_generation,
        "Signatures and key agreement": _other_operations,
        "Sizes": _sizes,
    },
)
