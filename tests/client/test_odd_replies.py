"""A relay whose replies are false, repeated or refused costs no mail, and is not asked for ever."""

import errno
import io
import shutil

import pytest
from msgspec.structs import replace

from ecmsg.client import Account, TokenSender, Warned
from ecmsg.errors import EcmsgError, Malformed, Refused, RelayAway, TryLater
from ecmsg.protocol import calls
from ecmsg.protocol.calls import Verdict
from tests.support.world import events, intercept


@pytest.fixture
def answering(monkeypatch):
    """Have `answer(request, send)` stand in for one kind of call. Gives the calls that it got."""

    def install(kind, answer):
        def hook(request, send):
            if not isinstance(request, kind):
                return send()
            seen.append(request)
            assert len(seen) < 50
            return answer(request, send)

        seen = []
        monkeypatch.undo()
        intercept(monkeypatch, hook)
        return seen

    return install


def refusing(code):
    def answer(request, send):
        raise Refused("no", code=code)

    return answer


def code_of(call, *arguments, **options):
    with pytest.raises(EcmsgError) as caught:
        call(*arguments, **options)
    return caught.value.code


def test_an_older_relay_is_waited_for(relay, alice, bob, answering):
    answering(calls.Hello, lambda _, send: replace(send(), version=calls.VERSION - 1))
    alice = relay.reopen(alice)
    assert (alice.send("bob", "text").status, code_of(alice.sync)) == ("queued", "relay_too_old")


def test_a_deposit_that_is_not_answered_in_full_stays_queued(
    relay, alice, bob, acquainted, answering, monkeypatch
):
    answering(calls.Deposit, lambda *_: calls.Verdicts([]))
    with pytest.raises(Malformed, match="does not fit"):
        alice.send("bob", "text")
    answering(calls.Deposit, refusing("rate_limited"))
    assert code_of(alice.sync) == "rate_limited"
    assert [(each.status, each.reasons) for each in alice.outbox()] == [("queued", {})]
    monkeypatch.undo()
    alice.sync()
    assert relay.texts(bob) == ["text"]


def test_a_false_card_behind_a_stale_verdict_is_not_used(alice, bob, acquainted, answering):
    answering(calls.Deposit, lambda *_: calls.Verdicts([Verdict.STALE], [b"junk"]))
    assert alice.send("bob", "text").reasons == {"bob": "stale"}
    assert events(alice.history()) == ["relay_tampered"]


def test_mail_that_the_relay_never_deletes_is_shown_once(relay, alice, bob, answering):
    alice.send("bob", "text")
    first = []

    def the_same_again(request, send):
        first.append(send())
        return replace(first[0], letters=first[0].letters[:1] * calls.MAX_BATCH)

    answering(calls.Fetch, the_same_again)
    with pytest.raises(RelayAway, match="keeps failing to delete"):
        bob.sync()
    assert [message.text for message in bob.history()] == ["text"]


@pytest.mark.parametrize("code", ["too_large", "storage_full", "rate_limited", "forbidden"])
def test_a_record_that_is_refused_is_written_later(relay, answering, monkeypatch, code):
    told = []
    alice = relay.register("alice", listener=told.append)
    writes = answering(calls.WriteRecord, refusing(code))
    if code == "forbidden":
        assert code_of(alice.block, "alice.ci") == code
    else:
        alice.block("alice.ci")
        assert [each.event for each in told if isinstance(each, Warned)] == ["record_behind"]
    assert len(writes) == 1
    monkeypatch.undo()
    assert not alice.status().record_behind


def test_a_full_disk_drops_only_blocked_mail_and_names_the_busiest(
    relay, alice, bob, carol, monkeypatch
):
    carol.send_many("bob", ["spam"] * 3)
    alice.send("bob", "text")
    usage = shutil.disk_usage

    def full_at_home(path):
        return usage(path)._replace(free=0) if "accounts" in str(path) else usage(path)

    monkeypatch.setattr(shutil, "disk_usage", full_at_home)
    with pytest.raises(TryLater, match="most of it is from carol") as caught:
        relay.read(bob)
    assert caught.value.hint.endswith("run: ecmsg block carol")
    assert bob.send("alice", "still goes").status == "sent"
    bob.block("carol")
    with pytest.raises(TryLater, match="most of it is from alice"):
        bob.sync()
    monkeypatch.undo()
    assert relay.texts(bob) == ["text"]


