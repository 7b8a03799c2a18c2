"""Only a device that has a message can read its edits, or confirm a guess of its text."""

import pytest
from msgspec.structs import replace

from ecmsg.client.mail.transit import applying
from ecmsg.protocol import catching_up
from ecmsg.protocol.amendments import Edit, Original, Wanted
from ecmsg.protocol.backfill import Disputed, gist
from ecmsg.protocol.content import Content, Kind
from ecmsg.protocol.encoding import decode, encode
from ecmsg.protocol.snapshot import Details, PastMessage
from tests.client.test_false_backfills import ID, give, in_team, quoting
from tests.client.watching import ref_of
from tests.support.backfills import add_tom, make_team, recovered, said, say, secret_of, shown
from tests.support.world import database, forge


@pytest.fixture
def team(relay):
    return make_team(relay)


@pytest.fixture
def decrypted(monkeypatch):
    """Gives the contents that an account has decrypted, as an altered client would see them."""
    found, real = [], applying.accept

    def accept(tx, arrival):
        found.append((tx.me.id.hex(), arrival.content))
        real(tx, arrival)

    def by(account):
        [device] = [device.id for device in account.devices() if device.current]
        return [content for reader, content in found if reader == device]

    monkeypatch.setattr(applying, "accept", accept)
    return by


def original_of(message):
    return Original(bytes.fromhex(message.id), "text", round(message.time.timestamp() * 1000), None)


def as_from_ecmsg_1(*accounts):
    for account in accounts:
        database(account).query("UPDATE messages SET secret = NULL")


def kept_edits(account):
    return database(account).value("SELECT COUNT(edit) FROM latest_versions")


def details_of(account, message):
    """Return its secret, the salt of its edit and the tag of its key."""
    sql = "SELECT secret, details FROM messages WHERE id = ?"
    [(secret, encoded)] = database(account).query(sql, bytes.fromhex(message.id))
    details = decode(encoded, Details) if encoded else Details()
    return secret, details.salt, details.keyed


def assert_unreadable(contents, kind):
    boxes = [decode(content.body, Edit) for content in contents if content.kind == kind]
    assert boxes and not any(edit.opened(None) for edit in boxes)
    assert b"hunter" not in encode(contents)
    assert not any(content.secret for content in contents)


@pytest.mark.parametrize("how", ["sent", "given"])
def test_a_recovery_code_opens_no_edit(relay, team, decrypted, how):
    alice, bob, tom = team
    if how == "sent":
        add_tom(relay, team)
    before, after = (say(relay, bob, "+team", text) for text in "ab")
    add_tom(relay, team)
    bob.edit(before.id, "hunter2")
    relay.settle(*team)
    thief = recovered(relay, tom, alice, bob)
    bob.edit(after.id, "hunter3")
    wanted = Wanted([ref_of(bob, before), ref_of(bob, after)])
    forge(thief, ["bob"], Kind.WANTED, encode(wanted), **in_team(thief))
    relay.settle(alice, bob, thief)
    assert_unreadable(decrypted(thief), Kind.EDIT)


def test_nor_an_edit_that_a_reader_returns(relay, alice, bob, decrypted):
    sent = alice.send("bob", "first")
    alice.edit(sent.id, "hunter2")
    relay.settle(alice, bob)
    thief = recovered(relay, alice, bob)
    forge(thief, ["bob"], Kind.WANTED, encode(Wanted([ref_of(thief, sent)])), to="bob")
    relay.settle(bob, thief)
    assert_unreadable(decrypted(thief), Kind.RETURNED)


@pytest.mark.parametrize("to", ["bob", "+team"])
def test_asking_earns_no_edit_of_a_message_that_was_not_for_the_asker(relay, team, decrypted, to):
    alice, _, tom = team
    sent = say(relay, alice, to, "first")
    as_from_ecmsg_1(alice)
    alice.edit(sent.id, "hunter2")
    add_tom(relay, team, history=None)
    forge(tom, ["alice", "bob"], Kind.WANTED, encode(Wanted([ref_of(alice, sent)])), **in_team(tom))
    relay.settle(*team)
    assert b"hunter" not in encode(decrypted(tom))


