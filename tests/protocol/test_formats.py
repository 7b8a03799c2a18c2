import io
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from ecmsg.curves import PrivateKey, get_curve
from ecmsg.errors import EcmsgError, InvalidInput, InvalidSignature, Malformed
from ecmsg.protocol import backup, files, symmetric
from ecmsg.protocol.address import Address, to_text
from ecmsg.protocol.encoding import decode, encode
from ecmsg.protocol.files import Entry, EntryKind
from ecmsg.protocol.identity import Profile, Removal, clean_name, safety_number
from ecmsg.protocol.linking import LinkCode
from ecmsg.protocol.roster import Role, Roster, Seat
from ecmsg.protocol.vault import Vault
from tests.protocol.parties import Party

KEY, PIN = bytes(range(32)), bytes(range(32, 64))


@pytest.mark.parametrize("typed", ["bob", "Bob", "@bob", " BOB\r\n"])
def test_names_as_typed(typed):
    assert clean_name(typed) == "bob"


@pytest.mark.parametrize("typed", ["", "a" * 33, ".bob", "bo b", "böb", "../x", "a\nb"])
def test_bad_names(typed):
    assert clean_name("a" * 32)
    with pytest.raises(InvalidInput):
        clean_name(typed)


def test_a_profile_must_be_signed_by_its_own_card():
    alice, bob = Party("alice").me.profile, Party("bob").me.profile
    assert Profile.verify(alice.encoded) == alice
    (card, device_list), (_, other_list) = decode(alice.encoded, list), decode(bob.encoded, list)
    with pytest.raises(InvalidSignature):
        Profile.verify(encode([card, other_list]))
    with pytest.raises(Malformed, match="another card"):
        Profile.verify(encode([["bob", *card[1:]], device_list]))
    with pytest.raises(Malformed, match="curve"):
        Profile.verify(encode([["alice", "B-283", card[2]], device_list]))


def test_the_safety_number_is_the_same_from_both_sides():
    number = safety_number(KEY, PIN)
    assert re.fullmatch(r"\d{5}( \d{5}){11}", number)
    assert number == safety_number(PIN, KEY) != safety_number(KEY, bytes(32))


@given(st.binary(max_size=5000))
def test_padding(data):
    padded = symmetric.pad(data)
    assert symmetric.unpad(padded) == data
    assert len(data) < len(padded) <= len(data) * 1.125 + 257


def _decoded(entries, extra=0):
    manifest = files.encode_manifest(entries)
    return files.decode_manifest(manifest[4:], len(manifest) + extra)


def test_manifests():
    file = Entry(0, b"f", EntryKind.FILE, 0, 0)
    assert len(_decoded([file] * files.MAX_ENTRIES)) == files.MAX_ENTRIES
    for entries, extra in (
        ([file] * (files.MAX_ENTRIES + 1), 0),
        ([file, Entry(1, b"under a file", EntryKind.FILE, 0, 0)], 0),
        ([Entry(1, b"under itself", EntryKind.FOLDER, 0, 0)], 0),
        ([Entry(0, b"a folder with bytes", EntryKind.FOLDER, 1, 0)], 1),
        ([Entry(0, b"a link", 3, 0, 0)], 0),
        ([file], 1),
    ):
        with pytest.raises(Malformed):
            _decoded(entries, extra)


@pytest.mark.parametrize("form", ["{}", " {}/\r\n", "<{}>", "\ufeff'{}'", "{}."])
@pytest.mark.parametrize("host", ["relay.example.org", "127.0.0.1", "::1"])
def test_addresses_as_pasted(form, host):
    address = Address(host, 7447, PIN, bytes(20))
    assert Address.parse(form.format(address.with_invitation().upper())) == address
    assert to_text(bytes(20)) not in f"{address} {address!r}"


@pytest.mark.parametrize(
    "typed",
    ["", "http://x", "x:0", "x:65536", "x:1/abc", f"x:1/{to_text(PIN)}/é", "a" * 64, "[x]:1"],
)
def test_bad_addresses(typed):
    with pytest.raises(InvalidInput, match="not a relay address"):
        Address.parse(typed)


def test_link_codes():
    code = LinkCode("::1", 7447, PIN, "alice", "P-256", KEY, bytes(16))
    text = code.export()
    assert LinkCode.parse(f"ecmsg link {text[:50].upper()}\n {text[50:]}") == code
    for typed in (text[:-8], text.replace(text[60], "a" if text[60] != "a" else "b")):
        with pytest.raises(InvalidInput, match="mistyped"):
            LinkCode.parse(typed)


seats = st.lists(
    st.builds(Seat, st.sampled_from("abc"), st.just(KEY), st.integers(1, 3), st.sampled_from(Role))
)


@given(seats, seats)
def test_rosters_merge_alike_in_any_order(one, other):
    roster = Roster(KEY, bytes(16), "team", [Seat("a", KEY, 1, Role.ADMIN)])
    assert roster.merged(one).merged(other) == roster.merged(other).merged(one).merged(other)


def test_a_profile_cannot_be_swollen():
    profile = decode(Party("alice").me.profile.encoded, list)
    with pytest.raises(Malformed, match="too large"):
        Profile.verify(encode([*profile, bytes(4096)]))


@pytest.mark.parametrize("padded", [bytes(256), b"text" + bytes(252)])
def test_padding_needs_its_end_mark(padded):
    with pytest.raises(Malformed, match="end mark"):
        symmetric.unpad(padded)


def test_a_profile_on_a_curve_for_study_is_refused():
    devices = list(Party("bob").me.profile.devices.values())
    profile = Profile.issue("bob", PrivateKey.generate(get_curve("B-163")), 1, devices)
    with pytest.raises(Malformed, match="accounts cannot use"):
        Profile.verify(profile.encoded)


def test_only_its_own_card_proves_the_removal_of_a_device():
    bob, forger = Party("bob"), Party("bob")
    before, others = bob.me.profile, list(forger.me.profile.devices.values())

    def removal(signer):
        return Removal(before.encoded, Profile.issue("bob", signer.identity, 2, others).encoded)

    assert removal(bob).verify(before.card) == {bob.me.id}
    for signer, card in (forger, before.card), (bob, forger.me.profile.card):
        with pytest.raises(Malformed):
            removal(signer).verify(card)


def test_a_vault_of_a_newer_release_is_not_opened():
    vault = Vault.holding(KEY, None)
    assert vault.key(None) == KEY
    with pytest.raises(EcmsgError, match="newer ecmsg"):
        replace(vault, version=vault.version + 1).key(None)


def test_a_backups_record_of_an_absurd_length_is_refused_unread():
    file = io.BytesIO((2**31).to_bytes(4) + b"and so on")
    with pytest.raises(Malformed):
        backup.read(file, "correct horse")
    assert file.tell() == 4
