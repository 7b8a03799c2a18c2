"""Small leaks add up: the key of the study's own leaky signer, from its signatures' times."""

import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import msgspec

from ecmsg.analysis.algorithms.coordinates import weierstrass_model
from ecmsg.analysis.frame import charts, published
from ecmsg.analysis.frame.study import (
    Answer,
    Block,
    Chart,
    Finding,
    Run,
    Study,
    Table,
    expect,
    prime_curve,
)
from ecmsg.analysis.frame.wording import duration, number
from ecmsg.analysis.studies.nonces import recovery, signer
from ecmsg.curves import PrivateKey, Signature, precompute
from ecmsg.curves.curve import Subgroup
from ecmsg.curves.prime import WeierstrassCurve

SMALL_CURVE = WeierstrassCurve(
    "an 80-bit toy curve",
    p=2**80 - 4755,
    a=0,
    b=2,
    subgroup=Subgroup(x=1, y=0x985775FF2AAB7145FD4E, order=0xFFFFFFFFFEF300641AF5, cofactor=1),
)
_LEAKY, _HARDENED = "leaky", "hardened"
_TITLES = {_LEAKY: "The leaky ladder", _HARDENED: "ecmsg's hardened path"}
_COLOURS = {_LEAKY: charts.RED, _HARDENED: charts.BLUE}
_HALVINGS = 3
_TRIALS = 4
_MINERVA_SIGNATURES = 1200


class Attempts(msgspec.Struct):
    """The lattice's attempts on random sets of this many of the signatures."""

    signatures: int
    succeeded: list[bool] = []


class Signer(msgspec.Struct):
    nanoseconds: list[list[int]]
    """The CPU times of each message."""
    zeros_by_rank: list[int] = []
    """The leading zeros of the true nonces, quickest first. Only the report looks at them."""
    attempts: list[Attempts] = []


class Data(msgspec.Struct):
    curve: str = ""
    kept: int = 0
    signers: dict[str, Signer] = {}
    recovered: dict[str, bool] = {}


def measure(run: Run, data: Data) -> None:
    curve = SMALL_CURVE if run.quick else weierstrass_model(prime_curve("P-256"))[0]
    bits, d = curve.order.bit_length(), run.random.randrange(1, curve.order)
    key = PrivateKey(curve, d)
    messages = [b"Message %d" % index for index in range(run.samples(16_384, quick=4096))]
    data.curve, data.kept = curve.name, recovery.kept_count(curve.order)
    precompute(curve)
    signers: dict[str, Callable[[bytes], Signature]] = {
        _LEAKY: partial(signer.leaky_sign, curve, d),
        _HARDENED: partial(key.sign, hash=signer.HASH, deterministic=True),
    }
    expect("the leaky signer", *(sign(messages[0]) for sign in signers.values()))
    zeros = [bits - signer.nonce_for(curve, d, message).bit_length() for message in messages]
    for name, sign in signers.items():
        record = data.signers[name] = Signer([[] for _ in messages])
        ranking, signatures = _time_signatures(run, name, sign, messages, bits, record)
        record.zeros_by_rank = [zeros[index] for index in ranking]
        seen = [(signer.digest_scalar(curve, messages[n]), signatures[n]) for n in ranking]
        for size in _set_sizes(len(seen), data.kept):
            attempts = Attempts(size)
            record.attempts.append(attempts)
            trials = range(1 if size == len(seen) else _TRIALS)
            for _ in run.each(f"{name} signer, lattices from {size:,} signatures", trials):
                ranks = sorted(run.random.sample(range(len(seen)), size))[: data.kept]
                found = recovery.find_key(key.public_key.point, [seen[r] for r in ranks], size)
                attempts.succeeded.append(found is not None)
        data.recovered[name] = any(any(each.succeeded) for each in record.attempts)


def _set_sizes(messages: int, kept: int) -> list[int]:
    halves = [messages >> times for times in range(_HALVINGS, 0, -1)]
    return [*(size for size in halves if size > kept), messages]


def _time_signatures(
    run: Run,
    name: str,
    sign: Callable[[bytes], Signature],
    messages: Sequence[bytes],
    bits: int,
    record: Signer,
) -> tuple[list[int], dict[int, Signature]]:
    """Return the messages' indexes, quickest first, and the signature of each."""
    signatures: dict[int, Signature] = {}
    done, total = 0, sum(recovery.round_sizes(len(messages)))

    def time_each(indexes: Sequence[int]) -> list[int]:
        nonlocal done
        for index in indexes:
            run.advance(f"timing the {name} signer", done, total)
            start = time.thread_time_ns()
            signatures[index] = sign(messages[index])
            record.nanoseconds[index].append(time.thread_time_ns() - start)
            done += 1
        return [record.nanoseconds[index][-1] for index in indexes]

    return recovery.quickest_first(len(messages), bits, time_each), signatures


