"""Check and open the pages that the relay gives, and take them in."""

from contextlib import suppress
from datetime import UTC, datetime

from msgspec import Struct

from ecmsg.client.mail import cursors, notices
from ecmsg.client.mail.facts import Source
from ecmsg.client.mail.groups import behind
from ecmsg.client.mail.people import restoring, trust
from ecmsg.client.mail.record import merging, writing
from ecmsg.client.mail.transit import applying
from ecmsg.client.store import Transaction, stored
from ecmsg.errors import InvalidInput
from ecmsg.protocol import calls, record
from ecmsg.protocol.content import Decision
from ecmsg.protocol.record import Contents, Entry, Page
from ecmsg.quantities import local_time

# A new device leaves its groups to the first one's history, since a stolen device could make up
# seats in the record. That history may never come, so after this long the record has to do.
_AWAIT_HISTORY_SECONDS = 600
_WITHHELD = (
    "The relay has not passed on the account's record as another of your devices wrote it, so this "
    "one may not know whom you have trusted or blocked there. If `ecmsg sync` there and then here "
    "does not mend it, tell the relay's operator."
)


class _ReadPage(Struct, frozen=True):
    sealed: bytes
    # None if no device of this account has signed it.
    page: Page | None
    # None if it does not count, or cannot be opened.
    contents: Contents | None


class Reading(Struct, frozen=True):
    """The relay's answer when we asked for the pages `after` our head."""

    after: bytes | None
    from_start: bool
    pages: list[_ReadPage]

    @property
    def head(self) -> bytes | None:
        if self.pages:
            return calls.page_id(self.pages[-1].sealed)
        return None if self.from_start else self.after

    @property
    def entries(self) -> list[Entry]:
        return [entry for read in self.pages if read.contents for entry in read.contents.entries]

    @property
    def is_intact(self) -> bool:
        """Say whether each page is the account's, and follows the one before it."""
        ids = [calls.page_id(read.sealed) for read in self.pages]
        before = [None if self.from_start else self.after, *ids]
        return all(
            read.page and read.page.previous == previous
            for read, previous in zip(self.pages, before, strict=False)
        )

    @property
    def is_complete(self) -> bool:
        """Say whether it is intact, and each page was opened."""
        return self.is_intact and all(read.contents for read in self.pages)


def open_pages(tx: Transaction, reply: calls.RecordPages) -> Reading:
    """Open each page that counts. This writes nothing, so no other writer waits for it."""
    pages = [_verified(tx, sealed) for sealed in reply.pages]
    profiles = [tx.me.profile, *(page.profile for page in pages if page)]
    newest = max(profiles, key=lambda profile: profile.number)
    # A removed device's pages count for as long as its mail does.
    writers = {*tx.own.devices, *(newest.devices.keys() - tx.own.removed), *tx.channels.removed()}
    identity = tx.identity_key
    reader = (record.IDENTITY, identity) if identity else (tx.me.id, tx.me.key)
    read = []
    for sealed, page in zip(reply.pages, pages, strict=True):
        contents = None
        if page and (page.writer in writers or _was_listed_at_takeover(tx, page)):
            with suppress(InvalidInput):
                contents = page.open(*reader)
        read.append(_ReadPage(sealed, page, contents))
    return Reading(tx.record.head, reply.from_start, read)


def _verified(tx: Transaction, sealed: bytes) -> Page | None:
    with suppress(InvalidInput):
        return Page.verify(sealed, tx.me.profile)
    return None


def _was_listed_at_takeover(tx: Transaction, page: Page) -> bool:
    """Say whether a device that has just become the first takes this page of a former device.

    A former first device counts, since it had the identity key anyway. A linked one counts only if
    it was still listed: one that was removed earlier may have been stolen.
    """
    replaced = tx.record.replaced_list
    was_first = page.writer == page.profile.first
    return replaced is not None and (was_first or page.profile.number >= replaced)


def take_before_mail(tx: Transaction, reading: Reading) -> None:
    """Merge what cannot wait until the mailbox is empty. After a takeover that is everything."""
    for read in reading.pages:
        if read.page and read.page.profile.number > tx.me.profile.number:
            trust.learn(tx, read.page.profile)
            tx.chores.unpublished = True  # The relay may have gone back to an older one.
    if tx.record.replaced_list is not None:
        take(tx, reading)
    else:
        merging.merge_before_mail(tx, _news(tx, reading), _source(tx))
        applying.release(tx)


