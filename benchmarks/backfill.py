"""The part of `messenger` that gives a long history to somebody."""

import time

from benchmarks.commands import fill_history
from benchmarks.rig import Rig, peak_mib, require, seconds

_COUNT = 50_000
_PAGE = 1000


def _given(account):
    """Count the backfilled messages, and check that they are in order."""
    count, latest, page = 0, None, account.history(after=0, limit=_PAGE)
    while page:
        for message in (each for each in page if each.backfilled_by):
            require(latest is None or latest <= message.time, "they are out of order")
            count, latest = count + 1, message.time
        page = account.history(after=page[-1], limit=_PAGE)
    return count


def _with_history(rig, giver, holder, count):
    accounts = rig.pair(giver, holder)
    for _ in range(10):
        fill_history(accounts[0], holder, count // 10)
    return accounts


def _timed(rig, *command):
    started = time.perf_counter()
    peak = peak_mib(rig.shell.start("--as", *command))
    return time.perf_counter() - started, peak


def _whole(rig, giver, holder, count):
    """Give it all while the holder is offline, and then take it. Return both ends' peak memory."""
    _, account = _with_history(rig, giver, holder, count)
    giving, givers_peak = _timed(rig, giver, "backfill", holder)
    taking, holders_peak = _timed(rig, holder, "sync")
    require(_given(account) == count, "some are lost")
    print(
        f"  {count:,} texts: given in {giving:.1f} s with {givers_peak:.0f} MiB, "
        f"taken in {taking:.1f} s with {holders_peak:.0f} MiB"
    )
    return givers_peak, holders_peak


def _await_first(account):
    deadline = time.monotonic() + 60
    while not account.history(limit=1)[0].backfilled_by:
        require(time.monotonic() < deadline, "nothing came")
        account.sync()


def _cut_and_disturbed(bench):
    """Kill the giver midway, and write to the holder while it goes on through a small mailbox."""
    rig = Rig(bench, limits=["--limit=mailbox-size=8MiB"])
    alice, bob = _with_history(rig, "alice", "bob", _COUNT)
    giving = rig.shell.start("--as", "alice", "backfill", "bob")
    _await_first(bob)
    giving.kill()
    giving.wait()
    bob.sync()
    require((before := _given(bob)) < _COUNT, "it had ended before the cut")
    resumed = rig.shell.start("--as", "alice", "recv", "--follow")
    time.sleep(0.5)
    took = seconds(alice.send, "bob", "meanwhile")
    require("meanwhile" in rig.texts(bob) and _given(bob) < _COUNT, "the text was held back")
    deadline = time.monotonic() + 600
    while not any(message.event == "backfilled" for message in bob.receive(wait=5)):
        require(time.monotonic() < deadline, "it did not end")
    resumed.kill()
    require(_given(bob) == _COUNT, "some are lost, or doubled")
    print(f"  Killed after {before:,}, it went on through a mailbox of 8 MiB, and ended whole")
    print(f"  A text that was sent meanwhile left in {took:.2f} s")
    return took


def backfill(bench, options):
    rig = Rig(bench)
    print("Backfill")
    small = _whole(rig, "carol", "dave", _COUNT // 5)
    large = _whole(rig, "alice", "bob", _COUNT)
    for end, less, more in zip(("the giver", "the holder"), small, large, strict=True):
        bench.judge(f"growth of {end}", more / less, "×", at_most=1.2)
    bench.judge("a text meanwhile", _cut_and_disturbed(bench), " s", at_most=1)
