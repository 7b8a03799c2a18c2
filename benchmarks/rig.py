"""What the messenger's benchmarks stand on: a scratch folder, a real relay and its accounts."""

import os
import secrets
import signal
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from ecmsg.client import Account
from tests.support.shell import Shell


@contextmanager
def scratch_folder(parent=None):
    """Deleted even on SIGTERM. Children keep their bytecode there, as installed programs do."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # In the background too.
    with tempfile.TemporaryDirectory(dir=parent) as name:
        folder = Path(name).absolute()
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.environ["PYTHONPYCACHEPREFIX"] = str(folder / "bytecode")
        yield folder


def require(condition, otherwise):
    if not condition:
        raise SystemExit(otherwise)


def seconds(work, *arguments):
    started = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - started


def in_turns(rounds, *contenders):
    """Each contender's results. They take turns, and each round reverses the order of the last."""
    results = [[] for _ in contenders]
    order = list(zip(contenders, results, strict=True))
    for _ in range(rounds):
        for contender, result in order:
            result.append(contender())
        order.reverse()
    return results


class Rig:
    """Ends with its `relay_load.Bench`."""

    def __init__(self, bench):
        self._stack = bench.stack
        self.folder = bench.folder / secrets.token_hex(4)
        self.folder.mkdir()
        [self.relay] = bench.nodes()
        self.shell = Shell(self.folder)
        self.shell.timeout = 3600  # A file on a slow link takes minutes.
        self._stack.callback(self.shell.close)

    def register(self, name):
        account = Account.register(name, home=self.shell.home, relay=str(self.relay.address))
        return self._stack.enter_context(account)

    def pair(self, one, other):
        """Two accounts whose session is open, with nothing left to read or receipt."""
        first, second = self.register(one), self.register(other)
        first.send(other, "hello")
        require(self.texts(second) == ["hello"], "the first message did not arrive")
        first.sync()
        return first, second

    def texts(self, account):
        return [message.text for message in account.receive(out=self.folder)]

    def pass_text(self, sender, recipient):
        """Seconds for `ecmsg send` and then `ecmsg recv`."""
        text, started = secrets.token_hex(16), time.perf_counter()
        self.shell.run("--as", sender, "send", recipient, text)
        printed = self.shell.run("--as", recipient, "recv").stdout
        took = time.perf_counter() - started
        require(text in printed, "a text did not arrive")
        return took
