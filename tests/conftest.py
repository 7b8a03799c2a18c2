import os
import signal
import sys
from contextlib import closing

import pytest
from hypothesis import HealthCheck, settings

from tests.support import savings
from tests.support.launcher import Launcher
from tests.support.shell import Shell
from tests.support.world import World

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=30,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
# Or compiling would be most of the work of collecting the tests, and of each command they start.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False
# Or the chats that are tested would notify the developer's desktop.
os.environ.pop("DBUS_SESSION_BUS_ADDRESS", None)
# Or the developer's proxy would be used.
for name in ("ALL_PROXY", "all_proxy", "NO_PROXY", "no_proxy"):
    os.environ.pop(name, None)
# A run in the background ignores Ctrl-C, and so would the commands that are tested with it.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_configure(config):
    config.addinivalue_line("markers", "full_cost: goes without tests/support/savings.py")


def pytest_runtest_setup(item):
    if item.get_closest_marker("slow") and not os.environ.get("ECMSG_TEST_SLOW"):
        pytest.skip("slow: set ECMSG_TEST_SLOW=1")


@pytest.fixture(scope="session", autouse=True)
def state_folder(tmp_path_factory):
    """Or each `get` that is made to fail would leave its note in the developer's home."""
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))


@pytest.fixture(scope="session", autouse=True)
def argon2_remembered():
    with pytest.MonkeyPatch.context() as patch:
        savings.remember_argon2(patch)
        yield


@pytest.fixture
def cheaply(request):
    # A patch of its own, which a test's `monkeypatch.undo()` leaves in place.
    with pytest.MonkeyPatch.context() as patch:
        if not request.node.get_closest_marker("full_cost"):
            savings.apply(patch)
        yield


@pytest.fixture
def relay(tmp_path, cheaply):
    with closing(World(tmp_path)) as world:
        yield world


@pytest.fixture(scope="session")
def shell_launcher():
    with closing(Launcher([sys.executable], {}, warm=True)) as launcher:
        yield launcher


@pytest.fixture
def shell(request, tmp_path, shell_launcher, cheaply):
    launcher = None if request.node.get_closest_marker("full_cost") else shell_launcher
    with closing(Shell(tmp_path, launcher)) as shell:
        yield shell
