"""Inviting, joining and vouching, with real accounts on a relay that needs invitations."""

from contextlib import closing
from dataclasses import replace as with_fields

import pytest
from msgspec.structs import replace

from ecmsg.client import Account, Warned
from ecmsg.client.mail.groups import seating
from ecmsg.errors import EcmsgError, RelayAway
from ecmsg.protocol import calls
from ecmsg.protocol.calls import RelayRole
from ecmsg.protocol.invitation import InvitationCode
from ecmsg.server import backup, census, directory, invitations
from ecmsg.server.storage import Location
from tests.support.record import serve
from tests.support.world import DAY, World, events, intercept


@pytest.fixture
def lea(relay):
    """An inviter with a group of her own. bob and carol have accounts if the test names them."""
    account = relay.register("lea")
    account.create_group("team", [])
    directory.set_role(relay.database, "lea", RelayRole.INVITER)
    return account


@pytest.fixture
def elsewhere(tmp_path):
    with closing(World(tmp_path / "elsewhere")) as world:
        yield world


def code_for(inviter, name=None, **options):
    [invitation] = inviter.invite([name] if name else [], **{"groups": ["team"], **options})
    return invitation.code


def refusal(work, *arguments, **options):
    with pytest.raises(EcmsgError) as caught:
        work(*arguments, **options)
    assert caught.value.hint
    return caught.value.code


def members(account):
    return [group.members for group in account.groups()]


def standing(account):
    return {c.name: c.vouched_by or c.trust for c in account.contacts()}


@pytest.mark.slow
def test_one_code_each_makes_a_team(relay, lea):
    relay.start(registration="invite")
    made = lea.invite(["Ana", "@tom", "ana"], groups=["+team"])
    assert [(i.name, i.groups) for i in made] == [("ana", ("team",)), ("tom", ("team",))]
    assert lea.invites() == made
    assert made[0].code not in repr(made[0])
    ana, tom = (relay.join(f"ecmsg join {i.code}\n", i.name) for i in made)
    with pytest.raises(EcmsgError, match="no group") as early:
        ana.send("+team", "too early")
    assert "when they next run ecmsg" in early.value.hint
    relay.clock.now += 20 * DAY  # They joined in time, so it does not matter when she returns.
    assert lea.send("+team", "welcome").recipients.keys() == {"ana", "tom"}
    assert ana.send("+team", "hello").recipients.keys() == {"lea", "tom"}
    relay.settle(lea, ana, tom)
    assert relay.texts(tom) == ["welcome", "hello"]
    assert standing(lea) == {"ana": "verified", "tom": "verified"}
    assert standing(ana) == {"lea": "verified", "tom": "lea"}
    assert (ana.contact("tom").trust, ana.groups()[0].vouched) == ("unverified", ("tom",))
    assert events(relay.read(lea)) == ["joined", "joined", "one_admin"]
    assert lea.invites() == []


def test_a_code_for_any_name_seats_but_does_not_verify(relay, lea, bob):
    code = code_for(lea)
    assert refusal(relay.join, code, "ana") == "name_needed"
    assert refusal(relay.join, code, "ana", name="bob") == "name_taken"
    assert Account.entries(relay.folder / "ana") == []
    assert refusal(relay.join, code, "lea") == "own_invitation"
    ana = relay.join(code, "ana", name="Ana")
    again = relay.join(code_for(lea), "bob")
    relay.settle(lea, ana, again)
    assert (again.name, members(lea)) == ("bob", [("ana", "bob", "lea")])
    assert standing(lea) == {"ana": "unverified", "bob": "unverified"}
    assert standing(ana) == {"lea": "verified"}


