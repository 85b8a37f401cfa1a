"""The settings that choose and prepare the training images."""

from dataclasses import dataclass
from typing import Literal

from ganforge.config.option import Group, option
from ganforge.file_kinds import holds_cifar10, holds_images
from ganforge.files import expanded
from ganforge.size import Size, SizeSetting

CHANNELS = (1, 3, 4)
GRAYSCALE_DATASETS = ("demo", "mnist", "fashion_mnist")


@dataclass(frozen=True)
class DataSettings(Group):
    """Which images to read, and at what size"""

    dataset: str = option("cifar10", "demo, cifar10, cifar100, stl10, mnist, fashion_mnist, or folder")
    data_path: str = option(
        "./data", "your images: a folder, archive, data file or 'pattern'; else where downloads go", path=True
    )
    split: str | None = option(
        None,
        "which part of the data or reference: train (the default), test, val, all, or as_is for every file",
    )
    img_size: SizeSetting = option(
        32, "side of square images, or WIDTHxHEIGHT, as in 48x32; others are resized", least=4, most=2**13
    )
    channels: int = option(3, "1 (gray), 3 (RGB) or 4 (RGBA); gray data sets default to 1")
    fit: Literal["crop", "pad", "stretch"] = option("crop", "how images of another shape are fitted")
    background: str = option("white", "colour behind transparency and in padding, such as black or '#808080'")
    value_range: tuple[float, float] | None = option(
        None, "the stored values that mean black and white, such as -1 1 or 0 4095"
    )
    conditional: bool = option(False, "learn each class of images, so that one can be asked for")
    labels: str | None = option(
        None, "table or array of each image's class; else sub-folders or the data's own", path=True
    )
    label_column: str | None = option(
        None, "the column or array that holds the classes, by name or by number from 1"
    )
    balance_classes: bool = option(False, "train on every class equally often")
    n_classes: int = option(
        0, "as upstream: --conditional, and check that there are this many classes", least=0
    )
    flip: bool = option(False, "mirror training images at random")
    skip_bad_images: bool = option(False, "name unreadable images and go on without them")
    num_workers: int = option(8, "most threads that decode images", least=0)

    @property
    def size(self) -> Size:
        return Size.of(self.img_size)

    @property
    def shape(self) -> tuple[int, int, int]:
        """An image's C×H×W."""
        return (self.channels, *self.size)

    @property
    def is_opaque_square(self) -> bool:
        """Whether the images are of the kind that nearly every network is written for."""
        return self.size.is_square and self.channels != 4

    @property
    def scoring_background(self) -> str | None:
        """The colour that extractors see behind RGBA images. Others were laid over it as they were read."""
        return self.background if self.channels == 4 else None

    @property
    def has_classes(self) -> bool:
        """Whether the run is conditional. Each setting about classes turns that on."""
        return bool(
            self.conditional or self.labels or self.label_column or self.balance_classes or self.n_classes
        )


def is_the_data(data_path: str, dataset: str | None) -> bool:
    """Whether a `data_path` that comes without a data set is the data, and not where `dataset` is kept.

    `dataset` is what a profile or a checkpoint named. People keep such a download among their other data
    sets, so images in the folders below do not count against it. Where nothing names a download, none is
    made: a mistyped path must not train on CIFAR-10.
    """
    path = expanded(data_path)
    if dataset is None:
        return not holds_cifar10(path)
    return dataset in ("demo", "folder") or holds_images(path, nested=False)
