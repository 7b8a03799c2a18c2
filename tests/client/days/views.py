"""Put what an account shows into lines that are the same in every run."""

import dataclasses
import re
from datetime import datetime

import msgspec

from ecmsg.client import Message
from ecmsg.protocol.content import Kind
from ecmsg.protocol.encoding import decode
from ecmsg.protocol.summary import Summary

# These are random, or repeat another field.
_UNSHOWN = {
    *("id", "cursor", "place", "saved", "latest", "quote", "outgoing", "code", "token", "relay"),
    *("fingerprint", "safety_number", "new_safety_numbers", "blob_bytes", "blob_quota", "device"),
}
_RANDOM = (r"\b[0-9a-f]{8,}\b", "ID"), (r"\d{4}-\d\d-\d\d \d\d:\d\d", "TIME"), (r":\d{4,5}\b", "")


def steady(line):
    for pattern, word in _RANDOM:
        line = re.sub(pattern, word, line)
    return line


def fields(value):
    names = (field.name for field in dataclasses.fields(value) if field.name not in _UNSHOWN)
    return {name: getattr(value, name) for name in names}


def text(value):
    """Describe a value, without its empty fields."""
    if dataclasses.is_dataclass(value):
        return f"({_set_in(fields(value))})"
    if isinstance(value, datetime):
        return f"{value:%m-%d_%T}"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {text(value[key])}" for key in sorted(value)) + "}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(sorted(map(text, value)))}]"
    return str(value)


def _set_in(values):
    return _listed({name: value for name, value in values.items() if value})


def _listed(values):
    return " ".join(k if v is True else f"{k}={text(v)}" for k, v in values.items())


def seen_by(account):
    """Return, for each thing that the account shows, its name and its fields."""
    seen = {message.id + message.sender: _message(message) for message in account.history()}
    for kind in ("contact", "group"):
        for each in getattr(account, f"{kind}s")():
            values = fields(each)
            seen[kind, each.name] = f"{kind} {values.pop('name')}", values
    for each in account.conversations():
        seen[each.name] = f"conversation {each.name}", {"timer": each.timer, "muted": each.muted}
    return seen


def _message(message: Message):
    values = fields(message)
    kind, event, said, name = (values.pop(key) for key in ("kind", "event", "text", "name"))
    if values["to"] == values["conversation"] or not message.outgoing:
        del values["to"]
    if values["status"] == "received":
        values["status"] = None
    return f'{event or kind} "{said or name or ""}"', values


def changes(before, after):
    for key, (name, values) in after.items():
        if key not in before:
            yield f"new {name} {_set_in(values)}".rstrip()
        elif before[key] != (name, values):
            old_name, old = before[key]
            changed = _listed({k: v for k, v in values.items() if v != old.get(k)})
            yield f"{old_name} -> {name if name != old_name else ''} {changed}".replace("  ", " ")
    yield from (f"no {name}" for key, (name, _) in before.items() if key not in after)


def content(sent):
    """Name its kind, and the fields that it has. Of a summary, also say what that holds."""
    names = [name for name, value in msgspec.structs.asdict(sent).items() if value]
    words = [sent.kind, *(name for name in names if name not in ("id", "kind", "time", "body"))]
    if sent.kind == Kind.SUMMARY:
        summary = decode(sent.body, Summary)
        counts = {name: len(getattr(summary, name)) for name in ("rosters", "facts", "removals")}
        words.append(f"({_set_in(counts | {'answer': summary.answer, 'loss': summary.loss > 0})})")
    return " ".join(words)
