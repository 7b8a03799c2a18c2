"""Each multiplication, in each coordinate system, against the core's double-and-add."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ecmsg.analysis.algorithms import golden, scalar
from ecmsg.analysis.algorithms.coordinates import (
    AffineGroup,
    ChudnovskyGroup,
    JacobianGroup,
    weierstrass_model,
)
from ecmsg.analysis.algorithms.fields import CountingField, IntField
from ecmsg.analysis.algorithms.toy import finite_points
from ecmsg.curves import custom_curve, get_curve

SYSTEMS = [AffineGroup, JacobianGroup, ChudnovskyGroup]
METHODS = [
    scalar.double_and_add,
    scalar.naf,
    scalar.fixed_window,
    scalar.window_naf,
    scalar.ladder,
    scalar.continued_fraction,
    golden.golden_chain,
]
P192 = get_curve("P-192")
TINY = custom_curve(23, 1, 1)  # 28 points, so scalars meet infinity and a point of order 2.
scalars = st.integers(0, 2**96 - 1)


@given(system=st.sampled_from(SYSTEMS), k=scalars)
def test_every_method_agrees_with_the_core(system, k):
    group = system(IntField(P192.p), P192.a)
    expected = (k * P192.generator).affine
    for method in METHODS:
        assert group.lower(method(group, k, group.lift(P192.generator.finite))) == expected
    assert group.lower(scalar.LimLeeComb(group, P192.generator.finite, 96).multiply(k)) == expected


@given(system=st.sampled_from(SYSTEMS), u=scalars, v=scalars, d=st.integers(-2, 5).filter(bool))
def test_every_double_multiplication_agrees_with_the_core(system, u, v, d):
    group, G = system(IntField(P192.p), P192.a), P192.generator
    P, Q, expected = group.lift(G.finite), group.lift((d * G).finite), ((u + v * d) * G).affine
    for method in (scalar.shamir, scalar.interleave, scalar.separately):
        assert group.lower(method(group, u, P, v, Q)) == expected


@pytest.mark.parametrize("system", SYSTEMS)
def test_every_point_of_a_tiny_curve(system):
    group = system(IntField(TINY.p), TINY.a)
    for point in finite_points(TINY):
        comb = scalar.LimLeeComb(group, point, 5)
        for k in range(30):
            products = [method(group, k, group.lift(point)) for method in METHODS]
            found = {group.lower(product) for product in [*products, comb.multiply(k)]}
            assert found == {(k * TINY.point(*point)).affine}


@pytest.mark.parametrize(
    ("system", "addition", "mixed", "doubling"),
    [
        (AffineGroup, (2, 1, 1), (2, 1, 1), (2, 2, 1)),
        (JacobianGroup, (12, 4, 0), (8, 3, 0), (4, 6, 0)),
        (ChudnovskyGroup, (11, 3, 0), (8, 3, 0), (5, 6, 0)),
    ],
)
def test_formulas_cost_what_the_textbooks_say(system, addition, mixed, doubling):
    field = CountingField(P192.p)
    group = system(field, P192.a)
    G = group.lift(P192.generator.finite)
    P, Q = group.double(G), group.double(group.double(G))

    def cost(operation, *points):
        field.counts.clear()
        operation(*points)
        return tuple(field.counts[kind] for kind in "MSI")

    assert cost(group.add, P, Q) == addition
    assert cost(group.add, P, G) == mixed
    assert cost(group.double, P) == doubling


@given(k=st.integers(2**40, 2**512))
def test_the_golden_chain_rebuilds_its_scalar_with_small_fixes(k):
    a, b, fixes = golden.plan(k)
    for fix in fixes:
        a, b = a + b + fix, a
    assert a == k
    assert max(map(abs, fixes)) <= golden.TABLE_SIZE


def test_the_comb_refuses_a_scalar_that_it_would_cut_short():
    comb = scalar.LimLeeComb(AffineGroup(IntField(P192.p), P192.a), P192.generator.finite, 16)
    with pytest.raises(ValueError, match="longer"):
        comb.multiply(2**16)


def test_the_weierstrass_model_is_the_same_group():
    curve = get_curve("Curve25519")
    model, generator = weierstrass_model(curve)
    assert model.contains(*generator.finite)
    assert (12345 * generator).y == (12345 * curve.generator).y
