"""What an account reports of itself: its settings, its status and its home."""

import io
import threading

import pytest

from ecmsg.client import Account, Warned
from ecmsg.errors import EcmsgError, InvalidInput, NoAccount
from ecmsg.protocol import calls
from tests.support.world import intercept

PROXY = "socks5h://127.0.0.1:1"


def test_each_setting_takes_its_own_values_and_goes_back_to_its_default(alice, tmp_path):
    defaults = alice.config()
    assert [defaults[name] for name in ("read-receipts", "notify", "proxy")] == [
        *("off", "name", "off")
    ]
    for name, typed, shown in [
        ("read-receipts", " Yes ", "on"),
        ("read-receipts", "false", "off"),
        *(("notify", word, word) for word in ("text", "off", "name")),
        ("proxy", PROXY, PROXY),
        ("proxy", "off", "off"),
        ("out", str(tmp_path), str(tmp_path)),
        ("out", str(tmp_path / "new"), str(tmp_path / "new")),
    ]:
        alice.set_config(name.upper().replace("-", "_"), typed)
        assert alice.config() == defaults | {name: shown}
        alice.set_config(name, "default")
        assert alice.config() == defaults


def test_a_value_that_does_not_fit_its_setting_changes_nothing(alice, tmp_path):
    (file := tmp_path / "file").touch()
    before = alice.config()
    for name, value, hint in [
        ("notify", "on", "choose name, text or off"),
        ("read-receipts", "text", "choose on or off"),
        ("colour", "on", "choose from read-receipts, notify, proxy, out"),
        ("out", str(file), "name another"),
        ("out", str(tmp_path / "a\nb"), "name another"),
    ]:
        with pytest.raises(InvalidInput) as caught:
            alice.set_config(name, value)
        assert (caught.value.hint, alice.config()) == (hint, before)


def test_the_status_gives_what_only_the_relay_knows_while_that_is_there(relay, alice, bob):
    alice.send_file("bob", io.BytesIO(b"x"), name="a")
    online = alice.status()
    assert (online.online, online.sent, online.waiting, online.proxy) == (True, 1, 0, None)
    assert 0 < online.blob_bytes < online.blob_quota
    relay.stop()
    away = alice.status()
    assert (away.online, away.sent, away.blob_bytes, away.blob_quota) == (False, 1, None, None)


def test_a_relay_that_repeats_its_page_of_users_is_not_asked_for_ever(alice, monkeypatch):
    asked = []

    def hook(request, send):
        if not isinstance(request, calls.ListUsers):
            return send()
        asked.append(request.after)
        assert len(asked) < 3
        return calls.UserPage([("alice", "P-256")])

    intercept(monkeypatch, hook)
    assert alice.users() == {"alice": "P-256"}


def test_a_mute_lasts_its_time_and_may_come_before_any_mail(relay, alice, bob):
    def is_muted():
        bob.send("alice", "text")
        return [message.muted for message in relay.read(alice)] == [True]

    alice.mute("bob", 60)
    assert is_muted()
    relay.clock.now += 61
    assert not is_muted()
    alice.mute("bob", flush=False)
    relay.clock.now += 3600
    assert is_muted()
    alice.unmute("bob")
    relay.clock.now -= 60
    assert not is_muted()


def test_a_home_lists_its_default_first_and_its_relays_only_on_request(relay):
    home = relay.folder / "home"
    with pytest.raises(NoAccount, match="no account in"):
        Account.open("bob", home=home)
    address = relay.register("carol", home="home").relay
    relay.register("bob", home="home", passphrase="correct horse")
    with pytest.raises(NoAccount, match="no account named dave"):
        Account.open("dave", home=home)

    def listed(**options):
        return [(e.name, e.default, e.locked, e.relay) for e in Account.entries(home, **options)]

    assert listed() == [("carol", True, False, None), ("bob", False, True, None)]
    Account.set_default("@Bob", home)
    assert listed(relays=True) == [("bob", True, True, None), ("carol", False, False, address)]


def test_no_account_stands_in_for_a_default_whose_key_is_only_away(relay):
    for name in "bob", "carol":
        relay.register(name, home="home").close()
    folder = relay.folder / "home" / "accounts" / "bob"
    (folder / "key").unlink()
    with pytest.raises(NoAccount, match="key of the default account"):
        relay.open(None, home="home")
    folder.rename(relay.folder / "elsewhere")
    assert relay.open(None, home="home").name == "carol"


@pytest.mark.parametrize("damage", ["missing", "empty", "a folder"])
def test_a_store_that_is_not_there_is_not_made_anew(relay, alice, damage):
    alice.close()
    (store := relay.folder / "alice" / "accounts" / "alice" / "store.db").unlink()
    {"missing": lambda: None, "empty": store.touch, "a folder": store.mkdir}[damage]()
    with pytest.raises(EcmsgError) as caught:
        relay.open("alice")
    assert caught.value.code == "store_failed"


