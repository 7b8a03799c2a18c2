"""Several contents in one envelope."""

import io

import pytest

from ecmsg.errors import RelayAway
from ecmsg.protocol import calls
from ecmsg.protocol.content import MAX_CONTENTS
from tests.support.world import events, intercept, received, statuses

TEXTS = ["one", "two", "three"]


def weights(relay):
    return [weight for (weight,) in relay.sql("SELECT weight FROM envelopes ORDER BY position")]


def sealed_but_not_deposited(monkeypatch, account, texts, **options):
    def cut(request, send):
        if isinstance(request, calls.Deposit):
            raise RelayAway("cut")
        return send()

    with monkeypatch.context() as patch:
        intercept(patch, cut)
        return account.send_many("bob", texts, **options)


def test_a_burst_leaves_together_and_in_order(relay, alice, bob):
    texts = [str(number) for number in range(MAX_CONTENTS + 1)]
    alice.send_many("bob", texts)
    assert weights(relay) == [MAX_CONTENTS, 1]
    assert relay.texts(bob) == texts
    alice.sync()
    assert set(statuses(alice)) == {"delivered"}
    assert relay.sql("SELECT SUM(envelopes), SUM(size) FROM waiting") == [(0, 0)]


def test_each_member_gets_one_envelope(relay, alice, bob, carol):
    alice.create_group("team", ["bob", "carol"])
    relay.settle(alice, bob, carol)
    alice.send_many("+team", TEXTS)
    assert weights(relay) == [3, 3]


def test_long_texts_and_files_go_alone_and_keep_their_places(relay, alice, bob):
    alice.send_file("bob", io.BytesIO(b"data"), name="f", flush=False)
    alice.send_many("bob", ["a", "b", "x" * 2**16, "c", "d"])
    assert weights(relay) == [2, 1, 2, 1]
    assert [(m.text or m.name)[0] for m in relay.read(bob)] == [*"abxcdf"]


def test_a_lost_envelope_brings_all_of_its_contents_again(relay, alice, bob):
    alice.send_many("bob", TEXTS)
    relay.take(bob)
    alice.send("bob", "four")
    relay.settle(alice, bob)
    assert sorted(received(bob)) == sorted([*TEXTS, "four"])


def test_an_envelope_that_comes_twice_is_answered_twice_and_shown_once(relay, alice, bob):
    alice.send_many("bob", TEXTS)
    relay.put(bob, letters := relay.take(bob))
    assert relay.texts(bob) == TEXTS
    relay.take(alice)
    relay.put(bob, letters)
    assert relay.texts(bob) == []
    alice.sync()
    assert statuses(alice) == ["delivered"] * 3


def test_an_envelope_whose_verdict_was_lost_is_deposited_once(relay, alice, bob, monkeypatch):
    def lose_the_reply(request, send):
        reply = send()
        if isinstance(request, calls.Deposit):
            raise RelayAway("cut")
        return reply

    with monkeypatch.context() as patch:
        intercept(patch, lose_the_reply)
        alice.send_many("bob", TEXTS)
    alice.sync()
    assert (weights(relay), statuses(alice)) == ([3], ["sent"] * 3)


@pytest.mark.parametrize("place", [0, 1])
@pytest.mark.parametrize("how", ["cancel", "delete"])
def test_a_sealed_envelope_does_not_take_along_what_was_withdrawn(
    relay, alice, bob, monkeypatch, how, place
):
    queued = sealed_but_not_deposited(monkeypatch, alice, TEXTS)
    getattr(alice, how)(queued[place].id)
    alice.sync()
    bob.sync()
    shown = [message.text for message in bob.history() if message.kind == "text" and message.text]
    assert shown == [text for text in TEXTS if text != TEXTS[place]]


def test_a_mailbox_takes_as_many_messages_as_its_limit_says(relay, alice, bob):
    relay.start("mailbox-envelopes=4")
    alice.send_many("bob", TEXTS)
    later = alice.send_many("bob", ["four", "five", "six"])
    assert [message.status for message in later] == ["sent", "queued", "queued"]
    assert later[-1].reasons == {"bob": "mailbox_full"}
    relay.settle(bob, alice)
    assert received(bob) == [*TEXTS, "four", "five", "six"]


def test_a_reader_refuses_more_contents_than_the_relay_has_counted(relay, alice, bob):
    alice.send_many("bob", TEXTS)
    relay.sql("UPDATE envelopes SET weight = 2")
    assert events(relay.read(bob)) == ["envelope_rejected"]
    assert received(bob) == []
