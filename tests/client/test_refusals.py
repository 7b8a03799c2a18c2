"""Each refusal of a call gives its own cause and next step, and the nearest good call works."""

import io
from datetime import timedelta

import pytest

from ecmsg.client import Account, CommandOutput
from ecmsg.errors import EcmsgError
from ecmsg.protocol import calls
from ecmsg.protocol.content import MAX_TIMER
from ecmsg.protocol.identity import MAX_RECIPIENTS
from ecmsg.protocol.invitation import MAX_GROUPS
from ecmsg.protocol.shares import MAX_DOWNLOADS
from tests.support.backfills import ALL


def refusal(call, *arguments, **options):
    with pytest.raises(EcmsgError) as caught:
        call(*arguments, **options)
    return f"{caught.value.code}: {caught.value}; {caught.value.hint}"


def names(count):
    return [f"n{number}" for number in range(count)]


def stream(contents=b"contents"):
    return io.BytesIO(contents)


def test_an_argument_of_the_wrong_type_gets_the_advice_that_fits(alice, bob):
    message = alice.send("bob", "hello")
    for words, call, *arguments in [
        ("decode it", alice.send, "bob", b"text"),
        ("see help(Account.send)", alice.send, "bob", 5),
        ("see help(Account.send)", alice.send, b"bob", "text"),
        ("once for each name", alice.send, ["bob"], "text"),
        ("see help(Account.send)", alice.send, "bob", ["text"]),
        ("give its .id", alice.delete, message),
        ("see help(Account.delete)", alice.delete, 5),
        ("see help(Account.block)", alice.block, message),
        (".total_seconds()", alice.set_timer, "bob", timedelta(1)),
        ("a list is needed", alice.send_many, "bob", "text"),
        ("neither a path nor a stream", alice.fetch_into, "00", b"path"),
        ("not a binary stream", alice.fetch_into, "00", io.StringIO()),
        ("not a binary stream", alice.fetch_into, "00", object()),
    ]:
        assert words in refusal(call, *arguments)


def test_what_cannot_be_sent_leaves_no_message(alice, bob):
    for key in "", "k" * 1001, "a\nb":
        assert "the id is empty" in refusal(alice.send, "bob", "text", id=key)
    for ids in "ab", ["a"]:
        assert "fewer ids" in refusal(alice.send_many, "bob", ["a", "b"], ids=ids)
    for command in " ", "echo \0":
        assert "command is empty" in refusal(
            alice.send_file, "bob", CommandOutput(command), name="a"
        )
    assert "path is empty" in refusal(alice.send_file, "bob", "")
    assert "exactly one file" in refusal(alice.send_files, "bob", [stream(), stream()], name="a")
    assert "not a str" in refusal(alice.send_file, "bob", stream(), exclude=iter([5]))
    assert "below 1" in refusal(alice.receive, count=0)
    assert alice.history() == []
    assert alice.send("bob", "text", id="k" * 1000).status == "sent"


def test_a_group_named_without_its_plus_is_pointed_out(alice, bob, tmp_path):
    alice.create_group("team", ["bob"])
    for call in (
        lambda name: alice.send(name, "text"),
        lambda name: alice.export(name, out=tmp_path / "export"),
        lambda name: alice.backfill("bob", conversation=name),
        alice.forget,
    ):
        assert "write +team" in refusal(call, "team")
        assert "write +" not in refusal(call, "nobody")


def test_a_change_must_fit_its_message(relay, alice, bob):
    file = alice.send_file("bob", stream(), name="a.txt")
    alice.set_timer("bob", 60)
    [notice] = [message for message in alice.history() if message.kind == "notice"]
    for words, call, *arguments in [
        ("a file cannot be edited", alice.edit, file.id, "text"),
        ("not_an_emoji", alice.react, file.id, "yes"),
        ("not_an_emoji", alice.react, file.id, ""),
        ("unknown_id", alice.react, notice.id, "👍"),
        ("unknown_id", alice.forward, notice.id, "bob"),
        ("unknown_id", lambda: alice.send("bob", "text", reply=notice.id)),
        *(("unknown_id", alice.pin, typed) for typed in ("", "%", "zz")),
        ("bob wrote", alice.delete, bob.send("alice", "mine").id),
        ("less than no time", alice.mute, "bob", -1),
        ("less than no time", alice.mute, "bob", float("nan")),
    ]:
        assert words in refusal(call, *arguments)
    alice.delete(file.id)
    assert "was deleted" in refusal(alice.retry, file.id)


