"""Change a passphrase, and with it the store's key, so that no older key file opens later mail.

There are three steps, and the account opens after a crash in any of them:

1. The key file takes the new key and the old one, under the new passphrase, which holds from here.
2. The store is encrypted with the new key, in one transaction.
3. The key file drops the old key.

Whoever finds two keys in the key file does the last two steps.
"""

import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager

from ecmsg.client.models import Warned
from ecmsg.client.store.database import PassphraseChanged
from ecmsg.client.store.locks import Busy
from ecmsg.client.store.transaction import Store
from ecmsg.errors import EcmsgError
from ecmsg.protocol.symmetric import KEY_SIZE

_UNFINISHED = "the new passphrase holds, but an older key file still opens the store"


@contextmanager
def holding_key_file(store: Store, seconds: float | None = None) -> Iterator[None]:
    """Keep others from changing the passphrase. Raise if one has, since the store was opened."""
    with store.locks.holding("key", "changing the passphrase", seconds):
        if store.key_file.is_replaced():
            raise PassphraseChanged
        yield


def set_passphrase(store: Store, passphrase: str | None) -> None:
    """Call this while `holding_key_file`."""
    with store.write():  # What would stop the second step should come before the first.
        pass
    if passphrase is None:  # A new key would lie open to all who could read the old one.
        store.key_file.write(store.key, None)
        return
    _check_room(store)
    key = secrets.token_bytes(KEY_SIZE)
    store.key_file.write(key + store.key, passphrase)
    try:
        _take_key(store, key, passphrase)
    except (EcmsgError, OSError) as error:
        hint = "the next command finishes the change, once that is mended"
        raise EcmsgError(f"{_UNFINISHED}: {error}", hint=hint, code="store_failed") from None


def finish(store: Store, key: bytes, passphrase: str | None) -> None:
    """Finish a change that was cut short. The store can be used even if this fails."""
    try:
        with holding_key_file(store, seconds=0):
            _check_room(store)
            _take_key(store, key, passphrase)
    except (Busy, PassphraseChanged):
        pass  # Another process is at it.
    except (EcmsgError, OSError) as error:
        store.locks.tell(Warned("old_key_works", f"{_UNFINISHED}: {error}"))


def _take_key(store: Store, key: bytes, passphrase: str | None) -> None:
    store.rekey(key)
    with store.write() as tx:  # The old pages stay in the file until the log is emptied.
        tx.note_erasure()
    store.key_file.write(key, passphrase)
    store.scrub()


def _check_room(store: Store) -> None:
    if shutil.disk_usage(store.folder).free < 2 * (store.folder / "store.db").stat().st_size:
        raise EcmsgError(
            f"the disk of {store.folder} has no room to encrypt the store anew",
            hint="free twice the size of its store.db",
            code="store_failed",
        )
