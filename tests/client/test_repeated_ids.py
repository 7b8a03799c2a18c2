"""A message with a used id arrives, or its sender is told. The same one never arrives twice."""

import io
import os

from ecmsg.client import Account, Warned
from ecmsg.protocol import calls
from tests.support.world import cut_at, received


def listening(relay):
    told = []
    account = relay.register("alice", listener=lambda e: isinstance(e, Warned) and told.append(e))
    return account, told


def test_an_account_is_told_of_another_text_and_not_of_the_same(relay, bob):
    alice, told = listening(relay)
    first, same = (alice.send("bob", "linux failed", id="41") for _ in range(2))
    assert (first.repeat, same.repeat, told) == (None, "same", [])
    other = alice.send("bob", "windows failed", id="41")
    assert (other.id, other.to_json()["repeat"]) == (first.id, "other")
    assert [(each.event, "NOT sent" in each.text) for each in told] == [("id_in_use", True)]
    assert relay.texts(bob) == ["linux failed"]


def test_one_call_may_not_use_an_id_twice_unnoticed(relay, bob):
    alice, told = listening(relay)
    sent = alice.send_many("bob", ["a", "b", "c"], ids=["1", "1", "2"])
    assert ([message.repeat for message in sent], len(told)) == ([None, "other", None], 1)


def test_an_account_is_told_of_any_file_but_the_unchanged_one(relay, bob, tmp_path):
    alice, told = listening(relay)
    for name in ("log", "another"):
        (tmp_path / name).write_text("one")

    def send(source):
        return alice.send_file("bob", source, name="log", id="41").repeat

    assert (send(tmp_path / "log"), send(tmp_path / "log"), told) == (None, "same", [])
    assert send(tmp_path / "another") == send(io.BytesIO(b"two")) == "other"
    (tmp_path / "log").write_text("three")
    assert send(tmp_path / "log") == alice.send("bob", "a text", id="41").repeat == "other"
    assert (len(told), len(relay.read(bob))) == (4, 1)


def test_another_message_arrives_from_an_account_that_forgot_the_id(relay, alice, bob):
    alice.backup(relay.folder / "backup", "correct horse")
    alice.send_many("bob", ["the same", "one"], ids=["40", "41"])
    alice.send_file("bob", io.BytesIO(b"one"), name="log", id="42")
    relay.read(bob)
    alice = relay.restore(relay.folder / "backup", "restored")
    alice.send_many("bob", ["the same", "two"], ids=["40", "41"])
    alice.send_file("bob", io.BytesIO(b"two"), name="log", id="42")
    relay.settle(alice, bob)
    relay.read(bob)
    assert list(filter(None, received(bob))) == ["the same", "one", "two"]
    assert [m.path.read_bytes() for m in bob.history(files=True)] == [b"one", b"two"]


def test_each_different_message_of_a_token_arrives_once(relay, alice, bob):
    token = alice.create_token("ci", ["bob"]).token
    for said in ("linux", "windows", "linux"):
        log = io.BytesIO(said.encode())
        Account.send_with_token(token, "bob", said, file=log, name="log", id="41")
    got = [m.text or m.path.read_bytes() for m in relay.read(bob)]
    assert got == ["linux", b"linux", "windows", b"windows"]


def test_a_repeat_that_finishes_a_streams_upload_warns_of_nothing(relay, bob, monkeypatch):
    (alice, told), data = listening(relay), os.urandom(3 * 2**20)
    with monkeypatch.context() as cutting:
        cut_at(cutting, calls.PutChunks, 1)
        assert alice.send_file("bob", io.BytesIO(data), name="n", id="night").status == "queued"
    told.clear()
    again = alice.send_file("bob", io.BytesIO(data), name="n", id="night")
    assert (again.status, again.repeat, told) == ("sent", "same", [])
