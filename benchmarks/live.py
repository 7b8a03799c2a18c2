"""The parts of `messenger` that time open accounts, beside the work that they cannot avoid."""

import multiprocessing
import os
import time
from contextlib import closing
from statistics import median

from benchmarks.relay_load import join, ratio, sync_seconds
from benchmarks.rig import Rig, in_turns, require, seconds
from ecmsg.client import Account
from ecmsg.curves import PrivateKey, get_curve
from ecmsg.protocol import calls, ratchet, signing, symmetric
from ecmsg.protocol.identity import DEFAULT_CURVE

BURST = 10_000
TURNS_A_ROUND = 40
PADDED_TEXT = symmetric.pad(b"a short text")
# What one message needs when the ends take turns. Each end makes one ECDH. The calls deposit it,
# wait for it, fetch it and acknowledge it. Queueing, sealing and storing it each sync the disk,
# and the relay does so for the deposit and the acknowledgement.
ONE_WAY = {"keygen": 1, "ECDH": 2, "sign": 1, "verify": 1, "EAX": 2, "call": 4, "sync": 5}


class Primitives:
    def __init__(self):
        self.curve = get_curve(DEFAULT_CURVE)
        self.key, self.secret = PrivateKey.generate(self.curve), os.urandom(symmetric.KEY_SIZE)
        self.point = self.keygen()
        self.signed = self.sign()

    def keygen(self):
        return PrivateKey.generate(self.curve).public_key.to_bytes()

    def ecdh(self):
        ratchet.agree(self.key, self.point, None)

    def sign(self):
        return signing.sign(self.key, "envelope", PADDED_TEXT)

    def verify(self):
        signing.verify(self.key.public_key, "envelope", self.signed)

    def encrypt(self):
        return symmetric.encrypt(self.secret, PADDED_TEXT, b"header")

    def seal_and_open(self, count):
        for _ in range(count):
            signed = signing.sign(self.key, "envelope", self.encrypt())
            box = signing.verify(self.key.public_key, "envelope", signed)
            symmetric.decrypt(self.secret, box, b"header")


def _answer_with_the_time(home, name):
    """Linux's monotonic clock is the same in every process."""
    with Account.open(name, home=home) as account:
        for message in account.receive(follow=True, out=home):
            now = time.monotonic()
            account.send(message.sender, f"{now - float(message.text)} {time.monotonic()}")


def live(bench, options):
    rig, primitives = Rig(bench), Primitives()
    alice, _ = rig.pair("alice", "bob")
    [device] = join([rig.relay], 1)
    bob = multiprocessing.get_context("spawn").Process(
        target=_answer_with_the_time, args=(rig.shell.home, "bob"), daemon=True
    )
    bob.start()
    bench.stack.callback(bob.kill)
    inbox = bench.stack.enter_context(closing(alice.receive(follow=True, out=rig.folder)))
    steps = {
        "keygen": primitives.keygen,
        "ECDH": primitives.ecdh,
        "sign": primitives.sign,
        "verify": primitives.verify,
        "EAX": primitives.encrypt,
        "call": lambda: device.call(calls.Fetch(limit=0)),
    }

    def take_turns():
        times = []
        for _ in range(TURNS_A_ROUND):
            alice.send("bob", str(time.monotonic()))
            there, answered = map(float, next(inbox).text.split())
            times += there, time.monotonic() - answered
        return median(times)

    def parts():
        costs = {
            name: median(seconds(step) for _ in range(TURNS_A_ROUND))
            for name, step in steps.items()
        }
        costs["sync"] = sync_seconds(rig.folder)
        return {name: count * costs[name] for name, count in ONE_WAY.items()}

    in_turns(5, take_turns, parts)  # Both grow their tables.
    times, costs = in_turns(4 * bench.rounds, take_turns, parts)
    sums = [sum(cost.values()) for cost in costs]
    print(f"One way: {median(times) * 1e3:.1f} ms, and {median(sums) * 1e3:.1f} ms for its parts")
    for name, count in ONE_WAY.items():
        print(f"  {count} × {name}: {median(cost[name] for cost in costs) * 1e3:.2f} ms")
    bench.judge("time", ratio(times, sums), "×", at_most=1.7)


def burst(bench, options):
    rig, primitives = Rig(bench), Primitives()
    alice, bob = rig.pair("alice", "bob")
    texts = [f"message {number}" for number in range(BURST)]

    def send_then_read():
        started = time.perf_counter()
        alice.send_many("bob", texts)
        received = rig.texts(bob)
        took = time.perf_counter() - started
        alice.sync()
        require(received == texts and not alice.outbox(), "the burst did not arrive as it was sent")
        return took

    primitives.seal_and_open(1000)  # Grows the tables.
    ours, bare = in_turns(
        bench.rounds, send_then_read, lambda: seconds(primitives.seal_and_open, BURST)
    )
    print(
        f"A burst of {BURST:,}: {BURST / median(ours):,.0f} a second, "
        f"and {BURST / median(bare):,.0f} for signing, EAX and verifying alone"
    )
    bench.judge("rate", ratio(bare, ours), "×", at_least=0.5)
