"""From settings to a finished run. `ganforge train` and a search's finals both come through here."""

import contextlib
import functools
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from ganforge import clock
from ganforge.config.record import run_name
from ganforge.config.spec import DEFAULTS, Spec
from ganforge.console import log
from ganforge.data.sources import opening_once
from ganforge.errors import UserError
from ganforge.files import expanded
from ganforge.loading import read_checkpoint
from ganforge.outputs import check_writable
from ganforge.storage.checkpoint import Checkpoint
from ganforge.storage.launches import recorded
from ganforge.storage.run_folder import RunFolder
from ganforge.tasks.dry_run import describe_plan
from ganforge.tasks.preflight import check_run
from ganforge.tasks.registry import build_task
from ganforge.tasks.training_spec import save_to_resume, training_spec
from ganforge.training.checkpoint import load_networks, origin_of, restore
from ganforge.training.devices import is_out_of_memory
from ganforge.training.distributed import run_on_all_ranks
from ganforge.training.engine import Engine
from ganforge.training.pacing import Pacer
from ganforge.training.run import Run
from ganforge.training.task import Inputs, Task
from ganforge.world import World


def flags_to_repeat(spec: Spec) -> dict[str, Any]:
    """Return the settings that no checkpoint keeps, but that a command which continues the work needs."""
    names = ("device", "gpu", "log_dir", "stats_dir", "tracker", "trust_source")
    return {name: spec.value(name) for name in names if spec.value(name) != DEFAULTS[name]}


def train(flags: Mapping[str, Any], dry_run: bool = False, started: float | None = None) -> dict[str, Any]:
    """Run `ganforge train`. `--time_budget` counts from `started`, by `clock.now`."""
    started = started or clock.now()
    with opening_once():
        spec = training_spec(flags)
        check_run(flags, spec)
        work = functools.partial(train_rank, spec, started=started, is_users=True)
        return run_on_all_ranks(spec.machine, work, dry_run)


def train_rank(
    spec: Spec,
    world: World,
    inputs: Inputs | None = None,
    on_step: Callable[[int], None] | None = None,
    started: float | None = None,
    advise: bool = True,
    branch: bool = False,
    is_users: bool = False,
) -> dict[str, Any]:
    """This rank's part of a run. Returns the run's folder, last step and best score, or a dry run's plan.

    With `branch`, a run that `spec` resumes is left as it is, and training goes on in a new folder.
    A run that `is_users`, and not a search's or a comparison's, is recorded for `ganforge status`.
    """
    started = clock.now() if started is None else started
    try:
        with contextlib.ExitStack() as claim:
            engine, earlier, own = _set_up(build_task(spec, world, inputs), branch, claim)
            pacer = Pacer(engine, started, earlier)
            if spec.run.load_path:
                _check_steps_left(engine, earlier, own, branch)
            if world.dry_run:
                return describe_plan(engine, earlier, own)
            folder = own or world.on_main(lambda: _claim_new_folder(engine.spec, claim))
            run = Run(engine, pacer, folder, earlier, continues=own is not None)
            if world.on_main(run.is_finished):
                more = "--time_budget" if spec.run.time_budget else "--max_iter"
                log.info(
                    f"{run.summary()['run_dir']} is already finished. To train it further, raise {more}."
                )
            else:
                if is_users:
                    record = recorded(folder.path, ["train"], flags_to_repeat(spec))
                    world.on_main(lambda: claim.enter_context(record))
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


def _set_up(
    task: Task, branch: bool, claim: contextlib.ExitStack
) -> tuple[Engine, Checkpoint, RunFolder | None]:
    """Claim the folder that the run continues in, and only then read the state that it continues from.

    Returns the engine, the checkpoint that it resumes or an empty one, and that folder if there is one.
    """
    spec, world = task.spec, task.world
    own = world.on_main(lambda: None if branch else _claim_own_folder(task, claim))
    source = save_to_resume(own) if own else spec.run.load_path or spec.run.init_from
    # Reading data and weights may take one rank much longer than another, so they meet again here.
    checkpoint = world.on_all(lambda: _load_weights(task, source) if source else None)
    engine = Engine(task)
    resumed = checkpoint if spec.run.load_path else None
    if resumed:
        restore(engine, resumed)
    if len(set(world.gather(engine.step))) > 1:
        raise UserError(
            "The nodes found different checkpoints. Put --log_dir and --load_path on shared storage."
        )
    return engine, resumed or Checkpoint(), own


def _load_weights(task: Task, source: str | Path) -> Checkpoint:
    checkpoint = read_checkpoint(source)
    load_networks(task, checkpoint)
    task.origin = origin_of(checkpoint, task)
    return checkpoint


def _claim_own_folder(task: Task, claim: contextlib.ExitStack) -> RunFolder | None:
    """Claim the folder of the run that `--load_path` names, if training may continue there."""
    run = task.spec.run
    if not run.load_path:
        return None
    found = RunFolder.newest(expanded(run.log_dir), run_name(task.spec)) if run.resume else None
    if not (folder := found or RunFolder.resumed_by(expanded(run.load_path))):
        return None
    # Neither the data nor the protocol ever changes in a folder, so any of its saves can say what they are.
    checkpoint = read_checkpoint(save_to_resume(folder))
    same_data = (checkpoint.data, checkpoint.labels) == (task.fingerprint, task.inputs.labels)
    if found and not (same_data and checkpoint.settings.get("random_seed") == run.random_seed):
        raise UserError(
            f"--resume auto found {found.path}, which was trained "
            f"{'with another seed' if same_data else 'on other images or labels'}. For a new run, choose "
            "another --exp_name. To train that one on, give it as --load_path, without --resume."
        )
    if not same_data or checkpoint.protocol != (task.protocol.to_dict() if task.protocol else None):
        return None
    if not task.world.dry_run:
        claim.enter_context(folder.claim())
    return folder


def _claim_new_folder(spec: Spec, claim: contextlib.ExitStack) -> RunFolder:
    log_dir, name = expanded(spec.run.log_dir), run_name(spec)
    check_writable(log_dir, "--log_dir")
    # Two launches of one job must not each begin a run.
    source = expanded(spec.run.load_path or "").parents
    is_first = spec.run.resume and not any(run.path in source for run in RunFolder.named(log_dir, name))
    folder = RunFolder.first(log_dir, name) if is_first else RunFolder.create(log_dir, name)
    claim.enter_context(folder.claim())
    if folder.has_begun:
        raise UserError(f"Another process has just begun {folder.path}. The same command now continues it.")
    return folder


def _check_steps_left(engine: Engine, checkpoint: Checkpoint, own: RunFolder | None, branch: bool) -> None:
    """Refuse a checkpoint that leaves no step to take, or else say why it goes on in a new folder."""
    task, path = engine.task, checkpoint.path
    if own or branch:
        if engine.step > task.total_steps and not (own and own.finished()):
            raise UserError(
                f"{own.path if own else path} is at step {engine.step:,}, past the {task.total_steps:,} "
                f"asked for. To end it here, give --max_iter {engine.step}."
            )
        return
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
        log.info(
            f"{path} is not the latest checkpoint of a run under this protocol: it goes on in a new folder."
        )
