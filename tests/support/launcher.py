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
import select
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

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


class Background:
    """A forked command that goes on running, with the part of `Popen` that the tests need."""

    returncode = None

    def __init__(self, streams):
        # With no buffer, which could hide the exit status from `select`.
        self._reports = Path(streams, "reports").open("rb", buffering=0)  # noqa: SIM115
        self.pid = int(self._reports.readline())
        self.stdout = Path(streams, "stdout").open(encoding="utf-8")  # noqa: SIM115
        self.stderr = Path(streams, "stderr").open(encoding="utf-8")  # noqa: SIM115

    def poll(self):
        return self.wait() if self.returncode is not None or self._has_ended(0) else None

    def wait(self, timeout=COMMAND_SECONDS):
        if self.returncode is None:
            assert self._has_ended(timeout), "it did not end"
            with self._reports:
                self.returncode = int(self._reports.readline())
        return self.returncode

    def _has_ended(self, seconds):
        return select.select([self._reports], [], [], seconds)[0]

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):  # It has just ended.
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    def communicate(self, timeout=COMMAND_SECONDS):
        """Its output must fit into a pipe."""
        self.wait(timeout)
        with self.stdout, self.stderr:
            return self.stdout.read(), self.stderr.read()


class Launcher:
    """One version of ecmsg. It runs one command at a time.

    A `warm` one, which must be of this version, prepares more: it pays over many commands.
    """

    def __init__(self, python, variables, warm=False):
        self.python, self.variables, self.warm = python, variables, warm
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
            self._ask("run", arguments, streams, folder, environment)
            status = int(self._process.stdout.readline())
            return status, *(path.read_text("utf-8", "surrogateescape") for path in paths[1:])

    def start(self, arguments, folder, environment, prelude):
        with tempfile.TemporaryDirectory() as streams:
            for name in ("stdin", "stderr"):
                Path(streams, name).touch()
            for name in ("stdout", "reports"):
                os.mkfifo(Path(streams, name))
            self._ask("start", arguments, streams, folder, environment, prelude)
            return Background(streams)

    def _ask(self, how, arguments, streams, folder, environment, prelude=""):
        request = [how, [*map(str, arguments)], streams, str(folder), environment, prelude]
        print(json.dumps(request), file=self._process.stdin, flush=True)

    def close(self):
        self._process.communicate()


def _become_command(arguments, streams, folder, environment, prelude):
    stdin = Path(streams, "stdin").read_bytes()
    # Standard output comes last, since `start` removes the folder once that is open.
    for descriptor, name in (0, "stdin"), (2, "stderr"), (1, "stdout"):
        os.dup2(opened := os.open(Path(streams, name), STREAMS[name]), descriptor)
        os.close(opened)
    if 0 < len(stdin) <= PIPE_BYTES:
        reading, writing = os.pipe()
        os.write(writing, stdin)
        os.dup2(reading, 0)
        os.close(reading)
        os.close(writing)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    tempfile.tempdir = None  # So that TMPDIR is read again.
    sys.argv[1:] = arguments
    exec(prelude, {})
    runpy.run_module("ecmsg", run_name="__main__", alter_sys=True)
    sys.exit()


def _watch_command(arguments, streams, *rest):
    """Start it, and report its process id and then its exit status."""
    if not (child := os.fork()):
        _become_command(arguments, streams, *rest)
    with suppress(BrokenPipeError), Path(streams, "reports").open("w") as reports:
        print(child, file=reports, flush=True)
        print(_exit_status(child), file=reports, flush=True)
    os._exit(0)


def _exit_status(child):
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def _warm_up():
    from ecmsg.curves import get_curve, multiply

    savings = runpy.run_path(str(Path(__file__).with_name("savings.py")))
    savings["cheapen_argon2"](SimpleNamespace(setattr=setattr))
    for name in WARM_PACKAGES:
        package = importlib.import_module(f"ecmsg.{name}")
        for module in pkgutil.iter_modules(package.__path__, f"ecmsg.{name}."):
            importlib.import_module(module.name)
    importlib.import_module("ecmsg.server.node")
    multiply.precompute(get_curve("Curve25519"))


def _serve():
    for module in PRELOADED:
        importlib.import_module(module)
    if "warm" in sys.argv[1:]:
        _warm_up()
    gc.freeze()  # Or each child's collector would copy every page.
    for request in sys.stdin:
        how, *command = json.loads(request)
        if child := os.fork():
            if how == "run":
                print(_exit_status(child), flush=True)
        elif how == "run":
            signal.alarm(COMMAND_SECONDS)
            _become_command(*command)
        else:
            _watch_command(*command)


if __name__ == "__main__":
    _serve()
