"""The slash commands on messages and files."""

import os
import shlex
from contextlib import suppress
from pathlib import Path

from ecmsg.cli.chat import wording
from ecmsg.cli.chat.requests import Place, Queued, Reply, Say, Search, Sheet
from ecmsg.cli.shared import explain, render
from ecmsg.client import Message
from ecmsg.errors import InvalidInput
from ecmsg.quantities import count_text, duration_text, parse_duration

_PAGE = 500


def send_text(place: Place, text: str) -> Reply:
    return Queued([place.live.account.send(place.here, text, flush=False)])


def expand_home(typed: str) -> str:
    return os.path.expanduser(typed)  # noqa: PTH111 - pathlib's raises for an unknown user.


def _paths(typed: str) -> list[Path]:
    """One path as it stands, spaces and all, or several as a shell or a dropped file has them."""
    expanded = [expand_home(typed)]
    if not os.path.lexists(expanded[0]):
        with suppress(ValueError):
            words = list(map(expand_home, shlex.split(typed)))
            if any(map(os.path.lexists, words)):
                expanded = words
    for word in expanded:
        if not os.path.lexists(word):
            raise InvalidInput(f"there is no file {word}", hint="Tab completes a path")
        if not (Path(word).is_file() or Path(word).is_dir()):
            hint = "send a stream with: ecmsg send NAME --file -"
            raise InvalidInput(f"{word} is neither a file nor a folder", hint=hint)
    return list(map(Path, expanded))


def file(place: Place, typed: str) -> Reply:
    account, to = place.live.account, place.here
    return Queued([account.send_file(to, path, flush=False) for path in _paths(typed)])


def search(place: Place, typed: str) -> Reply:
    return Search(typed)


def timer(place: Place, typed: str) -> Reply:
    account, here = place.live.account, place.here
    if typed:
        account.set_timer(here, 0 if typed.lower() in ("off", "0") else parse_duration(typed))
    seconds = next((c.timer for c in account.conversations() if c.name == here), 0)
    if seconds:
        return Say(f"Messages with {here} disappear after {duration_text(seconds)}.")
    return Say(f"Messages with {here} do not disappear.")


def _meant(place: Place, typed: str) -> Message:
    """The one that was picked, or else counted back from the latest."""
    account = place.live.account
    if place.picked and not typed:
        return place.picked
    if not (typed or "1").isdecimal() or len(typed) > 3 or not int(typed or 1):
        raise InvalidInput(f"{typed!r} is not a count", hint="1 is the latest, 2 the one before")
    back = int(typed or 1)
    messages = [m for m in account.history(place.here, limit=back + 50) if m.kind != "notice"]
    if len(messages) < back:
        hint = "count back less far" if messages else "write one first"
        raise InvalidInput(f"{place.here} has {count_text(len(messages), 'message')}", hint=hint)
    return messages[-back]


def explain_message(place: Place, typed: str) -> Reply:
    message = _meant(place, typed)
    steps = wording.workings(place.live, message, level=2)
    if message.kind == "notice":
        steps = ["This notice was written on this device, so there are no steps to show."]
    elif not steps and set(message.recipients.values()) == {"queued"}:
        steps = ["It is still queued. Its steps can be shown once it is sealed for the relay."]
    lines = [render.message_lines(message)[0][:200], "", *(steps or [explain.EARLIER_COMMAND])]
    return Sheet("The workings", lines, about=[message])


def info(place: Place, typed: str) -> Reply:
    message = _meant(place, typed)
    lines = [
        *render.message_lines(message),
        "",
        f"id {message.id}",
        f"from {message.sender} to {message.to}, {render.local_time(message.time):%c}",
        wording.member_statuses(message) or message.status,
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
    failed = [message for message in account.outbox() if "failed" in message.recipients.values()]
    return Queued([account.retry(m.id) for m in _chosen(place, typed, failed, "failed message")])


def cancel(place: Place, typed: str) -> Reply:
    message = _chosen(place, typed, place.live.queued(), "queued message")[-1]
    place.live.account.cancel(message.id)
    return Say("Cancelled. Whatever the relay already holds may still arrive.")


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
