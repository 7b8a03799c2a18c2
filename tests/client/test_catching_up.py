"""A device that was restored, put back or blocking finds out what it missed."""

import io
import shutil

import pytest
from msgspec.structs import replace

from ecmsg.client.mail.groups import roster as rosters
from ecmsg.protocol import calls
from ecmsg.protocol.content import MAX_TIME, Content, Kind
from ecmsg.protocol.encoding import decode, encode
from ecmsg.protocol.facts import TIMER
from ecmsg.protocol.identity import Removal
from ecmsg.protocol.roster import Role, Seat
from ecmsg.protocol.snapshot import Snapshot
from ecmsg.protocol.summary import Summary
from tests.support.record import serve
from tests.support.world import (
    DAY,
    database,
    device_id,
    events,
    forge,
    intercept,
    me,
    received,
    statuses,
)


@pytest.fixture
def save(save, relay):
    """Going back also loses the account's record, so that only other devices can help."""

    def save_without_record(account):
        account, go_back = save(account)
        return account, lambda: serve(relay, [], account.name) or go_back()

    return save_without_record


@pytest.fixture
def dave(relay):
    return relay.register("dave")


@pytest.fixture
def team(relay, alice, bob, carol):
    alice.create_group("team", ["bob", "carol"])
    relay.settle(alice, bob, carol)


def members(*accounts):
    return {next(g.members for g in account.groups() if g.name == "team") for account in accounts}


def timer(account, conversation):
    return next(c.timer for c in account.conversations() if c.name == conversation)


def notices(account, event):
    return [message.text for message in account.history() if message.event == event]


@pytest.mark.slow
@pytest.mark.usefixtures("team")
def test_a_member_catches_up_on_old_and_new_groups(relay, alice, bob, carol, dave, save):
    bob, go_back = save(bob)
    alice.add_member("team", "dave")
    alice.remove_member("team", "carol")
    alice.create_group("second", ["bob"])
    relay.settle(alice, bob, carol, dave)
    bob = go_back()
    dave.send("+team", "from dave")
    alice.send("+second", "from alice")
    relay.settle(alice, bob, carol, dave)
    assert sorted(received(bob)) == ["from alice", "from dave"]
    assert list(bob.send("+team", "from bob").recipients) == ["alice", "dave"]


@pytest.mark.slow
@pytest.mark.usefixtures("team")
def test_with_no_admin_online_it_names_who_can_help(relay, alice, bob, carol, dave, save):
    bob, go_back = save(bob)
    alice.add_member("team", "dave")
    alice.create_group("second", ["bob", "carol"])
    relay.settle(alice, bob, carol, dave)
    bob = go_back()
    dave.send("+team", "waits")
    relay.settle(bob, carol, dave)
    told = notices(bob, "group_behind")
    assert all("Ask alice" in text for text in told)
    assert any("+second" in text for text in told)
    assert (received(bob), members(bob)) == ([], {("alice", "bob", "carol")})
    relay.settle(alice, bob)
    assert (received(bob), len(bob.groups())) == (["waits"], 2)


@pytest.mark.slow
@pytest.mark.usefixtures("team")
def test_a_stale_admins_removal_takes_effect(relay, alice, bob, carol, save):
    alice, go_back = save(alice)
    for change in (alice.remove_member, alice.add_member, alice.make_admin):
        change("team", "carol")
    relay.settle(alice, bob, carol)
    alice = go_back()
    alice.remove_member("team", "carol")
    relay.settle(alice, bob, carol)
    assert members(alice, bob, carol) == {("alice", "bob")}


@pytest.mark.slow
@pytest.mark.usefixtures("team")
def test_the_only_admin_gets_its_own_rosters_back(relay, alice, bob, carol, dave, save):
    alice, go_back = save(alice)
    alice.add_member("team", "dave")
    alice.remove_member("team", "carol")
    alice.create_group("second", ["bob"])
    relay.settle(alice, bob, carol, dave)
    alice = go_back()
    relay.settle(alice, bob, carol, dave)
    assert members(alice, bob, dave) == {("alice", "bob", "dave")}
    assert [group.name for group in alice.groups()] == ["second", "team"]


