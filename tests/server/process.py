"""`ecmsg serve` as a process of its own."""

import json
import os
import subprocess
import sys
from pathlib import Path

from ecmsg.protocol.address import Address
from tests.server.services import free_port


def storage_options(location):
    options = ["--data", location.data]
    options += ["--database", location.database] if location.database else []
    return options + (["--blobs", location.blobs] if location.blobs else [])


class NodeProcess:
    """Keeps its port over a restart. Its log and its home are in `folder`."""

    def __init__(self, folder, location, *options):
        folder.mkdir(parents=True, exist_ok=True)
        self.log = folder / "log"
        self._command = [sys.executable, "-m", "ecmsg", "serve", "--json", f"--port={free_port()}"]
        self._command += [*storage_options(location), *options]
        self._environment = {k: v for k, v in os.environ.items() if not k.startswith("ECMSG_")}
        self._environment |= dict.fromkeys(("HOME", "XDG_STATE_HOME"), str(folder))

    def launch(self):
        with self.log.open("ab") as log:
            self.process = subprocess.Popen(
                self._command, stdout=subprocess.PIPE, stderr=log, env=self._environment
            )
        return self

    def ready(self):
        line = self.process.stdout.readline()
        assert line, self.log.read_text()
        announced = json.loads(line)
        self.address, self.metrics = Address.parse(announced["address"]), announced["metrics"]
        return self

    def kill(self):
        self.process.kill()
        self.process.communicate()

    def memory(self, field="VmRSS"):
        """In bytes."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.split(f"{field}:")[1].split()[0]) * 1024
