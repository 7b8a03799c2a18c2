"""`get` as a real process, whose output fails or which is killed."""

import json
import os
import resource
import shutil
import subprocess
import sys
import time
from contextlib import closing
from itertools import count

import pytest

from tests.support.contents import MIB, noise
from tests.support.shell import COMMAND, Shell

DATA = noise(2 * MIB + 5)
# Makes the command die before the so-manieth thing that it does to a hidden file of its own.
DYING = """
import os, sys

left = {step}

def hook(event, arguments):
    global left
    if event.startswith(("open", "os.")) and ".ecmsg-" in str(arguments[:1]):
        if (left := left - 1) < 0:
            os._exit(9)

sys.addaudithook(hook)
"""


@pytest.fixture
def alice(relay):
    relay.clock.now = time.time()
    return relay.register("alice", home="home")


def machine(folder, launcher):
    (folder / "tmp").mkdir(parents=True)
    with closing(Shell(folder, launcher)) as shell:
        shell.environment["TMPDIR"] = str(folder / "tmp")
        yield shell


@pytest.fixture
def reader(tmp_path, shell_launcher):
    yield from machine(tmp_path / "reader", shell_launcher)


@pytest.fixture
def other(tmp_path, shell_launcher):
    yield from machine(tmp_path / "other", shell_launcher)


def hidden(shell):
    return list(shell.folder.rglob(".ecmsg-*"))


def run_with_broken_stdout(shell, how, *arguments):
    unread, pipe = os.pipe()
    os.close(unread)
    with open("/dev/full", "wb") as full, (shell.folder / "small").open("wb") as small:  # noqa: PTH123
        options = {
            "full": {"stdout": full},
            "closed": {"preexec_fn": lambda: os.close(1)},
            "dead pipe": {"stdout": pipe},
            "cut short": {
                "stdout": small,
                "preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (20, 20)),
                "env": {"PYTHONUNBUFFERED": "1", "PYTHONDONTWRITEBYTECODE": "1"},
            },
        }[how]
        process = shell.start(*arguments, **options)
    os.close(pipe)
    return process.communicate(timeout=60)[1], process.returncode


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
@pytest.mark.parametrize("how", ["full", "closed", "dead pipe", "cut short"])
@pytest.mark.parametrize(
    "options",
    [(), *(pytest.param(each, marks=pytest.mark.slow) for each in (["--json"], ["--out", "-"]))],
)
def test_a_text_that_could_not_be_written_can_be_had_again(reader, other, alice, how, options):
    code = alice.share(text := "correct horse battery staple").code
    errors, status = run_with_broken_stdout(reader, how, "get", code, *options)
    assert (status, "Traceback" in errors, "Exception" in errors) == (1, False, False)
    if alice.shares()[0].fetched:
        assert "on this machine" in errors
        assert other.error("get", code)["code"] == "share_used"
    assert reader.run("get", code).stdout == text
    assert (reader.error("get", code)["code"], hidden(reader)) == ("share_used", [])


def test_a_file_that_was_read_in_part_is_counted(reader, other, alice, tmp_path):
    (tmp_path / "data").write_bytes(DATA)
    code = alice.share(file=tmp_path / "data").code
    getting = reader.start("get", code, "--out", "-")
    assert (os.read(getting.stdout.fileno(), 1), alice.shares()[0].fetched) == (DATA[:1], 1)
    getting.stdout.close()
    assert getting.wait(60) == 1
    getting.stderr.close()
    assert other.error("get", code)["code"] == "share_used"
    reader.run("get", code)
    assert ((reader.downloads / "data").read_bytes(), hidden(reader)) == (DATA, [])


@pytest.mark.parametrize("home", ["/nonexistent", "/proc"])
def test_a_home_that_is_absent_or_read_only_is_not_needed(reader, alice, home):
    code, reader.environment["HOME"] = alice.share("secret").code, home
    assert run_with_broken_stdout(reader, "dead pipe", "get", code)[1] == 1
    assert (reader.run("get", code).stdout, hidden(reader)) == ("secret", [])


def test_out_saves_a_text_and_its_variable_does_not(reader, alice):
    code = alice.share("secret", downloads=3).code
    assert reader.run("get", code, env={"ECMSG_OUT": "files"}).stdout == "secret"
    assert "secret" not in reader.run("get", code, "--out", "pw.txt").stdout
    assert reader.error("get", code, "--out", "pw.txt")["code"] == "exists"
    [shown] = reader.json("get", code, "--out", "2.txt")
    assert shown == {"kind": "text", "text": "secret", "path": str(reader.folder / "2.txt")}
    assert {path.name: path.read_text() for path in reader.folder.glob("*.txt")} == {
        "pw.txt": "secret",
        "2.txt": "secret",
    }


def test_a_file_is_refused_uncounted_if_out_is_a_file(reader, alice):
    (mine := reader.folder / "mine").write_text("mine")
    assert "is a file" in reader.error("get", alice.share(file=mine).code, "--out", mine)["error"]
    assert (alice.shares()[0].fetched, mine.read_text()) == (0, "mine")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("given", "is_text"),
    [
        (b"\xff\xfea\x00b\x00", False),
        (b"\xfe\xff\xd8\x00x", False),
        (b"caf\xc3", False),
        (b"\xef\xbb\xbfa\x00\r\n\x1a\n", True),
    ],
)
def test_piped_bytes_are_shared_exactly_or_refused(shell, alice, given, is_text):
    def run(*arguments, stdin=b""):
        command = [*COMMAND, *arguments]
        return subprocess.run(command, input=stdin, env=shell.environment, capture_output=True)

    made = run("share", "--json", stdin=given)
    if is_text:
        assert run("get", json.loads(made.stdout)["code"]).stdout == given
    else:
        assert (made.returncode, b"--file -" in made.stderr, alice.shares()) == (1, True, [])


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["text", "saved text", "stream", "file", "folder", "edited file"])
def test_a_get_that_is_killed_at_any_step_can_be_repeated(relay, reader, alice, tmp_path, kind):
    (tree := tmp_path / "tree").mkdir()
    (tree / "data").write_bytes(contents := DATA if "file" in kind else b"secret")
    source = {"text": "secret"} if "text" in kind else {"file": tree / "data"}
    out = reader.folder / "out"
    target = {"text": (), "stream": ("--out", "-"), "saved text": ("--out", out / "data")}
    for step in count():
        share = alice.share(**({"file": tree} if kind == "folder" else source))
        arguments = "get", share.code, *target.get(kind, ("--out", out))
        first = reader.fork(*arguments, prelude=DYING.format(step=step))
        printed = first.communicate(timeout=60)[0]
        edits = [path.write_bytes(b"mine") for path in out.glob("data") if kind == "edited file"]
        # Once it has said that it is done, the share may be gone.
        again = reader.fork(*arguments)
        printed_again, errors = again.communicate(timeout=60)
        assert again.returncode == 0 or (printed and "Traceback" not in errors), errors
        if kind in ("text", "stream"):
            assert {printed, printed_again} - {""} == {"secret"}
        else:
            saved = sorted(path.read_bytes() for path in out.rglob("data*"))
            whole = [contents] * (not edits or again.returncode == 0)
            assert saved == sorted(whole + [b"mine"] * len(edits))
        assert (hidden(reader), relay.chunk_files()) == ([], []), step
        shutil.rmtree(out, ignore_errors=True)
        if first.returncode == 0:
            break
    assert step > 4 and {share.fetched for share in alice.shares()} == {1}
