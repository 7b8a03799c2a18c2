"""Store the facts: the latest word on each setting that several devices share."""

from collections.abc import Iterable
from typing import Any, TypeVar

from msgspec.structs import astuple

from ecmsg.client.store.database import AMONG, Database, Tables, batch, stored
from ecmsg.client.store.digests import Digests
from ecmsg.protocol.content import Decision
from ecmsg.protocol.encoding import encode
from ecmsg.protocol.facts import ACCOUNT, Fact, Setting

T = TypeVar("T")

_COLUMNS = "scope, setting, subject, version, value"
_KEY = "(scope, setting, subject) = (?, ?, ?)"


class Facts(Tables):
    def __init__(self, db: Database, now: float) -> None:
        super().__init__(db, now)
        self._found: dict[tuple[str, str, str], Fact | None] = {}
        self._in_use: dict[tuple[str, str], bool] = {}

    def get(self, setting: Setting[Any], subject: str = "", scope: str = ACCOUNT) -> Fact | None:
        key = scope, setting.name, subject
        if key not in self._found:
            self._found[key] = next(iter(self._select(_KEY, *key)), None)
        return self._found[key]

    def value(self, setting: Setting[T], subject: str = "", scope: str = ACCOUNT) -> T:
        fact = self.get(setting, subject, scope)
        return stored(fact.value, setting.value_type) if fact else setting.default

    def version(self, setting: Setting[Any], subject: str = "", scope: str = ACCOUNT) -> int:
        fact = self.get(setting, subject, scope)
        return fact.version if fact else 0

    def any_in(self, setting: Setting[Any], scope: str) -> bool:
        """Say whether the scope may have a fact of this setting. It is looked up only once."""
        if (key := (scope, setting.name)) not in self._in_use:
            sql = "SELECT 1 FROM facts WHERE (scope, setting) = (?, ?) LIMIT 1"
            self._in_use[key] = bool(self._db.value(sql, *key))
        return self._in_use[key]

    def subjects(self, setting: Setting[Any]) -> list[str]:
        """List what the account has a fact of this setting about, the least recent first."""
        sql = "SELECT subject FROM facts WHERE scope = ? AND setting = ? ORDER BY change"
        return self._db.column(sql, ACCOUNT, setting.name)

    def with_value(self, setting: Setting[T], value: T, scope: str) -> list[str]:
        """List a conversation's subjects that have this value, the highest version first."""
        sql = "SELECT subject FROM facts WHERE (scope, setting, value) = (?, ?, ?)"
        order = "ORDER BY version DESC, subject"
        return self._db.column(f"{sql} {order}", scope, setting.name, encode(value))

    def latest_first(self, setting: Setting[Any]) -> list[str]:
        """List what the account has a fact of this setting about, the highest version first."""
        sql = "SELECT subject FROM facts WHERE scope = ? AND setting = ?"
        return self._db.column(f"{sql} ORDER BY version DESC, subject", ACCOUNT, setting.name)

    def people(self) -> list[str]:
        """List the names whose conversations with us have a fact."""
        sql = "SELECT DISTINCT scope FROM facts WHERE scope > ? AND scope NOT LIKE '+%'"
        return self._db.column(sql, ACCOUNT)

    def in_scopes(self, scopes: Iterable[str]) -> list[Fact]:
        return self._select(f"scope {AMONG}", batch(scopes))

    def has(self, decision: Decision) -> bool:
        """Say whether we have this decision of the account's, or a later one in its place."""
        sql = f"SELECT 1 FROM facts WHERE {_KEY} AND version >= ?"
        return bool(self._db.value(sql, ACCOUNT, *astuple(decision)))

    def last_change(self) -> int:
        """Return the number of the latest change. No number is used twice."""
        return self._db.value("SELECT seq FROM sqlite_sequence WHERE name = 'facts'") or 0

    def changed_since(self, change: int = 0) -> list[Fact]:
        """List the facts that were stored after `last_change` gave that number, oldest first."""
        return self._select("change > ? ORDER BY change", change)

    def put(self, fact: Fact) -> bool:
        """Store the fact if it beats the one that is here. Return whether it did."""
        key = fact.scope, fact.setting, fact.subject
        if not fact.beats(next(iter(self._select(_KEY, *key)), None)):
            return False
        self._found[key], self._in_use[fact.scope, fact.setting] = fact, True
        sql = f"INSERT OR REPLACE INTO facts ({_COLUMNS}) VALUES (?, ?, ?, ?, ?)"
        self._db.query(sql, *astuple(fact))
        if fact.scope != ACCOUNT:
            Digests(self._db, self._now).clear()
        return True

    def delete(self, setting: Setting[Any], subject: str, scope: str = ACCOUNT) -> None:
        """Drop a fact that no longer matters. Other devices are not told."""
        key = scope, setting.name, subject
        self._found[key] = None
        self._db.query(f"DELETE FROM facts WHERE {_KEY}", *key)
        if scope != ACCOUNT:
            Digests(self._db, self._now).clear()

    def _select(self, clause: str, *values: object) -> list[Fact]:
        rows = self._db.query(f"SELECT {_COLUMNS} FROM facts WHERE {clause}", *values)
        return [Fact(*row) for row in rows]
