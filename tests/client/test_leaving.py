"""Somebody leaves the relay, or only seems to have."""

import asyncio
import io
import shutil

import pytest

from ecmsg.client import AsyncAccount, Departure, TokenSender, Warned
from ecmsg.errors import EcmsgError, InvalidInput, TryLater
from tests.support.world import DAY, events, received


@pytest.fixture
def heard():
    return []


@pytest.fixture
def alice(relay, heard):
    return relay.register("alice", listener=heard.append)


@pytest.fixture
def tom(relay, alice, bob, heard):
    """He is in +team with alice, its admin, and bob. Only alice has his card."""
    tom = relay.register("tom")
    alice.create_group("team", ["bob", "tom"])
    relay.settle(alice, bob, tom)
    heard.clear()
    return tom


def warnings(heard):
    return [event.event for event in heard if isinstance(event, Warned)]


def contact(account, name):
    return next(each for each in account.contacts() if each.name == name)


def lose_account(relay, name):
    """Leave the relay as a backup from before their registration would. They can come back."""
    relay.remove(name)
    relay.sql("DELETE FROM banned")


@pytest.mark.parametrize("sender", ["alice", "bob"])
def test_a_group_goes_on_with_one_notice(relay, alice, bob, tom, sender):
    writer, reader = (alice, bob) if sender == "alice" else (bob, alice)
    relay.remove("tom")
    sent = [writer.send("+team", "one"), writer.send("+team", "two")]
    sent.append(writer.send_file("+team", io.BytesIO(b"x" * 2**17), name="report"))
    writer.edit(sent[0].id, "first")
    writer.react(sent[1].id, "👍")
    writer.set_timer("+team", DAY)
    assert [(m.status, m.reasons, m.problems()) for m in sent] == [
        ("sent", {"tom": "gone"}, {})
    ] * 3
    assert relay.texts(reader) == ["first", "two"]
    relay.settle(reader, writer)
    assert [writer.wait_delivered(m, 0).status for m in sent] == ["delivered"] * 3
    assert (writer.outbox(), writer.status().failed, relay.chunk_files()) == ([], 0, [])
    told = events(writer.history())
    assert (told.count("gone"), told.count("not_delivered")) == (1, 0)


def test_only_the_send_that_finds_out_warns(relay, alice, tom, heard):
    relay.remove("tom")
    alice.send_many("+team", ["one", "two"])
    alice.send("+team", "three")
    assert warnings(heard) == ["gone"]


def test_the_next_login_finds_out_and_ends_the_mail_that_waited(relay, alice, bob, tom):
    to_group, direct = alice.send("+team", "for all"), alice.send("tom", "for him")
    relay.read(bob)
    relay.remove("tom")
    alice = relay.reopen(alice)
    alice.sync()
    assert contact(alice, "tom").gone
    assert alice.wait_delivered(to_group, 0).status == "delivered"
    assert [(m.id, m.reasons) for m in alice.outbox()] == [
        (direct.id, {"tom": "unknown_recipient"})
    ]


def test_somebody_who_unregisters_is_gone(relay, alice, tom):
    alice.send("tom", "hello")
    tom.unregister()
    alice = relay.reopen(alice)
    alice.sync()
    assert contact(alice, "tom").gone
    assert alice.groups()[0].members == ("alice", "bob")


def test_writing_to_them_alone_fails(relay, alice, tom):
    relay.remove("tom")
    attempts = (
        lambda: alice.send("tom", "before it is known"),
        lambda: alice.send("tom", "after"),
        lambda: alice.send_file("tom", io.BytesIO(b"x"), name="file"),
        lambda: alice.create_group("other", ["tom"]),
    )
    for attempt in attempts:
        with pytest.raises(InvalidInput) as caught:
            attempt()
        assert caught.value.code == "unknown_recipient"
    assert "has left" in str(caught.value)


