import pytest
from hypothesis import given
from hypothesis import strategies as st

from ecmsg.curves import BINARY_CURVES, get_curve
from ecmsg.curves.binary.field import BinaryField
from ecmsg.curves.binary.polynomials import euclid_steps, is_irreducible
from ecmsg.errors import InvalidInput


def schoolbook_product(f, g, polynomial):
    product = 0
    for bit in range(f.bit_length()):
        product ^= (f >> bit & 1) * g << bit
    while (excess := product.bit_length() - polynomial.bit_length()) >= 0:
        product ^= polynomial << excess
    return product


@pytest.mark.parametrize("name", BINARY_CURVES)
@given(rng=st.randoms(use_true_random=True))
def test_products_and_inverses(name, rng):
    field = get_curve(name).field
    f, g = rng.randrange(1, 1 << field.m), rng.getrandbits(field.m)
    assert field.multiply(f, g) == schoolbook_product(f, g, field.polynomial)
    assert field.square(f) == field.multiply(f, f)
    assert field.multiply(f, field.euclid_inverse(f)) == 1
    assert field.stein_inverse(f) == field.euclid_inverse(f)


def test_irreducible_polynomials_are_as_many_as_gauss_counted():
    counts = [sum(map(is_irreducible, range(1 << m, 2 << m))) for m in range(2, 9)]
    assert counts == [1, 2, 3, 6, 9, 18, 30]


@pytest.mark.parametrize("m", [2, 4, 6, 7])
def test_a_small_field_exhaustively(m):
    field = BinaryField(m, 1, 0)
    for f in range(1, 1 << m):
        assert [*euclid_steps(f, field)][-1].coefficient == field.euclid_inverse(f)
        assert field.multiply(f, field.stein_inverse(f)) == 1
        assert field.multiply(f, field.euclid_inverse(f)) == 1
        assert field.square(field.square_root(f)) == f
        roots = [t for t in range(1 << m) if field.square(t) ^ t == f]
        assert field.solve_quadratic(f) in (roots or [None])
    for invert in (field.euclid_inverse, field.stein_inverse):
        with pytest.raises(InvalidInput):
            invert(0)
