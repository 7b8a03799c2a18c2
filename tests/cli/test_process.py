"""What `main` does to its interpreter: the collector's pause, and the quick exit."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

# Runs its first argument as the body of a command.
SCRIPT = """
import atexit, click, gc, sys, threading
from ecmsg.cli.main import main
from ecmsg.cli.people.account import accounts
body, sys.argv[1:] = sys.argv[1], ["accounts"]
accounts.callback = lambda **options: exec(body, globals())
main()
"""
SAYS_WHEN_FREED = """
import os
class Witness:
    def __del__(self, write=os.write): write(1, b"freed")
sys.witness = Witness()
"""


def run(body, stdout=subprocess.PIPE):
    buffered = {name: value for name, value in os.environ.items() if name != "PYTHONUNBUFFERED"}
    command = [sys.executable, "-c", SCRIPT, body]
    return subprocess.run(command, env=buffered, stdout=stdout, stderr=subprocess.PIPE, text=True)


def test_a_command_runs_with_the_collector_on_and_its_imports_left_out():
    assert run("print(gc.isenabled(), gc.get_freeze_count() > 0)").stdout == "True True\n"


def test_a_success_frees_nothing():
    ended = run(SAYS_WHEN_FREED)
    assert (ended.returncode, ended.stdout, ended.stderr) == (0, "", "")


def test_a_success_waits_for_threads_and_exit_handlers_and_writes_all_they_print():
    ended = run(
        "print('command'); atexit.register(print, 'handler'); "
        "threading.Timer(0.1, print, ['thread']).start()"
    )
    assert (ended.returncode, ended.stdout.split()) == (0, ["command", "thread", "handler"])


@pytest.mark.parametrize(
    ("ending", "status"),
    [("sys.exit(3)", 3), ("click.get_current_context().exit(4)", 4), ("1 / 0", 1)],
)
def test_any_other_ending_keeps_its_status(ending, status):
    assert run(ending).returncode == status


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
@pytest.mark.parametrize("body", ["print('x')", "print('x' * 5000)", "atexit.register(print, 'x')"])
def test_output_that_cannot_be_written_is_a_failure(body):
    with Path("/dev/full").open("w") as full:
        ended = run(body, stdout=full)
    assert ended.returncode != 0
    assert "No space left" in ended.stderr
