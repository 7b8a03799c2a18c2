"""Ed25519, both ways against OpenSSL and python-ecdsa."""

import ecdsa
import pytest
from cryptography.hazmat.primitives import serialization as ser
from cryptography.hazmat.primitives.asymmetric import ed25519 as openssl
from hypothesis import given, settings
from hypothesis import strategies as st

from ecmsg.curves import Ed25519PrivateKey, Ed25519PublicKey, PrivateKey, PublicKey, get_curve
from ecmsg.curves.ed25519 import _encode
from ecmsg.errors import InvalidKey, InvalidPoint, InvalidSignature

CURVE = get_curve("Curve25519")
KEY = Ed25519PrivateKey(bytes(range(32)))
THEIRS = openssl.Ed25519PrivateKey.from_private_bytes(KEY.export_raw())


@settings(max_examples=15)
@given(seed=st.binary(min_size=32, max_size=32), data=st.binary())
def test_agrees_with_openssl(seed, data):
    ours, theirs = Ed25519PrivateKey(seed), openssl.Ed25519PrivateKey.from_private_bytes(seed)
    public = Ed25519PublicKey(theirs.public_key().public_bytes_raw())
    assert ours.public_key == public
    assert ours.sign(data) == theirs.sign(data)
    public.verify(theirs.sign(data), data)
    with pytest.raises(InvalidSignature):
        public.verify(theirs.sign(data), data + b"!")


def test_agrees_with_python_ecdsa():
    theirs = ecdsa.SigningKey.from_pem(KEY.export())
    assert theirs.verifying_key.verify(KEY.sign(b"hello"), b"hello")
    Ed25519PublicKey.load(theirs.verifying_key.to_pem()).verify(theirs.sign(b"hello"), b"hello")


def test_key_files_are_openssls():
    private = THEIRS.private_bytes(ser.Encoding.PEM, ser.PrivateFormat.PKCS8, ser.NoEncryption())
    public = THEIRS.public_key().public_bytes(
        ser.Encoding.DER, ser.PublicFormat.SubjectPublicKeyInfo
    )
    assert (KEY.export(), KEY.public_key.export("der")) == (private, public)
    assert Ed25519PublicKey.load(public) == Ed25519PrivateKey.load(private).public_key
    encrypted = THEIRS.private_bytes(
        ser.Encoding.PEM, ser.PrivateFormat.PKCS8, ser.BestAvailableEncryption(b"sesame")
    )
    assert Ed25519PrivateKey.load(encrypted, "sesame").export_raw() == KEY.export_raw()


def test_a_signature_has_one_encoding():
    signature = KEY.sign(b"")
    R, S = signature[:32], int.from_bytes(signature[32:], "little")
    flipped = R[:31] + bytes([R[31] ^ 0x80]) + signature[32:]
    for bad in (R + (S + CURVE.order).to_bytes(32, "little"), flipped, signature[:63], bytes(64)):
        with pytest.raises(InvalidSignature):
            KEY.public_key.verify(bad, b"")


def test_only_points_of_prime_order_are_keys():
    p, order_2 = CURVE.field_size, CURVE.point(0, 0)
    small_or_unreduced = [y.to_bytes(32, "little") for y in (0, 1, p - 1, p, p + 3, 1 + 2**255)]
    off_the_curve = (2).to_bytes(32, "little")
    for raw in (*small_or_unreduced, off_the_curve, _encode(CURVE.generator + order_2)):
        with pytest.raises(InvalidPoint):
            Ed25519PublicKey(raw)


def test_the_wrong_class_names_the_right_one():
    other = PrivateKey.generate(CURVE)
    for load, data, hint in (
        (PrivateKey.load, KEY.export(), "use Ed25519PrivateKey.load"),
        (PublicKey.load, KEY.public_key.export(), "use Ed25519PublicKey.load"),
        (Ed25519PrivateKey.load, KEY.public_key.export(), "use Ed25519PublicKey.load"),
        (Ed25519PrivateKey.load, other.export(), "use PrivateKey.load"),
        (Ed25519PublicKey.load, other.public_key.export(), "use PublicKey.load"),
    ):
        with pytest.raises(InvalidKey) as raised:
            load(data)
        assert raised.value.hint == hint


def test_a_private_key_prints_nothing_of_itself():
    assert repr(KEY) == "<Ed25519PrivateKey>"
