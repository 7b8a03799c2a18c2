"""Requests, from their making to their owner's store."""

import asyncio
import io
import os
import stat
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from msgspec.structs import replace

from ecmsg.client import Account, AsyncAccount, Progress
from ecmsg.client.actions import putting
from ecmsg.errors import EcmsgError, Refused, RelayAway
from ecmsg.protocol import calls
from ecmsg.protocol.content import Content, Kind
from ecmsg.protocol.requests import MAX_FILES, MAX_TEXT_SIZE, RequestCode
from ecmsg.server import backup
from ecmsg.server.storage import Location
from tests.client.test_tokens import failure
from tests.support.world import DAY, cut_at, database, events, flipped, intercept

MIB = 2**20


@pytest.fixture
def asked(alice):
    return alice.request()


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr("ecmsg.client.sync.flow.timeout", lambda: 0.05)


@pytest.fixture
def scan(tmp_path):
    (path := tmp_path / "scan.bin").write_bytes(os.urandom(4 * MIB + 5))
    return path


def piped(code, data=b"data", text=None, **options):
    return Account.put(code, text, files=[io.BytesIO(data)], name="piped", **options)


def states(account):
    return [request.state for request in account.requests()]


def notes_of(request):
    return list(Path(os.environ["XDG_STATE_HOME"]).glob(f".ecmsg-{request.id}*"))


def back_up(relay):
    backup.write(Location(relay.folder / "relay"), relay.folder / "relay.zip")


def restore(relay):
    relay.stop()
    backup.restore(Location(relay.folder / "restored"), relay.folder / "relay.zip")
    relay.start(data="restored")


def test_a_text_a_file_and_a_folder_arrive_as_from_nobody_known(relay, alice, asked, tmp_path):
    (folder := tmp_path / "tools").mkdir()
    for script in (folder / "inner.sh", tmp_path / "run.sh"):
        script.write_text("echo")
        script.chmod(0o755)
    sent = Account.put(asked.code, "for you", files=[tmp_path / "run.sh", folder])
    text, script, tree = got = relay.read(alice)
    assert [m.id for m in sent] == [m.id for m in got]
    assert {(m.request, m.verified, m.token_of, m.conversation) for m in got} == {
        (asked.id, False, None, f"request-{asked.id}")
    }
    assert (text.text, text.to_json()["request"]) == ("for you", asked.id)
    for path in (script.path, tree.path / "inner.sh"):
        assert path.read_text() == "echo"
        assert not path.stat().st_mode & stat.S_IXUSR
    alice.sync()
    assert (states(alice), alice.contacts(), relay.chunk_files()) == (["used"], [], [])
    assert not notes_of(asked)


@pytest.mark.slow
def test_it_cannot_be_answered_but_can_be_kept_muted_and_erased(relay, alice, asked, tmp_path):
    piped(asked.code, text="hello")
    text, file = relay.read(alice)
    for attempt in (
        lambda: alice.send(text.sender, "thanks"),
        lambda: alice.react(text.id, "👍"),
        lambda: alice.set_timer(text.sender, 60),
        lambda: alice.contact(text.sender),
        lambda: alice.create_token("ci", [text.sender]),
    ):
        assert failure(attempt).code == "one_way"
    alice.mute(text.sender)
    alice.forward(file.id, "alice")
    assert "(nobody known)" in alice.export(out=tmp_path / "export").page.read_text()
    alice.backup(tmp_path / "backup", "correct horse")
    laptop = relay.link(alice, "laptop")
    assert [m.request for m in laptop.history(text.sender)] == [asked.id] * 2
    restored = relay.restore(tmp_path / "backup", "restored")
    assert [m.request for m in restored.history(text.sender)] == [asked.id] * 2
    restored.forget(text.sender)
    assert [m for m in restored.history() if m.request] == []


def test_each_ending_has_its_own_error(relay, alice):
    used, revoked, expired, lost = (alice.request(expires=DAY) for _ in range(4))
    Account.put(used.code, "first")
    assert failure(alice.revoke_request, used.id).code == "request_used"
    assert alice.revoke_request(revoked.code).state == "revoked"
    relay.sql("DELETE FROM requests WHERE name = ?", f"request-{lost.id}")
    relay.clock.now += DAY
    mistyped = used.code[:-9] + ("b" if used.code[-9] == "a" else "a") + used.code[-8:]
    codes = [each.code for each in (used, revoked, expired, lost)]
    assert [failure(Account.put, code, "x").code for code in (*codes, mistyped)] == [
        *("request_used", "request_revoked", "request_expired", "request_unknown"),
        "invalid_request_code",
    ]
    assert "ecmsg get" in failure(Account.put, alice.share("text").code, "x").hint
    assert "ecmsg put" in failure(Account.get, used.code).hint
    assert sorted(states(alice)) == ["expired", "used"]
    assert relay.texts(alice) == ["first"]
    assert failure(alice.revoke_request, "nonsense").code == "unknown_id"