@pytest.mark.usefixtures("acquainted")
@pytest.mark.parametrize("order", [(2, 1, 0), (1, 2, 0), (2, 0, 1), (0, 2)])
def test_edits_hold_in_any_order_without_their_author(relay, alice, bob, order):
    sent = alice.send("bob", "first")
    for text in ("second", "third"):
        alice.edit(sent.id, text)
    letters = relay.take(bob)[-3:]
    for place in order:
        relay.put(bob, [letters[place]])
        bob.sync()
    assert (shown(bob, sent.id).text, shown(bob, sent.id).edited) == ("third", True)
    assert kept_edits(bob) == 0


@pytest.mark.usefixtures("acquainted")
@pytest.mark.parametrize("flaw", ["another conversation", "no text", "another secret"])
def test_an_unfit_edit_that_came_first_leaves_the_message_as_it_is(relay, alice, bob, flaw):
    alice.create_group("team", ["bob"])
    bob.sync()
    sent = alice.send("bob", "first")
    letters, secret = relay.take(bob), secret_of(alice, sent)
    edit = Edit(original_of(sent), 1, "" if flaw == "no text" else "second")
    body = encode(edit.sealed(bytes(16) if flaw == "another secret" else secret))
    where = in_team(alice) if flaw == "another conversation" else {"to": "bob"}
    forge(alice, ["bob"], Kind.EDIT, body, **where)
    bob.sync()
    relay.put(bob, letters)
    assert relay.texts(bob) == ["first"]


def test_a_message_from_ecmsg_1_is_still_edited(relay, alice, bob):
    sent = alice.send("bob", "first")
    relay.settle(alice, bob)
    as_from_ecmsg_1(alice, bob)
    alice.edit(sent.id, "second")
    assert relay.texts(bob) == ["second"]


def test_a_message_whose_id_was_repeated_after_a_loss_is_still_edited(relay, alice, bob, save):
    alice, go_back = save(alice)
    alice.send("bob", "first", id="K")
    relay.settle(alice, bob)
    alice = go_back()
    alice.edit(alice.send("bob", "first", id="K").id, "second")
    relay.settle(alice, bob)
    assert said(bob) == ["second"]


def test_a_delete_erases_the_secret(relay, alice, bob):
    alice.delete(alice.send("bob", "first").id)
    relay.settle(alice, bob)
    assert [database(a).value("SELECT COUNT(secret) FROM messages") for a in (alice, bob)] == [0, 0]


def test_a_false_secret_is_not_kept(relay, team):
    alice, bob, _ = team
    give(alice, bob, quoting(bob, secret=bytes(16)))
    assert secret_of(bob, shown(bob, ID.hex())) is None


@pytest.mark.parametrize("has_secret", [True, False], ids=["ecmsg 2", "ecmsg 1"])
def test_a_dispute_confirms_no_guess(relay, team, decrypted, has_secret):
    _, bob, tom = team
    message = say(relay, bob, "+team", "yes")
    if not has_secret:
        as_from_ecmsg_1(bob)
    add_tom(relay, team, history=None)
    guess = gist(original_of(message), "yes", None, None, None)
    body = encode(Disputed([(bytes.fromhex(message.id), guess)]))
    forge(tom, ["bob"], Kind.DISPUTED, body, **in_team(tom))
    relay.settle(*team)
    assert Kind.BACKFILL not in [content.kind for content in decrypted(tom)]


@pytest.mark.slow
def test_a_holder_gets_an_edit_that_is_too_old_to_be_repeated_unasked(
    relay, team, save, monkeypatch
):
    monkeypatch.setattr(catching_up, "MAX_REPEATED_CHANGES", 0)
    alice, bob, tom = team
    message = say(relay, bob, "+team", "first")
    add_tom(relay, team)
    tom, go_back = save(tom)
    bob.edit(message.id, "second")
    relay.settle(alice, bob, tom)
    relay.settle(tom := go_back(), alice, bob)
    assert said(tom) == ["second"]


def test_a_messages_secret_shows_in_no_repr():
    secret = b"s" * 16
    content = Content(ID, Kind.TEXT, 1, b"", secret=secret)
    past = PastMessage(ID, bytes(32), "bob", "bob", "alice", False, "text", 1, "received", False)
    assert "sss" not in repr([content, replace(past, secret=secret)])


def test_a_delete_leaves_nothing_that_confirms_a_guess_of_the_text(relay, alice, bob):
    sent = alice.send("bob", "first", id="key", expire=3600)
    alice.edit(sent.id, "hunter2")
    relay.settle(alice, bob)
    assert all(details_of(bob, sent))
    alice.delete(sent.id)
    relay.settle(alice, bob)
    assert details_of(alice, sent) == details_of(bob, sent) == (None, None, None)
