"""The parameters of the named prime curves.

Curve25519 is from RFC 7748, the M curves from Aranha et al. (ePrint 2013/647), the P curves from
FIPS 186 and secp256k1 from SEC 2. The tests validate them, so that importing need not.
"""

from ecmsg.curves.curve import Subgroup
from ecmsg.curves.prime import MontgomeryCurve, PrimeCurve, WeierstrassCurve


def _hex(digits: str) -> int:
    return int(digits, 16)


CURVES: tuple[PrimeCurve, ...] = (
    MontgomeryCurve(
        "Curve25519",
        p=2**255 - 19,
        A=486662,
        subgroup=Subgroup(
            x=9,
            y=0x20AE19A1B8A086B4E01EDD2C7748D14C923D4D7E6D7C61B229E9C5A27ECED3D9,
            order=0x1000000000000000000000000000000014DEF9DEA2F79CD65812631A5CF5D3ED,
            cofactor=8,
        ),
    ),
    MontgomeryCurve(
        "M-221",
        p=2**221 - 3,
        A=117050,
        subgroup=Subgroup(
            x=4,
            y=0xF7ACDD2A4939571D1CEF14ECA37C228E61DBFF10707DC6C08C5056D,
            order=0x40000000000000000000000000015A08ED730E8A2F77F005042605B,
            cofactor=8,
        ),
    ),
    MontgomeryCurve(
        "M-383",
        p=2**383 - 187,
        A=2065150,
        subgroup=Subgroup(
            x=12,
            y=_hex(
                "1EC7ED04AAF834AF310E304B2DA0F328E7C165F0E8988ABD"
                "3992861290F617AA1F1B2E7D0B6E332E969991B62555E77E"
            ),
            order=_hex(
                "100000000000000000000000000000000000000000000000"
                "06C79673AC36BA6E7A32576F7B1B249E46BBC225BE9071D7"
            ),
            cofactor=8,
        ),
    ),
    MontgomeryCurve(
        "M-511",
        p=2**511 - 187,
        A=530438,
        subgroup=Subgroup(
            x=5,
            y=_hex(
                "2FBDC0AD8530803D28FDBAD354BB488D32399AC1CF8F6E01EE3F96389B90C809"
                "422B9429E8A43DBF49308AC4455940ABE9F1DBCA542093A895E30A64AF056FA5"
            ),
            order=_hex(
                "1000000000000000000000000000000000000000000000000000000000000000"
                "17B5FEFF30C7F5677AB2AEEBD13779A2AC125042A6AA10BFA54C15BAB76BAF1B"
            ),
            cofactor=8,
        ),
    ),
    WeierstrassCurve(
        "P-192",
        p=2**192 - 2**64 - 1,
        a=-3,
        b=0x64210519E59C80E70FA7E9AB72243049FEB8DEECC146B9B1,
        subgroup=Subgroup(
            x=0x188DA80EB03090F67CBF20EB43A18800F4FF0AFD82FF1012,
            y=0x7192B95FFC8DA78631011ED6B24CDD573F977A11E794811,
            order=0xFFFFFFFFFFFFFFFFFFFFFFFF99DEF836146BC9B1B4D22831,
            cofactor=1,
        ),
    ),
    WeierstrassCurve(
        "P-224",
        p=2**224 - 2**96 + 1,
        a=-3,
        b=0xB4050A850C04B3ABF54132565044B0B7D7BFD8BA270B39432355FFB4,
        subgroup=Subgroup(
            x=0xB70E0CBD6BB4BF7F321390B94A03C1D356C21122343280D6115C1D21,
            y=0xBD376388B5F723FB4C22DFE6CD4375A05A07476444D5819985007E34,
            order=0xFFFFFFFFFFFFFFFFFFFFFFFFFFFF16A2E0B8F03E13DD29455C5C2A3D,
            cofactor=1,
        ),
    ),
    WeierstrassCurve(
        "P-256",
        p=2**256 - 2**224 + 2**192 + 2**96 - 1,
        a=-3,
        b=0x5AC635D8AA3A93E7B3EBBD55769886BC651D06B0CC53B0F63BCE3C3E27D2604B,
        subgroup=Subgroup(
            x=0x6B17D1F2E12C4247F8BCE6E563A440F277037D812DEB33A0F4A13945D898C296,
            y=0x4FE342E2FE1A7F9B8EE7EB4A7C0F9E162BCE33576B315ECECBB6406837BF51F5,
            order=0xFFFFFFFF00000000FFFFFFFFFFFFFFFFBCE6FAADA7179E84F3B9CAC2FC632551,
            cofactor=1,
        ),
    ),
    WeierstrassCurve(
        "P-384",
        p=2**384 - 2**128 - 2**96 + 2**32 - 1,
        a=-3,
        b=_hex(
            "B3312FA7E23EE7E4988E056BE3F82D19181D9C6EFE814112"
            "0314088F5013875AC656398D8A2ED19D2A85C8EDD3EC2AEF"
        ),
        subgroup=Subgroup(
            x=_hex(
                "AA87CA22BE8B05378EB1C71EF320AD746E1D3B628BA79B98"
                "59F741E082542A385502F25DBF55296C3A545E3872760AB7"
            ),
            y=_hex(
                "3617DE4A96262C6F5D9E98BF9292DC29F8F41DBD289A147C"
                "E9DA3113B5F0B8C00A60B1CE1D7E819D7A431D7C90EA0E5F"
            ),
            order=_hex(
                "FFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFF"
                "C7634D81F4372DDF581A0DB248B0A77AECEC196ACCC52973"
            ),
            cofactor=1,
        ),
    ),
    WeierstrassCurve(
        "P-521",
        p=2**521 - 1,
        a=-3,
        b=_hex(
            "51953EB9618E1C9A1F929A21A0B68540EEA2DA725B99B315F3B8B489918EF109E"
            "156193951EC7E937B1652C0BD3BB1BF073573DF883D2C34F1EF451FD46B503F00"
        ),
        subgroup=Subgroup(
            x=_hex(
                "C6858E06B70404E9CD9E3ECB662395B4429C648139053FB521F828AF606B4D3DB"
                "AA14B5E77EFE75928FE1DC127A2FFA8DE3348B3C1856A429BF97E7E31C2E5BD66"
            ),
            y=_hex(
                "11839296A789A3BC0045C8A5FB42C7D1BD998F54449579B446817AFBD17273E662"
                "C97EE72995EF42640C550B9013FAD0761353C7086A272C24088BE94769FD16650"
            ),
            order=_hex(
                "1FFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFF"
                "A51868783BF2F966B7FCC0148F709A5D03BB5C9B8899C47AEBB6FB71E91386409"
            ),
            cofactor=1,
        ),
    ),
    WeierstrassCurve(
        "secp256k1",
        p=2**256 - 2**32 - 977,
        a=0,
        b=7,
        subgroup=Subgroup(
            x=0x79BE667EF9DCBBAC55A06295CE870B07029BFCDB2DCE28D959F2815B16F81798,
            y=0x483ADA7726A3C4655DA4FBFC0E1108A8FD17B448A68554199C47D08FFB10D4B8,
            order=0xFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFEBAAEDCE6AF48A03BBFD25E8CD0364141,
            cofactor=1,
        ),
    ),
)
