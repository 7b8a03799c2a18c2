"""Pass a text or a file on to somebody else, as a new message."""

from ecmsg.client.actions import originals, reading, sending
from ecmsg.client.actions.sending import Manner
from ecmsg.client.records import Message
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
        manner = Manner(flush, forwarded=True)
        return sending.send_texts(uplink, to, [message.text or ""], None, manner)[0]
    found = originals.find(tx, message)
    if found is None:
        raise _not_on_disk(message)
    manner = Manner(flush, packing=sending.packing(found.exclude, compress=True), forwarded=True)
    named = [(found.path, message.name)]
    return sending.send_files(uplink, to, named, None, manner, raising=True)[0]


def _not_on_disk(message: Message) -> InvalidInput:
    if message.waiting:
        cause, hint = "is not downloaded yet", f"first run: ecmsg fetch {message.id[:8]}"
    else:
        cause = "is not on this device as it was sent: it was moved, changed or never kept here"
        hint = "if you have it, send it with: ecmsg send NAME --file PATH"
    return InvalidInput(f"{message.name} {cause}", hint=hint, code="not_on_disk")
