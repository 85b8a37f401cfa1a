"""From settings to a finished run. `ganforge train` and a search's finals both come through here."""

import functools
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from ganforge.compat.checkpoints import find_checkpoint, read_checkpoint
from ganforge.config.record import inherited_from, run_name
from ganforge.config.resolve import resolve
from ganforge.config.settings import Settings
from ganforge.console import log
from ganforge.errors import UserError
from ganforge.files import expanded
from ganforge.metrics.isolation import on_leader, together
from ganforge.tasks.registry import build_task
from ganforge.team import Team
from ganforge.training.checkpoint import load_networks, origin_of, restore
from ganforge.training.deepspeed_config import deepspeed_config
from ganforge.training.devices import is_out_of_memory
from ganforge.training.distributed import run_on_all_ranks
from ganforge.training.engine import Engine
from ganforge.training.run import Run
from ganforge.training.run_folder import RunFolder
from ganforge.training.task import Inputs, Task


def train(given: Mapping[str, Any]) -> dict[str, Any]:
    settings = training_settings(given)
    if settings.backend == "deepspeed":
        deepspeed_config(settings)  # A conflict shows before any data is read.
    return run_on_all_ranks(settings, functools.partial(train_rank, settings))


def training_settings(given: Mapping[str, Any]) -> Settings:
    """Resolve flags against the checkpoint that `--load_path`, `--resume` or `--init_from` leads to."""
    settings = resolve(given)
    if settings.resume:
        # Without --exp_name, the run may have taken its name from the checkpoint that it began with.
        name = settings.exp_name or run_name(_with_checkpoint(given))
        if run := RunFolder.newest(expanded(settings.log_dir), name):
            given = {**given, "load_path": str(run.latest), "init_from": None}
    return _with_checkpoint(given)


def _with_checkpoint(given: Mapping[str, Any]) -> Settings:
    settings = resolve(given)
    if not (source := settings.load_path or settings.init_from):
        return settings
    path = find_checkpoint(Path(source))
    return resolve(given, inherited_from(read_checkpoint(path), path, networks_only=not settings.load_path))


def train_rank(
    settings: Settings, team: Team, inputs: Inputs | None = None, on_step: Callable[[int], None] | None = None
) -> dict[str, Any]:
    """This rank's part of a run. Returns the run's folder, last step and best score."""
    try:
        run = _open_run(settings, team, inputs)
        if team.from_leader(run.is_finished()):
            log.info(
                f"{run.summary()['run_dir']} is already finished. To train it further, raise --max_iter."
            )
        else:
            run.complete(on_step)
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        raise UserError(
            "Out of memory. Halve --gen_batch_size and --dis_batch_size, and double --g_accumulated_times "
            "and --accumulated_times to keep the same effective batch. If scoring failed, lower "
            "--eval_batch_size."
        ) from error
    return run.summary()


def _open_run(settings: Settings, team: Team, inputs: Inputs | None) -> Run:
    task = build_task(settings, team, inputs)
    # Reading data and weights may take one rank much longer than another, so they meet again here.
    path, checkpoint = together(team, lambda: _load_weights(task))
    engine = Engine(task)
    resumed = checkpoint if settings.load_path else {}
    if resumed:
        restore(engine, resumed)
    if len(set(team.gather(engine.step))) > 1:
        raise UserError(
            "The nodes found different checkpoints. Put --log_dir and --load_path on shared storage."
        )

    own = on_leader(team, lambda: _own_folder(engine, resumed, path) if path and resumed else None)
    folder = own or on_leader(team, lambda: RunFolder.create(expanded(settings.log_dir), run_name(settings)))
    return Run(engine, folder, resumed, continues=own is not None)


def _load_weights(task: Task) -> tuple[Path | None, dict[str, Any]]:
    if not (source := task.settings.load_path or task.settings.init_from):
        return None, {}
    path = find_checkpoint(Path(source))
    checkpoint = read_checkpoint(path)
    load_networks(task, checkpoint, path)
    task.origin = origin_of(checkpoint, path, task)
    return path, checkpoint


def _own_folder(engine: Engine, checkpoint: Mapping[str, Any], path: Path) -> RunFolder | None:
    """The folder that the checkpoint lies in, if training may continue there."""
    task = engine.task
    protocol = task.protocol.to_dict() if task.protocol else None
    comparable = checkpoint.get("data") == task.fingerprint and checkpoint.get("protocol") == protocol
    if comparable and (folder := RunFolder.of_latest(path)):
        return folder
    if engine.step >= task.total_steps:
        other_way = (
            "For a new run, which --resume auto will not take for this one, choose another --exp_name."
            if task.settings.resume
            else "To start again from its weights, use --init_from."
        )
        raise UserError(
            f"{path} is already at step {engine.step:,} of {task.total_steps:,}. "
            f"To train it further, raise --max_iter. {other_way}"
        )
    if checkpoint.get("data", task.fingerprint) != task.fingerprint:
        log.warning(f"{path} was trained on other images than these: starting a new run.")
    else:
        log.info(f"{path} is not the latest checkpoint of a run under this protocol: starting a new run.")
    return None
