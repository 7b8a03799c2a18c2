"""What the messenger's benchmarks stand on: a scratch folder, a real relay and its accounts."""

import filecmp
import os
import resource
import secrets
import shutil
import signal
import tempfile
import time
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from benchmarks.relay_load import cpu_seconds
from ecmsg.client import Account
from tests.support.link import Link
from tests.support.shell import Shell, until

# Memory is flat if a job so many times as large needs no more of it.
LARGER = 10
# A text is quick and its time is noisy, so it gets more turns than a file.
TEXTS_A_ROUND = 4


class Passage(NamedTuple):
    """The seconds that a message took, and the CPU seconds that each process spent on it."""

    seconds: float
    send_cpu: float
    recv_cpu: float
    relay_cpu: float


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


def texts_in_turns(bench, *contenders):
    in_turns(1, *contenders)  # Compiles the bytecode.
    return in_turns(TEXTS_A_ROUND * bench.rounds, *contenders)


def _files_in(folder):
    return {path.relative_to(folder) for path in folder.rglob("*") if path.is_file()}


def check_and_delete(copy, source):
    """`source` is a file or a folder."""
    require(copy.exists(), f"{source.name} did not arrive")
    if source.is_dir():
        names = _files_in(source)
        require(_files_in(copy) == names, "a folder came out with other files")
        _, changed, unreadable = filecmp.cmpfiles(copy, source, names, shallow=False)
        require(not (changed or unreadable), "a file in a folder came out changed")
        shutil.rmtree(copy)
    else:
        require(filecmp.cmp(copy, source, shallow=False), "a file came out changed")
        copy.unlink()
    filecmp.clear_cache()


def peak_mib(process):
    """Read from /proc while it runs, since the figure of `wait4` counts this process too."""
    status, peak = Path(f"/proc/{process.pid}/status"), None
    while process.poll() is None:
        with suppress(IndexError):  # It has just ended.
            peak = int(status.read_text().split("VmHWM:")[1].split()[0]) / 1024
        time.sleep(0.02)
    require(process.returncode == 0, process.communicate()[1])
    return peak


def _cpu_of_ended_children():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def timed_passage(send, receive, servers):
    """Call `send` and then `receive`, each of which returns when its process has ended.

    Return the `Passage` and what `receive` returned.
    """

    def cpu_of_servers():
        return sum(cpu_seconds(server.pid) for server in servers)

    cpu_before, relay_cpu_before = _cpu_of_ended_children(), cpu_of_servers()
    started = time.perf_counter()
    send()
    cpu_between = _cpu_of_ended_children()
    printed = receive()
    passage = Passage(
        time.perf_counter() - started,
        send_cpu=cpu_between - cpu_before,
        recv_cpu=_cpu_of_ended_children() - cpu_between,
        relay_cpu=cpu_of_servers() - relay_cpu_before,
    )
    return passage, printed


class Rig:
    """Ends with its `relay_load.Bench`."""

    def __init__(self, bench, limits=()):
        self._stack = bench.stack
        self.folder = bench.folder / secrets.token_hex(4)
        self.folder.mkdir()
        self.out = self.folder / "out"
        [self.relay] = bench.nodes(limits=limits)
        self.shell = Shell(self.folder)
        self.shell.timeout = 3600  # A file on a slow link takes minutes.
        self._stack.callback(self.shell.close)

    def register(self, name):
        account = Account.register(
            name, home=self.shell.home, relay=self.relay.address.with_invitation()
        )
        return self._stack.enter_context(account)

    def pair(self, one, other):
        """Two accounts whose session is open, with nothing left to read or receipt."""
        first, second = self.register(one), self.register(other)
        first.send(other, "hello")
        require(self.texts(second) == ["hello"], "the first message did not arrive")
        first.sync()
        return first, second

    def pair_behind_a_link(self, **shape):
        """Pair Alice and Bob, and return the one `Link` by which both reach the relay."""
        link = self._stack.enter_context(closing(Link(self.relay.address.port)))
        for account in self.pair("alice", "bob"):
            account.set_relay(link.address(account.relay))
            account.close()
        self.pass_text("alice", "bob")  # Compiles the bytecode.
        vars(link).update(shape)
        return link

    def texts(self, account):
        return [message.text for message in account.receive(out=self.folder)]

    def pass_text(self, sender, recipient):
        """The `Passage` of `ecmsg send` and then `ecmsg recv`."""
        text = secrets.token_hex(16)
        passage, printed = timed_passage(
            lambda: self.shell.run("--as", sender, "send", recipient, text),
            lambda: self.shell.run("--as", recipient, "recv").stdout,
            [self.relay.process],
        )
        require(text in printed, "a text did not arrive")
        return passage

    def waiting_reader(self):
        """Start Bob's `recv` for one message, and return it once it waits at the relay."""
        until(lambda: self.relay.long_polls() == 0)
        options = "--wait", "1h", "--count", 1, "--out", self.out, "--max-size", "16GiB"
        reader = self.shell.start("--as", "bob", "recv", *options)
        until(self.relay.long_polls)
        return reader

    def _pass_to_waiting_reader(self, *message):
        """Return the `Passage`, from Alice's start until both have ended, and what Bob printed."""
        reader = self.waiting_reader()
        passage, (printed, complaint) = timed_passage(
            lambda: self.shell.run("--as", "alice", "send", "bob", *message),
            lambda: reader.communicate(timeout=self.shell.timeout),
            [self.relay.process],
        )
        require(reader.returncode == 0, complaint)
        return passage, printed

    def pass_text_to_waiting_reader(self):
        text = secrets.token_hex(16)
        passage, printed = self._pass_to_waiting_reader(text)
        require(text in printed, "a text did not arrive")
        return passage

    def pass_file_to_waiting_reader(self, source):
        os.sync()  # Or it would wait for what the last turn left unwritten.
        passage, _ = self._pass_to_waiting_reader("--file", source)
        check_and_delete(self.out / source.name, source)
        return passage
