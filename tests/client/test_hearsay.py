"""What a message that came by backfill can and cannot bring about."""

import pytest

from ecmsg.protocol.amendments import Original
from ecmsg.protocol.backfill import DELETED, Disputed, Given, Outdated, gist
from ecmsg.protocol.content import Kind
from ecmsg.protocol.encoding import decode, encode
from ecmsg.protocol.snapshot import Details, Mark
from tests.client.test_false_backfills import ID, give, in_team, key, quoting
from tests.client.watching import kinds_by, told, watch_contents
from tests.support.backfills import add_tom, make_team, recovered, said, say, secret_of, shown
from tests.support.world import forge


@pytest.fixture
def team(relay):
    return make_team(relay)


def outdate(author, holder, id_, version, **fields):
    body = encode(Outdated([(bytes.fromhex(id_), version)]))
    forge(author, [holder.name], Kind.OUTDATED, body, **fields or in_team(author))
    holder.sync()


def test_a_copy_keeps_only_the_labels_that_fit_it(team):
    alice, bob, tom = team
    give(
        alice,
        bob,
        quoting(
            tom, "a token's", b"a" * 16, sender="tom.ci", details=encode(Details(token_of="tom"))
        ),
        quoting(tom, "no token's", b"b" * 16, details=encode(Details(token_of="alice"))),
        quoting(tom, "passed on", b"c" * 16, details=encode(Details(forwarded=True))),
        quoting(tom, "plain", b"d" * 16),
    )
    assert {m.text: (m.token_of, m.forwarded) for m in bob.history() if m.backfilled_by} == {
        "a token's": ("tom", False),
        "no token's": (None, False),
        "passed on": (None, True),
        "plain": (None, False),
    }


def test_a_copy_comes_without_the_reactions_of_the_blocked(team):
    alice, bob, _ = team
    bob.block("tom")
    marks = [Mark("reaction", name, 1, "👍") for name in ("alice", "tom")]
    give(alice, bob, quoting(alice, marks=marks))
    assert shown(bob, ID.hex()).reactions == {"👍": ["alice"]}


def test_a_corrected_copy_keeps_its_place_unless_it_is_another_message(team):
    alice, bob, _ = team
    give(alice, bob, quoting(alice, "first"))
    cursor = shown(bob, ID.hex()).cursor
    give(alice, bob, quoting(alice, "second", edited=1))
    assert (shown(bob, ID.hex()).text, shown(bob, ID.hex()).cursor) == ("second", cursor)
    give(alice, bob, quoting(alice, "third", edited=2, time=9000))
    assert (shown(bob, ID.hex()).text, shown(bob, ID.hex()).time.timestamp()) == ("third", 9)


@pytest.mark.slow
def test_a_copy_never_replaces_what_was_written_on_this_device(relay, alice, bob):
    laptop = relay.link(alice, "laptop")
    sent = alice.send("bob", "as written")
    give(laptop, alice, quoting(alice, id_=bytes.fromhex(sent.id), edited=9), to="bob")
    assert (said(alice), shown(alice, sent.id).backfilled_by) == (["as written"], None)


def test_a_late_delete_is_announced_only_to_one_who_had_read_the_message(relay, team):
    alice, bob, _ = team
    read = say(relay, alice, "+team", "read")
    relay.read(bob)
    unread = say(relay, alice, "+team", "unread")
    give(alice, bob, quoting(alice, "given"))
    for id_ in (unread.id, ID.hex()):
        outdate(alice, bob, id_, DELETED)
        assert shown(bob, id_).deleted
    assert told(bob, "deleted") == []
    outdate(alice, bob, read.id, DELETED)
    assert told(bob, "deleted") == ["alice deleted a message."]


@pytest.mark.slow
def test_a_late_delete_of_our_own_is_not_announced_on_our_other_device(relay, alice, bob):
    laptop = relay.link(alice, "laptop")
    sent = alice.send("bob", "oops")
    laptop.sync()
    outdate(alice, laptop, sent.id, DELETED, to="bob")
    assert shown(laptop, sent.id).deleted
    assert told(laptop, "deleted") == []


def test_word_of_a_change_leaves_alone_what_it_is_not_about(relay, team):
    alice, bob, _ = team
    direct, shared = say(relay, alice, "bob", "direct"), say(relay, alice, "+team", "shared")
    give(alice, bob, quoting(alice, None, kind="file", name="plan.pdf", size=1))
    outdate(alice, bob, direct.id, DELETED)  # It is said in another conversation.
    outdate(alice, bob, shared.id, 7)  # The edit itself is on its way.
    outdate(alice, bob, ID.hex(), 7)  # A file has no edits.
    assert sorted(said(bob)) == ["direct", "plan.pdf", "shared"]
    assert not any(message.edited for message in bob.history())


def test_a_copy_is_deleted_by_its_author_from_any_conversation(team):
    alice, bob, _ = team
    give(alice, bob, quoting(alice))
    outdate(alice, bob, ID.hex(), DELETED, to="bob")
    assert shown(bob, ID.hex()).deleted


