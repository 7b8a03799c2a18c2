"""Read a list that the relay gives in pages."""

import math
from collections.abc import Callable
from typing import TypeVar

from ecmsg.protocol.calls import MAX_BATCH, AudienceHead

T = TypeVar("T")
K = TypeVar("K", str, bytes, AudienceHead)


def read_all(
    page_after: Callable[[K | None], list[T]], key: Callable[[T], K], limit: float = math.inf
) -> list[T]:
    """Ask for the page after the last entry's key, until one is short or gets no further."""
    found: list[T] = []
    while len(found) < limit:
        after = key(found[-1]) if found else None
        found += (page := page_after(after))
        if len(page) < MAX_BATCH or (after is not None and key(page[-1]) <= after):
            break
    return found
