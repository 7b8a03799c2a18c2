import pytest

from ecmsg.errors import RelayAway
from ecmsg.protocol import calls
from ecmsg.protocol.calls import RelayRole, Verdict
from ecmsg.protocol.tokens import Recipient, TokenCode
from ecmsg.server import backup, census, directory
from ecmsg.server.node import sweep
from ecmsg.server.storage import Location
from tests.server.devices import RawDevice, new_id, refused
from tests.server.test_cluster import race
from tests.server.test_prekeys import claim, stock

DAY = 86400


class RawToken(RawDevice):
    def __init__(self, owner, *to, name="ci"):
        self.recipients = [Recipient(each.name, each.fingerprint, 1) for each in to]
        self.owner, self.name, self.marker = owner, f"{owner.name}.{name}", new_id()
        signer = owner.profile.card, owner.identity
        code = TokenCode.issue(owner.address, *signer, self.name, self.recipients, 1)
        self.profile, self.key, _ = code.device()
        [self.id], self.fingerprint = self.profile.devices, self.profile.card.fingerprint
        self.address = owner.address

    def create(self, seconds=None):
        self.owner.call(calls.CreateToken(self.profile.encoded, self.recipients, seconds))
        return self


@pytest.fixture
def token(alice, bob):
    return RawToken(alice, bob).create().again()


def states(owner):
    return {each.name: each.state for each in owner.call(calls.ListTokens()).tokens}


def test_a_token_writes_to_its_recipients_and_does_nothing_else(node, alice, bob, carol, token):
    blob = token.upload(b"log")
    assert token.call(calls.LookUp(["bob"])).profiles == [bob.profile.encoded]
    assert token.deposit(bob.parcel(b"failed", blob)) == [Verdict.STORED]
    assert [(each.sender, each.envelope) for each in bob.letters()] == [("alice.ci", b"failed")]
    assert bob.chunk(blob) == b"log"

    other = RawToken(alice, bob, name="other")
    for request in (
        *(calls.Deposit([bob.parcel(), each.parcel()]) for each in (alice, carol)),
        *(calls.LookUp(["bob", "carol"]), calls.ClaimPrekeys([carol.id]), calls.ListUsers()),
        *(calls.ReadRecord(None), calls.WriteRecord(None, b"page")),
        *(calls.Fetch(), calls.Wait(0), calls.GetUsage(), calls.Restock(), calls.StillHeld([])),
        *(calls.GetChunks(blob, 0, 1), calls.WithdrawBlobs([blob]), calls.OpenLink(new_id())),
        *(calls.ListTokens(), calls.RevokeToken("alice.ci"), calls.ListShares()),
        *(calls.CreateToken(other.profile.encoded, other.recipients), calls.CheckShareRoom()),
        *(calls.Invite([(bytes(32), None)], 60), calls.Publish(token.profile.encoded)),
    ):
        with refused("forbidden"):
            token.call(request)
    owners = alice.upload(b"not for bob")
    token.deposit(bob.parcel(blob=owners))
    with refused("no_blob"):
        bob.chunk(owners)
    assert [name for name, _ in bob.call(calls.ListUsers()).users] == ["alice", "bob", "carol"]
    assert census.totals(node.relay.database).devices == 3


def test_it_cannot_write_to_the_next_holder_of_a_name(node, bob, token):
    directory.remove(node.relay.database, "bob")
    successor = RawDevice("bob").join(node.address)
    with refused("forbidden"):
        token.deposit(successor.parcel())


def test_runs_neither_cut_each_other_off_nor_use_up_prekeys(bob, token):
    stocked, runs = stock(bob, 3), [token.again() for _ in range(3)]
    for run in runs:
        run.marker = new_id()
        assert run.log_in().mismatches == 0
    assert [claim(run, bob) for run in (token, *runs)] == [[b"last"]] * 4
    assert set(bob.call(calls.Restock()).ids) >= {prekey.id for prekey in stocked}


