"""What is sent again with its id arrives if the first was lost, or has disappeared."""

import io

import pytest

from ecmsg.client import Account, TokenSender
from tests.support.world import database


@pytest.fixture
def token(alice, bob):
    return alice.create_token("ci", ["bob"]).token


@pytest.fixture(params=["token", "account"])
def sender(request, alice, token):
    if request.param == "account":
        yield alice
    else:
        with TokenSender(token) as sender:
            yield sender


def send_log(token):
    Account.send_with_token(token, "bob", file=io.BytesIO(b"log"), name="log", id="41")


@pytest.mark.parametrize("reader", ["away", "has the offer", "put it off", "met the loss"])
def test_a_tokens_file_arrives_when_the_job_runs_again_after_its_loss(relay, bob, token, reader):
    send_log(token)
    if reader == "has the offer":
        bob.sync()
    if reader == "put it off":
        relay.read(bob, max_size=1)
    [chunks] = relay.chunk_files()
    chunks.unlink()
    if reader == "met the loss":
        relay.read(bob)
    send_log(token)
    assert [m.path.read_bytes() for m in relay.read(bob) if m.path] == [b"log"]
    send_log(token)
    assert relay.read(bob) == []
    assert (len(bob.history(files=True)), relay.chunk_files()) == (1, [])


@pytest.mark.parametrize("swept", [False, True])
@pytest.mark.parametrize("second_timer", [60, None])
@pytest.mark.parametrize("kind", ["text", "file"])
def test_an_id_is_free_once_its_message_has_disappeared(
    relay, bob, sender, kind, second_timer, swept
):
    def send(expire):
        if kind == "text":
            sender.send("bob", "disk full", id="disk", expire=expire)
        else:
            sender.send_file("bob", io.BytesIO(b"df"), name="df", id="disk", expire=expire)
        return [message.kind for message in relay.read(bob)]

    assert (send(60), send(60)) == ([kind], [])
    relay.clock.now += 61
    if swept:
        bob.sync()
    assert (send(second_timer), send(second_timer)) == ([kind], [])


def test_the_relay_cannot_bring_back_a_message_that_has_disappeared(relay, bob, token):
    with TokenSender(token) as sender:
        sender.send("bob", "once", id="41", expire=60)
    relay.put(bob, letters := relay.take(bob))
    assert relay.texts(bob) == ["once"]
    relay.clock.now += 61
    bob.sync()
    database(bob).query("DELETE FROM seen_envelopes")  # As after twice the retention.
    relay.put(bob, letters)
    assert relay.texts(bob) == []
