"""The files and folders that the benchmarks send."""

import os
import random
import sysconfig
from pathlib import Path

from benchmarks.relay_load import MIB
from benchmarks.rig import require

_FILES_A_FOLDER = 100
_MEAN_SMALL_FILE = 3400


def random_file(path, mebibytes):
    with path.open("wb") as stream:
        for _ in range(mebibytes):
            stream.write(os.urandom(MIB))
        os.fsync(stream.fileno())
    return path


def zeros(path, mebibytes):
    """A file that compresses as far as any can."""
    with path.open("wb") as stream:
        stream.truncate(mebibytes * MIB)
    return path


def _folder_of(folder, contents):
    for number, content in enumerate(contents):
        path = folder / str(number // _FILES_A_FOLDER) / f"file-{number}"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    return folder


def small_files(folder, count):
    """Files of random bytes, whose sizes are the same in every run."""
    sizes = random.Random(1)
    return _folder_of(
        folder, (os.urandom(sizes.randrange(2 * _MEAN_SMALL_FILE)) for _ in range(count))
    )


def _distinct_sources(size):
    seen = set()
    for library in ("stdlib", "purelib"):
        for path in sorted(Path(sysconfig.get_path(library)).rglob("*.py")):
            if path.is_file() and (content := path.read_bytes()) not in seen:
                seen.add(content)
                yield content
                size -= len(content)
                if size <= 0:
                    return
    require(False, f"this Python and its packages have {size:,} bytes of sources too few")


def python_sources(folder, mebibytes):
    """Files from Python's library and the installed packages, no two of them alike."""
    return _folder_of(folder, _distinct_sources(mebibytes * MIB))


def size_of(source):
    paths = source.rglob("*") if source.is_dir() else [source]
    return sum(path.stat().st_size for path in paths if path.is_file())
