"""The real releases, installed from the project's history, each into an environment of its own.

    python -m tests.compatibility.release

installs them under `.services/`, if they are not there yet, and prints the paths of their Pythons.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

from filelock import FileLock

COMMITS = {
    "1.0.0": "a94c208f1f1b344259e9d1b8c4e99f16cae0569a",
    "1.1.0": "849bc83f8a7e80b17d37266932e37a9565bd598d",
    "1.2.0": "ff18ce67dba7695bfa3963efda14aa4a1937f33e",
}
ROOT = Path(__file__).absolute().parents[2]


class NotInstalled(Exception):
    pass


def folder(version):
    # One for each Python, so that a comparison of two versions is not one of interpreters.
    return ROOT / ".services" / f"ecmsg-{version}-{sys.implementation.cache_tag}"


def _run(*command, hint, **options):
    try:
        return subprocess.run(command, check=True, capture_output=True, **options).stdout
    except OSError as error:
        cause = str(error)
    except subprocess.CalledProcessError as error:
        cause = (error.stderr or error.stdout).decode(errors="replace").strip()
    raise NotInstalled(f"a release of ecmsg could not be installed: {cause}\n{hint}")


def _git(*arguments):
    hint = "It needs git, and a clone with the whole history: try `git fetch --unshallow`."
    return _run("git", *arguments, cwd=ROOT, hint=hint)


def _build(version, python):
    archive = _git("archive", COMMITS[version])
    with tempfile.TemporaryDirectory() as source:
        _run("tar", "-x", cwd=source, input=archive, hint="It needs tar.")
        venv = sys.executable, "-m", "venv", "--clear", folder(version)
        _run(*venv, hint="It needs Python's venv.")
        pip = python, "-I", "-m", "pip", "install", "-q", "-c", "constraints.txt", "."
        _run(*pip, cwd=source, hint="pip must be able to fetch its dependencies.")


def install(version):
    """Return the command for its Python, which `-I` keeps from importing the present code."""
    home = folder(version)
    python, finished = home / "bin" / "python", home / f"installed-{COMMITS[version]}"
    home.parent.mkdir(exist_ok=True)
    with FileLock(f"{home}.lock"):
        if not (finished.exists() and python.exists()):
            _build(version, python)
            finished.touch()
    return [str(python), "-I"]


def read(version, path):
    """Return the text of one of its files, or an empty one if it had no such file."""
    if not _git("ls-tree", COMMITS[version], path):
        return ""
    return _git("show", f"{COMMITS[version]}:{path}").decode()


if __name__ == "__main__":
    try:
        for version in COMMITS:
            print(install(version)[0])
    except NotInstalled as error:
        sys.exit(f"error: {error}")
