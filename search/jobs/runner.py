"""Trains a job, in this process."""

import dataclasses
import math
from pathlib import Path

from ganforge import clock
from ganforge.config.groups.training import MachineSettings
from ganforge.config.spec import Spec
from ganforge.console import log, quiet
from ganforge.errors import UserError
from ganforge.loading import read_checkpoint
from ganforge.metrics.extractors import forget_extractors
from ganforge.storage.checkpoint import Checkpoint, write_checkpoint
from ganforge.storage.results import Result
from ganforge.storage.run_folder import RunFolder
from ganforge.tasks.launch import train_rank
from ganforge.tasks.registry import build_task, task_class
from ganforge.training.checkpoint import capture, load_networks, restore
from ganforge.training.devices import free_memory, gpu_count, pick_device
from ganforge.training.engine import Engine
from ganforge.training.pacing import SavedPace
from ganforge.training.task import Inputs
from ganforge.world import World

from .job import Attempt, Job
from .runs import parent_checkpoint, run_in
from .work import step_work

_MOST_INPUTS = 3


class _OutOfTime(Exception):
    """A run that is not paced has passed its deadline."""


class Runner:
    """Trains jobs on the device of worker number `slot`. Jobs share their data and extractors."""

    def __init__(self, machine: MachineSettings, slot: int = 0) -> None:
        any_gpu = machine.device in ("auto", "cuda") and machine.gpu is None
        self.world = World(pick_device(machine, slot % max(gpu_count(machine), 1) if any_gpu else 0))
        self._inputs: dict[str, Inputs] = {}

    def inputs(self, spec: Spec) -> Inputs:
        """Load a job's data and extractors. Calling this early shows a mistake in them before training."""
        key = repr((spec.run.task, dataclasses.replace(spec.data, flip=False), spec.scoring))
        found = self._inputs.pop(key, None) or task_class(spec).load_inputs(spec, self.world)
        self._inputs = dict([*self._inputs.items(), (key, found)][-_MOST_INPUTS:])
        return found

    def stand_by(self) -> None:
        """Let go of the data and the extractors, in a process that is about to watch its workers."""
        self._inputs = {}
        if self.world.device.type != "cpu":
            forget_extractors()
            free_memory(self.world.device)

    def __call__(self, job: Job, attempt: Attempt) -> None:
        """Do a job, and fill in the attempt's record."""
        free_memory(self.world.device, job.spec.machine.compile)
        work = job.work or (Runner._train_to_rungs if job.budget.rungs else Runner._train_run)
        with quiet():
            work(self, job, attempt)

    def _train_run(self, job: Job, attempt: Attempt) -> None:
        own, inputs = _own_checkpoint(job), self.inputs(job.spec)
        source = own or _parent(job)
        earlier = read_checkpoint(source) if source else Checkpoint()
        if source and (earlier.data, earlier.labels) != (inputs.fingerprint, inputs.labels):
            raise UserError(f"{source} was trained on other images or labels. Choose another --exp_name.")
        spent = earlier.task_state(SavedPace).spent_seconds
        del earlier
        spec, deadline = job.spec.replace(load_path=source and str(source)), job.budget.deadline
        # A run counts the time that its checkpoint took against its budget.
        started = deadline - budget + spent if deadline and (budget := spec.run.budget_seconds) else None

        def on_step(step: int) -> None:
            if (
                deadline
                and not started
                and clock.now() > deadline
                and step < (spec.steps.max_iter or math.inf)
            ):
                raise _OutOfTime
            attempt.on_step(step)

        try:
            # A timed search has already fitted its scoring to its time, so the user has nothing to change.
            summary = train_rank(
                spec, self.world, inputs, on_step, started, advise=not deadline, branch=not own
            )
        except _OutOfTime:
            attempt.record.state, attempt.record.reason = "pruned", "It ran out of time."
            return
        attempt.record.result = Result.read(RunFolder(Path(summary["run_dir"])).result).to_json()

    def _train_to_rungs(self, job: Job, attempt: Attempt) -> None:
        record, budget = attempt.record, job.budget
        task = build_task(job.spec, self.world, inputs := self.inputs(job.spec))
        if job.proposal:
            record.params, record.macs = task.measure(inputs.sized(job.spec))
        steps_per_unit = 1.0
        if budget.unit:
            record.step_work = step_work(task)
            steps_per_unit = budget.unit / record.step_work
        rungs = sorted({max(round(rung * steps_per_unit), 1) for rung in budget.rungs})
        if checkpoint := (parent := _parent(job)) and read_checkpoint(parent):
            load_networks(task, checkpoint)
        engine, compiling = Engine(task), 0.0
        if checkpoint:
            restore(engine, checkpoint)
            engine.scored_at = -1
        first_step = engine.step
        for event in engine.run(score_at=rungs):
            if job.spec.machine.compile and event.step == first_step + 1:
                compiling = engine.clock.total("train")
            attempt.on_step(event.step)
            late = clock.now() > (budget.deadline or math.inf) and not event.about_to_score
            # A job that is cut short is scored where it stands, so even the shortest search has a pick.
            scores = event.scores or (late and engine.evaluate())
            if scores and (not attempt.scored(event.step, scores) or late or event.step >= rungs[-1]):
                break
        record.state = "pruned" if engine.step < rungs[-1] else "complete"
        trained = engine.clock.total("train")
        record.seconds = {"train": trained - compiling, "score": engine.clock.total("score")}
        if job.save_to:
            seconds = trained + ((checkpoint and checkpoint.train_seconds) or 0)
            write_checkpoint(dataclasses.replace(capture(engine), train_seconds=seconds), job.save_to)


def _own_checkpoint(job: Job) -> Path | None:
    """Return the newest whole save of a run that has begun. One that has none starts again beside it."""
    if not (run := run_in(job.folder)):
        return None
    if save := run.newest_save():
        return save.path
    log.warning(f"Every checkpoint of {run.path} is damaged or missing, so that run starts again.")
    run.result.unlink(missing_ok=True)
    return None


def _parent(job: Job) -> Path | None:
    checkpoint = parent_checkpoint(job.parent) if job.parent else None
    if job.parent and not checkpoint:
        log.warning(
            f"{job.parent} is damaged, missing or on another host, so {job.title} trains from the start."
        )
    return checkpoint
