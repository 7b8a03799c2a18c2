"""A bucket or a database that somebody changes under a running relay."""

import pytest

from ecmsg.errors import Refused
from tests.support.shell import until

BLOB = bytes(range(16))


def test_objects_that_are_no_chunks_are_ignored(s3):
    from ecmsg.server.s3 import BucketStore

    chunks = BucketStore(s3.new_prefix())
    chunks.put(BLOB, 0, [b"chunk"])
    for name in ("_$folder$", "copy/7", "²"):
        chunks._store.put(f"{BLOB.hex()}/{name}", b"")
    assert list(chunks.get(BLOB, 5, range(8))) == [b"chunk"]
    assert chunks.blobs() == [BLOB]


def test_a_missing_bucket_is_not_a_missing_chunk(s3):
    from obstore.store import S3Store

    from ecmsg.server.s3 import BucketStore

    chunks = BucketStore(s3.new_prefix())
    assert list(chunks.get(BLOB, 5, range(1))) == []
    chunks._store = S3Store("gone", client_options={"allow_http": True})
    with pytest.raises(Refused, match="object store failed"):
        list(chunks.get(BLOB, 5, range(1)))


def test_a_lost_privilege_is_a_refusal_like_any_other_and_is_logged(new_location, caplog):
    def work(tx):
        tx.query("SET LOCAL ROLE pg_monitor")
        tx.query("SELECT * FROM pg_authid")

    with (
        new_location("postgres+folder").open_database(create=True) as database,
        pytest.raises(Refused, match="lacks a privilege"),
    ):
        database.write(work)
    assert "permission denied" in caplog.text


@pytest.mark.slow
def test_a_node_leaves_a_primary_that_is_made_read_only(postgres):
    from ecmsg.server.postgres import PostgresDatabase
    from tests.server import services

    with services.postgres() as old:
        old.run(f"ALTER USER ecmsg PASSWORD '{postgres.password}'")
        old.password, woken = postgres.password, []
        database = PostgresDatabase(
            old.url("postgres").replace(f":{old.port}/", f":{old.port},127.0.0.1:{postgres.port}/")
        )
        try:
            database.listen(woken.append)
            until(lambda: woken)
            old.run("ALTER SYSTEM SET default_transaction_read_only = on")
            old.run("SELECT pg_reload_conf()")
            until(lambda: len(woken) > 1, 20)
            postgres.run(f"NOTIFY ecmsg_mail, 'other {BLOB.hex()}'")
            until(lambda: BLOB in woken)
            assert database.query("SELECT inet_server_port()") == [(postgres.port,)]
        finally:
            database.close()
