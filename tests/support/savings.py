"""Cheaper keys, curves, stores and passphrases, for the many tests that are about something else.

None changes a result. The tests of the curves and the protocol, every other process, and any test
marked `full_cost` go without them.
"""

import tempfile
from collections import defaultdict
from contextlib import closing
from functools import cache, partial
from pathlib import Path

import msgspec

from ecmsg.client.actions import enrolment
from ecmsg.client.store import schema
from ecmsg.client.store.database import Database
from ecmsg.client.store.locks import Locks
from ecmsg.curves import PrivateKey, PublicKey, keys, multiply
from ecmsg.protocol import vault
from ecmsg.protocol.handshake import OwnPrekey

_templates = defaultdict(list)
# The private scalar of each public point that this process has made.
_scalars = {}


def apply(patch):
    reuse_template_keys(patch)
    agree_by_the_generator(patch)
    remember_signatures(patch)
    cheapen_argon2(patch)
    make_stores_in_one_step(patch)


def reuse_template_keys(patch):
    """Give each account the identity and the prekeys that an earlier test made for its name.

    Making them is most of what an account costs. Within one test no key is handed out twice.
    """
    unused = {}
    new_identity, new_prekey = enrolment.new_identity, OwnPrekey.generate

    def template(label, make):
        if spare := unused.setdefault(label, _templates[label][::-1]):
            return spare.pop()
        _templates[label].append(made := make())
        return made

    def identity(name, curve):
        return template((name, curve.name), partial(new_identity, name, curve))

    def prekey(owner, *, last_resort):
        make = partial(new_prekey, owner, last_resort=last_resort)
        return template((owner.id, last_resort), make)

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


@cache
def _latest_schema(migrate=schema.migrate):
    with tempfile.TemporaryDirectory() as folder:
        locks = Locks(Path(folder), None)
        with closing(Database(Path(folder, "store.db"), bytes(32), locks)) as db:
            migrate(db)
            return db.column("SELECT sql FROM sqlite_master WHERE name NOT LIKE 'sqlite%'")


def make_stores_in_one_step(patch):
    """Give a new store its tables as the migrations leave them. An older store is migrated."""
    migrate, statements = schema.migrate, _latest_schema()

    def make_or_migrate(db):
        if not db.value("PRAGMA user_version"):
            db.query("PRAGMA journal_mode = WAL")
            with db.transaction():
                for statement in statements:
                    db.query(statement)
                db.query(f"PRAGMA user_version = {len(schema._MIGRATIONS)}")
        migrate(db)

    patch.setattr(schema, "migrate", make_or_migrate)
