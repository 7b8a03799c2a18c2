"""What a lost store had yet to do is made up for by the account's record, or said to be lost."""

import pytest

from ecmsg.protocol.facts import CURSORS_MOVED
from tests.support.record import append_as, fact_entry
from tests.support.world import me, received

pytestmark = pytest.mark.slow


def test_a_recovered_device_repeats_a_delete_that_the_relay_lost(relay, alice, bob, acquainted):
    code, sent = alice.recovery_code(), alice.send("bob", "regretted")
    relay.settle(bob, alice)
    alice.delete(sent.id)
    relay.take(bob)
    relay.settle(relay.recover(code, "spare"), bob)
    assert received(bob) == ["hello", ""]


def test_mail_comes_past_every_old_cursor_though_the_clock_was_set_back(relay, alice, bob):
    alice.send("bob", "hello")
    bob.sync()
    bob = relay.copy_home(bob, "copy")
    for text in "first", "second":
        bob.sync()
        used, bob = bob.history()[-1].cursor, relay.put_back(bob, "copy")
        relay.settle(bob, alice)
        alice.send("bob", text)
        assert text in relay.texts(bob, after=used)
        relay.clock.now -= 7200


def test_a_page_cannot_use_up_the_cursors(relay, alice, bob):
    bob = relay.recover(bob.recovery_code(), "spare")
    append_as(relay, me(bob), fact_entry(CURSORS_MOVED.fact(2**42, None)))
    alice.send("bob", "hello")
    assert relay.read(bob)[-1].cursor < 2**53


def test_a_file_whose_sender_and_device_are_both_gone_is_said_to_be_lost(relay, alice, bob):
    (path := relay.folder / "notes").write_text("words")
    alice = relay.copy_home(alice, "copy")
    alice.send_file("bob", path)
    bob.sync()
    alice = relay.put_back(alice, "copy")
    bob.close()
    relay.remove("bob")
    bob = relay.register("bob", replace=True)
    [file] = [message for message in relay.read(bob) if message.kind == "file"]
    assert (file.path, file.waiting, file.reasons) == (None, False, {"alice": "file_gone"})
    assert not [message for message in alice.history() if message.kind == "file"]
