"""Asks a sampler that the user made, and tells it each result."""

from collections.abc import Callable, Iterator

import optuna
from optuna.trial import BaseTrial, FrozenTrial, TrialState

from ganforge.config.genotype import Genotype
from ganforge.errors import UserError

from ..jobs.job import History, Proposal, StoredTrial
from ..jobs.ledger import STOPPED, StoppableStudy

# Drafts in a row that may be turned down. A seeded sampler in a new process first repeats every trial too.
_TRIES = 100


class OwnSampler:
    """Keeps one study in memory for the sampler, because grids and evolution keep their state in its trials.

    To the sampler, a draft that was turned down, as a repeat or as over the limits, is a trial that failed.
    """

    def __init__(self, sampler: optuna.samplers.BaseSampler, directions: list) -> None:
        storage = optuna.storages.InMemoryStorage()
        name = optuna.create_study(storage=storage, directions=directions).study_name
        self._study = StoppableStudy(name, storage, sampler, optuna.pruners.NopPruner())
        # The drafts that were accepted and have not ended, by their genotype's key.
        self._open: dict[str, tuple[optuna.Trial, Proposal]] = {}
        self._told: set[int] = set()

    def drafts(
        self,
        history: History,
        suggest: Callable[[BaseTrial], Genotype],
        freeze: Callable[[StoredTrial], FrozenTrial],
    ) -> Iterator[Proposal]:
        """Yield drafts until the caller accepts one, by asking for no more."""
        for trial in history.trials:
            if trial.record.has_ended and trial.number not in self._told:
                self._told.add(trial.number)
                self._tell(trial.record.key, freeze(trial))
        # A stage asks again whenever it is looked at, and only some of its answers become trials.
        yield from (proposal for _, proposal in list(self._open.values()))
        for _ in range(_TRIES + len(history.trials)):
            if self._study.user_attrs.get(STOPPED):
                return
            try:
                genotype = suggest(asked := self._study.ask())
            except ValueError as error:
                name = type(self._study.sampler).__name__
                raise UserError(f"The {name} could not draw from this space: {error}") from error
            if genotype.key not in self._open:
                self._open[genotype.key] = asked, Proposal(genotype, asked.params, asked.distributions)
                yield self._open[genotype.key][1]
                del self._open[genotype.key]
            self._study.tell(asked, state=TrialState.FAIL)
        self._study.stop()

    def _tell(self, key: str, ended: FrozenTrial) -> None:
        if key not in self._open:  # It is the starting design, or another launch's or worker's.
            self._study.add_trial(ended)
            return
        asked, _ = self._open.pop(key)
        for step, score in ended.intermediate_values.items():
            asked.report(score, step)
        self._study.tell(asked, ended.values, ended.state)
