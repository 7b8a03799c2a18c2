"""Read and write an account's key file, which holds the key of its store."""

from contextlib import suppress
from pathlib import Path

from ecmsg.client.store.database import Damaged
from ecmsg.client.store.scratch import replacing_with_note
from ecmsg.errors import Malformed
from ecmsg.protocol.encoding import decode, encode
from ecmsg.protocol.vault import Vault


class KeyFile:
    """Its `content` is what this program last read or wrote. Another may have replaced it since."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.path = folder, folder / "key"
        self.content = self.path.read_bytes()

    @property
    def vault(self) -> Vault:
        try:
            return decode(self.content, Vault)
        except Malformed:
            raise Damaged(str(self.path)) from None

    @property
    def is_locked(self) -> bool:
        return self.vault.stretch is not None

    def is_replaced(self) -> bool:
        with suppress(OSError):
            return self.path.read_bytes() != self.content
        return False

    def write(self, keys: bytes, passphrase: str | None) -> None:
        content = encode(Vault.holding(keys, passphrase))
        with replacing_with_note(self.folder.parent, self.path) as file:
            file.write(content)
        self.content = content
