"""`ecmsg share` and `shares`."""

import os
from pathlib import Path
from typing import Any

import click

from ecmsg.cli.shared import newcomers, output, render, render_codes, stray_names, typed_text
from ecmsg.cli.shared.file_options import FileCommand, Files, file_options, paths_option
from ecmsg.cli.shared.opening import account_options, open_account
from ecmsg.cli.shared.options import compress_option, json_option
from ecmsg.cli.shared.watching import Watching
from ecmsg.client import Share
from ecmsg.quantities import count_text, duration_text, parse_lifetime


def _json(found: Share) -> dict[str, object]:
    return {
        "id": found.id,
        **({"code": found.code} if found.code else {}),
        "kind": found.kind,
        "name": found.name,
        "state": found.state,
        "created": render.moment_json(found.created),
        "expires": render.moment_json(found.expires),
        "downloads": found.downloads,
        "fetched": found.fetched,
        "opened": found.opened,
        **({"skipped": found.skipped} if found.skipped else {}),
    }


@click.command(cls=FileCommand)
@click.argument("words", nargs=-1, metavar="[TEXT]...")
@paths_option(several=False)
@file_options
@compress_option
@click.option("--expires", default="1d", metavar="DURATION", help="Its life, or a last day. [1d]")
@click.option("--downloads", type=int, default=1, metavar="N", help="Delete it after N. [1]")
@json_option
@account_options
def share(
    words: tuple[str, ...],
    paths: tuple[str, ...],
    commands: tuple[str, ...],
    file_name: str | None,
    exclude: tuple[str, ...],
    exclude_from: tuple[str, ...],
    compress: bool,
    expires: str,
    downloads: int,
    as_json: bool,
) -> None:
    """Leave a text or a file for anybody who has its code.

    With neither TEXT nor a file, the text is read from stdin, which keeps a
    secret out of the shell's history.
    """
    files = Files(paths, commands, file_name, exclude, exclude_from)
    files.check(words)
    if files.count_given + bool(words) > 1:
        raise click.UsageError("a share holds one text, or one file or folder")
    seconds, source = parse_lifetime(expires), next(iter(files.sources()), None)
    name = files.name_or_default
    output.require_stdout()
    with Watching() as watching, open_account(**watching.hooks) as account:
        if (len(words) > 1 or stray_names.is_piped()) and (
            name_given := stray_names.leading(words, account)
        ):
            raise click.UsageError(
                f"a share has no recipient, so {name_given} would be part of its text. Leave the "
                "name out and pass the code on. If it is text, put -- before it"
            )
        files.lend_to_commands(account)
        text = None if source else _text(words)
        terms: dict[str, Any] = {**files.exclusions, "expires": seconds, "downloads": downloads}
        try:
            made = account.share(text, file=source, name=name, compress=compress, **terms)
        except KeyboardInterrupt:
            if isinstance(source, Path):
                output.note("Nothing is shared yet. The same command goes on with the upload.")
            raise
        with output.showing_once(lambda: account.revoke_share(made.id)):
            if as_json:
                output.show_json(_json(made))
                return
            output.show(f"ecmsg get {made.code}")
        warning = render_codes.locality_warning(account.relay)
        for skipped in made.skipped:
            output.note(f"{render.SKIPPED}: {skipped}")
    output.note(render_codes.share_terms(made))
    if (kept := round((made.expires - made.created).total_seconds())) < seconds:
        output.note(f"The relay keeps nothing for longer than {duration_text(max(1, kept))}.")
    output.note(f"To take it back, run: ecmsg shares revoke {made.id[:8]}")
    for line in [*warning, *newcomers.how_to_run()]:
        output.note(line)


def _text(words: tuple[str, ...]) -> str:
    if words and words != ("-",):
        if all(map(os.path.exists, words)):
            output.note("That is shared as text. To share the file itself, put --file before it.")
        return typed_text.from_arguments(words)
    if output.can_prompt():
        output.note("Type the text, then press Ctrl-D on a line of its own.")
    return typed_text.whole_stdin(exactly=True)


@click.group(invoke_without_command=True)
@json_option
@account_options
@click.pass_context
def shares(context: click.Context, as_json: bool) -> None:
    """List your shares, or revoke one."""
    if context.invoked_subcommand:
        return
    with open_account() as account:
        found = account.shares()
    output.show_list(
        found,
        as_json,
        record=_json,
        header=("ID", "WHAT", "FETCHED", "OPENED", "STATE"),
        cells=render_codes.share_cells,
        if_none="No shares. Make one with: ecmsg share --file PATH",
    )


@shares.command()
@click.argument("share_id", metavar="ID")
@json_option
@account_options
def revoke(share_id: str, as_json: bool) -> None:
    """Delete a share at once."""
    with open_account() as account:
        ended = account.revoke_share(share_id)
    if as_json:
        output.show_json(_json(ended))
    else:
        fetched = count_text(ended.fetched, "time")
        output.show(f"The share {ended.id[:8]} is deleted. It was fetched {fetched}.")
