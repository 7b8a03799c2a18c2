"""Each slow integer type against Python's int."""

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from ecmsg.analysis.studies.bignum.digits import (
    BitArithmetic,
    DecimalArithmetic,
    DigitField,
    is_less,
)
from ecmsg.analysis.studies.delayed_carry.barrett import Barrett, WordField
from ecmsg.analysis.studies.delayed_carry.words import Delayed, Propagating

# Runs of ones and of nines make carries travel the whole length.
naturals = st.one_of(
    st.integers(0, 2**200),
    st.builds(lambda bits, less: 2**bits - less, st.integers(0, 200), st.integers(0, 1)),
    st.builds(lambda places, less: 10**places - less, st.integers(0, 60), st.integers(0, 1)),
)
integers = st.one_of(naturals, naturals.map(lambda value: -value))
digit_types = pytest.mark.parametrize("kind", [DecimalArithmetic, BitArithmetic])
word_types = pytest.mark.parametrize("kind", [Propagating, Delayed])
word_sizes = st.sampled_from([32, 64])


@digit_types
@given(a=naturals, b=naturals)
@example(a=15, b=15)  # The thesis's algorithm 1 gives 40.
@example(a=6, b=3)  # Its algorithm 7 gives 1 remainder 3.
def test_digit_arrays_agree_with_int(kind, a, b):
    numbers = kind()
    x, y = numbers.encode(a), numbers.encode(b)
    assert numbers.decode(x) == a
    assert numbers.add(x, y) == numbers.encode(a + b)
    assert numbers.multiply(x, y) == numbers.encode(a * b)
    assert is_less(x, y) == (a < b)
    if a >= b:
        assert numbers.subtract(x, y) == numbers.encode(a - b)
    if b:
        assert numbers.divide(x, y) == (numbers.encode(a // b), numbers.encode(a % b))


@digit_types
def test_digit_arrays_refuse_what_they_cannot_hold(kind):
    numbers = kind()
    with pytest.raises(ValueError, match="negative"):
        numbers.subtract(numbers.encode(3), numbers.encode(4))
    with pytest.raises(ZeroDivisionError):
        numbers.divide(numbers.encode(3), numbers.encode(0))


def test_decimal_multiplication_takes_a_step_for_each_pair_of_digits():
    numbers = DecimalArithmetic()
    numbers.multiply(numbers.encode(12345), numbers.encode(678))
    assert numbers.steps == 15


@word_types
@given(bits=word_sizes, a=integers, b=integers, c=integers, shift=st.integers(0, 260))
def test_words_agree_with_int(kind, bits, a, b, c, shift):
    numbers = kind(bits)
    # Both operands arrive with their carries still pending, where the form allows that.
    x = numbers.add(numbers.encode(a - c), numbers.encode(c))
    y = numbers.subtract(numbers.encode(b + c), numbers.encode(c))
    for found, expected in [
        (numbers.add(x, y), a + b),
        (numbers.subtract(x, y), a - b),
        (numbers.multiply(x, y), a * b),
        (numbers.square(x), a * a),
        (numbers.shift_left(x, shift), a << shift),
        (numbers.shift_left(numbers.encode(a), shift), a << shift),
        (numbers.shift_right(x, shift), a >> shift),
    ]:
        assert numbers.settle(found) == numbers.encode(expected)
        assert numbers.decode(found) == expected
        assert all(abs(word) <= found.load << numbers.value_bits for word in found.words)
    assert numbers.compare(x, y) == (a > b) - (a < b)
    assert numbers.compare(x, numbers.encode(a)) == 0


@word_types
@given(bits=word_sizes, a=integers, b=naturals.filter(bool))
def test_barrett_agrees_with_divmod(kind, bits, a, b):
    numbers = kind(bits)
    barrett = Barrett(numbers, b, a.bit_length())
    assert tuple(map(numbers.decode, barrett.divide(numbers.encode(a)))) == divmod(a, b)
    assert numbers.decode(barrett.reduce(numbers.encode(a))) == a % b


@pytest.mark.parametrize("bits", [32, 64])
def test_delayed_words_never_outgrow_a_machine_word(bits):
    numbers = Delayed(bits)
    total = term = numbers.encode(2**521 - 1)
    for _ in range(300):
        total = numbers.add(total, term)
        assert max(total.words) < 2 ** (bits - 1)
    assert numbers.decode(total) == 301 * (2**521 - 1)


def test_only_the_ordinary_form_carries_when_it_adds():
    ordinary, delayed = Propagating(32), Delayed(32)
    for numbers in (ordinary, delayed):
        numbers.add(numbers.encode(2**224 - 1), numbers.encode(1))
    assert (ordinary.tally.sums, ordinary.tally.carries) == (7, 8)
    assert (delayed.tally.sums, delayed.tally.carries) == (8, 0)


@pytest.mark.parametrize(
    "make_field",
    [
        lambda p: DigitField(DecimalArithmetic(), p),
        lambda p: DigitField(BitArithmetic(), p),
        lambda p: WordField(Propagating(32), p),
        lambda p: WordField(Delayed(32), p),
    ],
    ids=["decimal", "bits", "propagating", "delayed"],
)
@given(p=st.sampled_from([179, 2**61 - 1]), a=naturals, b=naturals, exponent=st.integers(0, 99))
def test_fields_agree_with_int(make_field, p, a, b, exponent):
    field = make_field(p)
    x, y = field.encode(a), field.encode(b)
    assert field.decode(field.mul(field.add(x, y), field.sub(x, y))) == (a * a - b * b) % p
    assert field.decode(field.power(x, exponent)) == pow(a, exponent, p)
    assert field.is_zero(field.add(x, field.encode(-a)))
    if a % p:
        assert field.decode(field.inv(x)) == pow(a, -1, p)
