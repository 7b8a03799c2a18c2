"""Koblitz's encoding, EC-ElGamal and ECMQV."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ecmsg.curves import PrivateKey, PublicKey, elgamal, get_curve, mqv, parse_curve
from ecmsg.errors import InvalidInput, InvalidPoint

three_forms = pytest.mark.parametrize("name", ["P-192", "Curve25519", "B-163"])


def test_kultinovs_small_encoding():
    curve = parse_curve("p=179,a=2,b=7")
    point = elgamal.encode(curve, 9, tries=15)
    assert point.finite == (139, 3)
    assert elgamal.decode(point, tries=15) == 9
    assert elgamal.largest_message(curve, tries=15) == 10
    for message in (-1, 11):
        with pytest.raises(InvalidInput, match="does not fit"):
            elgamal.encode(curve, message, tries=15)
    with pytest.raises(InvalidInput, match="none of the 1 tries"):
        elgamal.encode(curve, 135, tries=1)


@pytest.mark.slow
@three_forms
@settings(max_examples=4)
@given(data=st.data())
def test_elgamal_round_trips_under_a_fresh_nonce(name, data):
    curve = get_curve(name)
    key = PrivateKey.generate(curve)
    message = data.draw(st.integers(0, elgamal.largest_message(curve)))
    point = elgamal.encode(curve, message)
    ciphertext = elgamal.encrypt(key.public_key, point)
    assert elgamal.decode(elgamal.decrypt(key, ciphertext)) == message
    assert elgamal.decrypt(PrivateKey.generate(curve), ciphertext) != point
    assert elgamal.encrypt(key.public_key, point).masked != ciphertext.masked
    PublicKey(curve, *ciphertext.masked.finite)  # It is in the subgroup, so it shows no coset.


def handshakes(name, *, impostor=False):
    a, b, m = (PrivateKey.generate(get_curve(name)) for _ in range(3))
    alice = mqv.Handshake("alice", a, mqv.Party("bob", b.public_key), initiator=True)
    bob = mqv.Handshake(
        "bob", m if impostor else b, mqv.Party("alice", a.public_key), initiator=False
    )
    return alice, bob


@three_forms
def test_three_pass_mqv(name):
    alice, bob = handshakes(name)
    key = alice.finish(bob.ephemeral, bob.tag(alice.ephemeral))
    assert bob.finish(alice.ephemeral, alice.tag(bob.ephemeral)) == key
    assert len(key) == 32


def test_three_pass_mqv_refuses_impostors_reflections_and_second_peers():
    alice, mallory = handshakes("P-256", impostor=True)
    with pytest.raises(mqv.ConfirmationFailed):
        alice.finish(mallory.ephemeral, mallory.tag(alice.ephemeral))
    alice, bob = handshakes("P-256")
    with pytest.raises(mqv.ConfirmationFailed):
        alice.finish(bob.ephemeral, alice.tag(bob.ephemeral))
    with pytest.raises(mqv.ConfirmationFailed, match="changed"):
        alice.tag(mallory.ephemeral)


@three_forms
def test_one_pass_mqv(name):
    alice, bob, eve = (PrivateKey.generate(get_curve(name)) for _ in range(3))
    ephemeral, key = mqv.send_one_pass("alice", alice, mqv.Party("bob", bob.public_key))
    assert mqv.receive_one_pass("bob", bob, mqv.Party("alice", alice.public_key), ephemeral) == key
    for sender in (mqv.Party("alice", eve.public_key), mqv.Party("eve", alice.public_key)):
        assert mqv.receive_one_pass("bob", bob, sender, ephemeral) != key


def test_mqv_refuses_a_peer_on_another_curve():
    alice, bob = PrivateKey.generate(get_curve("P-256")), PrivateKey.generate(get_curve("P-192"))
    with pytest.raises(InvalidPoint):
        mqv.send_one_pass("alice", alice, mqv.Party("bob", bob.public_key))
