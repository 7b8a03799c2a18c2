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
        # The table's rows, and each kind as it was loaded. Reads share them until somebody writes.
        self._memo: dict[object, Any] | None = None
        self._changeable: dict[type[Values], Any] = {}

    def get(self, kind: type[V]) -> V:
        values: V = self._changeable.get(kind) or self._loaded(kind)
        if self._db.writable and kind not in self._changeable:
            values = self._changeable[kind] = copy.copy(values)
        return values

    def save(self) -> None:
        for kind, now in self._changeable.items():
            if now != (before := self._loaded(kind)):
                changed = asdict(now).items() - asdict(before).items()
                rows = ((now.prefix + field, value) for field, value in changed)
                self._db.each("INSERT OR REPLACE INTO settings VALUES (?, ?)", rows)

    def _loaded(self, kind: type[Values]) -> Any:
        if self._memo is None:
            self._memo = self._db.memo()
        form = kind if self._db.writable else _read_only(kind)
        if form not in self._memo:
            if Values not in self._memo:
                self._memo[Values] = dict(self._db.query("SELECT name, value FROM settings"))
            rows, names = self._memo[Values], _fields_by_name(kind)
            fields = {names[name]: rows[name] for name in names.keys() & rows.keys()}
            self._memo[form] = form(**fields)
        return self._memo[form]
