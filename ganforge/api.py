"""The commands as functions. Keyword arguments are the flags, and results are what `--json` prints.

Each imports its command when called, so `import ganforge` does not import PyTorch.
"""

import contextlib
import importlib
import os
from collections.abc import Callable, Mapping, Sequence
from numbers import Integral, Real
from pathlib import PurePath
from typing import TYPE_CHECKING, Any, TypeAlias

from ganforge import clock
from ganforge.cli.commands import COMMANDS
from ganforge.config.option import without
from ganforge.config.values import checked_path, coerce
from ganforge.errors import UserError
from ganforge.notebook import displayed

if TYPE_CHECKING:
    from numpy.typing import ArrayLike
    from torch import Tensor, nn

PathLike = str | os.PathLike[str]
Entrant = PathLike | type | Mapping[str, Any]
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


def _optional(name: str, path: PathLike | None) -> str | None:
    return None if path is None else checked_path(name, path)


def _loading(path: PathLike | None) -> dict[str, Any]:
    return {} if path is None else {"load_path": checked_path("load_path", path)}


def _source(name: str, images: Any, files: contextlib.ExitStack) -> str | None:
    """Return a path to the images. Those in memory get a file until `files` closes."""
    if _is_in_memory(images):
        from ganforge.data.in_memory import temporary_file

        images = files.enter_context(temporary_file(name, images))
    return _optional(name, images)


def _checked(command: str, **options: Any) -> dict[str, Any]:
    """Return those of a command's own options that are given, converted as its parser would convert them."""
    declared, checked = COMMANDS[command].options, {}
    for name, value in options.items():
        if value is None:
            continue
        kind, allowed = declared[name].get("type"), declared[name].get("choices")
        if allowed and value not in allowed:
            raise UserError(f"{name} cannot be {value!r}: choose from {', '.join(allowed)}.")
        if kind and (isinstance(value, bool) or not isinstance(value, Integral if kind is int else Real)):
            raise UserError(f"{name} cannot be {value!r}: give a {'whole ' * (kind is int)}number.")
        if declared[name].get("metavar") == "LIST":
            items = value.tolist() if hasattr(value, "tolist") else value
            value = ",".join(map(str, items)) if isinstance(items, list | tuple | range) else str(items)
        checked[name] = kind(value) if kind else value
    return checked


def run_search(
    config: PathLike | None = None,
    *,
    sampler: Any = None,
    pruner: Any = None,
    callbacks: Sequence[Callable[[Any, Any], None]] | None = None,
    dry_run: bool = False,
    **settings: Any,
) -> dict[str, Any]:
    """Search, retrain the finalists and rank them. Returns `run_dir`, `best_arch`, `trial_rows` and more.

    `sampler` and `pruner` are names or Optuna's objects. Each of `callbacks` gets the study and every trial
    that ends, and may call `study.stop()`.
    """
    started = clock.now()
    command, given = (
        importlib.import_module("ganforge.search.command"),
        {"sampler": sampler, "pruner": pruner},
    )
    named = {name: value for name, value in given.items() if isinstance(value, str)}
    objects = command.OptunaObjects(**without(given, *named), callbacks=callbacks or ())
    flags = _flags(config, settings | named)
    return displayed(command.search(flags, dry_run=dry_run, started=started, objects=objects).summary)


def _entrant_words(entrants: Sequence[Any]) -> list[str]:
    as_word = importlib.import_module("ganforge.search.compare.entrants").as_word
    words, names = [], set()
    for place, entrant in enumerate(entrants, 1):
        if isinstance(entrant, str | os.PathLike):
            words.append(checked_path("An entrant", entrant))
            continue
        if not isinstance(entrant, Mapping) and not callable(entrant):
            raise UserError(
                f"An entrant is a name, a path, a class or a dict of settings, not {entrant!r:.60}."
            )
        given = entrant if isinstance(entrant, Mapping) else {"gen_model": entrant}
        values = _flags(None, without(given, "name"))
        stem = PurePath(values.get("gen_model", "entrant")).stem
        is_taken = stem in names or stem in [each for each in entrants if isinstance(each, str)]
        words.append(as_word(values, name := given.get("name", f"{stem}-{place}" if is_taken else stem)))
        names.add(name)
    return words


