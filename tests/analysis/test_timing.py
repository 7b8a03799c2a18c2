"""What the timing study concludes from made-up times, in which the truth is known."""

import math
import random
import signal

import pytest

from ecmsg.analysis.frame.steady import time_with_probe
from ecmsg.analysis.frame.study import Finding
from ecmsg.analysis.leakage import COMPARISONS
from ecmsg.analysis.studies.timing import classes, keys
from ecmsg.curves import get_curve

ORDER = get_curve("M-511").order
METHODS = ("double-and-add", "fixed delay", "ladder", "ecmsg, hardened")


def findings(section, data):
    return [block.text for block in section(data) if isinstance(block, Finding)]


def key_times(leaks, seed=1):
    """A quick run on a machine whose speed drifts. `leaks` maps a method to its extra seconds."""
    rng = random.Random(seed)
    data = keys.KeyTimes("M-511", 508, deadline_seconds=1, spread=True)
    for key in keys.spread_keys(ORDER, keys._QUICK_KEYS, rng):
        for method in METHODS:
            drift = rng.uniform(1, 2)
            cpu = drift * (rng.gauss(0.12, 0.005) + leaks.get(method, lambda key: 0)(key))
            wall = rng.gauss(1, 0.001) if method == "fixed delay" else cpu
            data.samples.append(
                keys.Sample(method, key.bit_count(), math.log2(key), wall, cpu, drift * 1e-4)
            )
    return data


def by_weight(key):
    return 0.0003 * key.bit_count()


PAPER = {"double-and-add": by_weight, "fixed delay": by_weight}


def test_the_papers_leak_is_found_and_the_delay_hides_it_from_the_wall_clock_only():
    data = key_times(PAPER)
    figure_6, delay = findings(keys.against_weight, data)
    assert figure_6.startswith("Figure 6 reproduces: over 24 keys")
    assert figure_6.endswith("None detected in: fixed delay, wall clock; ladder; ecmsg, hardened.")
    assert "0 keys overran it. On the wall clock: none detected. In CPU time: leak found" in delay
    (figure_7,) = findings(keys.against_size, data)
    assert figure_7.startswith("Figure 7 reproduces")
    assert figure_7.endswith("showed in no method.")


def test_the_quick_runs_keys_show_the_leak_on_any_seed():
    for seed in range(100):
        assert keys._series(key_times(PAPER, seed))["double-and-add"].verdict == "leak found"


def test_without_a_leak_the_paper_is_not_confirmed_and_one_of_ours_is_not_hidden():
    figure_6, _ = findings(keys.against_weight, key_times({"ecmsg, hardened": by_weight}))
    assert figure_6.startswith("Figure 6 is not confirmed")
    quiet = figure_6.partition("None detected in: ")[2]
    assert quiet == "double-and-add; fixed delay, wall clock; fixed delay, CPU time; ladder."


def test_a_leak_that_rises_and_falls_with_the_weight_is_found():
    data = key_times({"ladder": lambda key: -0.0003 * abs(key.bit_count() - 254)})
    assert keys._series(data)["ladder"].verdict == "leak found, as an arch"


def test_a_leak_of_the_keys_size_is_named():
    data = key_times({"double-and-add": lambda key: 0.05 * (math.log2(key) - 495)})
    (figure_7,) = findings(keys.against_size, data)
    assert figure_7.startswith("Figure 7 does not reproduce")
    assert figure_7.endswith("showed in double-and-add.")


@pytest.mark.parametrize(
    ("delayed", "verdict", "controls"),
    [
        ({"control"}, "none detected.", "hold:"),
        ({"control", "parity"}, "leak found in Signing (even against odd).", "hold:"),
        (set(), "none detected.", "do not hold"),
        ({"control", "null"}, "none detected.", "do not hold"),
    ],
)
def test_the_verdict_on_two_classes(delayed, verdict, controls, monkeypatch):
    monkeypatch.setattr(classes, "_growth_chart", lambda data: "a chart")
    rng, labels = random.Random(1), [0, 1] * 100

    def trial(name, comparison, implementation):
        times = [int(rng.gauss(1000, 10)) + 30 * label * (name in delayed) for label in labels]
        return classes.Trial("sign", comparison, implementation, labels, times)

    trials = [trial(name, name, "hardened") for name in COMPARISONS]
    data = classes.Trials("P-256", [trial("control", "weight", "textbook"), *trials])
    first, second = findings(classes.two_classes, data)
    assert first.startswith(f"The hardened path on P-256: {verdict}")
    assert second.startswith(f"The controls {controls}")


def test_calls_are_timed_where_there_is_no_alarm_signal(monkeypatch):
    monkeypatch.delattr(signal, "SIGALRM")
    monkeypatch.delattr(signal, "setitimer")
    calls = []
    assert time_with_probe(lambda: calls.append(1), times=3).probe_seconds > 0
    assert calls == [1, 1, 1]