def test_what_is_refused_before_the_upload_uses_nothing_up(relay, alice, tmp_path):
    code = alice.request(max_size=3 * MIB).code
    (zeros := tmp_path / "zeros").write_bytes(bytes(2 * MIB))
    for wanted, error in (
        ({"files": [zeros, zeros]}, "too_large"),
        ({"files": [io.BytesIO(bytes(3 * MIB))], "name": "pipe", "text": "x"}, "too_large"),
        ({"files": [zeros] * (MAX_FILES + 1)}, "too_large"),
        ({"files": [io.BytesIO()], "name": "pipe"}, "empty_message"),
        ({"files": [tmp_path / "missing"]}, "unreadable_file"),
        ({}, "empty_message"),
    ):
        assert failure(Account.put, code, **wanted).code == error
    assert not relay.chunk_files()
    piped(code, data := os.urandom(3 * MIB))  # Its padding takes it over the limit.
    assert relay.read(alice)[0].path.read_bytes() == data


def test_the_owners_quota_bounds_it(relay, alice, asked, scan):
    relay.start("blob-quota=2M")
    error = failure(Account.put, asked.code, files=[scan])
    assert (error.code, "alice has too little room" in str(error)) == ("quota_exceeded", True)
    assert states(alice) == ["active"]


def test_a_long_text_goes_as_a_file(relay, alice, asked):
    Account.put(asked.code, text := "é" * MAX_TEXT_SIZE)
    [file] = relay.read(alice)
    assert (file.name, file.path.read_text("utf-8")) == ("message.txt", text)


@pytest.mark.slow
def test_the_largest_sending_to_eight_devices_is_one_deposit(relay, tmp_path):
    owner = relay.register("x" * 32, curve="P-521")
    devices = [owner, *(relay.link(owner, f"device{n}") for n in range(7))]
    paths = [tmp_path / str(n).ljust(255, "n") for n in range(MAX_FILES)]
    for path in paths:
        path.write_text("x")
    Account.put(owner.request().code, "t" * MAX_TEXT_SIZE, files=paths)
    for device in devices:
        assert len([m for m in relay.read(device, peek=True) if m.request]) == MAX_FILES + 1


def test_the_longest_name_and_a_weak_curve_will_do(relay):
    owner = relay.register("x" * 32, curve="P-192")
    Account.put(owner.request().code, "hello")
    assert relay.texts(owner) == ["hello"]


@pytest.mark.slow
def test_an_upload_goes_on_and_shows_its_progress(
    relay, alice, asked, scan, monkeypatch, impatient
):
    with monkeypatch.context() as patch:
        cut_at(patch, calls.PutChunks, 3)
        assert "again" in failure(Account.put, asked.code, "note", files=[scan]).hint
    assert (relay.read(alice), states(alice)) == ([], ["active"])
    passed, heard = cut_at(monkeypatch, calls.PutChunks), []
    Account.put(asked.code, "another note", files=[scan], listener=heard.append)
    assert passed == [3, 4]
    assert [e.done for e in heard if isinstance(e, Progress)][-1] == scan.stat().st_size
    text, file = relay.read(alice)
    assert (text.text, file.path.read_bytes()) == ("another note", scan.read_bytes())


@pytest.mark.slow
def test_an_upload_that_was_given_up_takes_no_room(relay, alice, scan, monkeypatch, impatient):
    code = alice.request(max_size=12 * MIB).code
    with monkeypatch.context() as patch:
        cut_at(patch, calls.PutChunks, 11)
        failure(piped, code, os.urandom(12 * MIB))
    piped(code, data := os.urandom(12 * MIB))
    assert len(relay.chunk_files()) == 1
    assert relay.read(alice)[0].path.read_bytes() == data


