"""Claims, runs and recovers the jobs of a study, for any number of workers and hosts.

A worker holds its job's lock while it trains, and the lock `trials` while it chooses or records one.
"""

import contextlib
import time
import traceback
from collections.abc import Callable, Iterable

import optuna

from ganforge import clock
from ganforge.errors import Diverged, Interrupted, UserError
from ganforge.training.devices import is_out_of_memory

from .jobs import History, Job, Outcome, Policy, Proposal, Scores
from .records import JobStart, note_outcome, note_start, outcomes, starts, study_record
from .runs import mend, parent_checkpoint
from .storage import DATABASE_ERRORS, Locks
from .study import TrialBook
from .trials import MOST_ATTEMPTS

Run = Callable[[Job, Callable[[int, Scores], bool]], Outcome]

_POLL_SECONDS = 0.5
# How long a job is left to the host that has its parent's checkpoint.
_COURTESY_SECONDS = 2.0


class Scheduler:
    """Runs the jobs that a policy asks for. Only a policy that makes a `Proposal` needs the `book`."""

    def __init__(self, study: optuna.Study, locks: Locks, run: Run, book: TrialBook | None = None) -> None:
        self.study, self.locks, self._run, self._book = study, locks, run, book
        self._first_offered: dict[str, float] = {}

    def run(self, policy: Policy, between_jobs: Callable[[], None] = lambda: None, prefix: str = "") -> None:
        """Run jobs until the policy has none, and no other worker is still on one whose key has `prefix`."""
        while True:
            with contextlib.ExitStack() as held:
                with self.locks.holding("trials"):
                    history = self._history()
                    wanted = policy(history)
                    claimed = wanted and self._claim(wanted, held)
                if claimed:
                    claimed()
            finished = not wanted and not any(key.startswith(prefix) for key in history.running)
            if not claimed and not finished:
                time.sleep(_POLL_SECONDS)
            between_jobs()
            if self._book:
                with self.locks.holding("trials"):
                    self._book.stop_if_broken(finished)
            if finished:
                return

    def history(self) -> History:
        with self.locks.holding("trials"):
            return self._history()

    def forget_failures(self) -> None:
        """Give another try to jobs that failed or were killed. One that diverged would again."""
        with self.locks.holding("trials"):
            history = self._history()
            for key in (key for key, outcome in history.ended.items() if outcome.failed is not None):
                note_outcome(self.study, key, None)
            for key in starts(self.study).keys() - set(history.running):
                note_start(self.study, key, None)

    def mend(self, jobs: Iterable[Job], redo: bool = True) -> None:
        """Mend the files of these runs. With `redo`, one that is then unfinished will be run again."""
        with self.locks.holding("trials"):
            ended = outcomes(self.study)
            for job in jobs:
                if job.key in ended and ended[job.key].result and mend(job) and redo:
                    note_outcome(self.study, job.key, None)

    def _is_free(self, key: str) -> bool:
        if free := self.locks.acquire(key):
            self.locks.release(key)
        return free

    def _history(self) -> History:
        """Read the history. A job that was claimed, and whose lock is free, has lost its worker."""
        running = self._book.reap(self._is_free) if self._book else set()
        ended = outcomes(self.study)
        for key, start in starts(self.study).items():
            if key in ended:
                note_start(self.study, key, None)
            elif not self._is_free(key):
                running.add(key)
            elif start.deaths + 1 >= MOST_ATTEMPTS:
                killed = f"Its process was killed {MOST_ATTEMPTS} times, perhaps for want of memory."
                ended[key] = Outcome(failed=killed)
                self._end(key, ended[key])
        trials = self.study.get_trials(deepcopy=False)
        return History(ended, running, clock.now(), trials, study_record(self.study).void)

    def _claim(self, wanted: Job | Proposal, held: contextlib.ExitStack) -> Callable[[], None] | None:
        """Take the job's lock for as long as `held` lasts, and return the function that trains it."""
        if isinstance(wanted, Proposal):
            assert self._book is not None
            trial, job = self._book.open(wanted)
        else:
            trial, job = None, wanted
        if self._is_better_run_elsewhere(job) or not self.locks.acquire(job.key):
            return None
        held.callback(self.locks.release, job.key)
        if trial:
            return lambda: self._run_trial(trial, job)
        earlier = starts(self.study).get(job.key)
        note_start(self.study, job.key, JobStart(earlier.deaths + 1 if earlier else 0))
        return lambda: self._run_job(job)

    def _is_better_run_elsewhere(self, job: Job) -> bool:
        if not job.parent or parent_checkpoint(job.parent):
            return False
        return clock.now() - self._first_offered.setdefault(job.key, clock.now()) < _COURTESY_SECONDS

    def _run_job(self, job: Job) -> None:
        try:
            outcome, _ = self._attempt(job, lambda step, scores: True)
        except BaseException:
            with contextlib.suppress(Exception):
                note_start(self.study, job.key, None)
            raise
        with self.locks.holding("trials"):
            self._end(job.key, outcome)

    def _run_trial(self, trial: optuna.Trial, job: Job) -> None:
        book = self._book
        assert book is not None
        try:
            outcome, error = self._attempt(job, lambda step, scores: book.goes_on(trial, job, step, scores))
        except BaseException:
            with contextlib.suppress(Exception):
                book.abandon(trial)
            raise
        with self.locks.holding("trials"):
            book.close(trial, outcome, error)

    def _attempt(self, job: Job, goes_on: Callable[[int, Scores], bool]) -> tuple[Outcome, Exception | None]:
        """Train a job. Return its outcome, and the error if that may be a bug which every job will meet."""
        started, bug = clock.now(), None
        try:
            outcome = self._run(job, goes_on)
        except (Interrupted, *DATABASE_ERRORS):
            raise
        except Diverged as error:
            outcome = Outcome(diverged=str(error))
        except Exception as error:
            # The error is kept, and its frames would keep the job's networks in memory.
            traceback.clear_frames(error.__traceback__)
            bug = None if is_out_of_memory(error) else error
            kind = "" if isinstance(error, UserError) else f"{type(error).__name__}: "
            outcome = Outcome(failed=f"{kind}{error}" if bug else "out of memory")
        outcome.seconds = outcome.seconds | {"all": clock.now() - started}
        return outcome, bug

    def _end(self, key: str, outcome: Outcome) -> None:
        note_outcome(self.study, key, outcome)
        note_start(self.study, key, None)
