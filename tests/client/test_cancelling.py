"""A cancelled text does not arrive, even if the relay has it already."""


def texts(messages):
    return [message.text for message in messages if message.kind == "text"]


def test_a_cancelled_text_is_taken_back_from_the_relay_and_kept_here(relay, alice, bob):
    sent = alice.send("bob", "the wrong password")
    assert alice.cancel(sent.id).reasons == {"bob": "cancelled"}
    assert texts(relay.read(bob)) == []
    assert "the wrong password" not in texts(bob.history("alice"))
    assert texts(alice.history("bob")) == ["the wrong password"]


def test_a_cancel_leaves_the_text_with_those_who_have_fetched_it(relay, alice, bob):
    carol = relay.register("carol")
    alice.create_group("team", ["bob", "carol"])
    sent = alice.send("+team", "lunch?")
    bob.sync()
    assert alice.cancel(sent.id).recipients == {"bob": "delivered", "carol": "failed"}
    assert texts(relay.read(bob)) == ["lunch?"]
    assert texts(relay.read(carol)) == []
