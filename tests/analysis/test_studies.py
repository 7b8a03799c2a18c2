"""Each study from end to end, cut down to a few small cases. No test here depends on a time."""

import Crypto
import pytest
from Crypto.Math.Numbers import Integer

from ecmsg.analysis.algorithms import scalar
from ecmsg.analysis.frame import charts, report, results
from ecmsg.analysis.frame.study import Chart, Run, WrongResult
from ecmsg.analysis.studies import curves, ecdlp, multiplication, rsa
from ecmsg.analysis.studies.bignum import study as bignum
from ecmsg.analysis.studies.delayed_carry.signer import WordSigner
from ecmsg.analysis.studies.delayed_carry.words import Delayed
from ecmsg.curves import Signature, get_curve
from tests.analysis.answers import answer_of


@pytest.fixture
def run_study(tmp_path):
    def run(name, samples=4, **options):
        measured = results.measure(name, Run(seed=1, quick=True, samples=samples, **options))
        loaded = results.load(results.save(measured, tmp_path))
        assert loaded == measured
        drawn = report.draw(loaded, tmp_path)
        assert all(path.read_bytes().startswith(b"\x89PNG") for path in drawn.figures)
        assert drawn.html.count("<img") == len(drawn.figures) > 0
        answer_of(drawn)
        return loaded.data, drawn

    return run


@pytest.mark.slow
def test_timing_measures_each_method(run_study):
    data, drawn = run_study("timing", curve="P-192")
    methods = {sample.method for sample in data.keys.samples}
    assert methods >= {"double-and-add", "fixed delay", "ladder", "ecmsg, hardened"}
    delayed = [sample for sample in data.keys.samples if sample.method == "fixed delay"]
    assert all(sample.wall_seconds >= data.keys.deadline_seconds for sample in delayed)
    assert len(data.classes.hardened) == 3
    assert "<td>ladder</td><td>Jacobian</td>" in drawn.html
    assert "4 keys of widely spread weight" in drawn.findings[0]
    assert methods - {*data.classes.by_name} == {"ecmsg, hardened"}
    (verdicts,) = drawn.overviews  # What it says is judged in test_timing.py.
    assert len(verdicts.rows) == 2 * (2 + len(data.classes.by_name))


@pytest.mark.slow
def test_rsa_extrapolates_past_its_budget(run_study, monkeypatch):
    monkeypatch.setattr(rsa, "LEVELS", rsa.LEVELS[:2])
    monkeypatch.setattr(rsa, "_QUICK_SECONDS_PER_RSA_SIZE", 0)
    data, drawn = run_study("rsa")
    assert {timing.bits for timing in data.timings if timing.subject == "RSA"} == {80}
    assert drawn.html.count("(extrapolated)") == 5
    integers = rsa._INTEGERS[Integer.__name__]
    assert f"RSA here is pycryptodome {Crypto.__version__} on {integers}." in drawn.findings[0]
    assert "At 112 bits, an RSA public key is 8.83×" in drawn.findings[-1]


@pytest.mark.slow
def test_an_unsound_timing_opens_the_summary_and_marks_its_chart(tmp_path, monkeypatch):
    titles = []
    monkeypatch.setattr(rsa, "LEVELS", rsa.LEVELS[:2])
    monkeypatch.setattr(charts, "encode", lambda fig, _: titles.append(fig.get_suptitle()) or b"")
    measured = results.measure("rsa", Run(seed=1, quick=True, samples=4))
    for timing in measured.data.timings:
        is_wrong = (timing.subject, timing.operation, timing.bits) == ("RSA", "verify", 112)
        timing.seconds, timing.probe_seconds = [1e-6 * (50 if is_wrong else timing.bits)] * 4, []
    objection, _ = report.draw(measured, tmp_path).headlines
    assert "unsound: it measured 50.0 µs for RSA (verify, 112 bits)" in objection
    assert [title.startswith("Unsound") for title in titles] == [False, True]


@pytest.mark.slow
def test_curves(run_study, monkeypatch):
    monkeypatch.setattr(curves, "MONTGOMERY_CURVES", ("M-221",))
    monkeypatch.setattr(curves, "TABLE_CURVES", ("P-192", "Curve25519"))
    data, drawn = run_study("curves")
    assert max(timing.bits for timing in data.by_key_length) == 218
    assert [len(timing.seconds) for timing in data.operations] == [4] * 12
    assert "with a table for the key. Within a factor of 2" in drawn.findings[-1]
    assert "<td>Curve25519</td><td>126</td>" in drawn.html


@pytest.mark.slow
def test_multiplication(run_study, monkeypatch):
    monkeypatch.setattr(multiplication, "LENGTHS", (160,))
    data, drawn = run_study("multiplication", curve="M-221")
    counts = {each.method: each.operations for each in data.counts if each.system == "Jacobian"}
    assert counts["double-and-add"]["doublings"] == [159] * 4
    assert counts["double-and-add"]["I"] == [1] * 4
    assert max(counts["golden-ratio chain"]["doublings"]) <= 2
    assert "counts at 64, 96 and 128 bits are below" in drawn.findings[1]
    assert "double-and-add (0.9" in drawn.findings[2]
    assert "<td>GCF, window method</td><td>232 + 0</td>" in drawn.html


def test_a_wrong_algorithm_stops_its_study(monkeypatch):
    monkeypatch.setattr(scalar, "signed_digits", lambda k, width: [1])
    with pytest.raises(WrongResult, match="NAF"):
        results.measure("multiplication", Run(seed=1, quick=True, curve="P-192"))


@pytest.mark.slow
def test_bignum(run_study, monkeypatch):
    monkeypatch.setattr(bignum, "SIZES", (160,))
    monkeypatch.setattr(bignum, "QUICK_EXPONENT_BITS", 2)
    data, drawn = run_study("bignum", samples=1)
    steps = {(each.subject, each.operation): each.steps for each in data.steps}
    assert steps["bit arrays", "add"] == 160
    assert "exponents and scalars had only 2 bits" in drawn.html
    chart = next(block for block in bignum._integers(data) if isinstance(block, Chart))
    assert "2-bit exponents, his full-length" in chart.figure.axes[4].get_title()


def test_the_word_signer_refuses_bad_signatures():
    curve = get_curve("P-192")
    signer = WordSigner(Delayed(64), curve)
    public, signature = signer.public_key(5), signer.sign(5, e=77, k=9)
    assert not signer.verify(public, 78, signature)
    assert not signer.verify(public, 77, Signature(signature.r + curve.order, signature.s))


@pytest.mark.slow
def test_ecdlp(run_study, monkeypatch):
    monkeypatch.setattr(ecdlp, "QUICK_SIZES", (10, 13))
    data, drawn = run_study("ecdlp", curve="Curve25519")
    assert len(data.solved) == 2 * 4 * 4
    assert drawn.findings[-1].endswith("one nonce gave away a private key on Curve25519.")
