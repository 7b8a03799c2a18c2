"""Two devices with a session between them, all in memory."""

from ecmsg.curves import PrivateKey, get_curve
from ecmsg.protocol import envelope, handshake
from ecmsg.protocol.envelope import Envelope
from ecmsg.protocol.handshake import LocalDevice, OwnPrekey
from ecmsg.protocol.identity import Device, Profile


class Party:
    def __init__(self, name, curve="Curve25519"):
        self.identity, key = (PrivateKey.generate(get_curve(curve)) for _ in range(2))
        profile = Profile.issue(name, self.identity, 1, [Device(key.public_key.to_bytes(), "x")])
        self.me = LocalDevice(profile, next(iter(profile.devices)), key)
        self.prekey = OwnPrekey.generate(self.me, last_resort=False)
        self.session = None

    def call(self, other):
        self.peer, other.peer = other.me, self.me
        self.session = handshake.initiate(
            self.me, other.me.profile, other.me.id, other.prekey.signed
        )

    def seal(self, plaintext, observer=None, now=0):
        self.session, sealed = envelope.seal(self.me, self.session, plaintext, now, observer)
        return sealed.wire

    def open(self, wire, now=0, observer=None):
        parsed, profile = Envelope.from_bytes(wire), self.peer.profile
        authentic = parsed.authenticate(profile.device_key(self.peer.id), observer)
        session = self.session or handshake.respond(
            self.me,
            profile.card.fingerprint,
            self.peer.id,
            self.prekey,
            parsed.header.handshake,
            observer,
        )
        self.session, plaintext = authentic.open(session, now, observer)
        return plaintext


def pair(one="Curve25519", other="Curve25519"):
    alice, bob = Party("alice", one), Party("bob", other)
    alice.call(bob)
    assert bob.open(alice.seal(b"first")) == b"first"
    return alice, bob