def test_an_id_that_fits_several_things_picks_none(alice, bob):
    def twice_begun(make):
        begun = set()
        while (start := make().id[0]) not in begun:
            begun.add(start)
        return start

    start = twice_begun(lambda: alice.send("bob", "text", flush=False))
    assert "several ids" in refusal(alice.delete, start)
    assert "several ids" in refusal(alice.revoke_share, twice_begun(lambda: alice.share("text")))
    assert "several ids" in refusal(alice.revoke_request, twice_begun(alice.request))
    start = twice_begun(lambda: alice.invite()[0])
    assert "several invitations have" in refusal(alice.revoke_invite, start)
    for revoke, noun in [
        (alice.revoke_share, "share"),
        (alice.revoke_request, "request"),
        (alice.revoke_invite, "invitation"),
    ]:
        assert f"no {noun} has" in refusal(revoke, "0" * 12)
        assert f"that is no {noun}'s id" in refusal(revoke, "secret")


def test_the_limits_of_shares_requests_tokens_and_invitations(alice, bob):
    for downloads in 0, 1.5, MAX_DOWNLOADS + 1:
        assert "between 1 and" in refusal(alice.share, "text", downloads=downloads)
    assert "either one text" in refusal(alice.share)
    assert "either one text" in refusal(alice.share, "text", file=stream(), name="a")
    for seconds in 0.5, MAX_TIMER + 1:
        assert "ten years" in refusal(alice.request, expires=seconds)
    assert "at least a byte" in refusal(alice.request, max_size=0)
    for to in [], names(MAX_RECIPIENTS + 1):
        assert "between 1 and" in refusal(alice.create_token, "ci", to)
    for name in "x" * 27, "ci.":
        assert "invalid_name" in refusal(alice.create_token, name, ["bob"])
    assert "at most" in refusal(alice.invite, names(calls.MAX_BATCH + 1))
    assert "at most" in refusal(alice.invite, groups=names(MAX_GROUPS + 1))
    assert alice.shares() == alice.requests() == alice.tokens() == alice.invites() == []

    assert alice.share("text", downloads=MAX_DOWNLOADS, expires=1).state == "active"
    code = alice.request(max_size=1, expires=MAX_TIMER).code
    assert "too_large" in refusal(Account.put, code, "ab")
    token = alice.create_token("x" * 26, ["bob"], expires=60)
    assert token.expires - token.created == timedelta(minutes=1)


def test_only_a_taken_name_gets_the_hint_to_choose_another_for_a_token(relay, alice):
    relay.register("alice.ci")
    assert "somebody else has that name" in refusal(alice.create_token, "ci", ["alice"])
    alice.create_token("cron", ["alice"])
    assert "token revoke" in refusal(alice.create_token, "cron", ["alice"])


def test_an_account_is_not_its_own_contact(alice, bob):
    for call in alice.contact, alice.block, alice.trust:
        assert "alice is this account" in refusal(call, "alice")
    for number in "1" * 59, "1" * 61, "x" * 60:
        assert "has 60 digits" in refusal(alice.verify, "bob", number)


@pytest.mark.slow
def test_a_device_is_removed_by_its_label_or_enough_of_its_id(relay, alice):
    relay.link(alice, "laptop")
    relay.link(alice, "LAPTOP")
    first, one, other = alice.devices()
    assert "several devices have" in refusal(alice.remove_device, "laptop")
    assert "no device has" in refusal(alice.remove_device, one.id[:3])
    assert "cannot remove itself" in refusal(alice.remove_device, first.id)
    assert (alice.remove_device(one.id[:8]), alice.devices()) == (one, [first, other])


def test_a_groups_name_is_not_taken_twice(alice, bob):
    for name in "team", "other":
        alice.create_group(name, ["bob"])
    assert "have a group named +team" in refusal(alice.create_group, "team", [])
    assert "have a group named +team" in refusal(alice.rename_group, "other", "team")
    before = alice.groups()
    assert alice.rename_group("team", "team") == alice.remove_members("team", [])
    assert alice.add_member("team", "alice", history=ALL) in before
    assert alice.groups() == before


def test_leaving_twice_is_harmless_and_a_forgotten_group_is_gone(relay, alice, bob):
    alice.create_group("team", ["bob"])
    bob.sync()
    left = bob.remove_member("team", "bob")
    assert (left.joined, bob.leave_group("team")) == (False, left)
    assert "ask alice" in refusal(bob.add_member, "team", "alice")
    bob.forget("+team")
    assert "group list" in refusal(bob.leave_group, "team")
    assert bob.groups() == []


def test_a_newcomer_is_told_whom_their_groups_wait_for(relay, alice):
    alice.create_group("team", [])
    dave = relay.join(alice.invite(["dave"], groups=["team"])[0].code, "dave")
    assert "alice invited you" in refusal(dave.send, "+team", "hello")


