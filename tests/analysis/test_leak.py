"""`ecmsg analyze leak`: its verdicts on made-up times, and real targets that misbehave."""

import gc
import json
import multiprocessing
import random
import sys
import time
from pathlib import Path
from unittest import mock

import pytest
from click.testing import CliRunner

from ecmsg.analysis.frame import results
from ecmsg.analysis.frame.study import Run
from ecmsg.analysis.leakage import clocks
from ecmsg.analysis.leakage.clocks import Call
from ecmsg.analysis.leakage.examination import examine
from ecmsg.analysis.leakage.judging import coverage, judge
from ecmsg.analysis.leakage.measurement import THRESHOLD, Measurement
from ecmsg.analysis.leakage.results import SECRET_CHECKS, Examination
from ecmsg.analysis.studies.leak import target
from ecmsg.cli.crypto.analyze import analyze
from ecmsg.curves import get_curve
from tests.analysis.made_up import made_up, on_one_clock

CURVE = get_curve("B-163")
BOTH = ["wall", "cpu"]
TARGETS = """
import os, sys, time
number = 5
def sleeps_for_odd(k): print("chatter"); time.sleep(0.01 * (k & 1))
def raises(k): return 1 // 0
def exits(k): sys.exit(0)
def dies(k): os._exit(7)
def hangs(k): time.sleep(600)
async def waits(k): pass
def rarely_slow(k): sum(range(10_000 if k % 257 == 77 else 100))
def padded(k):
    end = time.perf_counter() + 0.001
    sum(range(50 * k.bit_count()))
    time.sleep(max(0, end - time.perf_counter()))
"""


def command(*arguments):
    return CliRunner().invoke(analyze, [*map(str, arguments)], catch_exceptions=False)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text(TARGETS)
    monkeypatch.chdir(tmp_path)


def verdict_on(examination):
    (verdict, _), named_clocks = judge(examination)
    return verdict, named_clocks


@pytest.mark.parametrize(
    ("times", "verdict", "named_clocks"),
    [
        (made_up({"planted"}), "none detected", BOTH),
        *((made_up({"planted", check}), "leak found", BOTH) for check in SECRET_CHECKS),
        (made_up({"short"}), "leak found", BOTH),
        (made_up(set()), "cannot tell", BOTH),
        (made_up({"planted", "null"}), "cannot tell", BOTH),
        (made_up({"planted", "null", "short"}), "cannot tell", BOTH),
        (made_up({"planted"}, samples=29), "cannot tell", BOTH),
        (made_up({"planted"}, {"planted", "weight"}), "leak found", ["cpu"]),
        (made_up({"planted", "weight"}, {"null"}), "leak found", ["wall"]),
        (made_up({"planted"}, set()), "cannot tell", ["cpu"]),
        (made_up(set(), {"planted"}), "cannot tell", ["wall"]),
    ],
)
def test_the_verdict_follows_the_comparisons_and_both_controls(times, verdict, named_clocks):
    assert verdict_on(times) == (verdict, named_clocks)


def test_the_reason_is_the_strongest_comparison_of_classes():
    times = made_up({"planted", "weight"})
    for check, shift in (("short", 9000), ("quickest", 90_000)):
        times.clocks["wall"].checks[check] = on_one_clock({check}, shift=shift).checks[check]
    assert judge(times)[0].reason.startswith("short against full length")


def test_a_run_that_stopped_before_its_outliers_clears_nothing():
    times = made_up({"planted"})
    del times.clocks["cpu"].checks["quickest"]
    assert verdict_on(times) == ("cannot tell", ["cpu"])


def test_what_reading_an_integer_costs_is_no_leak():
    assert on_one_clock({"short"}, shift=40, noise=5).t("short") > THRESHOLD
    assert not on_one_clock({"short"}, shift=40, noise=5).shows("short")
    assert on_one_clock({"short"}, shift=120, noise=5).shows("short")


def test_a_difference_that_only_noise_may_have_lifted_over_the_floor_is_no_leak():
    times = on_one_clock(set())
    scatter = [noise for noise in range(-300, 300, 3) for _ in range(2)]
    for gap, is_leak in ((110, False), (200, True)):
        nanoseconds = [10_000 + noise + gap * (i % 2) for i, noise in enumerate(scatter)]
        times.checks["short"] = Measurement([0, 1] * 200, nanoseconds)
        assert times.t("short") > THRESHOLD
        assert times.shows("short") == is_leak


def examined(work, wait=lambda k: 0, *, samples=300, noise=100, seed=1, cpu_tick=1):
    """On a machine that interrupts one call in 50 for long. Times are in nanoseconds."""
    rng, taken, cpu_now = random.Random(seed), Examination(), 0

    def time_of(call):
        nonlocal cpu_now
        k = int.from_bytes(call.scalar)
        assert 0 < k < CURVE.order
        cpu = round(10_000 + work(k) + 10 * call.spins + noise * rng.expovariate(1))
        interruption = rng.randrange(4_000_000) * (rng.random() < 0.02)
        ticks = (cpu_now + cpu) // cpu_tick - cpu_now // cpu_tick
        cpu_now += cpu
        return {"wall": cpu + wait(k) + interruption, "cpu": ticks * cpu_tick}

    with mock.patch.object(clocks, "spin_ns", lambda: 10):
        examine(Run(seed=seed), "", lambda calls: [*map(time_of, calls)], CURVE, samples, taken)
    assert taken.samples == samples
    return taken


def is_rare(k):
    return k % 257 == 100


