"""Delayed carry in C against Python's integers, and the verdicts on its times."""

import platform
import random
import re
import shutil
from itertools import product

import pytest

from ecmsg.analysis.frame import report, results
from ecmsg.analysis.frame.study import Run, Unsound, WrongResult
from ecmsg.analysis.studies.delayed_carry import study
from ecmsg.analysis.studies.delayed_carry.compiled import measuring, problems, sections
from ecmsg.analysis.studies.delayed_carry.compiled.library import Batch, Library, find_compiler
from ecmsg.analysis.studies.delayed_carry.compiled.problems import Problem
from ecmsg.analysis.studies.delayed_carry.compiled.results import Compiled, Race, gain
from ecmsg.curves import get_curve
from ecmsg.curves.ecdsa import sign_with_nonce
from ecmsg.errors import EcmsgError
from tests.analysis.answers import answer_of

needs_compiler = pytest.mark.skipif(find_compiler() is None, reason="needs a C compiler")
# P-224 fills the delayed words to the last bit, and P-521 has the tallest columns.
BUILDS = [
    pytest.param(
        name, bits, delayed, marks=() if (name, bits) == ("P-224", 64) else pytest.mark.slow
    )
    for name, bits, delayed in product(("P-224", "P-521"), (32, 64), (False, True))
]


def assert_right(library, posed):
    for operation in posed[0]:
        wanted = [each[operation] for each in posed]
        batch = Batch(library, operation, wanted)
        batch.run(len(wanted))
        assert batch.answers() == [problem.answers for problem in wanted], operation


@pytest.mark.slow
@needs_compiler
@pytest.mark.parametrize(("name", "word_bits", "delayed"), BUILDS)
def test_the_c_agrees_with_python_at_the_extremes(name, word_bits, delayed):
    curve, rng = get_curve(name), random.Random(1)
    strict = ["-Wall", "-Wextra", "-Werror"]
    library = Library(find_compiler(), curve, word_bits, delayed=delayed, options=strict)
    p, n, ones = curve.p, curve.order, 2**curve.field_bits - 1
    values = [0, 1, 2**56 - 1, 2**64, rng.randrange(p), p - 1, p, ones]
    pairs = [(a, b) for a in values for b in values if a >= b]
    shifts = (1, problems.LONGEST_SHIFT)
    assert_right(library, [problems.integer_problems(p, *ab, s) for ab in pairs for s in shifts])
    keys = [(0, 0, 1), (n - 2, n - 1, n - 1), (ones << 64, rng.randrange(n), rng.randrange(n))]
    assert_right(library, [problems.ecdsa_problems(curve, *each) for each in keys])

    # With d = 1, verifying adds e/s·G to r/s·G: equal points if e = r, and opposite if e = -r.
    G, r = curve.generator.finite, (5 * curve.generator).x % n
    s = sign_with_nonce(curve, 1, r, 5).s
    verdicts = {(r, r, s): 1, (n - r, r, s): 0, (r + 1, r, s): 0, (r, 0, s): 0, (r, r, n): 0}
    assert_right(library, [{"verify": Problem((*G, *k), (v,))} for k, v in verdicts.items()])


@needs_compiler
@pytest.mark.slow
def test_only_the_settled_addition_hands_its_carries_on():
    curve = get_curve("P-192")
    library = Library(find_compiler(), curve, 64, delayed=True)
    posed = problems.integer_problems(curve.p, curve.p - 1, curve.p - 1, 1)
    for operation, is_settled in (("add", False), (problems.SETTLED, True)):
        batch = Batch(library, operation, [posed[operation]])
        batch.run(1)
        *_, total, _ = batch._memory[0]
        assert (max(total) < 2**56) == is_settled


@pytest.fixture
def run_study(monkeypatch, tmp_path):
    monkeypatch.setattr(study, "QUICK_CURVES", ("P-192",))
    monkeypatch.setattr(study, "_WORD_SIZES", (64,))

    def run():
        measured = results.measure("delayed-carry", Run(seed=1, quick=True, samples=4))
        loaded = results.load(results.save(measured, tmp_path))
        assert loaded == measured
        return loaded.data, report.draw(loaded, tmp_path)

    return run


