"""A home: a folder of accounts, each a folder with a key file and a store."""

import re
import secrets
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from ecmsg import folders
from ecmsg.client.records import Event
from ecmsg.client.store.database import Damaged
from ecmsg.client.store.transaction import Store, Transaction
from ecmsg.durable import replacing, sync_folder
from ecmsg.errors import EcmsgError, Malformed, NoAccount
from ecmsg.protocol.encoding import NAME_PATTERN, decode, encode
from ecmsg.protocol.identity import clean_name
from ecmsg.protocol.symmetric import KEY_SIZE
from ecmsg.protocol.vault import Vault


class Home:
    def __init__(self, path: folders.StrPath | None, clock: Callable[[], float]) -> None:
        self.path, self.clock = folders.home(path), clock

    def folder(self, name: str) -> Path:
        return self.path / "accounts" / name

    def names(self) -> list[str]:
        """The default account first."""
        found = sorted(key.parent.name for key in self.path.glob("accounts/*/key"))
        marker = self.path / "default"
        default = marker.read_text("utf-8-sig", "replace").strip() if marker.exists() else None
        return sorted((n for n in found if re.match(NAME_PATTERN, n)), key=lambda n: n != default)

    def choose(self, typed: str | None) -> str:
        names = self.names()
        name = clean_name(typed) if typed is not None else next(iter(names), None)
        if name in names:
            return str(name)
        if not names:
            raise NoAccount(
                f"there is no account in {self.path} yet",
                hint=f"make one with: ecmsg register {name or 'NAME'}",
            )
        raise NoAccount(
            f"there is no account named {name} in {self.path}",
            hint=f"use one of {', '.join(names)} with --as, or run: ecmsg register {name}",
        )

    def vault(self, name: str) -> Vault:
        path = self.folder(name) / "key"
        try:
            return decode(path.read_bytes(), Vault)
        except Malformed:
            raise Damaged(str(path)) from None

    def open(
        self, name: str, passphrase: str | None, listener: Callable[[Event], None] | None
    ) -> Store:
        key, path = self.vault(name).key(passphrase), self.folder(name) / "store.db"
        if not path.is_file() or not path.stat().st_size:
            raise Damaged(str(path))
        return Store(path.parent, key, self.clock, listener)

    def refuse_existing(self, name: str) -> None:
        if self.folder(name).exists():
            raise EcmsgError(
                f"{self.path} already has an account named {name}",
                hint=f"use it with --as {name}, or choose another name or --home",
                code="account_exists",
            )

    @contextmanager
    def creating(self, name: str, passphrase: str | None) -> Iterator[Transaction]:
        """A new store, which becomes the account `name` if the block ends well."""
        self.refuse_existing(name)
        final = self.folder(name)
        self.path.mkdir(0o700, parents=True, exist_ok=True)
        final.parent.mkdir(0o700, exist_ok=True)
        draft = Path(tempfile.mkdtemp(prefix=".new-", dir=final.parent))
        try:
            key = secrets.token_bytes(KEY_SIZE)
            write_key(draft, key, passphrase)
            (draft / "store.db").touch(0o600)
            with closing(Store(draft, key, self.clock)) as store, store.filling() as tx:
                yield tx
            self.refuse_existing(name)
            draft.rename(final)
            sync_folder(final.parent)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
        if self.names() == [name]:
            with replacing(self.path / "default") as file:
                file.write(f"{name}\n".encode())

    def discard(self, name: str) -> None:
        shutil.rmtree(self.folder(name))


def write_key(folder: Path, key: bytes, passphrase: str | None) -> None:
    vault = Vault.holding(key, passphrase)
    with replacing(folder / "key") as file:
        file.write(encode(vault))