def _ranking(data: Data) -> Iterator[Block]:
    yield (
        "The study made a throwaway key, and signed the same messages with it in two ways. Its own "
        "ladder takes one step for each bit of the nonce, so a nonce with leading zeros is signed "
        "sooner. Both signers derive the nonce from the message (RFC 6979), so a message can be "
        "timed again. After each round of timings the slowest messages drop out."
    )
    figure, all_axes = charts.panels(2, size=(4.2, 3.0), share_y=True)
    rows = []
    for axes, (name, title) in zip(all_axes, _TITLES.items(), strict=True):
        record = data.signers[name]
        zeros, times = record.zeros_by_rank, [ns for each in record.nanoseconds for ns in each]
        ranks, colour = range(1, len(zeros) + 1), _COLOURS[name]
        axes.scatter(ranks, zeros, s=8, color=colour, alpha=0.5, linewidths=0, rasterized=True)
        axes.axvline(data.kept, color=charts.BLACK, linestyle="--", label="the lattice's share")
        axes.set(title=title, xlabel="Rank by time, quickest first")
        charts.log_scale(axes, "x")
        median, kept = statistics.median(times) / 1e9, statistics.fmean(zeros[: data.kept])
        rows.append((title, f"{len(zeros):,}", f"{len(times):,}", duration(median), number(kept)))
    all_axes[0].set(ylabel="Leading zeros of the true nonce")
    all_axes[0].locator_params("y", integer=True)
    charts.legend_below(figure, 1)
    yield Chart("ranking", figure, f"What the times give away, on {data.curve}.")
    yield Table(
        "A random nonce has one leading zero on average. The search never sees these counts.",
        ("Signer", "Signatures", "Timings", "Median", f"Mean zeros of the {data.kept} quickest"),
        rows,
    )


def _success(data: Data) -> Iterator[Block]:
    yield (
        "Each signature is an equation k = (r/s)·d + e/s modulo n. For a wrong d those values of k "
        f"are random, and for the right one the {data.kept} quickest are all small. Lattice "
        "reduction finds that d. It counts as found only if d·G is the public key."
    )
    figure, (axes,) = charts.panels(size=(6.4, 3.2))
    for (name, title), marker in zip(_TITLES.items(), "os", strict=True):
        attempts = data.signers[name].attempts
        sizes = [each.signatures for each in attempts]
        shares = [100 * statistics.fmean(each.succeeded) for each in attempts]
        axes.plot(sizes, shares, label=title, color=_COLOURS[name], marker=marker)
    for each in data.signers[_LEAKY].attempts:
        count = f"{sum(each.succeeded)} of {len(each.succeeded)}"
        at = (each.signatures, 100 * statistics.fmean(each.succeeded))
        axes.annotate(count, at, xytext=(0, 7), textcoords="offset points", ha="center")
    charts.log_scale(axes, "x")
    axes.set_xticks(sizes)
    axes.set(xlabel=f"Signatures on {data.curve}", ylabel="Keys recovered (%)", ylim=(-5, 115))
    charts.legend_below(figure, 2)
    yield Chart(
        "success", figure, "Each attempt takes a random set of the signatures; the last takes all."
    )
    yield from _findings(data)


def _findings(data: Data) -> Iterator[Finding]:
    leaky = data.signers[_LEAKY]
    messages = len(leaky.nanoseconds)
    repeats = number(sum(map(len, leaky.nanoseconds)) / messages)
    if data.recovered[_LEAKY]:
        fewest = min(each.signatures for each in leaky.attempts if any(each.succeeded))
        yield Answer(
            f"The leaky ladder's key was recovered on {data.curve}, from as few as {fewest:,} "
            f"signatures, each timed {repeats} times on average."
        )
        yield Finding(
            "One timing says almost nothing, but every signature has a new nonce and the same key, "
            f"so the leaks add up. Quoted: Minerva needed {_MINERVA_SIGNATURES:,} signatures from "
            "a real library, at 256 bits."
        )
    else:
        yield Answer(
            f"The leaky ladder's key was not recovered from {messages:,} signatures on "
            f"{data.curve}; try a quieter machine, or more --samples."
        )
    if data.recovered[_HARDENED]:
        outcome = "its key was recovered too, so it leaks"
    elif data.recovered[_LEAKY]:
        outcome = "the same procedure failed, with the same key, messages and nonces"
    else:
        outcome = "cannot tell, since the procedure failed on the leaky control as well"
    yield Finding(f"{_TITLES[_HARDENED]}: {outcome}.")


STUDY = Study(
    title="What a timing leak is worth",
    source=f"An answer to section V of {published.BUTTERFIELD}, after {published.MINERVA}.",
    data=Data,
    measure=measure,
    sections={
        "Quick signatures have short nonces": _ranking,
        "From short nonces to the key": _success,
    },
)
