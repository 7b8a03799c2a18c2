"""Reach a relay with a share's code in place of a login."""

import secrets
from collections.abc import Callable

from ecmsg.client.store import Store
from ecmsg.client.sync.line import Line
from ecmsg.client.sync.uplink import Uplink
from ecmsg.protocol import calls
from ecmsg.protocol.encoding import ID_SIZE
from ecmsg.protocol.shares import ShareCode


class ShareUplink(Uplink):
    def __init__(self, store: Store, code: ShareCode, proxy: str | None) -> None:
        super().__init__(store, None, proxy)
        self._code = code
        # The relay counts each of these once, however often it connects.
        self.download_id = secrets.token_bytes(ID_SIZE)
        # As the relay last gave it.
        self.sealed_descriptor = b""

    def _enter(self, line: Line, behind: Callable[[], None]) -> None:
        opened = line.call(calls.OpenShare(self._code.proof, self.download_id))
        self.sealed_descriptor = opened.descriptor
