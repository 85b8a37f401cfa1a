"""`--workers`: processes that share a search, and are replaced when one is killed."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import torch

from ganforge.console import quiet, show_messages
from ganforge.training.processes import supervise

from .plan import make_plan
from .records import outcomes
from .session import Session
from .storage import database_errors

_REPLACEMENTS_PER_WORKER = 5
_STEPS_WORTH_A_PROCESS = 500


def _work(flags: Mapping[str, Any], slot: int, with_trials: bool) -> None:
    show_messages()
    plan = make_plan(flags)
    with database_errors(plan.search.storage):
        # The parent has already said whatever there is to say about the data and the extractors.
        with quiet(warnings_too=True):
            session = Session(plan, slot)
        if with_trials:
            session.run_trials()
        session.run_finals()


def finals_gain_from_a_pair(session: Session) -> bool:
    """Say whether to train finals in pairs: small networks finish sooner on half the cores each.

    Unlike trials, finals do not depend on each other, so their order changes no result.
    """
    return (
        session.runner.world.device.type == "cpu"
        and torch.get_num_threads() > 1
        and session.final_steps >= _STEPS_WORTH_A_PROCESS
        and not outcomes(session.study).keys() >= {final.job.key for final in session.finals()}
    )


def run_workers(flags: Mapping[str, Any], count: int, refresh: Callable[[], None], with_trials: bool) -> None:
    jobs = {slot: functools.partial(_work, dict(flags), slot, with_trials) for slot in range(count)}
    supervise("Worker", jobs, _REPLACEMENTS_PER_WORKER * count, refresh)
