"""A giver who lies can only be seen to be quoting."""

import pytest
from msgspec.structs import replace

from ecmsg.protocol.backfill import DELETED, Given, Outdated, Page
from ecmsg.protocol.content import Kind
from ecmsg.protocol.encoding import MAX_COUNT, encode
from ecmsg.protocol.files import Offer
from ecmsg.protocol.snapshot import Details, Mark, PastMessage
from tests.support.backfills import add_tom, make_team, recovered, said, say, secret_of, shown
from tests.support.world import forge, me

ID = bytes(range(16))


@pytest.fixture
def team(relay):
    return make_team(relay)


def key(account):
    return me(account).profile.card.fingerprint


def quoting(author, text="a lie", id_=ID, **changes):
    heading = id_, key(author), "", author.name, "", False, "text", 5, "received", False
    return replace(PastMessage(*heading, text), **changes)


def in_team(account):
    [group] = account.groups()
    return {"group": bytes.fromhex(group.id), "epoch": group.epoch}


def give(giver, holder, *messages, **fields):
    page = encode(Page(list(messages)))
    forge(giver, [holder.name], Kind.BACKFILL, page, **fields or in_team(giver))
    holder.sync()


def test_it_is_marked_unverified_read_and_where_its_envelope_says(relay, team):
    alice, bob, tom = team
    bob.verify("tom", tom.contact("bob").safety_number)
    more = encode(Details(recipients={"tom": "delivered"}, from_author=True, saved=b"x"))
    changes = {"conversation": "tom", "unread": True, "backfilled_by": "tom", "details": more}
    changes |= {"cursor": 10**9, "send_key": "k", "path": b"/etc/passwd", "stands_before": 0}
    give(alice, bob, quoting(tom, **changes), quoting(bob, id_=bytes(16), **changes))
    planted = [m for m in bob.history() if m.kind == "text"]
    assert len(planted) == 2
    for message in planted:
        assert (message.conversation, message.backfilled_by) == ("+team", "alice")
        assert not (message.verified or message.unread or message.recipients or message.path)
        assert message.cursor < 100


@pytest.mark.parametrize(
    "changes",
    [
        {"kind": "notice"},
        {"deleted": True},
        {"text": ""},
        {"text": "x" * (2**20 + 1)},
        {"kind": "file"},
        {"sender": "tom"},
        {"marks": [Mark("reaction", "bob", 1, "no emoji")]},
    ],
)
def test_what_nobody_could_have_sent_is_refused(team, changes):
    alice, bob, _ = team
    give(alice, bob, quoting(alice, **changes))
    assert not [m for m in bob.history() if m.backfilled_by]


def test_a_third_person_has_no_place_between_two(team):
    alice, bob, tom = team
    give(alice, bob, quoting(tom), to="bob")
    give(alice, bob, quoting(alice), to="tom")
    give(tom, bob, quoting(tom), **in_team(bob))
    assert said(bob) == []


def test_a_stranger_cannot_backfill(relay, team):
    alice, bob, _ = team
    [invitation] = alice.invite(["eve"], guest=True)
    eve = relay.join(invitation.code, "eve")
    give(eve, bob, quoting(bob), to="bob")
    assert said(bob) == []


def test_the_holder_takes_nothing_from_before_its_seat_from_a_member(relay, team):
    alice, bob, tom = team
    add_tom(relay, team, history=None)
    give(bob, tom, quoting(alice))
    assert said(tom) == []


def test_an_author_believes_no_member_who_claims_to_have_given_too_much(relay, team):
    alice, bob, tom = team
    message = say(relay, alice, "+team", "early")
    add_tom(relay, team, history=None)
    given = Given("tom", key(tom), messages=[(bytes.fromhex(message.id), 0)])
    forge(bob, ["alice"], Kind.GIVEN, encode(given), **in_team(bob))
    alice.edit(message.id, "secret")
    relay.settle(*team)
    assert said(tom) == []


