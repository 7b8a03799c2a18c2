"""A command that is repeated, retried or cut short does its job once, and leaves nothing behind."""

import io
import os
import threading

import pytest

from ecmsg.client import Account, Warned
from ecmsg.client.actions import exporting
from ecmsg.errors import EcmsgError, InvalidInput, RelayAway
from ecmsg.protocol import calls
from ecmsg.protocol.files import CHUNK_SIZE
from tests.client.test_refusals import refusal
from tests.support.contents import noise
from tests.support.world import DAY, cut_at, intercept


@pytest.fixture
def path(tmp_path):
    (path := tmp_path / "a.txt").write_text("contents")
    return path


@pytest.fixture
def told():
    return []


@pytest.fixture
def alice(relay, told):
    def listen(event):
        told.extend([event.text] if isinstance(event, Warned) else [])

    return relay.register("alice", listener=listen)


def lose_the_file(relay, alice, bob):
    for file in relay.chunk_files():
        file.unlink()
    bob.fetch(out=relay.out)
    alice.sync()


@pytest.mark.parametrize(
    ("contents", "goes"), [("contents", True), ("CONTENTS", False), ("", False)]
)
def test_a_lost_file_goes_again_only_with_the_contents_that_were_offered(
    relay, alice, bob, path, contents, goes
):
    sent = alice.send_file("bob", path)
    lose_the_file(relay, alice, bob)
    path.write_text(contents)
    os.utime(path, (1, 1))
    if goes:
        assert alice.retry(sent.id).id == sent.id
    else:
        assert "not_on_disk" in refusal(alice.retry, sent.id)
    assert [each.path.read_text() for each in bob.fetch(out=relay.out)] == [contents] * goes


def test_a_lost_stream_cannot_go_again_and_a_file_that_waits_need_not(relay, alice, bob):
    sent = alice.send_file("bob", io.BytesIO(b"x"), name="a")
    deposits = relay.deposits()
    assert (alice.retry(sent.id).status, relay.deposits()) == ("sent", deposits)
    lose_the_file(relay, alice, bob)
    assert "no_source" in refusal(alice.retry, sent.id)


def test_an_unfinished_upload_is_taken_over_only_by_the_same_command(
    relay, alice, bob, carol, path
):
    first = alice.send_file("bob", path, flush=False)
    assert alice.send_file("carol", path, flush=False).id != first.id
    assert alice.send_file("bob", path, flush=False, expire=60).id != first.id
    assert alice.send_file("bob", path).id == first.id
    assert alice.send_file("bob", path).id != first.id


def test_a_repeated_id_says_whether_it_had_the_same_file(alice, bob, path, told):
    alice.send_file("bob", path, id="key")
    assert (alice.send_file("bob", path, id="key", exclude=["x"]).repeat, told) == ("same", [])
    alice.send("bob", "text", id="text")
    assert alice.send_file("bob", path, id="text").repeat == "other"
    assert alice.send_file("bob", io.BytesIO(), name="a", id="key").repeat == "other"


def test_patterns_that_match_nothing_are_listed_up_to_ten(alice, bob, tmp_path, path, told):
    (folder := tmp_path / "folder").mkdir()
    (empty := tmp_path / "empty").write_text("# nothing\n")
    for count in 10, 11:
        alice.send_file("bob", folder, exclude=[f"p{number}" for number in range(count)])
    alice.send_file("bob", folder, exclude_from=[empty])
    alice.send_file("bob", folder, exclude_from=path)
    endings = "'p9'.", "'p9' and 1 more.", "holds no pattern.", "matches 'contents'."
    assert all(text.endswith(ending) for text, ending in zip(told, endings, strict=True))


