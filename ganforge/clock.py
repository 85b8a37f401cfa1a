"""The clock by which budgets are spent and work is timed. It stands still while the process is suspended.

No system tells a process that it was stopped with Ctrl-Z, frozen by a scheduler, or asleep with its laptop.
So a thread looks at the time ten times a second, and a long gap in which no CPU time was used is left out.
"""

import os
import threading
import time

_SECONDS_BETWEEN_LOOKS = 0.1
# A busy machine may keep the thread waiting this long.
_LONGEST_WAIT = 0.75


class _Watch:
    def __init__(self) -> None:
        self.suspended = 0.0
        self._lock = threading.RLock()
        # The time and this process's CPU time at the last look.
        self._last: tuple[float, float] | None = None

    def look(self, since: tuple[float, float] | None = None) -> float:
        with self._lock:
            if self._last is None:
                threading.Thread(target=self._keep_looking, name="ganforge clock", daemon=True).start()
            reading = (time.perf_counter(), time.process_time())
            before, self._last = since or self._last or reading, reading
            # A call that holds Python's lock also keeps the thread waiting, but it uses the CPU.
            if (idle := (reading[0] - before[0]) - (reading[1] - before[1])) > _LONGEST_WAIT:
                self.suspended += idle
            return reading[0] - self.suspended

    def _keep_looking(self) -> None:
        while True:
            time.sleep(_SECONDS_BETWEEN_LOOKS)
            self.look()


_watch = _Watch()
if hasattr(os, "register_at_fork"):
    # A fork has none of its parent's threads.
    os.register_at_fork(after_in_child=lambda: _Watch.__init__(_watch))


def now() -> float:
    """Return seconds from an arbitrary beginning, which this process shares with those that it starts."""
    return _watch.look()


def suspended() -> float:
    """Return the seconds that have been left out so far."""
    _watch.look()
    return _watch.suspended


def continue_from(parents_now: float, parents_suspended: float) -> None:
    """In a new process, carry on from the parent's readings at the moment when it started this one."""
    _watch.suspended = parents_suspended
    _watch.look(since=(parents_now + parents_suspended, 0.0))
