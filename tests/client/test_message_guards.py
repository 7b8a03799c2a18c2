"""Single guards on changes, files and deliveries, each from the side that ordinary mail misses."""

import io

import pytest
from msgspec.structs import replace

from ecmsg.client import Warned
from ecmsg.client.mail import repeating
from ecmsg.client.mail.arrival import Arrival
from ecmsg.client.mail.messages import amending, file, storing
from ecmsg.client.mail.outgoing import delivery, queueing
from ecmsg.client.store import contents
from ecmsg.protocol import calls
from ecmsg.protocol.amendments import Edit, Original, Reaction, Read
from ecmsg.protocol.content import Content, Kind, Ref
from ecmsg.protocol.encoding import decode, encode
from ecmsg.protocol.files import Offer, Preoffer
from tests.client.watching import ref_of, said, told
from tests.support.world import database, device_id, forge, intercept, me, received


def original(message, kind=None):
    return Original(bytes.fromhex(message.id), kind or message.kind, 0, None)


def send_file(account, to):
    return account.send_file(to, io.BytesIO(b"bytes"), name="file")


def content_of(account, message):
    [item] = account._store.read().outbox.items_of([message.cursor])
    return decode(contents.current(database(account), [item])[item], Content)


def marks(account):
    return database(account).value("SELECT COUNT(*) FROM marks")


# Edits and deletes


def test_an_edit_leaves_out_a_removed_member_and_says_so(relay, alice, bob):
    heard = []
    alice = relay.open("alice", listener=heard.append)
    alice.create_group("team", ["bob"])
    sent = alice.send("+team", "teh plan")
    alice.remove_member("team", "bob")
    alice.edit(sent.id, "the plan")
    assert any("bob, who is no longer in +team" in e.text for e in heard if isinstance(e, Warned))


def test_a_delete_goes_even_to_those_for_whom_the_message_was_called_off(relay, alice, bob):
    sent = alice.send("bob", "oops")
    with alice._store.write() as tx:
        delivery.fail(tx, tx.deliveries.routes(name="bob"), "cancelled")
    assert relay.texts(bob) == ["oops"]
    with alice._store.write() as tx:
        assert tx.messages.get(sent.cursor).reasons == {"bob": "cancelled"}
    relay.take(alice)
    alice.delete(sent.id)
    bob.sync()
    assert [message.deleted for message in said(bob)] == [True]


def test_a_change_must_fit_the_kind_of_its_message(alice, bob):
    sent = alice.send("bob", "stays")
    forge(alice, ["bob"], Kind.DELETE, encode(original(sent, "file")), to="bob")
    bob.sync()
    assert received(bob) == ["stays"]


def test_a_repeated_edit_of_an_unknown_message_brings_nothing(alice, bob):
    edit = Edit(Original(bytes(16), "text", 0, None), 1, "out of nowhere")
    forge(alice, ["bob"], Kind.EDIT, encode(edit), to="bob", repeat=True)
    bob.sync()
    assert bob.history() == []


@pytest.mark.slow
def test_an_edit_that_a_device_had_forgotten_is_passed_on(relay, alice, bob):
    laptop, sent = relay.link(alice, "laptop"), alice.send("bob", "teh plan")
    forge(laptop, [], Kind.EDIT, encode(Edit(original(sent), 1, "the plan")), to="bob", repeat=True)
    relay.settle(alice, bob)
    assert received(bob) == ["the plan"]


def test_a_forgotten_edit_in_a_group_that_we_have_left_goes_no_further(relay, alice, bob):
    bob.create_group("team", ["alice"])
    alice.sync()
    sent = alice.send("+team", "teh plan")
    alice.leave_group("team")
    repeat = Content(bytes(16), Kind.EDIT, 0, b"", repeat=True)
    with alice._store.write() as tx:
        before = tx.deliveries.routes()
        amending.pass_on_if_forgotten(tx, Arrival(tx.own, b"", repeat), sent)
        assert tx.deliveries.routes() == before


# Reactions and marks of reading


