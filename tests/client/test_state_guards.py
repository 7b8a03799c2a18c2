"""Single guards on rosters, trust, catching up and the store, each from its rarer side."""

import pytest
from msgspec.structs import replace

from ecmsg.client.mail import facts, linking
from ecmsg.client.mail.catching_up import mark_restore, send_due
from ecmsg.client.mail.groups import leave, roster
from ecmsg.client.mail.groups.behind import tell_of_restore
from ecmsg.client.mail.outgoing import asking, queueing
from ecmsg.client.mail.people import profile, trust
from ecmsg.client.store import Damaged
from ecmsg.errors import EcmsgError, Malformed
from ecmsg.protocol import catching_up, envelope
from ecmsg.protocol.amendments import Edit, Original, Reaction
from ecmsg.protocol.channel import GRACE_SECONDS
from ecmsg.protocol.content import Content, Kind, Packet, Ref
from ecmsg.protocol.encoding import decode, encode
from ecmsg.protocol.facts import BLOCKED
from ecmsg.protocol.identity import Profile
from ecmsg.protocol.roster import Role, Roster, Seat, Taken
from ecmsg.protocol.summary import Summary
from tests.client.watching import kinds_by, said, told, watch_contents
from tests.protocol.parties import Party
from tests.support.world import DAY, database, device_id, events, forge, me

DAVE, ERIN = (Seat(name, name.encode() * 8, 1, Role.MEMBER) for name in ("dave", "erin"))
A_REACTION = encode(Reaction(Ref(bytes(32), bytes(16)), 1, "👍"))


@pytest.fixture
def team(relay, alice, bob):
    """The roster of a group of Alice, its admin, and Bob."""
    alice.create_group("team", ["bob"])
    relay.settle(bob, alice)
    return alice._store.read().groups.by_alias("team").roster


@pytest.fixture
def made(monkeypatch):
    return watch_contents(monkeypatch)


def removal(name, epoch):
    return Seat(name, bytes(32), epoch, Role.GONE)


# Rosters


def test_an_admin_leaves_with_a_roster_and_a_member_without(alice, bob, team, made):
    for account, kind in (bob, Kind.LEAVE), (alice, Kind.ROSTER):
        with account._store.write() as tx:
            leave.send(tx, tx.groups.by_id(team.id))
        assert kinds_by(account, made) == [kind]


def test_only_the_users_latest_change_of_each_seat_is_remembered(alice, team):
    with alice._store.write() as tx:
        for seat in (DAVE, ERIN, removal("dave", 9)):
            roster.change(tx, tx.groups.by_id(team.id), [seat])
        assert tx.groups.by_id(team.id).intents == [ERIN, removal("dave", 9)]


@pytest.mark.parametrize(
    ("theirs", "undone", "still_open"),
    [
        ([removal("alice", 9)], True, False),
        ([ERIN], False, True),
        ([removal("dave", 9)], False, False),
    ],
    ids=["our removal undoes it", "a crossing change does not", "a later change needs no word"],
)
def test_what_another_admins_roster_does_to_our_addition(alice, team, theirs, undone, still_open):
    with alice._store.write() as tx:
        roster.change(tx, tx.groups.by_id(team.id), [DAVE])
        group, offered = tx.groups.by_id(team.id), team.merged(theirs)
        roster.adopt(tx, group, Taken(group.roster.merged(theirs), None), "bob", offered)
        assert tx.groups.by_id(team.id).intents == [DAVE] * still_open
    assert ("change_undone" in events(alice.history())) == undone


def test_our_removal_undoes_no_change_of_our_own_seat(alice, team):
    with alice._store.write() as tx:
        group = replace(tx.groups.by_id(team.id), intents=[team.seat("alice")])
        offered = team.merged([removal("alice", 9)])
        roster.adopt(tx, group, Taken(offered, None), "bob", offered)
    assert told(alice, "change_undone") == []


def test_a_leave_which_brings_no_roster_undoes_no_change(alice, team):
    with alice._store.write() as tx:
        group = replace(tx.groups.by_id(team.id), intents=[DAVE])
        roster.adopt(tx, group, Taken(team.merged([removal("bob", 1)]), None), None, None)
        assert tx.groups.by_id(team.id).intents == [DAVE]


