"""Each change gives one notice, in words that say who made it and how, and a repeat gives none."""

import pytest
from msgspec.structs import replace

from ecmsg.protocol.amendments import Edit, Original, Reaction
from ecmsg.protocol.content import MAX_TEXT_SIZE, Kind, Ref
from ecmsg.protocol.encoding import MAX_COUNT, encode
from ecmsg.protocol.facts import GROUP_NAME, PINNED, TIMER, subject_of
from ecmsg.protocol.files import Offer
from ecmsg.protocol.roster import MAX_MEMBERS, Role, Roster, Seat
from ecmsg.protocol.snapshot import Snapshot
from ecmsg.protocol.vouching import Vouching
from tests.client.test_false_backfills import ID, in_team, key, quoting
from tests.support import record
from tests.support.world import forge, me


@pytest.fixture
def news(relay):
    return lambda account: [m.text for m in relay.read(account) if m.kind == "notice"]


def ref(author, message):
    return Ref(key(author), bytes.fromhex(message.id))


def test_a_timer_is_told_as_news_or_as_caught_up(alice, bob, news):
    for version, (seconds, is_late, told) in enumerate(
        [
            (60, False, ["alice set messages to disappear after 1 minute."]),
            (60, True, []),
            (60, False, ["alice set messages to disappear after 1 minute."]),
            (0, True, ["Messages here do not disappear, as alice has it."]),
            (60, True, ["Messages here disappear after 1 minute, as alice has it."]),
            (0, False, ["alice turned disappearing messages off."]),
        ],
        1,
    ):
        body = encode([TIMER.fact(version, seconds)])
        forge(alice, ["bob"], Kind.FACTS, body, to="bob", repeat=is_late)
        assert news(bob) == told


def test_a_pin_is_told_only_if_it_changes_something_that_can_be_read(relay, alice, bob, news):
    here, deleted = (alice.send("bob", text) for text in ("here", "deleted"))
    alice.delete(deleted.id)
    relay.read(bob)
    here, deleted = ref(alice, here), ref(alice, deleted)
    absent, other = Ref(key(alice), ID), Ref(key(alice), bytes(16))
    for version, (message, pinned, is_late, told) in enumerate(
        [
            (here, True, False, ["alice pinned a message."]),
            (here, True, False, []),
            (here, False, True, ["A message is unpinned, as alice has it."]),
            (deleted, True, False, []),
            (absent, True, False, ["alice pinned a message that is not on this device."]),
            (absent, False, False, []),
            (other, True, True, []),
        ],
        int(relay.clock() * 1000) + 1,
    ):
        body = encode([PINNED.fact(version, pinned, subject_of(message))])
        forge(alice, ["bob"], Kind.FACTS, body, to="bob", repeat=is_late)
        assert news(bob) == told


@pytest.mark.slow
def test_a_reaction_is_told_if_it_is_new_anothers_and_to_a_message_that_was_read(
    relay, alice, bob, news
):
    laptop = relay.link(bob, "laptop")
    news(bob)
    message = alice.send("bob", "text")
    alice.react(message.id, "🙂")
    assert news(bob) == []
    alice.react(message.id, "👍")
    assert news(bob) == ["alice reacted with 👍"]
    forge(alice, ["bob"], Kind.REACTION, encode(Reaction(ref(alice, message), 1, "🙂")), to="bob")
    laptop.react(message.id, "🙂")
    assert news(bob) == []
    alice.react(message.id, None)
    assert news(bob) == ["alice took back a reaction."]
    alice.delete(message.id)
    late = Reaction(ref(alice, message), MAX_COUNT, "👍")
    forge(alice, ["bob"], Kind.REACTION, encode(late), to="bob")
    assert news(bob) == ["alice deleted a message."]
    assert [each.reactions for each in bob.history() if each.deleted] == [{}]


