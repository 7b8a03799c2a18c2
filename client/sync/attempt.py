"""An attempt is one try at one transfer."""

import time
from collections.abc import Callable

from ecmsg.client.store import Transaction, Transfer
from ecmsg.client.sync.flow import Ended
from ecmsg.client.sync.uplink import Uplink

# Looking into the store costs a tenth as much as a chunk, so a large transfer does it by the clock.
_LARGE, _LOOK_SECONDS = 64 * 2**20, 0.03


class Attempt:
    """What a try has come to. Only the thread with the transfer's lock uses it."""

    def __init__(self, uplink: Uplink, transfer: Transfer, pulse: Callable[[], None]) -> None:
        self.uplink, self.transfer, self._pulse = uplink, transfer, pulse
        # Whether it has moved anything that the next try need not move again.
        self.advanced = False
        # A trouble that may pass.
        self.error: Exception | None = None
        self._next_look = 0.0

    def go_on(self, tx: Transaction | None = None) -> None:
        """Raise if the transfer has ended or its thread is to stop. Call it for every chunk."""
        if tx is None:
            self.uplink.check_running()
            self._pulse()
            if self.transfer.size >= _LARGE and time.monotonic() < self._next_look:
                return
        self._next_look = time.monotonic() + _LOOK_SECONDS
        transfer = (tx or self.uplink.store.read()).transfers.get(self.transfer.number)
        if transfer is None:
            raise Ended
        self.transfer = transfer
