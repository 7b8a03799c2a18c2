"""Edits, deletes and reactions reach the right keys, outlast a restore, and leave no old text."""

import pytest

from ecmsg.client import Warned
from ecmsg.client.mail.outgoing import asking
from ecmsg.client.store.database import Database
from ecmsg.protocol.amendments import Edit, Original, Read
from ecmsg.protocol.catching_up import DIFFERS
from ecmsg.protocol.content import Content, Kind, Outcome, Ref
from ecmsg.protocol.encoding import decode, encode
from tests.support.world import DAY, database, events, forge, me, received

PASSPHRASE = "correct horse"


def said(account):
    return [message for message in account.history() if message.kind != "notice"]


def texts(account):
    return [message.text for message in said(account)]


def column(account, table, name):
    return repr(database(account).query(f"SELECT {name} FROM {table}"))


def new_owner(relay, name):
    relay.remove(name)
    return relay.register(name, home=f"new {name}")


# Who gets a change


@pytest.mark.usefixtures("acquainted")
@pytest.mark.parametrize("fate", ["delivered", "failed"])
@pytest.mark.parametrize("change", ["edit", "delete"])
def test_a_change_does_not_go_to_a_names_new_owner(relay, alice, bob, fate, change):
    heard = []
    alice = relay.open("alice", listener=heard.append)
    sent = alice.send("bob", "for the old bob", flush=fate == "delivered")
    relay.settle(bob)
    newcomer = new_owner(relay, "bob")
    alice.contact("bob")
    alice.trust("bob")
    assert said(alice)[-1].status == fate
    alice.edit(sent.id, "still for the old bob") if change == "edit" else alice.delete(sent.id)
    relay.settle(alice, newcomer)
    assert said(newcomer) == []
    assert any("does not go to bob" in e.text for e in heard if isinstance(e, Warned))


@pytest.mark.usefixtures("acquainted")
def test_an_edit_follows_a_message_that_was_retried_for_the_new_owner(relay, alice, bob):
    sent = alice.send("bob", "teh plan", flush=False)
    newcomer = new_owner(relay, "bob")
    alice.contact("bob")
    alice.trust("bob")
    alice.retry(sent.id)
    alice.edit(sent.id, "the plan")
    relay.settle(alice, newcomer)
    assert texts(newcomer) == ["the plan"]


def test_an_edit_does_not_go_to_whoever_takes_a_misspelt_name(relay, alice):
    sent = alice.send("bbo", "for bob", flush=False)
    alice.sync()
    stranger = relay.register("bbo")
    alice.edit(sent.id, "still for bob")
    relay.settle(alice, stranger)
    assert said(stranger) == []


@pytest.mark.slow
def test_a_linked_device_that_never_met_the_old_owner_edits_nothing_for_the_new(relay, alice, bob):
    laptop = relay.link(alice, "laptop")
    sent = alice.send("bob", "for the old bob")
    relay.settle(bob, alice, laptop)
    newcomer = new_owner(relay, "bob")
    laptop.edit(sent.id, "still for the old bob")
    relay.settle(laptop, newcomer)
    assert said(newcomer) == []


def test_a_message_from_an_earlier_release_is_not_changed_for_a_later_key(relay, alice, bob):
    sent = alice.send("bob", "for the old bob")
    relay.settle(bob, alice)
    database(alice).query("UPDATE deliveries SET fingerprint = NULL")  # As 1.1.0 stored it.
    alice.edit(sent.id, "mended")
    assert relay.texts(bob) == ["mended"]
    newcomer = new_owner(relay, "bob")
    alice.contact("bob")
    alice.trust("bob")
    alice.edit(sent.id, "still for the old bob")
    relay.settle(alice, newcomer)
    assert said(newcomer) == []


@pytest.mark.slow
@pytest.mark.parametrize("receipts_known", [True, False])
def test_a_linked_devices_edit_skips_who_joined_meanwhile(relay, alice, bob, carol, receipts_known):
    laptop = relay.link(alice, "laptop")
    bob.create_group("team", ["alice"])
    relay.settle(alice, bob, laptop)
    sent = alice.send("+team", "before carol", flush=False)
    bob.add_member("team", "carol")
    alice.sync()
    if receipts_known:
        relay.settle(bob, alice)
    laptop.edit(sent.id, "still before carol")
    relay.settle(alice, bob, carol, laptop)
    assert (texts(bob), texts(carol)) == (["still before carol"], [])
    assert said(laptop)[0].recipients == {"bob": "delivered"}


