"""Transfers that go on after a cut, although frames and chunks end at different places."""

import io
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from ecmsg.client import Account
from ecmsg.errors import EcmsgError, Refused, RelayAway
from ecmsg.protocol import calls
from tests.support.contents import MIB, mixed
from tests.support.world import SLOT, at_each_chunk, cut_at, flipped, intercept, statuses

DATA = mixed(3) + b"the end"
CHUNKS = [0, 1, 2, 3, 4]


@pytest.fixture
def path(tmp_path):
    (path := tmp_path / "mixed").write_bytes(DATA)
    return path


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr("ecmsg.client.sync.flow.timeout", lambda: 0)


def saved(relay):
    return [path.read_bytes() for path in relay.out.iterdir()]


def cut_once_at(monkeypatch, kind, index):
    """Return the indexes of all such calls, with the one that is lost."""

    def note(at):
        seen.append(at)
        if at == index and seen.count(at) == 1:
            raise RelayAway("cut")

    seen = []
    at_each_chunk(monkeypatch, kind, note)
    return seen


# Uploads


def upload_until(monkeypatch, alice, source, chunk):
    with monkeypatch.context() as patch:
        cut_at(patch, calls.PutChunks, chunk)
        assert alice.send_file("bob", source, name="mixed").status == "queued"


@pytest.mark.parametrize("chunk", [1, 4])
@pytest.mark.parametrize("is_pipe", [False, True])
def test_an_upload_goes_on_at_its_first_missing_chunk(
    relay, alice, bob, path, monkeypatch, is_pipe, chunk
):
    upload_until(monkeypatch, alice, io.BytesIO(DATA) if is_pipe else path, chunk)
    moved = cut_at(monkeypatch, calls.PutChunks)
    relay.reopen(alice).sync()
    relay.read(bob)
    assert (moved, saved(relay)) == (CHUNKS[chunk:], [DATA])


def test_a_tokens_upload_goes_on_within_its_run(relay, alice, bob, path, monkeypatch):
    moved = cut_once_at(monkeypatch, calls.PutChunks, 3)
    Account.send_with_token(alice.create_token("ci", ["bob"]).token, "bob", file=path)
    relay.read(bob)
    assert (moved, saved(relay)) == ([0, 1, 2, 3, 3, 4], [DATA])


