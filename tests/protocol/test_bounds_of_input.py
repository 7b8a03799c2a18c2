"""Input at the edge of what a format allows."""

import io

import pytest
from msgspec.structs import replace

from ecmsg.curves import PrivateKey, get_curve
from ecmsg.errors import InvalidInput, Malformed
from ecmsg.protocol import backup, invitation, signing
from ecmsg.protocol.address import Address
from ecmsg.protocol.amendments import is_emoji
from ecmsg.protocol.content import check_text
from ecmsg.protocol.identity import Card, Grant, Profile, new_device
from ecmsg.protocol.invitation import InvitationCode, IssuedInvitation, Ruling
from ecmsg.protocol.vault import Vault
from tests.protocol.team import BOB, CAROL


def test_an_address_with_no_pin_is_written_without_one():
    assert str(Address.parse("relay.example:9")) == "ecmsg://relay.example:9"


def test_an_overlong_address_is_not_parsed():
    with pytest.raises(InvalidInput):
        Address.parse("a." * 2000 + "example")


@pytest.mark.parametrize("host", ["UPPER.example", "two words", "a/b"])
def test_a_code_holds_only_a_host_that_an_address_could_have(host):
    code = InvitationCode("relay.example", 9, bytes(32), "bob", bytes(32), bytes(16), None, ())
    assert InvitationCode.parse(code.export()) == code
    with pytest.raises(InvalidInput):
        InvitationCode.parse(replace(code, host=host).export())


@pytest.mark.parametrize(
    ("text", "is_one"),
    [
        ("\U0001faff", True),
        ("‼\ufe0f", True),
        ("‼", False),
        ("\u202e\ufe0f", False),
        ("+", False),
        ("\u200d", False),
        ("👍" * 16, True),
        ("👍" * 17, False),
    ],
)
def test_what_counts_as_an_emoji(text, is_one):
    assert is_emoji(text) is is_one


def test_a_text_and_a_passphrase_are_not_bytes():
    with pytest.raises(InvalidInput, match="not a str"):
        check_text(b"text")
    with pytest.raises(InvalidInput):
        Vault.holding(bytes(32), b"correct horse")


def test_a_backup_with_no_passphrase_is_not_read():
    whole = b"".join(backup.pieces(None, backup.Identity(b"", b"", "relay"), []))
    with pytest.raises(Malformed, match="always encrypted"):
        backup.read(io.BytesIO(whole.removeprefix(backup.MAGIC)), None)


@pytest.mark.parametrize(
    ("name", "curve", "is_token"),
    [("bob.ci", "P-256", True), ("bob.ci", "Curve25519", False), ("bobby", "P-256", False)],
)
def test_a_token_has_its_owners_name_and_curve(name, curve, is_token):
    identity, key = PrivateKey.generate(get_curve("P-256")), PrivateKey.generate(get_curve(curve))
    owner = Card("bob", "P-256", identity.public_key.to_bytes())
    card = Card(name, curve, key.public_key.to_bytes())
    grant = Grant(owner, signing.sign(identity, "token", card.fingerprint).signature)
    profile = Profile.issue(name, key, 1, [new_device(key.curve, "token")[1]], grant)
    assert profile.token_owner() == (owner if is_token else None)


@pytest.mark.parametrize(
    ("changes", "used_by", "ruling"),
    [
        ({}, BOB, Ruling.SEAT),
        ({"name": None}, BOB, Ruling.SEAT),
        ({"name": "carol"}, BOB, Ruling.OTHER_NAME),
        ({}, None, Ruling.UNCONFIRMED),
        ({}, CAROL, Ruling.SECOND_USER),
        ({"joiner": CAROL.fingerprint}, BOB, Ruling.SECOND_USER),
        ({"joiner": BOB.fingerprint}, CAROL, Ruling.SEATED_BEFORE),
        ({"revoked": True}, BOB, Ruling.REVOKED),
    ],
)
def test_a_joiner_is_seated_only_if_the_relay_and_the_invitation_agree(changes, used_by, ruling):
    issued = replace(IssuedInvitation(bytes(6), bytes(16), "bob", 0, []), **changes)
    assert invitation.rule(issued, BOB, used_by and used_by.fingerprint) is ruling
