"""Keys and signatures in ASN.1: PKCS#8 (RFC 5958), SEC 1 (RFC 5915), SPKI (RFC 5480), RFC 8410."""

from typing import Any, Literal

from Crypto.IO import PKCS8
from Crypto.Util.asn1 import DerBitString, DerObjectId, DerOctetString, DerSequence

from ecmsg.curves import openssh, pem
from ecmsg.curves.arguments import as_bytes
from ecmsg.curves.curve import Curve
from ecmsg.curves.named import get_curve
from ecmsg.curves.stored import Kind, StoredKey, damaged, unsupported
from ecmsg.errors import InvalidInput, InvalidKey, InvalidSignature

_EC = "1.2.840.10045.2.1"
_RFC_8410: dict[str, Kind] = {"1.3.101.110": "X25519", "1.3.101.112": "Ed25519"}
_OTHER_ALGORITHMS = {
    "1.2.840.113549.1.1.1": "an RSA key",
    "1.2.840.113549.1.1.10": "an RSA key",
    "1.2.840.10040.4.1": "a DSA key",
    "1.3.101.111": "an X448 key",
    "1.3.101.113": "an Ed448 key",
}
# No standard names the Montgomery curves for ECDSA. An arc made from a UUID needs no registry.
_OWN_ARC = "2.25.331361613027309644080236955360025916348"
_OIDS = {
    "P-192": "1.2.840.10045.3.1.1",
    "P-224": "1.3.132.0.33",
    "P-256": "1.2.840.10045.3.1.7",
    "P-384": "1.3.132.0.34",
    "P-521": "1.3.132.0.35",
    "secp256k1": "1.3.132.0.10",
    "brainpoolP256r1": "1.3.36.3.3.2.8.1.1.7",
    "brainpoolP384r1": "1.3.36.3.3.2.8.1.1.11",
    "brainpoolP512r1": "1.3.36.3.3.2.8.1.1.13",
    "B-163": "1.3.132.0.15",
    "B-233": "1.3.132.0.27",
    "B-283": "1.3.132.0.17",
    "Curve25519": f"{_OWN_ARC}.255",
    "M-221": f"{_OWN_ARC}.221",
    "M-383": f"{_OWN_ARC}.383",
    "M-511": f"{_OWN_ARC}.511",
}
_BIT_STRING, _OCTET_STRING, _OID, _SEQUENCE = 0x03, 0x04, 0x06, 0x30
_PARAMETERS, _PUBLIC_KEY = 0xA0, 0xA1  # The optional fields of an ECPrivateKey.
_VERSION = 0xA0  # The optional first field of a certificate.
_MAX_SIGNATURE_BYTES = 512


def read(
    data: bytes | str, passphrase: str | None = None, *, prefer_private: bool = False
) -> StoredKey:
    """The first key in a PEM, DER or OpenSSH file. Its structure says what it is."""
    data = data.encode(errors="ignore") if isinstance(data, str) else as_bytes(data, "a key file")
    if len(data) > pem.MAX_FILE_BYTES:
        raise InvalidKey("this is far too large for a key file", hint="check the file's name")
    text = "" if pem.is_der(data) else pem.text_of(data)
    if "-----BEGIN" not in text and (key := openssh.first_key(text)):
        return key
    der = pem.key_der(data, passphrase, prefer_private)
    try:
        fields = pem.members(der)
        tags = [None if isinstance(field, int) else field[0] for field in fields]
        if tags == [_SEQUENCE, _BIT_STRING]:
            return _public_key(*fields)
        if tags == [_SEQUENCE, _SEQUENCE, _BIT_STRING]:
            return _certified_key(pem.members(fields[0]))
        if tags == [_SEQUENCE, _OCTET_STRING]:
            return _private_key(*pem.decrypt(der, passphrase))
        if tags[:3] == [None, _SEQUENCE, _OCTET_STRING]:
            return _private_key(*PKCS8.unwrap(der))
        if tags[:2] == [None, _OCTET_STRING]:
            return _private_key(_EC, der, None)
    except pem.DER_ERRORS:
        raise damaged() from None
    if tags == [None] * 9:
        raise unsupported("an RSA key")
    if tags == [None] * 6:
        raise unsupported("a DSA key")
    if tags == [None] * 2:
        raise unsupported("an RSA key" if fields[1].bit_length() <= 64 else "a signature")
    raise damaged()


def _require_ec(algorithm: str) -> None:
    if algorithm != _EC:
        raise unsupported(_OTHER_ALGORITHMS.get(algorithm, "a key of an unknown kind"))


def _curve(parameters: bytes) -> Curve:
    if parameters[0] != _OID:
        raise InvalidKey(
            "the key file spells out its curve instead of naming it",
            hint="convert it, adding -pubin if it is a public key: "
            "openssl pkey -ec_param_enc named_curve -in FILE -out NEW",
        )
    oid = DerObjectId().decode(parameters).value
    for name, known in _OIDS.items():
        if oid == known:
            return get_curve(name)
    raise InvalidKey(
        f"the key is on a curve that ecmsg lacks (OID {oid[:60]})",
        hint=f"use one of {', '.join(_OIDS)}",
    )


