"""Key files as people save them, and files that are something else."""

import contextlib
import textwrap
from datetime import datetime

import pytest
from Crypto.Util.asn1 import DerSequence
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives import serialization as ser
from cryptography.hazmat.primitives.asymmetric import ec, ed448, ed25519, rsa

from ecmsg.curves import Ed25519PublicKey, PrivateKey, PublicKey, Signature, get_curve
from ecmsg.curves.keys import load_key
from ecmsg.curves.named import NAMED_CURVES
from ecmsg.curves.pem import members
from ecmsg.errors import InvalidInput, InvalidKey, InvalidSignature, WrongPassphrase
from tests.curves.support import with_largest_subgroup

KEY = PrivateKey(get_curve("P-256"), 2**200 + 12345)
PEM = KEY.export(format="sec1").decode()
OPENSSL_KEY = ser.load_pem_private_key(PEM.encode(), None)
PARAMETERS = "-----BEGIN EC PARAMETERS-----\nBggqhkjOPQMBBw==\n-----END EC PARAMETERS-----\n"


@pytest.mark.parametrize("name", NAMED_CURVES)
def test_every_curve_round_trips(name):
    key = PrivateKey.generate(get_curve(name))
    for data in (key.export(), key.export("der", format="sec1")):
        assert PrivateKey.load(data).public_key == key.public_key
    for data in (key.public_key.export(), key.public_key.export("der", compressed=True)):
        assert PublicKey.load(data) == key.public_key


SAVED = {
    "text": PEM,
    "CRLF": PEM.replace("\n", "\r\n").encode(),
    "BOM": PEM.encode("utf-8-sig"),
    "UTF-16": PEM.encode("utf-16"),
    "leading text": f"0: my key, for Zoë\n{PEM}thanks\n".encode(),
    "parameters first": PARAMETERS + PEM,
    "public key first": KEY.public_key.export().decode() + PEM,
    "indented": textwrap.indent(PEM, "\u00a0 \t"),
    "one line": PEM.replace("\n", " "),
    "escaped newlines": PEM.replace("\n", "\\n"),
}


@pytest.mark.parametrize("data", SAVED.values(), ids=SAVED)
def test_pem_as_people_save_it(data):
    assert PrivateKey.load(data).export_scalar() == KEY.export_scalar()


@pytest.mark.parametrize("format", [ser.PrivateFormat.PKCS8, ser.PrivateFormat.TraditionalOpenSSL])
def test_opens_what_openssl_encrypted(format):
    encryption = ser.BestAvailableEncryption("sésame".encode())
    data = OPENSSL_KEY.private_bytes(ser.Encoding.PEM, format, encryption)
    assert PrivateKey.load(data, "sésame").public_key == KEY.public_key
    with pytest.raises(WrongPassphrase, match="needs a passphrase"):
        PrivateKey.load(data)
    with pytest.raises(WrongPassphrase, match="does not open"):
        PrivateKey.load(data, "sesame")


def test_a_file_cannot_demand_endless_work():
    encryption = ser.BestAvailableEncryption(b"x")
    der = OPENSSL_KEY.private_bytes(ser.Encoding.DER, ser.PrivateFormat.PKCS8, encryption)

    def with_iterations(der, path):
        fields = members(der)
        fields[path[0]] = with_iterations(fields[path[0]], path[1:]) if path[1:] else 2**31
        return DerSequence(fields).encode()

    with pytest.raises(InvalidKey, match="amount of work"):
        PrivateKey.load(with_iterations(der, [0, 1, 0, 1, 1]), "x")


@pytest.mark.parametrize("encoding", [ser.Encoding.PEM, ser.Encoding.DER])
def test_other_kinds_of_key_are_named(encoding):
    key, clear = rsa.generate_private_key(65537, 1024), ser.NoEncryption()
    for data in (
        key.private_bytes(encoding, ser.PrivateFormat.PKCS8, clear),
        key.private_bytes(encoding, ser.PrivateFormat.TraditionalOpenSSL, clear),
        key.public_key().public_bytes(encoding, ser.PublicFormat.SubjectPublicKeyInfo),
        key.public_key().public_bytes(encoding, ser.PublicFormat.PKCS1),
    ):
        with pytest.raises(InvalidKey, match="an RSA key"):
            load_key(data)
    for key, cause in (
        (ed25519.Ed25519PrivateKey.generate(), "an Ed25519 key"),
        (ed448.Ed448PrivateKey.generate(), "an Ed448 key"),
    ):
        with pytest.raises(InvalidKey, match=cause):
            load_key(key.private_bytes(encoding, ser.PrivateFormat.PKCS8, clear))


def test_an_unknown_curve_is_named():
    p256 = bytes.fromhex("2a8648ce3d030107")
    with pytest.raises(InvalidKey, match=r"curve that ecmsg lacks \(OID 1.2.840.10045.3.1.6"):
        load_key(KEY.export("der").replace(p256, p256[:-1] + b"\x06"))


def certificate(public_key, note=b""):
    name = x509.Name.from_rfc4514_string("CN=alice")
    builder = x509.CertificateBuilder(name, name, public_key, 1, *[datetime(2027, 1, 1)] * 2)
    extension = x509.UnrecognizedExtension(x509.ObjectIdentifier("1.2.3"), note)
    return builder.add_extension(extension, critical=False).sign(OPENSSL_KEY, hashes.SHA256())