def shrink(config: PathLike | None = None, *, dry_run: bool = False, **settings: Any) -> dict[str, Any]:
    """Make cheaper generators from `load_path`. Returns `run_dir`, `checkpoint` and `front`, or a `plan`."""
    started = clock.now()
    command = importlib.import_module("ganforge.search.shrink.command")
    return displayed(command.shrink(_flags(config, settings), dry_run=dry_run, started=started).summary)


def compare(
    *entrants: Entrant | Sequence[Entrant],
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
    """Train the entrants on equal terms and rank them. Returns `run_dir` and `rows`, or a `plan`.

    An entrant may also be a generator's class, or a dict of settings with an optional `name`.
    """
    started = clock.now()
    command = importlib.import_module("ganforge.search.compare.command")
    listed: Any = entrants[0] if len(entrants) == 1 and isinstance(entrants[0], list | tuple) else entrants
    words = _entrant_words(listed)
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

    flags, folder = _flags(config, settings), _optional("out", out)
    given = {"generated": generated, "reference": reference, "held_out": held_out}
    with contextlib.ExitStack() as files:
        sources: dict[str, Any] = {name: _source(name, images, files) for name, images in given.items()}
        report = command.evaluate(
            flags, memorization=memorization, out=folder, overwrite=overwrite, **sources
        )
        return displayed(report)


def sample(
    load_path: PathLike | None = None,
    *,
    out: PathLike | None = None,
    num_images: int | None = None,
    seeds: str | int | Sequence[int] | None = None,
    classes: str | int | Sequence[str | int] | None = None,
    truncation: float | None = None,
    interpolate: int | None = None,
    latents: "PathLike | ArrayLike | Tensor | None" = None,
    overwrite: bool = False,
    config: PathLike | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Draw images. Returns `out`, their `count`, and the `classes` that they take in turn.

    Without `out` no file is written, and `images` holds them: N×C×H×W, in about [-1, 1].
    """
    from ganforge.commands import sample as command
    from ganforge.data.in_memory import temporary_latents

    numbers = {"num_images": num_images, "truncation": truncation, "interpolate": interpolate}
    options = _checked("sample", seeds=seeds, classes=classes, **numbers)
    flags = _flags(config, settings | _loading(load_path))
    with contextlib.ExitStack() as files:
        file: Any = files.enter_context(temporary_latents(latents)) if _is_in_memory(latents) else latents
        options |= {"latents": _optional("latents", file), "out": _optional("out", out)}
        return displayed(command.sample(flags, overwrite=overwrite, **options)[0])


def project(
    load_path: PathLike | None = None,
    *,
    input: Images,
    out: PathLike,
    classes: str | int | Sequence[str | int] | None = None,
    steps: int | None = None,
    overwrite: bool = False,
    config: PathLike | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Find the latents nearest to photos. Returns `out`, the `latents` file, and `rows` on the photos."""
    from ganforge.commands import project as command

    options = _checked("project", classes=classes, steps=steps)
    options["out"] = checked_path("out", out)
    flags = _flags(config, settings | _loading(load_path))
    with contextlib.ExitStack() as files:
        photos = checked_path("input", _source("input", input, files) or "")
        return displayed(command.project(flags, input=photos, overwrite=overwrite, **options)[0])


def export(
    load_path: PathLike | None = None,
    *,
    out: PathLike,
    format: str | None = None,
    held_out: "Images | None" = None,
    overwrite: bool = False,
    config: PathLike | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Write a generator for use elsewhere, in `precision="fp16"` if asked.

    Returns `out`, `format`, `precision`, its `max_error` against PyTorch, its `bytes` and its `latency_ms`.
    """
    from ganforge.commands import export as command

    options = _checked("export", format=format)
    options["out"] = checked_path("out", out)
    flags = _flags(config, settings | _loading(load_path))
    with contextlib.ExitStack() as files:
        options["held_out"] = _source("held_out", held_out, files)
        return displayed(command.export(flags, overwrite=overwrite, **options)[0])


def leaderboard(
    *dirs: PathLike, out: PathLike | None = None, overwrite: bool = False
) -> list[dict[str, Any]]:
    """Rank the results under `dirs` (default: logs). Returns the `protocol` and the `rows` of each table."""
    from ganforge.commands import leaderboard as command
    from ganforge.ranking.records import to_json

    folders = [checked_path("A folder", each) for each in dirs]
    return to_json(command.leaderboard(folders, _optional("out", out), overwrite))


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
