import os
import sys
from contextlib import closing

import pytest

from tests.compatibility import release
from tests.compatibility.launcher import Launcher
from tests.compatibility.network import NEW, OLD, Network


@pytest.fixture(scope="session")
def versions():
    if os.environ.get("ECMSG_TEST_RELEASE") != "1":
        pytest.skip(f"set ECMSG_TEST_RELEASE=1 to install {release.VERSION} and test against it")
    with (
        closing(Launcher(release.install(), {})) as old,
        closing(Launcher([sys.executable], {})) as new,
    ):
        yield {OLD: old, NEW: new}


@pytest.fixture
def network(tmp_path, versions):
    with closing(Network(tmp_path, versions)) as network:
        yield network
