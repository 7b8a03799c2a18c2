"""One running relay process: its sockets, its certificate and its sweep."""

import ipaddress
import logging
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial

from ecmsg import __version__
from ecmsg.errors import EcmsgError, InvalidInput
from ecmsg.protocol import calls
from ecmsg.protocol.address import DEFAULT_PORT, Address
from ecmsg.server import (
    bans,
    blobs,
    invitations,
    mailboxes,
    metrics,
    prekeys,
    requests,
    shares,
    tokens,
)
from ecmsg.server.database import Database, Transaction, get_setting, latest_schema, set_setting
from ecmsg.server.deposits import Deposits
from ecmsg.server.limits import Limits
from ecmsg.server.relay import Registration, Relay
from ecmsg.server.storage import Location
from ecmsg.server.visit import Visit
from ecmsg.transport import certificate
from ecmsg.transport.listener import Listener, bind

log = logging.getLogger("ecmsg.relay")

_FIRST_SWEEP_SECONDS = 1
_SWEEP_SECONDS = 600
_SHUTDOWN_SECONDS = 5
# Kept from callers, for the database and the blobs.
_SPARE_DESCRIPTORS = 128
# Of those, for runs, so that files move on a node whose connections are all taken.
_SPARE_FOR_RUNS = 32
# macOS reports no hard limit on open files, but may refuse a soft one above this.
_OPEN_MAX = 10240


@dataclass(frozen=True, slots=True)
class Settings:
    location: Location
    host: str = "127.0.0.1"
    port: int = DEFAULT_PORT
    public_address: str | None = None
    registration: Registration | None = None
    limits: Limits = field(default_factory=Limits)
    metrics_host: str = "127.0.0.1"
    metrics_port: int | None = None


@dataclass(frozen=True, slots=True)
class Node:
    relay: Relay
    address: Address
    # The same relay as its own machine reaches it.
    local_address: Address
    metrics_address: str | None
    # Set once a newer ecmsg has migrated the database, which then takes no write from this node.
    outdated: threading.Event


@contextmanager
def running(settings: Settings, clock: Callable[[], float] = time.time) -> Iterator[Node]:
    location, limits = settings.location, settings.limits
    location.check()
    with ExitStack() as stack:
        sock = stack.enter_context(bind(settings.host, settings.port))
        metrics_socket = None
        if settings.metrics_port is not None:
            metrics_socket = stack.enter_context(bind(settings.metrics_host, settings.metrics_port))
        host, port = sock.getsockname()[:2]
        local, public, private = _addresses(host, port, settings.public_address)
        stack.enter_context(location.serving())
        database = stack.enter_context(location.open_database(create=True))
        location = location.as_served(database)
        pem = _certificate(database)
        pin = certificate.pin_of(pem)
        registration = settings.registration or ("address" if private else "invite")
        ticket = invitations.address_ticket(pem) if registration == "address" else None
        local, public = (replace(each, pin=pin, invite=ticket) for each in (local, public))
        relay = Relay(database, location.open_chunks(pin), pin, registration, ticket, limits, clock)
        relay.idle_since = prekeys.idle_since(database, clock())
        _record(database, public, registration, location.blobs or "", limits)

        recorder = metrics.Metrics(relay, lambda: listener.connections) if metrics_socket else None
        descriptors = _descriptors_for_callers(limits.connections)
        connections = min(limits.connections, descriptors)
        listener = Listener(
            sock,
            certificate.server_context(pem, location.scratch),
            calls.METHODS,
            partial(Visit, relay, Deposits(relay), recorder),
            connections,
            lambda: max(0, relay.runs.open_files - (descriptors - connections)),
        )
        relay.runs.has_descriptor = lambda: (
            listener.connections + relay.runs.open_files < descriptors + _SPARE_FOR_RUNS
        )
        stack.callback(listener.join, _SHUTDOWN_SECONDS)
        stack.callback(relay.waiters.close)
        stack.callback(listener.hang_up)
        metrics_address = None
        if recorder and metrics_socket:
            stack.callback(metrics.serve(recorder, metrics_socket))
            metrics_address = f"http://{Address(*metrics_socket.getsockname()[:2]).location}"
        outdated = stack.enter_context(_housekeeping(relay))
        log.info("ecmsg %s listens on %s", __version__, Address(host, port).location)
        yield Node(relay, public, local, metrics_address, outdated)


