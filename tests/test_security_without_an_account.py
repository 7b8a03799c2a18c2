"""Each promise of "Tokens and shares" in docs/security.md, in the page's order."""

import io
import logging
import os
from contextlib import closing, suppress

import pytest
from msgspec.msgpack import encode
from msgspec.structs import replace

from ecmsg.client import Account, TokenSender
from ecmsg.client.sync.connection import RelayConnection
from ecmsg.client.sync.token_posting import Outgoing
from ecmsg.errors import EcmsgError, KeyChanged, Refused, Undecryptable
from ecmsg.protocol import calls, files, shares, stream, symmetric
from ecmsg.protocol.amendments import Original
from ecmsg.protocol.content import Content, Kind
from ecmsg.protocol.encoding import labelled
from ecmsg.protocol.envelope import Envelope
from ecmsg.protocol.handshake import LocalDevice
from ecmsg.protocol.identity import Profile, new_identity
from ecmsg.protocol.shares import Descriptor, ShareCode
from ecmsg.protocol.tokens import Recipient, TokenCode
from ecmsg.server import backup
from ecmsg.server.storage import Location
from tests.server.devices import new_id
from tests.support.world import DAY, device_id, events, flipped, intercept, me

SECRET = "the eagle lands at dawn"


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr("ecmsg.client.sync.flow.timeout", lambda: 0)


@pytest.fixture
def alice(relay):
    return relay.register("alice")


@pytest.fixture
def bob(relay):
    return relay.register("bob")


@pytest.fixture
def token(alice, bob):
    return alice.create_token("ci", ["bob"]).token


def refusal(attempt, *arguments, **options):
    with pytest.raises(EcmsgError) as caught:
        attempt(*arguments, **options)
    return caught.value.code


def read_uncounted(typed):
    """Return a share's stream, as a program would that never has it counted."""
    code = ShareCode.parse(typed)
    with closing(RelayConnection(code.address, None)) as line:
        offer = code.open(line.call(calls.OpenShare(code.proof, new_id())).descriptor).offer
        buffer = memoryview(bytearray(files.SEALED_CHUNK_SIZE))
        return opened(offer, next(line.get(calls.GetChunks(offer.blob, 0, 1), buffer)))


def opened(offer, chunk):
    return b"".join(stream.Unpacker(offer, stream.Place()).take(chunk))


def test_the_relay_can_drop_a_tokens_mail_unnoticed_but_not_forge_or_replay_it(relay, bob, token):
    for text in ("dropped", "kept"):
        Account.send_with_token(token, "bob", text)
    _, (sender, wire) = relay.take(bob)
    relay.put(bob, [(sender, wire), (sender, wire)])
    assert [message.text for message in relay.read(bob)] == ["kept"]
    relay.put(bob, [(sender, flipped(wire, len(wire) - 100))])
    assert events(relay.read(bob)) == ["envelope_rejected"]


def test_a_tokens_envelope_opens_until_the_last_resort_prekey_is_erased(relay, bob, token):
    def a_thief_reads():
        relay.copy_home(bob, "stolen")
        with relay.open("bob", home="stolen") as thief:
            relay.put(thief, recorded)
            return relay.texts(thief)

    Account.send_with_token(token, "bob", SECRET)
    recorded = relay.take(bob)
    relay.clock.now += 8 * DAY
    bob.sync()
    assert a_thief_reads() == [SECRET]
    bob = relay.open("bob")
    relay.clock.now += 61 * DAY
    bob.sync()
    assert a_thief_reads() == []


def test_the_relay_can_hide_a_removal_only_from_a_token_that_is_older(
    relay, alice, bob, monkeypatch
):
    laptop = relay.link(bob, "laptop")
    older, listed = alice.create_token("older", ["bob"]).token, me(bob).profile
    bob.remove_device(device_id(laptop).hex())
    newer = alice.create_token("newer", ["bob"]).token

    def lie(request, send):
        return calls.Profiles([listed.encoded]) if isinstance(request, calls.LookUp) else send()

    intercept(monkeypatch, lie)
    with TokenSender(older) as sender:
        assert device_id(laptop) in sender._poster.profile_of(sender._code.recipients[0]).devices
    assert refusal(Account.send_with_token, newer, "bob", SECRET) == "stale"


