"""`--workers`: processes that share a search, and are replaced when one is killed."""

from collections.abc import Callable, Mapping
from typing import Any

import torch

from ganforge.console import log, quiet, show_messages
from ganforge.errors import Interrupted, Killed
from ganforge.training.processes import Child, finished
from ganforge.training.signals import handling_signals

from .finals import unfinished
from .plan import make_plan
from .session import Session
from .storage import database_errors

_SECONDS_BETWEEN_LOOKS = 1.0
_REPLACEMENTS_PER_WORKER = 5
_STEPS_WORTH_A_PROCESS = 500


def _work(given: Mapping[str, Any], slot: int, with_trials: bool) -> None:
    show_messages()
    plan = make_plan(given)
    with database_errors(plan.settings.storage):
        # The parent has already said whatever there is to say about the data and the extractors.
        with quiet(warnings_too=True):
            session = Session(plan, slot)
        if with_trials:
            session.run_trials()
        session.run_finals()


def finals_gain_from_a_pair(session: Session) -> bool:
    """Two small networks train sooner on half the cores each than in turn on all of them.

    Unlike trials, finals do not depend on each other, so their order changes no result.
    """
    return (
        session.team.device.type == "cpu"
        and torch.get_num_threads() > 1
        and session.final_steps >= _STEPS_WORTH_A_PROCESS
        and bool(unfinished(session.shared, session.finals()))
    )


def run_workers(given: Mapping[str, Any], count: int, look: Callable[[], None], with_trials: bool) -> None:
    threads = max(torch.get_num_threads() // count, 1)

    def start(slot: int) -> Child:
        return Child(f"Worker {slot}", threads, _work, dict(given), slot, with_trials)

    def pass_on(number: int, _frame: Any) -> None:
        stopped.append(Interrupted("Stopped.", number))
        for child in slots:
            child.ask_to_stop()

    slots = {start(slot): slot for slot in range(count)}
    stopped: list[Interrupted] = []
    replacements = _REPLACEMENTS_PER_WORKER * count
    try:
        with handling_signals(pass_on):
            while slots:
                for child in finished(list(slots), _SECONDS_BETWEEN_LOOKS):
                    outcome, slot = child.outcome(), slots.pop(child)
                    child.close(wait=True)
                    if stopped or outcome is None:
                        continue
                    if not isinstance(outcome, Killed | Interrupted) or not replacements:
                        raise outcome
                    log.warning(f"Worker {slot} ended early, and another takes its place: {outcome}")
                    replacements -= 1
                    slots[start(slot)] = slot
                look()
    finally:
        for child in slots:
            child.close(wait=False)
    if stopped:
        raise stopped[0]
