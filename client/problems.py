"""Explain why a message is stuck, has failed or was not saved, as an error with the next step."""

from ecmsg.errors import EcmsgError, InvalidInput, KeyChanged, TryLater, WeakCurve

_LATER = "it is queued, and goes with the next command (or: ecmsg sync)"
_RETRY = "to send it again, run: ecmsg outbox retry {id}"
_FOLLOWS = "`ecmsg recv` goes on with it, and says when it is saved (or: ecmsg fetch {id})"
_CAUSES = {
    "mailbox_full": ("{name}'s mailbox is full", _LATER),
    "no_prekey": ("the relay has no valid prekey for {name}", _LATER),
    "stale": ("the relay's device list for {name} is not acceptable", _LATER),
    "unknown_recipient": ("{name} is not on the relay", _LATER),
    "gone": ("{name} has left the relay", "an admin can run: ecmsg group remove --all {name}"),
    "storage_full": ("the relay's disk is nearly full", _LATER),
    "quota_exceeded": ("your files that wait on the relay are at their quota", _LATER),
    "busy": (
        "another ecmsg process is in the way, and gets no further. "
        "If it was suspended, resume it (fg) or end it",
        _LATER,
    ),
    "too_large": ("the file is larger than the relay takes", "split it, and send the parts"),
    "source_changed": ("the file changed while it was being sent", _RETRY),
    "not_on_disk": (
        "the file is no longer the one that came",
        "to send it as it is now, run: ecmsg send NAME --file PATH",
    ),
    "unreadable_file": ("the file can no longer be read", _RETRY),
    "no_receipt": ("{name} never confirmed it", _RETRY),
    "refused": ("{name} could not accept it", _RETRY),
    "removed": ("{name} is no longer in the group", "nothing needs to be done"),
    "one_way": ("{name} is a token, which only sends", "write to its owner"),
    "cancelled": ("it was cancelled", "nothing needs to be done"),
    "blocked": ("you blocked {name} before they had it", _RETRY),
    "not_a_member": ("you were out of the group before it was uploaded", "send it another way"),
    "interrupted": ("it had not gone when this device took over", "send it again"),
    "unconfirmed": ("this device never learnt whether {name} got it", "ask {name}"),
    "disappeared": ("its timer ran out before it could be sent", "send it again"),
    "file_lost": ("the relay lost the file before {name} had it", _RETRY),
    "file_altered": ("the file was altered on its way to {name}", _RETRY),
    "over_max_size": ("it is over the size limit", "to download it, run: ecmsg fetch {id}"),
    "stranger": (
        "{name} is a stranger",
        "to download it, run: ecmsg fetch {id}. If you know them: ecmsg accept {name}",
    ),
    "unasked": ("its request does not cover it", "to download it, run: ecmsg fetch {id}"),
    "downloading": ("it is still being downloaded", _FOLLOWS),
    "offered_again": ("it was sent again, and is not downloaded yet", _FOLLOWS),
    "stalled": ("its download has stalled", _FOLLOWS),
    "unwritable": (
        "the folder for downloads cannot be written",
        "choose another: ecmsg fetch {id} --out DIR",
    ),
    "no_room": ("there is no room for it", "free some space, then run: ecmsg fetch {id}"),
    "unfit_name": (
        "a name in it does not fit this file system",
        "choose a shorter or other place: ecmsg fetch {id} --out DIR",
    ),
    "file_gone": (
        "the relay no longer holds it for you",
        "ask {name} to send it again",
    ),
    "file_barred": ("you were removed from the group before it was saved", "ask {name} for it"),
    "file_erased": ("it was withdrawn, or expired, before it was saved", "ask {name} for it"),
    "file_damaged": ("it was altered on the way, and discarded", "ask {name} to send it again"),
}


class OneWay(InvalidInput):
    code = "one_way"

    def __init__(self, name: str, owner: str | None) -> None:
        """Give a token's owner, or None for a request."""
        if owner:
            cause, hint = "a token, which only sends", f"do this with its owner, {owner}"
        else:
            cause, hint = "a request, whose sender has no account", "reach them another way"
        super().__init__(f"{name} is {cause}", hint=hint)


def unknown_recipient(name: str) -> InvalidInput:
    return InvalidInput(
        f"nobody named {name} is on this relay",
        hint="`ecmsg users` shows who is on it",
        code="unknown_recipient",
    )


def gone(name: str) -> InvalidInput:
    error = unknown_recipient(name)
    return InvalidInput(f"{name} has left this relay", hint=error.hint, code=error.code)


def weak_contact(name: str) -> WeakCurve:
    return WeakCurve(
        f"{name} uses a curve that is too weak for today",
        hint=f"if you accept that, run: ecmsg trust {name} --allow-weak-curve",
    )


def explain_to_token(reason: str, name: str, to: str) -> EcmsgError:
    """Explain why a token's message has not gone to one member of a group."""
    if reason == "key_changed":
        error = KeyChanged(name)
        error.hint = "the other members have the message. An admin must accept the key (ecmsg "
        error.hint += f"trust {name}), and then run: ecmsg group add {to[1:]} {name}"
        return error
    cause, _ = _CAUSES.get(reason, ("the relay gave a false card or prekey for {name}", ""))
    hint = "the other members have the message. With --id, sending it again doubles nothing"
    return EcmsgError(cause.format(name=name), hint=hint, code=reason)


def explain(reason: str, name: str, to: str, message_id: str, queued: bool) -> EcmsgError:
    if reason == "key_changed":
        return KeyChanged(name)
    if reason == "old_key":
        error, group = KeyChanged(name), to.removeprefix("+")
        error.hint = (
            f"{to} still has the old key. An admin must run: "
            f"ecmsg group add {group} {name}. If {name} was its only admin, make a new group"
        )
        return error
    if reason == "weak_curve":
        return weak_contact(name)
    if reason == "unknown_recipient" and not queued:
        absent = unknown_recipient(name)
        if to.startswith("+"):
            absent.hint = f"if they have left, an admin can run: ecmsg group remove {to[1:]} {name}"
        return absent
    cause, hint = _CAUSES.get(reason, (f"the relay refused it ({reason})", _RETRY))
    kind, hint = (TryLater, _LATER) if queued else (EcmsgError, hint)
    if reason == "unknown_recipient":
        hint = "it is queued until they are back, as they may be after a restore of the relay"
        if to.startswith("+"):
            hint += ". If they have left, an admin can run: ecmsg group remove --all {name}"
    words = {"name": name, "id": message_id[:8]}
    return kind(cause.format(**words), hint=hint.format(**words), code=reason)
