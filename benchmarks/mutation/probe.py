"""What each condition of the scratch copy is passed through, in every process of a test."""

import mmap
from functools import cache
from pathlib import Path

from benchmarks.mutation.confinement import confine_to

_MET_FALSE, _MET_TRUE, _FORCED, _WIDTH = range(4)


class Table:
    """A file that all processes map. It has three bytes for each condition.

    An outcome is a pair of a condition's number and a truth value.
    """

    def __init__(self, path):
        with path.open("r+b") as file:
            self._bytes = mmap.mmap(file.fileno(), 0)

    @classmethod
    def create(cls, path, count):
        path.write_bytes(bytes(_WIDTH * count))
        return cls(path)

    def probe(self, number, value):
        start = _WIDTH * number
        self._bytes[start + (_MET_TRUE if value else _MET_FALSE)] = 1
        forced = self._bytes[start + _FORCED]
        return forced == 2 if forced else value

    def force(self, number, value):
        self._bytes[_WIDTH * number + _FORCED] = 1 + value

    def met(self):
        return [
            (number, value)
            for value, start in ((False, _MET_FALSE), (True, _MET_TRUE))
            for number, is_met in enumerate(self._bytes[start::_WIDTH])
            if is_met
        ]

    def clear(self):
        self._bytes[:] = bytes(len(self._bytes))


@cache
def attach(path):
    """Return the probe of this table, and confine this process to the table's folder for good."""
    confine_to(Path(path).parent)
    return Table(Path(path)).probe
