"""Cheaper ways to the same results, so that a history's time goes on what it tests.

OpenSSL does the curve's arithmetic, and gives the same bytes as our own code.
Stores are neither encrypted nor synced.
"""

import os
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from unittest.mock import patch

import sqlcipher3
from cryptography.exceptions import InvalidSignature as Forged
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, utils
from cryptography.hazmat.primitives.kdf import argon2

from ecmsg.client.actions import devices
from ecmsg.client.store import database
from ecmsg.client.sync import prekeys
from ecmsg.curves import PrivateKey, PublicKey, Signature, keys
from ecmsg.errors import InvalidSignature

CURVE = "P-256"
_ECDSA = ec.ECDSA(utils.Prehashed(hashes.SHA512()))
_Argon2id = argon2.Argon2id


@lru_cache(maxsize=1024)
def _private(d):
    return ec.derive_private_key(d, ec.SECP256R1())


@lru_cache(maxsize=1024)
def _public(x, y):
    return ec.EllipticCurvePublicNumbers(x, y, ec.SECP256R1()).public_key()


def _multiply_generator(curve, d):
    numbers = _private(d).public_key().public_numbers()
    return curve.point(numbers.x, numbers.y)


def _sign_digest(key, digest, hash, **options):
    return Signature(*utils.decode_dss_signature(_private(key._d).sign(digest, _ECDSA)))


def _verify_digest(key, signature, digest, hash):
    try:
        _public(key.x, key.y).verify(utils.encode_dss_signature(*signature), digest, _ECDSA)
    except Forged:
        raise InvalidSignature("the signature does not match") from None


def _exchange(key, peer):
    return _private(key._d).exchange(ec.ECDH(), _public(peer.x, peer.y))


def _cheap_argon2(**costs):
    return _Argon2id(**costs | {"iterations": 1, "memory_cost": 128})


def _execute(connection, sql, *values):
    if sql.startswith(("PRAGMA key", "PRAGMA synchronous")):
        sql = "PRAGMA synchronous = OFF"
    return sqlcipher3.Connection.execute(connection, sql, *values)


@contextmanager
def taken():
    replacements = [
        (keys, "multiply_generator", _multiply_generator),
        (PrivateKey, "sign_digest", _sign_digest),
        (PrivateKey, "exchange", _exchange),
        (PublicKey, "verify_digest", _verify_digest),
        (argon2, "Argon2id", _cheap_argon2),
        (os, "fsync", lambda descriptor: None),
        (database._Connection, "execute", _execute),
        (prekeys, "STOCK", 2),
        (devices, "_POLL_SECONDS", 0.005),
    ]
    with ExitStack() as stack:
        for replacement in replacements:
            stack.enter_context(patch.object(*replacement))
        yield
