"""Signed prekeys, and the ECDH + ML-KEM-768 agreement that opens a session."""

import secrets
from functools import lru_cache
from typing import Self

from msgspec import Struct
from msgspec.structs import replace

from ecmsg.curves import PrivateKey, PublicKey, get_curve
from ecmsg.errors import Malformed
from ecmsg.protocol import kem, signing
from ecmsg.protocol.encoding import ID_SIZE, Id, PointBytes, Record, decode, encode
from ecmsg.protocol.identity import Profile, ProfileBytes
from ecmsg.protocol.ratchet import Ratchet, Secret, agree
from ecmsg.protocol.signing import Signed
from ecmsg.protocol.symmetric import derive_pair, digest
from ecmsg.trace import KemUsed, Observer, PrekeyUsed, RootDerived


class LocalDevice(Struct, frozen=True):
    """This device: its account's profile and its own signing key."""

    profile: Profile
    id: bytes
    key: PrivateKey


class _Prekey(Record, frozen=True):
    id: Id
    device: Id
    last_resort: bool
    ecdh_key: PointBytes
    kem_key: kem.Key


class OwnPrekey(Secret, frozen=True):
    id: bytes
    last_resort: bool
    scalar: bytes
    kem_seed: kem.Seed
    signed: Signed

    @classmethod
    def generate(cls, owner: LocalDevice, *, last_resort: bool) -> Self:
        prekey_id = secrets.token_bytes(ID_SIZE)
        ecdh, (seed, kem_key) = PrivateKey.generate(owner.key.curve), kem.generate()
        body = encode(
            _Prekey(prekey_id, owner.id, last_resort, ecdh.public_key.to_bytes(), kem_key)
        )
        signed = signing.sign(owner.key, "prekey", body)
        return cls(prekey_id, last_resort, ecdh.export_scalar(), seed, signed)


class Handshake(Record, frozen=True):
    profile: ProfileBytes
    prekey_id: Id
    ephemeral_key: PointBytes
    kem_ciphertext: kem.Ciphertext


class Session(Secret, frozen=True):
    """`handshake` is ours, and rides on every envelope until the peer answers."""

    id: bytes
    peer_device: bytes
    ratchet: Ratchet
    handshake: Handshake | None = None

    def forgetting(self, before: float) -> Self:
        return replace(self, ratchet=self.ratchet.forgetting(before))

    def without_skipped_keys(self) -> Self:
        return replace(self, ratchet=self.ratchet.without_skipped_keys())


@lru_cache(maxsize=256)
def _verified_prekey(key: PublicKey, signed: Signed) -> bytes:
    """A token opens a session for every message, each with the same last-resort prekey."""
    return signing.verify(key, "prekey", signed)


def initiate(
    me: LocalDevice, peer: Profile, device: bytes, signed_prekey: Signed, observer: Observer = None
) -> Session:
    body = _verified_prekey(peer.device_key(device), signed_prekey)
    prekey = decode(body, _Prekey)
    if prekey.device != device:
        raise Malformed("the prekey belongs to another device")
    if observer:
        observer(PrekeyUsed(prekey.id, prekey.last_resort))
    ephemeral = PrivateKey.generate(get_curve(peer.card.curve))
    ecdh_secret = agree(ephemeral, prekey.ecdh_key, observer)
    kem_secret, ciphertext = kem.encapsulate(prekey.kem_key)
    if observer:
        observer(KemUsed(True, ciphertext, kem_secret))
    handshake = Handshake(
        me.profile.encoded, prekey.id, ephemeral.public_key.to_bytes(), ciphertext
    )
    parties = me.profile.card.fingerprint, me.id, peer.card.fingerprint, device
    session_id, root = _root(parties, body, handshake, ecdh_secret + kem_secret, observer)
    ratchet = Ratchet(peer.card.curve, root, their_key=prekey.ecdh_key)
    return Session(session_id, device, ratchet, handshake)


def respond(
    me: LocalDevice,
    peer_fingerprint: bytes,
    device: bytes,
    prekey: OwnPrekey,
    handshake: Handshake,
    observer: Observer = None,
) -> Session:
    if observer:
        observer(PrekeyUsed(prekey.id, prekey.last_resort))
    own = PrivateKey.from_scalar(me.key.curve, prekey.scalar)
    ecdh_secret = agree(own, handshake.ephemeral_key, observer)
    kem_secret = kem.decapsulate(prekey.kem_seed, handshake.kem_ciphertext)
    if observer:
        observer(KemUsed(False, handshake.kem_ciphertext, kem_secret))
    parties = peer_fingerprint, device, me.profile.card.fingerprint, me.id
    secret = ecdh_secret + kem_secret
    session_id, root = _root(parties, prekey.signed.body, handshake, secret, observer)
    return Session(session_id, device, Ratchet(own.curve.name, root, own_scalar=prekey.scalar))


def _root(
    parties: tuple[bytes, ...],
    prekey_body: bytes,
    handshake: Handshake,
    secret: bytes,
    observer: Observer,
) -> tuple[bytes, bytes]:
    """The session id and the first root key."""
    transcript = digest(
        "handshake", *parties, prekey_body, handshake.ephemeral_key, handshake.kem_ciphertext
    )
    root, _ = derive_pair(secret, transcript, "root")
    if observer:
        observer(RootDerived(transcript, root))
    return transcript[:ID_SIZE], root
