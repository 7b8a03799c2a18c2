"""The relay under load, on loopback with disk syncs on, beside a bare echo in the same run.

    python -m benchmarks.relay_load [--postgres] [--rounds N] [--folder DIR] [PART ...]

The parts are `rates`, `connections` and `backlog`. Contenders take turns, and a ratio is the
median of the ratios within a round, so that a busy machine slows both sides alike.
`--postgres` starts a PostgreSQL of its own and adds it to `rates`, with one node and with two.
Linux only. The exit status is 1 if a target is missed.
"""

import argparse
import os
import random
import resource
import secrets
import subprocess
import sys
import tempfile
import threading
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial
from operator import truediv
from pathlib import Path
from statistics import median

from benchmarks.relay_echo import METHODS, Echo
from ecmsg.errors import RelayAway
from ecmsg.protocol import calls
from ecmsg.server.storage import Location
from ecmsg.transport.dialer import Connection
from tests.server import services
from tests.server.devices import RawDevice
from tests.server.process import NodeProcess
from tests.support.shell import until

CLIENTS = 32
CONNECTIONS = 5000
BACKLOG, BACKLOG_MAILBOXES = 1_000_000, 1000
ENVELOPE = os.urandom(512)  # About a short text, sealed.
TURN_SECONDS = 1.5
PROBES_A_ROUND = 60
MIB = 2**20
LIMITS = ("--limit=registration-rate=1000000", "--limit=mailbox-envelopes=1000000")


class Bench:
    def __init__(self, stack, folder, rounds, postgres):
        self.stack, self.folder, self.rounds, self.postgres = stack, folder, rounds, postgres
        self.missed = 0

    def nodes(self, count=1, database=None, limits=()):
        place = self.folder / secrets.token_hex(4)
        location = Location(place / "data", database, place.as_uri())
        nodes = [NodeProcess(place / str(n), location, *LIMITS, *limits) for n in range(count)]
        for node in nodes:
            self.stack.callback(node.launch().kill)
        return [node.ready() for node in nodes]

    def judge(self, what, value, unit, at_least=None, at_most=None):
        met = value >= at_least if at_most is None else value <= at_most
        target = f"at least {at_least}" if at_most is None else f"at most {at_most}"
        print(f"  {what}: {value:.2f}{unit} (target: {target}{unit}) {'met' if met else 'MISSED'}")
        self.missed += not met


def in_parallel(function, items):
    with ThreadPoolExecutor(CLIENTS) as pool:
        return list(pool.map(function, items))


def join(nodes, count):
    def one(number):
        return RawDevice(f"u{secrets.token_hex(6)}").join(nodes[number % len(nodes)].address)

    return in_parallel(one, range(count))


