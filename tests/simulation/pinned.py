"""Histories that once failed, and histories that need a rare part of catching up."""

_OUSTED = [("remove", "bob", "team", "alice"), ("block", "alice", "erin"), ("put_back", "alice")]
_HIDDEN = [("settle",), ("unlink", "bob"), ("settle",), ("put_back", "bob"), ("roll_back",)]
_SUCCEEDED = [("promote", "bob", "team", "carol"), ("leave", "bob", "team"), ("read", "alice")]
_ALL_PUT_BACK = [("put_back", slot) for slot in ("alice", "bob", "bob2", "carol")]

PINNED = {
    "a file from a stranger to a device that is then replaced": [
        ("send_file", "carol", "erin", 2**20),
        ("restore", "erin"),
    ],
    "a timer that its only setter forgot": [
        ("timer", "dave", "+team", 691200),
        ("put_back", "dave"),
    ],
    "an admin who forgot being removed": _OUSTED,
    "a timer that was set during a block": [
        ("block", "carol", "dave"),
        ("timer", "dave", "carol", 604800),
        ("roll_back",),
    ],
    "a group that its only admin forgot": [
        ("create", "dave", "alice", "carol"),
        ("restore", "dave"),
    ],
    "a group and a timer that only strangers to a recovered device remember": [
        ("create", "erin", "alice", "carol"),
        ("timer", "erin", "dave", 604800),
        ("settle",),
        ("recover", "erin"),
    ],
    "a second device that is killed as it becomes the first": [
        ("send", "alice", "bob"),
        ("crash", 4),
        ("recover_on_second", "bob"),
        ("link", "bob"),
        ("remove", "bob", "team", "dave"),
    ],
    "a leave that everybody else forgot": [("leave", "dave", "team"), ("settle",), *_ALL_PUT_BACK],
    "a decision that the first device forgot": [("verify", "bob", "dave"), ("restore", "bob")],
    "a removed device in a backup": [*_HIDDEN, ("restore", "bob")],
    "a removed device in a copy": _HIDDEN,
    "a removed device that nobody heard of": [
        ("unlink", "bob"),
        ("put_back", "bob"),
        ("roll_back",),
    ],
    "a removal that crosses a promotion": [
        ("remove", "bob", "team", "dave"),
        ("meddle", "alice", "delay"),
        ("read", "carol"),
        ("promote", "alice", "team", "dave"),
    ],
    "a removed admin who hears of it only by a correction": [
        ("remove", "alice", "team", "bob"),
        ("recover", "alice"),
        ("recover", "bob"),
        ("meddle", "everybody", "drop"),
        ("new_key", "carol"),
    ],
    "a note to oneself that is cancelled on the other device": [
        ("timer", "alice", "+team", 691200),
        ("stay_away", "bob", "spare copies"),
        ("cancel", "bob2"),
    ],
    "a last word on a session that its reader has lost": [
        ("backfill", "alice2", "alice", False),
        ("put_back", "alice2"),
        ("stay_away", "bob", "retention"),
        ("unregister", "bob"),
    ],
    "a leave whose device is cut off by an unregistering": [
        ("leave", "bob2", "team"),
        ("recover", "dave"),
        ("unregister", "bob"),
        ("recover", "alice"),
    ],
    "an admin's successor": [*_SUCCEEDED, ("put_back", "alice")],
    "a stranger's timer after a restore": [
        ("timer", "erin", "alice", 604800),
        ("settle",),
        ("restore", "alice"),
    ],
    "a timer for a stranger after a put back": [
        ("timer", "erin", "carol", 691200),
        ("put_back", "erin"),
    ],
    "a message from an admin who forgot leaving": [
        ("leave", "alice", "team"),
        ("settle",),
        ("restore", "alice"),
        ("send", "alice", "+team"),
    ],
    "an empty file that the relay lost": [("send_file", "alice", "dave", 0), ("roll_back",)],
    "a notice at the login that shows a put back": [("link", "dave"), ("put_back", "dave")],
    "a join that comes after a restore": [
        ("invite", "bob2", "team", "erin", "named"),
        ("backup", "bob"),
        ("restore", "bob"),
        ("crash", 4),
        ("join", "erin"),
    ],
    "a second user of a code that a restore has forgotten the use of": [
        ("invite", "alice", "team", "erin", "for anybody"),
        ("backup", "alice"),
        ("join", "erin"),
        ("settle",),
        ("restore", "alice"),
        ("join", "dave"),
    ],
    "a crash before the login's word of a put back is stored": [
        ("send", "alice", "dave"),
        ("read", "dave"),
        ("put_back", "dave"),
        ("crash", 2),
        ("sync", "dave"),
        ("send", "carol", "dave"),
    ],
    "a copy that was made while a login was unfinished": [
        ("crash", 2),
        ("sync", "dave"),
        ("copy", "dave"),
        ("add", "alice", "team", "erin"),
        ("settle",),
        ("put_back", "dave"),
    ],
    "a letter that needs a look-up, on a line that is due to be renewed": [
        ("send", "erin", "dave"),
        ("settle",),
        ("put_back", "dave"),
        ("send", "erin", "dave"),
        ("crash", 2),
        ("sync", "dave"),
    ],
    "a linked device's text that the first device sends again": [
        ("send", "bob2", "dave"),
        ("recover", "bob"),
    ],
    "a group that two of three forgot": [
        ("create", "alice", "dave", "erin"),
        ("settle",),
        ("put_back", "alice"),
        ("put_back", "dave"),
    ],
    "a delete while a device is away past its spare copies": [
        ("delete", "alice"),
        ("stay_away", "bob2", "spare copies"),
    ],
    "an edit while a device is away past the retention": [
        ("edit", "alice"),
        ("stay_away", "bob2", "retention"),
    ],
    "a delete during a long block": [("block", "dave", "alice"), ("delete", "alice"), ("wait",)],
    "files whose reader is blocked, removed or given up": [
        ("send_file", "alice", "dave", 100),
        ("block", "alice", "dave"),
        ("send_file", "alice", "erin", 100),
        ("cancel", "alice"),
        ("send_file", "alice", "+team", 100),
        ("remove", "alice", "team", "carol"),
    ],
    "a second device that was put back takes the first one's place": [
        ("put_back", "bob2"),
        ("remove", "bob", "team", "alice"),
        ("recover_on_second", "bob"),
        ("restore", "carol"),
    ],
    "a file is queued for a group that another device then leaves": [
        ("relay_away",),
        ("send_file", "bob2", "+team", 4),
        ("leave", "bob", "team"),
    ],
    "a restored device never saw the key that a text was for": [
        ("send", "bob2", "erin"),
        ("stay_away", "dave", "spare copies"),
        ("unregister", "erin"),
        ("register", "erin"),
        ("trust", "bob2", "erin"),
        ("edit", "bob2"),
        ("restore", "bob"),
    ],
    "one device leaves a group, and the other forgets it": [
        ("leave", "carol2", "team"),
        ("forget", "carol", "+team"),
    ],
}
