"""Upgrading from each real release, as processes. Only commands and their output are relied on."""

import random
import shutil
import subprocess
from contextlib import closing
from functools import partial
from pathlib import Path

import pytest

from tests.compatibility import release, surface
from tests.compatibility.network import NEW, OLD, TROUBLE
from tests.support.link import Link
from tests.support.shell import until

QUEUED, KEY_CHANGED = 75, 3
MIB = 2**20
PASSPHRASE = "correct horse"

each_release = pytest.mark.parametrize("old", release.COMMITS)
with_1_0_0 = pytest.mark.parametrize("old", ["1.0.0"])
with_1_2_0 = pytest.mark.parametrize("old", ["1.2.0"])


def new_file(device, name, size=3000):
    path = device.folder / name
    path.write_bytes(random.Random(name).randbytes(size))
    return path


def saved(message):
    return Path(message["path"]).read_bytes()


def assert_kept(now, before):
    """The same records, to which a later version may only add fields."""
    assert len(now) == len(before)
    assert [{key: new[key] for key in old} for new, old in zip(now, before, strict=True)] == before


def assert_settled(*devices):
    for device in devices:
        assert device.undelivered() == []
        assert not device.events() & TROUBLE


def kill_midway(link, device, *command, begun=lambda: True):
    link.stalled.clear()
    link.stall_after = 3 * MIB
    process = device.start(*command)
    assert link.stalled.wait(60)
    until(begun)
    device.kill(process)
    link.stall_after = None


@each_release
def test_each_side_runs_its_own_code(network, versions, old):
    def source(version):
        python, ask = versions[version].python, "import ecmsg.client as c; print(c.__file__)"
        # Even from inside the checkout.
        printed = subprocess.check_output([*python, "-c", ask], cwd=release.ROOT, text=True)
        return Path(printed.strip()).resolve()

    assert source(OLD).is_relative_to(release.folder(old).resolve())
    assert source(NEW) == (release.ROOT / "client" / "__init__.py").resolve()
    assert old in network.device(OLD).run("--version").stdout


@each_release
@pytest.mark.usefixtures("launcher")
def test_every_name_that_a_releases_docs_showed_is_still_there(old):
    # Unlike the pinned list, which anybody can make again, this one cannot change.
    names = release.read(old, "tests/compatibility/surface.txt").splitlines()
    promised = surface.shown(names, partial(release.read, old))
    assert len(promised) > 600
    assert surface.broken(promised) == []


@each_release
def test_an_old_client_is_told_to_upgrade_and_then_gets_all_its_mail(network):
    network.serve(OLD)
    alice, bob = network.register("alice", OLD), network.register("bob", OLD)
    early, late = new_file(alice, "early", 3 * 2**19), new_file(alice, "late", 3 * 2**19)
    alice.send("bob", "before", "--file", early)
    reply = new_file(bob, "reply")
    with network.relay_away():
        bob.send("alice", "queued", "--file", reply, status=QUEUED)
    network.upgrade(alice)
    alice.send("bob", "after", "--file", late)

    for command in (["recv"], ["sync"], ["send", "alice", "refused"]):
        refusal = bob.error(*command)
        assert refusal["code"] == "wrong_version"
        assert "Upgrade ecmsg" in refusal["error"]
    bob.install(NEW)
    arrived = [m["text"] or saved(m) for m in bob.read()]
    assert arrived == ["before", early.read_bytes(), "after", late.read_bytes()]
    assert [m["text"] or saved(m) for m in alice.read()] == ["queued", reply.read_bytes()]
    assert_settled(bob, alice)


@each_release
def test_a_new_client_keeps_its_mail_until_an_old_relay_is_upgraded(network):
    network.serve(OLD)
    alice, bob = network.register("alice", OLD), network.register("bob", OLD)
    bob.send("alice", "waiting")
    alice.install(NEW)
    report = new_file(alice, "report")
    for command in (["send", "bob", "kept", "--file", report], ["recv"], ["sync"]):
        assert "its operator must upgrade" in alice.run(*command, status=QUEUED).stderr
    assert alice.error("sync", status=QUEUED)["code"] == "relay_too_old"
    assert [message["status"] for message in alice.json("outbox")] == ["queued"] * 2
    newcomer = network.device(NEW)
    refusal = newcomer.error("register", "carol", "--relay", network.address, status=QUEUED)
    assert refusal["code"] == "relay_too_old"

    network.upgrade(bob)
    newcomer.run("register", "carol", "--relay", network.address)
    assert alice.texts() == ["waiting"]
    assert [m["text"] or saved(m) for m in bob.read()] == ["kept", report.read_bytes()]
    assert_settled(alice, bob)


