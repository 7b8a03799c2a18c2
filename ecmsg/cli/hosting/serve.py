"""`ecmsg serve`: run a relay until Ctrl-C or SIGTERM."""

import logging
import os
import re
import shlex
import signal
import time
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import click

from ecmsg import folders
from ecmsg.cli.hosting.relay import blobs_option, located, variable_option
from ecmsg.cli.shared import output
from ecmsg.cli.shared.options import json_option
from ecmsg.durable import replacing
from ecmsg.errors import EcmsgError

if TYPE_CHECKING:
    from ecmsg.server.node import Node
    from ecmsg.server.storage import Location

log = logging.getLogger("ecmsg.relay")

_PORT = click.IntRange(0, 65535)
_MODES = {
    "open": "Registration is open: whoever reaches it can make an account.",
    "address": "Registration is by that address: whoever has all of it can make an account.",
    "invite": "Registration is by invitation.",
    "closed": "Registration is closed: only existing accounts can use it.",
}


@click.command()
@variable_option("--host", default="127.0.0.1", help="Where to listen; 0.0.0.0 or :: for all.")
@variable_option("--port", type=_PORT, default=7447, help="The port; 0 picks a free one.")
@located
@blobs_option
@variable_option("--public-address", metavar="HOST[:PORT]", help="How users reach the relay.")
@variable_option(
    "--registration",
    type=click.Choice(list(_MODES), case_sensitive=False),
    help="Who may make an account. Default: address on loopback, otherwise invite.",
)
@click.option(
    "--limit",
    "limits",
    multiple=True,
    metavar="NAME=VALUE",
    help="Change a limit, such as retention=7d or file-size=1GiB. Adds to ECMSG_LIMIT.",
)
@variable_option("--metrics-port", type=_PORT, help="Answer /metrics, /health and /ready here.")
@variable_option("--metrics-host", default="127.0.0.1", help="Where to listen for those.")
@variable_option(
    "--log-level",
    type=click.Choice(["debug", "info", "warning", "error"], case_sensitive=False),
    default="info",
    help="How much to log on stderr.",
)
@json_option
def serve(limits: tuple[str, ...], log_level: str, as_json: bool, **options: Any) -> None:
    """Run a relay, which holds sealed mail until it is fetched."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        from ecmsg.server.limits import Limits
        from ecmsg.server.node import Settings, running

        _log_to_stderr(log_level)
        inherited = re.split(r"[\s,;]+(?=[\w-]+\s*=)", os.environ.get("ECMSG_LIMIT", "").strip())
        settings = Settings(limits=Limits().changed(filter(None, [*inherited, *limits])), **options)
        with running(settings) as node:
            _remember(node)
            _announce(node, settings.location, as_json)
            while not node.outdated.is_set():
                time.sleep(1)
            raise EcmsgError(
                "a newer ecmsg has upgraded the relay's database, so this node has stopped",
                hint="upgrade ecmsg here, and start it again",
                code="newer_format",
            )
    log.info("stopped")


class _OneLine(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        return output.visible(super().formatMessage(record))


def _log_to_stderr(level: str) -> None:
    formatter = _OneLine("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%dT%H:%M:%SZ")
    formatter.converter = time.gmtime
    handler = logging.StreamHandler()
    handler.setFormatter(formatter)
    log.addHandler(handler)
    log.setLevel(level.upper())
    # What libraries log can quote a connection's URL or a caller's bytes.
    logging.getLogger().addHandler(logging.NullHandler())


def _remember(node: "Node") -> None:
    """So that `ecmsg register` needs no address. A service often has no home to write in."""
    with suppress(OSError, folders.Homeless):
        path = folders.last_relay_file()
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        with replacing(path) as file:
            file.write(node.local_address.with_invitation().encode())


def _announce(node: "Node", location: "Location", as_json: bool) -> None:
    mode, address = node.relay.registration, node.address.with_invitation()
    if as_json:
        metrics = node.metrics_address
        output.show_json({"address": address, "registration": mode, "metrics": metrics})
        return
    output.show(f"Relay ready at {address}")
    output.show(_MODES[mode])
    if node.metrics_address:
        output.show(f"Metrics at {node.metrics_address}/metrics")
    output.show(f"Next, in another terminal: {_next_command(node, location)}")


def _next_command(node: "Node", location: "Location") -> str:
    if node.relay.registration in ("open", "address"):
        option = f" --relay {node.address.with_invitation()}"
        return "ecmsg register alice" + (option if node.address != node.local_address else "")
    command = "ecmsg relay " + ("invite" if node.relay.registration == "invite" else "status")
    if location.database:
        return f"{command} --database URL"  # The real one may hold a password.
    if location.data == folders.default_relay_data():
        return command
    return f"{command} --data {shlex.quote(str(location.data))}"
