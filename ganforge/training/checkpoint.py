"""Saves an engine's whole state as a checkpoint, and restores it. Upstream's checkpoints load here too."""

import copy
import io
from pathlib import Path
from typing import Any

import torch

from ganforge.checkpoint_format import FORMAT_VERSION, Checkpoint
from ganforge.compat.optimizer_state import translate_optimizer_state
from ganforge.compat.weights import Role, load_weights
from ganforge.config.design import design
from ganforge.config.option import Values
from ganforge.config.record import restored, stored
from ganforge.config.resolve import resolve
from ganforge.config.spec import Spec
from ganforge.console import log
from ganforge.errors import UserError
from ganforge.files import atomic_write, digest
from ganforge.training.engine import Engine
from ganforge.training.task import Task

# Optimisers whose per-parameter state means the same.
_SAME_STATE = {"adamw": "adam"}


def capture(engine: Engine) -> Checkpoint:
    """Return everything that resuming needs. All ranks call this together."""
    task = engine.task
    engine.check_weights()
    engine.prepare_averages()
    own = task.saved_state()
    return Checkpoint(
        format_version=FORMAT_VERSION,
        settings=stored(task.spec),
        working_dir=str(Path.cwd()),
        networks={name: network.state_dict() for name, network in task.networks.items()},
        averages={name: network.state_dict() for name, network in task.averaged.items()},
        optimizers={name: stepper.state_dict() for name, stepper in engine.steppers.items()},
        stateful={name: module.state_dict() for name, module in task.stateful.items()},
        rank_states=task.world.gather(task.rank_state()),
        extras=vars(own) if own else {},
        step=engine.step,
        scored_at=engine.scored_at,
        epoch=int(task.epoch_at(engine.step)),
        epochs_per_step=task.epochs_per_step,
        epoch_offset=task.epoch_offset,
        train_images=engine.images_seen,
        data=task.fingerprint,
        labels=task.inputs.labels,
        classes=list(task.inputs.classes),
        class_counts=list(task.inputs.class_counts),
        protocol=task.protocol.to_dict() if task.protocol else None,
        origin=task.origin,
        **task.identity(),
        monitor=task.monitor,
    )


def _on_cpu(value: Any) -> Any:
    """Copy nested tensors to the CPU, so that a plain `torch.load` works on a machine without a GPU."""
    if isinstance(value, dict):
        # A copy keeps a state dict's `_metadata`.
        value = copy.copy(value)
        value.update({key: _on_cpu(item) for key, item in value.items()})
    elif isinstance(value, list):
        return [_on_cpu(item) for item in value]
    return value.cpu() if isinstance(value, torch.Tensor) else value


def write_checkpoint(checkpoint: Checkpoint, *paths: Path) -> None:
    # Serialised in memory first: torch.save reports a full disk as an unrelated RuntimeError.
    content = io.BytesIO()
    torch.save(_on_cpu(checkpoint.to_stored()), content)
    for path in paths:
        with atomic_write(path) as file:
            file.write(content.getbuffer())


def settings_of(checkpoint: Checkpoint) -> Values:
    """Return the settings that a checkpoint passes on. Upstream's carry only their models' names."""
    if checkpoint.format_version:
        return restored(checkpoint.settings, Path(checkpoint.working_dir), checkpoint.path)
    return {name: checkpoint.extras[name] for name in ("gen_model", "dis_model") if name in checkpoint.extras}


def _role(name: str) -> Role:
    return "discriminator" if name.startswith("dis") else "generator"


def load_networks(task: Task, checkpoint: Checkpoint) -> None:
    """Load the live weights. An averaged generator stands in where a file has no other."""
    found = checkpoint.averages | checkpoint.networks
    if found.keys().isdisjoint(task.networks):
        raise UserError(f"{checkpoint.path} holds no networks of --task {task.spec.run.task}.")
    for name in task.networks:
        if name in found:
            task.load_network(name, found[name], _role(name), checkpoint)
        else:
            log.warning(f"{checkpoint.path} has no weights for {name}, which starts from scratch.")


def earlier_recipe(checkpoint: Checkpoint, task: Task) -> Spec | None:
    """Return the checkpoint's own settings, if they train otherwise than the task does."""
    before = resolve({}, settings_of(checkpoint))
    same = design(before) == design(task.spec) and checkpoint.precision in (None, task.precision)
    return None if same else before


def origin_of(checkpoint: Checkpoint, task: Task) -> str | None:
    """Name the weights that a run starts from, unless it only carries on what made them.

    The name is part of the design, so it keeps such a run out of the row of those trained from scratch.
    """
    if checkpoint.design is None:
        return digest(str(checkpoint.path.resolve()))
    run, parent = task.spec.run, [checkpoint.design, checkpoint.step]
    if run.load_path and run.random_seed != (earlier_seed := checkpoint.settings.get("random_seed")):
        # A branch shares its past with its parent and its siblings, so it is nobody's independent seed.
        return digest([*parent, earlier_seed, run.random_seed])
    same_data = (checkpoint.data, checkpoint.labels) == (task.fingerprint, task.inputs.labels)
    carries_on = run.load_path and same_data and not earlier_recipe(checkpoint, task)
    return checkpoint.origin if carries_on else digest(parent)


def load_averages(task: Task, checkpoint: Checkpoint) -> None:
    for name in task.averaged.keys() & checkpoint.averages.keys():
        load_weights(task.averaged[name], checkpoint.averages[name], _role(name))


def step_of(checkpoint: Checkpoint, task: Task) -> int:
    """Return the steps that a checkpoint has had. Upstream's checkpoints give only their epoch."""
    return round(checkpoint.epoch / task.epochs_per_step) if checkpoint.step is None else checkpoint.step


def restore(engine: Engine, checkpoint: Checkpoint) -> None:
    """Continue from a checkpoint whose live weights `load_networks` loaded before the engine was built."""
    task = engine.task
    load_averages(task, checkpoint)
    task.restore(checkpoint)
    for name, module in task.stateful.items():
        # Flags may have added a part that the checkpoint lacks, or removed one.
        module.load_state_dict(checkpoint.stateful.get(name, {}), strict=False)
    step = step_of(checkpoint, task)
    pace_lost = (checkpoint.epochs_per_step or task.epochs_per_step) - task.epochs_per_step
    task.epoch_offset = checkpoint.epoch_offset + step * pace_lost
    # Upstream saves after validating.
    scored_at = step if checkpoint.scored_at is None else checkpoint.scored_at
    engine.continue_from(step, scored_at, checkpoint.train_images)
    if states := checkpoint.rank_states:
        task.load_rank_state(states[task.world.rank % len(states)])

    was, now = checkpoint.settings.get("optimizer", "adam"), task.spec.optimizer.optimizer
    if _SAME_STATE.get(was, was) != _SAME_STATE.get(now, now):
        log.warning(f"The checkpoint's {was} state is of no use to --optimizer {now}, which starts afresh.")
        return
    for name, stepper in engine.steppers.items():
        if saved := checkpoint.optimizers.get(name):
            stepper.load_moments(_moments_by_name(task, name, checkpoint))
            if stepper.scaler and saved.get("scaler"):
                stepper.scaler.load_state_dict(saved["scaler"])


def _moments_by_name(task: Task, phase: str, checkpoint: Checkpoint) -> dict[str, Any]:
    saved = checkpoint.optimizers[phase]
    if "names" in saved:
        return {saved["names"][index]: moments for index, moments in saved["state"].items()}
    translated = translate_optimizer_state(task.networks[phase], checkpoint.networks.get(phase, {}), saved)
    return {f"{phase}.{name}": moments for name, moments in translated.items()}
