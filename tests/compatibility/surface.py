"""Every public name, argument, command, flag and JSON field, one on a line.

After adding to the surface: python -m tests.compatibility.surface > tests/compatibility/surface.txt
"""

import importlib
import inspect
from datetime import UTC, datetime
from pathlib import Path

import click

from ecmsg.cli.main import cli
from ecmsg.cli.shared import render
from ecmsg.client import Message, Quote
from ecmsg.client.actions.opening import Options

MODULES = ["client", "curves", "curves.elgamal", "curves.mqv", "curves.x25519", "errors", "trace"]

# Shared between our own modules, and so without an underscore, but not promised to anyone.
INTERNAL = {
    "Curve": {"add", "contains", "coordinates", "negate", "solve_y", "y_bit"},
    "Point": {"affine", "require_curve"},
}
# A release required these. That they may now be left out breaks nobody.
NOW_OPTIONAL = {
    "command ecmsg outbox cancel argument 0",
    "command ecmsg outbox retry argument 0",
    "command ecmsg group remove argument 1",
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
    fields = getattr(kind, "__dataclass_fields__", {})
    for member in {*vars(kind), *fields} - INTERNAL.get(kind.__name__, set()):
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
    """The other objects are the public records, field for field."""
    values = dict.fromkeys(Message.__dataclass_fields__, "+x")
    values |= {"kind": "file", "time": datetime.now(UTC), "path": Path("x")}
    values |= {"saved": None, "path_until": datetime.now(UTC)}
    values["quote"] = Quote("x", "x", False)
    yield from (f"json message {field}" for field in render.message_json(Message(**values)))


def lines():
    present = {*_python(), *_commands("ecmsg", cli), *_json()}
    return sorted(present | {f"{line} required" for line in NOW_OPTIONAL & present})


if __name__ == "__main__":
    print(*lines(), sep="\n")
