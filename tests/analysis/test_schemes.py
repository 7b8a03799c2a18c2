import pytest

from ecmsg.analysis.frame import report, results
from ecmsg.analysis.frame.study import Run
from ecmsg.analysis.studies.schemes import study as schemes
from ecmsg.analysis.studies.schemes.parties import Setting, converse
from ecmsg.curves import get_curve
from tests.analysis.answers import answer_of


@pytest.mark.parametrize("scheme", schemes.PRINTED)
def test_kultinovs_examples_give_his_printed_numbers(scheme):
    alice, bob = converse(scheme, schemes.EXAMPLES[scheme]).sides
    assert (alice.values | bob.values).items() >= schemes.PRINTED[scheme].items()


def test_three_passes_cross_the_socket_and_the_key_does_not():
    sides, keys, transcript = converse(
        "three-pass ECMQV", Setting(get_curve("P-256"), alice=5, bob=7), count=True
    )
    assert keys[0] == keys[1]
    assert [sent.sender for sent in transcript[2:]] == ["Alice", "Bob", "Bob", "Alice"]
    assert not any(keys[0].hex() in sent.hexadecimal for sent in transcript)
    assert sides[0].multiplications == {"secret·G": 2, "secret·point": 1, "public": 1}


@pytest.mark.slow
def test_the_study_from_measuring_to_its_report(tmp_path):
    measured = results.measure("schemes", Run(seed=1, quick=True, curve="25519"))
    loaded = results.load(results.save(measured, tmp_path))
    drawn = report.draw(loaded, tmp_path)
    assert answer_of(drawn).startswith("17 of 17")
    assert "does not reproduce" in drawn.findings[0]
    assert "Curve25519" in drawn.findings[1]
    loaded.data.examples["ECDH"].values["shared secret"] = "1"
    assert answer_of(report.draw(loaded, tmp_path)).startswith("16 of 17")


@pytest.mark.slow
@pytest.mark.parametrize(("ecdh_seconds", "objections"), [(1, 0), (3, 1)])
def test_ecmqv_quicker_than_ecdh_is_called_unsound(ecdh_seconds, objections, tmp_path):
    measured = results.measure("schemes", Run(seed=1, quick=True))
    for scheme, by_party in measured.data.cpu_seconds.items():
        by_party.update(dict.fromkeys(by_party, (ecdh_seconds if scheme == "ECDH" else 2,)))
    headlines = report.draw(measured, tmp_path).headlines
    assert sum("timing is unsound" in text for text in headlines) == objections
