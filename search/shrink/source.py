"""Opens the model that is to be shrunk, and its images. A shrink keeps a copy of that model."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ganforge.config.option import Values
from ganforge.config.spec import Spec
from ganforge.console import log
from ganforge.data.images import ImageSet
from ganforge.data.sources import open_dataset
from ganforge.errors import UserError
from ganforge.files import sha256_of
from ganforge.loading import read_checkpoint
from ganforge.metrics.generated import draw_from
from ganforge.storage.checkpoint import Checkpoint, write_checkpoint
from ganforge.tasks.unconditional.cuts import as_checkpoint
from ganforge.tasks.unconditional.stored import SavedState, StoredGenerator, open_generator
from ganforge.training.task import Inputs


@dataclasses.dataclass(frozen=True)
class _SavedCopy:
    """Holds the hash of the file that a shrink's copy of its source stands for."""

    copy_of: str | None = None


@dataclasses.dataclass(frozen=True)
class SourceModel(StoredGenerator):
    """Holds all that a shrink needs of its source, whose file may change or go while the shrink runs."""

    # With its weights, but not its optimisers.
    whole: Checkpoint
    sha256: str

    def write_copy(self, path: Path, inputs: Inputs) -> None:
        """Write a checkpoint that can stand in for the source, with any settings that its file lacks."""
        whole = self.whole
        copy = as_checkpoint(self.spec, whole.averages.get("gen") or whole.networks["gen"], inputs)
        kept = {name: getattr(whole, name) for name in ("stateful", "step", "train_images", "design")}
        extras = {"growth_epoch": whole.task_state(SavedState).growth_epoch, **vars(_SavedCopy(self.sha256))}
        networks = whole.networks | copy.networks
        write_checkpoint(dataclasses.replace(copy, networks=networks, extras=extras, **kept), path)


def open_source(flags: Mapping[str, Any]) -> SourceModel:
    stored = open_generator(flags)
    whole = dataclasses.replace(read_checkpoint(str(stored.spec.run.load_path)), optimizers={})
    sha256 = whole.task_state(_SavedCopy).copy_of or sha256_of(whole.path)
    return SourceModel(stored.generator, stored.spec, stored.checkpoint, whole, sha256)


def open_images_of(source: StoredGenerator, spec: Spec, typed: Values) -> ImageSet:
    """Open the real images, and check that the source draws such images."""
    checkpoint = source.checkpoint
    is_named = checkpoint.settings.get("dataset", "folder") != "folder" or "data_path" in checkpoint.settings
    if not (is_named or typed.keys() & {"dataset", "data_path"}):
        raise UserError(
            f"{checkpoint.path} does not say what it was trained on. Give the images as --data_path."
        )
    drawn = draw_from(source.generator, seed=0)(range(2)).shape
    if drawn[1:] != spec.data.shape:
        raise UserError(
            f"{checkpoint.path} draws images of shape {tuple(drawn[1:])}, and not at --img_size "
            f"{spec.data.img_size} with --channels {spec.data.channels}. Shrinking changes neither. If the "
            "model is still growing, finish its training first."
        )
    images = open_dataset(spec.data)
    # Another tool's classes have numbers, and no names.
    has_other_names = checkpoint.classes and checkpoint.classes != list(images.classes)
    if has_other_names or len(images.classes) != len(source.classes):
        raise UserError(
            f"{checkpoint.path} has other classes than these images. Give those that it was trained on."
        )
    if checkpoint.data not in (None, images.fingerprint):
        log.warning(
            f"{checkpoint.path} was trained on other images than these, which its cuts will train on."
        )
    return images
