"""A node as a process of its own, to measure, starve or kill."""

import json
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

from ecmsg.protocol.address import Address
from tests.server.services import free_port
from tests.support.shell import Shell


def get(url, method="GET"):
    """The status and the text."""
    try:
        response = build_opener(ProxyHandler({})).open(Request(url, method=method), timeout=60)
    except HTTPError as error:
        response = error
    with response:
        return response.status, response.read().decode()


def metrics_at(address):
    lines = get(f"{address}/metrics")[1].splitlines()
    samples = (line.rpartition(" ") for line in lines if not line.startswith("#"))
    return {name: float(value) for name, _, value in samples}


class NodeProcess:
    """Keeps its port over a restart. Its log and its home are in `folder`."""

    def __init__(self, folder, location, *options):
        folder.mkdir(parents=True, exist_ok=True)
        self.log, self.location, self._shell = folder / "log", location, Shell(folder)
        self._arguments = ["serve", "--json", f"--port={free_port()}", "--metrics-port=0", *options]
        storage = {"DATA": location.data, "DATABASE": location.database, "BLOBS": location.blobs}
        self._variables = {f"ECMSG_{name}": str(value or "") for name, value in storage.items()}

    def launch(self):
        with self.log.open("ab") as log:
            self.process = self._shell.start(*self._arguments, env=self._variables, stderr=log)
        return self

    def ready(self):
        line = self.process.stdout.readline()
        assert line, self.log.read_text()
        announced = json.loads(line)
        self.address, self.metrics = Address.parse(announced["address"]), announced["metrics"]
        return self

    def kill(self):
        self._shell.close()

    def long_polls(self):
        return metrics_at(self.metrics)["ecmsg_long_polls"]

    def memory(self, field="VmRSS"):
        """In bytes."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.split(f"{field}:")[1].split()[0]) * 1024