def test_a_later_reaction_wins_though_the_clock_has_gone_back(relay, alice, bob):
    sent = alice.send("bob", "hello")
    alice.react(sent.id, "🎉")
    relay.clock.now -= 5
    assert alice.react(sent.id, "🎈").reactions == {"🎈": ["alice"]}


def test_a_reaction_to_a_notice_or_a_deleted_message_or_in_words_is_not_kept(relay, alice, bob):
    deleted, kept = alice.send_many("bob", ["deleted", "kept"])
    alice.delete(deleted.id)
    alice.set_timer("bob", 3600)
    notice = Ref(bytes(32), bytes.fromhex(relay.read(bob)[-1].id))
    for ref, emoji in (ref_of(alice, deleted), "👍"), (notice, "👍"), (ref_of(alice, kept), "yes"):
        forge(alice, ["bob"], Kind.REACTION, encode(Reaction(ref, 1, emoji)), to="bob")
    bob.sync()
    assert marks(bob) == 0


def test_a_contact_can_mark_as_read_only_our_own_messages_that_we_have(relay, alice, bob):
    theirs, erased = alice.send("bob", "hers"), bob.send("alice", "his")
    bob.delete(erased.id, local=True)
    read = Read([ref_of(alice, theirs), ref_of(bob, erased)])
    forge(alice, ["bob"], Kind.READ, encode(read))
    bob.sync()
    assert marks(bob) == 0
    # It may be for a message that another of Bob's devices sent, and that has not come yet.
    forge(alice, ["bob"], Kind.READ, encode(Read([replace(ref_of(bob, erased), id=bytes(16))])))
    bob.sync()
    assert marks(bob) == 1


def test_reading_tells_of_messages_and_of_notices_about_them_but_receipts_only_messages(
    relay, alice, bob
):
    sent = alice.send("bob", "teh plan")
    relay.read(bob)
    alice.edit(sent.id, "the plan")
    alice.set_timer("bob", 3600)
    alice.send("bob", "next")
    bob.sync()
    with bob._store.write() as tx:
        marked = tx.messages.mark_read([message.cursor for message in bob.unread()])
    assert [sender for _, sender in marked] == [None, "alice"]


# Kinds of content


def test_only_texts_and_files_would_make_an_older_reader_speak_up(alice):
    with alice._store.write() as tx:
        loud = {kind for kind in Kind if not queueing.new_content(tx, kind, b"").silent}
    assert loud == {Kind.TEXT, Kind.FILE}


def test_a_silent_content_of_an_unknown_kind_leaves_no_notice(alice, bob):
    forge(alice, ["bob"], "hologram", b"", to="bob", silent=True)
    bob.sync()
    assert bob.history() == []


# Files


@pytest.fixture
def lost_offer(relay, alice, bob):
    """The content of a file from Alice whose chunks were gone when Bob came for them."""
    sent = send_file(alice, "bob")
    content = content_of(alice, sent)
    for chunk in relay.chunk_files():
        chunk.unlink()
    relay.read(bob)
    with alice._store.write() as tx:
        delivery.drop(tx, tx.outbox.items_of([sent.cursor]))
    return content


def test_a_new_offer_of_a_deleted_file_is_not_awaited(alice, bob, lost_offer):
    forge(alice, ["bob"], Kind.DELETE, encode(Original(lost_offer.id, "file", 0, None)), to="bob")
    again = replace(decode(lost_offer.body, Offer), blob=bytes(16))
    forge(alice, ["bob"], Kind.FILE, encode(again), id=lost_offer.id, to="bob")
    bob.sync()
    assert bob.waiting_files() == []


def test_an_offer_of_a_blob_that_is_known_to_be_lost_is_not_awaited_again(alice, bob, lost_offer):
    forge(alice, ["bob"], Kind.FILE, lost_offer.body, id=lost_offer.id, to="bob")
    bob.sync()
    assert bob.waiting_files() == []


