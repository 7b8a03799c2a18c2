"""The statistics, on synthetic samples with and without a planted difference."""

import math
import random
import signal
import time

import pytest
from scipy import stats

from ecmsg.analysis.frame.stats import power_law, trend
from ecmsg.analysis.frame.steady import time_with_probe
from ecmsg.analysis.frame.study import Finding, Timing, medians
from ecmsg.analysis.frame.wording import duration, listing, number
from ecmsg.analysis.leakage import COMPARISONS, THRESHOLD, Measurement
from ecmsg.analysis.studies.timing import classes as timing_classes
from ecmsg.analysis.studies.timing import keys as timing_keys


def findings(blocks):
    return [block.text for block in blocks if isinstance(block, Finding)]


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


def test_the_probe_stops_when_the_call_fails():
    handler = signal.getsignal(signal.SIGALRM)
    with pytest.raises(ZeroDivisionError):
        time_with_probe(lambda: 1 / 0)
    assert signal.getitimer(signal.ITIMER_REAL) == (0, 0)
    assert signal.getsignal(signal.SIGALRM) == handler


def test_the_probe_outlasts_a_cpu_clock_that_stands_still(monkeypatch):
    monkeypatch.setattr(time, "thread_time_ns", lambda: 7)
    assert time_with_probe(lambda: None).probe_seconds > 0


def key_times(seconds_per_one_bit, spread=False, seed=2):
    """Only double-and-add's CPU time depends on the key, on a machine that drifts twofold."""
    rng = random.Random(seed)
    samples = []
    keys = [rng.getrandbits(508) for _ in range(300)]
    for key in timing_keys.spread_keys(2**508, 24, rng) if spread else keys:
        for method in ("double-and-add", "fixed delay", "ladder", "ecmsg, hardened"):
            leak = seconds_per_one_bit if method in ("double-and-add", "fixed delay") else 0
            slowness = rng.uniform(1, 2)
            cpu = slowness * (rng.gauss(0.1, 0.002) + leak * key.bit_count())
            wall = rng.gauss(0.4, 0.001) if method == "fixed delay" else cpu
            sample = (method, key.bit_count(), math.log2(key), wall, cpu, slowness * 1e-4)
            samples.append(timing_keys.Sample(*sample))
    return timing_keys.KeyTimes("M-511", 508, 0.4, samples, spread)


def test_a_planted_leak_of_the_weight_is_found_through_the_drift():
    data = key_times(2e-4)
    figure_6, delay = findings(timing_keys.against_weight(data))
    assert figure_6.startswith("Figure 6 reproduces")
    assert figure_6.endswith("None detected in: fixed delay, wall clock; ladder; ecmsg, hardened.")
    assert "On the wall clock: none detected. In CPU time: leak found" in delay
    (worth,) = findings(timing_keys.key_space(data))
    assert float(worth.split("±")[1].split(",")[0]) == pytest.approx(0.002 / 2e-4, rel=0.2)
    assert "C(508, 220) ≈ 2^496.6" in worth


def test_a_few_spread_keys_show_on_every_seed_a_leak_that_300_random_ones_barely_do():
    def double_and_add(**options):
        return timing_keys._series(key_times(6e-5, **options))["double-and-add"]

    assert double_and_add().by_weight.t < 2 * THRESHOLD
    for seed in range(30):
        points = double_and_add(spread=True, seed=seed)
        assert points.by_weight.t > 2 * THRESHOLD
        assert abs(points.by_log_key.t) < THRESHOLD


def test_a_leak_that_rises_and_falls_with_the_weight_is_found():
    data = key_times(0, spread=True)
    for sample in (sample for sample in data.samples if sample.method == "ladder"):
        sample.cpu_seconds *= 1 - abs(sample.weight - 254) / 500
    verdicts = {name: points.verdict for name, points in timing_keys._series(data).items()}
    assert verdicts.pop("ladder") == "leak found, as an arch"
    assert {*verdicts.values()} == {"none detected"}


def test_no_leak_of_the_weight_is_found_where_none_was_planted():
    figure_6, delay = findings(timing_keys.against_weight(key_times(0)))
    assert figure_6.startswith("Figure 6 is not confirmed")
    assert "leak found" not in delay


def trial(rng, comparison, implementation, difference):
    classes = rng.sample([0, 1] * 200, 400)
    times = [round(rng.gauss(100_000, 1000)) + difference * class_ for class_ in classes]
    return timing_classes.Trial("sign", comparison, implementation, classes, times)


@pytest.mark.parametrize(
    ("planted", "control", "verdict", "controls"),
    [
        ({}, 5000, ": none detected.", "controls hold"),
        (
            {"short": 1000},
            5000,
            "leak found in Signing (short against full length)",
            "controls hold",
        ),
        ({}, 0, ": none detected.", "do not hold"),
        ({"null": 1000}, 5000, ": none detected.", "do not hold"),
    ],
)
def test_the_verdict_follows_the_planted_difference(planted, control, verdict, controls):
    rng = random.Random(3)
    trials = [trial(rng, name, "hardened", planted.get(name, 0)) for name in COMPARISONS]
    data = timing_classes.Trials("P-256", [trial(rng, "weight", "textbook", control), *trials])
    found = findings(timing_classes.two_classes(data))
    assert verdict in found[0]
    assert controls in found[1]


@pytest.mark.parametrize("difference", [0, 300])
def test_the_smallest_visible_difference_is_about_the_threshold_in_standard_errors(difference):
    samples = trial(random.Random(4), "weight", "hardened", difference)
    smallest = timing_classes.smallest_visible_ns(Measurement(samples.classes, samples.nanoseconds))
    assert smallest == pytest.approx(THRESHOLD * 1000 * math.sqrt(2 / 200), rel=0.5)


def test_wording():
    values = (0.012345, 9.999, 1234.5, 2e12)
    assert [*map(number, values)] == ["0.0123", "10.0", "1,230", "2e+12"]
    assert [*map(duration, (2.5e-8, -0.0042, 90))] == ["25.0 ns", "-4.20 ms", "1.50 min"]
    assert [listing("abc"[:size]) for size in range(4)] == ["none", "a", "a and b", "a, b and c"]
