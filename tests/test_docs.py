"""The manual's commands and examples, run as they are printed."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.shell import until
from tests.support.world import received

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)


def run_page(shell, page):
    """What each command printed."""
    (shell.folder / "some.pdf").write_bytes(b"%PDF-1.7" * 500)
    (shell.folder / "photos").mkdir()
    (shell.folder / "photos" / "cat.jpg").write_bytes(b"cat")
    shell.environment |= {"ECMSG_NEW_PASSPHRASE": "open sesame"}
    words, printed = {"ADDRESS": getattr(shell, "address", None)}, {}
    for line in "".join(blocks(page, "sh")).splitlines():
        if line == "pip install .":  # What .ci/run does, from a wheel and from git.
            continue
        program, *arguments = (words.get(word, word) for word in shlex.split(line))
        assert program == "ecmsg"
        if arguments == ["serve"]:
            shell.serve(data=None)
        elif arguments == ["device", "add"]:
            adding = shell.start(*arguments)
            words["CODE"] = adding.stdout.readline().split()[-1]
        else:
            asks = {"--remove", "restore"} & set(arguments)
            env = {"ECMSG_PASSPHRASE": "open sesame"} if asks else {}
            printed[line] = shell.run(*arguments, env=env).stdout
            words["NUMBER"] = " ".join(re.findall(r"\b\d{5}\b", printed[line]))
            if "link" in arguments:
                assert adding.wait() == 0
    return printed


def test_the_readme(shell):
    printed = run_page(shell, "README.md")
    assert "alice: Hello, Bob!" in printed["ecmsg --as bob recv"]
    assert (shell.downloads / "some.pdf").read_bytes() == (shell.folder / "some.pdf").read_bytes()
    assert "u1 = " in printed["ecmsg demo -xx"]
    assert len((ROOT / "README.md").read_text().splitlines()) < 150


def test_the_guide(shell):
    shell.serve(data=None)
    printed = run_page(shell, "docs/guide.md")
    assert "[delivered]: Lunch at noon?" in printed["ecmsg history bob --search lunch"]
    assert "is verified" in printed["ecmsg verify bob NUMBER"]
    assert (shell.downloads / "photos" / "cat.jpg").read_bytes() == b"cat"
    assert "CHANGED" in printed["ecmsg --as bob verify alice"]
    assert "Lunch at noon?" in shell.run("--home", "new-machine", "history").stdout


def test_the_python_example(relay, tmp_path):
    bob = relay.register("bob")
    (tmp_path / "file").write_text("x")
    example = blocks("docs/scripting.md", "python")[0].replace("wait=5", "wait=0")
    exec(example, {"address": relay.address, "folder": tmp_path / "a", "path": tmp_path / "file"})
    assert [message.text or message.name for message in relay.read(bob)] == ["hello", "file"]


def test_the_echo_bot_answers_once_across_crashes(relay, shell):
    relay.register("echo", home="home").close()
    alice, bot = relay.register("alice"), blocks("docs/scripting.md", "python")[1]
    alice.send_many("echo", "abc")
    options = {"cwd": shell.folder, "env": shell.environment}
    # Killed after it has answered, and before it saves its cursor.
    dying = "import os, pathlib; pathlib.Path.replace = lambda *_: os._exit(9)\n" + bot
    for _ in range(2):
        assert subprocess.run([sys.executable, "-c", dying], timeout=60, **options).returncode == 9
    with subprocess.Popen([sys.executable, "-c", bot], **options) as process:
        try:
            until(lambda: alice.sync() or "c" in received(alice))
        finally:
            process.kill()
    assert received(alice) == ["a", "b", "c"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