@with_1_0_0
def test_a_member_that_could_not_catch_up_does_so_once_it_is_upgraded(network):
    network.serve(OLD)
    alice, bob, carol = (network.register(name, OLD) for name in ("alice", "bob", "carol"))
    alice.run("group", "create", "team", "bob")
    bob.sync()
    bob.run("backup", "backup", env={"ECMSG_NEW_PASSPHRASE": PASSPHRASE})
    alice.run("group", "add", "team", "carol")
    alice.run("timer", "+team", "7d")
    assert_settled(bob, carol, alice)
    heir = network.device(OLD)
    heir.run("restore", bob.folder / "backup", env={"ECMSG_PASSPHRASE": PASSPHRASE})
    assert_settled(alice, heir)
    assert heir.groups()["team"]["members"] == ["alice", "bob"]

    network.upgrade(alice, heir)
    for device in (heir, alice, heir):
        device.sync()
    assert heir.groups()["team"]["members"] == ["alice", "bob", "carol"]
    assert heir.timer("+team") == 7 * 86400


@with_1_0_0
def test_a_block_and_a_verification_that_wait_for_another_device_hold(network):
    network.serve(OLD)
    first, bob, carol = (network.register(name, OLD) for name in ("alice", "bob", "carol"))
    laptop = network.link(first, OLD)
    carol.send("alice", "before the block")
    first.run("verify", "bob", bob.json("verify", "alice")[0]["safety_number"])
    first.run("block", "carol")
    network.upgrade(laptop)
    laptop.sync()
    known = laptop.contacts()
    assert (known["bob"]["trust"], known["carol"]["blocked"]) == ("verified", True)


@each_release
def test_a_file_that_was_left_waiting_still_waits_after_an_upgrade(network):
    network.serve(OLD)
    alice, bob = network.register("alice", OLD), network.register("bob", OLD)
    report = new_file(alice, "report")
    alice.send("bob", "--file", report)
    assert bob.read("--max-size=1KiB")[0]["waiting"]
    network.upgrade(alice, bob)
    assert (bob.json("recv"), bob.mail()[0]["waiting"]) == ([], True)
    assert saved(*bob.json("fetch", "--all")) == report.read_bytes()
    assert_settled(bob, alice)


@with_1_0_0
def test_what_was_set_aside_for_a_changed_key_is_released_after_an_upgrade(network):
    network.serve(OLD)
    alice, bob = network.register("alice", OLD), network.register("bob", OLD)
    alice.send("bob", "first key")
    assert bob.texts() == ["first key"]
    network.operate(OLD, "remove", "alice")
    alice.run("register", "alice", "--replace")
    alice.send("bob", "second key")
    assert bob.texts() == []
    assert bob.error("send", "alice", "who?", status=KEY_CHANGED)["code"] == "key_changed"
    network.upgrade(alice, bob)
    bob.run("trust", "alice", alice.contacts()["bob"]["safety_number"])
    assert bob.texts() == ["second key"]
    bob.send("alice", "welcome back")
    assert alice.texts() == ["welcome back"]


@each_release
@pytest.mark.parametrize("through", ["folder", "backup"])
def test_the_new_relay_serves_what_the_old_one_stored(network, through):
    network.serve(OLD)
    alice, bob = network.register("alice", OLD), network.register("bob", OLD)
    network.register("carol", OLD)
    report = new_file(alice, "report", 3 * 2**19)
    alice.send("bob", "kept", "--file", report)
    address = network.address
    network.stop()
    if through == "backup":
        network.operate(OLD, "backup", network.folder / "relay.backup")
        shutil.rmtree(network.relay_data)
        network.operate(NEW, "restore", network.folder / "relay.backup")

    network.upgrade(alice, bob)
    assert network.address.startswith(address)
    text, file = bob.read()
    assert (text["text"], saved(file)) == ("kept", report.read_bytes())
    # Carol has not been back, so this takes the card and prekeys that the old relay stored.
    assert bob.send("carol", "hello")["status"] == "sent"
    assert_settled(alice)