def test_a_pipe_is_sent_as_what_comes_through_it(relay, alice, bob, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe", 0o755)
    writing = threading.Thread(target=pipe.write_text, args=["contents"], daemon=True)
    writing.start()
    alice.send_file("bob", pipe)
    [saved] = relay.read(bob)
    assert (saved.path.read_text(), os.access(saved.path, os.X_OK)) == ("contents", False)


def test_the_files_of_a_home_that_is_not_open_are_no_source(relay, alice, bob, tmp_path):
    (folder := tmp_path / "other" / "accounts" / "dave").mkdir(parents=True)
    (key := folder / "key").write_text("secret")
    assert alice.send_file("bob", key).status == "sent"
    (folder / "store.db").touch()
    assert "home_file" in refusal(alice.send_file, "bob", key)


@pytest.mark.parametrize("is_there", [False, True])
def test_an_export_that_fails_leaves_its_folder_as_it_was(
    alice, bob, path, tmp_path, monkeypatch, is_there
):
    def fail(*arguments):
        raise KeyboardInterrupt

    alice.delete(alice.send_file("bob", path).id)
    folder = tmp_path / "export"
    folder.mkdir() if is_there else None
    monkeypatch.setattr(exporting.page, "beginning", fail)
    with pytest.raises(KeyboardInterrupt):
        alice.export(out=folder)
    assert folder.exists() is is_there
    monkeypatch.undo()
    written = alice.export(out=folder)
    assert (written.messages, written.files, written.missing) == (1, 0, 0)
    assert "exists" in refusal(alice.export, out=path)


def test_a_download_that_moves_to_another_folder_leaves_nothing_in_the_first(
    relay, alice, bob, tmp_path, monkeypatch
):
    alice.send_file("bob", io.BytesIO(noise(2 * CHUNK_SIZE)), name="a")
    cut_at(monkeypatch, calls.GetChunks, 2)
    with pytest.raises(RelayAway):
        bob.fetch(out=tmp_path / "first")
    assert list((tmp_path / "first").iterdir())
    monkeypatch.undo()
    [saved] = bob.fetch(out=tmp_path / "second")
    assert (saved.size, list((tmp_path / "first").iterdir())) == (2 * CHUNK_SIZE, [])


def test_a_share_whose_reply_was_lost_and_that_has_ended_gives_no_code(
    relay, alice, path, monkeypatch
):
    def lose_the_reply(request, send):
        reply = send()
        if isinstance(request, calls.CreateShare):
            raise KeyboardInterrupt
        return reply

    intercept(monkeypatch, lose_the_reply)
    with pytest.raises(KeyboardInterrupt):
        alice.share(file=path, expires=60)
    monkeypatch.undo()
    relay.clock.now += 61
    assert "share_expired" in refusal(alice.share, file=path, expires=60)
    assert alice.share(file=path, expires=60).state == "active"


def test_a_used_share_does_not_blame_another_process(relay, alice):
    Account.get(code := alice.share("text").code)
    assert "somebody else has" in refusal(Account.get, code)


def test_the_relays_limit_on_a_file_is_not_taken_for_the_requests(relay, alice, path):
    relay.start("file-size=4")
    assert "that the relay takes" in refusal(Account.put, alice.request().code, files=[path])


def test_only_old_leftovers_of_transfers_are_removed(relay, alice):
    (spool := relay.folder / "alice" / "accounts" / "alice" / "spool").mkdir(exist_ok=True)
    for name in "old", "new":
        (spool / name).touch()
    os.utime(spool / "old", (1, 1))
    relay.clock.now += DAY
    alice.sync()
    assert [each.name for each in spool.iterdir()] == ["new"]


def test_invitations_are_listed_as_the_relay_knows_them_while_it_is_there(relay, alice):
    revoked, usable = alice.invite(["dave", "erin"])
    relay.sql("UPDATE invitations SET revoked = 1 WHERE id = ?", revoked.id)
    assert [each.id for each in alice.invites()] == [usable.id]
    relay.sql("DELETE FROM invitations")
    assert alice.invites() == []
    relay.stop()
    assert {each.id for each in alice.invites()} == {revoked.id, usable.id}


def test_a_code_that_this_device_never_had_is_revoked_only_if_it_is_ours_and_open(
    relay, alice, bob
):
    alice = relay.copy_home(alice, "copy")
    ended, usable = alice.invite(["dave", "erin"])
    alice.revoke_invite(ended.id)
    relay.sql("DELETE FROM record_pages")
    alice = relay.put_back(alice, "copy")
    for code in ended.code, bob.invite()[0].code:
        assert "no invitation has" in refusal(alice.revoke_invite, code)
    assert alice.revoke_invite(usable.code).id == usable.id


def test_a_departure_says_what_is_left_whether_or_not_the_relay_is_there(relay, alice, bob, carol):
    def departure(name):
        found = alice.remove_from_all_groups(name)
        return found.removed_from, found.left_to, found.on_relay

    dave = relay.register("dave")
    alice.create_group("ours", ["bob"])
    carol.create_group("theirs", ["alice", "bob"])
    alice.send(dave.name, "hello")
    assert departure("carol") == ((), {"theirs": ()}, True)
    for name in "bob", "dave":
        relay.remove(name)
    assert departure("bob") == (("ours",), {"theirs": ("carol",)}, False)
    assert departure("bob") == ((), {"theirs": ("carol",)}, False)
    assert departure("dave") == ((), {}, False)
    assert "nobody named erin" in refusal(departure, "erin")
    relay.stop()
    assert departure("erin") == ((), {}, None)


def test_a_recovery_code_is_for_the_account_that_is_named_unless_it_is_added(relay, alice):
    code = alice.recovery_code()
    relay.register("bob", home="alice")
    words = refusal(relay.recover, code, "alice", name="bob")
    assert "is for alice, and not for bob" in words
    assert relay.recover(code, "alice", name="bob", add=True).name == "alice"
    assert relay.recover(code, "empty", name="alice").name == "alice"


def test_an_account_that_is_there_is_not_registered_again(relay, alice):
    bare = f"ecmsg://127.0.0.1:{relay.port}"
    for address in None, relay.address, alice.relay, bare:
        with pytest.raises(EcmsgError) as caught:
            Account.register("alice", relay=address, home=relay.folder / "alice")
        assert caught.value.code == "account_exists"


def test_a_reader_that_is_closed_midway_marks_nothing_and_stops(relay, alice, bob):
    alice.send_many("bob", ["one", "two"])
    reader = bob.receive(out=relay.out, count=1)
    assert next(reader).text == "one"
    bob.interrupt()
    assert list(reader) == []
    assert relay.texts(relay.reopen(bob)) == ["one", "two"]


def test_a_reader_who_has_its_count_does_not_mind_that_the_relay_is_away(relay, alice, bob):
    alice.send_many("bob", ["one", "two"])
    bob.sync()
    relay.stop()
    assert relay.texts(bob, count=1) == ["one"]
    with pytest.raises(RelayAway):
        relay.texts(bob, count=2)


def test_only_a_reader_that_marks_mail_read_keeps_another_waiting(relay, alice, bob):
    alice.send("bob", "text")
    reader, others = bob.receive(out=relay.out), []
    next(reader)
    waiting = threading.Thread(target=lambda: others.append(relay.texts(bob)))
    peeking = threading.Thread(target=lambda: others.append(relay.texts(bob, peek=True)))
    waiting.start()
    peeking.start()
    peeking.join(30)
    list(reader)
    waiting.join()
    assert others == [["text"], []]


def test_a_link_code_ends_when_its_command_is_stopped(relay, alice):
    stop, codes = threading.Event(), []
    with pytest.raises(EcmsgError, match="expired"):
        alice.add_device(lambda code: (codes.append(code), stop.set()), stop=stop)
    for label in " ", "x" * 65, "a\tb":
        with pytest.raises(InvalidInput, match="a label is"):
            Account.link(codes[0], label=label, home=relay.folder / "laptop")
    assert "bad_link_code" in refusal(Account.link, codes[0], home=relay.folder / "laptop")


def test_a_curve_for_study_needs_consent_and_a_binary_one_is_refused(relay):
    options = {"relay": relay.address, "home": relay.folder / "dave"}
    assert "weak_curve" in refusal(Account.register, "dave", curve="P-192", **options)
    assert "study only" in refusal(Account.register, "dave", curve="B-283", **options)


def test_a_weak_contact_is_marked_and_gets_no_queued_mail(relay, alice):
    relay.register("weak", curve="P-192")
    alice.send("weak", "text", flush=False)
    alice.sync()
    contact = alice.contact("weak")
    assert (contact.trust, contact.post_quantum) == ("weak", False)
    assert [each.reasons for each in alice.outbox()] == [{"weak": "weak_curve"}]


def test_the_constructor_checks_its_types_too(relay):
    with pytest.raises(InvalidInput, match="`name` must be"):
        Account(5, home=relay.folder)
