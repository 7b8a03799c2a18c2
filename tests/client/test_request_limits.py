"""What its owner has asked for is not held up by limits that are meant for other mail."""

import io

import pytest

from ecmsg import defaults
from ecmsg.client import Account
from ecmsg.errors import EcmsgError
from tests.support.world import device_id, received


@pytest.mark.slow
def test_the_owners_own_mail_for_an_idle_device_leaves_room_for_it(relay, alice):
    laptop = relay.link(alice, "laptop")
    code = alice.request().code
    relay.take(laptop)
    relay.sql("INSERT INTO waiting VALUES (?, 'alice', 1000000, 1)", device_id(laptop))
    Account.put(code, "hello")
    assert relay.texts(alice) == relay.texts(laptop) == ["hello"]


def test_only_a_size_limit_that_the_reader_gives_holds_for_its_files(
    relay, alice, bob, monkeypatch
):
    def put():
        Account.put(alice.request().code, files=[io.BytesIO(b"data")], name="asked")

    monkeypatch.setattr(defaults, "MAX_DOWNLOAD_SIZE", 3)
    put()
    bob.send_file("alice", io.BytesIO(b"data"), name="unasked")
    assert {m.name: m.waiting for m in relay.read(alice)} == {"asked": False, "unasked": True}
    put()
    assert [m.waiting for m in relay.read(alice, max_size=3)] == [True]


@pytest.mark.slow
def test_a_code_is_kept_while_one_device_lacks_a_prekey(relay, alice, monkeypatch):
    laptop = relay.link(alice, "laptop")
    code = alice.request().code
    relay.sql("DELETE FROM prekeys WHERE device = ?", device_id(laptop))
    with monkeypatch.context() as patch, pytest.raises(EcmsgError) as caught:
        patch.setenv("ECMSG_TIMEOUT", "0.3")
        Account.put(code, "hello")
    assert (caught.value.code, alice.requests()[0].state) == ("no_prekey", "active")
    laptop = relay.reopen(laptop)
    laptop.sync()
    Account.put(code, "hello")
    relay.settle(alice, laptop)
    assert received(alice) == received(laptop) == ["hello"]
