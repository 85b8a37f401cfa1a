"""The stage that gives entrants their own best learning rates."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Sequence

import optuna
from optuna.distributions import BaseDistribution, FloatDistribution

from ganforge.config.genotype import Genotype
from ganforge.metrics.combined import combined_fid
from ganforge.storage.study import Scores

from ..jobs.job import History, Job
from ..tournament import Entrant, Entry, Standings

RATES = ("g_lr", "d_lr")
# Multiples of an entrant's own rates.
Factors = tuple[float, ...]

_SPACE: dict[str, BaseDistribution] = dict.fromkeys(RATES, FloatDistribution(0.1, 10, log=True))
_RANDOM_TRIALS = 4


@dataclasses.dataclass(frozen=True)
class TuneRates:
    """Tries `count` multiples of the rates in each genotype: the `first` ones, and then Optuna's choices."""

    # Returns the job of that number, which tries an entrant with this genotype.
    job: Callable[[Entrant, Genotype, int], Job]
    count: int = 3
    first: Sequence[float] = (1, 1 / 3, 3)
    # Says whose rates are tuned. Without it, everyone's are.
    applies_to: Callable[[Entrant], bool] | None = None
    # Turns a job's scores into one number, of which lower is better.
    loss: Callable[[Scores], float] = combined_fid
    # Says whether a job may still begin.
    is_open: Callable[[History], bool] | None = None

    def __call__(self, history: History, standings: Standings) -> Iterator[Job]:
        tuned = list(filter(self.applies_to, standings.entrants))
        for entrant in tuned:
            self._tune(history, entrant)
        if not self.is_open or self.is_open(history):
            # Each try is made for all entrants before the next, so a stop leaves them level.
            for number in range(self.count):
                yield from (each.tuning[number].job for each in tuned if number < len(each.tuning))

    def _tune(self, history: History, entrant: Entrant) -> None:
        """List an entrant's jobs as far as the history decides them, and give it the best rates so far."""
        own, ended = entrant.genotype, list[tuple[Factors, float]]()
        for number in range(self.count):
            if number < len(self.first):
                factors = (self.first[number],) * len(RATES)
            elif len(ended) == number:
                factors = _next_factors(tuple(ended))
            else:
                return
            rates = {n: by * own.recipe[n] for n, by in zip(RATES, factors, strict=True) if n in own.recipe}
            job = self.job(entrant, genotype := Genotype(own.model, own.recipe | rates), number)
            title = ", ".join([entrant.name, *(f"{name} {rate:.4g}" for name, rate in rates.items())])
            entrant.tuning.append(
                Entry(entrant, dataclasses.replace(job, title=title), history.ended(job.key))
            )
            if record := history.ended(job.key):
                ended.append((factors, loss := self.loss(record.scores) if record.scores else math.inf))
                if loss < min(entrant.scores, default=math.inf):
                    entrant.genotype, entrant.scores, entrant.step_work = genotype, [loss], record.step_work


@functools.cache
def _next_factors(earlier: tuple[tuple[Factors, float], ...]) -> Factors:
    """Ask Optuna. The answer depends on `earlier` alone, so all entrants begin with the same tries."""
    sampler = optuna.samplers.TPESampler(n_startup_trials=_RANDOM_TRIALS, seed=len(earlier))
    study = optuna.create_study(sampler=sampler)
    for factors, loss in earlier:
        params = dict(zip(RATES, factors, strict=True))
        study.add_trial(optuna.trial.create_trial(params=params, distributions=_SPACE, value=loss))
    params = study.ask(_SPACE).params
    return tuple(float(f"{params[name]:.2g}") for name in RATES)
