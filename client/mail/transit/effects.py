"""Carry out what the channel's rules decide."""

from ecmsg.client.mail import notices
from ecmsg.client.mail.outgoing import asking, delivery
from ecmsg.client.store import OpenChannel, Transaction
from ecmsg.protocol import channel as rules
from ecmsg.protocol.catching_up import MAIL_LOST
from ecmsg.protocol.channel import Channel, Effect
from ecmsg.quantities import count_text


def carry_out(tx: Transaction, channel: OpenChannel, state: Channel, effects: list[Effect]) -> None:
    channel.state, peer = state, tx.peers.get(channel.peer)
    heeded = peer.trusted and not tx.peers.is_blocked(peer.name)
    for effect in effects:
        match effect:
            case rules.Retire(session):
                channel.retired.add(session)
            case rules.StoppedRekeying() if heeded:
                text = (
                    f"A device of {peer.name}'s has stopped renewing its post-quantum keys. "
                    "Somebody may be using a copy of it."
                )
                notices.add(tx, "post_quantum_stopped", peer.name, text)
            case rules.Answered():
                delivery.answered(tx, peer, channel.device, effect)
            case rules.SendAgain():
                delivery.send_again(tx, channel.device, effect)
            case rules.OutOfStep():
                asking.ask(tx, MAIL_LOST, peer.name)
            case rules.Repairing() if heeded and not channel.damaged:
                # Whatever lost us the session may have lost us more.
                asking.ask(tx, MAIL_LOST, peer.name)
                text = f"An envelope from {peer.name} could not be decrypted, so a new session is"
                text += " being opened. Whatever has no receipt yet will come through that."
                notices.add(tx, "session_repaired", peer.name, text)
            case rules.Lost(count) if heeded:
                text = f"Up to {count_text(count, 'message')} from {peer.name} did not reach this"
                text += " store and can no longer be sent again."
                notices.add(tx, "messages_missing", peer.name, text)
    if channel.damaged:
        text = f"This account's own store held damaged keys for {peer.name}. New ones take their"
        text += " place, and mail that needed the old ones will be sent again."
        notices.add(tx, "store_repaired", peer.name, text)
