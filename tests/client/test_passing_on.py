"""Exports, forwarding, a message's own timer, and leaving entries out of a folder."""

import io
import json
import os
from datetime import UTC, datetime
from html.parser import HTMLParser
from urllib.parse import unquote

import pytest

from ecmsg.client.files import copying
from ecmsg.errors import EcmsgError, InvalidInput
from tests.support.world import events


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.links, self.text = set(), set(), [], ""
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes |= {name for name, _ in attributes}
        self.links += [value for name, value in attributes if name == "href"]

    def handle_data(self, data):
        self.text += data


def lines(folder):
    text = (folder / "messages.jsonl").read_text("utf-8")
    return [json.loads(line) for line in text.splitlines()]


def tree(folder):
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*"))


@pytest.fixture
def out(tmp_path):
    return tmp_path / "export"


@pytest.fixture
def project(tmp_path):
    for name in ("main.py", "main.pyc", ".git/HEAD", "src/build/a.o", "build/b.o", "doc/build"):
        (path := tmp_path / "project" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(name)
    return tmp_path / "project"


@pytest.fixture
def report(tmp_path):
    (tmp_path / "report.txt").write_text("figures")
    return tmp_path / "report.txt"


# Export


def test_an_export_reads_like_the_chat(relay, alice, bob, out, report, project):
    asked = alice.send("bob", "Lunch at 11?")
    alice.edit(asked.id, "Lunch at 12?")
    alice.delete(alice.send("bob", "wrong window").id)
    alice.send_file("bob", report)
    relay.read(bob)
    bob.react(asked.id, "👍")
    bob.send("alice", "Yes\nand then?", reply=asked.id)
    bob.send_file("alice", project)
    relay.read(alice)

    made = alice.export("bob", out=out)
    page = Page(made.page)
    assert (made.messages, made.files, made.missing, made.disappearing) == (5, 2, 0, 0)
    for said in (
        "edited · 👍 bob",
        "in answer to alice: Lunch at 12?",
        "Yes\nand then?",
        "deleted",
    ):
        assert said in page.text
    assert f"{asked.time.astimezone():%Y-%m-%d %H:%M} UTC" in page.text
    assert "Lunch at 11" not in page.text
    assert page.links[-2:] == ["files/report.txt", f"#m{asked.id}"]
    assert "in files/project" in page.text
    assert (out / "files" / "report.txt").read_text() == "figures"
    assert tree(out / "files" / "project") == tree(project)
    assert [line["id"] for line in lines(out)] == [m.id for m in alice.history(changes=False)]
    assert sorted(path.name for path in out.iterdir()) == ["files", "index.html", "messages.jsonl"]
    if os.name == "posix":
        assert not any(path.stat().st_mode & 0o077 for path in (out, *out.rglob("*")))


def test_other_people_s_text_and_names_stay_text(relay, alice, bob, out):
    texts = ["<script>alert(1)</script>", '"><img src=x onerror=a()>', "</p><a href=x>&amp;"]
    names = [
        '"><img src=x>.txt',
        "../../up.txt",
        "javascript:a()#?%41.txt",
        "same.txt",
        "same.txt",
        "\u202efdp.txt",
    ]
    bob.send("alice", "so", reply=bob.send_many("alice", [*texts, "a\u2028b\x00"])[0].id)
    for name in names:
        bob.send_file("alice", io.BytesIO(name.encode()), name=name)
    relay.read(alice)

    page = Page(alice.export(out=out).page)
    assert all(text in page.text for text in texts)
    assert not page.tags & {"script", "img", "link", "iframe", "object", "form", "base"}
    assert page.attributes <= {"lang", "charset", "http-equiv", "content", "name", "id", "href"}
    files = [link for link in page.links if not link.startswith("#")]
    assert [(out / unquote(link)).read_bytes().decode() for link in files] == names
    assert all(link.startswith("files/") and link.count("/") == 1 for link in files)
    assert "\u202e" not in page.text
    assert lines(out)[3]["text"] == "a\u2028b\x00"


def test_nothing_of_a_disappearing_message_is_exported(relay, alice, bob, out, report):
    secret = bob.send("alice", "hunter2", expire=60)
    bob.send_file("alice", report, expire=60)
    bob.send("alice", "noted", reply=secret.id)
    relay.read(alice)
    made = alice.export(out=out)
    assert (made.messages, made.disappearing, tree(out / "files")) == (1, 2, [])
    assert "Left out: 2 disappearing messages" in Page(made.page).text
    for path in (made.page, out / "messages.jsonl"):
        assert b"hunter2" not in path.read_bytes()


def test_an_export_of_no_messages_is_a_page_that_says_whose(alice, out):
    made = alice.export(out=out)
    assert made.messages == 0
    assert "alice's messages" in Page(made.page).text


def test_a_file_that_is_gone_or_replaced_is_missing(relay, alice, bob, out, report):
    alice.send_file("bob", report)
    report.write_text("FIGURES!")
    for contents in (b"old", b"new"):  # The second takes the name that the first had.
        for earlier in relay.out.glob("a.txt"):
            earlier.unlink()
        bob.send_file("alice", io.BytesIO(contents), name="a.txt")
        relay.read(alice)
    bob.send_file("alice", io.BytesIO(b"waits"), name="b.txt")
    alice.sync()
    made = alice.export(out=out)
    assert (made.files, made.missing, made.changed) == (1, 3, 1)
    assert [Page(made.page).text.count(word) for word in ("missing: ", "changed: ")] == [2, 1]
    assert [line.get("path") or line["missing"] for line in lines(out)] == [
        *(True, True, "files/a.txt", True)
    ]


def test_an_export_replaces_nothing_and_leaves_nothing_if_it_fails(
    alice, bob, out, report, monkeypatch
):
    def full(*arguments):
        raise OSError(28, "No space left on device")

    alice.send_file("bob", report)
    for taken in (report, report.parent):
        with pytest.raises(InvalidInput, match="replaces nothing"):
            alice.export(out=taken)
    with pytest.raises(InvalidInput, match="no conversation"):
        alice.export("bobb", out=out)
    monkeypatch.setattr(copying, "copy_privately", full)
    with pytest.raises(EcmsgError, match="No space"):
        alice.export(out=out)
    assert not out.exists()


def test_history_and_export_choose_by_time_and_kind(relay, alice, bob, carol, out, report):
    times = []
    for text in ("one", "two", "three"):
        times.append(alice.send("bob", text).time)
        relay.clock.now += 60
    alice.send_file("carol", report)
    assert [m.text for m in alice.history(since=times[1], until=times[2])] == ["two"]
    assert [m.name for m in alice.history(files=True)] == ["report.txt"]
    assert alice.export(out=out, since=times[2]).messages == 2
    assert [line["conversation"] for line in lines(out)] == ["bob", "carol"]


# Forwarding


@pytest.mark.slow
def test_a_text_and_a_file_are_forwarded_as_new_messages(relay, alice, bob, carol, report):
    text, file = alice.send("bob", "at 11"), alice.send_file("bob", report, name="q3.txt")
    relay.read(bob)
    alice.edit(text.id, "at 12")
    sent = [bob.forward(text.id[:8], "carol"), bob.forward(file.id, "carol")]
    sent.append(alice.forward(file.id, "carol"))
    got = relay.read(carol)
    assert [(m.sender, m.text or m.name, m.edited) for m in got] == [
        ("bob", "at 12", False),
        ("bob", "q3.txt", False),
        ("alice", "q3.txt", False),
    ]
    assert [m.path.read_text() for m in got[1:]] == ["figures"] * 2
    assert all(m.forwarded and m.id not in (text.id, file.id) for m in sent + got)
    assert not text.forwarded
    assert [m.forwarded for m in relay.link(carol, "phone").history() if m.text == "at 12"] == [
        True
    ]


def test_what_cannot_be_forwarded(relay, alice, bob, carol, report):
    gone, deleted = alice.send_file("bob", report), alice.send("bob", "oops")
    refused = {"disappearing": alice.send("bob", "psst", expire=60), "deleted": deleted}
    relay.read(bob)[0].path.unlink()
    alice.delete(deleted.id)
    for code, message in (refused | {"not_on_disk": gone}).items():
        with pytest.raises(InvalidInput) as error:
            bob.forward(message.id, "carol")
        assert error.value.code == code
    assert relay.read(carol) == []


# One message's timer


@pytest.mark.slow
@pytest.mark.parametrize("timer", [0, 30, 3600])
def test_one_message_disappears_and_the_conversation_s_timer_stays(relay, alice, bob, timer):
    laptop = relay.link(alice, "laptop")
    if timer:
        alice.set_timer("bob", timer)
    alice.send("bob", "psst", expire=60)
    assert [(m.timer, m.own_timer) for m in relay.read(bob) if m.text == "psst"] == [(60, True)]
    relay.settle(alice, bob, laptop)
    for seconds, left in ((59, 1), (2, 0)):
        relay.clock.now += seconds
        assert [len(each.history(search="psst")) for each in (alice, bob, laptop)] == [left] * 3
    for each in (alice, bob, laptop):
        assert max(conversation.timer for conversation in each.conversations()) == timer
        assert events(each.history()).count("timer_changed") == bool(timer)


@pytest.mark.parametrize("seconds", [0, -1, 0.5, 10**10, float("nan")])
def test_a_message_s_timer_has_bounds(alice, bob, seconds):
    with pytest.raises(InvalidInput):
        alice.send("bob", "psst", expire=seconds)
    assert alice.history() == []


# Leaving entries out


@pytest.mark.parametrize(
    ("patterns", "left_out"),
    [
        (["*.pyc", ".git"], ["main.pyc", ".git", ".git/HEAD"]),
        (["build/"], ["src/build", "src/build/a.o", "build", "build/b.o"]),
        (["./build", "src/*/*.o"], ["build", "build/b.o", "src/build/a.o"]),
    ],
)
def test_matching_entries_are_left_out(relay, alice, bob, project, patterns, left_out):
    assert alice.send_file("bob", project, exclude=patterns).skipped == []
    [got] = relay.read(bob)
    assert {*tree(project)} - {*tree(got.path)} == {*left_out}


def test_what_was_left_out_stays_out_of_a_retry_a_forward_and_an_export(
    relay, alice, bob, carol, project, out
):
    sent = alice.send_file("bob", project, exclude=[".git"], flush=False)
    (project / "main.py").write_text("x")
    alice.sync()
    assert alice.outbox()[0].status == "failed"
    sent = alice.retry(sent.id)
    alice.forward(sent.id, "carol")
    alice.export("bob", out=out)
    for copy in (relay.read(bob)[0].path, relay.read(carol)[0].path, out / "files" / "project"):
        assert {*tree(project)} - {*tree(copy)} == {".git", ".git/HEAD"}


# Notices


@pytest.mark.slow
def test_a_notice_has_the_time_of_the_change(relay, alice, bob, carol):
    text, other = alice.send("bob", "one"), alice.send("bob", "two")
    relay.read(bob)
    relay.clock.now += 60
    then = datetime.fromtimestamp(relay.clock.now, UTC)
    alice.edit(text.id, "1")
    alice.react(text.id, "👍")
    alice.delete(other.id)
    alice.set_timer("bob", 600)
    alice.create_group("team", ["bob"])
    alice.add_member("team", "carol")
    alice.make_admin("team", "carol")
    alice.leave_group("team")
    relay.link(alice, "laptop")
    relay.clock.now += 3600
    notices = relay.read(bob)
    assert {*events(notices)} == {
        *("edited", "reacted", "deleted", "timer_changed", "group_changed", "new_device")
    }
    assert {notice.event for notice in notices if notice.time != then} == set()