def openssh(public_key):
    return public_key.public_bytes(ser.Encoding.OpenSSH, ser.PublicFormat.OpenSSH).decode()


@pytest.mark.parametrize("curve", [ec.SECP256R1(), ec.SECP384R1(), ec.SECP521R1(), None])
def test_the_key_of_a_certificate_and_of_openssh(curve):
    key = ec.generate_private_key(curve) if curve else ed25519.Ed25519PrivateKey.generate()
    public, load = key.public_key(), (PublicKey if curve else Ed25519PublicKey).load
    expected = public.public_bytes(ser.Encoding.DER, ser.PublicFormat.SubjectPublicKeyInfo)
    line, other = openssh(public), openssh(OPENSSL_KEY.public_key())
    block = "\n".join(textwrap.wrap(line.split()[1], 70))
    chain = (certificate(each) for each in (public, OPENSSL_KEY.public_key()))
    for data in (
        certificate(public).public_bytes(ser.Encoding.DER),
        b"".join(each.public_bytes(ser.Encoding.PEM) for each in chain),
        line,
        f"{line} alice@example.org\r\n".encode("utf-16"),
        f'# {other}\ncommand="echo {other} ",no-pty {line}\n{other}\n',
        f"---- BEGIN SSH2 PUBLIC KEY ----\nComment: a\\\nb\n{block}\n---- END SSH2 PUBLIC KEY ----",
    ):
        assert load(data).export("der") == expected


def test_text_inside_a_certificate_is_not_its_key():
    certified = ec.generate_private_key(ec.SECP256R1()).public_key()
    for note in (KEY.public_key.export(), f" {openssh(OPENSSL_KEY.public_key())} ".encode()):
        der = certificate(certified, note).public_bytes(ser.Encoding.DER)
        assert PublicKey.load(der).x == certified.public_numbers().x


def test_an_openssh_key_cut_anywhere_is_refused():
    line = openssh(OPENSSL_KEY.public_key())
    for length in range(len(line)):
        with pytest.raises(InvalidKey):
            PublicKey.load(line[:length])


NOT_KEYS = {
    "empty": b"\n",
    "not a key file": b"Dear Bob,",
    "too large": bytes(2**21),
    "EC PARAMETERS": PARAMETERS,
    "a certificate": certificate(OPENSSL_KEY.public_key()).public_bytes(ser.Encoding.PEM),
    "a certificate request": x509.CertificateSigningRequestBuilder(x509.Name([]))
    .sign(OPENSSL_KEY, hashes.SHA256())
    .public_bytes(ser.Encoding.DER),
    "OpenSSH private key": PEM.replace("EC PRIVATE KEY", "OPENSSH PRIVATE KEY"),
    "an RSA key": "ssh-rsa AAAAB3NzaC1yc2E alice",
    "a DSA key": DerSequence([0, 23, 11, 4, 18, 3]).encode(),
    "a PKCS#12 bundle": bytes.fromhex("3080 020103 3080 0609 2a864886f70d010701"),
    "a signature": KEY.sign(b"").to_der(),
    "damaged": PEM.replace("A", "*", 2).replace("PRIV*TE", "PRIVATE"),
    "a public key": KEY.public_key.export(),
}


@pytest.mark.parametrize("cause", NOT_KEYS)
def test_what_is_not_a_private_key_is_named(cause):
    with pytest.raises(InvalidKey, match=cause):
        PrivateKey.load(NOT_KEYS[cause])


@pytest.mark.parametrize("data", [PEM.encode().rstrip(), KEY.export("der")], ids=["pem", "der"])
def test_a_file_cut_anywhere_is_named(data):
    for length in range(10, len(data)):
        with pytest.raises(InvalidKey, match="cut short"):
            load_key(data[:length])


@pytest.mark.parametrize("key", [KEY, KEY.public_key], ids=["private", "public"])
def test_no_changed_byte_gives_another_key_or_a_crash(key):
    der = key.export("der")
    for index in range(len(der)):
        for value in (0x00, 0x02, 0x30, 0x80, der[index] ^ 1):
            with contextlib.suppress(InvalidInput):
                assert (
                    load_key(der[:index] + bytes([value]) + der[index + 1 :]).export("der") == der
                )


def test_what_cannot_be_written():
    with pytest.raises(InvalidKey, match="custom curve"):
        PrivateKey(with_largest_subgroup(61, a=-3, b=3), 5).export()
    with pytest.raises(InvalidInput, match="sec1"):
        KEY.export(format="sec1", passphrase="x")
    with pytest.raises(WrongPassphrase):
        KEY.export(passphrase="")


@pytest.mark.parametrize(
    "der",
    [
        "",
        "30 06 0201 01 0201",  # cut short
        "30 06 0201 01 0201 02 00",  # trailing byte
        "30 8106 0201 01 0201 02",  # long form of a short length
        "30 80 0201 01 0201 02 0000",  # indefinite length
        "30 07 0202 0001 0201 02",  # padded integer
        "30 06 0201 81 0201 02",  # negative integer
        "30 05 0200 0201 02",  # empty integer
        "30 06 0401 01 0201 02",  # not an integer
        "30 09 0201 01 0201 02 0201 03",  # three integers
        "31 06 0201 01 0201 02",  # a set
    ],
)
def test_only_canonical_der_is_a_signature(der):
    assert Signature.from_der(bytes.fromhex("30 06 0201 01 0201 02")) == (1, 2)
    with pytest.raises(InvalidSignature):
        Signature.from_der(bytes.fromhex(der))
