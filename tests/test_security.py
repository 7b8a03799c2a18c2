"""Each promise of docs/security.md, in the page's order."""

import hmac
import io
import pickle
import shutil
import socket
import ssl
import stat
from concurrent.futures import ThreadPoolExecutor
from queue import Queue
from types import SimpleNamespace

import pytest
from Crypto.Cipher import AES
from msgspec.msgpack import decode, encode
from msgspec.structs import replace

from ecmsg.cli.chat.alerts import Alerts
from ecmsg.client import Account
from ecmsg.client.sync import prekeys, scrubber
from ecmsg.curves import PrivateKey, get_curve
from ecmsg.errors import (
    EcmsgError,
    InvalidInput,
    Malformed,
    Refused,
    RelayAway,
    TryLater,
    Undecryptable,
    WrongPassphrase,
    WrongPin,
)
from ecmsg.protocol import calls, handshake, kem, signing
from ecmsg.protocol.amendments import Edit, Erasure, Original, Reaction
from ecmsg.protocol.channel import GRACE_SECONDS
from ecmsg.protocol.content import MAX_TIME, Kind, Ref
from ecmsg.protocol.envelope import Envelope
from ecmsg.protocol.identity import Profile
from ecmsg.protocol.linking import LinkCode
from ecmsg.protocol.ratchet import Ratchet
from ecmsg.protocol.snapshot import PastMessage, Snapshot
from ecmsg.transport.dialer import Connection
from ecmsg.transport.pyro import MAX_FRAME, message
from tests.protocol.parties import ClassicalParty, Party, pair, session_of
from tests.protocol.thief import QuantumListener, Thief
from tests.support.shell import until
from tests.support.world import (
    DAY,
    database,
    device_id,
    events,
    flipped,
    forge,
    intercept,
    me,
    received,
    statuses,
)
from tests.transport.support import (
    METHODS,
    Echo,
    EchoServer,
    Tripwire,
    frame,
    mock_relay,
    read_frame,
)

SECRET = "the eagle lands at dawn"
RETENTION = 30 * DAY
MIB = 2**20


@pytest.fixture(autouse=True)
def few_prekeys(monkeypatch):
    """Making them is most of what an account costs."""
    monkeypatch.setattr(prekeys, "STOCK", 4)


@pytest.fixture
def alice(relay):
    return relay.register("alice")


@pytest.fixture
def bob(relay):
    return relay.register("bob")


@pytest.fixture
def acquainted(relay, alice, bob):
    alice.send("bob", "hello")
    assert relay.texts(bob) == ["hello"]
    alice.sync()


@pytest.fixture
def heard(monkeypatch):
    """Every request that the relay gets."""
    requests = []
    intercept(monkeypatch, lambda request, send: (requests.append(request), send())[1])
    return requests


def recorded(relay, sender, recipient, text=SECRET):
    """Send a text, and give its envelope, which stays on its way."""
    sender.send(recipient.name, text)
    relay.put(recipient, letters := relay.take(recipient))
    return letters[-1][1]


def later(relay, seconds, *accounts):
    relay.clock.now += seconds
    relay.settle(*accounts)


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


# The opening


def test_the_messenger_signs_hedged_and_only_a_fixed_nonce_has_a_fixed_cost(monkeypatch):
    key, hashes, real = PrivateKey.generate(get_curve("Curve25519")), [], hmac.digest
    monkeypatch.setattr(hmac, "digest", lambda *given: hashes.append(1) or real(*given))

    def costs(sign):
        counts = set()
        for _ in range(40):
            hashes.clear()
            sign()
            counts.add(len(hashes))
        return counts

    assert len(costs(lambda: key.sign(b"fixed", deterministic=True))) == 1
    assert len(costs(lambda: signing.sign(key, "envelope", b"fixed"))) > 1


# What it aims for


def test_an_envelope_shows_no_text_and_any_altered_byte_is_refused():
    alice, bob = pair()
    for sender, reader in ((bob, alice), (alice, bob), (bob, alice)):
        reader.open(sender.seal(b"past the turns that are long with ML-KEM"))
    wire = alice.seal(SECRET.encode())
    assert SECRET.encode() not in wire
    for at in range(len(wire)):
        with pytest.raises(InvalidInput):
            bob.open(flipped(wire, at))
    assert bob.open(wire) == SECRET.encode()


