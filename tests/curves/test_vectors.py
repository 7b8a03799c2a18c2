"""NIST's CAVP and SP 800-56A vectors, RFC 6979 and RFC 7748."""

import pytest

from ecmsg.curves import BINARY_CURVES, PrivateKey, PublicKey, Signature, ecdsa, get_curve, mqv
from ecmsg.curves.hashes import digest_of, hash_name
from ecmsg.curves.x25519 import x25519
from ecmsg.errors import InvalidPoint, InvalidSignature
from tests.curves.support import VECTORS, numbers, vectors

NIST_CURVES = ("P-192", "P-224", "P-256", "P-384", "P-521", *BINARY_CURVES)


@pytest.fixture(params=NIST_CURVES)
def curve(request):
    return get_curve(request.param)


def accepts(check, *arguments):
    try:
        check(*arguments)
    except (InvalidPoint, InvalidSignature):
        return False
    return True


def test_key_pairs(curve):
    for v in vectors("ecdsa-keypair", curve.name):
        assert PrivateKey(curve, int(v.d, 16)).public_key.point.finite == numbers(v.qx, v.qy), v.id


def test_public_key_validation(curve):
    for v in vectors("ecdsa-pkv", curve.name):
        assert accepts(PublicKey, curve, *numbers(v.qx, v.qy)) == v.valid, v.id


@pytest.mark.slow
def test_signing(curve):
    for v in vectors("ecdsa-siggen", curve.name):
        e = ecdsa.message_scalar(curve, digest_of(bytes.fromhex(v.msg), v.hash))
        assert ecdsa.sign_with_nonce(curve, int(v.d, 16), e, int(v.k, 16)) == numbers(v.r, v.s), (
            v.id
        )


@pytest.mark.slow
def test_verification(curve):
    # The binary curves are slow, and all run the same code.
    chosen = vectors("ecdsa-sigver", curve.name)[:: 3 if curve.name in BINARY_CURVES else 1]
    assert {v.valid for v in chosen} == {False, True}
    for v in chosen:
        public, signature = PublicKey(curve, *numbers(v.qx, v.qy)), Signature(*numbers(v.r, v.s))
        digest = digest_of(bytes.fromhex(v.msg), v.hash)
        assert accepts(public.verify_digest, signature, digest, v.hash) == v.valid, v.id


@pytest.mark.slow
def test_cofactor_ecdh(curve):
    for v in vectors("ecdh-cdh", curve.name):
        peer = curve.point(*numbers(v.peer_qx, v.peer_qy))
        assert PrivateKey(curve, int(v.d, 16)).exchange(peer).hex() == v.z, v.id


def test_rfc_6979(curve):
    for v in vectors("rfc6979", curve.name):
        d, message = int(v.d, 16), bytes.fromhex(v.msg)
        nonces = ecdsa.nonces(curve, d, digest_of(message, v.hash), hash_name(v.hash))
        assert next(nonces) == int(v.k, 16), v.id
        assert PrivateKey(curve, d).sign(message, v.hash, deterministic=True) == numbers(v.r, v.s)


@pytest.mark.slow
def test_x25519():
    for v in vectors("x25519"):
        scalar, u = bytes.fromhex(v.scalar), bytes.fromhex(v.u)
        for _ in range(v.iterations):
            scalar, u = x25519(scalar, u), scalar
        assert scalar.hex() == v.output, v.id


def test_ecmqv():
    for v in vectors("ecmqv"):
        roles = ["static_u", "ephemeral_u", "static_v"]
        roles.append("ephemeral_v" if v.scheme == "full" else "static_v")
        keys = [PrivateKey(get_curve(v.curve), int(v.inputs[f"{role}_d"], 16)) for role in roles]
        for own, peer in ((keys[:2], keys[2:]), (keys[2:], keys[:2])):
            secret = mqv.shared_secret(*own, *(key.public_key for key in peer))
            assert secret.hex() == v.z, v.id
        key = mqv.derive_key(secret, bytes.fromhex(v.other_info), len(v.derived_key) // 2, v.hash)
        assert key.hex() == v.derived_key, v.id


def test_key_files():
    for v in vectors("key-files"):
        data = (VECTORS / v.file).read_bytes()
        private = None if v.format == "spki" else PrivateKey.load(data)
        public = private.public_key if private else PublicKey.load(data)
        if "u" in v.expected:
            assert public.raw.hex() == v.u, v.id
            assert not private or private.export_raw().hex() == v.scalar, v.id
        else:
            assert public.point.finite == numbers(v.qx, v.qy), v.id
            assert not private or private.export_scalar().hex() == v.d, v.id
        if private:
            assert private.export(v.encoding, format=v.format) in data, v.id
        else:
            assert public.export(v.encoding, compressed="compressed" in v.file) == data, v.id
