import os
import sys
from contextlib import ExitStack, closing
from functools import cache

import pytest

from tests.compatibility import release
from tests.compatibility.network import NEW, OLD, Network
from tests.server.conftest import postgres, s3  # noqa: F401
from tests.support.launcher import Launcher


@pytest.fixture(scope="session")
def launcher():
    """A function that gives the launcher of a release, or of NEW. Each is started once."""
    if os.environ.get("ECMSG_TEST_RELEASE") != "1":
        pytest.skip("set ECMSG_TEST_RELEASE=1 to install the releases and test against them")
    with ExitStack() as started:

        @cache
        def launcher(version):
            python = [sys.executable] if version == NEW else release.install(version)
            return started.enter_context(closing(Launcher(python, {})))

        yield launcher


@pytest.fixture
def versions(launcher, old):
    """Each test says, by its parameter `old`, which release OLD is."""
    return {OLD: launcher(old), NEW: launcher(NEW)}


@pytest.fixture
def network(tmp_path, versions):
    with closing(Network(tmp_path, versions)) as network:
        yield network
