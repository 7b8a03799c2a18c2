"""What its owner has asked for is not held up by limits that are meant for other mail."""

import io

from ecmsg import defaults
from ecmsg.client import Account
from tests.support.world import device_id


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