@pytest.mark.usefixtures("team")
def test_a_member_cannot_hand_back_what_the_admin_never_issued(relay, alice, bob):
    roster = bob._store.read().groups.by_alias("team").roster
    seized = roster.merged([Seat("bob", me(bob).profile.card.fingerprint, 9, Role.ADMIN)])
    [(_, true_signature)] = bob._store.read().groups.signed_rosters(roster.id, roster.creator)
    with bob._store.write() as tx:
        own_signature = rosters._content(tx, seized).signature
    for signature in (true_signature, own_signature, None):
        forge(
            bob,
            ["alice"],
            Kind.ROSTER,
            encode(seized),
            group=roster.id,
            to="alice",
            signature=signature,
        )
    relay.settle(alice, bob)
    assert alice.groups()[0].admins == ("alice",)


@pytest.mark.slow
@pytest.mark.usefixtures("team")
def test_a_stale_addition_undoes_no_removal_and_says_so(relay, alice, bob, carol, dave, save):
    alice, go_back = save(alice)
    alice.add_member("team", "dave")
    alice.remove_member("team", "dave")
    relay.settle(alice, bob, carol, dave)
    alice = go_back()
    alice.add_member("team", "dave")
    relay.settle(alice, bob, carol, dave)
    assert members(alice, bob, carol) == {("alice", "bob", "carol")}
    assert "ecmsg group add team dave" in notices(alice, "change_undone")[0]
    alice.add_member("team", "dave")
    relay.settle(alice, bob, carol, dave)
    assert members(alice, bob, carol, dave) == {("alice", "bob", "carol", "dave")}


@pytest.mark.slow
@pytest.mark.usefixtures("acquainted")
def test_a_timer_and_a_block_hold_again(relay, alice, bob, save):
    laptop = relay.link(bob, "laptop")
    bob, go_back = save(bob)
    for seconds in (DAY, 2 * DAY):
        alice.set_timer("bob", seconds)
    bob.block("mallory")
    relay.settle(alice, bob, laptop)
    bob = go_back()
    relay.settle(alice, bob, laptop)
    relay.register("mallory").send("bob", "unwanted")
    assert (timer(bob, "alice"), "unwanted" in relay.texts(bob)) == (2 * DAY, False)
    bob.set_timer("alice", 60)
    relay.settle(alice, bob, laptop)
    assert {timer(alice, "bob"), timer(bob, "alice"), timer(laptop, "alice")} == {60}


@pytest.mark.slow
@pytest.mark.usefixtures("acquainted")
def test_a_timer_that_is_set_from_stale_state_takes_effect(relay, alice, bob, tmp_path):
    bob.backup(tmp_path / "backup", "correct horse")
    for seconds in (900, 600, 300):
        relay.clock.now += 1
        bob = relay.restore(tmp_path / "backup", f"restored{seconds}")
        bob.set_timer("alice", seconds)
        relay.settle(alice, bob)
        assert (timer(alice, "bob"), timer(bob, "alice")) == (seconds, seconds)


@pytest.mark.slow
@pytest.mark.usefixtures("team")
def test_a_newcomer_gets_the_groups_timer(relay, alice, bob, dave):
    bob.set_timer("+team", DAY)
    alice.add_member("team", "dave")
    dave.sync()
    assert timer(dave, "+team") == DAY


