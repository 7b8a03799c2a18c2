"""A saved file is what it claims to be, is as private as it was, and goes with its message."""

import io
import json
import os
import shutil
import stat
import sys
from pathlib import Path

import pytest

from ecmsg.client import Account
from ecmsg.client.files import placing, quarantine, scanning, sources
from ecmsg.errors import EcmsgError, RelayAway
from ecmsg.protocol import calls
from tests.support.contents import MIB, noise
from tests.support.world import DAY, at_each_chunk, database, events

HOUR = 3600
on_posix = pytest.mark.skipif(os.name != "posix", reason="needs modes and links")


class Killed(BaseException):
    pass


@pytest.fixture
def default(tmp_path, monkeypatch):
    """The folder that files are saved in when none is chosen."""
    monkeypatch.setenv("HOME", str(tmp_path / "user"))
    for name in ("XDG_CONFIG_HOME", "XDG_DOWNLOAD_DIR"):
        monkeypatch.delenv(name, raising=False)
    return tmp_path / "user" / "Downloads" / "ecmsg"


@pytest.fixture
def umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


@pytest.fixture
def invoice(tmp_path):
    (path := tmp_path / "invoice.txt").write_text("pay 100")
    return path


@pytest.fixture
def project(tmp_path):
    (tmp_path / "project" / "src" / "empty").mkdir(parents=True)
    (tmp_path / "project" / "src" / "invoice.txt").write_text("pay 100")
    (tmp_path / "project" / "README").write_text("read me")
    return tmp_path / "project"


def file_of(account, **options):
    [message] = [m for m in account.receive(**options) if m.kind == "file"]
    return message


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def exported(account, folder):
    made = account.export(out=folder)
    lines = map(json.loads, (folder / "messages.jsonl").read_text().splitlines())
    return made, [line for line in lines if line["kind"] == "file"]


# Its identity


def edit(path):
    """Change it, and keep its size and its date."""
    status = path.stat()
    path.write_text("pay 900")
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def link_elsewhere(path):
    path.rename(moved := path.with_name("elsewhere"))
    edit(moved)
    path.symlink_to(moved)


def replace_by_pipe(path):
    path.unlink()
    os.mkfifo(path)


FILE_CHANGES = [
    edit,
    lambda path: path.write_text("pay 100, and more"),
    lambda path: path.write_text(""),
    pytest.param(link_elsewhere, marks=on_posix),
    pytest.param(replace_by_pipe, marks=on_posix),
]
FOLDER_CHANGES = [
    lambda root: (root / ".env").write_text("SECRET=1"),
    lambda root: (root / ".env").touch(),
    lambda root: edit(root / "src" / "invoice.txt"),
    lambda root: (root / "README").rename(root / "src" / "README"),
    lambda root: (root / "src" / "empty").rmdir(),
    pytest.param(lambda root: link_elsewhere(root / "README"), marks=on_posix),
]


def assert_goes_nowhere(relay, bob, carol, message, folder):
    assert [m.to_json()["changed"] for m in bob.history(files=True)] == [True]
    with pytest.raises(EcmsgError) as refusal:
        bob.forward(message.id, "carol")
    assert refusal.value.code == "not_on_disk"
    assert relay.read(carol) == [] and bob.outbox() == []
    made, [line] = exported(bob, folder)
    assert (made.files, made.changed, line["changed"], "path" in line) == (0, 1, True, False)
    assert list((folder / "files").iterdir()) == [] and "changed" in made.page.read_text()


@pytest.mark.parametrize("change", FILE_CHANGES)
def test_a_changed_file_goes_nowhere(relay, alice, bob, carol, invoice, tmp_path, change):
    alice.send_file("bob", invoice)
    message = file_of(bob, out=relay.out)
    assert not message.changed
    change(message.path)
    assert_goes_nowhere(relay, bob, carol, message, tmp_path / "export")
    with pytest.raises(EcmsgError) as refusal:
        bob.fetch_into(message.id, written := io.BytesIO())
    assert (refusal.value.code, written.getvalue()) == ("not_on_disk", b"")


