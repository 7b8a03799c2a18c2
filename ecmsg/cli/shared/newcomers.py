"""How somebody who has no ecmsg runs a line that they were sent.

This is advice, for stderr. It never repeats the line, whose code would then reach logs.
"""

from ecmsg.installation import Installation


def how_to_run() -> list[str]:
    """Return advice for a line that is run once, or none if ecmsg came from no public URL."""
    return _advice("puts this before the line", "uvx --from")


def how_to_install() -> list[str]:
    """Return the same for a line that makes an account, whose owner will need ecmsg again."""
    return _advice("first runs this", "uv tool install")


def _advice(step: str, command: str) -> list[str]:
    if (source := Installation.current().public_source()) is None:
        return []
    tools = "git and uv" if "git+https:" in source else "uv"
    return [
        f"Somebody without ecmsg {step}, which needs {tools} (https://docs.astral.sh/uv):",
        f"  {command} {source}",
    ]