def test_a_change_counts_only_in_its_messages_conversation(relay, alice, bob):
    group = alice.create_group("team", ["bob"])
    sent = alice.send("+team", "for all to see")
    edit = Edit(Original(bytes.fromhex(sent.id), "text", 0, None), 1, "for bob alone")
    alice.make_admin("team", "bob")
    alice.leave_group(group.name)
    forge(alice, ["bob"], Kind.EDIT, encode(edit), to="bob")
    assert relay.texts(bob) == ["for all to see"]


def test_a_contact_neither_marks_mail_as_read_nor_says_how_ours_fared(relay, alice, bob, carol):
    incoming, outgoing = carol.send("alice", "unread"), alice.send("carol", "unconfirmed")
    ref = Ref(me(carol).profile.card.fingerprint, bytes.fromhex(incoming.id))
    forge(bob, ["alice"], Kind.READ, encode(Read([ref])))
    outcome = Outcome("carol", "delivered", [bytes.fromhex(outgoing.id)])
    forge(bob, ["alice"], Kind.OUTCOME, encode(outcome))
    assert relay.texts(alice) == ["unread"]
    assert (said(alice)[-1].status, column(alice, "marks", "name")) == ("sent", "[]")


# After a restore


@pytest.mark.slow
@pytest.mark.usefixtures("acquainted")
@pytest.mark.parametrize("linked", ["before the answer", "after the answer"])
def test_changes_hold_after_a_restore_and_on_a_new_device(relay, alice, bob, save, linked):
    deleted, edited = alice.send_many("bob", ["regretted", "teh plan"])
    relay.read(bob)
    relay.settle(alice, bob)
    bob, go_back = save(bob)
    alice.delete(deleted.id)
    alice.edit(edited.id, "the plan")
    alice.react(edited.id, "🎉")
    relay.settle(alice, bob)
    bob = go_back()
    if linked == "after the answer":
        relay.settle(alice, bob)
    laptop = relay.link(bob, "laptop")
    relay.settle(alice, bob, laptop)
    for device in (bob, laptop):
        assert texts(device) == ["hello", "", "the plan"]
        assert said(device)[-1].reactions == {"🎉": ["alice"]}


@pytest.mark.slow
@pytest.mark.usefixtures("acquainted")
def test_own_changes_and_erasures_come_back_from_another_device(relay, alice, bob, save):
    laptop = relay.link(bob, "laptop")
    bob.create_group("team", ["alice"])
    bob.create_group("work", ["alice"])
    erased, edited = alice.send("bob", "unwanted"), bob.send("+team", "typo")
    relay.settle(alice, bob, laptop)
    bob, go_back = save(bob)
    bob.edit(edited.id, "mended")
    bob.react(edited.id, "👍")
    bob.delete(erased.id, local=True)
    for old, new in (("team", "spare"), ("work", "team"), ("spare", "work")):
        bob.rename_group(old, new)
    bob.create_group("third", ["alice"])
    bob.rename_group("third", "family")
    relay.settle(alice, bob, laptop)
    bob = go_back()
    relay.settle(alice, bob, laptop)
    assert sorted(texts(bob)) == ["hello", "mended"]
    [message] = [m for m in said(bob) if m.text == "mended"]
    assert (message.conversation, message.reactions) == ("+work", {"👍": ["bob"]})
    assert [group.name for group in bob.groups()] == ["family", "team", "work"]


@pytest.mark.usefixtures("acquainted")
def test_a_repeated_change_brings_no_message_back(relay, alice, bob, save):
    bob, go_back = save(bob)
    edited, deleted = alice.send_many("bob", ["read once", "regretted"])
    alice.edit(edited.id, "read only once")
    alice.delete(deleted.id)
    relay.settle(bob, alice)
    bob = go_back()
    relay.settle(alice, bob)
    assert texts(bob) == ["hello"]


def test_changes_are_repeated_only_to_who_was_sent_them(relay, alice, bob, carol, save):
    alice.create_group("team", ["bob"])
    for to in ("bob", "+team"):
        alice.edit(alice.send(to, "private").id, "still private")
    alice.react(alice.send("bob", "private").id, "👍")
    alice.add_member("team", "carol")
    relay.settle(alice, bob, carol)
    carol, go_back = save(carol)
    carol.sync()
    carol = go_back()
    carol.sync()
    alice.sync()
    assert kinds_in_outbox(alice) - {Kind.ROSTER, Kind.OUTDATED} == {Kind.SUMMARY}


def kinds_in_outbox(account):
    contents = database(account).column("SELECT content FROM outbox")
    return {decode(content, Content).kind for content in contents}


