"""The commands that change a message or a conversation."""

import click

from ecmsg.cli.shared import outcomes, output, render, typed_text
from ecmsg.cli.shared.opening import account_options, complete_conversation, open_account
from ecmsg.cli.shared.options import json_option, yes_option
from ecmsg.client import Message
from ecmsg.protocol.identity import clean_conversation
from ecmsg.quantities import count_text, duration_text, parse_duration

_id_argument = click.argument("message_id", metavar="ID")
_with_argument = click.argument(
    "conversation", metavar="WITH", shell_complete=complete_conversation
)


def _show(message: Message, done: str, as_json: bool) -> None:
    if as_json:
        output.show_json(render.message_json(message))
    else:
        output.show(f"{message.id[:8]} {done}.")


@click.command()
@_id_argument
@click.argument("words", nargs=-1, required=True, metavar="TEXT...")
@json_option
@account_options
def edit(message_id: str, words: tuple[str, ...], as_json: bool) -> None:
    """Replace the text of your own message, for everyone.

    `send` prints a message's ID, and so does `history --ids`. With - as the TEXT, it is read from
    stdin.
    """
    typed = " ".join(map(typed_text.from_argument, words))
    text = typed_text.whole_stdin() if typed == "-" else typed
    with outcomes.changing() as account:
        _show(account.edit(message_id, text), "is edited", as_json)


@click.command()
@_id_argument
@click.option("--local", is_flag=True, help="Erase any message, on your own devices only.")
@json_option
@account_options
def delete(message_id: str, local: bool, as_json: bool) -> None:
    """Withdraw your own message, for everyone."""
    with outcomes.changing() as account:
        message = account.delete(message_id, local=local)
        if local and as_json:
            output.show_json({"id": message.id, "erased": True})
        else:
            _show(message, "is erased on your devices" if local else "is deleted", as_json)


@click.command()
@_id_argument
@click.argument("emoji", required=False)
@click.option("--remove", is_flag=True, help="Take your reaction back.")
@json_option
@account_options
def react(message_id: str, emoji: str | None, remove: bool, as_json: bool) -> None:
    """Put an emoji on a message, such as 👍, +1 or :tada:."""
    if remove == (emoji is not None):
        raise click.UsageError("give either an EMOJI or --remove")
    chosen = None if emoji is None else typed_text.emoji(typed_text.from_argument(emoji))
    with outcomes.changing() as account:
        message = account.react(message_id, chosen)
        _show(message, f"has {render.reactions_text(message) or 'no reactions'}", as_json)


@click.command()
@_id_argument
@json_option
@account_options
def pin(message_id: str, as_json: bool) -> None:
    """Pin a message for everyone. `history --pinned` lists them."""
    with outcomes.changing() as account:
        _show(account.pin(message_id), "is pinned", as_json)


@click.command()
@_id_argument
@json_option
@account_options
def unpin(message_id: str, as_json: bool) -> None:
    """End a message's pin, for everyone."""
    with outcomes.changing() as account:
        _show(account.unpin(message_id), "is not pinned", as_json)


@click.command()
@_with_argument
@click.argument("duration", nargs=-1, metavar="[DURATION]")
@json_option
@account_options
def mute(conversation: str, duration: tuple[str, ...], as_json: bool) -> None:
    """Be notified only of mentions (for 8h, 7d, or for good)."""
    name = clean_conversation(conversation)
    seconds = parse_duration(" ".join(duration)) if duration else None
    with open_account() as account:
        account.mute(name, seconds)
    if as_json:
        output.show_json({"with": name, "muted": seconds != 0, "seconds": seconds})
    else:
        output.show(render.mute_text(name, seconds))


@click.command()
@_with_argument
@json_option
@account_options
def unmute(conversation: str, as_json: bool) -> None:
    """Have notifications again."""
    name = clean_conversation(conversation)
    with open_account() as account:
        account.unmute(name)
    if as_json:
        output.show_json({"with": name, "muted": False})
    else:
        output.show(render.mute_text(name, 0))


@click.command()
@_with_argument
@yes_option
@json_option
@account_options
def forget(conversation: str, yes: bool, as_json: bool) -> None:
    """Erase a conversation on your own devices."""
    name = clean_conversation(conversation)
    with open_account() as account:
        output.confirm(f"Erase all messages with {name}, on all your devices?", yes)
        count = account.forget(name)
    if as_json:
        output.show_json({"with": name, "erased": count})
    else:
        output.show(f"Erased {count_text(count, 'message')} with {name}. Saved files stay.")


@click.command()
@_with_argument
@click.argument("duration", nargs=-1, metavar="[DURATION]")
@json_option
@account_options
def timer(conversation: str, duration: tuple[str, ...], as_json: bool) -> None:
    """Make later messages disappear on both sides (1h, 7d, off)."""
    name, typed = clean_conversation(conversation), " ".join(duration).strip()
    with open_account() as account:
        if duration:
            account.set_timer(name, 0 if typed.lower() in ("off", "0") else parse_duration(typed))
        seconds = next((c.timer for c in account.conversations() if c.name == name), 0)
    if as_json:
        output.show_json({"with": name, "seconds": seconds})
    elif seconds:
        output.show(f"Messages with {name} disappear after {duration_text(seconds)}.")
    else:
        output.show(f"Messages with {name} do not disappear.")
