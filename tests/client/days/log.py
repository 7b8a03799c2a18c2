"""Check each step against the day's log, or write that anew."""

import difflib
import os
from collections import Counter

_BOUND = "at most: "
_ADVICE = "If that is meant, see tests/client/days/__init__.py"


class Log:
    def __init__(self, path):
        self._path, self._rewrites = path, bool(os.environ.get("ECMSG_TEST_REWRITE"))
        if self._rewrites:
            path.write_text("")
        self._steps = iter(path.read_text("utf-8").split("\n\n"))

    def step(self, lines, work):
        if self._rewrites:
            bounds = _BOUND + ", ".join(f"{n} {kind}" for kind, n in sorted(work.items()))
            with self._path.open("a", encoding="utf-8") as file:
                file.write("\n" * bool(file.tell()) + "\n".join([*lines, bounds, ""]))
            return
        *expected, bounds = next(self._steps).splitlines()
        difference = "\n".join(difflib.unified_diff(expected, lines, "log", "now", lineterm=""))
        assert not difference, f"{lines[0]} differs from its log. {_ADVICE}\n{difference}"
        pairs = (bound.split(" ", 1) for bound in bounds.removeprefix(_BOUND).split(", ") if bound)
        excess = work - Counter({kind: int(n) for n, kind in pairs})
        assert not excess, f"{lines[0]} does more work: {dict(excess)}. {_ADVICE}"
