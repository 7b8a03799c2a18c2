"""ECDH and ECDSA: Butterfield's worked example, OpenSSL as the judge, and bad input."""

import hashlib

import pytest
from Crypto.Cipher import AES
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.asymmetric import x25519 as openssl_x25519
from hypothesis import given, settings
from hypothesis import strategies as st

from ecmsg.curves import PRIME_CURVES, Point, PrivateKey, PublicKey, Signature, ecdsa, get_curve
from ecmsg.curves.x25519 import x25519
from ecmsg.errors import InvalidInput, InvalidKey, InvalidPoint, InvalidSignature
from tests.curves.support import with_largest_subgroup

P256 = get_curve("P-256")
OPENSSL_CURVES = {
    "P-192": ec.SECP192R1(),
    "P-224": ec.SECP224R1(),
    "P-256": ec.SECP256R1(),
    "P-384": ec.SECP384R1(),
    "P-521": ec.SECP521R1(),
    "secp256k1": ec.SECP256K1(),
    "brainpoolP256r1": ec.BrainpoolP256R1(),
    "brainpoolP384r1": ec.BrainpoolP384R1(),
    "brainpoolP512r1": ec.BrainpoolP512R1(),
}


def test_butterfields_worked_example():
    """Butterfield 2021, III.E. The nonce k follows from his printed d, r and s."""
    curve, message = get_curve("Curve25519"), b"Hello, Bob!"
    d = 0x069837A193B0F43BAC8B32A30396A189C51706D49FCBB7C0E099B8F1B4BCB969
    alice = PrivateKey(curve, d)
    bob = PrivateKey(curve, 0x0F7D16D30314975879241AB2A17FDB1194FA2A7319B0B3331590C8482437F0B3)
    assert alice.public_key.point.finite == (
        0x067BF8995372AE1A9329F441D955193623AEDF68A01EE5E2AF7C33EABC27D9FD,
        0x0BC9A2FE41909056A46927D7C3AF1FFED8E802854A32378DF1845F819C016BDB,
    )
    assert bob.public_key.y == 0x3FD4639DBD63076C19AEB51816711D7DE4331CB75EC3C89EA1C387297660809C

    secret = alice.exchange(bob.public_key)
    assert secret == bob.exchange(alice.public_key)
    assert secret.hex() == "037ae8d3aa1495b39ead29b8abe24e7d8d7f2fb05186216a37c4b55708ead1fd"
    aes_key = hashlib.sha256(secret).digest()
    assert aes_key.hex() == "000b0fe8bf6ca9bb3000282a9201babaad55c24b38081adb4cb855cf1594cfca"
    cipher = AES.new(aes_key, AES.MODE_EAX, bytes.fromhex("e080008ed633725064a31631e56cf0e4"))
    ciphertext, tag = cipher.encrypt_and_digest(message)
    assert ciphertext.hex() == "5515e917ce34a7d9bc3ac6"
    assert tag.hex() == "5b56b252856bb0555a5257f73ff81447"

    e = ecdsa.message_scalar(curve, hashlib.sha512(message).digest())
    assert e == 0x144B549F0522C7F6C224FE404E8200CFBE352C16883F16777D01BA8C81BCE487
    k = 0x0391540E8CC067CF055B84B6B783C47B214964B957B7A9CF1539FA90B49F6BF2
    signature = Signature(
        r=0x0A96542405F3DC83B44E45BEAA40D911EFE8C5FEE82A9F087CCE28882B0FCA82,
        s=0x0237543088442522D4DFB6ACB7126982DF6D73473D1D89FE0D26F24226D79E82,
    )
    assert ecdsa.sign_with_nonce(curve, d, e, k) == signature
    alice.public_key.verify(signature, message)


@pytest.mark.parametrize("name", OPENSSL_CURVES)
@settings(max_examples=6)
@given(data=st.data(), message=st.binary(), hash=st.sampled_from(["SHA224", "SHA256", "SHA512"]))
def test_agrees_with_openssl(name, data, message, hash):
    curve, algorithm = get_curve(name), getattr(hashes, hash)()
    d, other = (data.draw(st.integers(1, curve.order - 1)) for _ in range(2))
    ours, theirs = PrivateKey(curve, d), ec.derive_private_key(d, OPENSSL_CURVES[name])
    numbers = theirs.public_key().public_numbers()
    assert ours.public_key == PublicKey(curve, numbers.x, numbers.y)

    theirs.public_key().verify(ours.sign(message, hash).to_der(), message, ec.ECDSA(algorithm))
    der = theirs.sign(message, ec.ECDSA(algorithm, deterministic_signing=True))
    assert ours.sign(message, hash, deterministic=True).to_der() == der
    ours.public_key.verify(Signature.from_der(der), message, hash)

    peer = ec.derive_private_key(other, OPENSSL_CURVES[name]).public_key()
    assert ours.exchange(PrivateKey(curve, other).public_key) == theirs.exchange(ec.ECDH(), peer)