@pytest.mark.usefixtures("acquainted")
def test_changes_are_repeated_once_however_many_they_are(relay, alice, bob, save, monkeypatch):
    monkeypatch.setattr("ecmsg.protocol.catching_up.MAX_REPEATED_CHANGES", 2)
    sent = alice.send_many("bob", ["a", "b", "c"])
    relay.settle(bob, alice)
    bob, go_back = save(bob)
    for message in sent:
        alice.edit(message.id, message.text.upper())
    relay.settle(bob, alice)
    bob = go_back()
    relay.settle(bob, alice)
    assert texts(bob) == ["hello", "A", "B", "C"]
    with bob._store.write() as tx:
        asking.ask(tx, DIFFERS, "alice")  # Another summary, with no new loss.
    bob.sync()
    alice.sync()
    assert kinds_in_outbox(alice) == {Kind.SUMMARY}


@pytest.mark.usefixtures("acquainted")
def test_what_was_queued_at_the_backup_goes_or_is_listed_as_failed(relay, alice, bob, tmp_path):
    edited, deleted = alice.send_many("bob", ["teh plan", "regretted"])
    relay.settle(bob, alice)
    alice.edit(edited.id, "the plan", flush=False)
    alice.react(edited.id, "🎉", flush=False)
    alice.delete(deleted.id, flush=False)
    queued = alice.send("bob", "qeued", flush=False)
    alice.edit(queued.id, "queued", flush=False)
    (path := tmp_path / "plans").write_text("plans")
    file = alice.send_file("bob", path, flush=False)
    alice.backup(tmp_path / "backup", PASSPHRASE)
    alice = relay.restore(tmp_path / "backup", "restored")
    relay.settle(alice, bob)
    assert texts(bob) == ["hello", "the plan", ""]
    assert said(bob)[1].reactions == {"🎉": ["alice"]}
    assert [(m.id, m.status) for m in alice.outbox()] == [(m.id, "failed") for m in (queued, file)]
    assert alice.status().failed == 2
    alice.retry(queued.id)
    alice.cancel(file.id)
    relay.settle(alice, bob)
    assert (received(bob)[-1], alice.outbox()) == ("queued", [])


@pytest.mark.slow
@pytest.mark.usefixtures("acquainted")
def test_a_text_that_was_queued_at_the_backup_reaches_own_devices(relay, alice, bob, tmp_path):
    laptop = relay.link(alice, "laptop")
    queued = alice.send("bob", "queued", flush=False)
    alice.backup(tmp_path / "backup", PASSPHRASE)
    alice = relay.restore(tmp_path / "backup", "restored")
    relay.settle(alice, bob, laptop)
    assert (said(laptop)[-1].text, said(laptop)[-1].status) == ("queued", "failed")
    alice.retry(queued.id)
    relay.settle(alice, bob, laptop)
    assert said(laptop)[-1].status == "delivered"


@pytest.mark.slow
@pytest.mark.usefixtures("acquainted")
@pytest.mark.parametrize("laptop_is", ["online", "away"])
def test_a_restore_asks_own_devices_before_it_sends_again(relay, alice, bob, tmp_path, laptop_is):
    laptop = relay.link(alice, "laptop")
    deleted, _ = alice.send_many("bob", ["regretted", "dropped"])
    alice.backup(tmp_path / "backup", PASSPHRASE)
    if laptop_is == "online":
        alice.delete(deleted.id)
        laptop.sync()
    relay.take(bob)
    alice = relay.restore(tmp_path / "backup", "restored")
    relay.settle(alice, bob)
    assert texts(bob) == ["hello"]
    if laptop_is == "online":
        relay.settle(alice, bob, laptop)
    else:
        relay.clock.now += DAY
        relay.settle(alice, bob)
    assert texts(bob) == ["hello", "" if laptop_is == "online" else "regretted", "dropped"]
    assert alice.outbox() == []


@pytest.mark.slow
@pytest.mark.parametrize("device", ["linked", "restored"])
def test_an_edit_brings_no_erased_message_to_a_new_device(relay, alice, bob, tmp_path, device):
    sent = alice.send("bob", "unwanted")
    relay.read(bob)
    bob.delete(sent.id, local=True)
    if device == "linked":
        new = relay.link(bob, "laptop")
    else:
        bob.backup(tmp_path / "backup", PASSPHRASE)
        new = relay.restore(tmp_path / "backup", "restored")
    alice.edit(sent.id, "still unwanted")
    relay.settle(alice, new)
    assert said(new) == []


