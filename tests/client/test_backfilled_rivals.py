"""What holds when a backfill meets the true message, another backfill, a file or a correction."""

import io

import pytest
from msgspec.structs import replace

from ecmsg.protocol.amendments import Edit, Original
from ecmsg.protocol.backfill import DELETED, Given, Outdated, Page
from ecmsg.protocol.content import Kind
from ecmsg.protocol.encoding import encode
from ecmsg.protocol.files import Offer
from tests.client.test_false_backfills import ID, give, in_team, key, quoting
from tests.support.backfills import add_tom, make_team, said, say, secret_of, shown
from tests.support.world import events, forge

OFFER = Offer(bytes(16), bytes(32), "a.txt", 1, bytes(32), False, False, framed=True)
FILE = {"kind": "file", "text": None, "name": "a.txt", "size": 1}


@pytest.fixture
def team(relay):
    """Bob holds what the others give, and all three are members from the start."""
    people = [relay.register(name) for name in ("alice", "bob", "tom")]
    people[0].create_group("team", ["bob", "tom"])
    relay.settle(*people)
    return people


def tell(sender, reader, kind, body, **fields):
    forge(sender, [reader.name], kind, encode(body), **fields or in_team(sender))
    reader.sync()


def words(account):
    return [(m.text, m.backfilled_by) for m in account.history("+team") if m.kind == "text"]


def edit(version, text):
    return Edit(Original(ID, "text", 5, None), version, text)


def test_nothing_of_a_blocked_author_is_taken(team):
    alice, bob, tom = team
    bob.block("tom")
    give(alice, bob, quoting(tom), quoting(alice, "mine"))
    tell(alice, bob, Kind.BACKFILL, Page([quoting(tom, **FILE)], OFFER))
    assert (said(bob), bob.waiting_files()) == (["mine"], [])


def test_a_members_page_waits_for_the_roster_that_it_was_written_under(team):
    alice, bob, tom = team
    later = in_team(alice) | {"epoch": 9}
    give(tom, bob, quoting(tom), **later)
    give(alice, bob, quoting(alice, "an admin's"), **later)
    assert said(bob) == ["an admin's"]


def test_a_version_that_its_author_has_outdated_does_not_show(team):
    alice, bob, tom = team
    tell(tom, bob, Kind.OUTDATED, Outdated([(ID, 7), (bytes(16), DELETED)]))
    give(alice, bob, quoting(tom, "old", edited=6), quoting(tom, "deleted", bytes(16)))
    assert words(bob) == [("", "alice")]
    give(alice, bob, quoting(tom, "new", edited=7))
    tell(tom, bob, Kind.OUTDATED, Outdated([(ID, 7)]))
    assert words(bob) == [("new", "alice")]
    tell(tom, bob, Kind.OUTDATED, Outdated([(ID, DELETED)]))
    give(tom, bob, quoting(tom, "again", edited=8))
    assert shown(bob, ID.hex()).deleted


def test_only_a_backfilled_text_is_outdated(team):
    alice, bob, tom = team
    first_hand = tom.send("+team", "first-hand")
    give(alice, bob, quoting(tom, **FILE))
    tell(tom, bob, Kind.OUTDATED, Outdated([(ID, 7), (bytes.fromhex(first_hand.id), 7)]))
    file = shown(bob, ID.hex())
    assert (file.text, file.edited, words(bob)) == (None, False, [("first-hand", None)])


def test_the_authors_own_word_replaces_a_message_of_another_kind(team):
    alice, bob, tom = team
    give(alice, bob, quoting(tom, **FILE))
    give(tom, bob, quoting(tom, "the truth"))
    assert (said(bob), words(bob)) == (["the truth"], [("the truth", "tom")])


@pytest.mark.parametrize("is_edited", [False, True])
def test_the_true_message_keeps_only_its_authors_edit(team, is_edited):
    alice, bob, tom = team
    give(alice, bob, quoting(tom, "hearsay", edited=9))
    if is_edited:
        tell(tom, bob, Kind.EDIT, edit(3, "edited"))
        tell(tom, bob, Kind.EDIT, edit(2, "older"))
        assert words(bob) == [("edited", "alice")]
    forge(tom, ["bob"], Kind.TEXT, b"as sent", id=ID, **in_team(tom))
    bob.sync()
    assert words(bob) == [("edited" if is_edited else "as sent", None)]


def test_an_edit_that_is_older_than_its_authors_word_stays_out(team):
    alice, bob, tom = team
    give(alice, bob, quoting(tom))
    tell(tom, bob, Kind.OUTDATED, Outdated([(ID, 7)]))
    tell(tom, bob, Kind.EDIT, edit(6, "older"))
    assert words(bob) == [("", "alice")]


