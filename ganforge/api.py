"""The commands as functions. Keyword arguments are the flags, and results are what `--json` prints.

Each imports its command when called, so `import ganforge` does not import PyTorch.
"""

import importlib
import os
from typing import TYPE_CHECKING, Any

from ganforge.config.values import coerce

if TYPE_CHECKING:
    from torch import nn

PathLike = str | os.PathLike[str]


def _flags(config: PathLike | None, settings: dict[str, Any]) -> dict[str, Any]:
    return coerce(settings) | ({} if config is None else {"config": os.fspath(config)})


def _text(path: PathLike | None) -> str | None:
    return None if path is None else os.fspath(path)


def run_search(config: PathLike | None = None, **settings: Any) -> dict[str, Any]:
    """Search, retrain the finalists and rank them. Returns `run_dir`, `best_arch` and `trials`."""
    return importlib.import_module("ganforge.search.command").search(_flags(config, settings)).summary


def train(config: PathLike | None = None, **settings: Any) -> dict[str, Any]:
    """Train one architecture, or resume it. Returns `run_dir`, `step` and `best_fid`."""
    return importlib.import_module("ganforge.tasks.launch").train(_flags(config, settings))


def evaluate(
    config: PathLike | None = None,
    *,
    generated: PathLike | None = None,
    reference: PathLike | None = None,
    memorization: bool = False,
    held_out: PathLike | None = None,
    out: PathLike | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Score `load_path` or `generated` against `reference`. Returns the scores and their `protocol`."""
    command = importlib.import_module("ganforge.commands.evaluate")
    paths = {"generated": generated, "reference": reference, "held_out": held_out, "out": out}
    options = {name: _text(path) for name, path in paths.items()}
    return command.evaluate(_flags(config, settings), memorization=memorization, **options)


def load_generator(path: PathLike, **settings: Any) -> "nn.Module":
    """A checkpoint's averaged generator in eval mode, on the CPU unless `device` is given.

    It maps N×`generator.latent_dim` normal noise to N×C×H×W images in about [-1, 1].
    """
    flags = _flags(None, {"device": "cpu", **settings, "load_path": path})
    generator = importlib.import_module("ganforge.tasks.unconditional.stored").open_generator(flags).generator
    generator.network.latent_dim = generator.latent_dim
    return generator.network
