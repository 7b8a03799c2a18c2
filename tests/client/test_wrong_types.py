"""A value of the wrong type gets an `EcmsgError` that says what to give instead."""

import inspect
from datetime import timedelta

import pytest

from ecmsg.client import Account, TokenSender
from ecmsg.errors import InvalidInput


def test_common_slips_get_their_next_step(relay, alice, bob):
    sent = alice.send("bob", "hello")
    with TokenSender(alice.create_token("ci", ["bob"]).token) as job:
        slips = [
            *((lambda s=s: s.send(["bob"], "x"), "once for each") for s in (alice, job)),
            *((lambda s=s: s.send_file("bob", b"x", name="x"), "BytesIO") for s in (alice, job)),
            (lambda: alice.share(file=b"x", name="x"), "BytesIO"),
            (lambda: alice.send("bob", b"x"), "decode"),
            (lambda: alice.send("bob", "x", expire=timedelta(hours=1)), "total_seconds"),
            (lambda: alice.delete(sent), ".id"),
            (lambda: alice.create_group("team", [bob]), "help(Account.create_group)"),
            (lambda: alice.mark_read([sent.id]), "help(Account.mark_read)"),
            (lambda: alice.send_files("bob", [7]), "rb"),
        ]
        for slip, step in slips:
            with pytest.raises(InvalidInput) as caught:
                slip()
            assert step in caught.value.hint
    assert relay.texts(bob) == ["hello"]


@pytest.mark.parametrize("door", [Account, TokenSender])
def test_every_parameter_refuses_what_it_cannot_use(alice, bob, door):
    sender = alice if door is Account else TokenSender(alice.create_token("ci", ["bob"]).token)
    with sender:
        for name, _ in inspect.getmembers(door, callable):
            parameters = (
                inspect.signature(getattr(sender, name)).parameters if name[0] != "_" else {}
            )
            for each in parameters.values():
                kind = str(each.annotation)
                if each.kind != each.VAR_KEYWORD and "bool" not in kind and "BinaryIO" not in kind:
                    with pytest.raises(InvalidInput, match=f"`{each.name}` must be"):
                        getattr(sender, name)(**{each.name: object()})


def test_an_option_of_the_wrong_type_is_refused(tmp_path):
    with pytest.raises(InvalidInput, match="`proxy` must be a str or None, not int"):
        Account.open(home=tmp_path, proxy=1080)
