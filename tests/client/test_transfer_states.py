"""Each event in each state of a transfer."""

import pytest

from ecmsg.client.store import State
from ecmsg.protocol.files import Offer

OFFER = Offer(bytes(16), bytes(32), "report", 5, bytes(32), False, False, framed=True)
DEVICE = bytes(16)
PREOFFERED, DUE, PAUSED, NEEDS_USER, ENDED = State

EVENTS = {
    "offer": lambda table, one, cursor: table.add_download(cursor, OFFER, DEVICE),
    "pause": lambda table, one, cursor: table.pause(one, None, advanced=False),
    "leave": lambda table, one, cursor: table.leave_to_user(one.number, "no_room"),
    "retry": lambda table, one, cursor: table.make_due([one.number]),
    "end": lambda table, one, cursor: table.end_download(one),
}
# How each state is reached from a preoffer, and what follows it on each of the events above.
TABLE = {
    PREOFFERED: ([], [DUE, PREOFFERED, PREOFFERED, PREOFFERED, ENDED]),
    DUE: (["offer"], [DUE, PAUSED, NEEDS_USER, DUE, ENDED]),
    PAUSED: (["offer", "pause"], [PAUSED, PAUSED, NEEDS_USER, DUE, ENDED]),
    NEEDS_USER: (["offer", "leave"], [NEEDS_USER, NEEDS_USER, NEEDS_USER, DUE, ENDED]),
    ENDED: (["end"], [ENDED] * 5),
}


@pytest.mark.parametrize("state", State)
def test_each_event_leads_where_the_table_says(alice, state):
    cursors = (message.cursor for message in alice.send_many("alice", ["a message"] * 10))
    way_there, expected = TABLE[state]
    reached = []
    with alice._store.write() as tx:
        for event in EVENTS:
            tx.transfers.add_preoffer(OFFER, DEVICE, "bob")
            [one] = tx.transfers.due_downloads(None)
            for name in (*way_there, event):
                cursor = next(cursors) if name == "offer" else None
                EVENTS[name](tx.transfers, one, cursor)
            after = tx.transfers.get(one.number)
            reached.append(after.state if after else ENDED)
            is_due = after in tx.transfers.due_downloads(None)
            assert is_due == (reached[-1] in (PREOFFERED, DUE))
            for left in (one, *tx.transfers.due_downloads(None)):
                tx.transfers.end_download(left)
    assert reached == expected


def test_a_repeated_preoffer_adds_nothing(alice):
    with alice._store.write() as tx:
        for _ in range(2):
            tx.transfers.add_preoffer(OFFER, DEVICE, "bob")
        assert tx.transfers.count_preoffers(DEVICE) == 1


def test_a_preoffer_that_no_offer_follows_is_given_up_after_an_hour(relay, alice):
    with alice._store.write() as tx:
        tx.transfers.add_preoffer(OFFER, DEVICE, "bob")
    relay.clock.now += 3600
    assert alice._store.read().transfers.finished_with() == []
    relay.clock.now += 1
    assert len(alice._store.read().transfers.finished_with()) == 1