@pytest.mark.parametrize("change", FOLDER_CHANGES)
def test_a_changed_folder_goes_nowhere(relay, alice, bob, carol, project, tmp_path, change):
    alice.send_file("bob", project)
    message = file_of(bob, out=relay.out)
    assert not message.changed
    change(message.path)
    assert_goes_nowhere(relay, bob, carol, message, tmp_path / "export")


def test_another_senders_file_at_the_freed_path_is_not_taken_for_it(
    relay, alice, bob, carol, invoice, tmp_path
):
    alice.send_file("bob", invoice)
    message = file_of(bob, out=relay.out)
    message.path.unlink()
    code = carol.share(file=io.BytesIO(b"pay 900"), name=invoice.name).code
    assert Account.get(code, out=relay.out).path == message.path
    assert [notice.event for notice in relay.read(carol)] == ["share_fetched"]
    assert_goes_nowhere(relay, bob, carol, message, tmp_path / "export")


@pytest.mark.parametrize("touched", [False, True])
def test_what_came_is_forwarded_and_exported_in_one_reading(
    relay, alice, bob, carol, project, tmp_path, monkeypatch, touched
):
    alice.send_file("bob", project)
    message, real, read = file_of(bob, out=relay.out), sources.Part.pieces, []
    if touched:
        os.utime(message.path / "README")
    monkeypatch.setattr(sources.Part, "pieces", lambda part: read.append(part.path) or real(part))
    assert bob.forward(message.id, "carol").status == "sent"
    assert len(read) == len(set(read)) == 2
    assert bob.export("alice", out=tmp_path / "export").files == 1 and len(read) == 4
    passed_on = file_of(carol, out=tmp_path / "carol")
    assert (passed_on.path / "src" / "invoice.txt").read_text() == "pay 100"
    assert not message.changed


def test_a_folder_whose_names_had_to_change_is_still_itself(relay, alice, bob, carol, project):
    (project / "a\u202eb").write_text("turned")
    alice.send_file("bob", project)
    message = file_of(bob, out=relay.out)
    os.utime(message.path / "README")
    assert message.renamed and not message.changed
    assert bob.forward(message.id, "carol").status == "sent"


def test_a_change_after_a_forward_was_queued_fails_it_and_its_retry(relay, alice, bob, carol):
    alice.send_file("bob", io.BytesIO(noise(3 * MIB)), name="large")
    message = file_of(bob, out=relay.out)
    bob.contact("carol")
    queued = bob.forward(message.id, "carol", flush=False)
    with message.path.open("r+b") as file:
        file.seek(MIB)
        file.write(b"pay 900")
    bob.sync()
    assert [m.status for m in bob.outbox()] == ["failed"]
    with pytest.raises(EcmsgError) as refusal:
        bob.retry(queued.id)
    assert refusal.value.code == "not_on_disk"
    with pytest.raises(EcmsgError, match="no longer the file"):
        bob.forward(queued.id, "alice")
    # Not even a preoffer has gone, which would hold the key.
    assert relay.read(carol) == [] and database(carol).column("SELECT n FROM transfers") == []


@on_posix
def test_a_source_that_becomes_a_link_is_not_read(project, tmp_path):
    source = scanning.scan(project)
    (secret := tmp_path / "secret").write_text("hunter2")
    (project / "README").unlink()
    (project / "README").symlink_to(secret)
    read = []
    with pytest.raises(sources.SourceChanged):
        read.extend(source.pieces())
    assert b"hunter2" not in b"".join(read)


def test_a_restored_account_still_knows_its_files(relay, alice, bob, carol, invoice, tmp_path):
    alice.send_file("bob", invoice)
    message = file_of(bob, out=relay.out)
    bob.backup(tmp_path / "backup", "correct horse")
    restored = relay.restore(tmp_path / "backup", "restored")
    assert restored.forward(message.id, "carol").status == "sent"
    edit(message.path)
    assert restored.history("alice", files=True)[0].changed