@pytest.mark.parametrize("pass_on", [True, False])
def test_a_roster_is_passed_on_only_when_the_rules_say_so(alice, team, made, pass_on):
    with alice._store.write() as tx:
        taken = Taken(team.merged([DAVE]), None, pass_on)
        roster.adopt(tx, tx.groups.by_id(team.id), taken, "bob", None)
    assert kinds_by(alice, made) == [Kind.ROSTER] * pass_on


def test_a_member_keeps_those_sealed_rosters_that_no_other_contains(alice, bob, team):
    def kept_after(*seats):
        fields = {"group": team.id, "signature": bytes(64)}
        forge(alice, ["bob"], Kind.ROSTER, encode(team.merged(seats)), **fields)
        bob.sync()
        sealed = bob._store.read().groups.signed_rosters(team.id, team.creator)
        return [list(decode(body, Roster).members)[2:] for body, _ in sealed]

    assert kept_after(DAVE) == [["dave"]]
    assert kept_after() == [["dave"]]
    assert kept_after(ERIN) == [["dave"], ["erin"]]


@pytest.mark.slow
def test_the_notice_of_a_new_group_says_who_made_it(relay, alice, bob):
    laptop = relay.link(alice, "laptop")
    alice.create_group("team", ["bob"])
    again = replace(
        alice._store.read().groups.by_alias("team").roster, nonce=bytes(16), title="old"
    )
    forge(alice, [], Kind.ROSTER, encode(again), group=again.id, repeat=True)
    laptop.sync()
    bob.sync()
    starts = [text.split(" +")[0] for each in (bob, laptop) for text in told(each, "group_changed")]
    assert starts == ["alice added you to", "Another of your devices made", "You are in"]


def test_a_topic_names_one_group_and_no_person(alice, bob, team):
    alice.create_group("side", ["bob"])
    tx = alice._store.read()
    for conversation in ("+team", "+side", "steam"):
        assert queueing.conversation_of(tx, queueing.topic_of(tx, conversation)) == conversation


# Catching up


@pytest.mark.parametrize(
    ("kind", "body", "asks"), [(Kind.TEXT, b"hello", True), (Kind.REACTION, A_REACTION, False)]
)
def test_a_text_under_another_roster_prompts_a_summary(alice, bob, team, made, kind, body, asks):
    forge(alice, ["bob"], kind, body, group=team.id, epoch=team.epoch, members=b"otherone")
    bob.sync()
    assert (Kind.SUMMARY in kinds_by(bob, made)) == asks


@pytest.mark.parametrize(("own", "seconds"), [(False, 5), (True, 0)])
def test_a_text_brings_its_conversations_timer_but_not_its_own(alice, bob, own, seconds):
    forge(alice, ["bob"], Kind.TEXT, b"hello", to="bob", timer=5, timer_version=2, own_timer=own)
    bob.sync()
    assert [each.timer for each in bob.conversations()] == [seconds]


def asked_by(account):
    """List the names for which the account has a summary on its way."""
    contents = database(account).query(
        "SELECT name, content FROM outbox JOIN deliveries ON content_id = outbox.id"
    )
    return {name for name, content in contents if decode(content, Content).kind == Kind.SUMMARY}


@pytest.mark.parametrize(
    ("reader", "kind", "epoch", "asked"),
    [
        ("bob", Kind.TEXT, 1, {"carol"}),
        ("bob", Kind.TEXT, 2, {"alice", "carol"}),
        ("alice", Kind.TEXT, 1, {"carol"}),
        ("alice", Kind.FACTS, 1, {"bob", "carol"}),
    ],
)
def test_who_is_asked_about_mail_under_another_roster(
    relay, alice, bob, carol, reader, kind, epoch, asked
):
    group = bytes.fromhex(alice.create_group("team", ["bob", "carol"]).id)
    relay.settle(bob, carol, alice)
    forge(carol, [reader], kind, encode([]), group=group, epoch=epoch, members=b"otherone")
    account = {"alice": alice, "bob": bob}[reader]
    account.sync()
    assert asked_by(account) == asked


