"""What had ended stays so when the relay is restored from an earlier backup."""

import shutil
from dataclasses import replace

import pytest

from ecmsg.client import Account
from ecmsg.errors import EcmsgError
from ecmsg.protocol.facts import ENDED
from ecmsg.server import backup, invitations
from ecmsg.server.storage import Location
from tests.support.world import DAY


def back_up(relay):
    backup.write(Location(relay.folder / "relay"), relay.folder / "relay.zip")


def restore(relay, **options):
    ended = backup.restore(
        Location(relay.folder / "restored"), relay.folder / "relay.zip", **options
    )
    relay.start(data="restored")
    return ended


def refusal(attempt, *arguments, **options):
    with pytest.raises(EcmsgError) as caught:
        attempt(*arguments, **options)
    return caught.value.code


def send(token, text="hello"):
    return Account.send_with_token(token, "bob", text)


@pytest.mark.slow
@pytest.mark.parametrize("who", ["revoker", "linked device", "restored device"])
def test_a_token_is_revoked_again_when_its_owner_logs_in(relay, alice, bob, who):
    laptop = relay.link(alice, "laptop") if who == "linked device" else None
    revoked, kept = (alice.create_token(name, ["bob"]).token for name in ("ci", "cron"))
    back_up(relay)
    alice.revoke_token("ci")
    alice.backup(file := relay.folder / "alice.backup", "correct horse")
    if laptop:
        laptop.sync()
    restore(relay)
    device = relay.restore(file, "new") if who == "restored device" else laptop or alice
    assert [token.name for token in device.tokens()] == ["cron"]
    assert refusal(send, revoked) == "token_revoked"
    send(kept)


def test_a_token_that_was_made_again_is_spared(relay, alice, bob):
    alice.create_token("ci", ["bob"])
    alice.revoke_token("ci")
    token = alice.create_token("ci", ["bob"]).token
    back_up(relay)
    restore(relay)
    alice.sync()
    send(token)
    assert relay.texts(bob) == ["hello"]


def test_discarded_mail_is_discarded_again(relay, alice, bob):
    send(alice.create_token("ci", ["bob"]).token, "from a thief")
    back_up(relay)
    alice.revoke_token("ci", discard=True)
    alice.revoke_token("ci")
    restore(relay)
    alice.sync()
    assert relay.texts(bob) == []


def test_a_share_that_may_be_used_up_ends_at_once(relay, alice):
    code = alice.share("once").code
    back_up(relay)
    assert Account.get(code).text == "once"
    assert restore(relay).shares == 1
    assert refusal(Account.get, code) == "share_unknown"
    assert list((relay.folder / "restored").rglob("*.blob")) == []


def test_a_move_keeps_shares_and_the_operators_invitations(relay, alice):
    code = alice.share("once").code
    invitations.create(relay.database, None, 2 * relay.clock())
    back_up(relay)
    assert restore(relay, moving=True) == (0, 0)
    assert Account.get(code).text == "once"
    assert len(invitations.unused(relay.database, relay.clock())) == 1


def test_revocations_also_hold_when_the_relays_folder_is_put_back(relay, alice, bob):
    share, token = alice.share("secret"), alice.create_token("ci", ["bob"]).token
    relay.stop()
    shutil.copytree(relay.folder / "relay", relay.folder / "copy")
    relay.start()
    alice.revoke_share(share.id)
    alice.revoke_token("ci")
    relay.start(data="copy")
    alice.users()
    assert refusal(Account.get, share.code) == "share_revoked"
    assert refusal(send, token) == "token_revoked"


def test_only_a_tokens_revocation_is_kept_for_ever(relay, alice):
    alice.revoke_share(alice.share("secret").id)
    alice.revoke_token(alice.create_token("ci", ["alice"]).name)
    assert len(alice._store.read().facts.subjects(ENDED)) == 2
    relay.clock.now += 100 * DAY
    alice.sync()
    assert len(alice._store.read().facts.subjects(ENDED)) == 1


@pytest.mark.slow
def test_invitations_end_again_when_the_inviter_logs_in(relay, alice):
    [used], [revoked], [unused] = (alice.invite() for _ in range(3))
    back_up(relay)
    relay.join(used.code, "ana", name="ana").close()
    alice.revoke_invite(revoked.id)
    restore(relay)
    alice.users()
    assert refusal(relay.join, used.code, "eve", name="eve") == "invitation_used"
    assert refusal(relay.join, revoked.code, "eve", name="eve") == "invitation_revoked"
    relay.join(used.code, "ana")
    relay.join(unused.code, "tom", name="tom")
    assert list(alice.users()) == ["alice", "ana", "tom"]


def test_the_operators_invitations_end_at_once(relay):
    invitation, ticket = invitations.create(relay.database, None, relay.clock() + DAY)
    back_up(relay)
    invitations.revoke(relay.database, invitation.id)
    assert restore(relay).invitations == 1
    relay.address = replace(relay.node.address, invite=ticket).with_invitation()
    assert refusal(relay.register, "eve") == "bad_invitation"


@pytest.mark.slow
def test_a_device_is_removed_again_when_its_owner_logs_in(relay, alice):
    laptop = relay.link(alice, "laptop")
    back_up(relay)
    alice.remove_device("laptop")
    restore(relay)
    alice.users()
    assert refusal(laptop.sync) == "device_removed"