def test_a_file_with_no_hash_is_exported_as_unchecked_and_no_more(
    relay, alice, bob, carol, invoice, default, tmp_path
):
    sent = alice.send_file("bob", invoice)
    message = file_of(bob)
    database(bob).query("UPDATE messages SET details = NULL WHERE kind = 'file'")
    made, [line] = exported(bob, tmp_path / "export")
    assert (made.files, made.unchecked, line["unchecked"]) == (1, 1, True)
    assert "unchecked" in made.page.read_text()
    for use in (
        lambda id_: bob.forward(id_, "carol"),
        lambda id_: bob.fetch_into(id_, io.BytesIO()),
    ):
        with pytest.raises(EcmsgError, match="no hash"):
            use(message.id)
    alice.delete(sent.id)
    bob.sync()
    assert bob.history()[0].deleted and message.path.exists()


# Who may read it


@on_posix
def test_what_was_private_stays_so(relay, alice, bob, project, invoice, tmp_path, umask):
    (project / "src").chmod(0o700)
    for path, wanted in ((project / "id_ed25519", 0o600), (tmp_path / "run", 0o750)):
        path.write_text("secret")
        path.chmod(wanted)
    alice.send_files("bob", [project, invoice, project / "id_ed25519", tmp_path / "run"])
    alice.send_file("bob", project / "src")
    alice.send_file("bob", io.BytesIO(b"piped"), name="piped")
    relay.read(bob)
    assert {p.relative_to(relay.out).as_posix(): mode(p) for p in relay.out.rglob("*")} == {
        "project": 0o755,
        "project/README": 0o644,
        "project/id_ed25519": 0o600,
        "project/src": 0o700,
        "project/src/empty": 0o755,
        "project/src/invoice.txt": 0o644,
        "invoice.txt": 0o644,
        "id_ed25519": 0o600,
        "run": 0o700,
        "src": 0o700,
        "src/empty": 0o755,
        "src/invoice.txt": 0o644,
        "piped": 0o600,
    }


@on_posix
def test_the_readers_umask_holds(relay, alice, bob, invoice, umask):
    alice.send_file("bob", invoice)
    os.umask(0o027)
    assert mode(file_of(bob, out=relay.out).path) == 0o640


@on_posix
def test_a_share_is_always_private(relay, alice, invoice, project, umask):
    modes = [
        mode(Account.get(alice.share(file=path).code, out=relay.out).path)
        for path in (invoice, project)
    ]
    assert modes == [0o600, 0o700]


@on_posix
def test_partial_files_and_the_default_folder_are_private(
    alice, bob, tmp_path, default, monkeypatch, umask
):
    default.mkdir(parents=True)
    (tmp_path / "public").write_bytes(noise(3 * MIB))
    alice.send_file("bob", tmp_path / "public")
    seen = set()
    at_each_chunk(monkeypatch, calls.GetChunks, lambda _: seen.update(map(mode, default.iterdir())))
    assert mode(file_of(bob).path) == 0o644
    assert (seen, mode(default)) == ({0o600}, 0o700)


@pytest.mark.skipif(sys.platform != "linux", reason="plays the other systems")
def test_each_download_is_marked_as_from_elsewhere(
    relay, alice, bob, project, invoice, monkeypatch
):
    class Darwin:
        platform = "darwin"

    marked = {}

    def set_attribute(path, name, value):
        marked[Path(os.fsdecode(path)).stat().st_ino] = name, value.split(b";")[0]

    monkeypatch.setattr(quarantine, "sys", Darwin)
    monkeypatch.setattr(quarantine, "_set_attribute", set_attribute)
    alice.send_files("bob", [project, invoice])
    relay.read(bob)
    inodes = [path.stat().st_ino for path in relay.out.rglob("*")]
    assert len(inodes) == 6
    assert marked == dict.fromkeys(inodes, (b"com.apple.quarantine", b"0081"))
    Darwin.platform = "win32"
    quarantine.mark(invoice)
    assert "ZoneId=3" in Path(f"{invoice}:Zone.Identifier").read_text()


# How long it stays