def test_each_bad_code_has_its_own_error_and_leaves_nothing(relay, lea, bob):
    relay.start(registration="invite")
    late, used, named = code_for(lea, expires=60), code_for(lea, "tom"), code_for(lea, "ana")
    [revoked] = lea.invite()
    lea.revoke_invite(revoked.id[:6].upper())
    relay.join(used, "tom")
    relay.clock.now += 60
    unknown = replace(InvitationCode.parse(named), secret=bytes(16)).export()
    for code, name, expected in (
        (named[:-3], None, "invalid_invitation_code"),
        (late, "eve", "invitation_expired"),
        (revoked.code, "eve", "invitation_revoked"),
        (used, None, "invitation_used"),
        (named, "eve", "invitation_for_another"),
        (unknown, None, "invitation_unknown"),
    ):
        assert refusal(relay.join, code, "eve", name=name) == expected
        assert not list(relay.folder.glob("eve/accounts/*"))
    assert refusal(relay.join, named, "bob") == "invitation_for_another"
    assert [user.name for user in census.users(relay.database)] == ["bob", "lea", "tom"]
    assert [invitation.name for invitation in lea.invites()] == ["ana"]
    assert refusal(lea.revoke_invite, InvitationCode.parse(used).id.hex()) == "invitation_used"
    assert refusal(lea.revoke_invite, "") == "unknown_id"


def test_a_refused_invite_leaves_nothing(relay, lea, bob):
    relay.start("invitations=1", registration="invite")
    lea.add_member("team", "bob")
    assert refusal(bob.invite, ["lea"], groups=["team"]) == "not_admin"
    assert refusal(bob.invite, ["ana"]) == "not_inviter"
    assert refusal(lea.invite, ["ana"], groups=["taem"]) == "unknown_group"
    assert refusal(lea.invite, ["ana", "tom"]) == "too_many_invitations"
    for names, seconds in ((["lea"], 60), ("ana", 60), (["ana"], 0), (["ana"], 367 * DAY)):
        assert refusal(lea.invite, names, expires=seconds) == "invalid_input"
    relay.stop()
    assert lea.invites() == bob.invites() == []


@pytest.mark.parametrize("answer_lost", [False, True])
@pytest.mark.parametrize("call", [calls.Publish, calls.Redeem, calls.Deposit])
def test_an_interrupted_join_is_run_again(relay, lea, monkeypatch, call, answer_lost):
    relay.start(registration="invite")
    code = code_for(lea, "ana")

    def cut(request, send):
        if not isinstance(request, call):
            return send()
        if answer_lost:
            send()
        raise RelayAway("cut")

    with monkeypatch.context() as patch:
        intercept(patch, cut)
        assert refusal(relay.join, code, "ana") == "relay_away"
    ana = relay.join(code, "ana")
    lea = relay.reopen(lea)
    relay.settle(lea, ana)
    assert (members(ana), standing(lea)) == ([("ana", "lea")], {"ana": "verified"})
    assert events(relay.read(lea)) == ["joined", "one_admin"]


def test_a_revocation_holds_at_once_and_reaches_the_relay_later(relay, lea):
    first, second = lea.invite(["ana", "tom"], groups=["team"])
    relay.join(first.code, "ana")
    relay.stop()
    for invitation in (first, second):
        lea.revoke_invite(invitation.id)
    relay.start()
    assert events(relay.read(lea)) == ["join_refused"]
    assert members(lea) == [("lea",)]
    assert refusal(relay.join, second.code, "tom") == "invitation_revoked"


def test_a_join_undoes_no_removal_and_says_where_it_could_not_seat(relay, lea, bob, monkeypatch):
    lea.create_group("full", [])
    lea.create_group("left", [])
    code = code_for(lea, "bob", groups=["team", "full", "left"])
    lea.add_member("team", "bob")
    lea.remove_member("team", "bob")
    lea.leave_group("left")
    monkeypatch.setattr(seating, "MAX_MEMBERS", 1)
    relay.join(code, "bob")
    [notice] = relay.read(lea)
    assert all(words in notice.text for words in ("were removed", "at most", "only an admin"))
    monkeypatch.undo()
    relay.join(code_for(lea, "bob"), "bob")  # A later invitation knows of the removal.
    lea.sync()
    assert members(lea) == [("lea",), (), ("bob", "lea")]


