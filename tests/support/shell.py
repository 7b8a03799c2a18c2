"""The `ecmsg` command as real processes, with a user folder of their own."""

import json
import os
import subprocess
import sys
import threading
import time

from tests.support.launcher import PIPE_BYTES

COMMAND = [sys.executable, "-m", "ecmsg"]


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it did not happen"
        time.sleep(0.01)
    return result


class Shell:
    """Given a `Launcher`, it forks plain commands and relays from it, which saves the imports.

    A command that is run by `start`, or is given long input, options or any variable but ecmsg's
    own, always gets a new interpreter.
    """

    command = COMMAND
    timeout = 120

    def __init__(self, folder, launcher=None):
        self.folder, self._launcher = folder, launcher
        self.home = folder / "home"
        self.downloads = folder / "Downloads" / "ecmsg"
        kept = {k: v for k, v in os.environ.items() if not k.startswith(("ECMSG_", "XDG_"))}
        self.environment = kept | {"HOME": str(folder), "ECMSG_HOME": str(self.home)}
        self._started = []

    def start(self, *arguments, env=None, **options):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        process = subprocess.Popen(
            [*self.command, *map(str, arguments)],
            cwd=self.folder,
            env=self.environment | (env or {}),
            encoding="utf-8",
            errors="surrogateescape",
            **(pipes | options),
        )
        self._started.append(process)
        return process

    def fork(self, *arguments, prelude=""):
        """As `start`, but from the launcher. The process first runs the code in `prelude`."""
        process = self._launcher.start(arguments, self.folder, self.environment, prelude)
        self._started.append(process)
        return process

    def _complete(self, arguments, stdin, env=None, **options):
        fits = len(stdin.encode("utf-8", "surrogateescape")) <= PIPE_BYTES
        plain = fits and not options and all(name.startswith("ECMSG_") for name in env or {})
        if self._launcher and plain and threading.current_thread() is threading.main_thread():
            return self._launcher.run(arguments, stdin, self.folder, self.environment | (env or {}))
        process = self.start(*arguments, stdin=subprocess.PIPE, env=env, **options)
        stdout, stderr = process.communicate(stdin, timeout=self.timeout)
        return process.returncode, stdout, stderr

    def run(self, *arguments, status=0, stdin="", **options):
        returned, stdout, stderr = self._complete(arguments, stdin, **options)
        assert "Traceback" not in stderr, stderr
        assert returned == status, stdout + stderr
        return subprocess.CompletedProcess(arguments, status, stdout, stderr)

    def json(self, *arguments, **options):
        lines = self.run(*arguments, "--json", **options).stdout.split("\n")
        return [json.loads(line) for line in lines if line]

    def error(self, *arguments, status=1, **options):
        stderr = self.run(*arguments, "--json", status=status, **options).stderr
        return json.loads(stderr.splitlines()[-1])

    def serve(self, *options, data="relay"):
        """Again on the same port, if it has run before."""
        port = getattr(self, "port", 0)
        start = self.fork if self._launcher and self._launcher.warm else self.start
        arguments = "serve", "--port", port, *(["--data", data] if data else []), *options
        self.relay = start(*arguments)
        line = self.relay.stdout.readline()
        assert "ecmsg://" in line, self.relay.stderr.read()
        self.address = line.split()[-1]
        self.port = int(self.address.split("/")[2].rpartition(":")[2])

    def kill(self, process):
        process.kill()
        return process.communicate()

    def close(self):
        for process in self._started:
            if process.returncode is None:
                self.kill(process)
