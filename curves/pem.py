"""Takes the PEM armour and the passphrase off a key file, as people really save them."""

import base64
import re
from typing import Any

from Crypto.IO import PEM, PKCS8
from Crypto.Util.asn1 import DerObject, DerObjectId, DerSequence

from ecmsg.curves import protection
from ecmsg.curves.arguments import as_bytes
from ecmsg.curves.stored import cut_short, damaged, unsupported
from ecmsg.errors import InvalidKey, WrongPassphrase

MAX_FILE_BYTES = 1 << 20  # Room for a key in a bundle of certificates.
_MAX_DER_BYTES = 1 << 16  # Room for a certificate of many names.
# What pycryptodome raises on DER that is not what it was asked to read.
DER_ERRORS = (ValueError, TypeError, IndexError, EOFError, OverflowError)

_BEGIN = re.compile(r"-----BEGIN ([A-Z0-9 ]{1,40})-----")
_LEGACY_CIPHER = re.compile(r"Proc-Type:\s*4,ENCRYPTED\s+DEK-Info:\s*(\S+)")
_OTHER_LABELS = {
    "RSA": "an RSA key",
    "DSA": "a DSA key",
    "PGP": "an OpenPGP key",
}
_PRIVATE_LABELS = ("PRIVATE KEY", "ENCRYPTED PRIVATE KEY", "EC PRIVATE KEY")
# A SEQUENCE that opens with version 3 (RFC 7292). Some programs leave its length indefinite.
_PKCS12 = re.compile(rb"\x30(\x80|\x81.|\x82..|\x83...)\x02\x01\x03\x30", re.DOTALL)
_PROTECTION = "PBKDF2WithHMAC-SHA256AndAES256-CBC"
_ITERATIONS = 600_000
_MAX_WORK = 10_000_000  # Iterations, or scrypt's N·r·p. A file must not set us working for hours.


def _not_a_key() -> InvalidKey:
    return InvalidKey(
        "this is not a key file in PEM, DER or OpenSSH's form",
        hint="give what the file holds, not its name; or make one with: ecmsg key generate",
    )


def text_of(data: bytes) -> str:
    """The ASCII in a text file, whatever encoding an editor gave it."""
    return data.replace(b"\0", b"").replace(b"\xa0", b" ").decode("ascii", errors="ignore")


def is_der(data: bytes) -> bool:
    """A SEQUENCE with an OID's tag, which no text holds. Text inside it must never count."""
    return data.startswith(b"\x30") and b"\x06" in data


def members(der: bytes) -> list[Any]:
    """The members of a SEQUENCE: integers as int, the rest still encoded."""
    sequence = DerSequence().decode(der, strict=True)
    return [sequence[index] for index in range(len(sequence))]


def armour(der: bytes, label: str) -> bytes:
    return PEM.encode(der, label).encode() + b"\n"


def encrypt(
    private_key: bytes, algorithm: str, parameters: DerObject | None, passphrase: str
) -> bytes:
    """An EncryptedPrivateKeyInfo (RFC 5958) that OpenSSL reads."""
    der: bytes = PKCS8.wrap(
        private_key,
        algorithm,
        passphrase=_passphrase_bytes(passphrase),
        protection=_PROTECTION,
        prot_params={"iteration_count": _ITERATIONS, "salt_size": 16},
        key_params=parameters,
    )
    return der


