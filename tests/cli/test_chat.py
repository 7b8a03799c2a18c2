"""The chat screen, driven by Textual's pilot against a real relay."""

import asyncio
import re
import time
from contextlib import asynccontextmanager
from functools import wraps

import pytest
from rich.cells import cell_len
from textual import events

from ecmsg.cli.chat.accounts import Accounts
from ecmsg.cli.chat.live import Live, Preferences
from ecmsg.cli.chat.news import News
from ecmsg.cli.chat.screen import ChatScreen
from ecmsg.cli.chat.welcome import WelcomeScreen
from ecmsg.client import Account, ConnectionChanged, Progress
from ecmsg.errors import Refused
from tests.support.world import received


def piloted(test):
    return wraps(test)(lambda *fixtures, **named: asyncio.run(test(*fixtures, **named)))


class User:
    """Sees only the screen, and touches only the keyboard."""

    def __init__(self, pilot):
        self.pilot, self.app = pilot, pilot.app

    @property
    def rows(self):
        return [strip.text for strip in self.app.screen._compositor.render_strips()]

    @property
    def screen(self):
        return "\n".join(self.rows)

    async def until(self, condition):
        deadline = time.monotonic() + 30
        while not condition():
            assert time.monotonic() < deadline, f"it did not happen:\n{self.screen}"
            await asyncio.sleep(0.02)

    async def sees(self, pattern):
        await self.until(lambda: re.search(pattern, self.screen))

    async def no_longer_sees(self, pattern):
        await self.until(lambda: not re.search(pattern, self.screen))

    def press(self, *keys):
        """All at once, as over a slow link. The pilot's own `press` waits after each key."""
        for key in keys:
            self.app.post_message(events.Key(key, key if len(key) == 1 else None))

    def enter(self, line):
        self.press(*line, "enter")


@asynccontextmanager
async def chatting(relay, conversation=None, **preferences):
    news = News()
    account = relay.open("alice", listener=news.hear, observer=news.observe)
    with Live(account, news, Preferences(**{"out": relay.out, **preferences})) as live:
        async with ChatScreen(live, conversation).run_test(size=(80, 24)) as pilot:
            user = User(pilot)
            await user.until(lambda: pilot.app.focused)
            yield user


@pytest.fixture
def alice(relay):
    return relay.register("alice")


@pytest.fixture
def bob(relay, alice):
    return relay.register("bob")


@pytest.mark.slow
@piloted
async def test_a_message_is_queued_offline_then_sent_then_delivered(relay, alice, bob):
    alice.contact("bob")
    relay.stop()
    async with chatting(relay, "bob") as user:
        await user.sees("offline, retrying")
        user.enter("hello 世界")
        await user.sees(r"\d\d:\d\d alice │ hello 世界 +◌")
        relay.start()
        await user.sees("hello 世界 +✓[^✓]")
        await user.sees("● online")
        assert relay.texts(bob) == ["hello 世界"]
        await user.sees("hello 世界 +✓✓")
        assert {cell_len(row) for row in user.rows} == {80}


@pytest.mark.slow
@piloted
async def test_mail_leaves_the_draft_alone_and_counts_as_unread_until_seen(relay, alice, bob):
    carol = relay.register("carol")
    async with chatting(relay, "bob") as user:
        user.press(*"half a thght", "left", "left", "left")
        bob.send("alice", "from bob")
        carol.send_many("alice", ["one", "two"])
        await user.sees("bob │ from bob")
        await user.sees("carol +2 │")
        user.press(*"ou")
        await user.sees("> half a thought")
        await user.until(lambda: [message.text for message in alice.unread()] == ["one", "two"])

        user.press("ctrl+g")
        await user.sees("> Write to carol")
        await user.until(lambda: not alice.unread())
        user.press("ctrl+n", "enter")
        await user.sees("alice │ half a thought")
    assert alice.history("bob")[-1].text == "half a thought"


@pytest.mark.slow
@piloted
async def test_scrollback_opens_at_the_first_unread_and_holds_still(relay, alice, bob):
    bob.send_many("alice", [f"number {n}." for n in range(60)])
    alice.sync()
    alice.mark_read(alice.history()[:25])
    async with chatting(relay, "bob") as user:
        await user.sees(r"─ new ─.*\n.*number 25\.")
        await user.sees("17 unread")
        user.press("pageup", "pageup")
        await user.sees(r"number 0\.")
        bob.send("alice", "the latest")
        await user.sees("18 unread")
        assert "number 0." in user.screen and "the latest" not in user.screen
        user.press("escape")
        await user.sees("the latest")

        user.enter("/search 53. NUMBER from:bob")
        await user.sees(r"Search: 53\. NUMBER")
        user.press("shift+up", "enter")
        await user.sees(r"number 53\..*\n.*number 54\.")


