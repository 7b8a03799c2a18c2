"""Seeded contents of files, by how well they compress."""

import random

MIB = 2**20


def noise(size):
    return random.Random(size).randbytes(size)


def mixed(rounds):
    """In turn a MiB that does not compress, one that halves, and one that all but vanishes."""
    chance = random.Random(rounds)
    return b"".join(
        chance.randbytes(MIB) + chance.randbytes(MIB // 2).hex().encode() + bytes([number]) * MIB
        for number in range(rounds)
    )


def log(size):
    lines = (b"%09d GET /index.html 200 OK, served from the cache\n" % n for n in range(size // 50))
    return b"".join(lines)[:size]
