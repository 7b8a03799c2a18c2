"""A token that writes to a group, while the group changes."""

import io
import shutil

import pytest
from msgspec.structs import replace

from ecmsg.client import Account, TokenSender, Warned
from ecmsg.client.sync.token_posting import Outgoing
from ecmsg.errors import EcmsgError, KeyChanged, Refused, RelayAway
from ecmsg.protocol import audience, calls
from ecmsg.protocol.audience import Link
from ecmsg.protocol.content import Content, Kind
from ecmsg.protocol.encoding import decode, encode
from ecmsg.protocol.roster import Role
from ecmsg.protocol.tokens import TokenCode
from tests.support.world import device_id, events, intercept, me


@pytest.fixture
def dave(relay):
    return relay.register("dave")


@pytest.fixture
def token(relay, alice, bob, carol):
    """Alice's token for +oncall, in which bob is an admin too."""
    alice.create_group("oncall", ["bob", "carol"])
    alice.make_admin("oncall", "bob")
    made = alice.create_token("ci", ["+OnCall"])
    relay.settle(alice, bob, carol)
    return made.token


def page(token, text="disk full", **options):
    [sent] = Account.send_with_token(token, "+oncall", text, **options)
    return sent


def paged(token):
    return set(page(token).recipients)


def failure(attempt, *arguments):
    with pytest.raises(EcmsgError) as caught:
        attempt(*arguments)
    return caught.value


def links(relay):
    [(encoded,)] = relay.database.query("SELECT links FROM audiences")
    return decode(encoded, list[bytes])


def signed_by(account, head, **changes):
    """Return the link after `head`, as the account's own commands would never make it."""
    device = me(account)
    fields = {"number": head.number + 1, "signer": device.profile.encoded, "device": device.id}
    return replace(head, **fields | changes).signed(device.key)


def extend(relay, account, change):
    head = Link.stored(links(relay)[-1])
    link = signed_by(account, head, seats=change(head.seats))
    return account._uplink.call(calls.ExtendAudience(head.token, head.group, head.number, link))


def with_seat(name, /, **changes):
    return lambda seats: [replace(s, **changes) if s.name == name else s for s in seats]


def remarks(account):
    return [m.text for m in account.history() if m.event == "token_audience"]


@pytest.mark.slow
def test_an_alert_is_one_message_that_members_answer_in_the_group(relay, alice, bob, carol, token):
    laptop = relay.link(bob, "laptop")
    sent = page(token)
    assert (sent.status, sent.recipients.keys()) == ("sent", {"alice", "bob", "carol"})
    for member in alice, laptop, carol:
        *told, alert = relay.read(member)
        assert (alert.id, alert.conversation, alert.token_of) == (sent.id, "+oncall", "alice")
    assert any("alice.ci was made to write here" in notice.text for notice in told)
    bob.send("+oncall", "mine", reply=sent.id)
    carol.react(sent.id, "👍")
    assert [(m.text, m.reply_to) for m in relay.read(alice) if m.kind == "text"] == [
        ("mine", sent.id)
    ]
    assert [m.reactions for m in alice.history() if m.id == sent.id] == [{"👍": ["carol"]}]
    assert [listed.to for listed in alice.tokens()] == [("+oncall",)]


def test_files_and_repeats_reach_each_member_once(relay, alice, bob, carol, token):
    for _ in range(2):
        with TokenSender(token) as sender:
            sender.send_many("+oncall", ["one", "two"], ids=["1", "2"])
            sender.send_file("+oncall", io.BytesIO(b"log"), name="log.txt", id="3")
    for member in alice, bob, carol:
        one, two, file = (m for m in relay.read(member) if m.kind != "notice")
        assert (one.text, two.text, file.path.read_bytes()) == ("one", "two", b"log")
    assert relay.chunk_files() == []


def test_any_admin_changes_whom_it_reaches_while_its_owner_is_offline(relay, bob, dave, token):
    with TokenSender(token) as running:
        running.send("+oncall", "before")
        bob.add_member("oncall", "dave")
        bob.remove_member("oncall", "carol")
        assert running.send("+oncall", "after").recipients.keys() == {"alice", "bob", "dave"}
    assert relay.texts(dave) == ["after"]
    bob.make_admin("oncall", "dave")
    dave.add_member("oncall", "carol")
    bob.leave_group("oncall")
    assert paged(token) == {"alice", "carol", "dave"}
    assert len(links(relay)) == 3  # The first, the one that named dave, and the head.
    assert remarks(bob) == remarks(dave) == []


