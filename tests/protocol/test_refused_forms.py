"""Addresses, curves, backups, joins and tokens' mail at the edge of what is allowed."""

import io

import pytest
from msgspec.structs import replace

from ecmsg.errors import InvalidCurve, InvalidInput, WeakCurve
from ecmsg.protocol import backup, tokens
from ecmsg.protocol.address import Address
from ecmsg.protocol.amendments import is_emoji
from ecmsg.protocol.content import Content, Kind, check_text
from ecmsg.protocol.encoding import Malformed
from ecmsg.protocol.identity import Grant, account_curve
from ecmsg.protocol.invitation import IssuedInvitation, Ruling, rule
from ecmsg.protocol.snapshot import Snapshot
from ecmsg.protocol.vault import Vault
from tests.protocol.parties import Party


@pytest.fixture(scope="module")
def card():
    return Party("alice").me.profile.card


def test_an_address_without_a_pin_is_written_without_one():
    assert str(Address.parse("relay.example:7000")) == "ecmsg://relay.example:7000"


def test_an_overlong_address_is_refused_though_each_label_fits():
    with pytest.raises(InvalidInput, match="does not have the form"):
        Address.parse("a." * 300 + "example:7000")


def test_an_emoji_that_is_newer_than_this_python_is_one():
    assert is_emoji("\U0001fbff")


def test_a_weak_curve_needs_leave_and_a_study_curve_is_never_an_accounts():
    assert account_curve("P-192", allow_weak=True).name == "P-192"
    with pytest.raises(WeakCurve):
        account_curve("P-192", allow_weak=False)
    with pytest.raises(InvalidCurve, match="for study only"):
        account_curve("B-163", allow_weak=True)


def test_bytes_are_no_text_and_no_passphrase():
    with pytest.raises(InvalidInput, match="not a str"):
        check_text(b"hello")
    with pytest.raises(InvalidInput, match="no text"):
        Vault.holding(bytes(32), b"correct horse")


def test_a_backup_without_a_passphrase_is_refused():
    identity = backup.Identity(b"profile", b"scalar", "relay")
    file = io.BytesIO(b"".join(backup.pieces(None, identity, [Snapshot(last=True)])))
    file.seek(len(backup.MAGIC))
    with pytest.raises(Malformed, match="always encrypted"):
        backup.read(file, None)


def test_only_the_user_whom_the_relay_saw_first_is_seated(card):
    invitation = IssuedInvitation(bytes(6), bytes(16), None, 0, [])
    assert rule(invitation, card, card.fingerprint) is Ruling.SEAT
    assert rule(invitation, card, bytes(32)) is Ruling.SECOND_USER
    assert rule(invitation, card, None) is Ruling.UNCONFIRMED


def test_a_token_may_send_only_texts_and_files_and_only_to_its_groups(card):
    grant = Grant(card, bytes(64), [b"a" * 16], [])
    text = Content(bytes(16), Kind.TEXT, 0, b"", group=b"a" * 16)
    allowed = [kind for kind in Kind if tokens.allows(grant, replace(text, kind=kind), card)]
    assert allowed == [Kind.TEXT, Kind.FILE]
    assert not tokens.allows(grant, replace(text, group=b"b" * 16), card)