def _certified_key(fields: list[Any]) -> StoredKey:
    """RFC 5280, 4.1: the key follows the serial number, algorithm, issuer, validity and subject."""
    if not isinstance(fields[0], int) and fields[0][0] == _VERSION:
        fields = fields[1:]
    if len(fields) < 6:
        raise unsupported("a certificate request or revocation list", "give the certificate")
    return _public_key(*pem.members(fields[5]))


def _public_key(algorithm_identifier: bytes, bits: bytes) -> StoredKey:
    identifier, point = pem.members(algorithm_identifier), DerBitString().decode(bits).value
    algorithm = DerObjectId().decode(identifier[0]).value
    if algorithm in _RFC_8410:
        return StoredKey(_RFC_8410[algorithm], public=point)
    _require_ec(algorithm)
    return StoredKey(_curve(identifier[1]), public=point)


def _private_key(algorithm: str, der: bytes, parameters: bytes | None) -> StoredKey:
    if algorithm in _RFC_8410:
        return StoredKey(_RFC_8410[algorithm], secret=DerOctetString().decode(der).payload)
    _require_ec(algorithm)
    version, scalar, *rest = pem.members(der)
    optional = {field[0]: field for field in rest}
    curves = {_curve(parameters)} if parameters else set()
    if _PARAMETERS in optional:
        curves.add(_curve(DerSequence(implicit=0).decode(optional[_PARAMETERS])[0]))
    if version != 1 or len(curves) != 1:
        raise damaged()
    point = None
    if _PUBLIC_KEY in optional:
        point = DerBitString(explicit=1).decode(optional[_PUBLIC_KEY]).value
    return StoredKey(curves.pop(), DerOctetString().decode(scalar).payload, point)


def _oid(kind: Kind) -> str:
    if not isinstance(kind, Curve):
        return next(oid for oid, name in _RFC_8410.items() if name == kind)
    if kind.name not in _OIDS:
        raise InvalidKey(
            "a key on a custom curve has no file format",
            hint="keep the curve's numbers, and use export_scalar() and to_bytes()",
        )
    return _OIDS[kind.name]


def _file(der: bytes, label: str, encoding: str) -> bytes:
    if encoding not in ("pem", "der"):
        raise InvalidInput(f"there is no encoding named {encoding!r}", hint="use pem or der")
    return der if encoding == "der" else pem.armour(der, label)


def public_key_file(key: StoredKey, encoding: Literal["pem", "der"]) -> bytes:
    oids = [_EC, _oid(key.kind)] if isinstance(key.kind, Curve) else [_oid(key.kind)]
    identifier = DerSequence([DerObjectId(oid) for oid in oids])
    der = DerSequence([identifier, DerBitString(key.public or b"")]).encode()
    return _file(der, "PUBLIC KEY", encoding)


def private_key_file(
    key: StoredKey,
    encoding: Literal["pem", "der"],
    format: Literal["pkcs8", "sec1"],
    passphrase: str | None,
) -> bytes:
    if format == "sec1" and passphrase is None and isinstance(key.kind, Curve):
        parameters = DerObjectId(_oid(key.kind), explicit=0)
        return _file(_ec_private_key(key, parameters), "EC PRIVATE KEY", encoding)
    if format != "pkcs8":
        raise InvalidInput(
            f"this key cannot be written as {format}",
            hint="use pkcs8: sec1 holds neither a passphrase nor an X25519 or Ed25519 key",
        )
    if isinstance(key.kind, Curve):
        inner, algorithm, curve = _ec_private_key(key), _EC, DerObjectId(_oid(key.kind))
    else:
        inner, algorithm, curve = DerOctetString(key.secret or b"").encode(), _oid(key.kind), None
    if passphrase is None:
        return _file(PKCS8.wrap(inner, algorithm, key_params=curve), "PRIVATE KEY", encoding)
    der = pem.encrypt(inner, algorithm, curve, passphrase)
    return _file(der, "ENCRYPTED PRIVATE KEY", encoding)


def _ec_private_key(key: StoredKey, *parameters: DerObjectId) -> bytes:
    point = DerBitString(key.public or b"", explicit=1)
    return DerSequence([1, DerOctetString(key.secret or b""), *parameters, point]).encode()


def signature_der(r: int, s: int) -> bytes:
    return DerSequence([r, s]).encode()


def signature_from_der(der: bytes) -> tuple[int, int]:
    """Only the canonical encoding, so that nobody can make a second valid one from it."""
    try:
        fields = pem.members(der) if len(der) <= _MAX_SIGNATURE_BYTES else []
    except pem.DER_ERRORS:
        fields = []
    if len(fields) == 2 and all(isinstance(field, int) and field >= 0 for field in fields):
        r, s = fields
        if signature_der(r, s) == der:
            return r, s
    raise InvalidSignature(
        "this is not an ECDSA signature in DER", hint="check that it is complete and unchanged"
    )
