"""What others can make a store hold, whom it takes for known, and what its tidying spares."""

import io
import os
import shutil

from ecmsg.client.store import inbox, vacuuming
from ecmsg.protocol.content import Kind
from tests.client.test_strangers import give_role, strangers
from tests.support.backfills import shown
from tests.support.world import DAY, forge, row_counts


def test_mail_for_an_unknown_group_is_held_up_to_a_size(alice, bob, monkeypatch):
    monkeypatch.setattr(inbox, "_MAX_HELD_BYTES", 1500)
    for _ in range(4):
        forge(alice, ["bob"], Kind.TEXT, b"x" * 1000, group=bytes(16))
    bob.sync()
    assert row_counts(bob)["held"] == 2


def test_a_guest_is_a_stranger_again_once_we_have_left_the_shared_group(relay, alice, bob):
    gus = relay.register("gus")
    give_role(relay, "gus")
    bob.create_group("team", ["alice", "gus"])
    relay.settle(bob, alice, gus)
    gus.send("alice", "hello")
    alice.sync()
    assert strangers(alice) == []
    bob.remove_member("team", "alice")
    alice.sync()
    assert strangers(alice) == ["gus"]


def test_a_seat_under_another_key_does_not_make_a_guest_known(relay, alice, bob):
    gus = relay.register("gus")
    give_role(relay, "gus")
    gus.send("alice", "hello")
    alice.sync()
    gus.unregister()
    relay.register("gus", home="other-gus")
    give_role(relay, "gus")
    bob.create_group("team", ["alice", "gus"])
    alice.sync()
    assert [group.members for group in alice.groups()] == [("alice", "bob", "gus")]
    assert strangers(alice) == ["gus"]


def test_a_leftover_note_cannot_have_another_file_deleted(relay, alice):
    thesis, scratch = relay.folder / "thesis", relay.home_of(alice) / "accounts" / ".new-00"
    thesis.write_text("years of work")
    scratch.mkdir()
    (scratch / "partial").write_bytes(os.fsencode(thesis))
    relay.reopen(alice)
    assert (thesis.exists(), scratch.exists()) == (True, False)


def test_a_store_is_not_rewritten_on_a_disk_without_room(relay, alice, monkeypatch):
    def is_rewritten():
        vacuuming.vacuum_if_due(alice._store)
        return alice._store.read().chores.vacuumed == relay.clock.now

    relay.clock.now += 2 * DAY
    full = shutil.disk_usage(relay.folder)._replace(free=1000)
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda _: full)
        assert not is_rewritten()
    assert is_rewritten()


def test_leaving_a_group_calls_off_only_the_uploads_to_it(alice, bob):
    for group in ("left", "kept"):
        bob.create_group(group, ["alice"])
    alice.sync()
    sent = [
        alice.send_file(to, io.BytesIO(b"bytes"), name="file", flush=False)
        for to in ("+left", "+kept", "bob")
    ]
    alice.leave_group("left")
    alice.sync()
    assert [shown(alice, message.id).status for message in sent] == ["failed", "sent", "sent"]