def test_a_member_who_leaves_is_dropped_by_the_next_admin_online(relay, bob, carol, token):
    carol.leave_group("oncall")
    assert "carol" in paged(token)
    assert relay.texts(carol) == []
    bob.sync()
    assert "carol" not in paged(token)


def test_a_member_who_leaves_is_not_asked_to_tell_the_token(carol, token):
    carol.leave_group("oncall")
    carol.create_group("own", ["bob"])
    assert remarks(carol) == []


def test_a_removal_during_a_run_is_followed(relay, bob, carol, token, monkeypatch):
    pending = [lambda: bob.remove_member("oncall", "carol")]

    def hook(request, send):
        if isinstance(request, calls.Deposit) and pending:
            pending.pop()()
        return send()

    intercept(monkeypatch, hook)
    assert paged(token) == {"alice", "bob"}
    assert (relay.texts(bob), relay.texts(carol)) == (["disk full"], [])


def test_a_change_made_offline_reaches_the_token_later(relay, bob, token):
    relay.stop()
    bob.remove_member("oncall", "carol")
    relay.start()
    bob.sync()
    assert paged(token) == {"alice", "bob"}


def test_a_removal_is_stored_before_the_roster_goes_and_an_addition_after(
    alice, dave, token, monkeypatch
):
    order, watched = [], (calls.Deposit, calls.ExtendAudience)
    intercept(monkeypatch, lambda request, send: order.append(type(request)) or send())
    alice.remove_member("oncall", "bob")
    alice.add_member("oncall", "dave")
    extended, *between, last = (kind for kind in order if kind in watched)
    assert (extended, {*between}, last) == (watched[1], {calls.Deposit}, watched[1])
    order.clear()
    alice.send("+oncall", "no change")
    assert calls.ListAudiences not in order


@pytest.mark.slow
def test_one_members_trouble_keeps_it_from_nobody_else(relay, alice, bob, carol, dave, token):
    erin, frank = relay.register("erin"), relay.register("frank")
    alice.add_members("oncall", ["dave", "erin", "frank"])
    relay.settle(alice, bob, carol, dave, erin, frank)
    relay.remove("carol")
    relay.remove("dave")
    relay.register("dave", home="another")
    relay.sql("INSERT INTO waiting VALUES (?, 'alice.ci', 1000000, 1)", device_id(bob))
    relay.sql("UPDATE prekeys SET signed = x'00' WHERE device = ?", device_id(erin))
    heard = []
    sent = page(token, listener=heard.append)
    assert sent.reasons == {
        "bob": "mailbox_full",
        "carol": "gone",
        "dave": "key_changed",
        "erin": "relay_tampered",
    }
    assert {n: e.exit_code for n, e in sent.problems().items()} == {"bob": 1, "dave": 3, "erin": 1}
    assert [each.event for each in heard if isinstance(each, Warned)] == ["gone"]
    assert relay.texts(alice) == relay.texts(frank) == ["disk full"]


def test_a_new_key_is_written_to_once_an_admin_seats_it(relay, bob, token):
    relay.remove("carol")
    successor = relay.register("carol", home="new")
    assert isinstance(page(token).problems()["carol"], KeyChanged)
    successor.send("bob", "me again")
    bob.sync()
    bob.trust("carol", successor.contact("bob").safety_number)
    bob.add_member("oncall", "carol")
    assert page(token, "again").reasons == {}
    assert relay.texts(successor) == ["again"]


def test_the_groups_timer_holds_for_an_alert_and_a_token_sets_none(relay, alice, bob, token):
    alice.set_timer("+oncall", 3600)
    with TokenSender(token) as sender:
        for seconds in None, 60, 7200:
            sender.send("+oncall", "alert", expire=seconds)
    assert [m.timer for m in relay.read(bob) if m.kind == "text"] == [3600, 60, 3600]
    assert [c.timer for c in bob.conversations() if c.name == "+oncall"] == [3600]


def test_only_an_admin_makes_one_and_for_a_group_that_exists(carol, token):
    assert failure(carol.create_token, "ci", ["+oncall"]).code == "not_admin"
    assert failure(carol.create_token, "ci", ["+nothing"]).code == "unknown_group"
    assert failure(Account.send_with_token, token, "bob", "aside").code == "not_a_recipient"


@pytest.mark.parametrize("how", ["removed", "left"])
def test_it_ends_with_its_owners_seat(relay, alice, bob, token, how):
    if how == "left":
        alice.leave_group("oncall")
    else:
        bob.remove_member("oncall", "alice")
    [told] = remarks(alice if how == "left" else bob)
    assert "alice.ci can no longer write to +oncall" in told
    assert failure(page, token).code == "not_admin"
    alice.sync()
    assert [listed.to for listed in alice.tokens()] == [()]


