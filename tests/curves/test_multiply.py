"""The fast, blinded path against double-and-add."""

import os
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ecmsg.curves import PRIME_CURVES, PrivateKey, PublicKey, get_curve, multiply, precompute
from ecmsg.curves.binary.curve import BinaryCurve
from ecmsg.curves.binary.field import BinaryField
from ecmsg.curves.curve import Subgroup
from ecmsg.curves.multiply import (
    Multiples,
    combine_public_scalars,
    multiply_generator,
    multiply_public_scalar,
    multiply_with_cofactor,
)
from ecmsg.curves.subgroup import has_prime_order
from ecmsg.curves.windows import FixedBase, regular_terms
from ecmsg.errors import InvalidPoint
from tests.curves.support import finite_points, with_largest_subgroup


def small_binary_curve():
    field = BinaryField(5, 2, 0)
    generator = 2 * finite_points(BinaryCurve("", field, 1, 1))[-1]
    return BinaryCurve("GF(32)", field, 1, 1, Subgroup(*generator.finite, order=11, cofactor=2))


SMALL_CURVES = {
    "a = -3": with_largest_subgroup(61, a=-3, b=3),
    "a = 0, h = 3": with_largest_subgroup(67, a=0, b=4),
    "any a, h = 12": with_largest_subgroup(71, a=2, b=2),
    "Mersenne, h = 4": with_largest_subgroup(127, a=-3, b=9),
    "Edwards, p = 5 mod 8": with_largest_subgroup(101, A=17),
    "Edwards, p = 1 mod 8": with_largest_subgroup(97, A=9),
    "Edwards, h = 16": with_largest_subgroup(101, A=12),
    "Montgomery without a complete form": with_largest_subgroup(101, A=6),
    "binary": small_binary_curve(),
}
small_curves = pytest.mark.parametrize("curve", SMALL_CURVES.values(), ids=SMALL_CURVES)


@pytest.mark.slow
@small_curves
def test_every_sum_on_a_small_curve(curve):
    group, points = curve.coordinates, [curve.infinity, *finite_points(curve)]
    lifted = [group.randomise(group.lift(P.affine) if P.affine else group.infinity) for P in points]
    addends = group.addends(lifted)
    for P, projective in zip(points, lifted, strict=True):
        assert group.affine(group.double(projective, 2)) == (4 * P).affine
        for Q, addend in zip(points, addends, strict=True):
            assert group.affine(group.add(projective, group.negate(addend))) == (P - Q).affine
            assert group.affine(group.add_all(projective, [addend] * 2)) == (P + Q + Q).affine


@pytest.mark.slow
@small_curves
def test_every_product_on_a_small_curve(curve):
    n, h = curve.order, curve.cofactor
    for P in finite_points(curve):
        assert has_prime_order(P) == (n * P).is_infinity
        expected, step = curve.infinity, h * P
        for k in range(n):
            assert multiply_with_cofactor(k, P) == expected
            expected += step
        assert multiply_public_scalar(h * n + 5, P) == 5 * P


@small_curves
def test_every_combination_on_a_small_curve_as_its_tables_grow(curve):
    n = curve.order
    multiples = [k * curve.generator for k in range(n)]
    key = Multiples(multiples[3])
    for u1 in range(n):
        for u2 in range(n):
            assert combine_public_scalars(u1, u2, key) == multiples[(u1 + 3 * u2) % n]
        assert multiply_generator(curve, u1) == multiples[u1]
        assert combine_public_scalars(u1, 1, Multiples(multiples[1])) == multiples[(u1 + 1) % n]


@pytest.mark.slow
@pytest.mark.parametrize("name", PRIME_CURVES)
@settings(max_examples=2)
@given(rng=st.randoms(use_true_random=True))
def test_fast_equals_double_and_add(name, rng):
    curve = get_curve(name)
    k, n, G = rng.randrange(1, curve.order), curve.order, curve.generator
    expected = k * G
    assert multiply_generator(curve, k) == expected
    assert multiply_public_scalar(k, G) == expected
    assert multiply_with_cofactor(k, G) == curve.cofactor * expected
    assert combine_public_scalars(n - k, 2, Multiples(expected)) == expected


@pytest.mark.parametrize("name", PRIME_CURVES)
def test_scalars_near_zero_and_the_order(name):
    curve = get_curve(name)
    n, G = curve.order, curve.generator
    for k in range(-40, 41):
        assert multiply_generator(curve, k % n) == k * G
    for k in (-17, -2, -1, 0, 1, 2, 17):
        assert multiply_with_cofactor(k % n, G) == curve.cofactor * k * G


