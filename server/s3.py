"""Chunks in an S3-compatible bucket: one object each, since an object cannot be read as it grows.

Credentials come from the AWS_* variables.
"""

import logging
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from obstore.exceptions import BaseError
from obstore.store import S3Store

from ecmsg.errors import EcmsgError, Refused
from ecmsg.server.chunk_store import BLOB_NAME, Chunk

if TYPE_CHECKING:
    from obstore.store import RetryConfig

log = logging.getLogger("ecmsg.relay")

T = TypeVar("T")

# Each request of a run holds a chunk in memory.
_AT_ONCE = 4
_DELETES_AT_ONCE = 32
# Time alone ends the retries, and before a caller's 15 seconds are up.
_RETRIES: "RetryConfig" = {
    "retry_timeout": timedelta(seconds=10),
    "max_retries": 1000,
    "backoff": {"max_backoff": timedelta(seconds=1)},
}
# In the order in which obstore counts them.
_ENDPOINT_VARIABLES = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT")


@contextmanager
def _reaching() -> Iterator[None]:
    try:
        yield
    except (BaseError, OSError) as error:
        log.error("object store error: %s", str(error).partition("\n")[0])
        raise Refused("its object store failed", code="unavailable") from None


def _overlapped(requests: Iterable[Callable[[], T]], at_once: int = _AT_ONCE) -> Iterator[T]:
    """Yield each request's result in order, with a few under way at once."""
    running: deque[Future[T]] = deque()
    with ThreadPoolExecutor(at_once, "bucket") as pool:
        for request in requests:
            running.append(pool.submit(request))
            if len(running) == at_once:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


class BucketStore:
    def __init__(self, url: str) -> None:
        endpoint = next(filter(None, map(os.environ.get, _ENDPOINT_VARIABLES)), "")
        try:
            self._store = S3Store.from_url(
                url,
                client_options={"allow_http": endpoint.startswith("http://")},
                retry_config=_RETRIES,
                disable_bulk_delete=True,  # Not every service has it.
            )
            self._store.list_with_delimiter("probe")
        except (BaseError, OSError, ValueError) as error:
            cause = str(error).partition("\n")[0]
            raise EcmsgError(
                f"cannot use the bucket: {cause}",
                hint="check that it exists, and AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, "
                "AWS_REGION and AWS_ENDPOINT_URL",
                code="no_bucket",
            ) from None

    def put(self, blob: bytes, first: int, chunks: Iterable[Chunk]) -> None:
        numbered = enumerate(chunks, first)
        list(_overlapped(partial(self._put, blob, n, bytes(chunk)) for n, chunk in numbered))

    def get(self, blob: bytes, size: int, indexes: range) -> Iterator[Chunk]:
        for chunk in _overlapped(partial(self._get, blob, index) for index in indexes):
            if chunk is None:
                return
            yield chunk

    def delete(self, blob: bytes) -> None:
        with _reaching():
            paths = self._paths(blob)
        list(_overlapped((partial(self._delete, path) for path in paths), _DELETES_AT_ONCE))

    def blobs(self) -> list[bytes]:
        with _reaching():
            names = self._store.list_with_delimiter()["common_prefixes"]
        return [bytes.fromhex(name) for name in names if BLOB_NAME.fullmatch(name)]

    def free_space(self) -> None:
        return None

    def _put(self, blob: bytes, index: int, chunk: bytes) -> None:
        with _reaching():
            self._store.put(f"{blob.hex()}/{index}", chunk, use_multipart=False)

    def _get(self, blob: bytes, index: int) -> Chunk | None:
        with _reaching():
            try:
                return memoryview(self._store.get(f"{blob.hex()}/{index}").bytes())
            except FileNotFoundError as error:
                if "NoSuchBucket" in str(error):
                    raise
                return None

    def _delete(self, path: str) -> None:
        with _reaching(), suppress(FileNotFoundError):  # Another node was first.
            self._store.delete(path)

    def _paths(self, blob: bytes) -> list[str]:
        return [entry["path"] for page in self._store.list(blob.hex()) for entry in page]
