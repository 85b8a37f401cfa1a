"""Shares a study's jobs among processes on this host, and replaces any that is killed."""

import functools
from collections.abc import Callable

from ganforge.console import quiet, show_messages
from ganforge.training.processes import supervise

from ..tournament import Tournament
from .database import database_errors
from .scheduler import MOST_ATTEMPTS, Scheduler

# Opens the study in the worker of that number. It must pickle.
Join = Callable[[int], tuple[Scheduler, Tournament]]

_REPLACEMENTS_PER_WORKER = 5


def run_on_workers(
    count: int, join: Join, url: str | None, poll: Callable[[], None], fatal_jobs: int = 0
) -> None:
    """Return when all are done. So many `fatal_jobs` may each kill their worker at every attempt."""
    work = {slot: functools.partial(_work, join, url, slot) for slot in range(count)}
    supervise("Worker", work, _REPLACEMENTS_PER_WORKER * count + MOST_ATTEMPTS * fatal_jobs, poll)


def _work(join: Join, url: str | None, slot: int) -> None:
    show_messages()
    with database_errors(url):
        # The parent has already said whatever there is to say about the data and the extractors.
        with quiet(warnings_too=True):
            scheduler, tournament = join(slot)
        scheduler.run(tournament)
