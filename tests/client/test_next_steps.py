"""A refusal names its own cause and the next step, and a warning comes only when it is due."""

import io
import os
from datetime import UTC, datetime

import pytest

from ecmsg.client import Account
from ecmsg.client.models import Warned
from ecmsg.errors import EcmsgError, InvalidInput, RelayAway

EVER = datetime.fromtimestamp(1, UTC)


@pytest.fixture
def heard():
    return []


@pytest.fixture
def alice(relay, heard):
    def note(event):
        if isinstance(event, Warned) and event.event != "one_admin":
            heard.append(event)

    return relay.register("alice", listener=note)


def refusal(call, *arguments, **keywords):
    with pytest.raises(EcmsgError) as caught:
        call(*arguments, **keywords)
    return f"{caught.value}; {caught.value.hint}"


def test_a_backfill_of_no_shared_conversation_says_what_was_wrong(relay, alice, bob, carol):
    alice.create_group("team", ["carol"])
    alice.send("+team", "hello")
    alice.send("carol", "hello")

    def within(conversation):
        return refusal(alice.backfill, "bob", conversation=conversation)

    assert within("nobody").endswith("share no conversation nobody; leave out --in")
    assert within("carol").endswith("share no conversation carol; leave out --in")
    assert within("team").endswith("for your group, write +team")
    assert within("+team").endswith("ecmsg group add team bob --history all")
    assert alice.backfill("bob", conversation="bob") == []
    assert "no other device" in refusal(alice.backfill, "alice")
    alice.block("bob")
    assert "ecmsg unblock bob" in refusal(alice.backfill, "bob")


@pytest.mark.slow
def test_a_backfill_of_ones_own_devices_needs_a_conversation_that_exists(relay, alice):
    relay.link(alice, "laptop")
    assert "share no conversation nobody" in refusal(alice.backfill, "alice", conversation="nobody")


def test_only_the_key_that_wrote_a_message_changes_it(relay, alice, bob):
    ours, theirs = alice.send("bob", "mine"), bob.send("alice", "his")
    alice.sync()
    assert refusal(alice.edit, theirs.id, "no").startswith("bob wrote that message")
    alice.close()
    relay.remove("alice")
    alice = relay.register("alice", replace=True)
    for said in (refusal(alice.edit, ours.id, "no"), refusal(alice.delete, ours.id)):
        assert said.startswith("your earlier identity wrote that message")
    assert [m.text for m in alice.history("bob") if m.kind == "text"] == ["mine", "his"]


def test_a_deleted_message_can_only_be_unpinned(alice, bob):
    sent = alice.send("bob", "hello")
    alice.pin(sent.id)
    alice.delete(sent.id)
    for call, *rest in (alice.edit, "x"), (alice.react, "👍"), (alice.pin,), (alice.forward, "bob"):
        assert "that message was deleted" in refusal(call, sent.id, *rest)
    assert not alice.unpin(sent.id).pinned


def test_a_change_that_reaches_everybody_warns_of_nothing(relay, alice, bob, heard):
    alice.create_group("team", ["bob"])
    for to in ("bob", "+team"):
        sent = alice.send(to, "hello")
        alice.edit(sent.id, "hullo")
        alice.delete(sent.id)
        alice.delete(alice.send(to, "again").id, local=True)
    assert heard == []


@pytest.mark.parametrize("kind", ["share", "request"])
def test_revoking_takes_a_code_or_the_start_of_one_id(alice, kind):
    revoke, listed = getattr(alice, f"revoke_{kind}"), getattr(alice, f"{kind}s")
    first, second = (alice.share("x") if kind == "share" else alice.request() for _ in range(2))
    said = refusal(revoke, first.code[:-8])
    assert f"that is no {kind}'s id" in said and first.code[:-8] not in said
    assert revoke(first.code).id == first.id
    assert [each.id for each in listed()] == [second.id]
    assert revoke(f" {second.id[:12].upper()} ").id == second.id
    assert listed() == []


def test_blocking_a_request_warns_unless_it_is_ones_own(relay, alice, bob, heard):
    Account.put(alice.request().code, "spam", home=relay.folder / "visitor")
    Account.put(bob.request().code, "spam", home=relay.folder / "visitor")
    (ours,), (theirs,) = ([m for m in each.receive() if m.request] for each in (alice, bob))
    alice.block(ours.sender)
    assert heard == []
    alice.block(theirs.sender)
    assert [event.event for event in heard] == ["not_a_contact"]


def test_removing_somebody_who_shares_no_group_warns_of_no_new_key(alice, bob, heard):
    departure = alice.remove_from_all_groups("bob")
    assert (departure.removed_from, departure.left_to, departure.on_relay) == ((), {}, True)
    assert heard == []


def test_a_departure_names_the_tokens_that_end_with_it(relay, alice, bob, carol, heard):
    alice.create_group("team", ["bob", "carol"])
    alice.make_admin("team", "bob")
    bob.sync()
    bob.create_token("ci", ["+team"])
    alice.create_token("ci", ["+team"])
    assert alice.remove_from_all_groups("bob").ended_tokens == ("bob.ci",)
    assert heard == []
    assert [token.to for token in bob.tokens()] == [()]
    assert [token.to for token in alice.tokens()] == [("+team",)]


