"""Alice's and Bob's halves of each scheme, and the loopback connection between them."""

import socket
import sys
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from types import FrameType
from typing import NamedTuple

from ecmsg.curves import Curve, PrivateKey, PublicKey, Signature, ecdsa, elgamal, mqv, multiply
from ecmsg.curves.hashes import digest_of

_TIMEOUT_SECONDS = 30
_MULTIPLICATIONS = {
    multiply.multiply_generator.__code__: "secret·G",
    multiply.multiply_with_cofactor.__code__: "secret·point",
    multiply.multiply_public_scalar.__code__: "public",
    multiply.combine_public_scalars.__code__: "public",
}
MULTIPLICATION_KINDS = tuple(dict.fromkeys(_MULTIPLICATIONS.values()))


class Sent(NamedTuple):
    sender: str
    label: str
    hexadecimal: str


class Setting(NamedTuple):
    """With a `nonce`, a scheme repeats a printed example; without, it draws its own."""

    curve: Curve
    alice: int
    bob: int
    number: int = 0
    text: bytes = b""
    nonce: int | None = None
    tries: int = elgamal.TRIES


@dataclass
class Side:
    """One party: its end of the connection, its own key, and what it has worked out."""

    name: str
    key: PrivateKey
    connection: socket.socket
    transcript: list[Sent]
    values: dict[str, int] = field(default_factory=dict)
    multiplications: Counter[str] = field(default_factory=Counter)
    seconds: float = 0

    def send(self, label: str, data: bytes) -> None:
        self.transcript.append(Sent(self.name, label, data.hex()))
        self.connection.sendall(len(data).to_bytes(2) + data)

    def receive(self) -> bytes:
        return self._read(int.from_bytes(self._read(2)))

    def _read(self, size: int) -> bytes:
        data = b""
        while len(data) < size:
            if not (part := self.connection.recv(size - len(data))):
                raise ConnectionResetError("the other party hung up")
            data += part
        return data

    def receive_key(self) -> PublicKey:
        return PublicKey.from_bytes(self.key.curve, self.receive())

    def swap_keys(self) -> mqv.Party:
        """Alice speaks first. Real parties would know each other's key beforehand."""
        peer = self.receive_key() if self.name == "Bob" else None
        self.send("public key", self.key.public_key.to_bytes())
        self.note_point(f"{self.name}'s public key", self.key.public_key.point.finite)
        return mqv.Party("Alice" if peer else "Bob", peer or self.receive_key())

    def note_point(self, name: str, point: tuple[int, int]) -> None:
        self.values[f"{name}, x"], self.values[f"{name}, y"] = point


def _ecdh(side: Side, setting: Setting) -> bytes:
    secret = side.key.exchange(side.swap_keys().key)
    side.values["shared secret"] = int.from_bytes(secret)
    return secret


def _elgamal_encrypt(alice: Side, setting: Setting) -> int:
    bob, point = alice.receive_key(), elgamal.encode(setting.curve, setting.number, setting.tries)
    if setting.nonce is None:
        ciphertext = elgamal.encrypt(bob, point)
    else:
        ciphertext = elgamal.encrypt_with_nonce(bob, point, PrivateKey(bob.curve, setting.nonce))
    alice.note_point("Pm", point.finite)
    for name, part in zip(("P1", "P2"), ciphertext, strict=True):
        alice.note_point(name, part.finite)
        alice.send(f"ciphertext {name}", part.to_bytes())
    return setting.number


def _elgamal_decrypt(bob: Side, setting: Setting) -> int:
    bob.send("public key", bob.key.public_key.to_bytes())
    ciphertext = elgamal.Ciphertext(*(setting.curve.decode_point(bob.receive()) for _ in range(2)))
    bob.values["plaintext"] = elgamal.decode(elgamal.decrypt(bob.key, ciphertext), setting.tries)
    return bob.values["plaintext"]


