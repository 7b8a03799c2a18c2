"""Butterfield's worked exchange (section III.E), recomputed, and the group law in pictures."""

import hashlib
from collections.abc import Iterator

import msgspec
from Crypto.Cipher import AES

from ecmsg.analysis.algorithms.toy import finite_points, order_of
from ecmsg.analysis.frame import charts, pictures, published
from ecmsg.analysis.frame.study import Answer, Block, Chart, Finding, Run, Study, Table, expect
from ecmsg.analysis.frame.wording import listing
from ecmsg.analysis.studies.walkthrough.diagram import message_diagram
from ecmsg.curves import Point, PrivateKey, Signature, custom_curve, get_curve
from ecmsg.curves.ecdsa import message_scalar
from ecmsg.curves.modular import inverse

_MESSAGE = b"Hello, Bob!"
_ALICE = 0x69837A193B0F43BAC8B32A30396A189C51706D49FCBB7C0E099B8F1B4BCB969
_BOB = 0xF7D16D30314975879241AB2A17FDB1194FA2A7319B0B3331590C8482437F0B3
_EAX_NONCE = bytes.fromhex("e080008ed633725064a31631e56cf0e4")

_PRINTED = {
    "Q_A.x": "67bf8995372ae1a9329f441d955193623aedf68a01ee5e2af7c33eabc27d9fd",
    "Q_A.y": "bc9a2fe41909056a46927d7c3af1ffed8e802854a32378df1845f819c016bdb",
    "Q_B.x": "2ffeaa851900d44817e388854d958a91b9e1127ed0057a2e6796f3a1115cda",
    "Q_B.y": "3fd4639dbd63076c19aeb51816711d7de4331cb75ec3c89ea1c387297660809c",
    "dQ.x": "7bb294204beba6ba902f5a21e14c4d5abc953d52b79be70377104f72de310a4a",
    "dQ.y": "6d9d2ec13fc729a629259a1fcdf96d4a66e7e4e1365f54ed5fa56e235bc74b5",
    "hdQ.x": "37ae8d3aa1495b39ead29b8abe24e7d8d7f2fb05186216a37c4b55708ead1fd",
    "hdQ.y": "29aecf95ba814e3e52866f5daa243d3366e8c8d0255117ee047822319b44222c",
    "AES key": "000b0fe8bf49a9bb3000282a9201babaad55c24b38081adb4cb855cf1594cfca",
    "ciphertext": "5515e917ce34a7d9bc3ac6",
    "tag": "5b56b252856bb0555a5a5257f73ff81447",
    "e": "144b549f0522c7f6c224fe404e8200cfbe352c16883f16777d01ba8c81bce487",
    "r": "a96542405f3dc83b44e45beaa40d911efe8c5fee82a9f087cce28882b0fca82",
    "s": "237543088442522d4dfb6acb7126982df6d73473d1d89fe0d26f24226d79e82",
    "v": "a96542405f3dc83b44e45beaa40d911efe8c5fee82a9f087cce28882b0fca82",
    "plaintext": _MESSAGE.decode(),
}
_STAGES = {
    "Key generation": "Each side picks a secret d and publishes Q = d·G, on Curve25519.",
    "Shared key": "Alice computes d_A·Q_B and Bob d_B·Q_A: the same point, dQ. Both multiply it by "
    "the cofactor h = 8 and keep x.",
    "Encryption": "The key is the SHA-256 of that x as 32 bytes. AES-256-EAX seals the message.",
    "Signature": "e is the first 253 bits of the message's SHA-512. With a secret nonce k, "
    "r = (k·G).x mod n and s = (e + r·d_A)/k mod n. The paper does not print its k, so here "
    "it is solved from the printed r and s. Then r is a real check, but s follows by construction.",
    "Bob's checks": "He decrypts, then computes w = 1/s, u1 = e·w, u2 = r·w and "
    "v = (u1·G + u2·Q_A).x mod n. The signature holds if v = r.",
}
_SMALL_CURVE = (179, 2, 7)  # Kultinov's example, section 2.3.


class Step(msgspec.Struct):
    stage: str
    name: str
    value: str


class Data(msgspec.Struct):
    steps: list[Step] = []


def measure(run: Run, data: Data) -> None:
    curve = get_curve("Curve25519")
    G, n = curve.generator, curve.order
    alice, bob = PrivateKey(curve, _ALICE), PrivateKey(curve, _BOB)
    stages = run.each("the exchange", _STAGES)

    def record(values: dict[str, int | bytes | str | Point]) -> None:
        stage = next(stages)
        for name, value in values.items():
            parts = {".x": value.x, ".y": value.y} if isinstance(value, Point) else {"": value}
            data.steps += [Step(stage, name + end, _text(part)) for end, part in parts.items()]

    Q_A, Q_B = _ALICE * G, _BOB * G
    record({"d_A": _ALICE, "Q_A": Q_A, "d_B": _BOB, "Q_B": Q_B})

    dQ = _ALICE * Q_B
    hdQ = curve.cofactor * dQ
    secret = hdQ.x.to_bytes(curve.field_bytes)
    expect("Bob's side of ECDH", bob.exchange(alice.public_key), secret)
    record({"dQ": dQ, "hdQ": hdQ})

    key = hashlib.sha256(secret).digest()
    ciphertext, tag = AES.new(key, AES.MODE_EAX, nonce=_EAX_NONCE).encrypt_and_digest(_MESSAGE)
    record({"AES key": key, "nonce": _EAX_NONCE, "ciphertext": ciphertext, "tag": tag})

    e = message_scalar(curve, hashlib.sha512(_MESSAGE).digest())
    # The paper does not print k, so it is solved from the r and s that the paper does print.
    k = (e + int(_PRINTED["r"], 16) * _ALICE) * inverse(int(_PRINTED["s"], 16), n) % n
    r = (k * G).x % n
    s = inverse(k, n) * (e + r * _ALICE) % n
    alice.public_key.verify(Signature(r, s), _MESSAGE)
    record({"e": e, "k": k, "kG": k * G, "r": r, "s": s})

    plaintext = AES.new(key, AES.MODE_EAX, nonce=_EAX_NONCE).decrypt_and_verify(ciphertext, tag)
    w = inverse(s, n)
    u1, u2 = e * w % n, r * w % n
    v = (u1 * G + u2 * Q_A).x % n
    record({"plaintext": plaintext.decode(), "w": w, "u1": u1, "u2": u2, "v": v})


