"""What the rules expect of any database, and how a relay's storage is named and opened."""

import re
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from ecmsg.errors import EcmsgError, InvalidInput, Refused
from ecmsg.server import database as schema
from ecmsg.server.database import get_setting, set_setting
from ecmsg.server.group_commit import GroupCommit
from ecmsg.server.storage import Location
from tests.server.services import free_port
from tests.support.shell import until


@pytest.fixture
def database(location):
    with location.open_database(create=True) as database:
        yield database


def test_a_failed_write_leaves_nothing_and_spares_its_neighbours(database):
    woken = []
    database.listen(lambda device: device and woken.append(device))

    def write(number):
        def work(tx):
            if number % 3 == 1:
                raise Refused("before any change")
            tx.insert("banned (fingerprint)", [(bytes([number]),)])
            tx.wake([bytes([number])])
            if number % 3 == 2:
                raise Refused("after a change")
            return number

        return database.write(work)

    with ThreadPoolExecutor(12) as pool:
        outcomes = [pool.submit(write, number) for number in range(60)]
    assert [one.result() for one in outcomes[::3]] == [*range(0, 60, 3)]
    assert {str(one.exception()) for one in outcomes[1::3]} == {"before any change"}
    assert {str(one.exception()) for one in outcomes[2::3]} == {"after a change"}
    kept = [bytes([number]) for number in range(0, 60, 3)]
    assert sorted(row[0] for row in database.query("SELECT * FROM banned")) == sorted(woken) == kept


def test_a_lock_makes_read_then_write_exact(database):
    def increment(tx):
        tx.lock(b"counter")
        set_setting(tx, "counter", b"%d" % (int(get_setting(tx, "counter") or 0) + 1))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(database.write, [increment] * 80))
    assert get_setting(database, "counter") == b"80"


def test_opposite_lock_orders_both_finish(database):
    def work(keys):
        def run(tx):
            tx.lock(keys[0])
            first_locks.append(keys[0])
            if database.free_space() is None:  # SQLite runs one at a time.
                until(lambda: len(first_locks) >= 2)
            tx.lock(keys[1])
            return keys

        return database.write(run)

    first_locks, orders = [], [(b"a", b"b"), (b"b", b"a")]
    with ThreadPoolExecutor() as pool:
        assert list(pool.map(work, orders)) == orders


def test_a_snapshot_does_not_move(database):
    rows = [(number.to_bytes(2),) for number in range(777)]
    database.write(lambda tx: tx.insert("banned (fingerprint)", rows))
    with database.snapshot() as scan:
        assert sorted(scan("SELECT * FROM banned")) == rows
        database.write(lambda tx: tx.query("DELETE FROM banned"))
        assert sorted(scan("SELECT * FROM banned")) == rows
    assert database.query("SELECT * FROM banned") == []


def test_a_migration_happens_whole_or_not_at_all(location, database, monkeypatch):
    first, added = schema._MIGRATIONS, "CREATE TABLE later (id {bytes})"
    monkeypatch.setattr(schema, "_MIGRATIONS", (*first, f"{added}; not a statement"))
    with pytest.raises(Refused):
        schema.migrate(database)
    assert get_setting(database, "schema") == b"%d" % len(first)
    monkeypatch.setattr(schema, "_MIGRATIONS", (*first, added))
    schema.migrate(database)
    assert database.query("SELECT * FROM later") == []


def test_a_newer_schema_is_refused_untouched(location, relays):
    def files():
        return {path: path.read_bytes() for path in location.data.glob("relay.db*")}

    with location.open_database(create=True) as database:
        database.write(lambda tx: set_setting(tx, "schema", b"99"))
    before = files()
    with pytest.raises(EcmsgError) as caught:
        relays.start()
    assert caught.value.code == "newer_format"
    assert files() == before


def test_many_can_make_the_schema_at_once(location):
    barrier = threading.Barrier(4)

    def open_it(_):
        barrier.wait()
        with location.open_database(create=True) as database:
            return get_setting(database, "schema")

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(open_it, range(4))) == [b"%d" % len(schema._MIGRATIONS)] * 4


def test_a_closed_database_refuses(location):
    with location.open_database(create=True) as database:
        pass
    with pytest.raises(Refused):
        get_setting(database, "schema")
    with pytest.raises(Refused):
        database.write(lambda tx: set_setting(tx, "late", b""))