def test_a_restored_relay_honours_a_revoked_token_until_its_owner_logs_in(
    relay, alice, bob, token, tmp_path
):
    code = alice.share(SECRET).code
    backup.write(Location(tmp_path / "relay"), tmp_path / "relay.zip")
    alice.revoke_token("ci")
    Account.get(code)
    later = alice.create_token("later", ["bob"]).token, alice.share("later").code
    backup.restore(Location(tmp_path / "restored"), tmp_path / "relay.zip")
    relay.start(data="restored")
    Account.send_with_token(token, "bob", "revived")
    assert (relay.texts(bob), refusal(Account.get, code)) == (["revived"], "share_unknown")
    alice.sync()
    assert refusal(Account.send_with_token, token, "bob", "hi") == "token_revoked"
    assert refusal(Account.send_with_token, later[0], "bob", "hi") == "token_unknown"
    assert refusal(Account.get, later[1]) == "share_unknown"


def test_a_thief_writes_only_as_the_token_to_its_recipients_until_it_is_revoked(
    relay, alice, bob, token, monkeypatch
):
    carol = relay.register("carol")
    [first] = Account.send_with_token(token, "bob", "the truth")
    widened = replace(
        TokenCode.parse(token),
        recipients=[Recipient("carol", me(carol).profile.card.fingerprint, 1)],
    )
    assert refusal(Account.send_with_token, widened.export(), "carol", "hi") == "forbidden"
    with TokenSender(token) as thief:
        assert refusal(thief._connector.call, calls.Fetch()) == "forbidden"
        original = encode(Original(bytes.fromhex(first.id), "text", 1, None))
        deletion = Outgoing(Content(new_id(), Kind.DELETE, 1, original, to="bob"))
        thief._poster.post(thief._code.recipients[0], [deletion])
        # As an account of the token's name, it would get past a block of its owner.
        ownerless, key, _ = new_identity("alice.ci", thief._connector.me.key.curve)
        thief._connector.me = LocalDevice(ownerless, next(iter(ownerless.devices)), key)
        assert refusal(thief.send, "bob", "as an account") == "forbidden"
        thief._connector.me = replace(thief._connector.me, profile=me(alice).profile)
        assert refusal(thief.send, "bob", "as its owner") == "forbidden"
        monkeypatch.setattr("ecmsg.server.tokens._poses_as_another", lambda *_: False)
        thief.send("bob", "as its owner, with the relay's help")
    got = relay.read(bob)
    assert (got[0].text, events(got), len(got)) == ("the truth", ["envelope_rejected"], 2)
    alice.revoke_token("ci")
    assert refusal(Account.send_with_token, token, "bob", "late") == "token_revoked"


def test_a_thief_cannot_swap_a_file_that_still_waits(relay, bob, token, monkeypatch):
    monkeypatch.setattr(TokenSender, "_id", lambda *_: bytes(16))
    for contents in (b"the true build", b"the thief's build"):
        Account.send_with_token(token, "bob", file=io.BytesIO(contents), name="build", id="41")
    [message] = relay.read(bob)
    assert message.path.read_bytes() == b"the true build"
    assert relay.chunk_files() == []


@pytest.mark.parametrize("kind", ["token", "share", "device"])
def test_a_connection_gives_up_its_seat_soon_after_its_right_has_ended(relay, alice, token, kind):
    if kind == "token":
        line, end = TokenSender(token)._connector.connection(), lambda: alice.revoke_token("ci")
    elif kind == "share":
        code = ShareCode.parse(alice.share("text").code)
        line, end = RelayConnection(code.address, None), lambda: alice.revoke_share(code.id.hex())
        line.call(calls.OpenShare(code.proof, new_id()))
    else:
        laptop = relay.link(alice, "laptop")
        line, end = (
            laptop._uplink.connection(),
            lambda: alice.remove_device(device_id(laptop).hex()),
        )

    def stay_for_a_minute():
        relay.clock.now += 60
        for _ in range(2):
            with suppress(Refused):
                line.say_hello()

    with closing(line):
        stay_for_a_minute()
        end()
        assert refusal(stay_for_a_minute) == "relay_away"


def test_a_thief_crowds_out_files_and_other_tokens_but_not_the_owners_texts(
    relay, alice, bob, token
):
    other = alice.create_token("other", ["bob"]).token
    relay.start("mailbox-envelopes=1", "blob-quota=64KiB")
    Account.send_with_token(token, "bob", file=io.BytesIO(b"junk"), name="junk")
    assert refusal(Account.send_with_token, other, "bob", "hi") == "mailbox_full"
    assert refusal(alice.share, "text") == "quota_exceeded"
    assert alice.send("bob", "mine").status == "sent"
    alice.revoke_token("ci", discard=True)
    assert alice.share("text").state == "active"