def test_adding_oneself_among_others_gives_only_them_the_past(relay, alice, bob):
    alice.create_group("team", [])
    alice.send("+team", "before")
    assert alice.add_members("team", ["alice", "bob"], history=EVER).members == ("alice", "bob")
    relay.settle(alice, bob)
    assert [m.text for m in bob.history("+team") if m.kind == "text"] == ["before"]


def test_unregistering_leaves_only_the_groups_that_one_is_still_in(relay, alice, bob, heard):
    bob.create_group("left", ["alice"])
    alice.create_group("kept", ["bob"])
    alice.leave_group("left")
    assert alice.unregister()
    assert [event.text for event in heard] == [
        "You were the only admin of +kept, so bob is now one."
    ]
    bob.sync()
    assert {(group.members, group.admins) for group in bob.groups()} == {(("bob",), ("bob",))}


def test_with_the_relay_away_only_known_people_are_added(relay, alice, bob, carol):
    alice.contact("bob")
    alice.create_group("team", [])
    relay.stop()
    with pytest.raises(RelayAway, match="carol's card is not known yet"):
        alice.add_members("team", ["bob", "carol"])
    assert "carol" in refusal(alice.backfill, "carol")
    assert alice.add_member("team", "bob").members == ("alice", "bob")
    relay.start()
    relay.settle(alice, bob)
    assert [group.members for group in bob.groups()] == [("alice", "bob")]


def test_a_text_that_is_cancelled_with_the_relay_away_is_withdrawn_later(relay, alice, bob, heard):
    sent = alice.send("bob", "oops")
    relay.stop()
    alice.cancel(sent.id)
    [warning] = heard
    assert warning.event == "relay_not_told" and "that text" in warning.text
    relay.start()
    alice.sync()
    assert relay.texts(bob) == []


def test_a_passphrase_is_remembered_only_if_there_is_one(alice):
    assert "has no passphrase" in refusal(alice.remember_passphrase, "anything")


def test_what_is_sent_is_checked_for_its_type(alice, bob, tmp_path):
    (path := tmp_path / "a.txt").write_text("a")
    for ids in ("ab", iter([1, 2])):
        with pytest.raises(InvalidInput):
            alice.send_files("bob", [path], text="caption", ids=ids)
    for stream in (object(), io.StringIO("a")):
        assert "not a binary stream" in refusal(alice.send_file, "bob", stream, name="a")
    assert alice.history() == []


def test_a_file_of_patterns_that_is_too_long_is_not_half_obeyed(alice, bob, tmp_path):
    (folder := tmp_path / "folder").mkdir()
    (folder / "secret").write_text("x")
    (patterns := tmp_path / "patterns").write_text("#" * 2**24 + "\nsecret\n")
    said = refusal(alice.send_file, "bob", folder, exclude_from=patterns)
    assert "is not a text of up to" in said
    assert alice.history() == []


@pytest.mark.parametrize("as_typed", [".", "whole"])
def test_a_path_to_the_folder_itself_or_above_leaves_out_nothing(
    relay, alice, bob, heard, tmp_path, monkeypatch, as_typed
):
    (folder := tmp_path / "project").mkdir()
    (folder / "kept").write_text("x")
    monkeypatch.chdir(folder)
    source = folder if as_typed == "whole" else as_typed
    alice.send_file("bob", source, exclude=[str(folder), str(tmp_path)])
    [got] = relay.read(bob)
    assert [path.name for path in got.path.iterdir()] == ["kept"]
    assert len(heard) == 1


def test_a_contact_is_post_quantum_only_once_they_have_answered(relay, alice, bob):
    assert not alice.contact("bob").post_quantum
    alice.send("bob", "hello")
    assert not alice.contact("bob").post_quantum
    relay.settle(bob, alice)
    assert alice.contact("bob").post_quantum


def test_a_tokens_number_cannot_be_verified(relay, alice, bob):
    Account.send_with_token(bob.create_token("ci", ["alice"]).token, "alice", "hello")
    alice.sync()
    number = alice.contact("bob.ci").safety_number
    assert "bob" in refusal(alice.verify, "bob.ci", number)
    assert alice.trust("bob.ci").trust == "unverified"


def test_a_text_that_was_deleted_unsent_is_not_withdrawn_twice(relay, alice, bob):
    sent = alice.send("bob", "oops")
    alice.delete(sent.id)
    before = relay.deposits()
    alice.cancel(sent.id)
    assert relay.deposits() == before


def test_an_unreadable_file_is_not_put_and_the_code_stays_good(relay, alice, tmp_path, monkeypatch):
    def lstat(path, **keywords):
        if os.fsdecode(path).endswith("locked"):
            raise PermissionError
        return real(path, **keywords)

    (folder := tmp_path / "scans").mkdir()
    (folder / "locked").write_text("x")
    code, real = alice.request().code, os.lstat
    monkeypatch.setattr(os, "lstat", lstat)
    said = refusal(Account.put, code, files=[folder], home=tmp_path / "visitor")
    assert "1 unreadable item, so nothing was sent. Skipped: locked" in said
    assert [request.state for request in alice.requests()] == ["active"]