def test_a_backfill_needs_a_holder_who_is_known_and_not_blocked(relay, alice, bob, acquainted):
    assert [each.sent for each in alice.backfill("bob", conversation="bob")] == [True]
    relay.stop()
    assert [each.sent for each in alice.backfill("bob")] == [False]
    assert "nobody named dave" in refusal(alice.backfill, "dave")
    assert "not known yet" in refusal(alice.create_group, "team", ["dave"])
    alice.block("bob")
    assert "you have blocked bob" in refusal(alice.backfill, "bob")


def test_a_backup_needs_a_passphrase_and_takes_no_folders_place(alice, tmp_path):
    assert "is not a backup" in refusal(alice.backup, tmp_path, "correct horse", overwrite=True)
    assert "has no passphrase" in refusal(alice.remember_passphrase, "correct horse")
    assert alice.temporary_passphrase() is None


def test_a_borrowed_passphrase_cannot_change_the_accounts_own(relay):
    owner = relay.register("dave", passphrase="correct horse")
    borrower = relay.open("dave", passphrase=owner.temporary_passphrase())
    assert "a temporary passphrase cannot" in refusal(borrower.set_passphrase, "another one")
    assert "a temporary passphrase cannot" in refusal(borrower.remember_passphrase, "correct horse")


def test_a_share_that_does_not_fit_its_target_is_not_used_up(alice, tmp_path):
    (folder := tmp_path / "folder").mkdir()
    (file := folder / "a").write_bytes(b"12345")
    of_folder, of_file = (alice.share(file=path).code for path in (folder, file))
    assert "is a folder" in refusal(Account.get, of_folder, out=io.BytesIO())
    assert "over_max_size" in refusal(Account.get, of_file, out=io.BytesIO(), max_size=4)
    assert "is a file" in refusal(Account.get, of_file, out=file)
    assert [share.fetched for share in alice.shares()] == [0, 0]
    Account.get(of_file, out=(sink := io.BytesIO()), max_size=5)
    Account.get(alice.share("text").code, out=sink)
    assert sink.getvalue() == b"12345text"


def test_a_file_that_is_not_here_says_where_it_may_be(relay, alice, bob, tmp_path):
    (path := tmp_path / "a.txt").write_text("contents")
    sent = alice.send_file("bob", path)
    bob.sync()
    assert "not downloaded yet" in refusal(bob.forward, sent.id, "alice")
    bob.fetch_into(sent.id, io.BytesIO())
    assert "with alice; ask them to run: ecmsg backfill bob --in bob " in refusal(
        bob.fetch, sent.id
    )
    assert "no waiting file" in refusal(alice.fetch, sent.id)
    path.unlink()
    assert "it was moved" in refusal(alice.forward, sent.id, "bob")

    alice.create_group("team", ["bob"])
    sent = alice.send_file("+team", stream(), name="b.txt")
    assert "those whom you sent it" in refusal(alice.fetch, sent.id)
    assert "--in +team" in refusal(alice.fetch, sent.id)
    alice.delete(sent.id)
    timed = alice.send_file("bob", stream(), name="c.txt", expire=60)
    for message in sent, timed, alice.send("bob", "text"):
        assert "no waiting file" in refusal(alice.fetch_into, message.id, io.BytesIO())


def test_a_folder_is_not_fetched_into_a_stream_before_or_after_it_is_saved(
    relay, alice, bob, tmp_path
):
    (folder := tmp_path / "folder").mkdir()
    sent = alice.send_file("bob", folder)
    for _ in range(2):
        assert "is a folder" in refusal(bob.fetch_into, sent.id, io.BytesIO())
        relay.read(bob)


def test_unregistering_lists_ten_of_the_messages_that_would_be_lost(relay, alice):
    for count, has_more in (10, False), (1, True):
        for _ in range(count):
            alice.send("nobody", "text", flush=False)
        words = refusal(alice.unregister, local=True)
        assert (words.count("to nobody"), "and more" in words) == (10, has_more)


def test_a_code_is_not_used_with_a_blocked_inviter_or_a_taken_name(relay, alice, bob):
    def join(code, home, **options):
        return refusal(relay.join, code, home, **options)

    [named], [for_any] = alice.invite(["bob"]), alice.invite()
    assert "if that account is yours" in join(named.code, "new")
    assert "choose another with --name" in join(for_any.code, "new", name="bob")
    assert Account.entries(relay.folder / "new") == []
    bob.block("alice")
    assert "you have blocked alice" in join(named.code, "bob")
    assert relay.join(for_any.code, "bob", name="robert").name == "robert"
    assert [each.id for each in alice.invites()] == [named.id]


def test_a_weak_inviter_needs_consent(relay):
    [invitation] = relay.register("weak", curve="P-192").invite(["dave"])
    assert "--allow-weak-curve" in refusal(relay.join, invitation.code, "dave")
    options = {"home": relay.folder / "dave", "clock": relay.clock, "allow_weak_curve": True}
    with Account.join(invitation.code, **options) as dave:
        assert dave.contact("weak").trust == "verified"
