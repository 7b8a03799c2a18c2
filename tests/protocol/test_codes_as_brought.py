"""Codes inside a whole mail, and a recovery code as it is typed from paper."""

import hashlib
import textwrap

import pytest
from msgspec.structs import replace

from ecmsg.errors import InvalidInput
from ecmsg.protocol import paper
from ecmsg.protocol.invitation import InvitationCode
from ecmsg.protocol.linking import LinkCode
from ecmsg.protocol.recovery import RecoveryCode

NOISE = hashlib.sha512(b"any").digest()
RELAY = "relay.example.org", 7447, NOISE[:32]
INVITATION = InvitationCode(*RELAY, "lea", NOISE[32:], NOISE[:16], "ana")
RECOVERY = RecoveryCode(*RELAY, "ana", "Curve25519", NOISE[32:], False)
CODES = [
    INVITATION,
    RECOVERY,
    LinkCode("::1", 1, NOISE[:32], "lea", "P-256", NOISE[32:], NOISE[:16]),
    replace(INVITATION, host=".".join(["a" * 60] * 4), port=200),
]
GROUPS = paper.grouped(RECOVERY.export()).split("-")
MAILS = {
    "words after": "Hi Ana,\n\nrun this:\n\n    {command} {code}\n\nSee you at 10, Lea\n-- \nLea",
    "on its line": "Just run {command} {code} and tell me how it went.",
    "no command": "the code is {code} thanks",
    "named twice": "{command} takes a code:\n{command} {code}\nIf {command} fails, call.",
    "quoted too": "{command} {code}\n\nOn Monday, Lea wrote:\n> {command} {code}\n> bye",
    "far down": "Grüße and much else. " * 2000 + "{command} {code}\nbye",
    "a variable": '# for the job\nexport ECMSG_TOKEN="{code}"\nOTHER=1\n',
    "a link": "Our relay is ecmsg://example.org:1\n<code>{command} {code}</code><br>Lea",
}


@pytest.mark.parametrize("code", CODES, ids=["invitation", "recovery", "link", "long host"])
@pytest.mark.parametrize("mail", MAILS)
def test_a_code_is_found_in_a_mail(code, mail):
    text = MAILS[mail].format(command=code.kind.taken_by, code=code.export())
    quoted = textwrap.indent(textwrap.fill(text, 50), "> ").replace("\n", "\r\n")
    assert type(code).parse(text) == type(code).parse(quoted) == code


@pytest.mark.parametrize("end", [None, -9])
def test_somebody_elses_code_is_not_picked_from_a_list(end):
    mine = replace(INVITATION, name="tom").export()[:end]
    with pytest.raises(InvalidInput, match="more than one"):
        InvitationCode.parse(f"Tom: ecmsg join {mine}\nAna: ecmsg join {INVITATION.export()}\n")


def on_lines(groups, number="{}. ", between="-"):
    rows = [between.join(groups[at : at + 6]) for at in range(0, len(groups), 6)]
    return "".join(f"{number.format(n)}{row}\n" for n, row in enumerate(rows, 1))


@pytest.mark.parametrize("number", ["", "{}. ", "{}) ", "({}) ", "{}:", "{} ", "{:02}\t"])
@pytest.mark.parametrize("between", ["-", " ", " \u2013 "])
@pytest.mark.parametrize(("letters", "digits"), [("", ""), ("I", "1"), ("ILOBG", "11089")])
def test_a_recovery_code_is_read_from_paper(number, between, letters, digits):
    assert set(letters.lower()) <= set(RECOVERY.export())
    groups = [group.upper().translate(str.maketrans(letters, digits)) for group in GROUPS]
    assert RecoveryCode.parse(on_lines(groups, number, between)) == RECOVERY


@pytest.mark.parametrize(
    "slip",
    [
        lambda group: group[:2] + ("v" if group[2] != "v" else "u") + group[3],
        lambda group: group[0] + group[2] + group[1] + group[3],
        lambda group: group[1:],
        lambda group: group + "x",
    ],
    ids=["misread", "swapped", "left out", "added"],
)
def test_a_slip_is_placed_and_not_quoted(slip):
    groups = [slip(group) if at == 20 else group for at, group in enumerate(GROUPS)]
    with pytest.raises(InvalidInput, match="line 4, group 3") as caught:
        RecoveryCode.parse(on_lines(groups))
    assert caught.value.code == "invalid_recovery_code"
    assert GROUPS[20] not in f"{caught.value} {caught.value.hint}"


def test_a_slip_in_an_ungrouped_code_is_placed():
    code = RECOVERY.export()
    with pytest.raises(InvalidInput, match="character 71"):
        RecoveryCode.parse(code[:70] + ("v" if code[70] != "v" else "u") + code[71:])


def test_a_group_of_the_wrong_length_is_named_even_beside_a_second_slip():
    groups = [group[1:] if at in (20, 30) else group for at, group in enumerate(GROUPS)]
    with pytest.raises(InvalidInput, match="line 4, group 3 has 3 characters"):
        RecoveryCode.parse(on_lines(groups))


def test_a_code_that_is_grouped_in_another_way_is_not_blamed_for_that():
    code = RECOVERY.export()
    code = code[:70] + ("v" if code[70] != "v" else "u") + code[71:]
    with pytest.raises(InvalidInput, match="look at line 1, group 15, character 1"):
        RecoveryCode.parse(" ".join(textwrap.wrap(code, 5)))