def sweep(relay: Relay) -> None:
    def drop_expired(tx: Transaction) -> None:
        tx.query("DELETE FROM links WHERE expires < ?", relay.clock())
        invitations.expire(tx, relay)
        tokens.expire(tx, relay)
        requests.expire(tx, relay)

    envelopes = mailboxes.expire(relay)  # First, since a token is kept while its mail waits.
    relay.database.write(drop_expired)
    shares.expire(relay)
    files = blobs.expire(relay)
    if envelopes or files:
        log.info("swept %d expired envelopes and %d blobs", envelopes, files)


def _addresses(host: str, port: int, public: str | None) -> tuple[Address, Address, bool]:
    """The local and the public address, and whether the relay is meant for this machine alone."""
    bound = ipaddress.ip_address(host)
    loopback = "::1" if bound.version == 6 else "127.0.0.1"
    local = Address(loopback if bound.is_unspecified else host, port)
    if public:
        return local, _public_address(public, port), False
    if bound.is_unspecified:
        log.warning("no --public-address was given, so invitations name this machine's host name")
        return local, Address(socket.gethostname().lower(), port), False
    return local, local, bound.is_loopback


def _public_address(typed: str, port: int) -> Address:
    with suppress(ValueError):
        return Address(str(ipaddress.ip_address(typed.strip())), port)
    try:
        return Address.parse(typed, default_port=port)
    except InvalidInput:
        raise InvalidInput(
            "--public-address is not a host with an optional port",
            hint="write it like relay.example.org, relay.example.org:443 or [2001:db8::1]:7447",
        ) from None


def _certificate(database: Database) -> bytes:
    """The one certificate of all nodes: whichever starts first makes it."""

    def work(tx: Transaction) -> bytes:
        tx.lock(b"certificate")
        pem = get_setting(tx, "certificate")
        if pem is None:
            pem = certificate.generate()
            set_setting(tx, "certificate", pem)
        return pem

    return database.write(work)


def _record(
    database: Database, address: Address, registration: str, blobs: str, limits: Limits
) -> None:
    """Leave what the `relay` commands need to know of how the relay was started."""
    if get_setting(database, "blobs") not in (None, blobs.encode()):
        log.warning("--blobs has changed: files that wait in the old place will not be found")
    settings = {"address": address.with_invitation(), "registration": registration, "blobs": blobs}
    settings["disk_reserve"] = str(limits.disk_reserve)

    def work(tx: Transaction) -> None:
        for name, value in settings.items():
            set_setting(tx, name, value.encode())

    database.write(work)


def _descriptors_for_callers(connections: int) -> int:
    """Raise the limit on open files as far as it goes, and return the callers' part of it."""
    try:
        import resource

        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        most = _OPEN_MAX if most == resource.RLIM_INFINITY else most
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    except (ImportError, ValueError, OSError):
        return 2 * connections  # Each with a run.
    possible = max(most - _SPARE_DESCRIPTORS, most // 2)
    if possible < connections:
        log.warning("the limit on open files leaves room for %d connections only", possible)
    return possible


@contextmanager
def _housekeeping(relay: Relay) -> Iterator[threading.Event]:
    """Yield an event that is set if the database's schema overtakes this node."""
    stop, outdated = threading.Event(), threading.Event()

    def run(next_sweep: float) -> None:
        banned = None
        while not stop.wait(1):
            try:
                if int(get_setting(relay.database, "schema") or 0) > latest_schema():
                    outdated.set()
                    return
                relay.room.log_changes()
                # `relay remove` runs in another process, which SQLite gives no way to wake us.
                now_banned = bans.mark(relay.database)
                if now_banned != banned or relay.waiters.in_doubt:
                    banned, relay.waiters.in_doubt = None, False  # None, in case this fails.
                    mailboxes.wake_the_missed(relay)
                    banned = now_banned
                if time.monotonic() >= next_sweep:
                    next_sweep = time.monotonic() + min(_SWEEP_SECONDS, relay.limits.retention / 4)
                    sweep(relay)
            except (EcmsgError, OSError) as error:
                log.warning("housekeeping failed, and will be tried again: %s", error)

    first_sweep = time.monotonic() + _FIRST_SWEEP_SECONDS
    thread = threading.Thread(target=run, args=(first_sweep,), name="housekeeping", daemon=True)
    thread.start()
    try:
        yield outdated
    finally:
        stop.set()
        thread.join(_SHUTDOWN_SECONDS)
