"""Fuzz ecmsg's own decoders with atheris. Only an `EcmsgError` may come out of one.

    python -m benchmarks.fuzz [--seconds N] [TARGET ...]

Each target runs in a process of its own, from seeds that it makes. A finding is printed with
its traceback and its input, and makes the exit status 1.
"""

import argparse
import re
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from types import FunctionType

import atheris

from benchmarks.fuzz_targets import TARGETS
from ecmsg.errors import EcmsgError

# Not the curve arithmetic, whose branches say nothing about the input's form.
GUIDING = (
    "ecmsg.cli.chat",
    "ecmsg.client",
    "ecmsg.proxies",
    "ecmsg.protocol",
    "ecmsg.transport",
    "ecmsg.curves.keyfiles",
    "ecmsg.curves.pem",
    "Crypto.IO",
    "Crypto.Util.asn1",
)
SECONDS_AN_INPUT = 20


def fuzz_here(target, folder, seconds):
    """Never returns: libFuzzer ends the process."""
    corpus, scratch = folder / "corpus", folder / "scratch"
    corpus.mkdir()
    scratch.mkdir()
    seeds, decoder = target(scratch)
    for number, seed in enumerate(seeds):
        (corpus / str(number)).write_bytes(seed)

    def feed(data):
        with suppress(EcmsgError):
            decoder(data)

    limits = f"-max_total_time={seconds}", f"-timeout={SECONDS_AN_INPUT}", "-rss_limit_mb=1024"
    reports = f"-artifact_prefix={folder}/finding-", "-print_final_stats=1", "-verbosity=0"
    atheris.Setup([sys.argv[0], str(corpus), *limits, *reports], feed)
    atheris.Fuzz()


def is_clean(name, seconds):
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "benchmarks.fuzz", name, f"--seconds={seconds}"]
        log = subprocess.run(
            [*command, f"--child-in={folder}"],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
        )
        runs = re.search(r"number_of_executed_units: (\d+)", log.stdout)
        if runs and not log.returncode:
            print(f"{name}: {int(runs[1]):,} inputs, no finding", flush=True)
            return True
        print(f"{name}: FINDING")
        print(*(line for line in log.stdout.splitlines() if not line.startswith("INFO")), sep="\n")
        for finding in Path(folder).glob("finding-*"):
            print(f"input: {finding.read_bytes().hex()}", flush=True)
    return False


def guide_by_coverage():
    for name, module in list(sys.modules.items()):
        if name.startswith(GUIDING):
            for value in list(vars(module).values()):
                if getattr(value, "__module__", None) == name:
                    members = vars(value).values() if isinstance(value, type) else [value]
                    for member in members:
                        function = getattr(member, "__func__", member)
                        if isinstance(function, FunctionType):
                            atheris.instrument_func(function)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("targets", nargs="*", metavar="TARGET", help=", ".join(TARGETS))
    parser.add_argument("--seconds", type=int, default=60, help="for each target")
    parser.add_argument("--child-in", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.seconds < 1 or set(options.targets) - TARGETS.keys():
        parser.error(f"give at least one second, and targets from: {', '.join(TARGETS)}")
    if options.child_in:
        guide_by_coverage()
        fuzz_here(TARGETS[options.targets[0]], options.child_in, options.seconds)
    clean = [is_clean(name, options.seconds) for name in options.targets or TARGETS]
    return int(not all(clean))


if __name__ == "__main__":
    sys.exit(main())
