"""What the post-quantum ratchet adds to a conversation's mean CPU time a message.

    python -m benchmarks.ratchet [--rounds N]

Two pairs of accounts talk through a relay process, and one pair never offers an ML-KEM key. Within
a pair the accounts write by turns, so that every message turns the ratchet. The pairs alternate
every two messages, since the machine's speed drifts. Only the accounts' own CPU time counts.
The exit status is 1 if the target is missed.
"""

import argparse
import statistics
import sys
import time
from contextlib import ExitStack
from unittest.mock import patch

from benchmarks.relay_load import Bench
from benchmarks.rig import Rig, in_turns, require, scratch_folder
from ecmsg.protocol import kem
from ecmsg.protocol.ratchet import Ratchet

# Messages a round, for each pair. That spans several exchanges.
MESSAGES = 200


class Conversation:
    def __init__(self, rig, name, hybrid):
        self.rig, self.hybrid, self.exchanges = rig, hybrid, 0
        with self._counting():
            self.accounts = rig.pair(f"{name}-a", f"{name}-b")

    def _counting(self):
        stack, real = ExitStack(), kem.decapsulate

        def decapsulate(*arguments):
            self.exchanges += 1
            return real(*arguments)

        stack.enter_context(patch.object(kem, "decapsulate", decapsulate))
        if not self.hybrid:
            stack.enter_context(patch.object(Ratchet, "_is_due_a_rekey", lambda *_: False))
        return stack

    def __call__(self):
        """CPU seconds a message, over one each way with their receipts."""
        with self._counting():
            started = time.process_time()
            for sender, reader in (self.accounts, self.accounts[::-1]):
                sender.send(reader.name, "Lunch at noon?")
                require(self.rig.texts(reader) == ["Lunch at noon?"], "a text did not arrive")
            return (time.process_time() - started) / 2


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    if rounds < 1:
        parser.error("give at least one round")
    with scratch_folder() as folder, ExitStack() as stack:
        bench = Bench(stack, folder, rounds, None)
        rig = Rig(bench)
        hybrid, plain = Conversation(rig, "hybrid", True), Conversation(rig, "plain", False)
        in_turns(25, hybrid, plain)  # Keys grow their tables.
        hybrid.exchanges = plain.exchanges = 0
        means = [
            list(map(statistics.fmean, in_turns(MESSAGES // 2, hybrid, plain)))
            for _ in range(rounds)
        ]
        require(hybrid.exchanges and not plain.exchanges, "the pairs do not differ as they should")
        print(f"{rounds * MESSAGES:,} messages a pair, {hybrid.exchanges} ML-KEM exchanges")
        for one, other in means:
            print(f"  {one * 1e3:.2f} ms with, {other * 1e3:.2f} without: {one / other - 1:+.1%}")
        with_it, without = map(sum, zip(*means, strict=True))
        print(f"  mean: {with_it / rounds * 1e3:.2f} ms with, {without / rounds * 1e3:.2f} without")
        bench.judge("more CPU a message", 100 * (with_it / without - 1), "%", at_most=5)
        return bench.missed


if __name__ == "__main__":
    sys.exit(main())
