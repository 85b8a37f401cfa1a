"""The data sets that have names: the embedded one, and those that torchvision downloads."""

import contextlib
import http.client
import sys
import tarfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ganforge.console import log
from ganforge.data.cache import locked
from ganforge.data.containers.arrays import npz_pictures
from ganforge.data.containers.stacks import array_pictures
from ganforge.data.finding.folders import stamp, walk_files
from ganforge.data.finding.listing import Pictures, joined
from ganforge.data.labels.raw import Labels, listed
from ganforge.data.splits import ALL, AS_IS, HELD_OUT
from ganforge.errors import UserError
from ganforge.file_kinds import IMAGE_SUFFIXES, holds_images


class _Download(NamedTuple):
    class_name: str
    folder: str


_DEMO = Path(__file__).with_name("demo.npz")
_DOWNLOADS = {
    "cifar10": _Download("CIFAR10", "cifar-10-batches-py"),
    "cifar100": _Download("CIFAR100", "cifar-100-python"),
    "stl10": _Download("STL10", "stl10_binary"),
    "mnist": _Download("MNIST", "MNIST"),
    "fashion_mnist": _Download("FashionMNIST", "FashionMNIST"),
}
DATASETS = ("demo", *_DOWNLOADS)
_MOST_STRAY_IMAGES = 10


def locate(name: str, root: Path) -> tuple[Path, str]:
    """Where the data set lies, after a download if it is absent, and a stamp of its files."""
    if name == "demo":
        return _DEMO, stamp(_DEMO.parent, [_DEMO.name])
    folder = root / _DOWNLOADS[name].folder
    # Photos that have had a download land among them must not be passed over in silence either.
    loose = sum(path.name.lower().endswith(IMAGE_SUFFIXES) for path in root.glob("*"))
    if loose > _MOST_STRAY_IMAGES or (not folder.exists() and holds_images(root)):
        log.warning(f"{root} holds images, but the data set is {name}. For those, give --dataset folder.")
    if not folder.exists():
        load(name, root, "test")
    return folder, stamp(folder, walk_files(folder))


def part_of(name: str, split: str | None, labelled: bool) -> str:
    """Return the part that `load` takes for a split. STL-10's training split takes in unlabelled images."""
    part = {None: "train", AS_IS: "train", HELD_OUT: "test"}.get(split, split)
    if part not in ("train", "test", ALL):
        raise UserError(f"{name} has no {split} split. Give --split train, --split test or --split {ALL}.")
    return f"labelled {part}" if name == "stl10" and labelled and part != "test" else part


def load(name: str, root: Path, split: str) -> Pictures:
    if split.endswith(ALL):
        return joined([load(name, root, split.replace(ALL, "train")), load(name, root, "test")])
    if name == "demo":
        demo = npz_pictures(_DEMO, split)
        return demo._replace(labels=lambda: demo.labels()._replace(origin="the data set"), left_out=())
    from torchvision import datasets

    which: dict[str, Any] = {"train": split == "train"}
    if name == "stl10":
        which = {"split": {"train": "train+unlabeled", "labelled train": "train", "test": "test"}[split]}
    dataset = getattr(datasets, _DOWNLOADS[name].class_name)
    try:
        with locked(f"download {name} {root.resolve()}"), contextlib.redirect_stdout(sys.stderr):
            loaded = dataset(root, download=True, **which)
    except (OSError, RuntimeError, EOFError, http.client.HTTPException, tarfile.TarError) as error:
        raise UserError(
            f"Could not get {name} into {root} ({' '.join(str(error).split())}). Check the connection, or "
            "set --data_path to a folder that has torchvision's copy. Without a download, use "
            "--dataset demo, or --dataset folder --data_path IMAGES."
        ) from error

    def labels() -> Labels:
        numbers = np.asarray(loaded.labels if name == "stl10" else loaded.targets).tolist()
        # torchvision calls MNIST's classes "0 - zero" and so on.
        return listed(
            "the data set", numbers, len(numbers), () if name == "mnist" else getattr(loaded, "classes", ())
        )

    return array_pictures(root, np.asarray(loaded.data))._replace(labels=labels)