def take(tx: Transaction, reading: Reading) -> None:
    """Merge all of the reading, and move our head to its end."""
    state = tx.record
    is_overtaken = state.head != reading.after  # By another process.
    if is_overtaken or _awaits_history(tx):
        return
    is_takeover = state.replaced_list is not None
    merging.merge(tx, _news(tx, reading), _source(tx), restoring=is_takeover)
    if reading.from_start:
        first = reading.pages[0].page if reading.pages else None
        # A device that cannot open the first page cannot tell what the record lacks.
        is_left_out = first and first.profile == tx.me.profile and tx.me.id not in first.readers
        writing.begin_anew(tx, recheck=not is_left_out)
    for read in reading.pages:
        writing.note_page(tx, read.sealed)
        if read.page:
            writing.note_readers(tx, read.page.profile.number, read.page.readers)
    state.incomplete |= not reading.is_complete
    tx.recorded.add(entry.id for entry in reading.entries)
    if is_takeover:
        state.replaced_list = None
        cursors.note_in_record(tx)
        _tell_what_is_known(tx, reading)
        # A backup's contacts stay the confirmers, since a thief may have added one to the record.
        if not tx.settings.confirmers:
            restoring.await_contact(tx)
        restoring.announce(tx)
    elif not reading.is_intact:
        notices.add(tx, "record_withheld", tx.name, _WITHHELD)
    applying.release(tx)


def tell_if_withheld(tx: Transaction) -> None:
    """Tell the user if another of our devices has recorded a decision that we were not given."""
    told, tx.record.decision_missed = tx.record.decision_missed, None
    if told and not tx.facts.has(stored(told, Decision)) and not _awaits_history(tx):
        notices.add(tx, "record_withheld", tx.name, _WITHHELD)


def is_awaited(tx: Transaction) -> bool:
    """Say whether this device is new, and has yet to learn what the account has decided."""
    is_blank_link = _lacks_history(tx) and not tx.facts.last_change()
    return tx.record.replaced_list is not None or is_blank_link


def _news(tx: Transaction, reading: Reading) -> list[Entry]:
    """Leave out the entries that this device has merged or written before."""
    entries = {entry.id: entry for entry in reading.entries}
    known = tx.recorded.among(entries)
    return [entry for id_, entry in entries.items() if id_ not in known]


def _source(tx: Transaction) -> Source:
    """Say how the entries count. The user is not told of those that a new device begins with."""
    if tx.record.replaced_list is not None:
        return Source.LATE if tx.facts.last_change() or tx.groups.all() else Source.COPY
    return Source.COPY if _awaits_history(tx) else Source.NEWS


def _lacks_history(tx: Transaction) -> bool:
    """Say whether this device is linked, and the first is yet to tell it of its groups."""
    saved = tx.settings
    return not (saved.identity_key or saved.snapshot_ended or saved.snapshot_complete)


def _awaits_history(tx: Transaction) -> bool:
    return _lacks_history(tx) and abs(tx.now - tx.settings.linked_at) < _AWAIT_HISTORY_SECONDS


def _tell_what_is_known(tx: Transaction, reading: Reading) -> None:
    last = reading.pages[-1] if reading.pages else None
    if last and last.page and last.contents and reading.is_complete:
        when = local_time(datetime.fromtimestamp(last.contents.time / 1000, UTC))
        label = last.page.profile.devices[last.page.writer].label
        text = "Your contacts, groups and decisions are as the account's record at the relay has "
        text += f"them. It was last written on {when:%Y-%m-%d %H:%M} "
        text += f"by the device labelled {label}."
        notices.add(tx, "record_read", tx.name, text, unread=False)
    else:
        fault = "only part of this account's record" if last else "no record of this account"
        text = f"The relay has {fault}. So this device may not know everybody whom you have "
        text += "verified or blocked: do that again. Groups and timers come back when you write to "
        text += "somebody who has them, or they to you."
        notices.add(tx, "record_missing", tx.name, text)
        behind.tell_of_restore(tx)
