"""Small curves, and the conformance vectors where a checkout has them beside it."""

import json
from pathlib import Path
from types import SimpleNamespace

import pytest

from ecmsg.curves import custom_curve

VECTORS = Path(__file__).resolve().parents[3] / "shared" / "vectors"


def vectors(name, curve=None):
    """Each vector with its inputs and expected values as attributes."""
    if not VECTORS.is_dir():
        pytest.skip("the NIST and RFC vectors are not beside this checkout")
    found = [
        SimpleNamespace(**vector, **vector["inputs"] | vector["expected"])
        for vector in json.loads((VECTORS / f"{name}.json").read_text())["vectors"]
        if curve in (None, vector["curve"])
    ]
    assert found
    return found


def numbers(*digits):
    return tuple(int(text, 16) for text in digits)


def finite_points(curve):
    """By trying every pair, so that it owes nothing to the square roots under test."""
    field = range(curve.field_size)
    return [curve.point(x, y) for x in field for y in field if curve.contains(x, y)]


def with_largest_subgroup(p, **coefficients):
    points = finite_points(custom_curve(p, **coefficients))
    count = len(points) + 1
    order = max(
        n for n in range(2, count + 1) if count % n == 0 and all(n % f for f in range(2, n))
    )
    multiples = (count // order * point for point in points)
    generator = next(point for point in multiples if not point.is_infinity)
    return custom_curve(
        p, **coefficients, generator=generator.finite, order=order, cofactor=count // order
    )
