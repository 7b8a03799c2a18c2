"""Write a backup, and make a new first device from one."""

from contextlib import suppress
from pathlib import Path

from ecmsg.client.actions import devices, opening, takeover
from ecmsg.client.files.homes import HomeFiles
from ecmsg.client.mail import transcript
from ecmsg.client.store import Busy, Store, Transaction
from ecmsg.curves import PrivateKey
from ecmsg.errors import InvalidInput, Malformed, Undecryptable
from ecmsg.folders import checked
from ecmsg.protocol import backup
from ecmsg.readable import exists, explaining_os_errors


@explaining_os_errors()
def check(tx: Transaction, path: Path, overwrite: bool) -> PrivateKey:
    """Raise unless a backup can be written there. Return the identity key."""
    is_taken = exists(checked(path))
    if is_taken and not _is_backup(path):
        raise InvalidInput(f"{path} exists and is not a backup", hint="choose another name")
    if is_taken and not overwrite:
        hint = "choose another name, or add --force to replace it"
        raise InvalidInput(f"{path} is a backup already", hint=hint)
    return devices.identity_key(tx, "make a backup")


@explaining_os_errors()
def write(store: Store, path: Path, passphrase: str, overwrite: bool) -> None:
    tx = store.read()
    scalar = check(tx, path, overwrite).export_scalar()
    identity = backup.Identity(
        tx.me.profile.encoded,
        scalar,
        tx.settings.relay,
        tx.preferences.proxy,
        store.key_file.is_locked,
    )
    with opening.home_around(store).replacing(path) as file:
        file.writelines(backup.pieces(passphrase, identity, transcript.for_backup(tx)))
    if not tx.settings.has_way_back:
        with suppress(Busy), store.write(seconds=1) as writing:  # A reminder is not worth a wait.
            writing.settings.has_way_back = True


def _is_backup(path: Path) -> bool:
    if not path.is_file():
        return False
    HomeFiles().refuse(path, path.stat())
    with path.open("rb") as file:
        return file.read(len(backup.MAGIC)) == backup.MAGIC


@explaining_os_errors()
def restore(path: Path, relay: str | None, new_pin: bool, options: opening.Options) -> str:
    """Make an account from a backup, and return its handle.

    The relay hears of it only after the whole file has been read.
    """
    opening.home_of(options)
    HomeFiles().refuse(checked(path), checked(path).stat())
    with checked(path).open("rb") as file:
        if file.read(len(backup.MAGIC)) != backup.MAGIC:
            raise _bad(path, "is not an ecmsg backup")
        try:
            identity, pages = backup.read(file, options.get("passphrase"))
        except (Malformed, Undecryptable):
            raise _bad(path, "is cut short or damaged") from None
        passphrase = options.get("passphrase") if identity.locked else None
        return takeover.as_new_device(options, identity, pages, relay, new_pin, passphrase)


def _bad(path: Path, fault: str) -> InvalidInput:
    hint = "use a whole, unaltered copy of what `ecmsg backup` wrote"
    return InvalidInput(f"{path} {fault}; nothing was changed", hint=hint, code="bad_backup")
