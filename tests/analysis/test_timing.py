"""What the timing study concludes from made-up times, in which the truth is known."""

import math
import random
import signal

import pytest

from ecmsg.analysis.frame.steady import time_with_probe
from ecmsg.analysis.frame.study import Finding
from ecmsg.analysis.studies.timing import classes, keys, summary
from ecmsg.curves import get_curve
from tests.analysis.made_up import made_up

ORDER = get_curve("M-511").order
METHODS = ("double-and-add", "fixed delay", "ladder", "ecmsg, hardened")


def findings(section, data):
    return [block.text for block in section(data) if isinstance(block, Finding)]


def key_times(leaks, seed=1, wall_noise=0.0, delayed=True, noise=0.005, count=keys._QUICK_KEYS):
    """A quick run on a machine whose speed drifts. `leaks` maps a method to its extra seconds."""
    rng = random.Random(seed)
    data = keys.KeyTimes("M-511", 508, deadline_seconds=1, spread=True)
    for key in keys.spread_keys(ORDER, count, rng):
        for method in METHODS:
            drift = rng.uniform(1, 2)
            cpu = drift * (rng.gauss(0.12, noise) + leaks.get(method, lambda key: 0)(key))
            wall = cpu / drift + wall_noise * rng.random()
            if method == "fixed delay" and delayed:
                wall = rng.gauss(1 + wall_noise, 0.001)
            data.samples.append(
                keys.Sample(method, key.bit_count(), math.log2(key), wall, cpu, drift * 1e-4)
            )
    return data


def by_weight(key):
    return 0.0003 * key.bit_count()


PAPER = {"double-and-add": by_weight, "fixed delay": by_weight}


@pytest.fixture(autouse=True)
def no_scatter_plots(monkeypatch):
    monkeypatch.setattr(keys, "_grid", lambda *_, **__: "a chart")


@pytest.mark.parametrize(
    ("wall_noise", "delayed", "verdict"),
    [
        (0, True, "no trend"),
        (0, False, "leak found"),
        (2, True, "cannot tell"),
        (2, False, "cannot tell"),
    ],
)
def test_the_delay_is_judged_against_an_undelayed_control(wall_noise, delayed, verdict):
    data = key_times(PAPER, wall_noise=wall_noise, delayed=delayed)
    verdicts = keys.papers_verdicts(data)
    assert verdicts["fixed delay", "wall"] == verdict
    assert verdicts["fixed delay", "cpu"] == "leak found"


@pytest.mark.parametrize(
    ("data", "verdict"),
    [
        (key_times(PAPER), "reproduces"),
        (key_times({}, noise=0.0005), "does not reproduce"),
        (key_times(PAPER, count=6), "is left open"),
        (key_times(PAPER, noise=0.05), "is left open"),
        (key_times(dict.fromkeys(METHODS, by_weight)), "is left open"),
    ],
)
def test_figure_6(data, verdict):
    assert findings(keys.against_weight, data)[0].startswith(f"Figure 6 {verdict}")


@pytest.mark.parametrize(
    ("per_log", "options", "verdict"),
    [
        (0, {"count": 100}, "reproduces"),
        (0.05, {}, "does not reproduce"),
        (0.002, {}, "is left open"),
        (0, {"count": 100, "noise": 0.2}, "is left open"),
    ],
)
def test_figure_7(per_log, options, verdict):
    leaks = {"double-and-add": lambda key: by_weight(key) + per_log * (math.log2(key) - 495)}
    (figure_7,) = findings(keys.against_size, key_times(leaks, **options))
    assert figure_7.startswith(f"Figure 7 {verdict}")


def test_what_the_leak_is_worth():
    (worth,) = findings(keys.key_space, key_times(PAPER, count=200))
    assert float(worth.split("±")[1].split(",")[0]) == pytest.approx(0.005 / 0.0003, rel=0.2)
    assert "C(508, 220) ≈ 2^496.6" in worth
    assert "those leaks add up" in worth
    assert "cannot tell" in findings(keys.key_space, key_times({}))[0]


@pytest.mark.slow
def test_the_quick_runs_keys_show_the_leak_on_any_seed():
    for seed in range(100):
        assert keys._series(key_times(PAPER, seed))["double-and-add"].verdict == "leak found"


def test_a_leak_of_ours_is_not_hidden_and_silence_needs_a_control():
    series = keys._series(key_times({"ecmsg, hardened": by_weight}))
    assert series.pop("ecmsg, hardened").verdict == "leak found"
    assert {points.verdict for points in series.values()} == {"cannot tell"}


def test_a_leak_that_rises_and_falls_with_the_weight_is_found():
    data = key_times({"ladder": lambda key: -0.0003 * abs(key.bit_count() - 254)})
    assert keys._series(data)["ladder"].verdict == "leak found, as an arch"


@pytest.mark.parametrize(
    ("undelayed", "delayed", "verdict"),
    [
        ({"weight"}, set(), "none detected"),
        ({"weight"}, {"weight"}, "leak found"),
        (set(), set(), "cannot tell"),
    ],
)
def test_the_sharper_test_of_the_delay_needs_the_undelayed_leak(undelayed, delayed, verdict):
    planted = {"double-and-add": undelayed, "fixed delay": delayed, "ladder": {"short"}}
    examinations = {name: made_up({"planted", *leaks}) for name, leaks in planted.items()}
    judged = classes.judgements(classes.Examinations("P-256", examinations))
    assert judged["fixed delay", "wall"].verdict == verdict
    assert judged["ladder", "cpu"].reason.startswith("short against full length")


@pytest.mark.parametrize(
    ("textbook", "signing", "ecdh", "answer"),
    [
        ("weight", "planted", "planted", "and none was detected in ecmsg's hardened path."),
        ("weight", "slowest", "planted", "a leak was found in ecmsg's hardened signing."),
        ("weight", "planted", "null", "path, though this run cannot tell for hardened ECDH."),
        ("weight", "null", "null", "and this run cannot tell for ecmsg's hardened path."),
        ("planted", "planted", "planted", "it missed even double-and-add's leak."),
    ],
)
def test_one_headline_and_a_verdict_for_each_experiment_and_clock(textbook, signing, ecdh, answer):
    examinations = {
        "double-and-add": made_up({textbook}),
        "fixed delay": made_up({"planted"}, {"weight"}),
        "hardened signing": made_up({signing}),
        "hardened ECDH": made_up({ecdh}),
    }
    data = classes.Examinations("P-256", examinations)
    headline, table = summary.verdicts(key_times(PAPER), data)
    assert headline.text.endswith(answer)
    assert table.header == ("Experiment", "Clock", "Verdict")
    assert len({row[:2] for row in table.rows}) == 2 * (2 + len(examinations))
    assert ("Two classes, fixed delay", "CPU", "leak found") in table.rows


def test_calls_are_timed_where_there_is_no_alarm_signal(monkeypatch):
    monkeypatch.delattr(signal, "SIGALRM")
    monkeypatch.delattr(signal, "setitimer")
    calls = []
    assert time_with_probe(lambda: calls.append(1), times=3).probe_seconds > 0
    assert calls == [1, 1, 1]
