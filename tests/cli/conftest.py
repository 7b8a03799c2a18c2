import pytest

from ecmsg.client import Account


@pytest.fixture
def pair(shell):
    """A relay process, with alice (the default) and bob in one home."""
    shell.serve("--limit", "disk-reserve=0")
    for name in ("alice", "bob"):
        Account.register(name, relay=shell.address, home=shell.home).close()
    return shell
