"""Each speed study's verdicts, on made-up samples: the claim, its opposite, and mere noise."""

import math
import random
from itertools import product
from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest

from ecmsg.analysis.frame import charts
from ecmsg.analysis.frame.study import Answer, Finding, Timing, Unsound
from ecmsg.analysis.studies import curves, ecdlp, multiplication, rsa
from ecmsg.analysis.studies.bignum import study as bignum
from ecmsg.analysis.studies.parallel import study as parallel
from ecmsg.curves import get_curve

YES, NO, OPEN = "reproduces", "does not reproduce", "is left open (cannot tell)"


@pytest.fixture(autouse=True)
def no_figures(monkeypatch):
    monkeypatch.setattr(charts, "panels", _panels)
    for name in ("log_scale", "legend_below"):
        monkeypatch.setattr(charts, name, lambda *_: None)


def _panels(columns=1, rows=1, **_):
    return None, [MagicMock() for _ in range(columns * rows)]


def said(section, data):
    return " ".join(block.text for block in section(data) if isinstance(block, Finding))


def timings(seconds, noise=0.02, count=8):
    """Samples around each case's time, spread evenly so that their median is that time."""
    spread = [math.exp(noise * (2 * i / (count - 1) - 1)) for i in range(count)]
    return [Timing(*case, [each * by for by in spread]) for case, each in seconds.items()]


@pytest.mark.parametrize(
    ("rsa_seconds", "noise", "keygen", "signing"),
    [
        (2, 0.02, YES, "ECC is faster at 'sign'"),
        (0.5, 0.02, NO, "RSA is faster at 'sign'"),
        (2, 1, OPEN, "cannot tell for 'sign'"),
    ],
)
def test_rsa(rsa_seconds, noise, keygen, signing):
    seconds = {
        (who, operation, strength): rsa_seconds if who == "RSA" else 1
        for who in ("RSA", "ECC", rsa._SHORT_KEYS)
        for operation in rsa._RSA_EXPONENTS
        for strength in (80, 112)
    }
    data = rsa.Data(timings(seconds, noise))
    assert f"key generation {keygen}" in said(rsa._key_generation, data)
    assert "Quoted, and not measured" in said(rsa._key_generation, data)
    assert signing in said(rsa._other_operations, data)


def test_rsas_answer_says_which_is_faster_at_what():
    costs = {"generate a key pair": 100, "sign": 1, "verify": 0.25}
    seconds = {("RSA", name, 128): costs.get(name, 1) for name in rsa._RSA_EXPONENTS}
    seconds |= {("ECC", name, 128): 1 for name in rsa._RSA_EXPONENTS}
    blocks = rsa._other_operations(rsa.Data(timings(seconds)))
    (answer,) = (block.text for block in blocks if isinstance(block, Answer))
    assert answer.endswith(
        "keys 100× faster, signs at a speed too close to call and verifies 4.00× slower."
    )


def every_case(subjects, operations, sizes):
    return {case: case[2] for case in product(subjects, operations, sizes)}


RSA_CASES = every_case(("RSA", "ECC", rsa._SHORT_KEYS), rsa._RSA_EXPONENTS, (80, 112, 128))
B_CURVES = {
    (f"B-{bits}", operation, bits): bits
    for bits in (163, 233, 283)
    for operation in curves._OPERATIONS
}


@pytest.mark.parametrize(
    ("section", "field", "seconds", "too_quick"),
    [
        (rsa._other_operations, "timings", RSA_CASES, ("RSA", "verify", 128)),
        (rsa._key_generation, "timings", RSA_CASES, ("ECC", "generate a key pair", 112)),
        (curves._every_curve, "operations", B_CURVES, ("B-283", "sign", 283)),
        (
            curves._key_length,
            "by_key_length",
            every_case(curves.MONTGOMERY_CURVES, curves._IMPLEMENTATIONS, (20, 40, 60, 80)),
            ("M-383", "textbook", 60),
        ),
        (
            bignum._integers,
            "timings",
            every_case(bignum._TYPES, ["multiply"], bignum.SIZES),
            ("bit arrays", "multiply", 512),
        ),
        (
            multiplication._one_scalar,
            "timings",
            every_case(multiplication._STORED, multiplication._SYSTEMS, (64, 160)),
            ("NAF", "Jacobian", 160),
        ),
        (
            ecdlp._real_curves,
            "additions",
            {(f"P-{bits}", "addition", bits): bits for bits in (192, 256, 521)},
            ("P-521", "addition", 521),
        ),
        (
            parallel._software_section,
            "timings",
            {("field", "multiplication", 163): 2, (parallel.PROJECTIVE, "addition", 163): 20},
            (parallel.PROJECTIVE, "addition", 163),
        ),
    ],
)
def test_times_in_an_impossible_order_are_called_unsound(section, field, seconds, too_quick):
    objection = next(section(SimpleNamespace(**{field: timings(seconds | {too_quick: 1})})))
    assert isinstance(objection, Unsound)
    assert "1.00 s for {} ({}, {} bits), which must".format(*too_quick) in objection.text
    assert "the worst of" not in objection.text


@pytest.mark.parametrize(
    ("textbook", "hardened", "verdict"),
    [
        (lambda size, bits: size * bits, lambda bits: bits % 3 + 99, YES),
        (lambda size, bits: bits / size, lambda bits: bits % 3 + 99, NO),
        (lambda size, bits: size * (bits % 3 + 99), lambda bits: bits % 3 + 99, NO),
        (lambda size, bits: bits, lambda bits: bits % 3 + 99, OPEN),
        (lambda size, bits: size * bits, lambda bits: bits, OPEN),
    ],
)
def test_figure_5(textbook, hardened, verdict):
    seconds = {}
    for size, name in enumerate(curves.MONTGOMERY_CURVES, 1):
        for bits in range(20, 180, 20):
            seconds[name, "textbook", bits] = textbook(size, bits)
            seconds[name, "hardened", bits] = hardened(bits)
    assert curves._figure_5(curves.Data(by_key_length=timings(seconds))) == verdict


