"""A backup: the identity key and a snapshot, always encrypted, and never a session or prekey."""

import itertools
import secrets
from collections.abc import Iterable, Iterator
from typing import BinaryIO

from ecmsg.errors import Malformed
from ecmsg.protocol import released, symmetric
from ecmsg.protocol.encoding import decode, encode, labelled
from ecmsg.protocol.ratchet import Secret
from ecmsg.protocol.snapshot import Snapshot
from ecmsg.protocol.vault import Vault

MAGIC = b"ecmsg backup\n"
_MAX_RECORD = 128 * 2**20


class Identity(Secret, frozen=True):
    profile: bytes
    scalar: bytes
    relay: str
    # Here and not in a snapshot, since a restore needs it for its first connection.
    proxy: str | None = None
    # Whether the account had a passphrase. One whose backup does not say may have had one.
    locked: bool = True


def pieces(passphrase: str, identity: Identity, pages: Iterable[Snapshot]) -> Iterator[bytes]:
    key = secrets.token_bytes(symmetric.KEY_SIZE)
    vault = encode(Vault.holding(key, passphrase))
    yield MAGIC + len(vault).to_bytes(4) + vault
    for index, record in enumerate(itertools.chain([identity], pages)):
        box = symmetric.encrypt(key, encode(record), _place(index))
        yield len(box).to_bytes(4) + box


def read(file: BinaryIO, passphrase: str | None) -> tuple[Identity, Iterator[Snapshot]]:
    """Of a file that is open just past `MAGIC`. All of it is checked before this returns."""
    vault = decode(_record(file), Vault)
    if vault.stretch is None:
        raise Malformed("a backup is always encrypted")
    key = vault.key(passphrase)
    identity = decode(symmetric.decrypt(key, _record(file), _place(0)), Identity)
    start = file.tell()
    for _ in _pages(file, key):
        pass
    file.seek(start)
    return identity, _pages(file, key)


def _place(index: int) -> bytes:
    return labelled("backup", index.to_bytes(8))


def _record(file: BinaryIO) -> bytes:
    size = int.from_bytes(file.read(4))
    record = file.read(size) if size <= _MAX_RECORD else b""
    if not record or len(record) != size:
        raise Malformed("a record is cut short")
    return record


def _pages(file: BinaryIO, key: bytes) -> Iterator[Snapshot]:
    topics: dict[str, str] = {}
    for index in itertools.count(1):
        data = symmetric.decrypt(key, _record(file), _place(index))
        page = released.decode_snapshot(data, topics=topics)
        topics |= {f"+{alias}": roster.topic for alias, roster in page.groups}
        yield page
        if page.last:
            return
