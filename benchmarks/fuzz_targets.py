"""What `fuzz` feeds. Each target takes a scratch folder and gives its seeds and its decoder.

Mutation cannot pass a signature, a tag or a checksum, so targets also enter behind those: a
contact can sign and encrypt whatever it likes.
"""

import io
import os
import shutil
import struct
import time
from contextlib import suppress
from dataclasses import replace
from unittest import mock

from Crypto.IO import PEM
from cryptography.hazmat.primitives.kdf import argon2

from ecmsg import terminal_text
from ecmsg.cli.chat import rows
from ecmsg.cli.shared import render
from ecmsg.client import TokenSender
from ecmsg.client.actions import backups, enrolment
from ecmsg.client.files import page, placing, unpacking
from ecmsg.client.mail import transcript
from ecmsg.client.mail.arrival import Arrival
from ecmsg.client.mail.outgoing import queueing
from ecmsg.client.mail.people import trust
from ecmsg.client.mail.record import reading, writing
from ecmsg.client.mail.transit import applying, effects
from ecmsg.client.store import Home, Search
from ecmsg.curves import PRIME_CURVES, PrivateKey, get_curve, keyfiles, pem
from ecmsg.curves.keys import load_key
from ecmsg.curves.x25519 import X25519PrivateKey
from ecmsg.errors import EcmsgError, InvalidInput
from ecmsg.escaping import UNSAFE
from ecmsg.protocol import (
    calls,
    envelope,
    files,
    handshake,
    record,
    released,
    shares,
    signing,
    stream,
    symmetric,
)
from ecmsg.protocol import channel as rules
from ecmsg.protocol.address import Address
from ecmsg.protocol.amendments import Edit, Erasure, Original, Reaction, Read, Wanted
from ecmsg.protocol.audience import Chain, first_link
from ecmsg.protocol.backfill import DELETED, Disputed, Given, Outdated, Page
from ecmsg.protocol.content import Content, Kind, Outcome, Packet, Ref
from ecmsg.protocol.encoding import decode, encode, labelled
from ecmsg.protocol.facts import GROUP_NAME, MUTED_UNTIL, TIMER, of_invitation
from ecmsg.protocol.files import Entry, EntryKind, Offer
from ecmsg.protocol.handshake import LocalDevice
from ecmsg.protocol.identity import Profile, Removal, new_device, new_identity
from ecmsg.protocol.invitation import InvitationCode, IssuedInvitation, Join
from ecmsg.protocol.linking import LinkCode
from ecmsg.protocol.recovery import RecoveryCode
from ecmsg.protocol.requests import RequestCode, Sending, Terms
from ecmsg.protocol.roster import Role, Roster, Seat
from ecmsg.protocol.snapshot import Mark, PastMessage, Snapshot
from ecmsg.protocol.summary import Summary
from ecmsg.protocol.tokens import NamedGroup, Recipient, TokenCode
from ecmsg.protocol.vault import Vault
from ecmsg.protocol.vouching import Vouching
from ecmsg.proxies import Proxy
from ecmsg.transport import dialer, framing, listener, pyro

ID, KEY = bytes(range(16)), bytes(range(32))
ADDRESS = Address("127.0.0.1", 7447, KEY, bytes(20))
PASSPHRASE = "correct horse"


def _device(name, curve="Curve25519"):
    profile, key, _ = new_identity(name, get_curve(curve))
    return handshake.LocalDevice(profile, next(iter(profile.devices)), key)


def _account(folder):
    """Alice, who knows Bob and has a message from him. She has no relay."""
    home = Home(folder, time.time)
    with home.creating("alice", None) as tx:
        enrolment.install(tx, ADDRESS, *new_identity("alice", get_curve("Curve25519")))
        bob = trust.learn(tx, _device("bob").profile)
        hello = queueing.new_content(tx, Kind.TEXT, b"hi", to="alice")
        applying.accept(tx, Arrival(bob, b"", hello))
    return home.open("alice", None, None), bob


def _cheapen_argon2():
    real = argon2.Argon2id
    argon2.Argon2id = lambda **costs: real(**costs | {"iterations": 1, "memory_cost": 128})


