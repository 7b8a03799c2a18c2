"""Who may register at a relay, and what those who may not can learn of its names."""

from dataclasses import replace

import pytest

from ecmsg.client import Account
from ecmsg.errors import EcmsgError, Refused, RelayAway, TryLater
from ecmsg.protocol import calls
from ecmsg.protocol.calls import RelayRole
from ecmsg.protocol.shares import ShareCode
from ecmsg.protocol.tokens import TokenCode
from ecmsg.server import backup, census, directory, invitations
from ecmsg.server.storage import Location
from tests.support.world import DAY, intercept

HOUR = 3600


def failure(attempt, *arguments, **options):
    with pytest.raises(EcmsgError) as caught:
        attempt(*arguments, **options)
    assert caught.value.hint
    return caught.value


def register(relay, name, address):
    Account.register(name, relay=str(address), home=relay.folder / "stranger").close()


# The printed address


@pytest.mark.slow
def test_only_the_printed_address_admits_at_a_default_relay(relay, alice, bob):
    token = TokenCode.parse(alice.create_token("ci", ["bob"]).token)
    share = ShareCode.parse(alice.share("secret").code)
    for address in (relay.node.address.location, alice.relay, token.address, share.address):
        assert failure(register, relay, "eve", address).code == "address_needed"
    guessed = f"{alice.relay}/{'a' * 32}"
    assert failure(register, relay, "eve", guessed).code == "bad_invitation"
    assert Account.entries(relay.folder / "stranger") == []
    for name in ("ana", "tom"):
        register(relay, name, relay.address)
    assert len(census.users(relay.database)) == 4


def test_a_member_invites_as_at_an_open_relay(relay, alice):
    assert relay.join(alice.invite(["ana"])[0].code, "ana").name == "ana"


@pytest.mark.parametrize("mode", ["invite", "closed"])
def test_the_address_admits_nobody_in_a_stricter_mode(relay, mode):
    printed = relay.address
    relay.start(registration=mode)
    assert printed.startswith(f"{relay.address}/")
    assert isinstance(failure(register, relay, "eve", printed), Refused)


def test_the_address_outlasts_a_restore_and_brings_back_a_lost_account(relay, alice):
    printed = relay.address
    backup.write(Location(relay.folder / "relay"), file := relay.folder / "relay.zip")
    ana = relay.register("ana")
    ana.set_relay(ana.relay)
    backup.restore(Location(relay.folder / "restored"), file)
    relay.start(data="restored")
    ana.send("alice", "back")
    assert (relay.address, relay.texts(alice)) == (printed, ["back"])


@pytest.mark.slow
def test_whoever_started_the_relay_needs_no_address_and_another_user_does(shell):
    shell.serve()
    with_pin = shell.address.rpartition("/")[0]
    shell.run("register", "alice")
    shell.run("register", "bob", "--relay", f"127.0.0.1:{shell.port}")
    shell.run("register", "carol", "--relay", with_pin)
    shell.run("relay", "remove", "alice", "--data", "relay")
    shell.run("register", "alice", "--replace")
    assert (shell.folder / ".local/state/ecmsg/last-relay").stat().st_mode & 0o077 == 0
    other = {"HOME": str(shell.folder / "other"), "ECMSG_HOME": str(shell.folder / "other")}
    error = shell.error("register", "eve", "--relay", with_pin, env=other)
    assert error["code"] == "address_needed"
    [status] = shell.json("relay", "status", "--data", "relay")
    assert (status["address"], status["registration"]) == (shell.address, "address")
    shell.run("register", "eve", "--relay", shell.address, env=other)
    assert shell.address.rpartition("/")[2] not in shell.kill(shell.relay)[1]


# Names


