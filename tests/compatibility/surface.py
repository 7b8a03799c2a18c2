"""The public names, one on a line: those of the code that the user docs or `--help` show.

After showing a new one: python -m tests.compatibility.surface > tests/compatibility/surface.txt
"""

import importlib
import inspect
import re
from datetime import UTC, datetime
from pathlib import Path

import click

from ecmsg.cli.main import cli
from ecmsg.cli.shared import render
from ecmsg.client import Message
from ecmsg.client.actions.opening import Options
from ecmsg.client.models import Quote

ROOT = Path(__file__).parents[2]
MODULES = ["client", "curves", "curves.elgamal", "curves.mqv", "curves.x25519", "errors", "trace"]
USER_PAGES = ["curves", "lesson", "python", "reference", "scripting", "without-an-account"]
# Classes whose objects the docs use, and Python's words for `--group` and `--force`.
SHOWN_OTHERWISE = {"Curve", "Message", "Point", "groups", "overwrite"}
# They have no underscore, and their words stand in the docs for something else.
INTERNAL = {"Curve.add", "X25519PrivateKey.sign_digest"}
# The docs say that each command has a method. These methods of `Account` belong to no command.
OF_NO_COMMAND = {
    *("check_backup", "conversations", "interrupt", "mark_read", "needs_way_back", "relay"),
    *("revision", "temporary_passphrase", "unread", "waiting_files"),
}


def _function(name, function):
    yield f"python {name}()"
    for place, parameter in enumerate(inspect.signature(function).parameters.values()):
        position = "keyword" if parameter.kind >= parameter.KEYWORD_ONLY else place
        required = " required" if parameter.default is parameter.empty else ""
        if parameter.kind == parameter.VAR_KEYWORD:
            yield from (f"python {name}({option}) keyword" for option in Options.__annotations__)
        elif parameter.name != "self":
            yield f"python {name}({parameter.name}) {position}{required}"


def _class(name, kind):
    if issubclass(kind, Exception):
        yield f"python {name}({kind.__base__.__name__}) code {kind.code} exit {kind.exit_code}"
        return
    yield f"python {name}"
    for member in {*vars(kind), *getattr(kind, "__dataclass_fields__", {})}:
        if member.startswith("_"):
            continue
        if callable(getattr(kind, member, None)):
            yield from _function(f"{name}.{member}", getattr(kind, member))
        else:
            yield f"python {name}.{member}"


def _python():
    for module in (importlib.import_module(f"ecmsg.{name}") for name in MODULES):
        defined = [
            name
            for name, value in vars(module).items()
            if getattr(value, "__module__", None) == module.__name__ and not name.startswith("_")
        ]
        for name in getattr(module, "__all__", defined):
            value, full_name = getattr(module, name), f"{module.__name__}.{name}"
            if inspect.isclass(value):
                yield from _class(full_name, value)
            elif inspect.isroutine(value):
                yield from _function(full_name, value)
            else:
                yield f"python {full_name}"


def _commands(path, command):
    yield f"command {path}"
    arguments = [p for p in command.params if isinstance(p, click.Argument)]
    for place, argument in enumerate(arguments):
        yield f"command {path} argument {place}" + " required" * argument.required
    for option in (p for p in command.params if isinstance(p, click.Option)):
        yield from (f"command {path} {flag}" for flag in option.opts)
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from _commands(f"{path} {name}", command.get_command(context, name))


def _json():
    values = dict.fromkeys(Message.__dataclass_fields__, "+x")
    values |= {"kind": "file", "time": datetime.now(UTC), "path": Path("x")}
    values |= {"saved": None, "path_until": datetime.now(UTC), "sender": "request-0123456789ab"}
    values["quote"] = Quote("x", "x", False)
    yield from (f"json message {field}" for field in render.message_json(Message(**values), "x"))


def _is_shown(line, words):
    kind, name, *rest = line.split()
    if kind != "python":
        return kind == "command" or (kind == "json" and rest[-1] in words)
    path, _, parameter = name.removesuffix(")").partition("(")
    *_, owner, last = path.split(".")
    if owner == "AsyncAccount" or (owner[0].isupper() and owner not in words):
        return False  # `AsyncAccount` has the methods of `Account`, and they are listed once.
    if f"{owner}.{last}" in INTERNAL or (rest == ["keyword"] and parameter not in words):
        return False
    return last not in OF_NO_COMMAND if owner == "Account" else last in words


def shown(names, read_page):
    """Return those of the lines whose words are a flag's, or stand as code in the user docs."""
    pages = "\n".join(read_page(f"docs/{page}.md") for page in USER_PAGES)
    code = re.findall(r"```.*?```|`[^`\n]+`", pages, re.S)
    flags = [line.partition(" --")[2].removeprefix("no-").replace("-", "_") for line in names]
    words = {*re.findall(r"\w+", " ".join(code)), *flags, *SHOWN_OTHERWISE}
    return sorted(line for line in names if _is_shown(line, words))


def everything():
    return {*_python(), *_commands("ecmsg", cli), *_json()}


def public():
    return shown(everything(), lambda page: (ROOT / page).read_text("utf-8"))


def broken(promised):
    """Return the lines that no longer hold. An argument may become optional."""
    present = everything()
    return [line for line in promised if not {line, line.removesuffix(" required")} & present]


if __name__ == "__main__":
    print(*public(), sep="\n")
