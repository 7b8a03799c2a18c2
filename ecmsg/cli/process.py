"""Tune the interpreter for a short command. Only `main` does this, never a library's user."""

import atexit
import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress


def pause_collector() -> None:
    """Imports make many objects and almost no garbage, so a search for cycles would be wasted."""
    gc.disable()


def resume_collector() -> None:
    """End the pause, if there is one. What was made until now is left out of every search."""
    if not gc.isenabled():
        gc.freeze()
        gc.enable()


def flush_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        if stream and not stream.closed:
            stream.flush()


def drop_unwritable_output() -> None:
    """Python would try it again as it exits, and then change the exit code to 120."""
    try:
        flush_output()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)


@contextmanager
def exiting_quickly_on_success() -> Iterator[None]:
    """Unless the block raises, end the process without freeing its modules and objects.

    Threads are still joined. The block's own `atexit` handlers still run too, since the handler
    that was registered first runs last.
    """
    atexit.register(_exit_with_success)
    try:
        yield
    except BaseException:
        atexit.unregister(_exit_with_success)
        raise


def _exit_with_success() -> None:
    with suppress(OSError):  # The ordinary exit then tries again, and reports the failure.
        flush_output()
        os._exit(0)
