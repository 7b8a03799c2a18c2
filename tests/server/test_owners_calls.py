"""What the relay answers when an owner's call is repeated, false, empty or out of turn."""

import logging
import zipfile

import pytest
from msgspec.structs import replace

from ecmsg.errors import EcmsgError, InvalidInput
from ecmsg.protocol import calls
from ecmsg.protocol.calls import RelayRole
from ecmsg.protocol.files import SEALED_CHUNK_SIZE
from ecmsg.protocol.invitation import hash_of
from ecmsg.protocol.requests import RequestCode, proof_hash
from ecmsg.server import backup, directory, invitations
from ecmsg.server.storage import Location
from tests.server.devices import RawDevice, dial, new_id, refused
from tests.server.test_audiences import GroupToken, seat
from tests.server.test_requests import Holder, make
from tests.server.test_shares import RawShare
from tests.server.test_tokens import RawToken

DAY = 86400


def creation(owner):
    code, terms = RequestCode.issue(owner.address, owner.profile, 100)
    return calls.CreateRequest(proof_hash(code.proof), terms.profile, code.seal(terms), DAY, 100)


def test_a_request_is_made_once_by_one_owner_with_its_own_card(alice, bob, clock):
    call = creation(alice)
    with refused("forbidden"):
        alice.call(replace(call, profile=creation(alice).profile))
    made = alice.call(call)
    clock.now += 5
    assert alice.call(call) == made
    with refused("name_taken"):
        bob.call(call)
    assert bob.call(calls.ListRequests()).requests == []


def test_requests_are_listed_from_an_id_on(alice):
    first, second = sorted(make(alice).id for _ in range(2))
    for after, rest in (None, [first, second]), (first, [second]), (second, []):
        assert [each.id for each in alice.call(calls.ListRequests(after)).requests] == rest


def test_a_token_needs_somebody_to_write_to(alice):
    with refused("forbidden"):
        RawToken(alice).create()


def test_revoking_an_earlier_token_spares_the_one_that_has_its_name_now(alice, bob):
    token = RawToken(alice, bob).create()
    with refused("token_unknown"):
        alice.call(calls.RevokeToken("alice.ci", device=new_id()))
    assert token.again().call(calls.ClaimPrekeys([])).prekeys == []
    assert alice.call(calls.RevokeToken("alice.ci", device=token.id)).state == "revoked"


def test_only_somebody_who_may_read_an_audience_can_extend_it(alice, bob, carol):
    token = GroupToken(alice, bob)
    alice.call(calls.CreateToken(token.profile.encoded, [], links=[token.first]))
    extension = token.extension(bob, seat(carol))
    assert not carol.call(extension).stored
    assert not bob.call(replace(extension, group=new_id())).stored
    assert [bob.call(extension).stored for _ in range(2)] == [True, True]


def test_a_removal_tells_the_accounts_tokens_from_those_that_write_to_it(node, alice, bob):
    for token in RawToken(alice, alice), RawToken(bob, alice), RawToken(bob, bob, name="own"):
        token.create()
    removed = directory.remove(node.relay.database, "alice")
    assert (removed.tokens, removed.tokens_to_them) == (["alice.ci"], ["bob.ci"])


def test_a_removal_lists_only_the_shares_that_could_be_had(node, alice):
    active, revoked = RawShare(alice), RawShare(alice)
    alice.call(calls.RevokeShare(revoked.id))
    assert directory.remove(node.relay.database, "alice").shares == [active.id.hex()]


def test_a_look_up_names_the_guests(node, alice, bob):
    directory.set_role(node.relay.database, "bob", RelayRole.GUEST)
    assert alice.call(calls.LookUp(["alice", "bob", "nobody"])).guests == ["bob"]
    assert alice.call(calls.LookUp([])) == calls.Profiles([], [])
    assert alice.call(calls.LookUpInvitations([])).states == []


def test_a_connection_that_is_logged_in_cannot_become_a_codes(alice, bob):
    share, code = RawShare(bob), make(bob)
    for call in calls.OpenShare(share.proof, new_id()), calls.OpenRequest(code.proof, new_id()):
        with refused("forbidden"):
            alice.call(call)
    assert alice.call(calls.ListShares()).shares == []


def test_a_sending_is_refused_whole_while_the_disk_is_full(node, alice, monkeypatch):
    holder = Holder(make(alice))
    reserve = node.relay.limits.mail_reserve
    monkeypatch.setattr(node.relay.database, "free_space", lambda: reserve - 1)
    with refused("storage_full"):
        holder.deposit(alice.parcel())
    monkeypatch.setattr(node.relay.database, "free_space", lambda: reserve)
    assert holder.deposit(alice.parcel()) == [calls.Verdict.STORED]


def test_storage_that_cannot_say_how_much_is_free_takes_everything(node, alice, monkeypatch):
    for store in node.relay.database, node.relay.chunks:
        monkeypatch.setattr(store, "free_space", lambda: None)
    assert alice.call(calls.BeginBlob(new_id())).disk_room == node.relay.limits.blob_quota
    assert alice.chunk(alice.upload(b"file")) == b"file"
    assert alice.call(calls.WriteRecord(None, b"page")).head
    assert alice.deposit(alice.parcel()) == Holder(make(alice)).deposit(alice.parcel())
    assert (len(alice.take()), node.relay.room.shortage().lines()) == (2, [])


