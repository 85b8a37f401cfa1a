"""The commands: what each is for, and the flags that it takes."""

import dataclasses
from typing import Any

from ganforge.compat.settings import InertSettings
from ganforge.config.option import Group
from ganforge.config.spec import FAMILY_GROUPS, GROUPS, SEARCH_SETTINGS
from ganforge.families.settings import NetworkSettings
from ganforge.metrics.settings import ScoreSettings

_NETWORKS: tuple[type[Group], ...] = (NetworkSettings, *FAMILY_GROUPS)
_TRAINING: tuple[type[Group], ...] = tuple(
    group for group in GROUPS if group not in (SEARCH_SETTINGS, InertSettings)
)
_DATA = ("dataset", "data_path", "img_size")
_SCORES = ("metrics", "feature_extractor", "extractor_size", "num_eval_imgs")
_RUN = ("exp_name", "log_dir", "random_seed", "device")


@dataclasses.dataclass(frozen=True)
class Command:
    """Lists a command's flags. `--help` shows the `common` settings, and `--help-all` `more` of them.

    It accepts every other setting too, as upstream's scripts do.
    """

    summary: str
    common: tuple[str, ...] = ()
    more: tuple[type[Group] | str, ...] = ()
    # Options that are no settings, as argparse's keyword arguments.
    options: dict[str, dict[str, Any]] = dataclasses.field(default_factory=dict)


def _value(metavar: str, text: str, **more: Any) -> dict[str, Any]:
    return {"metavar": metavar, "help": text, **more}


_JSON = {"json": {"action": "store_true", "help": "print one JSON value on stdout, and nothing else there"}}
_READING = ("img_size", "channels", "value_range", "fit", "background", "skip_bad_images", "device")
_OVERWRITE = {
    "overwrite": {
        "action": "store_true",
        "help": "replace files in the folder that this command did not write",
    }
}
_INPUT = {"input": _value("FOLDER", "the images", required=True)}

COMMANDS = {
    "search": Command(
        "Search for an architecture, retrain the finalists and a baseline, and rank them.",
        (
            *(*_DATA, "space", "n_trials", "timeout", "workers", "max_iter", "max_params", "max_macs"),
            *(*_SCORES[1:], "finalists", "final_seeds", "final_iter", "final_extractor", *_RUN),
        ),
        (SEARCH_SETTINGS, *_TRAINING),
        _JSON,
    ),
    "train": Command(
        "Train one architecture. `python train_derived.py` is the same command.",
        (
            *(*_DATA, "arch", "gen_model", "dis_model", "gf_dim", "df_dim"),
            *("max_iter", "max_epoch", "time_budget"),
            *("gen_batch_size", "dis_batch_size", "g_lr", "d_lr", "loss", "val_iter", *_SCORES, "judges"),
            *("load_path", "init_from", "nproc", *_RUN),
        ),
        _TRAINING,
        {
            "dry_run": {"action": "store_true", "help": "print the plan, time and memory, and train nothing"},
            **_JSON,
        },
    ),
    "eval": Command(
        "Score a checkpoint, or a set of generated images.",
        ("load_path", "img_size", *_SCORES, "judges", "device"),
        (*_RUN, *_DATA, *_READING, ScoreSettings, *_NETWORKS),
        {
            "generated": _value("IMAGES", "images to score, in place of --load_path"),
            "reference": _value("IMAGES", "real images or their statistics (default: the data set)"),
            "memorization": {"action": "store_true", "help": "also check for copies of training images"},
            "held_out": _value("IMAGES", "real images that were not trained on, to calibrate that check"),
            "out": _value("FOLDER", "where the result goes (default: a new folder in --log_dir)"),
            **_JSON,
        },
    ),
    "stats": Command(
        "Write reference statistics, which pytorch-fid can read too.",
        (*_READING, "feature_extractor", "extractor_size", "extractor_weights", "eval_batch_size"),
        ("metrics", "data_path", "stats_dir"),
        {
            "reference": _value("IMAGES", "a folder, zip, .npy, .npz or data set name", required=True),
            "out": _value("FILE.npz", "the file to write", required=True),
        },
    ),
    "sample": Command(
        "Draw images from a checkpoint's averaged generator.",
        ("load_path", "random_seed", "device"),
        ("eval_batch_size", "img_size", "channels", *_NETWORKS),
        {
            "out": _value(
                "PATH", "X.png: a grid; X.npy: raw floats, NCHW; a folder: one PNG each", required=True
            ),
            "num_images": _value("N", "how many (default: 64)", type=int),
            "latents": _value("Z.npy", "the generator's input, N×latent_dim, in place of random noise"),
            **_OVERWRITE,
        },
    ),
    "leaderboard": Command(
        "Rank every result under some folders, in one table per protocol.",
        options={"out": _value("FILE", "also write it as .html, .csv, .md or .json"), **_JSON},
    ),
    "export": Command(
        "Write a checkpoint's averaged generator for use without ganforge.",
        ("load_path",),
        ("img_size", "channels", *_NETWORKS),
        {"out": _value("FILE", "G.onnx or G.pt2", required=True)},
    ),
    "translate": Command(
        "Translate images with a CycleGAN.",
        ("load_path", "skip_bad_images", "device"),
        options={
            **_INPUT,
            "out": _value("FOLDER", "where the translations go", required=True),
            "direction": {
                "choices": ("AtoB", "BtoA"),
                "help": "which way (default: AtoB, or the file's own)",
            },
            "reconstruct": {"action": "store_true", "help": "also write each image translated back"},
            **_OVERWRITE,
        },
    ),
    "caption": Command(
        "Caption images with a caption GAN.",
        ("load_path", "random_seed", "skip_bad_images", "device"),
        options=_INPUT,
    ),
}
