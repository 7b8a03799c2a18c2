"""Play the steps of a day, and see all that each one causes."""

from collections import Counter
from contextlib import contextmanager

import pytest

from ecmsg.client import ConnectionChanged, Warned
from ecmsg.errors import EcmsgError
from tests.client.days import views
from tests.client.days.work import Meter
from tests.support.world import me, row_counts

# Their rows are caches and counters, which come and go as is convenient.
_UNCOUNTED = "digests", "settings", "sqlite_sequence"


class Day:
    def __init__(self, relay, log, monkeypatch):
        self._relay, self._log, self._meter = relay, log, Meter(monkeypatch)
        self._devices, self._names, self._lines = {}, {}, []
        # For a call that has no account.
        self.options = {"listener": self.listen, "clock": relay.clock}

    def listen(self, event):
        if isinstance(event, Warned):
            self._lines.append(f'warned: {event.event} "{event.text}"')
        elif isinstance(event, ConnectionChanged):
            self._lines.append(f"connection: {event.error.code if event.error else 'made'}")

    def add(self, device):
        """Have the device sync after each step. The log calls it by its home."""
        self._devices[name := self._relay.home_of(device).name] = device
        self._names[me(device).id] = name
        return device

    def drop(self, device):
        del self._devices[self._relay.home_of(device).name]

    def register(self, *names, **options):
        return [self.add(self._relay.register(n, listener=self.listen, **options)) for n in names]

    def link(self, first, home):
        device = self.add(self._relay.link(first, home))
        self.settle()
        return device

    def settle(self, away=()):
        self._relay.settle(*(device for device in self._devices.values() if device not in away))

    def shows(self, *values):
        self._lines += [f"returned: {views.text(value)}" for value in values]

    def refuses(self, call, *arguments, **options):
        with pytest.raises(EcmsgError) as caught:
            call(*arguments, **options)
        self._lines.append(f"raised: {caught.value.code}: {caught.value}; {caught.value.hint}")

    @contextmanager
    def step(self, title, away=()):
        """After the block, all devices but those that are `away` sync until they are done."""
        self._relay.clock.now += 1
        seen, rows, self._lines = self._seen(), self._rows(), []
        self._meter.reset()
        yield
        self.settle(away)
        work, lines = self._meter.work(), [*self._lines, *self._sent()]
        for name, after in self._seen().items():
            lines += sorted(f"{name}: {each}" for each in views.changes(seen.get(name, {}), after))
        for name, after in self._rows().items():
            growth = {table: n - rows.get(name, {}).get(table, 0) for table, n in after.items()}
            growth = {table: n for table, n in growth.items() if n and table not in _UNCOUNTED}
            if listed := ", ".join(f"{table} {n:+}" for table, n in sorted(growth.items())):
                lines.append(f"rows of {name}: {listed}")
        lines = [views.steady(line.replace(f"{self._relay.folder}/", "")) for line in lines]
        self._log.step([f"# {title}", *map(str.rstrip, lines)], work)

    def _sent(self):
        sent = Counter(
            f"{self._names.get(sender.id, sender.profile.card.name)} to "
            f"{self._names.get(reader, 'another device')}: {views.content(content)}"
            for sender, reader, content in self._meter.sealed
        )
        return [line + f" *{n}" * (n > 1) for line, n in sorted(sent.items())]

    def _seen(self):
        return {name: views.seen_by(device) for name, device in self._devices.items()}

    def _rows(self):
        query = self._relay.database.query
        tables = [name for (name,) in query("SELECT name FROM sqlite_master WHERE type = 'table'")]
        relay = {table: query(f"SELECT COUNT(*) FROM {table}")[0][0] for table in tables}
        return {name: row_counts(each) for name, each in self._devices.items()} | {"relay": relay}
