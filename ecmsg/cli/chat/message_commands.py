"""The slash commands on messages and files."""

import os
import re
import shlex
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import click

from ecmsg.cli.chat import wording
from ecmsg.cli.chat.command_types import Place, Queued, Reply, Say, Sheet
from ecmsg.cli.shared import explain, outcomes, render
from ecmsg.cli.shared.file_options import stray_pattern
from ecmsg.client import Message
from ecmsg.errors import InvalidInput
from ecmsg.quantities import count_text, duration_text, local_time, parse_duration
from ecmsg.readable import check_readable, may_exist

_PAGE = 500
_LONGEST_PATHS = 20_000
# A word as a shell has it.
_WORD = r"""(?:'[^']*'|"[^"]*"|\\.|[^\s'"\\])+(?=\s|$)"""


def send_text(place: Place, text: str) -> Reply:
    return Queued([place.live.account.send(place.here, text, flush=False)])


def expand_home(typed: str) -> str:
    return os.path.expanduser(typed)  # noqa: PTH111 - pathlib's raises for an unknown user.


def options_of(command: click.Command, typed: str, form: str) -> dict[str, Any]:
    """Parse the line as the shell's command of that name would."""
    try:
        return command.make_context(command.name, typed.split(), help_option_names=[]).params
    except click.UsageError as error:
        hint = f"write it as: /{command.name} {form}"
        raise InvalidInput(error.format_message().rstrip("."), hint=hint) from None


def _path(word: str) -> str:
    """A file manager drops a URL, and a user may write ~."""
    if word.lower().startswith("file://"):
        from urllib.request import url2pathname

        return url2pathname(urlsplit(word).path)
    return expand_home(word)


def paths_in(typed: str) -> tuple[list[Path], str]:
    """The paths that it begins with, and the rest.

    One may stand as it is, spaces and all; several stand as a shell or a dropped file has them.
    """
    paths, rest = list[Path](), typed.strip()
    with suppress(ValueError):
        while 0 < len(rest) < _LONGEST_PATHS and (found := _first_path(rest, bool(paths))):
            paths.append(Path(found[0]))
            rest = found[1].lstrip()
    return paths, rest


def _first_path(text: str, quoted_only: bool) -> tuple[str, str] | None:
    ends = [] if quoted_only else [len(text), *(m.start() for m in re.finditer(r"\s", text[:300]))]
    for end in sorted(ends, reverse=True):
        if os.path.lexists(path := _path(text[:end])):
            return path, text[end:]
    word = re.match(_WORD, text)
    if not word or not os.path.lexists(path := _path(shlex.split(word[0])[0])):
        return None
    # After a path, a plain word that happens to name something here begins the caption.
    is_plain = quoted_only and word[0].isalpha() and (text[word.end() :] or Path(path).is_dir())
    return None if is_plain else (path, text[word.end() :])


def exclusions_in(rest: str, paths: list[Path]) -> tuple[dict[str, Any], str]:
    """Take `--exclude` and `--exclude-from` out of what follows the paths, and return the rest."""
    exclude, exclude_from = list[str](), list[str]()
    before, *found = re.split(rf"(?:^|\s)--exclude(-from)?(?:=|\s+)({_WORD})", rest)
    for is_file, word, text in zip(found[::3], found[1::3], found[2::3], strict=True):
        # On Windows a backslash is part of a path.
        given = word.strip("'\"") if os.name == "nt" else shlex.split(word)[0]
        (exclude_from if is_file else exclude).append(_path(given))
        if stray := stray_pattern([text.strip(), *text.split()[:1]], paths):
            hint = "give --exclude before each pattern, and put a caption before them"
            raise InvalidInput(f"{stray} would not be left out", hint=hint)
        before += text
    if re.search(r"(?i)(^|\s)[-–—]+exclude", before):
        raise InvalidInput("that is no whole option", hint="write it as: --exclude PATTERN")
    if found and not any(path.is_dir() for path in paths):
        raise InvalidInput("--exclude leaves entries out of a folder", hint="give one, or drop it")
    return {"exclude": exclude, "exclude_from": exclude_from}, before.strip()


def file(place: Place, typed: str) -> Reply:
    account, to, (paths, caption) = place.live.account, place.here, paths_in(typed)
    if not paths:
        if may_exist(whole := _path(typed.strip())):
            check_readable(Path(whole))
        raise InvalidInput(f"there is no file {_path(typed)[:200]}", hint="Tab completes a path")
    for path in paths:
        if not (path.is_file() or path.is_dir()):
            hint = "send a stream with: ecmsg send NAME --file -"
            raise InvalidInput(f"{path} is neither a file nor a folder", hint=hint)
    exclusions, caption = exclusions_in(caption, paths)
    if re.fullmatch(r"\S*(/|\.\w)\S*", caption):
        raise InvalidInput(f"there is no file {caption}", hint="Tab completes a path")
    sent = [
        account.send_file(to, path, flush=False, **(exclusions if path.is_dir() else {}))
        for path in paths
    ]
    return Queued(sent + ([account.send(to, caption, flush=False)] if caption else []))


