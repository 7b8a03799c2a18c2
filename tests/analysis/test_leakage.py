"""The leak detector, on made-up clocks, and the lines that secrets run. No test takes a time."""

import random
import sys
from pathlib import Path

import pytest
from scipy.stats import ttest_ind

from ecmsg.analysis.leakage.measurement import THRESHOLD, Measurement, welch_t
from ecmsg.analysis.leakage.operations import TEXTBOOK_OPERATIONS, operation_on_scalar
from ecmsg.analysis.leakage.scalars import scalar_classes
from ecmsg.curves import get_curve, multiply, windows
from ecmsg.errors import InvalidInput

CURVE = get_curve("P-192")
LIBRARY = str(Path(multiply.__file__).parent)


def test_welch_t_agrees_with_scipy():
    first, second = [3, 5, 4, 9, 7], [10, 12, 9, 30]
    expected = ttest_ind(first, second, equal_var=False).statistic
    assert welch_t(first, second) == pytest.approx(expected)


@pytest.mark.parametrize("shift", [0, 5])
def test_cropping_finds_a_small_leak_under_rare_large_noise(shift):
    rng = random.Random(1)
    classes = [rng.randrange(2) for _ in range(2000)]
    times = [int(rng.gauss(1000 + shift * c, 10)) + 10**6 * (rng.random() < 0.02) for c in classes]
    measurement = Measurement(classes, times)
    assert abs(measurement.t_by_crop()[1.0]) < THRESHOLD
    assert measurement.differs_by(1) == bool(shift)


def test_the_classes_differ_as_named():
    def draw(comparison):
        sources = scalar_classes(CURVE.order, comparison, random.Random(1))
        return [{source() for _ in range(50)} for source in sources]

    low, high = draw("weight")
    assert {k.bit_length() for k in low | high} == {191}
    assert max(map(int.bit_count, low)) * 6 < min(map(int.bit_count, high))
    short, full = draw("short")
    assert max(short).bit_length() + 16 <= min(full).bit_length()
    assert [{k & 1 for k in scalars} for scalars in draw("parity")] == [{0}, {1}]
    assert [len(scalars) for scalars in draw("fixed") + draw("null")] == [1, 50, 50, 50]


def lines_run(operation, secret):
    """Each line of the curve library that runs, in order."""
    lines, previous = [], sys.gettrace()

    def tracer(frame, event, _):
        if not frame.f_code.co_filename.startswith(LIBRARY):
            return None
        if event == "line":
            lines.append((frame.f_code, frame.f_lineno))
        return tracer

    sys.settrace(tracer)
    try:
        operation(secret)
    finally:
        sys.settrace(previous)
    return lines


def extreme_secrets(n):
    """The lightest, heaviest, shortest and longest, each even and odd, and one between."""
    top = 1 << (n.bit_length() - 2)
    evens = (2, 2**64, top, 2 * top - 2, n - 3, n // 3 & ~1)
    return [1, n - 1, *evens, *(k + 1 for k in evens)]


def traces(curve, operation, count=None):
    run = operation_on_scalar(curve, operation, "hardened")
    run(5), run(6)  # The first calls fill caches.
    return [lines_run(run, secret) for secret in extreme_secrets(curve.order)[:count]]


@pytest.fixture
def fresh_blinds(monkeypatch):
    """Blinds and tables are renewed by the count of calls. Here the count plays no part."""
    monkeypatch.setattr(multiply, "_BLIND_USES", 1)
    monkeypatch.setattr(multiply._Generator, "_widths", {2: 4})
    multiply.forget_tables()
    yield
    multiply.forget_tables()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "operations"),
    [
        ("Curve25519", "keygen sign ed25519 ed25519-whole ecdh keygen-no-table sign-no-table"),
        ("P-192", "keygen sign sign-whole ecdh keygen-no-table sign-no-table"),
        ("P-521", "ecdh"),
    ],
)
def test_every_secret_runs_the_same_lines(name, operations, fresh_blinds):
    for operation in operations.split():
        first, *others = traces(get_curve(name), operation)
        assert len({code.co_filename for code, _ in first}) >= 5
        assert [lines == first for lines in others] == [True] * 13, operation


def test_no_secret_near_zero_meets_a_special_case_of_the_addition():
    run = operation_on_scalar(CURVE, "ecdh", "hardened")
    secrets = [k % CURVE.order for k in range(-15, 16, 2)] * 4
    assert len({len(lines_run(run, secret)) for secret in secrets}) == 1


@pytest.mark.parametrize("operation", TEXTBOOK_OPERATIONS)
def test_the_trace_catches_double_and_add(operation):
    run = operation_on_scalar(CURVE, operation, "textbook")
    light, odd, heavy, short = (len(lines_run(run, k)) for k in (0x8000, 0x8001, 0xFFFF, 0x80))
    assert short < light < odd < heavy


def test_the_trace_catches_a_hardened_path_that_skips_zero_digits(monkeypatch):
    def skipping(scalar, bits, row):
        return windows.sparse_terms(scalar, row)

    monkeypatch.setattr(multiply, "regular_terms", skipping)
    first, second = traces(CURVE, "ecdh", count=2)
    assert first != second


def test_ed25519_has_only_its_own_curve():
    with pytest.raises(InvalidInput, match="no hardened ed25519 on P-192"):
        operation_on_scalar(CURVE, "ed25519", "hardened")
