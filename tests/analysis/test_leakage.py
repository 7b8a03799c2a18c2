"""The leak detector, on made-up clocks, so that no test depends on real time."""

import random
from itertools import count

import pytest
from scipy.stats import ttest_ind

from ecmsg.analysis import leakage
from ecmsg.curves import get_curve
from ecmsg.curves.prime import PrimeCurve
from ecmsg.errors import InvalidInput

CURVE = get_curve("P-192")


def test_welch_t_agrees_with_scipy():
    first, second = [3, 5, 4, 9, 7], [10, 12, 9, 30]
    expected = ttest_ind(first, second, equal_var=False).statistic
    assert leakage.welch_t(first, second) == pytest.approx(expected)


@pytest.mark.parametrize("shift", [0, 5])
def test_cropping_finds_a_small_leak_under_rare_large_noise(shift):
    rng = random.Random(1)
    classes = [rng.randrange(2) for _ in range(2000)]
    times = [int(rng.gauss(1000 + shift * c, 10)) + 10**6 * (rng.random() < 0.02) for c in classes]
    measurement = leakage.Measurement(classes, times)
    assert abs(measurement.t_by_crop()[1.0]) < leakage.THRESHOLD
    assert measurement.leaks == bool(shift)


def test_the_classes_differ_as_named():
    def draw(comparison):
        sources = leakage.scalar_classes(CURVE.order, comparison, random.Random(1))
        return [{source() for _ in range(50)} for source in sources]

    low, high = draw("weight")
    assert {k.bit_length() for k in low | high} == {191}
    assert max(map(int.bit_count, low)) * 6 < min(map(int.bit_count, high))
    short, full = draw("short")
    assert max(short).bit_length() + 16 <= min(full).bit_length()
    assert [{k & 1 for k in scalars} for scalars in draw("parity")] == [{0}, {1}]
    assert [len(scalars) for scalars in draw("fixed") + draw("null")] == [1, 50, 50, 50]


@pytest.mark.parametrize("operation", leakage.OPERATIONS)
def test_a_clock_that_counts_additions_catches_double_and_add(operation, monkeypatch):
    ticks, add = count(), PrimeCurve.add
    monkeypatch.setattr(PrimeCurve, "add", lambda *arguments: (next(ticks), add(*arguments))[1])
    options = {"samples": 3, "clock": ticks.__next__}
    textbook = leakage.measure(CURVE, operation, "weight", implementation="textbook", **options)
    assert textbook.leaks
    by_time = sorted(zip(textbook.nanoseconds, textbook.classes, strict=True))
    assert [class_ for _, class_ in by_time] == [0, 0, 0, 1, 1, 1]
    assert set(leakage.measure(CURVE, operation, "weight", **options).nanoseconds) == {1}


def test_too_few_samples():
    with pytest.raises(InvalidInput):
        leakage.measure(CURVE, "sign", "null", 1)
