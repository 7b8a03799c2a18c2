"""Pass a text or a file on to somebody else, as a new message."""

from ecmsg.client.actions import originals, reading, sending
from ecmsg.client.actions.preparing import Packing
from ecmsg.client.actions.sending import SendOptions
from ecmsg.client.models import Message
from ecmsg.client.sync.uplink import Uplink
from ecmsg.errors import InvalidInput
from ecmsg.protocol.identity import clean_conversation


def forward(uplink: Uplink, typed_id: str, to: str, flush: bool) -> Message:
    # Mail that waits at the relay may edit the message, or delete it.
    sending.take_in_for(uplink, clean_conversation(to), flush)
    tx, hint = reading.current(uplink), "list the ids with: ecmsg history --ids"
    # Somebody may have given a message the id of an earlier one.
    message = reading.find(tx, typed_id, lambda m: m.kind != "notice", "message", hint)[0]
    if message.deleted:
        raise InvalidInput("that message was deleted", hint="send a new one", code="deleted")
    if message.timer:
        raise InvalidInput(
            "a disappearing message cannot be forwarded",
            hint=f"a copy would outlive it, so ask {message.sender} to send it to them",
            code="disappearing",
        )
    if message.kind == "text":
        how = SendOptions(flush, forwarded=True)
        return sending.send_texts(uplink, to, [message.text or ""], None, how)[0]
    found = originals.checked(tx, message)
    packing = Packing(found.exclude, found.compress, found.identity)
    # Copying it checks it, before there is a message that would have to fail.
    how = SendOptions(flush, packing=packing, forwarded=True, spooled=not found.is_untouched)
    named = [(found.path, message.name)]
    return sending.send_files(uplink, to, named, None, how, raising=True)[0]
