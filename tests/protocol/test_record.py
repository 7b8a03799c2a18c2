import pytest
from msgspec.structs import replace

from ecmsg.curves import get_curve
from ecmsg.errors import InvalidInput
from ecmsg.protocol import calls, record, signing
from ecmsg.protocol.encoding import decode, encode
from ecmsg.protocol.handshake import LocalDevice
from ecmsg.protocol.identity import Profile, new_device, new_identity
from ecmsg.protocol.record import IDENTITY, Contents, Entry, Page
from ecmsg.protocol.signing import Signed

CONTENTS = Contents(7, [Entry("fact", b"pest is blocked")])


@pytest.fixture(scope="module", params=["Curve25519", "P-256"])
def account(request):
    """The identity key, and the first and the linked device."""
    curve = get_curve(request.param)
    (first, first_key, identity), (key, linked) = (
        new_identity("alice", curve),
        new_device(curve, "x"),
    )
    profile = Profile.issue("alice", identity, 2, [*first.devices.values(), linked])
    ids = list(profile.devices)
    return identity, LocalDevice(profile, ids[0], first_key), LocalDevice(profile, ids[1], key)


def test_a_page_opens_for_the_identity_key_and_the_devices_that_it_names(account):
    identity, first, linked = account
    page = Page.verify(record.seal(linked, [linked.id], None, CONTENTS), first.profile)
    assert (page.writer, page.previous) == (linked.id, None)
    assert page.open(IDENTITY, identity) == page.open(linked.id, linked.key) == CONTENTS
    for reader in IDENTITY, first.id, linked.id:
        with pytest.raises(InvalidInput):
            page.open(reader, first.key)


def test_a_page_shows_neither_its_entries_nor_their_size(account):
    _, first, _ = account
    sealed = record.seal(first, [first.id], None, CONTENTS)
    assert b"pest" not in sealed
    assert "pest" not in f"{CONTENTS!r} {CONTENTS.entries!r}"
    longer = Contents(7, [Entry("fact", bytes(900))])
    assert len(sealed) == len(record.seal(first, [first.id], None, longer))


def test_no_altered_or_foreign_page_is_taken(account):
    _, first, _ = account
    sealed = record.seal(first, [first.id], bytes(16), CONTENTS)
    for at in range(0, len(sealed), 61):
        with pytest.raises(InvalidInput):
            Page.verify(sealed[:at] + bytes([sealed[at] ^ 1]) + sealed[at + 1 :], first.profile)
    with pytest.raises(InvalidInput, match="another account's"):
        Page.verify(sealed, new_identity("alice", first.key.curve)[0])


def test_a_device_cannot_sign_anothers_page_as_its_own(account):
    identity, first, linked = account
    body = decode(decode(record.seal(first, [], None, CONTENTS), Signed).body, record._Body)
    stolen = replace(body, header=replace(body.header, writer=linked.id))
    page = Page.verify(encode(signing.sign(linked.key, "page", encode(stolen))), first.profile)
    with pytest.raises(InvalidInput):
        page.open(IDENTITY, identity)


def test_the_largest_page_leaves_room_for_more(account):
    _, first, _ = account
    entries = record.fitting([Entry("fact", bytes(1000))] * 4000)
    size = len(record.seal(first, first.profile.devices, None, Contents(0, entries)))
    assert size > record.MAX_PAGE_ENTRIES_SIZE
    assert calls.record_has_room(1, size, 2**19)
