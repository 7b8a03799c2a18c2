"""The examples of 1.2.0's manual, as it printed them, on this code."""

import pytest

from tests.compatibility import release
from tests.test_docs import blocks, run_pages

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("launcher")]


@pytest.fixture
def page(tmp_path):
    """A function that saves one of its pages, and returns the path."""

    def page(name):
        path = tmp_path / name.removeprefix("docs/")
        path.write_text(release.read("1.2.0", name), "utf-8")
        return path

    return page


@pytest.mark.parametrize(
    ("names", "command", "printed"),
    [
        (["docs/team.md"], "ecmsg group admin team ana", "ana (admin, verified)"),
        (["docs/guide.md", "docs/devices.md"], "ecmsg --as bob verify alice", "CHANGED"),
    ],
    ids=["team", "guide"],
)
def test_the_commands(shell, page, names, command, printed):
    assert printed in run_pages(shell, *map(page, names))[command]


def test_the_python(relay, page):
    bob, path = relay.register("bob"), page("docs/python.md")
    example = blocks(path, "python")[0].replace("wait=5", "wait=0")
    exec(example, {"address": relay.address, "folder": relay.folder / "alice", "path": path})
    assert [message.text or message.name for message in relay.read(bob)] == ["hello", "python.md"]
    examples = blocks(page("docs/curves.md"), "python")
    assert len(examples) == 4
    for example in examples:
        exec(example, {})
