import os
from contextlib import ExitStack

import pytest

from ecmsg.server.limits import Limits
from ecmsg.server.node import Settings
from ecmsg.server.storage import Location
from tests.server import services
from tests.server.devices import RawDevice
from tests.server.process import NodeProcess
from tests.support.world import Clock, start_node

_NO_SERVICES = "needs PostgreSQL and SeaweedFS: see .ci/services, and set ECMSG_TEST_SERVICES=1"


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """One line in the summary for all those skips."""
    report = yield
    if report.skipped and _NO_SERVICES in str(report.longrepr):
        report.longrepr = (__file__, 1, _NO_SERVICES)
    return report


def _require_services():
    if os.environ.get("ECMSG_TEST_SERVICES") != "1":
        pytest.skip(_NO_SERVICES)


@pytest.fixture(scope="session")
def postgres():
    _require_services()
    with services.postgres() as server:
        yield server


@pytest.fixture(scope="session")
def s3():
    _require_services()
    with services.seaweedfs() as server, pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        for name, value in server.environment.items():
            patch.setenv(name, value)
        yield server


@pytest.fixture
def new_location(request, tmp_path_factory):
    def make(kind):
        folder = tmp_path_factory.mktemp("relay") / "data"
        if kind == "sqlite":
            return Location(folder)
        database = request.getfixturevalue("postgres").new_schema()
        if kind == "postgres+folder":
            return Location(folder, database, folder.as_uri())
        return Location(folder, database, request.getfixturevalue("s3").new_prefix())

    return make


@pytest.fixture(params=["sqlite", "postgres+s3"])
def location(request, new_location):
    """Every test that takes a relay runs on both kinds of storage."""
    return new_location(request.param)


@pytest.fixture
def clock():
    return Clock()


class Relays:
    """Starts nodes in this process. They stop when the test ends."""

    def __init__(self, location, clock):
        self._location, self._clock, self._stack = location, clock, ExitStack()

    def start(self, *limits, **settings):
        settings = {"location": self._location, "port": 0, **settings}
        changed = Limits().changed(limits)
        return start_node(self._stack, Settings(limits=changed, **settings), self._clock)

    def stop(self):
        self._stack.close()


@pytest.fixture
def relays(location, clock, cheaply):
    relays = Relays(location, clock)
    yield relays
    relays.stop()


@pytest.fixture
def launch(location, tmp_path_factory):
    """Starts a node as a process of its own."""
    with ExitStack() as stack:

        def launch(*options):
            node = NodeProcess(tmp_path_factory.mktemp("node"), location, *options)
            stack.callback(node.launch().kill)
            return node

        yield launch


@pytest.fixture
def limits():
    return []


@pytest.fixture
def node(relays, limits):
    return relays.start(*limits)


@pytest.fixture
def alice(node):
    return RawDevice("alice").join(node.address)


@pytest.fixture
def bob(node):
    return RawDevice("bob").join(node.address)


@pytest.fixture
def carol(node):
    return RawDevice("carol").join(node.address)
