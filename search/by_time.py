"""A search that is given a time, `--time_budget`. `race.py` decides how it is spent."""

import dataclasses
import shutil

import msgspec

from ganforge import clock
from ganforge.console import Bar, progress
from ganforge.training.settings import RunSettings

from . import outset
from .finals import Final, baselines_like
from .monitor import Announcer
from .race import PREDICTIVE, Race, Standings
from .records import note, outcomes, study_record
from .runner import remove_damaged
from .session import Findings, Session, Spawn

# Writing the report and exiting take this long, after the last job.
_REPORT_SECONDS = 2.0
# A kill gives back at most this much of the time that was spent.
_SECONDS_BETWEEN_NOTES = 5.0


class TimedSession(Session):
    def lay_out(self, started: float, may_spawn: bool) -> str:
        begun, budget = self.plan.begun, self.plan.spec.run.budget_seconds or 0
        self._ends_at = started + budget - begun.spent
        if begun.terms:
            self._terms = begun.terms
            return f"Continuing, with {max(self._ends_at - clock.now(), 0):.0f} s of its time left."
        left = self._ends_at - clock.now()
        self._terms = outset.lay_out(self.plan, self.proposer.first(), self.runner, left, may_spawn)
        return outset.describe(self._terms)

    def run(self, spawn: Spawn) -> None:
        self.start_clock()
        budget = self.plan.spec.run.budget_seconds or 0
        with progress("search", budget, budget - (self._ends_at - clock.now())) as bar:
            self._run(bar, spawn)

    def _run(self, bar: Bar, spawn: Spawn) -> None:
        race, announcer = self.race(), Announcer(self)
        budget, noted_at = self.plan.spec.run.budget_seconds or 0, clock.now()

        def show_time(step: int = 0) -> None:
            nonlocal noted_at
            bar.update(spent := budget - (self._ends_at - clock.now()))
            if clock.now() - noted_at > _SECONDS_BETWEEN_NOTES:
                note(self.study, spent=spent)
                noted_at = clock.now()

        def refresh() -> None:
            announcer.refresh()
            show_time()

        self.runner.on_step = show_time
        found = race.standings(self.scheduler.history())
        # There is no time to train a damaged final again, and the study still has its result.
        for final in self._findings(found).finals:
            remove_damaged(final.job)
        self.scheduler.redo_damaged(filter(None, [found.model]))
        workers = self.plan.search.workers or race.terms.workers
        if workers > 1 and not found.model:
            spawn(workers, "race", refresh)
        self.scheduler.run(race, refresh)

    def work(self, stage: str) -> None:
        self.scheduler.run(self.race().searching)

    def start_clock(self) -> None:
        """Set the search's end, unless this joins one that is running, which keeps its own."""
        with self.locks.holding("clock"):
            joining, record = bool(self.scheduler.history().running), study_record(self.study)
            # Another host may have laid the search out while this one was getting ready.
            if record.terms and record.deadline and (joining or record.terms != self.plan.begun.terms):
                self._ends_at = record.deadline
                return
            terms = msgspec.structs.replace(self._terms, time_budget=self.plan.spec.run.time_budget)
            if self._terms != record.terms:
                terms.available = max(self._ends_at - clock.now(), 0)
            else:
                # A budget that has changed is divided in the same shares.
                before, now = (RunSettings(time_budget=t.time_budget) for t in (self._terms, terms))
                terms.available += (now.budget_seconds or 0) - (before.budget_seconds or 0)
            note(self.study, deadline=self._ends_at, terms=terms)

    def race(self) -> Race:
        record, default = study_record(self.study), self.proposer.first()
        assert record.terms and record.deadline
        baselines = baselines_like(self.plan, self.budget, default) if record.terms.unit else {}
        return Race(
            self.plan, record.terms, record.deadline - _REPORT_SECONDS, self.proposer, default, baselines
        )

    def findings(self) -> Findings:
        race = self.race()
        found = race.standings(self.scheduler.history())
        if not race.terms.unit:
            return dataclasses.replace(self._findings(found), sentences=[outset.describe(race.terms)])
        steps = race.terms.unit_steps
        correlations = [(round(a * steps), round(b * steps), r, n) for a, b, r, n in found.correlations]
        sentences = [
            f"After the compute of {a:,} default steps, scores correlated at {r:.2f} with those after {b:,} "
            f"({n} trials){'' if r >= PREDICTIVE else ', so only time limited who went on'}."
            for a, b, r, n in correlations
            if r is not None
        ]
        if found.pick and not any(each.logs for each in found.finalists if each.entrant is found.pick):
            sentences.append("The pick had no final, so it was chosen on its earlier scores.")
        return dataclasses.replace(self._findings(found), sentences=sentences, correlations=correlations)

    def _findings(self, found: Standings) -> Findings:
        ended = outcomes(self.study)
        finals = [
            Final(entrant.name, entrant.genotype, entrant.is_baseline, job)
            for entrant, jobs, *_ in found.finalists
            for job in jobs
            if job.key in ended
        ]
        pick = found.pick and found.model and Final(found.pick.name, found.pick.genotype, False, found.model)
        return Findings(finals, pick or None, tries=max(len(found.entrants) - 1, 1))

    def finish(self) -> None:
        # Nothing continues from a trial once the model is trained.
        shutil.rmtree(self.plan.folder / "trials", ignore_errors=True)