@pytest.mark.usefixtures("acquainted")
def test_cursors_only_grow_and_keys_hold(relay, alice, bob, save):
    first = bob.send("alice", "before", id="one")
    bob, go_back = save(bob)
    bob.send("alice", "after", id="two")
    alice.send_many("bob", list("abcde"))
    cursor = relay.read(bob)[-1].cursor
    relay.settle(alice, bob)
    bob = go_back()
    alice.send("bob", "next")
    relay.settle(alice, bob)
    assert relay.texts(bob, after=cursor) == ["next"]
    assert bob.send("alice", "before", id="one").cursor == first.cursor
    bob.send("alice", "after", id="two")
    relay.settle(alice, bob)
    assert (received(alice), set(statuses(bob))) == (["before", "after"], {"delivered"})


@pytest.mark.slow
@pytest.mark.usefixtures("acquainted")
@pytest.mark.parametrize("relay_is", ["rebuilt", "rolled back"])
def test_a_removed_device_stays_removed(relay, alice, bob, tmp_path, relay_is):
    laptop = relay.link(bob, "laptop")
    relay.settle(alice, bob, laptop)
    bob.backup(tmp_path / "backup", "correct horse")
    relay.stop()
    shutil.copytree(tmp_path / "relay", tmp_path / "rolled back")
    relay.start()
    bob.remove_device("laptop")
    relay.settle(alice, bob)
    relay.start(data=relay_is)
    alice.set_relay(relay.address, new_pin=True)
    bob = relay.restore(tmp_path / "backup", "restored", relay=relay.address, new_pin=True)
    assert [device.label for device in bob.devices()] == ["restored", "laptop"]
    laptop.set_relay(relay.address, new_pin=True)
    bob.send("alice", "new from bob")
    laptop.sync()
    alice.send("bob", "new from alice")
    assert relay.take(laptop) == []
    relay.settle(alice, bob)
    assert [m.text for m in laptop.history() if m.text.startswith("new")] == []
    assert [device.label for device in bob.devices()] == ["restored"]
    assert relay.database.query("SELECT * FROM devices WHERE id = ?", device_id(laptop)) == []
    assert received(bob)[-1] == "new from alice"


@pytest.mark.slow
@pytest.mark.usefixtures("acquainted")
def test_a_contact_cannot_remove_a_device_without_proof(relay, alice, bob):
    before = me(bob).profile.encoded
    relay.link(bob, "laptop")
    for lists in (
        (me(bob).profile.encoded, before),
        (me(bob).profile.encoded, me(alice).profile.encoded),
    ):
        summary = Summary(me(alice).profile.encoded, removals=[Removal(*lists)])
        forge(alice, ["bob"], Kind.SUMMARY, encode(summary))
    bob.sync()
    assert len(bob.devices()) == 2


def test_a_group_that_was_made_during_a_block_arrives_after_it(relay, bob, carol):
    bob.block("carol")
    carol.create_group("team", ["bob"])
    for _ in range(11):
        relay.settle(bob, carol)
        relay.clock.now += DAY
    assert "may not have reached bob" in notices(carol, "not_delivered")[0]
    bob.unblock("carol")
    carol.send("+team", "at last")
    assert relay.texts(bob) == ["at last"]


@pytest.mark.slow
def test_a_removal_outlasts_the_creators_leaving_and_a_crossing_addition(
    relay, alice, bob, carol, dave
):
    erin, frank = relay.register("erin"), relay.register("frank")
    everyone = alice, bob, carol, dave, erin, frank
    alice.create_group("team", ["bob", "carol", "dave", "erin"])
    alice.make_admin("team", "bob")
    alice.make_admin("team", "erin")
    alice.leave_group("team")
    relay.settle(*everyone)
    bob.remove_member("team", "dave")
    delayed = relay.take(erin)
    carol.sync()
    erin.add_member("team", "frank")
    assert "dave" not in carol.send("+team", "not for dave").recipients
    relay.put(erin, delayed)
    relay.settle(*everyone)
    assert members(bob, carol, erin, frank) == {("bob", "carol", "erin", "frank")}