def envelopes(folder):
    alice, bob = _device("alice"), _device("bob")
    prekey = handshake.OwnPrekey.generate(bob, last_resort=False)
    session = handshake.initiate(alice, bob.profile, bob.id, prekey.signed)
    wire = envelope.seal(alice, session, b"hello", 0)[1].wire

    def read(wire):
        opened = envelope.Envelope.from_bytes(wire).authenticate(alice.key.public_key)
        if offered := opened.header.handshake:
            sender = Profile.stored(offered.profile).card.fingerprint
            opened.open(handshake.respond(bob, sender, alice.id, prekey, offered), 0)

    def feed(data):
        with suppress(InvalidInput):
            read(data)
        read(encode(signing.sign(alice.key, "envelope", data)))

    return [wire, decode(wire, signing.Signed).body], feed


class _Undo(Exception):
    pass


def _contents(tx, bob):
    me = tx.card.fingerprint
    seats = [Seat("alice", me, 1, Role.MEMBER), Seat("bob", bob.fingerprint, 1, Role.ADMIN)]
    roster = Roster(bob.fingerprint, ID, "team", seats)
    [known] = tx.messages.refs([1])
    original, timer = Original(known.id, "text", 1, known), TIMER.fact(1, 60, scope="alice")
    summary = Summary(bob.profile.encoded, [(ID, ID)], [timer], loss=1)
    invitation = IssuedInvitation(ID[:6], ID, "bob", 9, [], KEY, revoked=True)
    named = GROUP_NAME.fact(1, "work", roster.topic)
    heading = ID, bob.fingerprint, "", "bob", "", False
    past = PastMessage(
        *heading, "text", 1, "received", False, "hi", marks=[Mark("reaction", "bob", 1, "👍")]
    )
    past_file = PastMessage(*heading, "file", 1, "received", False, name="a.txt", size=5)
    bodies = [
        (Kind.TEXT, b"hello"),
        (Kind.FILE, encode(Offer(ID, KEY, "a.txt", 5, KEY * 2, False, False))),
        (Kind.FACTS, encode([timer])),
        (Kind.ROSTER, encode(roster)),
        (Kind.LEAVE, b""),
        (Kind.JOIN, encode(Join(ID[:6], KEY))),
        (Kind.VOUCH, encode(Vouching([me, KEY]))),
        (Kind.SNAPSHOT, encode(Snapshot(facts=of_invitation(invitation)))),
        (Kind.PROFILE, bob.profile.encoded),
        (Kind.OUTCOME, encode(Outcome("bob", "delivered", [ID]))),
        (Kind.SUMMARY, encode(summary)),
        (Kind.EDIT, encode(Edit(original, 5, "hello, @alice"))),
        (Kind.DELETE, encode(original)),
        (Kind.REACTION, encode(Reaction(known, 5, "👍"))),
        (Kind.READ, encode(Read([known, Ref(me, ID)]))),
        (Kind.ERASURE, encode(Erasure([known], "bob", 5))),
        (
            Kind.SNAPSHOT,
            encode(Snapshot(facts=[MUTED_UNTIL.fact(1, 9, "bob"), named])),
        ),
        (Kind.SNAPSHOT, encode({"blocks": [("bob", True)], "decided": [1]})),  # As released.
        (Kind.BACKFILL, encode(Page([past, past], last=True))),
        (Kind.BACKFILL, encode(Page([past_file], Offer(ID, KEY, "a.txt", 5, KEY, False, False)))),
        (Kind.GIVEN, encode(Given("bob", bob.fingerprint, 5))),
        (Kind.GIVEN, encode(Given("bob", bob.fingerprint, messages=[(known.id, 0)]))),
        (Kind.OUTDATED, encode(Outdated([(ID, 5), (known.id, DELETED)]))),
        (Kind.EDIT, encode(Edit(original, 6, "sealed", ID).sealed(ID))),
        (Kind.RETURNED, encode(Edit(original, 6, "returned", ID))),
        (Kind.WANTED, encode(Wanted([known]))),
        (Kind.DISPUTED, encode(Disputed([(known.id, KEY)]))),
        (Kind.VOID, b""),
        *((Kind.SNAPSHOT, encode(page)) for page in transcript.for_backup(tx)),
    ]
    for kind, body in bodies:
        yield Content(ID, kind, 1, body, to="alice", timer=60, reply=known)
        yield Content(ID, kind, 1, body, group=roster.id, epoch=1)


