import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from ecmsg import trace
from ecmsg.curves import PRIME_CURVES
from ecmsg.errors import InvalidInput, InvalidSignature, Malformed, Undecryptable
from ecmsg.protocol import handshake, signing
from ecmsg.protocol.encoding import decode, encode
from ecmsg.protocol.envelope import Envelope
from ecmsg.protocol.ratchet import MAX_SKIP, MAX_SKIPPED_KEYS, REKEY_SECONDS, Position, Ratchet
from ecmsg.protocol.signing import Signed
from tests.protocol.parties import Party, pair


@pytest.mark.parametrize("curve", PRIME_CURVES)
def test_any_two_curves_talk_on_the_prekeys_curve(curve):
    alice, bob = pair("P-256", curve)
    assert alice.open(bob.seal(b"answer")) == b"answer"
    assert bob.open(alice.seal(b"again")) == b"again"
    assert alice.session.ratchet.curve == curve


@pytest.mark.slow
@given(
    st.lists(st.tuples(st.booleans(), st.sampled_from("sssdrl"), st.integers(0, 9)), max_size=40)
)
def test_a_conversation_survives_loss_reordering_and_replay(moves):
    parties, in_flight, opened = pair(), ([], []), ([], [])
    for number, (side, move, pick) in enumerate(moves):
        queue = in_flight[side]
        if move == "s":
            queue.append((b"%d" % number, parties[not side].seal(b"%d" % number)))
        elif move == "r" and opened[side]:
            with pytest.raises(Undecryptable):
                parties[side].open(opened[side][pick % len(opened[side])])
        elif queue:
            plaintext, wire = queue.pop(pick % len(queue))
            if move == "d":
                assert parties[side].open(wire) == plaintext
                opened[side].append(wire)
    for party, queue in zip(parties, in_flight, strict=True):
        for plaintext, wire in reversed(queue):
            assert party.open(wire) == plaintext


def test_no_used_key_remains_in_the_state():
    (alice, bob), steps = pair(), []
    for sender, reader in ((bob, alice), (alice, bob), (alice, bob)):
        reader.open(sender.seal(b"x", steps.append))
    used = [step.message_key for step in steps if isinstance(step, trace.MessageKeyDerived)]
    used += [step.chain_key for step in steps if isinstance(step, trace.RatchetTurned)]
    assert len(used) == 5
    state = encode(alice.session) + encode(bob.session)
    assert not any(key in state for key in [*used, bob.prekey.scalar])


def test_the_same_state_twice_repeats_no_nonce():
    (alice, _), steps = pair(), []
    before = alice.session
    for _ in range(2):
        alice.session = before
        alice.seal(b"same", steps.append)
    assert len({step.nonce for step in steps if isinstance(step, trace.CipherUsed)}) == 2


def test_another_key_cannot_sign_an_envelope():
    alice, bob = pair()
    body = decode(alice.seal(b"x"), Signed).body
    with pytest.raises(InvalidSignature):
        bob.open(encode(signing.sign(bob.me.key, "envelope", body)))
    with pytest.raises(InvalidSignature):
        bob.open(encode(signing.sign(alice.me.key, "prekey", body)))


def test_a_second_signature_gives_the_same_id():
    alice, _ = pair()
    wire = alice.seal(b"x")
    again = encode(signing.sign(alice.me.key, "envelope", decode(wire, Signed).body))
    assert again != wire
    assert Envelope.from_bytes(again).id == Envelope.from_bytes(wire).id


def _skip(party, count):
    ratchet = party.session.ratchet
    for _ in range(count):
        ratchet, _, _ = ratchet.next_sending_key(0)
    party.session = replace(party.session, ratchet=ratchet)


def test_the_bounds_on_skipped_keys():
    alice, bob = pair()
    for _ in range(3):
        _skip(alice, MAX_SKIP)
        assert bob.open(alice.seal(b"far")) == b"far"
    assert len(bob.session.ratchet.skipped) == MAX_SKIPPED_KEYS
    _skip(alice, MAX_SKIP + 1)
    with pytest.raises(Undecryptable, match="ahead"):
        bob.open(alice.seal(b"too far"))


