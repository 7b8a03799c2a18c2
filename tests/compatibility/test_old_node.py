"""A node of a real release that still runs when this version's commands and `serve` come."""

import json
from contextlib import closing

import pytest

from tests.compatibility import release
from tests.compatibility.network import NEW, OLD, Machine
from tests.server.process import get
from tests.server.services import free_port

QUEUED = 75

pytestmark = pytest.mark.parametrize("old", release.COMMITS)


def test_a_folder_is_not_migrated_under_its_old_node(network, versions):
    network.serve(OLD)
    alice, bob = network.register("alice", OLD), network.register("bob", OLD)
    (alice.folder / "report").write_bytes(data := bytes(range(256)) * 8192)
    alice.send("bob", "--file", "report")
    with closing(Machine(network.folder / "operator", versions, NEW)) as operator:
        where = "--data", network.relay_data
        assert operator.error("relay", "status", *where)["code"] == "older_format"
        for command in (["invite", "--role=guest"], ["backup", "relay.zip"], ["remove", "bob"]):
            assert "older ecmsg" in operator.run("relay", *command, *where, status=1).stderr
        assert operator.error("serve", "--port=0", *where)["code"] == "data_in_use"
    [file] = bob.read()
    assert (bob.folder / file["path"]).read_bytes() == data
    network.register("carol", OLD)


def test_an_old_node_of_a_cluster_takes_nothing_once_serve_has_migrated(
    network, versions, postgres, old
):
    database = "--database", postgres.new_database()
    storage = *database, "--blobs", (network.folder / "files").as_uri(), "--limit=disk-reserve=0"
    with (
        closing(Machine(network.folder / "old", versions, OLD)) as old_host,
        closing(Machine(network.folder / "new", versions, NEW)) as new_host,
    ):
        old_host.use_our_libraries()
        metrics_port = free_port()
        old_host.serve(*storage, f"--metrics-port={metrics_port}")
        network.address = old_host.address
        alice, bob = network.register("alice", OLD), network.register("bob", OLD)
        assert new_host.error("relay", "status", *database)["code"] == "older_format"
        alice.send("bob", "first")
        reading = bob.start("recv", "--follow", "--json")
        assert json.loads(reading.stdout.readline())["text"] == "first"

        new_host.serve(*storage)
        [invitation] = new_host.json("relay", "invite", "--role=guest", *database)
        at_old_node = invitation["address"].replace(f":{new_host.port}/", f":{old_host.port}/")
        guest = network.device(OLD).start("register", "guest", "--relay", at_old_node)
        assert "its database failed" in guest.communicate(timeout=60)[1]
        assert [user["name"] for user in new_host.json("relay", "users", *database)] == [
            "alice",
            "bob",
        ]
        assert alice.send("bob", "second", status=QUEUED)["status"] == "queued"
        if old != "1.0.0":  # Its check only reads.
            assert get(f"http://127.0.0.1:{metrics_port}/health")[0] == 503

        # Mail of the new form must not reach a reader who is still logged in at the old node.
        alice.install(NEW)
        alice.run("set-relay", new_host.address)
        alice.sync()
        assert "trying again" in reading.stderr.readline()
        assert bob.kill(reading)[0] == ""
        assert "stop this node and upgrade it" in old_host.kill(old_host.relay)[1]
        bob.install(NEW)
        bob.run("set-relay", new_host.address)
        assert bob.texts() == ["second"]
