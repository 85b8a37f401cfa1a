"""`ganforge search`."""

from collections.abc import Mapping
from typing import Any

from ganforge.console import log, progress
from ganforge.errors import Interrupted

from .monitor import Monitor
from .plan import make_plan
from .report import Outcome, conclude
from .session import Session
from .storage import database_errors
from .workers import finals_gain_from_a_pair, run_workers


def search(
    flags: Mapping[str, Any], may_spawn: bool = False, dry_run: bool = False, started: float | None = None
) -> Outcome:
    """Run or continue a search, and report on it.

    `may_spawn` allows processes that nobody asked for, which would run a user's script a second time.
    """
    plan = make_plan(flags)
    settings = plan.search
    if "config" not in flags:
        log.info(
            "Using the demo profile's small budgets and cheap extractors; --config cifar10 is full size."
        )
    if settings.hold:
        log.info(f"Held fixed: {settings.hold}.")

    with database_errors(settings.storage):
        session = Session(plan)
        log.info(f"Search folder: {plan.folder}")
        log.info(
            f"{settings.n_trials} trials in the {settings.space} space, scored at steps "
            f"{', '.join(map(str, session.rungs))}; then finals of {session.final_steps:,} steps."
        )
        session.start_clock()
        session.scheduler.forget_failures()
        try:
            with progress("search", 1) as bar:
                monitor = Monitor(session, bar)
                if settings.workers and settings.workers > 1:
                    session.runner.stand_by()
                    run_workers(flags, settings.workers, monitor.refresh, with_trials=True)
                else:
                    session.runner.on_step = monitor.on_step
                    session.run_trials(monitor.refresh)
                    if may_spawn and not settings.workers and finals_gain_from_a_pair(session):
                        run_workers(flags, 2, monitor.refresh, with_trials=False)
                    else:
                        session.run_finals(monitor.refresh)
        except Interrupted as stop:
            raise Interrupted("Stopped. The same command continues the search.", stop.signal_number) from stop
        outcome = conclude(session)
        session.hold_clock(False)
        return outcome
