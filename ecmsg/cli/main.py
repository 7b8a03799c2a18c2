"""The `ecmsg` command: finds the subcommand, and turns every error into a cause and a next step."""

import errno
import importlib
import io
import os
import sys
from typing import NoReturn

import click

from ecmsg import __version__
from ecmsg.cli import process
from ecmsg.cli.shared import given_secrets, output
from ecmsg.cli.shared.opening import account_options
from ecmsg.cli.shared.options import json_option
from ecmsg.errors import EcmsgError
from ecmsg.readable import explained

# Section of the help, then command, then its module. A module is imported only when it is needed.
_SECTIONS = {
    "Everyday": {
        "chat": "chat",
        "send": "messages.send",
        "recv": "messages.read",
        "history": "messages.read",
        "status": "people.account",
    },
    "Messages": {
        "edit": "messages.change",
        "delete": "messages.change",
        "react": "messages.change",
        "pin": "messages.change",
        "unpin": "messages.change",
        "forward": "messages.pass_on",
        "fetch": "messages.read",
        "outbox": "messages.outbox",
        "sync": "messages.outbox",
        "timer": "messages.change",
        "mute": "messages.change",
        "unmute": "messages.change",
        "forget": "messages.change",
        "export": "messages.pass_on",
    },
    "People": {
        "group": "people.group",
        "invite": "people.invite",
        "invites": "people.invite",
        "contacts": "people.contacts",
        "users": "people.contacts",
        "verify": "people.contacts",
        "trust": "people.contacts",
        "accept": "people.contacts",
        "block": "people.contacts",
        "unblock": "people.contacts",
    },
    "Account": {
        "register": "people.account",
        "join": "people.invite",
        "accounts": "people.account",
        "config": "people.account",
        "set-relay": "people.account",
        "completion": "people.account",
        "unregister": "people.account",
    },
    "Devices and backups": {
        "device": "people.device",
        "link": "people.device",
        "recovery-code": "people.recovery",
        "recover": "people.recovery",
        "backup": "people.safekeeping",
        "restore": "people.safekeeping",
        "passphrase": "people.safekeeping",
    },
    "Without an account": {
        "token": "accountless.token",
        "share": "accountless.share",
        "shares": "accountless.share",
        "get": "accountless.get",
        "request": "accountless.request",
        "requests": "accountless.request",
        "put": "accountless.put",
    },
    "Relay": {"serve": "hosting.serve", "relay": "hosting.relay"},
    "Cryptography": {
        "demo": "messages.demo",
        "curve": "crypto.curve",
        "key": "crypto.key",
        "analyze": "crypto.analyze",
    },
}
_FIRST_STEPS = (
    ("ecmsg serve", "Start a relay, unless somebody has invited you to one."),
    ("ecmsg register NAME", "Make an account on it. With an invitation: join CODE"),
    ("ecmsg chat", "Talk. For scripts there are send and recv."),
)
_MODULES = {name: module for section in _SECTIONS.values() for name, module in section.items()}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        module = importlib.import_module(f"ecmsg.cli.{_MODULES[cmd_name]}")
        command: click.Command = getattr(module, cmd_name.replace("-", "_"))
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args == ["help"]:
            click.echo(ctx.get_help())
            ctx.exit()
        args = [*args[1:], "--help"] if args[0] == "help" else args
        if args[0] not in _MODULES and not ctx.resilient_parsing:
            likely = output.likeliest(args[0].lower(), _MODULES)
            guess = f" Did you mean {likely!r}?" if likely else ""
            raise click.UsageError(f"No such command {args[0]!r}.{guess}", ctx)
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            # End as other tools do under `| head`. Until now the signal was ignored, since a
            # dropped connection raises it too.
            if os.name == "posix":
                import signal

                signal.signal(signal.SIGPIPE, signal.SIG_DFL)
                signal.raise_signal(signal.SIGPIPE)
            raise
        except OSError as error:
            # This is how Windows reports a closed pipe.
            if os.name == "nt" and error.errno == errno.EINVAL and not error.filename:
                os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
                ctx.exit(1)
            raise

    def format_help(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("To begin"):
            formatter.write_dl(_FIRST_STEPS)
        formatter.write_paragraph()
        super().format_help(ctx, formatter)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """List the commands before the options, which click would put first."""
        self.format_commands(ctx, formatter)
        click.Command.format_options(self, ctx, formatter)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, names in _SECTIONS.items():
            commands = [(name, self.get_command(ctx, name)) for name in names]
            with formatter.section(title):
                formatter.write_dl([(n, c.get_short_help_str(64)) for n, c in commands if c])


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="ecmsg")
@json_option
@account_options
def cli(as_json: bool) -> None:
    """End-to-end encrypted messages and files, through a relay that you need not trust."""
    process.resume_collector()  # By now the subcommand's modules are imported.


def _fail(error: EcmsgError, status: int) -> NoReturn:
    process.drop_unwritable_output()
    output.report(error, as_json="--json" in sys.argv[1:])
    sys.exit(status)


def _usage_hint(error: click.ClickException) -> str | None:
    if not isinstance(error, click.NoSuchOption) or error.ctx is None:
        return None
    if isinstance(error.ctx.command, click.Group):
        return "a command's own options go after it"
    return "put -- before a text that starts with a dash" if error.ctx.info_name == "send" else None


def main() -> None:
    process.pause_collector()
    with process.exiting_quickly_on_success():
        _run()


def _run() -> None:
    given_secrets.hide_from_children()
    # Given a closed stderr, `print` would write advice and errors among the results.
    sys.stderr = sys.stderr or open(os.devnull, "w")  # noqa: PTH123, SIM115
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        # Or on Windows click would expand each ~, * and %NAME% in a message's text.
        status = cli.main(prog_name="ecmsg", standalone_mode=False, windows_expand_args=False)
        process.flush_output()
        if status:
            sys.exit(status)
    except click.ClickException as error:
        hint = _usage_hint(error)
        if "--json" in sys.argv[1:]:
            _fail(EcmsgError(error.format_message(), hint=hint, code="usage"), error.exit_code)
        error.show()
        if hint:
            output.note(f"hint: {hint}")
        sys.exit(error.exit_code)
    except click.Abort:
        sys.exit(130)
    except EcmsgError as error:
        _fail(error, error.exit_code)
    except OSError as error:
        _fail(explained(error), 1)
