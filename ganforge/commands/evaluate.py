"""`ganforge eval`: score a checkpoint or a set of images, and leave a result for the leaderboard."""

import dataclasses
import json
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from PIL import Image

from ganforge.commands.stats import open_as_given
from ganforge.config.resolve import resolve
from ganforge.config.settings import Settings
from ganforge.console import log
from ganforge.data.images import ImageSet
from ganforge.data.sources import open_dataset
from ganforge.errors import UserError
from ganforge.files import atomic_write
from ganforge.metrics.generated import Draw, draw_from, draw_stored
from ganforge.metrics.isolation import isolated
from ganforge.metrics.memorization import check_memorization
from ganforge.metrics.protocol import Protocol
from ganforge.metrics.reference import upstream_file
from ganforge.metrics.scorer import Scorer, needs_reference, wanted_metrics
from ganforge.metrics.statistics import holds_statistics
from ganforge.results import Result
from ganforge.tasks.pictures import grid
from ganforge.tasks.stored import open_generator
from ganforge.team import Team
from ganforge.training.devices import pick_device
from ganforge.training.run_folder import RunFolder

_REPORTED = ("fid", "is", "is_std", "kid", "precision", "recall")
_GRID_IMAGES = 64


@dataclasses.dataclass(frozen=True)
class _Subject:
    """What is scored. `shape` is how real images are opened, and `fields` go into its `Result`."""

    settings: Settings
    device: torch.device
    draw: Draw
    shape: Mapping[str, Any]
    fields: dict[str, Any]


def evaluate(
    given: Mapping[str, Any],
    *,
    generated: str | None = None,
    reference: str | None = None,
    memorization: bool = False,
    held_out: str | None = None,
    out: str | None = None,
) -> dict[str, Any]:
    """The metrics asked for and their "protocol", and with `memorization` that check's findings."""
    if bool(generated) == bool(given.get("load_path")):
        raise UserError("Name one thing to score: either --load_path CHECKPOINT or --generated IMAGES.")
    if held_out and not memorization:
        raise UserError("--held_out calibrates the memorisation check. Add --memorization.")
    subject = _stored_images(given, generated) if generated else _checkpoint(given)
    settings = subject.settings
    if reference and "fid_stat" not in given:
        settings = dataclasses.replace(settings, fid_stat=None)
    metrics = wanted_metrics(settings)
    if not metrics and not memorization:
        raise UserError("--metrics none leaves nothing to do. Name a metric, or add --memorization.")

    # Everything that can be refused is opened before the long pass over the images.
    real = _reference(reference, settings, subject.shape) if needs_reference(metrics) else None
    training = _training_images(reference, real, settings, subject, given) if memorization else None
    controls = open_as_given(held_out, settings, subject.shape) if held_out else None
    if generated and isinstance(real, ImageSet):
        _warn_of_two_sizes(subject.draw(range(1)).shape[2:], real.pixels.shape[2:])
    scorer = Scorer(settings, real, Team(subject.device)) if metrics else None

    report: dict[str, Any] = {}
    pictures = {}
    if training is not None:
        found, rows = check_memorization(
            subject.draw, settings.num_eval_imgs, training, controls, subject.device, settings.eval_batch_size
        )
        report["memorization"] = dataclasses.asdict(found)
        pictures["memorization.png"] = grid(rows.flatten(0, 1), columns=rows.shape[1])

    result = None
    if scorer:
        scores, protocol = scorer.score(subject.draw), scorer.protocol.to_dict()
        report = {key: scores[key] for key in _REPORTED if key in scores} | {"protocol": protocol} | report
        pictures["samples.png"] = _sample_grid(subject)
        result = Result(
            protocol=protocol,
            scores=scores,
            samples="samples.png",
            command=_command({**given, "generated": generated, "reference": reference}),
            dataset=real.name if real is not None else None,
            **subject.fields,
        )
    _store(result, pictures, Path(out).expanduser() if out else None, settings)
    return report


def describe(report: Mapping[str, Any]) -> str:
    """`evaluate`'s report, for a terminal."""
    lines = []
    if "protocol" in report:
        protocol = Protocol.from_dict(report["protocol"])
        labels = {key: protocol.label(key) for key in _REPORTED if key in report and key != "is_std"}
        width = max(map(len, labels.values()))
        for key, label in labels.items():
            spread = f" ± {report['is_std']:.2g}" if key == "is" else ""
            lines.append(f"{label:<{width}}  {report[key]:.5g}{spread}")
        lines.append(f"Protocol: {protocol.describe()}.")
    if found := report.get("memorization"):
        lines.append(
            f"Memorisation: {'FLAGGED' if found['flagged'] else 'not flagged'}. "
            f"{found['copy_rate']:.1%} of {found['num_generated']:,} generated images look like copies of "
            f"training images, against {found['held_out_rate']:.1%} of {found['num_held_out']:,} real ones."
        )
    return "\n".join(lines)


