"""The parameters of the named binary curves, from FIPS 186."""

from ecmsg.curves.binary.curve import BinaryCurve
from ecmsg.curves.binary.field import BinaryField
from ecmsg.curves.curve import Subgroup

CURVES = (
    BinaryCurve(
        "B-163",
        BinaryField(163, 7, 6, 3, 0),
        a=1,
        b=0x20A601907B8C953CA1481EB10512F78744A3205FD,
        subgroup=Subgroup(
            x=0x3F0EBA16286A2D57EA0991168D4994637E8343E36,
            y=0xD51FBC6C71A0094FA2CDD545B11C5C0C797324F1,
            order=0x40000000000000000000292FE77E70C12A4234C33,
            cofactor=2,
        ),
    ),
    BinaryCurve(
        "B-233",
        BinaryField(233, 74, 0),
        a=1,
        b=0x66647EDE6C332C7F8C0923BB58213B333B20E9CE4281FE115F7D8F90AD,
        subgroup=Subgroup(
            x=0xFAC9DFCBAC8313BB2139F1BB755FEF65BC391F8B36F8F8EB7371FD558B,
            y=0x1006A08A41903350678E58528BEBF8A0BEFF867A7CA36716F7E01F81052,
            order=0x1000000000000000000000000000013E974E72F8A6922031D2603CFE0D7,
            cofactor=2,
        ),
    ),
    BinaryCurve(
        "B-283",
        BinaryField(283, 12, 7, 5, 0),
        a=1,
        b=0x27B680AC8B8596DA5A4AF8A19A0303FCA97FD7645309FA2A581485AF6263E313B79A2F5,
        subgroup=Subgroup(
            x=0x5F939258DB7DD90E1934F8C70B0DFEC2EED25B8557EAC9C80E2E198F8CDBECD86B12053,
            y=0x3676854FE24141CB98FE6D4B20D02B4516FF702350EDDB0826779C813F0DF45BE8112F4,
            order=0x3FFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFEF90399660FC938A90165B042A7CEFADB307,
            cofactor=2,
        ),
    ),
)
