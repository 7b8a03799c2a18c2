"""A TCP connection to a host: direct, or through the proxy and in no other way."""

import socket

from ecmsg.errors import InvalidInput
from ecmsg.proxies import Proxy


def connect(host: str, port: int, timeout: float, proxy: Proxy | None) -> socket.socket:
    # Asking the name service about one would tell it where we are going (RFC 7686).
    if host.rstrip(".").endswith(".onion") and not (proxy and proxy.resolves):
        raise InvalidInput(
            "an .onion address needs a proxy that resolves names",
            hint="with Tor running, add: --proxy socks5h://127.0.0.1:9050",
            code="proxy_needed",
        )
    if proxy is None:
        return socket.create_connection((host, port), timeout)
    import python_socks.sync  # Slow to import, and most users have no proxy.

    kind = python_socks.ProxyType.HTTP if proxy.scheme == "http" else python_socks.ProxyType.SOCKS5
    way = python_socks.sync.Proxy(
        kind, proxy.host, proxy.port, proxy.user, proxy.password, rdns=proxy.resolves
    )
    try:
        return way.connect(host, port, timeout)
    except (python_socks.ProxyError, ValueError) as error:
        # The proxy chooses these words.
        cause = f"the proxy answered {str(error)[:100]!a}"
        raise OSError(f"{cause}; check its kind, {proxy.scheme}, and its password") from None
