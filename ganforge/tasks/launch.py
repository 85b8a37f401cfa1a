"""From settings to a finished run. `ganforge train` and a search's finals both come through here."""

import functools
from collections.abc import Callable, Mapping
from typing import Any

from ganforge import clock
from ganforge.checkpoint_format import Checkpoint
from ganforge.compat.checkpoints import read_checkpoint
from ganforge.config.catalog import DEFAULT_TASK
from ganforge.config.design import without_effect
from ganforge.config.record import run_name, tied_to_weights
from ganforge.config.resolve import resolve
from ganforge.config.spec import Spec
from ganforge.console import log
from ganforge.errors import UserError
from ganforge.files import expanded
from ganforge.metrics.flattery import flattered_by
from ganforge.metrics.scorer import wanted_metrics
from ganforge.tasks.auto import announce, with_auto_config
from ganforge.tasks.dry_run import describe_plan
from ganforge.tasks.registry import build_task
from ganforge.training.checkpoint import load_networks, origin_of, restore, settings_of
from ganforge.training.deepspeed_config import deepspeed_config
from ganforge.training.devices import is_out_of_memory
from ganforge.training.distributed import run_on_all_ranks
from ganforge.training.engine import Engine
from ganforge.training.pacing import Pacer
from ganforge.training.run import Run
from ganforge.training.run_folder import RunFolder
from ganforge.training.task import Inputs, Task
from ganforge.training.trackers import tracker_library
from ganforge.world import World


def train(flags: Mapping[str, Any], dry_run: bool = False, started: float | None = None) -> dict[str, Any]:
    """Run `ganforge train`. `--time_budget` counts from `started`, by `clock.now`."""
    started = started or clock.now()
    spec = training_spec(flags)
    if ignored := without_effect(flags, spec):
        log.info(f"No effect here: {', '.join(f'--{name}' for name in ignored)}.")
    spec.run.budget_seconds  # noqa: B018 (a mistake in it, like a conflict below, shows before any data is read)
    if spec.machine.backend == "deepspeed":
        deepspeed_config(spec)
    if spec.run.tracker:
        tracker_library(spec.run.tracker)
    if dry_run:
        return describe_plan(spec)
    return run_on_all_ranks(spec.machine, functools.partial(train_rank, spec, started=started))


def training_spec(flags: Mapping[str, Any]) -> Spec:
    """Resolve flags against the checkpoint that `--load_path`, `--resume` or `--init_from` leads to."""
    typed, flags = flags, with_auto_config(flags)
    spec = resolve(flags)
    if spec.run.resume:
        # Without --exp_name, the run may have taken its name from the checkpoint that it began with.
        name = spec.run.exp_name or run_name(_with_checkpoint(flags))
        if run := RunFolder.newest(expanded(spec.run.log_dir), name):
            flags = with_auto_config({**typed, "load_path": str(run.latest), "init_from": None})
    announce(flags)
    return _with_fair_judge(_with_checkpoint(flags))


def _with_fair_judge(spec: Spec) -> Spec:
    """Add a judge to a new run whose only extractor would flatter it, to help pick its best checkpoint."""
    scoring = spec.scoring
    alone = scoring.judges is None and not spec.run.load_path and spec.run.task == DEFAULT_TASK
    if alone and flattered_by(spec, scoring.feature_extractor) and "fid" in wanted_metrics(scoring):
        return spec.replace(judges="pixels")
    return spec


def _with_checkpoint(flags: Mapping[str, Any]) -> Spec:
    spec = resolve(flags)
    if not (source := spec.run.load_path or spec.run.init_from):
        return spec
    inherited = settings_of(read_checkpoint(source))
    return resolve(flags, inherited if spec.run.load_path else tied_to_weights(inherited))


def train_rank(
    spec: Spec,
    world: World,
    inputs: Inputs | None = None,
    on_step: Callable[[int], None] | None = None,
    started: float | None = None,
    advise: bool = True,
) -> dict[str, Any]:
    """This rank's part of a run. Returns the run's folder, last step and best score."""
    try:
        run = _open_run(spec, world, inputs, started or clock.now())
        if world.broadcast(run.is_finished()):
            more = "--time_budget" if spec.run.time_budget else "--max_iter"
            log.info(f"{run.summary()['run_dir']} is already finished. To train it further, raise {more}.")
        else:
            run.complete(on_step, advise)
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        raise UserError(
            "Out of memory. Halve --gen_batch_size and --dis_batch_size, and double --g_accumulated_times "
            "and --accumulated_times to keep the same effective batch. If scoring failed, lower "
            "--eval_batch_size."
        ) from error
    return run.summary()


def _open_run(spec: Spec, world: World, inputs: Inputs | None, started: float) -> Run:
    task = build_task(spec, world, inputs)
    # Reading data and weights may take one rank much longer than another, so they meet again here.
    checkpoint = world.on_all(lambda: _load_weights(task))
    engine = Engine(task)
    resumed = checkpoint if spec.run.load_path else None
    if resumed:
        restore(engine, resumed)
    if len(set(world.gather(engine.step))) > 1:
        raise UserError(
            "The nodes found different checkpoints. Put --log_dir and --load_path on shared storage."
        )

    pacer = Pacer(engine, started, resumed or Checkpoint())
    own = world.on_main(lambda: _own_folder(engine, resumed) if resumed else None)
    folder = own or world.on_main(lambda: RunFolder.create(expanded(spec.run.log_dir), run_name(spec)))
    return Run(engine, pacer, folder, resumed or Checkpoint(), continues=own is not None)


def _load_weights(task: Task) -> Checkpoint | None:
    if not (source := task.spec.run.load_path or task.spec.run.init_from):
        return None
    checkpoint = read_checkpoint(source)
    load_networks(task, checkpoint)
    task.origin = origin_of(checkpoint, task)
    return checkpoint


def _own_folder(engine: Engine, checkpoint: Checkpoint) -> RunFolder | None:
    """The folder that the checkpoint lies in, if training may continue there."""
    task, path = engine.task, checkpoint.path
    protocol = task.protocol.to_dict() if task.protocol else None
    same_data = (checkpoint.data, checkpoint.labels) == (task.fingerprint, task.inputs.labels)
    if same_data and checkpoint.protocol == protocol and (folder := RunFolder.of_latest(path)):
        return folder
    if engine.step >= task.total_steps:
        other_way = (
            "For a new run, which --resume auto will not take for this one, choose another --exp_name."
            if task.spec.run.resume
            else "To start again from its weights, use --init_from."
        )
        raise UserError(
            f"{path} is already at step {engine.step:,} of {task.total_steps:,}. "
            f"To train it further, raise --max_iter. {other_way}"
        )
    if checkpoint.data not in (None, task.fingerprint):
        log.warning(f"{path} was trained on other images than these: starting a new run.")
    else:
        log.info(f"{path} is not the latest checkpoint of a run under this protocol: starting a new run.")
    return None
