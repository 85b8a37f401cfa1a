"""Claims, runs and recovers the jobs of a study, for any number of workers and hosts.

A worker holds its job's lock while it trains, and the lock `trials` while it chooses or records one. A job
that is unfinished, and whose lock is free, has lost its worker and is there for the taking again.
"""

import contextlib
import dataclasses
import itertools
import time
import traceback
from collections.abc import Callable

from msgspec.structs import replace

from ganforge import clock
from ganforge.config.model_files import source_digests
from ganforge.console import log
from ganforge.errors import Diverged, Interrupted, Killed, ProcessFailed, UserError
from ganforge.metrics.combined import combined_fid
from ganforge.storage.study import JobRecord
from ganforge.training.devices import is_out_of_memory
from ganforge.training.signals import StopRequest, handling_signals

from ..tournament import Standings, Tournament
from .database import DATABASE_ERRORS, Locks
from .job import Attempt, History, Job, trial_number
from .ledger import Ledger
from .runs import mend
from .team import ONE_DEVICE, Team
from .teamwork import Teamwork

Watch = Callable[[History], None]

# A job whose process dies this often is taken to be the cause.
MOST_ATTEMPTS = 3
# Errors in a row that stop a search: before any trial has worked, and after.
_ERRORS_AT_FIRST, _ERRORS_LATER = 3, 10
_POLL_SECONDS, _SECONDS_BETWEEN_REPORTS = 0.5, 2.0
# A running job spends at most this share of its time on passing its checkpoints to other hosts.
_PUBLISHING_SHARE = 0.05


