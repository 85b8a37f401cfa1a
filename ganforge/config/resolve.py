"""Layering settings, weakest first: defaults, family, genotype, checkpoint, `--config`, flags."""

import re
from collections.abc import Mapping
from typing import Any

from ganforge.config.families import family_defaults
from ganforge.config.genotype import read_genotype
from ganforge.config.profiles import profile_names, read_config
from ganforge.config.settings import Settings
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
    "dataset": ("fid_stat",),
    "data_path": ("fid_stat",),
}


def merge(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Later layers win."""
    merged: dict[str, Any] = {}
    for layer in layers:
        stale = [name for key in layer for name in _OVERRIDDEN_BY.get(key, ())]
        for key, parts in _BELONGS_TO.items():
            if key in layer and key in merged and layer[key] != merged[key]:
                stale += parts
        merged = {name: value for name, value in merged.items() if name not in stale} | dict(layer)
    return merged


def as_final(values: Mapping[str, Any]) -> dict[str, Any]:
    """A search's settings with the finals' budget and scoring in place of the trials'."""
    finals = {
        trial: values[final] for final, trial in FINAL_SETTINGS.items() if values.get(final) is not None
    }
    return merge(values, finals)


def split_genotypes(layer: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Open a layer's genotype files.

    Returns their widths and recipe, which are weak, and the layer with their structure in it: the
    structure is what `--arch` asks for, so it is as strong as the layer that names the file.
    """
    weak: dict[str, Any] = {}
    structure: dict[str, Any] = {}
    rest = dict(layer)
    for setting in GENOTYPE_SETTINGS:
        if isinstance(rest.get(setting), str):
            genotype = read_genotype(expanded(rest.pop(setting)), setting)
            for name, value in genotype.values.items():
                (structure if name in genotype.model and name not in _WIDTHS else weak)[name] = value
    if structure.get("gen_model") == "dag_gan" and rest.get("gen_model") == "shared_gan":
        del rest["gen_model"]
    return weak, structure | rest


def _file_and_flags(given: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    flags = dict(given)
    config = flags.pop("config", None)
    file = read_config(config) if config else {}
    if config in profile_names():
        # Outside a search, a search profile means its full-size training, not one short trial.
        file = as_final(file)
    return file, flags


def stated(given: Mapping[str, Any]) -> dict[str, Any]:
    """What the flags and `--config` say, without any default."""
    return merge(*_file_and_flags(given))


def resolve(given: Mapping[str, Any], inherited: Mapping[str, Any] | None = None) -> Settings:
    """Settings from coerced flags (with `config` among them) and a checkpoint's `inherited` values."""
    file, flags = _file_and_flags(given)
    weak_from_file, file = split_genotypes(file)
    weak_from_flags, flags = split_genotypes(flags)

    chosen = merge(weak_from_file, weak_from_flags, inherited or {}, file, flags)
    if chosen.get("dataset") == "demo" and "data_path" in flags and "dataset" not in flags:
        chosen["dataset"] = "folder"
    if len(chosen.get("arch") or ()) == 21:
        chosen.setdefault("gen_model", "dag_gan")
    settings = Settings(**merge(family_defaults(chosen), chosen))
    _check(settings)
    return settings


def _check(settings: Settings) -> None:
    if settings.channels not in (1, 3):
        raise UserError(f"--channels cannot be {settings.channels}: use 1 or 3.")
    if settings.n_classes:
        raise UserError("--n_classes must be 0: class-conditional GANs are not supported.")
    name = settings.exp_name
    if name is not None and (not name.strip(". ") or re.search(r"[/\\\x00-\x1f]", name) or len(name) > 150):
        raise UserError(
            f"--exp_name {name!r} cannot name a folder. Use up to 150 characters and no slashes; "
            "--log_dir sets where the folder goes."
        )
    if settings.load_path and settings.init_from:
        raise UserError("--load_path resumes a run and --init_from starts a new one. Give only one.")
