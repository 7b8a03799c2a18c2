"""Reach a relay with a share's code in place of a login."""

from collections.abc import Callable

from ecmsg.client.models import Event
from ecmsg.client.sync.connection import RelayConnection
from ecmsg.client.sync.flow import LoneConnector
from ecmsg.protocol import calls
from ecmsg.protocol.shares import ShareCode
from ecmsg.proxies import Proxy


class ShareConnector(LoneConnector):
    """The relay counts each `download_id` once, however often it connects."""

    def __init__(
        self,
        code: ShareCode,
        download_id: bytes,
        proxy: Proxy | None,
        tell: Callable[[Event], None],
    ) -> None:
        super().__init__(code.address, proxy, tell)
        self.code, self.download_id = code, download_id
        # As the relay last gave it.
        self.sealed_descriptor = b""

    def enter(self, connection: RelayConnection) -> None:
        opened = connection.call(calls.OpenShare(self.code.proof, self.download_id))
        self.sealed_descriptor = opened.descriptor