def packets(folder):
    """Into a real store, from a contact and from an own device, and out again as it is shown."""
    store, bob = _account(folder)

    def take(tx, packet, device):
        channel = tx.channels.get(device)
        effects.carry_out(tx, channel, *rules.received(channel.state, packet, ID, False, {}))
        for _, encoded in packet.contents:
            with suppress(InvalidInput):
                content = released.decode_content(encoded)
                applying.accept(tx, Arrival(tx.peers.get(channel.peer), device, content))
        encode(rules.sending(channel.state, [], None, {}, tx.now)[1])
        tx.save()
        for message in tx.history.page(Search(), None, None, None):
            render.message_json(message)
            page.entry(message, None).encode()
            render.body_lines(message)

    def feed(data):
        packet = released.decode_packet(data)
        for device in (*bob.profile.devices, store.read().me.id):
            try:
                with suppress(_Undo), store.write(durable=False) as tx:
                    take(tx, packet, device)
                    raise _Undo
            except EcmsgError as error:
                raise AssertionError("this would block the mailbox or the history") from error

    seeds = [Packet([(1, encode(content))]) for content in _contents(store.read(), bob)]
    seeds.append(Packet([], 3, 2, [ID], [ID], [(1, 2)], [ID]))
    return list(map(encode, seeds)), feed


def backfills(folder):
    """Several in a row from a group's admin, so that each meets what the last has stored."""
    store, bob = _account(folder)
    seeds = list(_contents(store.read(), bob))
    roster = next(content for content in seeds if content.kind == Kind.ROSTER and content.group)
    kinds = Kind.BACKFILL, Kind.GIVEN, Kind.OUTDATED
    bodies = [(kinds.index(c.kind), c.body) for c in seeds if c.kind in kinds and c.group]

    def feed(data):
        given = decode(data, list[tuple[int, bytes]])
        contents = [
            Content(number.to_bytes(16), kinds[kind % 3], 1, body, group=roster.group, epoch=1)
            for number, (kind, body) in enumerate(given, 1)
        ]
        try:
            with suppress(_Undo), store.write(durable=False) as tx:
                for content in (roster, *contents):
                    applying.accept(tx, Arrival(tx.peers.get(bob.fingerprint), b"", content))
                for message in tx.history.page(Search("+team"), None, None, None):
                    if message.kind != "notice" and (message.unread or not message.backfilled_by):
                        raise AssertionError("a backfilled message passes for a true one")
                    render.message_lines(message)
                    page.entry(message, None).encode()
                raise _Undo
        except EcmsgError as error:
            raise AssertionError("this would block the mailbox or the history") from error

    return [encode([one, other]) for one in bodies for other in bodies], feed


def record_pages(folder):
    """Into a real store: as the relay gives a page, as a device signs one, and as its entries."""
    store, bob = _account(folder)
    me = store.read().me

    def seal(entries):
        return record.seal(me, [me.id], None, record.Contents(1, entries))

    def feed(data):
        pages = [data, encode(signing.sign(me.key, "page", data))]
        with suppress(InvalidInput):
            pages.append(seal([record.Entry(kind, data) for kind in record.EntryKind]))
        for replaced_list in None, 0:
            try:
                with suppress(_Undo), store.write(durable=False) as tx:
                    tx.record.replaced_list = replaced_list
                    found = reading.open_pages(tx, calls.RecordPages(pages, from_start=True))
                    reading.take_before_mail(tx, found)
                    reading.take(tx, found)
                    writing.draft(tx, found.head)
                    raise _Undo
            except EcmsgError as error:
                raise AssertionError("this would block the mailbox") from error

    seats = [Seat("alice", me.profile.card.fingerprint, 1, Role.ADMIN)]
    entries = [
        *store.read().facts.changed_since(),
        TIMER.fact(1, 60, scope="bob"),
        record.KnownGroup("team", Roster(bob.fingerprint, ID, "team", seats), None),
        Removal(bob.profile.encoded, bob.profile.encoded),
    ]
    return [sealed := seal([]), decode(sealed, signing.Signed).body, *map(encode, entries)], feed


