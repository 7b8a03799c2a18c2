"""`ecmsg analyze leak`: its verdicts on made-up times, and real targets that misbehave."""

import json
import multiprocessing
import random
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from ecmsg.analysis.frame import results
from ecmsg.analysis.frame.study import Run
from ecmsg.analysis.leakage import examination
from ecmsg.analysis.leakage import measurement as leakage
from ecmsg.analysis.leakage.examination import LABELS, Examination, Samples
from ecmsg.analysis.studies.leak import target
from ecmsg.cli.crypto.analyze import analyze
from ecmsg.curves import get_curve

TARGETS = """
import os, sys, time
number = 5
def sleeps_for_odd(k): print("chatter"); time.sleep(0.01 * (k & 1))
def raises(k): return 1 // 0
def exits(k): sys.exit(0)
def dies(k): os._exit(7)
def hangs(k): time.sleep(600)
async def waits(k): pass
"""


def made_up(leaking, samples=100, shift=3000, noise=1000):
    rng, classes = random.Random(1), [0, 1] * samples

    def times(check):
        return [int(rng.gauss(1e5, noise)) + shift * each * (check in leaking) for each in classes]

    return Examination(shift, {check: Samples(classes, times(check)) for check in LABELS})


def command(*arguments):
    return CliRunner().invoke(analyze, [*map(str, arguments)], catch_exceptions=False)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text(TARGETS)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("times", "verdict"),
    [
        (made_up({"planted"}), "none detected"),
        *((made_up({"planted", check}), "leak found") for check in examination.SECRET_CHECKS),
        (made_up({"short"}), "leak found"),
        (made_up(set()), "cannot tell"),
        (made_up({"planted", "null"}), "cannot tell"),
        (made_up({"planted", "null", "short"}), "cannot tell"),
        (made_up({"planted"}, samples=29), "cannot tell"),
    ],
)
def test_the_verdict_follows_the_comparisons_and_both_controls(times, verdict):
    assert examination.judge(times).verdict == verdict


def test_what_reading_an_integer_costs_is_no_leak():
    assert made_up({"short"}, shift=40, noise=5).t("short") > leakage.THRESHOLD
    assert not made_up({"short"}, shift=40, noise=5).shows("short")
    assert made_up({"short"}, shift=120, noise=5).shows("short")


@pytest.mark.parametrize(
    ("per_bit", "noise", "verdict"),
    [(0, 100, "none detected"), (50, 100, "leak found"), (0, 100_000, "cannot tell")],
)
def test_a_whole_examination_on_a_made_up_clock(per_bit, noise, verdict, monkeypatch):
    monkeypatch.setattr(leakage, "spin_ns", lambda: 10)
    rng, curve, taken = random.Random(1), get_curve("B-163"), Examination()

    def time_of(call):
        scalar = int.from_bytes(call.scalar)
        assert 0 < scalar < curve.order
        return 10_000 + per_bit * scalar.bit_length() + 10 * call.spins + rng.randrange(noise)

    examination.examine(Run(seed=1), "", lambda calls: [*map(time_of, calls)], curve, 50, taken)
    assert (taken.samples, examination.judge(taken).verdict) == (50, verdict)


@pytest.mark.slow
def test_a_real_target_is_timed_and_each_verdict_has_its_exit_status():
    ran = command("leak", "--target", "mine.py:sleeps_for_odd", "--samples", 4, "--json")
    assert (ran.exit_code, json.loads(ran.stdout)["verdict"]) == (5, "cannot tell")
    saved = results.load(Path("ecmsg-results/leak/leak.json"))
    parity = saved.data.times.checks["parity"]
    assert all(ns >= 1e7 * odd for odd, ns in zip(parity.classes, parity.nanoseconds, strict=True))
    for leaking, status in (({"planted"}, 0), ({"weight"}, 4)):
        saved.data.times = made_up(leaking)
        assert command("--from", results.save(saved, Path())).exit_code == status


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
