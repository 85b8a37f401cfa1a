"""Resolves a command's flags against the checkpoint that it uses."""

import dataclasses
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from torch import nn

from ganforge.config.catalog import DEFAULT_TASK
from ganforge.config.model_files import with_source
from ganforge.config.option import Values
from ganforge.config.resolve import Layers
from ganforge.config.spec import Spec
from ganforge.console import log
from ganforge.errors import UserError
from ganforge.files import digest
from ganforge.loading import read_checkpoint
from ganforge.source import MODEL_SETTINGS, ModelFile, model_path, source_of
from ganforge.storage.checkpoint import Checkpoint
from ganforge.training.checkpoint import settings_of
from ganforge.trust import trusted_folders


def open_checkpoint(flags: Mapping[str, Any], task: str, own_size: bool = False) -> tuple[Checkpoint, Spec]:
    """Return the checkpoint that `--load_path` names, and its settings under the flags.

    With `own_size`, a checkpoint that records its image size keeps it, whatever `--img_size` says.
    """
    layers = Layers.read(flags)
    if not (source := layers.chosen().get("load_path")):
        raise UserError("Give --load_path: a checkpoint, or a run's folder.")
    checkpoint = read_checkpoint(source)
    inherited = {"task": task} | settings_of(checkpoint)
    if own_size and "img_size" in inherited:
        layers = layers.then({"img_size": inherited["img_size"]})
    spec = with_kept_sources(layers.with_checkpoint(inherited).resolve(), inherited, resumes=False)
    if spec.run.task != task:
        raise UserError(
            f"{checkpoint.path} was trained with --task {spec.run.task}. "
            f"Use it with `ganforge {spec.task.command}`."
        )
    check_same_images(spec, inherited)
    kept, used = (checkpoint.sources or {}).get("gen_model"), source_of(spec.networks.gen_model)
    if kept and used and kept.digest != used.digest:  # Its weights in other code are another design.
        design = digest([checkpoint.design, used.digest])
        checkpoint = dataclasses.replace(checkpoint, design=design)
    return checkpoint, spec


def check_same_images(spec: Spec, inherited: Values) -> None:
    """Refuse another size or other channels than a generator's own, even where its weights would fit."""
    for name in ("img_size", "channels") if spec.run.task == DEFAULT_TASK else ():
        if (own := inherited.get(name)) not in (None, spec.value(name)):
            raise UserError(
                f"{spec.run.load_path} was trained with --{name} {own}, not {spec.value(name)}. Leave that "
                "flag out, or move the model to other images with ganforge train --init_from."
            )


def with_kept_sources(spec: Spec, inherited: Values, resumes: bool) -> Spec:
    """Give the models their source. A flag that names the run's own file again still means the kept one.

    Unless training resumes, a stranger's source gives way to the user's file of that name.
    """
    chosen: Values = {}
    for setting in MODEL_SETTINGS:
        chosen[setting] = name = with_source(spec.value(setting))
        kept = inherited.get(setting)
        if not (isinstance(kept, ModelFile) and kept.source):
            continue
        same_file = name == kept or model_path(name).resolve() == kept.file.resolve()
        if not same_file or ((now := source_of(name)) and now.digest == kept.source.digest):
            continue
        if resumes or not now or spec.run.trust_source or trusted_folders(kept.source):
            log.info(f"--{setting} {name} is not as it was when the run began, so the kept source is used.")
            chosen[setting] = kept
    return spec.replace(**chosen)


def check_finite_weights(networks: Iterable[nn.Module], path: Path) -> None:
    if not all(weight.isfinite().all() for network in networks for weight in network.parameters()):
        raise UserError(f"The weights in {path} are not finite. Use an earlier checkpoint.")
