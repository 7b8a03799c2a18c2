"""A real relay in this process, real accounts, and the hands of a relay that misbehaves."""

import math
import shutil
import threading
import time
from concurrent.futures import Future
from contextlib import ExitStack
from queue import Queue
from unittest import mock

from msgspec.structs import replace

from ecmsg.bulk_file import whole_sectors
from ecmsg.client import Account
from ecmsg.client.mail.outgoing import queueing
from ecmsg.errors import Refused, RelayAway
from ecmsg.protocol import calls
from ecmsg.protocol.files import SEALED_CHUNK_SIZE
from ecmsg.server import directory, node
from ecmsg.server.limits import Limits
from ecmsg.server.storage import Location
from ecmsg.transport.dialer import Connection

DAY = 86400
SLOT = whole_sectors(SEALED_CHUNK_SIZE)


class Clock:
    """Stands still until it is moved."""

    def __init__(self, now=None):
        self.now = float(now or int(time.time()))

    def __call__(self):
        return self.now


def start_node(stack, settings, clock):
    """It sweeps only when told to. Its own sweep would race a test that has moved the clock."""
    with mock.patch.object(node, "_FIRST_SWEEP_SECONDS", math.inf):
        return stack.enter_context(node.running(settings, clock))


class World:
    def __init__(self, folder, now=None, port=0, registration=None):
        self._registration = registration
        self._weights = {}  # Of the envelopes that were taken.
        self.folder = folder
        self.clock = Clock(now)
        self.out = folder / "out"
        self.port = port
        self._node = ExitStack()
        self._opened = {}
        self.start()

    def start(self, *limits, data="relay", registration=None):
        self.stop()
        generous = ["registration-rate=10000", "login-rate=100000", "disk-reserve=0"]
        limits = Limits().changed([*generous, *limits])
        registration = registration or self._registration
        settings = node.Settings(
            Location(self.folder / data), port=self.port, limits=limits, registration=registration
        )
        self.node = start_node(self._node, settings, self.clock)
        self.port, self.address = self.node.address.port, self.node.address.with_invitation()
        self.database = self.node.relay.database

    def stop(self):
        self._node.close()

    def close(self):
        for account in self._opened:
            account.close()
        self.stop()

    def sweep(self):
        node.sweep(self.node.relay)

    def remove(self, name):
        directory.remove(self.database, name)

    # Accounts

    def _made(self, make, home, options):
        options = {"home": self.folder / home, "clock": self.clock, **options}
        account = make(**options)
        self._opened[account] = options
        return account

    def register(self, name, *, home=None, curve="Curve25519", replace=False, **options):
        def make(**options):
            keywords = {"curve": curve, "allow_weak_curve": True, "replace": replace}
            return Account.register(name, relay=self.address, **keywords, **options)

        return self._made(make, home or name, options)

    def join(self, code, home, **keywords):
        name = keywords.pop("name", None)
        return self._made(
            lambda **options: Account.join(code, name=name, **options), home, keywords
        )

    def open(self, name, *, home=None, **options):
        return self._made(lambda **options: Account.open(name, **options), home or name, options)

    def restore(self, path, home, passphrase="correct horse", **where):
        options = {"passphrase": passphrase}
        return self._made(lambda **o: Account.restore(path, **where, **o), home, options)

    def recover(self, code, home, new_pin=False, **options):
        return self._made(lambda **o: Account.recover(code, new_pin=new_pin, **o), home, options)

    def link(self, primary, home):
        codes = Queue()
        adding = threading.Thread(target=primary.add_device, args=(codes.put,))
        adding.start()
        self.last_code = codes.get(timeout=30)
        try:
            return self._made(lambda **o: Account.link(self.last_code, label=home, **o), home, {})
        finally:
            adding.join()

    def home_of(self, account):
        return self._opened[account]["home"]

    def reopen(self, account):
        account.close()
        options = self._opened.pop(account)
        return self.open(account.handle, **options)

    def copy_home(self, account, to):
        """The account, open again."""
        account.close()
        shutil.rmtree(self.folder / to, ignore_errors=True)
        shutil.copytree(self.home_of(account), self.folder / to)
        return self.reopen(account)

    def put_back(self, account, copy):
        account.close()
        shutil.rmtree(self.home_of(account))
        shutil.copytree(self.folder / copy, self.home_of(account))
        return self.reopen(account)

    def read(self, account, **options):
        return list(account.receive(out=self.out, **options))

    def texts(self, account, **options):
        return [m.text for m in self.read(account, **options) if m.kind == "text"]

    def settle(self, *accounts):
        """Sync until nobody has anything more to say. Fails if the traffic does not stop."""
        for _ in range(12):
            before = self.deposits()
            for account in accounts:
                account.sync()
            if self.deposits() == before:
                return
        raise AssertionError("the traffic does not stop")

    # What the relay can do to the mail that it holds

    def deposits(self):
        rows = self.database.query("SELECT seq FROM sqlite_sequence WHERE name = 'envelopes'")
        return rows[0][0] if rows else 0

    def sql(self, statement, *values):
        return self.database.write(lambda tx: tx.query(statement, *values))

    def take(self, account):
        """Remove the device's waiting mail, and return it as (sender, envelope) pairs."""
        device = device_id(account)
        self.sql("DELETE FROM waiting WHERE device = ?", device)
        sql = "DELETE FROM envelopes WHERE device = ? RETURNING position, sender, body, weight"
        rows = sorted(self.sql(sql, device))
        self._weights |= {body: weight for _, _, body, weight in rows}
        return [(sender, body) for _, sender, body, _ in rows]

    def put(self, account, letters):
        device = device_id(account)

        def work(tx):
            for sender, body in letters:
                weight = self._weights.get(body, 1)
                tx.query(
                    "INSERT INTO envelopes (device, sender, id, size, created, body, weight) "
                    "VALUES (?, ?, randomblob(16), ?, ?, ?, ?)",
                    *(device, sender, len(body), self.clock(), body, weight),
                )
                tx.query(
                    "INSERT INTO waiting VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO UPDATE "
                    "SET envelopes = envelopes + ?3, size = size + ?4",
                    *(device, sender, weight, len(body)),
                )
            tx.wake([device])

        self.database.write(work)

    def chunk_files(self):
        """One for each blob, with a chunk in each `SLOT`."""
        return sorted((self.folder / "relay" / "blobs").glob("*/*.blob"))


