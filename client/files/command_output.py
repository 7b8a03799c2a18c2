"""Run the user's shell command, and read its output as a file that is whole only if it succeeds."""

import os
import shutil
from collections.abc import Generator

from ecmsg.errors import EcmsgError, InvalidInput
from ecmsg.protocol.files import CHUNK_SIZE

# A shell gives a pipeline the status of its last part, so `dump | gzip` would pass for whole
# though `dump` died. Unlike `pipefail`, this forgives a part that `head` has cut off (141).
_CHECK_PIPELINE = (
    """trap 'for status in "${PIPESTATUS[@]:0:${#PIPESTATUS[@]}-1}"; do """
    """case $status in 0|141) ;; *) exit "$status";; esac; done' EXIT; """
)


def pieces(command: str, name: str) -> Generator[bytes, None, None]:
    """Yield the output, and then raise if the command has failed.

    Closing this ends the shell. What that has started ends when it next writes.
    """
    import subprocess

    if not isinstance(command, str) or not command.strip() or "\0" in command:
        raise InvalidInput("the command is empty or not text", hint="try: 'tar cf - data'")
    bash = shutil.which("bash") if os.name == "posix" else None
    script = _CHECK_PIPELINE + command if bash else command
    with subprocess.Popen(script, shell=True, executable=bash, stdout=subprocess.PIPE) as process:
        try:
            while process.stdout and (piece := process.stdout.read(CHUNK_SIZE)):
                yield piece
            status = process.wait()
        finally:
            process.kill()
    if status:  # The command is not repeated here, as it may hold a password.
        ending = f"exited with {status}" if status > 0 else f"was ended by signal {-status}"
        raise EcmsgError(
            f"the command for {name} {ending}, so nothing was sent",
            hint="run that command alone to see why, and then try again",
            code="command_failed",
        )
