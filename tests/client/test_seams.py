"""Where an account meets its caller, its own damaged store, and other processes."""

import io
import os
import re
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from msgspec.msgpack import decode, encode

from ecmsg.client import Account, Warned
from ecmsg.client.files import placing
from ecmsg.client.store import locks
from ecmsg.client.store.database import Database
from ecmsg.errors import EcmsgError, InvalidInput, RelayAway, TryLater
from ecmsg.protocol import calls
from tests.support.shell import until
from tests.support.world import database, events, intercept, received, statuses

CLIENT = Path(__file__).parents[2] / "client"


def test_mistaken_arguments_are_refused_and_do_nothing(relay, alice, bob, tmp_path):
    mistakes = [
        lambda: alice.send_many("bob", ["a", "b", "c"], ids=["one"]),
        lambda: alice.send_many("bob", ["a", "b", "c"], ids="one"),
        lambda: alice.send("bob", "a", id=7),
        lambda: alice.set_timer("bob", 0.5),
        lambda: alice.backup(tmp_path / "backup", None),
        lambda: alice.backup(tmp_path / "backup", ""),
        lambda: alice.set_passphrase(b"bytes"),
        lambda: relay.register("carol", passprase="correct horse"),
        lambda: relay.open("alice", hom=tmp_path),
    ]
    for mistake in mistakes:
        with pytest.raises(InvalidInput):
            mistake()
    assert alice.history() == []
    assert sorted(path.name for path in tmp_path.iterdir()) == ["alice", "bob", "relay"]


def _with_no_curve(state):
    session = decode(state)
    session[2][0] = "no curve"
    return encode(session)


@pytest.mark.usefixtures("acquainted")
@pytest.mark.parametrize("first", ["receiving", "sending"])
@pytest.mark.parametrize(
    ("table", "damage"),
    [("sessions", lambda s: s[:-9]), ("sessions", _with_no_curve), ("channels", lambda s: b"\xc1")],
)
def test_our_own_damage_is_named_as_ours_and_repaired(relay, alice, bob, table, damage, first):
    state = database(bob).value(f"SELECT state FROM {table} WHERE state IS NOT NULL")
    database(bob).query(f"UPDATE {table} SET state = ? WHERE state = ?", damage(state), state)
    if first == "sending":
        bob.send("alice", "from the damaged side")
    alice.send("bob", "good mail")
    relay.settle(bob, alice)
    assert received(bob) == ["hello", "good mail"]
    assert set(statuses(alice) + statuses(bob)) == {"delivered"}
    assert set(events(bob.history())) - {"messages_missing"} == {"store_repaired"}


def test_a_damaged_prekey_costs_no_mail(relay, alice, bob):
    database(bob).query("UPDATE prekeys SET secret = x'c1'")
    alice.send("bob", "first words")
    relay.settle(bob, alice)
    assert (received(bob), events(bob.history())) == (["first words"], ["store_repaired"])


def test_damage_that_cannot_be_repaired_refuses_no_mail(relay, alice, bob):
    alice.create_group("team", ["bob"])
    bob.sync()
    roster = database(bob).value("SELECT roster FROM groups")
    database(bob).query("UPDATE groups SET roster = x'c1'")
    alice.send("+team", "kept at the relay")
    with pytest.raises(EcmsgError, match="this account's store"):
        bob.sync()
    database(bob).query("UPDATE groups SET roster = ?", roster)
    assert relay.texts(bob) == ["kept at the relay"]


FORKING = """
import os, sys, threading
from ecmsg.client import Account
from ecmsg.errors import EcmsgError

account = Account.open(home=sys.argv[1])
account.sync()
busy, done = threading.Event(), threading.Event()

def write():
    with account._store.write():
        busy.set()
        done.wait()

if sys.argv[2] == "in use":
    (writer := threading.Thread(target=write)).start()
    busy.wait()
closed, closing = os.pipe()
if child := os.fork():
    done.set()
    sys.argv[2] == "in use" and writer.join()
    account.close()
    os.write(closing, b".")
    sys.exit(os.waitpid(child, 0)[1])
os.read(closed, 1)
try:
    account = Account.open(home=sys.argv[1]) if sys.argv[2] != "inherited" else account
    print("ready", flush=True)
    print(*(message.text for message in account.receive(wait=60)), flush=True)
except EcmsgError as error:
    print(error.code, flush=True)
os._exit(0)
"""