def test_revoking_it_makes_the_relay_forget_the_members(relay, alice, token):
    alice.revoke_token("ci")
    assert failure(page, token).code == "token_revoked"
    for table in "audiences", "audience_seats":
        assert relay.database.query(f"SELECT 1 FROM {table}") == []


@pytest.mark.parametrize("sign", ["login", "alert"])
def test_a_restored_relay_learns_of_a_removal_again(relay, bob, token, sign, monkeypatch):
    relay.stop()
    shutil.copytree(relay.folder / "relay", relay.folder / "saved")
    relay.start()
    bob.remove_member("oncall", "carol")
    relay.start(data="saved")
    assert "carol" in paged(token)
    if sign == "login":
        relay.take(bob)
    else:
        monkeypatch.setattr("ecmsg.client.mail.audiences.compare_heads", lambda *_: None)
    bob.sync()
    assert "carol" not in paged(token)
    assert remarks(bob) == []


def test_an_owner_who_has_left_ends_it_again_at_a_restored_relay(relay, alice, token):
    relay.stop()
    shutil.copytree(relay.folder / "relay", relay.folder / "saved")
    relay.start()
    alice.leave_group("oncall")
    relay.start(data="saved")
    alice.sync()
    assert failure(page, token).code == "not_admin"


def test_an_admin_who_is_behind_brings_nobody_back(relay, alice, bob, dave, token):
    bob.remove_member("oncall", "carol")
    relay.take(alice)
    alice.add_member("oncall", "dave")
    assert paged(token) == {"alice", "bob", "dave"}


@pytest.mark.slow
def test_an_admin_who_is_behind_drops_somebody_only_for_a_removal(relay, alice, bob, dave, token):
    erin = relay.register("erin")
    bob.add_member("oncall", "dave")
    relay.take(alice)
    alice.add_member("oncall", "erin")
    assert paged(token) == {"alice", "bob", "carol", "dave"}
    assert "a change to dave" in remarks(alice)[0]
    alice.remove_member("oncall", "carol")
    assert paged(token) == {"alice", "bob", "erin"}
    relay.settle(alice, bob, dave, erin)
    assert paged(token) == {"alice", "bob", "dave", "erin"}


# With a relay or an admin that misbehaves


@pytest.mark.parametrize("signer", ["carol", "dave"])
def test_the_relay_and_a_run_take_a_link_only_from_an_admin(relay, token, request, signer):
    account, chain = request.getfixturevalue(signer), links(relay)
    head = Link.stored(chain[-1])
    seats = with_seat("bob", name="dave", fingerprint=bytes(32))(head.seats)
    forged = signed_by(account, head, seats=seats)
    call = calls.ExtendAudience(head.token, head.group, head.number, forged)
    if signer == "carol":
        failure(account._uplink.call, call)
    else:
        assert not account._uplink.call(call).stored
        assert not account._uplink.call(calls.ReadAudience(head.token, head.group)).links
    assert links(relay) == chain
    relay.sql("UPDATE audiences SET links = ?", encode([*chain, forged]))
    assert failure(page, token).code == "relay_tampered"


def test_a_run_refuses_the_links_of_the_token_that_it_replaced(relay, alice, token):
    old = links(relay)
    alice.revoke_token("ci")
    alice.remove_member("oncall", "carol")
    again = alice.create_token("ci", ["+oncall"]).token
    relay.sql("UPDATE audiences SET links = ?", encode(old))
    assert failure(page, again).code == "relay_tampered"


def test_the_relay_lets_it_reach_only_the_present_members(relay, bob, carol, token):
    with TokenSender(token) as thief:
        thief.send("+oncall", "first")
        bob.remove_member("oncall", "carol")
        card = me(carol).profile.card
        parcel = calls.Parcel("carol", card.fingerprint, 1, device_id(carol), bytes(16), b"")
        for call in (
            calls.LookUp(["carol"]),
            calls.ClaimPrekeys([parcel.device]),
            calls.Deposit([parcel]),
        ):
            with pytest.raises(Refused, match="its own recipients"):
                thief._connector.call(call)


