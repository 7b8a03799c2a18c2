import io

import pytest
from msgspec.structs import replace

from ecmsg.client.mail.groups import roster as rosters
from ecmsg.client.mail.groups import seating
from ecmsg.errors import EcmsgError
from ecmsg.protocol.content import Kind
from ecmsg.protocol.encoding import encode
from ecmsg.protocol.roster import Role, Seat
from tests.support.world import forge, me, received


@pytest.fixture
def team(relay, alice, bob, carol):
    alice.create_group("Team", ["bob", "@Carol"])
    relay.settle(alice, bob, carol)
    return alice._store.read().groups.by_alias("team").roster


def members(account):
    return account.groups()[0].members


def test_text_and_one_upload_reach_everyone(relay, alice, bob, carol, team):
    bob.send("+team", "hi all")
    bob.send_file("+team", io.BytesIO(b"minutes"), name="minutes.txt")
    assert len(relay.chunk_files()) == 1
    *_, text, file = relay.read(alice)
    assert (text.sender, text.to, file.path.read_bytes()) == ("bob", "+team", b"minutes")
    bob.sync()
    assert bob.history()[-1].recipients == {"alice": "delivered", "carol": "sent"}
    assert relay.read(carol)[-1].path.read_bytes() == b"minutes"
    bob.sync()
    assert (bob.history()[-1].status, relay.chunk_files()) == ("delivered", [])


def test_a_removed_member_reads_and_posts_nothing_later(relay, alice, bob, carol, team):
    bob.send("+team", "queued before bob knew", flush=False)
    alice.remove_member("team", "carol")
    alice.send("+team", "after")
    bob.send("+team", "also after")
    forge(carol, ["alice", "bob"], Kind.TEXT, b"still here", group=team.id, epoch=team.epoch)
    relay.settle(alice, bob, carol)
    assert received(carol) == []
    assert "still here" not in received(alice) + received(bob)
    assert not carol.groups()[0].joined
    with pytest.raises(EcmsgError, match="no longer"):
        carol.send("+team", "hello?")
    alice.add_member("team", "carol")
    alice.send("+team", "welcome back")
    assert relay.texts(carol) == ["welcome back"]


@pytest.mark.parametrize("epoch", [1, 9])
@pytest.mark.parametrize("who", ["mallory", "bob"])
def test_only_an_admin_changes_the_roster(relay, alice, bob, carol, team, who, epoch):
    sender = bob if who == "bob" else relay.register(who)
    seized = team.merged([Seat(who, me(sender).profile.card.fingerprint, epoch, Role.ADMIN)])
    forge(sender, ["carol"], Kind.ROSTER, encode(seized), group=team.id, epoch=epoch)
    gone = replace(team.members["alice"], role=Role.GONE)
    if who == "mallory":
        forge(sender, ["carol"], Kind.LEAVE, encode(gone), group=team.id, epoch=epoch)
        forge(sender, ["carol"], Kind.TEXT, b"outsider", group=team.id, epoch=epoch)
    assert relay.texts(carol) == []
    assert carol.groups() == alice.groups()
    with pytest.raises(EcmsgError, match="only an admin"):
        bob.remove_member("team", "carol")


def test_mail_from_a_later_epoch_waits_for_its_roster(relay, alice, bob, carol, team):
    dave = relay.register("dave")
    alice.make_admin("team", "carol")
    delayed = relay.take(bob)
    carol.add_member("team", "dave")
    dave.send("+team", "early")
    assert relay.texts(bob) == []
    relay.put(bob, delayed)
    assert relay.texts(bob) == ["early"]


def test_changes_that_cross_both_take_effect(relay, alice, bob, carol, team):
    dave = relay.register("dave")
    alice.make_admin("team", "bob")
    relay.settle(alice, bob, carol)
    alice.remove_member("team", "carol")
    delayed = relay.take(bob)
    bob.add_member("team", "dave")
    relay.put(bob, delayed)
    relay.settle(alice, bob, carol, dave)
    assert {members(account) for account in (alice, bob, dave)} == {("alice", "bob", "dave")}


def test_an_addition_falls_with_its_admin(relay, alice, bob, carol, team):
    dave = relay.register("dave")
    alice.make_admin("team", "bob")
    relay.settle(alice, bob, carol)
    alice.remove_member("team", "bob")
    for_bob, for_carol = relay.take(bob), relay.take(carol)
    bob.add_member("team", "dave")
    carol.sync()
    assert "dave" in members(carol)
    relay.put(bob, for_bob)
    relay.put(carol, for_carol)
    relay.settle(alice, bob, carol, dave)
    assert members(alice) == members(carol) == ("alice", "carol")
    assert list(carol.send("+team", "between us").recipients) == ["alice"]