class Scheduler:
    """Runs the jobs that a tournament asks for. `do` does one of them, as a `Runner` does.

    A job that takes every device gets the `team`'s.
    """

    def __init__(
        self, ledger: Ledger, locks: Locks, do: Callable[[Job, Attempt], None], team: Team = ONE_DEVICE
    ) -> None:
        self.ledger, self.locks, self._do = ledger, locks, do
        # Called after each of this process's jobs, before the next is chosen.
        self.after_job: Callable[[], None] = lambda: None
        self._teamwork = Teamwork(team, locks)
        # The last error of a trial that may be a bug, which every trial would meet.
        self._error: Exception | None = None

    def run(self, tournament: Tournament, watch: Watch = lambda history: None) -> Standings:
        """Run jobs until none is to come. `watch` sees the history between jobs, and every few seconds."""
        while True:
            with contextlib.ExitStack() as held:
                with self.locks.holding("trials"):
                    history = self._history()
                    standings = tournament.standings(history)
                    self._stop_if_broken(history, standings.is_over)
                    job = standings.next_job
                    team = job and self._teamwork.team_for(job)
                    record = job and team and self._claim(job, history, held)
                watch(history)
                if job and team and record:
                    self._attempt(job, record, team, watch)
                    self.after_job()
                elif standings.is_over:
                    return standings
                elif invited := self._teamwork.accept(tournament, history):
                    self._assist(invited, history.records[invited.key], watch)
                else:
                    time.sleep(_POLL_SECONDS)

    def finish(self, tournament: Tournament, watch: Watch) -> Standings:
        """Run a tournament to its end, fetch and mend its runs' files, and train again any lost steps."""
        standings, lost_steps = self.run(tournament, watch), False
        # The other nodes may leave now.
        self._teamwork.team = self._teamwork.team.alone
        jobs = [job for _, job, _ in standings.runs]
        for job in jobs:
            self.ledger.files.fetch(job.folder)
        self.ledger.files.keep_only(place for job in jobs for place in job.places)
        with self.locks.holding("trials"):
            history = self._history()
            for job in jobs:
                # A run that is not paced to its deadline would now miss it. The study still has its result.
                can_redo = not job.budget.deadline or job.spec.run.time_budget
                if (record := history.ended(job.key)) and record.result and mend(job) and can_redo:
                    self.forget(job.key, record)
                    lost_steps = True
        return self.run(tournament, watch) if lost_steps else standings

    def history(self) -> History:
        with self.locks.holding("trials"):
            return self._history()

    def forget_failures(self, stage: str | None = None) -> None:
        """Give another try to jobs that failed or were killed, in one `stage` or in all.

        A trial's failure stays, as a lesson.
        """
        with self.locks.holding("trials"):
            history = self._history()
            for key, record in history.records.items():
                is_idle = record.state in ("failed", "unfinished") and key not in history.running
                if is_idle and trial_number(key) is None and stage in (None, record.stage):
                    self.forget(key, record)

    def forget(self, key: str, record: JobRecord) -> None:
        """Make a job wait to be run again."""
        self.ledger.write(key, JobRecord(record.stage, record.title))

    def _history(self) -> History:
        history, running = self.ledger.history(), set()
        for key, record in history.records.items():
            if record.has_ended:
                continue
            if self.locks.is_held(key):
                running.add(key)
            elif record.attempts >= MOST_ATTEMPTS:
                killed = f"Its process was killed {MOST_ATTEMPTS} times, perhaps for want of memory."
                self.ledger.write(key, replace(record, state="failed", reason=killed))
                return self._history()
        return dataclasses.replace(history, running=frozenset(running))

    def _claim(self, job: Job, history: History, held: contextlib.ExitStack) -> JobRecord | None:
        """Take the job's lock for as long as `held` lasts, and store that the job has begun."""
        if not self.locks.acquire(job.key):
            return None
        held.callback(self.locks.release, job.key)
        record = JobRecord(
            job.stage, job.title, attempts=history.records.get(job.key, JobRecord()).attempts + 1
        )
        if proposal := job.proposal:
            record.genotype, record.key = proposal.genotype.to_json(), proposal.genotype.key
            record.sources, record.based_on = source_digests(job.spec) or None, proposal.based_on
        self.ledger.begin(job, record)
        return record

    def _assist(self, job: Job, record: JobRecord, watch: Watch) -> None:
        """Add this node's ranks to a job that its team's first node has claimed, and will record."""

        def on_step(step: int) -> None:
            watch(history := self.history())
            if job.key not in history.running or history.records[job.key].invitation != record.invitation:
                raise Killed("The first node has ended the job.")

        for place in job.places:
            self.ledger.files.fetch(place, exactly=True)
        # The first node meets the same failure, or the loss of this node's ranks, and decides what follows.
        with contextlib.suppress(UserError, Diverged, ProcessFailed):
            self._do(job, Attempt(on_step=on_step, team=self._teamwork.team))

    def _attempt(self, job: Job, record: JobRecord, team: Team, watch: Watch) -> None:
        """Run a claimed job, and store how it ended. One that a signal stops keeps all its attempts."""
        started, files, stop = clock.now(), self.ledger.files, StopRequest("Stopped.")
        with handling_signals(stop, ctrl_c=False):
            try:
                for place in job.places:
                    files.fetch(place)
                if team.nodes > 1:
                    for place in job.places:
                        files.publish(place)
                    record.invitation = self._teamwork.invitation()
                    self.ledger.write(job.key, record)
                with stop.at_once():
                    self._do(job, self._reporting(job, record, team, watch, stop))
                record.state = record.state if record.has_ended else "complete"
            except Diverged as error:
                record.state, record.reason = "diverged", str(error)
            except BaseException as error:
                is_a_stop = stop.signal_number or isinstance(error, (Interrupted, *DATABASE_ERRORS))
                if is_a_stop or not isinstance(error, Exception):
                    with contextlib.suppress(Exception):
                        stopped = replace(record, state="unfinished", attempts=record.attempts - 1)
                        self.ledger.write(job.key, stopped)
                        files.publish(job.output)
                    raise
                if isinstance(error, ProcessFailed) and record.attempts < MOST_ATTEMPTS:
                    log.warning(f"{job.title} lost a rank, and goes on from its checkpoint: {error}")
                else:
                    record.state, record.reason = "failed", self._describe(error, job)
            files.publish(job.output)
            record.seconds, record.invitation = record.seconds | {"all": clock.now() - started}, None
            with self.locks.holding("trials"):
                self.ledger.write(job.key, record)
        if stop.signal_number:
            raise stop.error(stop.signal_number)

    def _reporting(self, job: Job, record: JobRecord, team: Team, watch: Watch, stop: StopRequest) -> Attempt:
        """Return the attempt by which a running job reaches the study. No signal breaks into its queries."""
        reported = publish_at = clock.now()

        def on_step(step: int) -> None:
            nonlocal reported, publish_at
            if (now := clock.now()) - reported < _SECONDS_BETWEEN_REPORTS:
                return
            with stop.deferred():
                if now >= publish_at:
                    self.ledger.files.publish(job.output)
                    publish_at = now + (clock.now() - now) / _PUBLISHING_SHARE
                record.step, reported = step, clock.now()
                self.ledger.write(job.key, record)
                watch(self.ledger.history())
                if team.nodes > 1:
                    self._teamwork.check_whole()

        def should_prune() -> bool:
            step, scores = record.rungs[-1]
            # A pruner compares trials at equal steps, which those of equal work are not.
            if job.budget.unit or not job.budget.rungs:
                return False
            with stop.deferred():
                return self.ledger.report(job.key, step, combined_fid(scores), step < job.budget.rungs[-1])

        return Attempt(record, on_step, should_prune, team)

    def _describe(self, error: Exception, job: Job) -> str:
        if is_out_of_memory(error):
            return "out of memory"
        if job.proposal:
            # Its frames would keep the job's networks in memory.
            traceback.clear_frames(error.__traceback__)
            self._error = error
        return str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}"

    def _stop_if_broken(self, history: History, is_over: bool) -> None:
        """Raise the last error if trials do nothing but fail. They will not count once it is mended."""
        if self._error is None:
            return
        ended = [trial for trial in history.trials if trial.record.has_ended]
        streak = list(itertools.takewhile(lambda trial: trial.record.state == "failed", reversed(ended)))
        nothing_worked = len(streak) == len(ended)
        if len(streak) >= _ERRORS_LATER or (nothing_worked and (is_over or len(streak) >= _ERRORS_AT_FIRST)):
            uncounted = [*self.ledger.record().uncounted_trials, *(trial.number for trial in streak)]
            self.ledger.note(uncounted_trials=uncounted)
            raise self._error
