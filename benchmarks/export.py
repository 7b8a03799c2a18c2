"""The part of `messenger` that exports a long history, and opens the page in Chromium."""

import json
import os
import shutil
import subprocess
import time
from statistics import median

from benchmarks.commands import HISTORY, fill_history
from benchmarks.relay_load import MIB
from benchmarks.rig import LARGER, Rig, in_turns, peak_mib, require, seconds

_QUIET = "gpu", "quic", "background-networking", "component-update", "sync"


def _exported(rig, name, sender, count):
    """Export so many texts. Return the page's address at its last message, and the peak memory."""
    account, _ = rig.pair(name, sender)
    fill_history(account, sender, count)
    last, out = account.history(limit=1)[0].id, rig.folder / name
    started = time.perf_counter()
    peak = peak_mib(rig.shell.start("--as", name, "export", "--out", out))
    took, page = time.perf_counter() - started, out / "index.html"
    with (out / "messages.jsonl").open() as lines:
        require(sum(json.loads(line)["from"] == sender for line in lines) == count, "some are lost")
    size = page.stat().st_size / MIB
    print(f"  {count:,} texts: {took:.1f} s, {peak:.0f} MiB of memory, a page of {size:.1f} MiB")
    return f"{page.as_uri()}#m{last}", peak


def _show(browser, folder, address):
    """Start the browser, load the whole page and draw it at that address."""
    flags = [f"--disable-{part}" for part in _QUIET] + ["--no-sandbox"] * (os.geteuid() == 0)
    (picture := folder / "screen.png").unlink(missing_ok=True)
    flags += [f"--user-data-dir={folder / 'browser'}", f"--screenshot={picture}"]
    command = browser, "--headless", "--no-first-run", *flags, address
    subprocess.run(command, check=True, capture_output=True, timeout=300)
    require(picture.exists(), "the browser drew nothing")


def export(bench, options):
    rig = Rig(bench)
    print("Export")
    empty, _ = _exported(rig, "erin", "frank", 1)  # Also compiles the bytecode.
    _, small_peak = _exported(rig, "carol", "dave", HISTORY // LARGER)
    full, peak = _exported(rig, "alice", "bob", HISTORY)
    bench.judge("growth", peak / small_peak, "×", at_most=1.2)
    if not (browser := shutil.which("chromium")):
        print("  chromium is not installed, so the page was not opened")
        return
    _show(browser, rig.folder, empty)
    start, whole = map(
        median,
        in_turns(
            bench.rounds,
            lambda: seconds(_show, browser, rig.folder, empty),
            lambda: seconds(_show, browser, rig.folder, full),
        ),
    )
    print(f"  Chromium shows the last in {whole:.1f} s, and a page of one in {start:.1f} s")
    bench.judge("opening", whole - start, " s", at_most=5)
