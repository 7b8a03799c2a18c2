"""Set an account's passphrase, keep it in the keyring, and lend one that stands in for it."""

from ecmsg.client.models import Warned
from ecmsg.client.store import Store, lending, rekeying, remembering
from ecmsg.errors import InvalidInput, WrongPassphrase
from ecmsg.readable import explaining_os_errors


@explaining_os_errors()
def change(store: Store, passphrase: str | None) -> None:
    _refuse_borrower(store)
    with rekeying.holding_key_file(store):
        rekeying.set_passphrase(store, passphrase)
        if passphrase is None:
            remembering.forget(store.folder)
        elif remembering.is_on(store.folder):
            try:
                remembering.remember(store.folder, passphrase)
            except remembering.NoKeyring as error:
                remembering.forget(store.folder)
                store.locks.tell(Warned(error.code, f"{error}; {error.hint}"))


@explaining_os_errors()
def remember(store: Store, passphrase: str) -> None:
    _refuse_borrower(store)
    with rekeying.holding_key_file(store):
        if not store.key_file.is_locked:
            raise InvalidInput("this account has no passphrase", hint="set one first")
        store.key_file.vault.key(passphrase)  # It raises for a wrong one.
        remembering.remember(store.folder, passphrase)


@explaining_os_errors()
def forget(store: Store) -> None:
    remembering.forget(store.folder)


@explaining_os_errors()
def lend(store: Store) -> str | None:
    return lending.temporary_passphrase(store) if store.key_file.is_locked else None


def _refuse_borrower(store: Store) -> None:
    if store.is_borrowed:
        raise WrongPassphrase(
            "a temporary passphrase cannot change the account's own",
            hint="give that one with --passphrase-file",
            code="passphrase_needed",
        )