@each_release
def test_a_home_that_the_old_one_filled_opens_whole_and_goes_on(network):
    network.serve(OLD)
    alice, bob, carol = (network.register(name, OLD) for name in ("alice", "bob", "carol"))
    alice.run("group", "create", "team", "bob")
    once = alice.send("bob", "delivered", "--id=once")
    alice.run("verify", "bob", alice.json("verify", "bob")[0]["safety_number"])
    carol.send("alice", "before the block")
    assert bob.texts() == ["delivered"]
    waiting = new_file(bob, "waiting")
    bob.send("alice", "read", "--file", waiting)
    assert len(alice.read("--max-size=1KiB")) == 3
    alice.run("block", "carol")
    alice.run("timer", "+team", "7d")
    bob.send("+team", "unread")
    alice.send("bob", "sent")
    alice.sync()
    bob.send("alice", "at the relay")
    queued = new_file(alice, "queued")
    contents = queued.read_bytes()
    with network.relay_away():
        alice.send("+team", "queued", status=QUEUED)
        alice.send("bob", "--file", queued, status=QUEUED)
        queued.unlink()  # The account's folder has a copy.
        listings = ["history"], ["contacts"], ["group", "list"], ["device", "list"], ["outbox"]
        before = [alice.json(*listing) for listing in listings]
        assert [m["status"] for m in before[-1]] == ["sent", "queued", "queued"]
        alice.install(NEW)
        for listing, records in zip(listings, before, strict=True):
            assert_kept(alice.json(*listing), records)
        assert alice.timer("+team") == 7 * 86400

    network.upgrade(bob, carol)
    carol.send("alice", "blocked")
    news = alice.read("--max-size=1KiB")
    assert [m["text"] for m in news] == ["unread", "at the relay"]
    assert news[-1]["cursor"] > max(m["cursor"] for m in before[0])
    assert [saved(m) for m in alice.json("fetch", "--all")] == [waiting.read_bytes()]
    assert alice.send("bob", "delivered", "--id=once")["id"] == once["id"]
    assert [m["text"] or saved(m) for m in bob.read()] == ["sent", "queued", contents]
    assert_settled(alice, bob)


@with_1_0_0
def test_a_locked_home_opens_and_its_messages_still_disappear(network):
    network.serve(OLD)
    alice, bob = network.register("alice", OLD), network.register("bob", OLD)
    alice.run("passphrase", env={"ECMSG_NEW_PASSPHRASE": PASSPHRASE})
    bob.send("alice", "stays")
    bob.run("timer", "alice", "1s")
    bob.send("alice", "goes")
    unlocked = {"env": {"ECMSG_PASSPHRASE": PASSPHRASE}}
    alice.run("sync", **unlocked)

    def texts(command):
        return [m["text"] for m in alice.json(command, **unlocked) if m["kind"] == "text"]

    network.upgrade(alice)
    assert alice.error("history", env={"ECMSG_PASSPHRASE": "wrong"})["code"] == "wrong_passphrase"
    assert texts("recv") == ["stays", "goes"]
    until(lambda: texts("history") == ["stays"], seconds=30)


@each_release
def test_a_backup_that_the_old_one_made_restores_and_goes_on(network):
    network.serve(OLD)
    lost, bob = network.register("alice", OLD), network.register("bob", OLD)
    network.register("carol", OLD)
    lost.run("group", "create", "team", "bob")
    lost.send("+team", "hello", "--file", new_file(lost, "plan"))
    assert len(bob.read()) == 2
    bob.send("alice", "hello to you")
    assert lost.texts() == ["hello to you"]
    lost.run("verify", "bob", bob.contacts()["alice"]["safety_number"])
    lost.run("block", "carol")
    lost.run("timer", "bob", "7d")
    backup = network.folder / "alice.backup"
    lost.run("backup", backup, env={"ECMSG_NEW_PASSPHRASE": PASSPHRASE})
    mail, contacts, groups = lost.mail(), lost.json("contacts"), lost.json("group", "list")
    bob.send("alice", "never confirmed")

    network.upgrade(lost, bob)
    alice = network.device(NEW)
    alice.run("restore", backup, env={"ECMSG_PASSPHRASE": PASSPHRASE})
    assert alice.error("history")["code"] == "passphrase_needed"
    alice.run("passphrase", "--remove", env={"ECMSG_PASSPHRASE": PASSPHRASE})
    fields = "id", "kind", "from", "to", "time", "text", "status"
    assert_kept(alice.mail(), [{field: m[field] for field in fields} for m in mail])
    for contact in contacts:
        contact.pop("post_quantum", None)  # It tells of sessions, and a restore begins new ones.
    assert_kept(alice.json("contacts"), contacts)
    assert_kept(alice.json("group", "list"), groups)
    assert alice.timer("bob") == 7 * 86400
    alice.send("+team", "restored")
    assert bob.texts() == ["restored"]
    assert alice.texts() == ["never confirmed"]
    assert lost.error("sync")["code"] == "device_removed"
    assert_settled(bob, alice)


