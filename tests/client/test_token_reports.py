"""What is said of a token, and of its mail, must be what happened."""

import os

import pytest

from ecmsg.client import Account
from ecmsg.errors import EcmsgError
from tests.support.backfills import add_tom, make_team, said


def test_a_token_that_has_ended_in_a_group_is_not_listed_as_writing_there(relay):
    team = alice, bob, _ = make_team(relay)
    alice.make_admin("team", "bob")
    relay.settle(*team)
    token = bob.create_token("pager", ["+team", "alice"]).token
    for change in alice.remove_member, alice.add_member, alice.make_admin:
        change("team", "bob")
        relay.settle(*team)
    assert [listed.to for listed in bob.tokens()] == [("alice",)]
    with pytest.raises(EcmsgError, match="bob left it or was removed"):
        Account.send_with_token(token, "+team", "disk full")


def test_a_backfilled_alert_is_still_a_tokens(relay):
    team = alice, _, tom = make_team(relay)
    Account.send_with_token(alice.create_token("pager", ["+team"]).token, "+team", "disk full")
    add_tom(relay, team)
    [alert] = [message for message in tom.history("+team") if message.kind == "text"]
    assert (alert.token_of, alert.backfilled_by) == ("alice", "alice")


@pytest.mark.slow
def test_a_token_whose_file_fails_says_that_its_text_went(relay, tmp_path, monkeypatch):
    monkeypatch.setenv("ECMSG_TIMEOUT", "1")
    alice, bob, _ = make_team(relay)
    token = alice.create_token("ci", ["bob"]).token
    relay.stop()
    relay.start("blob-quota=1MiB")
    (log := tmp_path / "log").write_bytes(os.urandom(3 * 2**20))
    with pytest.raises(EcmsgError, match="the text was sent, but no file"):
        Account.send_with_token(token, "bob", "build failed", file=log)
    bob.sync()
    assert said(bob) == ["build failed"]
