"""Choosing the next genotype: new, and within the budget.

Proposals are drafted in throw-away studies, so one that is rejected never becomes a trial.
"""

import dataclasses
import random
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import optuna
from optuna.trial import BaseTrial, FrozenTrial, TrialState, create_trial

from ganforge.config.genotype import Genotype
from ganforge.config.groups.search import SearchSettings
from ganforge.config.option import Values
from ganforge.metrics.combined import combined_fid
from ganforge.seeds import derive_seed

from ..jobs.job import History, Proposal, StoredTrial
from .own_sampler import OwnSampler
from .samplers import LeaningSampler, directions, make_sampler, neighbour

_SAMPLER_TRIES = 5
_NEAR_TRIES = 20
_RANDOM_TRIES = 500
# One proposal in this many changes the best trial a little. The others are the sampler's.
_NEAR_EVERY = 3
# After this many proposals over the budget, every choice is as cheap as it can be.
_TRIES_TO_LEAN_FULLY = 25
# The sampler learns from so many of the best trials and of the latest, so that it does not slow down.
_BEST_REMEMBERED, _LATEST_REMEMBERED = 25, 75


@dataclasses.dataclass(frozen=True)
class Proposer:
    """Proposes genotypes: the published ones, those near the best, the sampler's, and at last random ones."""

    settings: SearchSettings
    seed: int
    suggest: Callable[[BaseTrial], Genotype]
    allows: Callable[[Genotype], bool]
    published: Sequence[Values] = ()
    # Unless this is None, some proposals are near the best trial, and these changes to it are tried first.
    changes: Sequence[Values] | None = None
    # The numbers of trials at which nothing new could be found. Finding that out takes many drafts.
    _exhausted_at: set[int] = dataclasses.field(default_factory=set)
    # If the user gave a sampler, it makes every proposal but the published ones.
    own: OwnSampler | None = None

    def cheapest(self) -> Genotype:
        return self._draft(optuna.create_study(sampler=LeaningSampler(0, lean=1))).genotype

    def propose(self, history: History) -> Proposal | None:
        """Return a design that is new and within the limits, or None if none can be found."""
        if len(history.trials) in self._exhausted_at:
            return None
        tried = {trial.record.key for trial in history.trials}
        # Seeded by the study's length, so a resumed search or a second worker repeats nothing.
        seed = derive_seed(self.seed, "propose", len(history.trials)) % 2**32
        for draft in self._drafts(history, seed):
            if draft.genotype.key not in tried and self.allows(draft.genotype):
                return dataclasses.replace(
                    draft, based_on=history.ranked[0].number if history.ranked else None
                )
        self._exhausted_at.add(len(history.trials))
        return None

    def _drafts(self, history: History, seed: int) -> Iterator[Proposal]:
        for choices in self.published:
            if not any(_made(choices, trial) for trial in history.trials):
                yield from self._at_random(seed, _TRIES_TO_LEAN_FULLY + 1, choices)
        if self.own:
            freeze = partial(_frozen, objectives=len(directions(self.settings)))
            yield from self.own.drafts(history, self.suggest, freeze)
            return
        if self.changes is not None and self.settings.sampler != "random":
            yield from self._near(history.ranked, history.trials, seed)
        sampler = make_sampler(self.settings, seed, len(self.published))
        scratch = optuna.create_study(directions=directions(self.settings), sampler=sampler)
        if self.settings.sampler != "random":
            scratch.add_trials(self._lessons(history))
        for _ in range(_SAMPLER_TRIES):
            yield self._draft(scratch)
        yield from self._at_random(seed + 1, _RANDOM_TRIES)

    def _lessons(self, history: History) -> list[FrozenTrial]:
        """Return the trials that the sampler learns from."""
        latest = history.trials[
            -max(_LATEST_REMEMBERED, self.settings.startup_trials + len(self.published)) :
        ]
        best = [trial for trial in history.ranked[:_BEST_REMEMBERED] if trial.number < latest[0].number]
        trials = [*sorted(best, key=lambda trial: trial.number), *latest]
        if self.settings.sampler == "gp" and not self.settings.multi_objective:
            return by_rank(trials)
        objectives = len(directions(self.settings))
        return [_frozen(trial, objectives) for trial in trials if trial.record.state != "failed"]

    def _near(
        self, order: Sequence[StoredTrial], history: Sequence[StoredTrial], seed: int
    ) -> Iterator[Proposal]:
        """Draft changes to the best trial: the space's own, and now and then random ones."""
        scratch = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed))
        # A choice that the best trial did not face takes the starting design's value.
        start = self.published[0] if self.published else {}
        best = start | (order[0].params if order else {})
        for change in self.changes or ():
            if not any(change.items() <= trial.params.items() for trial in history):
                yield self._draft(scratch, best | change)
        if order and not len(history) % _NEAR_EVERY:
            # The runner-up may have gained by another change, and the two gains may add up.
            for other in order[1:2]:
                alike = {name for name in start if best[name] == start[name]}
                both = best | {n: v for n, v in other.params.items() if n in alike}
                # It stays the same while the two lead, and drafting it again would be wasted.
                if not any(trial.params.items() <= both.items() for trial in history):
                    yield self._draft(scratch, both)
            dice, ranges = random.Random(seed), order[0].distributions
            for _ in range(_NEAR_TRIES):
                names = dice.sample(sorted(ranges), min(2, len(ranges)))
                yield self._draft(scratch, best | {n: neighbour(ranges[n], best[n], dice) for n in names})

    def _at_random(self, seed: int, tries: int, fixed: Values | None = None) -> Iterator[Proposal]:
        """Random drafts that grow cheaper while they are over the budget."""
        sampler = LeaningSampler(seed % 2**32)
        scratch = optuna.create_study(sampler=sampler)
        for _ in range(tries):
            yield (draft := self._draft(scratch, fixed))
            if fixed and draft.params.keys() <= fixed.keys():
                return
            change = -1 if self.allows(draft.genotype) else 1
            sampler.lean = min(max(sampler.lean + change / _TRIES_TO_LEAN_FULLY, 0), 1)

    def _draft(self, scratch: optuna.Study, fixed: Values | None = None) -> Proposal:
        if fixed:
            scratch.enqueue_trial(fixed)
        trial = scratch.ask()
        genotype = self.suggest(trial)
        ended = scratch.tell(trial, state=TrialState.FAIL)
        return Proposal(genotype, ended.params, ended.distributions)