def test_a_group_with_nobody_else_left_says_so(relay, alice, bob, tom, heard):
    relay.remove("tom")
    relay.remove("bob")
    assert alice.send("+team", "anybody?").reasons == {"bob": "gone", "tom": "gone"}
    assert (warnings(heard), alice.outbox()) == (["gone", "gone", "nobody_else"], [])


def test_the_relays_word_changes_no_trust_and_no_roster(relay, alice, tom):
    alice.verify("tom", tom.contact("alice").safety_number)
    [before] = alice.groups()
    relay.remove("tom")
    alice.send("+team", "missed")
    assert (contact(alice, "tom").trust, contact(alice, "tom").gone) == ("verified", True)
    assert (alice.groups(), alice.groups()[0].gone) == ([before], ("tom",))
    relay.sql("DELETE FROM banned")
    tom = relay.reopen(tom)
    tom.sync()
    assert alice.send("+team", "welcome back").reasons == {}
    assert (contact(alice, "tom").trust, contact(alice, "tom").gone) == ("verified", False)
    relay.settle(alice, tom)
    assert received(tom) == ["welcome back"]


def test_a_new_key_under_the_name_inherits_nothing(relay, alice, tom):
    alice.verify("tom", tom.contact("alice").safety_number)
    relay.remove("tom")
    alice.send("+team", "one")
    successor = relay.register("tom", home="successor")
    assert alice.send("+team", "two").reasons == {"tom": "key_changed"}
    assert (contact(alice, "tom").trust, contact(alice, "tom").gone) == ("changed", False)
    assert alice.trust("tom").trust == "unverified"
    alice.remove_from_all_groups("tom")
    assert alice.send("+team", "three").problems() == {}
    assert relay.texts(successor) == []


@pytest.mark.parametrize("sender", ["alice", "bob"])
def test_mail_waits_for_somebody_whom_the_relay_only_lacks(relay, alice, bob, tom, sender):
    writer = alice if sender == "alice" else bob
    lose_account(relay, "tom")
    sent = writer.send("+team", "kept")
    assert isinstance(sent.problems()["tom"], TryLater)
    relay.clock.now += 20 * DAY
    writer.sync()
    assert writer.groups()[0].gone == ()
    tom = relay.reopen(tom)
    relay.settle(tom, alice, bob)
    assert received(tom) == ["kept"]
    # A second absence is counted from its own start.
    relay.clock.now += 20 * DAY
    lose_account(relay, "tom")
    assert writer.send("+team", "kept too").recipients["tom"] == "queued"


def test_a_direct_message_waits_for_a_rebuilt_relay(relay, alice, tom):
    relay.stop()
    shutil.rmtree(relay.folder / "relay")
    relay.start()
    alice.set_relay(relay.address, new_pin=True)
    assert alice.send("tom", "kept").status == "queued"
    tom.set_relay(relay.address, new_pin=True)
    relay.settle(alice, tom)
    assert received(tom) == ["kept"]


@pytest.mark.parametrize("sender", ["alice", "bob"])
def test_one_who_never_comes_back_is_gone_after_the_retention(relay, alice, bob, tom, sender):
    writer = alice if sender == "alice" else bob
    lose_account(relay, "tom")
    writer.send("+team", "one")
    relay.clock.now += 31 * DAY
    assert writer.send("+team", "two").reasons == {"tom": "gone"}
    assert not any(message.problems() for message in writer.outbox())


@pytest.mark.parametrize("banned", [True, False])
def test_a_token_succeeds_only_if_they_are_gone_for_good(relay, alice, tom, banned):
    token = alice.create_token("ci", ["+team"]).token
    relay.remove("tom") if banned else lose_account(relay, "tom")
    with TokenSender(token, clock=relay.clock) as sender:
        sent = sender.send("+team", "disk full")
    expected = ("sent", [], "gone") if banned else ("failed", ["tom"], "unknown_recipient")
    assert (sent.status, list(sent.problems()), sent.reasons["tom"]) == expected


