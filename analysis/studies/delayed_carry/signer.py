"""ECDSA as Okhrimenko and Kovtun time it, on multi-word integers throughout."""

from ecmsg.analysis.algorithms.coordinates import ChudnovskyGroup, weierstrass_model
from ecmsg.analysis.algorithms.scalar import LimLeeComb, window_naf
from ecmsg.analysis.studies.delayed_carry.barrett import Barrett, WordField
from ecmsg.analysis.studies.delayed_carry.words import WordArithmetic
from ecmsg.curves import Signature
from ecmsg.curves.curve import Affine
from ecmsg.curves.prime import PrimeCurve

EXTRA_KEY_BITS = 64  # FIPS 186, B.4.1: enough to make the reduction's bias negligible.


class WordSigner:
    """A Lim-Lee comb for the generator, in Chudnovsky coordinates. The caller gives the nonce."""

    def __init__(self, integers: WordArithmetic, curve: PrimeCurve) -> None:
        model, generator = weierstrass_model(curve)
        self._integers, self._order = integers, curve.order
        bits = curve.order.bit_length()
        self._scalars = WordField(integers, curve.order)
        self._key_range = Barrett(integers, curve.order - 1, bits + EXTRA_KEY_BITS)
        self._group = ChudnovskyGroup(WordField(integers, model.p), model.a)
        self._comb = LimLeeComb(self._group, generator.finite, bits)

    def private_key(self, random_bits: int) -> int:
        integers = self._integers
        reduced = self._key_range.reduce(integers.encode(random_bits))
        return integers.decode(integers.add(reduced, integers.encode(1)))

    def public_key(self, d: int) -> Affine | None:
        return self._group.lower(self._comb.multiply(d))

    def sign(self, d: int, e: int, k: int) -> Signature | None:
        """None if this k will not do."""
        f, point = self._scalars, self.public_key(k)
        r = f.encode(point[0] if point else 0)
        s = f.mul(f.inv(f.encode(k)), f.add(f.encode(e), f.mul(r, f.encode(d))))
        return None if f.is_zero(r) or f.is_zero(s) else Signature(f.decode(r), f.decode(s))

    def verify(self, public: Affine, e: int, signature: Signature) -> bool:
        f, group, (r, s) = self._scalars, self._group, signature
        if not (0 < r < self._order and 0 < s < self._order):
            return False
        w = f.inv(f.encode(s))
        u1, u2 = (f.decode(f.mul(f.encode(value), w)) for value in (e, r))
        total = group.add(self._comb.multiply(u1), window_naf(group, u2, group.lift(public)))
        point = group.lower(total)
        return point is not None and point[0] % self._order == r
