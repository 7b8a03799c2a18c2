"""Export messages to a folder: a page to read, lines of JSON, and copies of their files."""

import dataclasses
import math
import shutil
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import TextIO

from ecmsg import openable
from ecmsg.client.actions import originals, reading
from ecmsg.client.files import copying, page, placing
from ecmsg.client.files.sources import SourceChanged
from ecmsg.client.models import Export, Message, Warned
from ecmsg.client.store import Search, Transaction
from ecmsg.client.sync import loop
from ecmsg.client.sync.uplink import Uplink
from ecmsg.errors import EcmsgError, InvalidInput
from ecmsg.escaping import json_line
from ecmsg.folders import StrPath, checked
from ecmsg.quantities import count_text, local_time
from ecmsg.readable import Unreadable, explaining_os_errors

# So many messages are in memory at once, and each may have a megabyte of text.
_BATCH = 32
_PAGE, _LINES, _FILES, _DRAFTS = "index.html", "messages.jsonl", "files", ".unfinished"


@explaining_os_errors()
def export(uplink: Uplink, out: StrPath, search: Search) -> Export:
    _take_in(uplink)
    tx, folder = reading.current(uplink), checked(out)
    _check_conversation(tx, search.conversation)
    with _filling(folder), _new_text_file(folder / _LINES) as lines:
        writer = _Writer(tx, folder, lines)
        batch = tx.history.page(search, 0, None, _BATCH)
        while batch:
            writer.add(batch)
            batch = tx.history.page(search, batch[-1], None, _BATCH)
        lines.flush()
        return writer.finish(search)


def _take_in(uplink: Uplink) -> None:
    """Take in waiting mail, with its edits and deletes. An account with no relay exports too."""
    try:
        loop.take_in(uplink, math.inf)
    except EcmsgError as error:
        text = f"The export lacks any mail, edits and deletes that wait at the relay: {error}"
        uplink.tell(Warned("mail_not_taken", text))


def _check_conversation(tx: Transaction, name: str | None) -> None:
    if name and not tx.conversations.has(name):
        is_group = tx.conversations.has(f"+{name}")
        hint = f"for your group, write +{name}" if is_group else "see: ecmsg history"
        cause = f"there is no conversation with {name}"
        raise InvalidInput(cause, hint=hint, code="unknown_recipient")


@contextmanager
def _filling(folder: Path) -> Iterator[None]:
    """Take a new or empty folder, and leave nothing in it if the block fails."""
    is_new = not folder.exists()
    if not is_new and (not folder.is_dir() or any(folder.iterdir())):
        raise InvalidInput(
            f"{folder} is there already, and an export replaces nothing",
            hint="name a new or empty folder with --out",
            code="exists",
        )
    folder.mkdir(0o700, parents=True, exist_ok=True)
    folder.chmod(0o700)
    (folder / _DRAFTS).mkdir(0o700)  # Of two exports to one folder, the second stops here.
    try:
        (folder / _FILES).mkdir(0o700)
        yield
    except BaseException:
        shutil.rmtree(folder / _FILES, ignore_errors=True)
        shutil.rmtree(folder / _DRAFTS, ignore_errors=True)
        with suppress(OSError):
            (folder / _LINES).unlink(missing_ok=True)
            if is_new:
                folder.rmdir()
        raise
    shutil.rmtree(folder / _DRAFTS)


def _new_text_file(path: Path) -> TextIO:
    path.touch(0o600, exist_ok=False)
    return path.open("w", encoding="utf-8", newline="\n")


@dataclasses.dataclass
class _Chapter:
    """One conversation's part of the page, which waits in a file of its own."""

    draft: Path
    entries: int = 0
    latest: Message | None = None