def test_the_operator_hears_once_that_the_database_is_full_and_once_that_it_is_not(
    node, clock, caplog
):
    room = type(node.relay.room)(node.relay.database, node.relay.chunks, node.relay.limits, clock)
    with caplog.at_level(logging.INFO, "ecmsg.relay"):
        room.log_changes()
        room.note_write(full=True)
        for seconds in 0, 59, 1, 1:
            clock.now += seconds
            room.log_changes()
            assert bool(room.shortage().mail) == (len(caplog.messages) == 1)
    assert caplog.messages == [
        "mail is refused: the database is full",
        "there is room again for mail and files",
    ]
    room.note_write(full=False)
    assert room.shortage().lines() == []


def test_a_chunk_that_has_not_come_is_late_only_for_one_who_waited(alice):
    blob = alice.begin()
    for seconds, code in (0, "no_blob"), (0.01, "chunk_late"):
        with refused(code):
            alice.chunk(blob, seconds=seconds)


def test_a_lost_reply_does_not_hide_that_a_folder_was_copied(alice, clock):
    alice.marker = new_id()
    login = alice.login_call()
    assert alice.call(login).mismatches == 1
    for _ in range(2):
        clock.now += 1
        repeat = replace(alice.login_call(), next_marker=login.next_marker)
        assert alice.call(repeat).mismatches == 1
    alice.marker = login.next_marker
    clock.now += 1
    assert alice.log_in().mismatches == 0


def test_an_open_relay_admits_whoever_comes_with_a_spent_ticket(relays):
    node = relays.start(registration="open")
    assert RawDevice("dave").join(node.address, invite=b"spent").take() == []


def test_the_operator_is_told_why_an_invitation_cannot_be_revoked(node, clock):
    database = node.relay.database
    (used, ticket), (unused, _) = (invitations.create(database, None, clock.now + 9) for _ in "ab")
    RawDevice("dave").join(node.address, ticket)
    invitations.revoke(database, f" {unused.id.upper()} ")
    for typed, words in (used.id, "dave has used"), (unused.id, "no unused"), ("a\0", "no unused"):
        with pytest.raises(InvalidInput, match=words):
            invitations.revoke(database, typed)


def test_an_invitation_whose_inviter_is_gone_shows_no_card(node, alice, bob):
    alice.call(calls.Invite([(hash_of(b"ticket"), None)], 60))
    bob.call(calls.Redeem(b"ticket"))
    again = calls.CheckInvitation(b"ticket", bob.fingerprint)
    assert dial(node.address).call(again).profile == alice.profile.encoded
    directory.remove(node.relay.database, "alice")
    with refused("invitation_revoked"):
        dial(node.address).call(again)


@pytest.mark.parametrize(
    ("size", "method"),
    [(SEALED_CHUNK_SIZE + 1, zipfile.ZIP_STORED), (1, zipfile.ZIP_DEFLATED), (None, None)],
)
def test_a_backup_that_ecmsg_did_not_write_is_refused(location, node, tmp_path, size, method):
    file, target = tmp_path / "backup.zip", Location(tmp_path / "restored")
    if size:
        backup.write(location, file)
        with zipfile.ZipFile(file, "a") as archive:
            archive.writestr(f"blobs/{'0' * 32}/0", bytes(size), method)
    else:
        with zipfile.ZipFile(file, "w") as archive:
            archive.writestr("relay.db", b"")
    with pytest.raises(InvalidInput, match="nothing was restored"):
        backup.restore(target, file)
    assert not target.holds_a_relay()


@pytest.mark.parametrize("contents", [None, b""])
def test_a_folder_with_no_relay_is_named_and_left_without_one(tmp_path, contents):
    if contents is not None:
        (tmp_path / "relay.db").write_bytes(contents)
    location = Location(tmp_path)
    with pytest.raises(EcmsgError) as caught, location.open_database(create=False):
        pass
    assert (caught.value.code, str(caught.value)) == (
        "no_relay",
        f"there is no relay in {tmp_path}",
    )
    assert (tmp_path / "relay.db").exists() == (contents is not None)


def test_tables_that_no_node_has_served_are_no_relay(tmp_path):
    location = Location(tmp_path)
    with location.open_database(create=True):
        assert not location.holds_a_relay()
    with pytest.raises(EcmsgError, match="no relay"), location.open_database(create=False):
        pass


def test_a_database_needs_its_url_and_a_shared_place_for_blobs(tmp_path):
    with pytest.raises(InvalidInput, match="needs --blobs"):
        Location(tmp_path, "postgresql://").check()
    location = Location(tmp_path / "data", "mysql://", (tmp_path / "blobs").as_uri())
    with location.serving(), pytest.raises(InvalidInput, match="not a PostgreSQL URL"):
        location.holds_a_relay()
    assert (location.scratch, list(tmp_path.iterdir())) == (None, [])


def test_the_operator_is_warned_only_when_the_place_for_blobs_changes(relays, tmp_path, caplog):
    for blobs, warnings in (None, 0), (None, 0), ((tmp_path / "new").as_uri(), 1):
        relays.start(location=Location(tmp_path / "data", blobs=blobs))
        relays.stop()
        assert caplog.text.count("--blobs has changed") == warnings


def test_any_device_of_an_account_passes_on_its_file_and_no_other_account_does(
    node, alice, bob, carol
):
    laptop = RawDevice("alice", alice.identity)
    alice.call(calls.Publish(alice.list_devices(2, alice, laptop).encoded))
    laptop.connect(node.address).log_in()
    blob = alice.upload(b"file")
    bob.deposit(carol.parcel(blob=blob))
    with refused("no_blob"):
        carol.chunk(blob)
    laptop.deposit(carol.parcel(blob=blob))
    assert carol.chunk(blob) == b"file"
