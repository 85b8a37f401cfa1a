"""The stage that trains the leader on, into the model that is handed over."""

import dataclasses
from collections.abc import Callable, Iterator

from ..jobs.job import History, Job
from ..tournament import Entry, Standings


@dataclasses.dataclass(frozen=True)
class TrainOn:
    """Continues the leader on every device."""

    # Returns the run that does so.
    job: Callable[[Entry], Job]

    def __call__(self, history: History, standings: Standings) -> Iterator[Job]:
        if leader := standings.leader:
            job = self.job(leader)
            job = dataclasses.replace(job, title=str(job.spec.run.exp_name), every_device=True)
            standings.model = Entry(leader.entrant, job, history.ended(job.key))
            yield job
