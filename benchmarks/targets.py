"""The messenger's main targets, as ratios from one run: beside magic-wormhole, and on a link.

    python -m benchmarks.targets [--wormhole DIR] [--rounds N] [PART ...]

Each command is a new process. A file's reader is already waiting, and the time runs from the start
of `send` until both have ended. A reader's CPU time includes its start. Contenders take turns, and
a ratio is the median of the ratios within a round. `file`, `small_files`, `text` and `waiting_text`
need magic-wormhole and its two servers; `memory` needs 16 GiB of disk. Linux only. The exit status
is 1 if a target is missed.
"""

import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from statistics import median
from typing import NamedTuple

from benchmarks import parts, payloads
from benchmarks.relay_load import MIB, ratio
from benchmarks.rig import (
    LARGER,
    Passage,
    Rig,
    check_and_delete,
    in_turns,
    peak_mib,
    texts_in_turns,
)
from benchmarks.wormhole import Wormhole

LINK_RATE = 10_000_000


class Row(NamedTuple):
    work: str
    value: float
    unit: str
    target: float
    less_is_better: bool = False

    @property
    def met(self):
        return self.value <= self.target if self.less_is_better else self.value >= self.target

    def __str__(self):
        bound = "at most" if self.less_is_better else "at least"
        target = f"{bound} {self.target}{self.unit}{'' if self.met else ', MISSED'}"
        return f"| {self.work} | {self.value:.2f}{self.unit} | {target} |"


def _report(who, passages):
    """Print the medians, and return the seconds of each passage."""
    usual = Passage(*map(median, zip(*passages, strict=True)))
    times = [passage.seconds for passage in passages]
    print(
        f"  {who:9}{usual.seconds:6.2f} s ({min(times):.2f} to {max(times):.2f}); CPU: "
        f"send {usual.send_cpu:.2f} s, relay {usual.relay_cpu:.2f} s, recv {usual.recv_cpu:.2f} s"
    )
    return times


def _against_wormhole(work, ours, theirs, target):
    print(work)
    our_times, their_times = _report("ecmsg", ours), _report("wormhole", theirs)
    return [Row(f"{work}, against wormhole", ratio(their_times, our_times), "×", target)]


def _contenders(bench, options):
    rig = Rig(bench)
    for account in rig.pair("alice", "bob"):
        account.close()
    return rig, Wormhole(bench.stack, rig.folder, options.wormhole)


def _compile_bytecode(*ways_to_pass, folder):
    """Pass a file and a folder first, since each may import modules of its own."""
    for source in (
        payloads.random_file(folder / "first-file", 8),
        payloads.small_files(folder / "first-folder", 10),
    ):
        for pass_file in ways_to_pass:
            pass_file(source)


def _files_in_turns(bench, options, source):
    rig, wormhole = _contenders(bench, options)
    ours = rig.pass_file_to_waiting_reader
    theirs = partial(wormhole.pass_file, target=rig.folder / "copy")
    _compile_bytecode(ours, theirs, folder=rig.folder)
    return in_turns(bench.rounds, partial(ours, source), partial(theirs, source))


def file(bench, options):
    source = payloads.random_file(bench.folder / "source", options.mebibytes)
    work = f"{options.mebibytes} MiB of random bytes on loopback"
    return _against_wormhole(work, *_files_in_turns(bench, options, source), target=1.5)


def small_files(bench, options):
    source = payloads.small_files(bench.folder / "source", options.files)
    work = f"{options.files:,} small files, {payloads.size_of(source) / 1e6:.0f} MB, on loopback"
    return _against_wormhole(work, *_files_in_turns(bench, options, source), target=1.3)


