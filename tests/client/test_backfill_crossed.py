"""Backfills, pins and mentions, crossed with blocks, timers, restores and kills."""

import pytest

from ecmsg.client.actions import preparing
from tests.client.test_false_backfills import give, quoting
from tests.support.backfills import add_tom, make_team, recovered, said, say, shown


@pytest.fixture
def team(relay):
    return make_team(relay)


def test_no_backfill_brings_a_blocked_persons_texts_or_reactions(relay, team):
    alice, bob, tom = team
    say(relay, bob, "+team", "rude")
    message = say(relay, alice, "+team", "polite")
    bob.react(message.id, "👎")
    tom.block("bob")
    add_tom(relay, team)
    assert (said(tom), shown(tom, message.id).reactions) == (["polite"], {})


@pytest.mark.slow
def test_a_recovery_while_the_files_are_looked_at_opens_none(relay, team, tmp_path, monkeypatch):
    alice, _, tom = team
    (path := tmp_path / "plan").write_text("the plan")
    alice.send_file("+team", path)
    add_tom(relay, team, history=None)
    prepare, new = preparing.prepare, []

    def recover_meanwhile(*arguments):
        new.append(recovered(relay, tom))
        relay.open("alice").contact("tom")
        return prepare(*arguments)

    monkeypatch.setattr(preparing, "prepare", recover_meanwhile)
    alice.backfill("tom", files=True)
    relay.settle(alice, *new)
    assert said(*new) == []


@pytest.mark.slow
def test_words_put_in_our_mouth_are_not_repeated_to_our_own_devices(relay, team):
    alice, bob, _ = team
    true = say(relay, bob, "+team", "true")
    relay.settle(*team)
    bob = recovered(relay, bob, alice)
    laptop = relay.link(bob, "laptop")
    alice.backfill("bob")
    relay.settle(alice, bob, laptop)
    give(alice, bob, quoting(bob, id_=bytes.fromhex(true.id), edited=9))
    relay.take(laptop)
    relay.clock.now += 31 * 86400  # So that each asks the other for what it has missed.
    relay.settle(laptop, bob, alice)
    assert said(alice) == ["true"]


def test_a_pin_and_a_mention_come_back_with_their_message_but_not_a_timed_one(relay, team):
    alice, bob, tom = team
    for text, timer in ("@all decided", None), ("@bob for now", 3600):
        alice.pin(say(relay, alice, "+team", text, expire=timer).id)
    relay.settle(*team)
    bob = recovered(relay, bob, alice, tom)
    alice.backfill("bob")
    bob.sync()
    assert said(bob, pinned=True) == said(bob, mentions=True) == ["@all decided"]
    assert [c.mentions for c in bob.conversations() if c.name == "+team"] == [0]


@pytest.mark.slow
def test_an_erased_backfilled_message_stays_out_of_a_recovered_device(relay, team):
    alice, bob, tom = team
    message = say(relay, bob, "+team", "erased")
    add_tom(relay, team)
    tom.delete(message.id, local=True, flush=False)
    (tom := relay.reopen(tom)).sync()  # The note of it has outlasted the program.
    tom = recovered(relay, tom, alice, bob)
    alice.backfill("tom")
    bob.edit(message.id, "edited")
    relay.settle(alice, bob, tom)
    assert said(tom) == []


def test_an_edit_of_what_was_given_back_is_repeated_to_a_restored_reader(relay, team, tmp_path):
    alice, bob, _ = team
    message = say(relay, bob, "+team", "typo")
    alice.sync()
    alice.backup(tmp_path / "backup", "correct horse")
    bob = recovered(relay, bob, alice)
    alice.backfill("bob")
    bob.edit(message.id, "mended")
    relay.settle(alice, bob)
    alice.close()
    alice = relay.restore(tmp_path / "backup", "alice-new")
    relay.settle(alice, bob)
    assert said(alice) == ["mended"]
