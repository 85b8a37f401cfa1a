"""A shrink's tournament. Each model of the front is the best of many cuts of the one before, trained on."""

import dataclasses
import functools
from collections.abc import Iterator

from optuna.trial import BaseTrial

from ganforge.config.genotype import Genotype
from ganforge.config.groups.search import SearchSettings
from ganforge.config.option import Values
from ganforge.config.spec import Spec
from ganforge.errors import UserError
from ganforge.loading import read_checkpoint
from ganforge.metrics.combined import PERCEPTUAL
from ganforge.seeds import derive_seed, seeded
from ganforge.storage.checkpoint import Checkpoint, write_checkpoint
from ganforge.tasks.unconditional.cuts import Cuts, as_checkpoint, widths_of, with_widths
from ganforge.tasks.unconditional.stored import StoredGenerator
from models_search.registry import build_generator

from ..handover import ScoredRun
from ..jobs.job import Attempt, Budget, History, Job
from ..jobs.runner import Runner
from ..jobs.runs import parent_checkpoint
from ..jobs.study_clock import REPORT_SECONDS, StudyClock
from ..spaces.proposals import Proposer
from ..stages.propose import Propose
from ..tournament import Entrant, Entry, Stage, Standings, Tournament
from .plan import ShrinkPlan
from .sizes import Widths, widths_in
from .source_score import source_job

# The share of a model's time in which cuts are tried, and the most that are.
_TRIALS_SHARE, _MOST_TRIALS = 0.08, 100
# A trial makes each width up to this many times larger or smaller than even narrowing would.
_WIDEST_CHANGE = 2.0


def tournament(plan: ShrinkPlan, clock: StudyClock, most_trials: int | None) -> Tournament:
    def score_source(history: History, standings: Standings) -> Iterator[Job]:
        yield source_job(plan)

    stages: dict[str, Stage] = {"source": score_source}
    for place in range(len(plan.record.shares)):
        stages[model_name(place)] = Shrink(plan, place, clock, most_trials or _MOST_TRIALS)
    return Tournament(stages)


def model_name(place: int) -> str:
    return f"model-{place + 1}"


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
        own = dataclasses.replace(history, trials=[t for t in history.trials if t.record.stage == name])
        if parent or plan.can_be_cut:
            # Its own standings, so that the trials do not take the place of the models so far.
            yield from self._propose(history, parent)(own, cuts := Standings([]))
            genotype = cuts.entrants[0].genotype if cuts.entrants else None
        else:
            genotype = None if self.place else self._genotype(plan.widths)
        if genotype:
            job = Job(name, self._run_spec(genotype), Budget(deadline=self._moment(1)))
            job = dataclasses.replace(job, work=functools.partial(self._train, parent))
            standings.entrants.append(entrant := Entrant(name, genotype))
            entrant.finals.append(Entry(entrant, job, history.ended(name)))
            yield job

    def _moment(self, done: float) -> float:
        """Return when so much of this model's time will have passed, by `clock.now`."""
        record = self.plan.record
        share = sum(record.shares[: self.place]) + done * record.shares[self.place]
        end = self.plan.budget - REPORT_SECONDS
        return self.clock.moment(record.began_at + share * (end - record.began_at))

    def _propose(self, history: History, parent: Entry | None) -> Propose:
        plan, name = self.plan, model_name(self.place)
        most = _proposed_widths(parent.entrant.genotype) if parent else plan.widths

        def suggest(trial: BaseTrial) -> Genotype:
            shape = [
                width * trial.suggest_float(f"width_{at}", 1 / _WIDEST_CHANGE, _WIDEST_CHANGE, log=True)
                for at, width in enumerate(most)
            ]
            return self._genotype(
                plan.sizes.largest(shape, most, plan.limits_of(self.place)) or (1,) * len(most)
            )

        def is_wanted(own: History) -> bool:
            has_time = not own.ranked or own.now < self._moment(_TRIALS_SHARE)
            return has_time and len(own.trials) < self.most_trials and name not in history.records

        def job(genotype: Genotype, earlier: int) -> Job:
            return Job("", plan.spec.replace(**genotype.values), work=functools.partial(self._try, parent))

        even: Values = {f"width_{at}": 1.0 for at in range(len(most))}
        seed = derive_seed(plan.spec.run.random_seed, name)
        proposer = Proposer(plan.spec[SearchSettings], seed, suggest, lambda genotype: True, [even])
        return Propose(proposer.propose, job, is_wanted)

    def _genotype(self, widths: Widths) -> Genotype:
        described = widths_of(self.plan.spec)
        assert described
        return Genotype({described.setting: tuple(widths)})

    def _run_spec(self, genotype: Genotype) -> Spec:
        plan, name = self.plan, model_name(self.place)
        return with_widths(plan.spec, _proposed_widths(genotype)).replace(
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
        return self.plan.open(path)

    def _cuts(self, parent: Entry | None) -> Cuts:
        self._kept_cuts = self._kept_cuts or Cuts(self._open(parent))
        return self._kept_cuts

    def _try(self, parent: Entry | None, runner: Runner, job: Job, attempt: Attempt) -> None:
        """Make a cut, and score it by how far its images are from its parent's."""
        assert job.proposal
        cuts, widths = self._cuts(parent), _proposed_widths(job.proposal.genotype)
        attempt.record.params, attempt.record.macs = self.plan.sizes.counts(widths)
        attempt.scored(0, {PERCEPTUAL: cuts.distance(cuts.cut(widths))})

    def _train(self, parent: Entry | None, runner: Runner, job: Job, attempt: Attempt) -> None:
        """Train the best cut on, or a new student. A run that has begun goes on from its own checkpoint."""
        start = job.folder / "start.pth"
        if not parent_checkpoint(job.folder):
            write_checkpoint(self._first_checkpoint(parent, job.spec, runner), start)
        runner(dataclasses.replace(job, work=None, parent=start), attempt)
        start.unlink(missing_ok=True)

    def _first_checkpoint(self, parent: Entry | None, spec: Spec, runner: Runner) -> Checkpoint:
        inputs = runner.inputs(spec)
        if not (parent or self.plan.can_be_cut):
            with seeded(runner.world.device, spec.run.random_seed, "student"):
                return as_checkpoint(spec, build_generator(spec).state_dict(), inputs)
        cut = as_checkpoint(spec, self._cuts(parent).cut(widths_in(spec)).state_dict(), inputs)
        self._kept_cuts = None
        earlier = read_checkpoint(self._open(parent).checkpoint.path) if parent else self.plan.source.whole
        # With step 0 still to be scored, the cut itself stays the best checkpoint if training only harms it.
        return dataclasses.replace(
            cut, networks=earlier.networks | cut.networks, stateful=earlier.stateful, scored_at=-1
        )


def _proposed_widths(genotype: Genotype) -> Widths:
    (widths,) = genotype.values.values()
    return tuple(widths)