@pytest.mark.slow
@needs_compiler
def test_the_study_times_every_operation(run_study):
    data, drawn = run_study()
    on_integers = 14 + (platform.machine() == "x86_64")
    assert len(data.compiled.races) == on_integers + 4
    assert data.compiled.results_checked == 3 * (on_integers * 32 + 4 * 8)
    assert answer_of(drawn).startswith("The paper's gain throughout ECDSA")
    assert re.search("with its carries pending.* with them settled", drawn.findings[0])
    assert [path.stem for path in drawn.figures] == [
        "delayed-carry-operations",
        "delayed-carry-gain",
    ]
    assert "<td>134 µs</td><td>1.01×</td>" in drawn.html  # Their verification on P-192.


@pytest.mark.slow
def test_without_a_compiler_it_counts_and_makes_no_claim_on_time(run_study, monkeypatch):
    monkeypatch.setattr(shutil, "which", lambda name: None)
    _, drawn = run_study()
    assert answer_of(drawn).startswith("Cannot tell")
    assert "apt-get install gcc" in answer_of(drawn)
    assert "from 9 products to 16" in drawn.findings[0]
    assert drawn.findings[1].endswith("left out P-224, P-256, P-384 and P-521.")


@pytest.mark.parametrize("script", ["#!/bin/sh\nexit 1", "#!/bin/sh\n", "not a program"])
def test_a_broken_compiler_gets_a_hint(script, run_study, monkeypatch, tmp_path):
    (tmp_path / "cc").write_text(script)
    (tmp_path / "cc").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(EcmsgError) as raised:
        run_study()
    assert raised.value.hint


@pytest.mark.slow
@needs_compiler
def test_a_wrong_result_stops_the_study(run_study, monkeypatch):
    wrong = {"add": [Problem((1, 1), (3,))]}
    monkeypatch.setattr(measuring, "random_problems", lambda curve, rng: wrong)
    with pytest.raises(WrongResult, match="compiled add"):
        run_study()


def planted(true_gain, *, layout=1.0, noise=0.005, rounds=60, bits=256):
    """Times on a machine whose speed changes twofold between rounds."""
    rng, race = random.Random(1), Race("sign", 32, bits)
    for _ in range(rounds):
        seconds = rng.uniform(1, 2)
        for samples, cost in ((race.ordinary, 1), (race.delayed, 1 / true_gain)):
            samples.append(seconds * cost * rng.lognormvariate(0, noise))
        race.control.append(seconds * layout * rng.lognormvariate(0, noise))
    return race


@pytest.mark.parametrize(
    ("races", "verdict"),
    [
        ([planted(1.02)], "ECDSA reproduces"),
        ([planted(0.98)], "ECDSA does not reproduce"),
        ([planted(1.02), planted(0.9, bits=192)], "ECDSA does not reproduce"),
        ([planted(1.0)], "cannot tell"),
        ([planted(1.02, noise=0.3)], "cannot tell"),
        ([planted(1.02, layout=1.04)], "cannot tell"),
        ([planted(0.98, layout=0.96)], "cannot tell"),
        ([planted(0.98), planted(1.2, layout=1.04, bits=192)], "cannot tell"),
        ([planted(1.25, rounds=2)], "cannot tell"),
    ],
)
def test_the_verdict_follows_the_samples_and_the_control(races, verdict):
    assert verdict in sections.judge(32, [(race, gain(race, races)) for race in races])


def test_two_samples_a_point_are_given_no_interval():
    races = [planted(1.25, rounds=2) for _ in sections.ECDSA]
    for race, operation in zip(races, sections.ECDSA, strict=True):
        race.operation = operation
    *_, table, _ = sections.ecdsa(Compiled("cc", 1, races))
    assert all("too few samples" in row[4] and row[6] == "cannot tell" for row in table.rows)


@pytest.mark.parametrize(("larger_takes", "objections"), [(3, 0), (0.5, 1)])
def test_a_larger_curve_that_signs_quicker_is_called_unsound(larger_takes, objections):
    races = [
        Race(operation, 32, bits, *[[larger_takes if slower else 1] * 4] * 3)
        for operation in sections.ECDSA
        for bits, slower in ((256, False), (384, True))
    ]
    blocks = sections.ecdsa(Compiled("cc", 1, races))
    assert sum(isinstance(block, Unsound) for block in blocks) == objections
