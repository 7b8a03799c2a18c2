"""The mutation benchmark tells a guarded condition from one that no test needs."""

import ast
import subprocess
import sys
from pathlib import Path

from benchmarks.mutation import conditions

SOURCE = '''"""A module."""
def fee(age, member):
    if age < 18 and not member:
        return 5
    return 9 if age > 200 else 10
'''
TESTS = """
import subprocess, sys
from subject import fee
def test_a_child(): assert fee(7, False) == 5
def test_an_adult(): assert fee(30, False) == 10
def test_a_member(): assert fee(7, True)
def test_in_another_process():
    subprocess.check_call([sys.executable, "-c", "from subject import *; assert fee(201, 0) == 9"])
def test_that_fails_when_it_is_run_again():
    open("once", "x").close()
    fee(7, True)
"""
RUN = """
import ast, pytest
from pathlib import Path
from benchmarks.mutation import conditions, probe, survey, trials
subject = Path("subject.py")
trees = {subject: ast.parse(subject.read_text())}
found = conditions.find(subject, trees[subject])
table = probe.Table.create(path := Path("table").absolute(), len(found))
subject.write_text(conditions.with_probes(trees, found, path)[subject])
report = lambda number, value, killed, _: killed or print(number, value, flush=True)
plugin = trials.Trials(table, survey.Survey(found), range(len(found)), 60, report)
pytest.main(["-p", "no:terminal", "-s", "test_subject.py"], [plugin])
"""
CONFINED = """
import os, shutil, sys
from contextlib import suppress
from pathlib import Path
from benchmarks.mutation.confinement import confine_to
Path("inside/link").symlink_to("../outside")
confine_to("inside")
for change in sys.argv[1:]:
    with suppress(PermissionError):
        eval(change)
        print(change)
"""


def test_the_survivors_are_those_that_the_tests_cannot_tell_apart(tmp_path):
    found = conditions.find("subject", ast.parse(SOURCE))
    assert [ast.unparse(each.node) for each in found] == ["age < 18", "member", "age > 200"]
    (tmp_path / "subject.py").write_text(SOURCE)
    (tmp_path / "test_subject.py").write_text(TESTS)
    env = {"PYTHONPATH": str(Path(__file__).parents[1]), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    printed = subprocess.check_output([sys.executable, "-c", RUN], cwd=tmp_path, env=env, text=True)
    assert printed.splitlines() == ["1 False"]


def test_a_mutant_changes_no_file_outside_the_benchmarks_folder(tmp_path):
    for name in ("inside", "outside"):
        (tmp_path / name).mkdir()
    (kept := tmp_path / "outside" / "kept").write_text("kept")
    refused = [
        "open('inside/../outside/kept', 'w')",
        "os.remove('inside/link/kept')",
        "os.rename('outside/kept', 'inside/taken')",
        "os.mkdir('outside/new')",
        "shutil.rmtree('inside/..')",
    ]
    allowed = ["open('outside/kept')", "open('inside/new', 'w')", "os.remove('inside/link')"]
    command = [sys.executable, "-c", CONFINED, *refused, *allowed]
    env = {"PYTHONPATH": str(Path(__file__).parents[1])}
    printed = subprocess.check_output(command, cwd=tmp_path, env=env, text=True)
    assert printed.splitlines() == allowed
    assert (list(kept.parent.iterdir()), kept.read_text()) == ([kept], "kept")