def rewrite_as_if_grown(path):
    """Change what no look at its ends can show. Return what is then to be sent."""
    path.write_bytes(flipped(DATA, MIB // 2) + b"more")
    return flipped(DATA, MIB // 2)


def test_an_upload_that_comes_out_differently_starts_again(relay, alice, bob, path, monkeypatch):
    upload_until(monkeypatch, alice, path, 3)
    rewritten, moved = rewrite_as_if_grown(path), cut_at(monkeypatch, calls.PutChunks)
    alice.sync()
    relay.read(bob)
    assert (moved, saved(relay)) == (CHUNKS, [rewritten])


@pytest.mark.usefixtures("impatient")
def test_an_upload_whose_last_chunk_the_relay_lost_starts_again(relay, alice, path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(EcmsgError):
        cut_at(patch, calls.PutChunks, 3)
        alice.share(file=path)
    os.truncate(*relay.chunk_files(), 2 * SLOT)
    Account.get(alice.share(file=path).code, out=relay.out)
    assert saved(relay) == [DATA]


@pytest.mark.slow
def test_a_cut_while_an_upload_starts_again_does_not_fail_it(relay, alice, bob, path, monkeypatch):
    def cut(request, send):
        if isinstance(request, calls.PutChunks | calls.ReleaseBlobs):
            raise RelayAway("cut")
        return send()

    upload_until(monkeypatch, alice, path, 3)
    rewritten = rewrite_as_if_grown(path)
    alice.send_file("bob", io.BytesIO(b"x"), name="in the same pass", flush=False)
    with monkeypatch.context() as patch, suppress(RelayAway):
        intercept(patch, cut)
        alice.sync()
    assert statuses(alice) == ["queued", "queued"]
    alice.sync()
    relay.read(bob)
    assert (relay.out / "mixed").read_bytes() == rewritten


@pytest.mark.slow
@pytest.mark.usefixtures("acquainted")
@pytest.mark.parametrize("asks_meanwhile", [False, True])
def test_a_reader_who_followed_an_upload_that_started_again_does_so_too(
    relay, alice, bob, path, monkeypatch, asks_meanwhile
):
    def hold_the_reader(request, send):
        if isinstance(request, calls.GetChunks) and request.first == 2 and not began.is_set():
            began.set()
            assert uploaded.wait(60)
            if asks_meanwhile:
                raise Refused("it no longer holds the file", code="no_blob")
        return send()

    began, uploaded = threading.Event(), threading.Event()

    upload_until(monkeypatch, alice, path, 3)
    monkeypatch.setattr(calls, "MAX_RUN", 1)
    intercept(monkeypatch, hold_the_reader)
    with ThreadPoolExecutor() as pool:
        mail = pool.submit(relay.read, relay.open("bob"), wait=60)
        assert began.wait(60)
        rewritten = rewrite_as_if_grown(path)
        alice.sync()
        bob.sync()
        uploaded.set()
        assert [message.reasons for message in mail.result()] == [{}]
    assert saved(relay) == [rewritten]


# Downloads


@pytest.fixture(params=["message", "share"])
def download(request, relay, alice, bob, path, impatient):
    """Gives a function that downloads the file, as a new command would."""
    if request.param == "share":
        code = alice.share(file=path).code
        return lambda: Account.get(code, out=relay.out)
    alice.send_file("bob", path)
    return lambda: relay.read(relay.open("bob"))


def download_until(monkeypatch, download, chunk):
    with monkeypatch.context() as patch, pytest.raises(RelayAway):
        cut_at(patch, calls.GetChunks, chunk)
        download()


@pytest.mark.parametrize("chunk", [2, 4])
def test_a_download_goes_on_at_the_chunk_in_which_its_last_frame_ended(
    relay, download, monkeypatch, chunk
):
    download_until(monkeypatch, download, chunk)
    asked = cut_at(monkeypatch, calls.GetChunks)
    download()
    assert (asked, saved(relay)) == (CHUNKS[chunk - 1 :], [DATA])


def test_a_stream_gets_each_byte_once_across_a_cut(alice, path, monkeypatch):
    code, sink = alice.share(file=path).code, io.BytesIO()
    asked = cut_once_at(monkeypatch, calls.GetChunks, 3)
    Account.get(code, out=sink)
    assert (asked, sink.getvalue()) == ([0, 1, 2, 3, 3, 4], DATA)


TEARS = {
    "a block altered": ("part", lambda kept: flipped(kept, 7), True),
    "blocks cut short": ("part", lambda kept: kept[: -MIB - 5], False),
    "a block begun": ("part", lambda kept: kept + b"half a block", False),
    "ends cut short": ("ends", lambda kept: kept[:-11], False),
    "ends emptied": ("ends", lambda kept: b"", True),
    "ends zeroed": ("ends", lambda kept: bytes(len(kept)), True),
    "an end altered": ("ends", lambda kept: flipped(kept, -1), True),
    "an end behind the blob": ("ends", lambda kept: kept[:-8] + (6 * MIB).to_bytes(8), True),
    "an end behind the file": ("ends", lambda kept: kept[:-8] + b"\xff" * 8, True),
}


@pytest.mark.parametrize(("ending", "tear", "starts_over"), TEARS.values(), ids=TEARS)
def test_a_torn_partial_download_is_kept_as_far_as_it_is_right(
    relay, download, monkeypatch, ending, tear, starts_over
):
    download_until(monkeypatch, download, 4)
    [torn] = relay.out.glob(f"*.{ending}")
    torn.write_bytes(tear(torn.read_bytes()))
    asked = cut_at(monkeypatch, calls.GetChunks)
    download()
    assert (0 in asked, saved(relay)) == (starts_over, [DATA])


def test_an_uploads_calls_do_not_reach_a_blob_that_was_begun_afresh(relay, alice, bob, monkeypatch):
    def hook(request, send):
        if isinstance(request, calls.PutChunks):
            relay.sql("UPDATE blobs SET incarnation = incarnation + 1")
        return send()

    intercept(monkeypatch, hook)
    assert alice.send_file("bob", io.BytesIO(b"late"), name="late").status == "queued"
    assert relay.chunk_files() == []
