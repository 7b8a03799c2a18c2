"""Keep, beside a share's partial download, what the next `get` needs to go on with it."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from ecmsg import locking
from ecmsg.durable import replacing
from ecmsg.errors import EcmsgError, InvalidInput
from ecmsg.protocol.encoding import Id, Record, decode, encode
from ecmsg.protocol.shares import DescriptorBox


class Resumption(Record, frozen=True):
    download_id: Id
    # With it the partial file can be found and removed, even when the share is gone.
    sealed_descriptor: DescriptorBox


class ResumptionFile:
    def __init__(self, folder: Path, share: bytes) -> None:
        self._path = folder / f".ecmsg-{share[:12].hex()}.share"

    def read(self) -> Resumption | None:
        with suppress(OSError, InvalidInput):
            return decode(self._path.read_bytes(), Resumption)
        return None

    def write(self, resumption: Resumption) -> None:
        with replacing(self._path) as file:
            file.write(encode(resumption))

    def remove(self) -> None:
        self._path.unlink(missing_ok=True)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep out any other download of this share into this folder, which is made if need be."""
        with ExitStack() as stack:
            try:
                stack.enter_context(locking.holding(self._path.with_suffix(".lock"), remove=True))
            except locking.Taken:
                raise EcmsgError(
                    f"another ecmsg process is downloading this share into {self._path.parent}",
                    hint="let it finish",
                    code="busy",
                ) from None
            yield