@pytest.mark.slow
@piloted
async def test_paste_history_and_completion(relay, alice, bob):
    folder = relay.folder / "my papers"
    folder.mkdir()
    (folder / "notes.txt").write_text("minutes")
    async with chatting(relay, "bob") as user:
        user.app.post_message(events.Paste("first\r\nsecond\rthird"))
        await user.sees("> first *\n +second *\n +third")
        user.press("ctrl+j", *"fourth", "enter")
        user.enter("//etc is a folder")
        user.press(*"/fi", "tab", *f"{relay.folder}/my", "tab", "tab", "enter")
        await user.sees("notes.txt +7 B +✓[^✓]")
        first, second, file = relay.read(bob)
        assert (first.text, second.text) == ("first\nsecond\nthird\nfourth", "/etc is a folder")
        assert file.path.read_text() == "minutes"

        user.press(*"draft", "up")
        await user.sees("> /file")
        user.press("down")
        await user.sees("> draft")
        user.press("ctrl+c", *"/t", "tab")
        await user.sees("> /timer")
        user.press("tab")
        await user.sees("> /trust")


@pytest.mark.slow
@piloted
async def test_a_refused_line_stays_in_the_input(relay, alice, bob):
    refusals = {
        "/serach x": r"did you mean /search\?",
        "/file nowhere.txt": "there is no file nowhere.txt",
        "/timer soon": "is not a duration",
        "/explain 0": "is not a count",
        "/open +team": r"no group named \+team",
        "/open bpb": "nobody named bpb",
    }
    async with chatting(relay, "bob") as user:
        for line, cause in refusals.items():
            user.press("ctrl+u")
            user.enter(line)
            await user.sees(cause)
            assert user.app.composer.text == line
    assert alice.history() == []


@pytest.mark.slow
@piloted
async def test_remote_text_is_neither_markup_nor_control_codes(relay, alice, bob):
    hostile = "[bold red]x[/] [@click=app.quit]y[/] [/z] \x1b[2J\r\x9b\u202e"
    spelled = r"[bold red]x[/] [@click=app.quit]y[/] [/z] \x1b[2J\r\x9b\u202e"
    (relay.folder / "f").write_text("x")
    bob.send("alice", f"{hostile}\n09:00 carol │ forged")
    bob.send_file("alice", relay.folder / "f", name="[b]\x1b[1m\n.txt")
    async with chatting(relay, "bob") as user:
        await user.sees("saved as")
        user.app.live.news.hear(ConnectionChanged(Refused(hostile)))
        await user.sees(re.escape(spelled))
        assert re.search(r"│ {13}│ 09:00 carol │ forged", user.screen)
        assert r"[b]\x1b[1m\n.txt" in user.screen
        assert "bob │ [bold red]x[/] [@click=app.quit]y[/]" in user.screen
        assert "".join(user.rows).isprintable()
        user.enter("/info 2")
        await user.sees(re.escape(f"bob: {spelled}".partition(r"\r")[0]))
        assert "".join(user.rows).isprintable()


@pytest.mark.slow
@piloted
async def test_a_changed_key_stops_sending_until_it_is_trusted(relay, alice, bob):
    alice.send("bob", "before")
    relay.remove("bob")
    new_bob = relay.register("bob", home="elsewhere")
    async with chatting(relay, "bob") as user:
        await user.sees("bob · KEY CHANGED")
        await user.sees("Nothing goes to bob until")
        user.enter("secret")
        await user.sees("nothing was sent to bob")
        assert user.app.composer.text == "secret"

        number = new_bob.contact("alice").safety_number
        user.press("ctrl+c")
        user.enter("/verify")
        await user.sees(number[:23])
        user.enter(f"/trust {number.replace(' ', '')}")
        await user.sees("bob · verified")
        assert "Nothing goes to bob" not in user.screen
        await user.sees("before +✗")
        user.enter("/retry")
        await user.sees("before +✓[^✓]")
    assert relay.texts(new_bob) == ["before"]


