"""Guests whom a store of 1.2.0 had dealt with are no strangers after the upgrade."""

import shutil
from contextlib import closing
from pathlib import Path

import pytest
import sqlcipher3

from ecmsg.protocol.calls import RelayRole
from ecmsg.protocol.encoding import decode
from ecmsg.protocol.vault import Vault
from ecmsg.server import directory
from tests.compatibility.make_fixtures import NOW, PASSPHRASE
from tests.support.world import World

V3 = Path(__file__).parent / "v3"


def set_timer_as_released(folder, name):
    key = decode((folder / "key").read_bytes(), Vault).key(PASSPHRASE)
    with closing(sqlcipher3.connect(folder / "store.db")) as store:
        store.executescript(
            f"PRAGMA key = \"x'{key.hex()}'\"; "
            f"INSERT OR REPLACE INTO conversations (name, version, timer) VALUES ('{name}', 1, 60)"
        )


@pytest.mark.slow
@pytest.mark.parametrize("timer", [False, True])
def test_only_a_guest_who_was_never_written_to_is_a_stranger(tmp_path, timer):
    """bob has written to alice, and shares only +club with carol. He has verified neither."""
    shutil.copytree(V3 / "home", tmp_path / "home")
    shutil.copytree(V3 / "relay", tmp_path / "relay")
    if timer:  # Then what he wrote to her may have disappeared.
        set_timer_as_released(tmp_path / "home" / "accounts" / "bob", "carol")
    with closing(World(tmp_path, NOW)) as world:
        bob = world.open("bob", home="home", passphrase=PASSPHRASE)
        bob.set_relay(world.address)
        for name in ("alice", "carol"):
            directory.set_role(world.database, name, RelayRole.GUEST)
            assert not bob.contact(name).stranger
        for group in ("club", "team"):
            bob.leave_group(group)
        strangers = [contact.name for contact in bob.contacts() if contact.stranger]
        assert strangers == ([] if timer else ["carol"])
