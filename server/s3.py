"""Chunks in an S3-compatible bucket: one object each, since an object cannot be read as it grows.

Credentials come from the AWS_* variables.
"""

import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from obstore.exceptions import BaseError
from obstore.store import S3Store

from ecmsg.errors import EcmsgError, Refused
from ecmsg.server.chunk_store import BLOB_NAME, Chunk

log = logging.getLogger("ecmsg.relay")

# In the order in which obstore counts them.
_ENDPOINT_VARIABLES = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT")


@contextmanager
def _reaching() -> Iterator[None]:
    try:
        yield
    except (BaseError, OSError) as error:
        log.error("object store error: %s", str(error).partition("\n")[0])
        raise Refused("its object store failed", code="unavailable") from None


class BucketStore:
    def __init__(self, url: str) -> None:
        endpoint = next(filter(None, map(os.environ.get, _ENDPOINT_VARIABLES)), "")
        try:
            self._store = S3Store.from_url(
                url,
                client_options={"allow_http": endpoint.startswith("http://")},
                retry_config={"max_retries": 2, "retry_timeout": timedelta(seconds=10)},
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
        for index, chunk in enumerate(chunks, first):
            with _reaching():
                self._store.put(f"{blob.hex()}/{index}", bytes(chunk), use_multipart=False)

    def get(self, blob: bytes, size: int, indexes: range) -> Iterator[Chunk]:
        for index in indexes:
            with _reaching():
                try:
                    chunk = self._store.get(f"{blob.hex()}/{index}").bytes()
                except FileNotFoundError as error:
                    if "NoSuchBucket" in str(error):
                        raise
                    return
            yield memoryview(chunk)

    def delete(self, blob: bytes) -> None:
        with _reaching():
            if paths := self._paths(blob):
                self._store.delete(paths)

    def blobs(self) -> list[bytes]:
        with _reaching():
            names = self._store.list_with_delimiter()["common_prefixes"]
        return [bytes.fromhex(name) for name in names if BLOB_NAME.fullmatch(name)]

    def free_space(self) -> None:
        return None

    def _paths(self, blob: bytes) -> list[str]:
        return [entry["path"] for page in self._store.list(blob.hex()) for entry in page]
