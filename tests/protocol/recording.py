"""An exchange with hybrid turns, and all the chance that went into it. Its keys are throwaways.

Only for a deliberate change of format: python -m tests.protocol.recording
"""

import json
import secrets
from collections import defaultdict
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

from ecmsg.curves import PrivateKey, get_curve
from ecmsg.protocol import kem, symmetric
from ecmsg.protocol.encoding import decode, encode
from ecmsg.protocol.handshake import LocalDevice, OwnPrekey
from ecmsg.protocol.identity import Profile
from tests.protocol.parties import Party
from tests.support.world import DAY

PATH = Path(__file__).with_name("hybrid_exchange.json")
CURVE = "P-256"
# Who sends, and when. Bob offers and Alice answers; a day later it is the other way round.
SCRIPT = [
    *[("alice", 0), ("bob", 0), ("alice", 0), ("alice", 0), ("bob", 0)],
    *[("alice", DAY), ("bob", DAY), ("alice", DAY)],
]


@contextmanager
def chance(draw):
    """Pass each random value through `draw(kind, make)`, but for the hedge of a signature."""
    generate, offer, encapsulate = PrivateKey.generate, kem.generate, kem.encapsulate

    def key(curve):
        [scalar] = draw("scalar", lambda: [generate(curve).export_scalar()])
        return PrivateKey.from_scalar(curve, scalar)

    def nonce(size):
        return draw("nonce", lambda: [secrets.token_bytes(size)])[0]

    with (
        patch.object(PrivateKey, "generate", key),
        patch.object(kem, "generate", lambda: draw("offer", offer)),
        patch.object(kem, "encapsulate", lambda to: draw("answer", lambda: encapsulate(to))),
        patch.object(symmetric, "secrets", SimpleNamespace(token_bytes=nonce)),
    ):
        yield


def plaintext(number):
    return encode({"sequence": number})


def load():
    """The two parties before they met, and each message's `envelope` and `draws`."""
    record, parties = json.loads(PATH.read_text()), {}
    for name, values in record["parties"].items():
        profile, scalar, prekey = map(bytes.fromhex, values)
        party, profile = Party(name, CURVE), Profile.verify(profile)
        key = PrivateKey.from_scalar(get_curve(CURVE), scalar)
        party.me = LocalDevice(profile, next(iter(profile.devices)), key)
        party.prekey, parties[name] = decode(prekey, OwnPrekey), party
    for message in record["messages"]:
        message["envelope"] = bytes.fromhex(message["envelope"])
        for made in message["draws"].values():
            made[:] = [list(map(bytes.fromhex, values)) for values in made]
    return parties, record["messages"]


def send(parties, number, draw):
    name, now = SCRIPT[number]
    with chance(draw):
        if number == 0:
            parties["alice"].call(parties["bob"])
        return parties[name].seal(plaintext(number), now=now)


def reader_of(parties, number):
    return parties["bob" if SCRIPT[number][0] == "alice" else "alice"]


def _record_message(parties, number):
    draws = defaultdict(list)

    def draw(kind, make):
        draws[kind].append(make())
        return draws[kind][-1]

    wire, reader = send(parties, number, draw), reader_of(parties, number)
    reader.open(wire)
    return {"draws": draws, "envelope": wire, "root": reader.session.ratchet.root}


def record():
    parties = {name: Party(name, CURVE) for name in ("alice", "bob")}
    keys = {
        name: [party.me.profile.encoded, party.me.key.export_scalar(), encode(party.prekey)]
        for name, party in parties.items()
    }
    messages = [_record_message(parties, number) for number in range(len(SCRIPT))]
    whole = {"parties": keys, "messages": messages}
    PATH.write_text(json.dumps(whole, default=bytes.hex, indent=1) + "\n")


if __name__ == "__main__":
    record()