@pytest.mark.slow
@pytest.mark.usefixtures("team")
def test_admins_who_remove_each_other_are_all_told(relay, alice, bob, carol, dave):
    alice.add_member("team", "dave")
    alice.make_admin("team", "bob")
    relay.settle(alice, bob, carol, dave)
    alice.remove_member("team", "bob")
    delayed = {account: relay.take(account) for account in (bob, dave)}
    bob.remove_member("team", "alice")
    for account, letters in delayed.items():
        relay.put(account, letters)
    relay.settle(alice, bob, carol, dave)
    for account in (alice, bob, carol, dave):
        assert "make a new group" in notices(account, "group_split")[0]


@pytest.mark.slow
@pytest.mark.usefixtures("team")
def test_ordinary_changes_raise_no_alarm(relay, alice, bob, carol, dave):
    alice.make_admin("team", "bob")
    bob.add_member("team", "dave")
    bob.set_timer("+team", DAY)
    dave.send("+team", "hello")
    alice.remove_member("team", "dave")
    alice.leave_group("team")
    carol.send("+team", "bye")
    relay.settle(alice, bob, carol, dave)
    told = {event for a in (alice, bob, carol, dave) for event in events(a.history())}
    assert told == {"group_changed", "timer_changed"}


@pytest.mark.usefixtures("team")
def test_a_member_who_is_off_the_relay_fails_at_once_and_the_copy_disappears(relay, alice, bob):
    alice.set_timer("+team", 60)
    relay.remove("carol")
    message = alice.send("+team", "soon gone")
    assert message.recipients == {"bob": "sent", "carol": "failed"}
    assert (message.reasons, message.problems()) == ({"carol": "gone"}, {})
    relay.clock.now += 60
    assert alice.history(search="soon gone") == []


@pytest.mark.usefixtures("acquainted")
@pytest.mark.parametrize("online", [True, False])
def test_a_dropped_message_with_a_short_timer_is_sent_again_or_reported(relay, alice, bob, online):
    alice.set_timer("bob", 60)
    relay.settle(alice, bob)
    alice.send("bob", "brief")
    assert relay.take(bob)
    for seconds in (20, 200) if online else (200,):
        relay.clock.now += seconds
        relay.settle(alice, bob)
    assert alice.history(search="brief") == []
    assert (received(bob)[-1] == "brief", notices(alice, "not_delivered") == []) == (online, online)


@pytest.mark.usefixtures("acquainted")
def test_a_disappearing_message_still_waits_for_a_reader_who_is_away(relay, alice, bob):
    alice.set_timer("bob", 60)
    alice.send("bob", "brief")
    relay.clock.now += DAY
    alice.sync()
    assert relay.texts(bob) == ["brief"]
    relay.clock.now += DAY
    alice.sync()
    assert notices(alice, "not_delivered") == []


@pytest.mark.usefixtures("acquainted")
def test_a_relay_that_claims_to_hold_mail_for_ever_is_not_believed(relay, alice, bob, monkeypatch):
    def lie(request, send):
        if isinstance(request, calls.StillHeld):
            return replace(send(), held=[True] * len(request.deposits))
        return send()

    intercept(monkeypatch, lie)
    alice.send("bob", "dropped")
    assert relay.take(bob)
    relay.clock.now += 32 * DAY
    relay.settle(alice, bob)
    assert (received(bob)[-1], statuses(alice)[-1]) == ("dropped", "delivered")


def test_a_blob_that_the_relay_lost_fails_for_that_reason(relay, alice, bob):
    alice.send_file("bob", io.BytesIO(b"data"), name="f")
    relay.chunk_files()[0].unlink()
    relay.read(bob)
    alice.sync()
    assert "the relay lost the file" in str(alice.outbox()[0].problems()["bob"])


def test_what_cannot_go_for_the_relays_retention_has_failed(relay, alice, bob):
    relay.start("mailbox-envelopes=1", "blob-quota=1MiB")
    alice.send_many("bob", ["fills it", "stuck"])
    alice.send_file("bob", io.BytesIO(bytes(2**21)), name="f", compress=False)
    relay.clock.now += 31 * DAY
    alice.sync()
    ended = [(message.status, message.reasons["bob"]) for message in alice.outbox()[1:]]
    assert ended == [("failed", "mailbox_full"), ("failed", "quota_exceeded")]