@pytest.mark.slow
def test_a_linked_device_seats_and_the_first_does_not_again(relay, lea):
    before = code_for(lea, "ana")
    laptop = relay.link(lea, "laptop")
    after = code_for(lea, "tom")
    ana, tom = relay.join(before, "ana"), relay.join(after, "tom")
    assert events(relay.read(laptop)).count("joined") == 2
    laptop.remove_member("team", "tom")
    assert "joined" not in events(relay.read(lea))
    relay.settle(lea, laptop, ana, tom)
    assert members(lea) == members(ana) == [("ana", "lea")]
    assert standing(lea) == {"ana": "verified", "tom": "verified"}


def test_a_recovery_knows_the_invitations_that_are_open(relay, lea):
    ana = relay.join(code_for(lea, "ana"), "ana")
    lea = relay.recover(lea.recovery_code(), "new")
    relay.clock.now += 300
    relay.settle(lea, ana)
    assert (members(lea), standing(lea)["ana"]) == ([("ana", "lea")], "verified")


def test_a_restore_without_the_record_keeps_the_invitations_of_its_backup(relay, lea):
    kept = code_for(lea, "ana")
    lea.backup(relay.folder / "backup", "correct horse")
    later = code_for(lea, "tom")
    ana, _ = relay.join(kept, "ana"), relay.join(later, "tom")
    serve(relay, [], "lea")
    lea = relay.restore(relay.folder / "backup", "new")
    relay.settle(lea, ana, _)
    relay.clock.now += 300
    relay.settle(lea, ana, _)
    assert (members(lea), standing(lea)["ana"]) == ([("ana", "lea")], "verified")
    [refused] = (m for m in relay.read(lea) if m.event == "join_refused")
    assert "ecmsg group add GROUP tom" in refused.text


@pytest.mark.slow
def test_vouches_reach_new_devices_and_follow_verifying_by_hand(relay, lea, bob):
    ana = relay.join(code_for(lea, "ana"), "ana")
    lea.add_member("team", "bob")
    lea.verify("bob", bob.contact("lea").safety_number)
    relay.settle(lea, ana, bob)
    phone = relay.link(ana, "phone")
    relay.settle(lea, ana, phone, bob)
    assert standing(phone) == standing(ana) == {"bob": "lea", "lea": "verified"}


def test_an_ordinary_exchange_asks_nothing_about_invitations(relay, lea, bob, monkeypatch):
    code_for(lea, "ana")
    asked = []
    intercept(monkeypatch, lambda request, send: asked.append(type(request)) or send())
    bob.send("lea", "hello")
    lea.sync()
    assert calls.Fetch in asked
    assert not {calls.LookUpInvitations, calls.EndInvitations} & set(asked)


def test_several_members_change_at_once_or_not_at_all(relay, bob, carol):
    told = []
    lea = relay.register("lea", listener=told.append)
    lea.create_group("team", [])
    assert refusal(lea.add_members, "team", ["bob", "nobody"]) == "unknown_recipient"
    assert lea.add_members("team", ["bob", "carol"]).members == ("bob", "carol", "lea")
    assert events(relay.read(bob)) == ["group_changed"]
    for names in (["bob", "nobody"], ["bob", "lea"]):
        assert refusal(lea.remove_members, "team", names) == "invalid_input"
    assert lea.remove_members("team", ["bob", "carol"]).members == ("lea",)
    lea.add_member("team", "bob")
    assert [event.event for event in told if isinstance(event, Warned)] == ["one_admin"]


