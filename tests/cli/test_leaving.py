"""Somebody leaves, as the operator, an admin and a cron job see it."""

import pytest

pytestmark = pytest.mark.slow


@pytest.fixture
def team(shell):
    shell.serve(data=None)
    for name in ("alice", "bob", "tom"):
        shell.run("register", name, "--relay", shell.address)
    shell.run("--as", "alice", "group", "create", "team", "bob", "tom")
    shell.run("--as", "alice", "group", "admin", "team", "tom")
    [tom] = shell.json("--as", "tom", "verify", "alice")
    shell.run("--as", "alice", "verify", "tom", tom["safety_number"])


@pytest.mark.usefixtures("team")
def test_the_operator_goes_first(shell):
    def alice(*arguments, **options):
        return shell.run("--as", "alice", *arguments, **options)

    alice("group", "create", "pair", "tom")
    alice("token", "create", "backup", "--to", "tom")
    shell.run("--as", "tom", "token", "create", "ci", "--to", "+team")
    [share] = shell.json("--as", "tom", "share", "a secret")
    [request] = shell.json("--as", "tom", "request")
    [invitation] = shell.json("--as", "tom", "invite", "ana")
    assert shell.run("relay", "remove", "tom").stdout.splitlines()[1:] == [
        "Ended 1 token: tom.ci",
        f"Ended 1 share: {share['id'][:8]}",
        f"Ended 1 request: {request['id']}",
        f"Ended 1 invitation: {invitation['id']}",
        "Left for those tokens' jobs: they fail until somebody makes them new ones.",
        "Left for the owners of alice.backup: what those send to tom fails.",
        "Left for each admin of tom's groups: ecmsg group remove --all tom",
    ]
    assert "ecmsg group remove --all tom" in alice("send", "+team", "one").stderr
    assert alice("send", "+team", "two", "--quiet").stderr == ""
    assert "Nobody got this" in alice("send", "+pair", "three").stderr
    assert "tom has left" in alice("send", "tom", "four", status=1).stderr
    assert alice("contacts").stdout.splitlines()[-1].split()[-1] == "gone"
    assert "tom (admin, gone)" in alice("group", "list").stdout
    assert "failed" not in alice("sync").stdout
    assert alice("group", "remove", "--all", "tom").stdout.splitlines() == [
        "Removed tom from +pair, +team.",
        "tom is not on the relay, so nothing is left for its operator.",
    ]
    assert (
        shell.run("relay", "remove", "alice.backup").stdout == "Revoked the token alice.backup.\n"
    )


def test_a_restored_relay_loses_no_mail_for_one_whom_it_lacks(shell):
    shell.serve()
    shell.run("register", "alice", "--relay", shell.address)
    shell.run("relay", "backup", "relay.zip", "--data", "relay")
    shell.run("register", "tom", "--relay", shell.address)
    shell.run("--as", "alice", "group", "create", "team", "tom")
    shell.run("--as", "tom", "sync")
    shell.kill(shell.relay)
    restored = shell.run("relay", "restore", "relay.zip", "--data", "restored")
    assert "It lets in alice." in restored.stderr
    shell.serve(data="restored")
    for to in ("+team", "tom"):
        assert "queued" in shell.run("--as", "alice", "send", to, "kept", status=75).stderr
    assert [each["gone"] for each in shell.json("--as", "alice", "contacts")] == [False]
    for name in ("tom", "alice"):
        shell.run("--as", name, "sync")
    mail = shell.json("--as", "tom", "recv")
    assert [m["to"] for m in mail if m["text"] == "kept"] == ["+team", "tom"]


@pytest.mark.usefixtures("team")
def test_an_admin_goes_first(shell):
    shell.run("--as", "tom", "token", "create", "ci", "--to", "+team")
    for wrong in (["--all", "team", "tom"], ["--all", "+team"], ["team"]):
        shell.run("--as", "alice", "group", "remove", *wrong, status=2)
    assert shell.run("--as", "bob", "group", "remove", "--all", "tom").stdout.splitlines() == [
        "tom is in no group that you are an admin of.",
        "Left for alice, in +team: ecmsg group remove --all tom",
        "Left for the relay's operator: ecmsg relay remove tom",
    ]
    [done] = shell.json("--as", "alice", "group", "remove", "--all", "tom")
    expected = {"removed_from": ["team"], "left_to": {}, "ended_tokens": ["tom.ci"]}
    assert done == {"name": "tom", **expected, "on_relay": True}
    [removed] = shell.json("relay", "remove", "tom")
    assert (removed["account"], removed["tokens"], removed["shares"]) == (True, ["tom.ci"], [])
