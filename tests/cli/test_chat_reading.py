"""Finding one's way in the chat: folded texts, mentions, pins, and coming back from a search."""

import re
import time

import pytest
from textual import events

from ecmsg.client import Account
from tests.cli.test_chat import chatting, piloted

TRACEBACK = "\n".join([*(f"frame {n}: {'x' * 30}" for n in range(299)), "KeyError: 'cause'"])


@pytest.fixture
def alice(relay):
    return relay.register("alice")


@pytest.fixture
def bob(relay, alice):
    return relay.register("bob")


def numbers(sender, to, count, start=0):
    return sender.send_many(to, [f"number {n}." for n in range(start, start + count)])


def numbers_in(text):
    return {int(number) for number in re.findall(r"number (\d+)\.", text)}


def read_numbers(account):
    return numbers_in(" ".join(m.text for m in account.history() if not m.unread))


async def settled(user):
    """Wait until the store has heard of all that the screen has marked read."""
    done = []
    user.app.live.local.put(lambda: done.append(True))
    await user.until(lambda: done)


@pytest.mark.slow
@piloted
async def test_a_traceback_is_folded_with_its_cause_and_opens_at_its_start(relay, alice, bob):
    bob.send_many("alice", ["before", TRACEBACK, "after"])
    async with chatting(relay, "bob") as user:
        await user.sees(r"(?s)before.*frame 10:.*┊ 300 lines in all · Ctrl\+R.*KeyError.*after")
        assert "frame 11:" not in user.screen
        user.press("ctrl+r")
        await user.sees(r"(?s)frame 0:.*frame 18:.*Ctrl\+R: fold")
        user.press("pagedown", "pagedown")
        await user.sees("frame 40:")
        user.press("escape")
        await user.sees(r"(?s)frame 290:.*KeyError.*┊ Ctrl\+R folds.*after")
        user.press("ctrl+r")
        await user.sees("(?s)before.*300 lines in all.*after")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "label"),
    [
        ("line\n" * 17 + "END", None),
        ("line\n" * 18 + "END", "19 lines"),
        ("word " * 400 + "END", "2,003 characters"),
        ("界" * 600 + "END", "603 characters"),
        ("x" * (2**20 - 4) + " END", "1,048,576 characters"),
    ],
    ids=["fits", "one more", "one line", "wide", "largest"],
)
@piloted
async def test_wrapped_lines_count_towards_folding(relay, alice, bob, text, label):
    alice.send("bob", text)
    async with chatting(relay, "bob") as user:
        await user.sees("END +✓")
        assert re.findall("┊ (.*) in all", user.screen) == ([label] if label else [])
        assert len(re.findall("│.*[│┊]", user.screen)) == (15 if label else 18)


@pytest.mark.slow
@piloted
async def test_the_picked_long_message_opens_and_not_the_lowest(relay, alice, bob):
    bob.send_many("alice", [TRACEBACK, TRACEBACK.replace("frame", "other")])
    alice.mark_read(relay.read(alice))
    async with chatting(relay, "bob") as user:
        await user.sees("other 0:")
        user.press("shift+up", "shift+up", "ctrl+r")
        await user.sees("frame 15:")


@pytest.mark.slow
@piloted
async def test_a_fold_shows_the_mention_or_the_searched_word_that_it_hides(relay, alice, bob):
    bob.send("alice", TRACEBACK.replace("frame 150:", "ask @alice:"))
    async with chatting(relay, "bob") as user:
        await user.sees("┊ ask @alice:")
        user.enter("/search 222")
        await user.sees("┊ frame 222:")


@pytest.mark.slow
@pytest.mark.parametrize("line", ["/search number", "/pins", "/mentions", "/help", "/contacts"])
@piloted
async def test_leaving_a_view_returns_to_the_place_and_reads_nothing(relay, alice, bob, line):
    numbers(bob, "alice", 80)
    alice.sync()
    async with chatting(relay, "bob") as user:
        await user.sees("63 unread")
        user.press("pagedown")
        await user.sees("46 unread")
        before = user.rows[2:-3]
        user.enter(line)
        await user.sees("Esc: back")
        user.press("escape")
        await user.until(lambda: user.rows[2:-3] == before)
        await settled(user)
        assert read_numbers(alice) == set(range(34))


@pytest.mark.slow
@pytest.mark.parametrize("line", ["/search number", "/help"])
@piloted
async def test_mail_that_comes_behind_a_view_does_not_move_the_place(relay, alice, bob, line):
    numbers(bob, "alice", 3)
    async with chatting(relay, "bob") as user:
        await user.until(lambda: read_numbers(alice) == {0, 1, 2})
        user.enter(line)
        await user.sees("Esc: back")
        numbers(bob, "alice", 60, start=3)
        await user.until(lambda: user.app.overview.calling == 60)
        user.press("escape")
        await user.sees(r"(?s)number 2\..*PageDown: newer")
        await settled(user)
        assert read_numbers(alice) <= {0, 1} | numbers_in(user.screen)


@pytest.mark.slow
@piloted
async def test_a_conversation_follows_its_mail_again_after_a_search(relay, alice, bob):
    numbers(bob, "alice", 3)
    async with chatting(relay, "bob") as user:
        await user.sees(r"number 2\.")
        user.enter("/search nothing")
        await user.sees("No message holds that")
        user.press("escape")
        await user.sees(r"number 2\.")
        numbers(bob, "alice", 40, start=3)
        await user.sees(r"number 42\.")