def test_a_content_that_could_not_have_been_sent_changes_nothing(relay, alice, bob):
    text, deleted = (alice.send("bob", words) for words in ("text", "deleted"))
    alice.delete(deleted.id)
    relay.read(bob)
    before, (text_id, deleted_id) = bob.history(), (bytes.fromhex(m.id) for m in (text, deleted))
    offer = Offer(ID, bytes(32), "a", 1, bytes(32), False, False)
    too_long = "é" * (MAX_TEXT_SIZE // 2 + 1)
    for kind, body, fields in [
        (Kind.TEXT, too_long.encode(), {}),
        (Kind.EDIT, encode(Edit(Original(text_id, "text", 0, None), 1, too_long)), {}),
        (Kind.EDIT, encode(Edit(Original(ID, "file", 0, None), 1, "edited")), {}),
        (Kind.EDIT, encode(Edit(Original(deleted_id, "text", 0, None), MAX_COUNT, "back")), {}),
        (Kind.FILE, encode(offer), {"id": text_id}),
        (Kind.SENDING, b"", {}),
    ]:
        forge(alice, ["bob"], kind, body, to="bob", **fields)
    assert (relay.read(bob), bob.history()) == ([], before)


def test_a_roster_must_be_its_groups_and_within_the_limit(relay, alice, bob):
    def send(count, **fields):
        seats = [Seat("alice", key(alice), 1, Role.ADMIN), Seat("bob", key(bob), 1, Role.MEMBER)]
        seats += [Seat(f"n{n}", bytes(32), 1, Role.MEMBER) for n in range(count - 2)]
        roster = Roster(key(alice), ID, "team", seats)
        forge(alice, ["bob"], Kind.ROSTER, encode(roster), **{"group": roster.id} | fields)
        bob.sync()
        return [len(group.members) for group in bob.groups()]

    assert send(2, group=ID) == send(MAX_MEMBERS + 1) == []
    assert send(MAX_MEMBERS) == [MAX_MEMBERS]


def test_each_change_of_a_group_names_who_made_it(relay, alice, bob, carol, news):
    alice.create_group("team", ["bob"])
    assert news(bob) == ["alice added you to +team: alice, bob."]
    for change, told in [
        (lambda: alice.add_member("team", "carol"), "alice added carol."),
        (lambda: alice.make_admin("team", "carol"), "alice made carol an admin."),
        (lambda: carol.leave_group("team"), "carol left."),
        (lambda: alice.remove_member("team", "bob"), "alice removed bob."),
    ]:
        change()
        assert news(bob) == [told]


@pytest.mark.slow
def test_a_groups_new_name_follows_to_another_device_if_it_is_free_there(relay, alice, news):
    for name in "one", "two":
        alice.create_group(name, [])
    laptop = relay.link(alice, "laptop")
    news(laptop)
    alice.rename_group("one", "first")
    assert news(laptop) == ["+one is now +first, as another of your devices has it."]
    [two] = [group for group in alice.groups() if group.name == "two"]
    clash = GROUP_NAME.fact(1, "first", f"+{two.id}")
    record.append_as(relay, me(alice), record.fact_entry(clash))
    assert news(laptop) == []
    assert sorted(group.name for group in laptop.groups()) == ["first", "two"]


def test_a_new_group_takes_the_name_of_one_that_is_forgotten(relay, alice, bob):
    alice.create_group("team", ["bob"])
    bob.leave_group("team")
    bob.forget("+team")
    assert bob.create_group("team", []).admins == ("bob",)
    assert [group.name for group in bob.groups()] == ["team"]


@pytest.mark.slow
def test_past_messages_come_from_an_own_device_only_while_linking(relay, alice, bob):
    laptop = relay.link(alice, "laptop")
    past = replace(quoting(bob), conversation="bob", recipient="alice")
    for sender, reader in (alice, laptop), (laptop, alice):
        for page in Snapshot(messages=[past]), Snapshot(last=True, notify="off"):
            forge(sender, [], Kind.SNAPSHOT, encode(page))
        reader.sync()
        assert (reader.history("bob"), reader.config()["notify"]) == ([], "name")


def test_a_vouch_waits_for_its_roster_and_ends_with_the_seat(relay, alice, bob, carol):
    def vouched():
        bob.sync()
        return {
            contact.name: contact.vouched_by for contact in bob.contacts() if contact.vouched_by
        }

    dave = relay.register("dave")
    alice.create_group("team", ["bob", "dave"])
    for verified in alice, dave:
        bob.verify(verified.name, verified.contact("bob").safety_number)
    dave.sync()
    vouch, later = encode(Vouching([key(carol)])), in_team(alice) | {"epoch": 2}
    for sender in dave, alice:
        forge(sender, ["bob"], Kind.VOUCH, vouch, **later)
    assert vouched() == {}
    alice.add_member("team", "carol")
    assert (vouched(), bob.groups()[0].vouched) == ({"carol": "alice"}, ("carol",))
    bob.verify("carol", carol.contact("bob").safety_number)
    assert bob.groups()[0].vouched == ()
    alice.remove_member("team", "carol")
    assert vouched() == {}


@pytest.mark.slow
def test_a_new_device_is_told_of_unless_its_owner_is_blocked(relay, alice, bob, acquainted, news):
    relay.link(alice, "laptop")
    assert news(bob) == ["alice has a new device."]
    assert news(alice) == ["Your account has a new device."]
    bob.block("alice")
    relay.link(alice, "phone")
    assert (bob.contact("alice").devices, news(bob)) == (3, [])


def test_nobody_is_told_that_a_blocked_contact_has_gone(relay, alice, bob, carol, news):
    for name in "bob", "carol":
        alice.send(name, "hello")
    alice.block("carol")
    for name in "bob", "carol":
        relay.remove(name)
    assert news(relay.reopen(alice)) == [
        "The relay says that bob is gone, so they get no more mail."
    ]


def test_the_inviter_is_told_once_of_a_second_user(relay, alice, news):
    [invitation] = alice.invite()
    relay.join(invitation.code, "dave", name="dave")
    assert news(alice) == ["dave joined with your invitation for any name, which verifies nobody."]
    with pytest.raises(Exception, match="used already"):
        relay.join(invitation.code, "erin", name="erin")
    [told] = news(alice := relay.reopen(alice))
    assert "after dave, and was refused" in told
    assert news(relay.reopen(alice)) == []


def test_a_joiner_who_is_blocked_meanwhile_is_not_seated(relay, alice, bob):
    alice.create_group("team", [])
    [invitation] = alice.invite(["dave"], groups=["team"])
    relay.join(invitation.code, "dave")
    alice.block("dave")
    assert alice.groups()[0].members == ("alice",)


def test_a_read_receipt_is_for_another_persons_message_alone(relay, alice, bob):
    bob.set_config("read-receipts", "on")
    alice.set_timer("bob", 3600)
    alice.send("bob", "text")
    bob.send("bob", "a note")
    relay.read(bob)
    relay.settle(alice, bob)
    assert [each.read_by for each in alice.history() if each.kind == "text"] == [["bob"]]
    assert [each.read_by for each in bob.history("bob")] == [[]]


def test_an_edit_says_whom_it_will_not_reach(relay, bob, carol):
    told = []
    alice = relay.register("alice", listener=told.append)
    alice.create_group("team", ["bob", "carol"])
    message = alice.send("+team", "text")
    alice.remove_member("team", "carol")
    told.clear()
    alice.edit(message.id, "edited")
    alice.delete(message.id, local=True)
    assert [event.text for event in told] == [
        f"Your edit of message {message.id[:8]} does not go to carol, who is no longer in +team."
    ]