@pytest.mark.parametrize(
    ("room", "reason"), [("quota_room", "quota_exceeded"), ("disk_room", "storage_full")]
)
def test_a_file_with_no_room_at_the_relay_says_which_and_uploads_nothing(
    relay, alice, bob, answering, room, reason
):
    answering(calls.BeginBlob, lambda _, send: replace(send(), **{room: 0}))
    message = alice.send_file("bob", io.BytesIO(b"x"), name="a")
    assert (message.status, message.reasons, relay.chunk_files()) == ("queued", {"bob": reason}, [])


@pytest.mark.parametrize(
    ("kind", "code", "status"),
    [
        (calls.BeginBlob, "storage_full", "queued"),
        (calls.BeginBlob, "forbidden", "failed"),
        (calls.FinishBlob, "no_blob", "queued"),
    ],
)
def test_a_refused_upload_waits_only_if_the_trouble_may_pass(
    alice, bob, answering, kind, code, status
):
    answering(kind, refusing(code))
    [message] = alice.send_files("bob", [io.BytesIO(b"x")], name="a")
    assert (message.status, message.reasons) == (status, {"bob": code})


def test_a_download_that_is_refused_for_no_known_reason_keeps_waiting(relay, alice, bob, answering):
    alice.send_file("bob", io.BytesIO(b"x"), name="a")
    answering(calls.GetChunks, refusing("forbidden"))
    assert code_of(bob.fetch, out=relay.out) == "forbidden"
    assert len(bob.waiting_files()) == 1


def test_a_stream_that_fails_leaves_the_file_to_fetch_and_a_lost_file_says_so(
    relay, alice, bob, answering
):
    class Full(io.BytesIO):
        def write(self, data):
            raise OSError(errno.ENOSPC, "full")

    sent = alice.send_file("bob", io.BytesIO(b"x"), name="a")
    assert code_of(bob.fetch_into, sent.id, Full()) == "no_room"
    answering(calls.GetChunks, refusing("no_blob"))
    assert code_of(bob.fetch_into, sent.id, io.BytesIO()) == "file_gone"


def test_a_refusal_that_is_no_ending_is_not_tried_under_other_reservations(alice, answering):
    code = alice.share("text").code
    answering(calls.TakeShare, refusing("forbidden"))
    assert code_of(Account.get, code) == "forbidden"
    tries = answering(calls.OpenShare, refusing("shares_off"))
    assert (code_of(Account.get, code), len(tries)) == ("shares_off", 1)


def test_an_account_that_the_relay_will_not_delete_is_kept(relay, alice, answering):
    answering(calls.Unregister, refusing("forbidden"))
    assert code_of(alice.unregister) == "forbidden"
    assert [entry.name for entry in Account.entries(relay.folder / "alice")] == ["alice"]


def test_a_recovery_passes_on_a_refusal_that_is_not_about_its_code(relay, alice, answering):
    code = alice.recovery_code()
    answering(calls.Publish, refusing("registration_closed"))
    assert code_of(relay.recover, code, "new") == "registration_closed"


@pytest.fixture
def sender(relay, alice, bob, carol):
    alice.create_group("team", ["bob", "carol"])
    token = alice.create_token("ci", ["bob", "+team"]).token
    with TokenSender(token, clock=relay.clock) as sender:
        yield sender


def test_a_token_tells_a_false_reply_and_a_refused_login_from_its_own_end(sender, answering):
    answering(calls.Login, refusing("tokens_off"))
    assert code_of(sender.send, "bob", "text") == "tokens_off"
    answering(calls.Deposit, lambda *_: calls.Verdicts([]))
    assert code_of(sender.send, "bob", "text") == "relay_tampered"


