"""The manual's commands and examples, run as they are printed."""

import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from ecmsg.client import CommandOutput
from tests.support.shell import COMMAND, until
from tests.support.world import received

ROOT = Path(__file__).parent.parent
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)


def run_pages(shell, *pages):
    """Run the pages' commands beside a relay, and return what each printed."""
    (shell.folder / "some.pdf").write_bytes(b"%PDF-1.7" * 500)
    (shell.folder / "photos").mkdir()
    (shell.folder / "photos" / "cat.jpg").write_bytes(b"cat")
    shell.environment |= {"ECMSG_NEW_PASSPHRASE": "open sesame"}
    shell.serve(data=None)
    words, printed = {"ADDRESS": shell.address}, {}
    for line in "".join(block for page in pages for block in blocks(page, "sh")).splitlines():
        program, *arguments = (words.get(word, word) for word in shlex.split(line))
        assert program == "ecmsg"
        if arguments == ["device", "add"]:
            adding = shell.start(*arguments)
            words["CODE"] = adding.stdout.readline().split()[-1]
        else:
            asks = {"--remove", "restore"} & set(arguments)
            env = {"ECMSG_PASSPHRASE": "open sesame"} if asks else {}
            typed = printed["ecmsg recovery-code"] if "recover" in arguments else ""
            printed[line] = shell.run(*arguments, env=env, stdin=typed).stdout
            if arguments[0] == "invite":
                words["CODE"] = printed[line].split()[2]
            if arguments == ["invites"]:
                words["ID"] = printed[line].splitlines()[1].split()[0]
            if arguments[0] == "send":
                words["ID"] = printed[line].split()[0]
            words["NUMBER"] = " ".join(re.findall(r"\b\d{5}\b", printed[line]))
            if "link" in arguments:
                assert adding.wait() == 0
    return printed


def test_the_readme(shell):
    shutil.copy(ROOT / "README.md", shell.folder)
    printed = run_pages(shell, "README.md")
    assert "alice: Hello, Bob!" in printed["ecmsg --as bob recv"]
    assert (shell.downloads / "README.md").read_bytes() == (ROOT / "README.md").read_bytes()
    assert "u1 = " in printed["ecmsg demo -xx"]
    assert len((ROOT / "README.md").read_text().splitlines()) < 150


@pytest.mark.slow
def test_setting_up_a_team(shell):
    printed = run_pages(shell, "docs/team.md")
    assert "alice is verified" in printed["ecmsg --home ana join CODE"]
    assert "ana (admin, verified)" in printed["ecmsg group admin team ana"]
    assert "Removed ana from +team." in printed["ecmsg group remove --all ana"]
    assert "Removed ana. The name is free" in printed["ecmsg relay remove ana"]


@pytest.mark.slow
def test_the_guide_and_the_devices(shell):
    printed = run_pages(shell, "docs/guide.md", "docs/devices.md")
    assert "[delivered]: Lunch at noon?" in printed["ecmsg history bob --search lunch"]
    assert "has 👍 bob" in printed["ecmsg --as bob react ID +1"]
    assert "is verified" in printed["ecmsg verify bob NUMBER"]
    assert (shell.downloads / "photos" / "cat.jpg").read_bytes() == b"cat"
    assert "Lunch at noon?" in (shell.folder / "records" / "index.html").read_text("utf-8")
    assert "CHANGED" in printed["ecmsg --as bob verify alice"]
    assert "alice" in printed["ecmsg --as bob group add team alice"]
    assert "Lunch at noon?" in shell.run("--home", "new-machine", "history").stdout


def test_the_python_example(relay, tmp_path):
    bob = relay.register("bob")
    (tmp_path / "file").write_text("x")
    example = blocks("docs/python.md", "python")[0].replace("wait=5", "wait=0")
    exec(example, {"address": relay.address, "folder": tmp_path / "a", "path": tmp_path / "file"})
    sent = ["hello", "one", "two", "file"]
    assert [message.text or message.name for message in relay.read(bob)] == sent


@pytest.mark.slow
def test_the_echo_bot_answers_once_across_crashes(relay, shell):
    relay.register("echo", home="home").close()
    alice, bot = relay.register("alice"), blocks("docs/python.md", "python")[1]
    alice.delete(alice.send("echo", "never mind").id)
    alice.send_many("echo", ["a", "b", "c"])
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


