"""The processes of the soak, and the downloads folders of those that read."""

import hashlib
import json
import os
import subprocess
import threading
from collections import defaultdict
from contextlib import suppress

from benchmarks.rig import require

STALL_SECONDS = 200


def _digest(data):
    return hashlib.sha256(data).digest()


class Downloads:
    """A reader's folder, and what its user may do to it during a download."""

    def __init__(self, path):
        self.path = path
        self._taken_away = set()

    def _files(self):
        return list(self.path.glob("file-*"))

    def names(self):
        return {path.name for path in self._files()} | {name for name, _ in self._taken_away}

    def mishaps(self, sent):
        """Compare all that has been saved here, also if it has gone, with each name's digest."""
        saved = {(path.name, _digest(path.read_bytes())) for path in self._files()}
        saved |= self._taken_away
        wrong = [digest for _, digest in saved - sent.items()]
        empty = wrong.count(_digest(b""))
        return {
            "files lost": len(sent.items() - saved),
            "files saved empty": empty,
            "files damaged or doubled": len(wrong) - empty,
            "partial files left": len(self.partial_files()),
        }

    def partial_files(self):
        return list(self.path.glob(".ecmsg-*"))

    def collected(self):
        """Return how many bytes of files have been collected."""
        try:
            return sum(path.stat().st_size for path in self.path.glob(".ecmsg-*.part"))
        except FileNotFoundError:
            return 0

    def remove_partial_files(self):
        for path in self.partial_files():
            path.unlink(missing_ok=True)

    def cut_partial_files(self):
        self._cut(".ecmsg-*.part")

    def cut_lists_of_frames(self):
        self._cut(".ecmsg-*.ends")

    def _cut(self, pattern):
        for path in self.path.glob(pattern):
            with suppress(FileNotFoundError):
                # With a second link it is a saved file already, which is the user's to damage.
                if (status := path.stat()).st_nlink == 1:
                    os.truncate(path, status.st_size // 3)

    def empty(self):
        self.remove_partial_files()
        for path in self._files():
            with suppress(FileNotFoundError):
                self._taken_away.add((path.name, _digest(path.read_bytes())))
                path.unlink()


class Client:
    """A command that is started again after each kill."""

    def __init__(self, shell, name, home=None):
        self.shell, self.name, self.home = shell, name, home or shell.home

    def launch(self, *arguments):
        self.log = self.shell.folder / f"{self.home.name}-{self.name}-{type(self).__name__}.log"
        with self.log.open("w") as log:
            self.process = self.shell.start(
                *("--home", self.home, "--as", self.name, *arguments, "--json"),
                stdin=subprocess.PIPE,
                stderr=log,
            )
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._listener.start()

    def _listen(self):
        for line in self.process.stdout:
            if line.endswith("\n"):  # A kill can cut the last one short.
                self.hear(json.loads(line))

    def hear(self, line):
        pass

    def check(self):
        require(self.process.poll() is None, f"a client ended by itself:\n{self.log.read_text()}")

    def kill(self):
        self.check()
        self.process.kill()
        self.process.wait()
        self._listener.join()
        self.process.stdin.close()
        self.process.stdout.close()


class Sender(Client):
    def __init__(self, shell, name, to):
        super().__init__(shell, name)
        self.to, self.fed = to, []

    def start(self):
        """It is given every line again, so only `--id` keeps them from being doubled."""
        self.launch("send", self.to, "--lines", "--id", "soak")
        self._write(self.fed)

    def feed(self, total):
        texts = [str(number) for number in range(len(self.fed), total)]
        self.fed += texts
        self._write(texts)

    def _write(self, texts):
        self.process.stdin.write("".join(f"{text}\n" for text in texts))
        self.process.stdin.flush()


class FileSender(Client):
    def __init__(self, shell, name, to):
        super().__init__(shell, name)
        self.to, self.fed = to, {}

    def feed(self, data):
        if self.fed:
            self.process.wait(STALL_SECONDS)
            self.kill()
            self.path.unlink()
        self.path = self.shell.folder / f"file-{len(self.fed)}"
        self.path.write_bytes(data)
        self.fed[self.path.name] = _digest(data)
        self.start()

    def start(self):
        self.launch("send", self.to, "--file", self.path, "--id", self.path.name)

    def check(self):
        require(self.process.poll() in (None, 0, 75), f"a file failed:\n{self.log.read_text()}")


class Reader(Client):
    def __init__(self, shell, name, home=None):
        super().__init__(shell, name, home)
        self.downloads = Downloads(shell.folder / f"out-{self.home.name}-{name}")
        # All that it has printed: each sender's texts, and the files' names.
        self.cursor, self.texts, self.files = 0, defaultdict(list), []

    def start(self):
        self.launch("recv", "--follow", "--after", self.cursor, "--out", self.downloads.path)

    def hear(self, line):
        self.cursor = line["cursor"]
        if line["kind"] == "text":
            self.texts[line["from"]].append(line["text"])
        elif line["kind"] == "file":
            self.files.append(line["name"])


class Relay:
    def __init__(self, node):
        self._node = node

    @property
    def process(self):
        return self._node.process

    def kill(self):
        require(self.process.poll() is None, "the relay ended by itself")
        self._node.kill()

    def start(self):
        self._node.launch().ready()
