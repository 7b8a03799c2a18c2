"""Work that arrives together is done together, so that it shares one disk sync."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

Job = TypeVar("Job")
Result = TypeVar("Result")


class _Ticket(Generic[Job, Result]):
    outcome: Result | BaseException

    def __init__(self, job: Job, weight: int) -> None:
        self.job = job
        self.weight = weight
        self.called = threading.Lock()
        self.called.acquire()


class GroupCommit(Generic[Job, Result]):
    """Whoever is first in line runs the jobs of those behind, so a lone job waits for nobody.

    `run` gives each job's result or error. It never runs twice at once.
    """

    def __init__(
        self, run: Callable[[list[Job]], Sequence[Result | Exception]], capacity: int
    ) -> None:
        self._run = run
        self._capacity = capacity
        self._lock = threading.Lock()
        self._line: deque[_Ticket[Job, Result]] = deque()

    def submit(self, job: Job, weight: int = 1) -> Result:
        ticket: _Ticket[Job, Result] = _Ticket(job, weight)
        with self._lock:
            behind = bool(self._line)
            self._line.append(ticket)
        if behind:
            ticket.called.acquire()
        if not hasattr(ticket, "outcome"):
            self._lead()
        if isinstance(ticket.outcome, BaseException):
            raise ticket.outcome
        return ticket.outcome

    def _lead(self) -> None:
        group: list[_Ticket[Job, Result]] = []
        room = self._capacity
        with self._lock:
            for ticket in self._line:
                room -= ticket.weight
                if group and room < 0:
                    break
                group.append(ticket)
        outcomes: Sequence[Result | BaseException]
        try:
            outcomes = self._run([ticket.job for ticket in group])
        except BaseException as error:
            outcomes = [error] * len(group)
        with self._lock:
            for outcome in outcomes:
                self._line.popleft().outcome = outcome
            if self._line:
                self._line[0].called.release()
        for ticket in group:
            ticket.called.release()
