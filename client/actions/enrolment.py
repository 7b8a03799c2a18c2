"""Give a store its keys, make them known to a relay, and delete them again."""

import secrets
from collections.abc import Iterable
from contextlib import closing, suppress
from dataclasses import replace

from msgspec import structs

from ecmsg import folders
from ecmsg.client.actions import groups, opening
from ecmsg.client.mail import notices
from ecmsg.client.mail.outgoing import delivery
from ecmsg.client.mail.people import trust
from ecmsg.client.models import Message, Warned
from ecmsg.client.store import Transaction
from ecmsg.client.sync import loop, posting, record, transfers
from ecmsg.client.sync.connection import RelayConnection
from ecmsg.client.sync.login import log_in
from ecmsg.client.sync.uplink import Uplink
from ecmsg.curves import Curve, PrivateKey
from ecmsg.errors import EcmsgError, InvalidInput, Refused, WrongPin
from ecmsg.protocol import calls, signing
from ecmsg.protocol.address import Address
from ecmsg.protocol.encoding import ID_SIZE
from ecmsg.protocol.identity import Profile, new_identity
from ecmsg.quantities import count_text
from ecmsg.readable import exists, explaining_os_errors

_LISTED_MESSAGES = 10
# How a relay refuses the login of an account that it does not have.
_NOT_ADMITTED = ("invitation_needed", "address_needed", "bad_invitation")


@explaining_os_errors()
def register(
    name: str,
    relay: str | None,
    curve: Curve,
    replacing: bool,
    new_pin: bool,
    options: opening.Options,
) -> tuple[str, bool]:
    """Make the account ready for its first login. Return its handle, and whether it is new."""
    home = opening.home_of(options)
    handle = _namesake_meant(name, relay, replacing, options)
    if handle is None:
        with closing(opening.dial(address := _relay_address(relay), options)) as connection:
            address = _completed(address, connection.pin)
        handle = opening.new_handle(name, address, options)
        with home.creating(handle, options.get("passphrase")) as tx:
            install(tx, address, *new_identity(name, curve))
            tx.preferences.proxy = opening.home_proxy(options)
        return handle, True
    with closing(opening.open_account(handle, options)) as existing:
        settings = existing.store.read().settings
        address = _relay_address(relay or settings.relay)
        if replacing:
            replace_identity(existing, address, curve, new_pin)
        elif not settings.registered:  # An earlier attempt never heard the relay's answer.
            # One that was restored, or has joined, has contacts whom another relay could pose as.
            is_blank = not (settings.restored_at or existing.store.read().peers.all_but(name))
            move(existing, address.with_invitation(), new_pin or is_blank)
        elif _completed(address, address.pin).invite and _needs_invitation(existing):
            move(existing, address.with_invitation(), new_pin)
        else:
            home.refuse_existing(handle)
    return handle, False


def _needs_invitation(uplink: Uplink) -> bool:
    """Say whether the relay has lost the account, and takes it back only with an invitation."""
    try:
        uplink.connection()
    except Refused as refusal:
        return refusal.code in _NOT_ADMITTED
    return False


def _namesake_meant(
    name: str, relay: str | None, replacing: bool, options: opening.Options
) -> str | None:
    """Return the handle of the home's account that `register` is about, if it is no new one."""
    home = opening.home_of(options)
    handles = home.namesakes(name)
    if not handles or (len(handles) == 1 and (replacing or relay is None)):
        return next(iter(handles), None)
    if relay is not None:
        address = Address.parse(relay)
        for handle in handles:
            with closing(opening.open_account(handle, options)) as existing:
                settings = existing.store.read().settings
            known = Address.parse(settings.relay)
            same = known.pin == address.pin if address.pin else known.location == address.location
            if same or not (settings.registered or replacing):
                return handle
        if not replacing:
            return None
    raise InvalidInput(
        f"several accounts here are named {name}",
        hint="give the address of the one that you mean with --relay; see: ecmsg accounts --json",
    )


