"""A home is a folder of accounts, and each account a folder with a key file and a store.

An account's *handle* names its folder, and is what `--as` takes. It is the account's name, or
`NAME@HOST` if the home had that name already, on another relay.
"""

import itertools
import os
import re
import secrets
import shutil
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from ecmsg import durable, folders
from ecmsg.client.models import Event
from ecmsg.client.store import lending, rekeying, remembering
from ecmsg.client.store.database import Damaged
from ecmsg.client.store.key_file import KeyFile
from ecmsg.client.store.scratch import remove_leftovers, replacing_with_note, scratch_folder
from ecmsg.client.store.transaction import Store, Transaction
from ecmsg.errors import EcmsgError, InvalidInput, NoAccount, WrongPassphrase
from ecmsg.protocol.encoding import encode
from ecmsg.protocol.identity import clean_name
from ecmsg.protocol.symmetric import KEY_SIZE
from ecmsg.protocol.vault import Vault, is_temporary
from ecmsg.readable import check_readable, exists, may_exist

_HANDLE = re.compile(r"[a-z0-9][a-z0-9._-]{0,31}(@[a-z0-9.-]+)?")
# Marks an account's folder that is to go as soon as no other program has it open.
_DISCARDED = "discarded"
# Marks an account that has a proxy set. Only its store says which, since a URL can hold a password.
_PROXIED = "proxied"


def name_in(handle: str) -> str:
    return handle.partition("@")[0]


def _clean_handle(typed: str) -> str:
    handle = typed.strip().lower()
    return handle if _HANDLE.fullmatch(handle) else clean_name(typed)


def _unlock(key_file: KeyFile, passphrase: str | None) -> tuple[bytes, str | None]:
    """Return the keys, and the passphrase that gave them."""
    if passphrase is not None or not key_file.is_locked or not remembering.is_on(key_file.folder):
        return key_file.vault.key(passphrase), passphrase
    try:
        return key_file.vault.key(remembered := remembering.recall(key_file.folder)), remembered
    except WrongPassphrase:
        raise WrongPassphrase(
            "a passphrase is needed, since the keyring is locked, out of reach or without it",
            hint="set ECMSG_PASSPHRASE, give --passphrase-file, or run this in a terminal. "
            "To mend the keyring's entry, run: ecmsg passphrase --remember",
            code="passphrase_needed",
        ) from None


