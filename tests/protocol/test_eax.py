"""Our EAX, from OpenSSL's parts, against pycryptodome's EAX."""

import random

import pytest
from Crypto.Cipher import AES
from hypothesis import example, given
from hypothesis import strategies as st

from ecmsg.errors import Undecryptable
from ecmsg.protocol import symmetric
from tests.support.world import flipped

keys, nonces = st.binary(min_size=32, max_size=32), st.binary(min_size=16, max_size=16)


@given(keys, nonces, st.integers(0, 70_000), st.binary(max_size=80))
@example(bytes(32), bytes(16), 0, b"")
@example(bytes(32), b"\xff" * 16, 2**20, b"a whole chunk")
def test_both_give_the_same_bytes(key, nonce, size, associated):
    plaintext = random.Random(size).randbytes(size)
    theirs = AES.new(key, AES.MODE_EAX, nonce=nonce).update(associated)
    box = symmetric.encrypt(key, plaintext, associated, nonce)
    assert box == b"".join((nonce, *theirs.encrypt_and_digest(plaintext)))
    assert symmetric.decrypt(key, box, associated) == plaintext


@given(keys, st.binary(max_size=50), st.integers(0, 81))
def test_any_change_is_refused(key, plaintext, at):
    box = symmetric.encrypt(key, plaintext, b"here")
    at %= len(box)
    for wrong in ((flipped(box, at), b"here"), (box[:at], b"here"), (box, b"there")):
        with pytest.raises(Undecryptable):
            symmetric.decrypt(key, *wrong)
