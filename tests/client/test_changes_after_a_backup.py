"""A restored device must not spread what its user has changed since the backup."""

import pytest

from tests.support.backfills import add_tom, make_team, said, say, shown


@pytest.fixture
def restored(relay, tmp_path):
    alice, bob, tom = make_team(relay)
    texts = "kept", "deleted", "edited", "erased"
    ids = {text: say(relay, alice, "+team", text).id for text in texts}
    relay.settle(alice, bob)
    alice.backup(tmp_path / "backup", "correct horse")
    alice.delete(ids["deleted"])
    alice.edit(ids["edited"], "mended")
    alice.delete(ids["erased"], local=True)
    relay.settle(alice, bob)
    alice.close()
    return (relay.restore(tmp_path / "backup", "alice-new"), bob, tom), ids


def test_a_delete_since_the_backup_holds(restored):
    (alice, _, _), ids = restored
    assert shown(alice, ids["deleted"]).deleted


def test_a_newcomer_gets_no_text_that_was_changed_or_erased_since(relay, restored):
    team, _ = restored
    add_tom(relay, team)
    assert said(team[2]) == ["kept"]


def test_a_message_that_is_edited_again_is_given(relay, restored):
    team, ids = restored
    relay.clock.now += 1
    team[0].edit(ids["edited"], "mended again")
    add_tom(relay, team)
    assert said(team[2]) == ["kept", "mended again"]