@pytest.mark.slow
def test_only_its_senders_devices_withdraw_a_deleted_file(relay, alice, bob, monkeypatch):
    laptop, sent = relay.link(alice, "laptop"), send_file(alice, "bob")
    laptop.sync()
    bob.sync()
    laptop.delete(sent.id)
    assert relay.chunk_files() == []
    made = []
    intercept(monkeypatch, lambda request, send: made.append(type(request)) or send())
    bob.sync()
    assert calls.WithdrawBlobs not in made


@pytest.mark.slow
def test_saving_a_file_that_we_sent_or_have_not_seen_leaves_no_notice(relay, alice, bob):
    laptop, sent = relay.link(alice, "laptop"), send_file(alice, "bob")
    for account in (laptop, bob):
        account.sync()
        assert [message.path.exists() for message in account.fetch(sent.id, out=relay.out)] == [
            True
        ]
        assert told(account, "file_saved") == []


def test_a_saved_files_blob_is_not_recorded_as_lost(relay, alice, bob):
    send_file(alice, "bob")
    assert [message.path.read_bytes() for message in relay.read(bob)] == [b"bytes"]
    assert database(bob).query("SELECT * FROM lost_blobs") == []


def test_a_file_that_was_handed_over_unsaved_is_told_of_when_it_is_saved(relay, alice, bob):
    sent = send_file(alice, "bob")
    bob.sync()
    with bob._store.write() as tx:
        file.announce(tx, tx.messages.find(ref_of(alice, sent)), "offered_again")
    bob.fetch(sent.id, out=relay.out)
    assert len(told(bob, "file_saved")) == 1


def test_a_flood_of_preoffers_is_bounded(alice, bob):
    offer = decode(content_of(alice, send_file(alice, "bob")).body, Offer).as_preoffer()
    for number in range(1, 7):
        id_ = number.to_bytes(16)
        forge(
            alice, ["bob"], Kind.PREOFFER, encode(Preoffer(id_, replace(offer, blob=id_))), to="bob"
        )
    bob.sync()
    assert bob._store.read().transfers.count_preoffers(device_id(alice)) == 4


# Deliveries


@pytest.mark.parametrize(("replaced", "reason"), [(True, "old_key"), (False, "key_changed")])
def test_mail_for_a_key_that_is_not_the_pinned_one_fails(relay, alice, bob, replaced, reason):
    alice.contact("bob")
    other = me(relay.register("carol")).profile
    with alice._store.write() as tx:
        fields = {"fingerprint": other.card.fingerprint, "state": "former", "replaced": replaced}
        former = tx.peers.put(replace(tx.peers.pinned("bob"), profile=other, **fields))
        to = queueing.Destination("bob", {"bob": former.fingerprint}, {"to": "bob"})
        storing.add_outgoing(tx, to, Kind.TEXT, None, text="hello")
        delivery.address(tx)
    assert [message.reasons for message in alice.outbox()] == [{"bob": reason}]


@pytest.mark.parametrize(("reason", "edits_left"), [("cancelled", 0), ("no_receipt", 1)])
def test_only_a_cancel_takes_a_messages_edits_with_it(alice, bob, reason, edits_left):
    sent = alice.send("bob", "teh plan")
    alice.edit(sent.id, "the plan", flush=False)
    with alice._store.write() as tx:
        [item] = tx.outbox.items_of([sent.cursor])
        delivery.fail(tx, [(item, "bob")], reason)
        assert len(tx.deliveries.routes(name="bob")) == edits_left


@pytest.mark.parametrize(("by_timer", "word"), [(True, "disappearing"), (False, "erased")])
def test_a_message_that_has_gone_is_named_by_how_it_went(alice, bob, by_timer, word):
    sent = alice.send("bob", "hello")
    with alice._store.write() as tx:
        items = tx.outbox.items_of([sent.cursor])
        delivery.disappear(tx, [sent.cursor], by_timer=by_timer)
        assert [item.about.split()[1] for item in tx.outbox.items(items).values()] == [word]


@pytest.mark.parametrize(("reason", "notices"), [("no_receipt", 1), ("removed", 0)])
def test_a_change_that_failed_is_told_unless_its_recipient_was_removed(
    relay, alice, bob, acquainted, reason, notices
):
    alice.react(alice.history()[0].id, "👍", flush=False)
    with alice._store.write() as tx:
        delivery.fail(tx, tx.deliveries.routes(name="bob"), reason)
    assert len(told(alice, "not_delivered")) == notices