def profiles(folder):
    """And prekeys, which the profile's devices sign."""
    alice, bob = _device("alice"), _device("bob")

    def feed(data):
        with suppress(InvalidInput):
            signed = signing.sign(bob.key, "prekey", data)
            handshake.initiate(alice, bob.profile, bob.id, signed)
        with suppress(InvalidInput):
            Profile.verify(data)
        profile = Profile.stored(data)
        for device in profile.devices:
            profile.device_key(device)

    prekey = handshake.OwnPrekey.generate(bob, last_resort=False).signed.body
    return [prekey, *(_device("bob", curve).profile.encoded for curve in PRIME_CURVES)], feed


class _Recording:
    """Stands in for TLS to a peer that sends these bytes."""

    peer_certificate = b""

    def __init__(self, data):
        self.plain, self._data = self, io.BytesIO(data)

    def fill(self, view, readable):
        if self._data.readinto(view) < len(view):
            raise ConnectionError("the connection was closed")

    def _ignore(self, *arguments):
        return None

    send = shutdown = close = _ignore


def _frame(data, kind=pyro.message.MSG_RESULT, number=1):
    return pyro.message.Message(kind, data, pyro.SERIALIZER_ID, 0, number).to_bytes()


def _answered_with(answer):
    tls = _Recording(answer)
    dialled = tls, framing.VettedConnection(tls, pyro.message.MSG_RESULT, 60)
    with mock.patch.object(dialer, "_dial", lambda *_: dialled):
        return dialer.Connection("127.0.0.1", 1, None, calls.METHODS, 60)


_PULSE = _frame(b"", pyro.message.MSG_PING, 0)


def frames(folder):
    """A reply as the client reads it, with its header and without."""

    def feed(data):
        with suppress(EcmsgError):
            _answered_with(data).call(calls.Fetch())
        _answered_with(_frame(data)).call(calls.Fetch())

    mail = calls.Mail([calls.Letter(1, "bob", b"envelope")])
    replies = [encode((None, mail)), encode((pyro.Failure("rate_limited", "slow down"), None))]
    return [*replies, *map(_frame, replies), _PULSE + _frame(replies[0])], feed


def _with_checksums(data):
    """Mend the checksum of each header, so that a mutated one is read."""
    form, magic = pyro.message.Message.header_format, pyro.message.Message.checksum_magic
    mended, at = bytearray(data), data.find(b"PYRO")
    while 0 <= at <= len(data) - struct.calcsize(form):
        tag, *fields, reserved, _ = struct.unpack_from(form, data, at)
        struct.pack_into(form, mended, at, tag, *fields, reserved, (sum(fields) + magic) & 0xFFFF)
        at = data.find(b"PYRO", at + 1)
    return bytes(mended)


def runs(folder):
    """Raw chunks with their headers, as the relay reads them and as the client does."""
    longest = 64

    def check(chunks):
        for count, chunk in enumerate(chunks, 1):
            assert count <= framing.MAX_RUN and len(chunk) <= longest

    def feed(data):
        data = _with_checksums(data)
        run = listener.Run(framing.VettedConnection(_Recording(data), pyro.message.MSG_INVOKE, 60))
        run.allow()
        with suppress(EcmsgError):
            check(run.received(longest))
        with suppress(EcmsgError):  # A later call drops the run.
            connection = _answered_with(data)
            connection.ask_for_run(calls.GetChunks(ID, 0, 1), 0, memoryview(bytearray(longest)))
            connection.call(calls.Fetch())
        buffer = memoryview(bytearray(longest))
        check(_answered_with(data).ask_for_run(calls.GetChunks(ID, 0, 1), 0, buffer))

    chunk, end = _frame(KEY, framing.MSG_CHUNK, 0), _frame(b"", framing.MSG_CHUNK, 0)
    done = _frame(encode((None, calls.Done())))
    return [chunk * framing.MAX_RUN + end, chunk * framing.MAX_RUN + done, _PULSE + done], feed


def _sized(size, plaintext):
    return size.to_bytes(3) + plaintext


