"""Run one part of `benchmarks.bursts`, and print its CPU seconds. Any release can run this."""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from ecmsg.client import Account

# The working folder must not put another release in this Python's way.
ECMSG = sys.executable, "-P", "-m", "ecmsg"


class Team:
    def __init__(self, stack):
        self._stack, self._folder = stack, Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self._environment = os.environ | {"HOME": str(self._folder)}
        if sys.flags.isolated:
            self._environment.pop("PYTHONPATH", None)
        options = "--port", "0", "--limit", "registration-rate=1000", "--log-level", "error"
        relay = subprocess.Popen(
            [*ECMSG, "serve", *options], env=self._environment, stdout=subprocess.PIPE, text=True
        )
        stack.enter_context(relay)
        stack.callback(relay.terminate)
        self._address = relay.stdout.readline().split()[-1]
        self.alice, self.bob = self.register("alice"), self.register("bob")
        self.exchange(["hello"])

    def register(self, name):
        account = Account.register(name, relay=self._address, home=self._folder / "home")
        return self._stack.enter_context(account)

    def exchange(self, texts):
        self.alice.send_many("bob", texts)
        received = [message.text for message in self.bob.receive(out=self._folder)]
        self.alice.sync()
        require(received == texts and not self.alice.outbox())

    def run(self, name, *command, stdin=""):
        command = *ECMSG, "--home", self._folder / "home", "--as", name, *command
        return subprocess.check_output(command, env=self._environment, input=stdin, text=True)


def require(condition):
    if not condition:
        raise SystemExit("the texts did not arrive as they were sent")


def numbered(count):
    return [f"message {number}" for number in range(count)]


def cpu_seconds():
    """Of this process and of its children that have ended, which the relay has not."""
    times = os.times()
    return time.process_time() + times.children_user + times.children_system


def confirmed(team):
    """5,000 texts sent, received and confirmed"""
    return lambda: team.exchange(numbered(5000))


def single(team):
    """The same for 100 texts, one at a time"""
    return lambda: [team.exchange([text]) for text in numbered(100)]


def lines(team):
    """`send --lines` of 5,000"""
    return lambda: team.run("alice", "send", "bob", "--lines", stdin="\n".join(numbered(5000)))


def backlog(team):
    """`recv` of a backlog of 10,000"""
    team.alice.send_many("bob", numbered(10_000))
    return lambda: require(team.run("bob", "recv").count("message") == 10_000)


def group(team):
    """Twenty texts to a group of 100"""
    team.alice.create_group("team", [team.register(f"m{n}").name for n in range(99)])
    return lambda: require(team.alice.send_many("+team", numbered(20))[-1].status == "sent")


PARTS = {part.__name__: part for part in (confirmed, single, lines, backlog, group)}


def main():
    with ExitStack() as stack:
        work = PARTS[sys.argv[1]](Team(stack))
        before = cpu_seconds()
        work()
        print(cpu_seconds() - before)


if __name__ == "__main__":
    main()
