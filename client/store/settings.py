"""Store who this device is, and how it stands with its relay."""

from ecmsg.client.store.values import Values


class Settings(Values):
    name: str = ""
    relay: str = ""
    invite: bytes | None = None
    # Only the first device has it.
    identity_key: bytes | None = None
    device_key: bytes = b""
    device_id: bytes = b""
    marker: bytes = b""
    next_marker: bytes = b""
    registered: bool = False
    # Of linking: when it was, whether the history's last page has come, and whether all have.
    linked_at: float = 0
    snapshot_ended: bool = False
    snapshot_complete: bool = False
    # What the relay said at the last login.
    file_size: int | None = None
    retention: int = 30 * 86400
    bans: int = 0
    # Grows whenever the store is restored or put back, to at least the Unix time.
    restore_mark: int = 0
    # The devices that a restore kept, which get nothing until a contact has had its say.
    unconfirmed_devices: bytes = b""
    # The fingerprints of those contacts. Anybody can become a later one, a thief too.
    confirmers: bytes = b""
    restored_at: float = 0
    # When the backup's texts that had no receipt are to be sent again, if they have not been yet.
    resend_at: float | None = None
    # Whether a backup or a recovery code of this identity has been made.
    has_way_back: bool = False
    # An identity that is to replace this one, once the relay has taken it.
    next_curve: str | None = None
    next_profile: bytes | None = None
    next_device: bytes | None = None
    next_key: bytes | None = None
