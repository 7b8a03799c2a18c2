"""A restored device must not spread what its user has changed since the backup."""

import pytest

from tests.support.backfills import add_tom, make_team, said, say, shown
from tests.support.world import database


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


def test_a_reader_returns_an_edit_since_the_backup_and_a_newcomer_gets_it(relay, restored):
    team, ids = restored
    add_tom(relay, team)
    ours = shown(team[0], ids["edited"])
    assert (ours.text, ours.edited, ours.backfilled_by) == ("mended", True, None)
    assert said(team[2]) == ["kept", "mended"]


@pytest.mark.parametrize("lie", ["text = 'a lie'", "edited = edited + 1"])
def test_a_reader_cannot_return_another_edit_and_the_old_text_is_not_given(relay, restored, lie):
    team, ids = restored
    database(team[1]).query(f"UPDATE messages SET {lie} WHERE edited")
    add_tom(relay, team)
    assert shown(team[0], ids["edited"]).text == "edited"
    assert said(team[2]) == ["kept"]


def test_a_message_that_is_edited_again_is_given(relay, restored):
    team, ids = restored
    relay.clock.now += 1
    team[0].edit(ids["edited"], "mended again")
    add_tom(relay, team)
    assert said(team[2]) == ["kept", "mended again"]
