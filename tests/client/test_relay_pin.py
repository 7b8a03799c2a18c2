"""No command gives up the relay's pin without `new_pin`."""

from contextlib import closing

import pytest

from ecmsg.client import Account
from ecmsg.errors import RelayAway, WrongPin
from ecmsg.protocol import calls
from ecmsg.server import census
from tests.support.world import World, intercept

PHRASE = "correct horse"


@pytest.fixture
def other(tmp_path, cheaply):
    """Another relay, which has a bob of its own and lets anybody in."""
    with closing(World(tmp_path / "other")) as world:
        world.start(registration="open")
        yield world


@pytest.fixture(params=["restore", "recover", "recover a linked device", "replace"])
def come_back(request, relay, alice):
    """Bring alice's account to a relay, in each way that takes an address."""
    alice.backup(backup := relay.folder / "alice.backup", PHRASE)
    code, home = alice.recovery_code(), relay.folder / "new"
    if request.param == "recover a linked device":
        relay.link(alice, "new").close()

    def run(**where):
        if request.param == "restore":
            return Account.restore(backup, home=home, passphrase=PHRASE, **where)
        if request.param == "replace":
            return Account.register("alice", replace=True, home=relay.home_of(alice), **where)
        return Account.recover(code, home=home, **where)

    return run


def test_another_relay_is_refused_until_its_pin_is_accepted(other, come_back):
    for address in (other.node.address.location, other.address):
        with pytest.raises(WrongPin) as caught:
            come_back(relay=address)
        assert "--new-pin" in caught.value.hint
    assert census.users(other.database) == []
    with come_back(relay=other.node.address.location, new_pin=True) as account:
        assert account.relay == other.address


def test_register_does_not_move_a_recovery_that_was_cut_short(relay, other, alice, monkeypatch):
    def cut(request, send):
        if isinstance(request, calls.Login):
            raise RelayAway("cut")
        return send()

    code, home = alice.recovery_code(), relay.folder / "new"
    intercept(monkeypatch, cut)
    with pytest.raises(RelayAway):
        Account.recover(code, home=home)
    monkeypatch.undo()
    with pytest.raises(WrongPin):
        Account.register("alice", relay=other.address, home=home)


def test_the_same_relay_needs_no_pin_in_its_new_address(relay, alice):
    with Account.recover(
        alice.recovery_code(), relay=relay.node.address.location, home=relay.folder / "new"
    ) as recovered:
        assert recovered.relay == alice.relay


@pytest.mark.slow
def test_the_commands_take_new_pin_for_a_relay_that_was_rebuilt_in_place(shell):
    shell.serve()
    shell.run("register", "alice")
    code, phrase = shell.run("recovery-code").stdout, {"ECMSG_PASSPHRASE": PHRASE}
    shell.run("backup", "alice.backup", env={"ECMSG_NEW_PASSPHRASE": PHRASE})
    shell.kill(shell.relay)
    shell.serve(data="rebuilt")
    for command, given in (
        (["recover", "--home", "one"], {"stdin": code}),
        (["restore", "alice.backup", "--home", "two"], {"env": phrase}),
    ):
        assert shell.error(*command, **given)["code"] == "wrong_pin"
        assert "now trusted" in shell.run(*command, "--new-pin", **given).stderr