@pytest.mark.slow
def test_words_put_in_our_mouth_are_never_sent_on_as_ours(relay, team, monkeypatch):
    alice, bob, _ = team
    give(alice, bob, quoting(bob, "a lie", time=int(relay.clock.now * 1000), edited=1))
    made = watch_contents(monkeypatch)
    laptop = relay.link(bob, "laptop")
    relay.settle(bob, laptop)
    assert said(recovered(relay, alice, bob)) == []
    assert shown(laptop, ID.hex()).backfilled_by == "alice"
    assert not {Kind.EDIT, Kind.OUTDATED} & set(kinds_by(bob, made))


def test_a_dispute_over_an_unknown_message_is_taken_and_ignored(relay, team, monkeypatch):
    alice, bob, _ = team
    made = watch_contents(monkeypatch)
    forge(bob, ["alice"], Kind.DISPUTED, encode(Disputed([(ID, bytes(32))])), **in_team(bob))
    bob.send("+team", "next")
    assert relay.texts(alice) == ["next"]
    assert Kind.BACKFILL not in kinds_by(alice, made)


def test_two_givers_who_agree_do_not_trouble_the_author(relay, team, monkeypatch):
    alice, bob, tom = team
    eve = relay.register("eve")
    alice.add_member("team", "eve")
    alice.make_admin("team", "eve")
    relay.settle(*team, eve)
    add_tom(relay, team, history=None)
    eve.sync()
    made = watch_contents(monkeypatch)
    text, file = quoting(bob), quoting(bob, None, bytes(16), kind="file", name="a", size=1)
    for giver in (alice, eve):
        give(giver, tom, text, file)
    assert Kind.DISPUTED not in kinds_by(tom, made)
    give(eve, tom, quoting(bob, "another lie"))
    assert kinds_by(tom, made).count(Kind.DISPUTED) == 1


def test_an_author_who_has_left_is_not_told_of_a_backfill(relay, team):
    _, bob, tom = team
    say(relay, bob, "+team", "before leaving")
    bob.leave_group("team")
    add_tom(relay, team)
    assert said(tom) == ["before leaving"]
    assert told(bob, "backfill_given") == []


def test_a_claim_to_have_given_an_unknown_message_gets_nothing(relay, team):
    alice, bob, tom = team
    add_tom(relay, team, history=None)
    body = encode(Given("tom", key(tom), messages=[(ID, 0)]))
    forge(alice, ["bob"], Kind.GIVEN, body, **in_team(alice))
    alice.send("+team", "next")
    relay.settle(*team)
    assert said(bob) == said(tom) == ["next"]


def test_a_backfill_passes_on_labels_and_only_the_reactions_that_stand(relay, team):
    alice, bob, tom = team
    plain = say(relay, alice, "+team", "plain")
    forwarded = alice.forward(say(relay, alice, "bob", "passed on").id, "+team")
    bob.sync()
    bob.react(plain.id, "👍")
    bob.react(plain.id, None)
    alice.react(plain.id, "🎉")
    add_tom(relay, team)
    assert [shown(tom, m.id).forwarded for m in (plain, forwarded)] == [False, True]
    assert shown(tom, plain.id).reactions == {"🎉": ["alice"]}


def test_a_dispute_gets_no_text_of_another_conversation_nor_one_of_hearsay(
    relay, team, monkeypatch
):
    alice, bob, _ = team
    private = say(relay, bob, "tom", "private")
    give(alice, bob, quoting(bob, "a lie"))
    made = watch_contents(monkeypatch)
    for message in (private, shown(bob, ID.hex())):
        id_, time = bytes.fromhex(message.id), round(message.time.timestamp() * 1000)
        secret = secret_of(bob, message)
        guess = gist(Original(id_, "text", time, None), message.text, None, None, secret)
        forge(alice, ["bob"], Kind.DISPUTED, encode(Disputed([(id_, guess)])), **in_team(alice))
    bob.sync()
    assert Kind.BACKFILL not in kinds_by(bob, made)


def test_a_disputed_copy_of_an_outsiders_words_is_sent_to_nobody(relay, team, monkeypatch):
    alice, bob, tom = team
    eve = relay.register("eve")
    alice.add_member("team", "eve")
    alice.make_admin("team", "eve")
    relay.settle(*team, eve)
    made = watch_contents(monkeypatch)
    give(alice, bob, quoting(tom, "one"))
    give(eve, bob, quoting(tom, "another"))
    assert said(bob) == ["one"]
    assert Kind.DISPUTED not in kinds_by(bob, made)


def test_two_who_differ_in_their_own_conversation_raise_no_dispute(alice, bob, monkeypatch):
    made = watch_contents(monkeypatch)
    for text in ("one", "another"):
        give(alice, bob, quoting(alice, text, backfilled_by="bob"), to="bob")
    assert said(bob) == ["one"]
    assert Kind.DISPUTED not in kinds_by(bob, made)


def test_a_change_of_a_disappearing_message_is_not_told_to_a_later_member(relay, team, monkeypatch):
    alice = team[0]
    brief = say(relay, alice, "+team", "brief", expire=3600)
    lasting = say(relay, alice, "+team", "lasting")
    add_tom(relay, team, history=None)
    made = watch_contents(monkeypatch)
    for message in (brief, lasting):
        alice.edit(message.id, "changed")
    [word] = [content.body for _, content in made if content.kind == Kind.OUTDATED]
    assert [id_.hex() for id_, _ in decode(word, Outdated).messages] == [lasting.id]