def key_der(data: bytes, passphrase: str | None, prefer_private: bool) -> bytes:
    """The DER of the first key in a PEM or DER file, or else of its first certificate."""
    if not text_of(data).strip():
        raise InvalidKey("the key file is empty", hint="make one with: ecmsg key generate")
    text = "" if is_der(data) else text_of(data)
    labels = _BEGIN.findall(text)
    keys = [label for label in labels if label in (*_PRIVATE_LABELS, "PUBLIC KEY")]
    if prefer_private:
        keys.sort(key=lambda label: label not in _PRIVATE_LABELS)
    if keys:
        data = _block(text, keys[0], passphrase)
    elif "CERTIFICATE" in labels:
        data = _block(text, "CERTIFICATE", None)
    elif "OPENSSH PRIVATE KEY" in labels:
        raise unsupported(
            "an OpenSSH private key",
            "give its .pub file, or convert a copy of an ECDSA one: ssh-keygen -p -m PKCS8 -f COPY",
        )
    elif labels:
        kind = _OTHER_LABELS.get(labels[0].split(" ")[0])
        raise unsupported(kind or f"a file of {labels[0]}")
    elif "-----BEGIN" in text:
        raise cut_short()
    elif _PKCS12.match(data):
        raise unsupported(
            "a PKCS#12 bundle",
            "take out its key, adding -legacy if the bundle is an old one: "
            "openssl pkcs12 -nocerts -in FILE -out NEW",
        )
    elif len(data) < 2 or data[0] != 0x30:
        raise _not_a_key()
    if len(data) > _MAX_DER_BYTES:
        raise _not_a_key()
    if len(data) < _declared_length(data):
        raise cut_short()
    return data


def _declared_length(der: bytes) -> int:
    length = int.from_bytes(der[1:2])
    extra = max(0, length - 0x80)
    return 2 + extra + (int.from_bytes(der[2 : 2 + extra]) if extra else length)


def _block(text: str, label: str, passphrase: str | None) -> bytes:
    begin, end = f"-----BEGIN {label}-----", f"-----END {label}-----"
    body, found, _ = text.partition(begin)[2].partition(end)
    if not found:
        raise cut_short()
    legacy = _LEGACY_CIPHER.search(body)
    digits = "".join(body[legacy.end() if legacy else 0 :].replace("\\n", "").split())
    try:
        der = base64.b64decode(digits, validate=True)
    except ValueError:
        raise damaged() from None
    if not legacy:
        return der
    protection.require_pem_cipher(legacy[1].partition(",")[0])
    headers = f"Proc-Type: 4,ENCRYPTED\nDEK-Info: {legacy[1]}\n"
    try:
        der = PEM.decode(f"{begin}\n{headers}\n{digits}\n{end}", _passphrase_bytes(passphrase))[0]
        members(der)
    except DER_ERRORS:
        raise _wrong_passphrase() from None
    return der


def decrypt(der: bytes, passphrase: str | None) -> tuple[str, bytes, bytes | None]:
    """The algorithm, private key and parameters in an EncryptedPrivateKeyInfo."""
    scheme, parameters = members(members(der)[0])
    if _known_algorithm(scheme) == protection.PBES2:
        (derivation, parameters), (cipher, *_) = map(members, members(parameters))
        hashes = [each for each in members(parameters)[2:] if not isinstance(each, int)]
        for algorithm in (derivation, cipher, *(members(each)[0] for each in hashes)):
            _known_algorithm(algorithm)
    costs = [value for value in members(parameters) if isinstance(value, int)]
    # PBKDF2 has iterations and maybe a key length; scrypt has N, r, p and maybe a key length.
    if (costs[0] * costs[1] * costs[2] if len(costs) >= 3 else costs[0]) > _MAX_WORK:
        raise InvalidKey(
            "the key file asks for an unreasonable amount of work to open",
            hint=protection.ENCRYPT_AGAIN,
        )
    secret = _passphrase_bytes(passphrase)
    try:
        opened: tuple[str, bytes, bytes | None] = PKCS8.unwrap(der, secret)
    except DER_ERRORS:
        raise _wrong_passphrase() from None
    return opened


def _known_algorithm(der: bytes) -> str:
    oid: str = DerObjectId().decode(der).value
    protection.require_algorithm(oid)
    return oid


def _passphrase_bytes(passphrase: str | None) -> bytes:
    if not passphrase:
        raise WrongPassphrase(
            "the key file needs a passphrase",
            hint="give it with --passphrase-file or ECMSG_PASSPHRASE",
            code="passphrase_needed",
        )
    if isinstance(passphrase, str):
        return passphrase.encode(errors="surrogateescape")
    return as_bytes(passphrase, "the passphrase")


def _wrong_passphrase() -> WrongPassphrase:
    return WrongPassphrase(
        "the passphrase does not open this key file",
        hint="check its capitals and spaces; if it is right, the file is damaged",
    )
