"""Commands say what is not yet as the user wants it."""

import pytest

pytestmark = pytest.mark.slow


def test_status_shows_a_change_that_the_record_lacks(pair):
    pair.run("send", "bob", "hello")
    pair.kill(pair.relay)
    assert not pair.json("status", status=75)[0]["record_behind"]
    pair.run("block", "bob")
    assert "a recovery would lack" in pair.run("status", status=75).stdout
    pair.serve()
    assert not pair.json("status")[0]["record_behind"]


def test_a_cancelled_text_does_not_arrive_or_the_user_is_told_that_it_may(pair):
    [sent] = pair.json("send", "bob", "oops")
    assert pair.run("outbox", "cancel", sent["id"]).stderr == ""
    assert pair.json("--as", "bob", "recv") == []
    [left] = pair.json("send", "bob", "at the relay")
    pair.kill(pair.relay)
    assert "can be fetched" in pair.run("outbox", "cancel", left["id"]).stderr
    [queued] = pair.json("send", "bob", "never left", status=75)
    assert pair.run("outbox", "cancel", queued["id"]).stderr == ""


def test_an_export_has_what_waited_at_the_relay(pair):
    [regretted] = pair.json("send", "bob", "regretted")
    pair.run("--as", "bob", "recv")
    pair.run("delete", regretted["id"])
    pair.run("send", "bob", "latest")
    pair.run("--as", "bob", "export", "--out", "online")
    page = (pair.folder / "online/index.html").read_text()
    assert "latest" in page and "regretted" not in page
    assert "latest" in pair.run("--as", "bob", "recv").stdout
    pair.kill(pair.relay)
    assert "lacks any mail" in pair.run("--as", "bob", "export", "--out", "offline").stderr
