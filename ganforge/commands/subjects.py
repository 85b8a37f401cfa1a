"""What `ganforge eval` scores, and the real images that it is compared with."""

import contextlib
import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torchvision.transforms.v2.functional import InterpolationMode, resize

from ganforge.alpha import resampled
from ganforge.commands.stats import open_as_given
from ganforge.config.resolve import explicit, resolve
from ganforge.config.spec import Spec
from ganforge.console import log, quiet
from ganforge.data.images import ImageSet
from ganforge.data.sources import dataset_source, open_dataset
from ganforge.data.splits import AS_IS, HELD_OUT, split_named
from ganforge.errors import UserError
from ganforge.file_kinds import is_pattern
from ganforge.files import expanded
from ganforge.marks import png_text
from ganforge.metrics.class_distance import Classes
from ganforge.metrics.flaws import Flaws, score_and_check
from ganforge.metrics.generated import Draw, draw_from, draw_stored
from ganforge.metrics.judges import judge_settings
from ganforge.metrics.reference import described_shape, upstream_file
from ganforge.metrics.scorer import Scorer, wanted_metrics
from ganforge.metrics.statistics import holds_images_too, holds_statistics
from ganforge.size import Size
from ganforge.tasks.unconditional.stored import open_generator
from ganforge.training.devices import pick_device

_PROBED = 64


@dataclasses.dataclass(frozen=True)
class Subject:
    """Describes what is scored. `shape` is its images' C×H×W, and `reading` how real ones are opened."""

    spec: Spec
    device: torch.device
    draw: Draw
    shape: tuple[int, int, int]
    reading: Mapping[str, Any]
    # These go into its `Result`.
    fields: dict[str, Any]
    # The class of each image that is drawn, where there are classes.
    classes: Classes | None
    # The fingerprint of a checkpoint's training images.
    trained_on: str | None = None
    # The split that it trained on, whichever `--split` it is now scored against.
    trained_split: str | None = None
    # A shared model keeps no local path, so it cannot lead to images of its owner's own.
    names_its_data: bool = True


def subject_of_images(flags: Mapping[str, Any], source: str) -> Subject:
    spec, reading = resolve(flags), explicit(flags)
    # `--split` and `--label_column` are about the real images, but any folder may need reading as it is.
    split = AS_IS if split_named(spec.data.split) == AS_IS else None
    if spec.data.has_classes or "class_fid" in wanted_metrics(spec.scoring):
        try:
            images = open_as_given(source, spec.replace(label_column=None).data, reading, split, labels=True)
        except UserError:
            file = reading.pop("labels", None)
            if not (file or spec.data.label_column):
                raise
            # The file is the reference's, unless these images have no labels of their own.
            images = open_as_given(source, spec.data, reading, split, labels=file or True)
    else:
        images = open_as_given(source, spec.data, reading, split)
    _check_one_model(images, expanded(source))
    count = reading.get("num_eval_imgs") or len(images)
    if len(images) < max(count, 2):
        raise UserError(
            f"{source} has {len(images):,} of the {max(count, 2):,} images needed. "
            "Add images, or leave out --num_eval_imgs to score all that there are."
        )
    spec = spec.replace(num_eval_imgs=count)
    design = f"images-{images.fingerprint}"
    fields: dict[str, Any] = {"name": spec.run.exp_name or images.name, "design": design}
    if labels := images.labels_fingerprint:
        fields |= {"design": f"{design}-{labels}", "architecture": {"conditional": True}}
    draw, shape = draw_stored(images.pixels, count), images.pixels.shape[1:]
    return Subject(spec, pick_device(spec.machine), draw, shape, reading, fields, Classes.of(images, count))


def _check_one_model(images: ImageSet, source: Path) -> None:
    """Refuse samples of two models, which sub-folders or copying may have brought together."""
    folder = next(each for each in (source, *source.parents) if not is_pattern(each))
    drawn = ((png_text(folder / name).get("Source"), name) for name in images.files)
    by_weights = {mark.partition("/")[0]: name for mark, name in drawn if mark}
    if len(by_weights) > 1:
        first, second, *_ = by_weights.values()
        raise UserError(
            f"{source} mixes the images of different models, such as {first} and {second}, so a score would "
            "describe neither. Give --generated a folder, or a pattern, that holds one model's."
        )


