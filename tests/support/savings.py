"""Cheaper keys, curves, stores and passphrases, for the many tests that are about something else.

None changes a result. The tests of the curves and the protocol, and any test marked `full_cost`, go
without those in `apply`. Of other processes, only the launcher's take one: the cheap Argon2.
"""

import secrets
from collections import defaultdict
from functools import cache, partial
from types import SimpleNamespace

import msgspec
import sqlcipher3
from cryptography.hazmat.primitives.kdf import argon2

from ecmsg.client.actions import enrolment
from ecmsg.client.store import database, home, schema
from ecmsg.curves import PrivateKey, PublicKey, keys, multiply
from ecmsg.protocol import vault
from ecmsg.protocol.handshake import OwnPrekey
from ecmsg.server import database as relay_schema
from ecmsg.server import sqlite, storage
from ecmsg.transport import certificate

_templates = defaultdict(list)
# The private scalar of each public point that this process has made.
_scalars = {}
# New databases: an account's by its key, and a relay's by its migrations.
_empty_stores, _empty_relays = {}, {}
_server_contexts = {}


def apply(patch):
    reuse_template_keys(patch)
    agree_by_the_generator(patch)
    remember_signatures(patch)
    cheapen_argon2(patch)
    copy_empty_stores(patch)
    copy_empty_relays(patch)
    reuse_certificates(patch)
    commit_without_syncing(patch)


class _Templates:
    """Hands out what earlier tests made under a label, each thing once, and then makes more."""

    def __init__(self):
        self._unused = {}

    def take(self, label, make):
        try:
            return self._unused.setdefault(label, _templates[label][::-1]).pop()
        except IndexError:
            _templates[label].append(made := make())
            return made


def reuse_template_keys(patch):
    """Give each account the identity and the prekeys that an earlier test made for its name.

    Making them is most of what an account costs. Within one test no key is handed out twice.
    """
    templates = _Templates()
    new_identity, new_prekey = enrolment.new_identity, OwnPrekey.generate

    def identity(name, curve):
        return templates.take((name, curve.name), partial(new_identity, name, curve))

    def prekey(owner, *, last_resort):
        make = partial(new_prekey, owner, last_resort=last_resort)
        return templates.take((owner.id, last_resort), make)

    patch.setattr(enrolment, "new_identity", identity)
    patch.setattr(OwnPrekey, "generate", prekey)


def agree_by_the_generator(patch):
    """Compute h·d·Q as (h·d·e)·G wherever this process made Q = e·G. G has a table."""

    def public_point(curve, scalar):
        point = multiply.multiply_generator(curve, scalar)
        _scalars[point] = scalar
        return point

    def shared_point(scalar, point):
        if point not in _scalars:
            return multiply.multiply_with_cofactor(scalar, point)
        curve = point.curve
        product = curve.cofactor * scalar * _scalars[point] % curve.order
        return multiply.multiply_generator(curve, product)

    patch.setattr(keys, "multiply_generator", public_point)
    patch.setattr(keys, "multiply_with_cofactor", shared_point)


def remember_signatures(patch):
    """Accept a signature that this very key has just made of this very digest. Check any other."""
    made = set()
    real_sign, real_check = PrivateKey.sign_digest, PublicKey._signed

    def sign(key, digest, *arguments, **options):
        signature = real_sign(key, digest, *arguments, **options)
        made.add((key.public_key, digest, signature))
        return signature

    def check(key, signature, digest):
        return (key, digest, signature) in made or real_check(key, signature, digest)

    patch.setattr(PrivateKey, "sign_digest", sign)
    patch.setattr(PublicKey, "_signed", check)


def cheapen_argon2(patch):
    """Lock new key files and backups at the lowest cost that a reader accepts.

    The cost is written in the file, so other processes open it as cheaply.
    """
    msgspec.msgpack.Decoder(vault.Vault)  # Python 3.14 reads its annotations only when asked.
    patch.setattr(vault, "_Stretch", partial(vault._Stretch, passes=1, lanes=1, kibibytes=1024))


def remember_argon2(patch):
    """Stretch each passphrase once for its salt and costs. What a release locked costs in full."""
    real = argon2.Argon2id

    @cache
    def derive(typed, **settings):
        return real(**settings).derive(typed)

    patch.setattr(
        argon2, "Argon2id", lambda **each: SimpleNamespace(derive=partial(derive, **each))
    )


def copy_empty_stores(patch):
    """Give each new store a key that an earlier test had, and the file that it began with."""
    templates, migrate = _Templates(), schema.migrate

    def store_key(size):
        return templates.take("store key", partial(secrets.token_bytes, size))

    def copy_or_migrate(db):
        if db.key in _templates["store key"] and not db._path.stat().st_size:
            if db.key not in _empty_stores:
                migrate(db)
                db._connection().close()
                _empty_stores[db.key] = db._path.read_bytes()
            db._path.write_bytes(_empty_stores[db.key])
        migrate(db)

    patch.setattr(home, "secrets", SimpleNamespace(**vars(secrets) | {"token_bytes": store_key}))
    patch.setattr(schema, "migrate", copy_or_migrate)


def copy_empty_relays(patch):
    """Give each new relay on SQLite the pages that the same migrations made for an earlier one."""
    migrate = storage.migrate

    def copy_or_migrate(db):
        if isinstance(db, sqlite.SqliteDatabase) and not db.query("SELECT 1 FROM sqlite_schema"):
            if (migrations := relay_schema._MIGRATIONS) not in _empty_relays:
                migrate(db)
                _empty_relays[migrations] = sqlcipher3.connect(":memory:", check_same_thread=False)
                db._writer.backup(_empty_relays[migrations])
            _empty_relays[migrations].backup(db._writer)
        migrate(db)

    patch.setattr(storage, "migrate", copy_or_migrate)


def reuse_certificates(patch):
    """Give each new relay a certificate that an earlier test made, and load each one once."""
    take, load = _Templates().take, certificate.server_context

    def server_context(pem, scratch=None):
        if pem not in _server_contexts:
            _server_contexts[pem] = load(pem, scratch)
        return _server_contexts[pem]

    patch.setattr(certificate, "generate", partial(take, "certificate", certificate.generate))
    patch.setattr(certificate, "server_context", server_context)


def commit_without_syncing(patch):
    """Leave each commit in the system's cache, where only a power cut could lose it."""
    configure, unsynced = sqlite._configure, "PRAGMA synchronous = OFF"

    def execute(connection, sql, *values):
        sql = unsynced if sql.startswith("PRAGMA synchronous =") else sql
        return sqlcipher3.Connection.execute(connection, sql, *values)

    patch.setattr(database._Connection, "execute", execute)
    patch.setattr(sqlite, "_configure", lambda each: configure(each) or each.execute(unsynced))
