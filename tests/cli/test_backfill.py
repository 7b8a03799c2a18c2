"""A newcomer and a lost laptop, as the commands and the chat show them."""

import re
import time

import pytest

from tests.cli.test_chat import chatting, piloted
from tests.support.backfills import ALL, said, say

pytestmark = pytest.mark.slow


def test_a_newcomer_and_a_lost_laptop(relay, shell):
    relay.clock.now = time.time() - 3 * 86400
    alice, bob = relay.register("alice", home="home"), relay.register("bob")
    relay.register("tom", home="toms").close()
    alice.create_group("team", ["bob"])
    bob.sync()
    say(relay, bob, "+team", "long ago")
    relay.clock.now = time.time() - 60
    say(relay, bob, "+team", "we ship on Friday")
    relay.clock.now = time.time()
    shell.run("group", "add", "team", "tom", "--history", "1d")
    told = shell.run("--home", "toms", "recv").stdout
    assert "alice gave you past messages" in told
    assert "Friday" not in told
    [line, *_] = shell.run("--home", "toms", "history").stdout.splitlines()
    assert line.endswith("bob -> +team (backfilled by alice): we ship on Friday")

    code = shell.run("--home", "toms", "recovery-code").stdout
    recovered = shell.run("--home", "new", "recover", stdin=code).stdout
    assert "can give them back: alice" in recovered
    assert "ecmsg backfill tom --files" in recovered
    assert "then run: ecmsg backfill tom" in shell.run("recv").stdout
    assert shell.run("backfill", "Tom", "--files").stdout == "+team: 2 messages sent to tom.\n"
    assert shell.json("backfill", "tom", "--since", "1d", "--in", "+team")[0]["messages"] == 1
    shell.run("--home", "new", "sync")
    found = shell.json("--home", "new", "history", "--from", "bob")
    assert [(m["text"], m["backfilled_by"]) for m in found] == [
        ("long ago", "alice"),
        ("we ship on Friday", "alice"),
    ]
    assert "+team" in shell.error("backfill", "tom", "--in", "team")["hint"]


@piloted
async def test_the_chat_pages_through_them_in_order_and_gives_them_on(relay):
    alice, bob, tom = map(relay.register, ("alice", "bob", "tom"))
    bob.create_group("team", [])
    say(relay, bob, "+team", *(f"old {number}." for number in range(30)))
    bob.add_member("team", "alice")
    say(relay, bob, "+team", "fresh")
    relay.read(alice)
    bob.make_admin("team", "alice")
    bob.backfill("alice", since=ALL)
    relay.read(alice)
    async with chatting(relay, "+team") as user:
        await user.sees(r"(?s)old 29\..*backfilled by bob.*added you.*fresh")
        seen = set()
        while 0 not in seen:
            numbers = [int(each) for each in re.findall(r"old (\d+)\.", user.screen)]
            assert numbers == sorted(numbers)
            seen.update(numbers)
            before = user.screen
            user.press("pageup")
            await user.until(lambda before=before: 0 in seen or user.screen != before)
        assert seen == set(range(30))
        user.enter("/search r")
        await user.sees("fresh")
        user.enter("/open +team")
        user.enter("/group add +team tom --history all")
        await user.until(lambda: tom.sync() or len(said(tom)) == 31)
        user.enter("/backfill tom")
        await user.sees(r"\+team: 31 messages sent to tom")
