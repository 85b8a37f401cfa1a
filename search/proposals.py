"""Choosing the next genotype: new, and within the budget.

Proposals are drafted in throw-away studies, so one that is rejected never becomes a trial.
"""

import dataclasses
import random
from collections.abc import Callable, Collection, Iterator, Sequence

import optuna
from optuna.trial import BaseTrial, FrozenTrial, TrialState

from ganforge.config.genotype import Genotype
from ganforge.config.groups.search import SearchSettings
from ganforge.config.option import Values
from ganforge.seeds import derive_seed

from .jobs import History
from .records import trial_record
from .strategy import LeaningSampler, directions, make_sampler, neighbour
from .trials import is_orphan, ranked, used

_SAMPLER_TRIES = 5
_NEAR_TRIES = 20
_RANDOM_TRIES = 500
# One proposal in this many is the sampler's, wherever that leads.
_FRESH_EVERY = 4
# After this many proposals over the budget, every choice is as cheap as it can be.
_TRIES_TO_LEAN_FULLY = 25

Draft = tuple[Values, Genotype]


@dataclasses.dataclass(frozen=True)
class Proposer:
    """Proposes genotypes: the published ones, those near the best, the sampler's, and at last random ones."""

    settings: SearchSettings
    seed: int
    suggest: Callable[[BaseTrial], Genotype]
    allows: Callable[[Genotype], bool]
    published: Sequence[Values] = ()
    # Unless this is None, most proposals are near the best trial, and these changes to it are tried first.
    changes: Sequence[Values] | None = None

    def first(self) -> Genotype:
        """Return the starting design: the genotype of the first trial."""
        params = self.propose([], ())
        return self.cheapest() if params is None else self.suggest(optuna.trial.FixedTrial(params))

    def cheapest(self) -> Genotype:
        return self._draft(optuna.create_study(sampler=LeaningSampler(0, lean=1)))[1]

    def next_choices(self, history: History) -> Values | None:
        """Return the choices of a trial that was interrupted, or else new ones, if any can be found."""
        counted = used(history.trials, history.void)
        tried = {trial_record(trial).key for trial in counted}
        for trial in history.trials:
            if is_orphan(trial) and trial_record(trial).key not in {"", *tried}:
                return trial.params
        return self.propose(counted, tried)

    def propose(self, history: Sequence[FrozenTrial], tried: Collection[str]) -> Values | None:
        """The parameters of a genotype whose key is not in `tried`, or None if none can be found."""
        # Seeded by the study's length, so a resumed search or a second worker repeats nothing.
        seed = derive_seed(self.seed, "propose", len(history)) % 2**32
        for params, genotype in self._drafts(history, seed):
            if genotype.key not in tried and self.allows(genotype):
                return params
        return None

    def _drafts(self, history: Sequence[FrozenTrial], seed: int) -> Iterator[Draft]:
        for choices in self.published:
            if not any(_made(choices, trial) for trial in history):
                yield from self._at_random(seed, _TRIES_TO_LEAN_FULLY + 1, choices)

        order = ranked(history)
        if self.changes is not None and self.settings.sampler != "random":
            yield from self._near(order, history, seed)
        sampler = make_sampler(self.settings, seed, len(self.published))
        scratch = optuna.create_study(directions=directions(self.settings), sampler=sampler)
        if self.settings.sampler == "gp" and not self.settings.multi_objective:
            scratch.add_trials(by_rank(history))
        else:
            scratch.add_trials(trial for trial in history if trial.state != TrialState.FAIL)
        for _ in range(_SAMPLER_TRIES):
            yield self._draft(scratch)
        yield from self._at_random(seed + 1, _RANDOM_TRIES)

    def _near(
        self, order: Sequence[FrozenTrial], history: Sequence[FrozenTrial], seed: int
    ) -> Iterator[Draft]:
        """Draft changes to the best trial: the space's own, then random ones. Every few, leave it be."""
        scratch = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed))
        # A choice that the best trial did not face takes the starting design's value.
        start = self.published[0] if self.published else {}
        best = start | (order[0].params if order else {})
        for change in self.changes or ():
            if not any(change.items() <= trial.params.items() for trial in history):
                yield self._draft(scratch, best | change)
        if order and len(history) % _FRESH_EVERY:
            # The runner-up may have gained by another change, and the two gains may add up.
            for other in order[1:2]:
                alike = {name for name in start if best[name] == start[name]}
                yield self._draft(scratch, best | {n: v for n, v in other.params.items() if n in alike})
            dice, ranges = random.Random(seed), order[0].distributions
            for _ in range(_NEAR_TRIES):
                names = dice.sample(sorted(ranges), min(2, len(ranges)))
                yield self._draft(scratch, best | {n: neighbour(ranges[n], best[n], dice) for n in names})

    def _at_random(self, seed: int, tries: int, fixed: Values | None = None) -> Iterator[Draft]:
        """Random drafts that grow cheaper while they are over the budget."""
        sampler = LeaningSampler(seed % 2**32)
        scratch = optuna.create_study(sampler=sampler)
        for _ in range(tries):
            params, genotype = self._draft(scratch, fixed)
            yield params, genotype
            if fixed and params.keys() <= fixed.keys():
                return
            change = -1 if self.allows(genotype) else 1
            sampler.lean = min(max(sampler.lean + change / _TRIES_TO_LEAN_FULLY, 0), 1)

    def _draft(self, scratch: optuna.Study, fixed: Values | None = None) -> Draft:
        if fixed:
            scratch.enqueue_trial(fixed)
        trial = scratch.ask()
        genotype = self.suggest(trial)
        scratch.tell(trial, state=TrialState.FAIL)
        return trial.params, genotype


def by_rank(trials: Sequence[FrozenTrial]) -> list[FrozenTrial]:
    """Return ended trials as complete ones whose value is their rank, with those that diverged last.

    A Gaussian process reads only complete trials, and a pruner leaves few of those.
    """
    order = [*ranked(trials), *(trial for trial in trials if trial_record(trial).diverged is not None)]
    return [
        optuna.trial.create_trial(value=rank, params=trial.params, distributions=trial.distributions)
        for rank, trial in enumerate(order)
    ]


def _made(choices: Values, trial: FrozenTrial) -> bool:
    """Whether the trial made these choices, of those that are being searched."""
    return all(trial.params.get(name, value) == value for name, value in choices.items())