def test_a_key_never_gives_the_id_of_a_message_that_is_still_here(alice):
    with alice._store.write() as tx:
        to = queueing.to_person(tx, "bob")
        first, _ = storing.add_outgoing(tx, to, Kind.TEXT, "key", text="one")
        database(alice).query("UPDATE messages SET send_key = NULL")
        second, _ = storing.add_outgoing(tx, to, Kind.TEXT, "key", text="two")
        assert tx.messages.refs([first]) != tx.messages.refs([second])


def test_a_spare_copy_that_is_dropped_unsealed_leaves_a_gap_in_the_numbers(
    alice, bob, acquainted, monkeypatch
):
    device = device_id(bob)
    alice.send("bob", "spare", flush=False)
    with alice._store.write() as tx:
        delivery.address(tx)
        [copy], channel = tx.copies.next_batch([]), tx.channels.get(device)
        before = channel.state.next_sequence
        monkeypatch.setattr(tx.copies, "spare", lambda name: {device: {copy.n: False}})
        delivery.drop_spare_copies(tx)
        assert channel.state.next_sequence == before + 1


def test_an_envelope_that_comes_again_is_receipted_again(relay, alice, bob):
    alice.send("bob", "hello")
    letters = relay.take(bob)
    for _ in range(2):
        relay.take(alice)
        relay.put(bob, letters)
        bob.sync()
    alice.sync()
    assert [message.status for message in said(alice)] == ["delivered"]


def test_a_skipped_key_is_erased_once_nothing_is_missing(relay, alice, bob):
    def skipped_keys():
        [session] = bob._store.read().channels.get(device_id(alice)).sessions.values()
        return [len(skipped.key) for skipped in session.ratchet.skipped]

    alice.send("bob", "lost")
    alice.send("bob", "overtakes it")
    relay.put(bob, relay.take(bob)[1:])
    bob.sync()
    assert skipped_keys() == [32]
    relay.settle(alice, bob)
    assert (sorted(received(bob)), skipped_keys()) == (["lost", "overtakes it"], [0])


def test_an_observer_is_shown_the_opening_of_a_message(relay, alice, bob):
    traces, sent = [], alice.send("bob", "hello")
    relay.open("bob", observer=traces.append).sync()
    assert [trace.message_id for trace in traces] == [sent.id]


def test_a_batch_stops_growing_at_its_size(alice, bob):
    alice.contact("bob")
    for _ in range(3):
        alice.send("bob", "x" * (calls.BATCH_BYTES * 2 // 3), flush=False)
    with alice._store.write() as tx:
        delivery.address(tx)
        assert len(tx.copies.next_batch([])) == 2


def test_a_bare_packet_is_queued_once_and_is_not_kept_after_its_deposit(alice, bob, acquainted):
    with alice._store.write() as tx:
        tx.copies.add_bare_packet(device_id(bob))
        tx.copies.add_bare_packet(device_id(bob))
        assert len(tx.copies.next_batch([])) == 1
    alice.sync()
    assert database(alice).value("SELECT COUNT(*) FROM copies") == 0


@pytest.mark.slow
def test_only_the_backups_unconfirmed_texts_are_sent_again_and_only_once(relay, alice, bob, carol):
    alice.create_group("team", ["bob", "carol"])
    laptop = relay.link(alice, "laptop")
    sent = laptop.send("+team", "from the laptop")
    relay.settle(bob, laptop, alice)

    def resent(restored_at):
        with alice._store.write() as tx:
            tx.settings.restored_at = restored_at
            repeating.send_unconfirmed(tx)
            items = tx.outbox.items_of([tx.messages.find(ref_of(alice, sent))])
            return [item.deliveries.keys() - {"alice"} for item in tx.outbox.items(items).values()]

    assert resent(relay.clock() - 1) == []
    assert resent(relay.clock()) == [{"carol"}]
    assert resent(relay.clock()) == [{"carol"}]
