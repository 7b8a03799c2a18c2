"""The checks by name, the documented limits that may excuse one, and the count of each."""

from collections import Counter
from enum import Enum


class Check(Enum):
    SUCCESS = "a command that succeeded has had its effect"
    ARRIVES = "a message reaches each device that it is for"
    ONCE = "a device has a message once, and hands it over once"
    ORDER = "two texts from one device arrive in their order"
    STAYS = "a message stays until it is erased or disappears"
    WORDS = "a message shows only what its author wrote"
    PRIVATE = "a message reaches no other name or key"
    QUARANTINE = "nothing is shown from a key that is not trusted"
    FILE = "a file is saved whole on each device"
    ENDS = "a message ends as delivered or failed"
    DELIVERED = "a message that is called delivered has arrived"
    REASON = "the reason for a failure is true"
    RETRY = "a failed message arrives when it is retried"
    CANCEL = "a message that is cancelled before it left never arrives"
    DISAPPEARS = "a timed message disappears on each device"
    EDIT = "an edit holds on each device"
    DELETE = "a delete holds on each device"
    REACTION = "a reaction holds on each device"
    ERASURE = "what is erased or forgotten is gone from each own device"
    RENAME = "a group's new name holds on each own device"
    LINK = "a linked device starts with its first device's history"
    UNREGISTER = "nothing is left of an account that has unregistered"
    DEPARTURE = "whoever unregisters is out of their groups on each device"
    CRASH = "the next command clears away an account that a crash left half made"
    CURSOR = "a cursor is never used again"
    MEMBER_GONE = "a removed member stays removed"
    DEVICE_GONE = "a removed device stays removed"
    SETTING = "a change of a seat, timer or block holds, or its user is told"
    FIRST_MESSAGE = "a restored device obeys every earlier decision from its first message on"
    OWN_DEVICES = "own devices agree on blocks, trust and mutes"
    ROSTER = "the devices in a group agree on its members"
    TIMER = "the devices in a conversation agree on its timer"
    PIN = "the devices in a conversation agree on its pins"
    JOIN = "whoever uses an invitation is seated and verified, or the inviter is told why not"
    JOIN_ONCE = "an invitation seats only its first user, and nobody once it is revoked"
    ALERT = "a token's message reaches each device that it was sealed for"
    AUDIENCE = "a token seals for its group's members, and for nobody who was removed"
    QUIET = "the traffic stops"


class Limit(Enum):
    """Each is the place in `docs/` that states it, and what it comes to."""

    FORGOTTEN = "devices.md#a-lost-device", "what came after a backup or a copy goes with the store"
    BORN_LATER = "devices.md#several-devices", "a new device gets the past only from the first"
    GIVEN_UP = "protocol.md#delivery", "only the sender's outbox can send a thing again"
    SENT_AGAIN = "guide.md#messages", "what is sent again can arrive after later mail"
    BLOCKED = "security.md#other-users", "mail from a blocked name is dropped"
    KEY = "guide.md#trust", "mail is for one key, and from a new one it is set aside"
    UNLISTED = "protocol.md#identity", "a device that its reader never saw listed is no sender"
    SEAT = "protocol.md#taking-mail", "a group's mail is taken only between members"
    ERASED = "guide.md#replying-editing-deleting-and-reacting", "its reader has erased it"
    BLOB_GONE = "guide.md#files-and-folders", "the relay no longer held the file"
    BARRED = "guide.md#files-and-folders", "a cancel, a block or a removal ends a file's way"
    HIDDEN = "protocol.md#catching-up", "a login does not always show that a folder was put back"
    RELAY_FORGOT = "security.md#invitations", "a relay that went back lets a code be used again"
    NOT_KEPT = "without-an-account.md#a-ci-job", "a token cannot send a lost message again"
    RELAY_BEHIND = (
        "relay.md#backup-and-moving",
        "a relay that went back has its old tokens",
    )
    ADMIN_GONE = "protocol.md#tokens-in-groups", "what a removed admin or device signed is replaced"
    CHAIN = "protocol.md#tokens-in-groups", "an admin whom a chain does not follow is told"
    NO_ADMIN = "protocol.md#catching-up", "a roster counts only from an admin"


class Broken(AssertionError):
    def __init__(self, failures):
        super().__init__("\n".join(f"{check.name}: {detail}" for check, detail in failures[:5]))
        self.checks = {check for check, _ in failures}


class Verdicts:
    def __init__(self):
        # Under (check, None) how often it held, and under (check, limit) how often that excused it.
        # Steps count under ("taken", kind) and ("crashed", kind).
        self.counts = Counter()
        self.failures = []

    def judge(self, check, holds, detail, excuse=None):
        """Record one case. `excuse` is a limit that applies to this very case, if there is one."""
        if holds or excuse:
            self.counts[check, None if holds else excuse] += 1
        else:
            self.failures.append((check, detail))
