"""Brings what an earlier release stored up to today's format, as it is read.

All knowledge of earlier formats is here. The tables are frozen: they
describe files that exist, and they decide designs' names.
"""

import contextlib
import datetime
import json
import math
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
    "stage_growth": 2.0,
    "last_activation": "tanh",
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


def upgrade_checkpoint(stored: Stored) -> Stored:
    settings = ADDED_SETTINGS | stored["settings"]
    if stored["format_version"] == 1 and settings.get("precision") != "auto":
        stored["precision"] = settings.get("precision")
    if "batch_nodes" not in settings and (nodes := _batch_nodes(stored)):
        settings["batch_nodes"] = nodes if nodes > 1 else None
    stored.pop("released_design", None)
    # Before this was recorded, only a run that began from other weights had an origin.
    from_scratch = stored.get("design") is not None and stored.get("origin") is None
    return {"from_scratch": from_scratch} | stored | {"settings": settings}


def _batch_nodes(checkpoint: Stored) -> int | None:
    """Work out how many nodes a run began on from the images that it has seen, if those tell."""
    with contextlib.suppress(KeyError, TypeError, ZeroDivisionError):
        if (ranks := len(checkpoint["rank_states"])) <= 1:
            return ranks
        sizes = (checkpoint["settings"][name] for name in ("dis_batch_size", "n_critic", "accumulated_times"))
        nodes, rest = divmod(checkpoint["train_images"], checkpoint["step"] * math.prod(sizes))
        return None if rest or ranks % nodes else nodes
    return None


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


# What an earlier study's identity may lack, and takes from its next launch.
_UNRECORDED = ["--random_seed", "--precision", "--judges", "the models' source", "the finals' scoring"]
# The added settings of a search whose default today is not what was done before them.
_CHANGED_DEFAULTS = ("split", "gen_range", "ema_warmup_unit")
_RENAMED = {"terms": "time_plan", "void": "uncounted_trials", "finals_after": "timeout"}
# The stage of a job whose key begins so. Any other was a final.
_STAGES = {"rung": "rungs", "final_rates_": "rates", "tune": "rates", "model_": "model"}
_STAGES |= {"cost_": "costs", "floor_": "floor"}


def upgrade_study(stored: Stored) -> Stored:
    """Return a study's attributes in format 3, where earlier ones kept a job's start and its end apart."""
    if stored.get("format_version") not in (None, 1, 2):
        return stored
    identity = stored.get("identity") or {}
    if stored.get("format_version") == 1:
        identity = _study_defaults() | identity
    defaults = {name: ADDED_SETTINGS[name] for name in _CHANGED_DEFAULTS if f"--{name}" not in identity}
    defaults |= {"ema_warmup": 0.0} if identity.get("--ema_warmup") == 0 else {}
    upgraded = {
        **{new: stored[old] for old, new in _RENAMED.items() if old in stored},
        "comparison_terms": [{"warms_up": False} | t for t in stored.get("comparison", {}).get("terms", [])],
        "defaults": defaults if identity else {},
        "unrecorded": [name for name in _UNRECORDED if identity and name not in identity],
    }
    for name, outcome in stored.items():
        if (key := name.removeprefix("final:")) != name and outcome:
            upgraded[f"job:{key}"] = _job_record(key, outcome)
    # Its deadline was a date. All that still matters of it is whether the trials' time had run out.
    expired = {"deadline": 0.0} if stored.get("finals_after") else {}
    return upgraded | stored | expired | {"identity": identity, "format_version": 3}


def _study_defaults() -> Stored:
    """Return the settings that a version 1 study's identity left out, which were that release's defaults."""
    groups = json.loads(Path(__file__).with_name("release_1.json").read_bytes()).values()
    defaults = {name: value for group in groups for name, value in group.items()}
    return {f"--{name}": value for name, value in defaults.items() if name not in ("precision", "sync_bn")}


def _job_record(key: str, outcome: Stored) -> Stored:
    if "protocol" in outcome:  # Version 1 stored a bare result.
        outcome = {"result": outcome}
    stage = next((stage for prefix, stage in _STAGES.items() if key.startswith(prefix)), "finals")
    state = next((state for state in ("diverged", "failed") if state in outcome), None)
    ending = {"state": state, "reason": outcome[state]} if state else {"state": "complete"}
    ending |= (
        {"state": "pruned"}
        if outcome.get("cut_short") or ending.get("reason") == "It ran out of time."
        else {}
    )
    return outcome | ending | {"stage": stage, "title": key}


def upgrade_trial(stored: Stored, number: int) -> Stored:
    """Return a trial's attributes in format 3. Optuna lets nothing change those of one that has ended."""
    if "stage" in stored:
        return stored
    scores, judged = stored.get("scores", []), stored.get("judged")
    rungs = [(step, judged[n] if judged else {"fid": fid}) for n, (step, fid) in enumerate(scores)]
    reason = stored.get("failure", stored.get("diverged"))
    return {"title": f"trial {number}", "rungs": rungs, "reason": reason} | stored | {"stage": "trials"}
