"""Turn a path, a stream or a command's output into an upload that can be queued."""

import os
import secrets
import stat
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import BinaryIO, NamedTuple

from msgspec.structs import replace

from ecmsg.client.actions import reading
from ecmsg.client.files import command_output, homes, patterns, scanning, sources, spool
from ecmsg.client.files.excluding import Exclusion, Rules
from ecmsg.client.models import CommandOutput, Event, FileSource, Warned
from ecmsg.client.store import Store, Upload
from ecmsg.errors import InvalidInput
from ecmsg.folders import checked
from ecmsg.protocol.encoding import ID_SIZE, encode
from ecmsg.protocol.files import CHUNK_SIZE, MAX_NAME_SIZE, Offer
from ecmsg.protocol.symmetric import KEY_SIZE
from ecmsg.quantities import count_text
from ecmsg.readable import unreadable

# With the relay away, a file up to this size is copied, so that the sender may delete it.
_SPOOL_LIMIT = 256 * 2**20
_MAX_MENTIONED = 10


class Packing(NamedTuple):
    """How a source becomes a stream."""

    # Which of a folder's entries an earlier message of it left out.
    exclude: Rules = ()
    compress: bool = True
    # What the source must be, if it is passed on from another message.
    identity: sources.Identity | None = None
    # What the user now asks to leave out of a folder.
    asked: tuple[patterns.Pattern, ...] = ()
    # The files of patterns that held none.
    empty_lists: tuple[Path, ...] = ()


class Prepared(NamedTuple):
    upload: Upload
    # The entries of a folder that are left out.
    skipped: list[str]
    # The numbers of the patterns that have matched something in it.
    matched: frozenset[int] = frozenset()
    unreadable: int = 0


def prepare(
    store: Store,
    source: FileSource,
    name: str | None,
    spooled: bool,
    packing: Packing,
) -> Prepared:
    """Scan a path, or with `spooled` also copy it. A stream is always copied."""
    return prepare_in(store.folder, store.read().settings.file_size, source, name, spooled, packing)


def prepare_in(
    folder: Path,
    limit: int | None,
    source: FileSource,
    name: str | None,
    spooled: bool,
    packing: Packing,
) -> Prepared:
    """Prepare a source of up to `limit` bytes, with `folder` for its copy."""
    if isinstance(source, CommandOutput):
        with closing(command_output.pieces(source.command, name or "")) as pieces:
            return _from_pieces(folder, limit, pieces, name, packing.compress)
    if not isinstance(source, str | os.PathLike):
        return _from_stream(folder, limit, source, name, packing.compress)
    if source == "":
        raise InvalidInput("the path is empty", hint="for the working folder, give '.'")
    given = checked(source)
    path = Path(os.path.normpath(given.absolute())) if given.name in ("", "..") else given
    name = name or path.name or "folder"
    rules, matched = packing.exclude + patterns.rules(packing.asked, given), frozenset[int]()
    if packing.identity:
        scanned = scanning.scan_original(given.absolute(), packing.identity, rules)
    elif upload := _from_special_file(folder, limit, given, name, packing.compress):
        return Prepared(upload, [])
    else:
        scanned, matched = _scan(given, rules, packing.asked)
    offer = _new_offer(name, scanned.size, scanned.folder, scanned.executable)
    offer = replace(offer, private=scanned.private)
    spool.check_size(offer.name, offer.size, limit)
    if spooled and scanned.size <= _SPOOL_LIMIT:
        offer = spool.write(folder, offer, scanned.pieces(), limit, packing.compress)
    listing = b"" if offer.hash else encode(scanned)
    whole = os.fsencode(given.absolute())
    upload = Upload(offer, whole, scanned.stamp, listing, rules, packing.compress, packing.identity)
    return Prepared(upload, scanned.skipped, matched, scanned.unreadable)


