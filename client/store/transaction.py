"""Open a store, and give out the transactions through which all of it is read and written."""

import secrets
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from typing import TypeVar

from ecmsg.client.files import homes
from ecmsg.client.models import Event
from ecmsg.client.store import schema
from ecmsg.client.store.absences import Absences
from ecmsg.client.store.backfills import Backfills
from ecmsg.client.store.bans import Bans
from ecmsg.client.store.blobs import Blobs
from ecmsg.client.store.catch_ups import CatchUps
from ecmsg.client.store.channels import Channels
from ecmsg.client.store.chores import Chores
from ecmsg.client.store.conversations import Conversations
from ecmsg.client.store.copies import Copies
from ecmsg.client.store.database import Damaged, Database, ReadOnly
from ecmsg.client.store.deliveries import Deliveries
from ecmsg.client.store.digests import Digests
from ecmsg.client.store.facts import Facts
from ecmsg.client.store.groups import Groups
from ecmsg.client.store.history import History
from ecmsg.client.store.inbox import Held, Seen
from ecmsg.client.store.invitations import Invitations
from ecmsg.client.store.key_file import KeyFile
from ecmsg.client.store.locks import Busy, Locks
from ecmsg.client.store.marks import Marks
from ecmsg.client.store.messages import Messages
from ecmsg.client.store.orphans import Orphans
from ecmsg.client.store.outbox import Outbox
from ecmsg.client.store.peers import Peer, Peers
from ecmsg.client.store.preferences import Preferences
from ecmsg.client.store.prekeys import Prekeys
from ecmsg.client.store.record import RecordedEntries, RecordState
from ecmsg.client.store.settings import Settings
from ecmsg.client.store.share_uploads import ShareUploads
from ecmsg.client.store.strangers import Strangers
from ecmsg.client.store.transfers import Transfers
from ecmsg.client.store.values import LoadedValues
from ecmsg.client.store.vouches import Vouches
from ecmsg.curves import PrivateKey, get_curve
from ecmsg.errors import InvalidInput
from ecmsg.protocol.handshake import LocalDevice
from ecmsg.protocol.identity import Card
from ecmsg.protocol.roster import NotYet
from ecmsg.protocol.symmetric import KEY_SIZE

# A restore writes all over two indexes. While they fit this cache, its time grows only linearly.
_FILLING_CACHE_KIB = 256 * 1024

T = TypeVar("T")


def _tables(kind: Callable[[Database, float], T]) -> cached_property[T]:
    """Make a group of tables when a transaction first uses it. Most use one or two."""
    return cached_property(lambda tx: kind(tx._db, tx.now))


