"""Brings what an earlier release stored up to today's format, as it is read.

All knowledge of earlier formats is here, or for a study in `study*.py`. The tables are frozen: they
describe files that exist, and they decide designs' names.
"""

import contextlib
import datetime
import json
from pathlib import Path
from typing import Any

Stored = dict[str, Any]

# Each setting that was added to a released group, with the value that matches what was done before it.
# A file that lacks the setting gets this value, and a design that has this value keeps its name.
ADDED_SETTINGS: Stored = {
    "time_budget": None,
    "split": "as_is",
    "fit": "crop",
    "background": "white",
    "value_range": None,
    "conditional": False,
    "labels": None,
    "label_column": None,
    "balance_classes": False,
    "gen_range": (-1.0, 1.0),
    "schedule": None,
    "regularizers": None,
    "path_length_weight": 2.0,
    "style_mixing": 0.0,
    "d_reg_interval": 1,
    "g_reg_interval": 1,
    "augment": "none",
    "augment_p": 0.0,
    "augment_ops": "blit,geometry,color",
    "ada_target": 0.6,
    "ada_kimg": 500.0,
    "ema_warmup_unit": "batch",
    "judges": None,
}
# The settings that count in the design of a user's model file, whatever their values.
MODEL_FILE_SETTINGS = tuple(
    """gen_model dis_model arch dis_arch latent_dim gf_dim df_dim bottom_width g_spectral_norm
    d_spectral_norm d_block d_extra_blocks d_readout init_type init_gain grow_steps fade_in
    model_options g_depth d_depth g_heads d_heads g_mlp d_mlp g_norm d_norm g_act d_act
    g_window_size d_window_size window_above patch_size dropout latent_norm controller ctrl_lr
    ctrl_step ctrl_sample_batch shared_epoch grow_step1 grow_step2 max_search_iter hid_size
    baseline_decay rl_num_eval_img num_candidate topk entropy_coeff dynamic_reset_threshold
    dynamic_reset_window loca_rank D_downsample num_landmarks ministd show n_classes""".split()  # noqa: SIM905
)


def study_defaults() -> Stored:
    """Return the settings that a version 1 study's identity left out, which were that release's defaults."""
    groups = json.loads(Path(__file__).with_name("release_1.json").read_bytes()).values()
    defaults = {name: value for group in groups for name, value in group.items()}
    return {f"--{name}": value for name, value in defaults.items() if name not in ("precision", "sync_bn")}


def upgrade_checkpoint(stored: Stored) -> Stored:
    settings = ADDED_SETTINGS | stored["settings"]
    if stored["format_version"] == 1 and settings.get("precision") != "auto":
        stored["precision"] = settings.get("precision")
    stored.pop("released_design", None)
    # Before this was recorded, only a run that began from other weights had an origin.
    from_scratch = stored.get("design") is not None and stored.get("origin") is None
    return {"from_scratch": from_scratch} | stored | {"settings": settings}


def upgrade_result(stored: Stored, path: Path) -> Stored:
    """Date a version 1 result by its folder's name. One that has no date counts as the oldest."""
    finished_at = 0.0
    if stored["format_version"] == 1:
        with contextlib.suppress(ValueError, OverflowError, OSError):
            finished_at = datetime.datetime.strptime(path.parent.name[-19:], "%Y_%m_%d_%H_%M_%S").timestamp()
    return {"finished_at": finished_at} | stored


def upgrade_metrics_line(stored: Stored) -> Stored:
    """Give a line of `metrics.jsonl` the kind that the first release did not write."""
    return {"kind": "training" if "images_per_second" in stored else "validation"} | stored
