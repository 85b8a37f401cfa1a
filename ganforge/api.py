"""The commands as functions. Keyword arguments are the flags, and results are what `--json` prints.

Each imports its command when called, so `import ganforge` does not import PyTorch.
"""

import contextlib
import importlib
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from ganforge import clock
from ganforge.config.values import checked_path, coerce
from ganforge.notebook import displayed

if TYPE_CHECKING:
    from numpy.typing import ArrayLike
    from torch import Tensor, nn

PathLike = str | os.PathLike[str]
Images: TypeAlias = "PathLike | ArrayLike | Tensor"


def _flags(config: PathLike | None, settings: dict[str, Any]) -> dict[str, Any]:
    if _is_in_memory(images := settings.get("data_path")):
        from ganforge.data.in_memory import cached_file

        settings = {"dataset": "folder", **settings, "data_path": cached_file("data_path", images)}
    if _is_in_memory(labels := settings.get("labels")):
        from ganforge.data.in_memory import cached_labels

        settings = {**settings, "labels": cached_labels(labels)}
    return coerce(settings) | ({} if config is None else {"config": checked_path("config", config)})


def _is_in_memory(images: Any) -> bool:
    return images is not None and not isinstance(images, str | os.PathLike)


def _source(name: str, images: Any, files: contextlib.ExitStack) -> str | None:
    """Return a path to the images. Those in memory get a file until `files` closes."""
    if _is_in_memory(images):
        from ganforge.data.in_memory import temporary_file

        images = files.enter_context(temporary_file(name, images))
    return None if images is None else checked_path(name, images)


def run_search(config: PathLike | None = None, *, dry_run: bool = False, **settings: Any) -> dict[str, Any]:
    """Search, retrain the finalists and rank them. Returns `run_dir`, `best_arch` and `trials`."""
    started = clock.now()
    search = importlib.import_module("ganforge.search.command").search
    return displayed(search(_flags(config, settings), dry_run=dry_run, started=started).summary)


def shrink(config: PathLike | None = None, *, dry_run: bool = False, **settings: Any) -> dict[str, Any]:
    """Make cheaper generators from `load_path`. Returns `run_dir`, `checkpoint` and `front`, or a `plan`."""
    started = clock.now()
    command = importlib.import_module("ganforge.search.shrink.command")
    return displayed(command.shrink(_flags(config, settings), dry_run=dry_run, started=started).summary)


def compare(
    *entrants: PathLike | Sequence[PathLike],
    seeds: int = 3,
    equal: str | None = None,
    tune: int = 0,
    held_out: "Images | None" = None,
    out: PathLike | None = None,
    overwrite: bool = False,
    dry_run: bool = False,
    config: PathLike | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Train the entrants on equal terms and rank them. Returns `run_dir`, or a `plan`."""
    started = clock.now()
    command = importlib.import_module("ganforge.search.compare.command")
    listed: Any = entrants[0] if len(entrants) == 1 and isinstance(entrants[0], list | tuple) else entrants
    words = [checked_path("An entrant", entrant) for entrant in listed]
    options = {"seeds": seeds, "equal": equal, "tune": tune, "dry_run": dry_run, "started": started}
    if _is_in_memory(held_out):  # Its file stays, for the command that continues the comparison.
        from ganforge.data.in_memory import cached_file

        held_out = cached_file("held_out", held_out)
    given: dict[str, Any] = {"held_out": held_out, "out": out}
    paths = {name: checked_path(name, path) for name, path in given.items() if path is not None}
    return displayed(
        command.compare(_flags(config, settings), words, overwrite=overwrite, **options, **paths)[0]
    )


def train(config: PathLike | None = None, *, dry_run: bool = False, **settings: Any) -> dict[str, Any]:
    """Train one architecture, or resume it. Returns `run_dir`, `step` and `best_fid`, or a `plan`."""
    started = clock.now()  # Before PyTorch is imported and arrays are saved, which `time_budget` also covers.
    from ganforge.tasks import launch

    return displayed(launch.train(_flags(config, settings), dry_run=dry_run, started=started))


def evaluate(
    config: PathLike | None = None,
    *,
    generated: "Images | None" = None,
    reference: "Images | None" = None,
    memorization: bool = False,
    held_out: "Images | None" = None,
    out: PathLike | None = None,
    overwrite: bool = False,
    **settings: Any,
) -> dict[str, Any]:
    """Score `load_path` or `generated` against `reference`. Returns the scores and their `protocol`."""
    from ganforge.commands import evaluate as command

    flags, folder = _flags(config, settings), None if out is None else checked_path("out", out)
    given = {"generated": generated, "reference": reference, "held_out": held_out}
    with contextlib.ExitStack() as files:
        sources: dict[str, Any] = {name: _source(name, images, files) for name, images in given.items()}
        report = command.evaluate(
            flags, memorization=memorization, out=folder, overwrite=overwrite, **sources
        )
        return displayed(report)


def status(*dirs: PathLike) -> list[dict[str, Any]]:
    """What ran under `dirs` (default: logs): each `run_dir`, `kind`, `state`, `checkpoint` and `command`."""
    command = importlib.import_module("ganforge.commands.status")
    return [entry.to_json() for entry in command.status([checked_path("A folder", each) for each in dirs])]


def load_generator(path: PathLike, **settings: Any) -> "nn.Module":
    """A checkpoint's averaged generator in eval mode, on the CPU unless `device` is given.

    `path` is a checkpoint, a run's folder, an exported folder or `hf://OWNER/NAME`. The generator maps
    N×`generator.latent_dim` normal noise to N×C×H×W images in about [-1, 1]. One with classes also takes
    `label`, N indices into `generator.class_names`.
    """
    from ganforge.commands import load

    return load.load_generator(_flags(None, {"device": "cpu", **settings, "load_path": path}))