def _frozen(trial: StoredTrial, objectives: int) -> FrozenTrial:
    record, create = (
        trial.record,
        partial(create_trial, params=trial.params, distributions=dict(trial.distributions)),
    )
    if not record.has_ended:
        return create(state=TrialState.RUNNING)
    if record.state == "failed":
        return create(state=TrialState.FAIL)
    if record.state == "pruned":
        curve = {step: combined_fid(scores) for step, scores in record.rungs}
        return create(state=TrialState.PRUNED, intermediate_values=curve if objectives == 1 else {})
    return create(values=[trial.score, record.macs or 0][:objectives])


def by_rank(trials: Sequence[StoredTrial]) -> list[FrozenTrial]:
    """Return ended trials as complete ones whose value is their rank, with those that diverged last.

    A Gaussian process reads only complete trials, and a pruner leaves few of those.
    """
    order = [*History({}, trials).ranked, *(trial for trial in trials if trial.record.state == "diverged")]
    return [
        create_trial(value=rank, params=trial.params, distributions=dict(trial.distributions))
        for rank, trial in enumerate(order)
    ]


def _made(choices: Values, trial: StoredTrial) -> bool:
    """Whether the trial made these choices, of those that are being searched."""
    return all(trial.params.get(name, value) == value for name, value in choices.items())