def cpu_seconds(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def children(pid):
    return [int(child) for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


def cpu_of(pids):
    """The CPU time of each of these processes and of their children."""
    seconds = {}
    for pid in [*pids, *(child for parent in pids for child in children(parent))]:
        with suppress(OSError):
            seconds[pid] = cpu_seconds(pid)
    return seconds


def ratio(these, those):
    return median(map(truediv, these, those))


def store(sender, parcels):
    if sender.deposit(*parcels) != [calls.Verdict.STORED] * len(parcels):
        raise SystemExit("the relay refused an envelope")
    return len(parcels)


def echo_once(connection):
    return int(connection.call(Echo(ENVELOPE)).data == ENVELOPE)


def deposit_once(sender, recipient):
    return store(sender, [recipient.parcel(ENVELOPE)])


def batch_once(sender, recipient, parcels):
    store(sender, parcels)
    if len(recipient.take()) != len(parcels):
        raise SystemExit("an envelope was lost or doubled")
    return len(parcels)


def turn(steps, pids):
    """Repeat each step in a thread of its own: items a second, and server CPU seconds an item."""

    def repeat(step):
        done = 0
        while time.perf_counter() < started + TURN_SECONDS:
            done += step()
        return done

    before, started = cpu_of(pids), time.perf_counter()
    done = sum(in_parallel(repeat, steps))
    seconds = time.perf_counter() - started
    return done / seconds, sum(s - before.get(pid, 0) for pid, s in cpu_of(pids).items()) / done


def rates(bench):
    command = [sys.executable, "-m", "benchmarks.relay_echo"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    echo = bench.stack.enter_context(subprocess.Popen(command, **pipes))
    port = int(echo.stdout.readline())
    callers = [Connection("127.0.0.1", port, None, METHODS, 60) for _ in range(CLIENTS)]
    work = {"Echo": ([partial(echo_once, caller) for caller in callers], [echo.pid])}
    setups, mailboxes = {"SQLite": bench.nodes()}, []
    if bench.postgres:
        setups["PostgreSQL, one node"] = bench.nodes(1, bench.postgres.new_database())
        setups["PostgreSQL, two nodes"] = bench.nodes(2, bench.postgres.new_database())
    for name, nodes in setups.items():
        devices = join(nodes, CLIENTS)
        mailboxes += devices
        pairs = list(zip(devices, [*devices[1:], devices[0]], strict=True))
        pids = [node.process.pid for node in nodes]
        pids += [bench.postgres.process.pid] if name != "SQLite" else []
        work[f"{name}: single deposits"] = ([partial(deposit_once, *p) for p in pairs], pids)
        batches = [
            partial(batch_once, a, b.again(), [b.parcel(ENVELOPE) for _ in range(calls.MAX_BATCH)])
            for a, b in pairs
        ]
        work[f"{name}: batches"] = (batches, pids)
    speeds, costs = defaultdict(list), defaultdict(list)
    for _ in range(bench.rounds):
        for name, (steps, pids) in work.items():
            speed, cost = turn(steps, pids)
            speeds[name].append(speed)
            costs[name].append(cost)
            in_parallel(RawDevice.take, mailboxes)
    print(f"{CLIENTS} clients, envelopes of {len(ENVELOPE)} bytes")
    for name in work:
        print(
            f"  {name:40}{median(speeds[name]):9,.0f} a second, "
            f"{median(costs[name]) * 1e6:4.0f} µs of server CPU each, "
            f"{ratio(speeds[name], speeds['Echo']):5.2f}× the echo"
        )
    for kind, target in (("single deposits", 0.5), ("batches", 10)):
        bench.judge(kind, ratio(speeds[f"SQLite: {kind}"], speeds["Echo"]), "×", at_least=target)


class Waiter:
    """A device that long-polls, and notes when it has a letter in hand."""

    def __init__(self, device):
        self.device, self.received, self.settled = device, 0.0, threading.Semaphore(0)
        self._thread = threading.Thread(target=self._follow, daemon=True)
        self._thread.start()

    def stop(self):
        self.device.connection.interrupt()
        self._thread.join()

    def _follow(self):
        # Devices in use began their polls at different times, so they do not all renew at once.
        seconds = random.uniform(1, calls.MAX_WAIT)
        with suppress(RelayAway):
            while True:
                if self.device.call(calls.Wait(seconds)).mail:
                    letters = self.device.letters()
                    self.received = time.perf_counter()
                    self.device.call(calls.Fetch([letter.position for letter in letters], 0))
                    self.settled.release()
                seconds = calls.MAX_WAIT

    def delivery_from(self, sender):
        time.sleep(0.005)  # So that it is waiting again.
        started = time.perf_counter()
        deposit_once(sender, self.device)
        if not self.settled.acquire(timeout=30):
            raise SystemExit("a waiting device was not woken")
        return self.received - started


def compare(bench, probes):
    """For each probe, its median time in each round. Probes alternate within a round."""
    rounds = []
    for _ in range(bench.rounds):
        samples = [[probe() for probe in probes] for _ in range(PROBES_A_ROUND)]
        rounds.append([median(column) for column in zip(*samples, strict=True)])
    return list(zip(*rounds, strict=True))


def connections(bench):
    [idle], [busy] = bench.nodes(), bench.nodes()
    idle_sender, alone = join([idle], 2)
    [busy_sender] = join([busy], 1)
    memory, cpu = busy.memory(), cpu_seconds(busy.process.pid)
    devices = join([busy], CONNECTIONS)
    joining = (cpu_seconds(busy.process.pid) - cpu) / CONNECTIONS
    lone, crowd = Waiter(alone), [Waiter(device) for device in devices]
    until(lambda: busy.long_polls() == CONNECTIONS)
    cpu, started = cpu_seconds(busy.process.pid), time.monotonic()
    time.sleep(10)
    load = (cpu_seconds(busy.process.pid) - cpu) / (time.monotonic() - started)
    quiet, crowded = compare(
        bench,
        [
            lambda: lone.delivery_from(idle_sender),
            lambda: random.choice(crowd).delivery_from(busy_sender),
        ],
    )
    until(lambda: busy.long_polls() == CONNECTIONS)
    peak = busy.memory("VmHWM")
    for waiter in crowd:  # One by one, since thousands of threads that wake at once crawl.
        waiter.stop()
    started = time.monotonic()
    busy.process.terminate()
    busy.process.wait()
    stopping = time.monotonic() - started
    print(f"{CONNECTIONS:,} devices, each logged in and waiting")
    print(f"  {memory / MIB:.0f} MiB before, {(peak - memory) / CONNECTIONS / 1024:.0f} KiB each")
    print(f"  {joining * 1e3:.1f} ms of CPU to register and log in, {load:.1%} of a core to wait")
    print(f"  delivery: {median(crowded) * 1e3:.2f} ms, and {median(quiet) * 1e3:.2f} ms when idle")
    print(f"  {stopping:.1f} s to stop")
    bench.judge("peak memory", peak / MIB, " MiB", at_most=450)
    bench.judge("delivery", ratio(crowded, quiet), "×", at_most=2)


def backlog(bench):
    [empty], [full] = bench.nodes(), bench.nodes()
    few, many = join([empty], 2), join([full], BACKLOG_MAILBOXES)
    # In short runs, so that a mailbox's letters lie scattered as in use.
    for start in range(0, BACKLOG, 250):
        recipients = (many[(start + n) // 25 % len(many)] for n in range(250))
        store(random.choice(many), [device.parcel(ENVELOPE) for device in recipients])
    held = sum(device.call(calls.GetUsage()).waiting for device in many)
    size = sum(path.stat().st_size for path in full.location.data.glob("relay.db*"))

    def timed(action, devices):
        sender, recipient = random.sample(devices, 2) if devices is many else devices
        started = time.perf_counter()
        action(sender, recipient)
        return time.perf_counter() - started

    def fetch_one(_, recipient):
        [letter] = recipient.call(calls.Fetch(limit=1)).letters
        recipient.call(calls.Fetch([letter.position], 0))

    actions = {"deposit": deposit_once, "fetch and acknowledge": fetch_one}
    times = compare(bench, [partial(timed, a, d) for a in actions.values() for d in (few, many)])
    print(f"{held:,} envelopes waiting, in {size / MIB:,.0f} MiB of disk")
    for name, before, after in zip(actions, times[::2], times[1::2], strict=True):
        print(f"  {name}: {median(after) * 1e3:.2f} ms, and {median(before) * 1e3:.2f} ms if empty")
        bench.judge(name, ratio(after, before), "×", at_most=1.5)


def sync_seconds(folder):
    times = []
    with (folder / "sync").open("wb", buffering=0) as file:
        for _ in range(50):
            started = time.perf_counter()
            file.write(ENVELOPE)
            os.fsync(file.fileno())
            times.append(time.perf_counter() - started)
    return median(times)


def main():
    parts = {part.__name__: part for part in (rates, connections, backlog)}
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    parser.add_argument("--postgres", action="store_true", help="add PostgreSQL to the rates")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--folder", help="where the relays write: a real disk, not a tmpfs")
    options = parser.parse_args()
    if options.rounds < 1 or set(options.parts) - parts.keys():
        parser.error(f"give at least one round, and parts from: {', '.join(parts)}")
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    tempfile.tempdir, missed = options.folder, 0
    with ExitStack() as outer:
        folder = Path(outer.enter_context(tempfile.TemporaryDirectory()))
        postgres = outer.enter_context(services.postgres()) if options.postgres else None
        print(f"{os.cpu_count()} cores, a disk sync takes {sync_seconds(folder) * 1e3:.2f} ms")
        for name in options.parts or parts:
            with ExitStack() as stack:
                bench = Bench(stack, folder, options.rounds, postgres)
                parts[name](bench)
                missed += bench.missed
    return int(missed > 0)


if __name__ == "__main__":
    sys.exit(main())
