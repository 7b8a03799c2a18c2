"""Run the user's shell command, and read its output as a file that is whole only if it succeeds."""

import os
import re
import shutil
from collections.abc import Generator

from ecmsg.errors import EcmsgError, InvalidInput
from ecmsg.protocol.files import CHUNK_SIZE

# A shell goes on after a failure, and gives a pipeline the status of its last part. So
# `dump | gzip; echo` would pass for whole though `dump` died. This checks the earlier parts of
# each pipeline, before the next command and at the end of each function and subshell. Unlike
# `pipefail`, it forgives a part that `head` has cut off (141).
_STOP_AT_FAILURE = """\
_ecmsg_check='for _ecmsg_status in "${PIPESTATUS[@]:0:${#PIPESTATUS[@]}-1}"; do
  case $_ecmsg_status in 0|141) ;; *) exit "$_ecmsg_status";; esac;
done';
set -eT;
trap "$_ecmsg_check" RETURN;
trap "$_ecmsg_check"';
  if [ "$_ecmsg_level" != $BASH_SUBSHELL ]; then
    _ecmsg_level=$BASH_SUBSHELL; trap "$_ecmsg_check" EXIT;
  fi' DEBUG;
""".replace("\n", " ")  # On one line, so that errors give the command's own line numbers.
# What stands in quotes, and what joins two commands so that the first one's failure is lost.
_QUOTED = r'"[^"]*"' if os.name == "nt" else r""""[^"]*"|'[^']*'"""
_JOINS = r"(?<!\|)\|(?!\|)|(?<![&<>])&(?!&)" + ("" if os.name == "nt" else r"|[;\n]")


def _script(command: str, bash: str | None) -> str:
    """Return the command in a form that fails if any of its steps does."""
    if bash:
        return _STOP_AT_FAILURE + command
    if re.search(_JOINS, re.sub(_QUOTED, "", command.strip())):
        raise InvalidInput(
            "without bash, a failure in a pipeline or a list would go unseen, so nothing was run",
            hint="give one command, or join several with &&. A large file is compressed anyway",
        )
    return command


def pieces(command: str, name: str) -> Generator[bytes, None, None]:
    """Yield the output, and then raise if the command has failed.

    Closing this ends the shell. What that has started ends when it next writes.
    """
    import subprocess

    if not isinstance(command, str) or not command.strip() or "\0" in command:
        raise InvalidInput("the command is empty or not text", hint="try: 'tar cf - data'")
    bash = shutil.which("bash") if os.name == "posix" else None
    script = _script(command, bash)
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
            hint="run it alone to see why. Write a step that may fail as: { STEP || true; }",
            code="command_failed",
        )
