"""`Account`: the one door to the client, for commands, the chat screen and bots alike."""

import math
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from os import PathLike
from pathlib import Path
from typing import BinaryIO, Self, TypedDict, Unpack

from ecmsg import folders
from ecmsg.client import (
    backups,
    contacts,
    devices,
    downloads,
    enrolment,
    exchange,
    forgetting,
    groups,
    history,
    reports,
    sending,
)
from ecmsg.client.home import Home, StrPath, write_key
from ecmsg.client.local import Local
from ecmsg.client.reading import Reader
from ecmsg.client.records import AccountStatus, Contact, Conversation, Device, Event, Group, Message
from ecmsg.client.uplink import Uplink
from ecmsg.errors import Refused, TryLater
from ecmsg.protocol.identity import clean_name
from ecmsg.protocol.linking import LinkCode
from ecmsg.protocol.roster import Role
from ecmsg.trace import Trace


class Options(TypedDict, total=False):
    home: StrPath | None
    passphrase: str | None
    clock: Callable[[], float]
    # Both may be called from any thread that uses the account.
    observer: Callable[[Trace], None] | None
    listener: Callable[[Event], None] | None


def _folder(out: StrPath | None) -> Path:
    return Path(out).expanduser().absolute() if out else folders.default_downloads()


class Account:
    """Any number of threads and processes may use one account at once."""

    def __init__(self, name: str | None = None, **options: Unpack[Options]) -> None:
        home = Home(options.get("home"))
        self.name = home.choose(name)
        store, self._key = home.open_store(self.name, options.get("passphrase"))
        hooks = options.get("clock", time.time), options.get("observer"), options.get("listener")
        self._local = Local(home.folder(self.name), store, *hooks)
        self._uplink = Uplink(self._local)
        forgetting.erase_expired(self._local)

    @classmethod
    def open(cls, name: str | None = None, **options: Unpack[Options]) -> Self:
        """An existing account, by default the home's first. The relay is not called yet."""
        return cls(name, **options)

    @classmethod
    def register(
        cls,
        name: str,
        *,
        relay: str | None = None,
        curve: str = enrolment.DEFAULT_CURVE,
        allow_weak_curve: bool = False,
        replace: bool = False,
        **options: Unpack[Options],
    ) -> Self:
        """A new account. `replace` gives an existing one a new identity, and keeps its history."""
        home, name = Home(options.get("home")), clean_name(name)
        chosen = enrolment.account_curve(curve, allow_weak_curve)
        if name in home.names():
            with cls(name, **options) as existing:
                local, address = existing._local, enrolment.relay_address(relay or existing.relay)
                if replace:
                    enrolment.replace_identity(local, address, chosen)
                elif local.store.get("registered"):
                    home.refuse_existing(name)
                else:  # An earlier attempt saved its key, but never heard the relay's answer.
                    enrolment.move(local, address.with_invitation(), new_pin=True)
            return cls(name, **options)._first_sync()
        address = enrolment.pinned(enrolment.relay_address(relay))
        with home.creating(name, options.get("passphrase")) as (store, folder):
            clock = options.get("clock", time.time)
            enrolment.install(store, folder, clock, address, *enrolment.new_identity(name, chosen))
        try:
            return cls(name, **options)._first_sync()
        except Refused:
            home.discard(name)
            raise

    @classmethod
    def link(cls, code: str, *, label: str = "linked", **options: Unpack[Options]) -> Self:
        """Join an account as a new device, with the code from `add_device`."""
        home, parsed = Home(options.get("home")), LinkCode.parse(code)
        with home.creating(parsed.name, options.get("passphrase")) as (store, folder):
            clock = options.get("clock", time.time)
            enrolment.install(store, folder, clock, *devices.join(parsed, label), None)
        account = cls(parsed.name, **options)._first_sync()
        devices.await_snapshot(account._uplink)
        return account

    @classmethod
    def restore(
        cls, path: StrPath, *, relay: str | None = None, **options: Unpack[Options]
    ) -> Self:
        """A new primary device from a backup, in place of the old. `passphrase` is the backup's."""
        home, clock = Home(options.get("home")), options.get("clock", time.time)
        name = backups.restore(home, Path(path), options.get("passphrase"), relay, clock)
        return cls(name, **options)._first_sync()

    def _first_sync(self) -> Self:
        try:
            exchange.sync(self._uplink)
        except BaseException:
            self.close()
            raise
        return self

    def interrupt(self) -> None:
        """Cut the relay off for good, so that other threads can be joined before `close`."""
        self._local.closing.set()
        self._uplink.interrupt()

    def close(self) -> None:
        self.interrupt()
        for thread in self._local.background:
            thread.join()
        self._uplink.hang_up()
        self._local.store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Account {self.name}>"

    @property
    def relay(self) -> str:
        return str(self._local.store.get("relay"))

    # Sending

    def send(self, to: str, text: str, *, id: str | None = None, flush: bool = True) -> Message:
        """The message is `queued` if the relay is away. A repeated `id` returns the first one.

        Without `flush` it is only queued, for a later call or a reader that follows.
        """
        return sending.send_texts(self._uplink, to, [(text, id)], flush)[0]

    def send_many(
        self, to: str, texts: Iterable[str], *, ids: Iterable[str] | None = None
    ) -> list[Message]:
        """Like `send` for each text, in order, but in batches and so much faster."""
        keyed = [(t, None) for t in texts] if ids is None else list(zip(texts, ids, strict=False))
        return sending.send_texts(self._uplink, to, keyed, flush=True)

    def send_file(
        self,
        to: str,
        source: StrPath | BinaryIO,
        *,
        name: str | None = None,
        id: str | None = None,
        flush: bool = True,
    ) -> Message:
        """A file, a folder, or a binary stream with a `name`."""
        origin = Path(source) if isinstance(source, str | PathLike) else source
        return sending.send_file(self._uplink, to, origin, name, id, flush)

    def wait_delivered(self, message: Message, seconds: float) -> Message:
        """The message as it stands when it is delivered or failed, or the time is up."""
        message = history.get(self._local, message.cursor) or message
        with closing(exchange.rounds(self._uplink, time.monotonic() + seconds)) as rounds:
            while message.status in ("queued", "sent") and next(rounds, None):
                message = history.get(self._local, message.cursor) or message
        return message

    def outbox(self) -> list[Message]:
        return reports.undelivered(self._local)

    def retry(self, id: str) -> Message:
        return sending.retry(self._uplink, id)

    def cancel(self, id: str) -> Message:
        return sending.cancel(self._local, id)

    def set_timer(self, conversation: str, seconds: int) -> None:
        """Later messages disappear on both sides after `seconds`; 0 turns that off."""
        sending.set_timer(self._uplink, conversation, seconds)

    # Receiving

    def receive(
        self,
        *,
        wait: float = 0,
        after: int | None = None,
        follow: bool = False,
        out: StrPath | None = None,
        max_size: int = downloads.DEFAULT_MAX_SIZE,
    ) -> Iterator[Message]:
        """Unread mail, or with `after` all incoming mail past that cursor, its files saved.

        A message counts as read once the loop asks for the next. If the relay is away, stored
        mail is handed over and `RelayAway` is raised; with `follow`, it is waited for.
        """
        return Reader(self._uplink, after, _folder(out), max_size).receive(wait, follow)

    def fetch(self, id: str | None = None, *, out: StrPath | None = None) -> list[Message]:
        """Download one waiting file, or all of them."""
        local = self._local
        exchange.take_in(self._uplink)
        hint = "`ecmsg fetch --all` downloads all that wait"
        waiting = (
            self.waiting_files()
            if id is None
            else history.find(local, id, "offers", "waiting file", hint)
        )
        for message in waiting:
            downloads.fetch(self._uplink, message, _folder(out), None)
        exchange.send_out(self._uplink, drained=False)
        return [history.get(local, message.cursor) or message for message in waiting]

    def waiting_files(self) -> list[Message]:
        clause = "WHERE cursor IN (SELECT cursor FROM offers) ORDER BY cursor"
        return history.select(self._local, clause)

    def sync(self) -> None:
        """Take in all mail and send all that is queued, without marking anything read."""
        exchange.sync(self._uplink, math.inf)

    def stay_online(self, stop: threading.Event) -> None:
        """`sync` whenever there is cause, reconnecting as needed, until `stop` is set."""
        for _ in exchange.rounds(self._uplink, stop=stop):
            pass

    def history(
        self,
        conversation: str | None = None,
        *,
        search: str | None = None,
        after: int | None = None,
        before: int | None = None,
        limit: int | None = None,
    ) -> list[Message]:
        """Stored messages, oldest first. `limit` keeps the newest, or those next past `after`."""
        forgetting.erase_expired(self._local)
        name = None if conversation is None else sending.clean_conversation(conversation)
        return history.page(self._local, name, search, after, before, limit)

    def unread(
        self, conversation: str | None = None, *, after: int = 0, limit: int = -1
    ) -> list[Message]:
        """The oldest stored messages past `after` that are unread. They stay so."""
        name = None if conversation is None else sending.clean_conversation(conversation)
        clause = (
            "INDEXED BY messages_unread WHERE unread AND cursor > ?1 "
            "AND (?2 IS NULL OR conversation = ?2) ORDER BY cursor LIMIT ?3"
        )
        return history.select(self._local, clause, after, name, limit)

    def conversations(self) -> list[Conversation]:
        return history.conversations(self._local)

    def mark_read(self, messages: Iterable[Message]) -> None:
        history.mark_read(self._local, [message.cursor for message in messages if message.unread])

    def revision(self) -> int:
        """A number that changes when another thread or process has changed the account."""
        return self._local.store.revision()

    # People

    def users(self) -> dict[str, str]:
        """Each name on the relay, with the curve that the relay gives for it."""
        return reports.users(self._uplink)

    def contacts(self) -> list[Contact]:
        return contacts.everyone(self._local)

    def contact(self, name: str) -> Contact:
        """With the relay's present word on the key, if it can be had."""
        return contacts.describe(self._local, contacts.find(self._uplink, name, refresh=True))

    def verify(self, name: str, number: str) -> Contact:
        """Mark the contact verified if `number` is the safety number, and raise if not."""
        contact = contacts.verify(self._uplink, name, number)
        self._try_to_send()
        return contact

    def trust(
        self, name: str, number: str | None = None, *, allow_weak_curve: bool = False
    ) -> Contact:
        """Accept a changed key or a weak curve, and release the mail that was set aside."""
        contact = contacts.trust(self._uplink, name, number, allow_weak_curve)
        self._try_to_send()
        return contact

    def block(self, name: str) -> None:
        contacts.set_blocked(self._local, name, True)
        self._try_to_send()

    def unblock(self, name: str) -> None:
        contacts.set_blocked(self._local, name, False)
        self._try_to_send()

    def _try_to_send(self) -> None:
        with suppress(TryLater):
            exchange.sync(self._uplink)

    def groups(self) -> list[Group]:
        return groups.everything(self._local)

    def create_group(self, name: str, members: Iterable[str]) -> Group:
        return groups.create(self._uplink, name, members)

    def add_member(self, group: str, name: str) -> Group:
        return groups.set_role(self._uplink, group, name, Role.MEMBER)

    def remove_member(self, group: str, name: str) -> Group:
        return groups.set_role(self._uplink, group, name, Role.GONE)

    def make_admin(self, group: str, name: str) -> Group:
        return groups.set_role(self._uplink, group, name, Role.ADMIN)

    def leave_group(self, group: str) -> Group:
        return groups.leave(self._uplink, group)

    # The account itself

    def status(self) -> AccountStatus:
        return reports.status(self._uplink)

    def devices(self) -> list[Device]:
        return devices.listed(self._local)

    def add_device(self, show_code: Callable[[str], None]) -> Device:
        """Give `show_code` a one-time code for `link`, and wait up to ten minutes for its use."""
        return devices.add(self._uplink, show_code)

    def remove_device(self, id: str) -> Device:
        return devices.remove(self._uplink, id)

    def backup(self, path: StrPath, passphrase: str, *, overwrite: bool = False) -> None:
        backups.write(self._local, Path(path), passphrase, overwrite)

    def set_passphrase(self, passphrase: str | None) -> None:
        """Set or change the store's passphrase, or with None remove it."""
        write_key(self._local.folder, self._key, passphrase)

    def set_relay(self, address: str, *, new_pin: bool = False) -> None:
        enrolment.move(self._local, address, new_pin)
        self._uplink.interrupt()
        self._uplink.hang_up()
        exchange.sync(self._uplink)
