"""What `send`, `share` and the chat read as a source, as real processes."""

import subprocess
import time

import pytest

from ecmsg.errors import InvalidInput
from tests.support.shell import until

pytestmark = pytest.mark.slow


@pytest.fixture
def bob(relay, shell):
    relay.register("alice", home="home", clock=time.time).close()
    for name in (".env", ".git/HEAD", "secrets/key", "My notes", "main.py"):
        (path := shell.folder / "proj" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(name)
    return relay.register("bob", clock=time.time)


def arrived(messages):
    return [m.text or sorted(path.name for path in m.path.iterdir()) for m in messages]


def test_a_pattern_is_never_sent_as_text(relay, shell, bob):
    for words in ([".env"], ["secrets"], ["My notes"], ["absent", "*.key"]):
        refused = shell.run("send", "bob", "-f", "proj", "--exclude", ".git", *words, status=2)
        assert "before each pattern" in refused.stderr
    shell.run("send", "bob", "--exclude=.git", ".env", "-f", "proj", status=2)
    shell.run("share", "-f", "proj", "--exclude", ".git", ".env", status=2)
    shell.run("send", "bob", "here", "-f", "proj", "--exclude", ".git,.env", status=1)
    assert relay.read(bob) == []
    shell.run("send", "bob", "-f", "proj", "--exclude", ".*", "here", "it is")
    shell.run("send", "-f", "proj", "--exclude", ".*", "bob", "main.py")
    kept = ["My notes", "main.py", "secrets"]
    assert arrived(relay.read(bob)) == ["here it is", kept, "main.py", kept]


def test_an_empty_path_is_not_the_working_folder(relay, shell, bob):
    shell.run("send", "bob", "--file", "", status=2)
    shell.run("share", "--file", "", status=2)
    with pytest.raises(InvalidInput, match="empty"):
        bob.send_file("alice", "")


def test_an_unmatched_pattern_is_mentioned_unless_quiet(relay, shell, bob):
    (shell.folder / "list").write_text(".*\nsecrets/\n*.pyc\n")
    options = "-f", "proj", "--exclude-from", "list"
    assert "matches '*.pyc'." in shell.run("share", *options).stderr
    assert "matches '*.pyc'." in shell.run("send", "bob", *options).stderr
    assert shell.run("send", "bob", *options, "--quiet").stderr == ""
    assert arrived(relay.read(bob)) == [["My notes", "main.py"]] * 2


def test_an_empty_file_of_patterns_is_mentioned(shell, bob):
    (shell.folder / "list").write_text("# nothing yet\n")
    sent = shell.run("send", "bob", "-f", "proj", "--exclude-from", "list")
    assert "list holds no pattern" in sent.stderr


def test_patterns_match_under_an_ascii_locale(relay, shell, bob):
    for name in ("café", "thé", "crème"):
        (shell.folder / "proj" / name).write_text(name)
    (shell.folder / "list").write_text(".*\nsecrets\nproj/café\nth?\nété/x\n", "utf-8")
    plain = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    shell.run("send", "bob", "-f", "proj", "--exclude-from=list", "--exclude=crème", env=plain)
    assert arrived(relay.read(bob)) == [["My notes", "main.py"]]


def test_the_chat_takes_patterns(relay, shell, bob):
    (shell.folder / "list").write_text(".git\n")
    slips = ["--exclude .git secrets", "--exclude", "--exclude '.env", "--exclude .git,.env"]
    for slip in slips:
        shell.run("chat", "bob", stdin=f"/file proj {slip}\n", status=1)
    assert relay.read(bob) == []
    options = "--exclude 'My notes' --exclude=.env --exclude-from ~/list"
    shell.run("chat", "bob", stdin=f"/file proj it's here {options}\n")
    assert sorted(arrived(relay.read(bob)), key=len) == [["main.py", "secrets"], "it's here"]
    printed = shell.run("chat", "bob", stdin=f"/share proj {options}\n")
    code = (printed.stdout + printed.stderr).split("ecmsg get ")[1].split()[0]
    shell.run("get", code, "--out", "got")
    assert sorted(path.name for path in shell.folder.glob("got/proj/*")) == ["main.py", "secrets"]


def test_mail_still_goes_after_the_chat_has_sent_its_own_home(relay, shell, bob):
    (shell.home / "notes").write_text("notes")
    chat, got = shell.start("chat", "bob", stdin=subprocess.PIPE), []

    def receive(count):
        until(lambda: got.extend(relay.read(bob)) or len(got) >= count, 30)

    print("/file home", file=chat.stdin, flush=True)
    receive(1)
    shell.run("status")
    shell.run("send", "bob", "from the shell")
    chat.communicate("from the chat\n", timeout=60)
    receive(3)
    assert arrived(got) == [["notes"], "from the shell", "from the chat"]
    assert len(shell.json("history", "bob")) == 3


def test_a_command_s_output(relay, shell, bob):
    token = {"ECMSG_TOKEN": shell.run("token", "create", "ci", "--to", "bob").stdout.strip()}
    good, bad = (("--file-from", f"echo a; {end}", "--name", "a") for end in ("true", "false"))
    for start, env in ((["send", "bob", "text"], None), (["send", "bob", "text"], token)):
        assert shell.error(*start, *bad, env=env)["code"] == "command_failed"
        assert relay.read(bob) == []
        shell.run(*start, *good, env=env)
        assert [m.text or m.path.read_text() for m in relay.read(bob)] == ["text", "a\n"]
    assert shell.error("share", *bad)["code"] == "command_failed"
    [made] = shell.json("share", *good)
    assert shell.run("get", made["code"], "--out", "-").stdout == "a\n"
    assert "was empty" in shell.run("send", "bob", "--file-from", "true", "--name", "a").stderr
    for wrong in (good[:2], (*good, "-f", "proj"), (*good, "--lines"), (*good, *good)):
        shell.run("send", "bob", *wrong, status=2)


def test_a_token_leaves_out_the_home_that_it_does_not_use(relay, shell, bob):
    token = {"ECMSG_TOKEN": shell.run("token", "create", "ci", "--to", "bob").stdout.strip()}
    (shell.folder / "proj" / "hard").hardlink_to(shell.home / "accounts" / "alice" / "key")
    assert shell.json("send", "bob", "-f", "proj", env=token)[0]["skipped"] == ["hard"]
