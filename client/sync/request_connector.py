"""Reach a relay with a request's code in place of a token's login."""

from collections.abc import Callable

from ecmsg.client.models import Event
from ecmsg.client.sync.chunk_uploads import ChunkUpload
from ecmsg.client.sync.connection import RelayConnection
from ecmsg.client.sync.token_posting import SenderConnector
from ecmsg.errors import EcmsgError, InvalidInput
from ecmsg.protocol import calls
from ecmsg.protocol.requests import RequestCode, Terms
from ecmsg.proxies import Proxy


class AlreadyStored(Exception):
    """An earlier try of this sending has used the request up, and its reply was lost."""


class RequestConnector(SenderConnector):
    """The relay keeps the uploads of each `sending` apart, however often it connects."""

    # These are known once it has connected, even if that raised `AlreadyStored`.
    terms: Terms
    begun_blobs: list[bytes]

    def __init__(
        self, code: RequestCode, sending: bytes, proxy: Proxy | None, tell: Callable[[Event], None]
    ) -> None:
        super().__init__(code.address, proxy, tell)
        self._code, self._sending = code, sending
        self.uploads: list[ChunkUpload] = []

    def enter(self, connection: RelayConnection) -> None:
        opened = connection.call(calls.OpenRequest(self._code.proof, self._sending))
        try:
            self.terms = self._code.open(opened.terms)
            self.me = self.terms.device()
        except InvalidInput:
            cause = "the relay gave a false request for this code"
            raise EcmsgError(cause, hint="tell its operator", code="relay_tampered") from None
        self.begun_blobs = opened.blobs
        if opened.filled:
            raise AlreadyStored
        # The relay drops a sending's blobs only with its connection, so this is always noticed.
        if any(each.finished and each.offer.blob not in opened.blobs for each in self.uploads):
            raise EcmsgError(
                "the relay has dropped the upload, since others are using this code too",
                hint="run this again. The code is not used up",
                code="request_busy",
            )
