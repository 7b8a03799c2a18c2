"""Pyro4, imported with its environment hidden and left with one serializer: ours.

Stock Pyro4 lets either side run code on the other. Here it only frames and dispatches.
"""

import os
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Raw

from ecmsg.errors import Malformed

# Some PYRO_* variables act at import: they open log files and import any module by name.
_hidden = {name: os.environ.pop(name) for name in list(os.environ) if name.startswith("PYRO_")}
try:
    import Pyro4
    from Pyro4 import errors, message, socketutil, util
finally:
    os.environ.update(_hidden)

__all__ = ["Pyro4", "errors", "message", "socketutil"]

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
Pyro4.config.reset(useenvironment=False)
Pyro4.config.AUTOPROXY = False
Pyro4.config.ITER_STREAMING = False
Pyro4.config.ONEWAY_THREADED = False
Pyro4.config.MAX_MESSAGE_SIZE = MAX_FRAME
Pyro4.config.SERIALIZERS_ACCEPTED = {SERIALIZER}
