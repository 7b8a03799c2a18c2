"""Check each step against the day's log, or write that anew."""

import os
from collections import Counter

_BOUND = "at most: "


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
        advice = "if that is meant, see tests/client/days/__init__.py"
        assert lines == expected, f"{lines[0]} differs from its log; {advice}"
        pairs = (bound.split(" ", 1) for bound in bounds.removeprefix(_BOUND).split(", ") if bound)
        excess = work - Counter({kind: int(n) for n, kind in pairs})
        assert not excess, f"{lines[0]} does more work than its log allows; {advice}"
