"""The settings that choose and prepare the training images."""

from dataclasses import dataclass

from ganforge.config.option import Group, option

GRAYSCALE_DATASETS = ("demo", "mnist", "fashion_mnist")


@dataclass(frozen=True)
class DataSettings(Group):
    """Which images to read, and at what size"""

    dataset: str = option("cifar10", "demo, cifar10, cifar100, stl10, mnist, fashion_mnist, or folder")
    data_path: str = option(
        "./data", "for folder: a folder, zip, .npy or .npz; else where downloads go", path=True
    )
    img_size: int = option(32, "side of the square images; others are resized and cropped", least=4)
    channels: int = option(3, "1 or 3; grayscale data sets default to 1")
    flip: bool = option(False, "mirror training images at random")
    skip_bad_images: bool = option(False, "name unreadable images and go on without them")
    num_workers: int = option(8, "most threads that decode images", least=0)
