"""The steps that `growth` times, each in a run of this file as a script.

Its arguments are a step and a JSON object of that step's parameters. It prints the CPU seconds of
each thing that it timed.
"""

import io
import json
import sys
import time
from contextlib import contextmanager
from pathlib import Path

from ecmsg.client import Account

PASSPHRASE = "correct horse"
# Stays well inside a mailbox's limit.
BATCH = 2000
SENDS = 200
spent = {}


@contextmanager
def timed(what):
    started = time.process_time()
    yield
    spent[what] = time.process_time() - started


def require(condition, otherwise):
    if not condition:
        raise SystemExit(otherwise)


def numbered(count):
    return [f"message {number}" for number in range(count)]


def pass_texts(sender, recipient, texts, out):
    sender.send_many(recipient.name, texts)
    received = [message.text for message in recipient.receive(out=out)]
    sender.sync()
    require(received == texts and not sender.outbox(), "the texts did not arrive as they were sent")


@contextmanager
def opened(home, names):
    with Account.open(names[0], home=home) as alice, Account.open(names[1], home=home) as bob:
        yield alice, bob


def meet(home, names, relay):
    for name in names:
        Account.register(name, home=home, relay=relay).close()
    with opened(home, names) as (alice, bob):
        pass_texts(alice, bob, ["hello"], home)


def burst(home, names, size):
    texts = numbered(size)
    with opened(home, names) as (alice, bob), timed("burst"):
        pass_texts(alice, bob, texts, home)


def grow_and_back_up(home, names, more, path):
    """Add `more` messages to the history, half of them each way."""
    with opened(home, names) as (alice, bob):
        for start in range(0, more, BATCH):
            texts = numbered(min(BATCH, more - start))
            pass_texts(alice, bob, texts[::2], home)
            pass_texts(bob, alice, texts[1::2], home)
        alice.backup(path, PASSPHRASE)


def restore(home, path, size):
    with timed("restore"):
        account = Account.restore(path, home=home, passphrase=PASSPHRASE)
    with account:
        texts = sum(message.kind == "text" for message in account.history())
    require(texts == 1 + size, "the history was not restored whole")


def quarantine(home, names, size):
    """The relay has freed the first name, so that it can take a new key."""
    Account.register(names[0], home=home, replace=True).close()
    texts = numbered(size)
    with opened(home, names) as (alice, bob):
        alice.send_many(bob.name, texts)
        with timed("quarantine"):
            bob.sync()
        held = bob.contact(alice.name).quarantined
        require(held >= size, f"only {held:,} of {size:,} messages were set aside")
        number = alice.contact(bob.name).safety_number
        with timed("release"):
            bob.trust(alice.name, number)
        released = [message.text for message in bob.unread() if message.kind == "text"]
        require(released == texts, "trust did not release the messages as they were sent")


def files(home, names, size):
    texts = numbered(size)
    with opened(home, names) as (alice, bob):
        for text in texts:
            alice.send_file(bob.name, io.BytesIO(text.encode()), name="report.txt")
        with timed("files"):
            paths = [message.path for message in bob.receive(out=Path(home, "downloads"))]
    require([path and path.read_text() for path in paths] == texts, "a file was not saved")


def full_mailbox(home, names, size):
    with opened(home, names) as (alice, bob):
        alice.send_many(bob.name, numbered(size))
        with timed("send"):
            sent = [alice.send(bob.name, text) for text in numbered(SENDS)]
    require(sent[-1].reasons == {names[1]: "mailbox_full"}, "the mailbox was not full")


_STEPS = meet, burst, grow_and_back_up, restore, quarantine, files, full_mailbox
STEPS = {step.__name__: step for step in _STEPS}

if __name__ == "__main__":
    STEPS[sys.argv[1]](**json.loads(sys.argv[2]))
    print(json.dumps(spent))