def test_todays_keys_open_no_envelope_that_was_read(relay, alice, bob):
    past = []
    for sender, reader in [(alice, bob), (alice, bob), (bob, alice), (alice, bob)]:
        wire = recorded(relay, sender, reader)
        assert Thief(reader).opens(wire, sender)
        reader.sync()
        past.append((wire, sender, reader))
        assert not any(Thief(to).opens(wire, by) for wire, by, to in past)


def test_a_copied_session_goes_blind_after_a_round_trip():
    alice, bob = ClassicalParty("alice"), ClassicalParty("bob")  # ECDH alone must do it.
    alice.call(bob)
    bob.open(alice.seal(b"first"))
    stolen = bob.session
    alice.open(bob.seal(b"a new ratchet key"))
    wire = alice.seal(b"secret")
    assert bob.open(wire) == b"secret"
    # The best that the copy can do is to take the same turn itself.
    bob.session = stolen
    bob.seal(b"a new ratchet key")
    with pytest.raises(Undecryptable):
        bob.open(wire)


def test_a_session_needs_both_secrets_and_the_true_parties():
    alice, bob, carol = Party("alice"), Party("bob"), Party("carol")
    alice.call(bob)
    offer, sender = alice.session.handshake, alice.me.profile.card.fingerprint

    def root(prekey=bob.prekey, fingerprint=sender):
        return handshake.respond(bob.me, fingerprint, alice.me.id, prekey, offer).ratchet.root

    assert root() == alice.session.ratchet.root
    assert root() != root(replace(bob.prekey, kem_seed=carol.prekey.kem_seed))
    assert root() != root(replace(bob.prekey, scalar=carol.prekey.scalar))
    assert root() != root(fingerprint=carol.me.profile.card.fingerprint)


@pytest.mark.parametrize(
    ("kind", "followed"),
    # The first answer is to an offer whose seed was copied. The second comes a day later.
    [(Party, [True] * 3 + [False] * 3), (ClassicalParty, [True] * 6)],
)
def test_a_renewal_locks_out_a_copy_that_is_handed_every_ecdh_secret(kind, followed):
    alice, bob = kind("alice"), kind("bob")
    alice.call(bob)
    bob.open(alice.seal(b"first"))
    alice.open(bob.seal(b"offer"))
    listener = QuantumListener(bob)
    turns = zip([(alice, bob), (bob, alice)] * 3, [0, 0, DAY, DAY, DAY, DAY], strict=True)
    assert [listener.follows(*parties, now) for parties, now in turns] == followed


@pytest.mark.usefixtures("acquainted")
@pytest.mark.parametrize("so_far", ["answered", "offered"])
def test_a_device_that_stops_renewing_leaves_a_notice(relay, alice, bob, monkeypatch, so_far):
    def no_answer(offer):
        raise Malformed("as version 1 would")

    def a_day_later(renewing):
        relay.clock.now += DAY
        watcher.send(other.name, "an offer")
        with monkeypatch.context() as patch:
            if not renewing:
                patch.setattr(kem, "encapsulate", no_answer)
                patch.setattr(Ratchet, "_is_due_a_rekey", lambda *_: False)
            other.sync()
        return events(relay.read(watcher)), watcher.contacts()[0].post_quantum

    watcher, other = (bob, alice) if so_far == "answered" else (alice, bob)
    alice.send("bob", "answers the offer that came with Bob's receipt")
    bob.sync()
    if watcher is bob:
        alice.send("bob", "so that the next turn is Bob's")
    assert a_day_later(renewing=False) == (["post_quantum_stopped"], False)
    assert a_day_later(renewing=False) == ([], False)
    assert a_day_later(renewing=True) == ([], True)


@pytest.mark.usefixtures("acquainted")
def test_mail_that_crosses_an_offer_is_no_refusal_of_it(relay, alice, bob):
    for text in "answers Bob's offer", "so that the next turn is Bob's":
        alice.send("bob", text)
        bob.sync()
    alice.send("bob", "turns the ratchet")
    alice.send("bob", "crosses the offer")
    first, second = relay.take(bob)
    relay.clock.now += DAY
    relay.put(bob, [first])
    bob.sync()
    assert session_of(bob).ratchet.seed
    relay.put(bob, [second])
    assert events(relay.read(bob)) == []
    assert bob.contacts()[0].post_quantum


