"""`ecmsg demo`: a real relay and two real accounts in a temporary folder, from start to check."""

import hashlib
import secrets
import shlex
import signal
import tempfile
import time
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from ecmsg.cli.messages.demo_numbers import recomputing
from ecmsg.cli.shared import explain as explaining
from ecmsg.cli.shared import output, render
from ecmsg.cli.shared.options import explain_option, json_option
from ecmsg.client import Account, Message
from ecmsg.errors import EcmsgError
from ecmsg.protocol import disclosure
from ecmsg.protocol.identity import DEFAULT_CURVE, account_curve
from ecmsg.quantities import size_text
from ecmsg.trace import Step, Trace

if TYPE_CHECKING:
    from ecmsg.server.node import Node

_TEXT = "Hello, Bob!"
_SECOND_TEXT = "Meet at noon."
_FILE_NAME = "holiday.bin"
_FILE_SIZE = 2_500_000


class _Tour:
    def __init__(self, node: "Node", folder: Path, level: int, quiet: bool) -> None:
        self._database = node.relay.database
        self._folder = folder
        self._level = level
        self._quiet = quiet
        self._chapter = 0
        self.private_numbers: dict[Step, int] = {}
        self.checks: dict[str, bool] = {}

    def say(self, line: str = "") -> None:
        if not self._quiet:
            output.show(f"   {line}".rstrip())

    def chapter(self, title: str) -> None:
        self._chapter += 1
        if not self._quiet:
            if self._chapter > 1:
                output.show()
            output.show(f"{self._chapter}. {title}")

    def observe(self, trace: Trace) -> None:
        if self._level:
            more = partial(recomputing, self.private_numbers)
            for line in explaining.lines(trace, self._level, show_secrets=True, more_numbers=more):
                self.say(line)

    def read(self, account: Account) -> list[Message]:
        messages = list(account.receive(out=self._folder / "downloads"))
        for message in messages:
            for line in render.message_lines(message):
                self.say(line)
        return messages

    def send(self, alice: Account, bob: Account) -> None:
        self.chapter(f"alice sends {_TEXT!r} and a file of {size_text(_FILE_SIZE)}")
        data = secrets.token_bytes(_FILE_SIZE)
        (self._folder / _FILE_NAME).write_bytes(data)
        sent = [alice.send("bob", _TEXT), alice.send_file("bob", self._folder / _FILE_NAME)]
        self.say(f"status: {', '.join(message.status for message in sent)}")
        self._look_at_relay((_TEXT.encode(), _FILE_NAME.encode(), data[:32]))
        self.chapter("bob receives")
        got = self.read(bob)
        self.checks["the text arrived"] = [message.text for message in got[:1]] == [_TEXT]
        saved = [hashlib.sha512(m.path.read_bytes()).digest() for m in got if m.path]
        self.checks["the file arrived whole"] = saved == [hashlib.sha512(data).digest()]
        alice.sync()
        statuses = {message.status for message in alice.history("bob")}
        self.checks["alice has both receipts"] = statuses == {"delivered"}

    def _look_at_relay(self, secrets_sent: tuple[bytes, ...]) -> None:
        self.chapter("What the relay holds")
        for sender, body in self._database.query("SELECT sender, body FROM envelopes"):
            self.say(f"an envelope from {sender}, {len(body):,} bytes: …{body[-120:-100].hex()}…")
        for (size,) in self._database.query("SELECT size FROM blobs"):
            self.say(f"a blob of {size:,} bytes")
        paths = (path for path in (self._folder / "relay").rglob("*") if path.is_file())
        # Closing the shared-memory file or the database would drop SQLite's locks on them.
        stored = [p.read_bytes() for p in paths if p.name not in ("relay.db", "relay.db-shm")]
        stored += [body for (body,) in self._database.query("SELECT body FROM envelopes")]
        leaked = any(secret in data for secret in secrets_sent for data in stored)
        self.checks["the relay held no text, file name or contents"] = not leaked

    def tamper(self, alice: Account, bob: Account) -> None:
        self.chapter(f"alice sends {_SECOND_TEXT!r}, and the relay flips one bit of it")
        alice.send("bob", _SECOND_TEXT)
        sql = "SELECT position, body FROM envelopes WHERE sender = 'alice'"
        [(position, body)] = self._database.query(sql)
        altered = bytearray(body)
        altered[len(body) // 2] ^= 1
        sql = "UPDATE envelopes SET body = ? WHERE position = ?"
        self._database.write(lambda tx: tx.query(sql, bytes(altered), position))
        events = [message.event for message in self.read(bob)]
        self.checks["the altered copy was refused"] = events == ["envelope_rejected"]
        self.chapter("Her next message shows bob the gap, so the lost one is sent again")
        self._level = 0
        alice.send("bob", "Did you get that?")
        self.read(bob)
        alice.sync()
        texts = [message.text for message in self.read(bob)]
        self.checks["the true message came after all"] = texts == [_SECOND_TEXT]


@click.command()
@click.option("--curve", default=DEFAULT_CURVE, show_default=True, help="Both accounts' curve.")
@click.option("--keep", is_flag=True, help="Leave it running, for two chat windows.")
@explain_option
@json_option
def demo(curve: str, keep: bool, explain: int, as_json: bool) -> None:
    """Show the whole thing working, in a temporary folder."""
    from ecmsg.server.limits import Limits
    from ecmsg.server.node import Settings, running
    from ecmsg.server.storage import Location

    curve = account_curve(curve, allow_weak=True).name
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="ecmsg-demo-")))
        settings = Settings(Location(folder / "relay"), port=0, limits=Limits(disk_reserve=0))
        node = stack.enter_context(running(settings))
        tour = _Tour(node, folder, explain, quiet=as_json)
        tour.private_numbers = stack.enter_context(disclosure.recording())
        tour.chapter(f"A relay starts on {node.address.location}; alice and bob register")
        alice, bob = (
            stack.enter_context(
                Account.register(
                    name,
                    relay=node.address.with_invitation(),
                    curve=curve,
                    allow_weak_curve=True,
                    home=folder / "home",
                    proxy="off",  # Its relay is on this machine.
                    observer=tour.observe,
                )
            )
            for name in ("alice", "bob")
        )
        number = alice.trust("bob", allow_weak_curve=True).safety_number
        same = number == bob.trust("alice", allow_weak_curve=True).safety_number
        tour.checks["both see the same safety number"] = same
        tour.say(f"keys on {curve}; their safety number:")
        tour.say(number)
        tour.send(alice, bob)
        tour.tamper(alice, bob)
        _conclude(tour, as_json)
        if keep:
            _stay(folder / "home")


def _conclude(tour: _Tour, as_json: bool) -> None:
    tour.chapter("Checks")
    for name, passed in tour.checks.items():
        tour.say(f"{'ok    ' if passed else 'FAILED'} {name}")
        if as_json:
            output.show_json({"check": name, "passed": passed})
    if not all(tour.checks.values()):
        raise EcmsgError("the demo did not go as it should", hint="reinstall, and run: make test")


def _stay(home: Path) -> None:
    output.show()
    output.show("The relay keeps running until Ctrl-C. In two other terminals:")
    for name, other in (("alice", "bob"), ("bob", "alice")):
        output.show(f"   ecmsg --home {shlex.quote(str(home))} --as {name} chat {other}")
    with suppress(KeyboardInterrupt):
        while True:
            time.sleep(1)
