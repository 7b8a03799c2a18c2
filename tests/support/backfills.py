"""A small team with a past, for the tests of backfills."""

from datetime import UTC, datetime

from tests.support.world import database

ALL = datetime.fromtimestamp(0, UTC)


def said(account, conversation=None, **options):
    found = account.history(conversation, **options)
    return [m.text or m.name for m in found if m.kind != "notice"]


def shown(account, id_):
    [message] = [m for m in account.history() if m.id == id_]
    return message


def secret_of(account, message):
    sql = "SELECT secret FROM messages WHERE id = ?"
    return database(account).value(sql, bytes.fromhex(message.id)) or None


def say(relay, sender, to, *texts, **options):
    for text in texts:
        relay.clock.now += 1
        message = sender.send(to, text, **options)
    relay.clock.now += 1
    return message


def recovered(relay, account, *others):
    code = account.recovery_code()
    account.close()
    new = relay.recover(code, f"{account.name}-new")
    relay.settle(new, *others)
    return new


def make_team(relay):
    """Alice is the admin of +team, Bob a member, and Tom is not in it yet."""
    people = [relay.register(name) for name in ("alice", "bob", "tom")]
    people[0].create_group("team", ["bob"])
    relay.settle(*people)
    return people


def add_tom(relay, team, history=ALL):
    relay.settle(*team)
    team[0].add_member("team", "tom", history=history)
    relay.clock.now += 1
    relay.settle(*team)