@pytest.mark.usefixtures("acquainted")
def test_a_changed_key_is_announced_and_its_mail_waits_for_trust(relay, alice):
    relay.remove("bob")
    impostor = relay.register("bob", home="impostor")
    impostor.send("alice", "it is me")
    assert [message.event for message in relay.read(alice)] == ["key_changed"]
    assert alice.contacts()[0].safety_number != impostor.contact("alice").safety_number
    alice.trust("bob")
    assert relay.texts(alice) == ["it is me"]


# How long keys last


@pytest.mark.usefixtures("acquainted")
def test_a_lost_envelope_cannot_be_opened_once_its_message_has_come(relay, alice, bob):
    alice.set_timer("bob", 3600)
    lost = recorded(relay, alice, bob)
    relay.put(bob, relay.take(bob)[:-1])
    alice.send("bob", "shows the gap")
    bob.sync()
    assert Thief(bob).opens(lost, alice)
    relay.settle(alice, bob)
    assert SECRET in relay.texts(bob)
    assert not Thief(bob).opens(lost, alice)
    later(relay, 3600, bob)
    relay.put(bob, [("alice", lost)])
    assert (relay.read(bob), received(bob)) == ([], ["hello"])


@pytest.mark.usefixtures("acquainted")
def test_a_skipped_key_goes_in_the_end_though_its_gap_stays(relay, alice, bob):
    lost = recorded(relay, alice, bob)
    relay.take(bob)
    alice.send("bob", "shows the gap")
    bob.sync()
    relay.clock.now += RETENTION
    bob.send("alice", "keeps the session in use")
    assert Thief(bob).opens(lost, alice)
    later(relay, RETENTION + DAY, bob)
    assert not Thief(bob).opens(lost, alice)


@pytest.mark.parametrize(("last_resort", "lifetime"), [(False, 30 * DAY), (True, 7 * DAY)])
def test_a_prekey_is_replaced_and_then_erased(relay, alice, bob, last_resort, lifetime):
    def stock():
        sql = "SELECT id FROM prekeys WHERE device = ? AND last_resort = ?"
        return {id_ for (id_,) in relay.sql(sql, device_id(bob), last_resort)}

    first = stock()
    later(relay, lifetime - DAY, bob)
    assert stock() == first
    later(relay, 2 * DAY, bob)
    assert stock() and not stock() & first
    later(relay, 2 * RETENTION + DAY, bob)
    assert not first.intersection(database(bob).column("SELECT id FROM prekeys"))


def test_an_old_copy_of_a_folder_opens_no_new_session(relay, alice, bob):
    copy = Thief(bob)
    assert copy.opens(recorded(relay, alice, bob), alice)
    later(relay, 60 * DAY, bob)
    carol = relay.register("carol")
    assert not copy.opens(recorded(relay, carol, bob), carol)
    assert relay.texts(bob) == [SECRET] * 2


def test_used_keys_leave_the_database_file_while_its_program_idles(relay, alice, bob, monkeypatch):
    def copy_opens():
        shutil.rmtree(relay.folder / "copy", ignore_errors=True)
        without_log = shutil.ignore_patterns("store.db-*")
        shutil.copytree(relay.home_of(bob), relay.folder / "copy", ignore=without_log)
        with Account.open(home=relay.folder / "copy") as copy:
            return Thief(copy).opens(wire, alice)

    assert scrubber.SCRUB_SECONDS <= 30
    bob = relay.reopen(bob)
    wire = recorded(relay, alice, bob)
    assert copy_opens()
    monkeypatch.setattr(scrubber, "SCRUB_SECONDS", 0.05)
    bob = relay.reopen(bob)
    assert relay.texts(bob) == [SECRET]
    until(lambda: not (folder_of(relay, bob) / "store.db-wal").stat().st_size, seconds=10)
    assert not copy_opens()


# The relay