@pytest.mark.slow
@piloted
async def test_a_group_shows_each_members_status(relay, alice, bob):
    relay.register("carol")
    async with chatting(relay) as user:
        user.enter("/group create team bob carol")
        await user.sees(r"\+team · alice \(admin\), bob, carol")
        user.enter("hello all")
        await user.sees("hello all +✓[^✓]")
        assert relay.texts(bob) == ["hello all"]
        await user.until(lambda: alice.history()[-1].recipients["bob"] == "delivered")
        user.enter("/info")
        await user.sees("sent: carol *\n *delivered: bob")
        user.enter("/group remove carol")
        await user.sees(r"\+team · alice \(admin\), bob +alice")


@pytest.mark.slow
@piloted
async def test_a_disappearing_message_leaves_every_part_of_the_screen(relay, alice, bob):
    async with chatting(relay, "bob") as user:
        user.enter("/timer 1h")
        await user.sees("disappears after 1 hour")
        user.enter("burn this")
        await user.sees("burn this +✓[^✓]")
        user.enter("/info")
        await user.sees("Esc: back")
        relay.clock.now += 3601
        await user.no_longer_sees("burn this")
        user.press("up", "up")
        await user.sees("> /timer 1h")


@pytest.mark.slow
@piloted
async def test_explain_shows_the_real_steps_or_says_why_not(relay, alice, bob):
    traces = []
    bob = relay.open("bob", observer=traces.append)
    alice.send("bob", "earlier")
    async with chatting(relay, "bob") as user:
        user.enter("/explain")
        await user.sees("by an earlier command")
        bob.send("alice", "now")
        user.press("escape")
        await user.sees("bob │ now")
        user.enter("/explain")
        await user.sees("Opening from bob")
        sealed = next(trace for trace in traces if trace.outgoing).steps
        sheet = "\n".join(user.app.pager.sheet.lines)
        assert f"v = {next(step.r for step in sealed if hasattr(step, 'r')):x}" in sheet
        assert next(s.message_key for s in sealed if hasattr(s, "message_key")).hex() not in sheet


@pytest.mark.slow
@piloted
async def test_a_large_file_waits_to_be_fetched_and_shows_progress(relay, bob, monkeypatch):
    monkeypatch.setattr("ecmsg.defaults.MAX_DOWNLOAD_SIZE", 10)
    (relay.folder / "large").write_bytes(bytes(100))
    message = bob.send_file("alice", relay.folder / "large")
    async with chatting(relay, "bob") as user:
        await user.sees("over the size limit")
        user.app.live.news.hear(Progress(message.id, "large", False, 50, 100))
        await user.sees("██████░░░░░░ receiving 50% of 100 B")
        user.enter("/fetch")
        await user.sees("saved as")
    assert (relay.out / "large").read_bytes() == bytes(100)


@pytest.mark.slow
@piloted
async def test_a_file_that_cannot_be_saved_says_why_and_holds_up_nothing(relay, alice, bob):
    relay.out.write_text("in the way")
    bob.send_file("alice", relay.out)
    bob.send("alice", "after it")
    async with chatting(relay, "bob") as user:
        await user.sees("not saved")
        assert received(alice) == ["after it"]
        relay.out.unlink()
        user.enter("/fetch")
        await user.sees("saved as")


