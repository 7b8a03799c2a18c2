"""What ends when an account becomes a guest, and what a guest cannot find out."""

from ecmsg.protocol import calls
from ecmsg.protocol.calls import RelayRole, Verdict
from ecmsg.server import directory
from tests.server.devices import RawDevice, refused
from tests.server.test_shares import RawShare
from tests.server.test_tokens import RawToken


def test_the_open_connections_of_its_tokens_and_shares_end(node, alice, bob):
    token, share = RawToken(alice, bob).create(), RawShare(alice)
    sending, asking, reader = token.again(), token.again(), share.take()
    directory.set_role(node.relay.database, "alice", RelayRole.GUEST)
    with refused("logged_out"):
        sending.deposit(bob.parcel())
    with refused("logged_out"):
        asking.call(calls.LookUp(["bob"]))
    with refused("guest"):
        share.chunk(reader)
    with refused("guest"):
        token.again()
    directory.set_role(node.relay.database, "alice", RelayRole.MEMBER)
    assert token.again().deposit(bob.parcel()) == [Verdict.STORED]


def test_a_deposit_does_not_tell_a_guest_which_names_exist(node, alice, bob):
    guesses = [RawDevice(name).parcel() for name in ("bob", "nobody")]
    assert alice.deposit(*guesses) == [Verdict.STALE, Verdict.UNKNOWN]
    directory.set_role(node.relay.database, "alice", RelayRole.GUEST)
    assert alice.call(calls.Deposit(guesses)) == calls.Verdicts([Verdict.UNKNOWN] * 2)


def test_one_large_look_up_gets_no_further_than_many(node, alice, bob):
    directory.set_role(node.relay.database, "alice", RelayRole.GUEST)
    with refused("rate_limited"):
        alice.call(calls.LookUp(["bob", *(f"guess{n}" for n in range(calls.MAX_BATCH - 1))]))
