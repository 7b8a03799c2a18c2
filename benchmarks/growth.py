"""How the client's CPU time grows with ten times the work.

    python -m benchmarks.growth [--rounds N] [--scale X] [--folder DIR] [PART ...]

Each measurement is a fresh process with fresh accounts. The relay has a process of its own, whose
time is not counted. The sizes take turns, and a ratio is the median of the ratios within a round.
Linux only. The exit status is 1 if a target is missed.
"""

import argparse
import json
import math
import secrets
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks.growth_steps import SENDS
from benchmarks.relay_load import Bench, ratio
from benchmarks.rig import Rig, in_turns, require, scratch_folder

WORK = Path(__file__).with_name("growth_steps.py")
BURST, HISTORY, QUARANTINED, FILES, QUEUED = 200, 100_000, 500, 500, 200


def step(name, **parameters):
    """The CPU seconds of each thing that the step timed."""
    command = [sys.executable, "-I", WORK, name, json.dumps(parameters, default=str)]
    done = subprocess.run(command, stdout=subprocess.PIPE, check=False)
    require(done.returncode == 0, f"the step {name} failed")
    return json.loads(done.stdout)


def new_pair(rig):
    """The home and the names of two accounts whose session is open."""
    tag = secrets.token_hex(4)
    pair = {"home": rig.folder / tag, "names": [f"alice{tag}", f"bob{tag}"]}
    step("meet", relay=rig.relay.address.with_invitation(), **pair)
    return pair


def scaled(size, options):
    return max(2, round(size * options.scale))


def sizes_from(usual, options):
    return scaled(usual, options), 10 * scaled(usual, options)


def growth(bench, sizes, measure, titles):
    """`measure(size)` gives seconds under each key of `titles`."""
    results = in_turns(bench.rounds, *(partial(measure, size) for size in sizes))
    for what, title in titles.items():
        print(f"{title}, {sizes[0]:,} and {sizes[1]:,}:")
        usual, tenfold = ([spent[what] for spent in rounds] for rounds in results)
        times = f"{median(usual):.2f} s and {median(tenfold):.2f} s of CPU"
        bench.judge(f"{times}, growth", ratio(tenfold, usual), "×", at_most=12)


def burst(bench, options):
    rig = Rig(bench)

    def measure(size):
        return step("burst", size=size, **new_pair(rig))

    titles = {"burst": "Texts sent, received and receipted"}
    growth(bench, sizes_from(BURST, options), measure, titles)


def restore(bench, options):
    rig, sizes = Rig(bench), sizes_from(HISTORY, options)
    pair, stored = new_pair(rig), 0
    backups = {size: rig.folder / f"{size}.backup" for size in (0, *sizes)}
    for size, path in backups.items():
        step("grow_and_back_up", more=size - stored, path=path, **pair)
        stored = size

    def measure(size):
        home = rig.folder / "restored"
        spent = step("restore", home=home, path=backups[size], size=size)
        shutil.rmtree(home)
        return spent

    growth(bench, sizes, measure, {"restore": "Restoring messages"})
    # Stretching the passphrase and making prekeys, which hide growth at small sizes.
    fixed = median(measure(0)["restore"] for _ in range(bench.rounds))
    print(f"  with next to no history: {fixed:.2f} s of CPU")


def quarantine(bench, options):
    rig = Rig(bench)

    def measure(size):
        pair = new_pair(rig)
        rig.shell.run("relay", "remove", pair["names"][0], "--data", rig.relay.location.data)
        return step("quarantine", size=size, **pair)

    titles = {
        "quarantine": "Setting aside messages from a changed key",
        "release": "Releasing them by trust",
    }
    growth(bench, sizes_from(QUARANTINED, options), measure, titles)


def files(bench, options):
    rig = Rig(bench)

    def measure(size):
        return step("files", size=size, **new_pair(rig))

    titles = {"files": "Saving files of one name"}
    growth(bench, sizes_from(FILES, options), measure, titles)


def full_mailbox(bench, options):
    rig = Rig(bench, limits=["--limit=mailbox-envelopes=4"])

    def measure(size):
        return step("full_mailbox", size=size, **new_pair(rig))["send"]

    sizes = scaled(QUEUED, options), 100 * scaled(QUEUED, options)
    few, many = in_turns(bench.rounds, *(partial(measure, size) for size in sizes))
    print(f"{SENDS} sends behind a full mailbox, with {sizes[0]:,} and {sizes[1]:,} queued:")
    times = f"{median(few):.2f} s and {median(many):.2f} s of CPU"
    bench.judge(f"{times}, growth", ratio(many, few), "×", at_most=1.5)


PARTS = {part.__name__: part for part in (burst, restore, quarantine, files, full_mailbox)}


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--scale", type=float, default=1, help="multiplies every size")
    parser.add_argument("--folder", help="where to write: a real disk, not a tmpfs")
    options = parser.parse_args()
    if options.rounds < 1 or set(options.parts) - PARTS.keys():
        parser.error(f"give at least one round, and parts from: {', '.join(PARTS)}")
    if not 0 < options.scale < math.inf:
        parser.error("give a scale above 0, such as 0.1")
    missed = 0
    with scratch_folder(options.folder) as folder:
        for name in options.parts or PARTS:
            with tempfile.TemporaryDirectory(dir=folder) as own, ExitStack() as stack:
                bench = Bench(stack, Path(own), options.rounds, None)
                PARTS[name](bench, options)
                missed += bench.missed
    return int(missed > 0)


if __name__ == "__main__":
    sys.exit(main())
