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
from ganforge.tasks.registry import build_task
from ganforge.team import Team
from ganforge.training.checkpoint import load_networks, restore
from ganforge.training.devices import is_out_of_memory
from ganforge.training.distributed import run_on_all_ranks
from ganforge.training.engine import Engine
from ganforge.training.run import Run
from ganforge.training.run_folder import RunFolder
from ganforge.training.task import Inputs


def train(given: Mapping[str, Any]) -> dict[str, Any]:
    settings = training_settings(given)
    return run_on_all_ranks(settings, functools.partial(train_rank, settings))


def training_settings(given: Mapping[str, Any]) -> Settings:
    """Resolve flags against the checkpoint that `--load_path`, `--resume` or `--init_from` leads to."""
    settings = resolve(given)
    if settings.resume and (run := RunFolder.newest(Path(settings.log_dir), run_name(settings))):
        given = {**given, "load_path": str(run.latest), "init_from": None}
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
            "Out of memory. Halve --gen_batch_size and --dis_batch_size, and double --g_accumulated_times and "
            "--accumulated_times to keep the same effective batch. If scoring failed, lower --eval_batch_size."
        ) from error
    return run.summary()


def _open_run(settings: Settings, team: Team, inputs: Inputs | None) -> Run:
    task = build_task(settings, team, inputs)
    checkpoint: dict[str, Any] = {}
    if source := settings.load_path or settings.init_from:
        path = find_checkpoint(Path(source))
        checkpoint = read_checkpoint(path)
        load_networks(task, checkpoint, path)
    engine = Engine(task)

    folder = None
    if settings.load_path:
        restore(engine, checkpoint)
        protocol = task.protocol.to_dict() if task.protocol else None
        if checkpoint.get("data") == task.fingerprint and checkpoint.get("protocol") == protocol:
            folder = RunFolder.of_latest(path)
        if folder is None and engine.step >= task.total_steps:
            raise UserError(
                f"{path} is already at step {engine.step:,} of {task.total_steps:,}. To train it further, raise "
                "--max_iter, or use --init_from to start again from its weights."
            )
        if folder is None:
            log.info(
                f"{path} is not the latest checkpoint of a run on this data and protocol: starting a new run."
            )
    if len(set(team.gather(engine.step))) > 1:
        raise UserError(
            "The nodes found different checkpoints. Put --log_dir and --load_path on shared storage."
        )

    continues = folder is not None
    if folder is None and team.is_leader:
        folder = RunFolder.create(Path(settings.log_dir), run_name(settings))
    shared_folder = team.from_leader(folder)
    assert shared_folder is not None
    return Run(engine, shared_folder, checkpoint if settings.load_path else {}, continues)