def subject_of_checkpoint(flags: Mapping[str, Any]) -> Subject:
    stored, typed = open_generator(flags, own_size=True), explicit(flags)
    spec, checkpoint = stored.spec, stored.checkpoint
    if "metrics" not in flags and not wanted_metrics(spec.scoring):  # It was trained without scores.
        spec = spec.replace(metrics=None)
    classes = None
    if names := stored.classes:
        counts, labels = checkpoint.class_counts, checkpoint.labels
        counts = counts if len(counts) == len(names) and any(counts) else [1] * len(names)
        classes = Classes.to_draw(names, counts, spec.scoring.num_eval_imgs, fingerprint=labels or "none")
    draw = draw_from(stored.generator, spec.run.random_seed, classes.numbers if classes else None)
    size = Size.of(typed.get("img_size", spec.data.img_size))

    def resized(part: range) -> torch.Tensor:
        return resampled(draw(part), lambda images: resize(images, list(size), InterpolationMode.BICUBIC))

    reading = {name: typed.get(name) for name in ("labels", "label_column", "split")}
    name = spec.run.exp_name or _name_of(checkpoint.path)
    return Subject(
        spec,
        stored.generator.device,
        draw=draw if size == spec.data.size else resized,
        shape=(spec.data.channels, *size),
        reading=reading | {"img_size": size.setting, "channels": spec.data.channels},
        fields={"name": name, "checkpoint": str(checkpoint.path.absolute()), **stored.result_fields()},
        classes=classes,
        trained_on=checkpoint.data,
        trained_split=checkpoint.settings.get("split", AS_IS),
        names_its_data=spec.data.dataset != "folder" or "data_path" in typed | checkpoint.settings,
    )


def _name_of(checkpoint: Path) -> str:
    """Name a checkpoint. Every run's files have the same names, so those go by their folder's."""
    if not checkpoint.stem.startswith("checkpoint"):
        return checkpoint.stem
    folder = checkpoint.resolve().parent
    return (folder.parent if folder.name == "Model" else folder).name or checkpoint.stem


def _open_real(source: str | None, spec: Spec, subject: Subject) -> ImageSet:
    """Open the reference, or else the data set. For a conditional subject it comes with any labels."""
    images = _data_of(spec, subject) if source is None else source
    typed = spec.replace(**{name: subject.reading.get(name) for name in ("labels", "label_column", "split")})
    split = (spec if source is None else typed).data.split

    def read(labelled_by: Spec | None = None) -> ImageSet:
        labels = (labelled_by.data.labels or True) if labelled_by else False
        return open_as_given(images, (labelled_by or spec).data, subject.reading, split, labels)

    if not subject.classes:
        return read()
    if typed.data.labels or typed.data.label_column:
        return read(spec if source is None else typed)
    # A checkpoint's file and column of labels describe its training images. They might fit others wrongly.
    stored = spec.data.labels or spec.data.label_column
    try:
        return read(spec if stored and read().fingerprint == subject.trained_on else typed)
    except UserError:
        if "class_fid" in wanted_metrics(spec.scoring):
            raise
        return read()


def _data_of(spec: Spec, subject: Subject) -> str | Path:
    if not subject.names_its_data:
        raise UserError("This model does not say where its real images are. Give them as --reference.")
    return dataset_source(spec.data)


def open_reference(source: str | None, spec: Spec, subject: Subject) -> ImageSet | Path:
    metrics = wanted_metrics(spec.scoring)
    # Without fid, nothing reads the mean and covariance in a file that has images too.
    as_images = not holds_statistics(source) or ("fid" not in metrics and holds_images_too(source))
    if source is not None and as_images:
        return _compared(_open_real(source, spec, subject), subject)
    if source and spec.scoring.fid_stat:
        raise UserError("--reference and --fid_stat both name statistics. Give only one.")
    judged = bool(judge_settings(spec.scoring)) or "class_fid" in metrics
    # Judges and class_fid need images, which a checkpoint can lead to even if it trained with --fid_stat.
    if path := source or (None if judged and subject.trained_on else spec.scoring.fid_stat):
        return _compared(expanded(path), subject)
    # With upstream's statistics at hand, the data set need not be downloaded.
    serves = not judged and split_named(spec.data.split) in (None, "train", AS_IS)
    published = upstream_file(spec.scoring, spec.data.dataset, subject.shape, metrics) if serves else None
    return published or _compared(_open_real(None, spec, subject), subject)