@pytest.mark.parametrize(
    ("quick", "tabled", "noise", "fastest", "like_the_paper"),
    [
        ("P-256", 1, 0.02, "P-256 is the fastest", "1.04×: with a table for the key."),
        ("P-384", 9, 0.02, "P-384 is the fastest", "1.04×: none."),
        ("P-256", 1, 2, "cannot tell that it is the fastest", "cannot tell for a new public key"),
    ],
)
def test_curve_against_curve(quick, tabled, noise, fastest, like_the_paper):
    costs = dict.fromkeys(curves._OPERATIONS, 1) | {"verify": 5, curves._WITH_TABLE: tabled}
    seconds = {
        (name, operation, get_curve(name).field_bits): cost * (1 if name == quick else 2)
        for name in ("P-256", "P-384")
        for operation, cost in costs.items()
    }
    text = said(curves._every_curve, curves.Data(operations=timings(seconds, noise)))
    assert fastest in text
    assert like_the_paper in text


def multiplications(chain_seconds=1.0, noise=0.02, chain_additions=(247,) * 4):
    data, seconds = multiplication.Data("P-256", chain_record_bits={160: [9]}), {}
    for name in multiplication._STORED:
        is_chain = name == "golden-ratio chain"
        counts = {"additions": [*chain_additions], "doublings": [0] * 4}
        if not is_chain:
            counts = {"additions": [80] * 4, "doublings": [160] * 4}
        for system in multiplication._SYSTEMS:
            data.counts.append(multiplication.Counts(name, system, 160, counts))
            seconds[name, system, 160] = chain_seconds if is_chain else 1 - 0.2 * (name == "NAF")
    data.timings = timings(seconds, noise)
    return data


@pytest.mark.parametrize(
    ("seconds", "noise", "verdict", "winner"),
    [
        (0.5, 0.02, YES, "golden-ratio chain is fastest"),
        (2, 0.02, NO, "NAF is fastest"),
        (2, 1, OPEN, "cannot tell double-and-add from NAF"),
    ],
)
def test_the_golden_chains_speed(seconds, noise, verdict, winner):
    text = said(multiplication._one_scalar, multiplications(seconds, noise))
    assert f"faster {verdict}" in text
    assert winner in text


@pytest.mark.parametrize(
    ("additions", "table_2", "price"),
    [
        ((246, 247, 248, 247), YES, "beats double-and-add"),
        ((400, 401, 402, 400), NO, "loses to double-and-add"),
        ((200, 350, 220, 300), OPEN, "cannot tell for double-and-add"),
    ],
)
def test_the_golden_chains_counts(additions, table_2, price):
    text = said(multiplication._against_the_paper, multiplications(chain_additions=additions))
    assert f"table 2 {table_2}" in text
    assert price in text


@pytest.mark.parametrize(
    ("as_claimed", "count", "verdict"), [(True, 4, YES), (False, 4, NO), (True, 2, OPEN)]
)
def test_kultinovs_four_claims(as_claimed, count, verdict):
    points = [f"{a} {b}" for a in bignum._SYSTEMS for b in bignum._POINT_OPERATIONS]
    slow = {"affine multiplication", "affine doubling"} if as_claimed else {"affine addition"}
    seconds = {}
    for name in bignum._TYPES:
        cost = (3 if as_claimed else 0.3) if name == "bit arrays" else 1
        seconds |= {(name, each, 192): cost * (3 if each in slow else 1) for each in points}
        for operation in bignum.published.KULTINOV_INTEGER_SECONDS:
            for bits in bignum.SIZES:
                seconds[name, operation, bits] = cost * bits ** (1 if as_claimed else 3)
    steps = [bignum.Steps(*case, 1) for case in seconds]
    data = bignum.Data(None, steps, timings(seconds, count=count))
    text = said(bignum._integers, data) + said(bignum._points, data)
    for claim in ("are slower", "linear time", "Jacobian coordinates", "That"):
        assert f"{claim} {verdict}" in text


@pytest.mark.parametrize(
    ("rho", "search", "noise", "law", "smooth"),
    [
        (0.5, 1, 0.1, YES, "needs a large prime factor"),
        (0.1, 1, 0.1, NO, "cannot tell that small factors help"),
        (0.5, 1, 1, OPEN, ""),
        (0.5, 0.5, 0.1, OPEN, ""),
    ],
)
def test_the_square_root_law(rho, search, noise, law, smooth):
    rng = random.Random(1)
    powers = dict(zip(ecdlp._ATTACKS, (search, 0.5, rho, 0.1), strict=True))
    solved = [
        ecdlp.Solved(attack, "", n, n, int(99 * n**power * rng.lognormvariate(0, noise)) + 1, 1)
        for attack, power in powers.items()
        for n in (2**12, 2**18, 2**24) * 5
    ]
    text = said(ecdlp._growth, ecdlp.Data(solved))
    assert f"square-root law {law}" in text
    assert smooth in text


@pytest.mark.parametrize(
    ("repeated", "control", "words"),
    [(True, False, "gave away"), (False, False, "did not give"), (True, True, "cannot tell")],
)
def test_a_repeated_nonce(repeated, control, words):
    data = ecdlp.Data(nonce_reuse=ecdlp.NonceReuse("P-256", {}, repeated, control))
    assert words in said(ecdlp._repeated_nonce, data)
