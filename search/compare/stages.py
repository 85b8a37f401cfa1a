"""The stages of a comparison: each entrant's tuning trials, then its seeds."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path

from ganforge import clock
from ganforge.config.genotype import Genotype
from ganforge.config.option import Values
from ganforge.config.spec import Spec
from ganforge.files import digest
from ganforge.storage.results import SCORE_SIGNS
from ganforge.storage.study import Scores

from ..jobs.job import Budget, Job
from ..jobs.monitor import ranking_score
from ..stages import Seeds, TuneRates
from ..stages.tune_rates import RATES
from ..tournament import Entrant, Standings, Tournament
from .costs import Cost
from .terms import Terms

MOST_SEEDS = 1000
# Beyond any seed of the table, however many are added later.
_TUNING_SEED = 1_000_000


@dataclasses.dataclass(frozen=True)
class Contender:
    """Holds an entrant that can train. `key` stands for all that decides its runs, but seed and rates."""

    spec: Spec
    key: str
    cost: Cost

    def rates(self, tuned: Values) -> Values:
        """Return its rates, with those that were tuned rounded as the table shows them."""
        own = {name: self.spec.value(name) for name in RATES}
        return own | {name: float(f"{rate:.4g}") for name, rate in tuned.items() if rate != own[name]}


@dataclasses.dataclass(frozen=True)
class Comparison:
    contenders: Mapping[str, Contender]
    terms: Terms
    seeds: int
    tune: int
    folder: Path

    def tournament(self) -> Tournament:
        return Tournament(
            {
                "rates": TuneRates(self._try_rates, self.tune, first=[1], loss=_loss),
                "finals": Seeds(self._run, self.seeds),
            },
            [Entrant(name, Genotype({}, each.rates({}))) for name, each in self.contenders.items()],
        )

    def _try_rates(self, entrant: Entrant, genotype: Genotype, number: int) -> Job:
        """A trial is as long as a run, since the best rates depend on the length."""
        contender = self.contenders[entrant.name]
        own, rates = contender.spec, contender.rates(genotype.recipe)
        steps = min(self.terms.steps(contender.cost), own.steps.max_iter or 2**62)
        seed = own.run.random_seed + _TUNING_SEED
        spec = own.replace(**rates, random_seed=seed, time_budget=None, max_iter=steps)
        deadline = clock.now() + self.terms.amount if self.terms.equal == "time" else None
        return Job(
            f"tune{number}_{digest([contender.key, rates, seed])}", spec, Budget([steps], deadline=deadline)
        )

    def _run(self, entrant: Entrant, index: int, standings: Standings) -> Job:
        contender = self.contenders[entrant.name]
        rates, seed = contender.rates(entrant.genotype.recipe), contender.spec.run.random_seed + index
        key = f"seed{seed}_{digest([contender.key, rates])}"
        return Job(
            key, contender.spec.replace(**rates, random_seed=seed, log_dir=str(self.folder / "runs" / key))
        )


def _loss(scores: Scores) -> float:
    metric, value = ranking_score(scores)
    return SCORE_SIGNS[metric] * value