def _stored_images(given: Mapping[str, Any], source: str) -> _Subject:
    settings = resolve(given)
    images = open_as_given(source, settings, given)
    count = given.get("num_eval_imgs") or len(images)
    if len(images) < max(count, 2):
        raise UserError(
            f"{source} has {len(images):,} of the {max(count, 2):,} images needed. "
            "Add images, or leave out --num_eval_imgs to score all that there are."
        )
    settings = dataclasses.replace(settings, num_eval_imgs=count)
    fields = {"name": settings.exp_name or images.name, "design": f"images-{images.fingerprint}"}
    return _Subject(settings, pick_device(settings), draw_stored(images.pixels, count), given, fields)


def _checkpoint(given: Mapping[str, Any]) -> _Subject:
    stored = open_generator(given)
    settings = stored.settings
    if "metrics" not in given and not wanted_metrics(settings):  # It was trained without scores.
        settings = dataclasses.replace(settings, metrics=None)
    draw = draw_from(stored.network, settings.latent_dim, settings.random_seed, stored.device)
    shape = {"img_size": settings.img_size, "channels": settings.channels}
    fields = {"name": settings.exp_name or stored.path.stem, "checkpoint": str(stored.path.absolute())}
    return _Subject(settings, stored.device, draw, shape, fields | stored.result_fields())


def _reference(source: str | None, settings: Settings, shape: Mapping[str, Any]) -> ImageSet | Path:
    if source and not holds_statistics(source):
        return open_as_given(source, settings, shape)
    if source and settings.fid_stat:
        raise UserError("--reference and --fid_stat both name statistics. Give only one.")
    if path := source or settings.fid_stat:
        return Path(path).expanduser()
    # With upstream's statistics at hand, the data set need not be downloaded.
    its_shape = [settings.channels, settings.img_size, settings.img_size]
    published = upstream_file(settings, settings.dataset, its_shape, wanted_metrics(settings))
    return published or open_dataset(settings)


def _training_images(
    source: str | None,
    real: ImageSet | Path | None,
    settings: Settings,
    subject: _Subject,
    given: Mapping[str, Any],
) -> ImageSet:
    if isinstance(real, ImageSet):
        return real
    if source and not holds_statistics(source):
        return open_as_given(source, settings, subject.shape)
    if given.keys() & {"load_path", "dataset", "config"}:
        return open_dataset(settings)
    raise UserError("--memorization needs the training images themselves. Name them with --reference.")


def _warn_of_two_sizes(generated: tuple[int, ...], real: tuple[int, ...]) -> None:
    if generated != real:
        log.warning(
            "The generated images are %d×%d and the real ones %d×%d, so the score also measures the "
            "difference in sharpness. --img_size brings both to one size.",
            *generated,
            *real,
        )


def _sample_grid(subject: _Subject) -> torch.Tensor:
    shown = range(min(_GRID_IMAGES, subject.settings.num_eval_imgs))
    step = subject.settings.eval_batch_size
    with isolated(subject.device):
        return grid(torch.cat([subject.draw(shown[start : start + step]) for start in shown[::step]]))


def _command(flags: Mapping[str, Any]) -> str:
    words = ["ganforge", "eval"]
    for name, value in flags.items():
        if isinstance(value, tuple):
            words += [f"--{name}", *map(str, value)]
        elif value is not None:
            words.append(f"--{name}={json.dumps(value) if isinstance(value, dict) else value}")
    return shlex.join(words)


def _store(
    result: Result | None, pictures: Mapping[str, torch.Tensor], folder: Path | None, settings: Settings
) -> None:
    """A failure here is only a warning: the scores took long, and are still reported."""
    try:
        folder = folder or RunFolder.create(Path(settings.log_dir), settings.exp_name or "eval").path
        for name, picture in pictures.items():
            with atomic_write(folder / name) as file:
                Image.fromarray(picture.permute(1, 2, 0).numpy()).save(file, "png")
        if result:
            result.write(folder / "result.json")
    except UserError as error:
        log.warning("The result was not stored; choose another --out. %s", error)
    else:
        log.info("Wrote %s to %s.", ", ".join([*pictures, *(["result.json"] if result else [])]), folder)
