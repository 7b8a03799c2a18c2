import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from ecmsg.errors import EcmsgError
from ecmsg.protocol import calls
from ecmsg.server import backup, census, directory, invitations
from ecmsg.server.storage import Location
from tests.server.devices import RawDevice, refused
from tests.support.shell import until


@pytest.fixture
def file(tmp_path):
    return tmp_path / "relay.zip"


@pytest.mark.parametrize("kind", ["sqlite", "postgres+s3"])
def test_a_backup_under_load_moves_a_relay_to_any_storage(
    relays, location, new_location, kind, node, alice, bob, carol, file, clock
):
    target, sent, done = new_location(kind), [], threading.Event()
    blob = alice.upload(b"a file")
    alice.deposit(bob.parcel(b"0", blob))
    directory.remove(node.relay.database, "carol")
    _, invitation = invitations.create(node.relay.database, None, clock.now + 60)

    def keep_sending():
        while not done.is_set():
            alice.deposit(bob.parcel(b"%d" % (len(sent) + 1)))
            sent.append(True)

    with ThreadPoolExecutor() as pool:
        sending = pool.submit(keep_sending)
        until(lambda: len(sent) >= 20)
        try:
            backup.write(Location(location.data, location.database), file)
        finally:
            done.set()
        sending.result()
    assert file.stat().st_mode & 0o077 == 0
    assert list(file.parent.iterdir()) == [file]
    bob.log_in()

    backup.restore(target, file, moving=True)
    moved = relays.start(location=target, registration="invite")
    assert moved.address.pin == node.address.pin
    assert bob.connect(moved.address).log_in().mismatches == 0
    counted, envelopes = bob.call(calls.GetUsage()).waiting, bob.take()
    assert counted > 20
    assert envelopes == [b"%d" % number for number in range(counted)]
    assert bob.chunk(blob) == b"a file"
    with refused("account_removed"):
        carol.join(moved.address, invitation)
    RawDevice("dave").join(moved.address, invitation)


def test_a_file_released_during_the_backup_is_left_out(
    location, alice, file, tmp_path, monkeypatch
):
    blob, copy_blob = alice.upload(b"a file"), backup._copy_blob

    def release_first(*arguments):
        alice.call(calls.ReleaseBlobs([blob]))
        return copy_blob(*arguments)

    monkeypatch.setattr(backup, "_copy_blob", release_first)
    backup.write(location, file)
    target = Location(tmp_path / "restored")
    backup.restore(target, file)
    with target.open_database(create=False) as database:
        assert (census.totals(database).accounts, census.totals(database).blobs) == (1, 0)


def test_nothing_is_overwritten(location, alice, file):
    backup.write(location, file)
    written = file.read_bytes()
    with pytest.raises(EcmsgError, match="exists already"):
        backup.write(location, file)
    alice.deposit(alice.parcel(b"since"))
    with pytest.raises(EcmsgError, match="a relay here already"):
        backup.restore(location, file)
    assert (file.read_bytes(), alice.take()) == (written, [b"since"])


@pytest.mark.parametrize("location", ["sqlite"], indirect=True)
def test_a_cut_or_damaged_backup_changes_nothing(location, alice, file, tmp_path):
    alice.upload(b"a file's chunk")
    backup.write(location, file)
    whole, target = file.read_bytes(), Location(tmp_path / "restored")
    with zipfile.ZipFile(file, "a") as archive:
        archive.writestr("blobs/../../escape/0", b"")
    for broken in (
        *(whole[:size] for size in (0, 100, len(whole) // 2, len(whole) - 1)),
        whole[100:],
        whole.replace(b"a file's chunk", b"a file's chump"),
        whole.replace(b"alice", b"alicf"),
        whole.replace(b"relay.db", b"other.db"),
        file.read_bytes(),
    ):
        file.write_bytes(broken)
        with pytest.raises(EcmsgError) as caught:
            backup.restore(target, file)
        assert caught.value.code == "bad_backup"
        assert list(tmp_path.iterdir()) == [file]
