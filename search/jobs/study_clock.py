"""Counts the seconds that a study has had, over all its launches, workers and hosts."""

import math

from ganforge import clock

from .ledger import Ledger

# Writing the report and exiting take this long, after the last job.
REPORT_SECONDS = 2.0
_SECONDS_BETWEEN_NOTES = 2.0


class StudyClock:
    """Runs on from the time that the study has stored, for as long as this process is awake."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger, self._noted_at = ledger, clock.now()
        self._zero = clock.now() - ledger.record().spent
        # The study never stores more seconds than this.
        self.most = math.inf

    @property
    def spent(self) -> float:
        return clock.now() - self._zero

    def moment(self, spent: float) -> float:
        """Return what `clock.now` will say when the study has had so many seconds."""
        return self._zero + spent

    def set(self, spent: float) -> None:
        """Set the time, here and in the study."""
        self._zero, self._noted_at = clock.now() - spent, clock.now()
        self._ledger.note(spent=min(spent, self.most))

    def share(self) -> None:
        """Every few seconds, store the time, or catch up with a process that ran while this one slept."""
        if clock.now() - self._noted_at >= _SECONDS_BETWEEN_NOTES:
            self.set(max(self._ledger.record().spent, self.spent))