@pytest.mark.parametrize("source", ["invoice", "project"])
def test_a_file_disappears_with_its_message(relay, alice, bob, default, request, source):
    alice.send_file("bob", request.getfixturevalue(source), expire=HOUR)
    message = file_of(bob)
    assert message.path_until.timestamp() == relay.clock() + HOUR
    relay.clock.now += HOUR - 1
    assert bob.history() and message.path.exists()
    relay.clock.now += 2
    assert bob.history() == [] and list(default.iterdir()) == []
    assert database(bob).column("SELECT path FROM orphans") == []


def test_erasing_a_disappearing_message_takes_its_file_and_a_lasting_one_does_not(
    alice, bob, invoice, project, default
):
    alice.send_file("bob", invoice, expire=HOUR)
    alice.send_file("bob", project)
    list(bob.receive())
    bob.forget("alice")
    bob.history()
    assert [path.name for path in default.iterdir()] == ["project"]


@pytest.mark.parametrize(("later", "stays"), [(DAY - 60, False), (DAY + 60, True)])
def test_a_file_goes_with_its_senders_delete_for_a_day(
    relay, alice, bob, invoice, default, later, stays
):
    sent = alice.send_file("bob", invoice)
    message = file_of(bob)
    assert message.path_until is None
    relay.clock.now += later
    alice.delete(sent.id)
    assert events(bob.receive()) == ["deleted"]
    assert message.path.exists() == stays


@pytest.mark.parametrize("how", ["option", "setting", "the default one by name"])
def test_a_file_in_a_chosen_folder_is_the_users(relay, alice, bob, invoice, default, how):
    out = {"option": relay.out, "setting": None}.get(how, default)
    if how == "setting":
        bob.set_config("out", str(relay.out))
    alice.send_file("bob", invoice, expire=HOUR)
    sent = alice.send_file("bob", invoice)
    saved = list(bob.receive(out=out))
    alice.delete(sent.id)
    relay.clock.now += 2 * HOUR
    bob.sync()
    assert [(m.path.exists(), m.path_until) for m in saved] == [(True, None)] * 2
    assert [m.deleted for m in bob.history() if m.kind == "file"] == [True]


def own_copy(path):
    contents = path.read_bytes()
    path.unlink()
    path.write_bytes(contents)
    os.utime(path, (1e9, 1e9))


def link_to_own_copy(path):
    path.symlink_to(path.rename(path.with_name("mine")))


@pytest.mark.parametrize(
    ("source", "change"),
    [
        ("invoice", edit),
        ("invoice", own_copy),
        pytest.param("invoice", link_to_own_copy, marks=on_posix),
        pytest.param("project", link_to_own_copy, marks=on_posix),
        ("project", lambda root: (root / "notes").touch()),
        ("project", lambda root: edit(root / "src" / "invoice.txt")),
    ],
)
def test_a_changed_file_is_the_users(relay, alice, bob, default, request, source, change):
    alice.send_file("bob", request.getfixturevalue(source), expire=HOUR)
    change(file_of(bob).path)
    before = sorted(default.rglob("*"))
    relay.clock.now += 2 * HOUR
    assert bob.history() == [] and sorted(default.rglob("*")) == before
    assert database(bob).column("SELECT path FROM orphans") == []


def test_a_removal_that_was_killed_is_finished(relay, alice, bob, project, default, monkeypatch):
    def half(path, **options):
        (path / "README").unlink()
        raise Killed

    alice.send_file("bob", project, expire=HOUR)
    file_of(bob)
    relay.clock.now += 2 * HOUR
    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(shutil, "rmtree", half)
        bob.history()
    assert list(default.iterdir())
    relay.reopen(bob).history()
    assert list(default.iterdir()) == []


def test_a_slow_files_time_starts_once_it_is_saved(relay, alice, bob, default, monkeypatch):
    def cut(index):
        if index:
            raise RelayAway("cut")

    alice.send_file("bob", io.BytesIO(noise(3 * MIB)), name="slow", expire=3)
    alice.send("bob", "behind it")
    with monkeypatch.context() as patch:
        at_each_chunk(patch, calls.GetChunks, cut)
        assert [(m.waiting, m.text) for m in bob.receive()] == [(True, None), (False, "behind it")]
    relay.clock.now += HOUR
    [notice] = bob.receive()
    assert notice.event == "file_saved" and "disappears" in notice.text
    assert notice.path.read_bytes() == noise(3 * MIB)
    relay.clock.now += 4
    assert [m.text for m in bob.history()] == ["behind it"] and list(default.iterdir()) == []


