"""The stages of a search by time, in which every job continues an earlier one.

It may begin with trials from scratch, and may go on from trained weights, as its `TimePlan` says. All jobs
before the model train at a constant rate, so that each is the beginning of any longer run.
"""

import dataclasses
import math
import operator
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from ganforge.config.genotype import Genotype
from ganforge.config.groups.training import ENDLESS
from ganforge.config.spec import Spec
from ganforge.files import digest

from ..jobs.job import Budget, History, Job
from ..plan import SearchPlan
from ..spaces.proposals import Proposer
from ..stages import EnterBaselines, Pick, Promote, Propose, Seeds, Select, TrainOn, TuneRates
from ..tournament import DEFAULT, Entrant, Entry, Stage, Standings, Tournament
from .from_weights import FromWeights, at_a_constant_rate
from .shares import PROBES, STOP_FINALS, STOP_TRIALS, TimeShares, budget_seconds

_MOST_SEEDS = 5


@dataclasses.dataclass(frozen=True)
class ByTime:
    plan: SearchPlan
    shares: TimeShares
    proposer: Proposer
    default: Genotype
    baselines: Mapping[str, Genotype] = dataclasses.field(default_factory=dict)
    # See `StudyRecord.about`.
    about: str | None = None
    # The number of the images' classes.
    classes: int = 0

    def tournament(self) -> Tournament:
        plan, shares = self.plan, self.shares
        ending: dict[str, Stage] = {"pick": self._pick, "model": TrainOn(self._model)}
        if shares.time_plan.from_weights:
            heirs = FromWeights(plan, shares, self.classes)
            ending = {
                "pick": self._pick,
                "start": heirs.start,
                "heads": heirs.rank_heads,
                "race": heirs.race,
                "cuts": heirs.reshape,
                "model": TrainOn(lambda leader: heirs.continuing(self._model(leader))),
                "cheaper": heirs.cheapen,
            }
        if not shares.time_plan.unit:
            return Tournament(ending, [Entrant(DEFAULT, self.default)])
        keep, rungs = shares.time_plan.finalists, plan.typed("rungs", math.inf)
        reduction = 1 if plan.search.pruner == "none" else plan.search.reduction
        is_baseline, in_time = operator.attrgetter("is_baseline"), shares.has_time_for_finals
        return Tournament(
            {
                "trials": Propose(self.proposer.propose, self._trial, shares.wants_a_trial, self.default),
                "rungs": Promote(self._rung, keep, reduction, shares.has_time_for_a_rung, rungs),
                "finalists": Select(keep),
                "baselines": EnterBaselines(lambda best: self.baselines),
                "rates": TuneRates(self._try_rates, applies_to=is_baseline, is_open=in_time),
                "finals": Seeds(self._final, plan.typed("final_seeds", _MOST_SEEDS), shares.due_a_final),
                **ending,
            }
        )

    def _checkpoint(self, genotype: Genotype) -> Path:
        return self.plan.folder / "trials" / f"{genotype.key}.pth"

    def _to_rungs(self, key: str, genotype: Genotype, units: Sequence[float]) -> Job:
        budget = Budget(units, self.shares.time_plan.unit, self.shares.moment(STOP_TRIALS))
        spec = _for_steps(self.plan.trial_spec(genotype), ENDLESS)
        return Job(key, spec, budget, save_to=self._checkpoint(genotype))

    def _trial(self, genotype: Genotype, place: int) -> Job:
        return self._to_rungs("", genotype, [0.5, 1] if place < PROBES else [1])

    def _rung(self, entrant: Entrant, rung: int) -> Job:
        job = self._to_rungs(f"rung{rung}_{entrant.name}", entrant.genotype, [self.shares.length(rung)])
        return dataclasses.replace(job, parent=job.save_to)

    def _try_rates(self, entrant: Entrant, genotype: Genotype, number: int) -> Job:
        return self._to_rungs(f"final_rates_{entrant.name}_{genotype.key[:8]}", genotype, [1])

    def _final(self, entrant: Entrant, index: int, standings: Standings) -> Job:
        """Return a final. That of the trials' own seed continues the entrant's checkpoint."""
        work = self.shares.final_length(standings) * (self.shares.time_plan.unit or 0)
        steps = max(round(work / (entrant.step_work or math.inf)), 1)
        seed = self.plan.spec.run.random_seed + index
        about = digest([entrant.genotype.key, steps, *filter(None, [self.about])])
        folder = self.plan.folder / "finals" / f"{entrant.name}_seed{seed}_{about[:8]}"
        spec = self.plan.final_spec(
            entrant.genotype, exp_name=entrant.name, random_seed=seed, log_dir=str(folder)
        )
        parent = None if index else self._checkpoint(entrant.genotype)
        budget = Budget(deadline=self.shares.moment(STOP_FINALS))
        return Job(f"final_{folder.name}", _for_steps(spec, steps), budget, parent)

    def _pick(self, history: History, standings: Standings) -> Iterable[Job]:
        """Pick the best finalist, which then leads from its best final, or else from its trial."""
        Pick(by_all_judges=True)(history, standings)
        for entrant in standings.entrants:
            # One that has begun to train on stays the pick, or that time would be lost.
            if any(key.startswith(f"model_{entrant.name}-continued_") for key in history.records):
                standings.pick = entrant
        if pick := standings.pick:
            scored = [final for final in pick.finals if final.score < math.inf]
            trial = Entry(pick, self._to_rungs("", pick.genotype, [1]), None)
            standings.leader = min(scored, key=lambda final: final.score, default=trial)
        return ()

    def _model(self, leader: Entry) -> Job:
        """Return the run that trains on, with its own schedule of rates, until its time is up."""
        time_plan = self.shares.time_plan
        name = "searched" if time_plan.from_weights else DEFAULT
        name = f"{leader.entrant.name}-continued" if time_plan.unit else name
        about = self.about or digest(self.plan.study.start)
        seconds, deadline = self.shares.ending(1 - time_plan.cheaper_share)
        spec = self.plan.final_spec(
            leader.entrant.genotype,
            exp_name=name,
            random_seed=leader.job.spec.run.random_seed,
            log_dir=str(self.plan.folder / "model" / f"{name}_{about[:8]}"),
            time_budget=f"{seconds:.3f}s" if time_plan.cheaper_share else time_plan.time_budget,
            val_iter=ENDLESS,
        )
        parent = leader.job.output if time_plan.searches else None
        return Job(f"model_{name}_{budget_seconds(time_plan):g}", spec, Budget(deadline=deadline), parent)


def _for_steps(spec: Spec, steps: int) -> Spec:
    return at_a_constant_rate(spec).replace(max_iter=steps, val_iter=steps)