@pytest.mark.slow
def test_a_restore_asks_everybody_but_the_members_of_a_group_that_was_left(
    relay, alice, bob, carol
):
    relay.register("dave")
    alice.create_group("team", ["bob", "carol"])
    alice.create_group("side", ["bob", "dave"])
    bob.sync()
    bob.leave_group("side")
    for account, asked, warned in (
        (bob, {"alice", "carol"}, 1),
        (alice, {"bob", "carol", "dave"}, 0),
    ):
        with account._store.write() as tx:
            if account is bob:
                tx.peers.delete("carol")
                tx.peers.delete("dave")
            mark_restore(tx)
            tell_of_restore(tx)
            send_due(tx)
        assert (asked_by(account), len(told(account, "group_behind"))) == (asked, warned)


@pytest.mark.slow
def test_a_removed_member_learns_of_the_removal_and_not_of_who_has_joined(
    relay, alice, bob, carol, team, made
):
    alice.remove_member("team", "bob")
    alice.add_member("team", "carol")
    made.clear()
    forge(bob, ["alice"], Kind.ROSTER, encode(team), group=team.id, repeat=True)
    alice.sync()
    rosters = [decode(c.body, Roster) for _, c in made if c.kind == Kind.ROSTER]
    assert [seat.name for seat in rosters[-1].seats] == ["alice", "bob"]


@pytest.mark.slow
def test_only_an_admins_mail_confirms_our_changes_while_there_is_another_admin(
    relay, alice, bob, carol
):
    alice.create_group("team", ["bob", "carol"])
    alice.make_admin("team", "bob")
    for sender, confirmed in ((carol, False), (bob, True)):
        sender.send("+team", "hello")
        alice.sync()
        assert (alice._store.read().groups.by_alias("team").intents == []) == confirmed


def test_a_blocked_members_summary_is_answered(relay, alice, bob, team, made):
    forge(bob, ["alice"], Kind.SUMMARY, encode(Summary(me(bob).profile.encoded)))
    letters = relay.take(alice)
    alice.block("bob")
    relay.put(alice, letters)
    alice.sync()
    assert Kind.ROSTER in kinds_by(alice, made)


def test_mail_from_a_later_epoch_is_told_of_once_the_mailbox_is_empty(alice, bob, team):
    forge(bob, ["alice"], Kind.TEXT, b"hello", group=team.id, epoch=9, members=b"otherone")
    alice.sync()
    assert ["bob knows of a change" in text for text in told(alice, "group_behind")] == [True]


def test_a_summary_shows_its_recipient_the_devices_that_it_has_removed(alice, made):
    bob, other = Party("bob"), Party("bob").me.profile
    with alice._store.write() as tx:
        trust.learn(tx, bob.me.profile)
        trust.learn(tx, Profile.issue("bob", bob.identity, 2, list(other.devices.values())))
        send_due(tx)
    [summary] = [decode(content.body, Summary) for _, content in made if content.kind == "summary"]
    assert [proof.verify(bob.me.profile.card) for proof in summary.removals] == [{bob.me.id}]


def test_a_used_number_prompts_a_summary_only_on_a_new_content(relay, alice, bob, made):
    alice.send("bob", "first")
    bob.sync()
    relay.take(alice)
    relay.clock.now += GRACE_SECONDS + 1
    alice.sync()  # It has no receipt, and is sent again.
    bob.sync()
    assert Kind.SUMMARY not in kinds_by(bob, made)
    relay.take(alice)
    with alice._store.write() as tx:
        channel = tx.channels.get(device_id(bob))
        channel.state = replace(channel.state, next_sequence=1)
    alice.send("bob", "under the same number")
    bob.sync()
    assert Kind.SUMMARY in kinds_by(bob, made)


def test_a_single_device_does_not_ask_itself(alice, made):
    with alice._store.write() as tx:
        asking.ask(tx, catching_up.RESTORED)
    alice.sync()
    assert made == []


@pytest.mark.parametrize(("reader", "advice"), [("bob", "Ask alice"), ("alice", "only admin here")])
def test_a_device_that_is_behind_is_told_who_can_help(alice, bob, team, reader, advice):
    sender, account = (alice, bob) if reader == "bob" else (bob, alice)
    forge(sender, [reader], Kind.TEXT, b"hello", group=team.id, epoch=9, members=b"otherone")
    account.sync()
    assert [advice in text for text in told(account, "group_behind")] == [True]