def _scan(
    path: Path, rules: Rules, asked: Sequence[patterns.Pattern]
) -> tuple[sources.Source, frozenset[int]]:
    """Scan a path, and say which patterns matched. Raise if the user cannot mean what would go."""
    exclusion = Exclusion(path.absolute(), rules)
    scanned = scanning.scan(path.absolute(), exclusion if rules else None)
    if exclusion.has_left_out and not scanned.parts:
        raise InvalidInput(
            f"the patterns leave out every file of {path}",
            hint="narrow them. A pattern that begins with / matches only at the folder's top",
            code="all_excluded",
        )
    if not scanned.parts and homes.holds_accounts(path / os.fsdecode(homes.ACCOUNTS)):
        raise homes.refusal(path)
    patterns.refuse_slips(asked, path, exclusion)
    return scanned, frozenset(exclusion.matched)


def mention_gaps(
    tell: Callable[[Event], None], packing: Packing, prepared: Sequence[Prepared]
) -> None:
    """Tell the user of entries that cannot be read, and of patterns that have matched nothing."""
    for each in (each for each in prepared if each.unreadable):
        items = count_text(each.unreadable, "unreadable item")
        tell(Warned("incomplete", f"{each.upload.offer.name} goes without {items}"))
    for path in packing.empty_lists:
        tell(Warned("unmatched_pattern", f"{sources.text_name(str(path))} holds no pattern."))
    matched = {number for each in prepared for number in each.matched}
    unmatched = [each for number, each in enumerate(packing.asked) if number not in matched]
    if unmatched and prepared:
        unmatched.sort(key=lambda pattern: pattern.from_file)
        listed = ", ".join(map(patterns.shown, unmatched[:_MAX_MENTIONED]))
        if len(unmatched) > _MAX_MENTIONED:
            listed += f" and {len(unmatched) - _MAX_MENTIONED:,} more"
        names = ", ".join(each.upload.offer.name for each in prepared)
        tell(Warned("unmatched_pattern", f"Nothing in {names} matches {listed}."))


def _from_special_file(
    folder: Path, limit: int | None, path: Path, name: str, compress: bool
) -> Upload | None:
    """Copy a pipe, which cannot be read twice, or a file that may have contents but no size."""
    try:
        status = path.stat()
        if stat.S_ISDIR(status.st_mode) or (stat.S_ISREG(status.st_mode) and status.st_size):
            return None
        homes.HomeFiles().refuse(path, status)
        waiting = os.O_RDONLY | getattr(os, "O_BINARY", 0)  # For a pipe's writer.
        with os.fdopen(sources.open_same(os.fsencode(path), status, waiting), "rb") as stream:
            upload = _from_stream(folder, limit, stream, name, compress).upload
    except OSError as error:
        raise unreadable(error) from None
    if not stat.S_ISREG(status.st_mode):
        return upload
    executable, private = scanning.is_executable(status), scanning.is_private(status)
    offer = replace(upload.offer, executable=executable, private=private)
    # Unlike a pipe, it can be read again for a retry.
    whole = os.fsencode(path.absolute())
    return replace(upload, offer=offer, path=whole, stamp=sources.stamp_of(status))


def _from_stream(
    folder: Path, limit: int | None, stream: BinaryIO, name: str | None, compress: bool
) -> Prepared:
    reading.check_binary(stream, "read")
    return _from_pieces(folder, limit, iter(lambda: stream.read(CHUNK_SIZE), b""), name, compress)


def _from_pieces(
    folder: Path, limit: int | None, pieces: Iterator[bytes], name: str | None, compress: bool
) -> Prepared:
    if not name:
        raise InvalidInput("a stream has no name of its own", hint="give one with --name")
    offer = spool.write(folder, _new_offer(name), pieces, limit, compress)
    return Prepared(Upload(offer, None, b"", compress=compress), [])


def _new_offer(name: str, size: int = 0, folder: bool = False, executable: bool = False) -> Offer:
    blob, key = secrets.token_bytes(ID_SIZE), secrets.token_bytes(KEY_SIZE)
    name = sources.text_name(name)[:MAX_NAME_SIZE]
    return Offer(blob, key, name, size, b"", folder, executable, framed=True)


def discard_unqueued(store: Store, prepared: Iterable[Prepared]) -> None:
    """Remove the copies that did not become an upload."""
    queued = {upload.blob for upload in store.read().transfers.uploads()}
    for blob in {each.upload.offer.blob for each in prepared} - queued:
        spool.path(store.folder, blob).unlink(missing_ok=True)
