"""Sizes, durations and times, as people write them."""

import re
import sys
import time
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta

from ecmsg.errors import InvalidInput

_NUMBER = r"([0-9]{1,15}(?:\.[0-9]{1,6})?)"
_LARGEST = 2**53
_UNITS = {"week": 604800, "day": 86400, "hour": 3600, "minute": 60, "second": 1}
_SECONDS = {
    spelling: seconds
    for unit, seconds in _UNITS.items()
    for spelling in (unit, f"{unit}s", unit[0], unit[:3], f"{unit[:3]}s")
} | {
    **dict.fromkeys(("hr", "hrs"), 3600),
    **dict.fromkeys(("wk", "wks"), 604800),
    **dict.fromkeys(("mo", "mos", "mon", "month", "months"), 30 * 86400),
    **dict.fromkeys(("y", "yr", "yrs", "year", "years"), 365 * 86400),
}
_DAYS_FROM_TODAY = {"yesterday": -1, "today": 0, "tomorrow": 1}


def parse_size(text: str) -> int:
    """`2G` and `2GiB` count in 1024s, `2GB` in thousands."""
    match = re.fullmatch(_NUMBER + r"(?:([kmgt])(i?b?)|b)?", "".join(text.lower().split()))
    if match is None:
        raise InvalidInput(f"{text!r} is not a size", hint="write it like 500MB or 2GiB")
    base = 1000 if match[3] == "b" else 1024
    return min(_LARGEST, int(float(match[1]) * base ** " kmgt".index(match[2] or " ")))


def parse_duration(text: str) -> int:
    """Whole seconds, from `90s`, `1h 30m` or `6 months`. A month is 30 days, and a year 365."""
    _refuse_capital_m(text)
    # A space between digits stays, or `1 30m` would be 130 minutes.
    compact = re.sub(r"(?<![0-9]) | (?![0-9])", "", " ".join(text.lower().split()))
    parts = re.findall(_NUMBER + "([a-z]+)", compact[:100])
    if (
        not parts
        or "".join(map("".join, parts)) != compact
        or any(unit not in _SECONDS for _, unit in parts)
    ):
        raise InvalidInput(f"{text!r} is not a duration", hint="write it like 30s, 5m, 1h or 7d")
    return min(_LARGEST, round(sum(float(number) * _SECONDS[unit] for number, unit in parts)))


def _refuse_capital_m(text: str) -> None:
    if match := re.search(_NUMBER + r" ?M(?![A-Za-z])", " ".join(text.split())):
        raise InvalidInput(
            f"{match[0]!r} could be months or minutes",
            hint=f"write {match[1]}mo for months, or {match[1]}min for minutes",
        )


def parse_lifetime(text: str) -> int:
    """Whole seconds from now, given a duration or when it ends. A day as its end counts whole."""
    _refuse_capital_m(text)
    with suppress(InvalidInput):
        return parse_duration(text)
    try:
        end = _end_of(text)
    except InvalidInput:
        hint = "write it like 1h, 7d, 6mo, 1y, 2030-05-01 or '2030-05-01 14:30'"
        raise InvalidInput(f"{text!r} is neither a duration nor a date", hint=hint) from None
    if (seconds := round(end.timestamp() - time.time())) <= 0:
        raise InvalidInput(f"{text!r} is in the past", hint="give a later date, or one like 7d")
    return seconds


def size_text(size: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if size < 1024:
            return f"{size:.0f} {unit}" if unit == "B" else f"{size:.1f} {unit}"
        size /= 1024
    return f"{size:.1f} TiB"


def duration_text(seconds: int) -> str:
    unit = next(unit for unit, size in _UNITS.items() if unit != "week" and seconds % size == 0)
    return count_text(seconds // _UNITS[unit], unit)


def count_text(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def parse_moment(text: str) -> datetime:
    """`today`, `yesterday`, a duration back from now, or a date with an optional local time."""
    _refuse_capital_m(text)
    word, now = text.strip().lower().removesuffix("ago"), datetime.now().astimezone()
    if word in _DAYS_FROM_TODAY:
        day = now.date() + timedelta(days=_DAYS_FROM_TODAY[word])
        return datetime(day.year, day.month, day.day).astimezone()
    with suppress(ValueError, OverflowError, OSError):
        return datetime.fromisoformat(word.upper()).astimezone()
    with suppress(InvalidInput):
        return now - timedelta(seconds=min(parse_duration(word), now.timestamp()))
    hint = "write it like yesterday, 3d, 2026-05-01 or '2026-05-01 14:30'"
    raise InvalidInput(f"{text!r} is not a time", hint=hint)


def parse_period(since: str | None, until: str | None) -> tuple[datetime | None, datetime | None]:
    """Return where a period begins and where it has ended. A day as its end counts whole."""
    start = None if since is None else parse_moment(since)
    end = None if until is None else _end_of(until)
    if start and end and start > end:
        raise InvalidInput(f"{until!r} is earlier than {since!r}", hint="swap the two times")
    return start, end


def parse_start(text: str | None) -> datetime | None:
    """Return a moment. `all` is one before every message."""
    if text is None:
        return None
    return datetime.fromtimestamp(0, UTC) if text.strip().lower() == "all" else parse_moment(text)


def _end_of(text: str) -> datetime:
    moment = parse_moment(text)
    if _is_a_day(text):
        with suppress(OverflowError, ValueError, OSError):
            return (moment.replace(tzinfo=None) + timedelta(days=1)).astimezone()
    return moment


def _is_a_day(text: str) -> bool:
    word = text.strip().lower()
    with suppress(ValueError):
        return word in _DAYS_FROM_TODAY or bool(date.fromisoformat(word))
    return False


def local_time(moment: datetime) -> datetime:
    if sys.platform != "win32":
        time.tzset()  # Or a process that runs for days keeps the zone that it started in.
    try:
        return moment.astimezone()
    except (OverflowError, OSError, ValueError):  # The sender's clock may say anything.
        return moment
