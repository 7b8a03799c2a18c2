"""Carrying out what the channel's rules decide."""

from ecmsg.client.mail import delivery, notices
from ecmsg.client.store import OpenChannel, Transaction
from ecmsg.protocol.channel import (
    Answered,
    Channel,
    Effect,
    Lost,
    OutOfStep,
    Repairing,
    Retire,
    SendAgain,
)
from ecmsg.quantities import count_text


def carry_out(tx: Transaction, channel: OpenChannel, state: Channel, effects: list[Effect]) -> None:
    channel.state, peer = state, tx.peers.get(channel.peer)
    for effect in effects:
        match effect:
            case Retire(session):
                channel.retired.add(session)
            case Answered():
                delivery.answered(tx, peer, channel.device, effect)
            case SendAgain():
                delivery.send_again(tx, channel.device, effect)
            case OutOfStep():
                tx.catch_ups.want(peer.name)
            case Repairing() if peer.trusted and not channel.damaged:
                text = f"A message from {peer.name} could not be decrypted. A new session is being"
                text += " opened, and the message will be sent again."
                notices.add(tx, "session_repaired", peer.name, text)
            case Lost(count) if peer.trusted:
                text = f"Up to {count_text(count, 'message')} from {peer.name} did not reach this"
                text += " store and can no longer be sent again."
                notices.add(tx, "messages_missing", peer.name, text)
    if channel.damaged:
        text = f"This account's own store held damaged keys for {peer.name}. New ones take their"
        text += " place, and mail that needed the old ones will be sent again."
        notices.add(tx, "store_repaired", peer.name, text)