def _text(value: int | bytes | str) -> str:
    if isinstance(value, int):
        return f"{value:x}"
    return value.hex() if isinstance(value, bytes) else value


def _exchange(data: Data) -> Iterator[Block]:
    def in_the_paper(step: Step) -> str:
        if step.name == "k":
            return "not printed: solved from its r and s"
        if step.name not in _PRINTED:
            return "input" if step.name in ("d_A", "d_B", "nonce") else "not printed"
        return "the same" if _PRINTED[step.name] == step.value else _PRINTED[step.name]

    yield "Numbers are hexadecimal. The messenger's own protocol adds much to this bare exchange."
    for stage, explanation in _STAGES.items():
        rows = [(s.name, s.value, in_the_paper(s)) for s in data.steps if s.stage == stage]
        yield Table(f"{stage}. {explanation}", ("", "Here", "The paper"), rows)
    computed = {step.name: step.value for step in data.steps}
    differing = [name for name, printed in _PRINTED.items() if computed[name] != printed]
    yield Answer(
        f"In the 'Hello, Bob!' exchange, {len(_PRINTED) - len(differing)} of the paper's "
        f"{len(_PRINTED)} results match exactly."
    )
    if differing:
        text = f"The others are {listing(differing)}."
        if all(computed[name] == _PRINTED[name] for name in ("ciphertext", "v")):
            text += (
                " The ciphertext and the signature check still match, so these are slips in the"
                " printed or scanned text."
            )
        yield Finding(text)
    yield Finding("The paper's s is no evidence, since the nonce k is solved from it.")


def _messages(_: Data) -> Iterator[Block]:
    yield Chart(
        "exchange",
        message_diagram(),
        "The paper's figure 3, redrawn from its text. The server only keeps and hands on; whoever "
        "listens sees the arrows, and none of what the boxes compute.",
    )


def _over_the_reals(_: Data) -> Iterator[Block]:
    figure, (left, right) = charts.panels(2, share_y=True)
    pictures.draw_real_sum(left, -3, 3, -2, 0, "ABCD")
    pictures.draw_real_sum(right, -3, 3, -1.2, -1.2, "XYZ")
    left.set_title("Addition: A + B = D")
    right.set_title("Doubling: 2·X = Z")
    yield Chart(
        "group-law",
        figure,
        "The paper's figures 1 and 2, on its curve y² = x³ − 3x + 3. The chord or tangent meets "
        "the curve once more, and the mirror image of that point is the sum.",
    )


def _singular(_: Data) -> Iterator[Block]:
    figure, all_axes = charts.panels(3, size=(3.0, 2.8))
    shapes = {
        "Smooth: y² = x³ − 3x + 1": (-3, 1),
        "Node: y² = x³ − 3x + 2": (-3, 2),
        "Cusp: y² = x³": (0, 0),
    }
    for axes, (title, (a, b)) in zip(all_axes, shapes.items(), strict=True):
        pictures.draw_real_curve(axes, a=a, b=b)
        axes.set_title(f"{title}\n4a³ + 27b² = {4 * a**3 + 27 * b**2}".replace("-", "−"))
    yield Chart(
        "singular",
        figure,
        "Where 4a³ + 27b² = 0 the curve has a point without one tangent, so doubling fails there. "
        "ecmsg refuses such curves.",
    )


def _small_field(_: Data) -> Iterator[Block]:
    curve = custom_curve(*_SMALL_CURVE)
    points = finite_points(curve)
    P, Q = curve.point(139, 3), curve.point(*points[len(points) // 4])
    figure, (axes,) = charts.panels(size=(4.8, 4.6))
    marked = {"P": P, "Q": Q, "P + Q": P + Q, "2P": 2 * P}
    pictures.draw_field_curve(axes, curve, {name: point.finite for name, point in marked.items()})
    yield Chart(
        "small-field",
        figure,
        "The same formulas modulo a prime. The mirror symmetry remains, and the shape is gone: "
        f"{listing(f'{name} = {point.finite}' for name, point in marked.items())}. "
        f"P has order {order_of(P)}.",
    )


STUDY = Study(
    title="One message, step by step",
    source=f"After {published.BUTTERFIELD}, sections I and III.E.",
    data=Data,
    measure=measure,
    sections={
        "Who sends what": _messages,
        "Hello, Bob!": _exchange,
        "Chord and tangent": _over_the_reals,
        "Singular curves": _singular,
        "A curve over a small field": _small_field,
    },
    takes_samples=False,
)
