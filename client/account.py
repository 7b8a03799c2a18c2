"""`Account` is the one door to the client, for commands, the chat screen and bots alike."""

import threading
from collections.abc import Callable, Generator, Iterable
from datetime import datetime
from pathlib import Path
from typing import BinaryIO, Self, Unpack

from ecmsg import defaults
from ecmsg.client import actions
from ecmsg.client.actions.arguments import checking_types
from ecmsg.client.actions.opening import Options
from ecmsg.client.actions.sending import SendOptions
from ecmsg.client.models import (
    AccountEntry,
    AccountStatus,
    Backfill,
    Contact,
    Conversation,
    Departure,
    Device,
    Export,
    Fetched,
    FileSource,
    Group,
    Invitation,
    Message,
    Request,
    Share,
    Token,
)
from ecmsg.errors import Refused, TryLater
from ecmsg.folders import StrPath
from ecmsg.protocol.identity import DEFAULT_CURVE, account_curve, clean_conversation, clean_name


@checking_types
class Account:
    """An account sends and receives mail.

    Any number of threads and processes may use it at once.
    """

    def __init__(self, name: str | None = None, **options: Unpack[Options]) -> None:
        self._uplink = actions.opening.open_account(name, options)
        self._store = self._uplink.store
        self.name, self.handle = self._store.read().name, self._store.folder.name

    @staticmethod
    def entries(home: StrPath | None = None, *, relays: bool = False) -> list[AccountEntry]:
        """List a home's accounts, the default one first. They are opened only to get `relays`."""
        return actions.opening.entries(home, relays)

    @staticmethod
    def set_default(name: str, home: StrPath | None = None) -> None:
        actions.opening.set_default(home, name)

    @classmethod
    def open(cls, name: str | None = None, **options: Unpack[Options]) -> Self:
        """Open an account, by default the home's first. The relay is not called yet."""
        return cls(name, **options)

    @classmethod
    def register(
        cls,
        name: str,
        *,
        relay: str | None = None,
        curve: str = DEFAULT_CURVE,
        allow_weak_curve: bool = False,
        replace: bool = False,
        new_pin: bool = False,
        **options: Unpack[Options],
    ) -> Self:
        """Make an account.

        With `replace`, an existing one gets a new identity and keeps its history.
        """
        name, chosen = clean_name(name), account_curve(curve, allow_weak_curve)
        handle, is_new = actions.enrolment.register(name, relay, chosen, replace, new_pin, options)
        try:
            return cls(handle, **options)._first_sync()
        except Refused:
            if is_new:
                actions.opening.home_of(options).discard(handle)
            raise

    @classmethod
    def join(
        cls,
        code: str,
        *,
        name: str | None = None,
        curve: str = DEFAULT_CURVE,
        allow_weak_curve: bool = False,
        replace: bool = False,
        new_pin: bool = False,
        **options: Unpack[Options],
    ) -> Self:
        """Use a code from `invite`, with the home's account on that relay or else a new one.

        The inviter is then verified, and adds us to the groups when they next take in mail.
        With `replace`, an account that the relay has removed gets a new identity. With `new_pin`,
        one accepts that its relay was rebuilt.
        """
        chosen = account_curve(curve, allow_weak_curve)
        terms = actions.joining.Terms(name, chosen, allow_weak_curve, replace, new_pin)
        handle = actions.joining.join(code, terms, options)
        return cls(handle, **options)._first_sync()

    @classmethod
    def link(cls, code: str, *, label: str = "linked", **options: Unpack[Options]) -> Self:
        """Join an account as a new device, with the code from `add_device`.

        If the history does not come, it raises `TryLater`. The device is linked all the same.
        """
        account = cls(actions.devices.link(code, label, options), **options)._first_sync()
        try:
            actions.devices.await_history(account._uplink)
        except BaseException:
            account.close()
            raise
        return account

    @classmethod
    def restore(
        cls,
        path: StrPath,
        *,
        relay: str | None = None,
        new_pin: bool = False,
        **options: Unpack[Options],
    ) -> Self:
        """Make a new first device from a backup, in place of the old one.

        `passphrase` is the backup's. It also locks the account, if that had a passphrase.
        `new_pin` accepts a relay with another certificate.
        """
        handle = actions.backups.restore(Path(path), relay, new_pin, options)
        return cls(handle, **options)._first_sync(True)

    @classmethod
    def recover(
        cls,
        code: str,
        *,
        name: str | None = None,
        relay: str | None = None,
        new_pin: bool = False,
        add: bool = False,
        **options: Unpack[Options],
    ) -> Self:
        """Make a linked device, or an empty home, the first device, with a `recovery_code`.

        The code must be that of the home's account `name`, or of any of them. With `add`, it may
        be of one that the home does not have.
        """
        handle = actions.recovery.recover(code, name, relay, new_pin, add, options)
        return cls(handle, **options)._first_sync(True)

    def _first_sync(self, taking_over: bool = False) -> Self:
        try:
            (actions.takeover.finish if taking_over else actions.online.sync)(self._uplink)
        except BaseException as error:
            if isinstance(error, TryLater):  # Doing it all again would find the name in use.
                error.hint = f"the account is saved. To finish, run: ecmsg --as {self.handle} sync"
            self.close()
            raise
        return self

    def interrupt(self) -> None:
        """Cut the relay off for good, so that other threads can be joined before `close`."""
        self._uplink.closing.set()
        self._uplink.interrupt()

    def close(self) -> None:
        self._uplink.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Account {self.name}>"

    @property
    def relay(self) -> str:
        return self._store.read().settings.relay

    # Sending

    def send(
        self,
        to: str,
        text: str,
        *,
        id: str | None = None,
        flush: bool = True,
        reply: str | None = None,
        expire: int | None = None,
    ) -> Message:
        """Send a text. It stays `queued` if the relay is away.

        A repeated `id` sends nothing, and returns the first message that this conversation got
        with it, whose `repeat` says if that was the same. Without `flush` it is only queued, for a
        later call or a reader that follows. `reply` is the id of the message that it replies to.
        It disappears after `expire` seconds, if that is given, whatever the conversation's timer.
        """
        return actions.sending.send_texts(
            self._uplink, to, [text], [id], SendOptions(flush, reply, expire)
        )[0]

    def send_many(
        self,
        to: str,
        texts: Iterable[str],
        *,
        ids: Iterable[str | None] | None = None,
        reply: str | None = None,
        expire: int | None = None,
    ) -> list[Message]:
        """Send each text as `send` does, in order, but in batches and so much faster."""
        return actions.sending.send_texts(
            self._uplink, to, texts, ids, SendOptions(True, reply, expire)
        )

    def send_file(
        self,
        to: str,
        source: FileSource,
        *,
        name: str | None = None,
        id: str | None = None,
        flush: bool = True,
        reply: str | None = None,
        expire: int | None = None,
        exclude: Iterable[str] = (),
        exclude_from: StrPath | Iterable[StrPath] = (),
        compress: bool = True,
    ) -> Message:
        """Send a file, a folder, or with a `name` a binary stream or a `CommandOutput`.

        A folder goes without what matches a pattern in `exclude` or in the file `exclude_from`.
        A pattern is a line of a `.gitignore`, or a name or a path.
        """
        how = SendOptions(
            flush, reply, expire, actions.sending.packing(exclude, exclude_from, compress)
        )
        return actions.sending.send_files(
            self._uplink, to, [(source, name)], [id], how, raising=True
        )[0]

    def send_files(
        self,
        to: str,
        paths: Iterable[FileSource],
        *,
        text: str | None = None,
        name: str | None = None,
        ids: Iterable[str | None] | None = None,
        reply: str | None = None,
        expire: int | None = None,
        exclude: Iterable[str] = (),
        exclude_from: StrPath | Iterable[StrPath] = (),
        compress: bool = True,
    ) -> list[Message]:
        """Send several files, which share their round trips.

        A `text` goes first, unless a file cannot be read. A file that fails later is returned as
        `failed`. `name` is for a lone file.
        """
        named = actions.sending.with_name(paths, name)
        how = SendOptions(
            True, reply, expire, actions.sending.packing(exclude, exclude_from, compress)
        )
        return actions.sending.send_files(
            self._uplink, to, named, ids, how, raising=False, caption=text
        )

    def forward(self, id: str, to: str, *, flush: bool = True) -> Message:
        """Send a message's text, or its file if that is still on disk, as a new message."""
        return actions.forwarding.forward(self._uplink, id, to, flush)

    def backfill(
        self,
        name: str,
        *,
        conversation: str | None = None,
        since: datetime | None = None,
        files: bool = False,
    ) -> list[Backfill]:
        """Give somebody the past of the conversations that you share, or of one of them.

        Only an admin can give more than they were once sent. One's own name stands for one's other
        devices. What cannot go now goes with later calls, and all of it with `sync`.
        """
        return actions.backfilling.backfill(self._uplink, name, conversation, since, files)

    def wait_delivered(
        self, message: Message, seconds: float, *, stop: threading.Event | None = None
    ) -> Message:
        """Wait until the message is delivered or has failed, or the time is up.

        Return it as it is then.
        """
        return actions.following.wait_delivered(self._uplink, message, seconds, stop)

    def outbox(self) -> list[Message]:
        return actions.following.undelivered(self._uplink)

    def retry(self, id: str) -> Message:
        """Send a message again to those for whom it has failed.

        A changed file never goes as the same message: it is refused if the old one had been
        uploaded, and is otherwise returned as a new message.
        """
        return actions.following.retry(self._uplink, id)

    def cancel(self, id: str) -> Message:
        """Stop trying. A file can be fetched no further, and `fetched_by` says who had begun."""
        return actions.following.cancel(self._uplink, id)

    def set_timer(self, conversation: str, seconds: int) -> None:
        """Make later messages disappear on both sides after `seconds`. 0 turns that off."""
        actions.sending.set_timer(self._uplink, conversation, seconds)

    # Changing what was said. An id may be any unique prefix, and `flush` is as for `send`.

    def edit(self, id: str, text: str, *, flush: bool = True) -> Message:
        return actions.conversing.edit(self._uplink, id, text, flush)

    def delete(self, id: str, *, local: bool = False, flush: bool = True) -> Message:
        """Withdraw one's own message for everyone, or with `local` erase any on one's devices."""
        return actions.conversing.delete(self._uplink, id, local, flush)

    def react(self, id: str, emoji: str | None, *, flush: bool = True) -> Message:
        """React to a message, in place of one's earlier reaction. None takes that back."""
        return actions.conversing.react(self._uplink, id, emoji, flush)

    def pin(self, id: str, *, flush: bool = True) -> Message:
        """Pin anybody's message, for everybody in its conversation."""
        return actions.conversing.pin(self._uplink, id, True, flush)

    def unpin(self, id: str, *, flush: bool = True) -> Message:
        return actions.conversing.pin(self._uplink, id, False, flush)

    def mute(self, conversation: str, seconds: float | None = None, *, flush: bool = True) -> None:
        """Stop notifications, except of mentions, for `seconds` or until `unmute`."""
        actions.conversing.mute(self._uplink, conversation, seconds, flush)

    def unmute(self, conversation: str, *, flush: bool = True) -> None:
        actions.conversing.mute(self._uplink, conversation, 0, flush)

    def forget(self, conversation: str, *, flush: bool = True) -> int:
        """Erase a conversation on one's own devices. Return how many messages it had."""
        return actions.conversing.forget(self._uplink, conversation, flush)

    # Receiving

    def receive(
        self,
        *,
        wait: float = 0,
        after: int | None = None,
        follow: bool = False,
        out: StrPath | None = None,
        max_size: int | None = None,
        conversation: str | None = None,
        count: int | None = None,
        peek: bool = False,
        stop: threading.Event | None = None,
    ) -> Generator[Message, None, None]:
        """Yield unread mail, or with `after` all mail past that cursor, and save its files.

        A message counts as read once the loop asks for the next. If the relay is away, stored
        mail is handed over and `RelayAway` is raised; with `follow`, it is waited for. With
        `peek`, nothing is marked read or downloaded. Another thread can end it with `stop`.
        """
        name = None if conversation is None else clean_conversation(conversation)
        wanted = actions.receiving.Wanted(after, name, count, peek)
        folder = actions.reading.download_folder(self._uplink, out)
        return actions.receiving.Reader(self._uplink, wanted, folder, max_size).receive(
            wait, follow, stop
        )

    def fetch(self, id: str | None = None, *, out: StrPath | None = None) -> list[Message]:
        """Download one waiting file, or all of them."""
        return actions.reading.fetch(
            self._uplink, id, actions.reading.download_folder(self._uplink, out)
        )

    def fetch_into(self, id: str, stream: BinaryIO) -> Message:
        """Write one file to a binary stream. If it fails its checks, that raises at its end."""
        return actions.reading.fetch_into(self._uplink, id, stream)

    def waiting_files(self) -> list[Message]:
        return actions.reading.current(self._uplink).messages.waiting_files()

    def sync(self) -> None:
        """Take in all mail and send all that is queued, without marking anything read."""
        actions.online.sync(self._uplink)

    def stay_online(
        self, stop: threading.Event, *, download: bool = False, out: StrPath | None = None
    ) -> None:
        """Run `sync` whenever there is cause, reconnecting as needed, until `stop` is set.

        With `download`, files are saved as `receive` saves them, but nothing is marked read.
        """
        actions.online.stay(
            self._uplink,
            stop,
            actions.reading.download_folder(self._uplink, out) if download else None,
        )

    def history(
        self,
        conversation: str | None = None,
        *,
        search: str | None = None,
        after: Message | int | None = None,
        before: Message | int | None = None,
        limit: int | None = None,
        sender: str | None = None,
        since: datetime | None = None,
        changes: bool = True,
        until: datetime | None = None,
        files: bool = False,
        through: Message | int | None = None,
        pinned: bool = False,
        mentions: bool = False,
    ) -> list[Message]:
        """Return stored messages, oldest first.

        `after`, `before` and `through`, which includes it, each take a message or its cursor.
        `limit` keeps the newest, or with `after` the next ones past that message. `search` finds
        those with all of its words, whatever their case, order and accents. Without `changes`, the
        notices about other messages are left out, and with `files` all but files and folders.
        `pinned` keeps only what is pinned, and `mentions` what mentions this account.
        """
        wanted = actions.reading.search_for(
            conversation,
            words=search,
            sender=sender,
            since=since,
            until=until,
            files=files,
            changes=changes,
            pinned=pinned,
            mentions=mentions,
        )
        return actions.reading.current(self._uplink).history.page(
            wanted, after, before, limit, through
        )

    def export(
        self,
        conversation: str | None = None,
        *,
        out: StrPath,
        since: datetime | None = None,
        until: datetime | None = None,
    ) -> Export:
        """Write `index.html`, `messages.jsonl` and `files/` into a new or empty folder."""
        wanted = actions.reading.search_for(conversation, since=since, until=until)
        return actions.exporting.export(self._uplink, out, wanted)

    def unread(
        self, conversation: str | None = None, *, after: int = 0, limit: int = -1
    ) -> list[Message]:
        """Return the oldest stored messages past `after` that are unread. They stay unread."""
        name = None if conversation is None else clean_conversation(conversation)
        return self._store.read().messages.unread(name, after, limit)

    def conversations(self) -> list[Conversation]:
        return self._store.read().conversations.all()

    def mark_read(self, messages: Iterable[Message]) -> None:
        actions.reading.mark_read(self._uplink, list(messages))

    def revision(self) -> int:
        """Return a number that changes when another thread or process has changed the account."""
        return self._store.revision()

    # People

    def users(self) -> dict[str, str]:
        """Return each name on the relay, with the curve that the relay gives for it."""
        return actions.status.users(self._uplink)

    def contacts(self) -> list[Contact]:
        return actions.contacts.everyone(self._store.read())

    def contact(self, name: str) -> Contact:
        """Describe a contact, after asking the relay for their present key if it can be reached."""
        return actions.contacts.describe(*actions.contacts.find(self._uplink, name, refresh=True))

    def verify(self, name: str, number: str) -> Contact:
        """Mark the contact verified if `number` is the safety number, and raise if not."""
        return actions.contacts.verify(self._uplink, name, number)

    def trust(
        self, name: str, number: str | None = None, *, allow_weak_curve: bool = False
    ) -> Contact:
        """Accept a changed key or a weak curve, and release the mail that was set aside."""
        return actions.contacts.trust(self._uplink, name, number, allow_weak_curve)

    def accept(self, name: str) -> None:
        """Treat a guest, or a `+group`, as known. `receive` then saves their files."""
        actions.accepting.accept(self._uplink, name)

    def block(self, name: str) -> None:
        actions.contacts.set_blocked(self._uplink, name, True)

    def unblock(self, name: str) -> None:
        actions.contacts.set_blocked(self._uplink, name, False)

    def groups(self) -> list[Group]:
        return actions.groups.everything(self._store.read())

    def create_group(self, name: str, members: Iterable[str]) -> Group:
        return actions.groups.create(self._uplink, name, members)

    def add_member(self, group: str, name: str, *, history: datetime | None = None) -> Group:
        return self.add_members(group, [name], history=history)

    def add_members(
        self, group: str, names: Iterable[str], *, history: datetime | None = None
    ) -> Group:
        """Add all of these in one change, or none. With `history`, backfill it from then on."""
        if history:
            return actions.backfilling.add_with_history(self._uplink, group, names, history)
        return actions.groups.add(self._uplink, group, names)

    def remove_member(self, group: str, name: str) -> Group:
        return self.remove_members(group, [name])

    def remove_members(self, group: str, names: Iterable[str]) -> Group:
        """Remove all of these in one change, or none."""
        return actions.groups.remove(self._uplink, group, names)

    def remove_from_all_groups(self, name: str) -> Departure:
        """Remove them from every group that this account is an admin of, and say what is left."""
        return actions.departing.remove_from_all_groups(self._uplink, name)

    def make_admin(self, group: str, name: str) -> Group:
        return actions.groups.promote(self._uplink, group, name)

    def rename_group(self, group: str, name: str) -> Group:
        """Change one's own name for it. The other members keep theirs."""
        return actions.groups.rename(self._uplink, group, name)

    def leave_group(self, group: str) -> Group:
        return actions.groups.leave(self._uplink, group)

    def invite(
        self,
        names: Iterable[str] = (),
        *,
        groups: Iterable[str] = (),
        guest: bool = False,
        expires: float = 7 * 86400,
        history: datetime | None = None,
    ) -> list[Invitation]:
        """Make a code for each name, or one for any name. It works once, within `expires` seconds.

        Its user is added to the `groups`, and verified if the code had their name. With
        `history`, they are given the groups' messages from then on.
        """
        since = actions.reading.as_time(history)
        return actions.inviting.invite(self._uplink, names, groups, guest, expires, since)

    def invites(self) -> list[Invitation]:
        """List the invitations that can still be used."""
        return actions.inviting.unused(self._uplink)

    def revoke_invite(self, id: str) -> Invitation:
        """End the invitation that has this code, or whose id begins so."""
        return actions.inviting.revoke(self._uplink, id)

    # Without an account

    def create_token(self, name: str, to: Iterable[str], *, expires: float | None = None) -> Token:
        """Make a token that can write to these names and +groups, for good or `expires` seconds."""
        return actions.tokens.create(self._uplink, name, to, expires)

    def tokens(self) -> list[Token]:
        return actions.tokens.listed(self._uplink)

    def revoke_token(self, name: str, *, discard: bool = False) -> Token:
        """End a token at once. With `discard`, also delete what it has sent and still waits."""
        return actions.tokens.revoke(self._uplink, name, discard)

    @staticmethod
    def send_with_token(
        token: str,
        to: str,
        text: str | None = None,
        *,
        file: FileSource | None = None,
        name: str | None = None,
        id: str | None = None,
        **options: Unpack[Options],
    ) -> list[Message]:
        """Send a text, a file or both, with no home. A `TokenSender` stays connected for more."""
        return actions.token_sending.send_once(token, to, text, file, name, id, options)

    def share(
        self,
        text: str | None = None,
        *,
        file: FileSource | None = None,
        name: str | None = None,
        exclude: Iterable[str] = (),
        exclude_from: StrPath | Iterable[StrPath] = (),
        compress: bool = True,
        expires: float = 86400,
        downloads: int = 1,
    ) -> Share:
        """Leave a text or a file at the relay for `expires` seconds, for whoever has its code."""
        packing = actions.sending.packing(exclude, exclude_from, compress)
        return actions.shares.create(self._uplink, text, file, name, packing, expires, downloads)

    def shares(self) -> list[Share]:
        return actions.shares.listed(self._uplink)

    def revoke_share(self, id: str) -> Share:
        return actions.shares.revoke(self._uplink, id)

    @staticmethod
    def get(
        code: str,
        *,
        out: StrPath | BinaryIO | None = None,
        max_size: int | None = None,
        text_out: StrPath | None = None,
        deliver: Callable[[Fetched], object] | None = None,
        **options: Unpack[Options],
    ) -> Fetched:
        """Download a share, with no account, into a folder or a binary stream.

        A text is returned, and with `text_out` also saved: as that new file, or in that folder.
        `deliver` gets the result before the relay deletes the share. If it raises, or anything
        before it does, this user can get the share again on this machine.
        """
        return actions.getting.get(
            code, actions.getting.Wishes(out, max_size, text_out, deliver), options
        )

    def request(
        self, *, expires: float = 7 * 86400, max_size: int = defaults.MAX_REQUEST_SIZE
    ) -> Request:
        """Make a code with which anybody can send this account up to `max_size` bytes, once."""
        return actions.requests.create(self._uplink, expires, max_size)

    def requests(self) -> list[Request]:
        return actions.requests.listed(self._uplink)

    def revoke_request(self, id: str) -> Request:
        return actions.requests.revoke(self._uplink, id)

    @staticmethod
    def put(
        code: str,
        text: str | None = None,
        *,
        files: Iterable[FileSource] = (),
        name: str | None = None,
        exclude: Iterable[str] = (),
        exclude_from: StrPath | Iterable[StrPath] = (),
        compress: bool = True,
        **options: Unpack[Options],
    ) -> list[Message]:
        """Send a text, files or both with a request's code, and no account.

        All of it arrives, or none. If this raises, the same call on this machine goes on.
        """
        packing = actions.sending.packing(exclude, exclude_from, compress)
        wanted = actions.putting.Wanted(text, actions.sending.with_name(files, name), packing)
        return actions.putting.put(code, wanted, options)

    # The account itself

    def status(self) -> AccountStatus:
        return actions.status.status(self._uplink)

    def devices(self) -> list[Device]:
        return actions.devices.listed(self._store.read())

    def add_device(
        self, show_code: Callable[[str], None], *, stop: threading.Event | None = None
    ) -> Device:
        """Give `show_code` a one-time code for `link`, and wait up to ten minutes for its use."""
        return actions.devices.add(self._uplink, show_code, stop)

    def remove_device(self, id: str) -> Device:
        return actions.devices.remove(self._uplink, id)

    def check_backup(self, path: StrPath, *, overwrite: bool = False) -> None:
        """Raise as `backup` would, before anybody is asked for a passphrase."""
        actions.backups.check(self._store.read(), Path(path), overwrite)

    def backup(self, path: StrPath, passphrase: str, *, overwrite: bool = False) -> None:
        actions.backups.write(self._store, Path(path), passphrase, overwrite)

    def recovery_code(self, *, kept: bool = True) -> str:
        """Return the code for `recover`. It is the identity key: whoever has it is this account.

        With `kept=False`, as before it is safely written down, `needs_way_back` stays as it is.
        """
        return actions.recovery.make_code(self._store, kept)

    def needs_way_back(self) -> bool:
        """Say whether this is the first device, and no recovery code or backup has been made."""
        return actions.recovery.needs_way_back(self._store.read())

    def set_passphrase(self, passphrase: str | None) -> None:
        """Set or change the passphrase, or with None remove it.

        A new one gives the store a new key. Any other `Account` that has it open then raises
        `passphrase_changed`, and must be opened again.
        """
        actions.passphrases.change(self._store, passphrase)

    def remember_passphrase(self, passphrase: str) -> None:
        """Keep the account's passphrase in the system's keyring, so that `open` needs none."""
        actions.passphrases.remember(self._store, passphrase)

    def forget_passphrase(self) -> None:
        actions.passphrases.forget(self._store)

    def temporary_passphrase(self) -> str | None:
        """Return a passphrase that opens the account until this one is closed, if it needs any."""
        return actions.passphrases.lend(self._store)

    def set_relay(self, address: str, *, new_pin: bool = False) -> None:
        actions.enrolment.move(self._uplink, address, new_pin)
        actions.online.sync(self._uplink)

    def config(self, name: str | None = None) -> dict[str, str]:
        """Return this device's settings, or just one. A proxy is given without its password."""
        settings = actions.config.show(self._store)
        return {
            key: settings[key]
            for key in ([actions.config.clean_setting(name)] if name else settings)
        }

    def set_config(self, name: str, value: str) -> None:
        actions.config.change(self._uplink, name, value)

    def unregister(self, *, local: bool = False, drop_unsent: bool = False) -> bool:
        """Delete the account at the relay and here, or with `local` only here, and close it.

        Queued mail is sent first. If some cannot be, this raises, unless `drop_unsent` is set.
        Return whether the account is gone from the relay too.
        """
        return actions.enrolment.unregister(self._uplink, local, drop_unsent)
