"""Which of the ways to put a passphrase on a key file pycryptodome can undo.

They are checked first, so that a missing cipher is never taken for a wrong passphrase.
"""

from ecmsg.errors import InvalidKey

PBES2 = "1.2.840.113549.1.5.13"
ENCRYPT_AGAIN = "encrypt it again with: openssl pkey -aes256 -in FILE -out NEW"

_ALGORITHMS = {
    PBES2,
    *(f"1.2.840.113549.1.5.{arc}" for arc in (3, 6, 10, 11)),  # PBES1
    "1.2.840.113549.1.5.12",  # PBKDF2
    "1.3.6.1.4.1.11591.4.11",  # scrypt
    *(f"1.2.840.113549.2.{arc}" for arc in range(7, 14)),  # HMAC with SHA-1 and SHA-2
    *(f"2.16.840.1.101.3.4.2.{arc}" for arc in range(13, 17)),  # HMAC with SHA-3
    "1.2.840.113549.3.7",  # Triple DES
    *(f"2.16.840.1.101.3.4.1.{arc}" for arc in (2, 22, 42, 6, 26, 46)),  # AES in CBC and GCM
}
_PEM_CIPHERS = {
    *("DES-CBC", "DES-EDE3-CBC"),
    *("AES-128-CBC", "AES-192-CBC", "AES-256-CBC", "ID-AES256-GCM"),
}
_NAMES = {
    "1.2.840.113549.1.12.1.3": "PBE-SHA1-3DES",
    **{f"1.2.392.200011.61.1.1.1.{arc}": "Camellia" for arc in (2, 3, 4)},
}


def require_algorithm(oid: str) -> None:
    if oid not in _ALGORITHMS:
        raise _lacking(_NAMES.get(oid, f"the algorithm {oid[:60]}"))


def require_pem_cipher(name: str) -> None:
    if name.upper() not in _PEM_CIPHERS:
        raise _lacking(f"the cipher {name[:30]!r}")


def _lacking(what: str) -> InvalidKey:
    return InvalidKey(f"the key is encrypted with {what}, which ecmsg lacks", hint=ENCRYPT_AGAIN)
