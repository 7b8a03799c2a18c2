"""Store the saved files whose messages have gone, until they are removed from the disk."""

import os
from pathlib import Path

from ecmsg.client.files.saved import SavedFile
from ecmsg.client.store.database import Tables, stored
from ecmsg.protocol.encoding import encode


class Orphans(Tables):
    def add(self, path: Path, saved: SavedFile) -> None:
        sql = "INSERT INTO orphans (path, saved) VALUES (?, ?)"
        self._db.query(sql, os.fsencode(path), encode(saved))

    def all(self) -> list[tuple[Path, SavedFile]]:
        rows = self._db.query("SELECT path, saved FROM orphans")
        return [(Path(os.fsdecode(path)), stored(saved, SavedFile)) for path, saved in rows]

    def delete(self, path: Path, saved: SavedFile) -> None:
        sql = "DELETE FROM orphans WHERE path = ? AND saved = ?"
        self._db.query(sql, os.fsencode(path), encode(saved))
