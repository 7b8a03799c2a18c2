"""The recipe that wakes somebody, against a stand-in for ntfy on loopback."""

import shutil
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from ecmsg.client import Account
from tests.support.shell import until
from tests.test_docs import blocks, pair, recipe  # noqa: F401

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed"),
]

RECIPES = blocks("docs/scripting.md", "sh")
[WAKING] = [number for number, text in enumerate(RECIPES) if "NTFY_URL" in text]


class Publishing(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.pushes.append((self.path, dict(self.headers), body))
        self.send_response(self.server.statuses.pop(0) if self.server.statuses else 200)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def ntfy(shell):
    with HTTPServer(("127.0.0.1", 0), Publishing) as server:
        server.pushes, server.statuses = [], []
        url = f"http://127.0.0.1:{server.server_port}/topic"
        shell.environment |= {"NTFY_URL": url, "no_proxy": "127.0.0.1"}
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def test_a_mention_or_an_alert_wakes_and_tells_nothing(relay, shell, recipe, pair, ntfy):  # noqa: F811
    alice, bob = pair
    relay.clock.now = time.time()
    token = shell.run("--as", "alice", "token", "create", "ci", "--to", "bob").stdout.strip()
    alice.create_group("oncall", ["bob"])
    [invitation] = alice.invite(["guest"], guest=True)
    with Account.join(invitation.code, home=relay.folder / "guest") as guest:
        guest.send("bob", "@bob, you do not know me")
    alice.send("bob", "no hurry")
    alice.send_many("+oncall", ["lunch?", "@bobby is somebody else", "@bob $(touch owned)"])
    ntfy.statuses += [200, 403]  # The refusal ends the recipe, so no later push can be missed.
    waking = recipe(WAKING, "bob")
    until(lambda: ntfy.pushes)
    sent = shell.run("send", "bob", "disk full", env={"ECMSG_TOKEN": token})
    said = waking.communicate(timeout=60)[0]
    assert "403" in said
    assert waking.returncode == 1
    assert "disk full" in [message.text for message in bob.unread()]
    assert f"message {sent.stdout[:8]}" in said

    mention, alert = ntfy.pushes
    assert mention == alert
    path, headers, body = alert
    assert (path, headers["Priority"], body) == ("/topic", "high", b"Look at ecmsg")
    assert not (shell.folder / "owned").exists()


def test_a_busy_server_is_tried_again(recipe, pair, ntfy):  # noqa: F811
    ntfy.statuses.append(503)
    pair[0].send("bob", "@bob, wake up")
    waking = recipe(WAKING, "bob")
    until(lambda: len(ntfy.pushes) == 2)
    assert waking.poll() is None


def test_it_names_no_host_and_does_not_start_without_one(shell, recipe):  # noqa: F811
    assert "ntfy." not in RECIPES[WAKING]
    shell.environment.pop("NTFY_URL", None)
    waking = recipe(WAKING, "bob")
    assert "NTFY_URL" in waking.communicate(timeout=60)[0]
    assert waking.returncode