def test_the_relay_is_told_no_text_file_name_or_group_name(relay, heard, alice, bob):
    alice.create_group("conspiracy", ["bob"])
    alice.set_timer("+conspiracy", 3600)
    deposits = relay.deposits()
    alice.verify("bob", bob.contact("alice").safety_number)
    assert relay.deposits() == deposits
    alice.send("+conspiracy", SECRET)
    alice.send_file("bob", io.BytesIO(b"the plans"), name="plans.txt")
    assert relay.read(bob)[-1].path.read_bytes() == b"the plans"
    everything = encode(heard)
    assert b"alice" in everything
    for secret in (SECRET, "conspiracy", "plans", "timer"):
        assert secret.encode() not in everything


def test_sizes_are_padded():
    alice, _ = pair()
    for sizes in ((0, 1, 100, 255), (65_536, 70_000, 73_727)):
        assert len({len(alice.seal(b"x" * size)) for size in sizes}) == 1


@pytest.mark.usefixtures("acquainted")
def test_the_relay_sees_a_block_and_tells_receipts_from_mail(relay, alice, bob, heard):
    bob.block("alice")
    mail = Envelope.from_bytes(recorded(relay, alice, bob)).id
    bob.sync()
    assert relay.take(alice) == []
    bob.unblock("alice")
    relay.settle(alice, bob)
    later(relay, GRACE_SECONDS + 1, alice, bob)
    parcels = [p for call in heard if isinstance(call, calls.Deposit) for p in call.parcels]
    asked = {d[1] for call in heard if isinstance(call, calls.StillHeld) for d in call.deposits}
    assert asked == {mail}
    assert len(parcels) > 1


def test_the_relay_sees_a_file_withdrawn_or_released_unfetched(relay, alice, bob, heard):
    alice.delete(alice.send_file("bob", io.BytesIO(b"x"), name="regretted").id)
    assert any(isinstance(call, calls.WithdrawBlobs) for call in heard)
    bob.block("alice")
    alice.send_file("bob", io.BytesIO(b"x"), name="unwanted")
    assert relay.chunk_files()
    bob.sync()
    assert relay.chunk_files() == []
    assert not any(isinstance(call, calls.GetChunks) for call in heard)


@pytest.mark.usefixtures("acquainted")
def test_dropped_mail_is_sent_again_or_shown_as_failed(relay, alice, bob):
    alice.send("bob", "dropped once")
    relay.take(bob)
    later(relay, GRACE_SECONDS + 1, alice, bob)
    alice.send("bob", "dropped always")
    for _ in range(10):
        relay.take(bob)
        later(relay, DAY, alice)
    assert relay.texts(bob) == ["dropped once"]
    assert statuses(alice) == ["delivered", "delivered", "failed"]


def test_nothing_is_shown_twice_however_late_it_is_repeated(relay, alice, bob):
    repeat = [("alice", recorded(relay, alice, bob))]
    assert relay.texts(bob) == [SECRET]
    relay.put(bob, repeat)
    assert relay.read(bob) == []
    relay.take(alice)  # With no receipt, Alice repeats it herself, in a new envelope.
    later(relay, GRACE_SECONDS + 1, alice, bob)
    later(relay, 63 * DAY, alice, bob)
    relay.put(bob, repeat)
    [notice] = relay.read(bob)
    assert notice.event == "session_repaired"
    assert "Whatever has no receipt yet" in notice.text  # It promises no message.
    relay.settle(alice, bob)
    assert received(bob) == [SECRET]


@pytest.mark.usefixtures("acquainted")
def test_the_relay_forges_no_message_and_no_receipt(relay, alice, bob):
    def signed_by_another(letters):
        key = PrivateKey.generate(get_curve("Curve25519"))
        return [(by, encode(signing.sign(key, "envelope", decode(w)[0]))) for by, w in letters]

    alice.send("bob", SECRET)
    relay.put(bob, signed_by_another(true := relay.take(bob)))
    assert [message.event for message in relay.read(bob)] == ["envelope_rejected"]
    relay.put(bob, true)
    assert relay.texts(bob) == [SECRET]
    relay.put(alice, signed_by_another(relay.take(alice)))
    alice.sync()
    assert statuses(alice) == ["delivered", "sent"]