@pytest.fixture
def recipe(relay, shell):
    """Starts one of the scripting page's, in an account of the shell's home."""
    if not shutil.which("jq"):
        pytest.skip("jq is not installed")
    (tools := shell.folder / "bin").mkdir()
    scripts = {"ecmsg": f'exec {shlex.join(COMMAND)} "$@"', "notify-send": 'echo "$@" >>notified'}
    for name, script in scripts.items():
        (tools / name).write_text(f"#!/bin/sh\n{script}\n")
        (tools / name).chmod(0o755)

    def start(number, name, folder=shell.folder):
        env = shell.environment | {"PATH": f"{tools}:{os.environ['PATH']}", "ECMSG_AS": name}
        command = ["bash", "-c", blocks("docs/scripting.md", "sh")[number]]
        heard = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        started.append(subprocess.Popen(command, cwd=folder, env=env, process_group=0, **heard))
        return started[-1]

    started = []
    yield start
    for process in started:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
            process.communicate()


@pytest.fixture
def pair(relay):
    return [relay.register(name, home="home", clock=time.time) for name in ("alice", "bob")]


def silent(process):
    return (process.communicate()[0], process.returncode) == ("", 0)


@pytest.mark.slow
def test_the_cron_alert_and_the_nightly_backup(relay, shell, recipe, pair):
    assert silent(recipe(0, "alice"))
    said = (again := recipe(0, "alice")).communicate()[0]
    assert again.returncode == 0
    assert not said or "NOT sent" in said  # The disks may have filled meanwhile.
    assert ["%" in text for text in relay.texts(pair[1])] == [True]
    for folder in ("data", "elsewhere"):
        (shell.folder / folder).mkdir()
    (shell.folder / "data" / "ledger").write_text("precious")
    assert silent(recipe(1, "alice"))
    (shell.folder / "data" / "ledger").write_text("more precious")
    assert silent(recipe(1, "alice"))
    assert silent(recipe(2, "bob", shell.folder / "elsewhere"))

    def kept():
        return sorted(path.read_text() for path in shell.folder.glob("elsewhere/b*/data/ledger"))

    assert kept() == ["more precious", "precious"]
    # A tar that dies midway sends nothing, and a cut archive from elsewhere replaces nothing.
    dying = shell.folder / "bin" / "tar"
    dying.write_text(f'#!/bin/sh\n{shutil.which("tar")} "$@" | head -c 1030; exit 2\n')
    dying.chmod(0o755)
    assert not silent(recipe(1, "alice"))
    assert relay.read(pair[1], peek=True) == []
    dying.unlink()
    assert not (shell.folder / "data.tar").exists()
    cut = f"tar cf - -C {shlex.quote(str(shell.folder))} data | head -c 1030"
    pair[0].send_file("bob", CommandOutput(cut), name="data.tar")
    assert not silent(recipe(2, "bob", shell.folder / "elsewhere"))
    assert kept() == ["more precious", "precious"]


@pytest.mark.slow
def test_the_notifier_and_the_command_bot(relay, shell, recipe, pair):
    alice, bob = pair
    carol = relay.register("carol")
    bob.mute("carol")
    carol.send_many("bob", ["muted", "but @bob gets through"])
    asked = alice.send_many("bob", ["$(touch owned)", "date"])[1]
    notified = shell.folder / "notified"
    notified.touch()
    recipe(3, "bob")
    until(lambda: notified.read_text().count("\n") == 3)
    assert notified.read_text().split()[2::3] == ["carol", "alice", "alice"]
    assert len(bob.unread()) == 4
    recipe(4, "bob")
    assert [answer.reply_to for answer in relay.read(alice, wait=60)] == [asked.id]
    assert not (shell.folder / "owned").exists()


def test_the_asyncio_bot(relay, shell):
    relay.register("echo", home="home").close()
    alice, bot = relay.register("alice"), blocks("docs/python.md", "python")[2]
    asked = alice.send("echo", "hello")
    options = {"env": shell.environment, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "-c", bot], **options) as process:
        try:
            assert [(m.text, m.reply_to) for m in relay.read(alice, wait=60)] == [("ok", asked.id)]
            process.send_signal(signal.SIGINT)
            process.wait(60)
        finally:
            process.kill()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists()
        titles = re.findall(r"^#+ (.*)", path.read_text(), re.M) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", t.lower()).replace(" ", "-") for t in titles]
