"""Counts the seconds that a study has had, over all its launches, workers and hosts."""

import math

import optuna

from ganforge import clock

from .records import note, study_record

_SECONDS_BETWEEN_NOTES = 2.0


class StudyClock:
    """Runs on from the time that the study has stored, for as long as this process is awake."""

    def __init__(self, study: optuna.Study) -> None:
        self._study, self._noted_at = study, clock.now()
        self._zero = clock.now() - study_record(study).spent

    @property
    def spent(self) -> float:
        return clock.now() - self._zero

    def moment(self, spent: float) -> float:
        """Return what `clock.now` will say when the study has had so many seconds."""
        return self._zero + spent

    def set(self, spent: float, most: float = math.inf) -> None:
        """Set the time, here and in the study, which never stores more than `most`."""
        self._zero, self._noted_at = clock.now() - spent, clock.now()
        note(self._study, spent=min(spent, most))

    def share(self, most: float = math.inf) -> None:
        """Every few seconds, store the time, or catch up with a process that ran while this one slept."""
        if clock.now() - self._noted_at > _SECONDS_BETWEEN_NOTES:
            self.set(max(study_record(self._study).spent, self.spent), most)