def test_blocking_warns_only_of_a_name_that_is_not_known(relay, bob, carol):
    told = []
    alice = relay.register("alice", listener=told.append)
    alice.contact("bob")
    carol.send("alice", "hello")
    alice.request()
    for name, is_known in ("bob", True), ("bob.ci", True), ("alice.ci", True), ("dave", False):
        told.clear()
        alice.block(name)
        alice.unblock(name)
        warned = [event.event for event in told if isinstance(event, Warned)]
        assert warned == ([] if is_known else ["not_a_contact"])


def test_a_reader_with_a_count_or_a_peek_leaves_the_rest_as_it_is(relay, alice, bob):
    alice.send("bob", "one")
    for name in "two", "three":
        alice.send_file("bob", io.BytesIO(b"x"), name=name)
    peeked = relay.read(bob, peek=True)
    assert [message.waiting for message in peeked] == [False, True, True]
    assert (len(bob.unread()), relay.out.exists()) == (3, False)
    assert [each.text or each.path.name for each in relay.read(bob, count=2)] == ["one", "two"]
    assert [message.name for message in bob.waiting_files()] == ["three"]
    assert [m.name for m in relay.read(bob, after=peeked[0].cursor, count=1)] == ["two"]
    assert [path.name for path in relay.out.iterdir()] == ["two"]


def test_a_file_that_is_deleted_while_earlier_mail_is_read_is_not_handed_over(relay, alice, bob):
    alice.send("bob", "first")
    erased, deleted = (alice.send_file("bob", io.BytesIO(b"x"), name=name) for name in "ab")
    bob.sync()
    bob.fetch(out=relay.out)
    reader = bob.receive(out=relay.out)
    assert next(reader).text == "first"
    bob.delete(erased.id, local=True)
    alice.delete(deleted.id)
    bob.sync()
    assert list(reader) == []


def test_a_reader_may_read_again_inside_its_own_loop(relay, alice, bob):
    alice.send("bob", "text")
    assert [relay.texts(bob) for _ in bob.receive(out=relay.out)] == [["text"]]


def test_waiting_for_a_delivery_ends_with_its_receipt_or_with_the_time(relay, alice, bob):
    message = alice.send("bob", "text")
    assert alice.wait_delivered(message, 0).status == "sent"
    assert [each.id for each in alice.outbox()] == [message.id]
    bob.sync()
    assert (alice.wait_delivered(message, 60).status, alice.outbox()) == ("delivered", [])


def test_cancelling_with_the_relay_away_says_what_can_still_be_fetched(relay, bob):
    told = []
    alice = relay.register("alice", listener=told.append)
    left = [alice.send("bob", "text"), alice.send_file("bob", io.BytesIO(b"x"), name="a.txt")]
    relay.stop()
    for message in alice.send("bob", "never left"), *left:
        alice.cancel(message.id)
    warnings = [event.text for event in told if isinstance(event, Warned)]
    assert [text.split("holds of ")[1].split(" can")[0] for text in warnings] == [
        *("that text", "a.txt")
    ]


def test_staying_online_saves_files_only_if_asked_and_reads_nothing(relay, alice, bob):
    alice.send_file("bob", io.BytesIO(b"x"), name="a")
    stop = threading.Event()
    staying = threading.Thread(
        target=bob.stay_online, args=[stop], kwargs={"download": True, "out": relay.out}
    )
    [message] = alice.outbox()
    staying.start()
    try:
        assert alice.wait_delivered(message, 60).status == "delivered"
    finally:
        stop.set()
        staying.join()
    assert [each.path for each in bob.unread()] == [relay.out / "a"]


@pytest.mark.slow
def test_a_share_shows_its_name_only_on_the_device_that_made_it(relay, alice):
    laptop = relay.link(alice, "laptop")
    alice.share("text")
    relay.clock.now += 1
    file = alice.share(file=io.BytesIO(b"x"), name="a")
    assert [(each.kind, each.name) for each in alice.shares()] == [("text", None), ("file", "a")]
    assert [(each.kind, each.name) for each in laptop.shares()] == [(None, None)] * 2
    assert laptop.revoke_share(file.code).id == file.id
    assert [each.kind for each in alice.shares()] == ["text"]


@pytest.mark.slow
def test_removing_a_device_revokes_only_the_requests_and_invitations_that_are_open(relay):
    told = []
    alice = relay.register("alice", listener=told.append)
    for label in "laptop", "phone":
        relay.link(alice, label)
    alice.request(expires=1)
    alice.revoke_request(alice.request().id)
    Account.put(alice.request().code, "text", clock=relay.clock)
    alice.request()
    alice.invite(["dave", "erin"])
    relay.clock.now += 2
    for label in "laptop", "phone":
        alice.remove_device(label)
    assert [(each.event, each.text.split("(")[1][0]) for each in told if type(each) is Warned] == [
        ("requests_revoked", "1"),
        ("invitations_revoked", "2"),
    ]