def expire(place: Place, typed: str) -> Reply:
    duration, *text = typed.split(maxsplit=1)
    seconds = parse_duration(duration)
    return Queued([place.live.account.send(place.here, "".join(text), expire=seconds, flush=False)])


def timer(place: Place, typed: str) -> Reply:
    account, here = place.live.account, place.here
    if typed:
        account.set_timer(here, 0 if typed.lower() in ("off", "0") else parse_duration(typed))
    seconds = next((c.timer for c in account.conversations() if c.name == here), 0)
    if seconds:
        return Say(f"Messages with {here} disappear after {duration_text(seconds)}.")
    return Say(f"Messages with {here} do not disappear.")


def meant(place: Place, typed: str, usual: Callable[[Message], bool] | None = None) -> Message:
    """Counted back from the latest, or the one that was picked, or the latest `usual` one."""
    account = place.live.account
    if place.picked and not typed:
        return place.picked
    if not (typed or "1").isdecimal() or len(typed) > 3 or not int(typed or 1):
        raise InvalidInput(f"{typed!r} is not a count", hint="1 is the latest, 2 the one before")
    back = int(typed or 1)
    recent = account.history(place.here, limit=back + _PAGE, changes=False)
    messages = [m for m in recent if m.kind != "notice" and (typed or not usual or usual(m))]
    if len(messages) < back:
        if usual and not typed:
            cause = f"{place.here} has no message that this could mean"
            raise InvalidInput(cause, hint="pick one, or count back: ^1 is the latest")
        hint = "count back less far" if messages else "write one first"
        raise InvalidInput(f"{place.here} has {count_text(len(messages), 'message')}", hint=hint)
    return messages[-back]


def explain_message(place: Place, typed: str) -> Reply:
    message = meant(place, typed)
    steps = wording.workings(place.live, message, level=2)
    if message.kind == "notice":
        steps = ["This notice was written on this device, so there are no steps to show."]
    elif not steps and set(message.recipients.values()) == {"queued"}:
        steps = ["It is still queued. Its steps can be shown once it is sealed for the relay."]
    lines = [render.message_lines(message)[0][:200], "", *(steps or [explain.EARLIER_COMMAND])]
    return Sheet("The workings", lines, about=[message])


def info(place: Place, typed: str) -> Reply:
    message = meant(place, typed)
    lines = [
        *render.message_lines(message),
        "",
        f"id {message.id}",
        f"from {message.sender} to {message.to}, {local_time(message.time):%c}",
        *(wording.member_statuses(message) or [message.status]),
    ]
    return Sheet("Message", lines, about=[message])


def _chosen(place: Place, typed: str, among: list[Message], what: str) -> list[Message]:
    """By id, or the one that was picked, or all in this conversation."""
    if typed:
        found = [message for message in among if message.id.startswith(typed.lower())]
    elif place.picked:
        found = [message for message in among if message.cursor == place.picked.cursor]
    else:
        found = [message for message in among if message.conversation == place.here]
    if not found:
        where = f"with the id {typed}" if typed else "picked" if place.picked else "here"
        raise InvalidInput(f"there is no {what} {where}", hint="/info shows a message's id")
    return found


def fetch(place: Place, typed: str) -> Reply:
    wanted = _chosen(place, typed, place.live.account.waiting_files(), "waiting file")
    for message in wanted:
        place.live.ask_for(message)
    return Say(f"Fetching {count_text(len(wanted), 'file')}.")


def retry(place: Place, typed: str) -> Reply:
    account = place.live.account
    failed = [message for message in account.outbox() if "failed" in message.statuses]
    return Queued([account.retry(m.id) for m in _chosen(place, typed, failed, "failed message")])


def cancel(place: Place, typed: str) -> Reply:
    message = _chosen(place, typed, place.live.queued(), "queued message")[-1]
    return Say(outcomes.cancelled(place.live.account.cancel(message.id)))


def outbox(place: Place, typed: str) -> Reply:
    messages = place.live.account.outbox()
    lines = [
        f"{m.id[:8]}  {m.status:<6}  to {m.to}: {render.body_lines(m)[0][:80]}" for m in messages
    ]
    return Sheet("Not delivered yet", lines, about=messages) if lines else Say("All is delivered.")


def read(place: Place, typed: str) -> Reply:
    account, count = place.live.account, 0
    while page := account.unread(place.here, limit=_PAGE):
        account.mark_read(page)
        count += len(page)
    return Say(f"Marked {count_text(count, 'message')} read.")