@pytest.mark.parametrize("kind", ["text", "file"])
def test_the_true_message_still_arrives_and_replaces_it(relay, team, tmp_path, kind):
    alice, bob, tom = team
    add_tom(relay, team, history=None)
    (path := tmp_path / "true").write_text("true")
    true = bob.send("+team", "true") if kind == "text" else bob.send_file("+team", path)
    letters = relay.take(tom)
    give(alice, tom, quoting(bob, id_=bytes.fromhex(true.id)))
    assert said(tom) == ["a lie"]
    relay.put(tom, letters)
    [handed] = [m for m in relay.read(tom) if m.kind != "notice"]
    assert (handed.id, handed.backfilled_by, said(tom)) == (true.id, None, ["true"])
    give(alice, tom, quoting(bob, id_=bytes.fromhex(true.id), edited=9))
    assert said(tom) == ["true"]


@pytest.mark.parametrize("has_secret", [True, False])
def test_no_made_up_version_keeps_an_edit_or_a_reaction_out(relay, team, has_secret):
    alice, bob, tom = team
    add_tom(relay, team, history=None)
    true = say(relay, bob, "+team", "true")
    relay.settle(*team)
    tom = recovered(relay, tom, alice, bob)
    marks = [Mark("reaction", name, MAX_COUNT, "👎") for name in ("bob", "tom")]
    secret = secret_of(alice, true) if has_secret else None
    lie = quoting(bob, id_=bytes.fromhex(true.id), edited=MAX_COUNT, secret=secret)
    give(alice, tom, replace(lie, marks=marks))
    bob.edit(true.id, "edited")
    bob.react(true.id, "👍")
    tom.react(true.id, "👍")
    give(alice, tom, lie)
    held = shown(tom, true.id)
    assert (held.text, held.reactions) == ("edited" if has_secret else "", {"👍": ["bob", "tom"]})


def test_a_false_kind_keeps_no_delete_out(relay, team):
    alice, bob, tom = team
    add_tom(relay, team, history=None)
    true = say(relay, bob, "+team", "true")
    relay.settle(*team)
    tom = recovered(relay, tom, alice, bob)
    give(alice, tom, quoting(bob, id_=bytes.fromhex(true.id), kind="file", name="a", size=1))
    bob.delete(true.id)
    tom.sync()
    assert shown(tom, true.id).deleted


def test_one_giver_cannot_overwrite_or_outdate_anothers_word(relay, team):
    alice, bob, tom = team
    message = say(relay, alice, "+team", "true")
    alice.make_admin("team", "bob")
    add_tom(relay, team)
    id_ = bytes.fromhex(message.id)
    give(bob, tom, quoting(alice, id_=id_, edited=9))
    forge(bob, ["tom"], Kind.OUTDATED, encode(Outdated([(id_, DELETED)])), **in_team(bob))
    tom.sync()
    assert (said(tom), shown(tom, message.id).backfilled_by) == (["true"], "alice")


def test_no_other_file_takes_the_place_of_one_that_came_first_hand(relay, team, tmp_path):
    alice, bob, tom = team
    add_tom(relay, team, history=None)
    (tmp_path / "plan").write_text("true")
    true = bob.send_file("+team", tmp_path / "plan")
    relay.read(tom)[-1].path.unlink()
    message = quoting(bob, None, bytes.fromhex(true.id), kind="file", name="plan", size=4)
    offer = Offer(ID, bytes(32), "plan", 4, bytes(32), False, False, framed=True)
    forge(alice, ["tom"], Kind.BACKFILL, encode(Page([message], offer)), **in_team(alice))
    tom.sync()
    assert not tom.waiting_files()
    alice.fetch(out=tmp_path / "alices")
    alice.backfill("tom", files=True)
    assert tom.fetch(true.id, out=tmp_path / "again")[0].path.read_text() == "true"


@pytest.mark.slow
def test_words_put_in_our_mouth_never_leave_as_our_own(relay, team):
    alice, bob, tom = team
    true = say(relay, bob, "+team", "true")
    alice.make_admin("team", "bob")
    add_tom(relay, team)
    bob = recovered(relay, bob, alice, tom)
    give(alice, bob, quoting(bob, id_=bytes.fromhex(true.id), edited=MAX_COUNT))
    laptop = relay.link(bob, "laptop")
    bob.backfill("tom")
    relay.settle(alice, bob, tom, laptop)
    assert said(alice) == said(tom) == ["true"]
    assert shown(laptop, true.id).backfilled_by == "alice"
