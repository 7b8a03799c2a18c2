"""The numbers that the papers print, to set beside ours. Their figures' points are not here."""

BUTTERFIELD = (
    "Butterfield, Implementation and Analysis of an Elliptic Curve Cryptography System (2021)"
)
KULTINOV = "Kultinov's thesis on ECC over character arrays and bit sets (2019)"
BISTA = "Bista and Bidari, An Efficient Approach to Elliptic Curve Cryptography"
OKHRIMENKO = "Okhrimenko and Kovtun's experiments with delayed carry in ECDSA (2019)"
BASOLD = "Basold's thesis on elliptic curves in parallel hardware (2010)"
DUDECT = "Reparaz, Balasch and Verbauwhede, Dude, is my code constant time? (2017)"
MINERVA = "Jancar, Sedlacek, Svenda and Sys, Minerva: The curse of ECDSA nonces (2020)"

# Section IV.A: seconds to generate a key pair, by strength in bits.
BUTTERFIELD_RSA_SECONDS = {112: 0.82, 128: 4.9}
BUTTERFIELD_ECC_SECONDS = {112: 0.096, 128: 0.11}

# Tables 4.1 to 4.5: seconds on (decimal digits, bit arrays), at each of these sizes.
KULTINOV_BITS = (160, 192, 256, 384, 512)
KULTINOV_INTEGER_SECONDS = {
    "add": (
        (0.9024e-6, 0.9602e-6, 0.7904e-6, 1.4684e-6, 1.6644e-6),
        (1.2686e-6, 1.0700e-6, 1.1150e-6, 2.7106e-6, 2.2730e-6),
    ),
    "subtract": (
        (0.7214e-6, 0.5934e-6, 0.4484e-6, 0.6130e-6, 0.8030e-6),
        (3.3352e-6, 2.8514e-6, 2.8286e-6, 4.0692e-6, 4.7016e-6),
    ),
    "multiply": (
        (30.3884e-6, 50.8660e-6, 62.8070e-6, 148.6238e-6, 236.4642e-6),
        (162.2900e-6, 347.0710e-6, 477.0820e-6, 1408.4024e-6, 2487.5310e-6),
    ),
    "divide by 2": (
        (103.0684e-6, 194.2446e-6, 223.0538e-6, 500.7140e-6, 905.4234e-6),
        (161.9710e-6, 347.4570e-6, 477.5352e-6, 1403.7164e-6, 2486.3946e-6),
    ),
    "modular power": (
        (104.8746e-3, 156.6182e-3, 191.8902e-3, 343.8816e-3, 495.5048e-3),
        (315.4860e-3, 489.4174e-3, 558.2576e-3, 943.9348e-3, 1269.3418e-3),
    ),
}
# Tables 4.6 and 4.7: seconds on P-192. He did not time bit arrays in Jacobian coordinates.
KULTINOV_POINT_SECONDS = {
    ("decimal digits", "affine addition"): 7.0504e-3,
    ("decimal digits", "affine doubling"): 25.4880e-3,
    ("decimal digits", "affine multiplication"): 448.0902e-3,
    ("bit arrays", "affine addition"): 19.4550e-3,
    ("bit arrays", "affine doubling"): 58.7686e-3,
    ("bit arrays", "affine multiplication"): 1046.708e-3,
    ("decimal digits", "Jacobian addition"): 8.2093e-3,
    ("decimal digits", "Jacobian doubling"): 8.3371e-3,
    ("decimal digits", "Jacobian multiplication"): 294.576e-3,
}

# Tables 1 and 2, by scalar length: average operations, and bits to record.
BISTA_CHAIN = {
    64: (69, 48),
    96: (112, 48),
    128: (160, 56),
    160: (247, 56),
    192: (341, 64),
    224: (435, 72),
    256: (530, 72),
    288: (628, 80),
    320: (706, 88),
    352: (793, 96),
    384: (884, 96),
    416: (961, 104),
    448: (1067, 104),
    480: (1172, 120),
    512: (1279, 128),
}
# Table 3, for 160 bits: additions (with subtractions) and doublings. Table 4: cycles of each.
BISTA_AT_160_BITS = {
    "Addition-retreat scheme": (250, 0),
    "EEA, modular reduction and squaring": (80, 260),
    "GCF, window method": (232, 0),
    "Shamir's trick": (121, 160),
    "Interleave method": (160, 160),
}
BISTA_CYCLES = (33049, 40737)

OKHRIMENKO_CURVES = ("P-192", "P-224", "P-256", "P-384", "P-521")
# Table 3, "original": milliseconds in C++ with 64-bit words.
OKHRIMENKO_MILLISECONDS = {
    "private key": (0.0048, 0.0068, 0.0078, 0.0137, 0.0265),
    "public key": (0.1307, 0.3079, 0.4841, 0.9165, 1.0273),
    "sign": (0.1372, 0.3345, 0.4950, 0.9830, 1.0524),
    "verify": (0.1338, 0.3558, 0.5162, 0.9905, 1.0941),
}
# Table 1: the same with 32-bit words.
OKHRIMENKO_32_BIT_MILLISECONDS = {
    "private key": (0.013, 0.013, 0.015, 0.020, 0.051),
    "public key": (0.410, 0.681, 1.360, 3.030, 4.775),
    "sign": (0.416, 0.682, 1.384, 2.996, 4.806),
    "verify": (0.420, 0.694, 1.400, 3.100, 4.937),
}
# Tables 2 and 4: the speed-up from delayed carry, by word size.
OKHRIMENKO_GAINS = {
    32: {
        "private key": (1.18, 1.18, 1.15, 1.11, 1.02),
        "public key": (1.02, 1.06, 1.02, 1.06, 1.04),
        "sign": (1.03, 1.03, 1.03, 1.01, 1.02),
        "verify": (1.03, 1.02, 1.02, 1.01, 1.02),
    },
    64: {
        "private key": (1.02, 1.06, 1.08, 1.04, 1.03),
        "public key": (1.04, 1.03, 1.01, 1.01, 1.01),
        "sign": (1.04, 1.03, 1.02, 1.05, 1.02),
        "verify": (1.01, 1.03, 1.01, 1.04, 1.03),
    },
}

# Table 4.2: the row, whether it is projective, its units, whether it ends by converting to affine
# form, and then the cycles to add and to multiply.
BASOLD_CYCLES = (
    ("Affine, sequential", False, 1, False, 10_782, 507_288),
    ("Affine, 2 units", False, 2, False, 10_768, 506_811),
    # We cannot explain this addition's cycles: its 20 products alone need 3,260.
    ("Projective, sequential", True, 1, False, 2_412, 97_869),
    ("… with conversion", True, 1, True, 24_951, 120_476),
    ("Projective, 4 units", True, 4, False, 1_194, 47_826),
    ("… with conversion", True, 4, True, 23_733, 70_432),
)
# He does not give his scalar. His affine multiplication takes as long as 47 additions, which is
# what 32 bits need.
BASOLD_SCALAR_BITS = 32
BASOLD_LOGIC_BLOCKS = (3000, 9000)  # Section 4.2.2: a field unit without and with division.
