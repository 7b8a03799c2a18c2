import math
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ecmsg.analysis.algorithms import logarithm
from ecmsg.analysis.algorithms.coordinates import AffineGroup
from ecmsg.analysis.algorithms.fields import IntField
from ecmsg.analysis.algorithms.toy import factorise, finite_points, order_of, toy_group
from ecmsg.curves import custom_curve
from ecmsg.curves.modular import is_prime

PRIME = toy_group(10, random.Random(1), is_prime)
WITH_A_PRIME_POWER = toy_group(12, random.Random(1), lambda order: order % 24 == 0)


def solve(attack, toy, k):
    group = AffineGroup(IntField(toy.curve.p), toy.curve.a)
    return attack(group, toy.generator.affine, (k * toy.generator).affine, toy.order)


@pytest.mark.parametrize(
    ("attack", "toy"),
    [
        (logarithm.exhaustive_search, PRIME),
        (logarithm.baby_step_giant_step, PRIME),
        (logarithm.pollard_rho, PRIME),
        (logarithm.pohlig_hellman, PRIME),
        (logarithm.pohlig_hellman, WITH_A_PRIME_POWER),
    ],
)
@given(k=st.integers(-3, 5000))
def test_each_attack_finds_the_logarithm(attack, toy, k):
    assert solve(attack, toy, k) == k % toy.order


@pytest.mark.parametrize(
    "curve", [custom_curve(5, 1, 1), custom_curve(179, 2, 7), custom_curve(101, A=6)]
)
def test_orders_are_those_found_by_counting(curve):
    points = finite_points(curve)
    field = range(curve.p)
    assert points == [(x, y) for x in field for y in field if curve.contains(x, y)]
    for point in (curve.point(*xy) for xy in points[:25]):
        multiple, order = point, 1
        while not multiple.is_infinity:
            multiple, order = multiple + point, order + 1
        assert order_of(point) == order


@given(n=st.integers(1, 10**7))
def test_factors_are_prime_and_complete(n):
    factors = list(factorise(n).elements())
    assert math.prod(factors) == n
    assert all(map(is_prime, factors))
