"""Let another program open a locked account for a while, without telling it the passphrase.

A temporary passphrase is random. The store's key lies under it in a scratch folder, which goes when
the lender closes the account. If the lender is killed, it goes before any account is next opened.
"""

import secrets
from contextlib import suppress
from pathlib import Path

from ecmsg.client.store.scratch import scratch_files, scratch_folder
from ecmsg.client.store.transaction import Store
from ecmsg.errors import Undecryptable
from ecmsg.protocol import symmetric
from ecmsg.protocol.encoding import labelled
from ecmsg.protocol.vault import TEMPORARY

_FILE = "lent"


def temporary_passphrase(store: Store) -> str:
    if (key := store.key) not in store.lent:
        passphrase = TEMPORARY + secrets.token_hex(symmetric.KEY_SIZE)
        scratch = store.until_closed.enter_context(scratch_folder(store.folder.parent))
        box = symmetric.encrypt(_key_from(passphrase), key, _label(store.folder))
        (scratch / _FILE).write_bytes(box)
        store.lent[key] = passphrase
    return store.lent[key]


def borrow_key(folder: Path, passphrase: str) -> bytes | None:
    """Return the key of the account in `folder`, if it is lent under this passphrase."""
    for path in scratch_files(folder.parent, _FILE):
        with suppress(OSError, Undecryptable):
            return symmetric.decrypt(_key_from(passphrase), path.read_bytes(), _label(folder))
    return None


def _key_from(passphrase: str) -> bytes:
    return symmetric.digest("temporary passphrase", passphrase.encode(errors="replace"))


def _label(folder: Path) -> bytes:
    return labelled("lent key", folder.name.encode())
