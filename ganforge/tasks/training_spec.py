"""Turns the flags of `ganforge train` into its `Spec`. All that follows takes its settings from that."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ganforge.config.catalog import DEFAULT_TASK
from ganforge.config.groups.data import GRAYSCALE_DATASETS
from ganforge.config.model_files import with_sources
from ganforge.config.option import Values, without
from ganforge.config.record import run_name, tied_to_weights
from ganforge.config.resolve import Layers
from ganforge.config.spec import DEFAULTS, Spec
from ganforge.console import log
from ganforge.data.sources import open_dataset
from ganforge.errors import UserError
from ganforge.files import expanded
from ganforge.loading import read_checkpoint
from ganforge.metrics.feature_leakage import leaked_backbone
from ganforge.metrics.scorer import wanted_metrics
from ganforge.storage.run_folder import RunFolder
from ganforge.storage.shared import at_its_commit
from ganforge.tasks import auto
from ganforge.tasks.cyclegan.domains import open_domain
from ganforge.tasks.stored import check_same_images, with_kept_sources
from ganforge.tasks.unconditional.other_size import settings_at
from ganforge.training.checkpoint import settings_of

_INSPECTED_IMAGES = 1000
# JPEG leaves a gray picture's colours a level or two apart.
_GRAY_TOLERANCE = 4


def training_spec(flags: Mapping[str, Any]) -> Spec:
    """Gather the layers of settings, and resolve them.

    The result holds the models' source, so no later edit reaches the run.
    """
    is_auto = flags.get("config") == "auto"
    layers = Layers.read(without(flags, "config") if is_auto else flags)
    if run := _run_to_resume(layers, is_auto):
        layers = layers.then({"load_path": str(save_to_resume(run)), "init_from": None})
    layers, stored = _with_checkpoint(layers)
    chosen = layers.chosen()
    if chosen.get("load_path"):  # A resumed run keeps its own design, also under `--config auto`.
        check_same_images(spec := layers.resolve(), stored)
        return with_kept_sources(spec, stored, resumes=True)
    if is_auto:
        layers = layers.with_config(auto.config_for(layers, stored))
    spec = layers.resolve()
    if chosen.get("init_from"):
        spec = _for_fine_tuning(spec, layers.config | layers.flags)
    return _with_fair_judge(Spec(**with_sources(spec.flat())))


def save_to_resume(run: RunFolder) -> Path:
    """Return a run's newest whole save."""
    if save := run.newest_save():
        return save.path
    raise UserError(
        f"{run.path} has no whole checkpoint to go on from: each is missing or damaged. Restore one from a "
        "copy. To start again, move that folder away, or choose another --exp_name."
    )


def _run_to_resume(layers: Layers, is_auto: bool) -> RunFolder | None:
    """Return the run that `--resume auto` finds, or else the one that `--load_path` names."""
    chosen = layers.chosen()
    if chosen.get("resume"):
        # Without --exp_name, a run is named for its generator, which a checkpoint or `auto` may decide.
        if not (name := chosen.get("exp_name")):
            has_weights = chosen.get("load_path") or chosen.get("init_from")
            begun = layers.with_config(auto.MODELS) if is_auto and not has_weights else layers
            name = run_name(_with_checkpoint(begun)[0].resolve())
        if run := RunFolder.newest(expanded(chosen.get("log_dir", DEFAULTS["log_dir"])), name):
            return run
    run = RunFolder.resumed_by(expanded(chosen["load_path"])) if chosen.get("load_path") else None
    return run if run and run.newest_save() else None


def _with_checkpoint(layers: Layers) -> tuple[Layers, Values]:
    """Add what the checkpoint of `--load_path` or `--init_from` passes on. Also return all that it stores."""
    chosen = layers.chosen()
    flag = "load_path" if chosen.get("load_path") else "init_from"
    if not (source := chosen.get(flag)):
        return layers, {}
    stored = settings_of(checkpoint := read_checkpoint(source))
    inherited = stored if flag == "load_path" else tied_to_weights(stored)
    own_size = stored.get("img_size")
    size: Any = chosen.get("img_size", own_size)
    if (
        flag == "init_from"
        and own_size not in (None, size)
        and stored.get("task", DEFAULT_TASK) == DEFAULT_TASK
    ):
        inherited |= settings_at(size, stored)
    return layers.with_checkpoint(inherited).then({flag: at_its_commit(source, checkpoint)}), stored


def _for_fine_tuning(spec: Spec, typed: Values) -> Spec:
    if typed.get("gen_model") == spec.networks.dis_model:  # One file still gives both networks.
        spec = spec.replace(dis_model=typed["gen_model"])
    if spec.data.channels == 1 and "channels" not in typed and _has_colours(spec):
        log.info("The weights are gray and the images have colours, so the run trains in colour.")
        spec = spec.replace(channels=3)
    return spec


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


def _with_fair_judge(spec: Spec) -> Spec:
    """Add a judge to a new run whose only extractor would flatter it, to help pick its best checkpoint."""
    scoring = spec.scoring
    alone = scoring.judges is None and spec.run.task == DEFAULT_TASK
    if alone and leaked_backbone(spec, scoring.feature_extractor) and "fid" in wanted_metrics(scoring):
        return spec.replace(judges="pixels")
    return spec
