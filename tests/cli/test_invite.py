"""`invite`, `invites` and `join`, and the commands that serve every account of a home."""

import json
import signal
import socket
import time
from contextlib import closing

import pytest

from tests.support.world import World


@pytest.fixture
def lea(relay):
    relay.clock.now = time.time()
    account = relay.register("lea", clock=time.time)
    account.create_group("team", [])
    return account


@pytest.mark.slow
def test_from_invite_to_a_team(relay, shell, lea):
    printed = shell.run("--home", "lea", "invite", "ana,", "tom", "--group", "+team")
    assert "only on this machine" in printed.stderr
    for_ana, for_tom = printed.stdout.splitlines()
    [spare] = shell.json("--home", "lea", "invite", "--expires", "1h")
    listed = shell.json("--home", "lea", "invites")
    assert [each["name"] for each in listed] == [None, "ana", "tom"]
    assert listed[0] | {"code": spare["code"]} == spare != listed[0]
    assert shell.error("join", spare["code"])["code"] == "name_needed"
    shell.run("invites", "revoke", spare["id"], "--home", "lea")
    assert shell.error("join", spare["code"], "--name", "eve")["code"] == "invitation_revoked"
    assert "lea is verified" in shell.run(*for_ana.split()[1:]).stdout
    [tom] = shell.json("--home", "tom", "join", "-", stdin=f"\ufeff{for_tom}\r\n")
    assert tom.items() >= {"name": "tom", "as": "tom", "inviter": "lea", "registered": True}.items()
    assert "name a second" in shell.run("--home", "lea", "recv").stdout
    shell.run("sync")
    listing = shell.run("group", "list").stdout
    assert listing == "+team: ana, lea (admin, verified), tom (vouched for)\n"
    assert "unverified, vouched for by lea" in shell.run("contacts").stdout
    assert [contact["vouched_by"] for contact in shell.json("contacts")] == [None, "lea"]
    [group] = shell.json("--home", "lea", "group", "remove", "team", "ana", "tom")
    assert group["members"] == ["lea"]


@pytest.fixture
def elsewhere(relay, lea):
    """The shell's home has ana on both relays, each with one message from lea."""
    with closing(World(relay.folder / "elsewhere")) as world:
        for place, sender in ((world, world.register("lea")), (relay, lea)):
            place.register("ana", home=relay.folder / "home").close()
            sender.send("ana", "here" if place is relay else "there")
        yield world


def mail(printed):
    lines = map(json.loads, printed.splitlines())
    return sorted((line["account"], line["text"]) for line in lines)


@pytest.mark.slow
def test_recv_and_status_serve_every_account(shell, elsewhere):
    assert [row["as"] for row in shell.json("accounts")] == ["ana", "ana@127.0.0.1"]
    unread = {row["account"]: row["unread"] for row in shell.json("status", "--all")}
    assert unread == {"ana": 1, "ana@127.0.0.1": 1}
    both = [("ana", "there"), ("ana@127.0.0.1", "here")]
    first = mail(shell.run("recv", "--all", "--json", "--count", 1).stdout)
    rest = mail(shell.run("recv", "--all", "--json", "--wait", 600).stdout)
    assert (len(first), sorted(first + rest)) == (1, both)
    assert "ecmsg recv --all" in shell.run("recv").stderr
    shell.run("recv", "--all", "--after", 0, status=2)


@pytest.mark.slow
def test_a_locked_account_or_a_silent_relay_holds_no_other_back(relay, shell, lea, elsewhere):
    relay.register("vault", home="home", passphrase="correct horse").close()
    elsewhere.stop()
    printed = shell.run("recv", "--all", "--json", status=1)
    assert mail(printed.stdout) == [("ana@127.0.0.1", "here")]
    errors = {e["account"]: e["code"] for e in map(json.loads, printed.stderr.splitlines())}
    assert errors == {"ana": "relay_away", "vault": "passphrase_needed"}
    shell.run("status", "--all", status=75, env={"ECMSG_PASSPHRASE": "correct horse"})
    with socket.create_server(("127.0.0.1", elsewhere.port)):
        following = shell.start("recv", "--all", "--follow", env={"ECMSG_TIMEOUT": "600"})
        lea.send("ana", "still here")
        assert following.stdout.readline().startswith("[ana@127.0.0.1] ")
        following.send_signal(signal.SIGINT)
        assert following.wait(60) == 130