@pytest.mark.slow
def test_a_linked_device_takes_the_first_ones_restore_mark_and_mentions(relay, alice, bob):
    bob.send("alice", "for @alice")
    alice.send("bob", "from @alice")
    with alice._store.write() as tx:
        tx.settings.restore_mark = 7
    laptop = relay.link(alice, "laptop")
    assert laptop._store.read().settings.restore_mark == 7
    assert {m.text: m.mentioned for m in said(laptop)} == {"for @alice": True, "from @alice": False}


@pytest.mark.slow
@pytest.mark.parametrize(("gaps", "complete"), [((), True), (((1, 1),), False)])
def test_a_linked_history_is_complete_only_with_no_page_missing(relay, alice, gaps, complete):
    with relay.link(alice, "laptop")._store.write() as tx:
        channel = tx.channels.get(device_id(alice))
        channel.state, tx.settings.snapshot_complete = replace(channel.state, gaps=gaps), False
        linking.end_linking(tx)
        assert tx.settings.snapshot_complete == complete


def test_a_repeated_block_is_told_only_if_it_changes_something(alice):
    with alice._store.write() as tx:
        for version, blocked in enumerate([True, True, False], 1):
            facts.merge_own(tx, BLOCKED.fact(version, blocked, "bob"), facts.Source.LATE)
    starts = [text.split(",")[0] for text in told(alice, "caught_up")]
    assert starts == ["bob is blocked", "bob is not blocked"]


# Trust


def test_a_contacts_new_device_list_is_taken_without_the_relay(alice, bob, acquainted):
    tx = alice._store.read()
    newer = Profile.issue("alice", tx.identity_key, 2, list(tx.me.profile.devices.values()))
    forge(alice, ["bob"], Kind.PROFILE, newer.encoded)
    bob.sync()
    assert bob._store.read().peers.pinned("alice").profile.number == 2


def test_a_contact_cannot_hand_over_another_card_as_its_device_list(alice, bob):
    forge(alice, ["bob"], Kind.PROFILE, Party("carol").me.profile.encoded)
    bob.sync()
    assert [contact.name for contact in bob.contacts()] == ["alice"]


def test_an_older_device_list_does_not_replace_a_newer(alice):
    bob = Party("bob")
    newer = Profile.issue("bob", bob.identity, 2, list(bob.me.profile.devices.values()))
    with alice._store.write() as tx:
        trust.learn(tx, newer)
        assert trust.learn(tx, bob.me.profile).profile.number == 2


def test_a_new_device_list_is_sent_to_trusted_contacts_alone(alice):
    with alice._store.write() as tx:
        for party in Party("bob"), Party("carol", "P-192"):
            trust.learn(tx, party.me.profile)
        profile.send(tx)
        assert [name for _, name in tx.deliveries.routes()] == ["bob"]


def test_only_so_many_keys_may_claim_a_name(alice):
    with alice._store.write() as tx:
        for _ in range(9):
            trust.learn(tx, Party("bob").me.profile)
        with pytest.raises(Malformed, match="yet another key"):
            trust.learn(tx, Party("bob").me.profile)


def test_nothing_is_told_of_a_blocked_names_new_key_or_forged_envelope(relay, alice, bob):
    alice.contact("bob")
    alice.block("bob")
    with alice._store.write() as tx:
        trust.learn(tx, Party("bob").me.profile)
    relay.put(alice, [("bob", b"no envelope")])
    alice.sync()
    assert alice.history() == []


def test_a_new_device_is_told_of_only_for_the_pinned_key(alice):
    pinned, rival = Party("bob"), Party("bob")
    more = [*pinned.me.profile.devices.values(), *rival.me.profile.devices.values()]
    for party, notices in (pinned, 1), (rival, 1):
        with alice._store.write() as tx:
            tx.conversations.open("bob")
            trust.learn(tx, party.me.profile)
            trust.learn(tx, Profile.issue("bob", party.identity, 2, more))
        assert len(told(alice, "new_device")) == notices


