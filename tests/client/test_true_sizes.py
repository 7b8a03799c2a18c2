"""What a relay can tell of a file from the calls for it."""

import io
import os

import pytest
from msgspec.structs import replace

from ecmsg.client import Account
from ecmsg.client.store.outbox import Outbox
from ecmsg.protocol.files import SEALED_CHUNK_SIZE
from ecmsg.transport.dialer import Connection
from tests.support.contents import MIB, log


@pytest.mark.parametrize("way", ["message", "share"])
@pytest.mark.parametrize("zeros", [0, MIB, 3 * MIB])
def test_a_reader_asks_for_the_blob_and_not_for_the_file(
    relay, alice, bob, monkeypatch, way, zeros
):
    def ask_for_run(connection, request, *rest):
        asked.extend(range(request.first, request.first + request.count))
        return real(connection, request, *rest)

    asked, real = [], Connection.ask_for_run
    monkeypatch.setattr(Connection, "ask_for_run", ask_for_run)
    source = io.BytesIO(contents := os.urandom(2 * MIB) + bytes(zeros))
    if way == "share":
        code = alice.share(file=source, name="disk").code
    else:
        alice.send_file("bob", source, name="disk")
    [(size,)] = relay.sql("SELECT size FROM blobs")
    [got] = [Account.get(code, out=relay.out)] if way == "share" else relay.read(bob)
    assert got.path.read_bytes() == contents
    assert asked == list(range(-(-size // SEALED_CHUNK_SIZE)))


@pytest.mark.parametrize("chunks", [0, 1, 50])
def test_a_wrong_count_of_chunks_in_an_offer_does_no_harm(relay, alice, bob, monkeypatch, chunks):
    def uploaded(outbox, item, offer):
        real(outbox, item, replace(offer, chunks=chunks))

    real = Outbox.uploaded
    monkeypatch.setattr(Outbox, "uploaded", uploaded)
    alice.send_file("bob", io.BytesIO(contents := os.urandom(MIB + 1)), name="disk")
    assert relay.read(bob)[0].path.read_bytes() == contents


def test_a_long_text_that_is_put_is_not_compressed(relay, alice):
    Account.put(alice.request().code, text := log(2**17).decode())
    assert relay.sql("SELECT size FROM blobs")[0][0] > len(text)


@pytest.mark.parametrize("way", ["forward", "backfill"])
def test_a_file_that_was_sent_uncompressed_is_passed_on_so(relay, alice, bob, carol, tmp_path, way):
    (path := tmp_path / "log").write_bytes(log(2**17))
    alice.create_group("team", ["bob"])
    sent = alice.send_file("+team", path, compress=False)
    relay.read(bob)
    if way == "forward":
        alice.forward(sent.id, "carol")
    else:
        alice.add_members("team", ["carol"])
        alice.backfill("carol", conversation="+team", files=True)
    assert relay.sql("SELECT MAX(size) FROM blobs")[0][0] > path.stat().st_size
