"""Files that were announced and wait on the relay. All within transactions."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from ecmsg.client import history, streams
from ecmsg.client.local import Local
from ecmsg.protocol.encoding import decode, encode
from ecmsg.protocol.files import Offer
from ecmsg.protocol.symmetric import digest


def announce(local: Local, cursor: int, offer: Offer, device: bytes | None) -> str | None:
    """The answer that the sender is owed at once, if any."""
    store = local.store
    if store.value("SELECT 1 FROM lost_blobs WHERE cursor = ? AND blob = ?", cursor, offer.blob):
        return "refusal"
    store.query("DELETE FROM releases WHERE blob = ?", offer.blob)
    present = store.value("SELECT offer FROM offers WHERE cursor = ?", cursor)
    if present == encode(offer):
        store.query("UPDATE offers SET device = ? WHERE cursor = ?", device, cursor)
    else:
        if present:
            _discard(local, cursor)
        store.query(
            "INSERT INTO offers VALUES (?, ?, ?, ?, NULL, NULL)",
            *(cursor, encode(offer), offer.blob, device),
        )
        store.query(
            "UPDATE messages SET name = ?, size = ?, unread = NOT outgoing WHERE cursor = ?",
            *(offer.name, offer.size, cursor),
        )
    return None


def close(local: Local, cursor: int, *, saved: bool) -> None:
    """End the wait: answer the sender, and let the relay delete the blob."""
    store, answer = local.store, "receipt" if saved else "refusal"
    for author, content_id, device, offer in store.query(
        "SELECT author, id, device, offer FROM offers JOIN messages USING (cursor) "
        "WHERE cursor = ?",
        cursor,
    ):
        store.query("INSERT OR REPLACE INTO seen VALUES (?, ?, ?)", author, content_id, answer)
        if not saved:
            blob = decode(offer, Offer).blob
            store.query("INSERT OR REPLACE INTO lost_blobs VALUES (?, ?)", cursor, blob)
        streams.owe(local, device, content_id, answer)
        _discard(local, cursor)


def explain(local: Local, cursor: int, reason: str | None, renamed: dict[str, str]) -> None:
    """Record why the file is not saved, or which of its names changed."""
    details = history.details_of(local, cursor)
    sender = local.store.value("SELECT sender FROM messages WHERE cursor = ?", cursor)
    details.reasons = {sender: reason} if reason else {}
    details.renamed = renamed
    history.set_details(local, cursor, details)


def partial_paths(local: Local, folder: Path, offer: Offer) -> tuple[Path, Path]:
    """Where the stream collects, and where a folder is unpacked. No sender can choose them."""
    stem = digest("partial", local.me.id, offer.blob, offer.key)[:12].hex()
    return folder / f".ecmsg-{stem}.part", folder / f".ecmsg-{stem}.tree"


def remove_partial(local: Local, folder: Path, offer: Offer) -> None:
    stream, tree = partial_paths(local, folder, offer)
    shutil.rmtree(tree, ignore_errors=True)
    with suppress(OSError):
        stream.unlink()


def _discard(local: Local, cursor: int) -> None:
    sql = "DELETE FROM offers WHERE cursor = ? RETURNING offer, folder"
    for encoded, folder in local.store.query(sql, cursor):
        offer = decode(encoded, Offer)
        # Anyone who knows a blob's id can offer it, and must not cost us the true offer's claim.
        local.store.query(
            "INSERT OR IGNORE INTO releases SELECT ?1 WHERE NOT EXISTS (SELECT 1 FROM offers WHERE "
            "blob = ?1 UNION ALL SELECT 1 FROM outbox WHERE blob = ?1 AND claimed)",
            offer.blob,
        )
        if folder:
            remove_partial(local, Path(os.fsdecode(folder)), offer)
