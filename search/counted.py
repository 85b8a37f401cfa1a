"""The policy of a search that is given counts: `--n_trials` trials of `--max_iter` steps, under a pruner."""

import dataclasses
import math
from collections.abc import Callable

from ganforge.config.genotype import Genotype
from ganforge.config.spec import Spec

from .jobs import History, Job, Proposal
from .proposals import Proposer
from .trials import used


@dataclasses.dataclass(frozen=True)
class CountedTrials:
    """Proposes trials until the study has its number, or `deadline` has passed. `finals.py` follows it."""

    proposer: Proposer
    trial_spec: Callable[[Genotype], Spec]
    rungs: list[int]
    deadline: float | None = None

    def __call__(self, history: History) -> Proposal | None:
        count = len(used(history.trials, history.void))
        if count >= self.proposer.settings.n_trials or (count and history.now > (self.deadline or math.inf)):
            return None
        params = self.proposer.next_choices(history)
        return None if params is None else Proposal(params, self._job)

    def _job(self, key: str, genotype: Genotype) -> Job:
        spec = self.trial_spec(genotype).replace(max_iter=self.rungs[-1])
        return Job(key, spec, until=self.deadline, brief=self.rungs)
