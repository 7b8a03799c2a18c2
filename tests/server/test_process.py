"""A relay process that is short of memory or disk, killed, or read over the shoulder."""

import base64
import os
import resource
import socket
import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest

from ecmsg.errors import Refused, RelayAway
from ecmsg.protocol import calls
from ecmsg.protocol.address import to_text
from ecmsg.protocol.calls import Verdict
from ecmsg.protocol.files import SEALED_CHUNK_SIZE
from ecmsg.server import invitations
from ecmsg.server.database import get_setting
from tests.server.devices import RawDevice, new_id, new_key, refused
from tests.support.shell import until

MIB = 2**20
on_sqlite = pytest.mark.parametrize("location", ["sqlite"], indirect=True)


def two_devices(node):
    return [RawDevice(name).join(node.address) for name in ("alice", "bob")]


def cap(node, kind, value):
    resource.prlimit(node.process.pid, kind, (value, resource.getrlimit(kind)[1]))


@pytest.mark.slow
@on_sqlite
def test_the_default_mailbox_limits_under_a_memory_cap(launch):
    node = launch().ready()
    alice, bob = two_devices(node)
    cap(node, resource.RLIMIT_DATA, node.memory("VmData") + 96 * MIB)

    for _ in range(40):
        assert set(bob.deposit(*(alice.parcel() for _ in range(250)))) == {Verdict.STORED}
    assert bob.deposit(alice.parcel()) == [Verdict.FULL]
    assert len(alice.take()) == 10_000

    for _ in range(128):
        assert alice.deposit(bob.parcel(bytes(2 * MIB))) == [Verdict.STORED]
    assert alice.deposit(bob.parcel(b"x")) == [Verdict.FULL]
    fetched, letters = 0, []
    while letters := bob.call(calls.Fetch([letter.position for letter in letters])).letters:
        fetched += sum(len(letter.envelope) for letter in letters)
    assert fetched == 256 * MIB

    blob = alice.upload(bytes(128 * SEALED_CHUNK_SIZE))
    assert all(len(alice.chunk(blob, index)) == SEALED_CHUNK_SIZE for index in range(128))
    alice.call(calls.ReleaseBlobs([blob]))


@pytest.mark.slow
def test_a_kill_keeps_what_was_answered_and_marks_nothing_else(launch):
    node = launch().ready()
    (alice, _), chunks = two_devices(node), [os.urandom(SEALED_CHUNK_SIZE) for _ in range(4)]
    blob = alice.begin()
    alice.put(blob, 0, chunks[:2])

    def killed_half_way():
        yield chunks[2]
        node.kill()

    with pytest.raises(RelayAway):
        alice.put(blob, 2, killed_half_way())
    alice = alice.again(node.launch().ready().address)
    assert alice.call(calls.BeginBlob(blob)).whole == 2
    alice.put(blob, 2, chunks[2:])
    alice.call(calls.FinishBlob(blob, 4))
    node.kill()
    assert alice.again(node.launch().ready().address).chunks(blob) == chunks


@pytest.mark.slow
@on_sqlite
def test_a_disk_that_takes_no_more_gives_refusals_not_damage(launch, location):
    node = launch().ready()
    (alice, bob), accepted, blob = two_devices(node), [], new_id()
    alice.call(calls.BeginBlob(blob))
    cap(node, resource.RLIMIT_FSIZE, MIB - 1)
    with refused("storage_full"):
        alice.put(blob, 0, [bytes(MIB)])
    with pytest.raises(Refused):
        for _ in range(100):
            envelope = os.urandom(50_000)
            assert alice.deposit(bob.parcel(envelope)) == [Verdict.STORED]
            accepted.append(envelope)
    assert accepted
    assert [letter.envelope for letter in bob.letters()] == accepted
    assert list(location.data.glob("blobs/*/*")) == []

    cap(node, resource.RLIMIT_FSIZE, resource.getrlimit(resource.RLIMIT_FSIZE)[1])
    alice.deposit(bob.parcel(b"room again"))
    node.kill()
    bob = bob.again(node.launch().ready().address)
    assert bob.call(calls.GetUsage()).waiting == len(accepted) + 1
    assert bob.take() == [*accepted, b"room again"]
    with closing(sqlite3.connect(location.data / "relay.db")) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


def send_through_faults(sender, recipient, addresses, sent, done):
    """Number the envelopes, and repeat each until some node has answered for it."""
    deadline = time.monotonic() + 120
    while not done.is_set():
        parcel = recipient.parcel(b"%d" % len(sent))
        while True:
            with suppress(RelayAway, Refused):
                assert sender.deposit(parcel) == [Verdict.STORED]
                break
            assert time.monotonic() < deadline
            time.sleep(0.05)
            addresses = [*addresses[1:], addresses[0]]
            with suppress(RelayAway, Refused):
                sender.connect(addresses[0]).log_in()
        sent.append(parcel.envelope)


def check_nothing_is_lost_or_doubled(addresses, fault):
    bob, done = RawDevice("bob").join(addresses[0]), threading.Event()
    senders = [RawDevice(f"s{n}").join(addresses[n % len(addresses)]) for n in range(4)]
    sent = {sender.name: [] for sender in senders}

    def progress():
        marks = {name: len(envelopes) for name, envelopes in sent.items()}
        until(lambda: all(len(sent[name]) > mark + 20 for name, mark in marks.items()))

    with ThreadPoolExecutor(len(senders)) as pool:
        sending = [
            pool.submit(send_through_faults, sender, bob, addresses, sent[sender.name], done)
            for sender in senders
        ]
        try:
            progress()
            fault()
            progress()
        finally:
            done.set()
        for one in sending:
            one.result()
    arrived, letters = {name: [] for name in sent}, []
    bob = bob.again(senders[0].address)
    assert bob.call(calls.GetUsage()).waiting == sum(map(len, sent.values()))
    while letters := bob.call(calls.Fetch([letter.position for letter in letters])).letters:
        for letter in letters:
            arrived[letter.sender].append(letter.envelope)
    assert arrived == sent


@pytest.mark.slow
def test_killed_under_load(launch):
    node = launch().ready()

    def kill_and_start():
        node.kill()
        node.launch().ready()

    check_nothing_is_lost_or_doubled([node.address], kill_and_start)


def test_the_log_helps_and_holds_no_secret(launch, location):
    node = launch("--log-level=debug", "--registration=invite").ready()
    with location.open_database(create=False) as database:
        _, invitation = invitations.create(database, None, time.time() + 600)
        private_key = get_setting(database, "certificate").decode().splitlines()[-2]
    alice = RawDevice("alice").join(node.address, invitation)
    with refused("bad_invitation"):
        RawDevice("bob").join(node.address, invitation)
    with refused("bad_login"):
        alice.call(alice.login_call(key=new_key()))
    alice.connect(node.address).log_in()
    envelope, chunk = b"sealed envelope bytes", b"sealed chunk bytes"
    alice.deposit(alice.parcel(envelope, alice.upload(chunk)))
    with socket.create_connection((node.address.host, node.address.port)) as plain:
        plain.sendall(envelope)
    node.process.terminate()
    assert node.process.wait(60) == 0

    log = node.log.read_text()
    for helpful in ("listens on", "alice is registered", "bad signature", "bad_invitation"):
        assert helpful in log
    for secret in (invitation, alice.marker, envelope, chunk):
        forms = secret.hex(), to_text(secret), base64.b64encode(secret).decode(), repr(secret)[2:-1]
        assert not any(form in log for form in forms)
    for text in (private_key, "Traceback", "postgresql://", os.getenv("AWS_SECRET_ACCESS_KEY")):
        assert not text or text not in log
