"""Pins and mentions, as commands."""

import time

import pytest

pytestmark = pytest.mark.slow


@pytest.fixture
def alice(relay):
    relay.clock.now = time.time()
    return relay.register("alice", home="home")


@pytest.fixture
def bob(relay, alice):
    return relay.register("bob")


def test_a_pin_shows_in_history_in_json_and_in_an_export(relay, shell, alice, bob):
    sent = bob.send_many("alice", ["we ship on Friday", "lunch?"])[0]
    assert shell.run("pin", sent.id[:8]).stdout == f"{sent.id[:8]} is pinned.\n"
    assert shell.run("history", "--pinned").stdout.endswith("Friday\n    | (pinned)\n")
    assert [each["pinned"] for each in shell.json("history", "bob")] == [True, False]
    assert alice.export(out=shell.folder / "out").page.read_text().count(">pinned<") == 1

    shell.run("recv")
    bob.unpin(sent.id)
    told = shell.run("recv").stdout
    assert told.endswith("*** bob unpinned a message.\n    | (bob: we ship on Friday)\n")
    assert "No message matches." in shell.run("history", "--pinned").stderr
    assert shell.json("unpin", sent.id)[0]["pinned"] is False
    assert shell.error("pin", "nonsense")["code"] == "unknown_id"


def test_history_lists_one_s_mentions(shell, alice, bob):
    bob.create_group("team", ["alice"])
    bob.send_many("+team", ["@all look", "lunch?", "@alice...are you there"])
    alice.sync()
    found = shell.json("history", "--mentions")
    assert [each["text"] for each in found] == ["@all look", "@alice...are you there"]
