from concurrent.futures import ThreadPoolExecutor

import pytest
from msgspec.structs import replace

from ecmsg.errors import RelayAway
from ecmsg.protocol import calls, signing
from ecmsg.protocol.tokens import Recipient
from ecmsg.server import visit
from tests.server.devices import RawDevice, dial, new_id, new_key, refused
from tests.support.shell import until


def test_all_but_a_few_calls_need_a_login(node, bob):
    an_id = new_id()
    requests = [
        *(calls.LookUp(["bob"]), calls.ListUsers(), calls.Restock(), calls.ClaimPrekeys([bob.id])),
        *(calls.ListBans(), calls.RepeatBans([]), calls.ListRequests()),
        calls.EndRequest(bytes(6)),
        calls.CreateRequest(bytes(32), b"", b"", 1, 1),
        *(calls.OpenLink(an_id), calls.CloseLink(an_id), calls.Deposit([bob.parcel()])),
        *(calls.ReadRecord(None), calls.WriteRecord(None, b"page")),
        *(calls.Fetch(), calls.Wait(0), calls.StillHeld([]), calls.GetUsage()),
        *(calls.BeginBlob(an_id), calls.PutChunks(an_id, 0), calls.FinishBlob(an_id, 1)),
        *(calls.GetChunks(an_id, 0, 1), calls.ReleaseBlobs([an_id]), calls.WithdrawBlobs([an_id])),
        *(calls.Unregister(bytes(64)), calls.Redeem(b""), calls.BarReaders([])),
        *(calls.Invite([(bytes(32), None)], 1), calls.LookUpInvitations([])),
        *(calls.EndInvitations([]), calls.ListTokens(), calls.RevokeToken("bob.ci")),
        calls.CreateToken(b"", [Recipient("bob", bob.fingerprint, 1)]),
        *(calls.ListAudiences(), calls.ReadAudience(an_id, an_id)),
        calls.ExtendAudience(an_id, an_id, 1, b""),
        *(calls.CheckShareRoom(), calls.CreateShare(an_id, an_id, b"", b"", bytes(32), 1, 1)),
        *(calls.ListShares(), calls.RevokeShare(an_id), calls.TakeShare()),
    ]
    tried = {type(request).__name__ for request in requests}
    for_anyone = {"Hello", "Publish", "Login", "JoinLink", "CheckInvitation", "OpenShare"}
    assert calls.METHODS.keys() - tried == for_anyone | {"OpenRequest"}
    stranger = dial(node.address)
    for request in requests:
        with refused("logged_out"):
            stranger.call(request)


def test_hello_settles_the_version(node):
    stranger = dial(node.address)
    assert stranger.call(calls.Hello([calls.VERSION + 1, calls.VERSION])).version == calls.VERSION
    with refused("wrong_version"):
        stranger.call(calls.Hello([calls.VERSION + 1]))


def test_a_login_signs_this_nonce_and_this_pin_with_this_key(node, alice):
    alice.connect(node.address)
    for wrong in ({"key": new_key()}, {"key": alice.identity}, {"pin": bytes(32)}):
        with refused("bad_login"):
            alice.call(alice.login_call(**wrong))
    with refused("bad_login"):
        alice.call(replace(alice.login_call(), signature=b"short"))
    with refused("logged_out"):
        alice.letters()
    alice.log_in()
    assert alice.letters() == []


def test_a_login_cannot_be_replayed(node, alice):
    login = alice.connect(node.address).login_call()
    alice.call(login)
    with refused("bad_login"):
        alice.call(login)
    other = dial(node.address)
    other.call(calls.Hello([calls.VERSION]))
    with refused("bad_login"):
        other.call(login)


def test_nobody_logs_in_as_the_device_of_another(node, alice, bob):
    alice.connect(node.address).id = bob.id
    with refused("device_removed"):
        alice.log_in()
    impostor = RawDevice("bob").connect(node.address)
    with refused("not_published"):
        impostor.log_in()
    with refused("not_published"):
        RawDevice("carol").connect(node.address).log_in()


def test_a_lost_answer_to_a_login_is_no_mismatch(node, alice):
    lost = alice.login_call()
    alice.call(lost)
    repeated = replace(alice.connect(node.address).login_call(), next_marker=lost.next_marker)
    assert alice.call(repeated).mismatches == 0


def test_a_copied_device_is_counted_and_ends_the_other_login(node, alice, clock):
    copy = alice.again()
    alice.marker = new_id()
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(copy.call, calls.Wait(60))
        until(lambda: len(node.relay.waiters))
        assert alice.log_in().mismatches == 1
        with refused("logged_out"):
            waiting.result(30)
    with pytest.raises(RelayAway):
        copy.letters()
    assert copy.connect(node.address).log_in().mismatches == 2
    assert copy.log_in().mismatches == 0
    clock.now += 7 * 86400
    assert alice.connect(node.address).log_in().mismatches == 1


@pytest.mark.parametrize("limits", [["login-rate=3"]])
def test_login_rate(alice, bob, clock):
    alice.log_in()
    alice.log_in()
    with refused("rate_limited"):
        alice.log_in()
    bob.log_in()
    clock.now += 20
    alice.connect(alice.address).log_in()
    with refused("rate_limited"):
        alice.log_in()


@pytest.mark.parametrize("limits", [["account-connections=2"]])
def test_one_account_cannot_take_every_connection(node, alice, bob):
    second = alice.again()
    with refused("rate_limited"):
        alice.again()
    bob_again = bob.again()
    second.connection.close()
    until(lambda: node.relay.seats._taken["alice"] == 1)
    assert alice.again().letters() == bob_again.letters() == []


def test_callers_are_counted_by_network():
    assert visit.network_of("2001:db8::1") == visit.network_of("2001:db8::2:1") == "2001:db8::/64"
    assert visit.network_of("2001:db8:0:1::1") != "2001:db8::/64"
    assert visit.network_of("::ffff:192.0.2.1") == visit.network_of("192.0.2.1") == "192.0.2.1"
    assert visit.network_of("fe80::1%eth0") == "fe80::/64"


def test_only_the_identity_key_deletes_an_account_and_only_an_owner_a_blob(node, alice, bob):
    with refused("invalid_signature"):
        bob.call(calls.Unregister(signing.sign(bob.key, "unregister", node.relay.pin).signature))
    blob = new_id()
    alice.call(calls.BeginBlob(blob))
    for caller, left in ((bob, 1), (alice, 0)):
        caller.call(calls.WithdrawBlobs([blob]))
        assert node.relay.database.query("SELECT COUNT(*) FROM blobs") == [(left,)]
