"""Getting a share again after a failure: its reader can, until it is written, and nobody else."""

import io
import os
import shutil
import stat
import tempfile
from contextlib import contextmanager
from itertools import count

import pytest

from ecmsg.client import Account
from ecmsg.errors import EcmsgError, RelayAway
from ecmsg.protocol import calls
from tests.support.contents import MIB, noise
from tests.support.world import DAY, cut_at, intercept

DATA = noise(2 * MIB + 5)
TEXT = "hunter2 é\r\n"


@pytest.fixture(autouse=True)
def machine(monkeypatch, tmp_path):
    """Gives a function that moves to the machine of that name for a block."""

    @contextmanager
    def machine(name):
        root = tmp_path / "machines" / name
        with pytest.MonkeyPatch.context() as patch:
            for folder in ("home", "tmp"):
                (root / folder).mkdir(parents=True, exist_ok=True)
            patch.setenv("HOME", str(root / "home"))
            patch.setenv("XDG_STATE_HOME", str(root / "home" / ".local" / "state"))
            patch.setattr(tempfile, "tempdir", str(root / "tmp"))
            yield root

    monkeypatch.setattr("ecmsg.client.sync.flow.timeout", lambda: 0)
    with machine("mine"):
        yield machine


def hidden(tmp_path):
    return list(tmp_path.rglob(".ecmsg-*"))


def failure(*arguments, **options):
    with pytest.raises(EcmsgError) as caught:
        Account.get(*arguments, **options)
    return caught.value


def fail(got):
    raise OSError("it could not be shown")


class Kind:
    """A share of one kind, and a way to get it that returns its bytes."""

    def __init__(self, name, alice, folder):
        self.name, self.out = name, folder / "out"
        (tree := folder / "tree").mkdir()
        (tree / "data").write_bytes(DATA)
        source = {"text": TEXT} if "text" in name else {"file": tree / "data"}
        self._source, self._alice = {"file": tree} if name == "folder" else source, alice
        self.contents = TEXT.encode() if "text" in name else DATA

    def share(self, **terms):
        self.made = self._alice.share(**self._source, **terms)
        self.code = self.made.code

    def get(self, **options):
        out = io.BytesIO() if self.name == "stream" else self.out
        text_out = self.out / "pw.txt" if self.name == "saved text" else None
        got = Account.get(self.code, out=out, text_out=text_out, **options)
        if got.path:
            return (got.path / "data" if self.name == "folder" else got.path).read_bytes()
        return got.text.encode() if got.text else out.getvalue()

    def failure(self, **options):
        with pytest.raises(EcmsgError) as caught:
            self.get(**options)
        return caught.value


@pytest.fixture(params=["text", "saved text", "file", "folder", "stream"])
def kind(request, alice, tmp_path):
    return Kind(request.param, alice, tmp_path)


@contextmanager
def link_that_dies(reply):
    """Lose that reply, and every call after it. Yields the calls that reached the relay."""

    def hook(request, send):
        if len(reached) > reply:
            raise RelayAway("cut")
        reached.append(type(request))
        answer = send()
        if len(reached) > reply:
            raise RelayAway("cut")
        return answer

    reached = []
    with pytest.MonkeyPatch.context() as patch:
        intercept(patch, hook)
        yield reached


@pytest.mark.slow
def test_a_link_that_dies_at_any_reply_loses_nothing(relay, alice, kind, machine, tmp_path):
    for reply in count():
        kind.share()
        with link_that_dies(reply) as reached:
            try:
                got = kind.get()
            except RelayAway:
                got = None
        if calls.TakeShare in reached:
            with machine("another"):
                assert failure(kind.code, out=tmp_path / "theirs").code == "share_used"
        assert (got or kind.get()) == kind.contents
        assert len(list(kind.out.glob("*"))) == (kind.name not in ("text", "stream"))
        assert kind.failure().code == "share_used"
        assert (hidden(tmp_path), relay.chunk_files()) == ([], [])
        shutil.rmtree(kind.out, ignore_errors=True)
        if calls.ReleaseBlobs in reached:
            break
    assert reply >= 4 and {share.fetched for share in alice.shares()} == {1}


def test_it_is_kept_for_its_reader_alone_until_it_is_delivered(relay, kind, machine, tmp_path):
    kind.share()
    assert "on this machine" in kind.failure(deliver=fail).hint
    relay.clock.now += DAY - 1
    relay.sweep()
    with machine("another"):
        assert failure(kind.code, out=tmp_path / "theirs").code == "share_used"
    delivered = []
    assert (kind.get(deliver=delivered.append), len(delivered)) == (kind.contents, 1)
    assert len(list(kind.out.glob("*"))) <= 1
    assert (hidden(tmp_path), relay.chunk_files()) == ([], [])


def test_a_repeat_takes_no_second_use(alice, kind):
    kind.share(downloads=2)
    for _ in range(3):
        kind.failure(deliver=fail)
    assert (kind.get(), alice.shares()[0].fetched) == (kind.contents, 1)
    shutil.rmtree(kind.out, ignore_errors=True)
    assert (kind.get(), alice.shares()[0].state) == (kind.contents, "used")


@pytest.mark.parametrize("ending", ["revoked", "expired"])
def test_an_ending_holds_for_a_counted_download_too(relay, alice, kind, tmp_path, ending):
    kind.share(expires=60)
    with link_that_dies(3):
        kind.failure()
    if ending == "revoked":
        alice.revoke_share(kind.made.id)
    else:
        relay.clock.now += 60
    assert kind.failure().code == f"share_{ending}"
    assert (hidden(tmp_path), relay.chunk_files()) == ([], [])