def test_no_mail_is_kept_for_it(node, bob, token):
    assert bob.deposit(token.parcel()) == [Verdict.STORED]
    assert census.totals(node.relay.database).envelopes == 0


def test_only_its_owner_makes_it_and_names_do_not_clash(node, alice, bob, token):
    with refused("forbidden"):
        bob.call(
            calls.CreateToken(RawToken(alice, bob, name="x").profile.encoded, token.recipients)
        )
    with refused("forbidden"):
        alice.call(calls.CreateToken(RawDevice("alice.x").profile.encoded, token.recipients))
    with refused("token_unknown"):
        bob.call(calls.RevokeToken("alice.ci"))
    alice.call(calls.CreateToken(token.profile.encoded, token.recipients))  # The same again.
    with refused("token_exists"):
        RawToken(alice, bob).create()
    with refused("name_taken"):
        RawDevice("alice.ci").join(node.address)
    lookalike = RawDevice("alice.smith").join(node.address)
    with refused("name_taken"):
        RawToken(alice, bob, name="smith").create()
    assert lookalike.deposit(bob.parcel()) == [Verdict.STORED]


def test_revoking_acts_at_once_and_the_name_can_be_made_again(alice, bob, token):
    offered, _ = token.upload(b"offered"), token.upload(b"abandoned")
    token.deposit(bob.parcel(b"before", offered))
    assert alice.call(calls.RevokeToken("alice.ci")).state == "revoked"
    with refused("logged_out"):
        token.deposit(bob.parcel())
    with refused("token_revoked"):
        token.again()
    assert alice.call(calls.GetUsage()).blob_bytes == 64 * 1024
    assert (bob.take(), bob.chunk(offered)) == ([b"before"], b"offered")

    renewed = RawToken(alice, bob).create().again()
    assert renewed.fingerprint == token.fingerprint
    assert renewed.deposit(bob.parcel()) == [Verdict.STORED]
    with refused("token_revoked"):
        token.again()


def test_revoking_can_discard_what_a_thief_sent(alice, bob, token):
    token.deposit(bob.parcel(b"junk", token.upload(b"junk")))
    alice.deposit(bob.parcel(b"mine"))
    alice.call(calls.RevokeToken("alice.ci", discard=True))
    assert bob.call(calls.GetUsage()).waiting == 1
    assert bob.take() == [b"mine"]
    assert alice.call(calls.GetUsage()).blob_bytes == 0


def test_it_expires_even_in_a_connection(node, alice, bob, clock):
    token = RawToken(alice, bob).create(seconds=60).again()
    clock.now += 59
    assert token.deposit(bob.parcel()) == [Verdict.STORED]
    clock.now += 1
    with refused("logged_out"):
        token.deposit(bob.parcel())
    sweep(node.relay)
    with refused("token_expired"):
        token.again()
    [listed] = alice.call(calls.ListTokens()).tokens
    assert (listed.state, listed.used, listed.recipients) == ("expired", clock.now - 60, ["bob"])
    clock.now += 31 * DAY
    sweep(node.relay)
    assert states(alice) == {}


@pytest.mark.parametrize("name", ["alice", "alice.ci"])
def test_it_ends_when_the_operator_removes_it_or_its_owner(node, bob, token, name):
    directory.remove(node.relay.database, name)
    with refused("logged_out"):
        token.deposit(bob.parcel())
    with refused("token_revoked"):
        token.again()
    if name == "alice":
        assert states(RawDevice("alice").join(node.address)) == {}


def test_a_guest_has_none(node, alice, bob, token):
    directory.set_role(node.relay.database, "alice", RelayRole.GUEST)
    for attempt in (token.again, RawToken(alice, bob, name="other").create):
        with refused("guest"):
            attempt()


