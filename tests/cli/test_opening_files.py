"""What `o` in the chat hands to the desktop."""

import os

import pytest

from ecmsg.cli.chat import picking

RUNNABLE = "a.terminal a.workflow a.scpt a.pkg a.desktop a.html a.svg a.py a.docm a.pdf.exe a"


@pytest.fixture(params=["darwin", "linux", "win32"])
def opened(request, monkeypatch):
    """Play a system, and return a function that says what it is asked to open."""

    class System:
        platform = request.param

    asked = []
    monkeypatch.setenv("DISPLAY", ":0")
    monkeypatch.setattr(picking, "sys", System)
    monkeypatch.setattr(picking, "Popen", lambda command, **streams: asked.append(command[1]))
    monkeypatch.setattr(os, "startfile", asked.append, raising=False)

    def opened(path):
        picking.open_outside(path)
        return asked.pop()

    opened.platform = request.param
    return opened


def test_only_what_is_known_to_be_harmless_is_opened(opened, tmp_path):
    for name in RUNNABLE.split():
        (tmp_path / name).touch()
        assert opened(tmp_path / name) == tmp_path, name
    for name in ("a.pdf", "a.TXT", "a.jpg"):
        (tmp_path / name).touch()
        assert opened(tmp_path / name) == tmp_path / name


def test_a_harmless_name_is_not_enough(opened, tmp_path):
    (tmp_path / "script.txt").touch(0o755)
    (tmp_path / "link.txt").symlink_to(tmp_path / "script.txt")
    assert opened(tmp_path / "script.txt") == opened(tmp_path / "link.txt") == tmp_path


def test_a_folder_is_opened_unless_it_may_be_a_bundle(opened, tmp_path):
    for name in ("photos", "a.app", "a.workflow", "a.pdf"):
        (tmp_path / name).mkdir()
        is_bundle = opened.platform == "darwin" and name != "photos"
        assert opened(tmp_path / name) == (tmp_path if is_bundle else tmp_path / name)
