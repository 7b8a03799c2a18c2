"""Transfers beside the exchange of mail, each on a thread and a connection of its own."""

import threading
import time
from collections.abc import Callable, Iterable

from ecmsg.client.sync.uplink import Leash, Uplink
from ecmsg.errors import EcmsgError

# So that a small file need not wait for a large one, and a slow link is not split much further.
_AT_ONCE = 3
_JOIN_SECONDS = 0.15


class Errands:
    """`work` gets a list of jobs. It must itself record what becomes of them."""

    def __init__(self, uplink: Uplink, work: Callable[[list[int]], object]) -> None:
        self._uplink, self._work = uplink, work
        self._started: list[_Errand] = []

    @property
    def pending(self) -> bool:
        """Whether any is under way, or has ended since the last `start`."""
        return bool(self._started)

    @property
    def any_ended(self) -> bool:
        return any(errand.ended.is_set() for errand in self._started)

    def has(self, job: int) -> bool:
        return any(job in errand.jobs for errand in self._started)

    def start(self, jobs: Callable[[], Iterable[int]]) -> None:
        """One errand, for those of the jobs that none has yet."""
        for errand in [errand for errand in self._started if errand.ended.is_set()]:
            self._started.remove(errand)
            if errand.fault:
                raise errand.fault
        if len(self._started) < _AT_ONCE and (new := [job for job in jobs() if not self.has(job)]):
            self._started.append(_Errand(self._uplink, self._work, new))

    def wait(self, head_start: float, longest: float | None = None) -> bool:
        """For the newest errand, until it has had its head start. False if that is over."""
        if not self._started:
            return False
        newest = self._started[-1]
        left = newest.began + head_start - time.monotonic()
        ended = newest.ended.wait(max(0, min(left, longest or left)))
        return ended or left > (longest or left)

    def close(self) -> None:
        for errand in self._started:
            errand.leash.pull()
        for errand in self._started:
            errand.ended.wait(_JOIN_SECONDS)
        self._started = []


class _Errand:
    def __init__(
        self, uplink: Uplink, work: Callable[[list[int]], object], jobs: list[int]
    ) -> None:
        self.jobs, self.began = set(jobs), time.monotonic()
        self.leash, self.ended = Leash(), threading.Event()
        self.fault: Exception | None = None

        def run() -> None:
            uplink.wear(self.leash)
            try:
                work(jobs)
            except EcmsgError:
                pass  # The exchange of mail meets the same trouble, and reports it.
            except Exception as fault:
                self.fault = fault
            finally:
                uplink.hang_up()
                self.ended.set()

        thread = threading.Thread(target=run, name="transfer", daemon=True)
        thread.start()
        uplink.background.add(thread)
