"""Opening an account, and closing it."""

import time
from collections.abc import Callable
from typing import TypedDict

from ecmsg import proxies
from ecmsg.client.records import AccountEntry, Event
from ecmsg.client.store import Home, write_key
from ecmsg.client.sync import chores
from ecmsg.client.sync.line import Line
from ecmsg.client.sync.uplink import Uplink
from ecmsg.errors import InvalidInput
from ecmsg.folders import StrPath
from ecmsg.protocol.address import Address
from ecmsg.trace import Trace


class Options(TypedDict, total=False):
    home: StrPath | None
    passphrase: str | None
    clock: Callable[[], float]
    # A URL, or `off`. Without it, ECMSG_PROXY counts, and then the account's own setting.
    proxy: str | None
    # Both may be called from any thread that uses the account.
    observer: Callable[[Trace], None] | None
    listener: Callable[[Event], None] | None


def home_of(options: Options) -> Home:
    """A misspelt option is refused, or `passprase=` would leave an account unprotected."""
    for option in options.keys() - Options.__optional_keys__:
        known = ", ".join(Options.__annotations__)
        raise InvalidInput(f"there is no option named {option!r}", hint=f"choose from {known}")
    proxies.choose(options.get("proxy"))
    return Home(options.get("home"), options.get("clock", time.time))


def open_account(name: str | None, options: Options) -> Uplink:
    home = home_of(options)
    store = home.open(home.choose(name), options.get("passphrase"), options.get("listener"))
    chores.erase_expired(store)
    return Uplink(store, options.get("observer"), options.get("proxy"))


def dial(address: Address, options: Options) -> Line:
    """For an account that is not there yet."""
    return Line(address, proxies.choose(options.get("proxy")))


def entries(path: StrPath | None) -> list[AccountEntry]:
    home = home_of({"home": path})
    return [
        AccountEntry(name, place == 0, home.vault(name).stretch is not None)
        for place, name in enumerate(home.names())
    ]


def set_passphrase(uplink: Uplink, passphrase: str | None) -> None:
    write_key(uplink.store.folder, uplink.store.key, passphrase)
