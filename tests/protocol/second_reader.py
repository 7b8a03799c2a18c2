"""A recipient on P-256, written from docs/protocol.md and sharing no code with ecmsg.

The curve, HKDF and ML-KEM are OpenSSL's. MessagePack is decoded without types.
"""

import hashlib
import hmac
import sys
from copy import copy
from dataclasses import dataclass, field

from blake3 import blake3
from Crypto.Cipher import AES
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric import ec, mlkem
from cryptography.hazmat.primitives.asymmetric.utils import encode_dss_signature
from cryptography.hazmat.primitives.hashes import SHA512
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from msgspec.msgpack import decode

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

CURVE = ec.SECP256R1()
CHUNK = 2**20
MAX_SKIP = 1000
KEM_CIPHERTEXT = 1088
PACKET_DEFAULTS = {"contents": [], "receipts": []}
CONTENT_DEFAULTS = {"to": None, "group": None, "epoch": 0, "timer": 0, "silent": False}


class Rejected(Exception):
    pass


def require(condition, what):
    if not condition:
        raise Rejected(what)


# Notation


def labelled(label, *parts):
    parts = [p.encode() if isinstance(p, str) else p for p in ("ecmsg/1/" + label, *parts)]
    return b"".join(len(part).to_bytes(4) + part for part in parts)


def digest(label, *parts):
    return hashlib.sha256(labelled(label, *parts)).digest()


def kdf(secret, salt, label):
    both = HKDF(SHA512(), 64, salt, labelled(label)).derive(secret)
    return both[:32], both[32:]


def unbox(key, box, associated):
    cipher = AES.new(key, AES.MODE_EAX, nonce=box[:16], mac_len=16)
    cipher.update(associated)
    try:
        return cipher.decrypt_and_verify(box[16:-16], box[-16:])
    except ValueError:
        raise Rejected("tag") from None


def point(encoded):
    require(len(encoded) == 33, "compressed point")
    return ec.EllipticCurvePublicKey.from_encoded_point(CURVE, encoded)


def verified(key, label, signed):
    body, signature = signed[:2]
    require(len(signature) == 64, "signature")
    der = encode_dss_signature(int.from_bytes(signature[:32]), int.from_bytes(signature[32:]))
    try:
        point(key).verify(der, labelled(label, body), ec.ECDSA(SHA512()))
    except InvalidSignature:
        raise Rejected("signature") from None
    return body


def dh(scalar, public):
    return ec.derive_private_key(scalar, CURVE).exchange(ec.ECDH(), point(public))


