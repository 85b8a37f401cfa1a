"""Settings written down: for a checkpoint, as a command line, and as a name for a design."""

import json
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ganforge.config import settings as groups
from ganforge.config.families import BUILT_IN_MODELS, is_transformer
from ganforge.config.genotype import MODEL_SETTINGS, RECIPE_SETTINGS, digest
from ganforge.config.resolve import resolve
from ganforge.config.settings import Settings
from ganforge.config.values import FIELDS, coerce, names, pick

# These describe one launch, not the run, so a resumed run takes them from its own command line.
_PER_LAUNCH = {
    *("load_path", "resume", "init_from", "profile", "log_dir", "stats_dir"),
    *("device", "gpu", "world_size", "rank", "dist_url", "dist_backend"),
    *names(groups.SearchSettings),
}
_PATHS = (
    "data_path",
    "gen_model",
    "dis_model",
    "extractor_weights",
    "fid_stat",
    "deepspeed_config",
    "captions",
    "val_captions",
)


def stored(settings: Settings) -> dict[str, Any]:
    """The settings that a checkpoint and `config.yaml` carry, as plain JSON types."""
    return json.loads(json.dumps({n: v for n, v in pick(settings, Settings).items() if n not in _PER_LAUNCH}))


def run_name(settings: Settings) -> str:
    return settings.exp_name or (
        Path(settings.gen_model).stem if settings.task == "unconditional" else settings.task
    )


def inherited_from(
    checkpoint: Mapping[str, Any], source: Path, networks_only: bool = False
) -> dict[str, Any]:
    """The settings that a checkpoint passes on. Upstream's carry only their models' names."""
    if "settings" not in checkpoint:
        return {
            key: checkpoint[key] for key in ("gen_model", "dis_model") if isinstance(checkpoint.get(key), str)
        }
    values = coerce(checkpoint["settings"], str(source))
    typed_in = Path(checkpoint.get("working_dir", "."))
    for name in _PATHS:
        if path := values.get(name):
            values[name] = _found_again(name, path, typed_in, source)
    shape = ["task", "img_size", "channels", *(name for name in MODEL_SETTINGS if name != "grow_steps")]
    if values.get("task") == "caption":  # Its encoder is one of its networks.
        shape += ["feature_extractor", "extractor_size", "extractor_weights"]
    return {name: values[name] for name in shape if name in values} if networks_only else values


def _found_again(name: str, value: str, typed_in: Path, checkpoint: Path) -> str:
    """A relative path means what it did where it was typed, unless the project moved here as a whole."""
    here = Path(value)
    if name.endswith("_model") and not value.endswith(".py"):
        if value in BUILT_IN_MODELS:
            return value
        here = Path("models_search", f"{value}.py")
    original = typed_in / here
    project_is_here = typed_in == Path.cwd() or checkpoint.resolve().is_relative_to(Path.cwd())
    return value if not original.exists() or (project_is_here and here.exists()) else str(original)


def changed(settings: Settings, among: list[str]) -> dict[str, Any]:
    """Those settings that differ from their defaults, which a later release's new settings never do."""
    return {name: value for name in among if (value := getattr(settings, name)) != FIELDS[name].default}


def design(settings: Settings, **facts: Any) -> str:
    """One name for all the seeds of an architecture and recipe. `facts` are what else must be equal."""
    defining = [n for n in MODEL_SETTINGS + RECIPE_SETTINGS if n not in ("max_iter", "max_epoch")]
    return digest(
        changed(settings, ["task", "img_size", "channels", "precision", "sync_bn", *defining]) | facts
    )


def architecture(settings: Settings) -> dict[str, Any]:
    """The model settings that a reader wants to see."""
    if settings.task == "caption":
        reused = ("task", "gf_dim", "df_dim", "latent_dim", "feature_extractor", "extractor_size")
        return {name: getattr(settings, name) for name in reused} | pick(
            settings, groups.CaptionModelSettings
        )
    if settings.task == "cyclegan":
        widths = {"task": "cyclegan", "gf_dim": settings.gf_dim, "df_dim": settings.df_dim}
        return widths | pick(settings, groups.CycleModelSettings)
    shown = ["gen_model", "dis_model", "img_size", "gf_dim", "df_dim"]
    if is_transformer(settings.gen_model):
        shown += ["g_depth", "d_depth"]
    if settings.dis_model == "conv_dis":
        shown += ["d_block", "d_extra_blocks", "d_readout"]
    return {name: getattr(settings, name) for name in shown} | changed(settings, MODEL_SETTINGS)


def command_line(settings: Settings, genotype: Path | None = None) -> str:
    """The `train_derived.py` command that resolves to these settings, leaving out what is implied."""
    launch_only = _PER_LAUNCH - {"init_from", "log_dir"}
    wanted = {name: value for name, value in pick(settings, Settings).items() if name not in launch_only}
    flags: dict[str, Any] = {"arch": str(genotype)} if genotype else {}
    # Defaults follow from the leading settings, so those are pinned before the rest are compared.
    for among in (["task", "gen_model", "dataset", "data_path", "img_size", "g_depth"], wanted, wanted):
        implied = resolve(flags)
        flags |= {name: wanted[name] for name in among if getattr(implied, name) != wanted[name]}
    return shlex.join(["python", "train_derived.py", *(w for pair in flags.items() for w in _words(*pair))])


def _words(name: str, value: Any) -> list[str]:
    if isinstance(value, tuple):
        return [f"--{name}", *map(str, value)]
    text = json.dumps(value) if isinstance(value, dict) else str(value)
    return [f"--{name}={text}"] if text.startswith("-") else [f"--{name}", text]
