"""The recorded exchange pins the bytes that are sealed, and the keys that open them."""

from msgspec.msgpack import decode

from ecmsg.protocol.envelope import Envelope
from tests.protocol import recording
from tests.protocol.second_reader import Reader


def test_the_same_chance_seals_the_same_bytes_and_they_open():
    (parties, messages), turns = recording.load(), []
    for number, message in enumerate(messages):
        draws, reader = message["draws"], recording.reader_of(parties, number)
        wire = recording.send(parties, number, lambda kind, _, draws=draws: draws[kind].pop(0))
        assert not any(draws.values())
        # All but the signature, which is hedged. Opening checks the recorded one.
        assert decode(wire)[0] == decode(message["envelope"])[0]
        assert reader.open(message["envelope"]) == recording.plaintext(number)
        assert reader.session.ratchet.root.hex() == message["root"]
        position = Envelope.from_bytes(wire).header.position
        turns.append("offer" if position.offer else "answer" if position.answer else "plain")
    assert turns == ["plain", "offer", "answer", "answer", "plain", "offer", "answer", "plain"]


def test_the_second_reader_follows_the_recording_as_bob():
    parties, messages = recording.load()
    me, prekey = parties["bob"].me, parties["bob"].prekey
    own = [prekey.signed.body, prekey.signed.signature], int.from_bytes(prekey.scalar)
    reader = Reader(me.profile.encoded, me.id, [(*own, prekey.kem_seed)])
    for number, ((sender, _), message) in enumerate(zip(recording.SCRIPT, messages, strict=True)):
        if sender == "alice":
            assert reader.open(message["envelope"])["sequence"] == number
        [ratchet], draws = reader.sessions.values(), message["draws"]
        if sender == "bob":
            [[scalar]] = draws["scalar"]
            [(seed, _)] = draws.get("offer", [(None, None)])
            [(secret, answer)] = draws.get("answer", [(None, None)])
            ratchet.sent_with(int.from_bytes(scalar), seed, answer, secret)
        assert ratchet.root.hex() == message["root"]
