"""A relay and devices as real processes, each of a release (OLD) or of this code (NEW)."""

import json
import sysconfig
from contextlib import contextmanager

from tests.support.shell import Shell

OLD, NEW = "old", "new"
# Notices that honest parties never give each other cause for.
TROUBLE = {"envelope_rejected", "relay_tampered", "session_repaired", "messages_missing"}
TROUBLE |= {"unknown_kind", "copied"}
# A release is installed without the cluster's libraries, so it finds ours behind its own.
_WITH_OUR_LIBRARIES = (
    f"import runpy, sys; sys.path.append({sysconfig.get_path('purelib')!r}); "
    "runpy.run_module('ecmsg', run_name='__main__')"
)


class Machine(Shell):
    """A user folder on which one version is installed."""

    def __init__(self, folder, versions, version):
        folder.mkdir()
        super().__init__(folder)
        self._versions, self._first_environment = versions, self.environment
        self.install(version)

    def install(self, version):
        """Later commands are of this version, and find what the earlier ones stored."""
        self._launcher = self._versions[version]
        self.command = [*self._launcher.python, "-m", "ecmsg"]
        self.environment = self._first_environment | self._launcher.variables

    def use_our_libraries(self):
        """Let the installed release run on a cluster."""
        self.command, self._launcher = [*self._launcher.python, "-c", _WITH_OUR_LIBRARIES], None

    def _complete(self, arguments, stdin, env=None):
        if not self._launcher:
            return super()._complete(arguments, stdin, env)
        return self._launcher.run(arguments, stdin, self.folder, self.environment | (env or {}))


class Device(Machine):
    """A home with one account. `run`, `json` and `error` give it any command."""

    def send(self, to, *arguments, **options):
        """The last message that the command made."""
        return self.json("send", to, *arguments, **options)[-1]

    def read(self, *options):
        """Unread mail, without notices."""
        return _mail(self.json("recv", *options))

    def texts(self):
        return [message["text"] for message in self.read()]

    def mail(self, *conversation):
        """The history, without notices."""
        return _mail(self.json("history", *conversation))

    def events(self):
        return {m["event"] for m in self.json("history") if m["kind"] == "notice"}

    def sync(self):
        self.run("sync")

    def undelivered(self):
        """What the outbox still holds once the receipts are in."""
        self.sync()
        return self.json("outbox")

    def contacts(self):
        return {contact["name"]: contact for contact in self.json("contacts")}

    def groups(self):
        return {group["name"]: group for group in self.json("group", "list")}

    def timer(self, conversation):
        return self.json("timer", conversation)[0]["seconds"]


def _mail(messages):
    return [message for message in messages if message["kind"] != "notice"]


class Network:
    """`versions` holds a `Launcher` for OLD and one for NEW."""

    def __init__(self, folder, versions):
        self.folder, self._versions = folder, versions
        self._host = Machine(folder / "relay", versions, NEW)
        self._devices = []
        self._serving = None

    def serve(self, version, *options):
        """Start the relay, in place of a running one, with the same port and data."""
        self.stop()
        self._host.install(version)
        self._host.serve("--limit=disk-reserve=0", "--log-level=warning", *options)
        self._serving, self.address = version, self._host.address

    def upgrade(self, *devices):
        """Upgrade the relay, and these devices."""
        self.serve(NEW)
        for device in devices:
            device.install(NEW)

    def stop(self):
        if self._serving:
            self._serving = None
            _, log = self._host.kill(self._host.relay)
            assert "Traceback" not in log, log

    @contextmanager
    def relay_away(self):
        version = self._serving
        self.stop()
        yield
        self.serve(version)

    def operate(self, version, *arguments):
        """Run `ecmsg relay …` on the relay's data."""
        self._host.install(version)
        return self._host.run("relay", *arguments, "--data", "relay")

    @property
    def port(self):
        return self._host.port

    @property
    def relay_data(self):
        return self._host.folder / "relay"

    def device(self, version):
        """One with no account yet."""
        device = Device(self.folder / f"{len(self._devices)}-{version}", self._versions, version)
        self._devices.append(device)
        return device

    def register(self, name, version, *options):
        device = self.device(version)
        device.run("register", name, "--relay", self.address, *options)
        return device

    def link(self, first, version, label="laptop"):
        """Another device of the account whose first device is `first`."""
        adding, device = first.start("device", "add", "--json"), self.device(version)
        line = adding.stdout.readline()
        assert line, adding.stderr.read()
        device.run("link", json.loads(line)["code"], "--label", label)
        _, complaint = adding.communicate(timeout=60)
        assert adding.returncode == 0, complaint
        return device

    def close(self):
        for device in self._devices:
            device.close()
        try:
            self.stop()
        finally:
            self._host.close()