@pytest.mark.slow
def test_an_addition_by_a_remaining_admin_outlasts_anothers_removal(relay, alice, bob, carol, team):
    dave, erin = relay.register("dave"), relay.register("erin")
    alice.add_member("team", "erin")
    alice.make_admin("team", "bob")
    alice.make_admin("team", "erin")
    relay.settle(alice, bob, carol, erin)
    alice.remove_member("team", "bob")
    for_erin, for_carol = relay.take(erin), relay.take(carol)
    erin.add_member("team", "dave")
    carol.sync()
    relay.put(erin, for_erin)
    relay.put(carol, for_carol)
    relay.settle(erin, carol, dave)  # It needs nothing more from alice.
    expected = {("alice", "carol", "dave", "erin")}
    assert {members(account) for account in (carol, dave, erin)} == expected
    relay.settle(alice, bob, carol, dave, erin)
    assert {members(account) for account in (alice, carol, dave, erin)} == expected


def test_leaving(relay, alice, bob, carol, team):
    with pytest.raises(EcmsgError, match="only admin"):
        alice.leave_group("team")
    bob.leave_group("+team")
    assert list(alice.send("+team", "without bob").recipients) == ["carol"]
    assert relay.texts(carol) == ["without bob"]
    assert members(carol) == ("alice", "carol")


def test_incoming_mail_never_rebinds_a_groups_name(relay, alice, bob, team):
    relay.register("mallory").create_group("team", ["bob"])
    bob.sync()
    assert [(g.name, g.admins) for g in bob.groups()] == [
        ("team", ("alice",)),
        ("team-2", ("mallory",)),
    ]


@pytest.mark.slow
def test_one_members_trouble_stops_nobody_else(relay, alice, bob, carol, team):
    dave = relay.register("dave")
    alice.add_member("team", "dave")
    relay.settle(alice, bob, carol, dave)
    relay.start("mailbox-envelopes=1")
    alice.send("dave", "this fills it")
    relay.remove("carol")
    impostor = relay.register("carol", home="impostor")
    message = alice.send("+team", "news")
    assert message.recipients == {"bob": "sent", "carol": "failed", "dave": "queued"}
    assert message.reasons == {"carol": "key_changed", "dave": "mailbox_full"}
    alice.trust("carol")
    assert alice.send("+team", "more").reasons["carol"] == "old_key"
    assert (relay.texts(impostor), impostor.groups()) == ([], [])
    alice.add_member("team", "carol")
    impostor.sync()
    alice.send("+team", "welcome")
    assert relay.texts(impostor) == ["welcome"]


def test_the_limit_on_members(relay, alice, bob, carol, monkeypatch):
    with pytest.raises(EcmsgError, match="at most 100"):
        alice.create_group("big", [f"user{number}" for number in range(100)])
    monkeypatch.setattr(seating, "MAX_MEMBERS", 2)
    alice.create_group("pair", ["bob"])
    with pytest.raises(EcmsgError, match="at most"):
        alice.add_member("pair", "carol")
    assert members(alice) == ("alice", "bob")


def test_a_member_cannot_become_admin_through_a_newcomer(relay, alice, bob, carol, team):
    dave = relay.register("dave")
    seats = [replace(team.members["bob"], epoch=50, role=Role.ADMIN)]
    seats.append(Seat("dave", me(dave).profile.card.fingerprint, 1, Role.MEMBER))
    forge(bob, ["dave"], Kind.ROSTER, encode(team.merged(seats)), group=team.id)
    dave.sync()
    alice.add_member("team", "dave")
    alice.make_admin("team", "dave")
    relay.settle(dave, alice, bob, carol)
    assert alice.groups()[0].admins == dave.groups()[0].admins == ("alice", "dave")


@pytest.mark.slow
def test_a_long_chain_of_held_rosters_blocks_no_mail(relay, alice, bob, carol, team):
    alice.make_admin("team", "bob")
    delayed = relay.take(carol)
    with bob._store.write() as tx:
        for epoch in range(3, 600):
            seat = replace(team.members["bob"], epoch=epoch, role=Role.ADMIN)
            rosters.send(tx, team.merged([seat]), [team.members["carol"]])
    bob.sync()
    relay.put(carol, delayed)
    alice.send("carol", "behind them")
    assert relay.texts(carol) == ["behind them"]
    assert carol.groups()[0].epoch > 100


def test_a_blocked_admins_changes_still_count(relay, alice, bob, carol, team):
    bob.block("alice")
    alice.remove_member("team", "carol")
    alice.send("+team", "unheard")
    assert relay.texts(bob) == []
    assert members(bob) == ("alice", "bob")


def test_a_leave_that_crosses_an_addition_reaches_the_newcomer(relay, alice, bob, carol, team):
    dave = relay.register("dave")
    carol.leave_group("team")
    delayed = relay.take(alice)
    alice.add_member("team", "dave")
    relay.put(alice, delayed)
    relay.settle(alice, dave)
    assert members(dave) == ("alice", "bob", "dave")


def test_every_change_leaves_its_notice(relay, alice, bob, carol, team):
    for change in (alice.remove_member, alice.add_member, alice.remove_member):
        change("team", "carol")
    assert [message.text for message in relay.read(bob)][-2:] == [
        "alice added carol.",
        "alice removed carol.",
    ]