def _ecdsa_sign(alice: Side, setting: Setting) -> bytes:
    curve, signature = setting.curve, None
    if setting.nonce is not None:
        e = ecdsa.message_scalar(curve, digest_of(setting.text, "sha256"))
        signature = ecdsa.sign_with_nonce(curve, setting.alice, e, setting.nonce)
    alice.send("public key", alice.key.public_key.to_bytes())
    alice.send("message", setting.text)
    alice.send("r and s", (signature or alice.key.sign(setting.text, "sha256")).to_bytes(curve))
    return setting.text


def _ecdsa_verify(bob: Side, setting: Setting) -> bytes:
    alice, text = bob.receive_key(), bob.receive()
    r, s = signature = Signature.from_bytes(alice.curve, bob.receive())
    alice.verify(signature, text, "sha256")
    z, n = ecdsa.message_scalar(alice.curve, digest_of(text, "sha256")), alice.curve.order
    w = pow(s, -1, n)
    bob.values.update(z=z, r=r, s=s, u1=z * w % n, u2=r * w % n)
    return text


def _one_pass_send(alice: Side, setting: Setting) -> bytes:
    ephemeral, key = mqv.send_one_pass(alice.name, alice.key, alice.swap_keys())
    alice.send("pass 1: ephemeral key", ephemeral.to_bytes())
    return key


def _one_pass_receive(bob: Side, setting: Setting) -> bytes:
    return mqv.receive_one_pass(bob.name, bob.key, bob.swap_keys(), bob.receive_key())


def _three_pass_start(alice: Side, setting: Setting) -> bytes:
    handshake = mqv.Handshake(alice.name, alice.key, alice.swap_keys(), initiator=True)
    alice.send("pass 1: ephemeral key", handshake.ephemeral.to_bytes())
    ephemeral = alice.receive_key()
    key = handshake.finish(ephemeral, alice.receive())
    alice.send("pass 3: tag", handshake.tag(ephemeral))
    return key


def _three_pass_answer(bob: Side, setting: Setting) -> bytes:
    handshake = mqv.Handshake(bob.name, bob.key, bob.swap_keys(), initiator=False)
    ephemeral = bob.receive_key()
    bob.send("pass 2: ephemeral key", handshake.ephemeral.to_bytes())
    bob.send("pass 2: tag", handshake.tag(ephemeral))
    return handshake.finish(ephemeral, bob.receive())


Half = Callable[[Side, Setting], object]

# Alice's half and Bob's. Each returns what the two should end up sharing.
SCHEMES: dict[str, tuple[Half, Half]] = {
    "ECDH": (_ecdh, _ecdh),
    "ElGamal": (_elgamal_encrypt, _elgamal_decrypt),
    "ECDSA": (_ecdsa_sign, _ecdsa_verify),
    "one-pass ECMQV": (_one_pass_send, _one_pass_receive),
    "three-pass ECMQV": (_three_pass_start, _three_pass_answer),
}


class Conversation(NamedTuple):
    sides: list[Side]
    results: list[object]
    transcript: list[Sent]


def converse(scheme: str, setting: Setting, *, count: bool = False) -> Conversation:
    """Run both halves, each in its own thread, over TCP. Counting spoils the times."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        ends = socket.create_connection(listener.getsockname()), listener.accept()[0]
    transcript: list[Sent] = []
    sides = [
        Side(name, PrivateKey(setting.curve, secret), end, transcript)
        for name, secret, end in (("Alice", setting.alice, ends[0]), ("Bob", setting.bob, ends[1]))
    ]

    def play(half: Half, side: Side) -> object:
        def counter(frame: FrameType, event: str, _: object) -> None:
            if event == "call" and frame.f_code in _MULTIPLICATIONS:
                side.multiplications[_MULTIPLICATIONS[frame.f_code]] += 1

        with side.connection:
            side.connection.settimeout(_TIMEOUT_SECONDS)
            side.connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            sys.setprofile(counter if count else None)  # For this thread alone.
            start = time.thread_time()
            result = half(side, setting)
            side.seconds = time.thread_time() - start
        return result

    with ThreadPoolExecutor(2) as pool:
        return Conversation(sides, list(pool.map(play, SCHEMES[scheme], sides)), transcript)