def test_mail_for_a_gone_member_does_not_hold_up_unregistering(relay, alice, bob, tom):
    relay.remove("tom")
    bob.send("+team", "goodbye", flush=False)
    assert bob.unregister()
    assert relay.texts(alice) == ["goodbye"]


@pytest.mark.parametrize("gone", ["admin", "heir"])
def test_nobody_leaves_a_group_to_somebody_who_is_gone(relay, alice, bob, tom, gone):
    if gone == "admin":
        alice.make_admin("team", "bob")
    relay.remove("bob")
    alice.send("+team", "hello")
    for leave in (lambda: alice.leave_group("team"), alice.unregister):
        with pytest.raises(InvalidInput, match="only admin"):
            leave()
    alice.make_admin("team", "tom")
    assert alice.unregister()


# Removing from all groups


@pytest.fixture
def groups(relay, alice, bob, tom):
    alice.create_group("ops", ["tom"])
    alice.make_admin("ops", "tom")
    alice.create_group("pair", ["bob"])
    bob.create_group("lunch", ["alice", "tom"])
    tom.create_group("chess", ["alice"])
    relay.settle(alice, bob, tom)


@pytest.mark.usefixtures("groups")
def test_removing_from_all_groups_says_what_is_left(relay, alice, bob, tom):
    token = tom.create_token("pager", ["+ops"]).token
    left_to = {"lunch": ("bob",), "chess": ()}
    done = alice.remove_from_all_groups(" Tom ")
    assert done == Departure("tom", ("ops", "team"), left_to, ("tom.pager",), on_relay=True)
    with TokenSender(token, clock=relay.clock) as sender, pytest.raises(EcmsgError, match="ended"):
        sender.send("+ops", "still here?")
    bob.sync()
    assert {g.name for g in bob.groups() if "tom" in g.members} == {"lunch"}
    assert alice.remove_from_all_groups("tom") == Departure("tom", (), left_to, (), on_relay=True)


@pytest.mark.usefixtures("groups")
def test_removing_after_the_operator_has(relay, alice, bob):
    relay.remove("tom")
    assert alice.remove_from_all_groups("tom").on_relay is False
    assert bob.remove_from_all_groups("tom").removed_from == ("lunch",)
    relay.settle(alice, bob)
    assert "not_delivered" not in events(alice.history() + bob.history())


def test_removing_while_the_relay_is_away(relay, alice, bob, tom):
    relay.stop()
    assert alice.remove_from_all_groups("tom") == Departure("tom", ("team",), {}, (), None)
    relay.start()
    relay.settle(alice, bob)
    assert bob.groups()[0].members == ("alice", "bob")


def test_removing_warns_if_the_name_has_a_new_owner(relay, alice, tom, heard):
    relay.remove("tom")
    relay.register("tom", home="successor")
    assert alice.remove_from_all_groups("tom").removed_from == ("team",)
    assert warnings(heard) == ["key_changed"]


@pytest.mark.parametrize("name", ["alice", "tmo", "+team"])
def test_removing_oneself_or_nobody_is_refused(alice, tom, name):
    with pytest.raises(InvalidInput):
        alice.remove_from_all_groups(name)
    assert alice.groups()[0].members == ("alice", "bob", "tom")


def test_removing_from_async_code(relay, alice, tom):
    async def remove():
        opening = AsyncAccount.open("alice", home=relay.home_of(alice), clock=relay.clock)
        async with await opening as account:
            return await account.remove_from_all_groups("tom")

    assert asyncio.run(remove()).removed_from == ("team",)


def test_block_doubts_only_a_name_that_means_nothing_here(alice, tom, heard):
    for name in ("tom", "tom.ci", "alice.ci", f"request-{alice.request().id}"):
        alice.block(name)
    assert warnings(heard) == []
    alice.block("tmo")
    assert warnings(heard) == ["not_a_contact"]
