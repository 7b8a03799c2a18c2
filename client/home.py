"""A home: a folder of accounts, each a folder with a key file and a store."""

import os
import re
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from ecmsg import folders
from ecmsg.client.store import Store
from ecmsg.client.vault import Vault
from ecmsg.durable import replacing, sync_folder
from ecmsg.errors import EcmsgError, Malformed, NoAccount
from ecmsg.protocol.encoding import NAME_PATTERN, decode, encode
from ecmsg.protocol.identity import clean_name
from ecmsg.protocol.symmetric import KEY_SIZE

StrPath = str | os.PathLike[str]


class Home:
    def __init__(self, path: StrPath | None) -> None:
        self.path = (Path(path).expanduser() if path else folders.default_home()).absolute()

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
            raise _damaged(path) from None

    def open_store(self, name: str, passphrase: str | None) -> tuple[Store, bytes]:
        key, path = self.vault(name).key(passphrase), self.folder(name) / "store.db"
        if not path.is_file() or not path.stat().st_size:
            raise _damaged(path)
        return Store(path, key), key

    def refuse_existing(self, name: str) -> None:
        if self.folder(name).exists():
            raise EcmsgError(
                f"{self.path} already has an account named {name}",
                hint=f"use it with --as {name}, or choose another name or --home",
                code="account_exists",
            )

    @contextmanager
    def creating(self, name: str, passphrase: str | None) -> Iterator[tuple[Store, Path]]:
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
            with closing(Store(draft / "store.db", key)) as store:
                yield store, draft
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


def _damaged(path: Path) -> EcmsgError:
    return EcmsgError(
        f"{path} is missing or damaged",
        hint="put back a copy of the account's folder, or move it away and run: ecmsg restore FILE",
        code="store_failed",
    )