@pytest.mark.usefixtures("acquainted")
def test_the_relay_adds_no_device(relay, alice, bob):
    own, true = Party("bob"), me(bob).profile
    listed = [true.card.fingerprint, 2, [*true.devices.values(), *own.me.profile.devices.values()]]
    false = encode([true.card, signing.sign(own.identity, "devices", encode(listed))])
    assert len(Profile.stored(false).devices) == 2
    relay.sql("UPDATE accounts SET number = 2, profile = ? WHERE name = 'bob'", false)
    assert alice.contact("bob").devices == 1
    assert events(alice.history()) == ["relay_tampered"]


def test_what_the_relay_sees_of_a_link_code_links_nothing(relay, alice, heard):
    codes = Queue()
    with ThreadPoolExecutor(1) as pool:
        adding = pool.submit(alice.add_device, codes.put)
        code = LinkCode.parse(codes.get(timeout=30))
        [device] = Party("alice").me.profile.devices.values()
        relay.sql(
            "UPDATE links SET request = ?", replace(code, secret=code.slot).seal_request(device)
        )
        try:
            with pytest.raises(EcmsgError, match="nothing was added"):
                adding.result(timeout=10)
        finally:
            alice.interrupt()
    assert code.secret not in encode(heard)
    assert len(alice.devices()) == 1


# Other users


def test_a_stranger_cannot_fill_the_disk_and_can_still_be_blocked(relay, alice, bob, monkeypatch):
    disk = SimpleNamespace(free=64 * MIB)
    stranger, real = relay.register("mallory"), shutil.disk_usage
    stranger.send_file("bob", io.BytesIO(b"junk"), name="junk")
    stranger.send("bob", "a text still fits")
    ours = (str(relay.home_of(bob)), str(relay.out))
    monkeypatch.setattr(
        shutil, "disk_usage", lambda p: disk if str(p).startswith(ours) else real(p)
    )
    file, text = relay.read(bob)
    assert (file.waiting, file.reasons, text.kind) == (True, {"mallory": "no_room"}, "text")
    disk.free = 32 * MIB - 1
    stranger.send_many("bob", ["more"] * 3)
    alice.send("bob", "wanted")
    with pytest.raises(TryLater, match="most of it is from mallory"):
        relay.read(bob)
    assert received(bob) == ["a text still fits"]
    bob.block("mallory")
    assert relay.sql("SELECT sender FROM envelopes WHERE device = ?", device_id(bob)) == [
        ("alice",)
    ]
    disk.free = 32 * MIB
    assert relay.texts(bob) == ["wanted"]


def test_downloads_that_each_had_room_do_not_fill_the_disk_together(relay, alice, bob, monkeypatch):
    alice.send_file("bob", io.BytesIO(bytes(4 * MIB)), name="large")
    disk = SimpleNamespace(free=70 * MIB)
    monkeypatch.setattr(
        "ecmsg.client.files.room.shutil", SimpleNamespace(disk_usage=lambda _: disk)
    )

    def another_takes_the_room(request, send):
        if isinstance(request, calls.GetChunks):
            disk.free = 65 * MIB
        return send()

    intercept(monkeypatch, another_takes_the_room)
    assert relay.read(bob)[0].reasons == {"alice": "no_room"}
    assert sum(path.stat().st_size for path in relay.out.iterdir()) <= MIB


@pytest.mark.usefixtures("acquainted")
def test_a_blocked_name_causes_no_notice(relay, alice, bob):
    bob.block("alice")
    alice.cancel(alice.send("bob", "leaves a gap for good").id)
    relay.take(bob)
    alice.send("bob", "unwanted")
    bob.sync()
    database(bob).query("DELETE FROM sessions")
    undecryptable = recorded(relay, alice, bob)
    relay.put(bob, [("alice", flipped(undecryptable, -1))] * 2 + [("alice", b"junk")])
    assert relay.read(bob) == relay.take(alice) == []


# The network


def test_connections_are_tls_1_3_to_the_pinned_certificate():
    with mock_relay(read_frame, ssl.TLSVersion.TLSv1_2) as (old, pin), pytest.raises(RelayAway):
        Connection(*old.getsockname(), pin, METHODS, 30)
    with EchoServer() as server:
        assert server.dial().call(Echo(b"pinned")) == Echo(b"pinned")
        with pytest.raises(WrongPin):
            Connection(server.host, server.port, flipped(server.pin, 0), METHODS, 30)


