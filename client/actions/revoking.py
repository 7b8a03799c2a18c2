"""Find the share or the request that the user means to revoke."""

import re
from collections.abc import Callable
from typing import TypeVar

from ecmsg.client.models import Request, Share
from ecmsg.errors import InvalidInput
from ecmsg.protocol.requests import RequestCode
from ecmsg.protocol.shares import ShareCode

T = TypeVar("T", Share, Request)


def find(
    kind: str, typed: str, code: type[ShareCode | RequestCode], listed: Callable[[], list[T]]
) -> T:
    """Return the one that has this code, or whose id begins so."""
    prefix, hint = typed.strip().lower(), f"list them with: ecmsg {kind}s"
    if not re.fullmatch("[0-9a-f]{1,32}", prefix):
        try:
            prefix = code.parse(typed).id.hex()
        except InvalidInput:  # What was typed may be most of a code, so it is not repeated.
            raise InvalidInput(f"that is no {kind}'s id", hint=hint, code="unknown_id") from None
    found = [each for each in listed() if each.id.startswith(prefix)]
    if not found:
        raise InvalidInput(f"no {kind} has the id {prefix}", hint=hint, code="unknown_id")
    if len(found) > 1:
        raise InvalidInput(f"several ids begin with {prefix}", hint="give more of the id")
    return found[0]
