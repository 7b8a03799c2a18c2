"""What compression saves, and which size each limit goes by."""

import io
import shutil
from types import SimpleNamespace

import pytest

from ecmsg.client import Account, TokenSender
from ecmsg.errors import EcmsgError
from ecmsg.protocol import calls, stream
from tests.support.contents import MIB, log, noise
from tests.support.world import cut_at, statuses

LOG = log(3 * MIB + 5)


@pytest.fixture(params=["file", "folder", "pipe"])
def source(request, tmp_path):
    """Gives a function that makes a source of these contents."""

    def source(contents):
        (path := tmp_path / "logs" / "app.log").parent.mkdir(exist_ok=True)
        path.write_bytes(contents)
        return {"file": path, "folder": path.parent, "pipe": io.BytesIO(contents)}[request.param]

    return source


def contents_of(path):
    return (path / "app.log" if path.is_dir() else path).read_bytes()


def stored(relay):
    return sum(path.stat().st_size for path in relay.chunk_files())


def reason_of(attempt, *arguments, **options):
    with pytest.raises(EcmsgError) as caught:
        attempt(*arguments, **options)
    return caught.value.code


@pytest.mark.parametrize("compress", [True, False])
@pytest.mark.parametrize("way", ["message", "token", "share"])
def test_a_log_arrives_whole_and_is_small_at_the_relay_if_wanted(
    relay, alice, bob, source, way, compress
):
    options = {"name": "log", "compress": compress}
    if way == "message":
        alice.send_file("bob", source(LOG), **options)
    elif way == "token":
        with TokenSender(alice.create_token("ci", ["bob"]).token) as sender:
            sender.send_file("bob", source(LOG), **options)
    else:
        code = alice.share(file=source(LOG), **options).code
    assert 0 < stored(relay) < len(LOG) / 10 if compress else stored(relay) > len(LOG)
    [got] = [Account.get(code, out=relay.out)] if way == "share" else relay.read(bob)
    assert contents_of(got.path) == LOG
    assert (list(relay.out.iterdir()), relay.chunk_files()) == ([got.path], [])


def test_a_retry_keeps_the_choice_not_to_compress(relay, alice, bob, tmp_path):
    (tmp_path / "log").write_bytes(LOG)
    sent = alice.send_file("bob", tmp_path / "log", compress=False)
    relay.chunk_files()[0].unlink()
    relay.read(bob)
    alice.sync()
    alice.retry(sent.id)
    assert stored(relay) > len(LOG)


def test_a_file_that_fits_the_quota_only_when_compressed_is_sent(relay, alice, bob, source):
    relay.start("blob-quota=1MiB")
    assert alice.send_file("bob", source(LOG), name="log").status == "sent"
    assert contents_of(relay.read(bob)[0].path) == LOG


@pytest.mark.parametrize("why", ["noise", "not compressed"])
def test_a_file_that_does_not_fit_the_quota_is_refused_before_its_upload(
    relay, alice, bob, source, monkeypatch, why
):
    relay.start("blob-quota=3MiB")
    uploaded = cut_at(monkeypatch, calls.PutChunks)
    contents = LOG + noise(3 * MIB) if why == "noise" else LOG
    sent = alice.send_file("bob", source(contents), name="log", compress=why == "noise")
    assert (sent.status, sent.reasons, uploaded) == ("queued", {"bob": "quota_exceeded"}, [])


def test_a_readers_largest_size_goes_by_the_true_size(relay, alice, bob):
    alice.send_file("bob", io.BytesIO(LOG), name="log")
    code = alice.share(file=io.BytesIO(LOG), name="log").code
    [message] = relay.read(bob, max_size=len(LOG) - 1)
    assert (message.size, message.reasons) == (len(LOG), {"alice": "over_max_size"})
    assert reason_of(Account.get, code, out=relay.out, max_size=len(LOG) - 1) == "over_max_size"
    assert Account.get(code, out=relay.out, max_size=len(LOG)).size == len(LOG)


def test_free_space_goes_by_the_true_size(relay, alice, bob, monkeypatch):
    alice.send_file("bob", io.BytesIO(LOG), name="log")
    code, disk = alice.share(file=io.BytesIO(LOG), name="log").code, SimpleNamespace(free=66 * MIB)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: disk)
    asked = cut_at(monkeypatch, calls.GetChunks)
    assert relay.read(bob)[0].reasons == {"alice": "no_room"}
    assert (reason_of(Account.get, code, out=relay.out), asked) == ("no_room", [])
    disk.free = 68 * MIB
    assert bob.fetch(out=relay.out)[0].path.read_bytes() == LOG


def _frame(block):
    body = stream.zstd.compress(block)
    return len(body).to_bytes(4) + body


@pytest.mark.parametrize(
    ("blocks", "is_honest"),
    [([MIB, MIB], True), ([MIB] * 3, False), ([MIB, MIB + 1], False), ([MIB, 64 * MIB], False)],
    ids=["as offered", "a frame more", "a byte more", "a bomb"],
)
def test_a_stream_that_holds_more_than_its_offer_is_damaged(
    relay, alice, bob, monkeypatch, blocks, is_honest
):
    def packed(offered, compress):
        list(offered)  # Reading them gives the offer its size and hash.
        frames = b"".join(_frame(bytes(size)) for size in blocks)
        yield frames.ljust(stream.padded(len(frames)), b"\0")

    monkeypatch.setattr(stream, "packed", packed)
    alice.send_file("bob", io.BytesIO(bytes(2 * MIB)), name="zeros")
    code = alice.share(file=io.BytesIO(bytes(2 * MIB)), name="zeros").code
    [message] = relay.read(bob)
    if is_honest:
        assert message.path.read_bytes() == bytes(2 * MIB)
        return
    assert message.reasons == {"alice": "file_damaged"}
    assert reason_of(Account.get, code, out=relay.out) == "file_damaged"
    assert reason_of(Account.get, code, out=(sink := io.BytesIO())) == "file_damaged"
    assert len(sink.getvalue()) < 2 * MIB
    alice.sync()
    assert (statuses(alice), list(relay.out.iterdir())) == (["failed"], [])
