"""An engine's whole state as one dictionary, and back. Upstream's checkpoints load here too."""

import io
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from ganforge.compat.checkpoints import FORMAT_VERSION, load_weights, translate_optimizer_state
from ganforge.config.genotype import digest
from ganforge.config.record import design, inherited_from, stored
from ganforge.config.resolve import resolve
from ganforge.config.settings import Settings
from ganforge.console import log
from ganforge.errors import UserError
from ganforge.files import atomic_write
from ganforge.training.engine import Engine
from ganforge.training.task import Task

# Optimisers whose per-parameter state means the same.
_SAME_STATE = {"adamw": "adam"}


def capture(engine: Engine) -> dict[str, Any]:
    """Everything that resuming needs. All ranks call this together."""
    task = engine.task
    engine.check_weights()
    engine.prepare_averages()
    state = {
        "format_version": FORMAT_VERSION,
        "settings": stored(task.settings),
        "working_dir": str(Path.cwd()),
        "step": engine.step,
        "scored_at": engine.scored_at,
        "epoch": int(task.epoch_at(engine.step)),
        "epochs_per_step": task.epochs_per_step,
        "epoch_offset": task.epoch_offset,
        "origin": task.origin,
        "data": task.fingerprint,
        "protocol": task.protocol.to_dict() if task.protocol else None,
        "design": task.design,
        "train_images": engine.images_seen,
        "rank_states": task.team.gather(task.rank_state()),
    }
    state |= {f"{name}_state_dict": network.state_dict() for name, network in task.networks.items()}
    state |= {f"avg_{name}_state_dict": network.state_dict() for name, network in task.averaged.items()}
    state |= {f"{name}_optimizer": stepper.state_dict() for name, stepper in engine.steppers.items()}
    return state | task.state_dict()


def write_checkpoint(state: Mapping[str, Any], *paths: Path) -> None:
    # Serialised in memory first: torch.save reports a full disk as an unrelated RuntimeError.
    content = io.BytesIO()
    torch.save(dict(state), content)
    for path in paths:
        with atomic_write(path) as file:
            file.write(content.getbuffer())


def _role(name: str) -> Any:
    return "discriminator" if name.startswith("dis") else "generator"


def load_networks(task: Task, checkpoint: Mapping[str, Any], source: Path) -> None:
    """The live weights. An averaged generator stands in where a file has no other."""
    found = {
        name: state
        for name in task.networks
        if (state := checkpoint.get(f"{name}_state_dict") or checkpoint.get(f"avg_{name}_state_dict"))
    }
    if not found:
        raise UserError(f"{source} holds no networks of --task {task.settings.task}.")
    for name, network in task.networks.items():
        if name in found:
            load_weights(network, found[name], _role(name))
        else:
            log.warning(f"{source} has no weights for {name}, which starts from scratch.")


def earlier_recipe(checkpoint: Mapping[str, Any], source: Path, settings: Settings) -> Settings | None:
    """The checkpoint's own settings, if they train otherwise than `settings` do."""
    before = resolve({}, inherited_from(checkpoint, source))
    return None if design(before) == design(settings) else before


def origin_of(checkpoint: Mapping[str, Any], source: Path, task: Task) -> str | None:
    """Weights that other training made keep a run out of the row of those trained from scratch."""
    if "design" not in checkpoint:
        return digest(str(source.resolve()))
    carries_on = task.settings.load_path and checkpoint.get("data") == task.fingerprint
    if carries_on and not earlier_recipe(checkpoint, source, task.settings):
        return checkpoint.get("origin")
    return digest([checkpoint["design"], checkpoint.get("step")])


def load_averages(task: Task, checkpoint: Mapping[str, Any]) -> None:
    for name, network in task.averaged.items():
        if state := checkpoint.get(f"avg_{name}_state_dict"):
            load_weights(network, state, _role(name))


def restore(engine: Engine, checkpoint: Mapping[str, Any]) -> None:
    """Continue from a checkpoint whose live weights `load_networks` loaded before the engine was built."""
    task = engine.task
    load_averages(task, checkpoint)
    task.load_state_dict(checkpoint)
    # Upstream counts whole epochs, and saves after validating.
    by_epoch = round(checkpoint.get("epoch", 0) * task.batches_per_epoch / task.batches_per_step)
    step = checkpoint.get("step", by_epoch)
    pace_lost = checkpoint.get("epochs_per_step", task.epochs_per_step) - task.epochs_per_step
    task.epoch_offset = checkpoint.get("epoch_offset", 0.0) + step * pace_lost
    engine.continue_from(step, checkpoint.get("scored_at", step), checkpoint.get("train_images"))
    if rank_states := checkpoint.get("rank_states"):
        task.load_rank_state(rank_states[task.team.rank % len(rank_states)])

    was, now = checkpoint.get("settings", {}).get("optimizer", "adam"), task.settings.optimizer
    if _SAME_STATE.get(was, was) != _SAME_STATE.get(now, now):
        log.warning(f"The checkpoint's {was} state is of no use to --optimizer {now}, which starts afresh.")
        return
    for name, stepper in engine.steppers.items():
        if saved := checkpoint.get(f"{name}_optimizer"):
            stepper.load_moments(_moments_by_name(task, name, checkpoint))
            if stepper.scaler and saved.get("scaler"):
                stepper.scaler.load_state_dict(saved["scaler"])


def _moments_by_name(task: Task, phase: str, checkpoint: Mapping[str, Any]) -> dict[str, Any]:
    saved = checkpoint[f"{phase}_optimizer"]
    if "names" in saved:
        return {saved["names"][index]: moments for index, moments in saved["state"].items()}
    translated = translate_optimizer_state(task.networks[phase], checkpoint[f"{phase}_state_dict"], saved)
    return {f"{phase}.{name}": moments for name, moments in translated.items()}