def _unpack(offer, boxes):
    unpacker, produced = released.unpacker(offer, stream.Place()), 0
    for box in boxes:
        for block in unpacker.take(box):
            produced += len(block)
            assert len(block) <= stream.BLOCK_SIZE and produced <= offer.size
        if unpacker.is_complete:
            assert produced == offer.size
            return


def streams(folder):
    """An offer's size in three bytes, then a stream, which is sealed as it is and with padding."""

    def feed(data):
        offer = Offer(ID, KEY, "a", int.from_bytes(data[:3]), KEY, False, False, framed=True)
        for plaintext in (data[3:], data[3:].ljust(stream.padded(len(data[3:])), b"\0")):
            with suppress(EcmsgError):
                _unpack(offer, stream.sealed(KEY, [plaintext]))

    def seed(data):
        frames = b"".join(stream.packed(stream.cut([data], stream.BLOCK_SIZE), compress=True))
        return _sized(len(data), frames.rstrip(b"\0"))

    return list(map(seed, (b"", b"short", b"some words " * 7000, b"ab" * 2**20 + b"end"))), feed


def released_blobs(folder):
    """The same for a blob from before 2.0: a size, then its last chunk, after any whole one."""

    def sealed(index, plaintext, last):
        return symmetric.encrypt(
            KEY, plaintext, labelled("chunk", index.to_bytes(8), bytes([last]))
        )

    whole = sealed(0, bytes(files.CHUNK_SIZE), False)

    def feed(data):
        offer = Offer(ID, KEY, "a", int.from_bytes(data[:3]), KEY * 2, False, False)
        before = [whole] if offer.size >= files.CHUNK_SIZE else []
        _unpack(offer, [*before, sealed(len(before), data[3:], offer.size < 2 * files.CHUNK_SIZE)])

    return [_sized(size, symmetric.pad(b"end")) for size in (3, files.CHUNK_SIZE + 3)], feed


def relay_calls(folder):
    """A request as the relay reads it, and its argument as that call's reply."""

    def feed(data):
        _, method, (argument,), _ = pyro.Serializer().loadsCall(data)
        for kind in calls.METHODS.get(method, ()):
            with suppress(InvalidInput):
                pyro.decode(argument, kind)

    requests = [
        calls.Hello([1]),
        calls.Login("bob", KEY, 1, ID, ID, ID, KEY * 2),
        calls.Deposit([calls.Parcel("bob", KEY, 1, ID, ID, b"envelope", ID)]),
        calls.Restock([calls.StockedPrekey(ID, False, KEY)], [ID]),
        calls.StillHeld([(ID, ID, None)]),
        calls.BeginBlob(ID),
        calls.PutChunks(ID, 0),
        calls.FinishBlob(ID, 1),
        calls.GetChunks(ID, 0, 16, 1.5),
        calls.Wait(1.5, ID),
        calls.ReadRecord(ID),
        calls.WriteRecord(ID, KEY, replace=True),
        calls.WithdrawBlobs([ID]),
        calls.Unregister(KEY * 2),
        calls.CreateToken(KEY, [Recipient("bob", KEY, 1)], 60),
        calls.ExtendAudience(ID, ID, 1, KEY),
        calls.CreateShare(ID, ID, KEY, KEY, KEY, 60, 1),
        calls.OpenShare(KEY, ID),
        calls.CreateRequest(KEY, KEY, KEY, 60, 1),
        calls.EndRequest(ID[:6]),
        calls.OpenRequest(KEY, ID),
    ]
    seeds = [(type(request).__name__, request) for request in requests]
    seeds.append(("BeginBlob", calls.BlobState(1, ID, 2**30, 2**30)))
    return list(map(encode, [*seeds, *((name, {}) for name in calls.METHODS)])), feed


def manifests(folder):
    root = folder / "tree"

    def feed(data):
        try:
            unpacking.unpack(io.BytesIO(data), len(data), root)
        finally:
            shutil.rmtree(root, ignore_errors=True)
            assert not list(folder.iterdir()), "something was written outside the folder"
            name = data[:300].decode(errors="replace")
            assert placing.free_path(folder, name).parent == folder

    entries = [
        Entry(0, b"folder", EntryKind.FOLDER, 0, 1),
        Entry(1, b"a.txt", EntryKind.FILE, 2, -1),
        Entry(1, b"a.txt", EntryKind.EXECUTABLE, 1, 2**40),
        Entry(0, b"../x", EntryKind.FILE, 0, 0),
        Entry(0, "é".encode() * 127, EntryKind.FOLDER, 0, 0),
    ]
    return [files.encode_manifest(entries) + b"abc", files.encode_manifest([])], feed


