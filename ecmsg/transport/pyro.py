"""Our own copy of Pyro4, left with one serializer: ours.

Stock Pyro4 lets either side run code on the other. Here it only frames and dispatches.
"""

from typing import TYPE_CHECKING, Annotated, Any

import msgspec
from msgspec import Meta, Raw

from ecmsg.errors import Malformed
from ecmsg.transport.private_copy import load

if TYPE_CHECKING:
    from Pyro4 import configuration, errors, message, socketutil, util
else:
    configuration, errors = load("Pyro4.configuration"), load("Pyro4.errors")
    message, socketutil, util = load("Pyro4.message"), load("Pyro4.socketutil"), load("Pyro4.util")

__all__ = ["errors", "message", "socketutil"]

OBJECT_ID = "relay"
SERIALIZER = "ecmsg"
SERIALIZER_ID = 77
MAX_FRAME = 4 * 2**20

_Word = Annotated[str, Meta(pattern=r"\A[A-Za-z][A-Za-z0-9_]{0,63}\Z")]


class _Request(msgspec.Struct, array_like=True, forbid_unknown_fields=True):
    method: _Word
    argument: Raw


class Failure(msgspec.Struct, array_like=True):
    code: _Word
    text: Annotated[str, Meta(max_length=500)]


class Reply(msgspec.Struct, array_like=True):
    failure: Failure | None
    result: Raw


def decode(data: bytes | Raw, kind: type[Any]) -> Any:
    """Straight into `kind`: what does not fit is refused before it is built."""
    try:
        return msgspec.msgpack.decode(data, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        raise Malformed(f"the frame is not a well-formed {kind.__name__}") from None


class Serializer(util.SerializerBase):  # type: ignore[misc]
    """Bare MessagePack. Arguments and results stay raw until their method's type is known."""

    serializer_id = SERIALIZER_ID

    def loadsCall(self, data: bytes) -> tuple[str, str, tuple[Raw], dict[str, object]]:
        request = decode(data, _Request)
        return OBJECT_ID, request.method, (request.argument,), {}

    def dumps(self, data: object) -> bytes:
        # An exception carries a traceback with file paths, so only the fact of it is sent.
        return b"\xc0" if isinstance(data, BaseException) else msgspec.msgpack.encode(data)


util._serializers[SERIALIZER] = util._serializers_by_id[SERIALIZER_ID] = Serializer()
config = configuration.config
config.AUTOPROXY = False
config.ITER_STREAMING = False
config.ONEWAY_THREADED = False
config.MAX_MESSAGE_SIZE = MAX_FRAME
config.SERIALIZERS_ACCEPTED = {SERIALIZER}
