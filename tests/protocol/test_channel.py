"""The channel's rules, through every order of delivery, loss, repeat and a store put back.

Two ends run the real rules over a symbolic ratchet: a chain is known by the chain that it answers,
so an end can follow it exactly when the real ratchet could.
"""

from collections import deque
from typing import NamedTuple

import pytest
from msgspec.structs import replace

from ecmsg.protocol import channel as rules
from ecmsg.protocol.channel import Answered, Channel, Retire, SealedCopy, SendAgain, Standing
from ecmsg.protocol.content import Packet
from ecmsg.protocol.encoding import decode, encode


class Session(NamedTuple):
    standing: Standing
    # Each chain is a path of the turns that led to it.
    latest: tuple = ()
    our_turn: bool = True
    sending: tuple = ()
    receiving: frozenset = frozenset()


class Envelope(NamedTuple):
    to: int
    session: bytes
    handshake: bool
    chain: tuple
    packet: bytes
    content: bytes | None


class End(NamedTuple):
    side: int
    channel: Channel = Channel()
    sessions: tuple = ()
    # Each content without a receipt: its sequence number, and its session once it is sealed.
    copies: tuple = ()
    owed: frozenset = frozenset()
    stored: tuple = ()
    # Sessions whose prekey is spent.
    begun: frozenset = frozenset()
    # Stands for randomness, so it is never put back.
    life: int = 0
    opened: int = 0


def carry_out(end, channel, effects):
    sessions, copies = dict(end.sessions), dict(end.copies)
    for effect in effects:
        if isinstance(effect, Retire) and effect.session in sessions:
            sessions[effect.session] = sessions[effect.session]._replace(standing=Standing.RETIRED)
        elif isinstance(effect, Answered):
            copies = {id_: copy for id_, copy in copies.items() if id_ not in effect.ids}
        elif isinstance(effect, SendAgain):
            for id_, (sequence, session) in copies.items():
                if session and effect.covers(SealedCopy(sequence, session, deposited=True)):
                    copies[id_] = sequence, None
    tables = {"sessions": tuple(sorted(sessions.items())), "copies": tuple(copies.items())}
    return end._replace(channel=channel, **tables)


def seal(end, content, low_ids):
    channel, sessions, copies = end.channel, dict(end.sessions), dict(end.copies)
    if channel.session is None:
        order = end.life * 10 + end.opened
        name = bytes([order if low_ids else 255 - order, end.side]) * 8
        channel, sessions[name] = rules.opened(channel, name), Session(Standing.OFFERED)
        end = end._replace(opened=end.opened + 1)
    name, sequence = channel.session, 0
    session = sessions[name]
    if session.our_turn:
        chain = (*session.latest, (end.side, end.life))
        session = sessions[name] = session._replace(latest=chain, sending=chain, our_turn=False)
    if content:
        channel, sequence = rules.numbered(channel) if not copies[content][0] else (channel, 0)
        sequence = sequence or copies[content][0]
        copies[content] = sequence, name
    oldest = min((number for number, _ in copies.values() if number), default=None)
    answers = dict.fromkeys(sorted(end.owed), "receipt")
    contents = [(sequence, content)] if content else []
    channel, packet, effects = rules.sending(channel, contents, oldest, answers, 0)
    end = end._replace(sessions=sessions.items(), copies=copies.items(), owed=frozenset())
    offered = session.standing is Standing.OFFERED
    envelope = Envelope(1 - end.side, name, offered, session.sending, encode(packet), content)
    return carry_out(end, channel, effects), envelope


def flush(end, low_ids, patient=False):
    """A `patient` end has waited out every delay."""
    sent = []
    while True:
        content = next((id_ for id_, (_, session) in end.copies if session is None), None)
        due = rules.due(end.channel, 0)
        if not (content or end.owed or due == 0 or (patient and due is not None)):
            return end, sent
        end, envelope = seal(end, content, low_ids)
        sent.append(envelope)


def take(end, envelope):
    sessions, chain = dict(end.sessions), envelope.chain
    new = envelope.session not in sessions
    session = Session(Standing.ANSWERED, our_turn=False) if new else sessions[envelope.session]
    if chain not in session.receiving:
        unknown = new and (not envelope.handshake or envelope.session in end.begun)
        if unknown or session.our_turn or chain[:-1] != session.latest:
            return carry_out(end, *rules.undecryptable(end.channel, envelope.session))
        receiving = session.receiving | {chain}
        session = session._replace(latest=chain, our_turn=True, receiving=receiving)
    if session.standing is Standing.OFFERED:
        session = session._replace(standing=Standing.ANSWERED)
    sessions[envelope.session] = session
    held = {name: session.standing for name, session in sessions.items()}
    step = rules.received(end.channel, decode(envelope.packet, Packet), envelope.session, new, held)
    end = carry_out(end._replace(sessions=sessions.items(), begun=end.begun.union(held)), *step)
    if envelope.content:
        if rules.is_new("text", envelope.content in end.stored, "receipt"):
            end = end._replace(stored=tuple(sorted((*end.stored, envelope.content))))
        end = end._replace(owed=end.owed | {envelope.content})
    return end