class _Writer:
    def __init__(self, tx: Transaction, folder: Path, lines: TextIO) -> None:
        self._tx, self._folder, self._lines = tx, folder, lines
        self._chapters: dict[str, _Chapter] = {}
        self._counts = Counter[str]()
        self._names, self._files, self._disappearing = copying.Names(), Counter[str](), 0

    def add(self, batch: list[Message]) -> None:
        pieces: dict[Path, list[str]] = {}
        for message in batch:
            if message.timer:
                self._disappearing += 1
                continue
            if message.quote and message.quote.disappearing:
                message = dataclasses.replace(message, quote=None)
            attachment = self._copy_file(message)
            self._write_line(message, attachment)
            chapter = self._chapter(message.conversation)
            before = page.between(chapter.latest, message, chapter.entries)
            pieces.setdefault(chapter.draft, []).append(before + page.entry(message, attachment))
            chapter.entries, chapter.latest = chapter.entries + 1, message
            self._counts[message.conversation] += message.kind != "notice"
        for draft, added in pieces.items():
            with draft.open("a", encoding="utf-8", newline="\n") as file:
                file.writelines(added)

    def _chapter(self, conversation: str) -> _Chapter:
        if conversation not in self._chapters:
            draft = self._folder / _DRAFTS / str(len(self._chapters))
            self._chapters[conversation] = _Chapter(draft)
        return self._chapters[conversation]

    def _copy_file(self, message: Message) -> page.Attachment | None:
        """Copy the message's file, if it has one and that is here as it came."""
        if message.kind != "file" or message.deleted:
            return None
        attachment = page.Attachment("missing")
        try:
            if found := originals.find(self._tx, message):
                name = placing.portable(message.name or "", top=True)
                name = name if found.source.folder else openable.disarmed(name)
                copy = Path(_FILES, self._names.free(name))
                copying.copy_privately(found.source, self._folder / copy)
                attachment = page.Attachment(
                    "copied" if found.identity else "unchecked", copy, found.source.folder
                )
        except SourceChanged:
            attachment = page.Attachment("changed")
        except Unreadable:
            attachment = page.Attachment("unreadable")
        self._files[attachment.state] += 1
        return attachment

    def _write_line(self, message: Message, attachment: page.Attachment | None) -> None:
        record = dataclasses.replace(message, path=None).to_json()
        record["conversation"] = message.conversation
        if attachment and attachment.copy:
            record["path"] = f"{_FILES}/{placing.name_of(attachment.copy)}"
        elif attachment:
            record["missing"] = True
        if attachment and attachment.state in ("changed", "unchecked", "unreadable"):
            record[attachment.state] = True
        self._lines.write(f"{json_line(record)}\n")

    def finish(self, search: Search) -> Export:
        """Join the chapters. The page appears last, so an export that has one is whole."""
        counts, draft = dict(sorted(self._counts.items())), self._folder / _DRAFTS / _PAGE
        made = datetime.fromtimestamp(self._tx.now, UTC)
        with _new_text_file(draft) as file:
            file.write(page.beginning(self._tx.name, made, counts, self._notes(search)))
            for conversation in counts:
                file.write(page.heading(conversation))
                with self._chapters[conversation].draft.open(encoding="utf-8") as chapter:
                    shutil.copyfileobj(chapter, file)
                file.write(page.END_OF_CONVERSATION)
            file.write(page.END)
        index = draft.rename(self._folder / _PAGE).absolute()
        files = self._files
        return Export(
            page=index,
            messages=self._counts.total(),
            files=files["copied"] + files["unchecked"],
            missing=files["missing"] + files["changed"] + files["unreadable"],
            disappearing=self._disappearing,
            changed=files["changed"],
            unchecked=files["unchecked"],
            unreadable=files["unreadable"],
        )

    def _notes(self, search: Search) -> Iterator[str]:
        for word, bound in (("From", search.since), ("Until", search.until)):
            if bound:
                yield f"{word} {local_time(bound):%Y-%m-%d %H:%M}."
        if self._disappearing:
            yield f"Left out: {count_text(self._disappearing, 'disappearing message')}."
        for state in ("missing", "changed", "unreadable", "unchecked"):
            if self._files[state]:
                yield f"{state.capitalize()}: {count_text(self._files[state], 'file')}."
