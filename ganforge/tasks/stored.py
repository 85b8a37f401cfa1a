"""Resolves a command's flags against the checkpoint that it uses."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from ganforge.compat.checkpoints import read_checkpoint
from ganforge.config.catalog import DEFAULT_TASK
from ganforge.config.groups.data import GRAYSCALE_DATASETS
from ganforge.config.model_files import source_of, with_source, with_sources
from ganforge.config.option import Values
from ganforge.config.record import tied_to_weights
from ganforge.config.resolve import explicit, resolve
from ganforge.config.spec import Spec, TrustSettings
from ganforge.console import log
from ganforge.data.sources import open_dataset
from ganforge.errors import UserError
from ganforge.files import digest
from ganforge.source import MODEL_SETTINGS, ModelFile, model_path
from ganforge.storage.checkpoint import Checkpoint
from ganforge.storage.shared import at_its_commit
from ganforge.tasks.cyclegan.domains import open_domain
from ganforge.training.checkpoint import settings_of
from ganforge.trust import trusted_folders

_INSPECTED_IMAGES = 1000
# JPEG leaves a gray picture's colours a level or two apart.
_GRAY_TOLERANCE = 4


def open_checkpoint(flags: Mapping[str, Any], task: str, own_size: bool = False) -> tuple[Checkpoint, Spec]:
    """Return the checkpoint that `--load_path` names, and its settings under the flags.

    With `own_size`, a checkpoint that records its image size keeps it, whatever `--img_size` says.
    """
    if not (source := resolve(flags).run.load_path):
        raise UserError("Give --load_path: a checkpoint, or a run's folder.")
    checkpoint = read_checkpoint(source)
    inherited = {"task": task} | settings_of(checkpoint)
    if own_size and "img_size" in inherited:
        flags = {**flags, "img_size": inherited["img_size"]}
    spec = _with_kept_sources(resolve(flags, inherited), inherited, resumes=False)
    if spec.run.task != task:
        raise UserError(
            f"{checkpoint.path} was trained with --task {spec.run.task}. "
            f"Use it with `ganforge {spec.task.command}`."
        )
    kept, used = (checkpoint.sources or {}).get("gen_model"), source_of(spec.networks.gen_model)
    if kept and used and kept.digest != used.digest:  # Its weights in other code are another design.
        design = digest([checkpoint.design, used.digest])
        checkpoint = dataclasses.replace(checkpoint, design=design)
    return checkpoint, spec


def training_settings(flags: Mapping[str, Any], checkpoint: Checkpoint | None) -> Spec:
    """Resolve a run's flags against the checkpoint of `--load_path` or `--init_from`, if there is one.

    The result holds the models' source, so no later edit reaches the run.
    """
    spec = resolve(flags)
    if checkpoint and (load_path := spec.run.load_path):
        inherited = settings_of(checkpoint)
        spec = _with_kept_sources(resolve(flags, inherited), inherited, resumes=True)
        return spec.replace(load_path=at_its_commit(load_path, checkpoint))
    if checkpoint and (init_from := spec.run.init_from):
        spec = resolve(flags, tied_to_weights(settings_of(checkpoint)))
        spec = spec.replace(init_from=at_its_commit(init_from, checkpoint))
        typed = explicit(flags)
        if typed.get("gen_model") == spec.networks.dis_model:  # One file still gives both networks.
            spec = spec.replace(dis_model=typed["gen_model"])
        if spec.data.channels == 1 and "channels" not in typed and _has_colours(spec):
            log.info("The weights are gray and the images have colours, so the run trains in colour.")
            spec = spec.replace(channels=3)
    return Spec(**with_sources(spec.flat()))


def _has_colours(spec: Spec) -> bool:
    data = dataclasses.replace(spec.data, channels=3)
    if spec.run.task == "cyclegan":
        images = open_domain(data, "A", 3).train
    elif spec.run.task == DEFAULT_TASK and data.dataset not in GRAYSCALE_DATASETS:
        images = open_dataset(data)
    else:
        return False
    pictures = images.pixels[:: max(len(images) // _INSPECTED_IMAGES, 1)]
    return any((each.max(0) - each.min(0)).max() > _GRAY_TOLERANCE for each in pictures)


def _with_kept_sources(spec: Spec, inherited: Values, resumes: bool) -> Spec:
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
        if resumes or not now or spec[TrustSettings].trust_source or trusted_folders(kept.source):
            log.info(f"--{setting} {name} is not as it was when the run began, so the kept source is used.")
            chosen[setting] = kept
    return spec.replace(**chosen)