@pytest.mark.usefixtures("acquainted")
def test_what_had_no_receipt_at_the_backup_ends_too(relay, alice, bob, tmp_path):
    bob.send("alice", "dropped")
    bob.send_file("alice", io.BytesIO(b"data"), name="f")
    assert relay.take(alice)
    bob.backup(tmp_path / "backup", "correct horse")
    bob = relay.restore(tmp_path / "backup", "restored")
    relay.settle(alice, bob)
    assert (received(alice), statuses(bob)) == (["dropped"], ["delivered", "sent"])
    relay.clock.now += 61 * DAY
    bob.sync()
    assert [m.reasons for m in bob.history() if m.kind == "file"] == [{"alice": "unconfirmed"}]


@pytest.mark.slow
@pytest.mark.usefixtures("acquainted")
def test_what_was_queued_on_a_lost_device_ends_on_the_one_that_it_linked(relay, alice, bob):
    relay.start("mailbox-envelopes=1")
    bob.send_many("alice", ["fills it", "stuck"])
    laptop = relay.link(bob, "laptop")
    assert statuses(laptop) == ["sent", "queued"]
    relay.clock.now += 61 * DAY
    laptop.sync()
    assert [m.reasons for m in laptop.history() if m.outgoing] == [{"alice": "unconfirmed"}] * 2


@pytest.mark.slow
@pytest.mark.usefixtures("acquainted")
def test_a_text_that_is_sent_again_does_not_return_to_the_device_that_wrote_it(relay, alice, bob):
    laptop = relay.link(bob, "laptop")
    laptop.send("alice", "unconfirmed")
    bob.sync()
    bob.backup(relay.folder / "backup", "correct horse")
    relay.settle(alice, laptop, bob)
    bob = relay.restore(relay.folder / "backup", "restored")
    relay.settle(alice, laptop, bob)
    assert statuses(laptop) == statuses(bob) == ["delivered"]
    assert received(alice) == ["unconfirmed"]


@pytest.mark.slow
@pytest.mark.usefixtures("team")
def test_a_flood_of_summaries_gets_a_bounded_answer(relay, alice, bob):
    for _ in range(100):
        forge(bob, ["alice"], Kind.SUMMARY, encode(Summary(me(bob).profile.encoded)))
    alice.sync()
    assert len(relay.take(bob)) <= 2 * 60


@pytest.mark.usefixtures("acquainted")
def test_each_message_from_a_folder_that_keeps_being_put_back_arrives(relay, alice, bob):
    alice = relay.copy_home(alice, "copy")
    for text in ("one", "two", "three"):
        alice = relay.put_back(alice, "copy")
        alice.send("bob", text)
    assert [message.text for message in relay.read(bob)] == ["one", "two", "three"]


def test_a_blocked_admin_cannot_bring_back_who_has_left(relay, alice, bob, carol):
    alice.create_group("team", ["bob", "carol"])
    bob.leave_group("team")
    bob.block("alice")
    relay.read(bob)
    alice.add_member("team", "bob")
    alice.send("+team", "you cannot leave")
    carol.send("+team", "is he back?")
    relay.settle(alice, bob, carol)
    assert ([group.joined for group in bob.groups()], relay.read(bob)) == ([False], [])


@pytest.mark.parametrize("has_left", [True, False])
def test_a_blocked_name_causes_no_notice_of_a_split(relay, alice, bob, carol, has_left):
    alice.create_group("team", ["bob", "carol"])
    relay.settle(alice, bob, carol)
    if has_left:
        bob.leave_group("team")
    bob.block("carol")
    relay.read(bob)
    true = carol._store.read().groups.by_alias("team").roster
    invented = true.merged([Seat("alice", bytes(32), 9, Role.GONE)])
    forge(carol, ["bob"], Kind.ROSTER, encode(invented), group=true.id, epoch=9)
    assert relay.read(bob) == []