def test_an_envelope_with_another_names_card_is_rejected(relay, alice, bob):
    alice.send("bob", "hello")
    relay.take(bob)
    with alice._store.write() as tx:
        [session] = tx.channels.get(device_id(bob)).sessions.values()
        carol = Party("carol").me
        posing = replace(carol, profile=replace(carol.profile, card=tx.card))
        _, sealed = envelope.seal(posing, session, encode(Packet()), tx.now)
    relay.put(bob, [("alice", sealed.wire)])
    assert events(relay.read(bob)) == ["envelope_rejected"]
    assert bob.contacts() == []


@pytest.mark.slow
def test_a_removed_devices_envelope_may_come_again(relay, alice):
    laptop = relay.link(alice, "laptop")
    laptop.send("alice", "a note")
    letters = relay.take(alice)
    relay.put(alice, letters)
    alice.remove_device(device_id(laptop).hex())
    relay.put(alice, letters)
    assert relay.texts(alice) == ["a note"]


# The store


def test_a_channel_that_was_only_looked_at_is_not_written(alice, bob, acquainted):
    device, before = device_id(bob), database(alice).value("SELECT total_changes()")
    with alice._store.write() as tx:
        tx.channels.get(device)
    assert database(alice).value("SELECT total_changes()") == before


@pytest.mark.parametrize(("gaps", "sessions"), [((), 1), (((1, 1),), 2)])
def test_a_superseded_session_is_erased_unless_mail_is_missing(
    relay, alice, bob, acquainted, gaps, sessions
):
    device = device_id(bob)
    with alice._store.write() as tx:
        channel = tx.channels.get(device)
        [session] = channel.sessions.values()
        channel.sessions[bytes(16)] = replace(session, id=bytes(16))
        channel.state = replace(channel.state, gaps=gaps)
    relay.clock.now += 20 * DAY
    with alice._store.write() as tx:
        tx.channels.forget(before=0)
    assert database(alice).value("SELECT COUNT(*) FROM sessions") == sessions


def test_an_earlier_version_of_a_held_message_is_not_held_too(alice, bob):
    text = Content(bytes(16), Kind.TEXT, 0, b"old")
    edit = Edit(Original(text.id, "text", 0, None), 1, "new")
    peer = bytes.fromhex(alice.contact("bob").fingerprint)
    with alice._store.write() as tx:
        for content in (Content(b"e" * 16, Kind.EDIT, 0, encode(edit)), text):
            tx.held.add(peer, device_id(bob), content, None)
        assert tx.held.quarantined("bob") == 1


def test_a_quote_says_whether_its_message_is_deleted(alice):
    first = alice.send("alice", "first")
    assert not alice.send("alice", "second", reply=first.id).quote.deleted
    alice.delete(first.id)
    assert alice.history()[-1].quote.deleted


def test_a_transaction_follows_a_new_device_list_and_names_a_missing_own_card(alice):
    with alice._store.write() as tx:
        devices = list(tx.me.profile.devices.values())
        trust.learn(tx, Profile.issue("alice", tx.identity_key, 2, devices))
        assert tx.me.profile.number == 2
        tx.peers.delete("alice")
    with pytest.raises(Damaged, match="own card"):
        me(alice)


def test_the_log_is_not_called_empty_while_another_reader_holds_it(relay, alice):
    other = database(relay.open("alice"))
    alice.send("alice", "a note")
    other.query("BEGIN")
    other.query("SELECT * FROM messages")
    alice.send("alice", "another")
    assert not alice._store.empty_log()
    other.query("COMMIT")
    assert alice._store.empty_log()


def test_the_outboxs_routes_are_narrowed_by_what_is_given(alice, bob):
    for name in ("alice", "bob"):
        alice.send(name, "hello", flush=False)
    assert [name for _, name in alice._store.read().deliveries.routes(name="bob")] == ["bob"]


def test_a_store_that_was_in_use_at_a_fork_bars_itself_alone(alice, bob, monkeypatch):
    monkeypatch.setattr("ecmsg.client.store.database._inherited", [database(alice)._connection()])
    assert bob.history() == []
    with pytest.raises(EcmsgError, match="was forked"):
        alice.history()
    monkeypatch.undo()


def test_closing_inside_a_transaction_is_no_crash(alice):
    with pytest.raises(EcmsgError, match="is closed"), database(alice).transaction():
        database(alice).close()


def test_a_closed_account_says_so(alice):
    alice.close()
    with pytest.raises(EcmsgError, match="is closed"):
        alice.history()
