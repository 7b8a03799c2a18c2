"""MessagePack, decoded straight into bounded types, so that no input outgrows its own size."""

from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta

from ecmsg.errors import InvalidPoint, Malformed

T = TypeVar("T")

NAME_PATTERN = r"\A[a-z0-9][a-z0-9._-]{0,31}\Z"
ID_SIZE = 16
MAX_COUNT = 2**53

Name = Annotated[str, Meta(pattern=NAME_PATTERN)]
Id = Annotated[bytes, Meta(min_length=ID_SIZE, max_length=ID_SIZE)]
Bytes32 = Annotated[bytes, Meta(min_length=32, max_length=32)]
PointBytes = Annotated[bytes, Meta(max_length=67)]
SignatureBytes = Annotated[bytes, Meta(max_length=132)]
Count = Annotated[int, Meta(ge=0, le=MAX_COUNT)]
Word = Annotated[str, Meta(max_length=64)]


class Record(msgspec.Struct, array_like=True, frozen=True):
    """A MessagePack array of the fields, in order."""


class Table(msgspec.Struct, omit_defaults=True, frozen=True):
    """A MessagePack map. Defaults are left out and unknown fields are ignored, so it can grow."""


class Unprinted:
    """Makes a record or a table that holds keys print none of its fields."""

    __slots__ = ()

    def __repr__(self) -> str:
        return f"<{type(self).__name__}>"

    def __rich_repr__(self) -> Any:
        return []


def encode(value: object) -> bytes:
    return msgspec.msgpack.encode(value)


def decode(data: bytes, kind: type[T]) -> T:
    try:
        return msgspec.msgpack.decode(data, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        # The decoder's own message may quote the input, which can be secret.
        raise Malformed(f"the data is not a well-formed {kind.__name__}") from None


def compressed(point: bytes) -> bytes:
    """`point`, if it has the one encoding that the protocol allows."""
    if point[:1] not in (b"\x02", b"\x03"):
        raise InvalidPoint("the point is not in compressed form")
    return point


def labelled(label: str, *parts: bytes) -> bytes:
    """The label and each part behind its length, so that no two uses can collide."""
    fields = (f"ecmsg/1/{label}".encode(), *parts)
    return b"".join(len(field).to_bytes(4) + field for field in fields)
