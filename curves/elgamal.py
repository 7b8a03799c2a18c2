"""EC-ElGamal with Koblitz's message encoding (Kultinov 2019, 2.3 and 2.4.2).

It is not authenticated: anyone can change a ciphertext so that it decrypts to another point.
To protect real data, derive a key with ECDH and use an authenticated cipher.
"""

from typing import NamedTuple

from ecmsg.curves.curve import Curve, Point
from ecmsg.curves.keys import PrivateKey, PublicKey
from ecmsg.curves.subgroup import has_prime_order
from ecmsg.errors import InvalidInput

# An x serves with probability 1/2h, so with h = 8 all of these fail once in 2^95 messages.
TRIES = 1024


class Ciphertext(NamedTuple):
    """(k·G, M + h·k·Q)."""

    ephemeral: Point
    masked: Point


def largest_message(curve: Curve, tries: int = TRIES) -> int:
    if tries < 1:
        raise InvalidInput("the encoding needs at least one try", hint=f"use {TRIES}")
    return (curve.field_size - 1) // tries - 1


def encode(curve: Curve, message: int, tries: int = TRIES) -> Point:
    """The first point with x = message·tries + j, and the smaller y. `tries` is Koblitz's K.

    The time this takes depends on the message.
    """
    largest = largest_message(curve, tries)
    if not 0 <= message <= largest:
        raise InvalidInput(
            f"the message does not fit in a point of {curve.name}",
            hint=f"use a number from 0 to {largest}, or fewer tries",
        )
    for x in range(message * tries, (message + 1) * tries):
        if (y := curve.solve_y(x)) is not None:
            point = curve.point(*min((x, y), curve.negate((x, y))))
            # The mask lies in the subgroup, so it would not hide a part that is outside.
            if curve.subgroup is None or has_prime_order(point):
                return point
    raise InvalidInput(f"none of the {tries} tries gave a point", hint="allow more tries")


def decode(point: Point, tries: int = TRIES) -> int:
    return point.x // tries


def encrypt(recipient: PublicKey, message: Point) -> Ciphertext:
    """Each message gets a fresh k. Kultinov reuses the sender's key, and so the mask."""
    return encrypt_with_nonce(recipient, message, PrivateKey.generate(recipient.curve))


def encrypt_with_nonce(recipient: PublicKey, message: Point, nonce: PrivateKey) -> Ciphertext:
    """For known answers. Two messages under one nonce give away their difference."""
    return Ciphertext(nonce.public_key.point, message + nonce.shared_point(recipient))


def decrypt(key: PrivateKey, ciphertext: Ciphertext) -> Point:
    return ciphertext.masked - key.shared_point(ciphertext.ephemeral)
