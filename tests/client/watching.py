"""Seeing what accounts queue and are told, for the tests of single guards."""

from ecmsg.client.mail.outgoing import queueing
from ecmsg.protocol.content import Ref
from tests.support.world import me


def watch_contents(monkeypatch):
    """Return a list that gets an account's name and the content, for each that is made."""
    made, real = [], queueing.new_content

    def new_content(tx, *arguments, **fields):
        made.append((tx.name, content := real(tx, *arguments, **fields)))
        return content

    monkeypatch.setattr(queueing, "new_content", new_content)
    return made


def kinds_by(account, made):
    return [content.kind for name, content in made if name == account.name]


def said(account):
    return [message for message in account.history() if message.kind != "notice"]


def told(account, event):
    return [message.text for message in account.history() if message.event == event]


def ref_of(author, message):
    return Ref(me(author).profile.card.fingerprint, bytes.fromhex(message.id))
