"""The stage that tries new designs, as Optuna's trials."""

import dataclasses
from collections.abc import Callable, Iterator

from ganforge.config.genotype import Genotype

from ..jobs.job import History, Job, Proposal, trial_key
from ..spaces.unusable import Unusable
from ..tournament import DEFAULT, Entrant, Standings


@dataclasses.dataclass(frozen=True)
class Propose:
    """Runs trials while more are `wanted` and `propose` finds any. Those with a score become the entrants."""

    propose: Callable[[History], Proposal | None]
    # Returns the job that tries a design, given how many trials went before. Its key is filled in here.
    job: Callable[[Genotype, int], Job]
    wanted: Callable[[History], bool]
    # The design that goes by the name `default`.
    default: Genotype | None = None
    # Its own name in the tournament.
    stage: str = "trials"

    def __call__(self, history: History, standings: Standings) -> Iterator[Job]:
        history = history.of(self.stage)
        for place, trial in enumerate(history.trials):
            if not trial.record.has_ended:
                again = Proposal(trial.genotype, trial.params, trial.distributions, trial.record.based_on)
                yield self._job(trial.number, place, again)
        if not history.trials_stopped and self.wanted(history) and (proposal := self.propose(history)):
            yield self._job(history.next_trial, len(history.trials), proposal)

        default_key = self.default and self.default.key
        standings.entrants = [
            Entrant(
                DEFAULT if trial.record.key == default_key else f"trial-{trial.number}",
                trial.genotype,
                scores=[trial.score],
                is_pruned=trial.record.state == "pruned",
                step_work=trial.record.step_work,
                macs=trial.record.macs,
            )
            for trial in history.ranked
        ]

    def _job(self, number: int, place: int, proposal: Proposal) -> Job:
        job = self.job(genotype := proposal.genotype, place)
        work = genotype.refuse if isinstance(genotype, Unusable) else job.work
        return dataclasses.replace(job, key=trial_key(number), proposal=proposal, work=work)
