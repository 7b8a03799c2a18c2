"""The ways to make a public key that the `timing` study compares."""

import importlib.util
from collections.abc import Callable
from functools import partial

from ecmsg.analysis.algorithms.coordinates import Coordinates, JacobianGroup, weierstrass_model
from ecmsg.analysis.algorithms.fields import IntField
from ecmsg.analysis.algorithms.golden import golden_chain
from ecmsg.analysis.algorithms.scalar import double_and_add, ladder
from ecmsg.analysis.frame.study import expect
from ecmsg.analysis.leakage.operations import operation_on_scalar
from ecmsg.curves import PrivateKey
from ecmsg.curves.prime import PrimeCurve

TEXTBOOK, DELAYED, LADDER = "double-and-add", "fixed delay", "ladder"
GOLDEN, PYTHON_ECDSA, HARDENED = "golden-ratio chain", "python-ecdsa", "ecmsg, hardened"
DELAY_MARGIN = 1.5  # The machine may slow down after the delay is chosen.


def slowest_key(curve: PrimeCurve) -> int:
    """Return the key that a fixed delay must cover: all ones."""
    return (1 << (curve.order.bit_length() - 1)) - 1


def key_generators(curve: PrimeCurve, check_key: int) -> dict[str, Callable[[int], object]]:
    """Return each method as a function of the private key, checked against the textbook's result.

    None of them inverts at each step, as the paper's affine double-and-add does.
    """
    model, base = weierstrass_model(curve)
    group = JacobianGroup(IntField(model.p), model.a)

    def in_jacobian(method: Callable[..., Coordinates[int]], k: int) -> object:
        return group.lower(method(group, k, group.lift(base.finite)))

    methods = {TEXTBOOK: double_and_add, LADDER: ladder, GOLDEN: golden_chain}
    on_model: dict[str, Callable[[int], object]] = {
        name: partial(in_jacobian, method) for name, method in methods.items()
    }
    if importlib.util.find_spec("ecdsa"):
        from ecdsa.ellipticcurve import CurveFp, PointJacobi

        peer_curve = CurveFp(model.p, model.a, model.b)
        peer_base = PointJacobi(peer_curve, base.x, base.y, 1, curve.order, generator=True)

        def python_ecdsa(k: int) -> tuple[int, int]:
            point = (peer_base * k).scale()
            return point.x(), point.y()

        on_model[PYTHON_ECDSA] = python_ecdsa
    expected = (check_key * base).finite
    for name, generate in on_model.items():
        expect(name, generate(check_key), expected)
    expect(HARDENED, PrivateKey(curve, check_key).public_key.point, check_key * curve.generator)
    return {**on_model, HARDENED: operation_on_scalar(curve, "keygen", "hardened")}
