"""`ecmsg put`."""

import os
from contextlib import suppress
from pathlib import Path

import click

from ecmsg.cli.shared import outcomes, output, pasted_code, typed_text
from ecmsg.cli.shared.file_options import FileCommand, Files, file_options, paths_option
from ecmsg.cli.shared.opening import account_options, chosen, unwind_on_sigterm
from ecmsg.cli.shared.options import compress_option, json_option
from ecmsg.cli.shared.watching import Watching
from ecmsg.client import Account
from ecmsg.errors import InvalidInput
from ecmsg.protocol.requests import RequestCode

# A mail program breaks a code into no more pieces than this.
_MAX_PIECES = 16


@click.command(cls=FileCommand)
@click.argument("words", nargs=-1, required=True, metavar="CODE [TEXT]...")
@paths_option(several=True)
@file_options
@compress_option
@json_option
@account_options
def put(
    words: tuple[str, ...],
    paths: tuple[str, ...],
    commands: tuple[str, ...],
    file_name: str | None,
    exclude: tuple[str, ...],
    exclude_from: tuple[str, ...],
    compress: bool,
    as_json: bool,
) -> None:
    """Answer a request. This needs no account.

    The code works once, so give the text and all files together. With neither,
    the text is read from stdin. With - for CODE, that is read from stdin. If
    this fails, run it again on the same machine.
    """
    code_words, words = _split(words)
    files = Files(paths, commands, file_name, exclude, exclude_from)
    files.check(words)
    _refuse_paths_as_text(words)
    text_is_piped = words == ("-",) or not (words or files.count_given)
    code_is_piped = code_words == ("-",) and not output.can_prompt()
    if code_is_piped + text_is_piped + paths.count("-") > 1:
        raise click.UsageError("only one of the code, the text and a file can come from stdin")
    sources = files.sources()
    RequestCode.parse(code := pasted_code.given(code_words, RequestCode))  # Before any typing.
    text = _from_stdin() if text_is_piped else typed_text.from_arguments(words)
    unwind_on_sigterm()
    with Watching() as watching:
        try:
            sent = Account.put(
                code,
                text or None,
                files=sources,
                name=files.name_or_default,
                compress=compress,
                **files.exclusions,
                **chosen().options,
                **watching.hooks,
            )
        except KeyboardInterrupt:
            if any(isinstance(source, Path) for source in sources):
                output.note("The same command goes on with the upload.")
            raise
    for message in sent:
        outcomes.show(message, as_json)


def _split(words: tuple[str, ...]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Part the code from the text, even if a line break has split the code."""
    if words[0] != "-":
        for count in range(1, min(len(words), _MAX_PIECES) + 1):
            with suppress(InvalidInput):
                RequestCode.parse(" ".join(words[:count]))
                return words[:count], words[count:]
    return words[:1], words[1:]


def _refuse_paths_as_text(words: tuple[str, ...]) -> None:
    """Keep the code from being spent on a file's name."""
    is_meant = click.get_current_context().meta["ecmsg.after_dashes"]
    if words and all(map(os.path.exists, words)) and not is_meant:
        raise click.UsageError(
            f"{words[0]} would go as text. To send the file, put --file before it. If it is text, "
            "put -- before it"
        )


def _from_stdin() -> str:
    if output.can_prompt():
        output.note("Type the text, then press Ctrl-D on a line of its own.")
        output.note("To send a file instead, press Ctrl-C, and add: --file PATH")
    return typed_text.whole_stdin()
