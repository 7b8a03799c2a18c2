"""Guests whom the user has not dealt with: their texts, files and groups."""

import io
import threading

import pytest
from msgspec.structs import replace

from ecmsg.client import TokenSender
from ecmsg.errors import InvalidInput
from ecmsg.protocol import calls
from ecmsg.protocol.calls import RelayRole
from ecmsg.protocol.content import Kind
from ecmsg.protocol.encoding import encode
from ecmsg.protocol.files import CHUNK_SIZE
from ecmsg.protocol.invitation import InvitationCode
from ecmsg.protocol.roster import Role, Seat
from ecmsg.server import directory
from tests.support.contents import noise
from tests.support.shell import until
from tests.support.world import events, forge, intercept


def give_role(relay, name, role=RelayRole.GUEST):
    directory.set_role(relay.database, name, role)


@pytest.fixture
def gus(relay):
    account = relay.register("gus")
    give_role(relay, "gus")
    return account


def send_script(sender, to="alice"):
    return sender.send_file(to, io.BytesIO(b"echo hi"), name="update.sh")


def strangers(account):
    return [contact.name for contact in account.contacts() if contact.stranger]


def names(account):
    return [group.name for group in account.groups()]


def saved(relay):
    return [path.name for path in relay.out.glob("*")]


def meet(relay, reader, sender):
    sender.send(reader.name, "hello")
    return [message.stranger for message in relay.read(reader) if message.kind == "text"]


def test_a_text_is_marked_and_a_file_waits_for_fetch(relay, alice, gus):
    send_script(gus)
    gus.send("alice", "run it")
    file, text = relay.read(alice)
    assert (text.text, text.stranger, text.to_json()["stranger"]) == ("run it", True, True)
    assert (file.stranger, file.waiting, file.reasons) == (True, True, {"gus": "stranger"})
    assert "ecmsg accept gus" in file.problems()["gus"].hint
    assert relay.read(alice) == [] and len(relay.read(alice, after=0)) == 2
    assert saved(relay) == []
    [fetched] = alice.fetch(file.id, out=relay.out)
    assert (fetched.path.read_bytes(), fetched.reasons) == (b"echo hi", {})
    assert strangers(alice) == ["gus"]


def test_an_account_that_stays_online_saves_nothing_of_a_strangers(relay, alice, bob, gus):
    send_script(gus)
    bob.send_file("alice", io.BytesIO(b"x"), name="minutes")
    stop, options = threading.Event(), {"download": True, "out": relay.out}
    online = threading.Thread(target=alice.stay_online, args=(stop,), kwargs=options)
    online.start()
    try:
        until(lambda: any(message.path for message in alice.history()))
    finally:
        stop.set()
        online.join()
    assert saved(relay) == ["minutes"]


@pytest.mark.slow
def test_a_strangers_large_file_is_not_collected_during_its_upload(relay, alice, gus, monkeypatch):
    asked = []

    def hook(request, send):
        asked.append(type(request))
        if isinstance(request, calls.FinishBlob):
            relay.read(alice, wait=0.5)
        return send()

    meet(relay, alice, gus)
    (relay.folder / "big").write_bytes(noise(20 * CHUNK_SIZE))
    intercept(monkeypatch, hook)
    gus.send_file("alice", relay.folder / "big")
    assert calls.FinishBlob in asked and calls.GetChunks not in asked


def test_colleagues_are_no_strangers_and_cost_no_write(relay, alice, bob, monkeypatch):
    send_script(bob)
    [file] = relay.read(alice)
    assert (file.stranger, file.path.name, strangers(alice)) == (False, "update.sh", [])
    asked = []
    intercept(monkeypatch, lambda request, send: (asked.append(type(request)), send())[1])
    alice.send("bob", "thanks")
    assert not {calls.WriteRecord, calls.LookUp} & set(asked)


