"""Months, years and dates, wherever a duration is asked for."""

import time
from datetime import date, datetime, timedelta

import pytest

from ecmsg.client import Account
from ecmsg.errors import InvalidInput
from ecmsg.quantities import parse_duration, parse_lifetime, parse_moment

DAY = 86400


@pytest.mark.parametrize("parse", [parse_duration, parse_lifetime, parse_moment])
@pytest.mark.parametrize("text", ["6M", "6 M", "1Y6M", "6M ago", "1.6M"])
def test_a_capital_m_is_never_taken_for_minutes(parse, text):
    with pytest.raises(InvalidInput, match="months or minutes") as caught:
        parse(text)
    assert "6mo for months" in caught.value.hint


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        *((text, 180 * DAY) for text in ("6 months", "6mo", "6 MONTHS", "6Mo")),
        *((text, 365 * DAY) for text in ("1y", "1Y", "1 year")),
        *((text, 360) for text in ("6m", "6 Min", "6MIN")),
        ("1y 6mo", 545 * DAY),
    ],
)
def test_months_and_years(text, seconds):
    assert parse_duration(text) == parse_lifetime(text) == seconds
    assert time.time() - parse_moment(f"{text} ago").timestamp() == pytest.approx(seconds, abs=60)


def test_two_numbers_are_not_run_together():
    with pytest.raises(InvalidInput):
        parse_duration("1 30m")


@pytest.mark.parametrize(
    ("text", "end"), [("2099-05-01", "2099-05-02"), ("2099-05-01 14:30", "2099-05-01 14:30")]
)
def test_a_life_ends_with_its_date(text, end):
    expected = datetime.fromisoformat(end).timestamp()
    assert time.time() + parse_lifetime(text) == pytest.approx(expected, abs=60)


@pytest.mark.parametrize(
    ("text", "cause"),
    [("2001-01-01", "past"), ("3d ago", "past"), ("01/02/2099", "neither"), ("30", "neither")],
)
def test_what_is_no_life_is_refused(text, cause):
    with pytest.raises(InvalidInput, match=cause):
        parse_lifetime(text)


@pytest.mark.slow
def test_the_commands_take_them(relay, shell):
    Account.register("alice", relay=relay.address, home=shell.home).close()
    relay.register("bob")
    day = date.today() + timedelta(days=3)
    end = datetime(day.year, day.month, day.day).timestamp() + DAY
    for command in (["invite"], ["share", "x"], ["token", "create", "ci", "--to", "bob"]):
        assert "months or minutes" in shell.error(*command, "--expires", "6M")["error"]
        [made] = shell.json(*command, "--expires", day)
        assert datetime.fromisoformat(made["expires"]).timestamp() == pytest.approx(end, abs=60)
    for command in ("timer bob", "mute bob", "history --since", "send bob x --expire"):
        assert "months or minutes" in shell.error(*command.split(), "3M")["error"]
        shell.run(*command.split(), "6 months")