@pytest.mark.parametrize(
    ("work", "wait", "check", "named_clocks"),
    [
        (lambda k: 50 * k.bit_length(), lambda k: 0, "short", BOTH),
        (lambda k: 500 * (k >> 77 & 1), lambda k: 0, "weight", BOTH),
        (lambda k: 9_990_000 * is_rare(k), lambda k: 0, "slowest", BOTH),
        (lambda k: -5000 * is_rare(k), lambda k: 0, "quickest", BOTH),
        (lambda k: 0, lambda k: 10**7 * is_rare(k), "slowest", ["wall"]),
        (lambda k: 9 * k.bit_count(), lambda k: 9 * (999 - k.bit_count()), "weight", ["cpu"]),
    ],
    ids=["length", "one bit", "rare branch", "rare shortcut", "rare wait", "behind a wait"],
)
def test_each_kind_of_leak_is_found_on_its_clock(work, wait, check, named_clocks):
    taken = examined(work, wait)
    assert verdict_on(taken) == ("leak found", named_clocks)
    for times in (taken.clocks[clock] for clock in named_clocks):
        assert times.shows(check)
        assert check not in times.extremes or is_rare(int(times.extremes[check], 16))


def test_interruptions_do_not_crowd_out_a_rare_secret_that_they_dwarf():
    assert examined(lambda k: 5000 * is_rare(k)).clocks["wall"].shows("slowest")


@pytest.mark.parametrize("seed", range(5))
def test_secrets_that_only_noise_made_extreme_raise_no_alarm(seed):
    assert verdict_on(examined(lambda k: 0, seed=seed)) == ("none detected", BOTH)


def test_noise_that_hides_the_planted_leak_gives_no_verdict():
    assert verdict_on(examined(lambda k: 0, samples=50, noise=10**6))[0] == "cannot tell"


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("seed", range(3))
def test_the_least_rare_leak_that_is_claimed_to_be_covered_is_found(seed, sign):
    level = examined(lambda k: 0, noise=400, seed=seed)
    one_in, size = level.rarest_one_in, level.clocks["cpu"].rare_visible_ns
    assert f"as rare as 1 in {one_in:,}" in coverage(level)
    leaky = examined(lambda k: sign * size * (k % (one_in | 1) == 7), noise=400, seed=seed)
    assert leaky.clocks["cpu"].shows("slowest" if sign > 0 else "quickest")


def test_a_coarse_cpu_clock_leaves_the_verdict_to_the_wall_clock_and_is_owned_up_to():
    taken = examined(lambda k: 0, cpu_tick=15_625_000)
    assert verdict_on(taken) == ("none detected", ["wall"])
    assert "Nor is work behind a wait" in coverage(taken)


def test_garbage_is_collected_between_calls_and_never_during_one():
    collecting = []

    def slow(k):
        collecting.append(gc.isenabled())
        time.sleep(clocks.STRETCH_NS / 1e9)

    for stretch in clocks.time_in_stretches(slow, [Call(b"1")] * 2):
        assert (len(stretch), gc.isenabled()) == (1, True)
    assert collecting == [False, False]


@pytest.mark.slow
def test_many_slow_calls_are_no_hang():
    with target.started("mine:sleeps_for_odd", timeout=3) as timer:
        assert len(timer([Call(b"1")] * 320)) == 320


@pytest.mark.slow
@pytest.mark.parametrize(("function", "samples"), [("rarely_slow", 2000), ("padded", 100)])
def test_a_real_leak_that_the_wall_clocks_means_hide_is_found(function, samples):
    ran = command("leak", "--target", f"mine:{function}", "--samples", samples, "--json")
    assert ran.exit_code == 4
    assert "cpu" in json.loads(ran.stdout)["clocks"]


@pytest.mark.slow
def test_a_real_target_is_timed_and_each_verdict_has_its_exit_status():
    ran = command("leak", "--target", "mine.py:sleeps_for_odd", "--samples", 4, "--json")
    assert (ran.exit_code, json.loads(ran.stdout)["verdict"]) == (5, "cannot tell")
    saved = results.load(Path("ecmsg-results/leak/leak.json"))
    parity = saved.data.times.clocks["wall"].checks["parity"]
    assert all(ns >= 1e7 * odd for odd, ns in zip(parity.classes, parity.nanoseconds, strict=True))
    for on_the_cpu, status, answer, named_clocks in (
        ({"planted"}, 0, "none detected on the wall clock and the CPU clock", BOTH),
        ({"weight"}, 4, "leak found on the CPU clock (low against high weight", ["cpu"]),
    ):
        saved.data.times = made_up({"planted"}, on_the_cpu)
        ran = command("--from", results.save(saved, Path()), "--json")
        summary = json.loads(ran.stdout)
        assert (ran.exit_code, summary["clocks"]) == (status, named_clocks)
        assert summary["findings"][0].startswith(f"mine.py:sleeps_for_odd: {answer}")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("mine", "does not name a function"),
        ("mien:raises", "No module named 'mien'"),
        pytest.param("mine:number", "is not a function", marks=pytest.mark.slow),
        pytest.param("mine:waits", "async", marks=pytest.mark.slow),
        ("mine:raises", r"raised ZeroDivisionError.*line 5 of .*mine\.py"),
        pytest.param("mine:exits", "raised SystemExit", marks=pytest.mark.slow),
        pytest.param("mine:dies", "with status 7", marks=pytest.mark.slow),
        ("mine:hangs", "hangs"),
    ],
)
def test_a_bad_target_gets_a_clear_error(name, reason):
    with pytest.raises(target.BadTarget, match=reason) as caught:
        command("leak", "--target", name, "--timeout", 0.5 if "hangs" in name else 60)
    assert (caught.value.exit_code, bool(caught.value.hint)) == (1, True)
    assert not multiprocessing.active_children()
    assert "mine" not in sys.modules
