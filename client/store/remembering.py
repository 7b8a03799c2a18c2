"""Keep an account's passphrase in the system's keyring. It is never the only way in.

The keyring's entry is encrypted with a random key, which lies in the account's folder. So only an
account with that file asks the keyring, and deleting it forgets even while the keyring is locked.
"""

import secrets
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import TypeVar

from ecmsg.client.store.scratch import replacing_with_note
from ecmsg.errors import EcmsgError
from ecmsg.protocol import symmetric
from ecmsg.protocol.encoding import labelled

T = TypeVar("T")

_FILE = "remembered"
_SERVICE = "ecmsg"
_LABEL = labelled("remembered passphrase")
# A locked keyring would wait for ever at its prompt, which there may be nobody to see.
_PATIENCE_SECONDS = 5


class NoKeyring(EcmsgError):
    code = "no_keyring"

    def __init__(self) -> None:
        super().__init__(
            "the passphrase is not remembered: the system's keyring is locked, or there is none",
            hint="unlock it and run: ecmsg passphrase --remember. "
            "Without a desktop, as under cron or SSH, use --passphrase-file",
        )


def is_on(folder: Path) -> bool:
    return (folder / _FILE).exists()


def remember(folder: Path, passphrase: str) -> None:
    key = secrets.token_bytes(symmetric.KEY_SIZE)
    box = symmetric.encrypt(key, passphrase.encode(errors="surrogatepass"), _LABEL).hex()
    _ask(lambda keyring: keyring.set_password(_SERVICE, _entry(key), box))
    if _read(key) != passphrase:  # A keyring that is turned off takes anything, and keeps nothing.
        raise NoKeyring
    forget(folder)
    with replacing_with_note(folder.parent, folder / _FILE) as file:
        file.write(key)


def recall(folder: Path) -> str | None:
    """Return the passphrase, or None if the keyring does not give it, for whatever reason."""
    with suppress(OSError, ValueError, EcmsgError):
        return _read((folder / _FILE).read_bytes())
    return None


def forget(folder: Path) -> None:
    with suppress(FileNotFoundError, NoKeyring):
        key = (folder / _FILE).read_bytes()
        (folder / _FILE).unlink()
        _ask(lambda keyring: keyring.delete_password(_SERVICE, _entry(key)))


def _entry(key: bytes) -> str:
    return symmetric.digest("keyring entry", key)[:8].hex()


def _read(key: bytes) -> str | None:
    if not (box := _ask(lambda keyring: keyring.get_password(_SERVICE, _entry(key)))):
        return None
    return symmetric.decrypt(key, bytes.fromhex(box), _LABEL).decode(errors="surrogatepass")


def _ask(call: Callable[[ModuleType], T]) -> T:
    """Make a call to the keyring, on a thread that is left behind if it takes too long."""
    from concurrent.futures import Future

    import keyring

    outcome: Future[T] = Future()

    def run() -> None:
        try:
            outcome.set_result(call(keyring))
        except Exception:  # Each system's keyring fails with errors of its own.
            outcome.set_exception(NoKeyring())

    threading.Thread(target=run, name="keyring", daemon=True).start()
    try:
        return outcome.result(_PATIENCE_SECONDS)
    except TimeoutError:
        raise NoKeyring from None