@pytest.mark.parametrize("limits", [["mailbox-envelopes=4", "blob-quota=128KiB"]])
def test_its_use_counts_against_its_owner_but_cannot_silence_them(alice, bob, token):
    other = RawToken(alice, bob, name="other").create().again()
    alice.deposit(bob.parcel())
    token.deposit(bob.parcel(), bob.parcel())
    alice.call(calls.RevokeToken("alice.ci"))
    assert other.deposit(bob.parcel(), bob.parcel()) == [Verdict.STORED, Verdict.FULL]
    assert alice.deposit(bob.parcel()) == [Verdict.STORED]
    alice.upload(b"one")
    other.upload(b"two")
    for sender in (alice, other):
        with refused("quota_exceeded"):
            sender.upload(b"three")


@pytest.mark.parametrize("limits", [["tokens=2"]])
def test_the_number_of_tokens_and_of_ended_ones_is_limited(alice, bob, token):
    for number in range(5):
        RawToken(alice, bob, name=f"t{number}").create()
        with refused("too_many_tokens"):
            RawToken(alice, bob, name="third").create()
        alice.call(calls.RevokeToken(f"alice.t{number}"))
    assert len(states(alice)) == 4


@pytest.mark.parametrize("limits", [["token-connections=2", "account-connections=2"]])
def test_connections_are_limited_apart_from_the_owners(alice, token):
    second = token.again()
    with refused("rate_limited"):
        token.again()
    assert second.log_in()
    assert alice.again()


@pytest.mark.parametrize("limits", [["token-rate=3"]])
def test_logins_are_limited(token, clock):
    token.log_in()
    token.log_in()
    with refused("rate_limited"):
        token.again()
    clock.now += 20
    assert token.again()


def test_frames_are_limited(bob, token):
    large = [bob.parcel(bytes(2**21 - 1000)) for _ in range(2)]
    assert token.deposit(*large) == [Verdict.STORED] * 2
    with pytest.raises(RelayAway):
        token.connect(token.address).call(calls.Publish(bytes(8192)))


def test_the_operator_switches_tokens_off(relays, alice, bob, token):
    relays.stop()
    address = relays.start("tokens=0").address
    owner = alice.again(address)
    for attempt in (lambda: token.again(address), RawToken(owner, bob, name="other").create):
        with refused("tokens_off"):
            attempt()
    assert owner.call(calls.RevokeToken("alice.ci")).state == "revoked"


def test_tokens_and_revocations_survive_a_backup(
    relays, location, new_location, alice, bob, token, tmp_path
):
    revoked = RawToken(alice, bob, name="old").create()
    alice.call(calls.RevokeToken("alice.old"))
    backup.write(Location(location.data, location.database), tmp_path / "relay.zip")
    backup.restore(target := new_location("sqlite"), tmp_path / "relay.zip")
    address = relays.start(location=target).address
    assert token.again(address).deposit(bob.parcel()) == [Verdict.STORED]
    with refused("token_revoked"):
        revoked.again(address)


@pytest.mark.parametrize("limits", [["mailbox-envelopes=5"]])
def test_all_nodes_share_the_allowance_and_the_revocation(
    relays, limits, location, node, alice, bob
):
    addresses = node.address, (relays.start(*limits) if location.database else node).address
    runs = [RawToken(alice, bob, name=f"t{n}").create().again(addresses[n % 2]) for n in range(8)]
    assert race(lambda run: run.deposit(bob.parcel()), runs).count([Verdict.STORED]) == 5
    alice.call(calls.RevokeToken("alice.t1"))
    with refused("logged_out"):
        runs[1].call(calls.LookUp(["bob"]))


def test_discarding_frees_the_files_from_before_a_token_was_made_again(alice, bob, token):
    token.deposit(bob.parcel(b"junk", token.upload(b"junk")))
    alice.call(calls.RevokeToken("alice.ci"))
    RawToken(alice, bob).create()
    alice.call(calls.RevokeToken("alice.ci", discard=True))
    assert (bob.letters(), alice.call(calls.GetUsage()).blob_bytes) == ([], 0)
