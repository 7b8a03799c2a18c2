import ast
import shutil
import subprocess
import sys
import zipfile
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import grimp
import pytest

ROOT = Path(__file__).parent.parent
MAPPED = ("analysis", "client", "curves", "server")
POSIX_ONLY = {"fcntl", "grp", "pty", "pwd", "resource", "termios", "tty"}


def sources():
    """Each source file under the name that it is installed as."""
    found = {}
    for folder in ("ecmsg", *MAPPED):
        for path in (ROOT / folder).rglob("*"):
            name = path.relative_to(ROOT).as_posix()
            if path.is_file() and "__pycache__" not in name:
                found[name if folder == "ecmsg" else f"ecmsg/{name}"] = path
    return {name: path for name, path in found.items() if name[len("ecmsg/") :] not in MAPPED}


@pytest.mark.slow
def test_the_wheel_holds_every_module_and_nothing_beside_ecmsg(tmp_path):
    # Without the symbolic links, as in a clone that has no support for them.
    for path in (*sources().values(), ROOT / "pyproject.toml", ROOT / "README.md"):
        copy = tmp_path / path.relative_to(ROOT)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, copy)
    command = [sys.executable, "-m", "build", "--wheel", "--no-isolation"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    [wheel] = (tmp_path / "dist").iterdir()
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == set(sources())


@pytest.mark.slow
def test_no_module_needs_posix_to_be_imported():
    for name, path in sources().items():
        for node in ast.parse(path.read_text()).body if name.endswith(".py") else []:
            if isinstance(node, ast.Import):
                assert not POSIX_ONLY & {alias.name for alias in node.names}, name
            elif isinstance(node, ast.ImportFrom):
                assert node.module not in POSIX_ONLY, name


def test_the_messenger_starts_without_the_studies_or_the_screen():
    commands = "ecmsg.cli.main, ecmsg.cli.messages.send, ecmsg.cli.messages.read"
    code = f"import sys, {commands}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "ecmsg.client" in loaded
    heavy = (
        "ecmsg.analysis",
        "ecmsg.server",
        "ecmsg.curves.binary",
        *("anyascii", "emoji", "filelock", "html", "http", "jeepney", "linkify_it", "regex"),
        "matplotlib",
        "rich",
        "textual",
    )
    assert [name for name in loaded if name.startswith(heavy)] == []


def test_no_modules_import_each_other_and_a_planted_cycle_is_seen():
    """Unlike import-linter, this also sees a module that imports its own package."""
    graph = grimp.build_graph("ecmsg", cache_dir=None)
    assert len(graph.modules) == sum(name.endswith(".py") for name in sources())
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    TopologicalSorter(imports).prepare()
    for planted in ("ecmsg.client.store", "ecmsg.client.store.transaction"):
        with pytest.raises(CycleError):
            TopologicalSorter(imports | {"ecmsg.client.store.peers": {planted}}).prepare()
