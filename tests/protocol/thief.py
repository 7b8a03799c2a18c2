"""What copied keys can open, with none of an account's checks in the way."""

from contextlib import suppress
from unittest.mock import patch

from ecmsg import trace
from ecmsg.errors import Undecryptable
from ecmsg.protocol import handshake, kem, ratchet
from ecmsg.protocol.encoding import decode
from ecmsg.protocol.envelope import Envelope
from ecmsg.protocol.handshake import OwnPrekey, Session
from ecmsg.protocol.ratchet import Ratchet
from tests.support.world import database, me


class Thief:
    """Holds the sessions and prekeys that an account has at this moment."""

    def __init__(self, account):
        column, self._me = database(account).column, me(account)
        self._sessions = [decode(s, Session) for s in column("SELECT state FROM sessions")]
        self._prekeys = [decode(s, OwnPrekey) for s in column("SELECT secret FROM prekeys")]

    def opens(self, wire, sender):
        author, parsed = me(sender), Envelope.from_bytes(wire)
        greeting, fingerprint = parsed.header.handshake, author.profile.card.fingerprint
        begun = [
            handshake.respond(self._me, fingerprint, author.id, prekey, greeting)
            for prekey in self._prekeys
            if greeting and prekey.id == greeting.prekey_id
        ]
        authentic = parsed.authenticate(author.key.public_key)
        for session in self._sessions + begun:
            with suppress(Undecryptable):
                authentic.open(session, 0)
                return True
        return False


class QuantumListener:
    """Has copied a party's session, and is handed the ECDH secret of every later turn."""

    def __init__(self, party):
        copied = party.session.ratchet
        self._curve, self._root, self._offer = copied.curve, copied.root, copied.offer
        self._seed = copied.seed or kem.generate()[0]

    def follows(self, sender, reader, now):
        """Let `sender` take a turn. Does the listener come to its message key?"""
        steps = []
        wire = sender.seal(b"secret", steps.append, now)
        assert reader.open(wire, now) == b"secret"
        by_type = {type(step): step for step in steps}
        position = Envelope.from_bytes(wire).header.position
        state = Ratchet(
            self._curve, self._root, b"\1".rjust(32, b"\0"), offer=self._offer, seed=self._seed
        )
        with patch.object(ratchet, "agree", lambda *_: by_type[trace.KeysAgreed].shared_secret):
            state, key = state.receiving_key(position, now)
        self._root, self._offer = state.root, position.offer
        return key == by_type[trace.MessageKeyDerived].message_key
