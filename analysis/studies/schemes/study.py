"""ECDH, ElGamal, ECDSA and ECMQV between two parties (Kultinov 2019, Basold 2010)."""

from collections.abc import Iterator
from statistics import median

import msgspec

from ecmsg.analysis.frame import charts
from ecmsg.analysis.frame.order import check_order
from ecmsg.analysis.frame.study import (
    Answer,
    Block,
    Chart,
    Finding,
    Run,
    Study,
    Table,
    Timing,
    expect,
)
from ecmsg.analysis.frame.wording import duration, verdict
from ecmsg.analysis.studies.schemes.parties import (
    MULTIPLICATION_KINDS,
    SCHEMES,
    Conversation,
    Sent,
    Setting,
    converse,
)
from ecmsg.curves import Curve, ecdsa, elgamal, get_curve, precompute
from ecmsg.curves.hashes import digest_of

_P192 = get_curve("P-192")
_PARTIES = ("Alice", "Bob")

# Only table 4.8 prints its private keys. The others are below 2^27, and follow from their points.
EXAMPLES = {
    "ECDH": Setting(_P192, alice=784926782903412329323451, bob=563794302987362142789234),
    "ElGamal": Setting(
        _P192,
        alice=0x346897B,
        bob=0x10E9BA3,
        number=986782900181143871212342314312,
        nonce=0x346897B,
        tries=10,
    ),
    "ECDSA": Setting(_P192, alice=0x3C37F9, bob=1, text=b"Hello", nonce=0x597B199),
}
PRINTED_MESSAGE = b"89382075487284788345345"
TABLES = {"ECDH": "4.8", "ElGamal": "4.9", "ECDSA": "4.10"}
PRINTED = {
    "ECDH": {
        "Alice's public key, x": 5968012002118994516836279607351526756342838937806684779907,
        "Alice's public key, y": 2291505877072505624670145660827694525422795921016371207079,
        "Bob's public key, x": 1912064533865894676598776716950229796824804776264475461392,
        "Bob's public key, y": 3910688549300795892631189560535503082298732099212948122100,
        "shared secret": 3847210457611900028777758802678809708230333084326754862414,
    },
    "ElGamal": {
        "Pm, x": 9867829001811438712123423143120,
        "Pm, y": 2196348078618827511118477981636656982591377148662893949597,
        "P1, x": 3791578262768645796343505216555460245718061067438303764475,
        "P1, y": 2162218313333713175244319383127064782727282580321136401970,
        "P2, x": 152545346884612895823185990037253449563301612658927710352,
        "P2, y": 2555668134232493799981445123861833291704734812170729850119,
        "plaintext": 986782900181143871212342314312,
    },
    "ECDSA": {
        "z": 597630496134934525062152428636758271059776916513804145024,
        "r": 1131376258843917720091875844748311029151964753646636471475,
        "s": 4357797412442008277179215604970751649941568938148867756195,
        "u1": 3046439475643938091811248233621120317830886743790315112337,
        "u2": 4568854499746066067863265371343606136890756961925481503622,
    },
}


class Record(msgspec.Struct):
    """One conversation. Its numbers are text, since JSON readers round large integers."""

    curve: str
    transcript: list[Sent]
    values: dict[str, str]
    results: list[str]
    multiplications: list[dict[str, int]]


class Data(msgspec.Struct):
    examples: dict[str, Record] = {}
    counted: dict[str, Record] = {}
    cpu_seconds: dict[str, dict[str, list[float]]] = {}  # By scheme, then party.


def _fresh(run: Run, curve: Curve) -> Setting:
    alice, bob = (run.random.randrange(1, curve.order) for _ in _PARTIES)
    number = run.random.randrange(elgamal.largest_message(curve))
    return Setting(curve, alice, bob, number, text=b"Hello, Bob!")


def _checked(scheme: str, setting: Setting, *, count: bool = False) -> Conversation:
    conversation = converse(scheme, setting, count=count)
    expect(f"{scheme} on {setting.curve.name}", *conversation.results)
    return conversation


def _record(scheme: str, setting: Setting) -> Record:
    sides, results, transcript = _checked(scheme, setting, count=True)
    return Record(
        setting.curve.name,
        transcript,
        values={name: str(value) for side in sides for name, value in side.values.items()},
        results=[result.hex() if isinstance(result, bytes) else str(result) for result in results],
        multiplications=[dict(side.multiplications) for side in sides],
    )


def measure(run: Run, data: Data) -> None:
    curve = run.curve(_P192.name)
    for scheme in run.each("running the examples", SCHEMES):
        setting = EXAMPLES.get(scheme) or _fresh(run, get_curve("B-163"))
        data.examples[scheme] = _record(scheme, setting)
        data.counted[scheme] = _record(scheme, _fresh(run, curve))
    precompute(curve)
    data.cpu_seconds = {scheme: {party: [] for party in _PARTIES} for scheme in SCHEMES}
    for _ in run.each("timing the schemes", range(run.samples(100, quick=9))):
        for scheme in run.random.sample([*SCHEMES], len(SCHEMES)):
            _checked(scheme, _fresh(run, curve))  # To warm up.
            for side in _checked(scheme, _fresh(run, curve)).sides:
                data.cpu_seconds[scheme][side.name].append(side.seconds)


