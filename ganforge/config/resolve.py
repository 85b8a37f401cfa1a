"""Decides which source of a setting wins, for training and for search alike."""

import dataclasses
import re
from collections.abc import Mapping
from typing import Any

from ganforge.config.catalog import DEFAULT_TASK, tasks
from ganforge.config.genotype import read_genotype
from ganforge.config.groups.data import CHANNELS, GRAYSCALE_DATASETS, is_the_data
from ganforge.config.model_names import guessed_generator, without_superseded_generator
from ganforge.config.option import Values, without
from ganforge.config.profiles import profile_names, read_config
from ganforge.config.spec import Spec
from ganforge.config.values import GENOTYPE_SETTINGS
from ganforge.errors import UserError
from ganforge.files import expanded

# Each setting of a search's finals, and the trial setting that it stands in for.
FINAL_SETTINGS = {
    "final_iter": "max_iter",
    "final_extractor": "feature_extractor",
    "final_extractor_size": "extractor_size",
    "final_extractor_weights": "extractor_weights",
    "final_eval_imgs": "num_eval_imgs",
}
_WIDTHS = ("gf_dim", "df_dim", "latent_dim")
# Setting a key drops these from weaker layers, where they would override it.
_OVERRIDDEN_BY = {
    "max_epoch": ("max_iter",),
    "val_freq": ("val_iter",),
    "lr_policy": ("lr_decay",),
    "multiprocessing_distributed": ("nproc",),
}
# Changing a key drops these from weaker layers, where they described its old value.
_BELONGS_TO = {
    "feature_extractor": ("extractor_size", "extractor_weights", "fid_stat"),
    "dataset": ("fid_stat", "labels", "split"),
    "split": ("fid_stat",),
    "labels": ("label_column",),
    "data_path": ("fid_stat", "labels"),
}


@dataclasses.dataclass(frozen=True)
class Layers:
    """Holds the sources of settings, weakest first. Beneath them all are the task's and family's defaults."""

    # The shipped profile that gives a search its budgets.
    search_profile: Values
    # The widths and the recipe of a genotype file. Its structure joins the layer that names the file.
    genotype: Values
    checkpoint: Values
    config: Values
    flags: Values
    # What the command decided, such as a trial's genotype or the save that a run goes on from.
    decisions: tuple[Values, ...] = ()

    @classmethod
    def read(cls, flags: Mapping[str, Any]) -> "Layers":
        """Take coerced flags, and read the `--config` and the genotype files that they name."""
        return cls.of(without(flags, "config"), _config_of(flags))

    @classmethod
    def of(cls, flags: Values, config: Values) -> "Layers":
        (first, config), (second, flags) = _open_genotypes(config), _open_genotypes(flags)
        return cls({}, merge(first, second), {}, config, flags)

    def with_checkpoint(self, settings: Values) -> "Layers":
        return dataclasses.replace(self, checkpoint=settings)

    def with_config(self, settings: Values) -> "Layers":
        return dataclasses.replace(self, config=settings)

    def then(self, *decisions: Values) -> "Layers":
        return dataclasses.replace(self, decisions=(*self.decisions, *decisions))

    def chosen(self) -> Values:
        """Return every setting that some layer sets. This is the order of precedence."""
        layers = self.search_profile, self.genotype, self.checkpoint, self.config, self.flags
        return _checked(merge(*layers, *self.decisions))

    def resolve(self) -> Spec:
        """Add the defaults, which follow from what was chosen."""
        chosen = self.chosen()
        chosen = guessed_generator(chosen) | chosen
        defaults = {"channels": 1} if chosen.get("dataset") in GRAYSCALE_DATASETS else {}
        defaults |= tasks()[chosen.get("task", DEFAULT_TASK)].defaults(chosen)
        return Spec(**merge(defaults, chosen))


def resolve(flags: Mapping[str, Any], checkpoint: Values | None = None) -> Spec:
    """Resolve coerced flags, with `config` among them, against the settings that a checkpoint passes on."""
    return Layers.read(flags).with_checkpoint(checkpoint or {}).resolve()


def explicit(flags: Mapping[str, Any]) -> Values:
    """Return what the flags and `--config` say, without any default."""
    return merge(_config_of(flags), without(flags, "config"))


def merge(*layers: Mapping[str, Any]) -> Values:
    """Join layers of settings. A later one wins, and drops what would override or contradict it."""
    merged: Values = {}
    for layer in layers:
        stale = [name for key in layer for name in _OVERRIDDEN_BY.get(key, ())]
        for key, parts in _BELONGS_TO.items():
            if key in layer and key in merged and layer[key] != merged[key]:
                stale += parts
        if (
            "data_path" in layer
            and "dataset" not in layer
            and is_the_data(layer["data_path"], merged.get("dataset"))
        ):
            merged["dataset"] = "folder"
        if "labels" in stale and merged.get("labels"):
            # The table was the old images', but classes are still wanted.
            merged["conditional"] = True
            stale.append("label_column")
        merged = without(merged, *stale) | dict(layer)
    return merged


def for_finals(values: Mapping[str, Any]) -> Values:
    """Return the layer that puts a search's final budget and scoring in place of its trials'."""
    return {trial: values[final] for final, trial in FINAL_SETTINGS.items() if values.get(final) is not None}


def _config_of(flags: Mapping[str, Any]) -> Values:
    if isinstance(name := flags.get("config"), dict):  # The part of a profile that entrants share.
        return name
    values = read_config(name) if name else {}
    # Outside a search, a search profile means its full-size training, not one short trial.
    return merge(values, for_finals(values)) if name in profile_names() else values


def _open_genotypes(layer: Values) -> tuple[Values, Values]:
    """Return the widths and recipe of a layer's genotype files, and the layer with their structure in it."""
    weak: Values = {}
    structure: Values = {}
    files = [name for name in GENOTYPE_SETTINGS if isinstance(layer.get(name), str)]
    for setting in files:
        genotype = read_genotype(expanded(layer[setting]), setting)
        for name, value in genotype.values.items():
            (structure if name in genotype.model and name not in _WIDTHS else weak)[name] = value
    return weak, structure | without_superseded_generator(without(layer, *files), structure)


def _checked(chosen: Values) -> Values:
    if (channels := chosen.get("channels", 3)) not in CHANNELS:
        raise UserError(f"--channels cannot be {channels}: use 1 for gray, 3 for RGB or 4 for RGBA.")
    if channels == 4 and (task := chosen.get("task", DEFAULT_TASK)) != DEFAULT_TASK:
        raise UserError(
            f"--task {task} cannot keep transparency. Use --channels 3, which lays images over --background."
        )
    name = chosen.get("exp_name")
    if name is not None and (not name.strip(". ") or re.search(r"[/\\\x00-\x1f]", name) or len(name) > 150):
        raise UserError(
            f"--exp_name {name!r} cannot name a folder. Use up to 150 characters and no slashes; "
            "--log_dir sets where the folder goes."
        )
    if chosen.get("load_path") and chosen.get("init_from"):
        raise UserError("--load_path resumes a run and --init_from starts a new one. Give only one.")
    return chosen
