"""The real 1.0.0, installed from the project's history into an environment of its own.

    python -m tests.compatibility.release

installs it under `.services/`, if it is not there yet, and prints the path of its Python.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

from filelock import FileLock

VERSION, COMMIT = "1.0.0", "a94c208f1f1b344259e9d1b8c4e99f16cae0569a"
ROOT = Path(__file__).absolute().parents[2]
# One for each Python, so that a comparison of the two versions is not one of interpreters.
FOLDER = ROOT / ".services" / f"ecmsg-{VERSION}-{sys.implementation.cache_tag}"


class NotInstalled(Exception):
    pass


def _run(*command, hint, **options):
    try:
        return subprocess.run(command, check=True, capture_output=True, **options).stdout
    except OSError as error:
        cause = str(error)
    except subprocess.CalledProcessError as error:
        cause = (error.stderr or error.stdout).decode(errors="replace").strip()
    raise NotInstalled(f"ecmsg {VERSION} could not be installed: {cause}\n{hint}")


def _build(python):
    hint = f"It needs git, and a clone that has {COMMIT[:7]}: try `git fetch --unshallow`."
    archive = _run("git", "archive", COMMIT, cwd=ROOT, hint=hint)
    with tempfile.TemporaryDirectory() as source:
        _run("tar", "-x", cwd=source, input=archive, hint="It needs tar.")
        _run(sys.executable, "-m", "venv", "--clear", FOLDER, hint="It needs Python's venv.")
        pip = python, "-I", "-m", "pip", "install", "-q", "-c", "constraints.txt", "."
        _run(*pip, cwd=source, hint="pip must be able to fetch its dependencies.")


def install():
    """The command for its Python, which `-I` keeps from importing the present code instead."""
    python, finished = FOLDER / "bin" / "python", FOLDER / f"installed-{COMMIT}"
    FOLDER.parent.mkdir(exist_ok=True)
    with FileLock(f"{FOLDER}.lock"):
        if not (finished.exists() and python.exists()):
            _build(python)
            finished.touch()
    return [str(python), "-I"]


if __name__ == "__main__":
    try:
        print(install()[0])
    except NotInstalled as error:
        sys.exit(f"error: {error}")