def device_id(account):
    return bytes.fromhex(next(device.id for device in account.devices() if device.current))


def database(account):
    return account._store._db


def row_counts(account):
    store = database(account)
    tables = store.column("SELECT name FROM sqlite_master WHERE type = 'table'")
    return {table: store.value(f"SELECT COUNT(*) FROM {table}") for table in tables}


def me(account):
    return account._store.read().me


def flipped(data, at):
    altered = bytearray(data)
    altered[at] ^= 1
    return bytes(altered)


def events(messages):
    return [message.event for message in messages if message.kind == "notice"]


def received(account):
    return [m.text for m in account.history() if m.kind == "text" and not m.outgoing]


def statuses(account):
    return [message.status for message in account.history() if message.outgoing]


def intercept(monkeypatch, hook):
    """Pass every relay call through `hook(request, send)`, where `send()` makes the real call.

    For `GetChunks`, both return a list of chunks. That call is made only once its run is read, so
    that it holds back none of the runs before it.
    """
    real_start, real_send, real_ask = Connection.start, Connection.send_run, Connection.ask_for_run

    def hooked(request, send):
        reply = Future()
        try:
            reply.set_result(hook(request, send))
        except Refused as refusal:
            reply.set_exception(refusal)
        return reply.result

    def start(self, request, wait=0):
        return hooked(request, lambda: real_start(self, request, wait)())

    def send_run(self, request, chunks):
        return hooked(request, lambda: real_send(self, request, chunks)())

    def ask_for_run(self, request, *rest):
        def send():
            return [bytes(chunk) for chunk in real_ask(self, request, *rest)]

        yield from map(memoryview, hook(request, send))

    for method in (start, send_run, ask_for_run):
        monkeypatch.setattr(Connection, method.__name__, method)


def at_each_chunk(monkeypatch, kind, act):
    """Make every run one chunk long, and `act(index)` before each call of this kind."""

    def hook(request, send):
        if isinstance(request, kind):
            act(request.first)
        return send()

    monkeypatch.setattr(calls, "MAX_RUN", 1)
    intercept(monkeypatch, hook)


def cut_at(monkeypatch, kind, start=math.inf):
    """Lose the connection at each such call for a chunk from `start` on. Return those that pass."""

    def cut(index):
        if index >= start:
            raise RelayAway("cut")
        passed.append(index)

    passed = []
    at_each_chunk(monkeypatch, kind, cut)
    return passed


def forge(account, recipients, kind, body, **fields):
    """Send a content that the account's own commands would never make."""
    with account._store.write() as tx:
        content = replace(queueing.new_content(tx, kind, body), **fields)
        queueing.enqueue(tx, content, dict.fromkeys(recipients))
    account.sync()
