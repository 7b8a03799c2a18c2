import io
import stat

import pytest
import sqlcipher3
from Crypto.Cipher import AES

from ecmsg.client import Account
from ecmsg.errors import EcmsgError, NoAccount, Refused, RelayAway, WrongPassphrase
from ecmsg.protocol import calls
from tests.support.world import flipped, intercept, received

SECRET = "the eagle lands at dawn"


def folder_of(relay, account):
    return relay.home_of(account) / "accounts" / account.name


def decrypted_pages(relay, account):
    """All that the key opens in the database and its log, in use or not."""
    folder, size, reserve = folder_of(relay, account), 4096, 80
    database, log = (folder / "store.db").read_bytes(), (folder / "store.db-wal").read_bytes()
    pages = [database[at : at + size] for at in range(size, len(database), size)]
    pages += [log[at + 24 : at + 24 + size] for at in range(32, len(log), size + 24)]
    return b"".join(
        AES.new(account._store.key, AES.MODE_CBC, page[-reserve:][:16]).decrypt(page[:-reserve])
        for page in pages
    )


def test_the_store_is_private_and_encrypted(relay, alice, bob):
    alice.send("bob", SECRET)
    alice.close()
    folder = folder_of(relay, alice)
    modes = [stat.S_IMODE(path.stat().st_mode) for path in (folder, folder / "key")]
    assert modes == [0o700, 0o600]
    assert not any(SECRET.encode() in p.read_bytes() for p in folder.rglob("*") if p.is_file())


def test_a_passphrase_is_set_changed_and_removed(relay, alice):
    key_file = folder_of(relay, alice) / "key"
    alice.set_passphrase("caf\u00e9")
    locked = key_file.read_bytes()
    assert alice._store.key not in locked
    for wrong in (None, "cafe"):
        with pytest.raises(WrongPassphrase):
            relay.open("alice", passphrase=wrong)
    assert key_file.read_bytes() == locked
    relay.open("alice", passphrase="cafe\u0301").set_passphrase("other")
    relay.open("alice", passphrase="other").set_passphrase(None)
    assert relay.open("alice").status().online


def test_an_expired_message_is_gone_from_database_and_log_on_both_sides(relay, alice, bob):
    alice.send("bob", "kept")
    alice.set_timer("bob", 3600)
    alice.send("bob", SECRET)
    alice.send_file("bob", io.BytesIO(b"x"), name=SECRET)
    bob.sync()
    relay.clock.now += 3599
    assert SECRET.encode() in decrypted_pages(relay, alice)
    relay.clock.now += 1
    assert alice.history(search="EAGLE") == []
    assert len(bob.history(search="EAGLE")) == 2  # Unread, so its timer has not begun.
    relay.read(bob, max_size=0)
    relay.clock.now += 3600
    assert received(bob) == ["kept"]
    for account in (alice, bob):
        pages = decrypted_pages(relay, account)
        assert b"kept" in pages
        assert SECRET.encode() not in pages


def test_search_takes_text_as_text(relay, alice, bob):
    alice.send_many("bob", ["100% Straße", "a_b", "it's"])
    for query, found in (("STRASSE", 1), ("%", 1), ("_", 1), ("'", 1), ("' OR 1 --", 0)):
        assert len(alice.history("Bob", search=query)) == found


def test_a_bad_backup_or_passphrase_changes_nothing(relay, alice, bob, acquainted, tmp_path):
    path = tmp_path / "backup"
    bob.backup(path, "correct horse")
    whole = path.read_bytes()
    assert b"hello" not in whole
    with pytest.raises(WrongPassphrase):
        relay.restore(path, "new", passphrase="wrong")
    for data in (b"", whole[:20], whole[:-1], whole[:-43], flipped(whole, -60)):
        path.write_bytes(data)
        with pytest.raises(EcmsgError, match="nothing was changed"):
            relay.restore(path, "new")
    assert not (tmp_path / "new").exists()
    assert bob.status().online


def test_a_backup_replaces_only_a_backup(alice, tmp_path):
    (tmp_path / "thesis").write_text("years of work")
    with pytest.raises(EcmsgError, match="not a backup"):
        alice.backup(tmp_path / "thesis", "x", overwrite=True)
    assert (tmp_path / "thesis").read_text() == "years of work"
    alice.backup(tmp_path / "backup", "x")
    first = (tmp_path / "backup").read_bytes()
    with pytest.raises(EcmsgError, match="backup already"):
        alice.backup(tmp_path / "backup", "x")
    alice.backup(tmp_path / "backup", "x", overwrite=True)
    assert (tmp_path / "backup").read_bytes() != first


def test_a_store_from_a_newer_release_is_refused_untouched(relay, alice):
    path = folder_of(relay, alice) / "store.db"
    alice.close()
    connection = sqlcipher3.connect(str(path))
    connection.executescript(
        f"PRAGMA key = \"x'{alice._store.key.hex()}'\"; PRAGMA user_version = 99"
    )
    connection.close()
    before = path.read_bytes()
    with pytest.raises(EcmsgError, match="newer ecmsg"):
        relay.open("alice")
    assert path.read_bytes() == before


@pytest.mark.parametrize("name", ["key", "store.db"])
@pytest.mark.parametrize("data", [b"", b"rubbish" * 1000])
def test_a_damaged_account_is_named_as_such(relay, alice, name, data):
    alice.close()
    (folder_of(relay, alice) / name).write_bytes(data)
    with pytest.raises(EcmsgError) as caught:
        relay.open("alice")
    assert caught.value.code == "store_failed"


def test_a_key_is_saved_before_it_is_registered(relay, monkeypatch):
    def lose_answer(request, send):
        reply = send()
        if isinstance(request, calls.Publish):
            raise RelayAway("the answer was lost")
        return reply

    with monkeypatch.context() as patch, pytest.raises(RelayAway):
        intercept(patch, lose_answer)
        relay.register("alice")
    assert relay.register("alice").status().online


def test_a_taken_name_leaves_no_account_behind(relay, alice):
    with pytest.raises(Refused, match="taken"):
        relay.register("alice", home="other")
    with pytest.raises(NoAccount):
        Account.open(home=relay.folder / "other")