def _transcript(scheme: str, record: Record) -> Table:
    return Table(
        f"{scheme} on {record.curve}: what crossed the socket.",
        ["From", "What", "Bytes", "In hexadecimal"],
        [[who, label, len(digits) // 2, digits] for who, label, digits in record.transcript],
    )


def _kultinov_section(data: Data) -> Iterator[Block]:
    yield (
        "Alice and Bob each run in a thread, and share only a TCP connection on the loopback "
        "interface. Points travel compressed, and are validated on arrival."
    )
    matches = []
    for scheme, printed in PRINTED.items():
        record = data.examples[scheme]
        rows = [[name, str(value), record.values[name]] for name, value in printed.items()]
        matches += [paper == ours for _, paper, ours in rows]
        yield _transcript(scheme, record)
        yield Table(f"Table {TABLES[scheme]}: {scheme}.", ["Value", "Paper", "Here"], rows)
    yield Answer(
        f"{sum(matches)} of {len(matches)} numbers in Kultinov's tables 4.8 to 4.10 come out as "
        "printed, when the signed message is 'Hello'."
    )
    z = ecdsa.message_scalar(_P192, digest_of(PRINTED_MESSAGE, "sha256"))
    yield Finding(
        f"From the message that table 4.10 prints, {PRINTED_MESSAGE.decode()}, its digest "
        f"{verdict(z == PRINTED['ECDSA']['z'])}."
    )
    yield (
        "The paper's ElGamal uses Alice's long-term key as its nonce, so all her messages to Bob "
        "share one mask. Only this example copies that; every other run draws a fresh nonce."
    )


def _mqv_section(data: Data) -> Iterator[Block]:
    yield (
        "The first two messages stand for long-term keys that each party would already trust. "
        "In the three-pass form, each tag proves that its sender derived the same key."
    )
    for scheme in (scheme for scheme in SCHEMES if scheme not in PRINTED):
        record = data.examples[scheme]
        yield _transcript(scheme, record)
        rows = list(zip(_PARTIES, record.results, strict=True))
        yield Table(f"The keys from {scheme}.", ["Party", "Session key"], rows)


def _ecmqv_costs_more(data: Data) -> Iterator[Block]:
    """It has ECDH's multiplications, and more."""
    bits = get_curve(data.counted["ECDH"].curve).field_bits
    series = [[(name, party, bits) for name in ("ECDH", "three-pass ECMQV")] for party in _PARTIES]
    timings = [
        Timing(scheme, party, bits, seconds)
        for scheme, by_party in data.cpu_seconds.items()
        for party, seconds in by_party.items()
    ]
    return check_order(timings, series)


def _cost_section(data: Data) -> Iterator[Block]:
    yield from _ecmqv_costs_more(data)
    seconds = {
        (s, party): median(data.cpu_seconds[s][party]) for s in SCHEMES for party in _PARTIES
    }
    curve = data.counted["ECDH"].curve
    yield Table(
        f"Each party's work on {curve}, with fresh keys. It includes computing the party's own "
        "public key and validating the other's. The first columns count scalar multiplications.",
        ["Scheme", "Party", *MULTIPLICATION_KINDS, "Bytes sent", "Median CPU time"],
        [
            [
                scheme,
                party,
                *(counts.get(kind, 0) for kind in MULTIPLICATION_KINDS),
                sum(len(digits) // 2 for who, _, digits in record.transcript if who == party),
                duration(seconds[scheme, party]),
            ]
            for scheme, record in data.counted.items()
            for party, counts in zip(_PARTIES, record.multiplications, strict=True)
        ],
    )
    figure, (axes,) = charts.panels(size=(6.4, 3.2))
    for party, offset in zip(_PARTIES, (-0.2, 0.2), strict=True):
        places = [index + offset for index in range(len(SCHEMES))]
        bars = axes.barh(places, [1e3 * seconds[s, party] for s in SCHEMES], 0.38, label=party)
        axes.bar_label(bars, fmt="%.2f", padding=3)
    axes.set_yticks(range(len(SCHEMES)), list(SCHEMES))
    axes.invert_yaxis()
    axes.margins(x=0.1)
    axes.grid(axis="y", visible=False)
    axes.set_xlabel(f"median CPU time on {curve} (ms)")
    charts.legend_below(figure, 2)
    yield Chart(
        "cost", figure, "Alice encrypts, signs or starts; Bob decrypts, verifies or answers."
    )
    plain, confirmed = seconds["ECDH", "Alice"], seconds["three-pass ECMQV", "Alice"]
    yield Finding(
        f"On {curve}, three-pass ECMQV costs a party {duration(confirmed)}, against "
        f"{duration(plain)} for ECDH, which authenticates nobody."
    )


STUDY = Study(
    title="Schemes between two parties",
    source="Kultinov 2019, 2.3, 2.4 and 4.1.3; Basold 2010, 2.4",
    data=Data,
    measure=measure,
    sections={
        "Kultinov's examples": _kultinov_section,
        "ECMQV": _mqv_section,
        "What each scheme costs": _cost_section,
    },
    takes_curve=True,
)
