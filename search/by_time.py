"""A search that is given a time, `--time_budget`. `race.py` decides how it is spent."""

import dataclasses
import functools
import math
import shutil

import msgspec

from ganforge import clock
from ganforge.console import progress
from ganforge.loading import read_checkpoint
from ganforge.training.pacing import SavedPace

from . import outset
from .finals import Final, baselines_like
from .jobs import History, Job, Proposal
from .monitor import Announcer
from .race import PREDICTIVE, Race, Standings
from .records import Terms, note, note_outcome, outcomes, study_record
from .runs import run_in
from .session import Findings, Session, Spawn
from .storage import serves_hosts

# Writing the report and exiting take this long, after the last job.
_REPORT_SECONDS = 2.0


class TimedSession(Session):
    def lay_out(self, started: float, may_spawn: bool) -> str:
        begun, self._started = self.plan.begun, started
        left = (self.plan.spec.run.budget_seconds or 0) - begun.spent - (clock.now() - started)
        if begun.terms:
            self._terms = begun.terms
            return f"Continuing, after {begun.spent:.0f} s of its time."
        self._terms = outset.lay_out(self.plan, self.proposer.first(), self.runner, left, may_spawn)
        return outset.describe(self._terms)

    def start_clock(self) -> None:
        record = study_record(self.study)
        terms = msgspec.structs.replace(self._terms, time_budget=self.plan.spec.run.time_budget)
        if record.terms:
            # A budget that has changed is divided in the same shares.
            terms.available += terms.budget_seconds - record.terms.budget_seconds
        else:
            terms.available = max(terms.budget_seconds - (clock.now() - self._started), 0)
        note(self.study, terms=terms)
        kept = min(record.spent, self._seconds_in_model()) if record.terms else 0
        self.clock.set(kept + clock.now() - self._started, most=terms.budget_seconds)

    def _seconds_in_model(self) -> float:
        """Return the study's time at its model's newest whole save. What was trained after that is redone."""
        if not (model := self.race().standings(self.scheduler.history()).model):
            return math.inf
        if (run := run_in(model.folder)) and (save := run.newest_save()):
            return read_checkpoint(save.path).task_state(SavedPace).spent_seconds
        chosen_at = study_record(self.study).chosen_at
        return math.inf if chosen_at is None else chosen_at

    def run(self, spawn: Spawn) -> None:
        race, announcer = self.race(), Announcer(self)
        with progress("search", race.terms.budget_seconds, self.clock.spent) as bar:

            def show_time(step: int = 0) -> None:
                self.clock.share(most=race.terms.budget_seconds)
                bar.update(self.clock.spent)

            def refresh() -> None:
                announcer.refresh()
                show_time()

            self.runner.on_step = show_time
            found = race.standings(self.scheduler.history())
            self._mend(found)
            workers = self.plan.search.workers or race.terms.workers
            if workers > 1 and not found.model:
                spawn(workers, "race", refresh)
            self.scheduler.run(functools.partial(self._next_job, race), refresh)

    def _next_job(self, race: Race, history: History) -> Job | Proposal | None:
        found = dataclasses.replace(race, ends_at=self._ends_at(race.terms)).standings(history)
        if found.model and study_record(self.study).chosen_at is None:
            note(self.study, chosen_at=self.clock.spent)
        return found.wanted

    def _mend(self, found: Standings) -> None:
        # There is no time to train a damaged final again, and the study still has its result.
        self.scheduler.mend((final.job for final in self._findings(found).finals), redo=False)
        if model := found.model:
            self.scheduler.mend([model])
            if not serves_hosts(self.plan.search.storage) and not run_in(model.folder):
                note_outcome(self.study, model.key, None)

    def work(self, stage: str) -> None:
        self.scheduler.run(self.race().searching)

    def race(self) -> Race:
        record, default = study_record(self.study), self.proposer.first()
        terms = record.terms
        assert terms
        baselines = baselines_like(self.plan, self.budget, default) if terms.unit else {}
        return Race(self.plan, terms, self._ends_at(terms), self.proposer, default, baselines, record.about)

    def _ends_at(self, terms: Terms) -> float:
        return self.clock.moment(terms.budget_seconds - _REPORT_SECONDS)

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
