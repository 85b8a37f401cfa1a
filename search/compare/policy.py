"""Chooses a comparison's next job from its history: each entrant's tuning trials, then its seeds."""

import dataclasses
import math
from pathlib import Path

from ganforge.config.option import Values
from ganforge.config.spec import Spec
from ganforge.files import digest
from ganforge.storage.results import SCORE_SIGNS

from ..jobs import History, Job, Outcome
from .costs import Cost
from .terms import Terms
from .tuning import RATES, Factors, next_factors

MOST_SEEDS = 1000
# Beyond any seed of the table, however many are added later.
_TUNING_SEED = 1_000_000


@dataclasses.dataclass(frozen=True)
class Contender:
    """Holds an entrant that can train. `key` stands for all that decides its runs, but seed and rates."""

    name: str
    spec: Spec
    key: str
    cost: Cost

    def rates(self, factors: Factors) -> Values:
        own = {name: self.spec.value(name) for name in RATES}
        pairs = zip(own.items(), factors, strict=True)
        return {name: rate if by == 1 else float(f"{rate * by:.4g}") for (name, rate), by in pairs}


@dataclasses.dataclass(frozen=True)
class Trial:
    """Holds an ended tuning trial. `loss` is its score with lower as better, and infinite without one."""

    job: Job
    factors: Factors
    loss: float


@dataclasses.dataclass(frozen=True)
class Comparison:
    """The policy. It finishes each seed for all entrants before the next, so a stop leaves them level."""

    contenders: list[Contender]
    terms: Terms
    seeds: int
    tune: int
    folder: Path

    def __call__(self, history: History) -> Job | None:
        known = [self.jobs(contender, history) for contender in self.contenders]
        waiting = [(turn, job) for jobs in known for turn, job in enumerate(jobs) if history.is_new(job.key)]
        return min(waiting, key=lambda entry: entry[0])[1] if waiting else None

    def jobs(self, contender: Contender, history: History) -> list[Job]:
        """List an entrant's jobs, as far as the history decides them."""
        ended, following = self.trials(contender, history)
        return [
            *(trial.job for trial in ended),
            *([following] if following else self.runs(contender, history)),
        ]

    def trials(self, contender: Contender, history: History) -> tuple[list[Trial], Job | None]:
        """Return an entrant's tuning trials that have ended, and the next if there is one."""
        ended: list[Trial] = []
        for number in range(self.tune):
            factors = next_factors(tuple((trial.factors, trial.loss) for trial in ended))
            job = self._trial(contender, number, factors, history.now)
            if job.key not in history.ended:
                return ended, job
            ended.append(Trial(job, factors, _loss(history.ended[job.key])))
        return ended, None

    def runs(self, contender: Contender, history: History) -> list[Job]:
        """Return the runs of an entrant's row, at the best rates of its trials so far."""
        trials = self.trials(contender, history)[0]
        rates = contender.rates(
            min(trials, key=lambda trial: trial.loss).factors if trials else next_factors(())
        )
        first, jobs = contender.spec.run.random_seed, []
        for seed in range(first, first + self.seeds):
            key = f"seed{seed}_{digest([contender.key, rates])}"
            spec = contender.spec.replace(**rates, random_seed=seed, log_dir=str(self.folder / "runs" / key))
            jobs.append(Job(key, spec))
        return jobs

    def _trial(self, contender: Contender, number: int, factors: Factors, now: float) -> Job:
        """A trial is as long as a run, since the best rates depend on the length."""
        own, rates = contender.spec, contender.rates(factors)
        steps = min(self.terms.steps(contender.cost), own.steps.max_iter or 2**62)
        seed = own.run.random_seed + _TUNING_SEED
        spec = own.replace(**rates, random_seed=seed, time_budget=None, max_iter=steps)
        until = now + self.terms.amount if self.terms.equal == "time" else None
        return Job(f"tune{number}_{digest([contender.key, rates, seed])}", spec, until=until, brief=[steps])


def ranking_score(scores: dict[str, float]) -> tuple[str, float]:
    return next((metric, scores[metric]) for metric in SCORE_SIGNS if metric in scores)


def _loss(outcome: Outcome) -> float:
    if not outcome.rungs:
        return math.inf
    metric, value = ranking_score(outcome.rungs[-1][1])
    return SCORE_SIGNS[metric] * value
