"""magic-wormhole, with a mailbox server and a transit relay of its own on loopback."""

import itertools
import os
import secrets
import shutil
import socket
import sqlite3
import subprocess
from contextlib import closing

from benchmarks.rig import check_and_delete, require, timed_passage
from tests.server.services import free_port
from tests.support.link import Link
from tests.support.shell import until

_LONGEST_SECONDS = 600


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def _finish(end):
    printed = end.communicate(timeout=_LONGEST_SECONDS)[0]
    require(end.returncode == 0, f"wormhole failed: {printed}")
    return printed


class Wormhole:
    """`commands` is the folder that holds `wormhole` and `twist`, or None for PATH.

    With the options of a `Link`, each server is behind one.
    """

    def __init__(self, stack, folder, commands, **link):
        self._stack, self._folder, self._codes = stack, folder, itertools.count(1)
        self._server_processes = []
        self._wormhole, self._twist = (
            shutil.which(name, path=commands) for name in ("wormhole", "twist")
        )
        require(
            self._wormhole and self._twist,
            "install magic-wormhole, magic-wormhole-mailbox-server and "
            "magic-wormhole-transit-relay, and give their commands' folder with --wormhole",
        )
        mailbox, transit = self._serve("wormhole-mailbox"), self._serve("transitrelay")
        if link:
            links = [
                stack.enter_context(closing(Link(port, **link))) for port in (mailbox, transit)
            ]
            mailbox, transit = (each.port for each in links)
        # Its defaults are public servers.
        self._servers = (
            f"--relay-url=ws://127.0.0.1:{mailbox}/v1",
            f"--transit-helper=tcp:127.0.0.1:{transit}",
        )

    def _start(self, *command, stdout=subprocess.PIPE):
        process = subprocess.Popen(
            command,
            cwd=self._folder,
            env=os.environ | {"HOME": str(self._folder)},
            stdin=subprocess.DEVNULL,
            stdout=stdout,
            stderr=subprocess.STDOUT,
            text=True,
        )
        self._stack.enter_context(process)
        self._stack.callback(process.kill)
        return process

    def _serve(self, plugin):
        port = free_port()
        endpoint = f"--port=tcp:{port}:interface=127.0.0.1"
        server = self._start(self._twist, plugin, endpoint, stdout=subprocess.DEVNULL)
        self._server_processes.append(server)
        until(lambda: _listens(port))
        return port

    def _reader_waits(self, nameplate):
        """Whether the reader's first message lies in the mailbox server's database."""
        with closing(sqlite3.connect(self._folder / "relay.sqlite")) as database:
            query = "SELECT 1 FROM messages JOIN nameplates USING (mailbox_id) WHERE name = ?"
            return database.execute(query, [nameplate]).fetchone()

    def _start_end(self, verb, *arguments):
        options = "--no-listen", "--hide-progress"
        return self._start(self._wormhole, *self._servers, verb, *options, *arguments)

    def _pass(self, sending, receiving, reader_waits):
        """Return the `Passage` until both ends are done, and what the reader printed."""
        nameplate = str(next(self._codes))
        code = f"{nameplate}-speed-test"
        reader = self._start_end("receive", *receiving, code)
        if reader_waits:
            until(lambda: self._reader_waits(nameplate))
        return timed_passage(
            lambda: _finish(self._start_end("send", "--no-qr", f"--code={code}", *sending)),
            lambda: _finish(reader),
            self._server_processes,
        )

    def pass_text(self, reader_waits=False):
        """Time a text. Unless the reader waits already, both ends start together."""
        text = secrets.token_hex(16)
        passage, printed = self._pass([f"--text={text}"], [], reader_waits)
        require(text in printed, "wormhole's text did not arrive")
        return passage

    def pass_file(self, source, target):
        """Time a file or a folder, from the sender's start, to a reader that waits already."""
        os.sync()  # Or it would share the disk with what the last turn left unwritten.
        passage, _ = self._pass([source], ["--accept-file", f"--output-file={target}"], True)
        check_and_delete(target, source)
        return passage
