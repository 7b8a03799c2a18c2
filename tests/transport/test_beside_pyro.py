"""A program that uses Pyro4 itself, beside ecmsg."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

PROGRAM = """
import logging, pathlib, sys, threading
if sys.argv[1] == "ecmsg first":
    import ecmsg.transport.listener
import Pyro4

assert Pyro4.config.COMMTIMEOUT == 42, "its own variables count"
heard = []
logging.getLogger("Pyro4").setLevel(logging.DEBUG)
logging.getLogger("Pyro4").addFilter(heard.append)
logging.getLogger("Pyro4.core").addFilter(heard.append)
theirs = dict(
    SSL=True, COMPRESSION=True, MAX_MESSAGE_SIZE=2000, LOGWIRE=True, REQUIRE_EXPOSE=False,
    SERIALIZERS_ACCEPTED={"pickle", "serpent"}, DETAILED_TRACEBACK=True,
)
for name, value in theirs.items():
    setattr(Pyro4.config, name, value)
before = Pyro4.config.asDict(), set(Pyro4.util._serializers)

from ecmsg.transport import pyro
from tests.support.world import World

relay = World(pathlib.Path(sys.argv[2]))
alice, bob = relay.register("alice"), relay.register("bob")
bob.send("alice", "long " * 5000)
assert relay.texts(alice) == ["long " * 5000]
relay.close()
assert (Pyro4.config.asDict(), set(Pyro4.util._serializers)) == before
assert heard == []
assert (pyro.config.SERIALIZERS_ACCEPTED, pyro.config.REQUIRE_EXPOSE) == ({"ecmsg"}, True)

Pyro4.config.SSL = False
with Pyro4.Daemon("127.0.0.1") as daemon:
    uri = daemon.register(type("Own", (), {"double": lambda self, n: 2 * n})())
    threading.Thread(target=daemon.requestLoop, daemon=True).start()
    with Pyro4.Proxy(uri) as own:
        assert own.double(21) == 42
"""


@pytest.mark.parametrize("order", ["ecmsg first", "Pyro4 first"])
def test_each_keeps_its_own_settings(tmp_path, order):
    environment = os.environ | {"PYRO_COMMTIMEOUT": "42"}
    command = [sys.executable, "-c", PROGRAM, order, tmp_path]
    root = Path(__file__).parents[2]
    result = subprocess.run(command, cwd=root, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
