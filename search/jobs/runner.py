"""Trains a job: in this process, or with DDP in one process for each device."""

import dataclasses
import functools
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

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
from ganforge.training.distributed import run_in_children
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

    def __init__(self, machine: MachineSettings, slot: int = 0, may_spawn: bool = False) -> None:
        """`may_spawn` allows processes that nobody asked for, which would run a user's script again."""
        any_gpu = machine.device in ("auto", "cuda") and machine.gpu is None
        devices = machine.nproc or (max(gpu_count(machine), 1) if any_gpu else 1)
        pick_device(machine, devices - 1)
        self.world = World(pick_device(machine, slot % devices))
        self.may_spawn = bool(may_spawn or machine.nproc or machine.multiprocessing_distributed)
        # The GPUs of this host that jobs may use, or the shares of its cores that `--nproc` asks for.
        self.devices = devices if self.may_spawn else 1
        self._inputs: dict[str, Inputs] = {}

    @property
    def workers(self) -> int | None:
        """Return one for each device, or None on a CPU that `--nproc` has not divided."""
        return self.devices if self.devices > 1 or self.world.device.type != "cpu" else None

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
        own, team = _own_checkpoint(job), attempt.team
        source, ranks = own or _parent(job), max(team.ranks(job.spec), 1)
        spec = job.spec.replace(load_path=source and str(source))
        if ranks < team.size:
            log.warning(f"The batches of {job.title} divide among only {ranks} of {team.size} devices.")
        if ranks == 1:
            result = _train(
                spec, job.budget.deadline, not own, self.world, self.inputs(spec), attempt.on_step
            )
        else:
            self.stand_by()
            # Together the ranks train as one process would, since the run may continue one's work.
            spec = spec.replace(batch_nodes=1, sync_bn=True)
            work = functools.partial(_train, spec, job.budget.deadline, not own)
            poll = functools.partial(attempt.on_step, attempt.record.step)
            result = run_in_children(
                spec.machine, work, ranks // team.nodes, team.nodes, team.node, team.url, poll
            )
        if result is None:
            attempt.record.state, attempt.record.reason = "pruned", "It ran out of time."
        attempt.record.result = result

    def _train_to_rungs(self, job: Job, attempt: Attempt) -> None:
        record, budget = attempt.record, job.budget
        task = build_task(job.spec, self.world, inputs := self.inputs(job.spec))
        if job.proposal:
            record.params, record.macs = task.measure(inputs.sized(job.spec))
        steps_per_unit = 1.0
        if budget.unit:
            record.step_work = step_work(task)
            steps_per_unit = budget.unit / record.step_work
        if checkpoint := (parent := _parent(job)) and read_checkpoint(parent):
            load_networks(task, checkpoint)
        engine, compiling = Engine(task), 0.0
        if checkpoint:
            restore(engine, checkpoint)
            engine.scored_at = -1
        first_step = engine.step
        begun = first_step * budget.after_parent
        rungs = sorted({begun + max(round(rung * steps_per_unit), 1) for rung in budget.rungs})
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


def _train(
    spec: Spec,
    deadline: float | None,
    branch: bool,
    world: World,
    inputs: Inputs | None = None,
    report: Callable[[int], None] = lambda step: None,
) -> dict[str, Any] | None:
    """Do this rank's part of a run. Return its `result.json`, or None if the deadline stopped it."""
    inputs = inputs or task_class(spec).load_inputs(spec, world)
    source = spec.run.load_path
    earlier = read_checkpoint(source) if source else Checkpoint()
    if source and (earlier.data, earlier.labels) != (inputs.fingerprint, inputs.labels):
        raise UserError(f"{source} was trained on other images or labels. Choose another --exp_name.")
    spent = earlier.task_state(SavedPace).spent_seconds
    del earlier
    # A run counts the time that its checkpoint took against its budget.
    started = deadline - budget + spent if deadline and (budget := spec.run.budget_seconds) else None

    def on_step(step: int) -> None:
        may_stop = deadline and not started and step < (spec.steps.max_iter or math.inf)
        if may_stop and world.broadcast(clock.now() > (deadline or math.inf)):
            raise _OutOfTime
        report(step)

    try:
        # A timed search has already fitted its scoring to its time, so the user has nothing to change.
        summary = train_rank(spec, world, inputs, on_step, started, advise=not deadline, branch=branch)
    except _OutOfTime:
        return None
    return world.on_main(lambda: Result.read(RunFolder(Path(summary["run_dir"])).result).to_json())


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
        log.warning(f"{job.parent} is damaged or missing, so {job.title} trains from the start.")
    return checkpoint