def addresses(folder):
    def feed(data):
        address = Address.parse(os.fsdecode(data))
        try:
            assert Address.parse(address.with_invitation()) == address
        except InvalidInput as error:
            raise AssertionError("it would be stored, and then be unreadable") from error

    return [ADDRESS.with_invitation().encode(), b"[::1]:80", b"relay.example"], feed


def proxy_urls(folder):
    return [b"socks5h://me:p%40ss@[::1]:9050", b"http://proxy"], lambda d: Proxy.parse(
        os.fsdecode(d)
    )


def texts(folder):
    """As the chat screen sets them. No row may hold a control, or a link that is not its text."""
    [message] = _account(folder)[0].read().messages.at([1])

    def feed(data):
        text = data.decode(errors="replace")
        shown = replace(message, text=text)
        look = rows.Look(shown, "alice", 60, 1, "red", False, None, None, [], [], "12:00")
        for row in rows.message_rows(look):
            assert not UNSAFE.search(row.plain)
            for start, end, style in row.spans:
                link = getattr(style, "link", None)
                assert not link or (
                    link in terminal_text.plain(text) and row.plain[start:end] in link
                )

    return [b"@alice see (https://example.org/a_(b)), `x`\n```py\n\tif y:\n```"], feed


def link_codes(folder):
    code = LinkCode("127.0.0.1", 7447, KEY, "alice", "Curve25519", KEY, ID)

    def feed(data):
        with suppress(InvalidInput):
            LinkCode.parse(os.fsdecode(data))
        with suppress(InvalidInput):
            code.open_request(data)
        LinkCode.parse(decode(data, LinkCode).export())

    request = code.seal_request(new_device(get_curve("P-256"), "laptop")[1])
    return [code.export().encode(), encode(code), request], feed


def invitation_codes(folder):
    def feed(data):
        with suppress(InvalidInput):
            InvitationCode.parse(os.fsdecode(data))
        code = InvitationCode.parse(decode(data, InvitationCode).export())
        assert Address.parse(str(code.address)).pin == code.pin

    code = InvitationCode("127.0.0.1", 7447, KEY, "alice", KEY, ID, "bob")
    return [f"ecmsg join {code.export()}".encode(), encode(code)], feed


def recovery_codes(folder):
    scalar = PrivateKey.generate(get_curve("P-256")).export_scalar()
    code = RecoveryCode("127.0.0.1", 7447, KEY, "alice", "P-256", scalar, False)

    def feed(data):
        with suppress(InvalidInput):
            RecoveryCode.parse(os.fsdecode(data))
        read = RecoveryCode.parse(decode(data, RecoveryCode).export())
        assert Profile.verify(read.oldest_profile().encoded).card == read.card

    return [code.export().encode(), encode(code)], feed


def tokens(folder):
    """A token as it is pasted, and its profile as a reader or the relay checks it."""
    owner, _, identity = new_identity("alice", get_curve("Curve25519"))
    recipients = [Recipient("bob", KEY, 1)]
    code = TokenCode.issue(ADDRESS, owner.card, identity, "alice.ci", recipients, 1)

    def feed(data):
        with suppress(InvalidInput):
            TokenCode.parse(os.fsdecode(data))
        with suppress(InvalidInput):
            Profile.stored(data).token_owner()
        TokenSender(decode(data, TokenCode).export())

    return [code.export().encode(), encode(code), code.profile], feed


def audiences(folder):
    """A link of a token's audience, as the first of a chain and as its next."""
    owner, key, identity = new_identity("alice", get_curve("Curve25519"))
    seats = [Seat("alice", owner.card.fingerprint, 1, Role.ADMIN)]
    group = Roster(owner.card.fingerprint, ID, "team", seats)
    named = [NamedGroup("team", group.id)]
    token = TokenCode.issue(ADDRESS, owner.card, identity, "alice.ci", [], 1, named).device()[0]
    first = first_link(token, group, {"alice": 1}, owner, identity)
    chain = Chain.verify(token, group.id, [first])

    def feed(data):
        with suppress(InvalidInput):
            Chain.verify(token, group.id, [data])
        chain.extended(data)

    return [first, chain.next_link(seats, {}, LocalDevice(owner, owner.first, key))], feed