@each_release
def test_transfers_that_the_old_one_left_half_done_are_finished(network):
    def bytes_under(folder):
        return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())

    network.serve(OLD)
    with closing(Link(network.port)) as link:
        network.address = link.address(network.address)
        alice, bob = network.register("alice", OLD), network.register("bob", OLD)
        film, dump = new_file(alice, "film", 8 * MIB), new_file(bob, "dump", 8 * MIB)
        alice.send("bob", "--file", film)
        kill_midway(link, bob, "recv", begun=lambda: bytes_under(bob.downloads) >= MIB)
        blobs = network.relay_data / "blobs"
        kill_midway(
            link, bob, "send", "alice", "--file", dump, begun=lambda: bytes_under(blobs) > 9 * MIB
        )

        network.upgrade(alice, bob)
        assert [saved(message) for message in bob.read()] == [film.read_bytes()]
        assert [path.name for path in bob.downloads.iterdir()] == ["film"]
        assert [message["status"] for message in bob.undelivered()] == ["sent"]
        assert [saved(message) for message in alice.read()] == [dump.read_bytes()]
        assert_settled(bob, alice)


@pytest.mark.parametrize("old", ["1.0.0", "1.2.0"])
def test_a_half_uploaded_folder_arrives_once_when_its_command_is_repeated(network):
    network.serve(OLD)
    with closing(Link(network.port)) as link:
        network.address = link.address(network.address)
        alice, bob = network.register("alice", OLD), network.register("bob", OLD)
        (alice.folder / "photos").mkdir()
        photo = new_file(alice, "photos/sea.jpg", 8 * MIB)
        kill_midway(link, alice, "send", "bob", "--file", "photos")
        network.upgrade(alice, bob)
        alice.send("bob", "--file", "photos")
        [folder] = bob.read()
        assert Path(folder["path"], "sea.jpg").read_bytes() == photo.read_bytes()
        assert_settled(alice)


@with_1_2_0
def test_a_folder_that_the_old_one_sent_is_known_to_be_unchanged(network):
    network.serve(OLD)
    alice, bob = network.register("alice", OLD), network.register("bob", OLD)
    (alice.folder / "src" / "keys" / "deep").mkdir(parents=True)
    for name in ("main.c", "keys/deep/secret.pem"):
        new_file(alice, f"src/{name}")
    command = "bob", "--file", "src", "--exclude", "keys/*.pem", "--id=once"
    sent = alice.send(*command)
    network.upgrade(alice, bob)
    assert alice.send(*command)["repeat"] == "same"
    alice.run("forward", sent["id"], "bob")
    assert len(bob.read()) == 2
    assert [path.name for path in bob.downloads.rglob("*.*")] == ["main.c"] * 2


@with_1_2_0
def test_an_old_process_that_was_left_running_stops_and_harms_nothing(network):
    network.serve(OLD)
    alice, bob = network.register("alice", OLD), network.register("bob", OLD)
    bob.send("alice", "first")
    following = alice.start("recv", "--follow", "--peek")
    assert "first" in following.stdout.readline()
    with network.relay_away():
        alice.send("bob", "queued", status=QUEUED)
        alice.install(NEW)
        alice.run("history")
    bob.send("alice", "second")
    following.communicate(timeout=60)
    assert following.returncode == 1
    network.upgrade(bob)
    assert (alice.texts(), bob.texts()) == (["first", "second"], ["queued"])