class Transaction:
    """Gives every table. It loads settings and channels once, and saves them at its end."""

    backfills = _tables(Backfills)
    blobs = _tables(Blobs)
    catch_ups = _tables(CatchUps)
    channels = _tables(Channels)
    digests = _tables(Digests)
    facts = _tables(Facts)
    groups = _tables(Groups)
    held = _tables(Held)
    history = _tables(History)
    marks = _tables(Marks)
    messages = _tables(Messages)
    orphans = _tables(Orphans)
    outbox = _tables(Outbox)
    prekeys = _tables(Prekeys)
    recorded = _tables(RecordedEntries)
    seen = _tables(Seen)
    share_uploads = _tables(ShareUploads)
    vouches = _tables(Vouches)
    absences = _tables(Absences)
    bans = _tables(Bans)

    def __init__(self, db: Database, now: float) -> None:
        self._db, self.now = db, now
        # As contents and messages carry it, in milliseconds.
        self.time = max(0, int(now * 1000))
        self._values = LoadedValues(db)
        self._me: LocalDevice | None = None

    @cached_property
    def peers(self) -> Peers:
        return Peers(self._db, self.now, self.facts)

    @cached_property
    def invitations(self) -> Invitations:
        return Invitations(self._db, self.now, self.facts)

    def strangers(self) -> Strangers:
        return Strangers(self._db, self.now)

    @property
    def deliveries(self) -> Deliveries:
        return self.outbox.deliveries

    @property
    def copies(self) -> Copies:
        return self.outbox.copies

    @property
    def transfers(self) -> Transfers:
        return self.outbox.transfers

    @property
    def conversations(self) -> Conversations:
        return self.messages.conversations

    @cached_property
    def settings(self) -> Settings:
        return self._values.get(Settings)

    @property
    def preferences(self) -> Preferences:
        return self._values.get(Preferences)

    @property
    def chores(self) -> Chores:
        return self._values.get(Chores)

    @property
    def record(self) -> RecordState:
        return self._values.get(RecordState)

    @property
    def name(self) -> str:
        return self.settings.name

    @property
    def own(self) -> Peer:
        if own := self.peers.pinned(self.name):
            return own
        raise Damaged("this account's own card")

    @property
    def me(self) -> LocalDevice:
        own = self.own
        if self._me is None or self._me.profile is not own.profile:
            curve = get_curve(own.profile.card.curve)
            key = PrivateKey.from_scalar(curve, self.settings.device_key)
            self._me = LocalDevice(own.profile, self.settings.device_id, key)
        return self._me

    @property
    def card(self) -> Card:
        return self.own.profile.card

    @property
    def identity_key(self) -> PrivateKey | None:
        scalar = self.settings.identity_key
        return PrivateKey.from_scalar(self.me.key.curve, scalar) if scalar else None

    def note_erasure(self) -> None:
        """Have the log emptied and the pages rewritten. A crash or a reader only delays that."""
        self.chores.log_dirty = self.chores.pages_dirty = secrets.token_bytes(8)

    @contextmanager
    def savepoint(self) -> Iterator[None]:
        """Undo the block if it meets a fault of its input."""
        self._db.query("SAVEPOINT input")
        try:
            yield
        except (InvalidInput, NotYet):
            self._db.query("ROLLBACK TO input")
            self._db.query("RELEASE input")
            for loaded in ("facts", "groups", "peers", "invitations", "messages"):
                vars(self).pop(loaded, None)
            raise
        self._db.query("RELEASE input")

    def save(self) -> None:
        self._values.save()
        self.channels.save()


class Store:
    def __init__(
        self,
        key_file: KeyFile,
        keys: bytes,
        clock: Callable[[], float],
        listener: Callable[[Event], None] | None = None,
    ) -> None:
        """Open it with what its key file holds: its key, behind a new one while that changes."""
        self.folder, self.key_file, self.clock = key_file.folder, key_file, clock
        self.home = self.folder.parent.parent
        homes.note_in_use(self.home, self)
        self.locks = Locks(self.folder, listener)
        path, key, next_key = self.folder / "store.db", keys[-KEY_SIZE:], keys[:KEY_SIZE]
        self._db = Database(path, key, self.locks, next_key, key_file.is_replaced)
        self.revision, self.vacuum, self.rekey = self._db.revision, self._db.vacuum, self._db.rekey
        self.on_write: Callable[[], None] = lambda: None
        self.until_closed = ExitStack()
        # The temporary passphrases that are out, by key; and whether one has opened this store.
        self.lent: dict[bytes, str] = {}
        self.is_borrowed = False
        schema.migrate(self._db)

    @property
    def key(self) -> bytes:
        return self._db.key

    def close(self) -> None:
        with self.until_closed:
            self._db.close()

    def read(self) -> Transaction:
        """Return a view that raises on any write. It takes no lock, so no writer makes it wait."""
        return Transaction(ReadOnly(self._db), self.clock())

    @contextmanager
    def write(self, *, durable: bool = True, seconds: float | None = None) -> Iterator[Transaction]:
        with self._db.transaction(durable, seconds):
            tx = Transaction(self._db, self.clock())
            yield tx
            tx.save()
        self.on_write()

    @contextmanager
    def filling(self) -> Iterator[Transaction]:
        self._db.query(f"PRAGMA cache_size = -{_FILLING_CACHE_KIB}")
        with self.write() as tx:
            yield tx

    def scrub(self) -> None:
        """Empty the write-ahead log if something was erased, since deleted rows linger there."""
        if (erasure := self.read().chores.log_dirty) and self.empty_log():
            with suppress(Busy), self.write(durable=False, seconds=0) as tx:
                if tx.chores.log_dirty == erasure:
                    tx.chores.log_dirty = None

    def empty_log(self) -> bool:
        """Move the write-ahead log into the database. Return False if somebody is in the way."""
        log = self.folder / "store.db-wal"
        with suppress(FileNotFoundError):
            return not (log.stat().st_size and self._db.value("PRAGMA wal_checkpoint(TRUNCATE)"))
        return True
