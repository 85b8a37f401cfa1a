"""The one reader: a folder, zip, array file or data set's name becomes an `ImageSet`."""

import io
import zipfile
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from ganforge.config.settings import DataSettings
from ganforge.data.images import ImageSet, fingerprint
from ganforge.errors import UserError, suggestion

DATASETS = ("demo", "cifar10", "cifar100", "stl10", "mnist", "fashion_mnist")


def open_dataset(settings: DataSettings) -> ImageSet:
    if settings.dataset not in (*DATASETS, "folder"):
        raise UserError(f"Unknown data set {settings.dataset}.{suggestion(settings.dataset, DATASETS)}")
    source = Path(settings.data_path) if settings.dataset == "folder" else settings.dataset
    return open_images(source, size=settings.img_size, channels=settings.channels, root=settings.data_path)


def open_images(
    source: str | Path,
    *,
    size: int | None = None,
    channels: int | None = None,
    root: str | Path = "./data",
    split: str = "train",
    skip_bad: bool = False,
    workers: int = 8,
) -> ImageSet:
    path, files = Path(source), []
    if source == "demo":
        pictures = [Image.fromarray(a) for a in np.load(Path(__file__).with_name("demo.npz"))[split]]
    elif path.is_dir():
        files = sorted(str(p.relative_to(path)) for p in path.rglob("*") if p.suffix in (".png", ".jpg"))
        pictures = [Image.open(io.BytesIO((path / name).read_bytes())) for name in files]
    elif path.suffix == ".zip" and path.is_file():
        with zipfile.ZipFile(path) as archive:
            files = sorted(name for name in archive.namelist() if name.endswith((".png", ".jpg")))
            pictures = [Image.open(io.BytesIO(archive.read(name))) for name in files]
    elif path.is_file():
        array = np.load(path)
        array = array[array.files[0]] if path.suffix == ".npz" else array
        if array.ndim == 4 and array.shape[1] in (1, 3):
            array = array.transpose(0, 2, 3, 1)
        pictures = [Image.fromarray(a.squeeze()) for a in array]
    else:
        raise UserError(f"{source} does not exist.")
    mode = "L" if (channels or len(pictures[0].getbands())) == 1 else "RGB"
    shape = (size, size) if size else pictures[0].size
    fitted = [np.atleast_3d(ImageOps.fit(p.convert(mode), shape, Image.Resampling.BICUBIC)) for p in pictures]
    pixels = np.ascontiguousarray(np.stack(fitted).transpose(0, 3, 1, 2))
    return ImageSet(path.name, pixels, fingerprint(pixels), tuple(files))