@pytest.mark.slow
@pytest.mark.parametrize("how", ["inherited", "opened anew", "in use"])
def test_a_forked_child_stores_what_it_receipts_or_is_refused(relay, alice, bob, how):
    bob.close()
    command = [sys.executable, "-c", FORKING, relay.home_of(bob), how]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        first = process.stdout.readline()
        alice.send("bob", "for the child")
        said = first + process.stdout.read()
    assert said == ("forked\n" if how == "in use" else "ready\nfor the child\n")
    bob = relay.reopen(bob)
    relay.settle(alice, bob)
    assert (received(bob), statuses(alice)) == (["for the child"], ["delivered"])


SUSPENDING = """
import os, signal, sys
from ecmsg.client import Account, Progress
from ecmsg.client.mail.transit import applying

def stop(*_):
    if not stopped:
        stopped.append(True)
        print("stopping", flush=True)
        os.kill(os.getpid(), signal.SIGSTOP)

stopped, accept = [], applying.accept
if sys.argv[3] == "writing":
    applying.accept = lambda *both: (accept(*both), stop())
with Account.open(home=sys.argv[1], listener=lambda e: isinstance(e, Progress) and stop()) as bob:
    print(*(message.name for message in bob.receive(out=sys.argv[2])), sep="\\n")
"""


@pytest.mark.slow
@pytest.mark.parametrize("doing", ["writing", "downloading"])
def test_a_suspended_reader_is_waited_for_aloud(relay, alice, bob, monkeypatch, doing):
    monkeypatch.setattr(locks, "_QUIET_SECONDS", 0.1)
    monkeypatch.setattr(locks, "_LONGEST_WAIT", 0.3)
    alice.send_file("bob", io.BytesIO(b"data"), name="file")
    heard, followed = [], []
    other = relay.open("bob", listener=heard.append)

    def follow():
        for message in bob.receive(follow=True, out=relay.out):
            followed.append(message.text or message.name)
            if message.text == "the end":
                return

    command = [sys.executable, "-c", SUSPENDING, relay.home_of(bob), relay.out, doing]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout.readline() == "stopping\n"
            follower = threading.Thread(target=follow, daemon=True)
            follower.start()
            with pytest.raises(
                TryLater, match=f"another ecmsg process is ({doing}|log|reading)"
            ) as caught:
                relay.read(other)
            assert "backup" not in caught.value.hint
            assert "waiting" in [event.event for event in heard if isinstance(event, Warned)]
            assert len(other.history()) == (doing == "downloading")
        finally:
            process.send_signal(signal.SIGCONT)
        printed = process.stdout.read().split()
    alice.send("bob", "the end")
    follower.join(60)
    assert printed + followed == ["file", "the end"]


@pytest.mark.slow
@pytest.mark.parametrize("after", [None, 0])
def test_two_followers_share_the_unread_mail_or_each_get_all(relay, alice, bob, after):
    texts, readers = [str(number) for number in range(100)], [bob, relay.open("bob")]
    got = [[], []]

    def follow(account, mine):
        for message in account.receive(follow=True, after=after):
            mine.append(message.text)

    threads = [threading.Thread(target=follow, args=two) for two in zip(readers, got, strict=True)]
    for thread in threads:
        thread.start()
    for start in range(0, 100, 10):
        alice.send_many("bob", texts[start : start + 10])
    until(lambda: len(got[0] + got[1]) >= (100 if after is None else 200) and not bob.unread())
    for account, thread in zip(readers, threads, strict=True):
        account.interrupt()
        thread.join()
    assert sorted(got[0] + got[1], key=int) == texts if after is None else got == [texts, texts]


def test_an_account_that_stays_open_hands_over_nothing_expired(relay, alice, bob):
    alice.set_timer("bob", 60)
    alice.send_many("bob", ["one", "two"])
    assert relay.texts(bob) == ["one", "two"]
    again = (message for message in bob.receive(after=0) if message.kind == "text")
    assert next(again).text == "one"
    relay.clock.now += 60
    relay.stop()
    assert alice.outbox() == []
    relay.start()
    assert list(again) == relay.texts(bob, after=0) == []


