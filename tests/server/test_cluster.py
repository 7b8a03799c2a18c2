"""Several nodes on one PostgreSQL."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from dataclasses import replace

import pytest

from ecmsg.client import Account
from ecmsg.errors import Refused, TryLater
from ecmsg.protocol import calls
from ecmsg.protocol.calls import Verdict
from ecmsg.protocol.files import SEALED_CHUNK_SIZE
from ecmsg.server import invitations
from tests.server import services
from tests.server.balancer import Balancer
from tests.server.devices import RawDevice, run_of
from tests.server.process import get
from tests.server.test_prekeys import claim, stock
from tests.server.test_process import check_nothing_is_lost_or_doubled
from tests.support.shell import until
from tests.support.world import received, statuses

MIB = 2**20
RACERS = 8


@pytest.fixture
def location(request, new_location):
    return new_location(getattr(request, "param", "postgres+s3"))


@pytest.fixture
def nodes(relays, limits):
    return [relays.start(*limits) for _ in range(2)]


def race(action, contenders):
    """Each contender's result, or its refusal's code."""
    barrier = threading.Barrier(len(contenders))

    def run(contender):
        barrier.wait(60)
        try:
            return action(contender)
        except Refused as refusal:
            return refusal.code

    with ThreadPoolExecutor(len(contenders)) as pool:
        return list(pool.map(run, contenders))


def on_both(device, nodes):
    return [device.again(nodes[n % 2].address) for n in range(RACERS)]


def test_nodes_start_at_the_same_moment_and_keep_nothing_of_their_own(launch, location):
    nodes = [launch() for _ in range(3)]
    assert len({node.ready().address.pin for node in nodes}) == 1
    alice = RawDevice("alice").join(nodes[0].address)
    blob = alice.again(nodes[1].address).upload(b"file")
    assert alice.again(nodes[2].address).chunk(blob) == b"file"
    assert not location.data.exists()


def test_one_name_goes_to_one_card(nodes):
    rivals = [RawDevice("alice").connect(nodes[n % 2].address) for n in range(RACERS)]
    ticket = nodes[0].address.invite
    outcomes = race(lambda rival: rival.call(calls.Publish(rival.profile.encoded, ticket)), rivals)
    assert outcomes.count("name_taken") == RACERS - 1


def test_one_invitation_makes_one_account(relays, clock):
    nodes = [relays.start(registration="invite") for _ in range(2)]
    _, secret = invitations.create(nodes[0].relay.database, None, clock.now + 60)
    rivals = [RawDevice(f"user{n}").connect(nodes[n % 2].address) for n in range(RACERS)]
    outcomes = race(lambda rival: rival.call(calls.Publish(rival.profile.encoded, secret)), rivals)
    assert outcomes.count("bad_invitation") == RACERS - 1


def test_each_one_time_prekey_goes_to_one_claimant(nodes):
    bob, *claimants = [RawDevice(f"user{n}").join(nodes[n % 2].address) for n in range(RACERS + 1)]
    stocked = [prekey.signed for prekey in stock(bob, 50)]
    batches = race(lambda one: [claim(one, bob)[0] for _ in range(10)], claimants)
    assert sorted(prekey for batch in batches for prekey in batch) == sorted(
        stocked + [b"last"] * 29
    )


@pytest.mark.parametrize("limits", [["mailbox-envelopes=50", "blob-quota=3MiB"]])
def test_quotas_stay_exact(nodes):
    alice, bob = (RawDevice(name).join(nodes[0].address) for name in ("alice", "bob"))
    senders, repeated = on_both(alice, nodes), bob.parcel()
    assert race(lambda one: one.deposit(repeated), senders) == [[Verdict.STORED]] * RACERS
    batches = race(lambda one: [one.deposit(bob.parcel())[0] for _ in range(10)], senders)
    assert sum(batch.count(Verdict.STORED) for batch in batches) == 49
    positions = [letter.position for letter in bob.letters()]
    assert len(positions) == 50
    race(lambda one: one.call(calls.Fetch(positions[:30])), on_both(bob, nodes))
    assert bob.call(calls.GetUsage()).waiting == 20
    begun = {sender: sender.begin() for sender in senders}
    put = race(lambda one: one.put(begun[one], 0, [bytes(MIB - 2**16)]), senders)
    kept = RACERS - put.count("quota_exceeded")
    # The third fits only once most of the others have been dropped.
    assert kept in (2, 3)
    assert alice.call(calls.GetUsage()).blob_bytes == kept * (MIB - 2**16)


@pytest.mark.parametrize("location", ["postgres+s3", "postgres+folder"], indirect=True)
def test_a_file_comes_down_through_one_node_as_it_goes_up_through_both(nodes):
    alice, bob = RawDevice("alice").join(nodes[0].address), RawDevice("bob").join(nodes[1].address)
    blob, chunks = alice.begin(), [*(os.urandom(SEALED_CHUNK_SIZE) for _ in range(8)), b"end"]
    alice.deposit(bob.parcel(blob=blob))
    coming = run_of(bob.connection, calls.GetChunks(blob, 0, calls.MAX_RUN, 60))
    for writer, first, stop in (
        (alice, 0, 6),
        (alice.again(nodes[1].address), 6, 7),
        (alice, 7, 9),
    ):
        writer.put(blob, first, chunks[first:stop])
        assert [next(coming) for _ in range(first, stop)] == chunks[first:stop]
    alice.call(calls.FinishBlob(blob, len(chunks)))
    alice.deposit(bob.parcel(blob=blob))
    assert list(coming) == []


def test_mail_wakes_a_waiter_on_another_node(nodes, postgres, location):
    alice, bob = RawDevice("alice").join(nodes[0].address), RawDevice("bob").join(nodes[1].address)
    listeners = (
        "FROM pg_stat_activity WHERE application_name = current_schema() "
        "AND query = 'SHOW transaction_read_only'"
    )
    for column in ("pid", "pg_terminate_backend(pid)", "pid"):
        until(lambda: len(postgres.run(f"SELECT pid {listeners}", location.database)) == 2)
        with ThreadPoolExecutor() as pool:
            waiting = pool.submit(bob.call, calls.Wait(60))
            until(lambda: len(nodes[1].relay.waiters))
            postgres.run(f"SELECT {column} {listeners}", location.database)
            alice.deposit(bob.parcel())
            assert waiting.result(30).mail
        assert len(bob.take()) == 1


def test_a_lost_notification_only_delays(nodes, monkeypatch):
    alice, bob = RawDevice("alice").join(nodes[0].address), RawDevice("bob").join(nodes[1].address)
    monkeypatch.setattr(nodes[1].relay.database, "_on_wake", lambda device: None)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(until, lambda: bob.call(calls.Wait(1)).mail)
        until(lambda: len(nodes[1].relay.waiters))
        alice.deposit(bob.parcel(b"late"))
        waiting.result()
    assert bob.take() == [b"late"]


def test_a_node_is_killed_under_load(launch):
    doomed, other = (node.ready() for node in [launch(), launch()])
    check_nothing_is_lost_or_doubled([doomed.address, other.address], doomed.kill)


def test_postgres_crashes_under_load(launch, postgres):
    nodes = [node.ready() for node in [launch(), launch()]]

    def health(node):
        return get(f"{nodes[node].metrics}/health")[0]

    def crash_and_start():
        postgres.crash()
        try:
            assert health(0) == 503
        finally:
            postgres.start()
        until(lambda: health(0) == health(1) == 200)

    check_nothing_is_lost_or_doubled([node.address for node in nodes], crash_and_start)


class Cluster:
    """Two node processes behind a balancer, and two real accounts."""

    def __init__(self, launch, folder, stack):
        self.nodes = [node.ready() for node in [launch(), launch()]]
        self.balancer = stack.enter_context(closing(Balancer(self.nodes)))
        address = self.balancer.address.with_invitation()
        self.alice, self.bob = (
            stack.enter_context(Account.register(name, relay=address, home=folder / name))
            for name in ("alice", "bob")
        )

    def settle(self):
        def delivered():
            with suppress(TryLater):
                for account in (self.alice, self.bob):
                    account.sync()
            return {*statuses(self.alice), *statuses(self.bob)} == {"delivered"}

        until(delivered)


@pytest.fixture
def cluster(launch, tmp_path):
    with ExitStack() as stack:
        yield Cluster(launch, tmp_path, stack)


def test_a_conversation_outlives_each_node_and_the_database(cluster, postgres):
    alice, bob, texts, done = cluster.alice, cluster.bob, [], threading.Event()

    def talk():
        while not done.is_set():
            texts.append(f"message {len(texts)}")
            alice.send("bob", texts[-1])
            bob.send("alice", texts[-1])

    def progress():
        mark = len(texts)
        until(lambda: talking.done() or min(len(received(alice)), len(received(bob))) > mark + 3)

    with ThreadPoolExecutor() as pool:
        talking = pool.submit(talk)
        try:
            for node in cluster.nodes:
                progress()
                node.kill()
                progress()
                node.launch().ready()
            postgres.crash()
            postgres.start()
            progress()
        finally:
            done.set()
        talking.result()
    cluster.settle()
    assert received(alice) == received(bob) == texts


@pytest.mark.parametrize("location", ["postgres+s3", "postgres+folder"], indirect=True)
def test_an_upload_goes_on_at_another_node(cluster, tmp_path):
    source, size, moved, killed = tmp_path / "file.bin", 40 * MIB, [], threading.Lock()
    source.write_bytes(os.urandom(size))

    def kill_at_three_fifths(node, piece):
        moved.append(piece)
        if sum(moved) > 0.6 * size and killed.acquire(blocking=False):
            node.kill()

    cluster.balancer.on_upload = kill_at_three_fifths
    cluster.alice.send_file("bob", source)

    def arrived():
        with suppress(TryLater):
            cluster.alice.sync()
            return [one for one in cluster.bob.receive(out=tmp_path / "out") if one.kind == "file"]

    assert len(until(arrived)) == 1
    assert killed.locked()
    assert sum(moved) < 1.4 * size
    assert [path.read_bytes() for path in (tmp_path / "out").iterdir()] == [source.read_bytes()]
    cluster.settle()


@pytest.mark.parametrize("location", ["postgres+folder"], indirect=True)
def test_a_node_follows_the_primary_and_is_unhealthy_without_one(relays, location):
    """To libpq, a server that is read-only by default is a standby."""

    def make_writable(server, writable):
        server.run(f"ALTER SYSTEM SET default_transaction_read_only = {not writable}")
        server.run("SELECT pg_reload_conf()")

    with services.postgres() as first, services.postgres() as second:
        second.run(f"ALTER USER ecmsg PASSWORD '{first.password}'")
        second.password = first.password
        both = first.url("postgres").replace(
            f":{first.port}/", f":{first.port},127.0.0.1:{second.port}/"
        )
        relays.start(location=replace(location, database=second.url("postgres")))
        make_writable(second, False)
        node = relays.start(location=replace(location, database=both), metrics_port=0)

        def health():
            return get(f"{node.metrics_address}/health")[0]

        assert health() == 200
        make_writable(first, False)
        until(lambda: health() == 503)
        make_writable(second, True)
        until(lambda: health() == 200)
        RawDevice("alice").join(node.address)
        assert [s.run("SELECT name FROM accounts") for s in (first, second)] == [[], [("alice",)]]


def test_the_endpoint_for_s3_alone_counts(s3, monkeypatch):
    from ecmsg.server.s3 import BucketStore

    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", s3.environment["AWS_ENDPOINT_URL"])
    monkeypatch.setenv("AWS_ENDPOINT_URL", "https://127.0.0.1:1")
    store = BucketStore(s3.new_prefix())
    store.put(bytes(16), 0, [b"chunk"])
    assert list(store.get(bytes(16), 5, range(1))) == [b"chunk"]