class Home:
    def __init__(self, path: folders.StrPath | None, clock: Callable[[], float]) -> None:
        self.path, self.clock = folders.home(path), clock
        self._accounts = self.path / "accounts"

    def folder(self, handle: str) -> Path:
        return self._accounts / handle

    def handles(self) -> list[str]:
        """List the accounts' handles, the default one first, even if they cannot be read."""
        names = [each.name for each in self._accounts.iterdir()] if exists(self._accounts) else []
        found = [n for n in names if _HANDLE.fullmatch(n) and may_exist(self.folder(n) / "key")]
        default = self._default()
        return sorted(found, key=lambda handle: (handle != default, handle))

    def _default(self) -> str | None:
        marker = self.path / "default"
        handle = marker.read_text("utf-8-sig", "replace").strip() if exists(marker) else ""
        return handle if _HANDLE.fullmatch(handle) else None

    def _refuse_absent_default(self, handles: list[str]) -> None:
        """Let no other account stand in for one whose key, or whose disk, is merely away."""
        if (default := self._default()) and handles and default not in handles:
            folder = self.folder(default)
            if may_exist(folder) and not may_exist(folder / _DISCARDED):
                raise NoAccount(
                    f"the key of the default account is not there: {folder / 'key'}",
                    hint=f"put it back, or use one of {', '.join(handles)} with --as",
                )

    def proxied(self) -> list[str]:
        """List the accounts that have a proxy set, the default one first."""
        with suppress(OSError):  # A job may be given a home that is not its own, and need none.
            return [each for each in self.handles() if may_exist(self.folder(each) / _PROXIED)]
        return []

    def note_proxied(self, handle: str, proxied: bool) -> None:
        marker = self.folder(handle) / _PROXIED
        if not proxied:
            marker.unlink(missing_ok=True)
        elif not marker.exists():
            marker.touch(0o600)

    def namesakes(self, name: str) -> list[str]:
        return [handle for handle in self.handles() if name_in(handle) == name]

    def free_handle(self, name: str, host: str) -> str:
        """Return the handle for a new account of this name, at a relay on `host`."""
        if not (taken := self.namesakes(name)):
            return name
        # Windows allows no colon in a folder's name, and drops a dot at its end.
        stem = f"{name}@{re.sub('[^a-z0-9.-]', '-', host)[:64].rstrip('.') or 'relay'}"
        numbered = (f"{stem}-{number}" for number in itertools.count(2))
        return next(handle for handle in itertools.chain([stem], numbered) if handle not in taken)

    def choose(self, typed: str | None) -> str:
        """Return the handle that is meant. A name will do, if only one account has it."""
        handles = self.handles()
        if typed is None:
            self._refuse_absent_default(handles)
        name = next(iter(handles), None) if typed is None else _clean_handle(typed)
        if name in handles:
            return str(name)
        if name and len(namesakes := self.namesakes(name)) == 1:
            return namesakes[0]
        if not handles:
            raise NoAccount(
                f"there is no account in {self.path} yet",
                hint=f"make one with: ecmsg register {name or 'NAME'}",
            )
        raise NoAccount(
            f"there is no account named {name} in {self.path}",
            hint=f"use one of {', '.join(handles)} with --as, or run: ecmsg register NAME",
        )

    def is_locked(self, handle: str) -> bool:
        return KeyFile(self.folder(handle)).is_locked

    def open(
        self, handle: str, passphrase: str | None, listener: Callable[[Event], None] | None
    ) -> Store:
        """Open a store with its passphrase, a temporary one, or else the one that is remembered."""
        folder = self.folder(handle)
        key_file, borrowed = KeyFile(folder), None
        if passphrase is not None and is_temporary(passphrase):
            borrowed, passphrase = lending.borrow_key(folder, passphrase), None
        keys, passphrase = (borrowed, None) if borrowed else _unlock(key_file, passphrase)
        if not exists(path := folder / "store.db") or not path.is_file() or not path.stat().st_size:
            raise Damaged(str(path))
        check_readable(path)
        store = Store(key_file, keys, self.clock, listener)
        store.is_borrowed = bool(borrowed)
        if len(keys) > KEY_SIZE:
            rekeying.finish(store, keys[:KEY_SIZE], passphrase)
        return store

    def refuse_existing(self, handle: str) -> None:
        if exists(self.folder(handle) / "key"):
            raise EcmsgError(
                f"{self.path} already has an account named {handle}",
                hint=f"use it with --as {handle}, or choose another name or --home",
                code="account_exists",
            )

    def clear_up(self) -> None:
        """Remove what commands that were killed have left unfinished."""
        remove_leftovers(self._accounts)
        for marker in self._accounts.glob(f"*/{_DISCARDED}"):
            with suppress(OSError):
                self.discard(marker.parent.name)

    def replacing(self, path: Path) -> AbstractContextManager[BinaryIO]:
        """Write a file whole or not at all, so that `clear_up` finds what a kill leaves of it."""
        return replacing_with_note(self._accounts, path)

    @contextmanager
    def creating(self, handle: str, passphrase: str | None) -> Iterator[Transaction]:
        """Fill a new store, which becomes the account `handle` if the block ends well."""
        self.refuse_existing(handle)
        if os.name == "nt" and (folders.is_windows_device(handle) or handle.endswith(".")):
            raise InvalidInput(
                f"Windows allows no folder named {handle}, so it cannot hold that account",
                hint="choose another name",
            )
        self.path.mkdir(0o700, parents=True, exist_ok=True)
        self._accounts.mkdir(0o700, exist_ok=True)
        with scratch_folder(self._accounts) as draft:
            key = secrets.token_bytes(KEY_SIZE)
            (draft / "store.db").touch(0o600)
            with durable.replacing(draft / "key") as file:
                file.write(encode(Vault.holding(key, passphrase)))
            with closing(Store(KeyFile(draft), key, self.clock)) as store, store.filling() as tx:
                yield tx
            self.refuse_existing(handle)
            if not self.handles():
                self.set_default(handle)
            # Earlier releases could leave a folder without its key. It is kept, since its user
            # may have taken the key away on purpose.
            if (final := self.folder(handle)).exists():
                final.rename(final.with_name(f".keyless-{handle}-{secrets.token_hex(4)}"))
            draft.rename(final)
        durable.sync_folder(self._accounts)

    def set_default(self, handle: str) -> None:
        with self.replacing(self.path / "default") as file:
            file.write(f"{handle}\n".encode())

    def discard(self, handle: str) -> None:
        """Erase an account. Its name is freed in one step, so no half of it can stay there."""
        remembering.forget(self.folder(handle))
        with scratch_folder(self._accounts) as folder:
            try:
                discarded = self.folder(handle).rename(folder / _DISCARDED)
            except PermissionError:  # Windows moves no folder in which a file is open.
                (self.folder(handle) / _DISCARDED).touch()
                (self.folder(handle) / "key").unlink(missing_ok=True)
                return
            durable.sync_folder(self._accounts)
            (discarded / "key").unlink(missing_ok=True)  # First, as nothing opens without it.
            shutil.rmtree(discarded, ignore_errors=os.name == "nt")