@pytest.mark.parametrize("again", ["at once", "later", "with another text"])
def test_a_lost_last_reply_sends_nothing_twice(relay, alice, asked, monkeypatch, again):
    def lose(request, send):
        reply = send()
        if isinstance(request, calls.Deposit):
            raise RelayAway("cut") if again == "at once" else KeyboardInterrupt
        return reply

    with monkeypatch.context() as patch:
        intercept(patch, lose)
        if again == "at once":
            sent = piped(asked.code, text="once")
        else:
            with pytest.raises(KeyboardInterrupt):
                piped(asked.code, text="once")
    if again == "with another text":
        assert failure(piped, asked.code, text="other").code == "request_used"
        assert relay.texts(alice) == ["once"]
    else:
        sent = piped(asked.code, text="once") if again == "later" else sent
        assert [m.id for m in relay.read(alice)] == [m.id for m in sent]
    assert failure(piped, asked.code, text="once").code == "request_used"
    assert not notes_of(asked)


@pytest.mark.parametrize("moment", [calls.PutChunks, calls.FinishBlob, calls.Deposit])
def test_of_two_at_once_one_wins(relay, alice, scan, monkeypatch, moment):
    code, rivals = alice.request(max_size=5 * MIB).code, ["rival"]

    def overtake(request, send):
        if isinstance(request, moment) and rivals:
            Account.put(code, rivals.pop(), files=[scan])
        return send()

    intercept(monkeypatch, overtake)
    assert failure(Account.put, code, "slow", files=[scan]).code == "request_used"
    assert len(relay.chunk_files()) == 1
    text, file = relay.read(alice)
    assert (text.text, file.path.read_bytes()) == ("rival", scan.read_bytes())


def test_a_revocation_in_the_middle_of_a_run_is_named(alice, asked, scan, monkeypatch):
    def midway(request, send):
        if isinstance(request, calls.PutChunks):
            alice.revoke_request(asked.id)
            raise Refused("it no longer holds the file", code="no_blob")
        return send()

    intercept(monkeypatch, midway)
    assert failure(Account.put, asked.code, files=[scan]).code == "request_revoked"


@pytest.mark.slow
def test_of_many_at_once_one_wins(relay, alice, asked):
    def attempt(number):
        try:
            return Account.put(asked.code, f"text {number}")[0].text
        except EcmsgError as error:
            return error.code

    with ThreadPoolExecutor(6) as pool:
        results = sorted(pool.map(attempt, range(6)))
    assert results == ["request_used"] * 5 + relay.texts(alice)


def test_a_sending_whose_files_were_pushed_out_uses_nothing_up(relay, alice, asked, monkeypatch):
    def push_out(request, send):
        if isinstance(request, calls.Deposit):
            relay.sql("DELETE FROM devices WHERE name = ?", f"request-{asked.id}")
            relay.sql("DELETE FROM blobs")
        return send()

    intercept(monkeypatch, push_out)
    assert failure(piped, asked.code).code == "request_busy"
    assert states(alice) == ["active"]


@pytest.mark.slow
def test_any_device_makes_one_and_each_reads_it(relay, alice):
    laptop = relay.link(alice, "laptop")
    for maker, reader in ((laptop, alice), (alice, laptop)):
        asked = maker.request()
        piped(asked.code, text="hello")
        relay.clock.now += 8 * DAY  # Only the relay judges the expiry.
        for device in (reader, maker):
            text, file = relay.read(device, after=0, conversation=f"request-{asked.id}")[:2]
            assert (text.text, file.path.read_bytes()) == ("hello", b"data")


@pytest.mark.parametrize("cause", ["expiry", "recovery"])
def test_its_owner_hears_of_a_sending_that_was_lost(relay, alice, asked, cause):
    piped(asked.code)
    if cause == "expiry":
        relay.clock.now += 31 * DAY
        relay.sweep()
    else:
        alice = relay.recover(alice.recovery_code(), "recovered")
    [notice] = (m for m in relay.read(alice) if m.event == "token_mail_lost")
    assert f"your request {asked.id}" in notice.text


def test_its_facts_are_forgotten_long_after_its_end(relay, alice, asked):
    def facts():
        return database(alice).column("SELECT setting FROM facts WHERE subject = ?", asked.id)

    Account.put(asked.code, "hello")
    for days, kept in ((8, 2), (61, 0)):
        relay.clock.now += days * DAY
        alice.sync()
        assert len(facts()) == kept


def test_a_recovered_account_knows_its_requests(relay, alice, asked):
    recovered = relay.recover(alice.recovery_code(), "recovered")
    Account.put(asked.code, "hello")
    assert relay.texts(recovered) == ["hello"]