WAYS = {
    "accepted": lambda relay, alice: alice.accept(" Gus "),
    "written to": lambda relay, alice: alice.send("gus", "hi"),
    "verified": lambda relay, alice: alice.verify("gus", alice.contact("gus").safety_number),
    "in a group": lambda relay, alice: alice.create_group("ours", ["gus"]),
    "promoted": lambda relay, a: (give_role(relay, "gus", RelayRole.MEMBER), a.contact("gus")),
}


@pytest.mark.parametrize("way", WAYS)
def test_the_file_is_saved_and_told_of_once_they_are_no_stranger(relay, alice, gus, way):
    send_script(gus)
    relay.read(alice)
    WAYS[way](relay, alice)
    [file] = alice.waiting_files()
    assert (file.stranger, file.reasons, strangers(alice)) == (False, {}, [])
    assert (events(relay.read(alice)), saved(relay)) == (["file_saved"], ["update.sh"])


@pytest.mark.parametrize("invited", [["ana"], []])
def test_a_guest_and_their_inviter_are_no_strangers_to_each_other(relay, alice, invited):
    give_role(relay, "alice", RelayRole.INVITER)
    ana = relay.join(alice.invite(invited, guest=True)[0].code, "ana", name="ana")
    send_script(ana)
    assert [m.path.name for m in relay.read(alice) if m.kind == "file"] == ["update.sh"]
    assert strangers(alice) == []


def test_writing_first_holds_when_the_message_is_gone(relay, alice, gus):
    alice.send("gus", "hi")
    alice.forget("gus")
    assert meet(relay, alice, gus) == [False]


def test_a_role_that_changes_is_followed(relay, alice, bob, carol):
    assert meet(relay, alice, bob) == meet(relay, alice, carol) == [False]
    alice.send("carol", "hi")
    give_role(relay, "bob")
    give_role(relay, "carol")
    assert (meet(relay, alice, bob), meet(relay, alice, carol)) == ([True], [False])
    give_role(relay, "bob", RelayRole.MEMBER)
    assert meet(relay, alice, bob) == [False]


def test_leaving_the_relay_changes_nobodys_standing(relay, alice, bob, gus):
    meet(relay, alice, bob)
    for sender in (bob, gus):
        send_script(sender)
        relay.remove(sender.name)
    files = [(m.sender, m.waiting) for m in relay.read(alice) if m.kind == "file"]
    assert files == [("bob", False), ("gus", True)]


def test_a_token_stands_as_its_owner_does(relay, alice, bob):
    with TokenSender(bob.create_token("ci", ["alice"]).token, clock=relay.clock) as job:
        send_script(job)
    give_role(relay, "bob")
    [file] = relay.read(alice)
    assert (file.reasons, strangers(alice)) == ({"bob.ci": "stranger"}, ["bob", "bob.ci"])
    alice.accept("bob.ci")
    relay.read(alice)
    assert (saved(relay), strangers(alice)) == (["update.sh"], [])


@pytest.mark.slow
def test_standing_holds_on_a_linked_device_and_after_a_recovery(relay, alice, bob, gus):
    give_role(relay, "bob")
    meet(relay, alice, bob)
    meet(relay, alice, gus)
    gus.create_group("team", ["alice"])
    alice.sync()
    laptop = relay.link(alice, "laptop")
    relay.settle(alice, laptop)
    assert strangers(laptop) == ["bob", "gus"]
    laptop.accept("bob")
    alice.sync()
    recovered = relay.recover(alice.recovery_code(), "recovered")
    for device in (alice, laptop, recovered):
        assert (strangers(device), names(device)) == (["gus"], ["from-gus.team"])


def test_accept_needs_somebody_who_exists(alice):
    for name in ("nobody", "+nothing", "alice"):
        with pytest.raises(InvalidInput):
            alice.accept(name)


# Groups


