"""The commands: what each is for, and the flags that it takes."""

import argparse
import dataclasses
from typing import Any

from ganforge.config.groups.ignored import IgnoredSettings
from ganforge.config.groups.networks import NetworkSettings
from ganforge.config.groups.scoring import ScoreSettings
from ganforge.config.groups.search import SearchSettings
from ganforge.config.option import Group
from ganforge.config.spec import FAMILY_GROUPS, GROUPS

_NETWORKS: tuple[type[Group] | str, ...] = (NetworkSettings, *FAMILY_GROUPS, "trust_source")
_TRAINING: tuple[type[Group], ...] = tuple(
    group for group in GROUPS if group not in (SearchSettings, IgnoredSettings)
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
    # The words that belong to no flag: their option's name, what the usage calls one, and their help.
    words: tuple[str, str, str] | None = None


def _value(metavar: str, text: str, **more: Any) -> dict[str, Any]:
    return {"metavar": metavar, "help": text, **more}


_JSON = {"json": {"action": "store_true", "help": "print one JSON value on stdout, and nothing else there"}}
_READING = ("img_size", "channels", "value_range", "fit", "background", "skip_bad_images", "device")
_OVERWRITE = {
    "overwrite": {
        "action": "store_true",
        "help": "let --out replace files that this command did not write, and its images of another model",
    }
}
_DRY_RUN = {"dry_run": {"action": "store_true", "help": "print the plan and its cost, and train nothing"}}
_IMAGES = "a folder, archive, data file, 'pattern' or data set name"
_HELD_OUT = "real images that were not trained on, to calibrate the check for copies"
_INPUT = {"input": _value("FOLDER", "the images", required=True)}
_TABLE_OUT = {
    "out": _value("FILE", "also write a table (.html, .md, .tex, .csv, .json) or plots (.pdf, .svg)"),
    **_OVERWRITE,
}

COMMANDS = {
    "search": Command(
        "Search for a design, train the best, and rank it against the default.",
        (
            *(*_DATA, "conditional", "time_budget", "space", "n_trials", "timeout", "workers", "max_iter"),
            *("max_params", "max_macs", "max_latency"),
            *(*_SCORES[1:], "finalists", "final_seeds", "final_iter", "final_extractor", *_RUN),
        ),
        (SearchSettings, *_TRAINING),
        _DRY_RUN | _JSON,
    ),
    "train": Command(
        "Train one architecture. `python train_derived.py` is the same command.",
        (
            *(*_DATA, "conditional", "arch", "gen_model", "dis_model", "gf_dim", "df_dim"),
            *("max_iter", "max_epoch", "time_budget"),
            *("gen_batch_size", "dis_batch_size", "g_lr", "d_lr", "loss", "val_iter", *_SCORES, "judges"),
            *("load_path", "init_from", "nproc", *_RUN),
        ),
        _TRAINING,
        _DRY_RUN | _JSON,
    ),
    "shrink": Command(
        "Make cheaper generators from a trained one, and hand over the best within your limits.",
        ("load_path", "time_budget", "max_macs", "max_params", "max_latency", *_DATA[:2], *_RUN),
        ("finalists", "n_trials", "sampler", "startup_trials", "storage", *_TRAINING),
        _DRY_RUN | _JSON,
    ),
    "compare": Command(
        "Train some models on equal terms, over several seeds, and rank them.",
        (*_DATA, "conditional", "time_budget", "max_iter", "workers", *_SCORES, "judges", "tracker", *_RUN),
        ("storage", *_TRAINING),
        {
            "seeds": _value("N", "runs of each entrant (default: 3)", type=int, default=3),
            "equal": {
                "choices": ("time", "flops", "images", "steps"),
                "help": "what every run gets as much of (default: time under --time_budget, else images)",
            },
            "tune": _value(
                "N", "first give each entrant N trials of its learning rates", type=int, default=0
            ),
            "held_out": _value("IMAGES", "real images that score the floor (default: the test split)"),
            **_TABLE_OUT,
            **_DRY_RUN,
            **_JSON,
        },
        (
            "entrants",
            "ENTRANT",
            "a model's name, profile:NAME, auto, or a .py, .json or .yaml file; NAME=... renames it. "
            "Flags override every entrant's own settings",
        ),
    ),
    "eval": Command(
        "Score a checkpoint, or a set of generated images.",
        ("load_path", "img_size", "split", *_SCORES, "judges", "device"),
        (*_RUN, *_DATA, *_READING, "labels", "label_column", ScoreSettings, *_NETWORKS),
        {
            "generated": _value("IMAGES", "images to score, in place of --load_path"),
            "reference": _value("IMAGES", "real images or their statistics (default: the data set)"),
            "memorization": {"action": "store_true", "help": "also check for copies of training images"},
            "held_out": _value("IMAGES", _HELD_OUT),
            "out": _value("FOLDER", "where the result goes (default: a new folder in --log_dir)"),
            **_OVERWRITE,
            **_JSON,
        },
    ),
    "stats": Command(
        "Write reference statistics, which pytorch-fid can read too.",
        ("split", *_READING, "feature_extractor", "extractor_size", "extractor_weights", "eval_batch_size"),
        ("metrics", "data_path", "stats_dir"),
        {
            "reference": _value("IMAGES", _IMAGES, required=True),
            "out": _value("FILE.npz", "the file to write", required=True),
            **_OVERWRITE,
        },
    ),
    "sample": Command(
        "Draw images from a checkpoint's averaged generator.",
        ("load_path", "random_seed", "device"),
        ("eval_batch_size", "img_size", "channels", *_NETWORKS),
        {
            "out": _value(
                "PATH",
                "X.png: a grid; X.npy: raw floats, NCHW; a folder: one PNG each; "
                "X.gif, X.webp or X.mp4: an animation, with --interpolate",
                required=True,
            ),
            "num_images": _value("N", "how many in all (default: 64, or 8 of each class)", type=int),
            "seeds": _value(
                "LIST", "one image for each seed, such as 1-8,20; a seed is always the same image"
            ),
            "classes": _value("LIST", "which classes to draw, by name, such as truck,ship (default: all)"),
            "truncation": _value("X", "below 1, trades variety for typical images (default: 1)", type=float),
            "interpolate": _value(
                "N",
                "make a loop through the images, with N frames from each to the next (default: 25)",
                type=int,
                nargs="?",
                const=25,
            ),
            "latents": _value("Z.npy", "the generator's input, N×latent_dim, in place of random noise"),
            **_OVERWRITE,
            **_JSON,
        },
    ),
    "project": Command(
        "Find the latents whose images are nearest to your photos.",
        ("load_path", "fit", "skip_bad_images", "random_seed", "device"),
        ("eval_batch_size", *_READING, *_NETWORKS),
        {
            "input": _value("IMAGES", "the photos: a file, folder, archive or 'pattern'", required=True),
            "out": _value("FOLDER", "where the latents and their pictures go", required=True),
            "classes": _value("LIST", "the classes to look in, by name (default: all)"),
            "steps": _value("N", "steps of gradient descent (default: 300)", type=int, default=300),
            **_OVERWRITE,
            **_JSON,
        },
    ),
    "leaderboard": Command(
        "Rank every result under some folders, in one table per protocol.",
        options=_TABLE_OUT | _JSON,
        words=("dirs", "DIR", "folders of runs, searches or comparisons (default: logs)"),
    ),
    "status": Command(
        "Show what ran in a folder, its state, its best model, and the command that continues it.",
        options=_JSON,
        words=("dirs", "DIR", "folders of runs, searches or comparisons (default: logs)"),
    ),
    "export": Command(
        "Write a checkpoint's averaged generator, to share it or to use it without ganforge.",
        ("load_path",),
        ("img_size", "channels", "data_path", "device", *_NETWORKS),
        {
            "out": _value("PATH", "G.onnx or G.pt2; a folder with --format hub", required=True),
            "format": {
                "choices": ("onnx", "pt2", "hub"),
                "help": "hub: weights, samples and a model card for Hugging Face (default: by --out)",
            },
            "precision": {
                "choices": ("fp32", "fp16"),
                "default": argparse.SUPPRESS,
                "help": "of the weights and the arithmetic in G.onnx or G.pt2 (default: fp32)",
            },
            "held_out": _value("IMAGES", f"for the model card: {_HELD_OUT}"),
            **_OVERWRITE,
            **_JSON,
        },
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
