"""The statistics, on synthetic samples with and without a planted difference."""

import math
import random
import signal
import time
from functools import partial

import pytest
from scipy import stats

from ecmsg.analysis.frame.stats import power_law, trend
from ecmsg.analysis.frame.steady import time_with_probe
from ecmsg.analysis.frame.study import Run, Timing, medians
from ecmsg.analysis.frame.verdicts import Verdict, median_ratio
from ecmsg.analysis.frame.wording import duration, listing, number
from ecmsg.analysis.leakage.measurement import THRESHOLD, Measurement, smallest_visible_ns


def test_a_trend_agrees_with_scipy():
    rng = random.Random(1)
    xs = [rng.gauss(0, 1) for _ in range(50)]
    ys = [3 + 0.5 * x + rng.gauss(0, 1) for x in xs]
    ours, line, pearson = trend(xs, ys), stats.linregress(xs, ys), stats.pearsonr(xs, ys)
    assert (ours.slope, ours.r) == pytest.approx((line.slope, line.rvalue))
    assert ours.t == pytest.approx(line.slope / line.stderr)
    assert (ours.r_low, ours.r_high) == pytest.approx(pearson.confidence_interval(0.95))
    residuals = [y - ours.at(x) for x, y in zip(xs, ys, strict=True)]
    assert ours.scatter == pytest.approx(math.sqrt(sum(r * r for r in residuals) / 48))


def test_a_power_law_is_recovered():
    assert power_law([1, 4, 100], [3, 6, 30]) == pytest.approx((3, 0.5))


def test_a_sample_taken_at_half_speed_is_rescaled():
    slow = Timing("slow", "", 0, seconds=[2.0], probe_seconds=[0.2])
    usual = Timing("usual", "", 0, seconds=[1.0, 1.0], probe_seconds=[0.1, 0.1])
    assert [*medians([slow, usual]).values()] == pytest.approx([1.0, 1.0])


def test_a_race_times_quick_calls_warm(monkeypatch):
    """As with RSA, a call costs 200 µs more if other work has run since the last."""
    now, last = 0, None

    def work(microseconds):
        nonlocal now, last
        now += 1000 * (microseconds + 200 * (last != microseconds))
        last = microseconds

    monkeypatch.setattr(time, "thread_time_ns", lambda: now)
    monkeypatch.delattr(signal, "SIGALRM")  # A probe between the calls would read this clock.
    costs, timings = (48, 114, 1500), []
    Run(seed=1).race("", {("", "", us): partial(work, us) for us in costs}, 5, timings)
    for timing, microseconds in zip(timings, costs, strict=True):
        assert timing.seconds == pytest.approx([microseconds / 1e6] * 5)


def test_the_probe_stops_when_the_call_fails():
    handler = signal.getsignal(signal.SIGALRM)
    with pytest.raises(ZeroDivisionError):
        time_with_probe(lambda: 1 / 0)
    assert signal.getitimer(signal.ITIMER_REAL) == (0, 0)
    assert signal.getsignal(signal.SIGALRM) == handler


def test_the_probe_outlasts_a_cpu_clock_that_stands_still(monkeypatch):
    monkeypatch.setattr(time, "thread_time_ns", lambda: 7)
    assert time_with_probe(lambda: None).probe_seconds > 0


def measurement(rng, difference):
    classes = rng.sample([0, 1] * 200, 400)
    times = [round(rng.gauss(100_000, 1000)) + difference * class_ for class_ in classes]
    return Measurement(classes, times)


@pytest.mark.parametrize("difference", [0, 300])
def test_the_smallest_visible_difference_is_about_the_threshold_in_standard_errors(difference):
    smallest = smallest_visible_ns(measurement(random.Random(4), difference))
    assert smallest == pytest.approx(THRESHOLD * 1000 * math.sqrt(2 / 200), rel=0.5)


@pytest.mark.parametrize("count", [2, 4, 9, 60])
def test_equal_cases_are_seldom_called_unequal(count):
    rng = random.Random(count)
    draws = [[rng.lognormvariate(0, 0.3) for _ in range(count)] for _ in range(1000)]
    ratios = map(median_ratio, draws[::2], draws[1::2])
    sure = [ratio.interval.judge(above=1) != Verdict.CANNOT_TELL for ratio in ratios]
    assert sum(sure) < 0.05 * len(sure)


def test_wording():
    values = (0.012345, 9.999, 1234.5, 2e12)
    assert [*map(number, values)] == ["0.0123", "10.0", "1,230", "2e+12"]
    assert [*map(duration, (2.5e-8, -0.0042, 90))] == ["25.0 ns", "-4.20 ms", "1.50 min"]
    assert [listing("abc"[:size]) for size in range(4)] == ["none", "a", "a and b", "a, b and c"]