def _against_the_link(bench, options, what, source, target):
    rig = Rig(bench)
    link = rig.pair_behind_a_link()
    _compile_bytecode(rig.pass_file_to_waiting_reader, folder=rig.folder)
    link.rate, link.round_trip = LINK_RATE, options.round_trip / 1000
    link.reset_counts()
    passages = [rig.pass_file_to_waiting_reader(source) for _ in range(bench.rounds)]
    size = payloads.size_of(source)
    work = f"{size / 1e6:.0f} MB of {what} at {LINK_RATE / 1e6:.0f} MB/s"
    print(f"{work}, with a round trip of {options.round_trip} ms")
    speed = size / LINK_RATE / median(_report("ecmsg", passages))
    print(f"  on the wire: {max(link.carried) / bench.rounds / size:.1%} of that")
    return [Row(f"{work}, against the link's raw time", speed, "×", target)]


def link_sources(bench, options):
    source = payloads.python_sources(bench.folder / "source", options.link_mebibytes)
    return _against_the_link(bench, options, "sources", source, target=2)


def link_random(bench, options):
    source = payloads.random_file(bench.folder / "source", options.link_mebibytes)
    return _against_the_link(bench, options, "random bytes", source, target=0.8)


def text(bench, options):
    rig, wormhole = _contenders(bench, options)
    passages = texts_in_turns(bench, partial(rig.pass_text, "alice", "bob"), wormhole.pass_text)
    return _against_wormhole("A text, as a new `send` and a new `recv`", *passages, target=1.5)


def waiting_text(bench, options):
    rig, wormhole = _contenders(bench, options)
    theirs = partial(wormhole.pass_text, reader_waits=True)
    passages = texts_in_turns(bench, rig.pass_text_to_waiting_reader, theirs)
    return _against_wormhole("A text to a waiting reader", *passages, target=1.6)


def _peaks(bench, make_source, size):
    """Return the peak MiB of each process, on a new relay."""
    rig = Rig(bench)
    rig.pair("alice", "bob")
    source = make_source(rig.folder / "source", size)
    reader = rig.waiting_reader()
    sender = rig.shell.start("--as", "alice", "send", "bob", "--file", source)
    with ThreadPoolExecutor() as watchers:
        send, recv = watchers.map(peak_mib, (sender, reader))
    check_and_delete(rig.out / source.name, source)
    return {"send": send, "relay": rig.relay.memory("VmHWM") / MIB, "recv": recv}


def memory(bench, options):
    _peaks(bench, payloads.small_files, 10)  # Compiling takes memory of its own.
    size = options.mebibytes
    works = (
        (f"{size} MiB of random bytes", payloads.random_file, size),
        (f"{LARGER * size} MiB of random bytes", payloads.random_file, LARGER * size),
        (f"{size} MiB of zeros", payloads.zeros, size),
        (f"{options.files:,} small files", payloads.small_files, options.files),
    )
    print("Peak memory")
    measured = []
    for work, make_source, amount in works:
        measured.append(peaks := _peaks(bench, make_source, amount))
        print(f"  {work}:", ", ".join(f"{name} {peak:.0f} MiB" for name, peak in peaks.items()))
    small, large, *_ = measured
    largest = max(peak for peaks in measured for peak in peaks.values())
    growth = max(large[name] / small[name] for name in small)
    return [
        Row("Peak memory of any process", largest, " MiB", 100, less_is_better=True),
        Row(
            f"Its growth with a file {LARGER} times as large", growth, "×", 1.1, less_is_better=True
        ),
    ]


PARTS = {
    part.__name__: part
    for part in (file, small_files, link_sources, link_random, text, waiting_text, memory)
}


def main():
    parser = parts.parser(__doc__, PARTS)
    parser.add_argument("--files", type=int, default=10_000, help="how many small files")
    parser.add_argument(
        "--link-mebibytes", type=int, default=96, help="how much goes over the link; 96 is 100 MB"
    )
    parser.add_argument("--round-trip", type=int, default=0, metavar="MS", help="of the link")
    results, _ = parts.run(parser, PARTS)
    rows = [row for result in results for row in result]
    print("\n| Work | Measured | Target |\n|---|--:|---|", *rows, sep="\n")
    return int(not all(row.met for row in rows))


if __name__ == "__main__":
    sys.exit(main())