def test_skipped_keys_are_forgotten_by_age():
    alice, bob = pair()
    old, _, young = alice.seal(b"old"), bob.open(alice.seal(b"x"), now=10), alice.seal(b"young")
    bob.open(alice.seal(b"x"), now=20)
    bob.session = replace(bob.session, ratchet=bob.session.ratchet.forgetting(before=15))
    assert bob.open(young) == b"young"
    with pytest.raises(Undecryptable):
        bob.open(old)


@pytest.mark.parametrize("point", [b"\x02" + bytes(32), b"\x02" + (2).to_bytes(32), b"\x00"])
def test_a_small_order_or_off_curve_ratchet_key_is_refused(point):
    alice, _ = pair()
    with pytest.raises(InvalidInput, match=r"(?i)point|infinity|order"):
        alice.session.ratchet.receiving_key(Position(point, 0, 0), 0)


def test_a_prekey_must_be_signed_by_and_for_the_device():
    alice, bob, carol = Party("alice"), Party("bob"), Party("carol")
    with pytest.raises(InvalidSignature):
        handshake.initiate(alice.me, bob.me.profile, bob.me.id, carol.prekey.signed)
    borrowed = signing.sign(bob.me.key, "prekey", carol.prekey.signed.body)
    with pytest.raises(Malformed):
        handshake.initiate(alice.me, bob.me.profile, bob.me.id, borrowed)


def test_the_handshake_rides_until_it_is_answered():
    alice, bob = pair()
    assert Envelope.from_bytes(alice.seal(b"x")).header.handshake
    alice.open(bob.seal(b"x"))
    assert Envelope.from_bytes(alice.seal(b"x")).header.handshake is None


def test_the_trace_is_of_the_real_envelope_and_prints_no_secret():
    (alice, bob), sent, got = pair("P-256"), [], []
    wire = alice.seal(b"traced", sent.append)
    bob.open(wire, observer=got.append)
    made = next(step for step in sent if isinstance(step, trace.SignatureMade))
    checked = next(step for step in got if isinstance(step, trace.SignatureChecked))
    assert (checked.e, checked.r, checked.v) == (made.e, made.r, made.r)
    assert made.r.to_bytes(32) + made.s.to_bytes(32) in wire
    key = next(step.message_key for step in sent if isinstance(step, trace.MessageKeyDerived))
    printed = repr([sent, got, alice.session, bob.prekey, bob.me])
    for secret in (key, alice.session.ratchet.root, bob.prekey.scalar, bob.me.key.export_scalar()):
        assert repr(secret) not in printed
        assert str(int.from_bytes(secret)) not in printed


@pytest.mark.parametrize(
    "turn",
    [{}, {"own_scalar": b"\x01", "their_key": b"\x02"}, {"own_scalar": bytes(32)}],
    ids=["nobody's", "both sides'", "with a key of zero"],
)
def test_a_ratchet_whose_turn_is_damaged_cannot_be_made(turn):
    with pytest.raises(ValueError, match="the ratchet"):
        Ratchet("P-256", bytes(32), **turn)


def test_the_ratchet_gives_no_key_for_a_place_that_it_has_passed():
    alice, bob = pair()
    wire = alice.seal(b"once")
    bob.open(wire)
    with pytest.raises(Undecryptable, match="used and erased"):
        bob.session.ratchet.receiving_key(Envelope.from_bytes(wire).header.position, 0)


def test_late_envelopes_of_two_chains_each_find_their_own_key():
    alice, bob = pair()
    late = []
    for text in (b"first", b"second"):
        alice.open(bob.seal(b"your turn"))
        late.append(alice.seal(text))
        bob.open(alice.seal(b"overtakes it"))
    assert [bob.open(wire) for wire in reversed(late)] == [b"second", b"first"]


def test_an_offer_starts_the_count_to_the_next_and_is_answered_once():
    alice, bob = pair()
    alice.open(bob.seal(b"your turn"))
    alice.session = replace(alice.session, ratchet=replace(alice.session.ratchet, their_offer=None))
    first, second = (alice.seal(b"with an offer", now=REKEY_SECONDS) for _ in range(2))
    assert (alice.session.ratchet.rekeyed_at, alice.session.ratchet.since_rekey) == (
        REKEY_SECONDS,
        2,
    )
    bob.open(first)
    bob.seal(b"the answer")
    bob.open(second)
    assert bob.session.ratchet.their_offer is None
