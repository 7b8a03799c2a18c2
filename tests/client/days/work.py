"""Count what a step costs, and list what it sends."""

import threading
from collections import Counter
from functools import partial

from ecmsg.client.mail.transit import token_mail
from ecmsg.client.store import Store, database, schema
from ecmsg.protocol import envelope, handshake, signing
from ecmsg.protocol.content import Content, Packet
from ecmsg.protocol.encoding import decode
from ecmsg.server import sqlite
from tests.support.world import intercept

# How many of these a step takes depends on timing, once an account has a second thread at work.
_TIMED = "statements", "relay statements", "relay writes", "signature checks", "JoinLink"
# `savings` has these signatures ready if an earlier test has made them.
_FROM_TEMPLATES = "prekey", "devices"


def _is_main():
    return threading.current_thread() is threading.main_thread()


class Meter:
    def __init__(self, monkeypatch):
        self.reset()
        self._patch = monkeypatch
        # Or the tests that ran earlier would decide how many signatures are checked.
        token_mail.checked.cache_clear()
        handshake._verified_prekey.cache_clear()
        intercept(monkeypatch, self._call)
        monkeypatch.setattr(schema, "migrate", partial(self._migrate, migrate=schema.migrate))
        self._before(Store, "write", self._write)
        self._before(database.Database, "query", self._statement)
        self._before(threading.Thread, "start", lambda _: self._count("threads"))
        self._before(envelope, "seal", self._seal)
        self._before(signing, "sign", self._sign)
        self._before(signing, "verify", lambda *_: self._count("signature checks"))
        self._before(sqlite.SqliteDatabase, "write", lambda *_: self._relay("relay writes"))
        for each in (sqlite.SqliteDatabase, sqlite._Transaction):
            self._before(each, "query", lambda *_: self._relay("relay statements"))

    def reset(self):
        self._work, self._at_relay, self._is_timed = Counter(), [], False
        # The sender's name, the reader's device and the content.
        self.sealed = []

    def work(self):
        work = self._work + Counter(self._at_relay)
        left_out = _TIMED if self._is_timed else ()
        return Counter({kind: n for kind, n in work.items() if kind not in left_out})

    def _before(self, owner, name, note):
        real = getattr(owner, name)

        def noted(*arguments, **options):
            note(*arguments)
            return real(*arguments, **options)

        self._patch.setattr(owner, name, noted)

    def _count(self, kind):
        self._work[kind] += _is_main()

    def _relay(self, kind):
        self._at_relay.append(kind)

    def _call(self, request, send):
        self._count(type(request).__name__)
        return send()

    def _write(self, store):
        self._count("writes")

    def _statement(self, *_):
        self._count("statements")
        self._is_timed |= not _is_main()

    def _sign(self, key, label, *_):
        if label not in _FROM_TEMPLATES:
            self._count("signatures")

    def _migrate(self, db, migrate):
        """Count none of it, since `savings` may have the empty store ready."""
        before = self._work.copy()
        migrate(db)
        self._work = before

    def _seal(self, me, session, plaintext, *_):
        for _, encoded in decode(plaintext, Packet).contents:
            self.sealed.append((me, session.peer_device, decode(encoded, Content)))
