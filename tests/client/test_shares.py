"""Shares, from their making to their reader's folder."""

import io
import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest

from ecmsg.client import Account, Progress
from ecmsg.client.files.resumption import ResumptionFile
from ecmsg.client.store import Store
from ecmsg.errors import EcmsgError, InvalidInput, RelayAway, TryLater
from ecmsg.protocol import calls
from ecmsg.protocol.files import CHUNK_SIZE, SEALED_CHUNK_SIZE
from tests.support.world import DAY, SLOT, cut_at, flipped, intercept

DATA = os.urandom(3 * CHUNK_SIZE + 5)


@pytest.fixture
def path(tmp_path):
    (path := tmp_path / "report.pdf").write_bytes(DATA)
    return path


@pytest.fixture
def out(relay):
    return relay.out


@pytest.fixture(autouse=True)
def impatient(monkeypatch, tmp_path):
    """Also check that no test leaves a temporary file."""
    monkeypatch.setattr("ecmsg.client.sync.flow.timeout", lambda: 0)
    (temporary := tmp_path / "tmp").mkdir()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tempfile, "tempdir", str(temporary))
        yield
    assert list(temporary.iterdir()) == []


def failure(attempt, *arguments, **options):
    with pytest.raises(EcmsgError) as caught:
        attempt(*arguments, **options)
    return caught.value


def test_a_text_is_read_once(relay, alice, out):
    share = alice.share("hunter2\r\n\x1b[0m é\n")
    assert (share.expires.timestamp(), share.code in repr(share)) == (relay.clock.now + DAY, False)
    assert Account.get(f"ecmsg get {share.code}\n", out=out).text == "hunter2\r\n\x1b[0m é\n"
    assert failure(Account.get, share.code, out=out).code == "share_used"
    [listed] = alice.shares()
    assert (listed.kind, listed.state, listed.fetched, listed.code) == ("text", "used", 1, None)
    assert (relay.chunk_files(), out.exists(), alice.history()) == ([], False, [])
    assert list(relay.home_of(alice).glob("accounts/alice/spool/*")) == []


def test_the_longest_text_and_one_longer(alice):
    sink = io.BytesIO()
    Account.get(alice.share("x" * 2**20).code, out=sink)
    assert sink.getvalue() == b"x" * 2**20
    assert failure(alice.share, "x" * (2**20 + 1)).code == "too_large"


def test_a_file_is_saved_beside_its_namesake_or_streamed(relay, alice, path, out):
    code, events, sink = alice.share(file=path, downloads=3).code, [], io.BytesIO()
    first = Account.get(code, out=out, listener=events.append)
    second = Account.get(code, out=str(out))
    assert first.path.read_bytes() == second.path.read_bytes() == DATA
    assert sorted(out.iterdir()) == sorted([first.path, second.path])
    assert [e.done for e in events if isinstance(e, Progress)][-2:] == [3 * CHUNK_SIZE, len(DATA)]
    assert [(s.name, s.fetched) for s in alice.shares()] == [("report.pdf", 2)]
    Account.get(code, out=sink)
    assert (sink.getvalue(), relay.chunk_files()) == (DATA, [])


def test_getting_makes_no_store(alice, path, out, monkeypatch):
    file, text = alice.share(file=path, downloads=2).code, alice.share("text").code
    monkeypatch.setattr(Store, "__init__", lambda *_: pytest.fail("a store was opened"))
    assert Account.get(file, out=out).size == Account.get(file, out=io.BytesIO()).size == len(DATA)
    assert Account.get(text).text == "text"


def test_a_folder_and_a_stream_are_placed_safely(alice, tmp_path, out):
    (tmp_path / "tree" / "inner").mkdir(parents=True)
    (tmp_path / "tree" / "inner" / "a.txt").write_text("a")
    (tmp_path / "tree" / ".env").write_text("private")
    code = alice.share(file=tmp_path / "tree", exclude=[".env"]).code
    assert "folder" in str(failure(Account.get, code, out=io.BytesIO()))
    tree = Account.get(code, out=out).path
    assert ((tree / "inner" / "a.txt").read_text(), (tree / ".env").exists()) == ("a", False)
    got = Account.get(alice.share(file=io.BytesIO(b""), name="../../.profile").code, out=out)
    assert (got.path.parent, got.path.read_bytes(), len(got.renamed)) == (out, b"", 1)


def test_what_cannot_be_saved_uses_nothing_up(alice, path, out, monkeypatch):
    code = alice.share(file=path).code
    typo = code[:70] + ("a" if code[70] != "a" else "b") + code[71:]
    assert failure(Account.get, typo, out=out).code == "invalid_share_code"
    for target in (out, io.BytesIO()):
        error = failure(Account.get, code, out=target, max_size=len(DATA) - 1)
        assert error.code == "over_max_size"
    assert failure(Account.get, code, out=path / "below a file").code == "os_error"
    with monkeypatch.context() as patch:
        patch.setattr("ecmsg.client.files.room.for_files", lambda *_: False)
        assert failure(Account.get, code, out=out).code == "no_room"
    assert list(out.iterdir()) == []
    assert Account.get(code, out=out, max_size=len(DATA)).path.read_bytes() == DATA


