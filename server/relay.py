"""What the rules of one node share."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from ecmsg.server import turns
from ecmsg.server.chunk_store import ChunkStore
from ecmsg.server.database import Database
from ecmsg.server.limits import Limits, Misses, RateLimiter, Seats
from ecmsg.server.room import Room
from ecmsg.server.runs import Runs
from ecmsg.server.waiters import Waiters

Registration = Literal["open", "address", "invite", "closed"]

# Past this many an hour from one account, a device's last-resort prekey is served instead.
_ONE_TIME_PREKEYS_AN_HOUR = 10


class Relay:
    def __init__(
        self,
        database: Database,
        chunks: ChunkStore,
        pin: bytes,
        registration: Registration,
        address_ticket: bytes | None,
        limits: Limits,
        clock: Callable[[], float],
    ) -> None:
        self.database = database
        self.chunks = chunks
        self.pin = pin
        self.registration = registration
        # The part of the printed address that admits any number of people, if it has one.
        self.address_ticket = address_ticket
        self.limits = limits
        self.clock = clock
        # The last login before this start, if that is so long ago that the data may be an old copy.
        self.idle_since: float | None = None
        self.waiters = Waiters()
        self.room = Room(database, chunks, limits, clock)
        self.runs = Runs()
        self.call_turns = turns.Turns(turns.CALLS_AT_ONCE)
        self.run_turns = turns.Turns(turns.RUNS_AT_ONCE)
        self.seats = Seats(limits.account_connections, "this account has too many connections")
        self.token_seats = Seats(limits.token_connections, "too many tokens are sending at once")
        self.share_seats = Seats(limits.share_connections, "too many codes are in use at once")
        self.token_rate = RateLimiter(limits.token_rate, 60, clock)
        self.share_rate = RateLimiter(limits.share_rate, 60, clock)
        self.registration_rate = RateLimiter(limits.registration_rate, 60, clock)
        self.invitation_rate = RateLimiter(limits.registration_rate, 60, clock)
        self.guest_misses = Misses(limits.guest_misses, clock)
        self.login_rate = RateLimiter(limits.login_rate, 60, clock)
        self.prekey_rate = RateLimiter(limits.prekey_rate, 60, clock)
        self.record_rate = RateLimiter(limits.record_rate, 60, clock)
        self.one_time_prekey_rate = RateLimiter(_ONE_TIME_PREKEYS_AN_HOUR, 3600, clock)
        database.listen(self.waiters.wake)


@dataclass(frozen=True, slots=True)
class TokenScope:
    owner: str
    # Each name with its card's fingerprint.
    recipients: dict[str, bytes]
    expires: float | None
    # As its owner registered it.
    profile: bytes
    # Only of a request: how many bytes the blobs of one sending may take.
    room: int | None = field(default=None, kw_only=True)


@dataclass(frozen=True, slots=True)
class Caller:
    """A device that has logged in. A new `generation` ends its earlier logins."""

    name: str
    device: bytes
    generation: int
    token: TokenScope | None = None

    @property
    def account(self) -> str:
        """The account that its use counts against."""
        return self.token.owner if self.token else self.name

    @property
    def room(self) -> int | None:
        """What a request's sending may upload. It is None for any other caller."""
        return self.token.room if self.token else None

    @property
    def line(self) -> tuple[str, bool, bool]:
        """Where it awaits its turn. Tokens and requests stand apart, and so hold back no owner."""
        return self.account, self.token is not None, self.room is not None
