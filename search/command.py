"""`ganforge search`."""

import contextlib
import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

from ganforge import clock
from ganforge.config.genotype import Genotype
from ganforge.config.groups.scoring import ScoreSettings
from ganforge.config.model_files import holding_sources
from ganforge.config.record import as_command
from ganforge.console import log, progress
from ganforge.storage.launches import recorded
from ganforge.storage.study import StudyRecord
from ganforge.tasks.preflight import check_recipe

from .by_count.session import CountedSession
from .by_time.session import TimedSession
from .identity import OtherStart, stored_study
from .jobs.database import database_errors
from .jobs.job import History
from .jobs.monitor import Monitor, saying_how_to_go_on
from .jobs.runner import Runner
from .jobs.scheduler import Scheduler
from .jobs.workers import run_on_workers
from .optuna_objects import Callbacks, OptunaObjects
from .plan import DESIGN_SETTINGS, make_plan
from .report import Report, conclude
from .session import Session
from .spaces.auto import NAME as AUTO
from .spaces.own_sampler import OwnSampler
from .start import starting_values
from .tournament import Tournament

_NO_OBJECTS = OptunaObjects()


@holding_sources()
def search(
    flags: Mapping[str, Any],
    may_spawn: bool = False,
    dry_run: bool = False,
    started: float | None = None,
    objects: OptunaObjects = _NO_OBJECTS,
) -> Report:
    """Run or continue a search, and report on it. `--time_budget` counts from `started`.

    `may_spawn` allows processes that nobody asked for, which would run a user's script a second time.
    """
    started = started or clock.now()
    with database_errors(make_plan(flags).search.storage):
        session = prepare(flags, objects=objects, may_spawn=may_spawn)
        check_recipe(flags, session.plan.trial_spec(Genotype({})))
        lines = [*_describe(session, flags), session.plan_work(started, may_spawn)]
        if dry_run:
            return Report({"plan": "\n".join(lines), "run_dir": str(session.plan.folder)}, "\n".join(lines))
        log.info("\n".join(lines))
        with contextlib.closing(session), contextlib.suppress(OtherStart):
            session.open()
            return _carry_out(session, flags)
    log.info("Another launch has just begun this search, so this one follows its plan instead.")
    return search(flags, may_spawn, dry_run, started, objects)


def _carry_out(session: Session, flags: Mapping[str, Any]) -> Report:
    plan, scheduler, tournament = session.plan, session.scheduler, session.tournament()
    length: dict[str, Any] = {"n_trials": plan.search.n_trials, "timeout": plan.search.timeout}
    length = {"time_budget": plan.spec.run.time_budget} if plan.is_timed else length
    with recorded(plan.folder, ["search"], flags, **length):
        # A search by time never goes back to a stage, so forgetting a failure there would only hide it.
        scheduler.forget_failures("model" if plan.is_timed else None)
        scheduler.after_job = callbacks = Callbacks(session.ledger, session.objects.callbacks)
        with progress("search", 1) as bar, saying_how_to_go_on():
            monitor = Monitor(bar, scheduler.history(), session.work_left, session.describe)

            def watch(history: History) -> None:
                session.clock.share()
                monitor(history)

            def poll() -> None:
                callbacks()
                watch(session.ledger.history())

            def share(workers: int) -> None:
                session.runner.stand_by()
                # Callbacks stay in this process, with whatever they collect.
                objects = dataclasses.replace(session.objects, callbacks=())
                join = functools.partial(_join, dict(flags), objects, session.proposer.own)
                run_on_workers(workers, join, plan.search.storage, poll)
                poll()

            session.run(tournament, share, watch)
            standings = scheduler.finish(tournament, watch)
        report = conclude(session, standings)
    session.finish()
    return report


def prepare(
    flags: Mapping[str, Any], slot: int = 0, objects: OptunaObjects = _NO_OBJECTS, may_spawn: bool = False
) -> Session:
    """Return the search that the flags name, as it began if it has, on the device of worker `slot`."""
    plan = make_plan(flags)
    runner = Runner(plan.spec.machine, slot, may_spawn)
    study = stored_study(plan)
    objects.check(make_plan(flags, study) if study else plan, plan.search.workers or runner.devices)
    if not study:
        start = starting_values(plan, runner, lambda start: make_plan(flags, StudyRecord(start=start)))
        study = StudyRecord(start=start)
    plan = make_plan(flags, study)
    return (TimedSession if plan.is_timed else CountedSession)(plan, runner, objects)


def _join(
    flags: Mapping[str, Any], objects: OptunaObjects, own: OwnSampler | None, slot: int
) -> tuple[Scheduler, Tournament]:
    session = prepare(flags, slot, objects, may_spawn=True)
    # The user's sampler goes on from where it is, because it may have drafted the starting design.
    session.proposer = dataclasses.replace(session.proposer, own=own)
    session.open(is_worker=True)
    tournament = session.tournament()
    return session.scheduler, tournament.before("pick") if session.plan.is_timed else tournament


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
        start = plan.trial_spec(session.default)
        design = {name: start.value(name) for name in plan.study.start if name in DESIGN_SETTINGS}
        lines.append(as_command(["Starting", "from"], design))
    return lines


def _extractor(scoring: ScoreSettings) -> str:
    return scoring.feature_extractor + (f"@{scoring.extractor_size}" if scoring.extractor_size else "")
