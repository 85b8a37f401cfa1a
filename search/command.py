"""`ganforge search`."""

import contextlib
import functools
from collections.abc import Callable, Mapping
from typing import Any

from ganforge import clock
from ganforge.config.genotype import Genotype
from ganforge.config.groups.scoring import ScoreSettings
from ganforge.config.model_files import holding_sources
from ganforge.config.record import as_command
from ganforge.console import log, quiet, show_messages
from ganforge.errors import Interrupted
from ganforge.tasks.preflight import check_recipe
from ganforge.training.processes import supervise

from .auto_space import NAME as AUTO
from .by_count import CountedSession
from .by_time import TimedSession
from .identity import OtherStart, as_begun, begun_as
from .outset import starting_values
from .plan import DESIGN_SETTINGS, Begun, make_plan
from .report import Report, conclude
from .runner import Runner
from .session import Session
from .storage import database_errors

_REPLACEMENTS_PER_WORKER = 5


@holding_sources()
def search(
    flags: Mapping[str, Any], may_spawn: bool = False, dry_run: bool = False, started: float | None = None
) -> Report:
    """Run or continue a search, and report on it. `--time_budget` counts from `started`.

    `may_spawn` allows processes that nobody asked for, which would run a user's script a second time.
    """
    started = started or clock.now()
    with database_errors(make_plan(flags).search.storage):
        session = prepare(flags)
        check_recipe(flags, session.plan.trial_spec(Genotype({})))
        lines = [*_describe(session, flags), session.lay_out(started, may_spawn)]
        if dry_run:
            return Report({"plan": "\n".join(lines), "run_dir": str(session.plan.folder)}, "\n".join(lines))
        log.info("\n".join(lines))
        with contextlib.closing(session), contextlib.suppress(OtherStart):
            session.open()
            return _carry_out(session, flags)
    log.info("Another launch has just begun this search, so this one follows its plan instead.")
    return search(flags, may_spawn, dry_run, started)


def _carry_out(session: Session, flags: Mapping[str, Any]) -> Report:
    session.scheduler.forget_failures()
    try:
        session.run(functools.partial(_spawn, session, flags))
    except Interrupted as stop:
        raise Interrupted("Stopped. The same command continues the search.", stop.signal_number) from stop
    report = conclude(session)
    session.finish()
    return report


def prepare(flags: Mapping[str, Any], slot: int = 0) -> Session:
    """Return the search that the flags name, as it began if it has, on the device of worker `slot`."""
    plan = make_plan(flags)
    runner = Runner(plan.spec.machine, slot)
    if not (begun := begun_as(plan)):
        begun = Begun(start=starting_values(plan, runner, lambda start: make_plan(flags, Begun(start=start))))
    plan = as_begun(make_plan(flags, begun))
    return (TimedSession if plan.is_timed else CountedSession)(plan, runner)


def _describe(session: Session, flags: Mapping[str, Any]) -> list[str]:
    plan, lines = session.plan, [f"Search folder: {session.plan.folder}"]
    if "config" not in flags and plan.is_timed:
        scorings = [plan.trial_spec(Genotype({})).scoring, plan.final_spec(Genotype({})).scoring]
        trials, finals = (_extractor(each) for each in scorings)
        lines.append(
            f"Using the demo profile's cheap extractors, as far as {plan.spec.run.time_budget} affords them: "
            f"{trials} for trials and {finals} for finals. --config cifar10 is full size."
        )
    elif "config" not in flags:
        lines.append(
            "Using the demo profile's small budgets and cheap extractors; --config cifar10 is full size."
        )
    if plan.search.hold:
        lines.append(f"Held fixed: {plan.search.hold}.")
    if plan.search.space == AUTO:
        start = plan.trial_spec(session.proposer.first())
        design = {name: start.value(name) for name in plan.begun.start if name in DESIGN_SETTINGS}
        lines.append(as_command(["Starting", "from"], design))
    return lines


def _extractor(scoring: ScoreSettings) -> str:
    return scoring.feature_extractor + (f"@{scoring.extractor_size}" if scoring.extractor_size else "")


def _spawn(
    session: Session, flags: Mapping[str, Any], count: int, stage: str, refresh: Callable[[], None]
) -> None:
    """Share the search among workers, and replace any that is killed."""
    session.runner.stand_by()
    jobs = {slot: functools.partial(_work, dict(flags), slot, stage) for slot in range(count)}
    supervise("Worker", jobs, _REPLACEMENTS_PER_WORKER * count, refresh)


def _work(flags: Mapping[str, Any], slot: int, stage: str) -> None:
    show_messages()
    with database_errors(make_plan(flags).search.storage):
        # The parent has already said whatever there is to say about the data and the extractors.
        with quiet(warnings_too=True):
            session = prepare(flags, slot)
            session.open()
        session.work(stage)
