"""The part of `messenger` that times the chat screen, in a real pseudo-terminal."""

import os
import pty
import queue
import resource
import termios
import threading
import time
from contextlib import suppress
from pathlib import Path
from statistics import median

from benchmarks.rig import Rig, require, seconds
from ecmsg.protocol.snapshot import PastMessage
from tests.support.shell import until

BURST, HISTORY = 1500, 1_000_000
# Nothing else on the screen has these.
KEYS = "αβγδεζηθικλμνξπρστφχψω"


class Screen:
    def __init__(self, rig, name, other):
        self._near, far = pty.openpty()
        termios.tcsetwinsize(far, (24, 80))
        ends = dict.fromkeys(("stdin", "stdout", "stderr"), far)
        terminal = {"TERM": "xterm", "LC_ALL": "C.UTF-8"}
        self.process = rig.shell.start("--as", name, "chat", other, env=terminal, **ends)
        self._drawn = queue.SimpleQueue()
        threading.Thread(target=self._read, daemon=True).start()
        self.shows("online")

    def _read(self):
        with suppress(OSError):
            while drawn := os.read(self._near, 2**16):
                self._drawn.put(drawn)

    def shows(self, text):
        drawn = b""
        while text.encode() not in drawn:
            drawn = drawn[-20:] + self._drawn.get(timeout=120)

    def type(self, text):
        os.write(self._near, text.encode())

    def echo_seconds(self):
        """From each key to its letter on the screen."""
        took = []
        for key in KEYS:
            took.append(seconds(lambda key=key: (self.type(key), self.shows(key))))
            time.sleep(0.06)
        self.type("\x15")
        return f"{median(took) * 1e3:.0f} ms, and at worst {max(took) * 1e3:.0f}"

    def cpu(self):
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def _children_cpu():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def screen(bench, options):
    rig = Rig(bench)
    alice, bob = rig.pair("alice", "bob")
    rig.pass_text("alice", "bob")  # Compiles the bytecode.

    def burst(last):
        alice.send_many("bob", [*(f"line {number}" for number in range(BURST - 1)), last])

    burst("one")
    before = _children_cpu()
    require("one" in rig.shell.run("--as", "bob", "recv").stdout, "the burst did not arrive")
    by_recv = _children_cpu() - before

    chat = Screen(rig, "bob", "alice")
    print(f"A key shows on an idle screen in {chat.echo_seconds()}")
    before = chat.cpu()
    burst("ЖЖ")
    chat.shows("ЖЖ")
    by_screen = chat.cpu() - before
    print(f"{BURST:,} lines take the screen {by_screen:.2f} s of CPU, and recv {by_recv:.2f} s")
    bench.judge("CPU", by_screen / by_recv, "×", at_most=2)

    rig.shell.kill(chat.process)
    for _ in range(3):
        burst("two")
    chat = Screen(rig, "bob", "alice")
    print(f"While a burst arrives, a key shows in {chat.echo_seconds()}")
    took = seconds(rig.shell.run, "--as", "bob", "status")
    print(f"  and `status` answers in {took:.1f} s")
    until(lambda: alice.sync() or not alice.outbox())
    rig.shell.kill(chat.process)

    with bob._store.filling() as tx:
        for number in range(HISTORY):
            heading = os.urandom(16), bytes(32), "alice", "alice", "bob", False, "text", tx.time
            tx.messages.add(PastMessage(*heading, "received", False, f"old line {number} of many"))
    bob.mark_read(bob.unread())
    bob.close()
    started, chat = time.perf_counter(), Screen(rig, "bob", "alice")
    print(f"With {HISTORY:,} messages it opens in {time.perf_counter() - started:.1f} s")
    print(f"  a key shows in {chat.echo_seconds()}")
    chat.type("/search nowhere\r")
    print(f"  and during a search in {chat.echo_seconds()}")