def test_no_byte_comes_before_the_count(alice, kind):
    kind.share()
    counts = []
    kind.get(listener=lambda progress: counts.append(alice.shares()[0].fetched))
    assert set(counts) == {1}


class Narrow(io.RawIOBase):
    """A stream with no buffer, which takes a little at a time until it is full."""

    def __init__(self, room):
        self.taken, self._room = bytearray(), room

    def write(self, data):
        if len(self.taken) >= self._room:
            raise BrokenPipeError
        self.taken += data[:300_000]
        return len(data[:300_000])


def test_a_stream_that_failed_can_be_had_whole_or_in_a_folder(relay, alice):
    code = alice.share(file=io.BytesIO(DATA), name="data", downloads=2).code
    for target in (Narrow(len(DATA)), relay.out):
        assert failure(code, out=Narrow(MIB)).code == "os_error"
        got = Account.get(code, out=target)
        assert (got.path.read_bytes() if got.path else target.taken) == DATA


def test_a_partial_file_goes_once_the_share_is_saved_elsewhere(relay, alice, tmp_path):
    code = alice.share(file=io.BytesIO(DATA), name="data").code
    with link_that_dies(4):
        failure(code, out=relay.out)
    assert list(relay.out.glob(".*.part"))
    assert Account.get(code, out=tmp_path / "other").path.read_bytes() == DATA
    assert hidden(tmp_path) == []


def test_a_file_goes_on_in_its_folder_on_a_new_machine(relay, alice, machine, monkeypatch):
    code = alice.share(file=io.BytesIO(DATA), name="data").code
    with monkeypatch.context() as patch, machine("a container"):
        cut_at(patch, calls.GetChunks, 2)
        failure(code, out=relay.out)
    assert failure(code, out=io.BytesIO()).code == "share_used"
    asked = cut_at(monkeypatch, calls.GetChunks)
    assert (Account.get(code, out=relay.out).path.read_bytes(), 0 in asked) == (DATA, False)


@pytest.mark.parametrize("downloads", [1, 2])
def test_two_at_once_on_a_machine_are_two_downloads(alice, downloads):
    def second(got):
        try:
            outcomes.append(Account.get(code).text)
        except EcmsgError as error:
            outcomes.append((error.code, "another ecmsg process" in error.hint))

    code, outcomes = alice.share(TEXT, downloads=downloads).code, []
    assert Account.get(code, deliver=second).text == TEXT
    assert outcomes == [TEXT if downloads == 2 else ("share_used", True)]
    assert alice.shares()[0].fetched == downloads


@pytest.mark.slow
def test_of_several_stopped_tries_the_counted_one_is_found(alice, tmp_path):
    def get_meanwhile(request, send):
        if isinstance(request, calls.TakeShare):
            patch.undo()
            failure(code, deliver=fail)
            raise KeyboardInterrupt
        return send()

    for _ in range(8):  # They are tried in no particular order.
        code = alice.share(TEXT).code
        with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
            intercept(patch, get_meanwhile)
            Account.get(code)
        assert (len(hidden(tmp_path)), Account.get(code).text) == (2, TEXT)
        assert (failure(code).code, hidden(tmp_path)) == ("share_used", [])


def test_the_note_is_private_and_lies_in_the_first_place_that_there_is(alice, machine):
    with machine("mine") as root:
        (state := root / "home" / ".local" / "state").mkdir(parents=True)
        for place in (state, root / "home", root / "tmp"):
            failure(code := alice.share(TEXT).code, deliver=fail)
            [note] = hidden(root)
            assert (note.parent, stat.S_IMODE(note.stat().st_mode)) == (place, 0o600)
            assert Account.get(code).text == TEXT
            shutil.rmtree(place)
        (root / "tmp").touch()
        assert "TMPDIR" in failure(alice.share(TEXT).code).hint
    assert sorted(share.fetched for share in alice.shares()) == [0, 1, 1, 1]


@pytest.mark.skipif(os.name != "posix" or os.geteuid(), reason="only root can give a file away")
def test_another_users_notes_are_neither_used_nor_removed(relay, alice, tmp_path):
    code = alice.share(file=io.BytesIO(b"x"), name="x").code
    failure(code, out=relay.out, deliver=fail)
    for note in (notes := hidden(tmp_path)):
        os.chown(note, 12345, 12345)
    assert (failure(code, out=relay.out).code, hidden(tmp_path)) == ("share_used", notes)


@pytest.mark.parametrize("name", ["file", "folder"])
def test_a_saved_file_that_was_edited_is_left_alone(alice, tmp_path, name):
    (kind := Kind(name, alice, tmp_path)).share()
    kind.failure(deliver=fail)
    [mine] = kind.out.rglob("data")
    mine.write_bytes(edited := DATA[:-4] + b"mine")
    assert (kind.get(), mine.read_bytes(), hidden(tmp_path)) == (DATA, edited, [])


def test_a_text_is_saved_privately_and_over_nothing(alice, tmp_path):
    share = alice.share(TEXT, downloads=3)
    (mine := tmp_path / "mine").write_text("mine")
    (link := tmp_path / "link").symlink_to("nowhere")
    assert {failure(share.code, text_out=path).code for path in (mine, link)} == {"exists"}
    assert alice.shares()[0].fetched == 0
    failure(share.code, deliver=fail)
    assert (failure(share.code, text_out=mine).code, mine.read_text()) == ("exists", "mine")
    named = f"share-{share.id[:8]}.txt"
    for out, path in (("a/.env", "a/.env"), ("a", f"a/{named}"), ("b/", f"b/{named}")):
        saved = Account.get(share.code, text_out=f"{tmp_path}/{out}").path
        assert (saved, saved.read_bytes()) == (tmp_path / path, TEXT.encode())
        assert stat.S_IMODE(saved.stat().st_mode) == 0o600