@pytest.mark.parametrize(("code", "tries"), [("forbidden", 3), ("tokens_off", 1)])
def test_a_token_reads_its_group_again_only_so_often(sender, answering, code, tries):
    deposits = answering(calls.Deposit, refusing(code))
    assert (code_of(sender.send, "+team", "text"), len(deposits)) == (code, tries)


def test_a_tokens_member_lacks_only_the_mail_from_the_first_refusal_on(
    relay, bob, sender, answering
):
    def one_for_bob(request, send):
        bobs = [place for place, parcel in enumerate(request.parcels) if parcel.name == "bob"]
        verdicts = enumerate(send().verdicts)
        return calls.Verdicts([Verdict.FULL if n in bobs[1:] else each for n, each in verdicts])

    answering(calls.Deposit, one_for_bob)
    sent = sender.send_many("+team", ["one", "two", "three"])
    assert [each.reasons for each in sent] == [{}, *[{"bob": "mailbox_full"}] * 2]
    assert sender.send_many("+team", []) == []


@pytest.mark.parametrize("limit", [("MAX_BATCH", 1), ("BATCH_BYTES", 1)])
def test_a_tokens_second_try_sends_only_what_was_refused(
    relay, bob, sender, answering, monkeypatch, limit
):
    deposits = answering(
        calls.Deposit,
        lambda _, send: calls.Verdicts([Verdict.FULL]) if len(deposits) == 2 else send(),
    )
    with monkeypatch.context() as patch:
        patch.setattr(calls, *limit)
        sender.send_many("bob", ["one", "two", "three", "four"])
    assert {len(each.parcels) for each in deposits} == {1}
    assert sorted(relay.texts(bob)) == ["four", "one", "three", "two"]
    assert len(deposits) <= 6


def test_an_observer_sees_each_message_of_a_token_and_of_an_account_once(relay, bob):
    traces = []
    alice = relay.register("alice", observer=traces.append)
    sent = alice.send("bob", "text")
    got = bob.send("alice", "answer")
    alice.sync()
    token = alice.create_token("ci", ["bob"]).token
    [by_token] = Account.send_with_token(token, "bob", "text", observer=traces.append)
    assert [(trace.message_id, trace.outgoing) for trace in traces] == [
        *((sent.id, True), (got.id, False), (by_token.id, True))
    ]
    assert all(trace.steps for trace in traces)


@pytest.mark.parametrize("trouble", ["refused", "lost swap", "false chain"])
def test_an_audience_that_is_not_stored_is_told_of_and_tried_again(
    relay, alice, bob, sender, answering, monkeypatch, trouble
):
    if trouble == "false chain":
        answering(calls.ReadAudience, lambda _, send: replace(send(), links=[b"junk"]))
    elif trouble == "refused":
        answering(calls.ExtendAudience, refusing("storage_full"))
    else:
        answering(calls.ExtendAudience, lambda *_: calls.Extended(False))
    alice.remove_member("team", "bob")
    assert ("token_audience" in events(alice.history())) is (trouble != "false chain")
    monkeypatch.undo()
    (relay.reopen(alice) if trouble == "false chain" else alice).sync()
    assert list(sender.send("+team", "text").recipients) == ["alice", "carol"]


@pytest.mark.slow
@pytest.mark.parametrize(("waited", "texts"), [(3599, ["late"]), (3601, [])])
def test_a_relay_that_holds_back_a_removed_devices_mail_gains_only_an_hour(
    relay, alice, bob, waited, texts
):
    laptop = relay.link(alice, "laptop")
    laptop.send("bob", "early")
    relay.settle(alice, laptop, bob)
    relay.read(bob)
    laptop.send("bob", "late")
    late = relay.take(bob)
    alice.remove_device("laptop")
    relay.take(bob)
    bob.contact("alice")
    relay.clock.now += waited
    relay.put(bob, late)
    assert relay.texts(bob) == texts