@pytest.mark.parametrize(
    ("offer", "message"),
    [
        (OFFER.as_preoffer(), FILE | {"name": ""}),
        (replace(OFFER, hash=b""), FILE),
        (replace(OFFER, name="other.exe"), FILE),
        (OFFER, {}),
    ],
)
def test_an_offer_must_be_of_its_message(team, offer, message):
    alice, bob, tom = team
    tell(alice, bob, Kind.BACKFILL, Page([quoting(tom, **message)], offer))
    assert (shown(bob, ID.hex()).waiting, bob.waiting_files()) == (False, [])


@pytest.mark.parametrize(("offerer", "is_taken"), [("giver", True), ("author", True), ("", False)])
def test_a_file_comes_from_its_author_or_from_whoever_gave_its_message(team, offerer, is_taken):
    alice, bob, tom = team
    file = quoting(tom if offerer else bob, **FILE)
    give(alice, bob, file)
    tell(alice if offerer == "giver" else tom, bob, Kind.BACKFILL, Page([file], OFFER))
    assert shown(bob, ID.hex()).waiting is is_taken


def test_a_backfill_brings_no_file_for_a_message_that_waits_or_has_gone(relay, team):
    _, bob, tom = team
    sent = [tom.send_file("+team", io.BytesIO(b"x"), name="a.txt") for _ in range(3)]
    tom.delete(sent[1].id)
    bob.delete(sent[2].id, local=True)
    for message in sent:
        page = Page([quoting(tom, id_=bytes.fromhex(message.id), **FILE)], OFFER)
        tell(tom, bob, Kind.BACKFILL, page)
    assert [message.path.read_bytes() for message in bob.fetch(out=relay.out)] == [b"x"]


def test_the_true_message_ends_the_download_of_a_false_file(team):
    alice, bob, tom = team
    tell(alice, bob, Kind.BACKFILL, Page([quoting(tom, **FILE)], OFFER))
    forge(tom, ["bob"], Kind.TEXT, b"as sent", id=ID, **in_team(tom))
    bob.sync()
    assert (words(bob), bob.waiting_files()) == ([("as sent", None)], [])


def test_only_in_a_group_is_a_backfill_announced(team):
    alice, bob, tom = team
    tell(tom, bob, Kind.GIVEN, Given("alice", key(alice)), to="bob")
    assert "backfill_given" not in events(bob.history())
    for since in 0, 60_000:
        tell(tom, bob, Kind.GIVEN, Given("alice", key(alice), since))
    assert [m.text for m in bob.history() if m.event == "backfill_given"] == [
        "tom gave alice the group's past messages.",
        "tom gave alice the group's past messages since 1970-01-01 00:01 UTC.",
    ]


@pytest.mark.parametrize("lie", [None, "another key", "no member", "another conversation", "epoch"])
def test_an_author_sends_its_edit_only_to_a_holder_who_may_have_the_message(relay, lie):
    alice, bob, tom = team = make_team(relay)
    message = say(relay, bob, "alice" if lie == "another conversation" else "+team", "secret")
    add_tom(relay, team, history=None)
    holder = "dave" if lie == "no member" else "tom"
    versions = [(bytes.fromhex(message.id), 0), (ID, 0)]
    given = Given(holder, key(alice if lie == "another key" else tom), messages=versions)
    tell(alice, bob, Kind.GIVEN, given, **in_team(alice) | ({"epoch": 9} if lie == "epoch" else {}))
    give(
        alice,
        tom,
        quoting(bob, "secret", bytes.fromhex(message.id), secret=secret_of(bob, message)),
    )
    bob.edit(message.id, "edited")
    tom.sync()
    assert ("edited" in said(tom)) is (lie is None)


@pytest.mark.slow
def test_a_group_that_one_has_left_is_given_to_ones_own_device(relay, team):
    alice, bob, _ = team
    say(relay, alice, "+team", "past")
    say(relay, bob, "bob", "a note")
    bob.leave_group("team")
    laptop = relay.link(bob, "laptop")
    note = quoting(bob, "an older note")
    give(bob, laptop, note, to="bob")
    give(bob, laptop, quoting(alice, "older", bytes(16)), **in_team(alice))
    assert (said(laptop, "+team"), shown(laptop, ID.hex()).outgoing) == (["older", "past"], False)
    bob.backfill("bob", conversation="+team")
    laptop.sync()
    [notice] = [message for message in laptop.history() if message.event == "backfilled"]
    assert notice.text.startswith("Another of your devices gave")