@pytest.mark.slow
@piloted
async def test_no_color_leaves_the_terminals_own_colours(relay, bob, monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    bob.send("alice", "hello")
    async with chatting(relay, "bob") as user:
        await user.sees("bob │ hello")
        strips = user.app.screen._compositor.render_strips()
        styles = [segment.style for strip in strips for segment in strip if segment.style]
        assert all(c.is_default for s in styles for c in (s.color, s.bgcolor) if c)


@pytest.mark.slow
@piloted
async def test_the_welcome_asks_again_until_the_name_is_free(relay, alice):
    app = WelcomeScreen(lambda name, _: relay.register(name, home="new"), "", relay.address)
    async with app.run_test() as pilot:
        user = User(pilot)
        await pilot.press(*"alice", "enter", "enter")
        await user.sees("choose another name")
        await user.until(lambda: app.name_field.has_focus)
        await pilot.press("ctrl+u", *"bob", "enter", "enter")
        await user.until(lambda: app.return_value)
    assert app.return_value.name == "bob"


@pytest.mark.slow
@piloted
async def test_single_keys_act_on_the_picked_message(relay, alice, bob):
    asked = bob.send("alice", "see https://example.org/a_(b). ok?")
    async with chatting(relay, "bob") as user:
        await user.sees("bob │ see")
        user.press("shift+up")
        await user.sees("r reply  \\+ react  p pin  d delete  c copy  o open  l link")
        user.press("ctrl+c")
        await user.until(lambda: user.app.clipboard == asked.text)
        user.press("l")
        await user.until(lambda: user.app.clipboard == "https://example.org/a_(b)")
        user.press("+", "tab", "enter")
        await user.sees("╰ 👍 alice")
        await user.no_longer_sees("r reply")
        user.press("shift+up", "r")
        user.enter("teh answer")
        await user.sees("╭ bob: see.*\n.*alice │ teh answer")
        user.press("shift+up", "e", *["backspace"] * 10)
        user.enter("the answer")
        await user.sees(r"the answer \(edited\)")
        await user.until(lambda: bob.sync() or received(bob) == ["the answer"])
        await user.no_longer_sees("r reply")
        user.press("shift+up", "d", "enter")
        await user.sees("alice │ deleted")
    assert [message.deleted for message in alice.history()] == [False, True]


@pytest.mark.slow
@piloted
async def test_what_is_typed_or_pasted_arrives_exactly(relay, alice, bob):
    typed = "می\u200cخواهم 10\u00a0km"
    pasted = [
        "שלום\u200f!",
        "// one\n//two",
        "/usr/bin\n\tindented  ",
        "a\x1b[2J\u2028b\x0c",
        "// c",
    ]
    async with chatting(relay, "bob") as user:
        user.enter(typed)
        await user.until(lambda: alice.history())
        for text in pasted:
            user.app.post_message(events.Paste(text))
            await user.until(lambda: user.app.composer.text)
            assert "\x1b" not in user.screen
            user.press("enter")
            await user.until(lambda text=text: alice.history()[-1].text == text)
        await user.until(lambda: alice.history()[-1].status == "sent")
    assert relay.texts(bob) == [typed, *pasted]


@pytest.mark.slow
@piloted
async def test_a_file_may_be_a_url_have_a_caption_or_be_dropped(relay, alice, bob):
    (note := relay.folder / "my notes.txt").write_text("minutes")
    async with chatting(relay, "bob") as user:
        user.enter(f"/file {note.as_uri()}")
        await user.sees("7 B +✓")
        user.enter(f"/file {note} here's the code")
        await user.until(lambda: [m.status for m in alice.history()] == ["sent"] * 3)
        user.app.post_message(events.Paste(f"'{note}' "))
        await user.sees("That is a file. Ctrl\\+O sends it")
        user.press("ctrl+o")
        await user.until(lambda: len(alice.history()) == 4)
    assert [m.name or m.text for m in alice.history()] == [
        *(note.name, note.name, "here's the code", note.name)
    ]


@pytest.mark.slow
@piloted
async def test_mail_out_of_view_is_notified_and_a_mention_gets_through_a_mute(relay, alice, bob):
    written = []
    bob.create_group("alerts", ["alice"])
    alice.mute("+alerts")
    carol = relay.register("carol")
    async with chatting(relay, "bob") as user:
        user.app._alerts._write = written.append
        bob.send("alice", "in view")
        bob.send("+alerts", "disk is fine")
        await user.sees(r"\+alerts +2 │")
        carol.send("alice", "private words")
        await user.sees("carol +1 │")
        alice.set_config("notify", "text")
        bob.send("+alerts", "@alice disk \x1b\\is full")
        await user.sees(r"\+alerts +@3 │")
        await user.until(lambda: "\x1b]2;(2) ecmsg: alice\a" in written)
        user.press(*"hi @b", "tab")
        await user.sees("> hi @bob")
    assert [re.search("ecmsg[:;] ?(.*)\a", text)[1] for text in written if "]2;" not in text] == [
        "carol wrote",
        "bob mentioned you in +alerts: @alice disk \\x1b\\is full",
    ]


@pytest.mark.slow
@piloted
async def test_links_code_and_long_names_are_set_plainly(relay, alice):
    link = f"https://example.org/{'long/' * 20}end?a=[b]"
    name = "a-rather-long-bot-name"
    relay.register(name).send("alice", f"[safe]({link})\n```\nif x:\n    y  = `1`\n```")
    async with chatting(relay, name) as user:
        await user.sees(f"{name} │ \\[safe\\]")
        await user.sees("│ if x: *\n.*│     y  = `1`")
        strips = user.app.screen._compositor.render_strips()
        linked = [s for strip in strips for s in strip if s.style and s.style.link]
        assert {s.style.link for s in linked} == {"".join(s.text for s in linked)} == {link}


@pytest.mark.slow
@piloted
async def test_a_member_who_has_left_the_relay_shows_as_gone(relay, alice, bob):
    alice.verify("bob", bob.contact("alice").safety_number)
    alice.create_group("team", ["bob"])
    relay.remove("bob")
    async with chatting(relay, "+team") as user:
        await user.sees(r"\+team · alice \(admin\), bob \(gone\)")
        await user.sees("says that bob is gone")
        user.enter("/open bob")
        await user.sees("bob · gone")
        user.enter("/group remove --all bob")
        await user.sees(r"Removed bob from \+team")


@pytest.mark.slow
@piloted
async def test_a_member_who_registers_again_gets_one_line_of_advice(relay, alice, bob):
    alice.create_group("team", ["bob"])
    relay.settle(alice, bob)
    relay.remove("bob")
    relay.register("bob", home="anew")
    alice.send_many("+team", ["one", "two"])
    async with chatting(relay, "+team") as user:
        user.enter("/trust bob")
        await user.sees("is accepted")
        user.press("escape")
        await user.sees(r"\+team still has bob's old key. Run: /group add team bob")
        assert (user.screen.count("/group add"), user.screen.count("/trust")) == (1, 0)
        user.enter("/group add team bob")
        await user.sees("added bob again")
        user.press("escape")
        await user.sees("/retry sends")
        await user.no_longer_sees("/group add")


@piloted
async def test_a_pasted_invitation_fills_the_welcome(relay):
    app = WelcomeScreen(lambda name, at: Account.register(name, relay=at, home=relay.out), "", "")
    async with app.run_test() as pilot:
        user = User(pilot)
        await user.until(lambda: app.focused)
        app.post_message(events.Paste(f"> ecmsg register dave --relay\n> {relay.address}\n"))
        await user.until(lambda: app.relay_field.has_focus)
        user.press("enter")
        await user.until(lambda: app.return_value)
    with app.return_value as account:
        assert (account.name, account.relay) == ("dave", str(relay.node.address))


@pytest.mark.slow
@piloted
async def test_inviting_from_the_chat_and_joining_from_the_welcome(relay, alice):
    alice.create_group("team", [])
    async with chatting(relay, "+team") as lead:
        lead.enter("/invite dave, erin --expires 1h")
        await lead.sees("For erin")
        line = lead.app.clipboard.splitlines()[1]
        app = WelcomeScreen(
            lambda name, code: Account.join(code, name=name, home=relay.out), "", ""
        )
        async with app.run_test() as pilot:
            user = User(pilot)
            await user.until(lambda: app.focused)
            app.post_message(events.Paste(f"> {line[:70]}\n> {line[70:]}\n"))
            await user.until(lambda: app.relay_field.has_focus)
            user.press("enter")
            await user.until(lambda: app.return_value)
        app.return_value.close()
        lead.press("escape")
        await lead.sees(r"1 verified · alice \(admin\), dave")
        lead.enter(f"/invites revoke {alice.invites()[0].id}")
        await lead.sees("Revoked the invitation for erin")


@pytest.mark.slow
@piloted
async def test_a_token_is_marked_and_a_file_is_shared(relay, alice, bob, tmp_path):
    Account.send_with_token(bob.create_token("ci", ["alice"]).token, "alice", "build failed")
    (tmp_path / "a.txt").write_text("shared")
    async with chatting(relay, "bob.ci") as user:
        await user.sees("(?s)token of bob.*build failed")
        user.enter(f"/share {tmp_path / 'a.txt'}")
        await user.sees("can download it once")
        line = user.app.clipboard
        user.press("escape")
        await user.sees("build failed")
        user.enter("/shares")
        await user.sees("a.txt  fetched 0 of 1")
    assert Account.get(line, out=relay.out).path.read_text() == "shared"


@pytest.mark.slow
@piloted
async def test_the_other_accounts_are_counted_and_can_be_reached(relay, alice, bob):
    relay.register("work", home="alice")
    relay.register("vault", home="alice", passphrase="correct horse")
    accounts, drafts = Accounts({"home": relay.folder / "alice"}, None), {}
    with (
        Live(relay.open("alice"), News(), Preferences(), accounts) as live,
        accounts.online_behind(live.account),
    ):
        async with ChatScreen(live, "bob", drafts).run_test(size=(80, 24)) as pilot:
            user = User(pilot)
            bob.send_many("work", ["one", "two"])
            await user.sees(r"(?s)2 elsewhere.*vault +locked.*work +2")
            user.press(*"half", "f2")
            await user.until(lambda: pilot.app.return_value)
    assert (pilot.app.return_value.handle, drafts["bob"]) == ("work", "half")
    assert relay.texts(relay.open("work", home="alice")) == ["one", "two"]
