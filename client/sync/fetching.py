"""Taking envelopes from the relay. They are acknowledged only once they are stored."""

from ecmsg.client.mail import unsealing
from ecmsg.client.sync import directory
from ecmsg.client.sync.uplink import Uplink

# What a device deposited before its removal is still read, until the mailbox has been seen
# empty. This bounds how long a relay that never shows it empty can stretch that.
_REMOVED_DEVICE_GRACE = 3600


def take_batch(uplink: Uplink) -> bool:
    """False if the mailbox was empty."""
    store, before = uplink.store, uplink.store.read()
    removed, letters, line = before.channels.removed(), uplink.fetch(), uplink.line()
    overdue = [d for d, at in removed.items() if abs(before.now - at) > _REMOVED_DEVICE_GRACE]
    if ended := overdue if letters else list(removed):
        with store.write() as tx:
            tx.channels.delete_removed(ended)
    if not letters:
        return False
    mail = [(letter.sender, unsealing.parse(letter, uplink.device)) for letter in letters]
    headers = [envelope.header for _, envelope in mail if envelope]
    # A store that was put back may lack a sender whose handshake it once had.
    greeting = {header.sender_device for header in headers if header.handshake}
    known = greeting | before.channels.known({header.sender_device for header in headers})
    directory.look_up(uplink, sorted({h.sender for h in headers if h.sender_device not in known}))
    with store.write() as tx:
        traces = unsealing.take(tx, mail, uplink.observer is not None)
    line.prekeys_checked &= not greeting
    uplink.report(traces)
    uplink.stored(line, letters)
    return True
