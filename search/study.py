"""The trials of one study, as any number of workers claim, run and finish them."""

import contextlib
import itertools
import math
import time
import traceback
from collections import Counter
from collections.abc import Callable, Iterator

import optuna
from optuna.trial import FrozenTrial, Trial, TrialState

from ganforge.config.genotype import Genotype
from ganforge.console import log
from ganforge.errors import Diverged
from ganforge.training.devices import is_out_of_memory

from .proposals import Proposer
from .records import note, study_record, trial_record
from .storage import Locks
from .trials import is_orphan

# Trains a genotype, yielding (step, score) at each rung. It may note facts about it on the trial.
Objective = Callable[[Trial, Genotype], Iterator[tuple[int, float]]]

# A genotype whose process dies this often is taken to be the cause.
_MOST_ATTEMPTS = 3
# Errors in a row that stop the search: before any trial has worked, and after.
_ERRORS_AT_FIRST, _ERRORS_LATER = 3, 10
_POLL_SECONDS = 0.5


class SharedStudy:
    """Shares a study among workers. Each holds its trial's lock, and `trials` while it changes the list."""

    def __init__(self, study: optuna.Study, locks: Locks, proposer: Proposer, last_step: int) -> None:
        self.study, self.locks = study, locks
        self._proposer, self._settings, self._last_step = proposer, proposer.settings, last_step
        self._error: Exception | None = None
        self._exhausted = False

    @property
    def trials(self) -> list[FrozenTrial]:
        return self.study.get_trials(deepcopy=False)

    @property
    def deadline(self) -> float:
        return study_record(self.study).deadline or math.inf

    def start_clock(self) -> None:
        """Count `--timeout` from now, unless this joins trials that are running or finals that have begun."""
        timeout = self._settings.timeout
        with self.locks.holding("trials"):
            in_finals = timeout is not None and study_record(self.study).finals_after == timeout
            if not self._reap() and not in_finals:
                note(self.study, deadline=timeout and time.time() + timeout)

    def hold_clock(self, held: bool) -> None:
        """Keep `--timeout` expired until the finals end, so that a restart runs no trial to displace them."""
        note(self.study, finals_after=self._settings.timeout if held else None)

    def used(self) -> list[FrozenTrial]:
        """The trials that count towards `--n_trials`. Interruptions and a since-mended bug cost none."""
        trials, void = self.trials, study_record(self.study).void
        attempts: Counter[str] = Counter()
        counted = []
        for trial in trials:
            if trial.state == TrialState.WAITING or trial.number in void:
                continue
            if is_orphan(trial):
                attempts[key := trial_record(trial).key] += 1
                if not key or attempts[key] != _MOST_ATTEMPTS:
                    continue
            counted.append(trial)
        return counted

    def run(self, objective: Objective, after_trial: Callable[[], None] = lambda: None) -> None:
        """Run trials until the study has its number and no worker is still on one."""
        while True:
            with self.locks.holding("trials"):
                others_running = self._reap()
                claimed = self._claim()
            if claimed:
                try:
                    self._run_trial(*claimed, objective)
                finally:
                    self.locks.release(f"trial {claimed[0].number}")
            elif others_running:
                time.sleep(_POLL_SECONDS)
            after_trial()
            finished = not claimed and not others_running
            self._stop_if_broken(finished)
            if finished:
                return

    def _reap(self) -> bool:
        """Fail the running trials whose worker is gone. Returns whether any other is running."""
        alive = False
        for trial in self.study.get_trials(deepcopy=False, states=[TrialState.RUNNING]):
            if self.locks.acquire(name := f"trial {trial.number}"):
                self.study.tell(trial.number, state=TrialState.FAIL, skip_if_finished=True)
                self.locks.release(name)
            else:
                alive = True
        return alive

    def _claim(self) -> tuple[Trial, Genotype] | None:
        trials, used = self.trials, self.used()
        if len(used) >= self._settings.n_trials or (used and time.time() > self.deadline):
            return None
        if not any(trial.state == TrialState.WAITING for trial in trials):
            tried = {trial_record(trial).key for trial in used}
            retries = (t.params for t in trials if is_orphan(t) and trial_record(t).key not in {"", *tried})
            params = next(retries, None)
            if params is None and not self._exhausted:
                params = self._proposer.propose(used, tried)
            if params is None:
                if not self._exhausted:
                    log.warning(
                        f"After {len(used)} trials, no untried genotype within the budget can be found."
                    )
                self._exhausted = True
                return None
            self.study.enqueue_trial(params)

        trial = self.study.ask()
        genotype = self._proposer.suggest(trial)
        note(trial, genotype=genotype.to_json(), key=genotype.key)
        self.locks.acquire(f"trial {trial.number}")
        return trial, genotype

    def _run_trial(self, trial: Trial, genotype: Genotype, objective: Objective) -> None:
        try:
            score = self._run_rungs(trial, objective(trial, genotype))
        except Diverged as error:
            # Infinity, unlike a failure, teaches the sampler to stay away.
            note(trial, diverged=str(error))
            score = math.inf
        except Exception as error:
            memory = is_out_of_memory(error)
            note(trial, failure="out of memory" if memory else f"{type(error).__name__}: {error}")
            self.study.tell(trial, state=TrialState.FAIL)
            # The error is kept, and its frames would keep the trial's networks in memory.
            traceback.clear_frames(error.__traceback__)
            self._error = self._error if memory else error
            return
        except BaseException:
            with contextlib.suppress(Exception):
                self.study.tell(trial, state=TrialState.FAIL)
            raise
        if score is None:
            self.study.tell(trial, state=TrialState.PRUNED)
        else:
            self.study.tell(
                trial, [score, trial_record(trial).macs or 0] if self._settings.multi_objective else score
            )

    def _run_rungs(self, trial: Trial, rungs: Iterator[tuple[int, float]]) -> float | None:
        """The score at the last rung, or None if the trial is pruned or runs out of time before it."""
        scores = []
        for step, score in rungs:
            scores.append((step, score))
            note(trial, scores=scores)
            # Optuna cannot prune on two objectives.
            prunable = not self._settings.multi_objective
            if prunable:
                trial.report(score, step)
            if step >= self._last_step:
                return score
            if prunable and trial.should_prune():
                break
        return None

    def _stop_if_broken(self, finished: bool) -> None:
        """Raise the last error if trials do nothing but fail. They will not count once it is mended."""
        if self._error is None:
            return
        ended = [trial for trial in self.used() if trial.state.is_finished()]
        streak = list(itertools.takewhile(lambda trial: trial.state == TrialState.FAIL, reversed(ended)))
        nothing_worked = len(streak) == len(ended)
        if len(streak) >= _ERRORS_LATER or (nothing_worked and (finished or len(streak) >= _ERRORS_AT_FIRST)):
            with self.locks.holding("trials"):
                void = study_record(self.study).void
                note(self.study, void=void + [trial.number for trial in streak])
            raise self._error
