"""The stage that trains the pick on, into the model that is handed over."""

import dataclasses
from collections.abc import Callable, Iterator

from ganforge.metrics.combined import combined_fid

from ..jobs.job import History, Job
from ..tournament import Entrant, Entry, Standings


@dataclasses.dataclass(frozen=True)
class TrainOn:
    """Continues the pick from its best final."""

    # Returns the run that does so, given that final, or None if the pick has none.
    job: Callable[[Entrant, Job | None], Job]

    def __call__(self, history: History, standings: Standings) -> Iterator[Job]:
        if pick := standings.pick:
            scored = [(combined_fid(r.scores), job) for _, job, r in pick.finals if r and r.scores]
            job = self.job(pick, min(scored, key=lambda pair: pair[0])[1] if scored else None)
            job = dataclasses.replace(job, title=str(job.spec.run.exp_name), every_device=True)
            standings.model = Entry(pick, job, history.ended(job.key))
            yield job
