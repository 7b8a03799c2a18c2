"""A relay that has no room says so to its operator and its senders, and lets its readers in."""

import os
import shutil
from pathlib import Path

import pytest

from tests.server.devices import RawDevice, refused
from tests.server.process import get, metrics_at
from tests.support.shell import until

FULL = "disk-reserve=1000TiB"
on_sqlite = pytest.mark.parametrize("location", ["sqlite"], indirect=True)


def answers(node):
    """The statuses of /health and /ready, and the gauges for mail and for files."""
    url = node.metrics_address
    gauges = metrics_at(url)
    statuses = get(f"{url}/health")[0], get(f"{url}/ready")[0]
    return *statuses, gauges["ecmsg_healthy"], gauges["ecmsg_takes_files"]


@pytest.mark.slow
@on_sqlite
def test_health_metrics_log_and_status_show_that_mail_is_refused(relays, location, shell, caplog):
    node, status = relays.start(FULL, metrics_port=0), ("relay", "status", "--data", location.data)
    assert answers(node) == (503, 200, 0, 0)
    assert "mail is refused: the disk has" in get(f"{node.metrics_address}/health")[1]
    assert "ecmsg_envelopes" in metrics_at(node.metrics_address)
    until(lambda: "mail is refused" in caplog.text)
    assert "mail is refused" in shell.run(*status).stdout
    assert shell.json(*status)[0]["refuses"] == ["mail", "files"]
    relays.stop()
    assert answers(relays.start("disk-reserve=0", metrics_port=0)) == (200, 200, 1, 1)
    assert shell.json(*status)[0]["refuses"] == []


@pytest.mark.slow
@on_sqlite
def test_a_relay_that_refuses_only_files_says_so_and_stays_healthy(relays, location, shell):
    reserve = 2 * shutil.disk_usage(location.data.parent).free
    node = relays.start(f"disk-reserve={reserve}", metrics_port=0)
    assert answers(node) == (200, 200, 1, 0)
    assert get(f"{node.metrics_address}/health")[1].startswith("files are refused")
    assert shell.json("relay", "status", "--data", location.data)[0]["refuses"] == ["files"]


@pytest.mark.slow
@on_sqlite
def test_a_full_postgresql_shows_once_it_has_refused_mail(postgres, new_location, relays, caplog):
    caplog.set_level("INFO")
    location = new_location("postgres+folder")
    node = relays.start("disk-reserve=0", location=location, metrics_port=0)
    alice = RawDevice("alice").join(node.address)
    postgres.run(
        "CREATE FUNCTION no_room() RETURNS trigger LANGUAGE plpgsql AS "
        "$$ BEGIN RAISE disk_full; END $$;"
        "CREATE TRIGGER no_room BEFORE INSERT ON envelopes EXECUTE FUNCTION no_room()",
        location.database,
    )
    with refused("storage_full"):
        alice.deposit(alice.parcel())
    assert answers(node) == (503, 200, 0, 1)
    until(lambda: "mail is refused: the database is full" in caplog.text)
    postgres.run("DROP FUNCTION no_room CASCADE", location.database)
    alice.deposit(alice.parcel())
    assert answers(node) == (200, 200, 1, 1)
    until(lambda: "there is room again" in caplog.text)


@pytest.mark.slow
def test_senders_are_told_the_cause_and_readers_get_their_mail(shell):
    def restart(*options):
        shell.kill(shell.relay)
        shell.serve(*options)

    alice, bob, data = ("--as", "alice"), ("--as", "bob"), os.urandom(3 * 2**20)
    (shell.folder / "big").write_bytes(data)
    shell.serve("--limit=disk-reserve=0")
    for name in ("alice", "bob"):
        shell.run("register", name, "--relay", shell.address)
    shell.run("send", "bob", "before", "--file", "big", *alice)
    restart(f"--limit={FULL}")
    for what in (["first"], ["second"], ["--file", "big"]):
        error = shell.error("send", "bob", *what, *alice, status=75)
        assert (error["code"], error["error"]) == (
            "storage_full",
            "the relay's disk is nearly full",
        )
    assert shell.error("sync", *alice, status=75)["code"] == "storage_full"
    assert shell.json("status", *alice)[0]["online"]

    text, file = shell.json("recv", *bob)
    assert (text["text"], Path(file["path"]).read_bytes()) == ("before", data)
    restart("--limit=disk-reserve=0")
    shell.run("sync", *alice)
    assert [message.get("text") for message in shell.json("recv", *bob)][:2] == ["first", "second"]
    shell.run("sync", *alice)
    assert shell.json("outbox", *alice) == []
