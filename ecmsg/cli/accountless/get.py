"""`ecmsg get`."""

from functools import partial

import click
from click.core import ParameterSource

from ecmsg import terminal_text
from ecmsg.cli.shared import output, pasted_code, render
from ecmsg.cli.shared.given_secrets import given_passphrase
from ecmsg.cli.shared.opening import account_options, chosen, unwind_on_sigterm
from ecmsg.cli.shared.options import json_option
from ecmsg.cli.shared.watching import Watching
from ecmsg.client import Account, Fetched
from ecmsg.durable import write_all
from ecmsg.protocol.shares import ShareCode
from ecmsg.quantities import parse_size, size_text


@click.command()
@click.argument("words", nargs=-1, required=True, metavar="CODE")
@click.option(
    "--out",
    type=click.Path(readable=False, path_type=str),
    envvar="ECMSG_OUT",
    help="The folder to save in, a new file for a text, or - for stdout. [ECMSG_OUT, for files]",
)
@click.option("--max-size", metavar="SIZE", help="Refuse a larger file.")
@json_option
@account_options
def get(words: tuple[str, ...], out: str | None, max_size: str | None, as_json: bool) -> None:
    """Download a share. This needs no account.

    A file is saved, and a text is printed unless you give --out. With - for
    CODE, it is read from stdin. If this fails, run it again on the same machine.
    """
    if out == "-" and as_json:
        raise click.UsageError("--out - and --json would both write to stdout")
    if out == "-" and output.to_terminal():
        raise click.UsageError("--out - would write somebody's file to the terminal; add a pipe")
    limit = None if max_size is None else parse_size(max_size)
    code = pasted_code.given(words, ShareCode)
    is_typed = (
        click.get_current_context().get_parameter_source("out") is ParameterSource.COMMANDLINE
    )
    unwind_on_sigterm()
    with Watching() as watching:
        Account.get(
            code,
            out=output.raw_stdout() if out == "-" else out,
            max_size=limit,
            text_out=out if is_typed and out != "-" else None,
            deliver=_sync if out == "-" else partial(_show, as_json=as_json),
            passphrase=given_passphrase(chosen().passphrase_file),
            **chosen().options,
            **watching.hooks,
        )


def _sync(got: Fetched) -> None:
    output.sync_stdout()


def _show(got: Fetched, as_json: bool) -> None:
    if as_json and output.to_terminal():
        output.show_json(_json(got))
    elif as_json:
        _write(f"{output.json_line(_json(got))}\n")
    elif got.path:
        what = f"{got.name or 'The text'} ({size_text(got.size)})"
        output.show(f"{what} is saved to {render.path_text(got.path)}")
        for line in render.renamed_lines(got.renamed):
            output.note(line)
    elif output.to_terminal():
        _show_text((got.text or "").removesuffix("\n"))
    else:
        _write(got.text or "")


def _show_text(text: str) -> None:
    if terminal_text.has_colours(text):
        output.show_styled(terminal_text.styled_lines(text))
        return
    for line in terminal_text.plain(text).split("\n"):
        output.show(line)


def _json(got: Fetched) -> dict[str, object]:
    path = {"path": render.path_text(got.path)} if got.path else {}
    if got.text is not None:
        return {"kind": "text", "text": got.text, **path}
    return {"kind": "file", "name": got.name, "size": got.size, **path, "renamed": got.renamed}


def _write(text: str) -> None:
    write_all(output.raw_stdout(), text.encode(errors="backslashreplace"))
    output.sync_stdout()
