"""What a circuit is given, and what it must answer and when."""

from typing import NamedTuple


class Case(NamedTuple):
    inputs: dict[str, int]
    outputs: dict[str, int]
    """From the curve library."""
    cycles: int
    """From the Python model: the cycle of `start` to the cycle of `done`, counting both."""

    @property
    def patience(self) -> int:
        """A circuit that has not finished by this cycle is given up."""
        return 2 * self.cycles + 10
