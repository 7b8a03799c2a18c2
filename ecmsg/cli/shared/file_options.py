"""What `send`, `share`, `put` and the chat have in common in saying which files go."""

import itertools
import os
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import click

from ecmsg.cli.shared import output
from ecmsg.cli.shared.given_secrets import PASSPHRASE
from ecmsg.cli.shared.opening import unwind_on_sigterm
from ecmsg.cli.shared.options import F
from ecmsg.client import Account, CommandOutput
from ecmsg.readable import check_readable

Source = Path | BinaryIO | CommandOutput

_EXCLUDING = ("--exclude", "--exclude-from")
_OPTIONS = (
    click.option(
        "--file-from",
        "commands",
        multiple=True,
        metavar="COMMAND",
        help="A shell command's output, as a file. If it fails, nothing goes.",
    ),
    click.option("--name", "file_name", help="The name that the file arrives under."),
    click.option(
        "--exclude",
        multiple=True,
        metavar="PATTERN",
        help="Leave these out of a folder, as .gitignore would: .git, '*.pyc', "
        "docs/drafts. May be repeated.",
    ),
    click.option(
        "--exclude-from",
        multiple=True,
        metavar="FILE",
        type=click.Path(readable=False),
        help="Read such patterns from a file, one a line.",
    ),
)


def paths_option(*, several: bool) -> Callable[[F], F]:
    return click.option(
        "-f",
        "--file",
        "paths",
        multiple=True,
        type=click.Path(allow_dash=True, readable=False),
        help="A file or folder, or - for stdin." + (" May be repeated." if several else ""),
    )


def file_options(command: F) -> F:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


class FileCommand(click.Command):
    """Notes the words that follow a pattern or `--`, since click forgets where each stood."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta["ecmsg.after_dashes"] = args[args.index("--") + 1 :] if "--" in args else []
        runs = ctx.meta["ecmsg.after_patterns"] = []
        for place, word in enumerate(itertools.takewhile("--".__ne__, args)):
            if word.partition("=")[0] in _EXCLUDING:
                later = args[place + (1 if "=" in word else 2) :]
                runs.append(list(itertools.takewhile(lambda each: each[:1] != "-", later)))
        return super().parse_args(ctx, args)


class Files(NamedTuple):
    """The options as they were given."""

    paths: tuple[str, ...]
    commands: tuple[str, ...]
    name: str | None
    exclude: tuple[str, ...]
    exclude_from: tuple[str, ...]

    @property
    def count_given(self) -> int:
        return len(self.paths) + len(self.commands)

    @property
    def name_or_default(self) -> str | None:
        return self.name or ("stdin" if self.paths == ("-",) else None)

    @property
    def exclusions(self) -> dict[str, Any]:
        return {"exclude": self.exclude, "exclude_from": self.exclude_from}

    def check(self, words: tuple[str, ...]) -> None:
        """Refuse options that do not go together, and a pattern that would go as text."""
        if "" in self.paths:  # An unset variable would otherwise send the working folder.
            raise click.UsageError("--file is empty. For the working folder, give --file .")
        if self.commands and self.count_given > 1:
            raise click.UsageError("--file-from goes with no --file, and no second --file-from")
        if self.commands and not self.name:
            raise click.UsageError("--file-from needs --name, the name that it arrives under")
        if self.name and self.count_given != 1:
            raise click.UsageError("--name goes with exactly one --file, or with --file-from")
        if (self.exclude or self.exclude_from) and not any(map(os.path.isdir, self.paths)):
            raise click.UsageError("--exclude leaves entries out of a folder, and no --file is one")
        for run in click.get_current_context().meta["ecmsg.after_patterns"]:
            text = list(itertools.takewhile(words.__contains__, run))
            if stray := stray_pattern(text, map(Path, self.paths)):
                raise click.UsageError(
                    f"{stray!r} would go as text, and would not be left out. Give --exclude before "
                    "each pattern, put a pattern in quotes, and put any text before the options"
                )

    def sources(self) -> list[Source]:
        for path in self.paths:
            if path != "-":
                check_readable(Path(path))
        if self.commands:
            unwind_on_sigterm()  # So that the command ends with this one.
        named: list[Source] = [
            sys.stdin.buffer if path == "-" else Path(path) for path in self.paths
        ]
        return [*named, *map(CommandOutput, self.commands)]

    def lend_to_commands(self, account: Account) -> None:
        """Let the commands of `--file-from` open this account, for as long as it is open here."""
        if self.commands and (passphrase := account.temporary_passphrase()):
            os.environ[PASSPHRASE] = passphrase

    def warn_if_empty(self, size: int | None) -> None:
        if not size and (self.commands or "-" in self.paths):
            what = "the command's output" if self.commands else "stdin"
            output.note(f"WARNING: {what} was empty, so {self.name} was sent as an empty file.")


def stray_pattern(words: Sequence[str], paths: Iterable[Path]) -> str | None:
    """Return one of these words after a pattern that seems to be another pattern, and no text."""
    folders = [path for path in paths if path.is_dir()]
    for word in words:
        if re.fullmatch(r"\S*([/*]|\.\w)\S*", word) and "://" not in word:
            return word
    for word in (word for word in words if word.strip(".") and "/" not in word):
        for folder in folders:
            if any(word in (*inner, *files) for _, inner, files in os.walk(folder)):
                return word
    return None
