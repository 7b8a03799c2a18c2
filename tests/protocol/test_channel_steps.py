"""Single steps of a channel's rules. test_channel.py explores how they add up."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ecmsg.protocol import channel as rules
from ecmsg.protocol.channel import Channel
from ecmsg.protocol.content import Kind, Packet

SESSION = bytes(16)


@pytest.mark.parametrize("missing", [[], [(1, 2)]])
def test_only_a_request_has_mail_sent_again_and_the_floor_told(missing):
    channel, effects = rules.received(Channel(), Packet(missing=missing), SESSION, True, {})
    assert effects == [rules.SendAgain([], missing)] * len(missing)
    assert rules.due(channel, 100) == (0 if missing else None)


def test_a_session_is_repaired_once():
    assert rules.Repairing() in rules.undecryptable(Channel(), SESSION)[1]
    assert rules.undecryptable(Channel(repaired=(SESSION,)), SESSION)[1] == []


@pytest.mark.parametrize(("rekeys", "told"), [(True, True), (False, False), (None, False)])
def test_an_unanswered_offer_is_news_only_from_a_device_that_used_to_answer(rekeys, told):
    _, effects = rules.offer_met(Channel(rekeys=rekeys), answered=False)
    assert effects == [rules.StoppedRekeying()] * told


def test_a_file_may_come_again_until_it_has_its_receipt():
    assert rules.is_new(Kind.FILE, True, "file_lost")
    assert not rules.is_new(Kind.FILE, True, "receipt")


@given(st.lists(st.lists(st.integers(1, 12), unique=True), max_size=4), st.integers(0, 8))
def test_contents_count_in_one_packet_as_they_would_in_several(bundles, floor):
    def after(packets):
        channel, lost = Channel(), 0
        for numbers in packets:
            packet = Packet([(number, b"") for number in numbers], floor=floor)
            channel, effects = rules.received(channel, packet, SESSION, True, {})
            lost += sum(effect.count for effect in effects if isinstance(effect, rules.Lost))
        return channel, lost

    bundles = [[floor + number for number in bundle] for bundle in bundles if bundle]
    assert after(bundles) == after([number] for bundle in bundles for number in sorted(bundle))