@pytest.mark.parametrize("name", ["Curve25519", "M-221", "M-383", "M-511"])
def test_points_outside_the_subgroup(name):
    curve = get_curve(name)
    found = (curve.point(x, y) for x in range(2, 99) if (y := curve.solve_y(x)) is not None)
    torsion = (multiply_public_scalar(curve.order, point) for point in found)
    order_8 = next(point for point in torsion if not (4 * point).is_infinity)
    key, peer = PrivateKey.generate(curve), PrivateKey.generate(curve).public_key
    assert PublicKey(curve, peer.x, peer.y) == peer
    assert key.exchange(peer.point + order_8) == key.exchange(peer)
    for small in (i * order_8 for i in range(1, 8)):
        for point in (small, small + peer.point):
            with pytest.raises(InvalidPoint, match="not a multiple"):
                PublicKey(curve, point.x, point.y)
        with pytest.raises(InvalidPoint, match="small order"):
            key.exchange(small)


@pytest.mark.parametrize("name", ["Curve25519", "P-256"])
def test_secrets_take_the_same_operations_on_fresh_numbers(name, monkeypatch):
    curve = get_curve(name)
    precompute(curve)
    group, calls, operands = curve.coordinates, [], []

    def spy_on(method):
        original = getattr(group, method)

        def spy(point, *rest):
            calls.append((method, *(len(r) if isinstance(r, list) else 1 for r in rest)))
            operands.append(point)
            return original(point, *rest)

        monkeypatch.setattr(group, method, spy)

    for method in ("add", "add_all", "double", "affine"):
        spy_on(method)
    sequences, results = set(), []
    for k in (1, 1, 2**200, 2**250 - 1, curve.order - 1):
        calls.clear()
        multiply_with_cofactor(k, curve.generator)
        sequences.add(tuple(calls))
        results.append(operands[-1])
        multiply_generator(curve, k)
        results.append(operands[-1])
    assert len(sequences) == 1
    assert len(set(results)) == len(results)


@pytest.mark.parametrize("name", ["Curve25519", "P-256", "M-511"])
def test_the_split_is_positive_and_long_whatever_the_secret(name, monkeypatch):
    curve, parts = get_curve(name), []

    def spy(scalar, bits, row):
        parts.append((scalar, bits))
        return regular_terms(scalar, bits, row)

    monkeypatch.setattr(multiply, "regular_terms", spy)
    for secret in (1, 2, curve.order - 2, curve.order - 1):
        parts.clear()
        multiply_with_cofactor(secret, curve.generator)
        _, _, (quotient, bits) = parts
        assert 1 << (bits - 4) <= quotient < 1 << bits


def test_tables_are_built_only_for_points_that_are_used_again():
    key = Multiples(get_curve("P-192").generator)
    widths = [table.width if (table := key.use()) else 0 for _ in range(700)]
    assert widths == sorted(widths)
    assert Counter(widths).keys() == {0, 4, 6, 8}


@pytest.fixture
def take_blind():
    curve = get_curve("P-192")
    table = FixedBase(curve.coordinates, Multiples(curve.generator).base, curve.order, 4)
    generator = multiply._Generator(curve)
    return lambda: generator.take_blind(table).scalar


def test_threads_never_share_a_blind(take_blind):
    curve = get_curve("secp256k1")
    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(lambda _: take_blind(), range(2000)))) == 2000
        points = set(pool.map(lambda _: multiply_generator(curve, 77), range(200)))
    assert points == {77 * curve.generator}


def test_blinds_are_drawn_afresh_from_time_to_time(take_blind):
    n, blinds = get_curve("P-192").order, [take_blind() for _ in range(300)]
    assert sum(blinds[i + 1] != 2 * blinds[i] % n for i in range(299)) == 2


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_drops_its_parents_blind(take_blind):
    take_blind()
    reader, writer = os.pipe()
    if (child := os.fork()) == 0:
        try:
            os.write(writer, take_blind().to_bytes(24))
        finally:
            os._exit(0)
    os.close(writer)
    os.waitpid(child, 0)
    with os.fdopen(reader, "rb") as pipe:
        assert int.from_bytes(pipe.read()) not in (0, take_blind())
