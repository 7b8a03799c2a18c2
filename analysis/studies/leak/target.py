"""Runs the user's function in a process of its own, so that a hang or a crash can be reported."""

import inspect
import multiprocessing
import os
import pkgutil
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NamedTuple

from ecmsg.analysis.leakage.clocks import Call, Reading, Timer, time_in_stretches
from ecmsg.errors import InvalidInput

_FORM = "write MODULE:FUNCTION, such as mine:multiply for multiply(k) in mine.py of this folder"
_SECONDS_TO_START = 120  # For Python and ecmsg. The target's own import has the usual limit.


class BadTarget(InvalidInput):
    code = "bad_target"


class _Failure(NamedTuple):
    cause: str
    hint: str


@contextmanager
def started(target: str, timeout: float) -> Iterator[Timer]:
    """Import the target in a new process, and give the function that times its calls there."""
    module, _, name = (part.strip() for part in target.rpartition(":"))
    if not (module and name):
        raise BadTarget(f"{target[:80]!r} does not name a function", hint=_FORM)
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=_serve, args=(theirs, module, name))
    process.start()
    theirs.close()

    def answer(doing: str, seconds: float) -> list[Reading]:
        if not ours.poll(seconds):
            raise BadTarget(
                f"{target} hangs: it gave no answer in {seconds:g} s while {doing}",
                hint="look for an endless loop or wait; if it is only slow, raise --timeout",
            )
        try:
            reply: list[Reading] | _Failure = ours.recv()
        except (EOFError, ConnectionError):
            process.join(seconds)
            raise BadTarget(
                f"{target} ended its process, with status {process.exitcode}, while {doing}",
                hint="call it yourself with a large integer, to see why",
            ) from None
        if isinstance(reply, _Failure):
            raise BadTarget(f"{target} {reply.cause}", hint=reply.hint)
        return reply

    def timer(calls: Sequence[Call]) -> list[Reading]:
        ours.send(calls)
        readings: list[Reading] = []
        while len(readings) < len(calls):  # In stretches, so that many slow calls are no hang.
            readings += answer("being called", timeout)
        return readings

    try:
        answer("starting", _SECONDS_TO_START)
        answer("being imported", timeout)
        yield timer
    finally:
        process.kill()
        process.join()
        ours.close()


def _serve(connection: Connection, module: str, name: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent ends this process.
    threading.Thread(target=_end_with_parent, daemon=True).start()
    os.dup2(2, 1)  # What the target prints must not spoil --json.
    connection.send([])
    function = _load(module, name)
    if isinstance(function, _Failure):
        connection.send(function)
        return
    connection.send([])
    while True:
        calls = connection.recv()
        try:
            for stretch in time_in_stretches(function, calls):
                connection.send(stretch)
        except BaseException as error:  # sys.exit() too.
            hint = "it must accept any one integer from 1 up to the order of --curve"
            connection.send(_Failure(f"raised {_described(error)}", hint))


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _load(module: str, name: str) -> Callable[[int], object] | _Failure:
    folder = Path()
    if module.endswith(".py"):
        folder, module = Path(module).parent, Path(module).stem
    sys.path.insert(0, str(folder.resolve()))
    try:
        function: Callable[[int], object] = pkgutil.resolve_name(f"{module}:{name}")
    except BaseException as error:
        return _Failure(f"cannot be loaded: {_described(error)}", _FORM)
    if not callable(function):
        return _Failure("is not a function", _FORM)
    lazy = (inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction)
    if any(test(function) for test in lazy):
        return _Failure(
            "does no work when called, being async or a generator",
            "wrap it in a plain function that runs it to its end",
        )
    return function


def _described(error: BaseException) -> str:
    """Return the error's type and text, and its place if that is in the user's code."""
    text = f"{type(error).__name__}: {str(error)[:300]}".removesuffix(": ")
    ours = {__file__, pkgutil.__file__, inspect.getfile(time_in_stretches)}
    last = traceback.extract_tb(error.__traceback__)[-1]
    if last.filename in ours or last.filename.startswith("<frozen"):
        return text
    return f"{text} (line {last.lineno} of {last.filename})"