@pytest.mark.slow
@piloted
async def test_going_to_a_result_reads_only_what_is_shown_there(relay, alice, bob):
    numbers(bob, "alice", 80)
    alice.sync()
    async with chatting(relay, "alice") as user:
        user.enter("/search 50.")
        await user.sees(r"number 50\.")
        user.press("shift+up", "enter")
        await user.sees(r"number 51\.")
        await settled(user)
        assert read_numbers(alice) == numbers_in(user.screen)


@pytest.mark.slow
@piloted
async def test_a_mention_that_only_peeps_in_stays_unread(relay, alice, bob):
    numbers(bob, "alice", 16)
    bob.send("alice", "a question\nfor @alice")
    alice.sync()
    async with chatting(relay, "bob") as user:
        await user.sees("a question")
        await user.until(lambda: read_numbers(alice))
        assert [message.mentioned for message in alice.unread()] == [True]
        user.press("f3")
        await user.sees("for @alice")
        await user.until(lambda: not alice.unread())


@pytest.mark.slow
@piloted
async def test_a_key_goes_through_the_mentions_of_every_conversation(relay, alice, bob):
    bob.create_group("team", ["alice"])
    alice.mute("+team")
    for to, mention in [("+team", "@all first"), ("alice", "@alice second"), ("+team", "@alice 3")]:
        numbers(bob, to, 25)
        bob.send(to, mention)
        alice.sync()
    async with chatting(relay, "alice") as user:
        await user.sees("F3: next mention")
        for mention in ("@all first", "@alice second", "@alice 3"):
            user.press("f3")
            await user.sees(mention)
        assert all(m.unread for m in alice.history("bob", limit=26)[:5])
        user.press("f3")
        await user.sees("(?s)Mentions.*@all first.*in .team.*second.*No mention is unread")
        user.press("escape")
        await user.sees(r"number 24\..*\n.*@alice 3")


@pytest.mark.slow
@piloted
async def test_pins_are_set_shown_listed_and_ended(relay, alice, bob):
    decision, _ = bob.send_many("alice", ["we ship on Friday", "lunch?"])
    async with chatting(relay, "bob") as user:
        await user.sees("lunch")
        user.press("shift+up", "shift+up", "p")
        await user.sees("> /pin")
        assert alice.history(pinned=True) == []
        user.press("enter")
        await user.sees(r"(?s)⚑ 1 /pins.*Friday *\n[^\n]*⚑ pinned")
        await user.until(lambda: bob.sync() or bob.history(pinned=True))
        assert [message.id for message in bob.history(pinned=True)] == [decision.id]
        user.enter("/pins")
        await user.sees("Pinned: bob")
        assert "Friday" in user.screen and "lunch" not in user.screen
        user.press("shift+up")
        await user.sees("Enter go there.*p unpin")
        user.press("p", "enter")
        await user.sees("Not pinned any more: we ship")
        user.press("escape")
        await user.sees("lunch")
        assert "⚑" not in user.screen


@pytest.mark.slow
def test_the_line_mode_pins_and_lists(relay, shell):
    alice = relay.register("alice", home="home", clock=time.time)
    first, _, _ = relay.register("bob").send_many("alice", ["one", "two", "three @alice"])
    alice.mark_read(relay.read(alice))
    lines = f"/pin {first.id[:8]}\n/pin ^2\n/PIN\n/unpin\n/pins\n/mentions\n"
    listed = shell.run("chat", "bob", stdin=lines).stdout
    assert re.search(rf"(?s)\n{first.id[:8]} [^\n]*bob: one.*bob: two.*bob: three", listed)
    assert [message.text for message in alice.history(pinned=True)] == ["one", "two"]
    refused = shell.run("chat", "bob", stdin="/unpin\n" * 3 + "/pin this\n", status=1).stderr
    assert "nothing is pinned with bob" in refused and "'this' is not a count" in refused


@pytest.mark.slow
@piloted
async def test_the_input_line_says_where_nothing_can_be_written(relay, alice, bob, tmp_path):
    Account.send_with_token(bob.create_token("ci", ["alice"]).token, "alice", "build failed")
    bob.create_group("team", ["alice"])
    alice.sync()
    async with chatting(relay, "bob.ci") as user:
        await user.sees("> A token only sends. To write to its owner: /open bob")
        user.press("shift+up")
        await user.sees("\n d delete  c copy")
        user.enter("/open request-0123456789ab")
        await user.sees("> No answer can go to a request's sender")
        user.app.post_message(events.Paste("/open +team"))
        await user.sees("> /open")
        user.press("enter")
        await user.sees(r"> Write to \+team")
        bob.remove_members("team", ["alice"])
        await user.sees(r"> You are no longer in \+team")


@pytest.mark.slow
@piloted
async def test_a_half_typed_reply_keeps_its_message_while_one_is_elsewhere(relay, alice, bob):
    first, _ = bob.send_many("alice", ["first question", "second question"])
    relay.register("carol").send("alice", "elsewhere")
    async with chatting(relay, "bob") as user:
        await user.sees("second question")
        await user.sees("carol")
        user.press("shift+up", "shift+up", "r", "y", "e", "s")
        await user.sees("/reply yes")
        user.press("ctrl+n")
        await user.sees("Write to carol")
        user.press("ctrl+n")
        await user.sees("/reply yes")
        user.press("enter")
        await user.until(lambda: alice.history("bob")[-1].outgoing)
    assert alice.history("bob")[-1].reply_to == first.id
