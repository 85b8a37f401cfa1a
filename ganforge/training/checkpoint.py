"""Captures an engine's whole state as a checkpoint, and restores it. Upstream's checkpoints load here too."""

from pathlib import Path
from typing import Any

from ganforge.compat.optimizer_state import translate_optimizer_state
from ganforge.compat.weights import Role, load_weights
from ganforge.config.catalog import models
from ganforge.config.model_files import source_digests, with_source
from ganforge.config.model_names import users_file
from ganforge.config.option import Values
from ganforge.config.record import restored, stored
from ganforge.config.resolve import resolve
from ganforge.config.spec import DEFAULTS, Spec
from ganforge.console import log
from ganforge.errors import UserError
from ganforge.files import digest, sha256_of
from ganforge.source import MODEL_SETTINGS, BuiltIn, ModelFile, model_path, source_of
from ganforge.storage.checkpoint import FORMAT_VERSION, Checkpoint
from ganforge.storage.design import design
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
        sources=task.sources,
        networks={name: network.state_dict() for name, network in task.networks.items()},
        averages={name: network.state_dict() for name, network in task.averaged.items()},
        optimizers={name: stepper.state_dict() for name, stepper in engine.steppers.items()},
        stateful={name: module.state_dict() for name, module in task.stateful.items()},
        rank_states=task.world.gather(task.rank_state()),
        extras={name: str(v) if isinstance(v, str) else v for name, v in vars(own).items()} if own else {},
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
        from_scratch=task.from_scratch,
        named_by_source=task.named_by_source,
        **task.identity(),
        monitor=task.monitor,
    )


def settings_of(checkpoint: Checkpoint) -> Values:
    """Return the settings that a checkpoint passes on. Upstream's carry only their models' names."""
    if checkpoint.format_version:
        values: Values = {name: DEFAULTS[name] for name in MODEL_SETTINGS}
        values |= restored(checkpoint.settings, Path(checkpoint.working_dir), checkpoint.path)
    else:
        values = {name: checkpoint.extras[name] for name in MODEL_SETTINGS if name in checkpoint.extras}
    return values | {name: _model(checkpoint, name, values[name]) for name in values.keys() & MODEL_SETTINGS}


def _model(checkpoint: Checkpoint, setting: str, name: str) -> str:
    """Mark a model's name as the checkpoint's, so that no code runs on its word alone."""
    if source := (checkpoint.sources or {}).get(setting):
        as_typed = str(checkpoint.settings.get(setting, name))
        return ModelFile.of(as_typed, source, checkpoint.path, model_path(name))
    if not users_file(name):
        return name
    if checkpoint.format_version and checkpoint.sources is None and not checkpoint.named_by_source:
        return ModelFile.of(name, None, checkpoint.path)
    if checkpoint.format_version and name in models():
        return BuiltIn(name)
    return ModelFile.of(name, source_of(with_source(name)), checkpoint.path)


def _role(name: str) -> Role:
    return "discriminator" if name.startswith("dis") else "generator"


def load_networks(task: Task, checkpoint: Checkpoint) -> None:
    """Load the live weights. An averaged generator stands in where a file has no other."""
    found = checkpoint.averages | checkpoint.networks
    if found.keys().isdisjoint(task.networks):
        raise UserError(f"{checkpoint.path} holds no networks of --task {task.spec.run.task}.")
    run = task.spec.run
    task.from_scratch = checkpoint.from_scratch and not run.init_from and checkpoint.data == task.fingerprint
    for name in task.networks:
        if name in found:
            task.load_network(name, found[name], _role(name), checkpoint)
        elif run.load_path and step_of(checkpoint, task):
            raise UserError(
                f"{checkpoint.path} has no weights for the {_role(name)}, so its training cannot go on. "
                "To start a new run from the weights that it has, give it as --init_from."
            )
        else:
            log.info(f"{checkpoint.path} has no weights for {name}, which starts from scratch.")


def earlier_recipe(checkpoint: Checkpoint, task: Task) -> Spec | None:
    """Return the checkpoint's own settings, if they train otherwise than the task does."""
    before = resolve({}, settings_of(checkpoint))
    same = design(before) == design(task.spec) and checkpoint.precision in (None, task.precision)
    same_source = checkpoint.sources is None or source_digests(before) == source_digests(task.spec)
    return None if same and same_source else before


def origin_of(checkpoint: Checkpoint, task: Task) -> str | None:
    """Name the weights that a run starts from, unless it only carries on what made them.

    The name is part of the design, so it keeps such a run out of the row of those trained from scratch.
    """
    if checkpoint.design is None:
        return digest(sha256_of(checkpoint.path))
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
    task.named_by_source = checkpoint.named_by_source or not checkpoint.format_version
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
        log.info(f"The checkpoint's {was} state is of no use to --optimizer {now}, which starts afresh.")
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