def test_a_reader_takes_it_only_in_a_group_that_its_owner_named(relay, alice, bob, token):
    other = bytes.fromhex(alice.create_group("board", ["bob"]).id)
    second = alice.create_token("both", ["bob", "+oncall"]).token
    with TokenSender(second) as thief:
        content = Content(bytes(16), Kind.TEXT, 0, b"planted", group=other, epoch=1)
        thief._poster.post(TokenCode.parse(second).recipients[0], [Outgoing(content)])
    assert relay.texts(bob) == []


def test_a_token_that_a_plain_member_made_gets_nothing_shown_or_signed(
    relay, bob, carol, dave, token, monkeypatch
):
    def as_admin(tx, name):
        group = tx.groups.by_alias("oncall")
        seats = with_seat("carol", role=Role.ADMIN)(group.roster.seats)
        return replace(group, roster=replace(group.roster, seats=seats))

    monkeypatch.setattr("ecmsg.client.actions.tokens._group", as_admin)
    forged = carol.create_token("ci", ["+oncall"]).token
    bob.add_member("oncall", "dave")
    assert "dave" not in paged(forged)
    assert relay.texts(bob) == []


def test_a_removal_fails_aloud_if_the_removed_admin_has_taken_the_chain(relay, alice, bob, token):
    alice.make_admin("oncall", "carol")
    extend(relay, relay.open("carol"), with_seat("bob", role=Role.MEMBER))
    error = failure(bob.remove_member, "oncall", "carol")
    assert (error.code, "Ask alice" in error.hint) == ("token_audience", True)
    alice.sync()
    assert paged(token) == {"alice", "bob"}


def test_a_chain_that_its_removed_owner_keeps_fails_no_later_removal(relay, alice, bob, token):
    extend(relay, alice, with_seat("bob", role=Role.MEMBER))
    assert (
        "alice must run: ecmsg token revoke" in failure(bob.remove_member, "oncall", "alice").hint
    )
    assert bob.remove_member("oncall", "carol").members == ("bob",)


@pytest.mark.slow
def test_what_a_removed_admin_or_device_signed_is_replaced(relay, alice, bob, token):
    drop_carol = with_seat("carol", role=Role.GONE, epoch=2**50)
    extend(relay, relay.link(alice, "stolen"), drop_carol)
    alice.remove_device("stolen")
    assert "carol" in paged(token)
    extend(relay, bob, lambda seats: with_seat("bob", epoch=2**50)(drop_carol(seats)))
    alice.remove_member("oncall", "bob")
    assert paged(token) == {"alice", "carol"}


def test_a_false_removal_is_told_once_and_adding_the_name_passes_it(relay, alice, bob, token):
    extend(relay, bob, with_seat("carol", role=Role.GONE, epoch=2**50))
    for _ in range(2):
        assert "carol" not in paged(token)
        relay.read(alice)
    [told] = remarks(alice)
    assert told.endswith("ecmsg group add oncall carol")
    alice.add_member("oncall", "carol")
    assert "carol" in paged(token)


def test_an_admin_is_told_of_a_removal_that_the_relay_hides(relay, alice, bob, token, monkeypatch):
    old = calls.Audience(TokenCode.parse(token).profile, links(relay))
    page(token)  # It may wait in a mailbox past the removal, and that is no sign.
    bob.remove_member("oncall", "carol")
    relay.settle(alice, bob)
    bob.sync()
    assert remarks(alice) == remarks(bob) == []
    with monkeypatch.context() as lying:
        lying.setattr("ecmsg.server.tokens.check_call", lambda *_: None)
        intercept(lying, lambda call, send: old if isinstance(call, calls.ReadAudience) else send())
        assert "carol" in paged(token)
    assert "token_audience" in events(relay.read(bob))


def test_a_full_chain_takes_removals_but_no_new_admin(relay, alice, dave, token, monkeypatch):
    monkeypatch.setattr(audience, "MAX_LINKS", 1)
    alice.make_admin("oncall", "carol")
    assert "too many admins" in remarks(alice)[0]
    alice.remove_member("oncall", "bob")
    assert paged(token) == {"alice", "carol"}
    failure(extend, relay, alice, with_seat("carol", role=Role.ADMIN))


def test_a_creation_that_is_cut_off_leaves_no_audience(relay, alice, bob, monkeypatch):
    def hook(request, send):
        reply = send()
        if isinstance(request, calls.CreateToken):
            raise RelayAway("cut")
        return reply

    alice.create_group("oncall", ["bob"])
    with monkeypatch.context() as cutting:
        intercept(cutting, hook)
        failure(alice.create_token, "ci", ["+oncall"])
    alice.sync()
    assert relay.database.query("SELECT 1 FROM audiences") == []
