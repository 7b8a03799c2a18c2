"""Store single values. Each field of a `Values` is a row of the table `settings`."""

import copy
from functools import cache
from typing import Any, ClassVar, TypeVar

from msgspec import Struct
from msgspec.structs import asdict

from ecmsg.client.store.database import Database, refuse_write


class Values(Struct):
    """Values that belong together. A row's name is the `prefix` and its field's."""

    prefix: ClassVar[str] = ""

    def __repr__(self) -> str:
        return f"<{type(self).__name__}>"  # Some are secret.


V = TypeVar("V", bound=Values)


@cache
def _read_only(kind: type[Values]) -> Any:
    return type(kind.__name__, (kind,), {"__setattr__": refuse_write})


@cache
def _fields_by_name(kind: type[Values]) -> dict[str, str]:
    return {kind.prefix + field: field for field in kind.__struct_fields__}


class LoadedValues:
    """The values that one transaction has asked for."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self._rows: dict[str, Any] | None = None
        # Each as it is now, and as it was loaded.
        self._loaded: dict[type[Values], tuple[Any, Values]] = {}

    def get(self, kind: type[V]) -> V:
        if kind not in self._loaded:
            if self._rows is None:
                self._rows = dict(self._db.query("SELECT name, value FROM settings"))
            names = _fields_by_name(kind)
            fields = {names[name]: self._rows[name] for name in names.keys() & self._rows.keys()}
            loaded = (kind if self._db.writable else _read_only(kind))(**fields)
            self._loaded[kind] = loaded, copy.copy(loaded)
        values: V = self._loaded[kind][0]
        return values

    def save(self) -> None:
        for now, before in self._loaded.values():
            changed = asdict(now).items() - asdict(before).items()
            rows = ((now.prefix + field, value) for field, value in changed)
            self._db.each("INSERT OR REPLACE INTO settings VALUES (?, ?)", rows)
