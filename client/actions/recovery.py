"""Make a recovery code, and use one."""

from contextlib import closing

from ecmsg import proxies
from ecmsg.client.actions import devices, enrolment, opening, takeover
from ecmsg.client.store import Store, Transaction
from ecmsg.errors import InvalidInput, Refused, RelayAway
from ecmsg.protocol import backup
from ecmsg.protocol.address import Address
from ecmsg.protocol.recovery import RecoveryCode
from ecmsg.readable import explaining_os_errors


def make_code(store: Store, kept: bool) -> str:
    with store.write() as tx:
        scalar = devices.identity_key(tx, "show the recovery code").export_scalar()
        relay, proxied = Address.parse(tx.settings.relay), proxies.is_on(tx.preferences.proxy)
        tx.settings.has_way_back |= kept
        where = relay.host, relay.port, relay.pin or b""
        return RecoveryCode(*where, tx.name, tx.card.curve, scalar, proxied).export()


def needs_way_back(tx: Transaction) -> bool:
    return bool(tx.settings.identity_key) and not tx.settings.has_way_back


@explaining_os_errors()
def recover(
    pasted: str,
    name: str | None,
    relay: str | None,
    new_pin: bool,
    add: bool,
    options: opening.Options,
) -> str:
    """Make the code's account in this home the first device, and return its handle."""
    code, home = RecoveryCode.parse(pasted), opening.home_of(options)
    handles = home.handles()
    meant = [home.choose(name)] if name and handles and not add else handles
    for handle in (each for each in home.namesakes(code.name) if each in meant):
        with closing(opening.open_account(handle, options)) as uplink:
            if uplink.store.read().card != code.card:
                continue
            if relay:
                enrolment.move(uplink, relay, new_pin)
            if uplink.store.read().identity_key is None:
                takeover.as_linked_device(uplink, code.identity)
            return handle
    if handles and not add:
        whose = f"another key of the name {code.name}" if code.name in meant else code.name
        raise _foreign(
            f"that recovery code is for {whose}, and not for {' or '.join(meant)}",
            "use the right code. To recover that account beside those here, add --add",
        )
    return _in_new_store(code, relay, new_pin, options)


def _in_new_store(
    code: RecoveryCode, relay: str | None, new_pin: bool, options: opening.Options
) -> str:
    given = proxies.asked_for(options.get("proxy"))
    address = Address.parse(relay) if relay else code.address
    if code.proxied and not (given or opening.proxy_to(address, options)):
        raise InvalidInput(
            "this account used a proxy, which its recovery code does not hold; nothing was changed",
            hint="add --proxy URL, or --proxy off to connect directly",
            code="proxy_needed",
        )
    proxy = given if code.proxied and proxies.is_on(given) else None
    saved = backup.Identity(code.oldest_profile().encoded, code.scalar, str(code.address), proxy)
    try:
        return takeover.as_new_device(
            options, saved, None, relay, new_pin, options.get("passphrase")
        )
    except RelayAway as error:
        error.hint = f"{error.hint}. If it has moved since the code was made, add --relay ADDRESS"
        raise
    except Refused as refusal:
        if refusal.code not in ("name_taken", "account_removed"):
            raise
        raise _foreign(
            f"that recovery code is for a key that {code.name} no longer has at this relay",
            "use the code that was made after the account got its present key",
        ) from None


def _foreign(cause: str, hint: str) -> InvalidInput:
    return InvalidInput(f"{cause}; nothing was changed", hint=hint, code="foreign_recovery_code")