def test_a_file_that_is_left_waiting_still_disappears(relay, alice, bob, invoice, default):
    alice.send_file("bob", invoice, expire=HOUR)
    assert file_of(bob, max_size=0).waiting
    relay.clock.now += HOUR + 1
    assert bob.history() == []


# Being killed as it gets its name


def kill_at_the_move(monkeypatch, after):
    def move_new(source, target):
        if after and source.is_dir():
            source.rename(target)
        elif after:
            os.link(source, target)
        raise Killed

    monkeypatch.setattr(placing, "move_new", move_new)


@pytest.mark.parametrize("source", ["invoice", "project"])
def test_the_users_file_at_a_name_that_was_about_to_be_taken_stays(
    relay, alice, bob, request, monkeypatch, source
):
    path = request.getfixturevalue(source)
    alice.send_file("bob", path)
    with monkeypatch.context() as patch, pytest.raises(Killed):
        kill_at_the_move(patch, after=False)
        bob.fetch(out=relay.out)
    mine = relay.out / path.name
    (mine.mkdir if path.is_dir() else mine.touch)()
    [message] = bob.fetch(out=relay.out)
    assert message.path != mine and not message.changed
    assert list(mine.iterdir()) == [] if path.is_dir() else mine.read_bytes() == b""


@pytest.mark.parametrize("edited", [False, True])
def test_a_file_that_had_just_got_its_name_is_not_written_again(
    relay, alice, bob, monkeypatch, edited
):
    alice.send_file("bob", io.BytesIO(contents := noise(3 * MIB)), name="large")
    with monkeypatch.context() as patch, pytest.raises(Killed):
        kill_at_the_move(patch, after=True)
        bob.fetch(out=relay.out)
    named = relay.out / "large"
    if edited:
        named.write_bytes(mine := contents[:-4] + b"mine")
    [message] = bob.fetch(out=relay.out)
    assert message.path.read_bytes() == contents
    assert len(list(relay.out.iterdir())) == 1 + edited
    assert named.read_bytes() == (mine if edited else contents)


# In an export


def test_an_export_keeps_dates_and_names_that_any_disk_can_hold(relay, alice, bob, tmp_path):
    (folder := tmp_path / "old").mkdir()
    for name in ("Report.txt", "report.txt", "a:b"):
        (folder / name).write_text(name)
        os.utime(folder / name, (1.55e9, 1.55e9))
    alice.send_files("bob", [folder / "Report.txt", folder / "report.txt", folder])
    alice.export(out=tmp_path / "export")
    files = tmp_path / "export" / "files"
    found = {
        path.relative_to(files).as_posix(): (path.read_text(), path.stat().st_mtime)
        for path in files.rglob("*")
        if path.is_file()
    }
    assert found == {
        "Report.txt": ("Report.txt", 1.55e9),
        "report (2).txt": ("report.txt", 1.55e9),
        "old/Report.txt": ("Report.txt", 1.55e9),
        "old/report (2).txt": ("report.txt", 1.55e9),
        "old/a_b": ("a:b", 1.55e9),
    }


def test_an_export_links_to_nothing_that_can_run(relay, alice, bob, project, tmp_path):
    for name in ("page.HTML", "picture.svg", "unknown", "photo.png"):
        alice.send_file("bob", io.BytesIO(b"<script>alert(1)</script>"), name=name)
    alice.send_file("bob", project, name="folder.txt")
    relay.read(bob)
    made, lines = exported(bob, tmp_path / "export")
    names = ["page.HTML.txt", "picture.svg.txt", "unknown", "photo.png", "folder.txt"]
    assert [line["path"] for line in lines] == [f"files/{name}" for name in names]
    linked = [name for name in names if f'href="files/{name}"' in made.page.read_text()]
    assert linked == ["page.HTML.txt", "picture.svg.txt", "photo.png"]
