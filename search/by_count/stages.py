"""The stages of a search by count. Optuna's pruner cuts its trials, and its finals start afresh."""

import dataclasses
import math
from collections.abc import Callable, Iterable, Mapping

from ganforge.config.genotype import Genotype
from ganforge.config.option import Values
from ganforge.files import digest
from ganforge.storage.design import design

from ..jobs.job import Budget, History, Job
from ..plan import SearchPlan
from ..spaces.auto import NAME as AUTO
from ..spaces.proposals import Proposer
from ..stages import EnterBaselines, Pick, Propose, Seeds, Select, TuneRates
from ..stages.tune_rates import RATES
from ..tournament import DEFAULT, Entrant, Standings, Tournament


@dataclasses.dataclass(frozen=True)
class ByCount:
    plan: SearchPlan
    proposer: Proposer
    default: Genotype
    # The steps at which a trial is scored, and those of a final.
    rungs: list[int]
    final_steps: int
    # Returns the baselines, sized like this design.
    baselines_like: Callable[[Genotype], Mapping[str, Genotype]] = lambda rival: {}
    # When `--timeout` ends the trials, by `clock.now`, and the protocol that the finals are scored under.
    deadline: float | None = None
    protocol: Values | None = None

    def tournament(self) -> Tournament:
        search = self.plan.search
        return Tournament(
            {
                "trials": Propose(self.proposer.propose, self._trial, self.wants_a_trial),
                "finalists": Select(search.finalists, along_front=search.multi_objective),
                "baselines": EnterBaselines(self.baselines_like),
                "rates": TuneRates(self._try_rates, applies_to=_has_rates_to_tune),
                "default": self._enter_default,
                "finals": Seeds(self._final, search.final_seeds),
                "pick": Pick(),
            }
        )

    def wants_a_trial(self, history: History) -> bool:
        count = len(history.trials)
        return count < self.plan.search.n_trials and (not count or history.now < (self.deadline or math.inf))

    def _enter_default(self, history: History, standings: Standings) -> Iterable[Job]:
        """Add the starting design. A design that is there twice is trained once, under both its names.

        In the `auto` space it can be the pick, whatever its trial scored. Elsewhere it must be a finalist.
        """
        by_design: dict[str, Entrant] = {}
        for entrant in standings.entrants:
            first = by_design.setdefault(design(self.plan.final_spec(entrant.genotype)), entrant)
            if first is not entrant and entrant.is_baseline:
                first.name += f"={entrant.name}"
        if by_design:
            is_auto = self.plan.search.space == AUTO
            default = Entrant(DEFAULT, self.default, is_baseline=not is_auto)
            default = by_design.setdefault(design(self.plan.final_spec(self.default)), default)
            default.name = DEFAULT if is_auto else default.name
        standings.entrants = list(by_design.values())
        return ()

    def _trial(self, genotype: Genotype, place: int) -> Job:
        spec = self.plan.trial_spec(genotype).replace(max_iter=self.rungs[-1])
        return Job("", spec, Budget(self.rungs, deadline=self.deadline))

    def _try_rates(self, entrant: Entrant, genotype: Genotype, number: int) -> Job:
        steps = min(self.rungs[-1], self.final_steps)
        spec = self.plan.trial_spec(genotype).replace(max_iter=steps)
        return Job(f"final_rates_{entrant.name}_{genotype.key[:8]}", spec, Budget([steps]))

    def _final(self, entrant: Entrant, index: int, standings: Standings) -> Job:
        seed = self.plan.spec.run.random_seed + 1 + index
        spec = self.plan.final_spec(entrant.genotype, exp_name=entrant.name, random_seed=seed)
        facts = (
            spec.steps.max_iter,
            spec.steps.max_epoch,
            spec.run.val_iter,
            spec.scoring.metrics,
            self.protocol,
        )
        key = f"{entrant.name}_seed{seed}_{digest([design(spec), facts])[:8]}"
        return Job(key, spec.replace(log_dir=str(self.plan.folder / "finals" / key)))


def _has_rates_to_tune(entrant: Entrant) -> bool:
    return entrant.is_baseline and any(rate in entrant.genotype.recipe for rate in RATES)
