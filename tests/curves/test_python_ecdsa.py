"""What a user of python-ecdsa expects, with python-ecdsa as the judge, and their likely slips."""

import hashlib
from pathlib import Path

import ecdsa
import pytest
from ecdsa import util

from ecmsg.curves import Ed25519PrivateKey, PrivateKey, PublicKey, Signature, get_curve
from ecmsg.curves.ecdsa import message_scalar, sign_with_nonce
from ecmsg.errors import InvalidInput, InvalidSignature
from tests.curves.support import with_largest_subgroup

CURVE = get_curve("secp256k1")
KEY = PrivateKey(CURVE, 2**200 + 12345)
PUBLIC = KEY.public_key
THEIRS = ecdsa.SigningKey.from_string(KEY.export_scalar(), ecdsa.SECP256k1, hashlib.sha512)
SIGNATURE = KEY.sign(b"hello")


@pytest.mark.parametrize("bits", [224, 256, 384, 512])
def test_sha_3_by_name_and_by_constructor(bits):
    constructor = getattr(hashlib, f"sha3_{bits}")
    raw = THEIRS.sign_deterministic(b"hello", constructor)
    for hash in (f"SHA3-{bits}", constructor):
        assert KEY.sign(b"hello", hash, deterministic=True).to_bytes(CURVE) == raw
        PUBLIC.verify(raw, b"hello", hash)


def test_low_s():
    was_high = set()
    for data in (bytes([number]) for number in range(8)):
        plain, low = (KEY.sign(data, deterministic=True, low_s=flag) for flag in (False, True))
        assert low.to_der() == THEIRS.sign_deterministic(
            data, sigencode=util.sigencode_der_canonize
        )
        assert plain.with_low_s(CURVE) == low
        PUBLIC.verify(low, data)
        was_high.add(plain != low)
    assert was_high == {False, True}


def test_raw_keys():
    assert PUBLIC.raw == THEIRS.verifying_key.to_string()
    assert PublicKey.from_bytes(CURVE, THEIRS.verifying_key.to_string()) == PUBLIC


def test_recovery():
    for raw in (THEIRS.sign(b"hello"), SIGNATURE.to_bytes(CURVE)):
        theirs = ecdsa.VerifyingKey.from_public_key_recovery(
            raw, b"hello", ecdsa.SECP256k1, hashlib.sha512
        )
        ours = PublicKey.recover(CURVE, raw, b"hello")
        assert {key.raw for key in ours} == {key.to_string() for key in theirs}
        assert PUBLIC in ours
    with pytest.raises(InvalidSignature, match="no key"):
        PublicKey.recover(CURVE, Signature(0, 1), b"hello")


@pytest.mark.parametrize("name", ["Curve25519", "B-163"])
def test_recovery_with_a_cofactor(name):
    key = PrivateKey.generate(get_curve(name))
    assert key.public_key in PublicKey.recover(key.curve, key.sign(b"").to_der(), b"")


def test_recovery_gives_exactly_the_keys_that_could_have_signed():
    curve = with_largest_subgroup(101, A=17)
    units, e = range(1, curve.order), message_scalar(curve, hashlib.sha512(b"").digest())
    signers = {}
    for d, k in ((d, k) for d in units for k in units):
        if signature := sign_with_nonce(curve, d, e, k):
            signers.setdefault(signature, set()).add(PrivateKey(curve, d).public_key)
    assert signers
    for signature, keys in signers.items():
        assert {*PublicKey.recover(curve, signature, b"")} == keys


def test_a_signature_may_be_given_in_any_of_its_forms():
    der = THEIRS.sign(b"hello", sigencode=util.sigencode_der)
    for signature in (der, bytearray(der), THEIRS.sign(b"hello"), tuple(SIGNATURE)):
        PUBLIC.verify(signature, memoryview(b"hello"))


@pytest.mark.parametrize(("made", "tried"), [("sha256", "sha512"), ("sha512", "sha256")])
def test_the_other_default_hash_is_named(made, tried):
    signature = KEY.sign(b"hello", made)
    with pytest.raises(InvalidSignature, match=f"but does under SHA-{made[3:]}") as raised:
        PUBLIC.verify(signature, b"hello", tried)
    assert f'hash="{made}"' in raised.value.hint
    with pytest.raises(InvalidSignature, match=r"does not match$"):
        PUBLIC.verify(signature, b"hellO", tried)


SLIPS = {
    "text for data": (lambda: KEY.sign("hello"), "text.encode()"),
    "text to verify": (lambda: PUBLIC.verify(SIGNATURE, "hello"), "text.encode()"),
    "text for Ed25519": (lambda: Ed25519PrivateKey.generate().sign("hello"), "text.encode()"),
    "hexadecimal digest": (lambda: KEY.sign_digest("00" * 32), "bytes.fromhex"),
    "hexadecimal signature": (lambda: PUBLIC.verify("3006", b""), "bytes.fromhex"),
    "hexadecimal key": (lambda: PublicKey.from_bytes(CURVE, PUBLIC.raw.hex()), "bytes.fromhex"),
    "data first": (lambda: PUBLIC.verify(b"hello", SIGNATURE), "order of the arguments"),
    "DER as r and s": (lambda: Signature.from_bytes(CURVE, SIGNATURE.to_der()), "from_der"),
    "a curve's name": (lambda: PrivateKey.generate("P-256"), "get_curve"),
    "their curve": (lambda: PrivateKey.generate(ecdsa.NIST256p), "get_curve"),
    "curve last": (lambda: PublicKey.from_bytes(PUBLIC.raw, CURVE), "curve comes first"),
    "Ed25519 as a curve": (lambda: get_curve("Ed25519"), "Ed25519PrivateKey"),
    "bytes for d": (lambda: PrivateKey(CURVE, KEY.export_scalar()), "from_scalar"),
    "a private peer": (lambda: KEY.exchange(KEY), ".public_key"),
    "a path": (lambda: PrivateKey.load(Path("key.pem")), "what it holds"),
    "a file's name": (lambda: PrivateKey.load("key.pem"), "not its name"),
    "a weak hash": (lambda: KEY.sign(b"", hashlib.md5), "sha256"),
    "no hash": (lambda: KEY.sign(b"", None), "sha256"),
}


@pytest.mark.parametrize(("slip", "advice"), SLIPS.values(), ids=SLIPS)
def test_a_slip_gets_advice(slip, advice):
    with pytest.raises(InvalidInput) as raised:
        slip()
    assert advice in raised.value.hint