@pytest.mark.slow
@pytest.mark.usefixtures("acquainted")
def test_a_delete_that_a_put_back_folder_forgot_follows_its_text(relay, alice, bob):
    laptop = relay.link(alice, "laptop")
    sent = alice.send("bob", "regretted", flush=False)
    alice = relay.copy_home(alice, "copy")
    alice.sync()
    alice.delete(sent.id)
    laptop.sync()
    relay.take(bob)
    alice = relay.put_back(alice, "copy")
    relay.settle(alice, bob, laptop)
    assert texts(bob) == texts(alice) == ["hello", ""]


# The old text goes


@pytest.mark.parametrize("order", [1, -1], ids=["in order", "reversed"])
@pytest.mark.parametrize("change", ["edit", "delete"])
def test_a_change_erases_the_text_that_waits_for_its_roster(relay, alice, bob, change, order):
    alice.create_group("team", ["bob"])
    alice.set_timer("+team", 3600)
    roster = relay.take(bob)
    sent = alice.send("+team", "hunter2")
    alice.edit(sent.id, "hunter3")
    alice.edit(sent.id, "mended") if change == "edit" else alice.delete(sent.id)
    relay.put(bob, relay.take(bob)[::order])
    bob.sync()
    assert "hunter" not in column(bob, "held", "content")
    relay.put(bob, roster)
    relay.settle(alice, bob)
    assert texts(bob) == ["mended" if change == "edit" else ""]


def test_a_delete_erases_the_text_that_waits_for_trust(relay, bob):
    weak = relay.register("weak", curve="P-192")
    sent = weak.send("bob", "hunter2")
    bob.sync()
    assert "hunter" in column(bob, "held", "content")
    weak.delete(sent.id)
    bob.sync()
    assert "hunter" not in column(bob, "held", "content")


@pytest.mark.usefixtures("acquainted")
@pytest.mark.parametrize("change", ["edit", "delete"])
def test_a_change_discards_the_envelope_that_was_sealed_and_not_sent(relay, alice, bob, change):
    relay.start("mailbox-envelopes=1")
    _, sent = alice.send_many("bob", ["fills it", "hunter2"])
    assert sent.status == "queued"
    if change == "edit":
        alice.edit(sent.id, "mended", flush=False)
    else:
        alice.delete(sent.id, flush=False)
    bob.sync()
    alice.sync()
    bob.sync()  # The mailbox had room for the message alone, so the change has yet to come.
    assert texts(bob)[-1] == ("mended" if change == "edit" else "")


def test_an_edit_that_comes_first_disappears_by_its_messages_timer(relay, alice, bob):
    alice.set_timer("bob", 60)
    relay.settle(bob, alice)
    sent = alice.send("bob", "burn this")
    delayed = relay.take(bob)
    alice.edit(sent.id, "burn that")
    assert relay.texts(bob) == []
    relay.put(bob, delayed)
    assert relay.texts(bob) == ["burn that"]
    relay.clock.now += 61
    assert said(bob) == []


def test_the_notice_of_an_edit_keeps_no_text_past_the_next_or_in_a_backup(
    relay, alice, bob, tmp_path
):
    sent = alice.send("bob", "first")
    relay.read(bob)
    for text in ("hunter2", "hunter3"):
        alice.edit(sent.id, text)
    bob.sync()
    assert "hunter2" not in column(bob, "messages", "text")
    assert events(relay.read(bob)) == ["edited"]
    bob.backup(tmp_path / "backup", PASSPHRASE)
    bob = relay.restore(tmp_path / "backup", "restored")
    alice.delete(sent.id)
    bob.sync()
    assert "hunter" not in column(bob, "messages", "text")


@pytest.mark.usefixtures("acquainted")
def test_an_edit_costs_the_same_however_many_wait_before_it(relay, alice, bob, monkeypatch):
    sent, queries, real = alice.send("bob", "first"), [], Database.query

    def counted(self, sql, *values, **options):
        queries.append(sql)
        return real(self, sql, *values, **options)

    monkeypatch.setattr(Database, "query", counted)
    costs = []
    for number in range(20):
        queries.clear()
        alice.edit(sent.id, f"hunter{number}", flush=False)
        costs.append(len(queries))
    assert costs[-1] <= costs[2]
    alice.edit(sent.id, "last")
    assert "hunter" not in column(alice, "outbox", "content")
    relay.settle(bob, alice)
    assert (texts(bob)[-1], events(bob.history()), kinds_in_outbox(alice)) == ("last", [], set())
