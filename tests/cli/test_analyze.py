"""`ecmsg analyze`: the files that it writes, drawing them again, Ctrl-C and bad input."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from ecmsg.analysis.frame.registry import SUMMARIES, load_study
from ecmsg.analysis.frame.study import Run
from ecmsg.cli.crypto.analyze import _installed
from ecmsg.cli.crypto.analyze import analyze as command
from ecmsg.errors import EcmsgError, InvalidCurve, InvalidInput

SCRIPTS = Path(__file__).parents[2] / "analysis"


def analyze(*arguments):
    return CliRunner().invoke(command, [*map(str, arguments)], catch_exceptions=False)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def walkthrough(tmp_path_factory):
    """A finished run, in a process of its own: its summary and its folder."""
    out = tmp_path_factory.mktemp("walkthrough")
    script = [sys.executable, "-m", "ecmsg", "analyze", "walkthrough"]
    done = subprocess.run(
        [*script, "--out", out, "--seed", "7", "--json"], capture_output=True, check=True
    )
    return json.loads(done.stdout), out


def edited(walkthrough, **changes):
    saved = json.loads((walkthrough[1] / "walkthrough.json").read_text(encoding="utf-8"))
    return json.dumps(saved | changes, indent=1)


def test_every_listed_study_exists():
    listed = [json.loads(line)["study"] for line in analyze("list", "--json").stdout.splitlines()]
    assert listed == [*SUMMARIES]
    assert all(load_study(name).sections for name in listed)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "name"),
    [
        ([SCRIPTS / "timing.py"], "timing"),
        ([SCRIPTS / "rsa.py"], "rsa"),
        (["-m", "ecmsg.analysis.timing"], "timing"),
    ],
)
def test_a_script_is_its_command(script, name):
    done = subprocess.run([sys.executable, *script, "--from", "."], capture_output=True, text=True)
    assert done.returncode == 1
    assert f"holds no {name}.json" in done.stderr


@pytest.mark.parametrize("script", ["timing.py", "rsa.py"])
def test_a_script_says_to_install_ecmsg(script):
    bare_python = [sys.executable, "-E", "-S"]
    done = subprocess.run([*bare_python, SCRIPTS / script], capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stderr.startswith("error: this Python has no ecmsg")


def test_help_imports_nothing_heavy():
    code = (
        "import sys, ecmsg.cli.crypto.analyze, ecmsg.cli.crypto.curve;"
        "print({'matplotlib', 'numpy', 'scipy', 'rich'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_a_run_writes_samples_figures_and_a_self_contained_report(walkthrough):
    summary, out = walkthrough
    assert "13 of the paper's 16 results match exactly" in summary["findings"][0]
    assert "Q_B.x, AES key and tag" in summary["findings"][1]
    saved = json.loads((out / "walkthrough.json").read_text(encoding="utf-8"))
    assert (saved["seed"], saved["complete"]) == (7, True)
    assert {"ecmsg", "matplotlib"} <= {*saved["versions"]}
    assert saved["machine"]["processor"]
    page = Path(summary["report"]).read_text(encoding="utf-8")
    assert page.count('src="data:image/png') == page.count("src=") == len(summary["figures"]) == 4
    assert "<td>not printed: solved from its r and s</td>" in page


def test_a_file_saved_on_windows_is_drawn_again_and_its_text_stays_text(walkthrough, monkeypatch):
    for title in ("Who sends what", "Chord and tangent", "A curve over a small field"):
        monkeypatch.delitem(load_study("walkthrough").sections, title)  # One figure will do.
    text = edited(walkthrough, machine={"processor": "<script>alert(1)</script>"})
    Path("saved.json").write_bytes(text.replace("\n", "\r\n").encode("utf-16"))
    assert analyze("--from", "saved.json", "--format", "PDF").exit_code == 0
    out = Path("ecmsg-results/walkthrough")
    assert (out / "walkthrough-singular.pdf").read_bytes().startswith(b"%PDF")
    page = (out / "report.html").read_text(encoding="utf-8")
    assert "&lt;script&gt;" in page
    assert "<script" not in page


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"study": "os"}, "no study named"),
        ({"seed": "seven"}, "Expected `int`"),
        ({"data": {"steps": []}}, "lack usable samples"),
    ],
)
def test_a_damaged_file_is_refused(walkthrough, changes, reason):
    Path("saved.json").write_text(edited(walkthrough, **changes))
    with pytest.raises(InvalidInput, match=reason):
        analyze("--from", "saved.json")


@pytest.mark.parametrize("content", [b"", b"\x89PNG\xff", b"[]", b'{"a":' * 100_000], ids=len)
def test_another_kind_of_file_is_refused(content):
    Path("other").write_bytes(content)
    with pytest.raises(InvalidInput, match="does not hold a study's results"):
        analyze("--from", "other")


def test_results_of_another_study_are_refused(walkthrough):
    with pytest.raises(InvalidInput, match="of walkthrough, not of rsa"):
        analyze("rsa", "--from", walkthrough[1] / "walkthrough.json")
    with pytest.raises(InvalidInput, match=r"holds no rsa\.json"):
        analyze("rsa", "--from", walkthrough[1])


@pytest.mark.slow
def test_ctrl_c_keeps_what_was_measured(monkeypatch):
    def advance(self, step, done, total):
        if step == "orders of 12 bits" and done == 3:
            raise KeyboardInterrupt

    monkeypatch.setattr(Run, "advance", advance)
    result = analyze(" ECDLP", "--quick", "--out", "out")
    assert result.exit_code == 130
    saved = json.loads(Path("out/ecdlp.json").read_text(encoding="utf-8"))
    assert (saved["complete"], len(saved["data"]["solved"])) == (False, 3 * 4)
    page = Path("out/report.html").read_text(encoding="utf-8")
    assert "The run stopped before this part" in page
    assert "gave away a private key" in page


@pytest.mark.parametrize(
    "arguments",
    [
        "rsa --curve p256",
        "walkthrough --samples 9",
        "timing --samples 1",
        "--from . --quick",
        "leak",
        "all --target a:b",
        "leak --target a:b --timeout 0",
    ],
)
def test_an_option_that_would_do_nothing_is_wrong_usage(arguments):
    assert analyze(*arguments.split()).exit_code == 2


def test_without_its_extra_hardware_says_so_and_all_goes_on(monkeypatch):
    monkeypatch.setitem(sys.modules, "amaranth", None)
    with pytest.raises(EcmsgError, match=r"needs ecmsg\[hardware\]"):
        analyze("hardware")
    assert [*_installed([*SUMMARIES])] == [name for name in SUMMARIES if name != "hardware"]


def test_a_slip_is_refused_before_anything_is_measured():
    with pytest.raises(InvalidInput, match="no study named 'timming'"):
        analyze("timming")
    with pytest.raises(InvalidCurve, match="not over a prime field"):
        analyze("all", "--curve", "B-163")
    assert not [*Path().iterdir()]