def _relay_address(typed: str | None) -> Address:
    if typed is None:
        path = folders.last_relay_file()
        if not exists(path):
            raise InvalidInput(
                "no relay was given, and none has been started here",
                hint="run `ecmsg serve` in another terminal, or add --relay ecmsg://HOST:PORT/PIN",
                code="no_relay",
            )
        typed = path.read_text("utf-8", "replace")
    return Address.parse(typed)


def _completed(address: Address, pin: bytes | None) -> Address:
    """Add the pin, and for the relay that this user started here, the ticket that it printed."""
    address = replace(address, pin=pin)
    with suppress(InvalidInput, OSError):
        own = _relay_address(None)
        if not address.invite and (own.pin, own.port) == (pin, address.port):
            return replace(address, invite=own.invite)
    return address


def check_relay(
    connection: RelayConnection, dialled: Address, known: str, new_pin: bool
) -> Address:
    """Raise unless the relay that has answered is the one that the account knows, or is accepted.

    Return its whole address.
    """
    if connection.pin != Address.parse(known).pin and not new_pin:
        raise WrongPin(
            f"the relay at {dialled.location} has another certificate than the one that this "
            "account knows; nothing was changed",
            hint="if its operator confirms that it was rebuilt, give its address and add --new-pin",
        )
    return _completed(dialled, connection.pin)


def _with_kept_ticket(address: Address, tx: Transaction) -> Address:
    """Give an address without a ticket the one that the account has kept of that same relay."""
    if address.invite or address.pin != Address.parse(tx.settings.relay).pin:
        return address
    return replace(address, invite=tx.settings.invite)


def install(
    tx: Transaction,
    address: Address,
    profile: Profile,
    key: PrivateKey,
    identity: PrivateKey | None,
) -> None:
    """Make the store that of a new device."""
    saved = tx.settings
    saved.name, saved.relay, saved.invite = profile.card.name, str(address), address.invite
    saved.identity_key = identity.export_scalar() if identity else None
    saved.device_key, saved.has_way_back = key.export_scalar(), False
    saved.device_id = profile.card.device_id(key.public_key.to_bytes())
    saved.marker, saved.next_marker = secrets.token_bytes(ID_SIZE), b""
    tx.chores.vacuumed = tx.now
    trust.pin(tx, profile, verified=True, weak_allowed=True)
    tx.save()  # Statements that follow in this transaction read the account's name.


def replace_identity(uplink: Uplink, address: Address, curve: Curve, new_pin: bool) -> None:
    """Give the account a new identity. The old one stays until the relay has taken the new one."""
    store = uplink.store
    with store.write() as tx:
        saved = tx.settings
        if saved.next_curve != curve.name:
            profile, *keys = new_identity(tx.name, curve)
            saved.next_curve, saved.next_profile = curve.name, profile.encoded
            saved.next_device, saved.next_key = (key.export_scalar() for key in keys)
    profile = Profile.stored(saved.next_profile or b"")
    device_key = PrivateKey.from_scalar(curve, saved.next_device or b"")
    identity = PrivateKey.from_scalar(curve, saved.next_key or b"")
    with closing(RelayConnection(address, uplink.proxy_to(address))) as connection:
        address = _with_kept_ticket(
            check_relay(connection, address, saved.relay, new_pin), store.read()
        )
        connection.call(calls.Publish(profile.encoded, address.invite))
    with store.write() as tx:
        delivery.fail(tx, tx.deliveries.routes(), "interrupted")
        tx.outbox.clear_unshown()
        tx.prekeys.clear()
        tx.channels.clear()
        tx.note_erasure()
        old = tx.own
        tx.peers.delete(tx.name)
        # The bare card stays, as the owner of its tokens, whose messages are in the history.
        tx.peers.put(structs.replace(old, state="former", replaced=True, verified=False))
        saved = tx.settings
        saved.next_curve = saved.next_profile = saved.next_device = saved.next_key = None
        install(tx, address, profile, device_key, identity)
        text = "This account has a new identity. Contacts must trust it, and groups add it again."
        notices.add(tx, "identity_replaced", tx.name, text, unread=False)
    store.scrub()


