"""The forms that releases wrote, spelt out here as plain MessagePack."""

import pytest
from msgspec.structs import replace

from ecmsg.errors import Malformed
from ecmsg.protocol import facts, released
from ecmsg.protocol.content import MAX_TIME, Content, Kind
from ecmsg.protocol.encoding import decode, encode
from ecmsg.protocol.invitation import IssuedInvitation
from ecmsg.protocol.snapshot import PAGE_LENGTH, Snapshot
from ecmsg.protocol.summary import Summary
from tests.protocol.parties import Party

ID, OTHER = bytes(16), bytes(range(16))
TOPIC, PROFILE = f"+{ID.hex()}", Party("bob").me.profile.encoded


def content(kind, body, **fields):
    return released.decode_content(
        encode({"id": ID, "kind": kind, "time": 77, "body": body} | fields)
    )


def snapshot(**fields):
    return decode(content("snapshot", encode(fields)).body, Snapshot)


def test_only_the_highest_timer_version_meant_a_timer_of_the_messages_own():
    own, shared = (content("text", b"x", timer=60, timer_version=v) for v in (2**53, 2**53 - 1))
    assert (own.timer, own.own_timer, own.timer_version) == (60, True, 0)
    assert (shared.timer, shared.own_timer, shared.timer_version) == (60, False, 2**53 - 1)


def test_a_lost_or_altered_file_is_no_longer_a_refusal_too():
    for field in ("lost", "altered"):
        old = {"refusals": [ID, OTHER], field: [ID], "features": ["amend"]}
        packet = released.decode_packet(encode(old))
        assert (packet.refusals, getattr(packet, field)) == ([OTHER], [ID])


def test_a_snapshots_settings_become_facts_and_the_rest_is_kept():
    invitation = IssuedInvitation(ID[:6], ID, "bob", 9, [])
    page = snapshot(
        blocks=[("bob", True), ("carol", False)],
        decided=[5, 6],
        aliases=[(ID, "work")],
        renamed=[7],
        contacts=[(PROFILE, True, False, 0)],
        mutes=[("bob", 8, 9)],
        timers=[("bob", (2**52, 60)), ("+team", (1, 60))],
        invitations=[replace(invitation, revoked=True)],
        last=True,
    )
    found = [
        facts.TIMER.fact(MAX_TIME, 60, scope="bob"),
        facts.TRUST.fact(1, facts.Trust(PROFILE, True, False), "bob"),
        facts.BLOCKED.fact(5, True, "bob"),
        facts.BLOCKED.fact(6, False, "carol"),
        facts.GROUP_NAME.fact(7, "work", TOPIC),
        facts.MUTED_UNTIL.fact(8, 9, "bob"),
        facts.INVITATION.fact(1, invitation, ID[:6].hex()),
        facts.REVOKED.fact(1, None, ID[:6].hex()),
    ]
    assert page == Snapshot(profiles=[PROFILE], facts=found, last=True)


def test_a_groups_timer_in_a_backup_is_found_by_its_local_name():
    page = released.decode_snapshot(encode({"timers": [("+team", (1, 60))]}), 0, {"+team": TOPIC})
    assert page.facts == [facts.TIMER.fact(1, 60, scope=TOPIC)]


def test_a_decision_without_a_time_gets_its_contents():
    contacts = [(PROFILE, True, False), (PROFILE, True, False, None)]
    page = snapshot(blocks=[("bob", True)], aliases=[(ID, "work")], contacts=contacts)
    assert [fact.version for fact in page.facts] == [77] * 4


@pytest.mark.parametrize(("fields", "scope"), [({"to": "bob"}, "bob"), ({"group": ID}, TOPIC)])
def test_a_timer_becomes_a_fact(fields, scope):
    timer = content("timer", encode((3, 60)), **fields)
    assert (timer.kind, timer.body) == (Kind.FACTS, encode([facts.TIMER.fact(3, 60, scope=scope)]))


def test_a_summarys_timers_become_facts_and_its_era_a_loss():
    groups = [(ID, b"digest", (2, 5)), (OTHER, b"other", (0, 0))]
    old = {"profile": PROFILE, "groups": groups, "timers": [("bob", (3, 60))], "era": 7}
    timers = [facts.TIMER.fact(3, 60, scope="bob"), facts.TIMER.fact(2, 5, scope=TOPIC)]
    today = Summary(PROFILE, [(ID, b"digest"), (OTHER, b"other")], timers, loss=7)
    assert decode(content("summary", encode(old)).body, Summary) == today


def test_todays_forms_pass_unchanged():
    some = [facts.TIMER.fact(2**52, 60, scope="bob")]
    for kind, body in (
        (Kind.SNAPSHOT, Snapshot([PROFILE], some)),
        (Kind.SUMMARY, Summary(PROFILE, [(ID, b"digest")], some, loss=7)),
    ):
        today = Content(ID, kind, 77, encode(body), timer=60, own_timer=True)
        assert released.decode_content(encode(today)) == today


@pytest.mark.parametrize(
    "body",
    [
        b"\xc1",
        encode({"blocks": [("No Name", True)]}),
        encode({"blocks": [("bob", True)] * (PAGE_LENGTH + 1)}),
        encode({"blocks": [("bob", True)], "last": "yes"}),
    ],
    ids=["no MessagePack", "a bad name", "too long", "a bad other field"],
)
def test_a_bad_snapshot_is_left_for_its_reader_to_refuse(body):
    assert content("snapshot", body).body == body
    with pytest.raises(Malformed):
        released.decode_snapshot(body)


def test_a_packets_one_content_becomes_a_list():
    assert released.decode_packet(encode({"content": b"x", "sequence": 7})).contents == [(7, b"x")]
    assert released.decode_packet(encode({"floor": 7})).contents == []
