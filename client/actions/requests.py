"""Make, list and revoke an account's requests. The relay keeps the list, and no code is kept."""

import dataclasses
from datetime import UTC, datetime

from ecmsg.client.actions import online, revoking
from ecmsg.client.mail import endings, requests
from ecmsg.client.mail.record import writing
from ecmsg.client.models import Request
from ecmsg.client.sync import loop, paging
from ecmsg.client.sync.uplink import Uplink
from ecmsg.errors import EcmsgError, InvalidInput, Refused, TryLater
from ecmsg.protocol import calls
from ecmsg.protocol.address import Address
from ecmsg.protocol.encoding import MAX_COUNT
from ecmsg.protocol.facts import Ending
from ecmsg.protocol.identity import Profile
from ecmsg.protocol.requests import IssuedRequest, RequestCode, id_in, proof_hash


def create(uplink: Uplink, seconds: float, max_size: int) -> Request:
    store, lifetime = uplink.store, online.lifetime(seconds)
    if not max_size >= 1:
        raise InvalidInput("a request must take at least a byte", hint="try 100M, or 2G")
    max_size = int(min(max_size, MAX_COUNT))
    with online.keeping_nothing("no code was given out; run this again later"):
        loop.sync(uplink)  # The mail may tell of a device's removal.
        tx = store.read()
        code, terms = RequestCode.issue(Address.parse(tx.settings.relay), tx.me.profile, max_size)
        call = calls.CreateRequest(
            proof_hash(code.proof), terms.profile, code.seal(terms), lifetime, max_size
        )
        ending = Ending(int(store.clock()) + lifetime)
        with online.revoking_if_cut(uplink, code.id, ending):
            state = uplink.call(call)
            card = Profile.stored(terms.profile).card
            _record(uplink, code.id, IssuedRequest(card.fingerprint, max_size, state.expires))
    return dataclasses.replace(_described(state), code=code.export())


def _record(uplink: Uplink, id_: bytes, issued: IssuedRequest) -> None:
    """Put the request in the account's record, by which the other devices know it, or revoke it."""
    with uplink.store.write() as tx:
        requests.note(tx, id_, issued)
    try:
        loop.sync(uplink)
        if writing.is_behind(uplink.store.read()):
            raise TryLater("the relay has not stored the account's record", code="record_behind")
    except (TryLater, Refused):
        with uplink.store.write() as tx:
            endings.note(tx, id_, Ending(issued.expires))
        raise


def listed(uplink: Uplink) -> list[Request]:
    """List the requests. The relay remembers a revoked one only to tell whoever has its code."""
    return [request for request in _remembered(uplink) if request.state != "revoked"]


def _remembered(uplink: Uplink) -> list[Request]:
    found = paging.read_all(
        lambda after: uplink.call(calls.ListRequests(after)).requests, lambda state: state.id
    )
    return list(map(_described, sorted(found, key=lambda state: state.created)))


def revoke(uplink: Uplink, typed: str) -> Request:
    """Revoke the request that has this code or name, or whose id begins so."""
    typed = id_in(typed.strip().lower()) or typed
    with online.keeping_nothing("the request may NOT be revoked yet; run this again"):
        request = revoking.find("request", typed, RequestCode, lambda: _remembered(uplink))
        state = uplink.call(calls.EndRequest(id_ := bytes.fromhex(request.id)))
        if state.state == "used":
            raise EcmsgError(
                f"the request {id_.hex()} is used up already, and takes nothing more",
                hint="see what has come with: ecmsg recv",
                code="request_used",
            )
        # Until it would have expired, since a restored relay would honour it for that long.
        online.record_ending(uplink, id_, Ending(int(request.expires.timestamp())))
    return _described(state)


def _described(state: calls.RequestState) -> Request:
    return Request(
        id=state.id.hex(),
        state=state.state,
        created=datetime.fromtimestamp(state.created, UTC),
        expires=datetime.fromtimestamp(state.expires, UTC),
        max_size=state.max_size,
    )
