"""Offers of files that come twice, too late, or in the place of something else."""

import io

import pytest

from ecmsg.protocol.content import Kind
from ecmsg.protocol.encoding import encode
from ecmsg.protocol.files import Offer, Preoffer
from tests.support.backfills import said
from tests.support.world import forge, row_counts

OFFER = Offer(bytes(16), bytes(32), "planted", 5, bytes(32), False, False, framed=True, chunks=1)


def offer_as(sender, message, reader="bob"):
    forge(sender, [reader], Kind.FILE, encode(OFFER), id=bytes.fromhex(message.id), to="bob")


@pytest.mark.slow
def test_an_offer_cannot_take_the_place_of_a_text(relay, alice, bob):
    laptop = relay.link(alice, "laptop")
    sent = alice.send("bob", "a text")
    offer_as(laptop, sent, "alice")
    alice.sync()
    assert (said(alice), row_counts(alice)["transfers"]) == (["a text"], 0)


def test_a_file_that_has_disappeared_cannot_be_offered_again(relay, alice, bob):
    sent = alice.send_file("bob", io.BytesIO(b"brief"), name="brief", expire=60)
    relay.read(bob, max_size=1)
    relay.clock.now += 3600
    relay.settle(bob, alice)
    assert said(bob) == []
    offer_as(alice, sent)
    bob.sync()
    assert (said(bob), bob.waiting_files()) == ([], [])


def test_chunks_are_not_collected_for_a_message_that_has_come_or_for_none(relay, alice, bob):
    def transfers_after(body):
        forge(alice, ["bob"], Kind.PREOFFER, body, to="bob")
        bob.sync()
        return row_counts(bob)["transfers"]

    sent = alice.send("bob", "here already")
    assert transfers_after(encode(Preoffer(bytes.fromhex(sent.id), OFFER.as_preoffer()))) == 0
    assert transfers_after(b"") == 0
    assert transfers_after(encode(Preoffer(bytes(16), OFFER.as_preoffer()))) == 1