def test_an_interrupted_download_goes_on(alice, path, out, monkeypatch):
    code = alice.share(file=path).code
    with monkeypatch.context() as patch:
        cut_at(patch, calls.GetChunks, 3)
        assert isinstance(failure(Account.get, code, out=out), TryLater)
    asked = cut_at(monkeypatch, calls.GetChunks)
    assert Account.get(code, out=out).path.read_bytes() == DATA
    assert 0 not in asked
    assert [each.name for each in out.iterdir()] == ["report.pdf"]


def test_a_lost_reply_to_the_count_loses_nothing(alice, monkeypatch):
    def lose_one(request, send):
        reply = send()
        if isinstance(request, calls.TakeShare | calls.CreateShare) and request not in lost:
            lost.append(request)
            raise RelayAway("cut")
        return reply

    lost = []
    intercept(monkeypatch, lose_one)
    assert Account.get(alice.share("secret").code).text == "secret"
    assert (len(lost), len(alice.shares())) == (2, 1)


def test_of_two_who_race_one_wins_and_the_other_gets_nothing(alice, path, out, monkeypatch):
    def meet(request, send):
        if isinstance(request, calls.TakeShare):
            both.wait(30)
        return send()

    def get(target):
        try:
            return Account.get(code, out=target).size
        except EcmsgError as error:
            return error.code

    code, both, sink = alice.share(file=path).code, Barrier(2), io.BytesIO()
    intercept(monkeypatch, meet)
    with ThreadPoolExecutor() as pool:
        saved, streamed = pool.map(get, [out, sink])
    assert {saved, streamed} == {len(DATA), "share_used"}
    assert [each.name for each in out.iterdir()] == ["report.pdf"] * (saved == len(DATA))
    assert sink.getvalue() == (DATA if streamed == len(DATA) else b"")


def test_two_downloads_do_not_share_a_partial_file(alice, path, out):
    share = alice.share(file=path)
    with ResumptionFile(out, bytes.fromhex(share.id)).locked():
        assert failure(Account.get, share.code, out=out).code == "busy"


@pytest.mark.parametrize("ending", ["revoked", "expired"])
def test_an_ended_share_says_so_and_its_partial_file_goes(
    relay, alice, path, out, monkeypatch, ending
):
    share = alice.share(file=path, expires=60)
    with monkeypatch.context() as patch:
        cut_at(patch, calls.GetChunks, 3)
        failure(Account.get, share.code, out=out)
    assert sorted(each.suffix for each in out.iterdir()) == [".ends", ".part", ".share"]
    if ending == "revoked":
        assert alice.revoke_share(share.id[:6].upper()).state == "revoked"
    relay.clock.now += 60
    assert failure(Account.get, share.code, out=out).code == f"share_{ending}"
    assert (list(out.iterdir()), relay.chunk_files()) == ([], [])


def test_altered_contents_are_refused(relay, alice, path, out):
    share = alice.share(file=path)
    [blob] = relay.chunk_files()
    blob.write_bytes(flipped(blob.read_bytes(), SLOT + 99))
    assert failure(Account.get, share.code, out=out).code == "file_damaged"
    assert list(out.iterdir()) == []


def test_an_interrupted_upload_goes_on_and_queues_nothing(relay, alice, path, out, monkeypatch):
    with monkeypatch.context() as patch:
        cut_at(patch, calls.PutChunks, 2)
        assert failure(alice.share, file=path).exit_code == 1
    alice.sync()
    assert (alice.outbox(), alice.shares(), alice.status().queued) == ([], [], 0)
    sent = cut_at(monkeypatch, calls.PutChunks)
    first = alice.share(file=path)
    assert sent == [2, 3]
    assert alice.share(file=path).code != first.code
    assert Account.get(first.code, out=out).path.read_bytes() == DATA


def test_an_upload_that_is_not_repeated_is_given_up(relay, alice, path, monkeypatch):
    with monkeypatch.context() as patch:
        cut_at(patch, calls.PutChunks, 2)
        failure(alice.share, file=path)
        failure(alice.share, file=io.BytesIO(DATA), name="piped")
    assert alice.status().blob_bytes == 2 * SEALED_CHUNK_SIZE
    relay.clock.now += DAY + 1
    assert alice.status().blob_bytes == 0


def test_refusals_come_before_the_upload(relay, alice, path):
    for options in ({"downloads": 0}, {"expires": 0}, {"expires": 1e12}, {"file": path}):
        with pytest.raises(InvalidInput):
            alice.share("text", **options)
    for limit, code in (
        ("shares=0", "shares_off"),
        ("file-size=1MiB", "too_large"),
        ("blob-quota=1MiB", "quota_exceeded"),
    ):
        relay.start(limit)
        error = failure(alice.share, file=path)
        assert (error.code, error.exit_code, relay.chunk_files()) == (code, 1, [])
    relay.stop()
    assert failure(alice.share, "text").exit_code == 1


@pytest.mark.slow
def test_another_device_lists_and_revokes(relay, alice):
    share, laptop = alice.share("text"), relay.link(alice, "laptop")
    assert [(each.id, each.kind) for each in laptop.shares()] == [(share.id, None)]
    assert share.code[-30:] not in str(failure(laptop.revoke_share, share.code[1:]))
    assert laptop.revoke_share(share.code).state == "revoked"
