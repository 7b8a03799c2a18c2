"""The slash commands that change a message, a conversation or a setting."""

import re
from collections.abc import Callable

from ecmsg.cli.chat.command_types import Place, Queued, Reply, Say, Sheet
from ecmsg.cli.chat.message_commands import meant
from ecmsg.cli.shared import render, typed_text
from ecmsg.client import Message
from ecmsg.errors import InvalidInput
from ecmsg.quantities import count_text, parse_duration

_EXCERPT = 40


def _target(place: Place, typed: str, *, own: bool) -> tuple[Message, str]:
    """And the rest of the line. Without a pick or a ^N, it is our latest, or another's."""
    counted = re.match(r"\^([0-9]+)(?:\s|$)", typed)

    def usual(message: Message) -> bool:
        me = place.live.account.name
        return not message.deleted and ((message.sender == me) == own or place.here == me)

    message = _refuse_notice(meant(place, counted[1] if counted else "", usual))
    return message, typed[counted.end() :] if counted else typed


def _refuse_notice(message: Message) -> Message:
    if message.kind == "notice":
        raise InvalidInput("that is a notice, which only this device has", hint="pick a message")
    return message


def reply(place: Place, typed: str) -> Reply:
    message, text = _target(place, typed, own=False)
    account = place.live.account
    return Queued([account.send(message.conversation, text, reply=message.id, flush=False)])


def edit(place: Place, typed: str) -> Reply:
    message, text = _target(place, typed, own=True)
    place.live.account.edit(message.id, text, flush=False)
    return Say("Edited.", passing=True)


def delete(place: Place, typed: str) -> Reply:
    local = "--local" in typed.split()
    message, rest = _target(place, typed.replace("--local", "").strip(), own=True)
    if rest:
        raise InvalidInput("/delete takes no text", hint="write it as: /delete [^N] [--local]")
    place.live.account.delete(message.id, local=local, flush=False)
    return Say("Erased on your devices." if local else "Deleted for everyone.", passing=True)


def react(place: Place, typed: str) -> Reply:
    message, emoji = _target(place, typed, own=False)
    chosen = None if emoji.strip() in ("off", "--remove") else typed_text.emoji(emoji)
    place.live.account.react(message.id, chosen, flush=False)
    return Say(f"Reacted with {chosen}" if chosen else "The reaction is taken back.", passing=True)


def pin(place: Place, typed: str) -> Reply:
    id_ = _id_of(place, typed, lambda message: not message.deleted)
    return Say(f"Pinned for everybody: {_excerpt(place.live.account.pin(id_, flush=False))}")


def unpin(place: Place, typed: str) -> Reply:
    account = place.live.account
    if typed or place.picked:
        id_ = _id_of(place, typed)
    elif latest := account.history(place.here, pinned=True, limit=1):
        id_ = latest[0].id
    else:
        raise InvalidInput(f"nothing is pinned with {place.here}", hint="/pin pins a message")
    return Say(f"Not pinned any more: {_excerpt(account.unpin(id_, flush=False))}")


def _id_of(place: Place, typed: str, usual: Callable[[Message], bool] | None = None) -> str:
    """Return the id that is typed, or that of the picked, the counted or the `usual` message."""
    if re.fullmatch(r"[0-9a-fA-F]{4,}", typed):
        return typed
    return _refuse_notice(meant(place, typed.removeprefix("^"), usual)).id


def _excerpt(message: Message) -> str:
    return render.excerpt(message.text or message.name or "[deleted]", _EXCERPT)


def mute(place: Place, typed: str) -> Reply:
    seconds = parse_duration(typed) if typed else None
    place.live.account.mute(place.here, seconds, flush=False)
    return Say(render.mute_text(place.here, seconds))


def unmute(place: Place, typed: str) -> Reply:
    place.live.account.unmute(place.here, flush=False)
    return Say(render.mute_text(place.here, 0))


def forget(place: Place, typed: str) -> Reply:
    if typed.lower().lstrip("-") != "yes":
        return Say(
            f"That erases all messages with {place.here} on all your devices. If so: /forget yes"
        )
    count = place.live.account.forget(place.here, flush=False)
    return Say(f"Erased {count_text(count, 'message')}. Saved files stay.")


def config(place: Place, typed: str) -> Reply:
    account, (name, _, value) = place.live.account, typed.partition(" ")
    if value:
        account.set_config(name, value.strip())
    lines = [f"{key}: {present}" for key, present in account.config(name or None).items()]
    return Say(lines[0]) if name else Sheet("Settings", lines)
