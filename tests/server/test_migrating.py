"""Only a node that starts migrates a relay, and no node goes on under a newer schema."""

import pytest

from ecmsg.errors import EcmsgError
from ecmsg.server import backup
from ecmsg.server import database as schema
from ecmsg.server.database import get_setting, set_setting


@pytest.fixture
def older(location, monkeypatch):
    """An open database of the schema before this one, on which a node has started."""
    with monkeypatch.context() as patch:
        patch.setattr(schema, "_MIGRATIONS", schema._MIGRATIONS[:-1])
        with location.open_database(create=True) as database:
            for name in ("address", "certificate"):
                database.write(lambda tx, name=name: set_setting(tx, name, b"any"))
            patch.undo()
            yield database


def test_nothing_else_migrates(location, older, relays, new_location, tmp_path):
    before, file = get_setting(older, "schema"), tmp_path / "other.zip"
    relays.start(location=(other := new_location("sqlite")))
    backup.write(other, file)
    with pytest.raises(EcmsgError) as backing_up:
        backup.write(location, tmp_path / "older.zip")
    with pytest.raises(EcmsgError) as restoring:
        backup.restore(location, file)
    assert (backing_up.value.code, restoring.value.code) == ("older_format", "not_empty")
    assert get_setting(older, "schema") == before


def test_a_command_makes_no_tables_in_a_database_that_has_no_relay(postgres, shell):
    url = postgres.new_database()
    assert shell.error("relay", "status", "--database", url)["code"] == "no_relay"
    assert postgres.run("SELECT * FROM pg_stat_user_tables", url) == []


@pytest.mark.slow
def test_a_node_stops_once_a_newer_one_has_migrated(launch, location):
    node = launch().ready()
    with location.open_database(create=False) as database:
        database.write(lambda tx: set_setting(tx, "schema", b"99"))
    assert node.process.wait(60) == 1
    assert "newer_format" in node.log.read_text()
