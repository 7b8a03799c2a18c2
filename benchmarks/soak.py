"""Messages through `kill -9`s of a real relay and real clients: none lost, doubled or misordered.

    python -m benchmarks.soak [--messages N] [--kills N] [--seed N] [--minutes N]

Two accounts write to each other. Each has a `send --lines --id` and a `recv --follow --after`
running on one store. Every round feeds both senders and kills one of the five processes while
that mail is on its way. The exit status is 1 unless every count is 0.
"""

import argparse
import itertools
import json
import random
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import ExitStack

from benchmarks.relay_load import Bench
from benchmarks.rig import Rig, require, scratch_folder

# In this share of the rounds a second kill follows, while the first is being recovered from.
SECOND_KILL = 0.2
RECOVERY_SECONDS = 1
STALL_SECONDS = 60


class Client:
    """A command that is started again after each kill. `lines` holds all that it has printed."""

    def __init__(self, shell, name):
        self.shell, self.name, self.lines = shell, name, []

    def launch(self, *arguments):
        self.log = self.shell.folder / f"{self.name}-{type(self).__name__}.log"
        with self.log.open("w") as log:
            self.process = self.shell.start(
                "--as", self.name, *arguments, "--json", stdin=subprocess.PIPE, stderr=log
            )
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()

    def _listen(self):
        for line in self.process.stdout:
            if line.endswith("\n"):  # A kill can cut the last one short.
                self.lines.append(json.loads(line))

    def kill(self):
        require(self.process.poll() is None, f"a client ended by itself:\n{self.log.read_text()}")
        self.process.kill()
        self.process.wait()
        self._listener.join()
        self.process.stdin.close()
        self.process.stdout.close()


class Sender(Client):
    def __init__(self, shell, name, to):
        super().__init__(shell, name)
        self.to, self.fed = to, []

    def start(self):
        """It is given every line again, so only `--id` keeps them from being doubled."""
        self.launch("send", self.to, "--lines", "--id", "soak")
        self._write(self.fed)

    def feed(self, total):
        texts = [str(number) for number in range(len(self.fed), total)]
        self.fed += texts
        self._write(texts)

    def _write(self, texts):
        self.process.stdin.write("".join(f"{text}\n" for text in texts))
        self.process.stdin.flush()


class Reader(Client):
    def start(self):
        self.launch("recv", "--follow", "--after", self.lines[-1]["cursor"] if self.lines else 0)

    def texts(self):
        return [line["text"] for line in self.lines if line["kind"] == "text"]


class Relay:
    def __init__(self, node):
        self._node = node

    def kill(self):
        require(self._node.process.poll() is None, "the relay ended by itself")
        self._node.kill()

    def start(self):
        self._node.launch().ready()


def faults(sent, received):
    numbers = [int(text) for text in dict.fromkeys(received)]
    return Counter(
        lost=len(set(sent) - set(received)),
        doubled=len(received) - len(numbers),
        misordered=sum(later < earlier for earlier, later in itertools.pairwise(numbers)),
    )


class Soak:
    def __init__(self, rig, chance):
        self.chance, self.kills, self.kills_in_flight = chance, Counter(), 0
        self.accounts = [rig.register("alice"), rig.register("bob")]
        self.routes = [
            (Sender(rig.shell, one, other), Reader(rig.shell, other))
            for one, other in (("alice", "bob"), ("bob", "alice"))
        ]
        self.clients = [client for route in self.routes for client in route]
        self.victims = [Relay(rig.relay), *self.clients]
        for client in self.clients:
            client.start()

    def arrived(self):
        return all(set(sender.fed) <= set(reader.texts()) for sender, reader in self.routes)

    def receipted(self):
        return not any(account.outbox() for account in self.accounts)

    def feed(self, total):
        for sender, _ in self.routes:
            sender.feed(total)

    def kill_within(self, seconds):
        time.sleep(self.chance.uniform(0, seconds))
        victim = self.chance.choice(self.victims)
        self.kills_in_flight += not (self.arrived() and self.receipted())
        victim.kill()
        self.kills[type(victim).__name__.lower()] += 1
        victim.start()

    def run(self, each_way, kills, deadline):
        """Whether it got to the end."""
        calm = 3  # Rounds without a kill. The last shows how long a round's mail is on its way.
        window = 0
        for done in range(1, calm + kills + 1):
            self.feed(each_way * done // (calm + kills))
            started = time.monotonic()
            if done > calm:
                self.kill_within(window)
                if self.chance.random() < SECOND_KILL:
                    self.kill_within(RECOVERY_SECONDS)
            if not comes_true(self.arrived) or time.monotonic() > deadline:
                return False
            if done == calm:
                window = time.monotonic() - started
        comes_true(self.receipted)
        return True

    def counts(self):
        """Of what the readers printed, and of what the stores hold."""
        for client in self.clients:
            client.kill()
        printed, stored, other = Counter(), Counter(), Counter()
        for (sender, reader), account in zip(self.routes, self.accounts[::-1], strict=True):
            history = account.history()
            texts = [m for m in history if m.kind == "text"]
            printed.update(faults(sender.fed, reader.texts()))
            stored.update(faults(sender.fed, [m.text for m in texts if not m.outgoing]))
            other["without a receipt"] += sum(m.outgoing and m.status != "delivered" for m in texts)
            other["notices"] += len(history) - len(texts)
        return {"printed": printed, "stored": stored, "other": other}


def comes_true(condition):
    deadline = time.monotonic() + STALL_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.02)
    return True


def listed(counts):
    return ", ".join(f"{count:,} {what}" for what, count in counts.items())


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--messages", type=int, default=10_000)
    parser.add_argument("--kills", type=int, default=200, help="at least this many")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    parser.add_argument("--minutes", type=float, default=30, help="give up after this long")
    options = parser.parse_args()
    started = time.monotonic()
    with scratch_folder() as folder, ExitStack() as stack:
        soak = Soak(Rig(Bench(stack, folder, 1, None)), random.Random(options.seed))
        finished = soak.run(options.messages // 2, options.kills, started + 60 * options.minutes)
        counts = soak.counts()
    sent = sum(len(sender.fed) for sender, _ in soak.routes)
    print(f"{sent:,} messages in {time.monotonic() - started:.0f} s, seed {options.seed}")
    print(f"{soak.kills.total()} kills ({listed(soak.kills)})")
    print(f"{soak.kills_in_flight} of them with mail or receipts on their way")
    for where, found in counts.items():
        print(f"{where}: {listed(found)}")
    if not finished:
        print("STOPPED EARLY: the mail stalled, or the time ran out")
    return int(not finished or any(found.total() for found in counts.values()))


if __name__ == "__main__":
    sys.exit(main())
