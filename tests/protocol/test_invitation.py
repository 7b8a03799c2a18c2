"""Codes as people paste them, and an invitation's keys as docs/protocol.md derives them."""

import hashlib
import hmac
import textwrap

import pytest
from msgspec.structs import replace

from ecmsg.errors import InvalidInput
from ecmsg.protocol.identity import Card
from ecmsg.protocol.invitation import InvitationCode
from ecmsg.protocol.linking import LinkCode

CODE = InvitationCode("relay.example.org", 7447, bytes(32), "lea", b"f" * 32, b"s" * 16, "ana")
TEXT = CODE.export()


@pytest.mark.parametrize(
    "pasted",
    [
        TEXT.upper(),
        f"`{TEXT}`.",
        f"For ana:\r\n$ ecmsg join {TEXT}\r\n",
        f"ecmsg join {TEXT} --name ana",
        textwrap.indent(textwrap.fill(f"ecmsg join {TEXT}", 60), "> "),
    ],
)
def test_a_code_is_read_as_it_is_pasted(pasted):
    assert InvitationCode.parse(pasted) == CODE


@pytest.mark.parametrize(
    ("pasted", "cause"),
    [
        *((TEXT[:length], "cut short") for length in (1, 40, -8, -1)),
        (" \r\n", "was given"),
        (TEXT.replace("a", "b", 1), "mistyped"),
        (replace(CODE, host="../\x1b[2J").export(), "mistyped"),
        (f"ecmsg join {TEXT}\necmsg join {replace(CODE, name='tom').export()}", "more than one"),
        (
            LinkCode("host", 1, bytes(32), "lea", "P-256", bytes(32), bytes(16)).export(),
            "device add",
        ),
        (f"ecmsg register ana --relay {CODE.address}", "address"),
    ],
)
def test_what_is_wrong_with_a_code_is_named(pasted, cause):
    with pytest.raises(InvalidInput, match=cause) as caught:
        InvitationCode.parse(pasted)
    assert caught.value.code == "invalid_invitation_code"


def test_ticket_id_and_proof_follow_the_page():
    def labelled(*parts):
        return b"".join(len(part).to_bytes(4) + part for part in parts)

    extracted = hmac.digest(CODE.fingerprint, CODE.secret, "sha512")
    block = hmac.digest(extracted, labelled(b"ecmsg/1/invitation") + b"\x01", "sha512")
    joiner = Card("ana", "P-256", b"key")
    statement = labelled(b"ecmsg/1/join", CODE.fingerprint, joiner.fingerprint)
    assert (CODE.ticket, CODE.id) == (block[:20], hashlib.sha256(block[:20]).digest()[:6])
    assert CODE.join(joiner).proof == hmac.digest(block[32:], statement, "sha256")
    assert "sss" not in repr(CODE)
