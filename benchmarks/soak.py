"""Messages and files through kills, stops and disturbed folders: none lost, doubled or damaged.

    python -m benchmarks.soak [--messages N] [--kills N] [--stops N] [--disturbances N] [--seed N]

Alice writes to Bob, who has a laptop too, and Carol to a group of all three. Each sender is a
`send --lines --id`, and each of the four devices has a `recv --follow --after` on the same store.
Every round feeds both senders and sends the group a file of several MiB. While that mail is on
its way, one of the eight processes is killed, or is stopped for a while, or a downloads folder is
disturbed. The exit status is 1 unless every count is 0.
"""

import argparse
import itertools
import random
import signal
import sys
import time
from collections import Counter
from contextlib import ExitStack

from benchmarks.relay_load import Bench
from benchmarks.rig import Rig, scratch_folder
from benchmarks.soak_parties import STALL_SECONDS, Downloads, FileSender, Reader, Relay, Sender
from ecmsg.client import Account
from ecmsg.protocol.stream import BLOCK_SIZE, block_count

# In this share of the rounds a kill follows, while the first fault is being recovered from.
SECOND_FAULT = 0.2
RECOVERY_SECONDS = 1
LONGEST_STOP_SECONDS = 5
FILE_SIZES = range(BLOCK_SIZE + 1, 12 * BLOCK_SIZE)
# For one file, the share of its blocks that compress.
COMPRESSIBLE = 0, 0.5, 1
DISTURBANCES = (
    Downloads.empty,
    Downloads.remove_partial_files,
    Downloads.cut_partial_files,
    Downloads.cut_lists_of_frames,
)
# The last of these rounds without a fault shows how long a round's mail is on its way.
CALM_ROUNDS = 3
HARMLESS = None, "group_changed", "new_device", "file_saved"


def contents(chance):
    size, compressible = chance.choice(FILE_SIZES), chance.choice(COMPRESSIBLE)

    def block():
        noise = chance.randbytes(BLOCK_SIZE)
        return noise.hex().encode()[:BLOCK_SIZE] if chance.random() < compressible else noise

    return b"".join(block() for _ in range(block_count(size)))[:size]


def mishaps(sent, received):
    numbers = [int(text) for text in dict.fromkeys(received)]
    return Counter(
        lost=len(set(sent) - set(received)),
        doubled=len(received) - len(numbers),
        misordered=sum(later < earlier for earlier, later in itertools.pairwise(numbers)),
    )


class Soak:
    def __init__(self, rig, chance):
        self.chance = chance
        self.round_seconds = 0
        # For each kind of fault: whom it hit, and how often something was on its way just then.
        self.hits = {"kills": Counter(), "stops": Counter(), "disturbances": Counter()}
        self.timely = Counter()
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
        self.folders = [reader.downloads for reader in self.readers[1:]]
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
        return texts and all(folder.names() >= self.files.fed.keys() for folder in self.folders)

    def receipted(self):
        return not any(account.outbox() for account in self.accounts)

    def feed(self, total):
        self.files.feed(contents(self.chance))
        for sender in self.senders:
            sender.feed(total)

    def _await_download(self, folder):
        """Return as soon as this round's file has reached a random size in the folder."""
        size, name = self.chance.randrange(self.files.path.stat().st_size), self.files.path.name
        comes_true(lambda: folder.collected() > size or name in folder.names(), pause=0.002)

    def _await_moment(self):
        """Return during a download, or as often at any moment of the round."""
        if self.chance.random() < 0.5:
            self._await_download(self.chance.choice(self.folders))
        else:
            time.sleep(self.chance.uniform(0, self.round_seconds))

    def _victim(self, fault):
        victim = self.chance.choice(self.victims)
        self.hits[fault][type(victim).__name__.lower()] += 1
        self.timely[fault] += not (self.arrived() and self.receipted())
        return victim

    def _kill_now(self):
        victim = self._victim("kills")
        victim.kill()
        victim.start()

    def kill(self):
        self._await_moment()
        self._kill_now()

    def stop(self):
        self._await_moment()
        process = self._victim("stops").process
        process.send_signal(signal.SIGSTOP)
        time.sleep(self.chance.uniform(0, LONGEST_STOP_SECONDS))
        process.send_signal(signal.SIGCONT)

    def disturb_download(self):
        folder, disturb = self.chance.choice(self.folders), self.chance.choice(DISTURBANCES)
        self._await_download(folder)
        self.hits["disturbances"][disturb.__name__.replace("_", " ")] += 1
        self.timely["disturbances"] += bool(folder.partial_files())
        disturb(folder)

    def run(self, each_way, faults, deadline):
        """Play a round for each of the faults. Return whether it got to the end."""
        rounds = [None] * CALM_ROUNDS + self.chance.sample(faults, len(faults))
        for done, fault in enumerate(rounds, 1):
            self.feed(each_way * done // len(rounds))
            started = time.monotonic()
            if fault:
                fault()
                if self.chance.random() < SECOND_FAULT:
                    time.sleep(self.chance.uniform(0, RECOVERY_SECONDS))
                    self._kill_now()
            if not comes_true(self.arrived) or time.monotonic() > deadline:
                return False
            if not fault:
                self.round_seconds = time.monotonic() - started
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
            printed.update(mishaps(sender.fed, self.readers[to].texts[sender.name]))
            stored.update(mishaps(sender.fed, texts))
        for reader in self.readers[1:]:
            other.update(reader.downloads.mishaps(self.files.fed))
            other["files announced other than once"] += sorted(reader.files) != sorted(
                self.files.fed
            )
        for message in itertools.chain(*histories):
            other["without a receipt"] += message.outgoing and message.status != "delivered"
            other["notices of trouble"] += message.event not in HARMLESS
        return {"printed": printed, "stored": stored, "other": other}


def comes_true(condition, pause=0.1):
    deadline = time.monotonic() + STALL_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(pause)
    return True


def listed(counts):
    return ", ".join(f"{count:,} {what}" for what, count in counts.items())


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--messages", type=int, default=100_000)
    parser.add_argument("--kills", type=int, default=200, help="at least this many")
    parser.add_argument("--stops", type=int, default=50)
    parser.add_argument("--disturbances", type=int, default=100)
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    parser.add_argument("--minutes", type=float, default=60, help="give up after this long")
    options = parser.parse_args()
    started = time.monotonic()
    with scratch_folder() as folder, ExitStack() as stack:
        soak = Soak(Rig(Bench(stack, folder, 1, None)), random.Random(options.seed))
        faults = [
            *[soak.kill] * options.kills,
            *[soak.stop] * options.stops,
            *[soak.disturb_download] * options.disturbances,
        ]
        finished = soak.run(options.messages // 2, faults, started + 60 * options.minutes)
        counts = soak.counts()
    sent = sum(len(sender.fed) for sender in soak.senders)
    took = time.monotonic() - started
    print(f"{sent:,} messages and {len(soak.files.fed)} files in {took:.0f} s, seed {options.seed}")
    for fault, hits in soak.hits.items():
        print(f"{hits.total()} {fault} ({listed(hits)}), {soak.timely[fault]} with mail on its way")
    for where, found in counts.items():
        print(f"{where}: {listed(found)}")
    if not finished:
        print("STOPPED EARLY: the mail stalled, or the time ran out")
    return int(not finished or any(found.total() for found in counts.values()))


if __name__ == "__main__":
    sys.exit(main())
