import pytest
from hypothesis import given
from hypothesis import strategies as st

from ecmsg.curves import BINARY_CURVES, get_curve
from ecmsg.curves.binary.field import BinaryField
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


def test_a_small_field_exhaustively():
    field = BinaryField(7, 1, 0)
    for f in range(1, 128):
        assert field.multiply(f, field.stein_inverse(f)) == 1
        assert field.multiply(f, field.euclid_inverse(f)) == 1
        assert field.square(field.square_root(f)) == f
        roots = [t for t in range(128) if field.square(t) ^ t == f]
        assert field.solve_quadratic(f) in (roots or [None])
    for invert in (field.euclid_inverse, field.stein_inverse):
        with pytest.raises(InvalidInput):
            invert(0)