def test_an_upgrade_keeps_whole_blobs_and_restarts_the_others(location, monkeypatch):
    rows = [(b"part", "alice", b"device", 5000, 0, 1), (b"whole", "alice", b"device", 7000, 1, 1)]
    with monkeypatch.context() as patch:
        patch.setattr(schema, "_MIGRATIONS", schema._MIGRATIONS[:2])
        with location.open_database(create=True) as database:
            columns = "id, owner, writer, size, complete, touched"
            database.write(lambda tx: tx.insert(f"blobs ({columns})", rows))
    with location.open_database(create=True) as database:
        sizes = database.query("SELECT id, size, complete FROM blobs ORDER BY id")
    assert sizes == [(b"part", 0, 0), (b"whole", 7000, 1)]


def test_those_who_wait_behind_are_run_together_up_to_the_capacity():
    groups, go = [], threading.Event()

    def run(jobs):
        groups.append(jobs)
        go.wait(60)
        return [ValueError(job) if job == 2 else -job for job in jobs]

    commits, outcomes = GroupCommit(run, capacity=3), []
    with ThreadPoolExecutor(6) as pool:
        for job, weight in enumerate((1, 1, 2, 1, 9)):
            outcomes.append(pool.submit(commits.submit, job, weight))
            until(lambda: groups and len(commits._line) == len(outcomes))
        go.set()
    assert groups == [[0], [1, 2], [3], [4]]
    assert isinstance(outcomes.pop(2).exception(), ValueError)
    assert [outcome.result() for outcome in outcomes] == [0, -1, -3, -4]


def test_a_damaged_file_is_named(tmp_path):
    (tmp_path / "relay.db").write_bytes(b"not a database" * 100)
    opening = Location(tmp_path).open_database(create=True)
    with pytest.raises(EcmsgError, match=r"relay\.db") as caught, opening:
        pass
    assert "restore" in caught.value.hint


@pytest.mark.parametrize(
    "blobs", ["bucket", "/a/path", "file://relative/path", "s3://", "s3://key:hunter2@bucket"]
)
def test_a_bad_place_for_blobs(tmp_path, blobs):
    with pytest.raises(InvalidInput) as caught:
        Location(tmp_path, None, blobs).check()
    assert "hunter2" not in str(caught.value)


def test_without_the_extra_the_error_names_the_install_command(tmp_path, monkeypatch):
    for module in ("psycopg", "obstore", "obstore.exceptions"):
        monkeypatch.setitem(sys.modules, module, None)
    for module in ("ecmsg.server.postgres", "ecmsg.server.s3"):
        monkeypatch.delitem(sys.modules, module, raising=False)
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{free_port()}")
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.setenv(name, "unused")
    location = Location(tmp_path, f"postgresql://127.0.0.1:{free_port()}/x", "s3://bucket")
    with pytest.raises(EcmsgError) as for_database, location.open_database(create=True):
        pass
    with pytest.raises(EcmsgError) as for_bucket:
        location.open_chunks(bytes(32))
    for caught in (for_database, for_bucket):
        assert "ecmsg[cluster]" in str(caught.value)
        assert re.search("^run: .* install .*(psycopg|cluster)", caught.value.hint)


def test_a_database_error_never_shows_the_password(postgres, new_location):
    location, here = new_location("postgres+folder"), f"127.0.0.1:{postgres.port}"
    for url in (
        f"postgresql://ecmsg:hunter2@{here}/postgres",
        f"postgresql://ecmsg:hunter2%zz@{here}/postgres",
        f"postgresql://ecmsg:hunter2@{here}/postgres?nonsense=1",
        f"postgresql://ecmsg:hunter2@127.0.0.1:{free_port()}/postgres",
        f"postgresql://127.0.0.1:hunter2/x@{here}/postgres",
    ):
        broken = replace(location, database=url)
        with pytest.raises(EcmsgError) as caught, broken.open_database(create=True):
            pass
        assert caught.value.code == "no_database"
        assert "hunter2" not in f"{caught.value} {broken}"


def test_a_bucket_that_refuses_is_found_at_the_start(s3, tmp_path, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "hunter2")
    with pytest.raises(EcmsgError) as caught:
        Location(tmp_path, None, s3.new_prefix()).open_chunks(bytes(32))
    assert caught.value.code == "no_bucket"
    assert "hunter2" not in str(caught.value)
