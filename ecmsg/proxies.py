"""A proxy's URL, as the user gives it, and which proxy a connection takes."""

import ipaddress
import os
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Self
from urllib.parse import unquote, urlsplit

from ecmsg.errors import InvalidInput

_PORTS = {"socks5h": 1080, "socks5": 1080, "http": 8080}
_OFF = ("off", "none")
_LOOPBACK = ("localhost", "127.0.0.0/8", "::1", "::ffff:127.0.0.0/104", "0.0.0.0", "::")


@dataclass(frozen=True, slots=True)
class Proxy:
    scheme: str
    host: str
    port: int
    user: str | None = field(default=None, repr=False)
    password: str | None = field(default=None, repr=False)

    @classmethod
    def parse(cls, typed: str) -> Self | None:
        """None for `off`."""
        if typed.strip().lower() in _OFF:
            return None
        # The login is cut off first. A URL parser would end it at a # or /, and dial its start.
        scheme, _, rest = typed.strip().partition("://")
        login, _, place = rest.removesuffix("/").rpartition("@")
        user, colon, password = map(unquote, login.partition(":"))
        try:
            url, scheme = urlsplit(f"//{place}"), scheme.lower()
            if scheme in _PORTS and url.hostname and url.netloc == place and url.port != 0:
                port = url.port or _PORTS[scheme]
                return cls(scheme, url.hostname, port, user or None, password if colon else None)
        except ValueError:
            pass
        raise InvalidInput(
            "that is not a proxy's URL",  # It may hold a password, so it is not quoted.
            hint="write socks5h://, socks5:// or http://, then [USER:PASSWORD@]HOST:PORT; or off",
            code="invalid_proxy",
        )

    @property
    def resolves(self) -> bool:
        """Whether the proxy looks up the relay's name, so that this machine does not."""
        return self.scheme != "socks5"

    def __str__(self) -> str:
        """Without the user and the password."""
        return f"{self.scheme}://{f'[{self.host}]' if ':' in self.host else self.host}:{self.port}"


def asked_for(given: str | None) -> str | None:
    """Return what an option, or else the environment, says of a proxy."""
    return given or os.environ.get("ECMSG_PROXY") or None


def is_on(setting: str | None) -> bool:
    """Say whether a stored setting names a proxy. It may also be missing, or `off`."""
    return bool(setting and Proxy.parse(setting))


def choose(host: str, port: int, given: str | None, configured: str | None) -> Proxy | None:
    """Return the proxy for a relay: by option, ECMSG_PROXY, setting or ALL_PROXY, in that order."""
    if typed := asked_for(given) or configured:
        return Proxy.parse(typed)
    if not (typed := _variable("ALL_PROXY")) or _is_exempt(host, port):
        return None
    # As other programs read it: `socks` is SOCKS 5, and a URL without a scheme is HTTP.
    scheme, slashes, rest = typed.partition("://")
    if not slashes and typed.lower() not in _OFF:
        typed = f"http://{typed}"
    elif scheme.lower() == "socks":
        typed = f"socks5h://{rest}"
    try:
        return Proxy.parse(typed)
    except InvalidInput as error:
        cause = "ALL_PROXY is not the URL of a proxy that ecmsg can use"
        hint = f"{error.hint}. To leave it aside: ecmsg config proxy off, or --proxy off"
        raise InvalidInput(cause, hint=hint, code=error.code) from None


def _variable(name: str) -> str:
    return (os.environ.get(name.lower()) or os.environ.get(name) or "").strip()


def _is_exempt(host: str, port: int) -> bool:
    """Say whether the host is this machine, or is listed in NO_PROXY."""
    listed = _variable("NO_PROXY").lower().replace(",", " ").split()
    return any(_covers(entry, host.lower().rstrip("."), port) for entry in (*_LOOPBACK, *listed))


def _covers(entry: str, host: str, port: int) -> bool:
    """Match `*`, a domain with its subdomains, an address or a network. It may have a port."""
    if entry.count(":") == 1 or "]:" in entry:
        entry, _, its_port = entry.rpartition(":")
        if its_port != str(port):
            return False
    if entry == "*":
        return True
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return f".{host}".endswith(f".{entry.removeprefix('*').strip('.')}")
    with suppress(ValueError):
        return address in ipaddress.ip_network(entry.strip("[]"), strict=False)
    return False
