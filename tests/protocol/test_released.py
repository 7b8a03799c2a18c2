"""The forms that releases wrote, spelt out here as plain MessagePack."""

import pytest

from ecmsg.errors import Malformed
from ecmsg.protocol import released
from ecmsg.protocol.content import Content, Kind
from ecmsg.protocol.encoding import decode, encode
from ecmsg.protocol.snapshot import PAGE_LENGTH, Block, GroupName, KnownContact, Mute, Snapshot

ID, OTHER = bytes(16), bytes(range(16))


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


def test_parallel_lists_are_joined_and_the_rest_is_kept():
    page = snapshot(
        blocks=[("bob", True), ("carol", False)],
        decided=[5, 6],
        aliases=[(ID, "work")],
        renamed=[7],
        contacts=[(b"profile", True, False, 0)],
        mutes=[("bob", 8, 9)],
        last=True,
    )
    assert page == Snapshot(
        blocks=[Block("bob", True, 5), Block("carol", False, 6)],
        aliases=[GroupName(ID, "work", 7)],
        contacts=[KnownContact(b"profile", True, False, 0)],
        mutes=[Mute("bob", 8, 9)],
        last=True,
    )


def test_a_decision_without_a_time_gets_its_contents():
    contacts = [(b"profile", True, False), (b"profile", True, False, None)]
    page = snapshot(blocks=[("bob", True)], aliases=[(ID, "work")], contacts=contacts)
    assert [each.decided for each in (*page.blocks, *page.aliases, *page.contacts)] == [77] * 4


def test_todays_forms_pass_unchanged():
    page = Snapshot(blocks=[Block("bob", True, 5)], aliases=[GroupName(ID, "work", 7)])
    today = Content(ID, Kind.SNAPSHOT, 77, encode(page), timer=60, own_timer=True)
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