def _compared(real: ImageSet | Path, subject: Subject) -> ImageSet | Path:
    """Refuse two sides that differ in size or colour, since the score would measure that difference."""
    theirs = described_shape(real) if isinstance(real, Path) else real.pixels.shape[1:]
    if theirs is None:
        return real
    channels, size, real_size = subject.shape[0], Size(*subject.shape[1:]), Size(*theirs[1:])
    if size != real_size:
        sizes = f"The generated images are {size} and the real ones {real_size}"
        if isinstance(real, Path):
            raise UserError(
                f"{sizes}, according to {real}. Write statistics at the right size with ganforge stats "
                f"--img_size, or bring the generated images to theirs with --img_size {real_size.setting}."
            )
        common = Size(*map(min, size, real_size))
        raise UserError(f"{sizes}. Bring both to one size with --img_size {common.setting}.")
    if theirs[0] != channels and (4 in (channels, theirs[0]) or not _are_gray(real, theirs[0], subject)):
        ours, others = ({1: "gray", 4: "RGBA"}.get(count, "in colour") for count in (channels, theirs[0]))
        fix = (
            f"Give the real images themselves, or statistics from ganforge stats --channels {channels}."
            if isinstance(real, Path)
            else "Compare both in gray with --channels 1, or as they are with --channels 3."
        )
        raise UserError(f"The generated images are {ours} and the real ones {others}. {fix}")
    return real


def _are_gray(real: ImageSet | Path, channels: int, subject: Subject) -> bool:
    """Say whether the side that has three channels only keeps gray images in them."""
    if channels == 1:
        images = subject.draw(range(min(_PROBED, subject.spec.scoring.num_eval_imgs)))
    elif isinstance(real, ImageSet):
        images = torch.tensor(real.spaced(_PROBED))
    else:
        return False
    return bool((images == images[:, :1]).all())


def score_subject(
    scorer: Scorer, subject: Subject, real: ImageSet | Path | None
) -> tuple[dict[str, float], Flaws]:
    """Score the subject, and check it against its own training images, or else against the reference's."""
    training = _own_training_images(real, subject) or real
    if not isinstance(training, ImageSet):
        return scorer.score(subject.draw), Flaws()
    return score_and_check(scorer, subject.draw, training, subject.fields.get("step"))


def _own_training_images(real: ImageSet | Path | None, subject: Subject) -> ImageSet | None:
    """Return the very images that a checkpoint trained on, if they are at hand."""
    if isinstance(real, ImageSet) and real.fingerprint == subject.trained_on:
        return real
    # Any other data set might have to be downloaded first.
    if subject.trained_on and subject.names_its_data and subject.spec.data.dataset in ("folder", "demo"):
        with contextlib.suppress(UserError), quiet(warnings_too=True):
            own = open_dataset(subject.spec.replace(split=subject.trained_split).data)
            if own.fingerprint == subject.trained_on:
                return own
    return None


def open_training_images(
    source: str | None, real: ImageSet | Path | None, subject: Subject, flags: Mapping[str, Any]
) -> ImageSet:
    """A checkpoint's own training images where they are at hand, else the reference."""
    spec = subject.spec
    if own := _own_training_images(real, subject):
        return own
    split = subject.trained_split if subject.trained_on else spec.data.split
    if isinstance(real, ImageSet) and (source is not None or split == spec.data.split):
        images = real
    elif source is not None and (not holds_statistics(source) or holds_images_too(source)):
        images = open_as_given(source, spec.data, subject.reading, subject.reading.get("split"))
    elif flags.keys() & {"load_path", "dataset", "config"}:
        images = open_as_given(_data_of(spec, subject), spec.data, subject.reading, split)
    else:
        raise UserError("--memorization needs the training images themselves. Name them with --reference.")
    if subject.trained_on not in (None, images.fingerprint):
        if source is None and spec.data.dataset == "folder" and "data_path" not in flags:
            raise UserError(
                f"{spec.data.data_path} no longer holds the images that this model trained on, so copies of "
                "them would be missed. Name the images to search with --data_path or --reference."
            )
        log.warning(
            f"Looking for copies in {images.name}, which is not exactly what the checkpoint trained on."
        )
    return images


def open_held_out(source: str, subject: Subject) -> ImageSet:
    """Open the held-out images. A data set that has splits stands for its test split."""
    return open_as_given(source, subject.spec.data, subject.reading, HELD_OUT)