def share_codes(folder):
    """And what a share's sender seals: its descriptor, its label and its text."""
    descriptor = shares.Descriptor(Offer(ID, KEY, "a.txt", 5, KEY * 2, False, False), False)
    code, sealed = shares.ShareCode.issue(ADDRESS, descriptor)

    def feed(data):
        for read in (
            lambda: shares.ShareCode.parse(os.fsdecode(data)),
            lambda: shares.ShareCode.parse(decode(data, shares.ShareCode).export()),
            lambda: code.open(data),
            lambda: shares.open_label(KEY, data),
            lambda: shares.unlatch_text(KEY, data),
        ):
            with suppress(InvalidInput):
                read()
        its_code, box = shares.ShareCode.issue(ADDRESS, decode(data, shares.Descriptor))
        its_code.open(box)

    seeds = [code.export().encode(), encode(code), sealed, encode(descriptor)]
    return [*seeds, shares.seal_label(KEY, "a.txt"), shares.latch_text(KEY, "text")], feed


def request_codes(folder):
    """And a request's terms, as its maker might seal them, and its sending."""
    owner, *_ = new_identity("alice", get_curve("Curve25519"))
    code, terms = RequestCode.issue(ADDRESS, owner, 2**20)
    sending = Sending(b"text", [Offer(ID, KEY, "a.txt", 5, KEY, False, True)])

    def feed(data):
        for read in (
            lambda: RequestCode.parse(os.fsdecode(data)),
            lambda: RequestCode.parse(decode(data, RequestCode).export()),
            lambda: code.open(data),
            lambda: code.open(code.seal(decode(data, Terms))).device(),
            lambda: decode(data, Sending).size,
        ):
            with suppress(InvalidInput):
                read()

    return [code.export().encode(), code.seal(terms), *map(encode, (code, terms, sending))], feed


def vaults(folder):
    _cheapen_argon2()
    seeds = [encode(Vault.holding(KEY, passphrase)) for passphrase in (None, PASSPHRASE)]
    return seeds, lambda data: decode(data, Vault).key(PASSPHRASE)


def backup_files(folder):
    """The home has this account already, so a whole backup is refused before a relay is called."""
    _cheapen_argon2()
    (store, _), path = _account(folder), folder / "backup"
    backups.write(store, path, PASSPHRASE, overwrite=False)

    def feed(data):
        path.write_bytes(data)
        backups.restore(path, None, False, {"home": folder, "passphrase": PASSPHRASE})

    return [path.read_bytes()], feed


def key_files(folder):
    pem._ITERATIONS, pem._MAX_WORK = 2, 5000  # Or most of the time would go to key stretching.
    keys = [PrivateKey.generate(get_curve(name)) for name in ("P-256", "Curve25519", "B-163")]
    sec1 = keys[0].export("der", format="sec1")
    seeds = [sec1, PEM.encode(sec1, "EC PRIVATE KEY", PASSPHRASE.encode()).encode()]
    seeds.append(keys[0].sign(b"data").to_der())
    for key in (*keys, X25519PrivateKey(KEY)):
        for encoding in ("pem", "der"):
            seeds.append(key.public_key.export(encoding))
            for passphrase in (None, PASSPHRASE):
                seeds.append(key.export(encoding, passphrase=passphrase))

    def feed(data):
        with suppress(InvalidInput):
            keyfiles.signature_from_der(data)
        load_key(data, PASSPHRASE)

    return seeds, feed


TARGETS = {
    target.__name__: target
    for target in (
        envelopes,
        packets,
        backfills,
        record_pages,
        profiles,
        frames,
        runs,
        streams,
        released_blobs,
        relay_calls,
        manifests,
        addresses,
        proxy_urls,
        texts,
        link_codes,
        recovery_codes,
        invitation_codes,
        tokens,
        audiences,
        share_codes,
        request_codes,
        vaults,
        backup_files,
        key_files,
    )
}