def move(uplink: Uplink, typed: str, new_pin: bool) -> None:
    """Follow the relay to `typed`. Nothing changes unless it lets us in."""
    store, address = uplink.store, Address.parse(typed)
    with closing(RelayConnection(address, uplink.proxy_to(address))) as connection:
        tx = store.read()
        address = _with_kept_ticket(
            check_relay(connection, address, tx.settings.relay, new_pin), tx
        )
        log_in(store, connection, address.invite)
        with store.write() as tx:
            tx.settings.relay = str(address)
            tx.copies.check_all_now()
    uplink.interrupt()
    uplink.hang_up()


@explaining_os_errors()
def unregister(uplink: Uplink, local: bool, drop_unsent: bool) -> bool:
    """Erase the account, and return whether the relay is rid of it too.

    The folder goes only once the relay has dropped the account, or with `local` at once.
    """
    gone_there = not local
    try:
        if not local:
            _leave_relay(uplink, drop_unsent)
    except Refused as refusal:
        if refusal.code not in ("account_removed", "device_removed", "name_taken", *_NOT_ADMITTED):
            raise
        gone_there = refusal.code != "device_removed"
    if not drop_unsent:
        _refuse_to_lose_mail(uplink.store.read())
    uplink.close()
    opening.home_around(uplink.store).discard(uplink.store.folder.name)
    return gone_there


def _leave_relay(uplink: Uplink, drop_unsent: bool) -> None:
    uplink.call(calls.GetUsage())  # It is refused if the account has gone already.
    identity = uplink.store.read().identity_key
    if identity is None:
        raise EcmsgError(
            "only the first device can delete the account",
            hint="run this there; or, to erase it on this device alone, add --local",
            code="not_primary",
        )
    joined = [group.id for group in groups.everything(uplink.store.read()) if group.joined]
    record.catch_up(uplink)
    with uplink.store.write(durable=False) as tx:
        tx.copies.end_pauses()
        # A reader may have lost our session, and nobody will be here to send anything again.
        tx.channels.retire_sessions()
    loop.send_out(uplink, drained=False)  # Mail that is taken in now would be receipted, unseen.
    if not drop_unsent:
        _send_what_is_queued(uplink)
    with uplink.store.write() as tx:
        groups.repeat_leaves(tx, joined)
        handed_over = groups.leave_all(tx)  # Or their members would go on writing to nobody.
    for text in handed_over:
        uplink.tell(Warned("group_changed", text))
    posting.flush(uplink)
    signed = signing.sign(identity, "unregister", uplink.connection().pin)
    uplink.call(calls.Unregister(signed.signature))


def _send_what_is_queued(uplink: Uplink) -> None:
    """Finish the uploads, and raise if any mail that was on its way has not gone."""
    tx = uplink.store.read()
    queued = tx.messages.at(tx.deliveries.unsent_messages(tx.name))
    transfers.finish(uplink, tx.transfers.uploads())
    tx = uplink.store.read()
    tried = tx.messages.at(message.cursor for message in queued)
    _refuse_to_lose_mail(tx, [message for message in tried if "failed" in message.statuses])


def _refuse_to_lose_mail(tx: Transaction, just_failed: Iterable[Message] = ()) -> None:
    cursors = {*tx.deliveries.unsent_messages(tx.name), *(m.cursor for m in just_failed)}
    if unsent := tx.messages.at(cursors):
        listed = [f"{m.id[:8]} to {m.to}" for m in unsent[:_LISTED_MESSAGES]]
        listed += ["and more"] if len(unsent) > _LISTED_MESSAGES else []
        raise EcmsgError(
            f"the account was not deleted, since {count_text(len(unsent), 'message')} "
            f"(or an edit or delete) could not be sent: {', '.join(listed)}",
            hint="see why with `ecmsg outbox` and try again later, or add --drop-unsent",
            code="unsent_mail",
        )