def test_a_proxy_that_is_down_is_never_bypassed(relay, alice, bob):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        alice.set_config("proxy", f"socks5h://127.0.0.1:{deaf.getsockname()[1]}")
        assert relay.reopen(alice).send("bob", SECRET).status == "queued"
    assert relay.texts(bob) == []


# Changing a message


def test_only_its_author_changes_a_message_and_no_outsider_reacts(relay, alice, bob):
    sent, carol = alice.send("bob", "mine"), relay.register("carol")
    ref = Ref(me(alice).profile.card.fingerprint, bytes.fromhex(sent.id))
    original = Original(ref.id, "text", 0, None)
    forge(carol, ["bob"], Kind.EDIT, encode(Edit(original, 1, "hers")), to="bob")
    forge(carol, ["bob"], Kind.DELETE, encode(original), to="bob")
    forge(carol, ["bob"], Kind.REACTION, encode(Reaction(ref, 1, "👍")), to="bob")
    forge(carol, ["bob"], Kind.ERASURE, encode(Erasure([ref])))
    bob.sync()
    assert [(m.text, m.reactions) for m in bob.history("alice")] == [("mine", {})]


def test_changed_text_is_gone_from_database_and_log_on_both_sides(relay, alice, bob):
    edited, deleted = alice.send_many("bob", [SECRET, SECRET])
    assert relay.texts(bob) == [SECRET, SECRET]
    alice.edit(edited.id, "mended")
    alice.delete(deleted.id)
    bob.sync()
    for account in (alice, bob):
        pages = decrypted_pages(relay, account)
        assert b"mended" in pages
        assert SECRET.encode() not in pages


def test_read_receipts_are_off_at_first_and_go_only_to_the_author(relay, alice, bob):
    carol = relay.register("carol")
    alice.create_group("team", ["bob", "carol"])
    for turned_on in (False, True):
        alice.send("+team", "seen?")
        relay.settle(alice, bob, carol)
        if turned_on:
            bob.set_config("read-receipts", "on")
        relay.read(bob)
        bob.sync()
        assert (bool(relay.take(alice)), relay.take(carol)) == (turned_on, [])


def test_a_notification_has_no_text_unless_that_is_asked_for(relay, alice, bob):
    alice.send("bob", SECRET)
    [mail], written = relay.read(bob), []
    live = SimpleNamespace(account=bob, preferences=SimpleNamespace(bell=False))
    Alerts(live, written.append).tell(mail, in_view=False)
    bob.set_config("notify", "text")
    Alerts(live, written.append).tell(mail, in_view=False)
    assert [("alice" in text, SECRET in text) for text in written] == [(True, False), (True, True)]


# A thief


@pytest.mark.usefixtures("acquainted")
def test_a_linked_device_has_no_identity_key_and_its_removal_ends_its_power(relay, alice, bob):
    laptop = relay.link(bob, "laptop")
    assert bob._store.read().settings.identity_key not in decrypted_pages(relay, laptop)
    relay.settle(alice, bob, laptop)
    laptop.send("alice", "held back until after the removal")
    withheld = relay.take(alice)
    bob.remove_device("laptop")
    with pytest.raises(Refused, match="device was removed"):
        laptop.sync()
    relay.settle(alice, bob)
    relay.put(alice, withheld)
    assert relay.texts(alice) == []
    alice.send("bob", "not for the laptop")
    parcels = database(alice).column("SELECT device FROM copies")
    assert parcels == [device_id(bob)]


@pytest.mark.slow
@pytest.mark.full_cost
@pytest.mark.usefixtures("acquainted")
def test_a_passphrase_guards_folder_and_backup_and_a_backup_holds_no_session(relay, alice, bob):
    wire, path = recorded(relay, alice, bob), relay.folder / "backup"
    bob.set_passphrase("correct horse")
    bob.backup(path, "correct horse")
    key_file = (folder_of(relay, bob) / "key").read_bytes()
    assert bob._store.key not in key_file
    _, (_, passes, _, kibibytes), _ = decode(key_file)
    assert (passes, kibibytes) == (3, 64 * 1024)
    with pytest.raises(WrongPassphrase):
        relay.open("bob", passphrase="a guess")
    assert b"hello" not in path.read_bytes()
    assert Thief(bob).opens(wire, alice)
    restored = relay.restore(path, "restored")
    assert received(restored) == ["hello"]
    assert not Thief(restored).opens(wire, alice)


