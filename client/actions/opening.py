"""Open an account, and look after the home that holds it."""

import time
from collections.abc import Callable
from contextlib import closing, nullcontext, suppress
from typing import TypedDict

from ecmsg import proxies
from ecmsg.client.models import AccountEntry, Event
from ecmsg.client.store import Damaged, Home, Store, name_in, remembering
from ecmsg.client.sync import chores
from ecmsg.client.sync.connection import RelayConnection
from ecmsg.client.sync.uplink import Uplink
from ecmsg.errors import EcmsgError, InvalidInput, WrongPassphrase, WrongPin
from ecmsg.folders import Homeless, StrPath
from ecmsg.protocol.address import Address
from ecmsg.proxies import Proxy
from ecmsg.readable import explaining_os_errors
from ecmsg.trace import Trace


class Options(TypedDict, total=False):
    home: StrPath | None
    passphrase: str | None
    clock: Callable[[], float]
    # A URL, or `off`. Without it, ECMSG_PROXY counts, then the setting, and then ALL_PROXY.
    proxy: str | None
    # Both may be called from any thread that uses the account.
    observer: Callable[[Trace], None] | None
    listener: Callable[[Event], None] | None


def check_options(options: Options) -> None:
    """Refuse a misspelt option, or `passprase=` would leave an account unprotected."""
    for option in options.keys() - Options.__optional_keys__:
        known = ", ".join(Options.__annotations__)
        raise InvalidInput(f"there is no option named {option!r}", hint=f"choose from {known}")
    if proxy := options.get("proxy"):
        Proxy.parse(proxy)


def home_of(options: Options) -> Home:
    """Check the options, and return their home, cleared of what killed commands have left."""
    check_options(options)
    home = Home(options.get("home"), options.get("clock", time.time))
    home.clear_up()
    return home


def home_around(store: Store) -> Home:
    return Home(store.home, store.clock)


@explaining_os_errors()
def open_account(name: str | None, options: Options) -> Uplink:
    home = home_of(options)
    store = home.open(home.choose(name), options.get("passphrase"), options.get("listener"))
    if proxies.is_on(store.read().preferences.proxy):
        home.note_proxied(store.folder.name, True)
    chores.erase_expired(store)
    return Uplink(store, options.get("observer"), options.get("proxy"))


def whereabouts(handle: str, options: Options) -> tuple[Address, bytes]:
    """Return an account's relay and its fingerprint."""
    with closing(home_of(options).open(handle, options.get("passphrase"), None)) as store:
        tx = store.read()
        return Address.parse(tx.settings.relay), tx.card.fingerprint


def new_handle(name: str, relay: Address, options: Options, fingerprint: bytes = b"") -> str:
    """Return the handle for a new account. Raise if the home may have that account already."""
    home = home_of(options)
    for handle in home.namesakes(name):
        try:
            its_relay, its_fingerprint = whereabouts(handle, options)
        except (WrongPassphrase, Damaged):
            home.refuse_existing(handle)
            continue
        if its_relay.pin == relay.pin or its_fingerprint == fingerprint:
            home.refuse_existing(handle)
        if its_relay.location == relay.location:
            raise WrongPin(
                f"{handle} is an account at {relay.location}, which now has another certificate",
                hint="if its operator confirms that it was rebuilt, keep the account with: "
                f"ecmsg --as {handle} set-relay ADDRESS --new-pin. With `join`, add --new-pin",
            )
    return home.free_handle(name, relay.host)


def dial(
    address: Address, options: Options, configured_proxy: str | None = None
) -> RelayConnection:
    """Connect to a relay for an account that is not there yet."""
    return RelayConnection(address, proxy_to(address, options, configured_proxy))


def proxy_to(relay: Address, options: Options, configured: str | None = None) -> Proxy | None:
    """Choose the proxy for a connection that belongs to none of the home's accounts."""
    setting = configured or home_proxy(options)
    return proxies.choose(relay.host, relay.port, options.get("proxy"), setting)


def home_proxy(options: Options) -> str | None:
    """Return the proxy of the home's first account that has one, unless another is asked for."""
    if proxies.asked_for(options.get("proxy")):
        return None
    try:
        home = Home(options.get("home"), options.get("clock", time.time))
    except Homeless:
        return None
    for handle in home.proxied():
        try:
            with closing(home.open(handle, options.get("passphrase"), None)) as store:
                setting = store.read().preferences.proxy
        except WrongPassphrase:
            raise InvalidInput(
                f"{handle} uses a proxy, and is locked; no connection was made",
                hint="give its passphrase in ECMSG_PASSPHRASE, or add --proxy URL, or --proxy off",
                code="proxy_needed",
            ) from None
        if proxies.is_on(setting):
            return setting
    return None


@explaining_os_errors()
def entries(path: StrPath | None, with_relays: bool) -> list[AccountEntry]:
    home = home_of({"home": path})
    found = []
    for place, handle in enumerate(home.handles()):
        locked, remembered, relay = False, False, None
        # One that cannot be read says so when it is opened, and must hold no other back.
        with nullcontext() if with_relays else suppress(PermissionError):
            locked, remembered = home.is_locked(handle), remembering.is_on(home.folder(handle))
        if with_relays and not locked:
            with suppress(EcmsgError), closing(home.open(handle, None, None)) as store:
                relay = store.read().settings.relay
        found.append(AccountEntry(name_in(handle), place == 0, locked, relay, handle, remembered))
    return found


@explaining_os_errors()
def set_default(path: StrPath | None, typed: str) -> None:
    home = home_of({"home": path})
    home.set_default(home.choose(typed))
