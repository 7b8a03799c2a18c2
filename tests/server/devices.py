"""A device that speaks to a relay in raw calls, with no client in between."""

import secrets
from contextlib import contextmanager

import pytest

from ecmsg.curves import PrivateKey, get_curve
from ecmsg.errors import Refused
from ecmsg.protocol import calls, signing
from ecmsg.protocol.files import SEALED_CHUNK_SIZE
from ecmsg.protocol.identity import Device, Profile
from ecmsg.server import blobs
from ecmsg.server.chunk_store import chunk_count
from ecmsg.transport.dialer import Connection


def new_id():
    return secrets.token_bytes(16)


def new_key():
    return PrivateKey.generate(get_curve("Curve25519"))


def dial(address):
    return Connection(address.host, address.port, address.pin, calls.METHODS, 60)


@contextmanager
def refused(code):
    with pytest.raises(Refused) as caught:
        yield
    assert caught.value.code == code


def stored(chunks):
    """The blobs that have a chunk in this store. A bucket may list a folder that is empty."""
    return [place[:16] for place in chunks.blobs() if list(chunks.get(place, 1, range(1)))]


def place_of(node, blob):
    return blobs.find(node.relay.database, blob).place


def run_of(connection, request):
    """Each chunk that answers a `GetChunks`."""
    buffer = memoryview(bytearray(SEALED_CHUNK_SIZE))
    return map(bytes, connection.ask_for_run(request, request.seconds, buffer))


class RawDevice:
    def __init__(self, name, identity=None):
        self.name = name
        self.identity = identity or new_key()
        self.key = new_key()
        self.marker = new_id()
        self.connection = None
        self.list_devices(1, self)

    def list_devices(self, number, *members):
        """Sign a device list, and give it to each of its members."""
        devices = [Device(member.key.public_key.to_bytes(), "test") for member in members]
        profile = Profile.issue(self.name, self.identity, number, devices)
        for member, device_id in zip(members, profile.devices, strict=True):
            member.profile, member.id = profile, device_id
            member.fingerprint = profile.card.fingerprint
        return profile

    def connect(self, address):
        self.address, self.connection = address, dial(address)
        return self

    def call(self, request):
        return self.connection.call(request, getattr(request, "seconds", 0))

    def login_call(self, nonce=None, pin=None, key=None):
        nonce = nonce or self.call(calls.Hello([calls.VERSION])).nonce
        statement = calls.login_statement(pin or self.connection.pin, nonce, self.id)
        signature = signing.sign(key or self.key, "login", statement).signature
        number = self.profile.number
        return calls.Login(
            self.name, self.fingerprint, number, self.id, self.marker, new_id(), signature
        )

    def log_in(self):
        login = self.login_call()
        reply = self.call(login)
        self.marker = login.next_marker
        return reply

    def join(self, address, invite=None):
        self.connect(address).call(calls.Publish(self.profile.encoded, invite or address.invite))
        self.log_in()
        return self

    def again(self, address=None):
        """The same device on one more connection."""
        twin = object.__new__(RawDevice)
        vars(twin).update(vars(self))
        twin.connect(address or self.address).log_in()
        self.marker = twin.marker
        return twin

    def parcel(self, envelope=b"sealed", blob=None):
        """A parcel addressed to this device."""
        number = self.profile.number
        return calls.Parcel(self.name, self.fingerprint, number, self.id, new_id(), envelope, blob)

    def deposit(self, *parcels):
        return self.call(calls.Deposit(list(parcels))).verdicts

    def letters(self):
        return self.call(calls.Fetch()).letters

    def take(self):
        """Fetch and acknowledge everything; the envelopes, in order."""
        envelopes, letters = [], self.letters()
        while letters:
            envelopes += [letter.envelope for letter in letters]
            letters = self.call(calls.Fetch([letter.position for letter in letters])).letters
        return envelopes

    def begin(self):
        self.call(calls.BeginBlob(blob := new_id()))
        return blob

    def put(self, blob, first, chunks):
        return self.connection.send_run(calls.PutChunks(blob, first), chunks)()

    def upload(self, data):
        blob, count = self.begin(), chunk_count(len(data))
        for first in range(0, count, calls.MAX_RUN):
            starts = range(0, len(data), SEALED_CHUNK_SIZE)[first : first + calls.MAX_RUN]
            self.put(blob, first, (data[start : start + SEALED_CHUNK_SIZE] for start in starts))
        self.call(calls.FinishBlob(blob, count))
        return blob

    def chunks(self, blob, first=0, count=calls.MAX_RUN, seconds=0):
        return list(run_of(self.connection, calls.GetChunks(blob, first, count, seconds)))

    def chunk(self, blob, index=0, seconds=0):
        [chunk] = self.chunks(blob, index, 1, seconds)
        return chunk