@pytest.mark.slow
def test_a_home_holds_one_name_on_several_relays(relay, elsewhere, lea):
    home = relay.folder / "ana"
    elsewhere.register("ana", home=home).backup(relay.folder / "backup", "correct horse")
    guest = relay.join(code_for(lea, "ana", guest=True), "ana")
    entries = [(e.name, e.handle, e.default) for e in Account.entries(home)]
    assert entries == [("ana", "ana", True), ("ana", "ana@127.0.0.1", False)]
    assert (guest.handle, guest.relay) == ("ana@127.0.0.1", str(relay.node.address))
    assert refusal(guest.users) == refusal(guest.invite) == "guest"
    assert refusal(relay.register, "ana") == "account_exists"
    assert refusal(Account.register, "ana", home=home, replace=True) == "invalid_input"
    assert relay.link(guest, "laptop").handle == "ana"
    assert relay.restore(relay.folder / "backup", "laptop").handle == "ana@127.0.0.1"
    assert refusal(relay.restore, relay.folder / "backup", "laptop") == "account_exists"
    relay.open("ana").unregister(local=True)
    assert relay.open("Ana", home="ana").handle == "ana@127.0.0.1"


def test_a_rebuilt_relay_gives_no_namesake(relay, lea):
    relay.start(data="rebuilt")
    assert refusal(relay.register, "lea") == "wrong_pin"
    assert len(Account.entries(relay.folder / "lea")) == 1


def test_a_locked_account_is_needed_only_if_it_could_be_the_one(relay, elsewhere, lea):
    elsewhere.register("work", home=relay.folder / "ana", passphrase="correct horse")
    assert refusal(relay.join, code_for(lea), "ana") == "passphrase_needed"
    assert relay.join(code_for(lea, "ana"), "ana").handle == "ana"


def test_a_code_that_a_lost_device_made_can_be_revoked_until_it_is_used(relay, lea):
    used, leaked = lea.invite(["ana", "tom"])
    relay.join(used.code, "ana")
    serve(relay, [], "lea")
    lea = relay.recover(lea.recovery_code(), "new")
    assert refusal(lea.revoke_invite, used.code) == "invitation_used"
    assert lea.revoke_invite(leaked.code).id == leaked.id
    assert refusal(relay.join, leaked.code, "tom") == "invitation_revoked"


def test_a_leaked_code_revokes_itself_and_no_error_repeats_one(lea):
    [leaked] = lea.invite()
    with pytest.raises(EcmsgError) as caught:
        lea.revoke_invite(leaked.code[:-3])
    assert leaked.code[-40:-3] not in str(caught.value)
    assert lea.revoke_invite(f"ecmsg join {leaked.code}").id == leaked.id


def restore_relay(relay, file):
    backup.restore(Location(relay.folder / "restored relay"), file)
    relay.start(data="restored relay", registration="invite")


@pytest.mark.parametrize("line", ["old", "new"])
def test_a_relay_that_was_restored_to_before_a_join_lets_her_join_again(relay, lea, line):
    relay.start(registration="invite")
    code = code_for(lea, "ana")
    backup.write(Location(relay.folder / "relay"), file := relay.folder / "relay.zip")
    ana = relay.join(code, "ana")
    relay.settle(lea, ana)
    restore_relay(relay, file)
    with pytest.raises(EcmsgError, match="by invitation only") as shut_out:
        ana.sync()
    assert "ecmsg join" in shut_out.value.hint
    ana.close()
    ana = relay.join(code if line == "old" else code_for(lea, "ana"), "ana")
    lea.send("+team", "welcome back")
    assert relay.texts(ana) == ["welcome back"]
    assert standing(lea) == {"ana": "verified"}


def test_the_operators_line_lets_back_an_account_that_the_relay_has_lost(relay, lea):
    backup.write(Location(relay.folder / "relay"), file := relay.folder / "relay.zip")
    relay.register("ana").send("lea", "hello")
    restore_relay(relay, file)
    _, ticket = invitations.create(relay.database, "ana", relay.clock() + DAY)
    relay.address = with_fields(relay.node.address, invite=ticket).with_invitation()
    assert [message.text for message in relay.register("ana").history()] == ["hello"]
    assert refusal(relay.register, "ana") == "account_exists"
