"""Who is mentioned by @all, and how one's mentions are listed."""

import pytest

from ecmsg import words
from ecmsg.client import Account


def mentions(account, conversation=None):
    account.sync()
    return [message.text for message in account.history(conversation, mentions=True)]


@pytest.fixture
def team(relay, alice, bob):
    alice.create_group("team", ["bob"])
    relay.settle(alice, bob)


@pytest.mark.usefixtures("team")
def test_all_mentions_the_other_members_even_of_a_muted_group(alice, bob):
    bob.mute("+team")
    alice.send_many("+team", ["@all the site is down", "lunch?", "@bob look"])
    alice.send_many("bob", ["@all means nobody here", "and @bob"])
    assert mentions(bob) == ["@all the site is down", "@bob look", "and @bob"]
    assert mentions(bob, "alice") == ["and @bob"]
    assert mentions(alice) == []
    assert [(c.muted, c.mentions) for c in bob.conversations() if c.name == "+team"] == [(True, 2)]


@pytest.mark.usefixtures("team")
def test_an_edit_or_a_delete_changes_who_is_mentioned(alice, bob):
    added, taken, deleted = alice.send_many("+team", ["one", "@all two", "@all three"])
    bob.sync()
    alice.edit(added.id, "@all one")
    alice.edit(taken.id, "two")
    alice.delete(deleted.id)
    assert mentions(bob) == ["@all one"]


@pytest.mark.slow
@pytest.mark.usefixtures("team")
def test_a_forwarded_all_mentions_nobody_on_any_device(relay, alice, bob):
    alice.forward(alice.send("+team", "@all once").id, "+team")
    assert mentions(bob) == mentions(relay.link(bob, "laptop")) == ["@all once"]


@pytest.mark.usefixtures("team")
def test_a_token_can_mention_all(alice, bob):
    Account.send_with_token(alice.create_token("ci", ["+team"]).token, "+team", "@all disk full")
    assert mentions(alice) == mentions(bob) == ["@all disk full"]


@pytest.mark.slow
def test_a_stranger_s_all_is_marked_as_a_stranger_s(relay, alice, bob):
    [invitation] = alice.invite(["guest"], guest=True)
    guest = relay.join(invitation.code, "guest")
    guest.create_group("offers", ["bob"])
    guest.send("+offers", "@all buy now")
    bob.sync()
    assert [message.stranger for message in bob.history(mentions=True)] == [True]


def test_somebody_named_all_is_mentioned_like_anybody(relay, alice):
    named_all = relay.register("all")
    alice.send("all", "@all hello")
    assert mentions(named_all) == ["@all hello"]


@pytest.mark.parametrize(
    "text",
    ["@All, look", "＠all", "@all...look", "`a` @all `b`", "```\nlog\n```\n@all", "a ` @all"],
)
def test_all_counts_outside_code(text):
    assert words.mentions(text, "bob", or_everybody=True)


@pytest.mark.parametrize(
    "text",
    [
        *("`dnf install @all`", "``x @all``", "```sh\nmake @all\n```", "```\nunclosed @all"),
        *("@allen", "@all-hands", "team@all", "x.example/@all"),
    ],
)
def test_code_and_longer_names_mention_nobody(text):
    assert not words.mentions(text, "bob", or_everybody=True)


@pytest.mark.parametrize("name", ["a..b", "a--b", "a.-b", "a.b", "a_", "a--"])
def test_every_name_can_be_mentioned(name):
    assert words.mentions(f"@{name.upper()}...are you there", name)
