"""`ganforge shrink`."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import torch
from msgspec.structs import replace

from ganforge import clock
from ganforge.config.model_files import holding_sources
from ganforge.config.resolve import explicit
from ganforge.console import log, progress
from ganforge.data.sources import opening_once
from ganforge.errors import UserError
from ganforge.metrics.perceptual import perceptual_features
from ganforge.protocol import Protocol
from ganforge.storage import best_model
from ganforge.storage.launches import recorded
from ganforge.storage.saves import intact_save
from ganforge.storage.study import JobRecord
from ganforge.tasks.registry import build_task
from ganforge.tasks.unconditional.stored import backbone_weights

from ..cutting import describe_cut, is_a_cut
from ..jobs.database import Locks, database_errors, open_study
from ..jobs.job import History
from ..jobs.ledger import Ledger
from ..jobs.monitor import Monitor, describe_ending, saying_how_to_go_on
from ..jobs.runner import Runner
from ..jobs.runs import run_in
from ..jobs.scheduler import Scheduler
from ..jobs.study_clock import StudyClock
from ..report import Report
from .plan import ShrinkPlan, make_plan
from .report import conclude
from .stages import model_name, tournament


@holding_sources()
def shrink(flags: Mapping[str, Any], dry_run: bool = False, started: float | None = None) -> Report:
    """Run or continue a shrink, and report on it. `--time_budget` counts from `started`."""
    started = started or clock.now()
    typed = explicit(flags)
    with database_errors(typed.get("storage")), saying_how_to_go_on():
        with opening_once():
            plan = make_plan(flags)
            runner = Runner(plan.spec.machine)
            _check_training(plan, runner)
            plan.check_time(clock.now() - started)
            if dry_run:
                return Report({"plan": plan.describe(), "run_dir": str(plan.folder)}, plan.describe())
            log.info(plan.describe())
            runner.inputs(plan.spec)
            # Scoring the real images may have taken long. Their statistics are kept for the next try.
            plan.check_time(clock.now() - started)
        ledger, locks = open_study(typed.get("storage"), plan.folder, str(plan.spec.run.exp_name))
        try:
            if not locks.acquire("launch"):
                raise UserError(f"The shrink in {plan.folder} is already running.")
            with recorded(plan.folder, ["shrink"], flags, time_budget=plan.spec.run.time_budget):
                return _carry_out(plan, ledger, locks, runner, started, typed.get("n_trials"))
        finally:
            locks.release_all()


def _check_training(plan: ShrinkPlan, runner: Runner) -> None:
    """Meet any mistake in the recipe, the discriminator or the frozen network, before anything is written."""
    spec = plan.spec.replace(metrics="none")
    task = build_task(spec, runner.world, runner.inputs(spec))
    if weights := plan.discriminator():
        task.load_network("dis", weights, "discriminator", plan.source.checkpoint)
    perceptual_features(torch.zeros(1, 3, 8, 8, device=runner.world.device), 0, backbone_weights(spec))


def _carry_out(
    plan: ShrinkPlan, ledger: Ledger, locks: Locks, runner: Runner, started: float, most_trials: int | None
) -> Report:
    scheduler, study_clock = Scheduler(ledger, locks, runner), StudyClock(ledger)
    scheduler.forget_failures()
    record, history = replace(plan.record, budget=plan.budget), scheduler.history()
    if plan.budget < plan.record.budget and history.ended(model_name(len(record.shares) - 1)):
        record.budget = plan.record.budget  # It has had that time, so asking for it again asks for no more.
    elif plan.budget > plan.record.budget and history.records:
        # The models train on, and divide the time that is left as they divided the first.
        record.began_at = study_clock.spent
        for key in history.records.keys() & map(model_name, range(len(record.shares))):
            scheduler.forget(key, history.records[key])
    ledger.note(shrink=record, identity=plan.identity)
    if not intact_save(plan.teacher):
        plan.source.write_copy(plan.teacher, runner.inputs(plan.spec))
    study_clock.set(ledger.record().spent + clock.now() - started)
    plan = dataclasses.replace(plan, record=record)

    def seconds_left(history: History) -> float:
        return max(plan.budget - study_clock.spent, 0)

    with progress("shrinking", 1) as bar:
        monitor = Monitor(bar, scheduler.history(), seconds_left, _describe)

        def watch(history: History) -> None:
            study_clock.share()
            monitor(history)
            _hand_over_early(plan)

        try:
            standings = scheduler.finish(tournament(plan, study_clock, most_trials), watch)
        finally:
            _hand_over_early(plan)
    return conclude(plan, standings, scheduler.history(), runner.inputs(plan.spec).protocol)


def _hand_over_early(plan: ShrinkPlan) -> None:
    """Let the folder stand for its first model as soon as that is saved, in case the shrink is killed."""
    if (plan.folder / best_model.FILE_NAME).exists():
        return
    if (run := run_in(plan.folder / "models" / model_name(0))) and (save := run.newest_save()):
        best_model.write_best_model(plan.folder, save.path.resolve())


def _describe(record: JobRecord, history: History) -> str:
    if is_a_cut(record):
        return describe_cut(record, history)
    return describe_ending(record, record.result and Protocol(**record.result["protocol"]))
