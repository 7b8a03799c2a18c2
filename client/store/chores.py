"""Store what work is left for a later exchange, so that no crash loses it."""

from ecmsg.client.store.values import Values


class Chores(Values):
    # A device that this one has listed, and for which it has yet to queue the history.
    history_owed_to: bytes | None = None
    # Whether the relay may lack our latest device list.
    unpublished: bool = False
    # Whether a pin, a device list or a roster has changed since we last vouched.
    vouching_due: bool = True
    # Set anew whenever the audience of a token may differ from a roster, until that is checked.
    audiences_due: bytes | None = None
    # The same, but set only when a roster changes, so the relay has no say in it.
    audiences_behind: bytes | None = None
    # Whether mail that a token sealed before that change was stored may still be waiting.
    audiences_just_renewed: bool = False
    # What the last check had to tell the user.
    audience_remarks: bytes | None = None
    # The heads that it left as they were, since their tokens' owners are no admins.
    audiences_passed_over: bytes | None = None
    # Whether the relay's bans have changed since we last read them.
    bans_due: bool = False
    # How often an item has changed and stayed in the outbox, since that was last trimmed.
    untrimmed_changes: int = 0
    # When old keys and leftovers were last erased.
    tidied: float = 0
    # Set by an erasure, until the write-ahead log has been emptied.
    log_dirty: bytes | None = None
    # Set by an erasure, until the store has been rewritten. That last happened at `vacuumed`.
    pages_dirty: bytes | None = None
    vacuumed: float = 0