@pytest.mark.parametrize("way", ["accept the group", "accept its maker", "write to it"])
def test_a_strangers_group_makes_nobody_known_until_it_is_accepted(relay, alice, bob, gus, way):
    give_role(relay, "bob")
    gus.create_group("team", ["alice", "bob"])
    bob.sync()
    send_script(bob, "+from-gus.team")
    assert [(m.to, m.stranger) for m in relay.read(alice)] == [("+from-gus.team", True)] * 2
    assert (saved(relay), strangers(alice)) == ([], ["bob", "gus"])
    if way == "write to it":
        alice.send("+from-gus.team", "hi")
    else:
        alice.accept("gus" if way == "accept its maker" else "+from-gus.team")
    relay.read(alice)
    assert (saved(relay), strangers(alice), names(alice)) == (["update.sh"], [], ["from-gus.team"])


def test_a_guest_in_a_colleagues_group_is_known_while_they_are_in_it(relay, alice, bob, gus):
    bob.create_group("team", ["alice", "gus"])
    gus.send("+team", "in the group")
    assert meet(relay, alice, gus) == [False, False]
    bob.remove_member("team", "gus")
    alice.sync()
    texts = {m.text: m.stranger for m in alice.history() if m.kind == "text"}
    assert texts == {"in the group": False, "hello": True}


def test_a_colleague_does_not_pass_a_strangers_group_on_as_their_own(relay, alice, bob, gus):
    gus.create_group("team", ["bob"])
    gus.make_admin("team", "bob")
    bob.sync()
    roster = gus._store.read().groups.by_alias("team").roster
    seat = Seat("alice", bytes.fromhex(alice.status().fingerprint), 1, Role.MEMBER)
    forge(gus, ["bob"], Kind.ROSTER, encode(roster.merged([seat])), group=roster.id, repeat=True)
    relay.settle(bob, alice)
    assert "alice" in bob.groups()[0].members
    assert names(alice) == []


@pytest.fixture
def ana(relay, alice):
    """She has used alice's invitation to +team, and alice has not run since."""
    alice.create_group("team", [])
    return relay.join(alice.invite(["ana"], groups=["team"])[0].code, "ana")


@pytest.mark.parametrize("role", [RelayRole.GUEST, RelayRole.MEMBER])
def test_a_promised_name_is_kept_whoever_comes_first(relay, alice, ana, bob, role):
    give_role(relay, "bob", role)
    bob.create_group("team", ["ana"])
    with pytest.raises(InvalidInput, match=r"no group named \+team"):
        ana.send("+team", "too early")
    alice.sync()
    ana.send("+team", "for the team")
    assert (relay.texts(alice), relay.texts(bob)) == (["for the team"], [])
    assert set(names(ana)) == {"team", "from-bob.team" if role == RelayRole.GUEST else "team-2"}


def test_a_promise_holds_after_a_recovery(relay, ana, bob):
    recovered = relay.recover(ana.recovery_code(), "recovered")
    bob.create_group("team", ["ana"])
    recovered.sync()
    assert names(recovered) == ["team-2"]


def test_a_stranger_who_knows_the_groups_id_does_not_get_its_name(relay, alice, ana, gus):
    seats = [
        Seat(account.name, bytes.fromhex(account.status().fingerprint), 1, role)
        for account, role in ((ana, Role.MEMBER), (gus, Role.ADMIN))
    ]
    roster = replace(alice._store.read().groups.by_alias("team").roster, seats=seats)
    forge(gus, ["ana"], Kind.ROSTER, encode(roster), group=roster.id)
    ana.sync()
    assert names(ana) == []


def test_the_promised_name_is_the_one_that_the_inviter_gave(relay, alice):
    alice.create_group("draft", [])
    alice.rename_group("draft", "team")
    [invitation] = alice.invite(["ana"], groups=["team"])
    assert [name for _, name, _ in InvitationCode.parse(invitation.code).groups] == ["team"]
    ana = relay.join(invitation.code, "ana")
    relay.settle(alice, ana)
    assert names(ana) == ["team"]