@pytest.mark.usefixtures("acquainted")
def test_a_message_in_a_burst_takes_at_most_15_statements(relay, alice, bob, monkeypatch):
    statements, real = [], Database.query

    def query(db, sql, *values, **options):
        statements.append(sql)
        return real(db, sql, *values, **options)

    monkeypatch.setattr(Database, "query", query)
    alice.send_many("bob", map(str, range(300)))
    assert len(relay.texts(bob)) == 300
    alice.sync()
    assert alice.outbox() == []
    assert 300 < len(statements) <= 15 * 300


def test_many_files_of_one_name_take_few_looks(tmp_path, monkeypatch):
    for _ in range(300):
        placing.free_path(tmp_path, "a.txt").touch(exist_ok=False)
    looks, real = [], os.path.lexists
    monkeypatch.setattr(os.path, "lexists", lambda path: looks.append(path) or real(path))
    assert placing.free_path(tmp_path, "a.txt").name == "a (301).txt"
    assert len(looks) < 20


def test_each_table_has_one_writer_and_only_the_store_has_sql():
    writers = {}
    for path in CLIENT.rglob("*.py"):
        source = path.read_text()
        if path.parent.name != "store":
            assert not re.search(r"\b(SELECT|WHERE|INSERT|UPDATE|DELETE FROM|PRAGMA)\b", source), (
                path
            )
        elif path.name not in ("schema.py", "reshaping.py"):
            for table in re.findall(r"(?:INTO|UPDATE|DELETE FROM) ([a-z_]+)\b", source):
                writers.setdefault(table, set()).add(path.name)
    assert len(writers) > 15
    assert {table: names for table, names in writers.items() if len(names) > 1} == {}


def test_the_homes_accounts_are_listed_without_opening_them(relay, alice):
    relay.register("bob", home="alice", passphrase="correct horse")
    listed = [(e.name, e.default, e.locked) for e in Account.entries(relay.home_of(alice))]
    assert listed == [("alice", True, False), ("bob", False, True)]


@pytest.mark.parametrize("direction", ["up", "down"])
def test_a_transfer_that_the_store_cannot_record_is_not_tried_without_end(
    relay, alice, bob, monkeypatch, direction
):
    alice.send_file("bob", io.BytesIO(b"contents"), name="a", flush=direction == "down")
    real, failures, stop = Database.transaction, [], threading.Event()

    def on_a_full_disk(db, *arguments, **options):
        if threading.current_thread().name == "transfer" and not stop.is_set():
            failures.append(True)
            if len(failures) > 20:
                stop.set()
            raise db._failure(OSError("database or disk is full"))
        return real(db, *arguments, **options)

    monkeypatch.setattr(Database, "transaction", on_a_full_disk)
    with pytest.raises(EcmsgError, match="disk is full"):
        relay.read(alice if direction == "up" else bob, follow=True, stop=stop)
    assert not stop.is_set()


def test_a_stream_that_has_part_of_a_replaced_file_is_not_given_the_new_one_too(
    relay, alice, bob, tmp_path
):
    (tmp_path / "large").write_bytes(bytes(2**20 + 1))
    sent = alice.send_file("bob", tmp_path / "large")

    class SlowPipe(io.BytesIO):
        def write(self, piece):
            if not self.tell():
                alice.block("bob"), alice.unblock("bob")
                alice.retry(sent.id)
                relay.read(relay.open("bob"))
            return super().write(piece)

    with pytest.raises(EcmsgError, match="incomplete"):
        bob.fetch_into(sent.id, SlowPipe())
    bob.fetch_into(sent.id, again := io.BytesIO())
    assert again.getvalue() == bytes(2**20 + 1)


def test_a_relay_that_goes_away_as_the_last_download_ends_is_only_away(
    relay, alice, bob, monkeypatch
):
    alice.send_file("bob", io.BytesIO(bytes(2**20 + 1)), name="lost")
    relay.chunk_files()[0].unlink()
    asked = []

    def cut_after_the_first_chunk(request, send):
        if any(isinstance(earlier, calls.GetChunks) for earlier in asked):
            raise RelayAway("cut")
        asked.append(request)
        return send()

    intercept(monkeypatch, cut_after_the_first_chunk)
    with pytest.raises(RelayAway):
        bob.fetch(out=relay.out)