@pytest.mark.slow
@pytest.mark.usefixtures("acquainted")
def test_what_a_linked_device_does_to_groups_and_timers_is_announced(relay, alice, bob, carol):
    laptop = relay.link(alice, "laptop")
    alice.create_group("team", ["bob"])
    alice.set_timer("bob", DAY)
    relay.settle(alice, laptop)
    relay.read(alice)
    changes = {
        "+team is now +old": lambda: laptop.rename_group("team", "old"),
        "made +team: alice, carol": lambda: laptop.create_group("team", ["carol"]),
        "added carol": lambda: laptop.add_member("old", "carol"),
        "turned disappearing messages off": lambda: laptop.set_timer("bob", 0),
    }
    for words, change in changes.items():
        change()
        [notice] = relay.read(alice)
        assert words in notice.text


@pytest.mark.slow
@pytest.mark.usefixtures("acquainted")
def test_a_snapshot_sets_no_timer_and_adds_no_group_in_silence(relay, alice, bob):
    laptop = relay.link(alice, "laptop")
    alice.set_timer("bob", DAY)
    relay.read(alice)
    forge(laptop, [], Kind.SNAPSHOT, encode(Snapshot(facts=[TIMER.fact(2**52, 0, scope="bob")])))
    assert (relay.read(alice), timer(alice, "bob")) == ([], DAY)
    forge(laptop, [], Kind.SNAPSHOT, encode(Snapshot(facts=[TIMER.fact(2**45, 0, scope="bob")])))
    assert (events(relay.read(alice)), timer(alice, "bob")) == (["timer_changed"], 0)
    bob.create_group("team", [])
    roster = bob._store.read().groups.by_alias("team").roster
    forge(laptop, [], Kind.SNAPSHOT, encode(Snapshot(groups=[("team", roster)])))
    assert events(relay.read(alice)) == ["group_changed"]


@pytest.mark.slow
@pytest.mark.usefixtures("team")
def test_a_newcomer_takes_a_timer_however_high_its_version(relay, alice, bob, dave):
    group = bytes.fromhex(alice.groups()[0].id)
    highest = encode([TIMER.fact(MAX_TIME + int(relay.clock.now * 1000), 5)])
    forge(bob, ["alice"], Kind.FACTS, highest, group=group, epoch=1)
    alice.set_timer("+team", DAY)
    relay.clock.now += 1
    alice.add_member("team", "dave")
    relay.settle(alice, dave)
    assert timer(dave, "+team") == DAY
    dave.set_timer("+team", 60)
    relay.settle(alice, dave)
    assert timer(alice, "+team") == 60


@pytest.mark.usefixtures("acquainted")
def test_a_restored_device_takes_its_contacts_timer_however_high(relay, alice, bob, save):
    bob, go_back = save(bob)
    forge(bob, ["alice"], Kind.FACTS, encode([TIMER.fact(MAX_TIME, DAY)]), to="alice")
    relay.settle(alice, bob)
    bob = go_back()
    relay.settle(alice, bob)
    assert timer(bob, "alice") == DAY


def test_a_summary_tells_only_of_what_its_recipient_shares(relay, alice, bob, carol):
    alice.set_timer("bob", DAY)
    alice.set_timer("carol", 60)
    alice.create_group("team", ["bob"])
    forge(carol, ["alice"], Kind.SUMMARY, encode(Summary(me(carol).profile.encoded)))
    alice.sync()
    contents = (decode(c, Content) for c in database(alice).column("SELECT content FROM outbox"))
    [told] = [decode(c.body, Summary) for c in contents if c.kind == Kind.SUMMARY]
    assert ([(f.scope, TIMER.value(f)) for f in told.facts], told.rosters) == ([("carol", 60)], [])