class World(NamedTuple):
    ends: tuple
    to_write: tuple
    faults: int
    flying: frozenset = frozenset()
    copy: End | None = None
    # What the store that was put back had held. Its sender was told truly that it arrived.
    discarded: frozenset = frozenset()
    lost: bool = False

    def after(self, end, low_ids, patient=False):
        end, sent = flush(end, low_ids, patient)
        ends = (end, self.ends[1]) if end.side == 0 else (self.ends[0], end)
        return self._replace(ends=ends, flying=self.flying.union(sent))


def moves(world, low_ids):
    for side, contents in enumerate(world.to_write):
        if contents:
            end, left = world.ends[side], list(world.to_write)
            left[side] = contents[1:]
            end = end._replace(copies=(*end.copies, (contents[0], (0, None))))
            yield world._replace(to_write=tuple(left)).after(end, low_ids)
    hurt = world._replace(faults=world.faults - 1)
    for envelope in world.flying:
        end, rest = take(world.ends[envelope.to], envelope), world.flying - {envelope}
        yield world._replace(flying=rest).after(end, low_ids)
        if world.faults:
            yield hurt._replace(flying=rest, lost=True)
            yield hurt.after(end, low_ids)  # It will come again.
    present = world.ends[0]
    if world.faults and world.copy is None:
        yield world._replace(copy=present)
    elif world.faults and world.copy != present:
        written = {id_ for id_, _ in present.copies} - {id_ for id_, _ in world.copy.copies}
        discarded = world.discarded | set(present.stored) | written
        put_back = world.copy._replace(life=present.life + 1)
        yield hurt._replace(discarded=discarded, lost=True).after(put_back, low_ids)


def run_dry(world, low_ids):
    for _ in range(40):
        for side in (0, 1):
            world = world.after(world.ends[side], low_ids, patient=True)
        if not world.flying:
            return world
        envelope = min(world.flying, key=lambda e: (e.to, e.session, e.chain, e.packet))
        world = world._replace(flying=world.flying - {envelope})
        world = world.after(take(world.ends[envelope.to], envelope), low_ids)
    raise AssertionError("the traffic does not stop")


def settle(world, low_ids):
    """Only after a loss may a sender need the relay's word that it no longer holds an envelope."""
    world = run_dry(world, low_ids)
    for side in (0, 1) if world.lost else ():
        end = world.ends[side]
        unsealed = tuple((id_, (sequence, None)) for id_, (sequence, _) in end.copies)
        world = run_dry(world.after(end._replace(copies=unsealed), low_ids), low_ids)
    return world


def check(world, contents, low_ids):
    world = settle(world, low_ids)
    assert not any(end.copies for end in world.ends), "a message has no receipt"
    for side, written in enumerate(contents):
        assert set(written) <= {*world.ends[1 - side].stored, *world.discarded}, "mail is lost"
        assert len(set(stored := world.ends[side].stored)) == len(stored), "mail is stored twice"
    for side in (0, 1):
        end = world.ends[side]._replace(copies=((bytes([9 - side]) * 16, (0, None)),))
        world = settle(world.after(end, low_ids), low_ids)
        assert not world.ends[side].copies, "later mail does not arrive"
    assert world.ends[0].channel.session == world.ends[1].channel.session, "sessions differ"


def explore(counts, faults, low_ids):
    """The number of states."""
    contents = tuple(
        tuple(bytes([side, number]) * 8 for number in range(count))
        for side, count in enumerate(counts)
    )
    start = World((End(0), End(1)), contents, faults)
    seen, queue = {start}, deque([start])
    while queue:
        world = queue.popleft()
        assert len(world.ends[0].sessions) < 9 and len(seen) < 10**5, "the traffic does not stop"
        if not world.flying and not any(world.to_write):
            check(world, contents, low_ids)
        for following in moves(world, low_ids):
            if following.faults == 0:
                following = following._replace(copy=None)
            if following not in seen:
                seen.add(following)
                queue.append(following)
    return len(seen)


@pytest.mark.slow
@pytest.mark.parametrize("low_ids", [True, False], ids=["old ids win", "new ids win"])
@pytest.mark.parametrize(
    ("counts", "faults"),
    [
        ((1, 1), 2),
        ((2, 0), 1),
        pytest.param((2, 2), 0, marks=pytest.mark.slow),
        pytest.param((0, 2), 2, marks=pytest.mark.slow),
    ],
)
def test_all_mail_arrives_on_one_session_and_the_traffic_stops(counts, faults, low_ids):
    assert explore(counts, faults, low_ids) > 100


def _keeps_its_own_session(active, heard, new, live):
    return active if active in live else heard


def _never_repairs(channel, session):
    return channel, []


def _answers_every_packet(channel, *event, real=rules.received):
    channel, effects = real(channel, *event)
    return replace(channel, tell_floor=True), effects


@pytest.mark.parametrize(
    ("rule", "broken", "caught"),
    [
        ("_choose", _keeps_its_own_session, "sessions differ"),
        ("undecryptable", _never_repairs, "no receipt|does not arrive"),
        ("is_new", lambda *_: True, "stored twice"),
        ("received", _answers_every_packet, "does not stop"),
    ],
)
def test_a_broken_rule_is_caught(monkeypatch, rule, broken, caught):
    monkeypatch.setattr(rules, rule, broken)
    with pytest.raises(AssertionError, match=caught):
        explore((1, 1), 1, low_ids=True)
