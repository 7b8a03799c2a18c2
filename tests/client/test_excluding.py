"""Which entries of a folder are left out, and which patterns are refused."""

import os
import random
import shutil
import subprocess
import unicodedata

import pytest

from ecmsg.client import Account, TokenSender, Warned
from ecmsg.client.files import patterns, scanning
from ecmsg.client.files.excluding import Exclusion
from ecmsg.errors import InvalidInput

FILES = {
    ".env",
    ".git/HEAD",
    "#draft#",
    "!todo",
    "Photos [2024]/me.jpg",
    "a.key",
    "a.log",
    "café.txt",
    "docs/drafts/one.md",
    "main.py",
    "src/a.pem",
    "src/deep/b.key",
    "src/deep/b.log",
    "src/deep/b.pem",
}


def make(root, names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text("contents")
    return root


def files_in(folder):
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture
def project(tmp_path, monkeypatch):
    make(tmp_path / "work" / "proj", FILES)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    return "work/proj"


@pytest.fixture
def left_out(relay, alice, bob, project):
    def send(source=project, **options):
        alice.send_file("bob", source, **options)
        return FILES - files_in(relay.read(bob)[0].path)

    return send


@pytest.mark.parametrize(
    ("exclude", "expected"),
    [
        (["src/**/*.pem"], {"src/a.pem", "src/deep/b.pem"}),
        (["src/*.pem"], {"src/a.pem"}),
        (["/*.log"], {"a.log"}),
        (["Photos [2024]"], {"Photos [2024]/me.jpg"}),
        (["Photos [[]2024]"], {"Photos [2024]/me.jpg"}),
        (["work/proj/*.key"], {"a.key"}),
        (["./work/proj/Photos [2024]/", "proj/.env"], {"Photos [2024]/me.jpg", ".env"}),
        (["work/*/a.key", "work/**/b.pem"], {"a.key", "src/deep/b.pem"}),
        (["~/work/proj/src/*/*.key", "work/../work/proj/a.log"], {"src/deep/b.key", "a.log"}),
        (["docs/drafts", ".git"], {"docs/drafts/one.md", ".git/HEAD"}),
        (["#*#", "!todo"], {"#draft#", "!todo"}),
        (["*.log", "!b.log", "!src"], {"a.log"}),
        (["docs/", "!docs/drafts/one.md", "main.py/"], {"docs/drafts/one.md"}),
        ([unicodedata.normalize("NFD", "café.*")], {"café.txt"}),
        (["", "/", "[", "[z-a]", "a\\"], set()),
    ],
)
def test_patterns_names_and_paths(left_out, exclude, expected):
    assert left_out(exclude=exclude) == expected


@pytest.mark.slow
def test_a_whole_path_matches_however_the_folder_was_named(left_out, tmp_path, monkeypatch):
    (tmp_path / "link").symlink_to("work")
    real, linked = f"{tmp_path}/work/proj/*.key", f"{tmp_path}/link/proj/.env"
    for source in ("work/proj", "link/proj/", tmp_path / "work" / "proj"):
        assert left_out(source, exclude=[real, linked]) == {"a.key", ".env"}
    monkeypatch.chdir("work/proj/src")
    assert left_out("..", exclude=["../a.key", "deep/b.key"]) == {"a.key", "src/deep/b.key"}


def test_odd_names_are_left_out(relay, alice, bob, tmp_path):
    odd = os.fsdecode(b"caf\xe9")
    root = make(tmp_path / "odd", ["kept", odd, f"{odd}.key", "line\nbreak/a.tmp", "b\nc.tmp"])
    sent = alice.send_file("bob", root, exclude=[odd, f"{odd}.*", "**/*.tmp"])
    assert files_in(relay.read(bob)[0].path) == {"kept"}
    alice.forward(sent.id, "bob")
    assert files_in(relay.read(bob)[0].path) == {"kept"}


def test_a_retry_from_another_folder_leaves_out_the_same(
    relay, alice, bob, project, tmp_path, monkeypatch
):
    sent = alice.send_file("bob", project, exclude=["work/proj/*.key"], flush=False)
    (tmp_path / project / "main.py").write_text("x")
    monkeypatch.chdir(tmp_path / "work")
    alice.sync()
    assert alice.outbox()[0].status == "failed"
    alice.retry(sent.id)
    assert FILES - files_in(relay.read(bob)[0].path) == {"a.key"}


def scanned_files(root, rules):
    parts = scanning.scan(root, Exclusion(root, rules)).parts
    return {os.path.relpath(part.shown, root) for part in parts}


def test_a_pattern_that_release_1_stored_keeps_its_meaning(project, tmp_path):
    kept = scanned_files(tmp_path / project, ("src/*.pem", "proj/.env", "docs/"))
    assert FILES - kept == {"src/a.pem", "src/deep/b.pem", ".env", "docs/drafts/one.md"}


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")
def test_git_leaves_out_the_same(tmp_path):
    folders = ["", "a/", "b/", "a/a/", "a/b/", "b/a/b/"]
    root = make(tmp_path / "top", [f + n for f in folders for n in ("c", "x.o", "y1.py", "a b")])
    git = ["git", f"--git-dir={tmp_path / 'git'}", f"--work-tree={root}"]
    subprocess.run([*git, "init", "-q"], check=True)
    parts = ["a", "b", "c", "*", "**", "*.o", "?", "[ab]", "[!a]", "y[[:digit:]].*", "a\\ b", "x*"]
    choose, listing = random.Random(1), tmp_path / "ignore"
    for _ in range(150):
        lines = [
            choose.choice(["", "", "/", "!", "!/"])
            + "/".join(choose.choices(parts, k=choose.choice([1, 1, 2, 3])))
            + choose.choice(["", "", "/", " "])
            for _ in range(choose.randint(1, 5))
        ]
        listing.write_text("\n".join(lines))
        listed = subprocess.check_output([*git, "ls-files", "-zo", "-X", listing], cwd=root)
        rules = patterns.rules(patterns.read(listing), root)
        assert scanned_files(root, rules) == set(listed.decode().split("\0")[:-1]), lines


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_a_file_of_patterns_as_editors_save_it(left_out, tmp_path, encoding, ending):
    lines = [".env", "#draft#", "", "*.py,cover", "café.txt  ", "*.log"]
    (tmp_path / "list").write_bytes(ending.join(lines).encode(encoding))
    assert left_out(exclude_from="list", exclude=["!b.log"]) == {".env", "café.txt", "a.log"}


@pytest.mark.parametrize(
    ("contents", "code"),
    [
        (".env".encode("utf-16-le"), "invalid_input"),
        ("café.txt".encode("cp1252"), "unclear_pattern"),
        (b"  .env", "unclear_pattern"),
        (b".env # secrets", "unclear_pattern"),
        (b".git, .env", "unclear_pattern"),
        (None, "unreadable_file"),
    ],
)
def test_a_file_of_patterns_that_would_miss_is_refused(alice, project, tmp_path, contents, code):
    if contents:
        (tmp_path / "list").write_bytes(contents)
    with pytest.raises(InvalidInput) as refusal:
        alice.share(file=project, exclude_from=["list"])
    assert (refusal.value.code, alice.shares()) == (code, [])


@pytest.mark.parametrize(
    ("pattern", "code"),
    [
        *((each, "all_excluded") for each in ("*", "**", "/*", "work/proj/*")),
        *((each, "invalid_input") for each in ("a\0/b", "\ud800/a", b".env")),
        *(
            (each, "unclear_pattern")
            for each in (".git,.env", "absent;src", ".git .env", "*.{pem,key}", "'*.key'")
        ),
    ],
)
def test_a_refusal_comes_before_anything_goes(relay, alice, bob, project, pattern, code):
    with TokenSender(alice.create_token("ci", ["bob"]).token) as token:
        for sender in (alice, token):
            with pytest.raises(InvalidInput) as refusal:
                sender.send_files("bob", [project], text="here", exclude=[pattern])
            assert refusal.value.code == code
    assert relay.read(bob) == alice.history() == []


def test_a_gitignore_means_the_inner_folder_of_the_same_name(relay, alice, bob, tmp_path):
    root = make(tmp_path / "app", ["main.c", "app/made.c"])
    (tmp_path / "list").write_text("app/*.c")
    alice.send_file("bob", root, exclude_from=tmp_path / "list")
    assert files_in(relay.read(bob)[0].path) == {"main.c"}


def test_a_name_with_a_comma_is_no_list(relay, alice, bob, tmp_path):
    root = make(tmp_path / "people", ["Smith, Ana", "Ana", "My notes", "notes"])
    alice.send_file("bob", root, exclude=["Smith, Ana", "Your notes", "*,v"])
    assert files_in(relay.read(bob)[0].path) == {"Ana", "My notes", "notes"}


def test_only_what_matches_in_no_folder_is_mentioned(relay, bob, project, tmp_path):
    events, other = [], make(tmp_path / "other", ["only-here", "kept"])
    alice = relay.register("alice", listener=events.append)
    code, exclude = alice.create_token("ci", ["bob"]).token, ["*.log", "a.log", "only-here", ".evn"]
    alice.send_files("bob", [project, other], exclude=exclude)
    with TokenSender(code, listener=events.append) as token:
        token.send_files("bob", [project, other], exclude=exclude)
    made = alice.share(file=other, exclude=["only-here", ".evn"])
    assert files_in(Account.get(made.code, out=tmp_path / "got").path) == {"kept"}
    assert [event.text for event in events if isinstance(event, Warned)] == [
        *["Nothing in proj, other matches '.evn'."] * 2,
        "Nothing in other matches '.evn'.",
    ]
