"""Speed of the curve library beside python-ecdsa, pycryptodome and OpenSSL.

    python -m benchmarks.curves [--rounds N] [CURVE ...]

Contenders take turns. Times are median CPU times, and a speed-up is the median of the ratios
within a round, so that a busy machine slows both sides alike.
The exit status is 1 if a target is missed.
"""

import argparse
import hashlib
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from operator import truediv
from statistics import median

import ecdsa
from Crypto.Hash import SHA256
from Crypto.Protocol.DH import key_agreement
from Crypto.PublicKey import ECC
from Crypto.Signature import DSS, eddsa
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, ed25519

from ecmsg.curves import (
    Ed25519PrivateKey,
    Ed25519PublicKey,
    PrivateKey,
    PublicKey,
    get_curve,
    precompute,
)

OPERATIONS = ("keygen", "sign", "verify, new key", "verify, key seen often", "ECDH")
# Multiples of python-ecdsa's speed. It has no Montgomery curves, so those meet its nearest size.
TARGETS = {
    "P-256": (2.3, 2.0, 1.4, 2.5, 0.95),
    "P-384": (2.3, 2.0, 1.4, 2.5, 0.95),
    "P-521": (4.0, 3.5, 2.2, 4.0, 1.5),
    "Curve25519": (2.8, 2.5, 1.5, 3.0, 1.2),
    "Ed25519": (2.0, 2.0, 2.0, 2.0),
}
PEER_CURVES = {"Curve25519": "P-256", "M-221": "P-224", "M-383": "P-384", "M-511": "P-521"}
MESSAGE = b"Hello, Bob!"
TURN_SECONDS = 0.004
FIRST_SIGNATURE_ROUNDS = 15
FIRST_SIGNATURE = {
    "empty interpreter": "pass",
    "ecmsg": "from ecmsg.curves import PrivateKey, get_curve;"
    "PrivateKey.generate(get_curve('P-256')).sign(b'x')",
    "python-ecdsa": "import ecdsa; ecdsa.SigningKey.generate(ecdsa.NIST256p).sign(b'x')",
}

Contender = list[Callable[[], object]]  # In the order of OPERATIONS.


def ours(name: str) -> Contender:
    curve = get_curve(name)
    key, peer = PrivateKey.generate(curve), PrivateKey.generate(curve).public_key
    known, signature = key.public_key, key.sign(MESSAGE, "sha256")
    precompute(curve)
    known.precompute()
    return [
        lambda: PrivateKey.generate(curve).public_key,
        lambda: key.sign(MESSAGE, "sha256"),
        lambda: PublicKey(curve, known.x, known.y).verify(signature, MESSAGE, "sha256"),
        lambda: known.verify(signature, MESSAGE, "sha256"),
        lambda: key.exchange(peer),
    ]


def python_ecdsa(name: str) -> Contender:
    curve = next(
        c for c in ecdsa.curves.curves if c.name.lower() in (name.lower(), f"nist{name[2:]}p")
    )
    key, peer = (ecdsa.SigningKey.generate(curve, hashfunc=hashlib.sha256) for _ in range(2))
    known, signature = key.verifying_key, key.sign(MESSAGE)
    raw = known.to_string()
    known.precompute()
    exchange = ecdsa.ECDH(curve, key, peer.verifying_key)
    return [
        lambda: ecdsa.SigningKey.generate(curve),
        lambda: key.sign(MESSAGE),
        lambda: ecdsa.VerifyingKey.from_string(raw, curve, hashlib.sha256).verify(
            signature, MESSAGE
        ),
        lambda: known.verify(signature, MESSAGE),
        exchange.generate_sharedsecret_bytes,
    ]


def pycryptodome(name: str) -> Contender:
    key, peer = ECC.generate(curve=name), ECC.generate(curve=name).public_key()
    known, signer = key.public_key(), DSS.new(key, "fips-186-3")
    digest, (x, y) = SHA256.new(MESSAGE), known.pointQ.xy
    signature = signer.sign(digest)

    def verify(public: ECC.EccKey) -> None:
        DSS.new(public, "fips-186-3").verify(SHA256.new(MESSAGE), signature)

    return [
        lambda: ECC.generate(curve=name).pointQ,
        lambda: signer.sign(SHA256.new(MESSAGE)),
        lambda: verify(ECC.construct(curve=name, point_x=x, point_y=y)),
        lambda: verify(known),
        lambda: key_agreement(static_priv=key, static_pub=peer, kdf=bytes),
    ]


def openssl(name: str) -> Contender:
    curve, scheme = getattr(ec, f"SECP{name[2:]}R1")(), ec.ECDSA(hashes.SHA256())
    key, peer = ec.generate_private_key(curve), ec.generate_private_key(curve).public_key()
    known, signature = key.public_key(), key.sign(MESSAGE, scheme)
    numbers = known.public_numbers()
    return [
        lambda: ec.generate_private_key(curve),
        lambda: key.sign(MESSAGE, scheme),
        lambda: numbers.public_key().verify(signature, MESSAGE, scheme),
        lambda: known.verify(signature, MESSAGE, scheme),
        lambda: key.exchange(ec.ECDH(), peer),
    ]