@given(scalar=st.binary(min_size=32, max_size=32), u=st.integers(0, 2**256 - 1))
def test_x25519_agrees_with_openssl_on_curve_and_twist(scalar, u):
    u = u.to_bytes(32, "little")
    theirs = openssl_x25519.X25519PrivateKey.from_private_bytes(scalar)
    try:
        expected = theirs.exchange(openssl_x25519.X25519PublicKey.from_public_bytes(u))
    except ValueError:  # OpenSSL refuses to return zero.
        expected = bytes(32)
    assert x25519(scalar, u) == expected


@pytest.mark.parametrize("name", [*PRIME_CURVES, "B-163"])
def test_round_trips(name):
    curve = get_curve(name)
    key, peer = PrivateKey.generate(curve), PrivateKey.generate(curve)
    public = PublicKey.from_bytes(curve, key.public_key.to_bytes())
    restored = PrivateKey.from_scalar(curve, key.export_scalar())
    signature = Signature.from_bytes(curve, restored.sign(b"hello").to_bytes(curve))
    public.verify(signature, b"hello")
    for wrong in ((b"hellO",), (b"hello", "sha256")):
        with pytest.raises(InvalidSignature):
            public.verify(signature, *wrong)
    with pytest.raises(InvalidSignature):
        peer.public_key.verify(signature, b"hello")
    assert key.exchange(peer.public_key) == peer.exchange(curve.decode_point(public.to_bytes()))


def test_exactly_the_signatures_that_some_nonce_makes_are_valid():
    curve = with_largest_subgroup(101, A=17)
    n, e = curve.order, ecdsa.message_scalar(curve, hashlib.sha512(b"").digest())
    for d in range(1, n):
        public, accepted = PrivateKey(curve, d).public_key, set()
        for signature in (Signature(r, s) for r in range(-1, n + 3) for s in range(-1, n + 3)):
            try:
                public.verify(signature, b"")
            except InvalidSignature:
                continue
            accepted.add(signature)
        assert accepted == {ecdsa.sign_with_nonce(curve, d, e, k) for k in range(1, n)} - {None}


def test_r_and_s_must_be_reduced_and_nonzero():
    key, n = PrivateKey.generate(P256), P256.order
    key.public_key.precompute()
    r, s = signature = key.sign(b"")
    key.public_key.verify(signature, b"")
    for bad in [(0, s), (r, 0), (0, 0), (n, s), (r, n), (r + n, s), (r, s + n), (r, s - n)]:
        with pytest.raises(InvalidSignature):
            key.public_key.verify(Signature(*bad), b"")


def test_nonces_are_hedged(monkeypatch):
    key = PrivateKey.generate(P256)
    assert key.sign(b"a").r != key.sign(b"a").r
    monkeypatch.setattr("secrets.token_bytes", bytes)  # A random source that is stuck at zero.
    assert key.sign(b"a").r == key.sign(b"a").r != key.sign(b"b").r


@pytest.mark.parametrize("name", ["P-256", "Curve25519"])
def test_bad_points(name):
    curve = get_curve(name)
    (x, y), p, key = curve.generator.finite, curve.p, PrivateKey.generate(curve)
    for bad in [(x, y + 1), (x + p, y), (x, y - p)]:
        with pytest.raises(InvalidPoint):
            PublicKey(curve, *bad)
        with pytest.raises(InvalidPoint):
            key.exchange(Point(curve, bad))
    on_twist = next(x for x in range(99) if curve.solve_y(x) is None)
    with pytest.raises(InvalidPoint):
        PublicKey.from_bytes(curve, b"\x02" + on_twist.to_bytes(32))
    for peer in (curve.infinity, get_curve("secp256k1").generator):
        with pytest.raises(InvalidPoint):
            key.exchange(peer)


def test_bad_lengths_and_names():
    key = PrivateKey.generate(P256)
    with pytest.raises(InvalidKey):
        PrivateKey.from_scalar(P256, b"\x01" * 31)
    with pytest.raises(InvalidSignature):
        Signature.from_bytes(P256, bytes(63))
    with pytest.raises(InvalidSignature):
        Signature(2**256, 1).to_bytes(P256)
    with pytest.raises(InvalidInput, match="md5"):
        key.sign(b"", "md5")
    with pytest.raises(InvalidInput, match="64 bytes"):
        key.sign_digest(bytes(32))


@pytest.mark.parametrize("d", [0, -123456789, P256.order, P256.order + 123456789])
def test_a_private_key_out_of_range_is_refused_unquoted(d):
    with pytest.raises(InvalidKey) as raised:
        PrivateKey(P256, d)
    assert str(d) not in f"{raised.value} {raised.value.hint}"


def test_a_private_key_prints_only_its_curve():
    assert repr(PrivateKey.generate(P256)) == "<PrivateKey on P-256>"