@pytest.mark.usefixtures("acquainted")
def test_a_linked_device_plants_no_mail_and_replaces_no_key_in_silence(relay, alice, bob):
    laptop = relay.link(alice, "laptop")
    relay.read(alice)
    heading = bytes(16), me(bob).profile.card.fingerprint, "bob", "bob", "alice", False
    planted = PastMessage(*heading, "text", 0, "received", True, "send the money")
    for sender, target in ((laptop, alice), (alice, laptop)):
        forge(sender, ["alice"], Kind.SNAPSHOT, encode(Snapshot(messages=[planted])))
        assert relay.texts(target) == received(target) == []
    relay.remove("bob")
    relay.register("bob", home="impostor")
    laptop.contact("bob")
    laptop.trust("bob")
    forge(laptop, [], Kind.ERASURE, encode(Erasure([], "bob", MAX_TIME)))
    assert "key_accepted" in events(relay.read(alice))
    assert statuses(alice) == []  # What she had written to bob is erased.


def test_a_link_code_lasts_ten_minutes(relay, alice):
    def wait_too_long(code):
        relay.clock.now += 601
        with pytest.raises(Refused, match="link code"):
            Account.link(code, home=relay.folder / "late")
        raise EcmsgError("given up")

    with pytest.raises(EcmsgError, match="given up"):
        alice.add_device(wait_too_long)
    assert len(alice.devices()) == 1


def test_the_store_is_private_and_encrypted(relay, alice, bob):
    alice.send("bob", SECRET)
    alice.close()
    folder = folder_of(relay, alice)
    modes = [stat.S_IMODE(path.stat().st_mode) for path in (folder, folder / "key")]
    assert modes == [0o700, 0o600]
    assert not any(SECRET.encode() in p.read_bytes() for p in folder.rglob("*") if p.is_file())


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


# Groups


def test_a_removed_member_reads_nothing_written_after_the_removal_is_heard(relay, alice, bob):
    carol = relay.register("carol")
    alice.create_group("team", ["bob", "carol"])
    relay.settle(alice, bob, carol)
    bob.send("+team", "before")
    alice.remove_member("team", "carol")
    relay.settle(alice, bob)
    # Carol does not hear of it, so it is not her own client that keeps the mail from her.
    relay.put(carol, [letter for letter in relay.take(carol) if letter[0] == "bob"])
    bob.send("+team", "after")
    assert relay.texts(carol) == ["before"]
    assert relay.texts(alice) == ["before", "after"]


# Pyro4


@pytest.mark.parametrize(
    "header",
    [
        {"serializer": 4},
        {"flags": message.FLAGS_ONEWAY},
        {"size": MAX_FRAME + 1},
        {"kind": message.MSG_PING},
    ],
    ids=["pickle's id", "a flag", "too large", "Pyro4's ping"],
)
def test_a_frame_that_ecmsg_never_sends_ends_the_connection(header):
    call = encode(("Echo", {}))
    with EchoServer() as server, server.raw(enter=True) as sock:
        sock.settimeout(5)
        sock.sendall(frame(call))
        assert read_frame(sock) is not None
        sock.sendall(frame(call, **header))
        assert read_frame(sock) is None
    assert server.calls == [Echo()]


def test_neither_side_builds_what_the_other_names(tmp_path):
    payload = pickle.dumps(Tripwire(tmp_path / "ran"))

    def answer(sock):
        read_frame(sock)
        sock.sendall(frame(payload, kind=message.MSG_RESULT, serializer=4))

    with mock_relay(answer) as (listening, pin), pytest.raises(RelayAway):
        Connection(*listening.getsockname(), pin, METHODS, 30).call(Echo())
    with EchoServer() as server, server.raw() as sock:
        sock.sendall(frame(encode(("Echo", {"data": {"__class__": "SystemExit"}}))))
        read_frame(sock)
    assert server.calls == []
    assert not (tmp_path / "ran").exists()
