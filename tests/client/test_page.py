"""What the exported page says of each kind of message, and of no other."""

import dataclasses
import re
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from ecmsg.client import Message, Quote
from ecmsg.client.files import page
from ecmsg.client.files.page import Attachment

NOON = datetime(2026, 3, 4, 12, tzinfo=UTC)
HEADING = "ab" * 16, 1, "text", "bob", "alice", "bob", False, NOON, "received", False, False
TEXT = Message(*HEADING, "hello", None, None, None, False, None, {}, {}, [], {})
FILE = {"kind": "file", "text": None, "name": "a.txt", "size": 3}


def words(attachment=None, **changes):
    entry = page.entry(dataclasses.replace(TEXT, **changes), attachment)
    return " ".join(re.sub("<time>.*?</time>|<[^>]*>", " ", entry).split())


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, "bob hello"),
        ({"kind": "notice"}, "hello"),
        ({"token_of": "tom"}, "bob (token of tom) hello"),
        ({"deleted": True, "text": ""}, "bob deleted"),
        ({"text": ""}, "bob"),
        ({"backfilled_by": "tom"}, "bob (backfilled by tom) hello"),
        (
            {"backfilled_by": "tom", "text": ""},
            "bob (backfilled by tom) changed since by its author",
        ),
        ({"reply_to": "cd"}, "bob in answer to a message that is not here hello"),
        (
            {"reply_to": "cd", "quote": Quote("tom", "why?", False)},
            "bob in answer to tom : why? hello",
        ),
        (
            {"reply_to": "cd", "quote": Quote("tom", "", True)},
            "bob in answer to tom : deleted hello",
        ),
        (
            {"recipients": {"a": "queued", "b": "failed", "c": "sent"}},
            "bob hello not sent yet to a · not delivered to b",
        ),
    ],
)
def test_a_text(changes, expected):
    assert words(**changes) == expected


@pytest.mark.parametrize(
    ("attachment", "waiting", "remark"),
    [
        (Attachment("copied", Path("a.txt")), False, ""),
        (Attachment("copied", Path("a.txt"), is_folder=True), False, ", in a.txt"),
        (Attachment("copied", Path("a.html")), False, ", in a.html"),
        (
            Attachment("unchecked", Path("a.txt")),
            False,
            " unchecked: it was saved with no hash, and may have changed",
        ),
        (Attachment("changed"), False, " changed: it is no longer what was sent"),
        (Attachment("unreadable"), False, " unreadable: its permissions forbid a copy"),
        (Attachment("missing"), True, " missing: it was not downloaded"),
        (Attachment("missing"), False, " missing: it is not on this device"),
    ],
)
def test_a_file(attachment, waiting, remark):
    assert words(attachment, waiting=waiting, **FILE) == f"bob File: a.txt (3 B){remark}"


def test_only_what_a_message_has_gets_an_element():
    assert not re.search("<span|<small|<q", page.entry(TEXT, None))
    red = dataclasses.replace(TEXT, text="\x1b[31mred\x1b[0m")
    assert '<span class="hue1">red</span>' in page.entry(red, None)


def test_a_new_day_has_a_heading_and_a_long_page_has_blocks():
    later = dataclasses.replace(TEXT, time=NOON + timedelta(days=1))
    assert page.between(None, TEXT, 0).startswith("<section><h3>")
    assert page.between(TEXT, TEXT, 1) == ""
    assert page.between(TEXT, later, 1).startswith("<h3>")
    assert page.between(TEXT, TEXT, page.BLOCK_LENGTH) == "</section><section>"


@pytest.mark.parametrize(
    ("counts", "title"),
    [({"bob": 1}, "messages with bob"), ({"bob": 1, "tom": 1}, "messages"), ({}, "messages")],
)
def test_the_title_names_a_lone_conversation(counts, title):
    assert f"s {title}</title>" in page.beginning("alice", NOON, counts, [])
