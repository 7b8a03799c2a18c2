"""Messages through `kill -9`s of a real relay and real clients: none lost, doubled or misordered.

    python -m benchmarks.soak [--messages N] [--kills N] [--seed N] [--minutes N]

Alice writes to Bob, who has a laptop too, and Carol to a group of all three. Each sender is a
`send --lines --id`, and each of the four devices has a `recv --follow --after` on the same store.
Every round feeds both senders, sends the group a file, and kills one of the eight processes while
that mail is on its way. The exit status is 1 unless every count is 0.
"""

import argparse
import hashlib
import itertools
import json
import os
import random
import subprocess
import sys
import threading
import time
from collections import Counter, defaultdict
from contextlib import ExitStack

from benchmarks.relay_load import Bench
from benchmarks.rig import Rig, require, scratch_folder
from ecmsg.client import Account

# In this share of the rounds a second kill follows, while the first is being recovered from.
SECOND_KILL = 0.2
RECOVERY_SECONDS = 1
STALL_SECONDS = 200
FILE_SIZE = 1_200_000
HARMLESS = None, "group_changed", "new_device", "file_saved"


class Client:
    """A command that is started again after each kill."""

    def __init__(self, shell, name, home=None):
        self.shell, self.name, self.home = shell, name, home or shell.home

    def launch(self, *arguments):
        self.log = self.shell.folder / f"{self.home.name}-{self.name}-{type(self).__name__}.log"
        with self.log.open("w") as log:
            self.process = self.shell.start(
                *("--home", self.home, "--as", self.name, *arguments, "--json"),
                stdin=subprocess.PIPE,
                stderr=log,
            )
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()

    def _listen(self):
        for line in self.process.stdout:
            if line.endswith("\n"):  # A kill can cut the last one short.
                self.hear(json.loads(line))

    def hear(self, line):
        pass

    def check(self):
        require(self.process.poll() is None, f"a client ended by itself:\n{self.log.read_text()}")

    def kill(self):
        self.check()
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


class FileSender(Client):
    def __init__(self, shell, name, to):
        super().__init__(shell, name)
        self.to, self.fed = to, {}

    def feed(self):
        if self.fed:
            self.process.wait(STALL_SECONDS)
            self.kill()
        self.path, data = self.shell.folder / f"file-{len(self.fed)}", os.urandom(FILE_SIZE)
        self.path.write_bytes(data)
        self.fed[self.path.name] = hashlib.sha256(data).digest()
        self.start()

    def start(self):
        self.launch("send", self.to, "--file", self.path, "--id", self.path.name)

    def check(self):
        require(self.process.poll() in (None, 0, 75), f"a file failed:\n{self.log.read_text()}")


class Reader(Client):
    def __init__(self, shell, name, home=None):
        super().__init__(shell, name, home)
        self.out = shell.folder / f"out-{self.home.name}-{name}"
        # All that it has printed: each sender's texts, and the files' names.
        self.cursor, self.texts, self.files = 0, defaultdict(list), []

    def start(self):
        self.launch("recv", "--follow", "--after", self.cursor, "--out", self.out)

    def hear(self, line):
        self.cursor = line["cursor"]
        if line["kind"] == "text":
            self.texts[line["from"]].append(line["text"])
        elif line["kind"] == "file":
            self.files.append(line["name"])

    def saved(self):
        return {path.name: path for path in self.out.glob("file-*")}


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
        shell, laptop = rig.shell, rig.folder / "laptop"
        alice, bob, carol = map(rig.register, ("alice", "bob", "carol"))
        adding = shell.start("--as", "bob", "device", "add")
        shell.run("--home", laptop, "link", adding.stdout.readline().split()[-1])
        adding.wait()
        alice.create_group("team", ["bob", "carol"])
        self.accounts = [alice, bob, carol, Account.open(home=laptop)]
        for account in self.accounts * 3:
            account.sync()
        self.readers = [Reader(shell, name) for name in ("alice", "bob", "carol")]
        self.readers.append(Reader(shell, "bob", laptop))
        self.senders = [Sender(shell, "alice", "bob"), Sender(shell, "carol", "+team")]
        self.files = FileSender(shell, "alice", "+team")
        # Each sender with each device that is to get its texts.
        self.routes = [
            (self.senders[at], to) for at, to in ((0, 1), (0, 3), (1, 0), (1, 1), (1, 3))
        ]
        self.clients = [*self.senders, *self.readers, self.files]
        self.victims = [Relay(rig.relay), *self.clients]
        for client in self.clients[:-1]:
            client.start()

    def arrived(self):
        texts = all(len(self.readers[to].texts[s.name]) >= len(s.fed) for s, to in self.routes)
        return texts and all(len(r.saved()) >= len(self.files.fed) for r in self.readers[1:])

    def receipted(self):
        return not any(account.outbox() for account in self.accounts)

    def feed(self, total):
        self.files.feed()
        for sender in self.senders:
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
        histories = [account.history() for account in self.accounts]
        for sender, to in self.routes:
            texts = [m.text for m in histories[to] if m.kind == "text" and m.sender == sender.name]
            printed.update(faults(sender.fed, self.readers[to].texts[sender.name]))
            stored.update(faults(sender.fed, texts))
        for reader in self.readers[1:]:
            saved = {
                n: hashlib.sha256(path.read_bytes()).digest() for n, path in reader.saved().items()
            }
            other["files wrong or doubled"] += len(saved.items() ^ self.files.fed.items())
            other["files announced other than once"] += sorted(reader.files) != sorted(
                self.files.fed
            )
        for message in itertools.chain(*histories):
            other["without a receipt"] += message.outgoing and message.status != "delivered"
            other["notices of trouble"] += message.event not in HARMLESS
        return {"printed": printed, "stored": stored, "other": other}


def comes_true(condition):
    deadline = time.monotonic() + STALL_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.1)
    return True


def listed(counts):
    return ", ".join(f"{count:,} {what}" for what, count in counts.items())


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--messages", type=int, default=100_000)
    parser.add_argument("--kills", type=int, default=200, help="at least this many")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    parser.add_argument("--minutes", type=float, default=60, help="give up after this long")
    options = parser.parse_args()
    started = time.monotonic()
    with scratch_folder() as folder, ExitStack() as stack:
        soak = Soak(Rig(Bench(stack, folder, 1, None)), random.Random(options.seed))
        finished = soak.run(options.messages // 2, options.kills, started + 60 * options.minutes)
        counts = soak.counts()
    sent = sum(len(sender.fed) for sender in soak.senders)
    took = time.monotonic() - started
    print(f"{sent:,} messages and {len(soak.files.fed)} files in {took:.0f} s, seed {options.seed}")
    print(f"{soak.kills.total()} kills ({listed(soak.kills)})")
    print(f"{soak.kills_in_flight} of them with mail or receipts on their way")
    for where, found in counts.items():
        print(f"{where}: {listed(found)}")
    if not finished:
        print("STOPPED EARLY: the mail stalled, or the time ran out")
    return int(not finished or any(found.total() for found in counts.values()))


if __name__ == "__main__":
    sys.exit(main())
