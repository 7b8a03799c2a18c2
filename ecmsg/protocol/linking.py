"""The one-time code with which a new device proves to the first that the user sent it."""

from typing import Annotated, Self

from msgspec import Meta

from ecmsg.errors import InvalidInput, Malformed
from ecmsg.protocol import symmetric
from ecmsg.protocol.address import as_pasted, from_text, to_text
from ecmsg.protocol.encoding import ID_SIZE, Bytes32, Id, Name, Word, decode, encode, labelled
from ecmsg.protocol.identity import Device
from ecmsg.protocol.ratchet import Secret

LIFETIME = 600
_CHECK_SIZE = 4


class LinkCode(Secret, frozen=True):
    host: Annotated[str, Meta(max_length=300)]
    port: Annotated[int, Meta(ge=1, le=65535)]
    pin: Bytes32
    name: Name
    curve: Word
    fingerprint: Bytes32
    secret: Id

    @classmethod
    def parse(cls, typed: str) -> Self:
        data = from_text(as_pasted(typed, "ecmsglink"))
        body, check = data[:-_CHECK_SIZE], data[-_CHECK_SIZE:]
        try:
            if check == _check(body):
                return decode(body, cls)
        except Malformed:
            pass
        raise InvalidInput(
            "that link code is cut short or mistyped",
            hint="copy the whole line that `ecmsg device add` printed",
            code="invalid_link_code",
        )

    def export(self) -> str:
        body = encode(self)
        return to_text(body + _check(body))

    @property
    def slot(self) -> bytes:
        """Where the two devices meet. It is all that the relay learns of the secret."""
        return self._keys()[0][:ID_SIZE]

    def seal_request(self, device: Device) -> bytes:
        return symmetric.encrypt(self._keys()[1], encode(device), labelled("link request"))

    def open_request(self, box: bytes) -> Device:
        return decode(symmetric.decrypt(self._keys()[1], box, labelled("link request")), Device)

    def _keys(self) -> tuple[bytes, bytes]:
        return symmetric.derive_pair(self.secret, self.fingerprint, "link")


def _check(body: bytes) -> bytes:
    return symmetric.digest("link code", body)[:_CHECK_SIZE]
