"""Runs each `ecmsg` command in a process of its own, forked from one that has done the imports.

Imports are most of a short command's work, and the tests run hundreds. Either version's Python
runs this file as a script, so it imports nothing from `tests`.
"""

import gc
import importlib
import json
import os
import pkgutil
import runpy
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

STREAMS = {"stdin": os.O_RDONLY, "stdout": os.O_WRONLY, "stderr": os.O_WRONLY}
COMMAND_SECONDS = 120
PRELOADED = (
    "cryptography.hazmat.backends.openssl.backend",
    "ecmsg.cli.main",
    "ecmsg.client.account",
    "ecmsg.transport.dialer",
    "encodings.idna",
)
# The chat and the cryptography's commands are left out: they would make every fork dearer.
WARM_PACKAGES = ("client.actions", "cli.accountless", "cli.hosting", "cli.messages", "cli.people")
# A pipe holds so many bytes before anybody reads it.
PIPE_BYTES = 4096


class Launcher:
    """One version of ecmsg. It runs one command at a time.

    A `warm` one, which must be of this version, prepares more: it pays over many commands.
    """

    def __init__(self, python, variables, warm=False):
        self.python, self.variables = python, variables
        self._process = subprocess.Popen(
            [*python, "-P", __file__, *["warm"] * warm],
            env=os.environ | variables,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def run(self, arguments, stdin, folder, environment):
        """The exit status, stdout and stderr."""
        with tempfile.TemporaryDirectory() as streams:
            paths = [Path(streams, name) for name in STREAMS]
            for path, text in zip(paths, (stdin, "", ""), strict=True):
                path.write_text(text, "utf-8", "surrogateescape")
            request = [[*map(str, arguments)], streams, str(folder), environment]
            print(json.dumps(request), file=self._process.stdin, flush=True)
            status = int(self._process.stdout.readline())
            return status, *(path.read_text("utf-8", "surrogateescape") for path in paths[1:])

    def close(self):
        self._process.communicate()


def _become_command(arguments, streams, folder, environment):
    signal.alarm(COMMAND_SECONDS)
    for descriptor, (name, mode) in enumerate(STREAMS.items()):
        os.dup2(os.open(Path(streams, name), mode), descriptor)
    if 0 < len(stdin := Path(streams, "stdin").read_bytes()) <= PIPE_BYTES:
        reading, writing = os.pipe()
        os.write(writing, stdin)
        os.dup2(reading, 0)
        os.close(reading)
        os.close(writing)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    sys.argv[1:] = arguments
    runpy.run_module("ecmsg", run_name="__main__", alter_sys=True)
    sys.exit()


def _warm_up():
    from ecmsg.curves import get_curve, multiply

    for name in WARM_PACKAGES:
        package = importlib.import_module(f"ecmsg.{name}")
        for module in pkgutil.iter_modules(package.__path__, f"ecmsg.{name}."):
            importlib.import_module(module.name)
    multiply.precompute(get_curve("Curve25519"))


def _serve():
    for module in PRELOADED:
        importlib.import_module(module)
    if "warm" in sys.argv[1:]:
        _warm_up()
    gc.freeze()  # Or each child's collector would copy every page.
    for request in sys.stdin:
        if not (child := os.fork()):
            _become_command(*json.loads(request))
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)


if __name__ == "__main__":
    _serve()