def padded_length(length):
    step = max(256, 2 ** ((length + 1).bit_length() - 4))
    return -(-(length + 1) // step) * step


def unpad(padded):
    data = padded.rstrip(b"\0")
    require(data.endswith(b"\x80") and len(padded) == padded_length(len(data) - 1), "padding")
    return data[:-1]


# Identity


class Profile:
    def __init__(self, encoded):
        card, signed = decode(encoded)[:2]
        self.name, curve, identity_key = card[:3]
        require(curve == "P-256", "curve")
        self.fingerprint = digest("card", self.name, curve, identity_key)
        owner, self.number, devices = decode(verified(identity_key, "devices", signed))[:3]
        require(owner == self.fingerprint, "device list")
        self.devices = {digest("device", owner, key)[:16]: key for key, *_ in devices}


def safety_number(*fingerprints):
    hashes = (hashlib.sha512(labelled("safety number", f)).digest() for f in sorted(fingerprints))
    numbers = (int.from_bytes(h[at : at + 5]) for h in hashes for at in range(0, 30, 5))
    return " ".join(f"{number % 100_000:05}" for number in numbers)


def group_id(roster):
    creator, nonce = decode(roster)[:2]
    return digest("group", creator, nonce)[:16]


def envelope_id(envelope):
    return digest("envelope id", decode(envelope)[0])[:16]


# Sessions


def turn(root, shared, offer, answer, kem_secret):
    """The next root and chain."""
    if answer is None:
        return kdf(shared, root, "ratchet")
    return kdf(shared + kem_secret + digest("rekey", offer, answer), root, "hybrid ratchet")


@dataclass
class Ratchet:
    """The receiving half. The reader never sends, so it is told each secret that its owner made."""

    root: bytes
    own: int | None
    theirs: bytes | None = None
    chain: bytes = b""
    index: int = 0
    skipped: dict = field(default_factory=dict)
    own_offer: mlkem.MLKEM768PrivateKey | None = None
    their_offer: bytes | None = None

    def sent_with(self, scalar, seed=None, answer=None, kem_secret=None):
        """Its owner turned: offering the key of `seed`, and answering with `kem_secret`."""
        self.own = scalar
        self.own_offer = seed and mlkem.MLKEM768PrivateKey.from_seed_bytes(seed)
        shared = dh(scalar, self.theirs)
        self.root, _ = turn(self.root, shared, self.their_offer, answer, kem_secret)

    def received_turn(self, key, offer, answer):
        answered = kem_secret = None
        if answer is not None:
            require(self.own_offer is not None and len(answer) == KEM_CIPHERTEXT, "answer")
            answered = self.own_offer.public_key().public_bytes_raw()
            kem_secret = self.own_offer.decapsulate(answer)
        self.root, self.chain = turn(self.root, dh(self.own, key), answered, answer, kem_secret)
        self.own = self.own_offer = None
        self.theirs, self.their_offer, self.index = key, offer, 0

    def skip_to(self, end):
        require(end - self.index <= MAX_SKIP, "gap")
        for index in range(self.index, end):
            both = hmac.digest(self.chain, labelled("chain"), "sha512")
            self.chain, self.index = both[:32], index + 1
            self.skipped = {**self.skipped, (self.theirs, index): both[32:]}

    def after(self, position):
        """The message key, and the state to keep if the message authenticates."""
        key, previous, index, offer, answer = [*position, None, None][:5]
        state = copy(self)
        if (key, index) not in state.skipped:
            if key != state.theirs:
                require(state.own is not None, "turn")
                state.skip_to(previous if state.theirs else 0)
                state.received_turn(key, offer, answer)
            require(index >= state.index, "used key")
            state.skip_to(index + 1)
        state.skipped = dict(state.skipped)
        return state.skipped.pop((key, index)), state


class Reader:
    """`prekeys` are triples of a signed prekey, its ECDH scalar and its ML-KEM seed."""

    def __init__(self, profile, device, prekeys):
        self.profile, self.device = Profile(profile), device
        self.pins, self.sessions, self.prekeys = {}, {}, {}
        for signed, scalar, seed in prekeys:
            body = verified(self.profile.devices[device], "prekey", signed)
            prekey_id, owner, _, _, kem_key = decode(body)[:5]
            kem = mlkem.MLKEM768PrivateKey.from_seed_bytes(seed)
            require(owner == device and kem.public_key().public_bytes_raw() == kem_key, "prekey")
            self.prekeys[prekey_id] = body, scalar, kem

    def _accept(self, sender, device, session, handshake):
        _, prekey_id, ephemeral, ciphertext = handshake[:4]
        body, scalar, kem = self.prekeys[prekey_id]
        parties = sender.fingerprint, device, self.profile.fingerprint, self.device
        transcript = digest("handshake", *parties, body, ephemeral, ciphertext)
        require(transcript[:16] == session, "session id")
        root, _ = kdf(dh(scalar, ephemeral) + kem.decapsulate(ciphertext), transcript, "root")
        return Ratchet(root, scalar)

    def open(self, envelope):
        """The packet, with its contents decoded, by their sequence numbers."""
        signed = decode(envelope)
        header, box = decode(signed[0])[:2]
        version, name, device, recipient, session, handshake, position = decode(header)[:7]
        require(version == 1 and recipient == self.device, "address")
        sender = self.pins.get(name) or Profile(handshake[0])
        require(sender.name == name and device in sender.devices, "sender")
        verified(sender.devices[device], "envelope", signed)
        ratchet = self.sessions.get(session) or self._accept(sender, device, session, handshake)
        key, ratchet = ratchet.after(position)
        packet = PACKET_DEFAULTS | decode(unpad(unbox(key, box, labelled("message", header))))
        self.pins[name], self.sessions[session] = sender, ratchet
        packet["contents"] = {
            sequence: CONTENT_DEFAULTS | decode(content) for sequence, content in packet["contents"]
        }
        return packet


# Files


def stream_length(length):
    """With its padding."""
    bits = length.bit_length()
    padme = 2 ** (bits - 1 - (bits - 1).bit_length())
    step = padme if length > CHUNK else max(256, 2 ** (bits - 4))
    return max(256, -(-length // step) * step)


def read_file(body, chunks):
    _, key, _, size, file_hash, _, _, framed = decode(body)[:8]
    require(framed, "the form before 2.0")
    chunk_key, nonce_key = kdf(key, b"", "stream keys")
    stream = b""
    for index, chunk in enumerate(chunks):
        require(len(stream) == index * CHUNK, "chunk lengths")
        stream += unbox(chunk_key, chunk, labelled("stream chunk", index.to_bytes(8)))
        # A reader need not check this, but the page says how a sender makes it.
        require(chunk[:16] == blake3(stream, key=nonce_key).digest(16), "nonce")
    data, at = b"", 0
    while wanted := min(CHUNK, size - len(data)):
        length = int.from_bytes(stream[at : at + 4])
        require(length < wanted, "frame length")
        frame = stream[at + 4 : at + 4 + (length or wanted)]
        block = zstd.decompress(frame) if length else frame
        require(len(block) == wanted, "block length")
        data, at = data + block, at + 4 + len(frame)
    require(stream[at:] == bytes(stream_length(at) - at), "padding")
    require(blake3(data).digest() == file_hash, "hash")
    return data


def read_folder(stream):
    """Each entry's path, as a tuple of names, with its kind, time and contents."""
    at = 4 + int.from_bytes(stream[:4])
    paths, tree = [()], {}
    for parent, name, kind, size, modified, *_ in decode(stream[4:at])[0]:
        paths.append((*paths[parent], name))
        tree[paths[-1]] = kind, modified, stream[at : at + size]
        at += size
    require(at == len(stream), "folder length")
    return tree
