"""What one caller may take of a relay."""

import re
import threading
from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, fields, replace
from typing import Self

from ecmsg.errors import InvalidInput, Refused
from ecmsg.quantities import parse_duration, parse_size

_HOUR = 3600
_DAY = 86400
# Deleting mail goes through the write-ahead log, so a disk with no room at all could never drain.
_ROOM_TO_DELETE = 64 * 2**20
_MAY_BE_ZERO = "disk_reserve", "tokens", "shares", "requests"


@dataclass(frozen=True, slots=True)
class Limits:
    file_size: int = 16 * 2**30
    blob_quota: int = 32 * 2**30
    # Counted for each sender and mailbox, so that nobody can fill a mailbox for others.
    mailbox_envelopes: int = 10_000
    mailbox_size: int = 256 * 2**20
    # Blobs are refused first, which leaves room for mail.
    disk_reserve: int = 512 * 2**20
    retention: int = 30 * _DAY
    upload_time: int = 7 * _DAY
    connections: int = 10_000
    account_connections: int = 256
    # One account's unused ones.
    invitations: int = 100
    # One account's active ones. 0 switches them off.
    tokens: int = 32
    shares: int = 100
    requests: int = 100
    # For all tokens, or all shares and requests, of one account. They are apart from its own
    # connections, so that whoever has a token or a code cannot lock its owner out.
    token_connections: int = 64
    share_connections: int = 64
    # How many whole copies a share serves for each of its downloads, finished or not.
    share_tries: int = 10
    # How many different names a guest may look up in vain in an hour, on one node.
    guest_misses: int = 100
    # Each of these is a number a minute, on one node.
    registration_rate: int = 30
    login_rate: int = 1200
    prekey_rate: int = 2000
    record_rate: int = 1200
    token_rate: int = 600
    share_rate: int = 120

    @property
    def mail_reserve(self) -> int:
        """Below this much free space mail is refused too."""
        return max(self.disk_reserve // 8, _ROOM_TO_DELETE)

    def changed(self, settings: Iterable[str]) -> Self:
        """These limits, with each `NAME=VALUE` applied."""
        names = {field.name.replace("_", "-"): field.name for field in fields(self)}
        changes = {}
        for setting in settings:
            typed, _, value = setting.strip(" ,;").partition("=")
            name = names.get(typed.strip().lower().replace("_", "-"))
            if name is None:
                raise InvalidInput(
                    f"there is no limit named {typed.strip()!r}",
                    hint=f"write NAME=VALUE with one of: {', '.join(names)}",
                )
            changes[name] = _PARSERS.get(name, _parse_count)(value)
            if changes[name] == 0 and name not in _MAY_BE_ZERO:
                raise InvalidInput(f"the limit {typed} cannot be zero", hint="give a larger value")
        return replace(self, **changes)


def _parse_count(text: str) -> int:
    digits = re.sub(r"[,_\s]", "", text)
    if not re.fullmatch(r"[0-9]{1,12}", digits):
        raise InvalidInput(f"{text!r} is not a whole number", hint="write it like 10000")
    return int(digits)


_PARSERS: dict[str, Callable[[str], int]] = {
    **dict.fromkeys(("file_size", "blob_quota", "mailbox_size", "disk_reserve"), parse_size),
    **dict.fromkeys(("retention", "upload_time"), parse_duration),
}


class RateLimiter:
    """A token bucket for each key, which refills from empty to `burst` in `period` seconds."""

    _MAX_KEYS = 100_000

    def __init__(self, burst: int, period: float, clock: Callable[[], float]) -> None:
        self._burst = burst
        self._period = period
        self._clock = clock
        self._lock = threading.Lock()
        self._buckets: dict[Hashable, tuple[float, float]] = {}  # Longest unused first.

    def allows(self, key: Hashable, cost: int = 1) -> bool:
        now = self._clock()
        with self._lock:
            tokens, then = self._buckets.pop(key, (self._burst, now))
            tokens = min(self._burst, tokens + max(0, now - then) * self._burst / self._period)
            allowed = tokens >= cost
            self._buckets[key] = (tokens - cost if allowed else tokens, now)
            if len(self._buckets) > self._MAX_KEYS:
                del self._buckets[next(iter(self._buckets))]
        return allowed


class Misses:
    """The names that each caller has looked up in vain in the last hour."""

    def __init__(self, most: int, clock: Callable[[], float]) -> None:
        self._most, self._clock = most, clock
        self._lock = threading.Lock()
        self._missed: dict[str, dict[str, float]] = {}

    def allows(self, caller: str, missing: Iterable[str]) -> bool:
        """Count these names. Past the limit no look-up is allowed, or a refusal would be a miss."""
        now = self._clock()
        with self._lock:
            before = self._missed.get(caller, {})
            recent = {name: then for name, then in before.items() if abs(now - then) < _HOUR}
            for name in missing:
                if len(recent) <= self._most:
                    recent.setdefault(name, now)
            self._missed[caller] = recent
            return len(recent) <= self._most


class Seats:
    """How many connections each account holds."""

    def __init__(self, most: int, refusal: str) -> None:
        self._most, self._refusal = most, refusal
        self._lock = threading.Lock()
        self._taken: Counter[str] = Counter()

    def take(self, name: str) -> None:
        with self._lock:
            if self._taken[name] >= self._most:
                raise Refused(self._refusal, code="rate_limited")
            self._taken[name] += 1

    def leave(self, name: str) -> None:
        with self._lock:
            self._taken[name] -= 1
            if not self._taken[name]:
                del self._taken[name]
