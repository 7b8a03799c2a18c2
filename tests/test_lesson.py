"""docs/lesson.md: its commands print what it shows, and its sums and answers are right."""

import re
import shlex
import subprocess
import sys

import pytest
from click.testing import CliRunner

from ecmsg.cli.crypto.analyze import analyze
from ecmsg.cli.crypto.curve import curve
from ecmsg.curves.custom import parse_curve
from ecmsg.curves.ecdsa import sign_with_nonce
from tests.test_docs import ROOT, blocks

PAGE = "docs/lesson.md"
TEXT = (ROOT / PAGE).read_text(encoding="utf-8").replace("−", "-")
SETTING, *STEPS = (
    step.partition("\n")[::2]
    for step in re.split(r"^\$ ", "".join(blocks(PAGE, "console")), flags=re.MULTILINE)[1:]
)
TOY = SETTING[0].removeprefix("TOY=")
CURVE = parse_curve(TOY)
G, n = CURVE.generator, CURVE.order
KEYS = range(1, n)


def run(line):
    program, *arguments = shlex.split(line.replace("$TOY", TOY), comments=True)
    if program == "python":
        return subprocess.check_output([sys.executable, *arguments], text=True)
    command = {"curve": curve, "analyze": analyze}[arguments[0]]
    result = CliRunner().invoke(command, arguments[1:], catch_exceptions=False)
    assert result.exit_code == int(line.partition("# exits with")[2] or 0), result.output
    return result.stdout


def follow(steps):
    """`…` stands for any text."""
    assert steps
    for line, shown in steps:
        printed = " ".join(run(line).split())
        for piece in re.split(r"…|\n", shown):
            assert piece.strip() in printed, line


def test_the_arithmetic(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    follow([step for step in STEPS if "analyze" not in step[0]])
    assert (tmp_path / "sum.png").exists()


@pytest.mark.slow
def test_the_measurements(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(blocks(PAGE, "python")[0])
    follow([step for step in STEPS if "analyze" in step[0]])


def numbers(text):
    return [int(digits) for digits in re.findall(r"-?[0-9]+", text)]


def nonces_of(d, e, r, s):
    return [k for k in KEYS if sign_with_nonce(CURVE, d, e, k) == (r, s)]


def test_the_lattice():
    x, y, *signed, largest = numbers(re.search(r"Suppose that(.*?)\n\n", TEXT, re.DOTALL)[1])
    (d,) = (d for d in KEYS if (d * G).affine == (x, y))
    (k1,), (k2,) = nonces_of(d, *signed[:3]), nonces_of(d, *signed[3:])
    assert max(k1, k2) <= largest
    (a1, b1), (a2, b2) = (
        (e * pow(s, -1, n) % n, r * pow(s, -1, n) % n) for e, r, s in (signed[:3], signed[3:])
    )
    slope = b2 * pow(b1, -1, n) % n
    start = (0, (a2 - slope * a1) % n)

    def less(first, times, second):
        return first[0] - times * second[0], first[1] - times * second[1]

    def shortened(longer, shorter):
        times = min(range(n), key=lambda times: abs(complex(*less(longer, times, shorter))))
        rest = less(longer, times, shorter)
        assert f"{longer} - {times}·{shorter} = {rest}" in TEXT
        return rest

    step = shortened((0, n), (1, slope))
    shortened((1, slope), step)
    assert less(start, 1, step) == (k1, k2)
    assert f"k₁ = {a1} + {b1}·d and k₂ = {a2} + {b2}·d" in TEXT
    assert f"k₂ = {start[1]} + {slope}·k₁" in TEXT
    assert f"{start} - {step} = {(k1, k2)}. So k₁ = {k1}, and d = {d}." in TEXT


def doubling(x, y):
    slope = (3 * x * x + CURVE.a) * pow(2 * y, -1, CURVE.p) % CURVE.p
    return [slope, *(2 * CURVE.point(x, y)).affine]


def shared_secret(xa, ya, xb, yb):
    (a,) = (a for a in KEYS if (a * G).affine == (xa, ya))
    return [a, *(a * CURVE.point(xb, yb)).affine]


def repeated_nonce(*signed):
    (found,) = (
        [k, d] for d in KEYS for k in nonces_of(d, *signed[:3]) if k in nonces_of(d, *signed[3:])
    )
    return found


def private_exponent(modulus, exponent):
    p, q = (factor for factor in range(2, modulus) if modulus % factor == 0)
    return [modulus, p, q, pow(exponent, -1, (p - 1) * (q - 1))]


def keys_by_their_steps(doublings, additions, x, y):
    counted = f"Doublings: {doublings}. Additions: {additions}."
    keys = [d for d in KEYS if counted in run(f"ecmsg curve mul {d} --curve $TOY -x")]
    return [*keys, *(d for d in keys if (d * G).affine == (x, y))]


def test_each_answer_solves_its_exercise():
    items = re.findall(r"^\d\. (.*)", TEXT.partition("## Exercises")[2], re.MULTILINE)
    solvers = (doubling, shared_secret, repeated_nonce, private_exponent, keys_by_their_steps)
    for solve, exercise, answer in zip(solvers, items[:5], items[5:], strict=True):
        assert solve(*numbers(exercise)) == numbers(answer), exercise