def ed25519_contenders() -> list[Contender]:
    """The same four libraries. Ed25519 has no ECDH."""
    key = Ed25519PrivateKey.generate()
    seed, known, signature = key.export_raw(), key.public_key, key.sign(MESSAGE)
    precompute(get_curve("Curve25519"))
    known.precompute()
    peer = ecdsa.SigningKey.from_string(seed, ecdsa.Ed25519)
    peer.verifying_key.precompute()
    dome = eddsa.new(eddsa.import_private_key(seed), "rfc8032")
    native = ed25519.Ed25519PrivateKey.from_private_bytes(seed)
    native_known = native.public_key()
    signed = signature, MESSAGE
    return [
        [
            Ed25519PrivateKey.generate,
            lambda: key.sign(MESSAGE),
            lambda: Ed25519PublicKey(known.raw).verify(*signed),
            lambda: known.verify(*signed),
        ],
        [
            lambda: ecdsa.SigningKey.generate(ecdsa.Ed25519),
            lambda: peer.sign(MESSAGE),
            lambda: ecdsa.VerifyingKey.from_string(known.raw, ecdsa.Ed25519).verify(*signed),
            lambda: peer.verifying_key.verify(*signed),
        ],
        [
            lambda: ECC.generate(curve="Ed25519").pointQ,
            lambda: dome.sign(MESSAGE),
            lambda: eddsa.new(eddsa.import_public_key(known.raw), "rfc8032").verify(*signed[::-1]),
            lambda: dome.verify(*signed[::-1]),
        ],
        [
            ed25519.Ed25519PrivateKey.generate,
            lambda: native.sign(MESSAGE),
            lambda: ed25519.Ed25519PublicKey.from_public_bytes(known.raw).verify(*signed),
            lambda: native_known.verify(*signed),
        ],
    ]


def contenders_on(name: str) -> list[Contender]:
    if name == "Ed25519":
        return ed25519_contenders()
    native = [pycryptodome(name), openssl(name)] if name.startswith("P-") else []
    return [ours(name), python_ecdsa(PEER_CURVES.get(name, name)), *native]


def turn(call: Callable[[], object]) -> float:
    """Microseconds a call, over a few milliseconds of calls."""
    start, calls = time.process_time(), 0
    while (elapsed := time.process_time() - start) < TURN_SECONDS:
        call()
        calls += 1
    return elapsed / calls * 1e6


def compare(name: str, rounds: int) -> bool:
    """Print one curve's rows, and say whether it met its targets."""
    met = True
    for index, calls in enumerate(zip(*contenders_on(name), strict=True)):
        samples = list(zip(*([turn(call) for call in calls] for _ in range(rounds)), strict=True))
        times, speed_up = [*map(median, samples)], median(map(truediv, samples[1], samples[0]))
        target = TARGETS[name][index] if name in TARGETS else None
        missed = target is not None and speed_up < target
        met &= not missed
        own, peer, *native = [f"{value:.0f}" for value in times] + ["–"] * (4 - len(times))
        verdict = f"{target or '–'}{' (missed)' if missed else ''}"
        cells = [name, OPERATIONS[index], own, peer, f"{speed_up:.2f}", verdict, *native]
        print(f"| {' | '.join(cells)} |", flush=True)
    return met


def process_milliseconds(code: str, cache: str) -> float:
    def children() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    before = children()
    # Both libraries load from compiled bytecode, as they do once installed.
    environment = os.environ | {"PYTHONPYCACHEPREFIX": cache, "PYTHONDONTWRITEBYTECODE": ""}
    subprocess.run([sys.executable, "-c", code], env=environment, check=True)
    return (children() - before) * 1e3


def compare_first_signature(rounds: int) -> bool:
    with tempfile.TemporaryDirectory() as cache:
        codes = FIRST_SIGNATURE.values()
        runs = [[process_milliseconds(code, cache) for code in codes] for _ in range(rounds)]
    typical = dict(zip(FIRST_SIGNATURE, map(median, zip(*runs, strict=True)), strict=True))
    print("\n| New process, import, first P-256 signature | CPU ms |\n|---|--:|")
    for name, milliseconds in typical.items():
        print(f"| {name} | {milliseconds:.0f} |")
    return typical["ecmsg"] <= typical["python-ecdsa"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("curves", nargs="*", default=[*TARGETS, "M-511"], metavar="CURVE")
    parser.add_argument("--rounds", type=int, default=60)
    options = parser.parse_args()
    if ecdsa.ellipticcurve.GMPY:
        sys.exit("python-ecdsa is using gmpy2; run this where gmpy2 is not installed")
    print("| Curve | Operation | ecmsg | python-ecdsa | Ratio | Target | pycryptodome | OpenSSL |")
    print("|---|---|--:|--:|--:|--:|--:|--:|")
    names = [
        "Ed25519" if name.lower() == "ed25519" else get_curve(name).name for name in options.curves
    ]
    met = [compare(name, options.rounds) for name in names]
    sys.exit(not all([*met, compare_first_signature(FIRST_SIGNATURE_ROUNDS)]))


if __name__ == "__main__":
    main()
