"""One launch of a search by time: it keeps the study's clock, and shares the work."""

import math
import shutil

import msgspec

from ganforge import clock
from ganforge.loading import read_checkpoint
from ganforge.storage.study import JobRecord, TimePlan
from ganforge.training.pacing import SavedPace

from ..baselines import baselines_like
from ..jobs.database import serves_hosts
from ..jobs.job import History
from ..jobs.runs import run_in
from ..jobs.scheduler import Watch
from ..jobs.study_clock import REPORT_SECONDS
from ..session import Session, Share
from ..stages.promote import PREDICTIVE
from ..story import tell_changes
from ..tournament import Standings, Tournament
from .planning import describe, plan_time
from .shares import TimeShares, budget_seconds
from .stages import ByTime


class TimedSession(Session):
    time_plan: TimePlan

    def plan_work(self, started: float, may_spawn: bool) -> str:
        study, self._started = self.plan.study, started
        if study.time_plan:
            self.time_plan = study.time_plan
            return f"Continuing, after {study.spent:.0f} s of its time."
        left = (self.plan.spec.run.budget_seconds or 0) - study.spent - (clock.now() - started)
        has_objects = bool(self.objects.sampler or self.objects.callbacks)
        self.time_plan = plan_time(self.plan, self.default, self.runner, left, may_spawn, has_objects)
        return describe(self.plan, self.default, self.time_plan)

    def start_clock(self) -> None:
        record = self.ledger.record()
        time_plan = msgspec.structs.replace(self.time_plan, time_budget=self.plan.spec.run.time_budget)
        if record.time_plan:
            # A budget that has changed is divided in the same shares.
            time_plan.available += budget_seconds(time_plan) - budget_seconds(record.time_plan)
        else:
            time_plan.available = max(budget_seconds(time_plan) - (clock.now() - self._started), 0)
        self.ledger.note(time_plan=time_plan)
        kept = min(record.spent, self._seconds_saved()) if record.time_plan else 0
        self.clock.most = budget_seconds(time_plan)
        self.clock.set(kept + clock.now() - self._started)

    def _seconds_saved(self) -> float:
        """Return the study's time at its long run's newest whole save. What came after that is redone."""
        standings = self.tournament().standings(self.scheduler.history())
        job = standings.model.job if standings.model else standings.next_job
        if not (job and job.spec.run.time_budget):
            return math.inf
        self.ledger.files.fetch(job.folder)
        if (run := run_in(job.folder)) and (save := run.newest_save()):
            return read_checkpoint(save.path).task_state(SavedPace).spent_seconds
        chosen_at = self.ledger.record().chosen_at
        return math.inf if chosen_at is None else chosen_at

    def tournament(self) -> Tournament:
        """Return the stages under the time plan that the study holds, which may be another launch's."""
        record = self.ledger.record()
        assert record.time_plan
        self.time_plan, self.clock.most = record.time_plan, budget_seconds(record.time_plan)
        shares = TimeShares(
            self.plan, self.time_plan, lambda: self.clock.moment(self.clock.most - REPORT_SECONDS)
        )
        baselines = baselines_like(self.plan, self.limits, self.default) if self.time_plan.unit else {}
        classes = len(self.inputs.classes)
        stages = ByTime(self.plan, shares, self.proposer, self.default, baselines, record.about, classes)
        return stages.tournament()

    def run(self, tournament: Tournament, share: Share, watch: Watch) -> None:
        workers = self.plan.search.workers or self.runner.workers or self.time_plan.workers
        if workers > 1 and not tournament.before("pick").standings(self.scheduler.history()).is_over:
            share(workers)
        self.scheduler.run(tournament.before("model"), watch)
        if self.ledger.record().chosen_at is None:
            self.ledger.note(chosen_at=self.clock.spent)
        model = tournament.standings(self.scheduler.history()).model
        if (
            model
            and model.record
            and not (run_in(model.job.folder) or serves_hosts(self.plan.search.storage))
        ):
            self.scheduler.forget(model.job.key, model.record)

    def describe(self, record: JobRecord, history: History) -> str:
        # The report's findings say how the heads ranked.
        return "" if record.stage == "heads" and record.result else super().describe(record, history)

    def work_left(self, history: History) -> float:
        return max(self.clock.most - self.clock.spent, 0)

    def remarks(self, standings: Standings, history: History) -> list[str]:
        steps = self.time_plan.unit_steps
        return [
            f"After the compute of {a * steps:,.0f} default steps, scores correlated at {r:.2f} with those "
            f"after {b * steps:,.0f} ({n} trials)"
            f"{'' if r >= PREDICTIVE else ', so only time limited who went on'}."
            for a, b, r, n in standings.correlations
            if r is not None
        ]

    def findings(self, standings: Standings, history: History) -> list[str]:
        if not self.time_plan.searches:
            return [describe(self.plan, self.default, self.time_plan)]
        return tell_changes(self.plan, standings, history) if self.time_plan.from_weights else []

    def finish(self) -> None:
        # Nothing continues from a trial once the model is trained.
        shutil.rmtree(self.plan.folder / "trials", ignore_errors=True)