@pytest.mark.parametrize("mode", ["address", "invite", "closed"])
@pytest.mark.parametrize("ticket", ["", "/" + "a" * 32])
def test_the_uninvited_get_the_same_replies_for_a_taken_and_a_free_name(
    relay, alice, monkeypatch, mode, ticket
):
    alice.create_token("ci", ["alice"])
    relay.start(registration=mode)

    def note(request, send):
        try:
            return send()
        except Refused as refusal:
            replies[name].append((type(request), refusal.code, str(refusal)))
            raise

    intercept(monkeypatch, note)
    replies = {"alice": [], "alice.ci": [], "nobody": []}
    for name in replies:
        failure(register, relay, name, alice.relay + ticket)
    assert replies["alice"] == replies["alice.ci"] == replies["nobody"] != []


def test_a_taken_name_does_not_use_up_an_invitation(relay, alice):
    relay.start(registration="invite")
    _, ticket = invitations.create(relay.database, None, relay.clock() + DAY)
    line = replace(relay.node.address, invite=ticket).with_invitation()
    assert failure(register, relay, "alice", line).code == "name_taken"
    register(relay, "ana", line)


def test_a_guest_may_miss_only_so_many_names(relay, alice, bob, carol):
    relay.start("guest-misses=3")
    directory.set_role(relay.database, "bob", RelayRole.GUEST)
    bob.send("alice", "before")
    for name in ("one", "two", "three", "one", "two"):
        assert failure(bob.contact, name).code == "unknown_recipient"
    # Nor does it then learn of a name that exists.
    for name in ("four", "carol"):
        error = failure(bob.contact, name)
        assert (error.code, isinstance(error, TryLater)) == ("rate_limited", True)
    assert bob.send("alice", "meanwhile").status == "sent"
    for number in range(5):
        assert failure(alice.contact, f"nobody{number}").code == "unknown_recipient"
    relay.clock.now += HOUR
    assert bob.contact("carol").name == "carol"


def test_a_guest_still_hears_of_a_changed_key(relay, alice, bob):
    directory.set_role(relay.database, "bob", RelayRole.GUEST)
    bob.send("alice", "before")
    relay.remove("alice")
    relay.register("alice", home="other")
    assert failure(bob.send, "alice", "after").code == "key_changed"


# Commands that report the true state


def test_revoking_an_invitation_that_was_taken_fails_and_names_its_taker(relay, alice):
    alice.create_group("team", [])
    [early], [late] = (alice.invite(groups=["team"]) for _ in range(2))
    relay.join(early.code, "ana", name="ana")
    alice.sync()
    relay.join(late.code, "eve", name="eve")
    for invitation, name in ((late, "eve"), (late, "eve"), (early, "ana")):
        error = failure(alice.revoke_invite, invitation.id)
        assert (error.code, str(error).split()[0]) == ("invitation_used", name)
    assert [group.members for group in alice.groups()] == [("alice", "ana")]


def test_the_operator_is_told_who_has_taken_an_invitation(relay):
    invitation, ticket = invitations.create(relay.database, None, relay.clock() + DAY)
    register(relay, "eve", replace(relay.node.address, invite=ticket).with_invitation())
    error = failure(invitations.revoke, relay.database, invitation.id)
    assert (error.code, str(error).split()[0]) == ("invitation_used", "eve")


def lose_replies(patch, kind, error):
    def lose(request, send):
        reply = send()
        if isinstance(request, kind):
            raise error
        return reply

    patch.setattr("ecmsg.client.sync.flow.timeout", lambda: 0)
    intercept(patch, lose)


@pytest.mark.parametrize("cut", [RelayAway("cut"), KeyboardInterrupt()])
def test_a_token_whose_last_reply_was_lost_does_not_stay(alice, monkeypatch, cut):
    lose_replies(monkeypatch, calls.CreateToken, cut)
    with pytest.raises((EcmsgError, KeyboardInterrupt)) as caught:
        alice.create_token("ci", ["alice"])
    assert caught.type is KeyboardInterrupt or "may have made" in caught.value.hint
    monkeypatch.undo()
    assert alice.tokens() == []
    Account.send_with_token(alice.create_token("ci", ["alice"]).token, "alice", "works")


def test_nor_does_a_shared_text(alice, monkeypatch):
    lose_replies(monkeypatch, calls.CreateShare, RelayAway("cut"))
    failure(alice.share, "secret")
    monkeypatch.undo()
    assert alice.shares() == []