def test_a_reader_gets_a_signature_but_neither_the_key_nor_the_other_recipients(relay, alice, bob):
    carol = relay.register("carol")
    token = alice.create_token("ci", ["bob", "carol"]).token
    Account.send_with_token(token, "bob", "signed")
    [(_, wire)] = relay.take(bob)
    envelope = Envelope.from_bytes(wire)
    profile = Profile.verify(envelope.header.handshake.profile)
    envelope.authenticate(profile.device_key(envelope.header.sender_device))
    assert profile.token_owner() == me(alice).profile.card
    for hidden in (TokenCode.parse(token).device_key, b"carol", me(carol).profile.card.fingerprint):
        assert hidden not in wire


def test_a_code_opens_nothing_uncounted(alice):
    file, text = alice.share(file=io.BytesIO(SECRET.encode()), name="a"), alice.share(SECRET)
    assert [refusal(read_uncounted, share.code) for share in (file, text)] == ["forbidden"] * 2
    assert [(share.opened, share.fetched) for share in alice.shares()] == [(1, 0), (1, 0)]


def test_a_code_opens_a_recorded_copy_but_cannot_change_the_contents(relay, alice):
    share = alice.share(file=io.BytesIO(SECRET.encode()), name="a")
    code, [(box,)] = (
        ShareCode.parse(share.code),
        relay.database.query("SELECT descriptor FROM shares"),
    )
    offer, [blob] = code.open(box).offer, relay.chunk_files()
    [forged] = stream.sealed(offer.key, stream.packed([SECRET.upper().encode()], compress=False))
    assert opened(offer, forged) == SECRET.upper().encode()
    recorded = blob.read_bytes()[: len(forged)]
    blob.write_bytes(forged)
    assert refusal(Account.get, share.code, out=io.BytesIO()) == "file_damaged"
    rehashed = symmetric.pad(encode(Descriptor(replace(offer, hash=bytes(32)), False)))
    with pytest.raises(Undecryptable):
        code.open(symmetric.encrypt(code._keys()[1], rehashed, labelled("share")))
    alice.revoke_share(share.id)
    assert opened(offer, recorded) == SECRET.encode()


def test_guesses_are_slow_and_use_nothing_up(relay, alice):
    code = ShareCode.parse(alice.share(SECRET).code)
    with closing(RelayConnection(code.address, None)) as line:
        guesses = (calls.OpenShare(os.urandom(32), new_id()) for _ in range(121))
        answers = [refusal(line.call, guess) for guess in guesses]
    assert answers == ["share_unknown"] * 120 + ["rate_limited"]
    relay.clock.now += 1
    assert (len(code.secret), Account.get(code.export()).text) == (16, SECRET)


def test_the_relay_is_told_no_name_contents_or_secret_and_logs_none(
    relay, alice, bob, monkeypatch, caplog
):
    heard = []
    caplog.set_level(logging.DEBUG)
    intercept(monkeypatch, lambda request, send: heard.append(encode(request)) or send())
    token = alice.create_token("ci", ["bob"]).token
    Account.send_with_token(token, "bob", SECRET, file=io.BytesIO(b"x"), name="plans.pdf")
    codes = (
        alice.share(SECRET).code,
        alice.share(file=io.BytesIO(SECRET.encode()), name="plans.pdf").code,
    )
    for code in codes:
        Account.get(code, out=io.BytesIO())
    secrets = [ShareCode.parse(code).secret for code in codes]
    for hidden in (SECRET.encode(), b"plans", TokenCode.parse(token).device_key, *secrets):
        assert hidden not in b"".join(heard)
    assert "alice.ci" in caplog.text
    assert not any(text[-40:-10] in caplog.text for text in (token, *codes))
    assert len(shares.seal_label(bytes(32), "")) == len(shares.seal_label(bytes(32), "plans.pdf"))


def test_the_relay_cannot_put_another_key_in_place_of_a_recipient(relay, token):
    relay.remove("bob")
    impostor = relay.register("bob", home="impostor")
    with pytest.raises(KeyChanged):
        Account.send_with_token(token, "bob", SECRET)
    assert relay.take(impostor) == []
