"""The studies by name. Naming them imports nothing, so `ecmsg --help` stays quick."""

import importlib
import runpy
import sys
from typing import TYPE_CHECKING, Any

from ecmsg.errors import InvalidInput
from ecmsg.installation import require_extras

if TYPE_CHECKING:
    from ecmsg.analysis.frame.study import Study

SUMMARIES = {
    "walkthrough": "The 'Hello, Bob!' exchange step by step, and the group law drawn",
    "timing": "Timing side channels: the leak in double-and-add, and the cures",
    "leak": "The same test on your own function: --target MODULE:FUNCTION",
    "nonces": "What a leak is worth: a key recovered from its signatures' times",
    "rsa": "ECC against RSA at equal strength: speed and sizes",
    "curves": "Curve against curve: key generation, signing, verifying, ECDH",
    "multiplication": "Scalar multiplication: methods and coordinate systems",
    "bignum": "Decimal-digit and bit-array integers against Python's int",
    "delayed-carry": "Integers with spare carry bits against ordinary ones, in C",
    "ecdlp": "Discrete logarithms on toy curves, and a repeated nonce",
    "schemes": "ECDH, ElGamal, ECDSA and ECMQV between two parties",
    "parallel": "Binary-curve point formulas scheduled on 1 to 5 field units",
    "hardware": "Those units and a whole k·P core as RTL: time, area, Verilog",
}
TARGET_STUDY = "leak"  # The one study that runs the user's code.


def require_study(name: str) -> None:
    """Raise `MissingExtra` unless this study, or `all`, can be measured here."""
    own = ["hardware"] if name == "hardware" else []
    require_extras("a study" if name == "all" else f"the {name} study", "analysis", *own)


def load_study(name: str) -> "Study[Any]":
    """The `STUDY` of the module that bears its name, or of `study.py` in such a folder."""
    if name not in SUMMARIES:
        raise InvalidInput(f"there is no study named {name[:40]!r}", hint="run: ecmsg analyze list")
    module = importlib.import_module(f"ecmsg.analysis.studies.{name.replace('-', '_')}")
    if hasattr(module, "__path__"):
        module = importlib.import_module(f"{module.__name__}.study")
    study: Study[Any] = module.STUDY
    return study


def run_as_script(name: str) -> None:
    """Run `ecmsg analyze NAME` with this process's arguments."""
    sys.argv[1:1] = ["analyze", name]
    runpy.run_module("ecmsg", run_name="__main__")
