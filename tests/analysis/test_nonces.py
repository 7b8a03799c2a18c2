"""The `nonces` study on a made-up clock, which leaks what each test tells it to."""

import random
from functools import cache
from types import SimpleNamespace

import pytest

from ecmsg.analysis.algorithms.lattice import ShortNonce, candidate_keys, reduced
from ecmsg.analysis.frame import report, results
from ecmsg.analysis.frame.study import Run
from ecmsg.analysis.studies.nonces import recovery, signer, study
from ecmsg.curves import PrivateKey, custom_curve, get_curve
from ecmsg.curves.ecdsa import sign_with_nonce
from tests.analysis.answers import answer_of

CURVE = study.SMALL_CURVE


def test_the_small_curve_is_sound():
    generator = CURVE.generator.finite
    assert custom_curve(CURVE.p, CURVE.a, CURVE.b, generator=generator, order=CURVE.order) == CURVE


@pytest.mark.parametrize("curve", [CURVE, get_curve("P-256")], ids=["toy", "P-256"])
def test_the_leaky_ladder_is_right(curve):
    for k in (1, 2, 3, 0xC0FFEE, curve.order - 1):
        assert signer.ladder_x(curve, k) == (k * curve.generator).x


def test_reduction_finds_the_short_vectors_of_a_disguised_basis():
    rng, rows = random.Random(1), [[int(i == j) * (i + 1) for j in range(6)] for i in range(6)]
    for _ in range(200):
        (i, j), factor = rng.sample(range(6), 2), rng.randint(-9, 9)
        rows[i] = [a + factor * b for a, b in zip(rows[i], rows[j], strict=True)]
    assert max(map(abs, rows[0])) > 2**64
    assert sorted(sum(map(abs, row)) for row in reduced(rows)) == [1, 2, 3, 4, 5, 6]


@pytest.mark.parametrize("true_shortness", [2**24, 1])
def test_short_nonces_give_a_256_bit_key_and_full_ones_do_not(true_shortness):
    rng, n = random.Random(1), get_curve("P-256").order
    d, signatures = rng.randrange(n), []
    for _ in range(13):
        e, r, k = rng.randrange(n), rng.randrange(n), rng.randrange(n // true_shortness)
        signatures.append(ShortNonce(e, r, (e + r * d) * pow(k, -1, n) % n, 2**24))
    assert (d in candidate_keys(n, signatures)) == (true_shortness > 1)


def test_a_ranking_that_lost_two_thirds_of_the_short_nonces_still_gives_the_key():
    rng, n, d = random.Random(1), CURVE.order, 0xC0FFEE
    survivors = [k for k in sorted(rng.randrange(n) for _ in range(4096)) if rng.random() < 1 / 3]
    quickest = [(e, sign_with_nonce(CURVE, d, e, k)) for e, k in enumerate(survivors[:20])]
    assert recovery.find_key(d * CURVE.generator, quickest, among=4096) == d
    assert recovery.find_key((d + 1) * CURVE.generator, quickest, among=4096) is None


def test_the_ranking_finds_quick_messages_under_noise_and_drift():
    rng, speed = random.Random(1), [1.0]

    def time_of(index):
        if rng.random() < 0.1:
            speed[0] = rng.uniform(1, 2)
        return int(1e4 * speed[0] * rng.gauss(256 - 8 * (index % 50 == 0), 4))

    ranking = recovery.quickest_first(2000, 256, lambda indexes: [*map(time_of, indexes)])
    assert sorted(ranking) == [*range(2000)]
    assert {index % 50 for index in ranking[:15]} == {0}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("leaking", "leaky", "hardened"),
    [
        ({"leaky"}, "was recovered", "the same procedure failed"),
        ({"leaky", "hardened"}, "was recovered", "recovered too"),
        (set(), "was not recovered", "cannot tell"),
    ],
)
def test_the_key_is_recovered_where_the_clock_leaks(
    leaking, leaky, hardened, monkeypatch, tmp_path
):
    now, rng, nonce_for = [0], random.Random(1), cache(signer.nonce_for)
    true_sign = cache(signer.leaky_sign)

    def sign(name, d, message):
        bits = nonce_for(CURVE, d, message).bit_length() if name in leaking else 80
        now[0] += 1000 * bits + rng.randrange(100)
        return true_sign(CURVE, d, message)

    monkeypatch.setattr(study, "time", SimpleNamespace(thread_time_ns=lambda: now[0]))
    monkeypatch.setattr(signer, "leaky_sign", lambda _, d, message: sign("leaky", d, message))
    monkeypatch.setattr(PrivateKey, "sign", lambda key, text, **_: sign("hardened", key._d, text))
    monkeypatch.setattr(study, "_HALVINGS", 0)
    measured = results.measure("nonces", Run(seed=1, quick=True, samples=1024))
    loaded = results.load(results.save(measured, tmp_path))
    assert loaded.data.recovered == {name: name in leaking for name in ("leaky", "hardened")}
    first, *_, second = study._findings(loaded.data)
    assert leaky in first.text
    assert hardened in second.text


def test_too_few_real_signatures_give_no_verdict(tmp_path):
    measured = results.measure("nonces", Run(seed=1, quick=True, samples=4))
    drawn = report.draw(measured, tmp_path)
    assert "was not recovered" in answer_of(drawn)
    assert "cannot tell" in drawn.findings[0]
