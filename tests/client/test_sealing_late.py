"""What leaves an account follows from its messages as they stand, and the outbox holds no text."""

import pytest

from ecmsg.client.mail import transcript
from ecmsg.client.sync import linking
from ecmsg.errors import RelayAway
from ecmsg.protocol import calls
from tests.support.world import database, intercept, row_counts


def tables_with(account, text):
    dumps = {name: database(account).query(f"SELECT * FROM {name}") for name in row_counts(account)}
    return {name for name, rows in dumps.items() if text in repr(rows)}


def texts(account):
    return [message.text for message in account.history() if message.kind == "text"]


@pytest.mark.slow
def test_a_text_and_its_edit_lie_in_one_table(relay, alice, bob):
    sent = alice.send("bob", "hunter1")
    relay.link(alice, "laptop")
    relay.take(alice)  # The receipts for the history are lost.
    assert tables_with(alice, "hunter1") == {"messages"}
    alice.edit(sent.id, "hunter2")
    assert (tables_with(alice, "hunter1"), tables_with(alice, "hunter2")) == (set(), {"messages"})


CHANGES = {
    "edit": (lambda account, id_: account.edit(id_, "mended", flush=False), ["mended"]),
    "delete": (lambda account, id_: account.delete(id_, flush=False), [""]),
    "erasure": (lambda account, id_: account.delete(id_, local=True, flush=False), []),
}


@pytest.mark.slow
@pytest.mark.parametrize("change", CHANGES)
def test_history_that_is_sealed_and_not_deposited_goes_as_it_stands(
    relay, alice, bob, change, monkeypatch
):
    def refuse_deposits(request, send):
        if isinstance(request, calls.Deposit):
            raise RelayAway("cut")
        return send()

    _, changed = alice.send_many("bob", ["kept", "hunter2"])
    relay.settle(bob, alice)
    act, expected = CHANGES[change]
    real = linking.queue_history

    def change_once_sealed(uplink, device):
        monkeypatch.setattr(linking, "queue_history", real)
        real(uplink, device)
        with monkeypatch.context() as patch:
            intercept(patch, refuse_deposits)
            with pytest.raises(RelayAway):
                alice.sync()
        act(alice, changed.id)

    def note_page(tx, page, *more):
        came.extend(message.text for message in page.messages if message.kind == "text")
        take(tx, page, *more)

    came, take = [], transcript.take
    monkeypatch.setattr(linking, "queue_history", change_once_sealed)
    monkeypatch.setattr(transcript, "take", note_page)
    laptop = relay.link(alice, "laptop")
    assert came == texts(laptop) == ["kept", *expected]


def test_a_delete_still_goes_once_its_message_is_erased(relay, alice, bob):
    sent = alice.send("bob", "hunter2")
    relay.settle(bob, alice)
    alice.edit(sent.id, "hunter3", flush=False)
    alice.delete(sent.id, flush=False)
    alice.forget("bob")
    relay.settle(alice, bob)
    assert (texts(bob), row_counts(alice)["outbox"]) == ([""], 0)