@pytest.mark.slow
def test_a_removed_device_takes_the_open_requests_with_it(relay, alice):
    laptop = relay.link(alice, "laptop")
    used, unused = laptop.request(), laptop.request()
    piped(used.code)
    alice.remove_device("laptop")
    assert failure(Account.put, unused.code, "x").code == "request_revoked"
    assert [m.path.read_bytes() for m in relay.read(alice) if m.request] == [b"data"]


def test_no_code_is_given_that_another_device_could_not_read(relay, alice, monkeypatch):
    def refuse(request, send):
        if isinstance(request, calls.WriteRecord):
            raise Refused("full", code="storage_full")
        return send()

    with monkeypatch.context() as patch:
        intercept(patch, refuse)
        assert failure(alice.request).code == "record_behind"
    assert relay.reopen(alice).requests() == []


@pytest.mark.slow
def test_mail_of_an_unknown_request_waits_for_its_fact(relay, alice, monkeypatch):
    laptop = relay.link(alice, "laptop")
    relay.settle(alice, laptop)
    relay.read(laptop)
    Account.put(alice.request().code, "hello")

    def withhold(request, send):
        return calls.RecordPages([], False) if isinstance(request, calls.ReadRecord) else send()

    with monkeypatch.context() as patch:
        intercept(patch, withhold)
        got = relay.read(laptop)
    assert (events(got), len(got)) == (["request_unknown"], 1)
    assert relay.texts(laptop) == ["hello"]


def test_a_restored_relay_ends_them_again_once_their_owner_logs_in(relay, alice):
    used, revoked, unused = (alice.request() for _ in range(3))
    back_up(relay)
    Account.put(used.code, "first")
    assert relay.texts(alice) == ["first"]
    alice.revoke_request(revoked.id)
    restore(relay)
    alice.sync()
    assert failure(Account.put, used.code, "x").code == "request_used"
    assert failure(Account.put, revoked.code, "x").code == "request_revoked"
    Account.put(unused.code, "second")
    assert relay.texts(alice) == ["second"]


@pytest.mark.parametrize("ending", ["used", "revoked"])
def test_what_comes_before_that_waits_for_fetch(relay, alice, asked, ending):
    back_up(relay)
    if ending == "used":
        Account.put(asked.code, "first")
        relay.read(alice)
    else:
        alice.revoke_request(asked.id)
    restore(relay)
    piped(asked.code)
    alice.sync()
    got = [m for m in relay.read(alice) if m.request]
    assert (events(got), got[-1].path) == (["request_exceeded"], None)
    assert got[-1].reasons == {got[-1].sender: "unasked"}
    assert alice.fetch(got[-1].id, out=relay.out)[0].path.read_bytes() == b"data"


def test_the_reader_bounds_what_an_altered_client_sends(relay, alice, monkeypatch):
    asked, opening = alice.request(max_size=MIB), RequestCode.open
    monkeypatch.setattr(RequestCode, "open", lambda *a: replace(opening(*a), max_size=2**30))
    monkeypatch.setattr(putting, "Content", lambda *a, **k: Content(*a, **k, timer=1))
    piped(asked.code, bytes(8 * MIB))
    notice, file = relay.read(alice)
    assert (notice.event, file.path, file.timer) == ("request_exceeded", None, 0)


def test_a_request_sends_no_other_kind_of_content(relay, alice, asked, monkeypatch):
    def as_text(id_, kind, time, body, **fields):
        return Content(id_, Kind.TEXT, time, b"plain", **fields)

    monkeypatch.setattr(putting, "Content", as_text)
    Account.put(asked.code, "x")
    assert relay.read(alice) == []


def test_a_blocked_requests_files_are_freed(relay, alice, asked):
    alice.block(f"request-{asked.id}")
    piped(asked.code)
    assert relay.read(alice) == []
    alice.sync()
    assert not relay.chunk_files()


def test_a_relay_cannot_alter_the_terms(relay, asked):
    [(terms,)] = relay.sql("SELECT terms FROM requests")
    relay.sql("UPDATE requests SET terms = ?", flipped(terms, 40))
    assert failure(Account.put, asked.code, "x").code == "relay_tampered"


def test_the_async_twins(relay, alice):
    async def run():
        async with await AsyncAccount.open("alice", home=relay.home_of(alice)) as account:
            asked, other = await account.request(), await account.request()
            await AsyncAccount.put(asked.code, "hello")
            await account.revoke_request(other.id)
            assert asked.code not in repr(asked)
            return [each.state for each in await account.requests()]

    assert asyncio.run(run()) == ["used"]
