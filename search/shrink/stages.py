"""A shrink's tournament. Each model of the front is the best of many cuts of the one before, trained on."""

import dataclasses
import functools
from collections.abc import Iterator
from pathlib import Path

from ganforge.config.genotype import Genotype
from ganforge.config.spec import Spec
from ganforge.errors import UserError
from ganforge.loading import read_checkpoint
from ganforge.seeds import seeded
from ganforge.storage.checkpoint import Checkpoint
from ganforge.tasks.unconditional.cuts import Cuts, as_checkpoint, with_widths
from ganforge.tasks.unconditional.stored import StoredGenerator
from models_search.registry import build_generator

from ..cutting import CutTrials, genotype_of, starting_from, widths_from
from ..front import open_model
from ..handover import ScoredRun
from ..jobs.job import Budget, History, Job
from ..jobs.runner import Runner
from ..jobs.study_clock import REPORT_SECONDS, StudyClock
from ..tournament import Entrant, Entry, Stage, Standings, Tournament
from .plan import ShrinkPlan
from .source_score import source_job

# The share of a model's time in which cuts are tried, and the most that are.
_TRIALS_SHARE, _MOST_TRIALS = 0.08, 100


def tournament(plan: ShrinkPlan, clock: StudyClock, most_trials: int | None) -> Tournament:
    def score_source(history: History, standings: Standings) -> Iterator[Job]:
        yield source_job(plan)

    stages: dict[str, Stage] = {"source": score_source}
    for place in range(len(plan.record.shares)):
        stages[model_name(place)] = Shrink(plan, place, clock, most_trials or _MOST_TRIALS)
    return Tournament(stages)


def model_name(place: int) -> str:
    return f"model-{place + 1}"


def _folder(parent: Entry | None) -> Path | None:
    return parent.job.folder if parent else None


@dataclasses.dataclass(eq=False)
class Shrink:
    """Makes the front's model at `place`, from the cheapest one so far, and adds it to the entrants."""

    plan: ShrinkPlan
    place: int
    clock: StudyClock
    most_trials: int
    # The parent's activations, which all its trials share.
    _kept_cuts: Cuts | None = None

    def __call__(self, history: History, standings: Standings) -> Iterator[Job]:
        name, plan = model_name(self.place), self.plan
        trained = [entry for entry in standings.runs if entry.record and entry.record.result]
        parent = trained[-1] if trained else None
        if parent or plan.can_be_cut:
            genotype = yield from self._trials(history, parent).best(history)
        else:
            genotype = None if self.place else genotype_of(plan.spec, plan.widths)
        if genotype:
            job = Job(name, self._run_spec(genotype), Budget(deadline=self._moment(1)), _folder(parent))
            job = starting_from(functools.partial(self._first_checkpoint, parent), job)
            standings.entrants.append(entrant := Entrant(name, genotype))
            entrant.finals.append(Entry(entrant, job, history.ended(name)))
            yield job

    def _moment(self, done: float) -> float:
        """Return when so much of this model's time will have passed, by `clock.now`."""
        record = self.plan.record
        share = sum(record.shares[: self.place]) + done * record.shares[self.place]
        end = self.plan.budget - REPORT_SECONDS
        return self.clock.moment(record.began_at + share * (end - record.began_at))

    def _trials(self, history: History, parent: Entry | None) -> CutTrials:
        plan, name = self.plan, model_name(self.place)
        most = widths_from(parent.entrant.genotype) if parent else plan.widths

        def is_wanted(own: History) -> bool:
            has_time = not own.ranked or own.now < self._moment(_TRIALS_SHARE)
            return has_time and len(own.trials) < self.most_trials and name not in history.records

        spec, cuts = with_widths(plan.spec, most), functools.partial(self._cuts, parent)
        limits = plan.limits_of(self.place)
        return CutTrials(name, spec, plan.sizes, most, limits, cuts, is_wanted, _folder(parent))

    def _run_spec(self, genotype: Genotype) -> Spec:
        plan, name = self.plan, model_name(self.place)
        return with_widths(plan.spec, widths_from(genotype)).replace(
            exp_name=name,
            log_dir=str(plan.folder / "models" / name),
            time_budget=f"{plan.record.shares[self.place] * plan.budget:.3f}s",
            distill_from=str(plan.teacher) if plan.spec.objective.distill_weight else None,
        )

    def _open(self, parent: Entry | None) -> StoredGenerator:
        if not parent:
            return self.plan.source
        if not (path := ScoredRun.of(parent).checkpoint):
            raise UserError(f"The checkpoint of {parent.entrant.name} is damaged or missing.")
        return open_model(path, self.plan.spec)

    def _cuts(self, parent: Entry | None) -> Cuts:
        self._kept_cuts = self._kept_cuts or Cuts(self._open(parent))
        return self._kept_cuts

    def _first_checkpoint(self, parent: Entry | None, runner: Runner, spec: Spec) -> Checkpoint:
        inputs = runner.inputs(spec)
        if not (parent or self.plan.can_be_cut):
            with seeded(runner.world.device, spec.run.random_seed, "student"):
                return as_checkpoint(spec, build_generator(spec).state_dict(), inputs)
        cuts, self._kept_cuts = self._cuts(parent), None
        earlier = read_checkpoint(self._open(parent).checkpoint.path) if parent else self.plan.source.whole
        return cuts.checkpoint(spec, inputs, earlier)
