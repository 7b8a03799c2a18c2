"""What `messenger` and `targets` share: the choice of parts, and a place to run each."""

import argparse
import os
import tempfile
from contextlib import ExitStack
from pathlib import Path

from benchmarks.relay_load import Bench, sync_seconds
from benchmarks.rig import scratch_folder


def parser(docstring, parts):
    parser = argparse.ArgumentParser(description=docstring.partition("\n")[0])
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    parser.add_argument("--wormhole", metavar="DIR", help="has wormhole and twist; default: PATH")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--mebibytes", type=int, default=512, help="the size of a large file")
    parser.add_argument("--folder", help="where to write: a real disk, not a tmpfs")
    return parser


def run(parser, parts):
    """Run the chosen parts, each in a folder of its own.

    Return what each returned, and how many targets they missed.
    """
    options = parser.parse_args()
    if options.rounds < 1 or set(options.parts) - parts.keys():
        parser.error(f"give at least one round, and parts from: {', '.join(parts)}")
    results, missed = [], 0
    with scratch_folder(options.folder) as folder:
        print(f"{os.cpu_count()} cores, a disk sync takes {sync_seconds(folder) * 1e3:.2f} ms")
        for name in options.parts or parts:
            with tempfile.TemporaryDirectory(dir=folder) as own, ExitStack() as stack:
                bench = Bench(stack, Path(own), options.rounds, None)
                results.append(parts[name](bench, options))
                missed += bench.missed
    return results, missed
