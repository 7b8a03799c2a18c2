"""Where histories are played. Each begins as a copy of a first day that is made only once."""

import gc
import logging
import shutil
import socket
import threading
from contextlib import ExitStack, closing, contextmanager
from queue import Queue

from ecmsg.client import Account
from tests.simulation import shortcuts
from tests.support.world import World

PEOPLE = ("alice", "bob", "carol", "dave", "erin")
PASSPHRASE = "correct horse"
NOW = 1_800_000_000


class Stage:
    def __init__(self, folder):
        self._folder = folder
        self._stack = stack = ExitStack()
        stack.enter_context(shortcuts.taken())
        logging.disable(logging.WARNING)  # The relay warns of each store that is put back.
        stack.callback(logging.disable, logging.NOTSET)
        stack.callback(gc.set_threshold, *gc.get_threshold())
        gc.set_threshold(50_000)
        # Bound but not listening, this keeps the port ours while the relay is away.
        keeper = stack.enter_context(socket.socket())
        keeper.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        keeper.bind(("127.0.0.1", 0))
        self._port = keeper.getsockname()[1]

    def close(self):
        self._stack.close()

    @contextmanager
    def world(self):
        """Yield a new copy of the first day."""
        first_day, now = self._folder / "first-day", self._folder / "now"
        shutil.rmtree(now, ignore_errors=True)
        if not first_day.exists():
            self._make_first_day(now)
            now.rename(first_day)
        shutil.copytree(first_day, now)
        with closing(World(now, NOW, self._port, "open")) as world:
            yield world

    def account(self, world, slot, how, *arguments, **options):
        """Make the account in a slot's home, by the `Account` method `how`."""
        options |= {"home": world.folder / slot, "clock": world.clock}
        return getattr(Account, how)(*arguments, **options)

    def register(self, world, name, **options):
        options |= {"relay": world.address, "curve": shortcuts.CURVE}
        return self.account(world, name, "register", name, **options)

    def link(self, world, first):
        """Link a second device. An error on either side is raised here."""
        slot, said, stop = f"{first.name}2", Queue(), threading.Event()

        def add():
            try:
                said.put(first.add_device(said.put, stop=stop))
            except Exception as error:
                said.put(error)

        def heard():
            if isinstance(word := said.get(timeout=60), Exception):
                raise word
            return word

        (adding := threading.Thread(target=add)).start()
        with ExitStack() as on_failure:
            on_failure.callback(adding.join)
            on_failure.callback(stop.set)
            second = self.account(world, slot, "link", heard(), label=slot)
            on_failure.callback(second.close)
            heard()
            on_failure.pop_all()
        return second

    def _make_first_day(self, folder):
        """Alice and bob are the admins of `team`, which has all but erin. Bob has two devices.

        Alice has a token for `team` and for dave.
        """
        with closing(World(folder, NOW, self._port, "open")) as world, ExitStack() as opened:
            accounts = {name: self.register(world, name) for name in PEOPLE}
            accounts["bob2"] = self.link(world, accounts["bob"])
            for account in accounts.values():
                opened.callback(account.close)
            accounts["alice"].create_group("team", ["bob", "carol", "dave"])
            accounts["alice"].make_admin("team", "bob")
            token = accounts["alice"].create_token("ci", ["+team", "dave"]).token
            (folder / "ci.token").write_text(token)
            for name in PEOPLE[:4]:
                accounts[name].send("+team", f"hello from {name}")
            world.settle(*accounts.values())
            for account in accounts.values():
                world.read(account)
            world.settle(*accounts.values())
            for name in PEOPLE:
                accounts[name].backup(folder / f"{name}.backup", PASSPHRASE)
        for slot in (*accounts, "relay"):
            shutil.copytree(folder / slot, folder / f"{slot}.copy")
